//! GPT-2 (Radford and others, 2019), with tied embeddings and a cache of keys and values.

use std::iter;
use std::num::NonZero;
use std::path::Path;

use quadrel::State;
use quadrel::formats::Safetensors;
use quadrel::prelude::*;
use serde::Deserialize;

use crate::folder::{self, WEIGHTS};

/// The model that the example downloads.
pub const REPOSITORY: &str = "distilbert/distilgpt2";

/// The sizes, as Hugging Face's `GPT2Config` names them.
#[derive(Deserialize)]
#[expect(missing_docs, reason = "`GPT2Config` documents them")]
pub struct Config {
    pub vocab_size: usize,
    pub n_positions: usize,
    pub n_embd: usize,
    pub n_layer: usize,
    pub n_head: NonZero<usize>,
    pub layer_norm_epsilon: f32,
    pub eos_token_id: i32,
}

/// A language model.
pub struct Gpt2 {
    /// From the next `[batch, steps]` tokens of a text to the `[batch, vocabulary]` logits of the one after them.
    /// `reset_states` starts a new text.
    pub model: Model,
    /// Its sizes.
    pub config: Config,
}

impl Gpt2 {
    /// With random weights.
    pub fn new(config: Config, device: &Device) -> Result<Self> {
        let Config { vocab_size, n_positions: context, n_embd: width, n_head: heads, .. } = config;
        let norm = |name: &str| LayerNormalization::new().epsilon(config.layer_norm_epsilon).named(name);
        let table = Weight::default();
        let model = Model::functional(device, |g| {
            let tokens = g.declare(Input::new([None]).dtype(DType::I32));
            let mut x = tokens
                .apply(Embedding::new(vocab_size, width).embeddings(table.share()).named("wte"))
                + tokens.apply(Positions::default()).apply(Embedding::new(context, width).named("wpe"));
            for index in 0..config.n_layer {
                let name = |part: &str| format!("h.{index}.{part}");
                let attention = MultiHeadAttention::new(heads.get(), width / heads)
                    .use_causal_mask(true)
                    .cache_capacity(context);
                x = x + x.apply(norm(&name("ln_1"))).apply(attention.named(&name("attn")));
                let widen = Dense::new(4 * width).activation(GeluTanh).named(&name("mlp.c_fc"));
                x = x + x
                    .apply(norm(&name("ln_2")))
                    .apply(widen)
                    .apply(Dense::new(width).named(&name("mlp.c_proj")));
            }
            x.map(|x| x.slice((.., -1))).apply(norm("ln_f")).apply(Logits { table, vocab_size })
        })?;
        Ok(Self { model, config })
    }

    /// The model in a folder.
    pub fn load(folder: &Path, device: &Device) -> Result<Self> {
        let gpt2 = Self::new(folder::config(folder)?, device)?;
        Safetensors::pytorch()
            .rename("", "transformer")
            .rename("h.*.attn/in_proj_weight", "transformer.h.*.attn.c_attn.weight")
            .rename("h.*.attn/in_proj_bias", "transformer.h.*.attn.c_attn.bias")
            .rename("h.*.attn/out_proj", "transformer.h.*.attn.c_proj")
            .transposed("transformer.h")
            .ignore("transformer.h.*.attn.bias")
            .load(&gpt2.model, folder.join(WEIGHTS))?;
        Ok(gpt2)
    }

    /// The tokens that follow a prompt, until the text ends or the context is full. `pick` chooses each from its logits.
    pub fn generate<F: FnMut(&Tensor) -> Tensor>(
        &mut self,
        prompt: &[i32],
        mut pick: F,
    ) -> Result<impl Iterator<Item = Result<i32>> + use<'_, F>> {
        let Self { model, config: Config { n_positions: context, eos_token_id: end, .. } } = &*self;
        if !(1..=*context).contains(&prompt.len()) {
            return Err(Error::argument("prompt", format_args!("from 1 to {context} tokens"), prompt.len()));
        }
        model.reset_states()?;
        let mut unread = Some(Tensor::from_slice(prompt, [1, prompt.len()], model.device())?);
        let tokens = iter::from_fn(move || {
            let logits = model.predict(unread.take()?);
            Some(logits.and_then(|logits| unread.insert(pick(&logits).reshape([1, 1])).to_scalar()))
        });
        Ok(tokens.take(context - prompt.len() + 1).take_while(move |token| *token != Ok(*end)))
    }
}

/// Numbers the tokens of a text, going on from call to call.
#[derive(Default, Module)]
struct Positions(State);

impl Forward for Positions {
    fn forward(&self, call: &mut Call) -> Result<Outputs> {
        let [tokens] = call.inputs()?;
        let start = self.0.get(&tokens.slice((.., ..1)))?;
        self.0.set(&(&start + tokens.dim(1) as i32))?;
        Ok((start + Tensor::arange(tokens.dim(1), call.device())).into())
    }
}

/// Scores each token by its own embedding.
#[derive(Module)]
struct Logits {
    table: Weight,
    vocab_size: usize,
}

impl Forward for Logits {
    fn forward(&self, call: &mut Call) -> Result<Outputs> {
        let [x] = call.inputs()?;
        let table = call.weight(&self.table, [self.vocab_size, x.dim(-1)], Init::GlorotUniform)?;
        Ok(x.matmul_transposed(&table, false, true).into())
    }
}
