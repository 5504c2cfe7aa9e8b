//! Attention without projections.

use quadrel_core_tensor::{Outputs, Result, Tensor};

use super::folding::Folding;
use super::visibility::Visibility;
use super::{dropping, roles};
use crate::builtin::dropout::dropout;
use crate::config::named;
use crate::field::plain;
use crate::{Call, Forward, Init, Module, Options, Randomness, Weight, expect};

/// Luong's attention: a softmax of the scores of a query against the keys weighs the values.
///
/// Takes a `[batch, queries, width]` query, a `[batch, keys, features]` value and a `[batch, keys, width]` key. The key
/// defaults to the value, and that to the query. Returns `[batch, queries, features]`, with the query's mask. The
/// value's mask hides keys, and a query that is masked or sees no key gives zeros.
#[derive(Module, Options)]
pub struct Attention {
    /// Whether a learned number scales the scores.
    #[option]
    use_scale: bool,
    #[option]
    score_mode: ScoreMode,
    /// The share of the probabilities that training drops.
    #[option]
    dropout: f32,
    /// Whether the keys after a query's own step are hidden from it.
    #[option(rare)]
    use_causal_mask: bool,
    /// Whether to return the `[batch, queries, keys]` probabilities too, as they are after dropout.
    #[option(rare)]
    return_attention_scores: bool,
    #[option(weight)]
    scale: Weight,
    #[option(weight)]
    concat_score_weight: Weight,
    #[option(seed)]
    randomness: Randomness,
}

/// How [`Attention`] scores a query against a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ScoreMode {
    /// `scale * sum(query * key)`. The scores are stored only if they are returned.
    #[default]
    Dot,
    /// `concat_score_weight * sum(tanh(scale * (query + key)))`.
    Concat,
}
plain!(ScoreMode);
named!(ScoreMode { Dot: "dot", Concat: "concat" });

/// Bahdanau's attention, whose score is `sum(scale * tanh(query + key))`. It takes and returns what [`Attention`] does.
#[derive(Module, Options)]
pub struct AdditiveAttention {
    /// Whether a learned vector weighs the features.
    #[option(default = true)]
    use_scale: bool,
    /// The share of the probabilities that training drops.
    #[option]
    dropout: f32,
    /// Whether the keys after a query's own step are hidden from it.
    #[option(rare)]
    use_causal_mask: bool,
    /// Whether to return the `[batch, queries, keys]` probabilities too, as they are after dropout.
    #[option(rare)]
    return_attention_scores: bool,
    #[option(weight)]
    scale: Weight,
    #[option(seed)]
    randomness: Randomness,
}

impl Forward for Attention {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let Self { dropout, use_causal_mask, return_attention_scores, ref randomness, .. } = *self;
        let head = Head { dropout, use_causal_mask, return_attention_scores, randomness };
        head.apply(call, |query, key| {
            let scale = self.use_scale.then(|| call.weight(&self.scale, [], Init::Ones)).transpose()?;
            let scaled = |x: Tensor| scale.iter().fold(x, |x, scale| x * scale);
            Ok(match self.score_mode {
                ScoreMode::Dot => Scores::ProductWith(scaled(query.clone())),
                ScoreMode::Concat => {
                    let weight = call.weight(&self.concat_score_weight, [], Init::Ones)?;
                    Scores::Computed(scaled(sums(query, key)).tanh().sum(-1) * weight)
                }
            })
        })
    }
}

impl Forward for AdditiveAttention {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let Self { dropout, use_causal_mask, return_attention_scores, ref randomness, .. } = *self;
        let head = Head { dropout, use_causal_mask, return_attention_scores, randomness };
        head.apply(call, |query, key| {
            let mut terms = sums(query, key).tanh();
            if self.use_scale {
                terms *= call.weight(&self.scale, [query.dim(-1)], Init::GlorotUniform)?;
            }
            Ok(Scores::Computed(terms.sum(-1)))
        })
    }
}

/// `[batch, queries, keys, width]`.
fn sums(query: &Tensor, key: &Tensor) -> Tensor {
    query.expand_dims(2) + key.expand_dims(1)
}

enum Scores {
    /// The dot products of the keys with this query.
    ProductWith(Tensor),
    /// `[batch, queries, keys]`.
    Computed(Tensor),
}

/// All that the two layers do apart from scoring.
struct Head<'a> {
    dropout: f32,
    use_causal_mask: bool,
    return_attention_scores: bool,
    randomness: &'a Randomness,
}

impl Head<'_> {
    fn apply(
        &self,
        call: &Call<'_>,
        score: impl FnOnce(&Tensor, &Tensor) -> Result<Scores>,
    ) -> Result<Outputs> {
        let causal = self.use_causal_mask || call.arguments().use_causal_mask;
        let returns_scores = self.return_attention_scores || call.arguments().return_attention_scores;
        let inputs @ [query, value, key] = roles(call.all_inputs())?;
        let folding = Folding::new(inputs, Some(&[-2]))?;
        let wanted = format_args!("as many features as the query {}", query.shape());
        expect::that(key.dim(-1) == query.dim(-1), "key", wanted, format_args!("{}", key.shape()))?;
        let padding = |x: &Tensor| call.mask(x).map(|mask| folding.padding(x, &mask)).transpose();
        let mut visibility = Visibility::new(&folding, causal, call.device())?;
        padding(value)?.inspect(|mask| visibility.mask_keys(mask));
        let rng = dropping(call, self.randomness, self.dropout)?;

        let [q, v, k] = inputs.map(|x| folding.fold(x));
        let (mut y, probabilities) = match score(&q, &k)? {
            Scores::ProductWith(q) if !returns_scores => {
                let [q, k, v] = [q, k, v].map(|x| x.expand_dims(2));
                let y = q.attention(&k, &v, &visibility.attend(self.dropout, rng).scale(1.0)).squeeze(2);
                (visibility.sighted().iter().fold(y, |y, sighted| sighted.squeeze(1).select(y, 0.0)), None)
            }
            scores => {
                let scores = match scores {
                    Scores::ProductWith(q) => q.matmul_transposed(&k, false, true),
                    Scores::Computed(scores) => scores,
                };
                let mut p = visibility.softmax(scores.expand_dims(1)).squeeze(1);
                if let Some(rng) = rng {
                    p = dropout(&p, self.dropout, p.shape().clone(), rng);
                }
                (p.matmul(&v), returns_scores.then(|| p.reshape(&folding.scores(&[]))))
            }
        };
        if let Some(mask) = padding(query)? {
            y = mask.expand_dims(-1).select(y, 0.0);
        }
        let y = folding.unfold(&y);
        call.set_mask(&y, call.mask(query))?;
        Ok([y].into_iter().chain(probabilities).collect())
    }
}
