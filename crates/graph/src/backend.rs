use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::{fmt, future};

use crate::{Error, Graph, Op, Result, Spec};

/// A buffer's row-major elements, once they have arrived.
pub type Readback = Pin<Box<dyn Future<Output = Result<Vec<u8>>> + Send>>;

/// Hardware that stores tensors and runs graphs. `Display` describes it to a person.
pub trait Backend: fmt::Display + Any + Send + Sync {
    /// Copies row-major elements to the device.
    fn upload(&self, spec: &Spec, bytes: &[u8]) -> Result<Buffer>;

    /// Shows `read` a buffer's row-major elements, aligned for their type.
    fn download(&self, buffer: &Buffer, read: &mut dyn FnMut(&[u8])) -> Result<()>;

    /// Like [`download`](Self::download), without blocking while the device works.
    fn download_async(&self, buffer: &Buffer) -> Readback {
        let mut copy = Vec::new();
        Box::pin(future::ready(self.download(buffer, &mut |bytes| copy = bytes.to_vec()).map(|()| copy)))
    }

    /// Whether plans finish before they return and a download copies nothing, so that reading a result at once is free.
    fn is_host(&self) -> bool {
        false
    }

    /// Working memory for the plans that ask for it, which cannot be downloaded.
    fn arena(&self, _bytes: usize) -> Result<Buffer> {
        Err(Error::op("arena", format_args!("{self} has none")))
    }

    /// The bytes that it keeps for reuse.
    fn pooled_bytes(&self) -> usize {
        0
    }

    /// Frees them.
    fn trim(&self) {}

    /// A hint that this buffer is a weight or the like, whose memory is not worth keeping for reuse once it is dropped.
    fn forgo_reuse(&self, _buffer: &Buffer) {}

    /// Whether it runs this [`Op::Attention`] or [`Op::Recurrent`], and its gradients, on inputs of these specs. If
    /// not, it gets the formula that defines the operation.
    fn has_kernel(&self, _op: &Op, _inputs: &[&Spec]) -> bool {
        false
    }

    /// Adds the layout changes that pay off when a graph runs many times. It is called before the prelude is
    /// split off, so those that depend only on weights run once.
    fn prepare(&self, graph: Graph) -> Result<Graph> {
        Ok(graph)
    }

    /// Turns a graph into something that runs.
    fn compile(&self, graph: &Graph) -> Result<Arc<dyn Plan>>;
}

/// A compiled graph. `Display` lists its kernels, one to a line.
pub trait Plan: fmt::Display + Send + Sync {
    /// The size of the arena that [`run`](Self::run) needs, which may be zero.
    fn arena_bytes(&self) -> usize;

    /// Runs the graph and appends its outputs, which never alias anything else.
    ///
    /// An updated input holds its new value afterwards: in a new buffer, or in place if the buffer was unique.
    /// After an error every input still holds its old value.
    fn run(&self, inputs: &mut [Buffer], arena: Option<&mut Buffer>, outputs: &mut Vec<Buffer>)
    -> Result<()>;
}

/// Shared memory on a device. Only the backend that made it knows what is inside.
#[derive(Clone)]
pub struct Buffer(Arc<dyn Any + Send + Sync>);

impl Buffer {
    /// Wraps a backend's storage.
    #[inline]
    pub fn new(storage: impl Any + Send + Sync) -> Self {
        Self(Arc::new(storage))
    }

    /// The storage, if it is a `T`.
    #[inline]
    pub fn storage<T: Any>(&self) -> Option<&T> {
        self.0.downcast_ref()
    }

    /// Whether this is the only handle, so that its storage may be written.
    #[inline]
    pub fn is_unique(&mut self) -> bool {
        // No `Weak` is ever made, so this needs none of `Arc::get_mut`'s locking.
        let unique = Arc::strong_count(&self.0) == 1;
        fence(Ordering::Acquire);
        unique
    }
}
