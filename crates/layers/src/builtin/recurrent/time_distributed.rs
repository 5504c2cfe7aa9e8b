use quadrel_core_tensor::{Outputs, Result, Tensor};

use super::layer::sequence_mask;
use super::steps::unstacked;
use crate::{Call, Forward, Layer, Module, Options, Part, expect};

/// Applies a layer or a model to each step of a sequence.
///
/// Takes `[batch, steps, ...]` and returns `[batch, steps, ...]`. A mask with further axes goes on to the layer.
/// The output has the mask that the layer gives, or else that of the steps.
///
/// All steps go through the layer as one large batch, so it must treat its samples independently. A layer that
/// gathers statistics, is stateful or has an activity regularizer is instead applied once for each step.
#[derive(Module, Options)]
pub struct TimeDistributed {
    #[argument(into)]
    layer: Layer,
    /// Whether the output gets a mask. Keras 3.16 drops it here.
    #[option(own, default = true)]
    supports_masking: bool,
}

impl TimeDistributed {
    /// Whether the layer would notice that the steps come as one batch.
    fn needs_steps(&self, training: bool) -> bool {
        let (mut learns, mut has_statistics, mut notices) = (training, false, false);
        let mut note = |holder: &Layer, part: Part<'_>| match part {
            Part::Layer(layer) => {
                learns |= layer.pinned_training() == Some(true);
                notices |= layer.core.as_ref().is_some_and(|it| it.settings().activity_regularizer.is_some());
            }
            Part::Weight(weight) => has_statistics |= !weight.cell.learned && holder.trainable(),
            Part::State(_) => notices = true,
            Part::Randomness(_) => {}
        };
        note(&self.layer, Part::Layer(&self.layer));
        self.layer.walk(&mut |_, holder, part| note(holder, part));
        notices || (learns && has_statistics)
    }
}

impl Forward for TimeDistributed {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        let mask = sequence_mask(call, x)?;
        let inner_mask = mask.as_ref().filter(|mask| mask.rank() > 2);
        let apply = |x: &Tensor, mask: Option<Tensor>| {
            call.set_mask(x, mask)?;
            let y = call.apply(&self.layer, x)?;
            let wanted = format_args!("one that keeps the batch axis of {}", x.shape());
            expect::that(
                y.shape().first() == x.shape().first(),
                "layer",
                wanted,
                format_args!("{}", y.shape()),
            )?;
            Ok((call.mask(&y), y))
        };

        let (own_mask, y) = if self.needs_steps(call.training()) {
            let steps = unstacked(x, 1)?.into_iter().enumerate();
            let steps = steps.map(|(step, x)| apply(&x, inner_mask.map(|mask| mask.slice((.., step)))));
            let (masks, outputs): (Vec<_>, Vec<_>) = steps.collect::<Result<_>>()?;
            let masks = masks.into_iter().collect::<Option<Vec<_>>>();
            (masks.map(|masks| Tensor::stack(masks, 1)).transpose()?, Tensor::stack(outputs, 1)?)
        } else {
            let leading = &x.shape()[..2];
            let merged = |x: &Tensor| x.reshape(&x.shape().splice(0..2, &[leading[0] * leading[1]]));
            let parted = |y: Tensor| y.reshape(&y.shape().splice(0..y.rank().min(1), leading));
            let (mask, y) = apply(&merged(x), inner_mask.map(merged))?;
            (mask.map(parted), parted(y))
        };
        if self.supports_masking {
            let of_steps = |mask: Tensor| (2..mask.rank()).fold(mask, |mask, _| mask.any(-1));
            call.set_mask(&y, own_mask.or_else(|| mask.map(of_steps)))?;
        }
        Ok(y.into())
    }
}
