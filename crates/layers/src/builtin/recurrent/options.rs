//! The options of the built-in cells. Each is a method of the cell and of its layer.

use quadrel_core_tensor::Padding;

use super::convolution::Convolution;
use super::kinds::{ConvLstm, Forgetting, Gated, Gru, Kind};
use super::{BuiltinCell, Recurrent};
use crate::builtin::{Activation, DataFormat};
use crate::{Constraint, Init, Regularizer, Sizes, Weight};

/// `name: Type` sets the field of that name, and `name: Type => weight.method` passes the value to a weight.
macro_rules! options {
    (impl[$($generics:tt)*] $kind:ty { $($(#[$doc:meta])* $name:ident: $type:ty $(=> $weight:ident.$method:ident)?,)* }) => {
        impl<$($generics)*> BuiltinCell<$kind> {$(
            $(#[$doc])*
            pub fn $name(mut self, $name: $type) -> Self {
                options!(self, $name $(=> $weight.$method)?);
                self
            }
        )*}

        impl<$($generics)*> Recurrent<BuiltinCell<$kind>> {$(
            $(#[$doc])*
            pub fn $name(mut self, $name: $type) -> Self {
                self.cell = self.cell.$name($name);
                self
            }
        )*}
    };
    ($cell:ident, $name:ident) => { $cell.$name = $name };
    ($cell:ident, $name:ident => $weight:ident.$method:ident) => { $cell.$weight = $cell.$weight.$method($name) };
}

options!(impl[K: Kind] K {
    /// What the candidate state passes through. The default is `Tanh`.
    activation: Activation,
    /// Whether there is a bias, as there is by default.
    use_bias: bool,
    /// The share of the inputs that training drops. The same ones are dropped at every step.
    dropout: f32,
    /// The share of the state that training hides from the recurrent kernel, the same at every step. With it, each
    /// gate has masks of its own.
    recurrent_dropout: f32,
    /// Makes its dropout reproducible, whatever model it is in.
    seed: u64 => randomness.with_seed,

    /// Uses this `[features, gates * units]` kernel. A share of another layer's ties the two.
    kernel: Weight => kernel.tied_to,
    /// How `kernel` gets its first value. The default is `GlorotUniform`.
    kernel_initializer: Init => kernel.initializer,
    /// A penalty on `kernel`.
    kernel_regularizer: impl Regularizer => kernel.regularizer,
    /// What `kernel` must meet after each update.
    kernel_constraint: impl Constraint => kernel.constraint,

    /// Uses this `[units, gates * units]` kernel for the state. A share of another layer's ties the two.
    recurrent_kernel: Weight => recurrent_kernel.tied_to,
    /// How `recurrent_kernel` gets its first value. The default is `Orthogonal`.
    recurrent_initializer: Init => recurrent_kernel.initializer,
    /// A penalty on `recurrent_kernel`.
    recurrent_regularizer: impl Regularizer => recurrent_kernel.regularizer,
    /// What `recurrent_kernel` must meet after each update.
    recurrent_constraint: impl Constraint => recurrent_kernel.constraint,

    /// Uses this bias. A share of another layer's ties the two.
    bias: Weight => bias.tied_to,
    /// How `bias` gets its first value. The default is `Zeros`.
    bias_initializer: Init => bias.initializer,
    /// A penalty on `bias`.
    bias_regularizer: impl Regularizer => bias.regularizer,
    /// What `bias` must meet after each update.
    bias_constraint: impl Constraint => bias.constraint,
});

options!(impl[K: Gated] K {
    /// What the gates pass through. The default is `Sigmoid`.
    recurrent_activation: Activation,
});

options!(impl[K: Forgetting] K {
    /// Whether the forget gate's bias starts at 1, as it does by default.
    unit_forget_bias: bool,
});

options!(impl[] Gru {
    /// Whether the reset gate applies after the recurrent product, as it does by default, or before it. After it, the
    /// bias is `[2, 3 * units]`, with a row for each product.
    reset_after: bool,
});

impl<const N: usize> Recurrent<BuiltinCell<ConvLstm<N>>> {
    /// The distance between the places of the kernel on the input. The default is 1.
    pub fn strides(self, strides: impl Into<Sizes<N>>) -> Self {
        self.convolving(|it| it.strides = strides.into().to_vec())
    }

    /// The distance between the taps of the kernel on the input. The default is 1.
    pub fn dilation_rate(self, dilation_rate: impl Into<Sizes<N>>) -> Self {
        self.convolving(|it| it.dilation_rate = dilation_rate.into().to_vec())
    }

    /// What lies around the input. The default is `Valid`. The state is always padded to keep its size.
    pub fn padding(self, padding: Padding) -> Self {
        self.convolving(|it| it.padding = padding)
    }

    /// Whether the channels of the input, the output and the states come last, as by default, or first.
    pub fn data_format(self, data_format: DataFormat) -> Self {
        self.convolving(|it| it.data_format = data_format)
    }

    fn convolving(mut self, edit: impl FnOnce(&mut Convolution)) -> Self {
        self.cell.convolution.as_mut().map(edit);
        self
    }
}
