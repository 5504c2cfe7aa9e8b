//! Attention and its gradients, each of which recomputes the scores that it needs.

use std::ops::Range;

use quadrel_graph::passes;
use quadrel_graph::{Attention, AttentionPart, DType, NodeId, Op, Spec, Strided};

use super::Lowering;
use super::product::{MAX_DEPTH, is_large, rounds};
use super::tile::Tile;
use crate::Tuning;
use crate::layout::Form;
use crate::program::{Binding, Kernel, Program};

/// The widest heads, of the key and the value together, whose scores one dispatch can loop through.
const MAX_WIDTHS: usize = 4 * MAX_DEPTH;
/// With up to this many keys for each column of a head, the scores take little room beside the other activations.
const FEW_KEYS: usize = 4;

/// Whether to run the kernel. Where scores are cheap to store, plain products beat computing them again and again.
pub fn suits(query: &[usize], value: &[usize]) -> bool {
    let (keys, widths) = (value[1], query[3] + value[3]);
    widths <= MAX_WIDTHS
        && (keys > FEW_KEYS * query[3] || !is_large(&[query[0], query[1], query[2], keys, widths]))
}

/// The columns of a query's statistics, as in `scores.wgsl`.
const STATISTICS: usize = 4;

/// One attention, with the node of any of its parts.
#[derive(Clone, Copy)]
struct Heads {
    id: NodeId,
    op: Attention,
    batch: usize,
    queries: usize,
    keys: usize,
    heads: usize,
    groups: usize,
    /// Of the key, and of the value.
    widths: [usize; 2],
}

impl Heads {
    /// The steps that a tile takes, each over four keys or four queries.
    fn rounds(self, by_key: bool) -> impl Iterator<Item = Range<usize>> {
        let depth = match by_key {
            true => self.queries.div_ceil(4) * (self.heads / self.groups),
            false => self.keys.div_ceil(4),
        };
        let loops = 3 + self.widths.iter().map(|width| width.div_ceil(4)).sum::<usize>();
        rounds(depth, 2 * MAX_DEPTH / loops)
    }
}

impl Lowering<'_> {
    pub(super) fn attention(&mut self, id: NodeId, op: Attention, kernel: &passes::Kernel) {
        let [query, value] = [0, 2].map(|index| &self.input_spec(id, index).shape);
        let (batch, queries, heads, keys, groups) = (query[0], query[1], query[2], value[1], value[2]);
        let it = Heads { id, op, batch, queries, keys, heads, groups, widths: [query[3], value[3]] };

        // An online softmax cannot go on from another dispatch's output.
        let online = op.part == AttentionPart::Output && it.rounds(false).count() == 1;
        let statistics = (!online).then(|| self.statistics(it));
        for id in kernel.nodes() {
            let Op::Attention(Attention { part, .. }) = self.graph[id].op else { unreachable!("a sibling") };
            if self.graph[id].spec.bytes() == 0 {
                self.settle_empty(id);
                continue;
            }
            let program = self.scoring(it, Some(part), statistics);
            self.sum(id, &program, it.rounds(is_by_key(part)), (&[], &[id]));
        }
    }

    fn statistics(&mut self, it: Heads) -> Binding {
        let rows = it.batch * it.queries * it.heads;
        let form = Form::new(DType::F32, rows * STATISTICS, STATISTICS, self.target.preferred_layout());
        if rows == 0 {
            return Binding { value: self.empty(DType::F32), form };
        }
        let last = it.rounds(false).fold(None, |earlier, keys| {
            let mut program = self.scoring(it, None, earlier);
            program.over(keys);
            Some(Binding { value: self.bare_sum(program, form), form })
        });
        last.expect("there is always a round")
    }

    /// The program for a part, or for the statistics, without its range of depth.
    fn scoring(&mut self, it: Heads, part: Option<AttentionPart>, statistics: Option<Binding>) -> Program {
        let Heads { id, op, batch, queries, keys, heads, groups, widths } = it;
        let by_key = part.is_some_and(is_by_key);
        let of_scores = matches!(part, Some(AttentionPart::QueryGradient | AttentionPart::KeyGradient));
        let large = is_large(&[batch, heads, queries, keys, widths[0] + widths[1]]);
        let mut program = Program::new(Kernel::Attention, self.target.preferred_layout());
        program.flag([
            ("STATISTICS", part.is_none()),
            ("KNOWN", statistics.is_some()),
            ("ONLINE", part.is_none() || statistics.is_none()),
            ("BY_KEY", by_key),
            ("OF_SCORES", of_scores),
            ("DROPOUT", op.drop_below > 0),
            ("RAGGED", !large || [queries, keys, widths[0], widths[1]].iter().any(|len| len % 4 != 0)),
        ]);

        let masks = op.masks(self.graph[id].inputs.len());
        let backward = op.part != AttentionPart::Output;
        // A query that the masks leave no key attends to all of them, even to those that come later.
        let skips = op.causal && (masks.is_empty() || of_scores);
        let columns = part.map_or(STATISTICS, |_| widths[usize::from(!of_scores)]);
        program.set([("queries", queries), ("keys", keys), ("heads", heads), ("groups", groups)]).set([
            ("width", widths[0]),
            ("breadth", widths[1]),
            ("result_stride", columns),
            ("foresight", if op.causal { 0 } else { keys }),
            ("horizon", if skips { 0 } else { keys }),
            ("drop_below", op.drop_below as usize),
        ]);

        let mut inputs = vec![("statistics".into(), statistics)];
        for (name, index, needed) in [
            ("query", 0, true),
            ("key", 1, true),
            ("value", 2, part.is_some_and(|part| part != AttentionPart::ValueGradient)),
            ("gradient", masks.end + 1, backward),
            ("output", masks.end, backward && part.is_none()),
            ("seed", 3, op.drop_below > 0 && part.is_some()),
        ] {
            inputs.push((name.into(), needed.then(|| self.binding(&program, id, index))));
        }
        let mut shown = String::from("vec4(true)");
        for index in masks {
            shown += &format!(" & {}", program.mask(&format!("mask{index}"), self.input_spec(id, index)));
            inputs.push((format!("mask{index}"), Some(self.binding(&program, id, index))));
        }
        program
            .define(format_args!("fn unmasked(at: Block, query: u32) -> vec4<bool> {{ return {shown}; }}"));
        self.bind_all(&mut program, inputs);

        let (matrices, rows) = if by_key { (groups, keys) } else { (heads, queries) };
        let tile = self.attention_tile([rows, columns], large, part.is_none());
        program.tiled(tile).define(rescale(tile)).jobs = batch * matrices * tile.count([rows, columns]);
        program
    }

    /// Each tile across a head computes the same scores again, so wide ones pay.
    fn attention_tile(&self, [rows, columns]: [usize; 2], large: bool, statistics: bool) -> Tile {
        match (large, self.target.tuning) {
            (false, _) => Tile::new(1, if statistics { 1 } else { 2 }),
            (true, Tuning::Hardware) => Tile::new(1, columns.div_ceil(4).min(8)),
            (true, Tuning::Software) => Tile::new(rows.div_ceil(4).min(2), columns.div_ceil(4).min(16)),
        }
    }
}

fn is_by_key(part: AttentionPart) -> bool {
    matches!(part, AttentionPart::KeyGradient | AttentionPart::ValueGradient)
}

impl Program {
    /// An expression for which of a block's keys a mask shows to `query`.
    fn mask(&mut self, name: &str, spec: &Spec) -> String {
        let steps = Strided::contiguous(&spec.shape[..3]).axes;
        let [batch, head, query] = [0, 1, 2]
            .map(|axis| self.number(if steps[axis].len > 1 { steps[axis].step as usize } else { 0 }));
        let (row, keys) =
            (format!("at.batch * {batch} + at.head * {head} + query * {query}"), self.number(spec.shape[3]));
        let quad = format!("quad_{name}({row}, select(at.key, 0u, {keys} == 1u), {keys})");
        format!("(select({quad}, {quad}.xxxx, {keys} == 1u) != Quad())")
    }
}

fn rescale(tile: Tile) -> String {
    let lines = tile.update(|i, _, block| format!("scaled({block}, {})", ["upper", "lower"][i]));
    format!("fn rescale(tile: ptr<function, Tile>, upper: vec4f, lower: vec4f) {{\n{lines}}}")
}
