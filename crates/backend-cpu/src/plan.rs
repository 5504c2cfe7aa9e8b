//! Runs lowered steps over a table of addresses.

use std::cell::Cell;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use quadrel_graph::{Buffer, Error, Plan, Result};

use crate::listing::Listing;
use crate::memory::{Block, CACHE_LINE};
use crate::pool::Pool;
use crate::spares::Spares;

/// An address that is known once a run's buffers are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// Numbers the inputs, then the outputs, then the temporaries.
    pub value: usize,
    /// In bytes.
    pub offset: usize,
}

/// One pass over memory, cut into independent tasks.
pub trait Step: Send + Sync {
    /// How many tasks there are.
    fn tasks(&self) -> usize;

    /// Runs before any task: to check the inputs' values, or to set up what the tasks share.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    unsafe fn prepare(&self, _frame: Frame<'_>) -> Result<()> {
        Ok(())
    }

    /// # Safety
    /// `frame` belongs to the plan that this step was lowered for, the steps before it have run, `prepare` has
    /// passed, and no other thread runs the same task or shares the frame's scratch. A step's places then
    /// hold as many elements as their nodes' specs say, which is what its kernel relies on.
    unsafe fn run(&self, frame: Frame<'_>, task: usize);
}

/// The memory of one run, as one thread sees it.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    values: &'a [*mut u8],
    scratch: *mut u8,
}

// SAFETY: the tasks of a step write disjoint elements, and each thread gets its own scratch.
unsafe impl Sync for Frame<'_> {}

impl<'a> Frame<'a> {
    /// From the address of each of a plan's values, and that of its arena.
    pub fn new(values: &'a [*mut u8], scratch: *mut u8) -> Self {
        Self { values, scratch }
    }

    #[inline(always)]
    pub fn at<T>(self, place: Place) -> *mut T {
        self.values[place.value].wrapping_add(place.offset).cast()
    }

    #[inline(always)]
    pub fn at_or_null<T>(self, place: Option<Place>) -> *mut T {
        place.map_or(std::ptr::null_mut(), |place| self.at(place))
    }

    /// This thread's working memory, from `offset` bytes on.
    #[inline(always)]
    pub fn scratch<T>(self, offset: usize) -> *mut T {
        self.scratch.wrapping_add(offset).cast()
    }

    fn with_scratch_from(self, offset: usize) -> Self {
        Self { scratch: self.scratch(offset), ..self }
    }
}

/// Lays out a step's scratch.
#[derive(Default)]
pub struct Regions {
    pub bytes: usize,
}

impl Regions {
    /// The offset of a new region, which starts a cache line.
    pub fn take(&mut self, bytes: usize) -> usize {
        let start = self.bytes;
        self.bytes = start.saturating_add(bytes).saturating_add(CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
        start
    }
}

/// A count of items, cut into equal ranges.
#[derive(Clone, Copy, Debug)]
pub struct Split {
    pub count: usize,
    pub each: usize,
}

impl Split {
    /// At most `parts` ranges, which start at multiples of `grain`.
    pub fn new(count: usize, parts: usize, grain: usize) -> Self {
        Self { count, each: count.div_ceil(parts).max(1).next_multiple_of(grain) }
    }

    pub fn parts(self) -> usize {
        self.count.div_ceil(self.each)
    }

    #[inline(always)]
    pub fn range(self, part: usize) -> Range<usize> {
        part * self.each..self.count.min((part + 1) * self.each)
    }
}

pub struct ScheduledStep {
    pub step: Box<dyn Step>,
    pub tasks: usize,
    pub parallel: bool,
}

pub struct Input {
    pub bytes: usize,
    pub updated: bool,
}

pub struct CpuPlan {
    pub inputs: Vec<Input>,
    pub output_bytes: Vec<usize>,
    /// Each temporary's offset in the arena.
    pub temporaries: Vec<usize>,
    /// The arena starts with this much for each thread that the plan uses.
    pub scratch_bytes: usize,
    pub arena_bytes: usize,
    pub steps: Vec<ScheduledStep>,
    pub pool: Arc<Pool>,
    pub spares: Arc<Spares>,
    pub listing: Listing,
}

thread_local! {
    /// Kept between runs, so that a run allocates nothing but its outputs.
    static ADDRESSES: Cell<Vec<*mut u8>> = const { Cell::new(Vec::new()) };
}

impl Plan for CpuPlan {
    fn arena_bytes(&self) -> usize {
        self.arena_bytes
    }

    fn run(
        &self,
        inputs: &mut [Buffer],
        arena: Option<&mut Buffer>,
        outputs: &mut Vec<Buffer>,
    ) -> Result<()> {
        let mut values = ADDRESSES.try_with(Cell::take).unwrap_or_default();
        let earlier = outputs.len();
        let result = self.bind(inputs, arena, outputs, &mut values).and_then(|scratch| {
            // SAFETY: `bind` gave every value memory of its size, and made those that are written unique.
            unsafe { self.execute(Frame { values: &values, scratch }) }
        });
        if result.is_err() {
            outputs.truncate(earlier);
        }
        values.clear();
        // It fails only while the thread is ending.
        let _ = ADDRESSES.try_with(|addresses| addresses.set(values));
        result
    }
}

impl CpuPlan {
    /// Fills `values` with every value's address, and returns the arena's.
    #[inline]
    fn bind(
        &self,
        inputs: &mut [Buffer],
        arena: Option<&mut Buffer>,
        outputs: &mut Vec<Buffer>,
        values: &mut Vec<*mut u8>,
    ) -> Result<*mut u8> {
        assert_eq!(inputs.len(), self.inputs.len(), "a plan takes one buffer for each input");
        for (buffer, input) in inputs.iter_mut().zip(&self.inputs) {
            if input.updated && !buffer.is_unique() {
                *buffer = Block::copy_of(Block::of(buffer)?.bytes(), &self.spares, &self.pool)?;
            }
            let block = Block::of(buffer)?;
            assert_eq!(block.len(), input.bytes, "a plan's inputs have the specs it was compiled for");
            values.push(block.start());
        }
        for &bytes in &self.output_bytes {
            // SAFETY: some step writes all of each output, and they are dropped if a step fails.
            let (buffer, start) = unsafe { Block::uninitialized(bytes, &self.spares)? };
            values.push(start);
            outputs.push(buffer);
        }
        let mut start = std::ptr::null_mut();
        if self.arena_bytes > 0 {
            let arena = arena.ok_or_else(|| Error::argument("arena", "a buffer", "none"))?;
            let (unique, block) = (arena.is_unique(), Block::of(arena)?);
            assert!(unique && block.len() >= self.arena_bytes, "the arena is unfit");
            start = block.start();
        }
        values.extend(self.temporaries.iter().map(|&offset| start.wrapping_add(offset)));
        Ok(start)
    }

    /// # Safety
    /// `frame` is like one that [`bind`](Self::bind) makes.
    #[inline]
    pub unsafe fn execute(&self, frame: Frame<'_>) -> Result<()> {
        // SAFETY: the steps run in order.
        let run = |step| unsafe { self.step(step, frame) };
        if !self.listing.is_timed() {
            return self.steps.iter().try_for_each(run);
        }
        let timed = |step| {
            let start = Instant::now();
            run(step).map(|()| start.elapsed())
        };
        self.listing.record(self.steps.iter().map(timed).collect::<Result<_>>()?);
        Ok(())
    }

    /// # Safety
    /// As for [`execute`](Self::execute), and the steps before this one have run.
    #[inline(always)]
    unsafe fn step(
        &self,
        ScheduledStep { step, tasks, parallel }: &ScheduledStep,
        frame: Frame<'_>,
    ) -> Result<()> {
        // SAFETY: each task runs once, and each thread on its own scratch.
        unsafe {
            step.prepare(frame)?;
            if *parallel {
                let run = |task, thread| step.run(frame.with_scratch_from(thread * self.scratch_bytes), task);
                self.pool.run(*tasks, &run);
            } else {
                (0..*tasks).for_each(|task| step.run(frame, task));
            }
        }
        Ok(())
    }
}

impl fmt::Display for CpuPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.listing.fmt(f)
    }
}
