//! Times `fit` on ResNet-20, with one thread and 64 images a step for each rank. A lone rank runs plain `fit`.

use std::time::{Duration, Instant};

use quadrel::Reducer;
use quadrel::prelude::*;
use quadrel_benches::RESNET20;
use quadrel_mpi::World;

const ROWS_EACH: usize = 64;
const STEPS: usize = 25;

fn main() -> Result<()> {
    let (world, device) = (World::join()?, Device::new(Cpu::default().threads(1)?));
    let rows = ROWS_EACH * world.ranks();
    let (mut model, batch) = (RESNET20.build(&device)?, RESNET20.batch(rows)?);

    let mut ends = Vec::new();
    let clock = LambdaCallback::new().on_train_batch_end(|_| {
        ends.push(Instant::now());
        Ok(())
    });
    let fit = model.fit(&batch.inputs(&device)?, batch.labels(&device)?);
    let fit = fit.batch_size(rows).steps_per_epoch(STEPS).callback(clock).verbose(false);
    if world.ranks() > 1 { fit.distribute(&world) } else { fit }.run()?;
    let step = median_gap(&ends);

    let mut message = vec![0.0; model.trainable_variables().iter().map(|it| it.shape().count()).sum()];
    let ends = (0..STEPS).map(|_| world.sum(&mut message).map(|()| Instant::now()));
    let sum = median_gap(&ends.collect::<Result<Vec<_>>>()?);

    if world.rank() == 0 {
        let (ranks, speed, bytes) = (world.ranks(), rows as f64 / step.as_secs_f64(), size_of_val(&*message));
        println!(
            "{ranks} x {ROWS_EACH} images: {step:.1?} a step, {speed:.0} a second; {sum:.2?} to sum {bytes} bytes"
        );
    }
    Ok(())
}

/// The median leaves out the first steps, which compile.
fn median_gap(times: &[Instant]) -> Duration {
    let mut gaps: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    gaps.sort();
    gaps[gaps.len() / 2]
}
