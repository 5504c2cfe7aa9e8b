//! Compares the models with what `xtask/pytorch/reference.py` wrote. `cargo xtask pretrained` runs both.

mod reference;
mod speed;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use quadrel::prelude::*;
use quadrel_pretrained::bert::{self, Bert};
use quadrel_pretrained::folder::{CONFIG, TOKENIZER, WEIGHTS};
use quadrel_pretrained::gpt2::{self, Gpt2};
use quadrel_pretrained::resnet::{self, ResNet};
use quadrel_pretrained::text::Tokenizer;
use quadrel_pretrained::{exit, hub};

use crate::reference::Reference;

/// Compares the models with PyTorch's answers.
#[derive(Parser)]
struct Arguments {
    /// The folder that has them.
    answers: PathBuf,
}

fn images(reference: &Reference) -> Result<()> {
    let resnet = ResNet::load(&hub::folder(None, resnet::REPOSITORY, &[CONFIG, WEIGHTS])?, default_device())?;
    let pixels = reference.array("pixels")?;
    reference.compare("classify", &resnet.classifier.predict(&pixels)?)?;

    let (backbone, classes) = (resnet.backbone, [3, 2]);
    let mut model = functional(|g| {
        let features = g.declare(backbone.inputs().remove(0)).apply(&backbone);
        g.group(classes.map(|units| features.apply(Dense::new(units).kernel_initializer(Init::Zeros))))
    })?;
    backbone.pin_training(Some(false))?;
    for (stage, rate) in ["frozen", "unfrozen"].into_iter().zip(reference.learning_rates) {
        backbone.set_trainable(stage == "unfrozen")?;
        model.compile(SGD::new(rate), SparseCategoricalCrossentropy::new().from_logits(true))?;
        model.train_on_batch(&pixels, classes.map(|units| arange(pixels.dim(0)) % units as i32))?;
        reference.compare(stage, &Tensor::concat(model.predict_all(&pixels)?.iter(), -1)?)?;
    }
    Ok(())
}

fn sentences(reference: &Reference) -> Result<()> {
    let folder = hub::folder(None, bert::REPOSITORY, &[CONFIG, TOKENIZER, WEIGHTS])?;
    let (tokenizer, bert) = (Tokenizer::load(&folder)?, Bert::load(&folder, default_device())?);
    let tokens = reference.sentences.iter().map(|text| tokenizer.encode(text, Some(bert::MAX_TOKENS)));
    reference.compare("embed", &bert.embed(tokens.collect::<Result<Vec<_>>>()?)?)
}

fn texts(reference: &Reference) -> Result<()> {
    let folder = hub::folder(None, gpt2::REPOSITORY, &[CONFIG, TOKENIZER, WEIGHTS])?;
    let (tokenizer, mut gpt2) = (Tokenizer::load(&folder)?, Gpt2::load(&folder, default_device())?);
    let mut prompts = Vec::new();
    for (index, text) in reference.texts.iter().enumerate() {
        let (name, prompt, mut all_logits) =
            (format!("generate{index}"), tokenizer.encode(&text.prompt, None)?, Vec::new());
        let pick = |logits: &Tensor| {
            all_logits.push(logits.clone());
            logits.argmax(-1)
        };
        let tokens = gpt2.generate(&prompt, pick)?.take(reference.new_tokens).collect::<Result<Vec<_>>>()?;
        let written = tokens.iter().copied().map(tokenizer.decoder()).collect::<Result<String>>()?;
        if (&tokens, &written) != (&text.tokens, &text.text) {
            return Err(Error::other(format_args!(
                "{name}: PyTorch writes {:?}, and we {written:?}",
                text.text
            )));
        }
        reference.compare(&name, &Tensor::concat(&all_logits, 0)?)?;
        println!("{:12}the same {} tokens, after a prompt of {}", "", tokens.len(), prompt.len());
        prompts.push(prompt);
    }
    if default_device().is_host() { speed::report(&mut gpt2, &prompts, reference) } else { Ok(()) }
}

fn run(Arguments { answers }: Arguments) -> Result<()> {
    let reference = Reference::read(answers)?;
    println!("{}", default_device());
    // One model's failure should not hide another's.
    [images, sentences, texts].map(|check| check(&reference)).into_iter().collect()
}

fn main() -> ExitCode {
    exit(run(Arguments::parse()))
}
