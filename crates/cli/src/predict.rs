use std::fs;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use clap::Args;
use quadrel::data::Array;
use quadrel::formats::npy;
use quadrel::{DType, Error, Result as Computed, Tensor};

use crate::Result;
use crate::backend::Backend;
use crate::data::Inputs;
use crate::models::{self, Precision};

#[derive(Args)]
pub struct Predict {
    /// A .keras or .h5 file, or a TF.js model.json
    model: PathBuf,
    /// Write y0.npy, y1.npy and so on to this folder, instead of CSV to standard output
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// A column of the CSV file that holds answers, and so is no input
    #[arg(long, value_name = "COLUMN")]
    target: Vec<String>,
    #[command(flatten)]
    backend: Backend,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    precision: Precision,
}

impl Predict {
    pub fn run(self, out: &mut impl Write) -> Result {
        let model = self.precision.apply(models::load(&self.model, false, &self.backend.open(false)?)?)?;
        let samples = self.inputs.read(&model, &self.target)?;
        let outputs = model.predict_all(&samples.x)?;
        let Some(folder) = self.output else {
            return write_csv(&outputs, &model.output_names(outputs.len()), &samples.files, out);
        };
        fs::create_dir_all(&folder).map_err(|error| Error::file(&folder, error))?;
        for (index, output) in outputs.iter().enumerate() {
            npy::save(folder.join(format!("y{index}.npy")), &Array::from_tensor(output)?)?;
        }
        Ok(())
    }
}

/// A header, and a row for each sample: its file if it has one, and the values of every output.
fn write_csv(outputs: &[Tensor], names: &[String], files: &[PathBuf], out: impl Write) -> Result {
    let rows = outputs[0].shape().first().copied().unwrap_or(1).max(1);
    if let Some(other) = outputs.iter().find(|output| output.shape().first().copied().unwrap_or(1) != rows) {
        return Err(
            format!("an output of shape {} has no {rows} rows for CSV; use --output", other.shape()).into()
        );
    }
    let mut header = Vec::from_iter(files.first().map(|_| "file".to_owned()));
    for (output, name) in outputs.iter().zip(names) {
        let width = output.count() / rows;
        header.extend(
            (0..width).map(|index| if width == 1 { name.clone() } else { format!("{name}_{index}") }),
        );
    }
    let outputs = outputs
        .iter()
        .map(|it| Array::from_tensor(&it.cast(it.dtype().widened())))
        .collect::<Computed<Vec<_>>>()?;

    let mut writer = csv::Writer::from_writer(BufWriter::new(out));
    let mut write = |cells: Vec<String>| {
        writer.write_record(cells).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            _ => unreachable!("the rows are text, and equally long"),
        })
    };
    write(header.iter().map(|name| as_text(name)).collect())?;
    for row in 0..rows {
        let mut cells = Vec::from_iter(files.get(row).map(|file| as_text(&file.to_string_lossy())));
        for output in &outputs {
            let width = output.shape().count() / rows;
            let range = row * width..(row + 1) * width;
            match output.dtype() {
                DType::F32 | DType::F16 | DType::BF16 => {
                    cells.extend(output.as_slice::<f32>()?[range].iter().map(|it| format!("{it:?}")))
                }
                DType::I32 | DType::I8 => {
                    cells.extend(output.as_slice::<i32>()?[range].iter().map(i32::to_string))
                }
                DType::Bool => {
                    cells.extend(output.as_slice::<bool>()?[range].iter().map(|&it| u8::from(it).to_string()))
                }
            }
        }
        write(cells)?;
    }
    Ok(writer.flush()?)
}

/// A spreadsheet would run text that starts like a formula.
fn as_text(text: &str) -> String {
    format!("{}{text}", if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" })
}
