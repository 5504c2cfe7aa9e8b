//! Names what is in an image, with ResNet-18.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use quadrel::prelude::*;
use quadrel_pretrained::folder::{self, CONFIG, WEIGHTS};
use quadrel_pretrained::resnet::{REPOSITORY, ResNet};
use quadrel_pretrained::{exit, hub};
use serde::Deserialize;

/// timm's files do not name ImageNet's classes, and this model's config does.
const NAMES: &str = "microsoft/resnet-50";

/// Prints the five likeliest classes of an image.
#[derive(Parser)]
struct Arguments {
    /// A PNG, JPEG, BMP or GIF file.
    image: PathBuf,
    /// A folder with the model's files, in place of a download.
    #[arg(long, value_name = "FOLDER")]
    model: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Names {
    #[serde(default)]
    id2label: HashMap<i32, String>,
}

fn run(Arguments { image, model }: Arguments) -> Result<()> {
    let resnet =
        ResNet::load(&hub::folder(model.as_deref(), REPOSITORY, &[CONFIG, WEIGHTS])?, default_device())?;
    let pixels = resnet.format.load(image)?.to_tensor(default_device())?;
    let probabilities = resnet.classifier.predict(pixels.expand_dims(0))?.softmax(-1).flatten();
    let (probabilities, classes) = probabilities.top_k(probabilities.count().min(5));

    let Names { id2label } = folder::config(&hub::folder(model.as_deref(), NAMES, &[CONFIG])?)?;
    for (probability, class) in probabilities.to_vec::<f32>()?.into_iter().zip(classes.to_vec::<i32>()?) {
        println!(
            "{:5.1}%  {class:3}  {}",
            probability * 100.0,
            id2label.get(&class).map_or("", String::as_str)
        );
    }
    Ok(())
}

fn main() -> ExitCode {
    exit(run(Arguments::parse()))
}
