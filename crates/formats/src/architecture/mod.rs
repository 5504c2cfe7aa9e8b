//! A model's layers and wiring, as the `{"class_name": .., "config": ..}` of any dialect.
//!
//! Layers know only Keras 3's spelling. [`upgrade`] and [`tensorflow`] translate older ones into it, and [`downgrade`]
//! translates it into TF.js's.

mod calls;
mod downgrade;
mod graph;
mod masks;
mod nodes;
mod operations;
mod reader;
mod tensorflow;
mod upgrade;
mod wiring;
mod writer;

pub use self::graph::keras_order;
pub use self::reader::read;
pub use self::writer::write;
pub use crate::weights::Outline;

/// The key, beside `class_name`, of what Keras has no place for. Keras passes over it.
const OWN: &str = "quadrel";

/// The version of what is stored under our own names. Later releases read all earlier ones.
pub const FORMAT: u64 = 1;

/// How a class takes its inputs and their masks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Recurrent,
    Attention,
    MultiHead,
    Merge,
    Model,
    Other,
}

impl Family {
    fn of(class: &str) -> Self {
        match class {
            "SimpleRNN" | "LSTM" | "GRU" | "RNN" | "Bidirectional" => Self::Recurrent,
            "ConvLSTM1D" | "ConvLSTM2D" | "ConvLSTM3D" => Self::Recurrent,
            "Attention" | "AdditiveAttention" => Self::Attention,
            "MultiHeadAttention" | "GroupedQueryAttention" => Self::MultiHead,
            "Add" | "Subtract" | "Multiply" | "Average" | "Maximum" | "Minimum" | "Concatenate" => {
                Self::Merge
            }
            "Sequential" | "Functional" | "Model" => Self::Model,
            _ => Self::Other,
        }
    }
}
