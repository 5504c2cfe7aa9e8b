use quadrel_core_tensor::{DType, Error, Result, Shape, Tensor};

use super::sparse::classes_along;
use super::{Loss, Reduction, known_as, loss};
use crate::Targets;

/// Stands for the logarithm of zero, and keeps gradients finite.
const IMPOSSIBLE: f32 = -1e5;

loss! {
    /// Connectionist temporal classification (Graves and others, 2006), for sequences whose alignment is unknown.
    ///
    /// Takes labels `[batch, length]` that end in zeros as padding, and logits `[batch, time, classes]` whose
    /// class 0 is the blank.
    CTC {}
}

impl Loss for CTC {
    known_as!("ctc");

    fn per_sample(&self, y_true: &Tensor, y_pred: &Tensor) -> Result<Tensor> {
        let (&[rows, length], &[outputs, (1..), (2..)]) = (&**y_true.shape(), &**y_pred.shape()) else {
            return Err(mismatch(y_true, y_pred));
        };
        if rows != outputs {
            return Err(mismatch(y_true, y_pred));
        }
        // The states are the labels with a blank before each and after the last.
        let (labels, states) = (y_true.cast(DType::I32), 2 * length + 1);
        let symbols = Tensor::stack([labels.zeros_like(), labels.clone()], -1)?
            .reshape([rows, 2 * length])
            .pad([(0, 0), (0, 1)], 0);
        let skips_blank = symbols.not_equal(symbols.pad([(0, 0), (2, 0)], 0).slice((.., ..states)));
        let indices = symbols.expand_dims(1).broadcast_to([rows, y_pred.dim(1), states]);
        let emissions = y_pred.log_softmax(-1).take_along_axis(&indices, -1);

        let position = Tensor::arange(states, y_pred.device());
        let start = position.equal(0).select(0.0, IMPOSSIBLE).broadcast_to([rows, states]);
        let reached = emissions.unstack(1).into_iter().try_fold(start, |reached, emitted| {
            let padded = reached.pad([(0, 0), (2, 0)], IMPOSSIBLE);
            let skipped = skips_blank.select(padded.slice((.., ..states)), IMPOSSIBLE);
            Ok::<_, Error>(
                Tensor::stack([reached, padded.slice((.., 1..=states)), skipped], 0)?.logsumexp(0) + emitted,
            )
        })?;
        let last = labels.not_equal(0).sum_keep_dims(1) * 2;
        Ok(-(position.equal(&last) | position.equal(last - 1)).select(reached, f32::MIN).logsumexp(1))
    }

    fn targets(&self, output: Option<&Shape>) -> Targets {
        classes_along(-1, output, None)
    }
}

fn mismatch(y_true: &Tensor, y_pred: &Tensor) -> Error {
    let got = format_args!("{} for {}", y_true.spec(), y_pred.spec());
    Error::argument("y", "labels [batch, length] for logits [batch, time, classes]", got)
}
