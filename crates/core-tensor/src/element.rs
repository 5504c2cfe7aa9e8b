use half::{bf16, f16};
use quadrel_graph::{DType, Error, Result, Scalar, Shape};

/// A Rust type that a tensor can hold: `f32`, [`f16`](struct@f16), [`bf16`], `i32`, `i8` or `bool`.
pub trait Element: bytemuck::NoUninit + bytemuck::CheckedBitPattern + Into<Scalar> + sealed::Sealed {
    /// The tensor type that it stands for.
    const DTYPE: DType;
}

/// Host values that have a shape: an [`Element`], or arrays, slices and vectors of them, nested to any depth.
pub trait Data {
    /// The type of the innermost values.
    type Element: Element;

    /// Appends the length of each level of nesting, going by its first item.
    fn measure(data: Option<&Self>, dims: &mut Vec<usize>);

    /// Appends the values in row-major order, unless a level does not have the length in `dims`.
    fn flatten(&self, dims: &[usize], values: &mut Vec<Self::Element>) -> Result<()>;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($type:ty: $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl Data for $type {
            type Element = Self;

            fn measure(_: Option<&Self>, _: &mut Vec<usize>) {}

            #[inline]
            fn flatten(&self, _: &[usize], values: &mut Vec<Self>) -> Result<()> {
                values.push(*self);
                Ok(())
            }
        }
    )*};
}
elements!(f32: F32, f16: F16, bf16: BF16, i32: I32, i8: I8, bool: Bool);

/// Evaluates an expression with a name bound to the [`Element`] of a type: `with_element!(dtype, T => size_of::<T>())`.
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $element:ident => $body:expr) => {
        $crate::with_element!(
            $dtype, $element => $body; F32 f32, F16 $crate::f16, BF16 $crate::bf16, I32 i32, I8 i8, Bool bool
        )
    };
    ($dtype:expr, $element:ident => $body:expr; $($name:ident $type:ty),*) => {
        match $dtype {
            $($crate::DType::$name => {
                type $element = $type;
                $body
            })*
        }
    };
}

macro_rules! sequences {
    ($(impl[$($generics:tt)*] $type:ty, $empty_len:expr;)*) => {$(
        impl<T: Data, $($generics)*> Data for $type {
            type Element = T::Element;

            fn measure(data: Option<&Self>, dims: &mut Vec<usize>) {
                dims.push(data.map_or($empty_len, |data| data.len()));
                T::measure(data.and_then(|data| data.first()), dims);
            }

            fn flatten(&self, dims: &[usize], values: &mut Vec<T::Element>) -> Result<()> {
                if self.len() != dims[0] {
                    let wanted = format_args!("rows of equal length, {} like the first", dims[0]);
                    return Err(Error::argument("data", wanted, format_args!("one of {}", self.len())));
                }
                self.iter().try_for_each(|item| item.flatten(&dims[1..], values))
            }
        }
    )*};
}
sequences! {
    impl[const N: usize] [T; N], N;
    impl[] [T], 0;
    impl[] Vec<T>, 0;
}

impl<T: Data + ?Sized> Data for &T {
    type Element = T::Element;

    fn measure(data: Option<&Self>, dims: &mut Vec<usize>) {
        T::measure(data.copied(), dims);
    }

    fn flatten(&self, dims: &[usize], values: &mut Vec<T::Element>) -> Result<()> {
        T::flatten(self, dims, values)
    }
}

pub(crate) fn flattened<D: Data>(data: &D) -> Result<(Vec<D::Element>, Shape)> {
    let (mut dims, mut values) = (Vec::new(), Vec::new());
    D::measure(Some(data), &mut dims);
    data.flatten(&dims, &mut values)?;
    Ok((values, dims.into()))
}
