//! The callbacks that write files.

mod backup;
mod checkpoint;
mod template;

pub use self::backup::BackupAndRestore;
pub use self::checkpoint::ModelCheckpoint;

use quadrel_core_tensor::Result;
use quadrel_train::in_range;

/// Counts steps across epochs, and says whether this one completes `save_freq` of them.
fn is_due(steps: &mut usize, save_freq: Option<usize>) -> bool {
    *steps += 1;
    save_freq.is_some_and(|freq| steps.is_multiple_of(freq))
}

fn validate(save_freq: Option<usize>) -> Result<()> {
    in_range("save_freq", save_freq.unwrap_or(1), 1..)
}
