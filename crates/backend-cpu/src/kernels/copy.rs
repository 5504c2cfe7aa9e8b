//! Moves elements between strided views and dense memory.

use std::ops::Range;

use quadrel_graph::passes::Operand;
use quadrel_graph::{DType, NodeId, Op, Span, Stride, Strided, pieces};

use super::{Runs, copy_run};
use crate::chain;
use crate::lower::Lowering;
use crate::plan::{Frame, Place, Split, Step};
use crate::simd::transpose::{Transposition, transpose};
use crate::simd::{Isa, MAX_LANES, MAX_WIDTH, with_isa};

/// The bytes that a core copies in a cycle, out of its own caches or into them.
pub const BYTES_PER_CYCLE: usize = 12;

/// Writes an operand's elements to `to`, side by side and in order.
pub fn materialize(lowering: &mut Lowering<'_>, operand: &Operand, to: Place) {
    if let Some(axis) = transposed_axis(lowering, operand) {
        Transpose::lower(lowering, operand, axis, to);
    } else if lowering.is_dense(operand) {
        let (from, layout) = (lowering.dense(operand), Strided::contiguous(&[operand.layout.count()]));
        // They are the same when a variable is assigned to itself.
        if from != to {
            spread(lowering, from, to, layout, lowering.dtype(operand.node));
        }
    } else {
        chain::copy(lowering, operand, to);
    }
}

/// Whether reading an operand in order would take a cache line for each element.
pub fn transposes(lowering: &Lowering<'_>, operand: &Operand) -> bool {
    transposed_axis(lowering, operand).is_some()
}

/// The outer axis of the collapsed layout along which the elements lie side by side.
fn transposed_axis(lowering: &Lowering<'_>, operand: &Operand) -> Option<usize> {
    let node = &lowering.graph[operand.node];
    let layout = operand.layout.collapsed();
    let (inner, outer) = layout.axes.split_last()?;
    let axis = outer.iter().position(|axis| axis.step == 1)?;
    let words = !matches!(node.op, Op::Fill(..) | Op::Iota(_)) && node.spec.dtype.size() == size_of::<f32>();
    let fills_registers = inner.len.min(MAX_LANES) * outer[axis].len.min(MAX_LANES) >= 3 * MAX_LANES;
    (words && inner.step.abs() > 1 && fills_registers).then_some(axis)
}

pub fn concat(lowering: &mut Lowering<'_>, id: NodeId, axis: usize) {
    let (spec, to) = (&lowering.graph[id].spec, lowering.home(id));
    let mut spans: Vec<Span> = spec.shape.iter().map(|&len| (0..len).into()).collect();
    let mut start = 0;
    for operand in lowering.views.operands(id) {
        let end = start + operand.layout.axes[axis].len;
        spans[axis] = (start..end).into();
        write_into(lowering, &operand, to, Strided::contiguous(&spec.shape).slice(&spans));
        start = end;
    }
}

pub fn paste(lowering: &mut Lowering<'_>, id: NodeId, spans: &[Span]) {
    let (operands, to) = (lowering.views.operands(id), lowering.home(id));
    materialize(lowering, &operands[0], to);
    write_into(lowering, &operands[1], to, Strided::contiguous(&lowering.graph[id].spec.shape).slice(spans));
}

fn write_into(lowering: &mut Lowering<'_>, operand: &Operand, to: Place, layout: Strided) {
    let dtype = lowering.dtype(operand.node);
    if layout.is_contiguous() {
        materialize(lowering, operand, Place { offset: to.offset + layout.offset * dtype.size(), ..to });
    } else {
        let from = lowering.dense(operand);
        spread(lowering, from, to, layout, dtype);
    }
}

/// Copies dense elements to the positions of `layout`.
pub fn spread(lowering: &mut Lowering<'_>, from: Place, to: Place, layout: Strided, dtype: DType) {
    let cycles = layout.count() * dtype.size() / BYTES_PER_CYCLE;
    let (runs, elements) =
        (Runs::new(&layout), Split::new(layout.count(), lowering.parts(cycles), MAX_WIDTH));
    let kernel = match (dtype.size(), runs.step()) {
        (1, _) => Spread::elements::<u8>,
        (2, _) => Spread::elements::<u16>,
        (_, 1) => with_isa!(lowering.level(), S => Spread::runs::<S>),
        _ => Spread::elements::<u32>,
    };
    lowering.emit(Spread { from, to, runs, elements, kernel }, cycles, 0);
}

struct Spread {
    from: Place,
    to: Place,
    runs: Runs,
    elements: Split,
    kernel: unsafe fn(&Self, Frame<'_>, Range<usize>),
}

impl Step for Spread {
    fn tasks(&self) -> usize {
        self.elements.parts()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        // SAFETY: the caller's promise.
        unsafe { (self.kernel)(self, frame, self.elements.range(task)) }
    }
}

/// Both ask what [`Step::run`] does.
impl Spread {
    unsafe fn elements<T: Copy>(&self, frame: Frame<'_>, elements: Range<usize>) {
        let (from, to) = (frame.at::<T>(self.from).wrapping_add(elements.start), frame.at::<T>(self.to));
        // SAFETY: the layout names each position once, inside `to`, and `from` is another value.
        self.runs.visit(elements, |position, done, len| unsafe {
            let (from, to, step) = (from.add(done), to.add(position), self.runs.step());
            (0..len).for_each(|index| to.offset(index as isize * step).write(*from.add(index)));
        });
    }

    unsafe fn runs<S: Isa>(&self, frame: Frame<'_>, elements: Range<usize>) {
        let (from, to) = (frame.at::<f32>(self.from).wrapping_add(elements.start), frame.at::<f32>(self.to));
        // SAFETY: as above.
        unsafe {
            S::enter(
                #[inline(always)]
                move |simd| {
                    self.runs.visit(
                        elements,
                        #[inline(always)]
                        |position, done, len| copy_run(simd, from.add(done), to.add(position), len),
                    );
                },
            );
        }
    }
}

/// Copies a view as a batch of matrix transpositions.
struct Transpose {
    from: Place,
    to: Place,
    /// Where each matrix starts, on either side.
    sources: Strided,
    targets: Strided,
    /// The source's rows, and its columns with the distance that they have in the target.
    rows: Stride,
    columns: Stride,
    /// Bands of columns, counted through the whole batch.
    bands: Split,
    kernel: unsafe fn(&Transposition),
}

impl Transpose {
    /// The side of the squares that are done at once, so that both sides use whole cache lines.
    const BAND: usize = 64;

    fn lower(lowering: &mut Lowering<'_>, operand: &Operand, axis: usize, to: Place) {
        let mut sources = operand.layout.collapsed();
        let mut targets = Strided::contiguous(&sources.axes.iter().map(|axis| axis.len).collect::<Vec<_>>());
        let last = sources.axes.len() - 1;
        let (rows, columns) = (sources.axes[last], targets.axes[axis]);
        for layout in [&mut sources, &mut targets] {
            layout.axes.remove(last);
            layout.axes.remove(axis);
        }
        let cycles = operand.layout.count() / 2;
        let bands = Split::new(sources.count() * columns.len.div_ceil(Self::BAND), lowering.parts(cycles), 1);
        let kernel = with_isa!(lowering.level(), S => transpose::<S>);
        let from = lowering.home(operand.node);
        lowering.emit(Self { from, to, sources, targets, rows, columns, bands, kernel }, cycles, 0);
    }
}

impl Step for Transpose {
    fn tasks(&self) -> usize {
        self.bands.parts()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        let columns = Split { count: self.columns.len, each: Self::BAND };
        let to_stride = self.columns.step.unsigned_abs();
        for band in self.bands.range(task) {
            let (matrix, columns) = (band / columns.parts(), columns.range(band % columns.parts()));
            let from = frame.at::<f32>(self.from).wrapping_add(self.sources.position(matrix) + columns.start);
            let to = frame
                .at::<f32>(self.to)
                .wrapping_add(self.targets.position(matrix) + columns.start * to_stride);
            for rows in pieces(0..self.rows.len, Self::BAND) {
                let job = Transposition {
                    from: from.wrapping_offset(rows.start as isize * self.rows.step),
                    from_stride: self.rows.step,
                    rows: rows.len(),
                    columns: columns.len(),
                    to: to.wrapping_add(rows.start),
                    to_stride,
                    padded: false,
                };
                // SAFETY: the square is part of the view on one side and of its dense copy on the other.
                unsafe { (self.kernel)(&job) }
            }
        }
    }
}
