//! Quadrel's GPU backend.
//!
//! A tensor lives in a texture or a storage buffer, packed (four values to a texel) or unpacked (one). Each
//! program declares the layout that it uses, and one function, `Batch::run`, converts an input only when it is
//! in the other. Results stay as they were produced.

mod adapters;
mod batch;
mod bounds;
mod download;
mod exchange;
mod gpu;
mod layout;
mod listing;
mod lower;
mod narrow;
mod options;
mod pipelines;
mod plan;
mod pool;
mod program;
mod queue;
mod resident;
mod shader;
mod timer;
mod upload;

use std::fmt;
use std::sync::Arc;

use quadrel_graph::passes::{streamline_windows, widen};
use quadrel_graph::{Backend, Buffer, Graph, Op, Plan, Readback, Result, Spec};
pub use wgpu;

pub use crate::gpu::Counters;
use crate::gpu::Gpu;
pub use crate::layout::{Backing, Layout};
use crate::narrow::narrow_factors;
pub use crate::options::{Options, Packing, Tuning};
use crate::plan::GpuPlan;
use crate::resident::Resident;

/// The wgpu backend. Clones refer to the same one, so keep one to read its [`counters`](Self::counters).
#[derive(Clone)]
pub struct Wgpu(Arc<Gpu>);

impl Wgpu {
    /// What it has done so far, and what it holds.
    pub fn counters(&self) -> Counters {
        self.0.counters()
    }

    /// The adapter that it runs on.
    pub fn adapter_info(&self) -> wgpu::AdapterInfo {
        self.0.device.adapter_info()
    }
}

impl fmt::Display for Wgpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let info = self.adapter_info();
        let kind = if Self::is_hardware(&info) { "" } else { ", a software adapter" };
        write!(f, "{} ({:?}{kind})", info.name, info.backend)
    }
}

impl Backend for Wgpu {
    fn upload(&self, spec: &Spec, bytes: &[u8]) -> Result<Buffer> {
        self.0.upload(spec, bytes).map(Buffer::new)
    }

    fn download(&self, buffer: &Buffer, read: &mut dyn FnMut(&[u8])) -> Result<()> {
        let resident = Resident::of(buffer)?;
        read(&layout::as_bytes(&self.0.download(resident)?, resident.form.dtype));
        Ok(())
    }

    fn download_async(&self, buffer: &Buffer) -> Readback {
        let started =
            Resident::of(buffer).map(|resident| (self.0.download_async(resident), resident.form.dtype));
        Box::pin(async {
            let (words, dtype) = started?;
            Ok(layout::as_bytes(&words.await?, dtype).into_owned())
        })
    }

    fn pooled_bytes(&self) -> usize {
        self.counters().pooled_bytes
    }

    fn trim(&self) {
        // What waits to be submitted holds its images. A failure stays with the device, for the next call to report.
        _ = self.0.flush(&mut self.0.turn.lock());
        self.0.pool.trim();
    }

    fn has_kernel(&self, op: &Op, inputs: &[&Spec]) -> bool {
        lower::has_kernel(op, inputs)
    }

    fn prepare(&self, graph: Graph) -> Result<Graph> {
        narrow_factors(&streamline_windows(&*widen(&graph)?)?)
    }

    fn compile(&self, graph: &Graph) -> Result<Arc<dyn Plan>> {
        Ok(Arc::new(GpuPlan {
            recipe: lower::lower(graph, &self.0.target)?,
            gpu: Arc::clone(&self.0),
            listing: Default::default(),
        }))
    }
}
