use std::fs;

use quadrel::prelude::*;

use crate::job::Job;
use crate::{classifier, cpu, samples};

#[test]
fn a_stop_on_one_rank_stops_all_after_the_same_step() {
    Job::new(|world, _| {
        let device = cpu()?;
        let ((x, y), mut model) = (samples(&device)?, classifier(0, Identity::new(), &device)?);
        let stop = LambdaCallback::new().on_train_batch_end(|run| {
            if (run.rank(), run.epoch(), run.step()) == (1, 1, 1) {
                run.stop_training();
            }
            Ok(())
        });
        let history = model.fit(&x, &y).distribute(world).batch_size(16).epochs(9).callback(stop).run()?;

        assert_eq!((history.epochs.len(), model.optimizer().unwrap().iterations()?), (2, 5 + 2));
        Ok(())
    })
    .succeeds(2);
}

#[test]
fn only_rank_0_logs_and_saves() {
    let job = Job::new(|world, folder| {
        let (device, own) = (cpu()?, folder.join(world.rank().to_string()));
        fs::create_dir(&own)?;
        let ((x, y), mut model) = (samples(&device)?, classifier(0, Identity::new(), &device)?);
        let fit = model.fit(&x, &y).distribute(world).epochs(2);
        fit.callback(&mut CSVLogger::new(own.join("log.csv")))
            .callback(TensorBoard::new(own.join("board")))
            .callback(ModelCheckpoint::new(own.join("model.keras")))
            .callback(BackupAndRestore::new(own.join("backup")))
            .run()
            .map(drop)
    });
    let printed = job.succeeds(2);

    assert_eq!(printed.matches("Epoch ").count(), 2, "{printed}");
    assert_eq!(["0", "1"].map(|rank| fs::read_dir(job.folder().join(rank)).unwrap().count()), [4, 0]);
}
