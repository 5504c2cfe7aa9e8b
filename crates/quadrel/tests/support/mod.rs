//! What several test programs share.

#![allow(dead_code, reason = "each test program uses a part")]

#[cfg(feature = "wgpu")]
pub mod gpu;
pub mod oracle;

use std::fmt::Debug;

use proptest::test_runner::{Config, RngSeed};
use quadrel::prelude::*;
use quadrel::{Shape, with_element};

/// A device of the test's own, so that its counts are exact: the CPU, unless `QUADREL_TEST_GPU` is set.
pub fn device() -> Device {
    #[cfg(feature = "wgpu")]
    if on_gpu() {
        return Device::new(gpu::open(gpu::options()));
    }
    assert!(!on_gpu(), "QUADREL_TEST_GPU needs `--features wgpu`");
    Device::new(Cpu::default())
}

/// Like [`device`], with this many threads if it is the CPU.
pub fn device_with_threads(threads: usize) -> Device {
    if on_gpu() { device() } else { Device::new(Cpu::default().threads(threads).unwrap()) }
}

pub fn on_gpu() -> bool {
    std::env::var_os("QUADREL_TEST_GPU").is_some()
}

/// The same cases on every run. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` try others.
pub fn seeded(cases: u32) -> Config {
    // Nearly every case compiles shaders of its own.
    let cases = if on_gpu() { cases.div_ceil(6) } else { cases };
    Config { cases, rng_seed: RngSeed::Fixed(2027), failure_persistence: None, ..Config::default() }
}

pub fn normal(shape: impl Into<Shape>, seed: u64, device: &Device) -> Tensor {
    Rng::new(seed, device).unwrap().normal(shape)
}

/// `sin(1.7 i + phase)` for the `i`th element.
pub fn wave(shape: impl Into<Shape>, phase: f64, device: &Device) -> Tensor {
    let shape = shape.into();
    let values: Vec<_> = (0..shape.count()).map(|index| (index as f64 * 1.7 + phase).sin() as f32).collect();
    Tensor::from_slice(&values, shape, device).unwrap()
}

/// The elements of a tensor of any type, exactly.
#[track_caller]
pub fn values(tensor: &Tensor) -> Vec<f64> {
    with_element!(tensor.dtype(), T => tensor.to_vec::<T>().unwrap().into_iter().map(f64::from).collect())
}

/// The shape and the bits, with all NaNs alike.
#[track_caller]
pub fn bits(tensor: &Tensor) -> (Shape, Vec<u64>) {
    let canonical = |value: f64| if value.is_nan() { f64::NAN } else { value }.to_bits();
    (tensor.shape().clone(), values(tensor).into_iter().map(canonical).collect())
}

pub fn weight_bits(layer: &Layer) -> Vec<(Shape, Vec<u64>)> {
    layer.get_weights().unwrap().iter().map(bits).collect()
}

/// Each element may be off by `relative` of itself plus `absolute`. NaNs and infinities must match.
#[track_caller]
pub fn assert_within(got: &[f64], want: &[f64], relative: f64, absolute: f64, what: &str) {
    assert_eq!(got.len(), want.len(), "{what}");
    for (index, (&got, &want)) in got.iter().zip(want).enumerate() {
        let close = want.is_finite() && (got - want).abs() <= relative * want.abs() + absolute;
        assert!(
            close || got == want || (got.is_nan() && want.is_nan()),
            "{what}: element {index} is {got:e}, not {want:e}"
        );
    }
}

#[track_caller]
pub fn assert_close(got: &Tensor, want: &[f64]) {
    assert_within(&values(got), want, 1e-5, 1e-6, "values");
}

/// The result is an error whose message has all of `parts`.
#[track_caller]
pub fn assert_mentions<T: Debug>(result: Result<T>, parts: &[&str]) {
    let message = result.expect_err("it should fail").to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

/// Samples of 4 features, each labelled with the largest of its first 3.
pub fn classification(rows: usize, device: &Device) -> (Tensor, Tensor) {
    let x = normal([rows, 4], 0, device);
    let y = x.slice((.., ..3)).argmax(1);
    (x, y)
}

/// A compiled model for [`classification`].
pub fn classifier(seed: u64, device: &Device) -> Result<Sequential> {
    let mut model = Sequential::on(device).seeded(seed).input([4]).add(Dense::new(16).activation(Relu));
    model.push(Dense::new(3).activation(Softmax))?;
    model.compile(Adam::new(0.02), SparseCategoricalCrossentropy::new())?.metric(Accuracy);
    Ok(model)
}

pub type Function = fn(&Tensor) -> Tensor;

/// All the cases, or on a GPU, where each compiles shaders of its own, every fourth.
pub fn sampled<T>(cases: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    cases.into_iter().step_by(if on_gpu() { 4 } else { 1 })
}
