//! Decides where the chain that follows a product runs: in the tile's registers, on its hot rows, or after.

use std::ops::Range;

use quadrel_graph::passes::{Kernel, Operand};
use quadrel_graph::{Binary, NodeId, Op, Unary};

use super::ahead::Area;
use super::factor::Matrix;
use super::touches::Touches;
use crate::chain::{Chain, Compiler, Mode, Stream, is_row};
use crate::lower::Lowering;
use crate::plan::{Frame, Place, Regions};

/// The most tensors of an epilogue that are fetched ahead.
const MAX_WANTED: usize = 4;

/// What a kernel finishes at once.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// Some rows of one panel.
    Panels,
    /// Whole rows.
    Rows,
}

/// What a step does with its product, and where that goes.
pub struct Epilogue {
    pub touches: Touches<Option<Place>>,
    pub chain: Option<Chain>,
    /// `None` if only the chain needs the product, which then never leaves scratch.
    pub home: Option<Place>,
    /// The whole tensors that the chain touches, each with whether it writes it.
    wanted: Vec<(Place, bool)>,
    reach: Reach,
    /// The offset in scratch of such a product, and the distance between its rows.
    hot: [usize; 2],
}

/// An epilogue, and what else a step must know of it.
pub struct Planned<'a> {
    pub epilogue: Epilogue,
    /// The scratch that it uses.
    pub scratch: Regions,
    pub cycles: usize,
    /// Nodes that must run as a chain of their own.
    pub unfused: &'a [NodeId],
}

impl Epilogue {
    /// `hot_rows` is how many rows the step finishes at once, unless it needs memory for partial sums anyway.
    pub fn plan<'a>(
        lowering: &mut Lowering<'_>,
        id: NodeId,
        kernel: &'a Kernel,
        reach: Reach,
        hot_rows: Option<usize>,
    ) -> Planned<'a> {
        let shape = &lowering.graph[id].spec.shape;
        let columns = shape[shape.rank() - 1];
        let mut rest = Rest { kernel, product: id, nodes: &kernel.chain };
        let touches = rest.take_touches(lowering, columns);
        let Rest { product, nodes, .. } = rest;

        // Narrow rows would leave most of the interpreter's lanes empty.
        let (width, stored) = (lowering.level().width(), &kernel.stored);
        let mode = match reach {
            _ if nodes.is_empty() => None,
            Reach::Rows => Some(Mode::After(product)),
            Reach::Panels => (2 * columns >= width
                && Compiler::fits_panels(lowering, nodes, stored, columns))
            .then_some(Mode::Epilogue { product, columns }),
        };
        let chain = mode.map(|mode| Compiler::new(lowering, mode).chain(nodes, stored));

        let hot_rows = hot_rows.filter(|_| chain.is_some() && !stored.contains(&product));
        let hot_stride = if reach == Reach::Rows { columns } else { width };
        let mut scratch = Regions { bytes: chain.as_ref().map_or(0, |chain| chain.scratch_bytes) };
        let hot = [scratch.take(hot_rows.unwrap_or(0) * hot_stride * size_of::<f32>()), hot_stride];
        Planned {
            cycles: chain.as_ref().map_or(0, |chain| chain.cycles(shape.count())),
            unfused: if chain.is_some() { &[] } else { nodes },
            epilogue: Self {
                wanted: chain.as_ref().map(Chain::dense_places).unwrap_or_default(),
                touches,
                chain,
                home: hot_rows.is_none().then(|| lowering.home(product)),
                reach,
                hot,
            },
            scratch,
        }
    }

    /// Where to store the part of the product that starts here.
    #[inline(always)]
    pub fn target(&self, frame: Frame<'_>, row: usize, column: usize) -> Matrix {
        let ([hot_at, hot_stride], columns) = (self.hot, self.touches.stride);
        match (self.home, self.reach) {
            (Some(home), _) => {
                Matrix::new(frame.at::<f32>(home).wrapping_add(row * columns + column), columns)
            }
            (None, Reach::Rows) => Matrix::new(frame.scratch::<f32>(hot_at).wrapping_add(column), hot_stride),
            (None, Reach::Panels) => Matrix::new(frame.scratch(hot_at), hot_stride),
        }
    }

    /// Some rows and columns of a tensor like the product.
    #[inline(always)]
    pub fn area(
        &self,
        frame: Frame<'_>,
        place: Option<Place>,
        rows: &Range<usize>,
        columns: &Range<usize>,
    ) -> Area {
        let n = self.touches.stride;
        let start = |place| frame.at::<f32>(place).wrapping_add(rows.start * n + columns.start);
        place.map_or(Area::NONE, |place| Area::new(start(place), n, [rows.len(), columns.len()]))
    }

    /// What the chain will touch to [`finish`](Self::finish) these.
    #[inline(always)]
    pub fn wanted(
        &self,
        frame: Frame<'_>,
        rows: &Range<usize>,
        columns: &Range<usize>,
    ) -> [Area; MAX_WANTED] {
        let area = |&(place, written)| self.area(frame, Some(place), rows, columns).written(written);
        let mut areas = [Area::NONE; MAX_WANTED];
        areas.iter_mut().zip(&self.wanted).for_each(|(to, wanted)| *to = area(wanted));
        areas
    }

    /// Says that one panel of these rows has been stored at its [`target`](Self::target). Panels come in order.
    ///
    /// # Safety
    /// As for [`Step::run`](crate::plan::Step::run), and that is so.
    #[inline(always)]
    pub unsafe fn finish(&self, frame: Frame<'_>, rows: Range<usize>, columns: Range<usize>) {
        let (Some(chain), n) = (&self.chain, self.touches.stride) else { return };
        // SAFETY: the caller's promise.
        unsafe {
            if self.reach == Reach::Panels {
                let Matrix { start, strides } = self.target(frame, rows.start, columns.start);
                chain.run_panel(frame, rows, columns, n, Stream::rows(start, strides[0]));
            } else if columns.end == n {
                chain.run_linked(
                    frame,
                    rows.start * n..rows.end * n,
                    self.target(frame, rows.start, 0).start,
                );
            }
        }
    }
}

/// The part of a kernel's chain that is not done in registers.
struct Rest<'a> {
    kernel: &'a Kernel,
    /// The node whose value the registers hold.
    product: NodeId,
    nodes: &'a [NodeId],
}

impl Rest<'_> {
    fn take_touches(&mut self, lowering: &mut Lowering<'_>, columns: usize) -> Touches<Option<Place>> {
        let (graph, kernel, add) = (lowering.graph, self.kernel, Op::Binary(Binary::Add));
        // Partial sums go to the product's home, which may be an input's if the kernel updates it.
        let readable = |operand: &Operand| {
            let updated = graph
                .updates()
                .iter()
                .any(|it| it.input == operand.node && kernel.stored.contains(&it.value));
            !updated && !matches!(graph[operand.node].op, Op::Fill(..))
        };
        let mut addend = |suits: &dyn Fn(&Operand) -> bool| {
            let term = self.take(lowering, &add, |other| other.filter(|it| suits(it) && readable(it)))?;
            Some(Place { offset: term.layout.offset * size_of::<f32>(), ..lowering.home(term.node) })
        };
        let bias = addend(&|operand| is_row(operand, columns));
        let residual = addend(&|operand| operand.layout.is_contiguous());
        let relu = self.take(lowering, &Op::Unary(Unary::Relu), |_| Some(())).is_some();
        let ceiling =
            self.take(lowering, &Op::Binary(Binary::Minimum), |other| match graph[other?.node].op {
                Op::Fill(value, _) if value.to_f64() > 0.0 => Some(value.to_f64() as f32),
                _ => None,
            });
        Touches { bias, residual, relu, ceiling, stride: columns }
    }

    /// Takes the next node if it is an `op`, nothing else needs the product, and `accept` likes its other operand.
    fn take<T>(
        &mut self,
        lowering: &Lowering<'_>,
        op: &Op,
        accept: impl FnOnce(Option<Operand>) -> Option<T>,
    ) -> Option<T> {
        let reads =
            |id: &NodeId| lowering.views.operands(*id).iter().any(|operand| operand.node == self.product);
        let (&next, later) = self.nodes.split_first()?;
        let sole = reads(&next) && !later.iter().any(reads) && !self.kernel.stored.contains(&self.product);
        let other = lowering.views.operands(next).into_iter().find(|operand| operand.node != self.product);
        let taken = (sole && lowering.graph[next].op == *op).then(|| accept(other))??;
        (self.product, self.nodes) = (next, later);
        Some(taken)
    }
}
