//! The built-in cells and their layers, by name.

use quadrel_core_tensor::CellKind;

use super::convolution::Convolution;
use super::layer::LayerCell;
use super::{BuiltinCell, Recurrent};
use crate::Sizes;

/// One step of a [`SimpleRNN`].
pub type SimpleRNNCell = BuiltinCell<Simple>;
/// One step of an [`LSTM`].
pub type LSTMCell = BuiltinCell<Lstm>;
/// One step of a [`GRU`].
pub type GRUCell = BuiltinCell<Gru>;

/// `h = activation(x @ kernel + h @ recurrent_kernel + bias)` at each step of `[batch, steps, features]`.
///
/// [`Recurrent`] describes its inputs and outputs.
pub type SimpleRNN = Recurrent<SimpleRNNCell>;
/// Long short-term memory over `[batch, steps, features]`. Its states are the output and the carry, and its gates
/// are in the order input, forget, candidate, output.
///
/// [`Recurrent`] describes its inputs and outputs.
pub type LSTM = Recurrent<LSTMCell>;
/// A gated recurrent unit over `[batch, steps, features]`. Its gates are in the order update, reset, candidate.
///
/// [`Recurrent`] describes its inputs and outputs.
pub type GRU = Recurrent<GRUCell>;

/// An [`LSTM`] whose products are convolutions, over `[batch, steps, length, channels]`.
pub type ConvLSTM1D = Recurrent<BuiltinCell<ConvLstm<1>>>;
/// An [`LSTM`] whose products are convolutions, over `[batch, steps, height, width, channels]`.
pub type ConvLSTM2D = Recurrent<BuiltinCell<ConvLstm<2>>>;
/// An [`LSTM`] whose products are convolutions, over `[batch, steps, depth, height, width, channels]`.
pub type ConvLSTM3D = Recurrent<BuiltinCell<ConvLstm<3>>>;

/// Decides a cell's formula, its names, and which options it has.
pub trait Kind: Send + Sync + 'static {
    const FORMULA: CellKind;
    const CONVOLVES: bool = false;
    const CELL: &str;
    const LAYER: &str;
}

/// The kinds that have gates.
pub trait Gated: Kind {}
/// The kinds that have a forget gate.
pub trait Forgetting: Gated {}

macro_rules! dense_kinds {
    ($($kind:ident: $layer:literal),*) => {$(
        pub struct $kind;

        impl Kind for $kind {
            const FORMULA: CellKind = CellKind::$kind;
            const CELL: &str = concat!($layer, "Cell");
            const LAYER: &str = $layer;
        }

        impl BuiltinCell<$kind> {
            /// With this many outputs, and Keras's defaults.
            pub fn new(units: usize) -> Self {
                Self::with(units, None)
            }
        }

        impl Recurrent<BuiltinCell<$kind>> {
            /// With this many outputs, and Keras's defaults.
            pub fn new(units: usize) -> Self {
                Self::of(BuiltinCell::with(units, None))
            }
        }
    )*};
}
dense_kinds!(Simple: "SimpleRNN", Lstm: "LSTM", Gru: "GRU");

pub struct ConvLstm<const N: usize>;

impl<const N: usize> Kind for ConvLstm<N> {
    const FORMULA: CellKind = CellKind::Lstm;
    const CONVOLVES: bool = true;
    const CELL: &str = "ConvLSTMCell";
    const LAYER: &str = ["ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D"][N - 1];
}

impl<const N: usize> Recurrent<BuiltinCell<ConvLstm<N>>> {
    /// With this many output channels, and Keras's defaults.
    pub fn new(filters: usize, kernel_size: impl Into<Sizes<N>>) -> Self {
        Self::of(BuiltinCell::with(filters, Some(Convolution::new(&*kernel_size.into()))))
    }
}

impl Gated for Gru {}
impl Gated for Lstm {}
impl<const N: usize> Gated for ConvLstm<N> {}
impl Forgetting for Lstm {}
impl<const N: usize> Forgetting for ConvLstm<N> {}

impl<K: Kind> LayerCell for BuiltinCell<K> {
    const LAYER: &str = K::LAYER;
}
