use crate::Scalar;

/// The steps of a recurrent cell over a whole sequence, or their gradients. Time is the first axis.
///
/// Going forward it takes `x [steps, batch, gates * units]`, which is the input already projected,
/// `kernel [units, gates * units]`, `bias [gates * units]`, `initial [states, batch, units]` and a bool
/// `mask [steps, batch]`. Each step computes the *product* `h · kernel + bias`, and from that and `x` the next states.
/// Where the mask is false they stay as they are.
///
/// Going back it takes the [`States`](RecurrentPart::States), the [`Gates`](RecurrentPart::Gates), the kernel, the mask
/// and the gradient of the states.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Recurrent {
    /// The formula of a step.
    pub cell: CellKind,
    /// What the candidate state passes through.
    pub activation: Squash,
    /// What the gates pass through.
    pub gate: Squash,
    /// What is computed.
    pub part: RecurrentPart,
}

/// The formula of a recurrent step. Gates lie side by side, in Keras's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CellKind {
    /// One state and no gate.
    Simple,
    /// Input, forget, candidate and output; the states are `h` and `c`.
    Lstm,
    /// Update, reset and candidate. The reset gate applies after the product.
    Gru,
}

impl CellKind {
    /// The number of states, of which the first is the output.
    pub fn states(self) -> usize {
        if self == Self::Lstm { 2 } else { 1 }
    }

    /// The width of the kernel, in units.
    pub fn gates(self) -> usize {
        match self {
            Self::Simple => 1,
            Self::Lstm => 4,
            Self::Gru => 3,
        }
    }

    /// The width of what a step keeps for its gradient, in units.
    pub fn kept(self) -> usize {
        if self == Self::Simple { 1 } else { 4 }
    }
}

/// An activation whose slope follows from its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Squash {
    /// `x`.
    Linear,
    /// `max(x, 0)`.
    Relu,
    /// The hyperbolic tangent.
    Tanh,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// `x * slope + 0.5`, limited to between 0 and 1.
    HardSigmoid(Scalar),
}

/// A result of [`Recurrent`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RecurrentPart {
    /// `[states, 1 + steps, batch, units]`: the initial states, then those after each step.
    States,
    /// `[steps, batch, kept * units]`: each gate after its activation, and for a GRU then the candidate's part of the product.
    Gates,
    /// The gradient of `x`.
    InputGradient,
    /// The gradient of each step's product. Only a GRU has it: in other cells it is that of `x`.
    ProductGradient,
    /// The gradient of the initial states.
    InitialGradient,
}

impl RecurrentPart {
    /// Whether it comes of going back.
    pub fn is_gradient(self) -> bool {
        !matches!(self, Self::States | Self::Gates)
    }
}
