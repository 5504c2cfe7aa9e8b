//! Cuts tensors of samples into batches.

use std::ops::Range;

use quadrel_core_tensor::{Device, Error, Result, Tensor};
use smallvec::SmallVec;

/// Inference takes about this many bytes of input at once: enough to hide the cost of a call, and few enough
/// to bound the memory of the activations.
const INFERENCE_BYTES: usize = 2 << 20;
const INFERENCE_ROWS: Range<usize> = 32..1024;

/// `x`, or `x[1]` among several.
pub fn label(argument: &str, index: usize, count: usize) -> String {
    if count == 1 { argument.into() } else { format!("{argument}[{index}]") }
}

/// A model's inputs and then its targets, if any, with one row for each sample.
pub struct Samples<'a> {
    pub tensors: SmallVec<[&'a Tensor; 4]>,
    pub inputs: usize,
    pub rows: usize,
}

impl<'a> Samples<'a> {
    /// Takes `x`, and `y` if there is one, each with the name that errors call it by.
    #[inline]
    pub fn new(arguments: &[(&str, &[&'a Tensor])], device: &Device) -> Result<Self> {
        let mut samples = Self { tensors: SmallVec::new(), inputs: arguments[0].1.len(), rows: 0 };
        for &(argument, tensors) in arguments {
            if tensors.is_empty() {
                return Err(Error::argument(argument, "at least one tensor", "none"));
            }
            for (index, &tensor) in tensors.iter().enumerate() {
                let mistake = |wanted: &str| {
                    Err(Error::argument(label(argument, index, tensors.len()), wanted, tensor.spec()))
                };
                tensor.check()?;
                match tensor.shape().first() {
                    _ if tensor.device() != device => return Err(Error::DeviceMismatch),
                    None => return mistake("a first axis with one row for each sample"),
                    Some(&rows) if !samples.tensors.is_empty() && rows != samples.rows => {
                        return mistake(&format!("{} rows, as in `{}`", samples.rows, arguments[0].0));
                    }
                    Some(0) => return mistake("at least one row"),
                    Some(&rows) if i32::try_from(rows).is_err() => return mistake("fewer than 2^31 rows"),
                    Some(&rows) => samples.rows = rows,
                }
                samples.tensors.push(tensor);
            }
        }
        Ok(samples)
    }

    pub fn targets(&self) -> &[&'a Tensor] {
        &self.tensors[self.inputs..]
    }

    /// Calls `step` on these rows of every tensor.
    pub fn with_rows<R>(&self, rows: &[i32], step: impl FnOnce(&[&Tensor]) -> Result<R>) -> Result<R> {
        let indices = Tensor::from_slice(rows, [rows.len()], self.tensors[0].device())?;
        let batch: SmallVec<[_; 2]> = self.tensors.iter().map(|tensor| tensor.gather(&indices, 0)).collect();
        step(&batch.iter().collect::<SmallVec<[_; 4]>>())
    }

    /// Whether inference takes all the samples in one batch.
    #[inline]
    pub fn fit_one_batch(&self) -> bool {
        self.rows <= INFERENCE_ROWS.start || self.rows <= self.inference_rows()
    }

    /// Calls `step` on consecutive batches that cover `rows`.
    pub fn for_inference(
        &self,
        rows: Range<usize>,
        mut step: impl FnMut(&[&Tensor]) -> Result<()>,
    ) -> Result<()> {
        if rows.len() == self.rows && self.fit_one_batch() {
            return step(&self.tensors);
        }
        indices(rows).chunks(self.inference_rows()).try_for_each(|rows| self.with_rows(rows, &mut step))
    }

    fn inference_rows(&self) -> usize {
        let bytes: usize = self.tensors[..self.inputs].iter().map(|tensor| tensor.spec().bytes()).sum();
        (INFERENCE_BYTES / (bytes / self.rows).max(1)).clamp(INFERENCE_ROWS.start, INFERENCE_ROWS.end)
    }
}

/// [`Samples::new`] has checked that they fit.
pub fn indices(rows: Range<usize>) -> Vec<i32> {
    rows.map(|row| row as i32).collect()
}
