//! Text as tokens, and back.

use std::path::Path;

use quadrel::{Error, Result};
use tokenizers::{DecodeOptions, EncodeOptions, Override, TruncationParams};

use crate::folder::TOKENIZER;

/// A model's vocabulary, with Quadrel's integers and errors.
pub struct Tokenizer(tokenizers::Tokenizer);

impl Tokenizer {
    /// The one in a model's folder.
    pub fn load(folder: &Path) -> Result<Self> {
        let path = folder.join(TOKENIZER);
        tokenizers::from_file(&path).map(Self).map_err(|error| Error::file(&path, error))
    }

    /// The tokens of `text`, with those that the model expects around it, and cut to `max_length` if there is one.
    pub fn encode(&self, text: &str, max_length: Option<usize>) -> Result<Vec<i32>> {
        let truncation =
            max_length.map_or(Override::Off, |max_length| TruncationParams::new(max_length).into());
        let options = EncodeOptions::default().without_padding().with_truncation(truncation);
        let encodings = self.0.encode(text, &options).wait().map_err(Error::other)?;
        Ok(encodings.iter().flat_map(|it| it.ids()).map(|id| id.cast_signed()).collect())
    }

    /// A function that gives the text that each token adds. A character may take several tokens.
    pub fn decoder(&self) -> impl FnMut(i32) -> Result<String> {
        let mut stream = self.0.decode_stream(Vec::new(), DecodeOptions::default());
        move |token| Ok(stream.step(&[token.cast_unsigned()]).map_err(Error::other)?.unwrap_or_default())
    }
}
