use std::fmt;
use std::sync::Arc;

use quadrel_core_tensor::{
    DType, Data, Device, Element, Error, Result, Shape, Spec, Tensor, bf16, f16, with_element,
};

/// Values of any shape on the host. Clones and rows share their memory.
#[derive(Clone)]
pub struct Array {
    spec: Spec,
    /// Words, to align the bytes for every type.
    words: Arc<Vec<u32>>,
    first_byte: usize,
}

impl Array {
    /// An array of a number, or of nested arrays or vectors whose rows have equal lengths.
    pub fn new<D: Data>(data: D) -> Result<Self> {
        let (mut dims, mut values) = (Vec::new(), Vec::new());
        D::measure(Some(&data), &mut dims);
        values.reserve(dims.iter().product());
        data.flatten(&dims, &mut values)?;
        Self::from_slice(&values, dims)
    }

    /// A copy of row-major `values`, which must be as many as `shape` has elements.
    pub fn from_slice<T: Element>(values: &[T], shape: impl Into<Shape>) -> Result<Self> {
        let bytes = bytemuck::cast_slice(values);
        Self::written(Spec::new([values.len()], T::DTYPE), |to| to.copy_from_slice(bytes)).reshape(shape)
    }

    /// A tensor's values.
    pub fn from_tensor(tensor: &Tensor) -> Result<Self> {
        with_element!(tensor.dtype(), T => tensor.read(|values: &[T]| Self::from_slice(values, tensor.shape()))?)
    }

    /// Its values on a device.
    #[inline]
    pub fn to_tensor(&self, device: &Device) -> Result<Tensor> {
        with_element!(self.dtype(), T => Tensor::from_slice::<T>(self.as_slice()?, self.shape(), device))
    }

    /// The shape and the type.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.spec.shape
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.spec.dtype
    }

    /// The elements in row-major order. `T` must be the array's own type.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        if T::DTYPE != self.dtype() {
            return Err(Error::op(
                format_args!("as_slice({})", self.spec),
                format_args!("cannot read it as {}", T::DTYPE),
            ));
        }
        Ok(bytemuck::checked::cast_slice(self.bytes()))
    }

    /// `change` of each element.
    pub fn map<T: Element, U: Element>(&self, change: impl FnMut(T) -> U) -> Result<Self> {
        Self::from_slice(&self.as_slice()?.iter().copied().map(change).collect::<Vec<_>>(), self.shape())
    }

    /// The same elements under another shape.
    pub fn reshape(mut self, shape: impl Into<Shape>) -> Result<Self> {
        let shape = shape.into();
        if shape.count() != self.shape().count() {
            let wanted = format_args!("{} values for shape {shape}", shape.count());
            return Err(Error::argument("values", wanted, self.shape().count()));
        }
        self.spec.shape = shape;
        Ok(self)
    }

    /// The caller has checked that there is such a row.
    pub(super) fn row(&self, index: usize) -> Self {
        let spec = Spec::new(&self.shape()[1..], self.dtype());
        Self { first_byte: self.first_byte + index * spec.bytes(), spec, words: Arc::clone(&self.words) }
    }

    /// Joins samples along a new first axis. With `padding`, each axis is filled up to the longest sample's
    /// length.
    pub(super) fn stack(samples: &[Self], padding: Option<f32>) -> Result<Self> {
        let first = samples.first().ok_or_else(|| Error::argument("samples", "at least one", "none"))?;
        let mut shape = first.shape().clone();
        for sample in samples.iter().filter(|sample| sample.spec != first.spec) {
            if padding.is_none() || sample.dtype() != first.dtype() || sample.shape().rank() != shape.rank() {
                return Err(unequal(&first.spec, &sample.spec));
            }
            shape.iter_mut().zip(sample.shape()).for_each(|(longest, &len)| *longest = len.max(*longest));
        }
        let filler = padding.map(|value| Self::scalar(value, first.dtype())).transpose()?;
        Ok(Self::written(Spec::new(shape.splice(0..0, &[samples.len()]), first.dtype()), |bytes| {
            if let Some(filler) = filler.as_ref().map(Self::bytes) {
                bytes.chunks_exact_mut(filler.len()).for_each(|element| element.copy_from_slice(filler));
            }
            let rows = bytes.chunks_exact_mut((bytes.len() / samples.len()).max(1));
            rows.zip(samples).for_each(|(row, sample)| paste(sample.bytes(), sample.shape(), row, &shape));
        }))
    }

    fn scalar(value: f32, dtype: DType) -> Result<Self> {
        match dtype {
            DType::F32 => Self::new(value),
            DType::F16 => Self::new(f16::from_f32(value)),
            DType::BF16 => Self::new(bf16::from_f32(value)),
            DType::I32 if value.fract() == 0.0 => Self::new(value as i32),
            DType::I8 if f32::from(value as i8) == value => Self::new(value as i8),
            DType::I32 | DType::I8 => {
                Err(Error::argument("padding", format_args!("an integer, for {dtype}"), value))
            }
            DType::Bool => Self::new(value != 0.0),
        }
    }

    fn written(spec: Spec, write: impl FnOnce(&mut [u8])) -> Self {
        let mut words = vec![0; spec.bytes().div_ceil(size_of::<u32>())];
        write(&mut bytemuck::cast_slice_mut(&mut words)[..spec.bytes()]);
        Self { spec, words: Arc::new(words), first_byte: 0 }
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[self.first_byte..][..self.spec.bytes()]
    }
}

fn unequal(first: &Spec, other: &Spec) -> Error {
    let got = format_args!("{other}; `padded_batch` takes samples of different lengths");
    Error::argument("batch", format_args!("samples like its first, {first}"), got)
}

/// Copies an array into the leading corner of one that is no smaller along any axis.
fn paste(from: &[u8], from_shape: &[usize], to: &mut [u8], to_shape: &[usize]) {
    if from.is_empty() || from_shape.get(1..) == to_shape.get(1..) {
        return to[..from.len()].copy_from_slice(from);
    }
    let rows = from.chunks(from.len() / from_shape[0]).zip(to.chunks_mut(to.len() / to_shape[0]));
    rows.for_each(|(from, to)| paste(from, &from_shape[1..], to, &to_shape[1..]));
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Array({})", self.spec)
    }
}
