use std::num::NonZero;
use std::path::PathBuf;

use clap::Args;
use quadrel::Error;
use quadrel::callbacks::LambdaCallback;

use crate::Result;
use crate::backend::Backend;
use crate::data::Inputs;
use crate::models::{Compile, Format, Precision};

#[derive(Args)]
pub struct Fit {
    /// A .keras or .h5 file, or a TF.js model.json
    model: PathBuf,
    /// An npy or CSV file, or a column of the CSV input, for each output. A folder of images needs none
    #[arg(long, value_name = "FILE|COLUMN")]
    target: Vec<String>,
    /// How often to go through the data
    #[arg(long, value_name = "N", default_value_t = 1)]
    epochs: usize,
    /// The rows of one step
    #[arg(long, value_name = "B", default_value = "32")]
    batch_size: NonZero<usize>,
    /// Take the rows in their order
    #[arg(long)]
    no_shuffle: bool,
    /// Hold out this share of the rows, from the end, to evaluate after each epoch
    #[arg(long, value_name = "SHARE", default_value_t = 0.0)]
    validation_split: f64,
    /// Make shuffling and dropout reproducible
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Where to save the trained model
    #[arg(long, value_name = "OUT.keras")]
    output: PathBuf,
    #[command(flatten)]
    backend: Backend,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    compile: Compile,
    #[command(flatten)]
    precision: Precision,
}

impl Fit {
    pub fn run(self) -> Result {
        let format = Format::of(&self.output)?;
        let mut model = self.precision.apply(self.compile.load(&self.model, &self.backend.open(false)?)?)?;
        self.seed.map_or(Ok(()), |seed| model.reseed(seed))?;
        let (x, y) = self.inputs.read_labelled(&model, &self.target)?;
        model
            .fit(&x, &y)
            .epochs(self.epochs)
            .batch_size(self.batch_size.get())
            .shuffle(!self.no_shuffle)
            .validation_split(self.validation_split)
            .callback(LambdaCallback::new().on_epoch_end(|run| match run.logs()?.loss {
                loss if loss.is_finite() => Ok(()),
                loss => Err(Error::other(format_args!(
                    "the loss is {loss}, so nothing was saved; scale the data, or give a lower --learning-rate"
                ))),
            }))
            .run()?;
        format.save(&model, &self.output)
    }
}
