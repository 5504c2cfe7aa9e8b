//! Layers that go through a sequence step by step.
//!
//! [`Recurrent`] has the options of a sequence, and hands its [`Steps`] to an [`RNNCell`]. All the built-in cells
//! are one [`BuiltinCell`].

mod bidirectional;
mod builtin_cell;
mod cell;
mod convolution;
mod kinds;
mod layer;
mod options;
mod stacked;
mod steps;
mod time_distributed;

pub use self::bidirectional::{Bidirectional, MergeMode};
pub use self::builtin_cell::BuiltinCell;
pub use self::cell::RNNCell;
pub use self::kinds::{
    ConvLSTM1D, ConvLSTM2D, ConvLSTM3D, GRU, GRUCell, LSTM, LSTMCell, SimpleRNN, SimpleRNNCell,
};
pub use self::layer::{RNN, Recurrent};
pub use self::stacked::StackedRNNCells;
pub use self::steps::Steps;
pub use self::time_distributed::TimeDistributed;
