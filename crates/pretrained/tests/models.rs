//! The architectures, small and with random weights. `cargo xtask pretrained` checks the real ones.

use std::fs;
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use quadrel::prelude::*;
use quadrel_pretrained::bert::{self, Bert};
use quadrel_pretrained::gpt2::{self, Gpt2};
use quadrel_pretrained::resnet::ResNet;

const CONTEXT: usize = 12;
const HEADS: NonZero<usize> = NonZero::new(2).unwrap();

/// Its text never ends.
fn gpt2() -> Result<Gpt2> {
    let config = gpt2::Config {
        vocab_size: 30,
        n_positions: CONTEXT,
        n_embd: 8,
        n_layer: 2,
        n_head: HEADS,
        layer_norm_epsilon: 1e-5,
        eos_token_id: -1,
    };
    Gpt2::new(config, &Device::new(Cpu::default()))
}

fn greedy(logits: &Tensor) -> Tensor {
    logits.argmax(-1)
}

fn distance(a: &Tensor, b: &Tensor) -> Result<f32> {
    (a - b).abs().max(..).to_scalar()
}

fn message<T>(result: Result<T>) -> String {
    result.err().expect("it fails").to_string()
}

#[test]
fn each_token_has_the_logits_of_the_whole_text_before_it() -> Result<()> {
    let (mut gpt2, prompt, mut seen) = (gpt2()?, [3, 1, 4], Vec::new());
    // The likeliest token of a random model is always the same one.
    let pick = |logits: &Tensor| {
        seen.push(logits.clone());
        logits.argmin(-1)
    };
    let text = prompt.map(Ok).into_iter().chain(gpt2.generate(&prompt, pick)?).collect::<Result<Vec<_>>>()?;
    assert_eq!(text.len(), CONTEXT + 1);
    for (len, logits) in (prompt.len()..).zip(seen) {
        gpt2.model.reset_states()?;
        let whole = gpt2.model.predict(Tensor::from_slice(&text[..len], [1, len], gpt2.model.device())?)?;
        assert!(distance(&whole, &logits)? < 1e-5, "after {len} tokens");
    }
    Ok(())
}

#[test]
fn generation_traces_and_compiles_nothing_after_its_first_tokens() -> Result<()> {
    let mut gpt2 = gpt2()?;
    let traces = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&traces);
    let count = Lambda::new(move |x| {
        counted.fetch_add(1, Relaxed);
        x.clone()
    });
    gpt2.model =
        Model::new(Sequential::on(gpt2.model.device()).add(&gpt2.model).add(count), gpt2.model.device());

    assert_eq!(gpt2.generate(&[3, 1], greedy)?.collect::<Result<Vec<_>>>()?.len(), CONTEXT - 1);
    assert_eq!(traces.load(Relaxed), 3, "once for the prompt and twice for a token");
    assert_eq!(gpt2.model.explain().matches("replays for").count(), 2);
    Ok(())
}

#[test]
fn a_text_stops_at_its_end_token_and_a_new_one_starts_afresh() -> Result<()> {
    let mut gpt2 = gpt2()?;
    let first = gpt2.generate(&[3; CONTEXT], greedy)?.collect::<Result<Vec<_>>>()?;
    gpt2.config.eos_token_id = first[0];
    assert_eq!(gpt2.generate(&[3; CONTEXT], greedy)?.count(), 0);
    Ok(())
}

#[test]
fn a_prompt_must_fit_the_context_and_the_vocabulary() -> Result<()> {
    let mut gpt2 = gpt2()?;
    assert_eq!(message(gpt2.generate(&[], greedy)), "`prompt`: wanted from 1 to 12 tokens, got 0");
    assert_eq!(message(gpt2.generate(&[1; 13], greedy)), "`prompt`: wanted from 1 to 12 tokens, got 13");
    assert!(matches!(
        gpt2.generate(&[30], greedy)?.collect::<Vec<_>>()[..],
        [Err(Error::IndexOutOfRange { .. })]
    ));
    Ok(())
}

#[test]
fn padding_does_not_change_a_sentence_s_vector() -> Result<()> {
    let config = bert::Config {
        vocab_size: 30,
        type_vocab_size: 2,
        max_position_embeddings: CONTEXT,
        hidden_size: 8,
        intermediate_size: 16,
        num_hidden_layers: 2,
        num_attention_heads: HEADS,
        layer_norm_eps: 1e-12,
    };
    let bert = Bert::new(&config, &Device::new(Cpu::default()))?;
    let (alone, padded) = (bert.embed([vec![2, 7]])?, bert.embed([vec![2, 7], vec![1, 8, 2, 8, 1]])?);
    assert!(distance(&alone, &padded.slice(0))? < 1e-5 && distance(&alone, &padded.slice(1))? > 1e-3);
    Ok(())
}

#[test]
fn a_folder_s_missing_or_foreign_file_is_named() -> Result<()> {
    let (folder, device) = (tempfile::tempdir()?, Device::new(Cpu::default()));
    assert!(message(ResNet::load(folder.path(), &device)).contains("config.json"));

    let images = r#"{"input_size": [3, 32, 32], "crop_pct": 0.9, "mean": [0, 0, 0], "std": [1, 1, 1]}"#;
    let config = format!(
        r#"{{"architecture": "resnet18", "num_classes": 3, "num_features": 8, "pretrained_cfg": {images}}}"#
    );
    fs::write(folder.path().join("config.json"), config)?;
    assert!(message(ResNet::load(folder.path(), &device)).contains("model.safetensors"));
    assert!(message(Gpt2::load(folder.path(), &device)).contains("config.json: missing field `vocab_size`"));
    Ok(())
}
