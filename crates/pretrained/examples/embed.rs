//! Finds the sentences that mean most nearly what a query does, with all-MiniLM-L6-v2.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use quadrel::prelude::*;
use quadrel_pretrained::bert::{Bert, MAX_TOKENS, REPOSITORY};
use quadrel_pretrained::folder::{CONFIG, TOKENIZER, WEIGHTS};
use quadrel_pretrained::text::Tokenizer;
use quadrel_pretrained::{exit, hub};

/// Ranks sentences by the cosine of their vectors with a query's.
#[derive(Parser)]
struct Arguments {
    /// What to look for.
    query: String,
    /// What to rank.
    #[arg(required = true)]
    sentences: Vec<String>,
    /// A folder with the model's files, in place of a download.
    #[arg(long, value_name = "FOLDER")]
    model: Option<PathBuf>,
}

fn run(Arguments { query, sentences, model }: Arguments) -> Result<()> {
    if query.trim().is_empty() {
        return Err(Error::argument("query", "some words", "none"));
    }
    let folder = hub::folder(model.as_deref(), REPOSITORY, &[CONFIG, TOKENIZER, WEIGHTS])?;
    let (tokenizer, bert) = (Tokenizer::load(&folder)?, Bert::load(&folder, default_device())?);

    let tokens = [&query].into_iter().chain(&sentences).map(|text| tokenizer.encode(text, Some(MAX_TOKENS)));
    let vectors = bert.embed(tokens.collect::<Result<Vec<_>>>()?)?;
    let (cosines, order) = vectors.slice(1..).matmul(&vectors.slice(0)).top_k(sentences.len());
    for (cosine, index) in cosines.to_vec::<f32>()?.into_iter().zip(order.to_vec::<i32>()?) {
        println!("{cosine:6.3}  {}", sentences[index as usize]);
    }
    Ok(())
}

fn main() -> ExitCode {
    exit(run(Arguments::parse()))
}
