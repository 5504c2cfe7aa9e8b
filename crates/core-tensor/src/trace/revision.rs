use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::recorder;

/// Ties traces to host state that seldom changes, such as a model's list of layers or a frozen flag.
///
/// Call [`observe`](Self::observe) before reading the state and [`bump`](Self::bump) after changing it. Any
/// traced function that read it is then traced again. Dropping a revision bumps it.
#[derive(Debug, Default)]
pub struct Revision(Arc<AtomicU64>);

/// A revision as a trace found it.
pub struct Observed(Arc<AtomicU64>, u64);

impl Revision {
    /// Makes the active trace, if there is one, depend on this revision.
    pub fn observe(&self) {
        if recorder::is_active() {
            recorder::observe(Observed(Arc::clone(&self.0), self.0.load(Ordering::Acquire)));
        }
    }

    /// Makes every trace that observed this revision stale.
    pub fn bump(&self) {
        self.0.fetch_add(1, Ordering::Release);
    }
}

impl Drop for Revision {
    fn drop(&mut self) {
        self.bump();
    }
}

impl Observed {
    #[inline]
    pub fn is_current(&self) -> bool {
        self.0.load(Ordering::Acquire) == self.1
    }
}
