use quadrel::prelude::*;

use crate::Input::Indices;
use crate::Workload;

const TOKENS: usize = 128;

/// A classifier of 80 words.
pub const LSTM_CLASSIFIER: Workload = Workload::classifier("lstm", &[Indices(80, 10_000)], 2, |x| {
    x.apply(Embedding::new(10_000, 128)).apply(LSTM::new(128))
});

/// Four blocks of width 256, over tokens and their positions.
pub const TRANSFORMER: Workload =
    Workload::classifier("transformer", &[Indices(TOKENS, 8000), Indices(TOKENS, TOKENS)], 2, |x| {
        blocks(embedded(x, [8000, TOKENS], 256), 4, 4, Relu)
    });

/// The shape of MiniLM-L6, which gives a sentence's embedding.
pub const ENCODER: Workload = Workload {
    is_classifier: false,
    ..Workload::classifier("encoder", &[Indices(TOKENS, 30_522), Indices(TOKENS, 512)], 384, |x| {
        blocks(embedded(x, [30_522, 512], 384).apply(norm()), 6, 12, Gelu)
    })
};

fn embedded(inputs: Symbol<'_>, [tokens, positions]: [usize; 2], width: usize) -> Symbol<'_> {
    inputs.get(0).apply(Embedding::new(tokens, width)) + inputs.get(1).apply(Embedding::new(positions, width))
}

fn norm() -> LayerNormalization {
    LayerNormalization::new().epsilon(1e-5)
}

fn blocks(mut x: Symbol<'_>, count: usize, heads: usize, activation: Activation) -> Symbol<'_> {
    let width = x.sample_shape().last().copied().unwrap_or(1);
    for _ in 0..count {
        x = (x + x.apply(MultiHeadAttention::new(heads, width / heads))).apply(norm());
        x = (x + x.apply(Dense::new(4 * width).activation(activation)).apply(Dense::new(width)))
            .apply(norm());
    }
    x.apply(GlobalAveragePooling1D::new())
}
