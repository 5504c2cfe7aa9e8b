use std::marker::PhantomData;
use std::num::Wrapping;
use std::ops::Add;

use quadrel_graph::{DType, NodeId};

use crate::lower::Lowering;
use crate::plan::{Frame, Place, Split, Step};

pub fn cumsum(lowering: &mut Lowering<'_>, id: NodeId, axis: usize, reverse: bool) {
    match lowering.dtype(id) {
        DType::I32 => Cumsum::<Wrapping<i32>>::lower(lowering, id, axis, reverse),
        _ => Cumsum::<f32>::lower(lowering, id, axis, reverse),
    }
}

/// Running sums down the middle axis of `[outer, len, inner]`.
struct Cumsum<T> {
    from: Place,
    to: Place,
    outer: Split,
    len: usize,
    inner: usize,
    reverse: bool,
    element: PhantomData<T>,
}

impl<T: Copy + Add<Output = T> + Send + Sync + 'static> Cumsum<T> {
    fn lower(lowering: &mut Lowering<'_>, id: NodeId, axis: usize, reverse: bool) {
        let [outer, len, inner] = lowering.graph[id].spec.shape.around(axis..axis + 1);
        let ([from], to) = (lowering.dense_inputs(id), lowering.home(id));
        let cycles = outer * len * (2 + inner / 2);
        let outer = Split::new(outer, lowering.parts(cycles), 1);
        lowering.emit(Self { from, to, outer, len, inner, reverse, element: PhantomData }, cycles, 0);
    }
}

impl<T: Copy + Add<Output = T> + Send + Sync> Step for Cumsum<T> {
    fn tasks(&self) -> usize {
        self.outer.parts()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        let Self { len, inner, reverse, .. } = *self;
        let (from, to) = (frame.at::<T>(self.from), frame.at::<T>(self.to));
        for block in self.outer.range(task) {
            let row = |index: usize| (block * len + if reverse { len - 1 - index } else { index }) * inner;
            // SAFETY: each row lies inside both, and is read from `to` only after it was written.
            unsafe {
                to.add(row(0)).copy_from_nonoverlapping(from.add(row(0)), inner);
                if inner == 1 {
                    let mut sum = *from.add(row(0));
                    for index in 1..len {
                        sum = sum + *from.add(row(index));
                        to.add(row(index)).write(sum);
                    }
                    continue;
                }
                for index in 1..len {
                    let (sums, values, next) =
                        (to.add(row(index - 1)), from.add(row(index)), to.add(row(index)));
                    (0..inner).for_each(|at| next.add(at).write(*sums.add(at) + *values.add(at)));
                }
            }
        }
    }
}
