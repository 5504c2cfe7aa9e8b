use std::hint::black_box;

use quadrel_graph::{DType, Indexing, Op, Result};
use smallvec::SmallVec;

use crate::dispatch::{apply, or_misused};
use crate::{Position, Tensor, autodiff, trace};

/// Up to this size, collecting rows and copying them again costs less than uploading their indices and running a plan.
const SCATTERED_BYTES: usize = 16 << 10;
/// Consecutive rows take one copy, which only a plan on several threads can beat.
const RUN_BYTES: usize = 256 << 10;

/// Indexing by tensors. An index that is negative or too large makes the result faulty.
impl Tensor {
    /// The slices at `indices` along an axis, as NumPy's `take`: the axes of `indices` replace that axis.
    #[track_caller]
    pub fn gather(&self, indices: &Self, axis: impl Position) -> Self {
        let axis = or_misused!(self, self.axis("gather", axis));
        self.gathered(indices, Indexing { axis, batch_axes: 0 })
    }

    /// The same rows of several tensors, as for a batch: a [`gather`](Self::gather) along the first axis of each, by indices
    /// that are on the host.
    #[track_caller]
    #[inline]
    pub fn gather_rows(tensors: &[Self], rows: &[i32]) -> Result<SmallVec<[Self; 4]>> {
        let consecutive = rows.is_sorted_by(|&row, &next| row.checked_add(1) == Some(next));
        let (mut gathered, mut uploaded) = (SmallVec::new(), None);
        for tensor in tensors {
            if let Some(row_bytes) = tensor.copyable_row_bytes(rows, consecutive) {
                let mut spec = tensor.spec.clone();
                spec.shape[0] = rows.len();
                let upload = |bytes: &[u8]| tensor.device.backend().upload(&spec, bytes);
                let buffer = tensor.read_bytes(|all| match rows {
                    [first, ..] if consecutive => upload(&all[*first as usize * row_bytes..][..spec.bytes()]),
                    _ => upload(&copy_rows(all, row_bytes, rows)),
                })??;
                gathered.push(Self::stored(&tensor.device, &spec, buffer));
                continue;
            }
            let indices = match &uploaded {
                Some(indices) => indices,
                None => uploaded.insert(Self::from_slice(rows, [rows.len()], &tensor.device)?),
            };
            gathered.push(tensor.gather(indices, 0));
        }
        Ok(gathered)
    }

    /// Picks from each line along an axis by that line's own indices, such as `top_k` or `argsort` give.
    /// `indices` has this tensor's shape but for that axis.
    #[track_caller]
    pub fn take_along_axis(&self, indices: &Self, axis: impl Position) -> Self {
        let (axis, last) = (or_misused!(self, self.axis("take_along_axis", axis)), self.rank() - 1);
        if indices.rank() != self.rank() {
            let problem = format_args!("the indices must have the same rank, but are {}", indices.spec);
            return self.misused(self.invalid("take_along_axis", problem));
        }
        let indexing = Indexing { axis: last, batch_axes: last };
        self.swap_axes(axis, last).gathered(&indices.swap_axes(axis, last), indexing).swap_axes(axis, last)
    }

    /// A copy with `updates` written where [`gather`](Self::gather) would read. The last duplicate wins.
    #[track_caller]
    pub fn scatter(&self, indices: &Self, updates: &Self, axis: impl Position) -> Self {
        let axis = or_misused!(self, self.axis("scatter", axis));
        self.scattered(indices, updates, Indexing { axis, batch_axes: 0 }, false)
    }

    /// A copy with `updates` added where [`gather`](Self::gather) would read. Duplicates accumulate.
    #[track_caller]
    pub fn scatter_add(&self, indices: &Self, updates: &Self, axis: impl Position) -> Self {
        let axis = or_misused!(self, self.axis("scatter_add", axis));
        self.scattered(indices, updates, Indexing { axis, batch_axes: 0 }, true)
    }

    /// Adds an axis of `classes` floats that is 1 at each index and 0 elsewhere. As in Keras, an index out of
    /// range gives all zeros.
    #[track_caller]
    pub fn one_hot(&self, classes: usize) -> Self {
        self.expand_dims(-1).equal(Self::arange(classes, &self.device)).cast(DType::F32)
    }

    #[track_caller]
    pub(crate) fn gathered(&self, indices: &Self, indexing: Indexing) -> Self {
        apply(&self.device, Op::Gather(indexing), &[self, indices])
    }

    #[track_caller]
    pub(crate) fn scattered(&self, indices: &Self, updates: &Self, indexing: Indexing, add: bool) -> Self {
        apply(&self.device, Op::Scatter { indexing, add }, &[self, indices, updates])
    }

    /// The size of a row, if these rows exist, are few and at hand, and no trace or tape has to see them taken.
    #[inline]
    fn copyable_row_bytes(&self, rows: &[i32], consecutive: bool) -> Option<usize> {
        let &len = self.shape().first()?;
        let row_bytes = self.spec.bytes().checked_div(len)?;
        let copyable = row_bytes.saturating_mul(rows.len())
            <= if consecutive { RUN_BYTES } else { SCATTERED_BYTES }
            && self.device.is_host()
            && !(trace::is_active() || autodiff::is_active())
            && self.key().is_ok()
            && rows.iter().all(|&row| (row as usize) < len);
        copyable.then_some(row_bytes)
    }
}

fn copy_rows(all: &[u8], row_bytes: usize, rows: &[i32]) -> Vec<u8> {
    // Labels are one word each, and a call to copy that takes several times as long as a load and a store.
    if row_bytes == size_of::<u32>() {
        let (words, _) = all.as_chunks::<{ size_of::<u32>() }>();
        return rows.iter().map(|&row| words[row as usize]).collect::<Vec<_>>().into_flattened();
    }
    let row = |&row: &i32| &all[row as usize * row_bytes..][..row_bytes];
    // A short loop over the rows' ends has all their cache misses under way at once.
    black_box(
        rows.iter().map(row).fold(0, |any, row| any | row.first().unwrap_or(&0) | row.last().unwrap_or(&0)),
    );
    let mut bytes = Vec::with_capacity(rows.len() * row_bytes);
    rows.iter().map(row).for_each(|row| bytes.extend_from_slice(row));
    bytes
}
