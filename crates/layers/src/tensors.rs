use quadrel_core_tensor::Tensor;
use smallvec::SmallVec;

/// One tensor or several: `&x`, `[&a, &b]`, or a slice or vector of them.
pub trait Tensors {
    /// The tensors, in order.
    fn list(&self) -> SmallVec<[&Tensor; 4]>;
}

impl Tensors for Tensor {
    #[inline]
    fn list(&self) -> SmallVec<[&Tensor; 4]> {
        SmallVec::from_slice(&[self])
    }
}

impl<T: Tensors + ?Sized> Tensors for &T {
    #[inline]
    fn list(&self) -> SmallVec<[&Tensor; 4]> {
        T::list(self)
    }
}

macro_rules! collections {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<T: Tensors, $($generics)*> Tensors for $type {
            fn list(&self) -> SmallVec<[&Tensor; 4]> {
                self.iter().flat_map(T::list).collect()
            }
        }
    )*};
}
collections!([] [T], [] Vec<T>, [const N: usize] [T; N], [const N: usize] SmallVec<[T; N]>);
