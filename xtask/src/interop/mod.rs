//! Shows that the real tools open what we save, and that we open what they save.

mod keras;
mod models;
mod tfjs;

use std::fs;
use std::path::{Path, PathBuf};

use clap::ValueEnum;

use crate::{Result, workspace};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    /// Keras opens each `keras3/` case as we save it again.
    Keras,
    /// Keras opens models built in Rust.
    Built,
    /// We open one model of each family of `keras.applications`.
    Applications,
    /// We open Keras's quantized and mixed-precision models.
    Precision,
    /// TF.js opens our export of each TF.js case.
    Tfjs,
}

pub fn run(corpus: Option<&Path>, only: Option<Part>) -> Result {
    let run = |part: &Part| match (part, corpus) {
        (Part::Keras, Some(corpus)) => keras::corpus(corpus),
        (Part::Built, _) => keras::built(),
        (Part::Applications, _) => keras::written("applications"),
        (Part::Precision, _) => keras::written("precision"),
        (Part::Tfjs, Some(corpus)) => tfjs::corpus(corpus),
        (_, None) if only.is_some() => Err("this part needs a corpus".into()),
        (_, None) => Ok(()),
    };
    let parts = Part::value_variants().iter().filter(|&&part| only.is_none_or(|only| only == part));
    // One part's failure should not hide another's.
    parts.map(run).collect::<Vec<_>>().into_iter().collect()
}

/// An empty folder, which stays for a look at what went wrong.
fn scratch(name: &str) -> Result<PathBuf> {
    let folder = workspace().join("target/interop").join(name);
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    Ok(folder)
}
