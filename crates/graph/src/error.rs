use std::fmt::Display;
use std::io;
use std::path::Path;

use crate::Shape;

/// The result of anything in Quadrel that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Everything that can go wrong. Each message names the place, the values and, where known, the way out.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message documents its variant and fields")]
pub enum Error {
    #[error("{op}: {problem}")]
    InvalidOp { op: String, problem: String },

    #[error("`{argument}`: wanted {wanted}, got {got}")]
    InvalidArgument { argument: String, wanted: String, got: String },

    #[error("index {index} is out of range for an axis of length {len}")]
    IndexOutOfRange { index: i32, len: usize },

    #[error("out of memory: could not allocate {requested} bytes")]
    OutOfMemory { requested: usize },

    #[error(
        "out of memory: {requested} more bytes beside the {live} in use would pass the budget of {budget}"
    )]
    OverBudget { requested: usize, live: usize, budget: usize },

    #[error("this needs {needed}, but the device's `{limit}` is {allowed}")]
    DeviceLimit { limit: &'static str, needed: u64, allowed: u64 },

    #[error("no device: {reason}")]
    NoDevice { reason: String },

    #[error("the device refused the work, and none of it was done: {reason}")]
    DeviceFailed { reason: String },

    #[error("the device was lost, and its tensors with it; open a new one")]
    DeviceLost,

    #[error("the tensors are on different devices; move one with `to_device`")]
    DeviceMismatch,

    #[error(
        "source {index} reaches the loss only through `{op}`, which has no gradient; give it one with \
         `custom_gradient`, or cut it off with `stop_gradient`"
    )]
    NoGradient { index: usize, op: String },

    #[error(
        "a tensor made inside a traced function was used outside it; return it from the function, or \
         assign it to a variable"
    )]
    EscapedTrace,

    #[error(
        "weight `{weight}` has shape {built}, but this input needs {needed}; use a separate layer for \
         inputs of another width"
    )]
    WeightMismatch { weight: String, built: Shape, needed: Shape },

    #[error("cannot call `{call}`: `{name}` has been disposed")]
    Disposed { name: String, call: &'static str },

    #[error("model `{name}` is not compiled; call `compile` with an optimizer and a loss first")]
    NotCompiled { name: String },

    #[error("{path}: {problem}")]
    File { path: String, problem: String },

    #[error("a data loader panicked: {message}")]
    LoaderPanicked { message: String },

    #[error("{message}")]
    Other { message: String },

    #[error("layer `{path}`: {error}")]
    InLayer { path: String, error: Box<Error> },
}

impl Error {
    /// An [`Error::InvalidOp`].
    pub fn op(op: impl Display, problem: impl Display) -> Self {
        Self::InvalidOp { op: op.to_string(), problem: problem.to_string() }
    }

    /// An [`Error::InvalidArgument`].
    pub fn argument(argument: impl Display, wanted: impl Display, got: impl Display) -> Self {
        Self::InvalidArgument {
            argument: argument.to_string(),
            wanted: wanted.to_string(),
            got: got.to_string(),
        }
    }

    /// An [`Error::File`].
    pub fn file(path: &Path, problem: impl Display) -> Self {
        Self::File { path: path.display().to_string(), problem: problem.to_string() }
    }

    /// An [`Error::Other`], for a failure in code of your own, such as a loader or a callback.
    pub fn other(message: impl Display) -> Self {
        Self::Other { message: message.to_string() }
    }

    /// Puts `layer` at the front of the error's path.
    pub fn in_layer(self, layer: &str) -> Self {
        match self {
            Self::InLayer { path, error } => Self::InLayer { path: format!("{layer}/{path}"), error },
            // It names its layer already, and callers match on it.
            Self::Disposed { .. } => self,
            error => Self::InLayer { path: layer.to_owned(), error: Box::new(error) },
        }
    }

    /// The error without its layer path.
    pub fn cause(&self) -> &Self {
        match self {
            Self::InLayer { error, .. } => error,
            error => error,
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::other(error)
    }
}
