use std::ops::Range;

use quadrel_graph::{Stride, Strided};

/// Walks a strided view along its innermost axis.
pub struct Runs {
    layout: Strided,
    outer: Stride,
    inner: Stride,
}

impl Runs {
    pub fn new(layout: &Strided) -> Self {
        let layout = layout.collapsed();
        let mut axes = layout.axes.iter().rev().copied();
        let [inner, outer] = [(); 2].map(|()| axes.next().unwrap_or(Stride { len: 1, step: 1 }));
        Self { layout, outer, inner }
    }

    /// The distance between the elements of a run.
    pub fn step(&self) -> isize {
        self.inner.step
    }

    /// Calls `run` with each run's first position, the number of `elements` before it, and its length.
    #[inline(always)]
    pub fn visit(&self, elements: Range<usize>, mut run: impl FnMut(usize, usize, usize)) {
        let Self { outer, inner, .. } = *self;
        let mut done = 0;
        while done < elements.len() {
            let index = elements.start + done;
            let (row, mut column) = (index / inner.len % outer.len, index % inner.len);
            let mut row_start = self.layout.position(index - column);
            for _ in row..outer.len {
                let len = (inner.len - column).min(elements.len() - done);
                run(row_start.wrapping_add_signed(column as isize * inner.step), done, len);
                done += len;
                if done == elements.len() {
                    return;
                }
                (row_start, column) = (row_start.wrapping_add_signed(outer.step), 0);
            }
        }
    }
}
