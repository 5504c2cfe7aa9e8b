use std::fs;
use std::path::Path;

use quadrel::prelude::*;

use crate::support::{assert_mentions, classification, classifier, device, weight_bits};

fn names(folder: &Path) -> Result<Vec<String>> {
    let mut names: Vec<_> =
        fs::read_dir(folder)?.flatten().map(|it| it.file_name().into_string().unwrap()).collect();
    names.sort();
    Ok(names)
}

#[test]
fn only_the_best_models_are_saved_under_names_with_their_figures() -> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir()?);
    let ((x, y), mut model, mut seen) = (classification(8, &device), classifier(1, &device)?, Vec::new());
    let scores = LambdaCallback::new().on_epoch_end(|run| {
        seen.push(weight_bits(run.model()));
        run.log("score", [0.1, 0.5, 0.25, 0.75, 0.5][run.epoch()])
    });
    let mut best = ModelCheckpoint::new(folder.path().join("best/{epoch:02d}-{score:.2f}.keras"))
        .save_best_only(true)
        .monitor("score")
        .mode(Mode::Max)
        .initial_value_threshold(0.2);
    let often = ModelCheckpoint::new(folder.path().join("often/{epoch}-{batch}.weights.h5")).save_freq(3);
    model
        .fit(&x, &y)
        .epochs(5)
        .batch_size(4)
        .verbose(false)
        .callback(scores)
        .callback(&mut best)
        .callback(often)
        .run()?;

    assert_eq!(names(&folder.path().join("best"))?, ["02-0.50.keras", "04-0.75.keras"]);
    assert_eq!(names(&folder.path().join("often"))?, ["2-1.weights.h5", "3-2.weights.h5", "5-1.weights.h5"]);
    assert_eq!(best.best(), Some(0.75));
    let saved = Model::load(folder.path().join("best/04-0.75.keras"), &device)?;
    assert_eq!((weight_bits(&saved), saved.optimizer().unwrap().iterations()?), (seen.swap_remove(3), 8));
    Ok(())
}

#[test]
fn a_bad_name_is_refused_before_training() -> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir()?);
    let ((x, y), mut model) = (classification(8, &device), classifier(1, &device)?);
    let before = weight_bits(&model);
    let fit = |model: &mut Model, name: &str| {
        model.fit(&x, &y).verbose(false).callback(ModelCheckpoint::new(folder.path().join(name))).run()
    };
    assert_mentions(fit(&mut model, "model.pt"), &["model.pt", ".keras"]);
    assert_mentions(fit(&mut model, "{epoch.keras"), &["filepath"]);
    assert_eq!(weight_bits(&model), before);
    assert_mentions(fit(&mut model, "{val_loss}.keras"), &["val_loss", "accuracy"]);
    Ok(())
}
