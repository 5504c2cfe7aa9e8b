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

#[test]
fn large_results_reuse_the_memory_of_dropped_ones() -> Result<()> {
    let cpu = Cpu::default();
    let (device, other) = (Device::new(cpu.clone()), Device::new(cpu));
    let x = Tensor::from_slice(&vec![1.0; 1 << 18], [1 << 18], &device)?;
    assert_eq!(steady(|| (&x + &x).check()), 1, "the result's handle");
    assert_eq!([&device, &other].map(|it| it.memory().cached_bytes), [1 << 20, 0]);

    let product = &x * &x;
    assert_eq!((product.to_vec::<f32>()?, device.memory().cached_bytes), (x.to_vec()?, 0));
    drop(product);
    assert!(measure(|| device.trim()).bytes_current <= -(1 << 20));
    assert_eq!(device.memory().cached_bytes, 0);
    Ok(())
}

#[test]
fn memory_kept_for_reuse_stays_near_the_peak_whatever_the_sizes() {
    let device = Device::new(Cpu::default());
    for round in 0..300 {
        let x = Tensor::arange(40_000 + round * 77_773 % 1_000_000, &device);
        let _y = &x + &x;
        let memory = device.memory();
        assert!(memory.live_bytes + memory.cached_bytes <= memory.peak_bytes * 3 / 2, "{memory}");
    }
}

#[test]
fn a_dropped_model_leaves_no_memory_for_reuse() -> Result<()> {
    let device = Device::new(Cpu::default());
    let x = normal([1, 512], 1, &device);
    let mut model = Sequential::on(&device).add(Dense::new(512));
    model.compile(Adam::default(), MeanSquaredError::new())?;
    model.train_on_batch(&x, &x)?;
    model.predict(&x)?;
    device.trim();
    drop(model);
    assert_eq!(device.memory().cached_bytes, 0);
    Ok(())
}

#[test]
fn an_arena_is_seldom_replaced_as_the_inputs_grow() -> Result<()> {
    let device = Device::new(Cpu::default().threads(1)?);
    let function = traced(|[x]| Ok([x.cumsum(0).sum(..)]));
    let mut sizes = Vec::new();
    for len in (300_000..600_000).step_by(10_000) {
        let x = Tensor::ones([len], &device);
        function.call([&x])?;
        device.trim();
        sizes.push(device.memory().cached_bytes);
    }
    sizes.dedup();
    assert!((2..=4).contains(&sizes.len()), "{sizes:?}");
    Ok(())
}
