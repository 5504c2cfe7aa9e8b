use std::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    /// IEEE single precision.
    F32,
    /// A signed integer whose arithmetic wraps.
    I32,
    /// One byte, 0 or 1.
    Bool,
}

impl DType {
    /// The bytes that one element takes.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::F32 | Self::I32 => 4,
            Self::Bool => 1,
        }
    }

    /// Whether tensors of this type have gradients.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::F32 => "f32",
            Self::I32 => "i32",
            Self::Bool => "bool",
        })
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
            DType::I32 => (value as i32).into(),
            DType::Bool => (value != 0.0).into(),
        }
    }

    /// The element's type.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The element's bits, zero-extended.
    pub fn bits(self) -> u32 {
        self.bits
    }

    /// The exact value.
    pub fn to_f64(self) -> f64 {
        match self.dtype {
            DType::F32 => f32::from_bits(self.bits).into(),
            DType::I32 | DType::Bool => self.bits.cast_signed().into(),
        }
    }
}

impl From<f32> for Scalar {
    fn from(value: f32) -> Self {
        Self { dtype: DType::F32, bits: value.to_bits() }
    }
}

impl From<i32> for Scalar {
    fn from(value: i32) -> Self {
        Self { dtype: DType::I32, bits: value.cast_unsigned() }
    }
}

impl From<bool> for Scalar {
    fn from(value: bool) -> Self {
        Self { dtype: DType::Bool, bits: value.into() }
    }
}
