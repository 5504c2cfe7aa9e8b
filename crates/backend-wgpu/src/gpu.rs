//! A device, its queue, and the turning of wgpu's faults into errors.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use quadrel_graph::{Error, Result};
use wgpu::{ErrorFilter, PollType, SubmissionIndex};

use crate::options::Target;
use crate::pipelines::Pipelines;
use crate::pool::Pool;
use crate::queue::Queue;
use crate::{Options, Tuning, Wgpu};

/// What a [`Wgpu`](crate::Wgpu) has done so far, and what it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Programs run, packs and unpacks included.
    pub dispatches: usize,
    /// Submissions to the queue: one for each step, readback or large op. Small ops share them.
    pub submits: usize,
    /// Conversions to the packed layout.
    pub packs: usize,
    /// Conversions to the unpacked layout.
    pub unpacks: usize,
    /// Copies from the device to the host.
    pub readbacks: usize,
    /// Shaders compiled.
    pub compilations: usize,
    /// Textures and buffers created for tensors and readbacks, because the pool had none that fit.
    pub allocations: usize,
    /// The size of the textures and buffers in use, padding included.
    pub live_bytes: usize,
    /// The size of those that wait in the pool.
    pub pooled_bytes: usize,
}

pub(crate) struct Gpu {
    pub device: wgpu::Device,
    pub target: Target,
    pub pool: Arc<Pool>,
    /// Held through a batch, whose temporaries return to the pool before the dispatches that use them are submitted.
    pub turn: Mutex<Turn>,
    /// Something that happened outside any call, and after which nothing can be trusted.
    fault: Arc<OnceLock<Error>>,
    /// The queue, for empty submissions, which only a lost device refuses.
    probe: wgpu::Queue,
}

pub(crate) struct Turn {
    pub queue: Queue,
    pub pipelines: Pipelines,
    pub counters: Counters,
}

impl Gpu {
    pub fn new(device: wgpu::Device, queue: wgpu::Queue, options: Options) -> Result<Self> {
        if options.timed && !device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            let reason = format!(
                "{} was opened without timestamp queries, which timing needs",
                device.adapter_info().name
            );
            return Err(Error::NoDevice { reason });
        }
        let kind =
            if Wgpu::is_hardware(&device.adapter_info()) { Tuning::Hardware } else { Tuning::Software };
        let (pipelines, counters) = Default::default();
        Ok(Self {
            target: Target::new(options, &device.limits(), kind)?,
            device,
            probe: queue.clone(),
            pool: Arc::default(),
            turn: Mutex::new(Turn { queue: Queue::new(queue), pipelines, counters }),
            fault: Arc::default(),
        })
    }

    /// A backstop for what no error scope catches, which wgpu would turn into a panic.
    pub fn watch_for_faults(&self) {
        let [lost, uncaptured] = [(); 2].map(|()| Arc::clone(&self.fault));
        self.device.set_device_lost_callback(move |_, _| _ = lost.set(Error::DeviceLost));
        self.device.on_uncaptured_error(Arc::new(move |error| _ = uncaptured.set(translated(error, 0))));
    }

    pub fn counters(&self) -> Counters {
        let (counters, pool) = (self.turn.lock().counters, self.pool.totals());
        Counters {
            allocations: pool.allocations,
            live_bytes: pool.live_bytes,
            pooled_bytes: pool.pooled_bytes,
            ..counters
        }
    }

    /// Makes every later call fail.
    pub fn fail(&self, error: &Error) {
        _ = self.fault.set(error.clone());
    }

    pub fn check(&self) -> Result<()> {
        self.fault.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    /// Runs wgpu calls, and returns the error that they raised, if any. `bytes` is what they allocate.
    pub fn scoped<T>(&self, bytes: usize, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        let filters = [ErrorFilter::Internal, ErrorFilter::Validation, ErrorFilter::OutOfMemory];
        let [internal, validation, memory] = filters.map(|filter| self.device.push_error_scope(filter));
        let result = calls();
        // A lack of memory comes first, because it causes the others.
        let raised = [memory, validation, internal].map(|scope| pollster::block_on(scope.pop()));
        let result = match (raised.into_iter().flatten().next(), result) {
            (_, Err(error @ (Error::OutOfMemory { .. } | Error::OverBudget { .. }))) => Err(error),
            // A lost device says nothing, but hands out invalid resources, whose use is what raises the error.
            (Some(wgpu::Error::Validation { .. }), _) if self.probe.submit(None).is_none() => {
                Err(Error::DeviceLost)
            }
            (Some(error), _) => Err(translated(error, bytes)),
            (None, result) => result,
        };
        if let Err(lost @ Error::DeviceLost) = &result {
            self.fail(lost);
        }
        result
    }

    /// Call it inside [`scoped`](Self::scoped).
    pub fn buffer(&self, bytes: usize, usage: wgpu::BufferUsages) -> wgpu::Buffer {
        let size = bytes as u64;
        self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size,
            usage,
            mapped_at_creation: false,
        })
    }
}

/// Blocks until a submission, or else all of them, is done.
pub(crate) fn wait(device: &wgpu::Device, submission: Option<SubmissionIndex>) -> Result<()> {
    let polled = device.poll(PollType::Wait { submission_index: submission, timeout: None });
    polled.map(drop).map_err(|error| Error::DeviceFailed { reason: error.to_string() })
}

fn translated(error: wgpu::Error, requested: usize) -> Error {
    match error {
        wgpu::Error::OutOfMemory { .. } => Error::OutOfMemory { requested },
        wgpu::Error::Validation { description, .. } | wgpu::Error::Internal { description, .. } => {
            Error::DeviceFailed { reason: description }
        }
    }
}
