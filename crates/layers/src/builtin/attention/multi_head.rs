use std::sync::Arc;

use quadrel_core_tensor::{DType, Outputs, Result, Shape, Tensor};

use super::cache::Cache;
use super::folding::Folding;
use super::projection::Projection;
use super::visibility::Visibility;
use super::{dropping, roles};
use crate::{
    AxisList, Call, Config, Configurable, Constraint, Forward, Init, Module, Randomness, Regularizer, Weight,
    expect,
};

/// Attention by several heads, each with its own projections of the queries, keys and values.
///
/// [`HeadedAttention`] describes its inputs and outputs.
pub type MultiHeadAttention = HeadedAttention<false>;

/// [`MultiHeadAttention`] in which groups of heads share their keys and values.
pub type GroupedQueryAttention = HeadedAttention<true>;

/// The type of [`MultiHeadAttention`] and [`GroupedQueryAttention`].
///
/// Takes a `[batch, queries, features]` query, a `[batch, keys, features]` value and a key like it. The key defaults
/// to the value, and that to the query. A last input of bools is Keras's `attention_mask`: `[batch, queries, keys]`,
/// or with an axis of heads after the batch, and false where a query may not look. Returns `[batch, queries, features]`,
/// with the query's mask.
#[derive(Module)]
#[module(class = if GROUPED { "GroupedQueryAttention" } else { "MultiHeadAttention" })]
pub struct HeadedAttention<const GROUPED: bool> {
    #[module(plain)]
    options: Options<GROUPED>,
    query_dense: Projection,
    key_dense: Projection,
    gate_dense: Projection,
    value_dense: Projection,
    output_dense: Projection,
    cache: Option<Cache>,
    randomness: Randomness,
}

#[derive(Clone, Default, Configurable)]
struct Options<const GROUPED: bool> {
    #[argument(key = if GROUPED { "num_query_heads" } else { "num_heads" })]
    num_heads: usize,
    #[option(when = GROUPED)]
    num_key_value_heads: Option<usize>,
    #[argument(key = if GROUPED { "head_dim" } else { "key_dim" })]
    key_dim: usize,
    #[option]
    value_dim: Option<usize>,
    #[option]
    output_shape: Option<Shape>,
    #[option]
    attention_axes: Option<AxisList>,
    #[option]
    sliding_window: Option<usize>,
    #[option]
    dropout: f32,
    #[option(default = true)]
    use_bias: bool,
    #[option(rare)]
    use_gate: bool,
    #[option(rare)]
    use_causal_mask: bool,
    #[option(rare)]
    return_attention_scores: bool,
    #[option(rare)]
    cache_capacity: Option<usize>,
    #[option]
    activity_regularizer: Option<Arc<dyn Regularizer>>,
}

/// `name: Type` sets the option of that name, and `name: Type => weight.method` is for that weight of each projection.
macro_rules! options {
    ($($(#[$doc:meta])* $name:ident: $type:ty $(=> $weight:ident.$method:ident)?,)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            options!(@set self, $name $(=> $weight.$method)?);
            self
        }
    )*};
    (@set $layer:ident, $name:ident) => { $layer.options.$name = $name.into() };
    (@set $layer:ident, $name:ident => $weight:ident.$method:ident) => {
        let options = Weight::default().$method($name);
        for Projection { $weight, .. } in $layer.projections() {
            *$weight = $weight.share().tied_to(options.with_cell(Arc::clone(&$weight.cell)));
        }
    };
}

impl MultiHeadAttention {
    /// With this many heads, whose queries, keys and values are `key_dim` wide.
    pub fn new(num_heads: usize, key_dim: usize) -> Self {
        Self::with(Options { num_heads, key_dim, use_bias: true, ..Options::default() })
    }

    options! {
        /// The width of a head's values. The default is `key_dim`.
        value_dim: usize,
    }

    /// What replaces the query's features in the output. By default there are as many again.
    pub fn output_shape(mut self, output_shape: impl Into<Shape>) -> Self {
        self.options.output_shape = Some(output_shape.into());
        self
    }

    /// The axes along which queries look, by default all between the batch and the features. The others act as
    /// further axes of the batch.
    pub fn attention_axes(mut self, attention_axes: impl Into<AxisList>) -> Self {
        self.options.attention_axes = Some(attention_axes.into());
        self
    }
}

impl GroupedQueryAttention {
    /// `num_query_heads` is a multiple of `num_key_value_heads`, and each head is `head_dim` wide.
    pub fn new(head_dim: usize, num_query_heads: usize, num_key_value_heads: usize) -> Self {
        let (num_heads, num_key_value_heads) = (num_query_heads, Some(num_key_value_heads));
        Self::with(Options {
            num_heads,
            num_key_value_heads,
            key_dim: head_dim,
            use_bias: true,
            ..Options::default()
        })
    }
}

impl<const GROUPED: bool> HeadedAttention<GROUPED> {
    fn with(options: Options<GROUPED>) -> Self {
        let (query_dense, key_dense, gate_dense, value_dense, output_dense, randomness) = Default::default();
        let cache = options.cache_capacity.map(|_| Cache::default());
        Self { options, query_dense, key_dense, gate_dense, value_dense, output_dense, cache, randomness }
    }

    options! {
        /// The share of the probabilities that training drops.
        dropout: f32,
        /// Whether the projections have biases, as they do by default.
        use_bias: bool,
        /// Whether each head's result is multiplied by a sigmoid of a further projection of the query.
        use_gate: bool,
        /// A query sees only the keys that are fewer than this many steps from it.
        sliding_window: usize,
        /// Whether the keys after a query's own step are hidden from it.
        use_causal_mask: bool,
        /// Whether to return the `[batch, heads, queries, keys]` probabilities too, as they are before dropout. They
        /// are otherwise never stored.
        return_attention_scores: bool,
        /// How each kernel gets its first value. The default is `GlorotUniform`.
        kernel_initializer: Init => kernel.initializer,
        /// A penalty on each kernel.
        kernel_regularizer: impl Regularizer => kernel.regularizer,
        /// What each kernel must meet after each update.
        kernel_constraint: impl Constraint => kernel.constraint,
        /// How each bias gets its first value. The default is `Zeros`.
        bias_initializer: Init => bias.initializer,
        /// A penalty on each bias.
        bias_regularizer: impl Regularizer => bias.regularizer,
        /// What each bias must meet after each update.
        bias_constraint: impl Constraint => bias.constraint,
    }

    /// Keeps the keys and values of this many steps, so that each call goes on with the sequence of the calls before it,
    /// until [`reset_states`](crate::Layer::reset_states). A step too many is an error.
    pub fn cache_capacity(mut self, cache_capacity: usize) -> Self {
        self.options.cache_capacity = Some(cache_capacity);
        Self { cache: Some(Cache::default()), ..self }
    }

    /// A penalty on the result of each projection.
    pub fn activity_regularizer(mut self, activity_regularizer: impl Regularizer) -> Self {
        self.options.activity_regularizer = Some(Arc::new(activity_regularizer));
        self
    }

    /// Makes its dropout reproducible, whatever model it is in.
    pub fn seed(self, seed: u64) -> Self {
        Self { randomness: Randomness::seeded(seed), ..self }
    }

    /// The number of heads of keys and values, and the width of a value.
    fn groups_and_value_dim(&self) -> [usize; 2] {
        let Options { num_heads, num_key_value_heads, key_dim, value_dim, .. } = self.options;
        [num_key_value_heads.unwrap_or(num_heads), value_dim.unwrap_or(key_dim)]
    }

    fn projections(&mut self) -> [&mut Projection; 5] {
        let Self { query_dense, key_dense, gate_dense, value_dense, output_dense, .. } = self;
        [query_dense, key_dense, gate_dense, value_dense, output_dense]
    }

    fn check_options(&self) -> Result<()> {
        let (heads, [groups, value_dim]) = (self.options.num_heads, self.groups_and_value_dim());
        expect::positive(if GROUPED { "num_query_heads" } else { "num_heads" }, heads)?;
        let wanted = format_args!("a divisor of the {heads} query heads");
        expect::that(heads.is_multiple_of(groups), "num_key_value_heads", wanted, groups)?;
        expect::positive(if GROUPED { "head_dim" } else { "key_dim" }, self.options.key_dim)?;
        expect::positive("value_dim", value_dim)?;
        expect::positive("sliding_window", self.options.sliding_window.unwrap_or(1))?;
        let shape = self.options.output_shape.as_deref().unwrap_or(&[1]);
        expect::that(!shape.is_empty() && !shape.contains(&0), "output_shape", "lengths of at least 1", shape)
    }

    /// What each query sees, and the keys and values that it looks at: `projected`, or the cache with those added.
    fn look(
        &self,
        call: &Call<'_>,
        folding: &Folding,
        [query, value, key]: [&Tensor; 3],
        attention_mask: Option<&Tensor>,
        mut projected: [Tensor; 2],
    ) -> Result<(Visibility, [Tensor; 2])> {
        let causal = self.options.use_causal_mask || call.arguments().use_causal_mask;
        let mut visibility = Visibility::new(folding, causal, call.device())?;
        let padding = |x: &Tensor| call.mask(x).map(|mask| folding.padding(x, &mask)).transpose();
        let mut key_masks = Vec::from_iter(padding(value)?);
        if key.id() != value.id() {
            key_masks.extend(padding(key)?);
        }
        if let Some(cache) = &self.cache {
            let held = cache.extend(&projected, &key_masks, folding.lengths()[1])?;
            (visibility, projected, key_masks) =
                (visibility.after(&held.start), held.projected, vec![held.mask]);
        }
        padding(query)?.inspect(|mask| visibility.mask_queries(mask));
        key_masks.iter().for_each(|mask| visibility.mask_keys(mask));
        if let Some(mask) = attention_mask {
            visibility.mask_pairs(folding.pairs(mask, self.options.num_heads)?);
        }
        if let Some(distance) = self.options.sliding_window {
            folding.expect_one_axis("sliding_window")?;
            visibility.mask_beyond(distance);
        }
        Ok((visibility, projected))
    }

    fn penalized(&self, call: &Call<'_>, y: Tensor) -> Result<Tensor> {
        self.options.activity_regularizer.iter().try_for_each(|it| call.penalize(&y, &**it))?;
        Ok(y)
    }
}

impl<const GROUPED: bool> Configurable for HeadedAttention<GROUPED> {
    fn from_config(config: &mut Config<'_>) -> Result<Self> {
        let mut layer = Self {
            randomness: Randomness::from_config(config)?,
            ..Self::with(Options::from_config(config)?)
        };
        let [kernel, bias] = ["kernel", "bias"].map(|name| config.take_weight(name, Weight::default()));
        let (kernel, bias) = (kernel?, bias?);
        for projection in layer.projections() {
            projection.kernel = kernel.with_cell(Arc::clone(&projection.kernel.cell));
            projection.bias = bias.with_cell(Arc::clone(&projection.bias.cell));
        }
        Ok(layer)
    }

    fn to_config(&self, config: &mut Config<'_>) -> Result<()> {
        self.options.to_config(config)?;
        self.randomness.to_config(config)?;
        config.put_weight("kernel", &self.query_dense.kernel)?;
        config.put_weight("bias", &self.query_dense.bias)
    }
}

impl<const GROUPED: bool> Forward for HeadedAttention<GROUPED> {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let Options { num_heads: heads, key_dim, use_bias, .. } = self.options;
        let [groups, value_dim] = self.groups_and_value_dim();
        self.check_options()?;
        let (inputs, attention_mask) = match call.all_inputs() {
            [inputs @ .., mask]
                if (mask.dtype() == DType::Bool || call.arguments().attention_mask) && !inputs.is_empty() =>
            {
                (inputs, Some(mask.cast(DType::Bool)))
            }
            inputs => (inputs, None),
        };
        let inputs @ [query, value, key] = roles(inputs)?;
        let folding = Folding::new(inputs, self.options.attention_axes.as_deref())?;
        let folding = self.options.cache_capacity.into_iter().try_fold(folding, Folding::cached)?;
        let rng = dropping(call, &self.randomness, self.options.dropout)?;

        let project =
            |projection: &Projection, x, shape: [usize; 2]| projection.apply(call, x, 1, &shape, use_bias);
        let folded = |y| self.penalized(call, y).map(|y| folding.fold(&y));
        let q = folded(project(&self.query_dense, query, [heads, key_dim])?)?;
        let k = folded(project(&self.key_dense, key, [groups, key_dim])?)?;
        let v = folded(project(&self.value_dense, value, [groups, value_dim])?)?;
        let (visibility, [k, v]) = self.look(call, &folding, inputs, attention_mask.as_ref(), [k, v])?;
        let attend = visibility.attend(self.options.dropout, rng);
        let (mut y, mut scores) =
            match self.options.return_attention_scores || call.arguments().return_attention_scores {
                true => {
                    let (y, scores) = q.attention_with_scores(&k, &v, &attend);
                    (y, Some(scores))
                }
                false => (q.attention(&k, &v, &attend), None),
            };
        // Keras's fused path lets a query that sees no key average all values, and its other path gives it zeros.
        let keras_fuses = self.options.dropout == 0.0 && scores.is_none() && query.rank() == 3;
        if let Some(sighted) = (!keras_fuses).then(|| visibility.sighted()).flatten() {
            y = sighted.swap_axes(1, 2).select(y, 0.0);
            scores = scores.map(|scores| sighted.select(scores, 0.0));
        }
        if self.options.use_gate {
            y *= folded(project(&self.gate_dense, query, [heads, value_dim])?.sigmoid())?;
        }

        let features = self.options.output_shape.clone().unwrap_or_else(|| [query.dim(-1)].into());
        let y = self
            .penalized(call, self.output_dense.apply(call, &folding.unfold(&y), 2, &features, use_bias)?)?;
        call.set_mask(&y, call.mask(query))?;
        let outputs = [y].into_iter().chain(scores.map(|scores| scores.reshape(&folding.scores(&[heads]))));
        // Keras's grouped layer penalizes its outputs once more.
        outputs.map(|output| if GROUPED { self.penalized(call, output) } else { Ok(output) }).collect()
    }
}
