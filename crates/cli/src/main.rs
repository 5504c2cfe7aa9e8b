//! The `quadrel` command.

mod backend;
mod bench;
mod data;
mod fit;
mod models;
mod predict;
mod synthetic;

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use quadrel::{Cpu, Device};

use crate::models::{Format, Precision};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// The library's options as its messages name them, and the flags for them.
const FLAGS: [(&str, &str); 8] = [
    ("`column_names` or `features`", "--no-header or --features"),
    ("`compile(false)`", "--no-compile"),
    ("`decimal_comma(false)`", "no --decimal-comma"),
    ("`decimal_comma(true)`", "--decimal-comma"),
    ("`exclude`", "--exclude"),
    ("`missing`", "--missing"),
    ("`validation_split`", "--validation-split"),
    ("`vocabulary`", "--vocabulary"),
];

/// Inspects, runs, trains, converts and times Keras and TensorFlow.js models.
#[derive(Parser)]
#[command(name = "quadrel", version)]
enum Command {
    /// Lists a model's layers, their shapes and their sizes
    Summary {
        /// A .keras or .h5 file, or a TF.js model.json
        model: PathBuf,
    },
    /// Runs a model on npy files, CSV files or images
    Predict(predict::Predict),
    /// Trains a model further, with the optimizer and the losses in its file
    Fit(fit::Fit),
    /// Saves a model in another format
    Convert {
        /// A .keras or .h5 file, or a TF.js model.json
        #[arg(value_name = "IN")]
        model: PathBuf,
        /// Ends in .keras, .json for TF.js, .weights.h5 or .safetensors
        #[arg(value_name = "OUT")]
        output: PathBuf,
        /// Leave out the optimizer, the losses and the metrics
        #[arg(long)]
        no_compile: bool,
        #[command(flatten)]
        precision: Precision,
    },
    /// Times a prediction or a training step on random data, from host memory to host memory
    Bench(bench::Bench),
    /// Lists the devices that each backend can use
    Devices,
}

impl Command {
    fn run(self, out: &mut impl Write) -> Result {
        let cpu = || Device::new(Cpu::default());
        match self {
            Self::Summary { model } => {
                Ok(writeln!(out, "{}", models::load(&model, false, &cpu())?.summary())?)
            }
            Self::Predict(predict) => predict.run(out),
            Self::Fit(fit) => fit.run(),
            Self::Convert { model, output, no_compile, precision } => {
                let format = Format::of(&output)?;
                let compile = !no_compile && format != Format::Safetensors;
                format.save(&precision.apply(models::load(&model, compile, &cpu())?)?, &output)
            }
            Self::Bench(bench) => bench.run(out),
            Self::Devices => backend::list(out),
        }
    }
}

fn main() -> ExitCode {
    match Command::parse().run(&mut io::stdout()) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has all that it wants.
        Err(error)
            if error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            let message =
                FLAGS.iter().fold(error.to_string(), |message, (option, flag)| message.replace(option, flag));
            tell(format_args!("error: {message}"));
            ExitCode::FAILURE
        }
    }
}

/// Writes a line to standard error, which may be closed.
fn tell(message: impl std::fmt::Display) {
    _ = writeln!(io::stderr(), "{message}");
}
