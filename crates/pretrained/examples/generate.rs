//! Goes on with a text, with DistilGPT2.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use quadrel::prelude::*;
use quadrel_pretrained::folder::{CONFIG, TOKENIZER, WEIGHTS};
use quadrel_pretrained::gpt2::{Gpt2, REPOSITORY};
use quadrel_pretrained::text::Tokenizer;
use quadrel_pretrained::{exit, hub};

/// Prints what follows a prompt, token by token.
#[derive(Parser)]
struct Arguments {
    /// The start of the text.
    prompt: String,
    /// The most tokens to add.
    #[arg(long, default_value_t = 60)]
    tokens: usize,
    /// Draws each token at random with this seed, instead of taking the likeliest.
    #[arg(long, value_name = "SEED")]
    sample: Option<u64>,
    /// A folder with the model's files, in place of a download.
    #[arg(long, value_name = "FOLDER")]
    model: Option<PathBuf>,
}

fn run(Arguments { prompt, tokens, sample, model }: Arguments) -> Result<()> {
    let folder = hub::folder(model.as_deref(), REPOSITORY, &[CONFIG, TOKENIZER, WEIGHTS])?;
    let (tokenizer, mut gpt2) = (Tokenizer::load(&folder)?, Gpt2::load(&folder, default_device())?);
    let rng = sample.map(rng).transpose()?;
    let pick = |logits: &Tensor| match &rng {
        // After adding Gumbel noise, the largest logit is a draw from their softmax.
        Some(rng) => (logits - (-rng.uniform(logits.shape()).log()).log()).argmax(-1),
        None => logits.argmax(-1),
    };
    let following = gpt2.generate(&tokenizer.encode(&prompt, None)?, pick)?;

    let (mut decode, mut out) = (tokenizer.decoder(), stdout());
    write!(out, "{prompt}")?;
    for token in following.take(tokens) {
        write!(out, "{}", decode(token?)?)?;
        out.flush()?;
    }
    Ok(writeln!(out)?)
}

fn main() -> ExitCode {
    exit(run(Arguments::parse()))
}
