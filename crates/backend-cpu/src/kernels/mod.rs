//! The kernels other than chains and matrix products. Each function here lowers one node to steps.

mod copy;
mod cumsum;
mod folds;
mod index;
mod reduce;
mod row_sums;
mod runs;
mod shares;
mod softmax;
mod top_k;

pub use self::copy::{concat, materialize, paste, spread, transposes};
pub use self::cumsum::cumsum;
pub use self::index::{gather, scatter};
pub use self::reduce::{Input, fold, reduce};
pub use self::row_sums::{fuse_row_sums, row_sums};
pub use self::runs::{Runs, copy_run};
pub use self::shares::Shares;
pub use self::softmax::softmax;
pub use self::top_k::top_k;
