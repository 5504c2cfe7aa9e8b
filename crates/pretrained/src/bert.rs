//! BERT (Devlin and others, 2018), with the mean pooling of Sentence-BERT (Reimers and Gurevych, 2019).

use std::num::NonZero;
use std::path::Path;

use quadrel::formats::Safetensors;
use quadrel::prelude::*;
use serde::Deserialize;

use crate::folder::{self, WEIGHTS};

/// The model that the example downloads.
pub const REPOSITORY: &str = "sentence-transformers/all-MiniLM-L6-v2";
/// Its authors cut sentences to this many tokens.
pub const MAX_TOKENS: usize = 256;

/// The sizes, as Hugging Face's `BertConfig` names them.
#[derive(Deserialize)]
#[expect(missing_docs, reason = "`BertConfig` documents them")]
pub struct Config {
    pub vocab_size: usize,
    pub type_vocab_size: usize,
    pub max_position_embeddings: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: NonZero<usize>,
    pub layer_norm_eps: f32,
}

/// From `[batch, steps]` tokens, in which 0 is padding, to `[batch, features]` vectors of length 1.
pub struct Bert(pub Model);

impl Bert {
    /// With random weights.
    pub fn new(config: &Config, device: &Device) -> Result<Self> {
        let (width, heads) = (config.hidden_size, config.num_attention_heads);
        let norm = |name: &str| LayerNormalization::new().epsilon(config.layer_norm_eps).named(name);
        let embeddings = Embeddings {
            word_embeddings: Embedding::new(config.vocab_size, width).mask_zero(true).into(),
            token_type_embeddings: Embedding::new(config.type_vocab_size, width).into(),
            position_embeddings: Embedding::new(config.max_position_embeddings, width).into(),
        };
        let model = Model::functional(device, |g| {
            let tokens = g.declare(Input::new([None]).dtype(DType::I32));
            let mut x = tokens.apply(embeddings.named("embeddings")).apply(norm("embeddings.LayerNorm"));
            for index in 0..config.num_hidden_layers {
                let name = |part: &str| format!("encoder.layer.{index}.{part}");
                // With a group for each head, its projections are four matrices in a file, as BERT's are.
                let attention = GroupedQueryAttention::new(width / heads, heads.get(), heads.get());
                x = (x + x.apply(attention.named(&name("attention"))))
                    .apply(norm(&name("attention.output.LayerNorm")));
                let hidden = x.apply(
                    Dense::new(config.intermediate_size).activation(Gelu).named(&name("intermediate.dense")),
                );
                x = (x + hidden.apply(Dense::new(width).named(&name("output.dense"))))
                    .apply(norm(&name("output.LayerNorm")));
            }
            x.apply(GlobalAveragePooling1D::new()).apply(UnitNormalization::new())
        });
        model.map(Self)
    }

    /// The model in a folder.
    pub fn load(folder: &Path, device: &Device) -> Result<Self> {
        let bert = Self::new(&folder::config(folder)?, device)?;
        Safetensors::pytorch()
            .rename("encoder.layer.*.attention/q_proj", "encoder.layer.*.attention.self.query")
            .rename("encoder.layer.*.attention/k_proj", "encoder.layer.*.attention.self.key")
            .rename("encoder.layer.*.attention/v_proj", "encoder.layer.*.attention.self.value")
            .rename("encoder.layer.*.attention/o_proj", "encoder.layer.*.attention.output.dense")
            .ignore("embeddings.position_ids")
            .ignore("pooler")
            .load(&bert.0, folder.join(WEIGHTS))?;
        Ok(bert)
    }

    /// A vector for each sentence, whatever their lengths.
    pub fn embed(&self, sentences: impl IntoIterator<Item = Vec<i32>>) -> Result<Tensor> {
        self.0.predict_dataset(&Dataset::from_iter(sentences).padded_batch(32, [0.0])).run()
    }
}

/// The sum of three vectors for each token. All tokens are of the first type, as those of a lone sentence are.
#[derive(Module)]
struct Embeddings {
    word_embeddings: Layer,
    token_type_embeddings: Layer,
    position_embeddings: Layer,
}

impl Forward for Embeddings {
    fn forward(&self, call: &mut Call) -> Result<Outputs> {
        let [tokens] = call.inputs()?;
        let (words, positions) =
            (call.apply(&self.word_embeddings, tokens)?, Tensor::arange(tokens.dim(1), call.device()));
        let sum = &words
            + call.apply(&self.token_type_embeddings, positions.zeros_like())?
            + call.apply(&self.position_embeddings, positions)?;
        call.set_mask(&sum, call.mask(&words))?;
        Ok(sum.into())
    }
}
