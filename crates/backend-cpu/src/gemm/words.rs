//! Products of narrow factors. Two `bf16` or four bytes of each sum's terms share a 32-bit word, so such a product is
//! blocked, packed and fetched like one of floats with a half or a quarter of the depth.

use fearless_simd::prelude::*;
use quadrel_graph::{Binary, DType, Graph, Node, NodeId, Op, Reduction, Result, Rhs, Spec, Unary, pieces};
use rustc_hash::FxHashMap;

use crate::SimdLevel;
use crate::lower::Lowering;
use crate::native::Special;
use crate::plan::{Frame, Place, Split, Step};
use crate::simd::dot::Quads;
use crate::simd::{Isa, MAX_WIDTH, math, with_isa};

/// With less depth or fewer columns, converting the left factor costs what it saves.
const MIN_SIDE: usize = 32;

/// Rounds floats to words along an axis. If that becomes `len` long, word `i` has the terms `i`, `i + len` and so on:
/// any order serves that both factors have, and this one needs no shuffle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Words {
    pub dtype: DType,
    pub axis: usize,
    /// Added to each integer.
    pub offset: i32,
}

/// Gives words to each matrix product that may be narrow and gains by it, and makes the others plain.
pub fn narrow_products(graph: &Graph, level: SimdLevel) -> Result<Graph> {
    let mut made = FxHashMap::default();
    let narrowed = graph.rewrite(|new, _, node| {
        let (&Op::MatMul(layout), &[lhs, rhs]) = (&node.op, &node.inputs[..]) else { return new.keep(node) };
        let (dtype, (_, size)) = (layout.factors, layout.rhs_dims(&new[rhs].spec.shape));
        if new[lhs].spec.dtype != DType::F32 {
            return new.keep(node);
        } else if !Words::pay(dtype, size, level) {
            return new.add(node.op.with_factors(DType::F32), &[lhs, rhs]);
        }
        let mut words = |new: &mut Graph, id: NodeId, is_last: bool, offset| {
            let words =
                Words { dtype, axis: new[id].spec.shape.rank() - if is_last { 1 } else { 2 }, offset };
            let known = made.get(&(id, words)).copied();
            known
                .map_or_else(|| words.of(new, id), Ok)
                .inspect(|&result| _ = made.insert((id, words), result))
        };
        let (offset, is_transposed) =
            (if dtype == DType::I8 { Quads::OFFSET } else { 0 }, layout.rhs == Rhs::Transposed);
        let factors = [words(new, lhs, !layout.lhs_transposed, offset)?, words(new, rhs, is_transposed, 0)?];
        let product = new.add(node.op, &factors)?;
        if offset == 0 { Ok(product) } else { without_offset(new, product, rhs, is_transposed) }
    })?;
    Ok(narrowed.without_unused())
}

/// Takes out what the left factor's offset has added to each column.
fn without_offset(graph: &mut Graph, product: NodeId, rhs: NodeId, is_transposed: bool) -> Result<NodeId> {
    let shape = &graph[rhs].spec.shape;
    let (rank, axis) = (shape.rank(), shape.rank() - if is_transposed { 1 } else { 2 });
    let row = shape.splice(rank - 2..rank, &[1, graph[product].spec.shape.last().copied().unwrap_or(1)]);
    let sums = graph.pipe(rhs, [Op::Reduce(Reduction::Sum, axis..axis + 1), Op::Reshape(row)])?;
    let offset = graph.add(Op::Fill((-Quads::OFFSET as f32).into(), [].into()), &[])?;
    let excess = graph.add(Op::Binary(Binary::Mul), &[sums, offset])?;
    graph.add(Op::Binary(Binary::Add), &[product, excess])
}

impl Words {
    /// Whether they do for a right factor of this size. It leaves the rows out, so that a result does not depend on its batch.
    pub fn pay(dtype: DType, [depth, columns]: [usize; 2], level: SimdLevel) -> bool {
        level.multiplies(dtype) && depth >= MIN_SIDE && columns >= MIN_SIDE
    }

    pub fn of(self, graph: &mut Graph, floats: NodeId) -> Result<NodeId> {
        let Node { op, inputs, .. } = &graph[floats];
        let unrounded =
            if self.dtype == DType::I8 && *op == Op::Unary(Unary::Round) { inputs[0] } else { floats };
        graph.add(Special::Words(self).into(), &[unrounded])
    }

    fn terms(self) -> usize {
        size_of::<u32>() / self.dtype.size()
    }

    pub fn infer(self, Spec { shape, dtype }: &Spec) -> Option<Spec> {
        let len = shape.get(self.axis).filter(|_| *dtype == DType::F32)?.div_ceil(self.terms());
        Some(Spec::new(shape.splice(self.axis..self.axis + 1, &[len]), DType::I32))
    }

    pub fn lower(self, lowering: &mut Lowering<'_>, id: NodeId) {
        let [outer, len, inner] = lowering.input(id, 0).spec.shape.around(self.axis..self.axis + 1);
        let (floats, words) = (len * inner, len.div_ceil(self.terms()) * inner);
        let (cycles, [from]) = (outer * floats / 5, lowering.dense_inputs(id));
        let step = Conversion {
            from,
            to: lowering.home(id),
            floats,
            words,
            offset: self.offset,
            tasks: Split::new(outer * words, lowering.parts(cycles), MAX_WIDTH),
            kernel: match self.terms() {
                2 => with_isa!(lowering.level(), S => Conversion::convert::<S, 2>),
                _ => with_isa!(lowering.level(), S => Conversion::convert::<S, 4>),
            },
        };
        lowering.emit(step, cycles, 0);
    }
}

/// Turns each block of `floats` into one of `words`.
#[derive(Clone, Copy)]
struct Conversion {
    from: Place,
    to: Place,
    floats: usize,
    words: usize,
    offset: i32,
    /// Of the words of all blocks.
    tasks: Split,
    kernel: unsafe fn(Self, Frame<'_>, usize),
}

impl Step for Conversion {
    fn tasks(&self) -> usize {
        self.tasks.parts()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        // SAFETY: the caller's promise.
        unsafe { (self.kernel)(*self, frame, task) }
    }
}

impl Conversion {
    /// # Safety
    /// As for [`Step::run`].
    unsafe fn convert<S: Isa, const TERMS: usize>(self, frame: Frame<'_>, task: usize) {
        let (Self { floats, words, offset, .. }, own) = (self, self.tasks.range(task));
        let (from, to) = (frame.at::<f32>(self.from), frame.at::<f32>(self.to));
        // SAFETY: the caller's promise, and no term past the end of its block is read.
        unsafe {
            S::enter(
                #[inline(always)]
                move |simd| {
                    for block in own.start / words..own.end.div_ceil(words) {
                        let (from, to) = (from.add(block * floats), to.add(block * words));
                        let range =
                            own.start.saturating_sub(block * words)..words.min(own.end - block * words);
                        let whole = range
                            .end
                            .min(floats.saturating_sub((TERMS - 1) * words))
                            .saturating_sub(range.start);
                        let ragged = range.start + whole / S::LANES * S::LANES..range.end;
                        for at in (range.start..ragged.start).step_by(S::LANES) {
                            let word = joined::<S, TERMS>(
                                simd,
                                offset,
                                #[inline(always)]
                                |term| simd.load(from.add(at + term * words)),
                            );
                            simd.store(to.add(at), word);
                        }
                        for lanes in pieces(ragged, S::LANES) {
                            let word = joined::<S, TERMS>(
                                simd,
                                offset,
                                #[inline(always)]
                                |term| {
                                    let first = lanes.start + term * words;
                                    simd.load_first(
                                        lanes.len().min(floats.saturating_sub(first)),
                                        from.wrapping_add(first),
                                    )
                                },
                            );
                            simd.store_first(lanes.len(), to.add(lanes.start), word);
                        }
                    }
                },
            );
        }
    }
}

#[inline(always)]
fn joined<S: Isa, const TERMS: usize>(simd: S, offset: i32, term: impl Fn(usize) -> S::f32s) -> S::f32s {
    if TERMS == 2 {
        return (math::round_to_bf16::<S>(term(0)).to_bits() >> 16
            | math::round_to_bf16::<S>(term(1)).to_bits())
        .bitcast();
    }
    let mut word = S::i32s::splat(simd, 0);
    for index in 0..TERMS {
        word |= ((term(index).round_ties_even().to_int::<S::i32s>() + offset) & 0xff) << (8 * index as u32);
    }
    word.bitcast()
}
