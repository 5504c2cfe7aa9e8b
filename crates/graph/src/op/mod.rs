mod attention;
mod native;
mod recurrent;
mod window;

use std::fmt;
use std::ops::Range;

pub use self::attention::{Attention, AttentionPart};
pub use self::native::{Native, NativeOp};
pub use self::recurrent::{CellKind, Recurrent, RecurrentPart, Squash};
pub use self::window::{Conv, Role, Sweep, Sweeps};
use crate::{DType, Dims, Scalar, Shape};

/// One operation. Elementwise operations broadcast their inputs as NumPy does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A value that the caller supplies.
    Input(Source),
    /// One value everywhere.
    Fill(Scalar, Shape),
    /// The integers from zero up to this length.
    Iota(usize),

    /// A function of each element.
    Unary(Unary),
    /// A function of each pair of elements.
    Binary(Binary),
    /// A comparison of each pair of elements.
    Compare(Compare),
    /// `[condition, if_true, if_false]`, element by element.
    Select,
    /// A conversion. Floats go to integers toward zero, saturating, with NaN as 0.
    Cast(DType),

    /// The same elements in the same order under another shape.
    Reshape(Shape),
    /// Repeats the input along new or unit axes.
    Broadcast(Shape),
    /// Output axis `i` is input axis `order[i]`.
    Transpose(Dims),
    /// One span from each axis.
    Slice(Vec<Span>),
    /// `[base, patch]`: a copy of `base` with `patch` written over these spans.
    Paste(Vec<Span>),
    /// Joins the inputs along this axis.
    Concat(usize),
    /// `[table, indices]`: replaces one axis of `table` by the axes of `indices`.
    Gather(Indexing),
    /// `[base, indices, updates]`: a copy of `base` with `updates` put where a gather would read them.
    Scatter {
        /// Where the updates go.
        indexing: Indexing,
        /// Whether they add to what is there. If not, the last of duplicates wins.
        add: bool,
    },

    /// Folds adjacent axes away. A NaN makes the result NaN.
    Reduce(Reduction, Range<usize>),
    /// Running sums.
    Cumsum {
        /// The axis to sum along.
        axis: usize,
        /// Whether to start from its end.
        reverse: bool,
    },
    /// The indices of the first `k` elements in sorted order. NaNs come first, and ties keep their order.
    TopK {
        /// The axis to sort along.
        axis: usize,
        /// How many indices to keep.
        k: usize,
        /// Whether the order is descending.
        largest: bool,
    },
    /// `exp(x) / sum(exp(x))` along the last axis, computed without overflow.
    Softmax {
        /// Whether to give its logarithm.
        log: bool,
    },
    /// A matrix product over the last two axes. Leading axes broadcast.
    MatMul(MatMul),

    /// A convolution or a transpose of one.
    Conv(Conv),
    /// The largest element under each window, in each channel. A NaN beats all, and the first of equals wins.
    MaxPool {
        /// How the window moves. Padding never wins.
        sweeps: Sweeps,
        /// Whether to give each winner's position among its image's pixels instead.
        winners: bool,
    },
    /// `[winners, values]`: zeros, with each value added where its winner was. It is the gradient of max pooling.
    Unpool(Sweeps),
    /// Only for a backend that says that it [has the kernel](crate::Backend::has_kernel).
    Attention(Attention),
    /// Likewise.
    Recurrent(Recurrent),
    /// One that a backend made for itself.
    Native(Native),
}

impl Op {
    /// Whether each output element depends only on the input elements at its position.
    pub fn is_elementwise(&self) -> bool {
        matches!(self, Self::Unary(_) | Self::Binary(_) | Self::Compare(_) | Self::Select | Self::Cast(_))
    }

    /// Whether the output is the input read through other strides.
    pub fn is_view(&self) -> bool {
        matches!(self, Self::Reshape(_) | Self::Broadcast(_) | Self::Transpose(_) | Self::Slice(_))
    }

    /// Whether it only puts elements in other places, and so works on any type as it is.
    pub fn only_moves(&self) -> bool {
        self.is_view()
            || matches!(
                self,
                Self::Unary(Unary::Copy)
                    | Self::Paste(_)
                    | Self::Concat(_)
                    | Self::Gather(_)
                    | Self::Scatter { add: false, .. }
            )
    }

    /// The [`factors`](MatMul::factors) of a matrix product or a convolution. Any other operation has `f32`.
    pub fn factors(&self) -> DType {
        match *self {
            Self::MatMul(MatMul { factors, .. }) | Self::Conv(Conv { factors, .. }) => factors,
            _ => DType::F32,
        }
    }

    /// The same operation with these.
    pub fn with_factors(mut self, dtype: DType) -> Self {
        if let Self::MatMul(MatMul { factors, .. }) | Self::Conv(Conv { factors, .. }) = &mut self {
            *factors = dtype;
        }
        self
    }

    /// Whether its kernel can run the chain that reads it, on results that have not left the cache.
    pub fn takes_epilogue(&self) -> bool {
        match self {
            Self::Native(native) => native.0.takes_epilogue(),
            _ => matches!(self, Self::MatMul(_) | Self::Conv(_)),
        }
    }

    /// What it has in common with its siblings: the other results that one kernel gives from the same inputs.
    pub fn family(&self) -> Option<Self> {
        Some(match *self {
            Self::MaxPool { ref sweeps, .. } => Self::MaxPool { sweeps: sweeps.clone(), winners: false },
            Self::Attention(it) => Self::Attention(Attention { part: AttentionPart::Output, ..it }),
            Self::Recurrent(it) => Self::Recurrent(Recurrent { part: RecurrentPart::States, ..it }),
            _ => return None,
        })
    }

    /// Whether the inputs' values can make it fail.
    pub fn is_fallible(&self) -> bool {
        matches!(self, Self::Gather(_) | Self::Scatter { .. })
    }
}

/// The name that errors and plans show.
impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lowercase = |op: &dyn fmt::Debug| f.write_str(&format!("{op:?}").to_lowercase());
        let name = match self {
            Self::Unary(op) => return lowercase(op),
            Self::Binary(op) => return lowercase(op),
            Self::Compare(op) => return lowercase(op),
            Self::Reduce(op, _) => return lowercase(op),
            Self::Input(_) => "input",
            Self::Fill(..) => "fill",
            Self::Iota(_) => "arange",
            Self::Select => "select",
            Self::Cast(_) => "cast",
            Self::Reshape(_) => "reshape",
            Self::Broadcast(_) => "broadcast_to",
            Self::Transpose(_) => "transpose",
            Self::Slice(_) => "slice",
            Self::Paste(_) => "slice_update",
            Self::Concat(_) => "concat",
            Self::Gather(_) => "gather",
            Self::Scatter { .. } => "scatter",
            Self::Cumsum { .. } => "cumsum",
            Self::TopK { k: 1, largest: true, .. } => "argmax",
            Self::TopK { k: 1, largest: false, .. } => "argmin",
            Self::TopK { .. } => "top_k",
            Self::Softmax { log: false } => "softmax",
            Self::Softmax { log: true } => "log_softmax",
            Self::MatMul(_) => "matmul",
            Self::Conv(Conv { gives: Role::Output, .. }) => "conv",
            Self::Conv(Conv { gives: Role::Input, .. }) => "conv_transpose",
            Self::Conv(Conv { gives: Role::Kernel, .. }) => "conv_kernel_gradient",
            Self::MaxPool { winners: false, .. } => "max_pool",
            Self::MaxPool { winners: true, .. } => "max_pool_winners",
            Self::Unpool(_) => "unpool",
            Self::Attention(Attention { part: AttentionPart::Output, .. }) => "attention",
            Self::Attention(_) => "attention_gradient",
            Self::Recurrent(it) if it.part.is_gradient() => "recurrent_gradient",
            Self::Recurrent(_) => "recurrent",
            Self::Native(native) => native.0.name(),
        };
        f.write_str(name)
    }
}

/// Where the caller finds an input. Passes carry it along, so it identifies the input in any derived graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Source {
    /// An output of a prelude.
    Prelude(usize),
    /// A variable or a captured tensor, which stays the same from run to run until it is assigned.
    Held(usize),
    /// A function's argument, new on every run.
    Argument(usize),
}

/// A function of one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "most are the functions that their names say")]
pub enum Unary {
    Copy,
    Neg,
    Abs,
    Sign,
    Relu,
    Floor,
    Ceil,
    /// To the nearest integer, ties to even.
    Round,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Tanh,
    Sigmoid,
    Erf,
    ErfInv,
    /// Subnormal numbers become zero.
    Flush,
}

/// A function of two elements of one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "most are the functions that their names say")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers round toward zero, and give 0 when divided by 0.
    Div,
    /// The remainder of a division that rounds toward zero.
    Rem,
    Pow,
    /// NaN if either is.
    Maximum,
    /// NaN if either is.
    Minimum,
    And,
    Or,
    Xor,
    /// MurmurHash3's 32-bit finalizer of `a ^ b`: the source of all randomness.
    Hash,
}

/// A comparison. Swapping the inputs gives the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "they are what their names say")]
pub enum Compare {
    Equal,
    NotEqual,
    Greater,
    GreaterEqual,
}

/// A way to fold many elements into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "they are what their names say")]
pub enum Reduction {
    Sum,
    Prod,
    Max,
    Min,
}

impl Reduction {
    /// What folds two elements.
    pub fn combine(self) -> Binary {
        match self {
            Self::Sum => Binary::Add,
            Self::Prod => Binary::Mul,
            Self::Max => Binary::Maximum,
            Self::Min => Binary::Minimum,
        }
    }

    /// The element that changes nothing.
    pub fn identity(self, dtype: DType) -> Scalar {
        let value = match self {
            Self::Sum => 0.0,
            Self::Prod => 1.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        };
        Scalar::new(value, dtype)
    }
}

/// Evenly spaced positions along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    /// The first position.
    pub start: usize,
    /// How many there are.
    pub len: usize,
    /// The distance from each to the next.
    pub step: isize,
}

impl From<Range<usize>> for Span {
    fn from(range: Range<usize>) -> Self {
        Self { start: range.start, len: range.len(), step: 1 }
    }
}

/// Which axis of a table the indices address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Indexing {
    /// The addressed axis.
    pub axis: usize,
    /// How many leading axes the table and the indices share, each entry using its own indices.
    pub batch_axes: usize,
}

/// How the factors of a matrix product are stored and multiplied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MatMul {
    /// Whether the left one is `[k, m]` instead of `[m, k]`.
    pub lhs_transposed: bool,
    /// The layout of the right one.
    pub rhs: Rhs,
    /// The type that a backend may convert `f32` factors to, where that is faster. The sums are `f32` all the same.
    pub factors: DType,
}

/// The layout of the right factor of a matrix product.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Rhs {
    /// `[k, n]`.
    #[default]
    Plain,
    /// `[n, k]`.
    Transposed,
    /// `[panels, k, width]`: one matrix of this many columns, cut into zero-padded panels. Only a backend's
    /// own [`prepare`](crate::Backend::prepare) asks for it.
    Panels(usize),
}

impl MatMul {
    /// The product of two factors, either of which may be stored transposed.
    pub fn transposing(lhs: bool, rhs: bool) -> Self {
        Self { lhs_transposed: lhs, rhs: if rhs { Rhs::Transposed } else { Rhs::Plain }, factors: DType::F32 }
    }

    /// The leading axes and `[m, k]` of a left factor of rank 2 or more.
    pub fn lhs_dims(self, shape: &Shape) -> (Shape, [usize; 2]) {
        matrix(shape, self.lhs_transposed)
    }

    /// The leading axes and `[k, n]` of a right factor of rank 2 or more.
    pub fn rhs_dims(self, shape: &Shape) -> (Shape, [usize; 2]) {
        match self.rhs {
            Rhs::Panels(columns) => (Shape::default(), [shape[1], columns]),
            layout => matrix(shape, layout == Rhs::Transposed),
        }
    }
}

fn matrix(shape: &Shape, transposed: bool) -> (Shape, [usize; 2]) {
    let (batch, dims) = shape.split_at(shape.rank() - 2);
    (batch.into(), if transposed { [dims[1], dims[0]] } else { [dims[0], dims[1]] })
}
