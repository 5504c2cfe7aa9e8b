use std::fs;
use std::path::Path;

use quadrel::prelude::*;
use quadrel::{History, Shape};

use crate::support::{
    assert_mentions, bits, classification, classifier, device, normal, sampled, weight_bits,
};

const STEPS: usize = 3;
const EPOCHS: usize = 5;

#[derive(Clone, Copy, Debug)]
struct Setup {
    save_freq: Option<usize>,
    on_dataset: bool,
}

/// The weights, the optimizer's state, the history and the log file.
type Outcome = (Vec<(Shape, Vec<u64>)>, Vec<(Shape, Vec<u64>)>, History, String);

/// A whole program, on a device of its own. It dies before its step number `lifetime`, and counts those that it takes.
fn program(setup: Setup, folder: &Path, lifetime: usize, steps: &mut usize) -> Result<Outcome> {
    let device = device();
    let (x, y) = (normal([16, 2, 3], 0, &device), normal([16, 1], 1, &device));
    let mut model = Sequential::on(&device)
        .seeded(1)
        .add(SimpleRNN::new(4).stateful(true))
        .add(BatchNormalization::new())
        .add(Dropout::new(0.3))
        .add(Dense::new(1));
    let rate = if setup.on_dataset { CosineDecay::new(0.1, 20).into() } else { LearningRate::from(0.1) };
    let optimizer = Nadam::new(rate).use_ema(true).gradient_accumulation_steps(2);
    model.compile(optimizer, MeanSquaredError::new())?.metric(MeanAbsoluteError::new());

    let fit = if setup.on_dataset {
        // Epochs end in the middle of a pass.
        let batches = Dataset::from_tensors((&x, &y))?.shuffle(16, 2).batch(4);
        model.fit_dataset(&batches).steps_per_epoch(STEPS).validation_dataset(&batches).validation_steps(2)
    } else {
        let plateau = ReduceLROnPlateau::new().patience(2).factor(0.5).min_delta(10.0);
        let slower = LearningRateScheduler::new(|_, rate| rate * 0.9);
        model.fit(&x, &y).batch_size(4).validation_split(0.25).callback(plateau).callback(slower)
    };
    let backup = setup.save_freq.into_iter().fold(BackupAndRestore::new(folder), BackupAndRestore::save_freq);
    let history = fit
        .epochs(EPOCHS + 3)
        .verbose(false)
        .callback(backup)
        .callback(SwapEMAWeights::new().swap_on_epoch(true))
        .callback(
            EarlyStopping::new().patience(EPOCHS - 1).min_delta(10.0).restore_best_weights(setup.on_dataset),
        )
        .callback(CSVLogger::new(folder.join("log.csv")))
        .callback(LambdaCallback::new().on_train_batch_begin(|_| {
            (*steps < lifetime).then(|| *steps += 1).ok_or_else(|| Error::other("killed"))
        }))
        .run()?;
    let mut state: Vec<_> =
        model.optimizer().unwrap().variables().iter().map(|it| bits(&it.value())).collect();
    state.extend(model.states().iter().map(|it| bits(&it.value())));
    Ok((weight_bits(&model), state, history, fs::read_to_string(folder.join("log.csv"))?))
}

#[test]
fn a_run_that_is_killed_again_and_again_ends_bit_identical() -> Result<()> {
    for (save_freq, on_dataset) in sampled([(Some(2), false), (None, false), (None, true), (Some(1), true)]) {
        let (setup, folder, mut steps) = (Setup { save_freq, on_dataset }, tempfile::tempdir()?, 0);
        fs::write(folder.path().join(".backup.npz.draft-a1B2c3"), "half a backup")?;
        let whole = program(setup, folder.path(), usize::MAX, &mut steps)?;
        assert_eq!(steps, EPOCHS * STEPS, "it stops early");
        assert_eq!(fs::read_dir(folder.path())?.count(), 1, "only the log is left");

        // No life is long enough to finish without the earlier ones.
        let mut lives = (0..EPOCHS).map(|_| program(setup, folder.path(), STEPS + 1, &mut 0));
        assert_mentions(lives.next().unwrap(), &["killed"]);
        assert_eq!(lives.find_map(Result::ok), Some(whole), "{setup:?}");
    }
    Ok(())
}

#[test]
fn a_backup_of_another_run_is_refused() -> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir()?);
    let (x, y) = classification(8, &device);
    let fit = |model: &mut Model, rows: usize| {
        let backup = BackupAndRestore::new(folder.path()).delete_checkpoint(false);
        model.fit(x.slice(..rows), y.slice(..rows)).verbose(false).callback(backup).run()
    };
    fit(&mut *classifier(1, &device)?, 8)?;

    assert_mentions(fit(&mut *classifier(1, &device)?, 6), &["backup.npz", "rows", "8", "6"]);
    let mut other = classifier(1, &device)?.add(Dense::new(3));
    assert_mentions(fit(&mut other, 8), &["backup.npz", "weights", "4", "6"]);
    let path = folder.path().join("backup.npz");
    fs::write(&path, &fs::read(&path)?[..500])?;
    assert_mentions(fit(&mut *classifier(1, &device)?, 8), &["backup.npz"]);
    Ok(())
}
