//! Targets from files, from columns, and from the folders that images are in.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use quadrel::data::Array;
use quadrel::formats::npy;
use quadrel::{DType, Error, Model, Targets, Tensor};

use super::{Inputs, Kind, Samples, tables};
use crate::models::{self, Output};
use crate::{Result, tell};

/// The file that a `--target` names, unless it names a column.
pub fn file_of(target: &str) -> Option<&Path> {
    Some(Path::new(target)).filter(|path| Kind::of(path).is_ok_and(|kind| kind != Kind::Images))
}

impl Inputs {
    /// One for each output that training needs one for.
    pub(super) fn targets(
        &self,
        model: &Model,
        samples: &Samples,
        targets: &[String],
    ) -> Result<Vec<Tensor>> {
        let outputs = models::trained_outputs(model, samples.x.iter().map(Tensor::spec))?;
        let read = |target: &String, output: &Output| self.target(target, output, model);
        match (&outputs[..], targets) {
            ([output], []) if !samples.files.is_empty() => {
                let labels = self.folder_labels(samples, output)?;
                Ok(vec![suited(labels.to_tensor(model.device())?, output, "the folders")?])
            }
            // Several columns make up one output.
            ([_], [_, _, ..]) if targets.iter().all(|target| file_of(target).is_none()) => {
                let any = Output { shape: [samples.x[0].dim(0), 1].into(), targets: Targets::Any };
                Ok(vec![Tensor::concat(
                    targets.iter().map(|it| read(it, &any)).collect::<Result<Vec<_>>>()?,
                    1,
                )?])
            }
            _ if outputs.len() == targets.len() => {
                targets.iter().zip(&outputs).map(|(it, output)| read(it, output)).collect()
            }
            _ => {
                let (wanted, got) = (outputs.len(), targets.len());
                Err(format!("give one --target for each output that the model trains: {wanted}, not {got}")
                    .into())
            }
        }
    }

    fn target(&self, target: &str, output: &Output, model: &Model) -> Result<Tensor> {
        let y = match file_of(target) {
            Some(path) if Kind::of(path)? == Kind::Npy => npy::load_as(path, DType::F32)?,
            Some(path) => tables::rows(&self.tables.open(path).unlabelled()?)?,
            None => return self.column(target, output, model),
        };
        suited(y.to_tensor(model.device())?, output, target)
    }

    /// A column of text holds the names of classes, which are numbered in alphabetical order.
    fn column(&self, column: &str, output: &Output, model: &Model) -> Result<Tensor> {
        let mut tables: Vec<_> =
            self.input.iter().filter(|path| Kind::of(path).is_ok_and(|it| it == Kind::Table)).collect();
        if models::inputs(model)?.len() > 1 {
            tables.truncate(1);
        }
        let words = match self.tables.words_of(column) {
            Some(given) => given.to_vec(),
            None => self.class_names(&tables, column, output)?,
        };
        let mut parts = Vec::new();
        for path in tables {
            // As an input it is never missing, so that it is refused as a label.
            let csv = self.tables.open(path).features([column]).missing(0.0);
            let csv = if words.is_empty() { csv } else { csv.vocabulary(column, &words) };
            let y =
                tables::rows(&csv.labelled([column])?.map(|(_, label)| label))?.to_tensor(model.device())?;
            parts.push(suited(y, output, &format!("{}, column {column:?}", path.display()))?);
        }
        Ok(Tensor::concat(parts, 0)?)
    }

    /// None if the column holds numbers. Of more words than the model has classes the rarest are left out, so that
    /// reading the column finds the row with the slip.
    fn class_names(&self, tables: &[&PathBuf], column: &str, output: &Output) -> Result<Vec<String>> {
        let (Some(classes), mut counts) = (output.classes(), BTreeMap::<_, usize>::new()) else {
            return Ok(Vec::new());
        };
        for path in tables {
            for (word, count) in self.tables.open(path).words(column)? {
                *counts.entry(word).or_default() += count;
            }
        }
        let mut words: Vec<_> = counts.keys().cloned().collect();
        if words.len() > classes {
            tell(format_args!(
                "note: column {column:?} has {} words, but the model has {classes} classes",
                words.len()
            ));
            words.sort_by_key(|word| Reverse(counts[word]));
            words.truncate(classes);
        } else if !words.is_empty() {
            announce(&words, output).map_err(|problem| {
                Error::file(
                    tables[0],
                    format_args!("column {column:?} {problem}; list them with --vocabulary"),
                )
            })?;
        }
        Ok(words)
    }

    /// Each image's class is the folder directly under its `--input` that it is in.
    fn folder_labels(&self, samples: &Samples, output: &Output) -> Result<Array> {
        let class = |file: &Path| {
            let inside = self.input.iter().find_map(|folder| file.strip_prefix(folder).ok())?;
            Some(inside.parent()?.iter().next()?.to_string_lossy().into_owned())
        };
        let unlabelled =
            |file: &Path| Error::file(file, "it is in no folder for its class, and there is no --target");
        let names = samples.files.iter().map(|file| class(file).ok_or_else(|| unlabelled(file)));
        let names = names.collect::<quadrel::Result<Vec<_>>>()?;
        let mut classes = names.clone();
        classes.sort();
        classes.dedup();
        announce(&classes, output)
            .map_err(|problem| Error::file(&self.input[0], format_args!("it {problem}")))?;
        Ok(Array::new(
            names.iter().map(|name| classes.partition_point(|it| it < name) as f32).collect::<Vec<_>>(),
        )?)
    }
}

/// Says which number each class has. With fewer or more than the model's, that would be a guess.
fn announce(classes: &[String], output: &Output) -> Result {
    const SHOWN: usize = 20;

    let wanted = output.classes().ok_or("holds classes, but the model's loss is not one for classes")?;
    if classes.len() != wanted {
        let (count, shown) = (classes.len(), &classes[..classes.len().min(SHOWN)]);
        return Err(format!("has {count} classes, {shown:?}, but the model has {wanted}").into());
    }
    let numbered: Vec<_> =
        classes.iter().enumerate().map(|(index, name)| format!("{index} is {name:?}")).collect();
    tell(format_args!("note: class {}", numbered.join(", ")));
    Ok(())
}

/// Checks one label for each row, and makes it one-hot if the loss needs that. Other targets are left for `fit` to check.
fn suited(y: Tensor, output: &Output, place: &str) -> Result<Tensor> {
    let is_label = output.shape.rank() == 2 && matches!(y.shape()[..], [_] | [_, 1]);
    let (Some(classes), true) = (output.classes(), is_label) else { return Ok(y) };
    let ignored = match output.targets {
        Targets::Classes { ignored, .. } => ignored,
        _ => None,
    };
    let is_probability = output.shape[1] == 1;
    let is_class = |&label: &f32| {
        (0.0..=(classes - 1) as f32).contains(&label) && (is_probability || label.fract() == 0.0)
    };
    let labels = y.to_vec::<f32>()?;
    if let Some(row) =
        labels.iter().position(|label| !is_class(label) && Some(*label) != ignored.map(|it| it as f32))
    {
        let (label, last) = (labels[row], classes - 1);
        return Err(format!("{place}, data row {}: {label} is not a class from 0 to {last}", row + 1).into());
    }
    let is_one_hot = output.targets == Targets::Probabilities && !is_probability;
    Ok(if is_one_hot { y.flatten().cast(DType::I32).one_hot(classes) } else { y })
}
