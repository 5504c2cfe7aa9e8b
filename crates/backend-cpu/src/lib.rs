//! Quadrel's CPU backend.
//!
//! A graph is fused and scheduled by the shared passes, then each kernel is lowered to steps over raw memory.
//! Every decision (instruction set, tiling, threads, addresses) is made once, when the plan is compiled.

#![expect(unsafe_code, reason = "kernels work on raw memory, from several threads at once")]

mod arena;
mod chain;
mod conv;
mod gemm;
mod kernels;
mod listing;
mod lockstep;
mod lower;
mod memory;
mod native;
mod pipeline;
mod plan;
mod pool;
mod sequence;
mod simd;
mod spares;
mod window;

use std::borrow::Cow;
use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread::available_parallelism;

use quadrel_graph::passes::{check_scatters_first, rematerialize, streamline_windows, widen};
use quadrel_graph::{Backend, Buffer, Error, Graph, Op, Plan, Result, Source, Spec, Unary};

use crate::memory::Block;
use crate::pool::Pool;
pub use crate::simd::SimdLevel;
use crate::spares::{LARGE_BYTES, Spares};

/// The CPU backend. By default it uses every core and the widest instructions that the processor has.
///
/// Results do not depend on the number of threads. They may differ in rounding between SIMD levels.
pub struct Cpu {
    level: SimdLevel,
    pool: Arc<Pool>,
    spares: Arc<Spares>,
    timed: bool,
}

impl Default for Cpu {
    fn default() -> Self {
        let threads = available_parallelism().map_or(1, NonZeroUsize::get);
        let pool = Arc::new(Pool::new(threads));
        Self { level: SimdLevel::available()[0], pool, spares: Arc::default(), timed: false }
    }
}

/// A clone shares the threads but no memory, so that each device counts its own.
impl Clone for Cpu {
    fn clone(&self) -> Self {
        Self { pool: Arc::clone(&self.pool), spares: Arc::default(), ..*self }
    }
}

impl Cpu {
    /// Uses this many threads, the caller's included.
    pub fn threads(self, threads: usize) -> Result<Self> {
        if !(1..=Pool::MAX_THREADS).contains(&threads) {
            return Err(Error::argument("threads", format_args!("1 to {}", Pool::MAX_THREADS), threads));
        }
        Ok(Self { pool: Arc::new(Pool::new(threads)), ..self })
    }

    /// Whether to time every kernel, for `explain` to show its mean. That adds about 50 ns to each.
    pub fn timed(self, timed: bool) -> Self {
        Self { timed, ..self }
    }

    /// Uses these instructions, which must be among [`SimdLevel::available`].
    pub fn simd(self, level: SimdLevel) -> Result<Self> {
        let available = SimdLevel::available();
        if !available.contains(&level) {
            let wanted = format_args!("a level that this processor has, one of {available:?}");
            return Err(Error::argument("simd", wanted, level));
        }
        Ok(Self { level, ..self })
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let threads = self.pool.threads();
        write!(f, "CPU ({}, {threads} thread{})", self.level, if threads == 1 { "" } else { "s" })
    }
}

impl Backend for Cpu {
    fn upload(&self, _: &Spec, bytes: &[u8]) -> Result<Buffer> {
        Block::copy_of(bytes, &self.spares, &self.pool)
    }

    fn download(&self, buffer: &Buffer, read: &mut dyn FnMut(&[u8])) -> Result<()> {
        read(Block::of(buffer)?.bytes());
        Ok(())
    }

    fn is_host(&self) -> bool {
        true
    }

    fn arena(&self, bytes: usize) -> Result<Buffer> {
        // A new arena means new work, and what the old work left would add to its peak.
        if bytes >= LARGE_BYTES {
            self.spares.trim();
        }
        Block::zeroed(bytes)
    }

    fn pooled_bytes(&self) -> usize {
        self.spares.idle_bytes()
    }

    fn trim(&self) {
        self.spares.trim();
    }

    fn forgo_reuse(&self, buffer: &Buffer) {
        Block::of(buffer).into_iter().for_each(Block::forgo_reuse);
    }

    fn has_kernel(&self, _: &Op, _: &[&Spec]) -> bool {
        true
    }

    fn prepare(&self, graph: Graph) -> Result<Graph> {
        let mut graph = widen(&graph)?;
        if has(&graph, |op| matches!(op, Op::Conv(_) | Op::Unpool(_))) {
            graph = Cow::Owned(conv::rewrite(&streamline_windows(&graph)?, self.level)?);
        }
        if has(&graph, |op| op.factors().is_narrow()) {
            graph = Cow::Owned(gemm::narrow_products(&graph, self.level)?);
        }
        let graph = gemm::pack_weights(&graph, self.level)?;
        if graph.updates().is_empty() { copy_small_weights(&graph) } else { Ok(graph) }
    }

    fn compile(&self, graph: &Graph) -> Result<Arc<dyn Plan>> {
        let mut graph = widen(graph)?;
        if has(&graph, |op| matches!(op, Op::Conv(_) | Op::MaxPool { .. })) {
            graph = Cow::Owned(conv::pool_in_convolutions(&conv::rewrite(&graph, self.level)?)?);
        }
        if has(&graph, |op| op.factors().is_narrow()) {
            graph = Cow::Owned(gemm::narrow_products(&graph, self.level)?);
        }
        if has(&graph, |op| matches!(op, Op::Scatter { .. })) {
            graph = Cow::Owned(check_scatters_first(&kernels::fuse_row_sums(&graph)?)?);
        }
        Ok(Arc::new(lower::lower(&rematerialize(&graph), self)))
    }
}

/// A pass copies the whole graph, even if it finds nothing to do.
fn has(graph: &Graph, wanted: fn(&Op) -> bool) -> bool {
    graph.nodes().iter().any(|node| wanted(&node.op))
}

/// Gives the small weights of a graph that assigns nothing a copy in the prelude, beside the packed ones. A small
/// model then runs without touching any variable, so threads that share it do not contend.
fn copy_small_weights(graph: &Graph) -> Result<Graph> {
    const SMALL_BYTES: usize = 8 << 10;
    graph.rewrite(|copy, _, node| {
        let small = matches!(node.op, Op::Input(Source::Held(_))) && node.spec.bytes() <= SMALL_BYTES;
        let id = copy.keep(node)?;
        if small { copy.add(Op::Unary(Unary::Copy), &[id]) } else { Ok(id) }
    })
}
