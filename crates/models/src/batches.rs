//! Inputs, targets and sample weights with one row for each sample.

use quadrel_core_tensor::{Device, Error, Result, Spec, Tensor};
use smallvec::SmallVec;

/// The `y` of a model that minimizes only what its layers add.
pub const NO_TARGETS: [Tensor; 0] = [];

/// `x`, or `x[1]` among several.
pub fn label(argument: &str, index: usize, count: usize) -> String {
    if count == 1 { argument.into() } else { format!("{argument}[{index}]") }
}

/// How many of a list of tensors are inputs, and how many targets. The rest are sample weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    pub inputs: usize,
    pub targets: usize,
}

impl Layout {
    #[inline]
    pub fn split<T>(self, all: &[T]) -> [&[T]; 3] {
        let (x, rest) = all.split_at(self.inputs);
        let (y, sample_weight) = rest.split_at(self.targets);
        [x, y, sample_weight]
    }

    /// A number for a replayer, since the arguments' specs do not say where the targets begin.
    #[inline]
    pub fn variant(self) -> u64 {
        (self.inputs as u64) << 32 | self.targets as u64
    }
}

/// Tensors that are known to have the same rows. They are borrowed as `T` is, or owned.
#[derive(Clone)]
pub struct Samples<T> {
    pub tensors: SmallVec<[T; 4]>,
    pub layout: Layout,
    pub rows: usize,
    /// Those of the whole batch, which are more if these are one rank's shard of it.
    pub global_rows: usize,
}

/// The rows that inputs, targets and sample weights must all have.
#[inline]
pub fn common_rows(parts: [&[&Tensor]; 3], device: &Device) -> Result<usize> {
    let first = parts[0].first().ok_or_else(|| Error::argument("x", "at least one tensor", "none"))?;
    let common = first.shape().first().copied().unwrap_or(0);
    for (argument, tensors) in ["x", "y", "sample_weight"].into_iter().zip(parts) {
        for (index, &tensor) in tensors.iter().enumerate() {
            let mistake = |wanted: &str| {
                Err(Error::argument(label(argument, index, tensors.len()), wanted, tensor.spec()))
            };
            tensor.check()?;
            match tensor.shape().first() {
                _ if tensor.device() != device => return Err(Error::DeviceMismatch),
                None => return mistake("a first axis with one row for each sample"),
                Some(&rows) if rows != common => return mistake(&format!("{common} rows, as in `x`")),
                Some(0) => return mistake("at least one row"),
                Some(&rows) if i32::try_from(rows).is_err() => return mistake("fewer than 2^31 rows"),
                Some(_) => {}
            }
        }
    }
    Ok(common)
}

impl<'a> Samples<&'a Tensor> {
    #[inline]
    pub fn new(parts: [&[&'a Tensor]; 3], device: &Device) -> Result<Self> {
        let layout = Layout { inputs: parts[0].len(), targets: parts[1].len() };
        let rows = common_rows(parts, device)?;
        let mut samples = Self { tensors: SmallVec::new(), layout, rows, global_rows: rows };
        parts.into_iter().flatten().for_each(|&tensor| samples.tensors.push(tensor));
        Ok(samples)
    }

    pub fn owned(&self) -> Samples<Tensor> {
        let Self { layout, rows, global_rows, .. } = *self;
        Samples { tensors: self.tensors.iter().copied().cloned().collect(), layout, rows, global_rows }
    }

    #[inline]
    pub fn inputs(&self) -> &[&'a Tensor] {
        self.layout.split(&self.tensors)[0]
    }

    #[inline]
    pub fn targets(&self) -> &[&'a Tensor] {
        self.layout.split(&self.tensors)[1]
    }

    /// The specs of a batch of this many rows.
    pub fn specs(&self, rows: usize) -> Vec<Spec> {
        self.tensors
            .iter()
            .map(|tensor| Spec::new(tensor.shape().splice(0..1, &[rows]), tensor.dtype()))
            .collect()
    }
}

impl Samples<Tensor> {
    #[inline]
    pub fn borrowed(&self) -> Samples<&Tensor> {
        let Self { layout, rows, global_rows, .. } = *self;
        Samples { tensors: self.tensors.iter().collect(), layout, rows, global_rows }
    }

    /// These rows of every tensor.
    #[inline]
    pub fn pick(&self, rows: &[i32]) -> Result<Self> {
        let tensors = Tensor::gather_rows(&self.tensors, rows)?;
        Ok(Self { tensors, layout: self.layout, rows: rows.len(), global_rows: rows.len() })
    }
}
