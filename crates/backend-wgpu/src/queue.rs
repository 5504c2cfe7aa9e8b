//! Dispatches wait here to be submitted together, since a submission costs the host as much as dozens of them.

use std::collections::VecDeque;
use std::mem;

use quadrel_graph::{Error, Result};
use wgpu::{BufferUsages, CommandEncoder, SubmissionIndex};

use crate::gpu::{Gpu, Turn, wait};
use crate::timer::Timer;

/// How far the host may run ahead of the device. Each pending submission holds memory.
const MAX_IN_FLIGHT: usize = 32;
const MAX_WAITING: usize = 256;
const PARAMETER_BUFFER_WORDS: usize = 16 << 10;

pub struct Dispatch {
    pub pipeline: wgpu::ComputePipeline,
    pub group: wgpu::BindGroup,
    /// Of its parameters, in their buffer.
    pub offset: u32,
    pub grid: [u32; 3],
}

pub struct Queue {
    pub inner: wgpu::Queue,
    pub waiting: Vec<Dispatch>,
    /// Theirs, in all.
    pub invocations: usize,
    /// Whether a result of one of them has been handed out.
    pub promised: bool,
    /// Each buffer with what goes into it, of which the first `filled` are full.
    parameters: Vec<(wgpu::Buffer, Vec<u32>)>,
    filled: usize,
    /// Uploaded since the last submission, and so still in wgpu's staging memory.
    pub staged_bytes: usize,
    in_flight: VecDeque<SubmissionIndex>,
}

impl Queue {
    pub fn new(inner: wgpu::Queue) -> Self {
        let (waiting, invocations, promised, parameters, filled, staged_bytes, in_flight) =
            Default::default();
        Self { inner, waiting, invocations, promised, parameters, filled, staged_bytes, in_flight }
    }

    pub fn parameter_buffer(&self, index: usize) -> &wgpu::Buffer {
        &self.parameters[index].0
    }

    fn encode(&mut self, device: &wgpu::Device, encoder: &mut CommandEncoder, mut timer: Option<&mut Timer>) {
        for (buffer, words) in self.parameters.iter_mut().filter(|(_, words)| !words.is_empty()) {
            self.inner.write_buffer(buffer, 0, bytemuck::cast_slice(words));
            words.clear();
        }
        // Only a whole pass can be timed.
        for dispatches in self.waiting.chunks(if timer.is_some() { 1 } else { usize::MAX }) {
            let timestamp_writes = timer.as_mut().map(|timer| timer.next_pass(device));
            let mut pass =
                encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
            for &Dispatch { ref pipeline, ref group, offset, grid: [x, y, z] } in dispatches {
                pass.set_pipeline(pipeline);
                pass.set_bind_group(0, group, &[offset]);
                pass.dispatch_workgroups(x, y, z);
            }
        }
    }
}

impl Gpu {
    /// Which parameter buffer the words go to, and where.
    pub fn store_parameters(&self, queue: &mut Queue, words: &[u32]) -> Result<(usize, u32)> {
        let overflows = |(_, stored): &(_, Vec<u32>)| stored.len() + words.len() > PARAMETER_BUFFER_WORDS;
        queue.filled += usize::from(queue.parameters.get(queue.filled).is_some_and(overflows));
        if queue.filled == queue.parameters.len() {
            let (size, usage) = (4 * PARAMETER_BUFFER_WORDS, BufferUsages::UNIFORM | BufferUsages::COPY_DST);
            queue.parameters.push((self.scoped(size, || Ok(self.buffer(size, usage)))?, Vec::new()));
        }
        let (stored, alignment) =
            (&mut queue.parameters[queue.filled].1, self.target.limits.min_uniform_buffer_offset_alignment);
        let offset = size_of_val(&stored[..]);
        stored.extend(words);
        stored.resize(stored.len().next_multiple_of(alignment as usize / 4), 0);
        Ok((queue.filled, offset as u32))
    }

    /// Whether what waits is enough for the device to start on.
    pub fn is_due(&self, queue: &Queue) -> bool {
        queue.waiting.len() >= MAX_WAITING || queue.invocations >= 16 * self.target.busy_invocations()
    }

    /// Submits the dispatches that wait, if there are any.
    pub fn flush(&self, turn: &mut Turn) -> Result<()> {
        if turn.queue.waiting.is_empty() { Ok(()) } else { self.submit(turn, None, |_, _| ()).map(drop) }
    }

    /// Submits the dispatches that wait, followed by what `then` encodes.
    pub fn submit<T>(
        &self,
        Turn { queue, counters, .. }: &mut Turn,
        mut timer: Option<Timer>,
        then: impl FnOnce(&mut CommandEncoder, Option<Timer>) -> T,
    ) -> Result<(SubmissionIndex, T)> {
        counters.submits += 1;
        let submitted = self.scoped(0, || {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            queue.encode(&self.device, &mut encoder, timer.as_mut());
            let encoded = then(&mut encoder, timer);
            Ok((queue.inner.submit([encoder.finish()]).ok_or(Error::DeviceLost)?, encoded))
        });
        queue.waiting.clear();
        (queue.invocations, queue.filled, queue.staged_bytes) = (0, 0, 0);
        let promised = mem::take(&mut queue.promised);
        // Otherwise tensors that were never computed could be read.
        let (submission, encoded) = submitted.inspect_err(|error| {
            if promised {
                self.fail(error);
            }
        })?;

        queue.in_flight.push_back(submission.clone());
        if queue.in_flight.len() > MAX_IN_FLIGHT {
            wait(&self.device, queue.in_flight.drain(..MAX_IN_FLIGHT / 2).next_back())?;
        }
        Ok((submission, encoded))
    }
}
