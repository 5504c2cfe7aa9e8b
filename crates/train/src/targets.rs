//! Lines targets up with predictions. Nothing broadcasts: `[n]` against `[n, 1]` would give `[n, n]`.

use std::fmt::Display;

use quadrel_core_tensor::{DType, Error, Result, Shape, Tensor, with_element};

use crate::data::Array;

/// The values that a loss takes as targets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Targets {
    /// Any number.
    #[default]
    Any,
    /// From 0 to 1.
    Probabilities,
    /// Class indices.
    Classes {
        /// How many classes there are, if that is known.
        count: Option<usize>,
        /// One more value, which stands for no class.
        ignored: Option<i32>,
    },
}

impl Targets {
    /// Checks every value, and names the row of the first that is wrong.
    #[inline]
    pub fn check(self, y: &Tensor) -> Result<()> {
        if self == Self::Any || y.dtype() == DType::Bool {
            return Ok(());
        }
        with_element!(y.dtype(), T => y.read(|values| self.check_values::<T>(values, y.shape()))?)
    }

    /// Like [`check`](Self::check), for targets that are still on the host.
    pub fn check_array(self, y: &Array) -> Result<()> {
        if self == Self::Any {
            return Ok(());
        }
        with_element!(y.dtype(), T => self.check_values::<T>(y.as_slice()?, y.shape()))
    }

    /// What holds however many classes there are.
    #[inline]
    pub fn without_count(self) -> Self {
        if let Self::Classes { ignored, .. } = self { Self::Classes { count: None, ignored } } else { self }
    }

    fn check_values<T: Copy + Into<f64> + Display>(self, values: &[T], shape: &Shape) -> Result<()> {
        let Some(position) = values.iter().position(|&value| !self.allows(value.into())) else {
            return Ok(());
        };
        let wanted = match self {
            Self::Classes { count: Some(count), .. } => {
                format!("labels from 0 to {}", count.saturating_sub(1))
            }
            Self::Classes { count: None, .. } => "labels from 0 up".into(),
            _ => "labels from 0 to 1".into(),
        };
        let row = position / shape.iter().skip(1).product::<usize>();
        Err(Error::argument("y", wanted, format_args!("{} in row {row}", values[position])))
    }

    #[inline]
    fn allows(self, value: f64) -> bool {
        match self {
            Self::Any => true,
            Self::Probabilities => (0.0..=1.0).contains(&value),
            Self::Classes { count, ignored } => {
                let index = value as i32;
                let is_class = usize::try_from(index).is_ok_and(|index| index < count.unwrap_or(usize::MAX));
                value == f64::from(index) && (is_class || ignored == Some(index))
            }
        }
    }
}

/// `targets` as floats of the predictions' shape. A last axis of length 1 may be missing on either side.
pub fn dense(targets: &Tensor, predictions: &Tensor) -> Result<Tensor> {
    if !differs_by_unit_axis(targets.shape(), predictions.shape()) {
        return Err(Error::argument(
            "y",
            format_args!("shape {}, like the output", predictions.shape()),
            targets.shape(),
        ));
    }
    Ok(targets.cast(DType::F32).reshape(predictions.shape()))
}

/// `labels` as one class index for each row of the predictions.
pub fn sparse(labels: &Tensor, predictions: &Tensor) -> Result<Tensor> {
    let rows = Shape::from(predictions.shape().split_last().map_or(&[][..], |(_, rows)| rows));
    if labels.dtype() == DType::Bool || !differs_by_unit_axis(labels.shape(), &rows) {
        let hint = if labels.shape() == predictions.shape() {
            "; one-hot labels go with `CategoricalCrossentropy`"
        } else {
            ""
        };
        return Err(Error::argument(
            "y",
            format_args!("i32{rows}, one class for each row"),
            format_args!("{}{hint}", labels.spec()),
        ));
    }
    Ok(labels.cast(DType::I32).reshape(&rows))
}

fn differs_by_unit_axis(a: &[usize], b: &[usize]) -> bool {
    a == b || a.strip_suffix(&[1]) == Some(b) || b.strip_suffix(&[1]) == Some(a)
}

/// One-hot labels as floats. They must have exactly the predictions' shape.
pub fn one_hot(labels: &Tensor, predictions: &Tensor) -> Result<Tensor> {
    if labels.shape() != predictions.shape() {
        let wanted = format_args!("one-hot labels of shape {}", predictions.shape());
        let got = format_args!("{}; class indices go with `SparseCategoricalCrossentropy`", labels.shape());
        return Err(Error::argument("y", wanted, got));
    }
    Ok(labels.cast(DType::F32))
}

/// The length of the last axis. A single class would always have probability 1, and the model would silently learn
/// nothing.
pub fn classes(predictions: &Tensor) -> Result<usize> {
    predictions.shape().last().copied().filter(|&classes| classes >= 2).ok_or_else(|| {
        let got = format_args!("{}; a single unit goes with `BinaryCrossentropy`", predictions.spec());
        Error::argument("output", "at least 2 classes along the last axis", got)
    })
}

/// `x` with `axis` moved to the end.
pub fn axis_last(x: &Tensor, axis: isize) -> Result<Tensor> {
    let axis = resolve(axis, x.shape())
        .ok_or_else(|| Error::argument("axis", format_args!("an axis of {}", x.spec()), axis))?;
    Ok(x.transpose(&(0..x.rank()).filter(|&other| other != axis).chain([axis]).collect::<Vec<_>>()[..]))
}

/// Which of the axes of `shape` a number names, counting from the end if it is negative.
pub fn resolve(axis: isize, shape: &Shape) -> Option<usize> {
    let axis = if axis < 0 { shape.rank().checked_add_signed(axis)? } else { axis.unsigned_abs() };
    (axis < shape.rank()).then_some(axis)
}
