//! Getting a tensor's values off its device.

use quadrel_graph::{Buffer, Error, Result, Spec};

use crate::store::ShardLock;
use crate::tensor::Content;
use crate::{Device, Element, Tensor, trace};

/// Reading and moving.
impl Tensor {
    /// The elements in row-major order. `T` must be the tensor's own type.
    #[inline]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.read(<[T]>::to_vec)
    }

    /// The only element.
    pub fn to_scalar<T: Element>(&self) -> Result<T> {
        if self.count() != 1 {
            return Err(Error::op(
                format_args!("to_scalar({})", self.spec),
                "it must have exactly one element",
            ));
        }
        self.read(|values| values[0])
    }

    /// Shows `reader` the elements in row-major order, without a copy where the device allows it.
    ///
    /// Reading inside a traced function makes that function run eagerly.
    #[inline]
    pub fn read<T: Element, R>(&self, reader: impl FnOnce(&[T]) -> R) -> Result<R> {
        self.expect::<T>()?;
        self.read_bytes(|bytes| reader(bytemuck::checked::cast_slice(bytes)))
    }

    /// Like [`to_vec`](Self::to_vec), without blocking while the device works. The transfer starts at once.
    pub fn to_vec_async<T: Element>(&self) -> impl Future<Output = Result<Vec<T>>> + Send + use<T> {
        let buffer = self.expect::<T>().and_then(|()| self.to_buffer());
        let readback = buffer.map(|buffer| self.device.backend().download_async(&buffer));
        async {
            Ok(readback?
                .await?
                .chunks_exact(size_of::<T>())
                .map(bytemuck::checked::pod_read_unaligned)
                .collect())
        }
    }

    /// The same values on another device, by way of the host. Gradients flow back.
    pub fn to_device(&self, device: &Device) -> Self {
        if self.device == *device {
            return self.clone();
        }
        let moved = match self.read_bytes(|bytes| device.backend().upload(&self.spec, bytes)).flatten() {
            Ok(buffer) => Self::stored(device, &self.spec, buffer),
            Err(error) => Self::faulty(device, self.spec.clone(), error),
        };
        let origin = self.device.clone();
        moved.custom_gradient([self], move |dy| [dy.to_device(&origin)])
    }

    /// Adopts memory that `device`'s backend made for this spec. It is for a backend's own ways in.
    pub fn from_buffer(buffer: Buffer, spec: Spec, device: &Device) -> Self {
        Self::stored(device, &spec, buffer)
    }

    /// The backend's handle to the values. It is for a backend's own ways out.
    #[inline]
    pub fn to_buffer(&self) -> Result<Buffer> {
        match self.content {
            Content::Stored(key) => Ok(self.device.shard().lock().buffer(key)),
            _ => trace::compute(self, Some(trace::Fallback::ReadsValue))?.buffer(&mut ShardLock::default()),
        }
    }

    #[inline]
    pub(crate) fn read_bytes<R>(&self, reader: impl FnOnce(&[u8]) -> R) -> Result<R> {
        let (mut reader, mut result) = (Some(reader), None);
        self.device
            .backend()
            .download(&self.to_buffer()?, &mut |bytes| result = reader.take().map(|reader| reader(bytes)))?;
        Ok(result.expect("a download that succeeds shows its bytes once"))
    }

    #[inline]
    fn expect<T: Element>(&self) -> Result<()> {
        self.check()?;
        if T::DTYPE != self.dtype() {
            let problem = format_args!("cannot read it as {}; convert it with `cast`", T::DTYPE);
            return Err(Error::op(format_args!("read({})", self.spec), problem));
        }
        Ok(())
    }
}
