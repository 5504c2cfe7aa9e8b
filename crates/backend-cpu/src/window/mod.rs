//! Kernels that move a window over each channel on its own, so that channels fill the lanes.

mod depthwise;
mod pool;
mod slide;
mod walk;

pub use self::depthwise::{depthwise, depthwise_gradient};
pub use self::pool::{max_pool, unpool};
