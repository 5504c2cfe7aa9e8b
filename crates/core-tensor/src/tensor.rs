use std::cell::Cell;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use quadrel_graph::{Buffer, DType, Error, NodeId, Result, Scalar, Shape, Spec};
use smallvec::SmallVec;

use crate::Device;
use crate::store::{Key, ShardLock};

/// An immutable array of any rank, on a [`Device`].
///
/// A tensor is a handle: `clone` and `reshape` share the values, and the last handle to go frees them.
///
/// An operation on unsuitable shapes or types is a bug in the program, so it panics at the caller's line;
/// [`checked`](crate::checked) turns those panics into errors. What depends on data, such as an index out of
/// range or a lack of memory, never panics: the result carries the fault, and reading it returns the error.
pub struct Tensor {
    pub(crate) device: Device,
    pub(crate) spec: Spec,
    pub(crate) content: Content,
    /// Identifies the value to the gradient tape. Only `clone` keeps it.
    pub(crate) id: u64,
}

#[derive(Clone)]
pub(crate) enum Content {
    /// Holds one reference to an entry of the shard that the tensor's `device` leads to.
    Stored(Key),
    /// A number written in the program, such as the 2 of `x * 2.0`. It never reaches the user.
    Literal(Scalar),
    Traced {
        trace: u64,
        node: NodeId,
    },
    Fault(Arc<Error>),
}

/// Identifies a tensor and its clones. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorId(u64);

/// What a layer or a traced function returns: usually one tensor, which `.into()` converts.
pub type Outputs = SmallVec<[Tensor; 1]>;

/// What [`Tensor::dispose`] or [`Variable::dispose`](crate::Variable::dispose) did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Released {
    /// How many other handles there still are.
    pub ref_count_after_dispose: usize,
    /// Zero while anything else shares the values.
    pub bytes_freed: usize,
}

/// A number that no other call returns, without threads contending for a counter.
#[inline]
pub(crate) fn unique_id() -> u64 {
    const BLOCK: u64 = 1 << 20;
    static NEXT_BLOCK: AtomicU64 = AtomicU64::new(0);
    thread_local!(static NEXT: Cell<u64> = const { Cell::new(0) });

    let id = match NEXT.get() {
        next if next.is_multiple_of(BLOCK) => NEXT_BLOCK.fetch_add(BLOCK, Ordering::Relaxed),
        next => next,
    };
    NEXT.set(id + 1);
    id
}

impl Tensor {
    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.spec.shape
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.spec.shape.rank()
    }

    /// The number of elements.
    #[inline]
    pub fn count(&self) -> usize {
        self.spec.shape.count()
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.spec.dtype
    }

    /// The shape and the type.
    #[inline]
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// Where the values are.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// What tells it and its clones from other tensors, even those with the same values.
    #[inline]
    pub fn id(&self) -> TensorId {
        TensorId(self.id)
    }

    /// The fault that this tensor carries in place of values, if any.
    #[inline]
    pub fn check(&self) -> Result<()> {
        match &self.content {
            Content::Fault(error) => Err(Error::clone(error)),
            _ => Ok(()),
        }
    }

    /// Gives up this handle, as dropping it would, and reports what that freed.
    pub fn dispose(mut self) -> Released {
        let Content::Stored(key) = mem::replace(&mut self.content, Content::Literal(false.into())) else {
            return Released { ref_count_after_dispose: 0, bytes_freed: 0 };
        };
        let others = self.device.shard().release(key);
        Released {
            ref_count_after_dispose: others,
            bytes_freed: if others == 0 { self.spec.bytes() } else { 0 },
        }
    }

    #[inline]
    pub(crate) fn with(device: &Device, spec: Spec, content: Content) -> Self {
        Self { device: device.clone(), spec, content, id: unique_id() }
    }

    /// Always inlined, so that the tensor is written once, where it is wanted. A copy of what was just written stalls the
    /// processor for as long as all the rest takes.
    #[inline(always)]
    pub(crate) fn stored(device: &Device, spec: &Spec, buffer: Buffer) -> Self {
        let (device, id) = (device.here(), unique_id());
        let content = Content::Stored(device.insert(buffer, spec.bytes()));
        Self { device, spec: spec.clone(), content, id }
    }

    #[cold]
    pub(crate) fn faulty(device: &Device, spec: Spec, error: Error) -> Self {
        Self::with(device, spec, Content::Fault(Arc::new(error)))
    }

    /// The same values as a tensor that the gradient tape takes for another.
    pub(crate) fn alias(&self) -> Self {
        let mut alias = self.clone();
        alias.id = unique_id();
        alias
    }

    /// The entry that holds the values. Inside a trace they must be computed first.
    #[inline]
    pub(crate) fn key(&self) -> Result<Key> {
        match self.content {
            Content::Stored(key) => Ok(key),
            _ => Err(self.why_not_stored()),
        }
    }

    #[cold]
    fn why_not_stored(&self) -> Error {
        self.check().err().unwrap_or(Error::EscapedTrace)
    }

    /// What tells its entry from every other that is alive.
    pub(crate) fn entry(&self) -> Result<(usize, Key)> {
        Ok((std::ptr::from_ref(self.device.shard()).addr(), self.key()?))
    }

    #[inline]
    pub(crate) fn buffer<'a>(&'a self, lock: &mut ShardLock<'a>) -> Result<Buffer> {
        Ok(lock.of(self.device.shard()).buffer(self.key()?))
    }
}

impl Clone for Tensor {
    fn clone(&self) -> Self {
        if let Content::Stored(key) = self.content {
            self.device.shard().lock().retain(key);
        }
        Self {
            device: self.device.clone(),
            spec: self.spec.clone(),
            content: self.content.clone(),
            id: self.id,
        }
    }
}

impl Drop for Tensor {
    #[inline]
    fn drop(&mut self) {
        if let Content::Stored(key) = self.content {
            self.device.shard().release(key);
        }
    }
}

impl From<Tensor> for Outputs {
    #[inline]
    fn from(tensor: Tensor) -> Self {
        Self::from_buf([tensor])
    }
}
