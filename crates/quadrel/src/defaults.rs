//! The constructors that use the default device.

use crate::{
    Builder, Data, Element, Memory, Model, Result, Rng, Sequential, Shape, Symbol, Tensor, default_device,
};

/// What the default device holds.
pub fn memory() -> Memory {
    default_device().memory()
}

/// A [`Sequential`] model with no layers.
pub fn sequential() -> Sequential {
    Sequential::on(default_device())
}

/// A model of any graph of layers; see [`Model::functional`].
pub fn functional(build: impl FnOnce(&Builder) -> Symbol<'_>) -> Result<Model> {
    Model::functional(default_device(), build)
}

/// A tensor of a number, or of nested arrays or vectors: `tensor([[1.0, 2.0], [3.0, 4.0]])`.
#[track_caller]
pub fn tensor(data: impl Data) -> Tensor {
    Tensor::new(data, default_device())
}

/// A copy of row-major `values`, which must be as many as `shape` has elements.
pub fn from_slice<T: Element>(values: &[T], shape: impl Into<Shape>) -> Result<Tensor> {
    Tensor::from_slice(values, shape, default_device())
}

/// Zeros of type `f32`.
pub fn zeros(shape: impl Into<Shape>) -> Tensor {
    Tensor::zeros(shape, default_device())
}

/// Ones of type `f32`.
pub fn ones(shape: impl Into<Shape>) -> Tensor {
    Tensor::ones(shape, default_device())
}

/// One value everywhere.
pub fn full(shape: impl Into<Shape>, value: impl Element) -> Tensor {
    Tensor::full(shape, value, default_device())
}

/// The integers from 0 up to `len`, which is excluded.
#[track_caller]
pub fn arange(len: usize) -> Tensor {
    Tensor::arange(len, default_device())
}

/// A seeded source of random tensors.
pub fn rng(seed: u64) -> Result<Rng> {
    Rng::new(seed, default_device())
}

/// The model in a `.keras`, `.h5` or TF.js file; see [`Loader`](crate::formats::Loader).
#[cfg(feature = "keras")]
pub fn load(path: impl AsRef<std::path::Path>) -> Result<Model> {
    crate::formats::Loader::new(default_device()).load(path)
}

/// The model in the bytes of a `.keras` or `.h5` file.
#[cfg(feature = "keras")]
pub fn load_bytes(bytes: impl Into<Vec<u8>>) -> Result<Model> {
    crate::formats::Loader::new(default_device()).load_bytes(bytes)
}
