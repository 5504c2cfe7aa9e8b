//! Trace once, replay.
//!
//! A [`recorder`] turns one call of a function into a graph, a [`program`] is that graph compiled and bound
//! to its variables, and a [`Replayer`] decides for each call whether a program can stand in for the function.

mod function;
mod prelude;
mod program;
mod recorder;
mod recording;
mod replayer;
mod revision;

use std::fmt;

pub use self::function::{Traced, traced};
pub(crate) use self::recorder::{apply, assign, compute, is_active, read};
pub use self::recorder::{infer_largest_value, infer_specs, is_inferring, untraced};
pub use self::replayer::Replayer;
pub use self::revision::Revision;

/// Why a function is no longer traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fallback {
    Requested,
    ReadsValue,
    ReadsHostState,
    SeveralDevices,
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Requested => "`run_eagerly(true)` asked for it",
            Self::ReadsValue => "it reads a tensor's values, so it may branch on them",
            Self::ReadsHostState => {
                "two calls with like inputs did different things, so it depends on host state"
            }
            Self::SeveralDevices => "it uses more than one device",
        })
    }
}
