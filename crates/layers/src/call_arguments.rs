/// What Keras passes to one call of a layer beside its inputs, so that it may differ between the calls:
/// `Arguments { use_causal_mask: true, ..Arguments::default() }`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Arguments {
    /// Whether to behave as in training, whatever the model does.
    pub training: Option<bool>,
    /// The last inputs are the masks of the inputs at these positions, in place of their own.
    pub masks: Vec<usize>,
    /// For attention: the last input before those is the `attention_mask`, even if it is not of bools.
    pub attention_mask: bool,
    /// For attention: hides the keys after a query's own step.
    pub use_causal_mask: bool,
    /// For attention: returns the probabilities too.
    pub return_attention_scores: bool,
    /// For recurrent layers: goes through masked steps like any others, as Keras 3 does when it is given states.
    pub ignore_mask: bool,
    /// The inputs have no masks for the layers that come later, as after Keras 3's `MultiHeadAttention`.
    pub strip_masks: bool,
}

impl Arguments {
    /// The default.
    pub const NONE: &Self = &Self {
        training: None,
        masks: Vec::new(),
        attention_mask: false,
        use_causal_mask: false,
        return_attention_scores: false,
        ignore_mask: false,
        strip_masks: false,
    };
}
