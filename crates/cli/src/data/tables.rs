use std::path::Path;

use clap::Args;
use quadrel::data::{Array, Csv, Dataset};
use quadrel::{Error, Input};

use super::first_fraction;
use crate::{Result, tell};

/// More columns than this are pixels or the like, which nobody reorders.
const SHOWN: usize = 40;

#[derive(Args)]
#[command(next_help_heading = "CSV files")]
pub struct Tables {
    /// The input columns, in the model's order. By default they are all but the targets, in the file's order
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    features: Vec<String>,
    /// Columns that are no inputs, such as an id
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    exclude: Vec<String>,
    /// Read a column of text, each cell as its index among these words
    #[arg(long, value_name = "COLUMN=A,B", value_parser = vocabulary)]
    vocabulary: Vec<(String, Vec<String>)>,
    /// What an input that is empty, NA or the like is read as
    #[arg(long, value_name = "NUMBER", allow_negative_numbers = true)]
    missing: Option<f32>,
    /// One and a half is written 1,5
    #[arg(long)]
    decimal_comma: bool,
    /// The first row is data, and the columns are called 1, 2 and so on
    #[arg(long)]
    no_header: bool,
}

fn vocabulary(text: &str) -> std::result::Result<(String, Vec<String>), &'static str> {
    let (column, words) =
        text.split_once('=').ok_or("wanted a column, `=` and its words, as in size=small,large")?;
    Ok((column.into(), words.split(',').map(String::from).collect()))
}

impl Tables {
    /// How to read a file, before any columns are chosen.
    pub fn open(&self, path: &Path) -> Csv {
        Csv::new(path).decimal_comma(self.decimal_comma).header(!self.no_header)
    }

    /// The words that the user gave for a column.
    pub fn words_of(&self, column: &str) -> Option<&[String]> {
        self.vocabulary.iter().rfind(|(own, _)| own == column).map(|(_, words)| &words[..])
    }

    /// Each row as one sample of `input`.
    pub fn inputs(&self, path: &Path, labels: &[String], input: &Input) -> Result<Array> {
        let csv = self.open(path).features(&self.features).exclude(self.exclude.iter().chain(labels));
        let csv = self.vocabulary.iter().fold(csv, |csv, (column, words)| csv.vocabulary(column, words));
        let csv = self.missing.into_iter().fold(csv, Csv::missing);

        let columns = csv.input_columns()?;
        let (known, open): (usize, _) =
            (input.shape.iter().flatten().product(), input.shape.iter().filter(|it| it.is_none()).count());
        if !(columns.len() == known || (open == 1 && columns.len().is_multiple_of(known))) {
            let hint =
                if columns.len() > known { "; name the others with --target or --exclude" } else { "" };
            let problem = format_args!(
                "the model takes {input}, but there are {} input columns, {columns:?}{hint}",
                columns.len()
            );
            return Err(Error::file(path, problem).into());
        }
        if self.features.is_empty() && (2..=SHOWN).contains(&columns.len()) {
            tell(format_args!(
                "note: the model takes the columns {columns:?} by their order; --features gives another"
            ));
        }
        let values = rows(&csv.unlabelled()?)?;
        if let Some(at) = first_fraction(values.as_slice()?, input.dtype) {
            let (sample, column) = (at / columns.len() + 1, &columns[at % columns.len()]);
            let problem =
                format_args!("data row {sample}, column {column:?}: the model takes only whole numbers");
            return Err(Error::file(path, problem).into());
        }
        let sample = input.shape.iter().map(|len| len.unwrap_or(columns.len() / known));
        let shape: Vec<_> = [values.shape()[0]].into_iter().chain(sample).collect();
        Ok(values.reshape(shape)?)
    }
}

/// All of them, as `[rows, columns]`.
pub fn rows(rows: &Dataset<Vec<f32>>) -> Result<Array> {
    Ok(Array::new(rows.iter().collect::<quadrel::Result<Vec<_>>>()?)?)
}
