//! Attention, a block of queries at a time, so that only their scores exist at once.

use std::ops::Range;

use quadrel_graph::passes::Kernel;
use quadrel_graph::{Attention, AttentionPart, NodeId, Op, Strided, pieces};
use smallvec::SmallVec;

use super::lone_query;
use super::probabilities::{Block, Mask, normalize};
use crate::gemm::{Factor, Matrix, Outcome, ROW_GRAIN, Routines};
use crate::lower::Lowering;
use crate::plan::{Frame, Place, Regions, Split, Step};
use crate::simd::{MAX_LANES, with_isa};

/// The queries of a block. Going back they are the depth of two products, which must repay loading their sums.
const ROWS: usize = 2 * ROW_GRAIN;
const GRADIENT_ROWS: usize = 6 * ROW_GRAIN;
/// The scores of a block, if that leaves it [`ROW_GRAIN`] rows.
const SCORES_BYTES: usize = 256 << 10;

pub fn attention(lowering: &mut Lowering<'_>, id: NodeId, attention: Attention, kernel: &Kernel) {
    let operands = lowering.views.operands(id);
    let (&[batch, queries, heads, width], &[_, keys, groups, value_width]) =
        (&*lowering.input(id, 0).spec.shape, &*lowering.input(id, 2).spec.shape)
    else {
        unreachable!("inferred");
    };
    let masks = attention.masks(operands.len()).map(|index| {
        let layout = Strided::contiguous(&lowering.input(id, index).spec.shape);
        let strides =
            [0, 1, 2, 3].map(|axis| usize::from(layout.axes[axis].len > 1) * layout.axes[axis].step as usize);
        (lowering.dense(&operands[index]), strides)
    });
    let masks: Vec<_> = masks.collect();
    let back = attention.part != AttentionPart::Output;
    let mut result = |part| lowering.sibling(kernel, |op| matches!(op, Op::Attention(it) if it.part == part));
    let (output, gradients) = (
        result(AttentionPart::Output),
        [AttentionPart::QueryGradient, AttentionPart::KeyGradient, AttentionPart::ValueGradient].map(result),
    );

    // Rows a power of two apart would share their cache sets.
    let stride = keys.next_multiple_of(MAX_LANES) | MAX_LANES;
    let fitting = (SCORES_BYTES / size_of::<f32>() / stride / ROW_GRAIN).max(1) * ROW_GRAIN;
    let rows = fitting.min(if back { GRADIENT_ROWS } else { ROWS });
    let mut scratch = Regions::default();
    let mut matrix = |needed: bool, size| scratch.take(if needed { Routines::packed_bytes(size) } else { 0 });
    let offsets = Offsets {
        scores: [matrix(true, [rows, stride]), matrix(back, [rows, stride])],
        transposed: [matrix(true, [width, keys]), matrix(back, [value_width, keys])],
        plain: matrix(true, [keys, if back { width } else { value_width }]),
        block: matrix(back, [rows, width.max(value_width)]),
        masks: scratch.take(masks.len() * size_of::<Mask>()),
    };

    let scores = (batch * heads * (queries + 5)).saturating_mul(keys);
    let cycles = scores.saturating_mul((width + value_width) * if back { 3 } else { 1 } + 32)
        / lowering.level().lanes()
        / 2;
    // The gradients of a group's keys and values are sums over all its queries, so those stay in one task.
    let parts = lowering.parts(cycles);
    let units = Split::new(batch * if back { groups } else { heads }, parts, 1);
    let step = Attend {
        inputs: lowering.dense_inputs(id),
        output: output.unwrap_or_else(|| lowering.dense(&operands[operands.len() - 1])),
        gradients: back.then_some(gradients),
        queries: Split::new(queries.max(1), if back { 1 } else { parts.div_ceil(units.parts()) }, rows),
        sizes: Sizes { queries, keys, heads, groups, width, value_width },
        normalize: with_isa!(lowering.level(), S => normalize::<S>),
        lone_products: with_isa!(lowering.level(), S => [lone_query::score::<S>, lone_query::mix::<S>]),
        routines: Routines::of(lowering.level()),
        attention,
        masks,
        units,
        rows,
        stride,
        offsets,
    };
    lowering.emit(step, cycles, scratch.bytes);
}

#[derive(Clone, Copy)]
struct Sizes {
    queries: usize,
    keys: usize,
    heads: usize,
    groups: usize,
    width: usize,
    value_width: usize,
}

/// Where things are in scratch.
struct Offsets {
    /// A block's scores, and their gradient.
    scores: [usize; 2],
    /// Packed factors: the transposed keys and values; the values, or going back the keys; a block's queries or gradient.
    transposed: [usize; 2],
    plain: usize,
    block: usize,
    masks: usize,
}

struct Attend {
    attention: Attention,
    /// The query, the key, the value and the seed.
    inputs: [Place; 4],
    /// Each with its strides along `[batch, heads, queries, keys]`.
    masks: Vec<(Place, [usize; 4])>,
    /// Going back, its gradient.
    output: Place,
    /// Going back, those of the query, the key and the value that are needed.
    gradients: Option<[Option<Place>; 3]>,
    sizes: Sizes,
    /// The heads of the whole batch, or going back its groups.
    units: Split,
    queries: Split,
    rows: usize,
    stride: usize,
    offsets: Offsets,
    normalize: unsafe fn(&Block<'_>),
    lone_products: [lone_query::Product; 2],
    routines: Routines,
}

impl Step for Attend {
    fn tasks(&self) -> usize {
        self.units.parts() * self.queries.parts()
    }

    unsafe fn run(&self, frame: Frame<'_>, task: usize) {
        if self.sizes.queries == 1 && self.gradients.is_none() {
            // SAFETY: the caller's promise; these heads are the task's own.
            return pieces(self.units.range(task), self.rows)
                .for_each(|heads| unsafe { self.forward_alone(frame, heads) });
        }
        let parts = self.queries.parts();
        for unit in self.units.range(task / parts) {
            // SAFETY: the caller's promise; these queries of this unit are the task's own.
            unsafe {
                match self.gradients {
                    None => self.forward(frame, unit, self.queries.range(task % parts)),
                    Some(gradients) => self.backward(frame, unit, gradients),
                }
            }
        }
    }
}

/// Heads and groups are counted through the whole batch. Each unsafe method asks what [`Step::run`] does.
impl Attend {
    fn of_head(&self, frame: Frame<'_>, place: Place, head: usize, width: usize) -> Matrix {
        Self::part(frame, place, head, [self.sizes.queries, self.sizes.heads, width])
    }

    fn of_group(&self, frame: Frame<'_>, place: Place, group: usize, width: usize) -> Matrix {
        Self::part(frame, place, group, [self.sizes.keys, self.sizes.groups, width])
    }

    fn part(frame: Frame<'_>, place: Place, index: usize, [steps, count, width]: [usize; 3]) -> Matrix {
        let first = (index / count * steps * count + index % count) * width;
        Matrix::new(frame.at::<f32>(place).wrapping_add(first), count * width)
    }

    /// The keys that these queries can see. With a mask, one that sees none averages them all.
    fn visible(&self, queries: &Range<usize>) -> usize {
        if self.attention.causal && self.masks.is_empty() {
            queries.end.min(self.sizes.keys)
        } else {
            self.sizes.keys
        }
    }

    /// How many keys matter to a head: those up to the last that the masks of the keys show, such as the filled part of
    /// a cache. It looks only if the queries are few, which is when fetching the keys takes most of the time.
    unsafe fn needed(&self, frame: Frame<'_>, head: usize) -> usize {
        let Sizes { queries, keys, .. } = self.sizes;
        if queries > self.rows {
            return keys;
        }
        // SAFETY: the caller's promise, and each mask covers all queries and keys.
        let is_open = |mask: Mask, query, key| unsafe { mask.is_open(query, key) };
        let of_keys = self.masks(frame, head).filter(|mask| mask.strides[0] == 0);
        let end = of_keys.fold(keys, |end, mask| {
            (0..end).rposition(|key| is_open(mask, 0, key)).map_or(0, |last| last + 1)
        });
        let sees_a_key = |query: usize| {
            let mut earlier = 0..if self.attention.causal { end.min(query + 1) } else { end };
            earlier.any(|key| self.masks(frame, head).all(|mask| is_open(mask, query, key)))
        };
        if end < keys && (0..queries).all(sees_a_key) { end } else { keys }
    }

    fn masks(&self, frame: Frame<'_>, head: usize) -> impl Iterator<Item = Mask> {
        let (sample, head) = (head / self.sizes.heads, head % self.sizes.heads);
        self.masks.iter().map(move |&(place, [per_sample, per_head, query, key])| Mask {
            start: frame.at::<u8>(place).wrapping_add(sample * per_sample + head * per_head),
            strides: [query, key],
        })
    }

    /// Leaves the probabilities of some queries in scratch, and turns `gradient` into that of their scores.
    unsafe fn probabilities(
        &self,
        frame: Frame<'_>,
        head: usize,
        (queries, keys): (&Range<usize>, usize),
        key: Factor,
        gradient: Option<Matrix>,
    ) -> Matrix {
        let (width, scores) = (self.sizes.width, self.scores(frame));
        let query = self.of_head(frame, self.inputs[0], head, width).below(queries.start);
        // SAFETY: the caller's promise, and scratch has room for the scores.
        unsafe {
            self.routines.product(queries.len(), query, key.first([width, keys]), scores, Outcome::Store);
            self.normalize(frame, head, (queries, keys), scores, gradient);
        }
        scores
    }

    fn scores(&self, frame: Frame<'_>) -> Matrix {
        Matrix::new(frame.scratch(self.offsets.scores[0]), self.stride)
    }

    /// The part of [`probabilities`](Self::probabilities) that follows the product.
    unsafe fn normalize(
        &self,
        frame: Frame<'_>,
        head: usize,
        (queries, keys): (&Range<usize>, usize),
        scores: Matrix,
        gradient: Option<Matrix>,
    ) {
        let masks = frame.scratch::<Mask>(self.offsets.masks);
        // SAFETY: the caller's promise, and scratch has room for the masks.
        unsafe {
            self.masks(frame, head).enumerate().for_each(|(index, mask)| masks.add(index).write(mask));
            (self.normalize)(&Block {
                attention: self.attention,
                scores,
                size: [queries.len(), keys],
                first_query: queries.start,
                masks: std::slice::from_raw_parts(masks, self.masks.len()),
                first_row: head * self.sizes.queries + queries.start,
                seed: *frame.at(self.inputs[3]),
                gradient,
            });
        }
    }

    unsafe fn forward(&self, frame: Frame<'_>, head: usize, queries: Range<usize>) {
        let (Sizes { heads, groups, width, value_width, .. }, routines) = (self.sizes, &self.routines);
        let group = head / (heads / groups);
        let (key, value) = (
            self.of_group(frame, self.inputs[1], group, width),
            self.of_group(frame, self.inputs[2], group, value_width),
        );
        let output = self.of_head(frame, self.output, head, value_width);
        // SAFETY: the caller's promise, and scratch has room for both factors.
        unsafe {
            let keys = self.needed(frame, head);
            let key =
                routines.factor(key.transposed(), [width, keys], frame.scratch(self.offsets.transposed[0]));
            let value = routines.factor(value, [keys, value_width], frame.scratch(self.offsets.plain));
            for block in pieces(queries, self.rows) {
                let keys = keys.min(self.visible(&block));
                let probabilities = self.probabilities(frame, head, (&block, keys), key, None);
                let value = value.first([keys, value_width]);
                routines.product(
                    block.len(),
                    probabilities,
                    value,
                    output.below(block.start),
                    Outcome::Store,
                );
            }
        }
    }

    /// For a single query, and as many heads as a block has rows of scores.
    unsafe fn forward_alone(&self, frame: Frame<'_>, heads: Range<usize>) {
        let (Sizes { width, value_width, .. }, [score, mix]) = (self.sizes, self.lone_products);
        let sharing = self.sizes.heads / self.sizes.groups;
        // SAFETY: the caller's promise, and scratch has room for the scores.
        unsafe {
            let part = |head| lone_query::Head {
                query: self.of_head(frame, self.inputs[0], head, width).start,
                key: self.of_group(frame, self.inputs[1], head / sharing, width),
                value: self.of_group(frame, self.inputs[2], head / sharing, value_width),
                keys: self.needed(frame, head),
                scores: self.scores(frame).below(head - heads.start),
                output: self.of_head(frame, self.output, head, value_width).start,
            };
            let parts: SmallVec<[_; ROWS]> = heads.clone().map(part).collect();
            score(&parts, width);
            for (head, part) in heads.zip(&parts) {
                self.normalize(frame, head, (&(0..1), part.keys), part.scores, None);
            }
            mix(&parts, value_width);
        }
    }

    unsafe fn backward(&self, frame: Frame<'_>, group: usize, [d_query, d_key, d_value]: [Option<Place>; 3]) {
        let (Sizes { queries, keys, heads, groups, width, value_width }, routines) =
            (self.sizes, &self.routines);
        let (key, value) = (
            self.of_group(frame, self.inputs[1], group, width),
            self.of_group(frame, self.inputs[2], group, value_width),
        );
        let sums = [(d_key, width), (d_value, value_width)]
            .map(|(place, width)| place.map(|place| (self.of_group(frame, place, group, width), width)));
        let d_scores = Matrix::new(frame.scratch(self.offsets.scores[1]), self.stride);
        // SAFETY: the caller's promise, and scratch has room for each factor.
        unsafe {
            let key_t =
                routines.factor(key.transposed(), [width, keys], frame.scratch(self.offsets.transposed[0]));
            let value_t = routines.factor(
                value.transposed(),
                [value_width, keys],
                frame.scratch(self.offsets.transposed[1]),
            );
            let key = routines.factor(key, [keys, width], frame.scratch(self.offsets.plain));
            for (sum, width) in sums.into_iter().flatten() {
                (0..keys).for_each(|row| sum.row(row).write_bytes(0, width));
            }
            for head in group * (heads / groups)..(group + 1) * (heads / groups) {
                for block in pieces(0..queries, self.rows) {
                    let (rows, keys) = (block.len(), self.visible(&block));
                    let query = self.of_head(frame, self.inputs[0], head, width).below(block.start);
                    let dy = self.of_head(frame, self.output, head, value_width).below(block.start);
                    routines.product(rows, dy, value_t.first([value_width, keys]), d_scores, Outcome::Store);
                    let probabilities =
                        self.probabilities(frame, head, (&block, keys), key_t, Some(d_scores));
                    if let Some(d_query) = d_query {
                        let d_query = self.of_head(frame, d_query, head, width).below(block.start);
                        routines.product(rows, d_scores, key.first([keys, width]), d_query, Outcome::Store);
                    }
                    for (sum, [lhs, rhs]) in sums.into_iter().zip([[d_scores, query], [probabilities, dy]]) {
                        let Some((sum, width)) = sum else { continue };
                        let rhs = routines.factor(rhs, [rows, width], frame.scratch(self.offsets.block));
                        routines.product(keys, lhs.transposed(), rhs, sum, Outcome::Add);
                    }
                }
            }
        }
    }
}
