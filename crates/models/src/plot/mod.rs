//! Pictures of a training run and of a model, as SVG.

mod boxes;
mod graph;
mod history;
mod placement;
mod ranking;
mod scale;
mod svg;

use std::path::Path;
use std::{fmt, fs};

use quadrel_core_tensor::{Error, Result};

/// An SVG document that needs no other file. `to_string` gives its text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "`save` it, or take its text"]
pub struct Plot(String);

impl Plot {
    /// Writes it to a file, replacing any that is there.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        fs::write(path, &self.0)
            .map_err(|error| Error::op("save", format_args!("{}: {error}", path.display())))
    }
}

impl fmt::Display for Plot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
