//! What all sums of products share: rounds or segments of depth, which end in a fused epilogue.

use std::ops::{Range, RangeInclusive};

use quadrel_graph::{NodeId, passes, pieces};

use super::Lowering;
use super::chain::Chain;
use crate::Tuning;
use crate::layout::{Form, columns_of};
use crate::program::{Kernel, Program, ValueId};

/// The depth of one dispatch, which keeps its loop well within what software drivers allow.
pub const MAX_DEPTH: usize = 16_384;

/// A tile reaches memory in a scattered order. Past this many results, an epilogue that writes several tensors, as
/// an optimizer's does, is faster as a dispatch of its own.
const MAX_SCATTERED: usize = 16_384;

/// How many segments a sum may be cut into.
const SEGMENTS: RangeInclusive<usize> = 4..=256;
/// A segment is a multiple of this many steps, and so of every stage.
const SEGMENT_STEPS: usize = 16;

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

/// The length of a product's sums, in its kernel's own units.
#[derive(Clone, Copy)]
pub struct Depth {
    pub len: usize,
    /// The units in one step of a tile.
    pub step: usize,
    /// Whether the product [`is_large`].
    pub large: bool,
}

impl Program {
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
    /// Computes a kernel whose anchor is a product. If that has too few jobs to keep the device busy, segments of its
    /// depth run side by side, and a second program adds them up.
    pub(super) fn product(
        &mut self,
        id: NodeId,
        mut program: Program,
        depth: Depth,
        kernel: &passes::Kernel,
    ) {
        let epilogue = (&kernel.chain[..], &kernel.stored[..]);
        let Some(segment) = self.segment(&program, depth) else {
            program.define(
                "fn share_of(job: u32) -> Share { return Share(job, first_depth(), params.end_depth, 0u); }",
            );
            return self.sum(id, &program, rounds(depth.len, MAX_DEPTH), epilogue);
        };
        let (spec, segments) = (&self.graph[id].spec, depth.len.div_ceil(segment));
        let [jobs, segment, len, rows] =
            [program.jobs, segment, depth.len, spec.shape.count() / columns_of(&spec.shape)]
                .map(|number| program.number(number));
        program.define(format_args!(
            "fn share_of(job: u32) -> Share {{\n    let at = job / {jobs};\n    \
            return Share(job % {jobs}, at * {segment}, min((at + 1u) * {segment}, {len}), at * {rows});\n}}"
        ));
        program.jobs *= segments;

        let form = program.form_of(spec);
        let partials = Form { count: segments * form.count, ..form };
        let mut total = Program::new(Kernel::SumSegments, form.layout);
        total.input("segments", self.bare_sum(program, partials), partials).jobs = form.texels();
        self.sum(id, &total, rounds(segments, MAX_DEPTH), epilogue);
    }

    /// The length of the segments, if they repay their second dispatch.
    fn segment(&self, program: &Program, Depth { len, step, large }: Depth) -> Option<usize> {
        let wanted = self.target.busy_invocations().div_ceil(program.invocations()).min(*SEGMENTS.end());
        let segment = len.div_ceil(wanted).max(1).next_multiple_of(SEGMENT_STEPS * step).min(MAX_DEPTH);
        let waits = large || self.target.tuning == Tuning::Hardware;
        (waits && wanted.min(len.div_ceil(segment)) >= *SEGMENTS.start()).then_some(segment)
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
