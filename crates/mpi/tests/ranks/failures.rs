use std::fs;
use std::process::{self, Command};

use quadrel::prelude::*;
use quadrel_mpi::World;

use crate::job::Job;
use crate::{ROWS, classifier, cpu, loss_scale, samples, weights};

/// Calls `mishap` on rank 1, after the third step of the second epoch.
fn striking<'a>(mishap: impl Fn() -> Result<()> + 'a) -> LambdaCallback<'a> {
    LambdaCallback::new().on_train_batch_end(move |run| {
        if (run.rank(), run.epoch(), run.step()) == (1, 1, 2) { mishap() } else { Ok(()) }
    })
}

fn train(world: &World, rows: usize, batch_size: usize, callback: impl Callback) -> Result<()> {
    let device = cpu()?;
    let ((x, y), mut model) = (samples(&device)?, classifier(0, Identity::new(), &device)?);
    let fit = model.fit(x.slice(..rows), y.slice(..rows)).distribute(world);
    fit.batch_size(batch_size).epochs(3).callback(callback).run().map(drop)
}

#[track_caller]
fn assert_says<T>(result: Result<T>, words: &str) {
    let message = result.err().expect("it fails").to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn an_error_on_one_rank_reaches_all() {
    Job::new(|world, _| {
        let result = train(world, ROWS, 16, striking(|| Err(Error::other("the disk is full"))));
        assert_says(
            result,
            if world.rank() == 1 { "the disk is full" } else { "rank 1 failed: the disk is full" },
        );
        assert_says(train(world, ROWS, 16, LambdaCallback::new()), "rank 1 failed");
        Ok(())
    })
    .succeeds(4);
}

#[test]
fn a_panic_ends_the_job() {
    let printed = Job::new(|world, _| train(world, ROWS, 16, striking(|| panic!("a bug")))).fails(2);
    assert!(printed.contains("a bug"), "{printed}");
}

#[test]
fn a_rank_that_never_trains_ends_the_job() {
    let job =
        Job::new(
            |world, _| if world.rank() == 1 { Ok(()) } else { train(world, ROWS, 16, LambdaCallback::new()) },
        );
    let printed = job.fails(2);
    assert!(printed.contains("rank 1 left before training was over"), "{printed}");
}

#[test]
fn a_killed_job_resumes_to_the_same_bits() {
    let job = Job::new(|world, folder| {
        let device = cpu()?;
        let (x, y) = samples(&device)?;
        let build = || {
            let model = classifier(world.rank(), Dropout::new(0.3), &device)?;
            let scaling = LossScaling { initial_scale: 2.0, dynamic_growth_steps: 2 };
            model.optimizer().unwrap().set_loss_scaling(scaling).map(|()| model)
        };
        let (mut resumed, mut unbroken, mut steps) = (build()?, build()?, 0);
        let kill = || {
            if fs::File::create_new(folder.join("killed")).is_ok() {
                Command::new("sh").args(["-c", &format!("kill -9 {}", process::id())]).status()?;
            }
            Ok(())
        };
        let count = LambdaCallback::new().on_train_batch_end(|_| {
            steps += 1;
            Ok(())
        });
        let backup = BackupAndRestore::new(folder.join("backup")).save_freq(6);
        let fit = resumed.fit(&x, &y).distribute(world).batch_size(16).epochs(3);
        let history = fit.callback(backup).callback(striking(kill)).callback(count).run()?;
        let wanted = unbroken.fit(&x, &y).distribute(world).batch_size(16).epochs(3).run()?;

        assert_eq!(steps, 15 - 6);
        assert_eq!(history.get("loss"), wanted.get("loss"));
        assert_eq!(
            (weights(&resumed)?, loss_scale(&resumed)?),
            (weights(&unbroken)?, loss_scale(&unbroken)?)
        );
        Ok(())
    });
    let printed = job.fails(4);
    assert!(printed.contains("signal 9"), "{printed}");
    job.succeeds(4);
}

#[test]
fn ranks_with_other_batches_or_rows_are_refused() {
    Job::new(|world, _| {
        let (rank, idle) = (world.rank(), LambdaCallback::new);
        assert_says(train(world, ROWS, 16 + rank, idle()), "a batch of 16 rows and rank 1 one of 17");
        assert_says(train(world, ROWS - rank, 16, idle()), "rows: it has 67, but this run has 66");
        Ok(())
    })
    .succeeds(2);
}

#[test]
fn a_dataset_that_ends_early_on_one_rank_is_refused() {
    Job::new(|world, _| {
        let device = cpu()?;
        let ((x, y), mut model) = (samples(&device)?, classifier(0, Identity::new(), &device)?);
        let batches = Dataset::from_tensors((&x, &y))?.batch(16).take(3 - world.rank());
        assert_says(model.fit_dataset(&batches).distribute(world).run(), "the same model, data and options");
        Ok(())
    })
    .succeeds(2);
}

#[test]
fn what_cannot_be_split_is_refused() {
    Job::new(|world, _| {
        let device = cpu()?;
        let x = Tensor::ones([4, 2, 2], &device);
        let mut model = Sequential::on(&device).add(Dense::new(2));
        model.compile(SGD::new(0.1), ())?.train_step(|step| Ok(step.x[0].sum(..)));
        assert_says(model.fit(&x, &x).distribute(world).run(), "`train_step`");

        let mut model = Sequential::on(&device).add(LSTM::new(2).stateful(true));
        model.compile(SGD::new(0.1), MeanSquaredError::new())?;
        assert_says(model.fit(&x, x.sum(1)).distribute(world).run(), "stateful");
        assert_says(World::join(), "has started MPI before");
        Ok(())
    })
    .succeeds(2);
}
