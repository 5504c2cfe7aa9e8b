/// `softmax(query · keyᵀ) · value` for each head, or a gradient of that, without storing the scores.
///
/// The inputs are `query [batch, queries, heads, width]`, `key [batch, keys, groups, width]`,
/// `value [batch, keys, groups, value width]`, an i32 scalar `seed`, and any number of bool masks of rank 4 that broadcast
/// to `[batch, heads, queries, keys]`. Gradients then take the output and its gradient. Head `h` reads group
/// `h / (heads / groups)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    /// Whether the keys after a query's own position are hidden from it.
    pub causal: bool,
    /// A probability is zeroed where `hash(hash(row, seed), key) & DRAW_MASK` is below this. `row` counts through
    /// `[batch, heads, queries]`. The rest are not scaled up.
    pub drop_below: i32,
    /// What is computed.
    pub part: AttentionPart,
}

impl Attention {
    /// What replaces a hidden score. It is finite, so a query that sees no key averages all values, as in Keras.
    pub const HIDDEN: f32 = -1e38;
    /// The bits of a hash that dropout looks at.
    pub const DRAW_MASK: i32 = (1 << 23) - 1;
    /// The number of inputs before the masks.
    pub const FIRST_MASK: usize = 4;

    /// Which of this many inputs are masks.
    pub fn masks(self, inputs: usize) -> std::ops::Range<usize> {
        Self::FIRST_MASK..inputs.saturating_sub(if self.part == AttentionPart::Output { 0 } else { 2 })
    }
}

/// A result of [`Attention`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AttentionPart {
    /// `[batch, queries, heads, value width]`.
    Output,
    /// The gradient of the query.
    QueryGradient,
    /// The gradient of the key.
    KeyGradient,
    /// The gradient of the value.
    ValueGradient,
}
