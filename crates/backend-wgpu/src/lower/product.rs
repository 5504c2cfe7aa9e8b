//! What all sums of products share: the register tile, and rounds of depth that end in a fused epilogue.

use std::ops::Range;

use quadrel_graph::{NodeId, pieces};

use super::Lowering;
use super::chain::Chain;
use crate::layout::Form;
use crate::program::{Program, ValueId};

/// The depth of one dispatch, which keeps its loop well within what software drivers allow.
pub const MAX_DEPTH: usize = 16_384;

/// A tile reaches memory in a scattered order. Past this many results, an epilogue that writes several tensors, as
/// an optimizer's does, is faster as a dispatch of its own.
const MAX_SCATTERED: usize = 16_384;

/// The multiplications that repay a longer compilation.
const WORTH_COMPILING: usize = 1 << 22;

/// Whether a product of these lengths deserves a shader that is made to its measure.
pub fn is_large(lengths: &[usize]) -> bool {
    lengths.iter().fold(1, |work: usize, &len| work.saturating_mul(len)) >= WORTH_COMPILING
}

/// The ranges of depth that take a dispatch each. There is always one.
pub fn rounds(depth: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    pieces(0..depth.max(1), most).map(move |round| round.start..round.end.min(depth))
}

/// How many blocks of 4x4 high and wide a tile is, as in `tile.wgsl`.
#[derive(Clone, Copy)]
pub struct Tile {
    pub down: usize,
    pub across: usize,
}

impl Tile {
    /// How many cover a matrix.
    pub fn count(self, [rows, columns]: [usize; 2]) -> usize {
        rows.div_ceil(4 * self.down) * columns.div_ceil(4 * self.across)
    }

    /// WGSL that gives each block of `tile` a new value, from its row, its column and its old value.
    pub fn update(self, value: impl Fn(usize, usize, &str) -> String) -> String {
        lines(0..self.down * self.across, |index| {
            let block = format!("(*tile)[{index}]");
            format!("{block} = {};", value(index / self.across, index % self.across, &block))
        })
    }
}

fn lines(indices: Range<usize>, line: impl Fn(usize) -> String) -> String {
    indices.map(|index| format!("    {}\n", line(index))).collect()
}

impl Program {
    /// Defines what `tile.wgsl` needs unrolled.
    pub(super) fn tiled(&mut self, tile @ Tile { down, across }: Tile) -> &mut Self {
        let lhs = lines(0..down, |i| format!("let a{i} = lhs_block(place, {i}u, steps);"));
        let rhs = lines(0..across, |j| format!("let b{j} = rhs_block(place, {j}u, steps);"));
        let sums = tile.update(|i, j, block| format!("{block} + b{j} * a{i}"));
        let raised =
            tile.update(|_, j, block| format!("raised({block}, (*tile)[{}])", (down - 1) * across + j));
        let picks = lines(0..across, |j| format!("quad = select(quad, (*tile)[{j}][0], block == {j}u);"));
        self.define(format_args!(
            "const DOWN = {down}u;\nconst ACROSS = {across}u;\n\
            fn advance(tile: ptr<function, Tile>, place: Place, steps: u32) {{\n{rhs}{lhs}{sums}}}\n\
            fn drop_row(tile: ptr<function, Tile>) {{\n{raised}}}\n\
            fn top_quad(tile: ptr<function, Tile>, block: u32) -> vec4f {{\n    var quad = vec4f();\n{picks}    return quad;\n}}"
        ))
    }

    /// Defines `first_depth` and `end_depth`. A first round starts at a constant, which spares divisions.
    pub(super) fn over(&mut self, depth: Range<usize>) -> &mut Self {
        let first = if depth.start == 0 { "0u".into() } else { self.number(depth.start) };
        self.define(format_args!("fn first_depth() -> u32 {{ return {first}; }}"))
            .set([("end_depth", depth.end)])
    }

    /// Defines `earlier`, the sum that this round adds to.
    fn adding_to(&mut self, partial: Option<(ValueId, Form)>) -> &mut Self {
        let sum = partial.map_or("vec4f()", |(value, form)| {
            self.input("partial", value, form);
            "floats(load_partial(texel))"
        });
        self.define(format_args!("fn earlier(texel: u32) -> vec4f {{ return {sum}; }}"))
    }
}

impl Lowering<'_> {
    /// On a software adapter a load costs as much as dozens of multiplications, so a large product pays for tiles
    /// that would spill a GPU's registers.
    pub(super) fn tile(&self, [m, n]: [usize; 2], large: bool) -> Tile {
        let widest = if self.target.software && large { 4 } else { 2 };
        Tile { down: m.div_ceil(4).min(2), across: n.div_ceil(4).min(widest) }
    }

    /// Computes a node by running `program` over each range of depth, and then the `epilogue` that reads it.
    pub(super) fn sum(
        &mut self,
        id: NodeId,
        program: &Program,
        rounds: impl Iterator<Item = Range<usize>>,
        (epilogue, stored): (&[NodeId], &[NodeId]),
    ) {
        let (spec, mut rounds, mut partial) = (&self.graph[id].spec, rounds.peekable(), None);
        while let Some(depth) = rounds.next() {
            let last = rounds.peek().is_none();
            let (epilogue, stored) = if last { (epilogue, stored) } else { (&[][..], &[id][..]) };
            let scattered = stored.len() > 2 && spec.shape.count() > MAX_SCATTERED;
            let longest = if scattered { 0 } else { epilogue.len() };
            // As much of the epilogue as can be bound, and read a texel at a time.
            let attempt = |len: usize| {
                let mut program = program.clone();
                program.over(depth.clone()).adding_to(partial);
                let mut chain = Chain::new(self, program, spec);
                chain.link(id);
                let (fused, rest) = epilogue.split_at(len);
                chain.compute(Some(fused).filter(|fused| !self.loops(fused))?)?;
                self.needed(&[&[id], fused].concat(), rest, stored)
                    .into_iter()
                    .for_each(|id| chain.store(id));
                Some((chain.finish("Quad()")?, rest))
            };
            let (lowered, rest) = (0..=longest).rev().find_map(attempt).expect("a bare product always fits");
            self.emit_chain(lowered);
            self.chain(rest, stored);
            partial = (!last).then(|| (self.home(id).value, program.form_of(spec)));
        }
    }

    /// Emits a program whose sums are no node's, and so have no epilogue.
    pub(super) fn bare_sum(&mut self, mut program: Program, form: Form) -> ValueId {
        let value = self.fresh();
        program.adding_to(None).output("result", value, form);
        program.define("fn chain(texel: u32, sum: Quad) { store_result(texel, sum); }");
        self.emit(program);
        value
    }
}
