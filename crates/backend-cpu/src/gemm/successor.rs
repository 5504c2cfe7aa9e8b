//! The weights that the next product starts with. A product fetches each panel while it works on the one before, which
//! leaves its first to the product before it.

use std::sync::{Arc, OnceLock};

use super::ahead::Area;
use crate::plan::{Frame, Place};

/// Empty until a later product with packed weights is lowered.
#[derive(Clone, Default)]
pub struct Successor(Arc<OnceLock<FirstPanels>>);

pub struct FirstPanels {
    pub weights: Place,
    /// Where each thread's starts.
    pub starts: Vec<usize>,
    pub len: usize,
}

impl Successor {
    /// Tells those who hold this what follows them, and starts anew.
    pub fn announce(&mut self, panels: FirstPanels) {
        std::mem::take(self).0.get_or_init(|| panels);
    }

    /// That of the thread that owns this task, of so many.
    #[inline]
    pub fn area(&self, frame: Frame<'_>, task: usize, tasks: usize) -> Area {
        self.0.get().map_or(Area::NONE, |FirstPanels { weights, starts, len }| {
            Area::dense(frame.at::<f32>(*weights).wrapping_add(starts[task * starts.len() / tasks]), *len)
        })
    }
}
