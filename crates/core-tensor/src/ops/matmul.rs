use quadrel_graph::{MatMul, Op};

use crate::Tensor;
use crate::dispatch::apply;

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
        apply(&self.device, Op::MatMul(MatMul::transposing(transpose_self, transpose_other)), &[self, other])
    }
}
