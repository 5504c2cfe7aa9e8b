//! PyTorch's answers.

use std::fs;
use std::path::PathBuf;

use quadrel::formats::npy;
use quadrel::prelude::*;
use serde::Deserialize;

const TOLERANCE: f32 = 1e-4;

#[derive(Deserialize)]
pub struct Reference {
    #[serde(skip)]
    folder: PathBuf,
    pub learning_rates: [f32; 2],
    pub sentences: Vec<String>,
    pub new_tokens: usize,
    pub texts: Vec<Text>,
}

/// What follows a prompt, and the median time for a token.
#[derive(Deserialize)]
pub struct Text {
    pub prompt: String,
    pub tokens: Vec<i32>,
    pub text: String,
    pub seconds: f64,
}

impl Reference {
    pub fn read(folder: PathBuf) -> Result<Self> {
        let path = folder.join("reference.json");
        let text = fs::read(&path).map_err(|error| Error::file(&path, error))?;
        Ok(Self { folder, ..serde_json::from_slice(&text).map_err(|error| Error::file(&path, error))? })
    }

    pub fn array(&self, name: &str) -> Result<Tensor> {
        npy::load(self.folder.join(format!("{name}.npy")))?.to_tensor(default_device())
    }

    /// Each row's largest difference is taken relative to that row's largest value.
    pub fn compare(&self, name: &str, ours: &Tensor) -> Result<()> {
        let theirs = self.array(name)?;
        if ours.shape() != theirs.shape() {
            return Err(Error::argument(name, theirs.shape(), ours.shape()));
        }
        let error: f32 = ((ours - &theirs).abs().max(-1) / theirs.abs().max(-1)).max(..).to_scalar()?;
        println!("{name:12}relative error {error:.1e}");
        let wanted = format_args!("an error of at most {TOLERANCE:e}");
        if error <= TOLERANCE { Ok(()) } else { Err(Error::argument(name, wanted, error)) }
    }
}
