//! Times each dispatch of a batch on the device's own clock.

use std::time::Duration;

use quadrel_graph::{Error, Result, pieces};
use wgpu::{BufferUsages, QUERY_SET_MAX_QUERIES};

use crate::gpu::{Gpu, wait};

const SET: usize = QUERY_SET_MAX_QUERIES as usize;
const STAMP_BYTES: usize = size_of::<u64>();

/// Two timestamps for each pass, which is the least that every device with timestamps can time.
#[derive(Default)]
pub struct Timer {
    sets: Vec<wgpu::QuerySet>,
    stamps: usize,
}

impl Timer {
    /// What the next pass writes.
    pub fn next_pass(&mut self, device: &wgpu::Device) -> wgpu::ComputePassTimestampWrites<'_> {
        let (set, first) = (self.stamps / SET, (self.stamps % SET) as u32);
        if set == self.sets.len() {
            let descriptor =
                wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: SET as u32 };
            self.sets.push(device.create_query_set(&descriptor));
        }
        self.stamps += 2;
        wgpu::ComputePassTimestampWrites {
            query_set: &self.sets[set],
            beginning_of_pass_write_index: Some(first),
            end_of_pass_write_index: Some(first + 1),
        }
    }

    /// Copies the timestamps to a buffer that the host can [`read`], unless there are none.
    pub fn finish(self, gpu: &Gpu, encoder: &mut wgpu::CommandEncoder) -> Option<wgpu::Buffer> {
        let size = Some(self.stamps * STAMP_BYTES).filter(|&size| size > 0)?;
        let usages = [
            BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC,
            BufferUsages::MAP_READ | BufferUsages::COPY_DST,
        ];
        let [resolved, readable] = usages.map(|usage| gpu.buffer(size, usage));
        for (set, stamps) in self.sets.iter().zip(pieces(0..self.stamps, SET)) {
            encoder.resolve_query_set(
                set,
                0..stamps.len() as u32,
                &resolved,
                (stamps.start * STAMP_BYTES) as u64,
            );
        }
        encoder.copy_buffer_to_buffer(&resolved, 0, &readable, 0, size as u64);
        Some(readable)
    }
}

/// Each pass's time, once the batch has been submitted.
pub fn read(device: &wgpu::Device, queue: &wgpu::Queue, stamps: &wgpu::Buffer) -> Result<Vec<Duration>> {
    stamps.map_async(wgpu::MapMode::Read, .., drop);
    wait(device, None)?;
    let view = stamps.get_mapped_range(..).map_err(|_| Error::DeviceLost)?;
    let seconds = |pair: &[u8]| {
        let [start, end]: [u64; 2] = bytemuck::pod_read_unaligned(pair);
        end.saturating_sub(start) as f64 * f64::from(queue.get_timestamp_period()) * 1e-9
    };
    Ok(view.chunks_exact(2 * STAMP_BYTES).map(seconds).map(Duration::from_secs_f64).collect())
}
