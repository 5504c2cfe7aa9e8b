//! From the files that a user names to a model's inputs and targets.

mod images;
mod tables;
mod targets;

use std::path::{Path, PathBuf};

use clap::Args;
use quadrel::data::Array;
use quadrel::formats::npy;
use quadrel::{DType, Error, Input, Model, Tensor};

use self::images::Images;
use self::tables::Tables;
use crate::Result;
use crate::models;

#[derive(Args)]
pub struct Inputs {
    /// An npy file, a CSV file, an image or a folder of images, for each of the model's inputs. A model with one input
    /// takes any number, one after another
    #[arg(long, value_name = "FILE", required = true)]
    input: Vec<PathBuf>,
    #[command(flatten)]
    tables: Tables,
    #[command(flatten)]
    images: Images,
}

pub struct Samples {
    /// One for each input.
    pub x: Vec<Tensor>,
    /// Each row's file, if all rows are images.
    pub files: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Npy,
    Table,
    Images,
}

impl Kind {
    fn of(path: &Path) -> Result<Self> {
        let is_any = |extensions: &[&str]| {
            extensions.iter().any(|it| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(it)))
        };
        if is_any(&["npy"]) {
            Ok(Self::Npy)
        } else if path.is_dir() || is_any(&["bmp", "gif", "jpeg", "jpg", "png"]) {
            Ok(Self::Images)
        } else if is_any(&["csv", "tsv", "txt"]) {
            Ok(Self::Table)
        } else {
            let problem =
                "wanted a folder, or a name that ends in .npy, .csv, .tsv, .txt, .png, .jpg, .bmp or .gif";
            Err(Error::file(path, problem).into())
        }
    }
}

impl Inputs {
    /// `labels` are the columns of a CSV file that are no inputs.
    pub fn read(&self, model: &Model, labels: &[String]) -> Result<Samples> {
        let inputs = models::inputs(model)?;
        if inputs.len() != 1 && inputs.len() != self.input.len() {
            let (wanted, got) = (inputs.len(), self.input.len());
            return Err(
                format!("the model has {wanted} inputs, so give --input {wanted} times, not {got}").into()
            );
        }
        if let (Some(label), None) = (labels.first(), self.first(Kind::Table)) {
            return Err(format!(
                "--target {label:?} is no .npy or .csv file, and no input is CSV with columns"
            )
            .into());
        }
        let (mut parts, mut files) = (Vec::new(), Vec::new());
        for (path, input) in self.input.iter().zip(inputs.iter().cycle()) {
            let array = match Kind::of(path)? {
                Kind::Npy => npy::load_as(path, input.dtype)?,
                // Of several inputs, the first table holds the targets.
                Kind::Table if inputs.len() > 1 && Some(path) != self.first(Kind::Table) => {
                    self.tables.inputs(path, &[], input)?
                }
                Kind::Table => self.tables.inputs(path, labels, input)?,
                Kind::Images => self.images.read(path, input, &mut files)?,
            };
            parts.push(
                fitted(array, input)
                    .map_err(|problem| Error::file(path, problem))?
                    .to_tensor(model.device())?
                    .cast(input.dtype),
            );
        }
        let x = if inputs.len() == 1 { vec![Tensor::concat(parts, 0)?] } else { parts };
        if files.len() != x[0].dim(0) {
            files.clear();
        }
        Ok(Samples { x, files })
    }

    /// The inputs, and the targets that these files or columns hold.
    pub fn read_labelled(&self, model: &Model, targets: &[String]) -> Result<(Vec<Tensor>, Vec<Tensor>)> {
        let columns: Vec<_> =
            targets.iter().filter(|target| targets::file_of(target).is_none()).cloned().collect();
        let samples = self.read(model, &columns)?;
        let y = self.targets(model, &samples, targets)?;
        Ok((samples.x, y))
    }

    fn first(&self, kind: Kind) -> Option<&PathBuf> {
        self.input.iter().find(|path| Kind::of(path).is_ok_and(|own| own == kind))
    }
}

/// Adds the axis of the batch to a single sample, and a last axis of length 1, where they are missing.
fn fitted(array: Array, input: &Input) -> Result<Array> {
    let shape = array.shape().to_vec();
    let candidates = [[&[][..], &[]], [&[], &[1]], [&[1], &[]], [&[1], &[1]]];
    let fits = |shape: &Vec<usize>| {
        shape.len() == input.shape.len() + 1
            && shape[1..]
                .iter()
                .zip(input.shape.iter())
                .all(|(&len, wanted)| wanted.is_none_or(|wanted| len == wanted))
    };
    match candidates.map(|[before, after]| [before, &shape, after].concat()).into_iter().find(fits) {
        Some(shape) if shape.contains(&0) => Err("it holds no values".into()),
        Some(shape) => Ok(array.reshape(shape)?),
        None => Err(format!("it has shape {shape:?}, but the model takes {input}").into()),
    }
}

/// The position of the first value that is not a whole number, where only those will do.
fn first_fraction(values: &[f32], dtype: DType) -> Option<usize> {
    values.iter().position(|value| value.fract() != 0.0).filter(|_| !dtype.is_float())
}
