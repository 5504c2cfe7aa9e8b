//! Trains on Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research, 2017): 70,000 pictures of clothes.
//!
//! `cargo run --release --example fashion_mnist -- mlp|convnet [FOLDER]`

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::process::ExitCode;

use flate2::read::MultiGzDecoder;
use quadrel::prelude::*;

type Fallible<T = ()> = Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: fashion_mnist mlp|convnet [FOLDER]";
const DEBIAN_FOLDER: &str = "/usr/share/datasets/fashion-mnist";
const HOW_TO_GET_IT: &str = "On Debian or Ubuntu: sudo apt install dataset-fashion-mnist
Elsewhere: put the four files from https://github.com/zalandoresearch/fashion-mnist/tree/master/data/fashion
in a folder, and pass that folder after the model's name.";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let (model, folder) = match &arguments[..] {
        [name] => (model_named(name), Path::new(DEBIAN_FOLDER)),
        [name, folder] => (model_named(name), Path::new(folder)),
        _ => (None, Path::new("")),
    };
    let Some(model) = model else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    match train(model, folder) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn model_named(name: &OsStr) -> Option<Sequential> {
    let images = sequential().named(name.to_str()?).seeded(1).input([28, 28]);
    let features = match name.to_str()? {
        "mlp" => images
            .add(Flatten::new())
            .add(Dense::new(512).activation(Relu))
            .add(Dense::new(256).activation(Relu)),
        "convnet" => images
            .add(Reshape::new([28, 28, 1]))
            .add(Conv2D::new(32, 3).padding(Padding::Same).activation(Relu))
            .add(MaxPooling2D::new(2))
            .add(Conv2D::new(64, 3).padding(Padding::Same).activation(Relu))
            .add(MaxPooling2D::new(2))
            .add(Flatten::new())
            .add(Dropout::new(0.25))
            .add(Dense::new(128).activation(Relu))
            .add(Dropout::new(0.25)),
        _ => return None,
    };
    Some(features.add(Dense::new(10).activation(Softmax)))
}

fn train(mut model: Sequential, folder: &Path) -> Fallible {
    let (x_train, y_train) = load(folder, "train")?;
    let (x_test, y_test) = load(folder, "t10k")?;
    println!("{}\n\nTraining on {}", model.summary(), model.device());

    model.compile(Adam::new(1e-3), SparseCategoricalCrossentropy::new())?.metric(Accuracy);
    let history = model.fit(&x_train, &y_train).epochs(12).batch_size(128).validation_split(0.05).run()?;
    let plot = format!("fashion_mnist_{}.svg", model.name());
    history.plot().save(&plot)?;
    println!("The history is plotted in {plot}");

    let accuracy = model.evaluate(&x_test, &y_test)?.get("accuracy").ok_or("accuracy was not logged")?;
    println!("test accuracy: {accuracy:.3}");
    Ok(())
}

/// The images, scaled to between 0 and 1, and their labels.
fn load(folder: &Path, split: &str) -> Fallible<(Tensor, Tensor)> {
    let images = read_idx(folder, &format!("{split}-images-idx3-ubyte"), |pixel| f32::from(pixel) / 255.0)?;
    Ok((images, read_idx(folder, &format!("{split}-labels-idx1-ubyte"), i32::from)?))
}

/// An IDX file of bytes: two zeros, the type 8, the rank, each length as a big-endian `u32`, and the values.
fn read_idx<T: quadrel::Element>(folder: &Path, name: &str, convert: fn(u8) -> T) -> Fallible<Tensor> {
    let path = folder.join(name);
    let bytes = read_maybe_unpacked(&path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => format!("there is no {name}.gz in {}\n{HOW_TO_GET_IT}", folder.display()),
        _ => format!("cannot read {name} in {}: {error}", folder.display()),
    })?;
    let parts = bytes.strip_prefix(&[0, 0, 8]).and_then(<[u8]>::split_first);
    let parts = parts.and_then(|(&rank, rest)| rest.split_at_checked(4 * usize::from(rank)));
    let (lengths, values) = parts.ok_or_else(|| format!("{} is not an IDX file of bytes", path.display()))?;

    let shape: Vec<_> = lengths.as_chunks().0.iter().map(|&len| u32::from_be_bytes(len) as usize).collect();
    let values: Vec<T> = values.iter().copied().map(convert).collect();
    Ok(from_slice(&values, shape).map_err(|error| format!("{} is damaged: {error}", path.display()))?)
}

/// The file as it is published, or as a browser leaves it after unpacking the download.
fn read_maybe_unpacked(path: &Path) -> io::Result<Vec<u8>> {
    let packed = path.with_extension("gz");
    if !packed.exists() {
        return fs::read(path);
    }
    let mut bytes = Vec::new();
    MultiGzDecoder::new(File::open(packed)?).read_to_end(&mut bytes)?;
    Ok(bytes)
}
