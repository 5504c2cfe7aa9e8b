//! Teaches ResNet-18 the classes of a folder of images. A second head on the same backbone learns which way is up, which
//! takes no labels.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use quadrel::prelude::*;
use quadrel_pretrained::folder::{CONFIG, WEIGHTS};
use quadrel_pretrained::resnet::{REPOSITORY, ResNet};
use quadrel_pretrained::{exit, hub};

/// Trains two heads on a frozen backbone, and then all three.
#[derive(Parser)]
struct Arguments {
    /// It has a folder of images for each class. A fifth of them are held out.
    images: PathBuf,
    /// The passes in each of the two stages.
    #[arg(long, default_value_t = 3)]
    epochs: usize,
    /// Where to write the backbone with the head for the classes.
    #[arg(long, value_name = "FILE.keras")]
    save: Option<PathBuf>,
    /// A folder with the model's files, in place of a download.
    #[arg(long, value_name = "FOLDER")]
    model: Option<PathBuf>,
}

/// For each head its images and its labels. The second gets every other image upside down.
fn batches(samples: Dataset<(Array, i32)>) -> Dataset<((Tensor, Tensor), (Tensor, Tensor))> {
    samples.batch(16).prefetch(1).to_device(default_device()).map(|(images, classes)| {
        let is_flipped = arange(images.dim(0)) % 2;
        let mixed = is_flipped.equal(1).reshape([-1, 1, 1, 1]).select(images.flip(1), &images);
        ((images, mixed), (classes, is_flipped))
    })
}

fn run(Arguments { images, epochs, save, model }: Arguments) -> Result<()> {
    let (train, held_out) = ImageFolder::open(images)?.split(0.2, 1)?;
    let folder = hub::folder(model.as_deref(), REPOSITORY, &[CONFIG, WEIGHTS])?;
    let ResNet { format, backbone, .. } = ResNet::load(&folder, default_device())?;
    let (training, validation) =
        (batches(train.shuffled_images(format.clone(), 2)), batches(held_out.images(format)));

    let heads = [("class", train.class_names().len()), ("flipped", 2)].map(|(name, units)| {
        sequential().named(name).add(&backbone).add(Dense::new(units).activation(Softmax).seeded(3))
    });
    let mut model =
        functional(|g| g.group(heads.iter().map(|head| g.declare(backbone.inputs().remove(0)).apply(head))))?;
    // Statistics from a few small batches would undo what the backbone has learned.
    backbone.pin_training(Some(false))?;
    for (is_trainable, learning_rate) in [(false, 1e-2), (true, 1e-5)] {
        backbone.set_trainable(is_trainable)?;
        println!("training {} of {} weights", model.trainable_weights().len(), model.weights().len());
        model.compile(Adam::new(learning_rate), SparseCategoricalCrossentropy::new())?.metric(Accuracy);
        model.fit_dataset(&training).epochs(epochs).validation_dataset(&validation).run()?;
    }
    println!("classes: {:?}", train.class_names());
    save.map_or(Ok(()), |path| heads[0].save(path))
}

fn main() -> ExitCode {
    exit(run(Arguments::parse()))
}
