//! Tables of numbers, as programs and spreadsheets save them.

mod cells;
mod table;

use std::collections::BTreeMap;
use std::path::PathBuf;

use quadrel_core_tensor::{Error, Result};

use self::table::Table;
use super::Dataset;

/// How to read a CSV file, one row at a time.
///
/// The file is UTF-8, or UTF-16 with a byte order mark. Titles above the header, empty rows, spaces around
/// cells and a first column without a name are skipped. Any other surprise is an error with its row and column.
#[derive(Clone, Debug)]
pub struct Csv {
    path: PathBuf,
    labels: Vec<String>,
    features: Vec<String>,
    excluded: Vec<String>,
    header: bool,
    column_names: Vec<String>,
    vocabularies: Vec<(String, Vec<String>)>,
    missing: Option<f32>,
    delimiter: Option<u8>,
    decimal_comma: bool,
}

fn strings(names: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

impl Csv {
    /// A file whose header names its columns.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let (labels, features, excluded, column_names, vocabularies, missing, delimiter, decimal_comma) =
            Default::default();
        Self {
            path: path.into(),
            labels,
            features,
            excluded,
            header: true,
            column_names,
            vocabularies,
            missing,
            delimiter,
            decimal_comma,
        }
    }

    /// The input columns, in this order. By default they are all but the labels, in the file's order.
    pub fn features(self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { features: strings(columns), ..self }
    }

    /// Columns that are no inputs, such as an id.
    pub fn exclude(self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { excluded: strings(columns), ..self }
    }

    /// The names of all columns, for a file with no header.
    pub fn column_names(self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { column_names: strings(columns), header: false, ..self }
    }

    /// Whether the file has a header, as it does by default. Without one or `column_names`, the columns are `1`, `2`
    /// and so on.
    pub fn header(self, header: bool) -> Self {
        Self { header, ..self }
    }

    /// Reads a column of text, each cell as its index among `words`.
    pub fn vocabulary(mut self, column: &str, words: impl IntoIterator<Item: Into<String>>) -> Self {
        self.vocabularies.push((column.into(), strings(words)));
        self
    }

    /// What an input that is empty, `NA` or the like is read as. Without it that is an error, as it always is
    /// for a label.
    pub fn missing(self, value: f32) -> Self {
        Self { missing: Some(value), ..self }
    }

    /// What stands between two cells. By default it is whichever of `,`, `;`, tab and `|` the header has.
    pub fn delimiter(self, delimiter: u8) -> Self {
        Self { delimiter: Some(delimiter), ..self }
    }

    /// Whether one and a half is written `1,5`.
    pub fn decimal_comma(self, decimal_comma: bool) -> Self {
        Self { decimal_comma, ..self }
    }

    /// Each row's inputs, and its values in these columns. The header and the first row are checked at once.
    pub fn labelled(
        self,
        columns: impl IntoIterator<Item: Into<String>>,
    ) -> Result<Dataset<(Vec<f32>, Vec<f32>)>> {
        let csv = Self { labels: strings(columns), ..self };
        Table::open(&csv)?.next().unwrap_or_else(|| Err(Error::file(&csv.path, "it has no rows of data")))?;
        Ok(Dataset::try_from_generator(move || Table::open(&csv)))
    }

    /// Each row's inputs.
    pub fn unlabelled(self) -> Result<Dataset<Vec<f32>>> {
        Ok(self.labelled(Vec::<String>::new())?.map(|(inputs, _)| inputs))
    }

    /// The names of the columns that [`unlabelled`](Self::unlabelled) gives.
    pub fn input_columns(&self) -> Result<Vec<String>> {
        Ok(Table::open(self)?.feature_names())
    }

    /// The words of a column and how often each occurs, for a [`vocabulary`](Self::vocabulary). A column that holds a
    /// number has none.
    pub fn words(&self, column: &str) -> Result<BTreeMap<String, usize>> {
        Table::open(&self.clone().features([column]))?.words()
    }

    /// Every column that an option names.
    fn named_columns(&self) -> impl Iterator<Item = &String> {
        let listed = self.labels.iter().chain(&self.features).chain(&self.excluded);
        listed.chain(self.vocabularies.iter().map(|(column, _)| column))
    }
}
