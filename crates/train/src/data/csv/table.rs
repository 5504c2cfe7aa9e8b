//! Finds a file's header, and reads the rows below it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use csv::{Reader, ReaderBuilder, StringRecord};
use encoding_rs_io::DecodeReaderBytesBuilder;
use quadrel_core_tensor::{Error, Result};

use super::Csv;
use super::cells::{Field, is_missing, number};

const DELIMITERS: &[u8] = b",;\t|";
/// What spreadsheets put before the sums of the columns.
const TOTALS: [&str; 4] = ["total", "totals", "grand total", "sum"];
/// How far down the header may be.
const SEARCHED_ROWS: usize = 100;

/// One pass through a file.
pub struct Table {
    path: PathBuf,
    reader: Reader<Box<dyn Read + Send>>,
    record: StringRecord,
    names: Vec<String>,
    features: Vec<Field>,
    labels: Vec<Field>,
    /// Where the row just read begins, if it looks like one of totals.
    totals: Option<u64>,
}

/// One way to read the top of a file.
struct Start {
    delimiter: u8,
    /// The number of records above the data.
    skipped: usize,
    cells: Vec<String>,
}

impl Table {
    pub fn open(csv: &Csv) -> Result<Self> {
        let Start { delimiter, skipped, cells } = Start::find(csv)?;
        let mut names = match &csv.column_names[..] {
            _ if csv.header => cells,
            [] => (1..=cells.len()).map(|number| number.to_string()).collect(),
            given => given.to_vec(),
        };
        for wanted in csv.named_columns() {
            if !names.contains(wanted) {
                names
                    .iter_mut()
                    .filter(|name| name.eq_ignore_ascii_case(wanted))
                    .for_each(|name| name.clone_from(wanted));
            }
        }
        let position = |name: &String| match names.iter().filter(|&it| it == name).count() {
            0 => Err(Error::file(&csv.path, format_args!("there is no column {name:?} among {names:?}"))),
            1 => Ok(names.iter().take_while(|&it| it != name).count()),
            count => Err(Error::file(&csv.path, format_args!("{count} columns are named {name:?}"))),
        };
        csv.named_columns().try_for_each(|name| position(name).map(drop))?;
        if csv.header
            && csv.named_columns().next().is_none()
            && names.iter().all(|it| number(it, csv.decimal_comma).is_some())
        {
            let problem =
                format_args!("the header {names:?} looks like data; give `column_names` or `features`");
            return Err(Error::file(&csv.path, problem));
        }

        let positions = |names: &[String]| names.iter().map(position).collect::<Result<Vec<_>>>();
        let (labels, mut features) = (positions(&csv.labels)?, positions(&csv.features)?);
        if features.is_empty() {
            features.extend((0..names.len()).filter(|at| !names[*at].is_empty() && !labels.contains(at)));
        }
        features.retain(|&at| !csv.excluded.contains(&names[at]));
        if features.is_empty() {
            return Err(Error::file(
                &csv.path,
                format_args!("none of the columns {names:?} is left as an input"),
            ));
        }
        let fields = |positions: Vec<usize>, is_label| {
            positions.into_iter().map(|at| Field::new(csv, at, &names[at], is_label)).collect()
        };
        let (features, labels) = (fields(features, false), fields(labels, true));

        let mut reader = reader(&csv.path, delimiter)?;
        reader
            .records()
            .take(skipped)
            .try_for_each(|record| record.map(drop))
            .map_err(|error| Error::file(&csv.path, error))?;
        Ok(Self {
            path: csv.path.clone(),
            reader,
            record: StringRecord::new(),
            names,
            features,
            labels,
            totals: None,
        })
    }

    pub fn feature_names(self) -> Vec<String> {
        self.features.into_iter().map(|field| field.name).collect()
    }

    /// Those of the first input column.
    pub fn words(mut self) -> Result<BTreeMap<String, usize>> {
        let (field, mut words) = (&self.features[0], BTreeMap::new());
        for record in self.reader.records() {
            let record = record.map_err(|error| Error::file(&self.path, error))?;
            let cell = record.get(field.position).unwrap_or_default().trim();
            if field.read(cell).is_ok() {
                return Ok(BTreeMap::new());
            }
            if !is_missing(cell) {
                *words.entry(cell.to_owned()).or_default() += 1;
            }
        }
        Ok(words)
    }

    fn row(&self) -> Result<(Vec<f32>, Vec<f32>)> {
        let is_named = |at: usize| at == 0 || self.names.get(at).is_some_and(|name| !name.is_empty());
        if let Some((at, cell)) =
            self.record.iter().enumerate().find(|&(at, cell)| !is_named(at) && !cell.trim().is_empty())
        {
            return Err(self.mistake(
                self.offset(),
                &(at + 1).to_string(),
                &format!("{cell:?} is under no column name"),
            ));
        }
        let read = |field: &Field| {
            let cell = self.record.get(field.position).unwrap_or_default().trim();
            field
                .read(cell)
                .map_err(|problem| self.mistake(self.offset(), &format!("{:?}", field.name), &problem))
        };
        let values = |fields: &[Field]| {
            let mut values = Vec::with_capacity(fields.len());
            fields.iter().try_for_each(|field| read(field).map(|value| values.push(value))).map(|()| values)
        };
        Ok((values(&self.features)?, values(&self.labels)?))
    }

    fn offset(&self) -> u64 {
        self.record.position().map_or(0, |position| position.byte())
    }

    fn mistake(&self, offset: u64, column: &str, problem: &str) -> Error {
        match line_at(&self.path, offset) {
            Ok(row) => Error::file(&self.path, format_args!("row {row}, column {column}: {problem}")),
            Err(error) => error,
        }
    }
}

impl Iterator for Table {
    type Item = Result<(Vec<f32>, Vec<f32>)>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.reader.read_record(&mut self.record) {
                Ok(false) => {
                    return self.totals.take().map(|at| {
                        Err(self.mistake(at, "1", "the last row holds totals, not a sample; delete it"))
                    });
                }
                Ok(true) if self.record.iter().all(|cell| cell.trim().is_empty()) => {}
                Ok(true) => {
                    let is_total = TOTALS.iter().any(|word| self.record[0].trim().eq_ignore_ascii_case(word));
                    let is_read =
                        || self.features.iter().chain(&self.labels).any(|field| field.position == 0);
                    self.totals = (is_total && !is_read()).then(|| self.offset());
                    return Some(self.row());
                }
                Err(error) => return Some(Err(Error::file(&self.path, error))),
            }
        }
    }
}

impl Start {
    /// The header is the first row with the most of the columns that were named, or else the first with several
    /// cells. The delimiter is the one that cuts it into the most.
    fn find(csv: &Csv) -> Result<Self> {
        let mut starts = Vec::new();
        for &delimiter in csv.delimiter.as_ref().map_or(DELIMITERS, std::slice::from_ref) {
            for (row, record) in reader(&csv.path, delimiter)?.into_records().take(SEARCHED_ROWS).enumerate()
            {
                let record = record.map_err(|error| Error::file(&csv.path, error))?;
                let cells = record.iter().map(|cell| cell.trim().to_owned()).collect();
                starts.push(Self { delimiter, skipped: row + usize::from(csv.header), cells });
            }
        }
        let merit = |start: &Self| {
            let named = csv.named_columns().filter(|name| csv.header && start.has(name)).count();
            (named, start.width() > 1, Reverse(start.skipped), start.width())
        };
        // Without a header, no row may be passed over.
        let first = starts.iter().filter(|start| start.width() > 0).map(|start| start.skipped).min();
        starts.retain(|start| start.width() > 0 && (csv.header || Some(start.skipped) == first));
        starts.into_iter().rev().max_by_key(merit).ok_or_else(|| Error::file(&csv.path, "it is empty"))
    }

    fn has(&self, name: &str) -> bool {
        self.cells.iter().any(|cell| cell.eq_ignore_ascii_case(name))
    }

    fn width(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

fn text(path: &Path) -> Result<impl Read + Send + use<>> {
    let file = File::open(path).map_err(|error| Error::file(path, error))?;
    Ok(DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .strip_bom(true)
        .build(file))
}

fn reader(path: &Path, delimiter: u8) -> Result<Reader<Box<dyn Read + Send>>> {
    Ok(ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(Box::new(text(path)?)))
}

/// The line of the first character at or after `offset` that is no line break. The parser's own count stops
/// short of blank lines, and of the second half of a `\r\n`.
fn line_at(path: &Path, offset: u64) -> Result<usize> {
    let bytes = (0..).zip(BufReader::new(text(path)?).bytes().map_while(Result::ok));
    let above = bytes.take_while(|&(at, byte)| at < offset || matches!(byte, b'\r' | b'\n'));
    let count = |(line, last), (_, byte)| {
        (line + usize::from(byte == b'\r' || (byte == b'\n' && last != b'\r')), byte)
    };
    Ok(above.fold((1, 0), count).0)
}
