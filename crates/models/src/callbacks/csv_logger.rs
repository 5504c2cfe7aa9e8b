use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use quadrel_core_tensor::{Error, Result};
use quadrel_train::options;

use super::{Callback, Run};
use crate::Snapshot;

options! {
    /// Writes a row for each epoch: its number, counting from 0, and its figures in the order of their names. One
    /// that an epoch lacks is `NA`.
    CSVLogger(filename: PathBuf as impl Into<PathBuf>) {
        /// What stands between two cells.
        separator: char = ',',
        /// Whether to go on with a file that exists, which must have the same columns.
        append: bool = false,
    }
    keeps Vec<String>
}

impl CSVLogger {
    fn write(&self, text: &str) -> Result<()> {
        let file = File::options().create(true).append(true).open(&self.filename);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .map_err(|error| Error::file(&self.filename, error))
    }

    fn row(&self, cells: impl Iterator<Item = String>) -> String {
        let quoted = |cell: String| match cell.contains([self.separator, '"', '\n', '\r']) {
            true => format!("\"{}\"", cell.replace('"', "\"\"")),
            false => cell,
        };
        cells.map(quoted).collect::<Vec<_>>().join(&self.separator.to_string()) + "\n"
    }

    fn write_header(&self) -> Result<()> {
        // A spreadsheet would run a name that starts like a formula.
        let as_text = |name: &String| match name.starts_with(['=', '+', '-', '@', '\t', '\r']) {
            true => format!("'{name}"),
            false => name.clone(),
        };
        let header = self.row(["epoch".into()].into_iter().chain(self.state.iter().map(as_text)));
        let old = fs::read_to_string(&self.filename).map_err(|error| Error::file(&self.filename, error))?;
        match old.lines().next() {
            None => self.write(&header),
            Some(first) if Some(first) == header.lines().next() => {
                self.write(if old.ends_with('\n') { "" } else { "\n" })
            }
            Some(first) => {
                let problem = format_args!("cannot append {:?} to the columns {first:?}", header.trim_end());
                Err(Error::file(&self.filename, problem))
            }
        }
    }
}

impl Callback for CSVLogger {
    fn on_train_begin(&mut self, _: &mut Run<'_>) -> Result<()> {
        if matches!(self.separator, '"' | '\n' | '\r') {
            return Err(Error::argument(
                "separator",
                "no quote or line break",
                format_args!("{:?}", self.separator),
            ));
        }
        self.state.clear();
        if self.append {
            self.write("")
        } else {
            fs::write(&self.filename, "").map_err(|error| Error::file(&self.filename, error))
        }
    }

    fn on_epoch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        let logs = run.logs()?;
        if self.state.is_empty() {
            self.state = logs.iter().map(|(name, _)| name.to_owned()).collect();
            if run.validation_freq.is_some() && !run.validates_now() {
                let trained = run.totals.logs(&run.training.trainer.findings().figures)?;
                self.state.extend(trained.iter().map(|(name, _)| format!("val_{name}")));
            }
            self.state.sort();
            self.write_header()?;
        }
        let figures =
            self.state.iter().map(|name| logs.get(name).map_or("NA".into(), |value| value.to_string()));
        self.write(&self.row([run.epoch().to_string()].into_iter().chain(figures)))
    }

    fn writes_files(&self) -> bool {
        true
    }

    fn remember(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        // The killed run may have written further rows, and this one may have emptied the file.
        let failed = |error| Error::file(&self.filename, error);
        let mut text = fs::read_to_string(&self.filename).map_err(failed)?;
        snapshot.keep("CSVLogger text", &mut text)?;
        if snapshot.is_restoring() {
            fs::write(&self.filename, text).map_err(failed)?;
        }
        snapshot.keep("CSVLogger columns", &mut self.state)
    }
}
