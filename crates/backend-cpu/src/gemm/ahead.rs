//! Memory that a strip brings into L2 for later, a few lines at a time between its multiplications. Asked for all at once,
//! it would fill the queue of outstanding misses and hold the multiplications up.

use std::ptr;

use crate::simd::{MAX_LANES, MAX_VECTORS, MAX_WIDTH, prefetch, prefetch_to_write};

/// Lines arrive no faster than this.
const MIN_INTERVAL: usize = 16;

/// Evenly spaced runs of elements. They need not be in bounds.
#[derive(Clone, Copy)]
pub struct Area {
    start: *const f32,
    stride: usize,
    runs: usize,
    /// Those of each run, of [`MAX_WIDTH`] elements each.
    fetches: usize,
    /// What lies past it may be another thread's, and is not fetched.
    last: *const f32,
    is_written: bool,
}

impl Area {
    pub const NONE: Self =
        Self { start: ptr::null(), stride: 0, runs: 0, fetches: 0, last: ptr::null(), is_written: false };

    #[inline(always)]
    pub fn new(start: *const f32, stride: usize, [runs, len]: [usize; 2]) -> Self {
        let last = start.wrapping_add(runs * stride + len).wrapping_sub(stride + 1);
        let (stride, runs, len) = if stride == len {
            (MAX_WIDTH, (runs * len).div_ceil(MAX_WIDTH), 1)
        } else {
            (stride, runs, len)
        };
        Self { start, stride, runs, fetches: len.div_ceil(MAX_WIDTH), last, is_written: false }
    }

    #[inline(always)]
    pub fn dense(start: *const f32, len: usize) -> Self {
        Self::new(start, len, [1, len])
    }

    /// If it is to be written, fetching it also takes it from the other cores' caches.
    #[inline(always)]
    pub fn written(self, is_written: bool) -> Self {
        Self { is_written, ..self }
    }

    /// All at once, for a small one.
    #[inline(always)]
    pub fn fetch(&self) {
        let mut fetcher = Fetcher { current: *self, done: 0, rest: &[], interval: 0, progress: 0 };
        (0..self.runs * self.fetches).for_each(|_| fetcher.fetch());
    }

    /// One of `count` nearly equal parts.
    #[inline(always)]
    pub fn part(self, index: usize, count: usize) -> Self {
        let [first, end] = [index, index + 1].map(|index| index * self.runs / count);
        Self { start: self.start.wrapping_add(first * self.stride), runs: end - first, ..self }
    }
}

/// Goes through some areas in the course of some work, which is counted in rows times depth.
pub struct Fetcher<'a> {
    current: Area,
    /// The fetches that have been made of its first run.
    done: usize,
    rest: &'a [Area],
    /// The work from one fetch to the next, and how much has been done since the last was due.
    interval: usize,
    progress: usize,
}

impl<'a> Fetcher<'a> {
    /// `None` if the areas are empty.
    #[inline(always)]
    pub fn new(areas: &'a [Area], work: usize) -> Option<Self> {
        let fetches: usize = areas.iter().map(|area| area.runs * area.fetches).sum();
        let interval = work.checked_div(fetches)?.max(MIN_INTERVAL);
        Some(Self { current: Area::NONE, done: 0, rest: areas, interval, progress: interval })
    }

    /// The most steps of depth that this many rows should take before they [`advance`](Self::advance).
    #[inline(always)]
    pub fn steps(&self, rows: usize) -> usize {
        self.interval / rows
    }

    #[inline(always)]
    pub fn advance(&mut self, work: usize) {
        self.progress += work;
        if self.progress >= self.interval {
            self.progress -= self.interval;
            self.fetch();
        }
    }

    /// The same, for work that may be longer than the interval.
    #[inline(always)]
    pub fn catch_up(&mut self, work: usize) {
        self.progress += work;
        while self.progress >= self.interval {
            self.advance(0);
        }
    }

    #[inline(always)]
    fn fetch(&mut self) {
        while self.current.runs == 0 {
            let Some((&next, rest)) = self.rest.split_first() else { return };
            (self.current, self.rest) = (next, rest);
        }
        let Area { start, stride, runs, fetches, last, is_written } = &mut self.current;
        for line in 0..MAX_VECTORS {
            let line = start.wrapping_add(self.done * MAX_WIDTH + line * MAX_LANES).min(*last);
            if *is_written { prefetch_to_write(line) } else { prefetch(line) }
        }
        self.done += 1;
        if self.done >= *fetches {
            (*start, *runs, self.done) = (start.wrapping_add(*stride), *runs - 1, 0);
        }
    }
}
