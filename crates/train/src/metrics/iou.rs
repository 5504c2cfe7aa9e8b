//! Intersection over union, as in segmentation.

use quadrel_core_tensor::{DType, Error, Result, Tensor};

use super::{Metric, ratio, score, weighted_mean};
use crate::options::in_range;
use crate::{Weighting, options, targets};

macro_rules! multiclass {
    ($(#[$doc:meta])* $name:ident $required:tt) => {
        options! {
            $(#[$doc])*
            $name $required {
                /// A label whose samples are left out.
                ignore_class: Option<i32> as i32 = None,
                /// Whether the targets are class indices, and not one-hot.
                sparse_y_true: bool = true,
                /// Whether the predictions are class indices, and not a score for each class.
                sparse_y_pred: bool = true,
                /// The axis of the classes, where they are not sparse.
                axis: isize = -1,
            }
        }
    };
}

multiclass! {
    /// The mean intersection over union of some classes. Labels that are no class are left out.
    IoU(num_classes: usize, target_class_ids: Vec<usize> as impl Into<Vec<usize>>)
}

impl Metric for IoU {
    score!("io_u");

    fn statistics(&self, y_true: &Tensor, y_pred: &Tensor, weighting: Weighting<'_>) -> Result<Tensor> {
        in_range("num_classes", self.num_classes, 1..=1 << 24)?;
        self.target_class_ids
            .iter()
            .try_for_each(|&class| in_range("target_class_ids", class, ..self.num_classes))?;
        let indices = |y: &Tensor, sparse: bool| match sparse {
            true => Ok(y.cast(DType::I32)),
            false => targets::axis_last(y, self.axis).map(|y| y.argmax(-1)),
        };
        let (actual, predicted) =
            (indices(y_true, self.sparse_y_true)?, indices(y_pred, self.sparse_y_pred)?);
        let Ok(actual) = targets::dense(&actual, &predicted).map(|it| it.cast(DType::I32)) else {
            let got =
                format_args!("{}; scores for each class need `sparse_y_pred(false)`", predicted.shape());
            return Err(Error::argument(
                "output",
                format_args!("classes of shape {}, like `y`", actual.shape()),
                got,
            ));
        };

        let is_class = |index: &Tensor| index.greater_equal(0) & index.less(self.num_classes as i32);
        let counts =
            is_class(&actual) & is_class(&predicted) & actual.not_equal(self.ignore_class.unwrap_or(-1));
        let weights = weighting.weigh(counts.cast(DType::F32))?;
        let tally = |classes: &Tensor, weights: &Tensor| {
            let classes = counts.select(classes, 0).flatten();
            Tensor::zeros([self.num_classes], y_pred.device()).scatter_add(&classes, &weights.flatten(), 0)
        };
        let (agreed, missed) =
            (actual.equal(&predicted).select(&weights, 0.0), actual.equal(&predicted).select(0.0, &weights));
        Tensor::stack([tally(&actual, &agreed), tally(&actual, &weights) + tally(&predicted, &missed)], 1)
    }

    fn result(&self, totals: &[f64]) -> Vec<f64> {
        let classes = totals.as_chunks().0.iter().enumerate();
        let wanted = classes
            .filter(|(class, _)| self.target_class_ids.is_empty() || self.target_class_ids.contains(class));
        vec![weighted_mean(wanted.map(|(_, &[both, either])| (ratio(both, either), f64::from(either > 0.0))))]
    }
}

multiclass! {
    /// [`IoU`] over all the classes that occur.
    MeanIoU(num_classes: usize)
}

impl MeanIoU {
    fn general(&self) -> IoU {
        let Self { num_classes, ignore_class, sparse_y_true, sparse_y_pred, axis } = *self;
        IoU { num_classes, target_class_ids: Vec::new(), ignore_class, sparse_y_true, sparse_y_pred, axis }
    }
}

impl Metric for MeanIoU {
    score!("mean_io_u");

    fn statistics(&self, y_true: &Tensor, y_pred: &Tensor, weighting: Weighting<'_>) -> Result<Tensor> {
        self.general().statistics(y_true, y_pred, weighting)
    }

    fn result(&self, totals: &[f64]) -> Vec<f64> {
        self.general().result(totals)
    }
}

options! {
    /// [`IoU`] for targets that are 0 or 1.
    BinaryIoU() {
        /// The classes to average over.
        target_class_ids: Vec<usize> as impl Into<Vec<usize>> = vec![0, 1],
        /// A prediction of at least this means 1.
        threshold: f32 = 0.5,
    }
}

impl Metric for BinaryIoU {
    score!("binary_io_u");

    fn statistics(&self, y_true: &Tensor, y_pred: &Tensor, weighting: Weighting<'_>) -> Result<Tensor> {
        in_range("threshold", self.threshold, f32::MIN..=f32::MAX)?;
        IoU::new(2, &*self.target_class_ids).statistics(
            y_true,
            &y_pred.greater_equal(self.threshold),
            weighting,
        )
    }

    fn result(&self, totals: &[f64]) -> Vec<f64> {
        IoU::new(2, &*self.target_class_ids).result(totals)
    }
}
