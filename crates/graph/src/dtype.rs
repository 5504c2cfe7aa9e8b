use std::fmt;

use half::{bf16, f16};

/// The type of a tensor's elements. An operation on a [narrow](Self::is_narrow) one computes in `f32` or `i32`, and
/// converts its result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum DType {
    /// IEEE single precision.
    #[default]
    F32,
    /// IEEE half precision: three digits, up to 65,504.
    F16,
    /// The upper half of an `f32`: its range, and two digits.
    BF16,
    /// A signed integer whose arithmetic wraps.
    I32,
    /// A signed byte whose arithmetic saturates, as quantized weights have.
    I8,
    /// One byte, 0 or 1.
    Bool,
}

impl DType {
    /// The bytes that one element takes.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::F32 | Self::I32 => 4,
            Self::F16 | Self::BF16 => 2,
            Self::I8 | Self::Bool => 1,
        }
    }

    /// Whether tensors of this type have gradients.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::BF16)
    }

    /// Whether it is stored in fewer bits than it is computed in.
    #[inline]
    pub const fn is_narrow(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::I8)
    }

    /// The type that it is computed in.
    pub const fn widened(self) -> Self {
        match self {
            Self::F32 | Self::F16 | Self::BF16 => Self::F32,
            Self::I32 | Self::I8 => Self::I32,
            Self::Bool => Self::Bool,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// One element of any type. Scalars are equal when their bits are, so graphs that hold a NaN can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scalar {
    dtype: DType,
    bits: u32,
}

impl Scalar {
    /// Converts `value` as a cast would.
    pub fn new(value: f64, dtype: DType) -> Self {
        match dtype {
            DType::F32 => (value as f32).into(),
            DType::F16 => f16::from_f32(value as f32).into(),
            DType::BF16 => bf16::from_f32(value as f32).into(),
            DType::I32 => (value as i32).into(),
            DType::I8 => (value as i8).into(),
            DType::Bool => (value != 0.0).into(),
        }
    }

    /// The element that has these [`bits`](Self::bits).
    #[inline]
    pub fn from_bits(bits: u32, dtype: DType) -> Self {
        Self { dtype, bits }
    }

    /// The element's type.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The element's bits, zero-extended.
    #[inline]
    pub fn bits(self) -> u32 {
        self.bits
    }

    /// The same value, in the type that it is computed in.
    #[inline]
    pub fn widened(self) -> Self {
        match self.dtype {
            DType::F16 => f16::from_bits(self.bits as u16).to_f32().into(),
            DType::BF16 => bf16::from_bits(self.bits as u16).to_f32().into(),
            DType::I8 => i32::from(self.bits as i8).into(),
            DType::F32 | DType::I32 | DType::Bool => self,
        }
    }

    /// The exact value.
    pub fn to_f64(self) -> f64 {
        let bits = self.widened().bits;
        if self.dtype.is_float() { f32::from_bits(bits).into() } else { bits.cast_signed().into() }
    }
}

macro_rules! scalars {
    ($($type:ty: $dtype:ident, $bits:expr;)*) => {$(
        impl From<$type> for Scalar {
            #[inline]
            fn from(value: $type) -> Self {
                Self { dtype: DType::$dtype, bits: $bits(value).into() }
            }
        }
    )*};
}
scalars! {
    f32: F32, f32::to_bits;
    f16: F16, f16::to_bits;
    bf16: BF16, bf16::to_bits;
    i32: I32, i32::cast_unsigned;
    i8: I8, i8::cast_unsigned;
    bool: Bool, u8::from;
}
