//! A device, its queue, and the turning of wgpu's faults into errors.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use quadrel_graph::{Error, Result};
use wgpu::{ErrorFilter, PollType, SubmissionIndex};

use crate::options::Target;
use crate::pipelines::Pipelines;
use crate::pool::Pool;
use crate::{Options, Wgpu};

/// How far the host may run ahead of the device. Each pending submission holds memory.
const MAX_IN_FLIGHT: usize = 32;

/// What a [`Wgpu`](crate::Wgpu) has done so far, and what it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Programs run, packs and unpacks included.
    pub dispatches: usize,
    /// Submissions to the queue: one for each eager op, replayed step or readback.
    pub submits: usize,
    /// Conversions to the packed layout.
    pub packs: usize,
    /// Conversions to the unpacked layout.
    pub unpacks: usize,
    /// Copies from the device to the host.
    pub readbacks: usize,
    /// Shaders compiled.
    pub compilations: usize,
    /// Textures and buffers created for tensors, because the pool had none that fit.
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
    /// Held from the first command of a batch to its submission. A write to a pooled texture would otherwise
    /// overtake a recorded pass that still reads it.
    pub turn: Mutex<Turn>,
    /// Something that happened outside any call, and after which nothing can be trusted.
    fault: Arc<OnceLock<Error>>,
    /// The queue, for empty submissions, which only a lost device refuses.
    probe: wgpu::Queue,
}

pub(crate) struct Turn {
    pub queue: wgpu::Queue,
    pub pipelines: Pipelines,
    pub parameter_buffers: Vec<wgpu::Buffer>,
    pub counters: Counters,
    /// Uploaded since the last submission, and so still in wgpu's staging memory.
    pub staged_bytes: usize,
    in_flight: VecDeque<SubmissionIndex>,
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
        let (pipelines, parameter_buffers, counters, staged_bytes, in_flight) = Default::default();
        Ok(Self {
            target: Target::new(options, &device.limits(), !Wgpu::is_hardware(&device.adapter_info()))?,
            device,
            probe: queue.clone(),
            pool: Arc::default(),
            turn: Mutex::new(Turn { queue, pipelines, parameter_buffers, counters, staged_bytes, in_flight }),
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

    /// Runs wgpu calls, and returns the error that they raised, if any. `bytes` is what they allocate.
    pub fn scoped<T>(&self, bytes: usize, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.fault.get().map_or(Ok(()), |fault| Err(fault.clone()))?;
        let filters = [ErrorFilter::Internal, ErrorFilter::Validation, ErrorFilter::OutOfMemory];
        let [internal, validation, memory] = filters.map(|filter| self.device.push_error_scope(filter));
        let result = calls();
        // A lack of memory comes first, because it causes the others.
        let raised = [memory, validation, internal].map(|scope| pollster::block_on(scope.pop()));
        match (raised.into_iter().flatten().next(), result) {
            (_, Err(error @ (Error::OutOfMemory { .. } | Error::OverBudget { .. }))) => Err(error),
            // A lost device says nothing, but hands out invalid resources, whose use is what raises the error.
            (Some(wgpu::Error::Validation { .. }), _) if self.probe.submit(None).is_none() => {
                Err(Error::DeviceLost)
            }
            (Some(error), _) => Err(translated(error, bytes)),
            (None, result) => result,
        }
    }

    /// Call it inside [`scoped`](Self::scoped), which knows better why a submission failed.
    pub fn submit(&self, turn: &mut Turn, commands: Option<wgpu::CommandBuffer>) -> Result<SubmissionIndex> {
        turn.counters.submits += 1;
        turn.staged_bytes = 0;
        let submission = turn.queue.submit(commands).ok_or(Error::DeviceLost)?;
        turn.in_flight.push_back(submission.clone());
        if turn.in_flight.len() > MAX_IN_FLIGHT {
            wait(&self.device, turn.in_flight.drain(..MAX_IN_FLIGHT / 2).next_back())?;
        }
        Ok(submission)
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
