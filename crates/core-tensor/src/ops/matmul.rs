use std::cell::Cell;

use quadrel_graph::{DType, MatMul, Op};

use crate::Tensor;
use crate::dispatch::apply;

thread_local! {
    static FACTORS: Cell<DType> = const { Cell::new(DType::F32) };
}

/// Runs tensor code whose matrix products and convolutions may round their `f32` factors to `dtype`, as may their
/// gradients. It is how a layer applies its policy. With `I8`, the factors must be whole numbers from -127 to 127.
///
/// A traced function remembers the type that it was first called under, so use this inside one and not around it.
#[doc(hidden)]
pub fn with_factors<T>(dtype: DType, code: impl FnOnce() -> T) -> T {
    struct Outer(DType);
    impl Drop for Outer {
        fn drop(&mut self) {
            FACTORS.set(self.0);
        }
    }

    let _outer = Outer(FACTORS.replace(dtype));
    code()
}

/// Applies a matrix product or a convolution, with the factors that [`with_factors`] allows.
#[track_caller]
pub(super) fn multiply(op: Op, inputs: [&Tensor; 2]) -> Tensor {
    let is_wide = inputs.iter().all(|input| input.dtype() == DType::F32);
    apply(&inputs[0].device, op.with_factors(if is_wide { FACTORS.get() } else { DType::F32 }), &inputs)
}

/// Matrix products.
impl Tensor {
    /// The matrix product over the last two axes, as NumPy's `@`: leading axes broadcast, and a vector stands
    /// for a row on the left or a column on the right.
    #[track_caller]
    pub fn matmul(&self, other: &Self) -> Self {
        match (self.rank(), other.rank()) {
            (1.., 1) => self.matmul(&other.expand_dims(-1)).squeeze(-1),
            (1, 2..) => self.expand_dims(0).matmul(other).squeeze(-2),
            _ => self.matmul_transposed(other, false, false),
        }
    }

    /// The product with either factor transposed, without making the transposed copy. A traced function gets
    /// this from [`t`](Self::t) and [`matmul`](Self::matmul) by itself.
    #[track_caller]
    pub fn matmul_transposed(&self, other: &Self, transpose_self: bool, transpose_other: bool) -> Self {
        multiply(Op::MatMul(MatMul::transposing(transpose_self, transpose_other)), [self, other])
    }
}
