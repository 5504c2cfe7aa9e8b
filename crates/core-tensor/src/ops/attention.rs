use quadrel_graph::{Attention, AttentionPart, Binary, Error, Op, Result};

use crate::dispatch::{apply, has_kernel, or_misused};
use crate::{Rng, Tensor, eager};

/// The options of [`Tensor::attention`].
#[derive(Clone, Debug, Default)]
pub struct Attend {
    scale: Option<f32>,
    causal: bool,
    masks: Vec<Tensor>,
    /// The rate and this call's seed.
    dropout: Option<(f32, Tensor)>,
}

impl Attend {
    /// Every query sees every key.
    pub fn new() -> Self {
        Self::default()
    }

    /// What the scores are multiplied by, by default `1 / sqrt(width)`.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Whether to hide from each query the keys after its own position.
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// Hides the keys where a bool tensor, which broadcasts to `[batch, heads, queries, keys]`, is false. Masks add
    /// up, so one for the queries and one for the keys need not be multiplied out. As in Keras, a query that sees no
    /// key averages all values.
    pub fn mask(mut self, mask: &Tensor) -> Self {
        let missing = 4usize.saturating_sub(mask.rank());
        self.masks.push(mask.reshaped(mask.shape().splice(0..0, &[1; 4][..missing])));
        self
    }

    /// Zeroes this share of the probabilities, and scales the rest to keep their mean.
    pub fn dropout(self, rate: f32, rng: &Rng) -> Self {
        Self { dropout: (rate != 0.0).then(|| (rate, rng.integers([], i32::MAX))), ..self }
    }

    fn op(&self) -> Result<Attention> {
        let rate = self.dropout.as_ref().map_or(0.0, |&(rate, _)| rate);
        if !(0.0..1.0).contains(&rate) {
            return Err(Error::argument("dropout", "at least 0 and less than 1", rate));
        }
        let drop_below = (rate * (Attention::DRAW_MASK + 1) as f32) as i32;
        Ok(Attention { causal: self.causal, drop_below, part: AttentionPart::Output })
    }
}

/// Attention.
impl Tensor {
    /// Scaled dot-product attention of this `[batch, queries, heads, width]` query over a
    /// `[batch, keys, groups, width]` key and a `[batch, keys, groups, value width]` value. Consecutive heads share
    /// a group if there are fewer of those. Gives `[batch, queries, heads, value width]`.
    ///
    /// The scores are never stored, so memory is linear in the lengths, except under nested tapes.
    #[track_caller]
    pub fn attention(&self, key: &Self, value: &Self, options: &Attend) -> Self {
        self.attend(key, value, options, false).0
    }

    /// [`attention`](Self::attention), and its `[batch, heads, queries, keys]` probabilities before dropout.
    #[track_caller]
    pub fn attention_with_scores(&self, key: &Self, value: &Self, options: &Attend) -> (Self, Self) {
        let (output, scores) = self.attend(key, value, options, true);
        (output.clone(), scores.unwrap_or(output))
    }

    #[track_caller]
    fn attend(&self, key: &Self, value: &Self, options: &Attend, keep_scores: bool) -> (Self, Option<Self>) {
        let mut kept = None;
        let mut output = || {
            let attention = or_misused!(self, options.op());
            let query = self * options.scale.unwrap_or_else(|| (self.dim(-1) as f32).sqrt().recip());
            let (rate, seed) =
                options.dropout.clone().unwrap_or_else(|| (0.0, Self::full([], 0, &self.device)));
            let inputs: Vec<_> = [&query, key, value, &seed].into_iter().chain(&options.masks).collect();
            let op = Op::Attention(attention);
            or_misused!(self, eager::infer(&op, &inputs));
            let output = if !keep_scores && has_kernel(&op, &inputs) {
                apply(&self.device, op, &inputs)
            } else {
                let scores = kept.insert(probabilities(attention, &query, key, &options.masks));
                dropped(attention, scores, &seed).matmul(&by_head(value, self.dim(2))).swap_axes(1, 2)
            };
            if rate == 0.0 { output } else { output / (1.0 - rate) }
        };
        (output(), kept)
    }
}

fn probabilities(attention: Attention, query: &Tensor, key: &Tensor, masks: &[Tensor]) -> Tensor {
    let scores = query.swap_axes(1, 2).matmul_transposed(&by_head(key, query.dim(2)), false, true);
    let position = |x: &Tensor| Tensor::arange(x.dim(1), x.device());
    let earlier = attention.causal.then(|| position(query).expand_dims(-1).greater_equal(position(key)));
    masks
        .iter()
        .chain(&earlier)
        .fold(scores, |scores, mask| mask.select(scores, Attention::HIDDEN))
        .softmax(-1)
}

fn dropped(attention: Attention, scores: &Tensor, seed: &Tensor) -> Tensor {
    if attention.drop_below == 0 {
        return scores.clone();
    }
    let [rows, keys, _] = scores.shape().around(3..4);
    let rows = Tensor::arange(rows, seed.device()).reshaped(scores.shape().splice(3..4, &[1]));
    let draws = rows.binary(Binary::Hash, seed).binary(Binary::Hash, Tensor::arange(keys, seed.device()));
    (draws & Attention::DRAW_MASK).less(attention.drop_below).select(0.0, scores)
}

/// `[batch, keys, groups, width]` as `[batch, heads, keys, width]`.
fn by_head(x: &Tensor, heads: usize) -> Tensor {
    let [batch, keys, groups, width] = [0, 1, 2, 3].map(|axis| x.dim(axis));
    let repeated =
        x.swap_axes(1, 2).expand_dims(2).broadcast_to([batch, groups, heads / groups, keys, width]);
    repeated.reshape([batch, heads, keys, width])
}
