use std::io::{BufWriter, Write};
use std::path::Path;

use quadrel_core_tensor::{Device, Error, Result};
use quadrel_layers::config::json;
use quadrel_models::Model;

use crate::architecture::{self, FORMAT, Outline};
use crate::weights::{Listings, by_path};
use crate::{Dialect, Loader, Registry, archive, atomic, hdf5, json, load, tfjs, training};

/// Loads and saves a [`Model`]. A file is replaced all at once, and stays as it was after an error.
pub trait Files: Sized {
    /// Opens a `.keras`, `.h5` or TF.js model. A [`Loader`] has more options.
    fn load(path: impl AsRef<Path>, device: &Device) -> Result<Self>;

    /// Writes the model, how it is compiled and its optimizer's state to a `.keras` file, or for TF.js to a `.json` one.
    fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_with(path, &Registry::default())
    }

    /// Like [`save`](Self::save), with classes of your own.
    fn save_with(&self, path: impl AsRef<Path>, registry: &Registry) -> Result<()>;

    /// Writes the bytes of a `.keras` file.
    fn save_to(&self, to: impl Write, registry: &Registry) -> Result<()>;

    /// Writes its weights and its optimizer's state to a `.weights.h5` file.
    fn save_weights(&self, path: impl AsRef<Path>) -> Result<()>;

    /// Replaces its weights by those of a `.weights.h5`, `.weights.json`, `.keras` or `.h5` file. If it is compiled,
    /// the first three restore its optimizer's state too. Nothing changes unless all the weights fit.
    fn load_weights(&self, path: impl AsRef<Path>) -> Result<()>;
}

impl Files for Model {
    fn load(path: impl AsRef<Path>, device: &Device) -> Result<Self> {
        Loader::new(device).load(path)
    }

    fn save_with(&self, path: impl AsRef<Path>, registry: &Registry) -> Result<()> {
        self.ensure_usable("save")?;
        let path = path.as_ref();
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("keras") => atomic::replace(path, |file| self.save_to(file, registry)),
            Some("json") => tfjs::save(self, path, registry),
            _ => Err(Error::file(
                path,
                "the name must end in `.keras`, or in `.json` for TF.js; `save_weights` writes `.weights.h5`",
            )),
        }
    }

    fn save_to(&self, to: impl Write, registry: &Registry) -> Result<()> {
        let (mut config, outline) = architecture::write(self, Dialect::NATIVE, registry)?;
        let mut state = Vec::new();
        if let Some(compiled) = training::write(self, &outline, Dialect::NATIVE, registry)? {
            (config["compile_config"], state) = (compiled.config, compiled.state);
        }
        let metadata = json!({ "keras_version": "3.16.0", "quadrel_version": env!("CARGO_PKG_VERSION"), "quadrel_format": FORMAT });
        let texts = [(archive::METADATA, metadata.to_string()), (archive::CONFIG, json::to_python(&config))];
        let mut zip = archive::Writer::new(to);
        for (name, text) in texts {
            zip.add(name, |to| Ok(to.write_all(text.as_bytes())?))?;
        }
        zip.add(archive::WEIGHTS, |to| hdf5::write(&by_path::write(&outline, state, self.device()), to))?;
        zip.finish()
    }

    fn save_weights(&self, path: impl AsRef<Path>) -> Result<()> {
        self.ensure_usable("save_weights")?;
        let (path, outline) = (path.as_ref(), Outline::new(self, Listings::default()));
        if !path.to_string_lossy().ends_with(".weights.h5") {
            return Err(Error::file(
                path,
                "the name must end in `.weights.h5`, by which Keras knows the format",
            ));
        }
        if outline.weights.is_empty() {
            return Err(Error::op(
                "save_weights",
                "the model has no weights yet; declare its input, or call it once",
            ));
        }
        let arrays = by_path::write(&outline, training::write_state(self, &outline)?, self.device());
        atomic::replace(path, |file| {
            let mut to = BufWriter::new(file);
            hdf5::write(&arrays, &mut to).and_then(|()| Ok(to.flush()?))
        })
    }

    fn load_weights(&self, path: impl AsRef<Path>) -> Result<()> {
        load::weights(self, path.as_ref())
    }
}
