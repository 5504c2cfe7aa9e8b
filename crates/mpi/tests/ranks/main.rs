//! Distributed training under Open MPI's `mpirun`, on loopback.

mod callbacks;
mod equivalence;
mod failures;
mod job;

use quadrel::Reducer;
use quadrel::prelude::*;
use quadrel_mpi::World;

/// In batches of 16, the last has fewer rows than four ranks, and an odd number for two.
const ROWS: usize = 67;

fn cpu() -> Result<Device> {
    Cpu::default().threads(1).map(Device::new)
}

/// Six features and one of three classes for each row, with the same bits on any device.
fn samples(device: &Device) -> Result<(Tensor, Tensor)> {
    let x = Rng::new(7, &cpu()?)?.normal([ROWS, 6]).to_device(device);
    let y = x.slice((.., ..3)).argmax(-1);
    Ok((x, y))
}

fn classifier(seed: usize, middle: impl Into<Layer>, device: &Device) -> Result<Model> {
    let mut model = Sequential::on(device)
        .seeded(seed as u64)
        .input([6])
        .add(Dense::new(8).activation(Tanh).kernel_regularizer(L2::new(0.01)))
        .add(middle.into())
        .add(Dense::new(3).activation(Softmax));
    model
        .compile(Adam::new(0.01).global_clipnorm(0.5), SparseCategoricalCrossentropy::new())?
        .metric(Accuracy);
    Ok(model.into())
}

fn weights(model: &Model) -> Result<Vec<f32>> {
    Tensor::concat(model.get_weights()?.iter().map(Tensor::flatten), 0)?.to_vec()
}

fn loss_scale(model: &Model) -> Result<f32> {
    model
        .optimizer()
        .and_then(|it| it.scalars()?.scaler)
        .expect("it scales its loss")
        .scale
        .value()
        .to_scalar()
}

/// A checksum of each rank's `values`.
fn checksums(world: &World, values: &[f32]) -> Result<Vec<u64>> {
    world.gather(values.iter().fold(0, |sum: u64, it| sum.wrapping_mul(31).wrapping_add(it.to_bits().into())))
}

fn assert_same_on_all(world: &World, values: &[f32]) -> Result<()> {
    let all = checksums(world, values)?;
    assert!(all.iter().all(|&one| one == all[0]), "the ranks differ: {all:?}");
    Ok(())
}

#[track_caller]
fn assert_close(got: &[f32], wanted: &[f32]) {
    assert_eq!(got.len(), wanted.len());
    for (index, (got, wanted)) in got.iter().zip(wanted).enumerate() {
        assert!((got - wanted).abs() <= 1e-5 * wanted.abs().max(1.0), "at {index}: {got}, not {wanted}");
    }
}
