use quadrel_graph::{DType, Error, Op, Result, Scalar, Shape, Spec, Unary};

use crate::dispatch::{apply, misuse};
use crate::element::flattened;
use crate::{Data, Device, Element, Tensor};

/// Creation.
impl Tensor {
    /// A tensor of a number or of nested arrays or vectors: `Tensor::new([[1.0, 2.0], [3.0, 4.0]], &device)`.
    ///
    /// Rows of unequal length are a misuse, like a wrong shape.
    #[track_caller]
    pub fn new<D: Data>(data: D, device: &Device) -> Self {
        match flattened(&data).and_then(|(values, shape)| Self::from_slice(&values, shape, device)) {
            Ok(tensor) => tensor,
            Err(error) => misuse(device, Spec::new([], D::Element::DTYPE), error),
        }
    }

    /// A copy of row-major `values`, which must be as many as `shape` has elements.
    #[inline]
    pub fn from_slice<T: Element>(values: &[T], shape: impl Into<Shape>, device: &Device) -> Result<Self> {
        let spec = Spec::new(shape, T::DTYPE);
        if values.len() != spec.shape.count() {
            let wanted = format_args!("{} values for shape {}", spec.shape.count(), spec.shape);
            return Err(Error::argument("values", wanted, values.len()));
        }
        let buffer = device.backend().upload(&spec, bytemuck::cast_slice(values))?;
        Ok(Self::stored(device, &spec, buffer))
    }

    /// One value everywhere.
    pub fn full(shape: impl Into<Shape>, value: impl Element, device: &Device) -> Self {
        Self::filled(shape.into(), value.into(), device)
    }

    /// Zeros of type `f32`.
    pub fn zeros(shape: impl Into<Shape>, device: &Device) -> Self {
        Self::full(shape, 0.0, device)
    }

    /// Ones of type `f32`.
    pub fn ones(shape: impl Into<Shape>, device: &Device) -> Self {
        Self::full(shape, 1.0, device)
    }

    /// The integers from 0 up to `len`, which is excluded.
    #[track_caller]
    pub fn arange(len: usize, device: &Device) -> Self {
        apply(device, Op::Iota(len), &[])
    }

    /// `len` evenly spaced values, the first `start` and the last `end`.
    #[track_caller]
    pub fn linspace(start: f32, end: f32, len: usize, device: &Device) -> Self {
        let along = Self::arange(len, device).cast(DType::F32) / len.saturating_sub(1).max(1) as f32;
        (1.0 - &along) * start + along * end
    }

    /// The identity matrix.
    #[track_caller]
    pub fn eye(size: usize, device: &Device) -> Self {
        Self::arange(size, device).one_hot(size)
    }

    /// Zeros of this tensor's shape and type.
    pub fn zeros_like(&self) -> Self {
        Self::filled(self.shape().clone(), Scalar::new(0.0, self.dtype()), &self.device)
    }

    /// Ones of this tensor's shape and type.
    pub fn ones_like(&self) -> Self {
        Self::filled(self.shape().clone(), Scalar::new(1.0, self.dtype()), &self.device)
    }

    /// The same values in memory of their own.
    pub fn deep_copy(&self) -> Self {
        self.apply(Op::Unary(Unary::Copy))
    }

    pub(crate) fn filled(shape: Shape, value: Scalar, device: &Device) -> Self {
        apply(device, Op::Fill(value, shape), &[])
    }
}
