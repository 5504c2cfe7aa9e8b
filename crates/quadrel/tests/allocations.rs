//! What the host's allocator sees, which the device's own counts cannot show.

mod support;

use allocation_counter::measure;
use quadrel::prelude::*;

use crate::support::{classification, classifier, normal};

/// The allocations of a call once it has warmed up.
fn steady(mut call: impl FnMut() -> Result<()>) -> u64 {
    (0..3).for_each(|_| call().unwrap());
    measure(|| call().unwrap()).count_total
}

#[test]
fn a_replayed_step_allocates_nothing_but_its_outputs() -> Result<()> {
    let device = support::device();
    let (x, y) = (normal([64, 100], 1, &device), normal([64, 10], 2, &device).argmax(1));
    let hidden = |model: Sequential, _| {
        model.add(Dense::new(200).activation(Gelu)).add(BatchNormalization::new()).add(Dropout::new(0.1))
    };
    let mut model = (0..12).fold(Sequential::on(&device), hidden).add(Dense::new(10).activation(Softmax));
    model.compile(Adam::default(), SparseCategoricalCrossentropy::new())?;

    assert_eq!(steady(|| model.train_on_batch(&x, &y).map(drop)), 1, "the loss");
    assert_eq!(steady(|| model.predict(&x).map(drop)), 2, "the output's handle and its values");
    let peak = device.memory().peak_bytes;
    (0..20).try_for_each(|_| model.train_on_batch(&x, &y).map(drop))?;
    assert_eq!(device.memory().peak_bytes, peak);
    Ok(())
}

#[test]
fn the_heap_stays_flat_over_many_models() -> Result<()> {
    let device = Device::new(Cpu::default().threads(1)?);
    let (x, y) = classification(40, &device);
    let cycle = || -> Result<()> {
        let mut model = classifier(1, &device)?;
        model.fit(&x, &y).verbose(false).run()?;
        model.clone().predict(&x)?;
        model.dispose().map(drop)
    };
    (0..3).try_for_each(|_| cycle())?;
    assert_eq!(measure(|| (0..200).for_each(|_| cycle().unwrap())).bytes_current, 0);
    Ok(())
}

#[test]
fn a_dropped_device_leaves_nothing_behind() {
    let life = || {
        let device = Device::new(Cpu::default().threads(1).unwrap());
        let (x, y) = classification(40, &device);
        classifier(1, &device).unwrap().fit(&x, &y).verbose(false).run().unwrap();
    };
    life();
    assert_eq!(measure(life).bytes_current, 0);
}
