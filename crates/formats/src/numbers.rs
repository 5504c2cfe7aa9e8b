//! The number types of files, and how they become those that tensors have.

use std::io::{self, Read, Write};

use half::{bf16, f16};
use quadrel_core_tensor::{DType, Element, Error, Result, Shape};
use quadrel_train::data::Array;

macro_rules! numbers {
    ($($name:ident: $type:ty => $dtype:ident, $widen:expr;)*) => {
        /// The type of a file's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Number {
            $($name,)*
        }

        impl Number {
            pub fn size(self) -> usize {
                match self {
                    $(Self::$name => size_of::<$type>(),)*
                }
            }

            /// The type that it is computed in.
            pub fn dtype(self) -> DType {
                match self {
                    $(Self::$name => DType::$dtype,)*
                }
            }

            /// `change` of each little-endian element.
            pub fn map<T>(self, bytes: &[u8], mut change: impl FnMut(f64) -> T) -> Vec<T> {
                match self {
                    $(Self::$name => {
                        bytes.as_chunks().0.iter().map(|&it| change($widen(<$type>::from_le_bytes(it)))).collect()
                    })*
                }
            }
        }
    };
}

numbers! {
    Bool: u8 => Bool, f64::from;
    U8: u8 => I32, f64::from;
    U16: u16 => I32, f64::from;
    U32: u32 => I32, f64::from;
    U64: u64 => I32, |it| it as f64;
    I8: i8 => I32, f64::from;
    I16: i16 => I32, f64::from;
    I32: i32 => I32, f64::from;
    I64: i64 => I32, |it| it as f64;
    F16: f16 => F32, f64::from;
    BF16: bf16 => F32, f64::from;
    F32: f32 => F32, f64::from;
    F64: f64 => F32, f64::from;
}

impl Number {
    /// How many bytes an array of this shape takes, or `u64::MAX` if more.
    pub fn bytes_for(self, shape: &Shape) -> u64 {
        (shape.count() as u64).saturating_mul(self.size() as u64)
    }

    /// Little-endian elements as an array of `dtype`. Floats are rounded, but integers must be exact.
    pub fn decode(self, bytes: &[u8], shape: Shape, dtype: DType) -> Result<Array> {
        match dtype {
            DType::F32 => Array::from_slice(&self.map(bytes, |value| value as f32), shape),
            DType::Bool => Array::from_slice(&self.map(bytes, |value| value != 0.0), shape),
            DType::F16 => Array::from_slice(&self.map(bytes, f16::from_f64), shape),
            DType::BF16 => Array::from_slice(&self.map(bytes, bf16::from_f64), shape),
            DType::I32 => self.exactly(bytes, shape, |value| value as i32),
            DType::I8 => self.exactly(bytes, shape, |value| value as i8),
        }
    }

    fn exactly<T: Element + Into<f64>>(
        self,
        bytes: &[u8],
        shape: Shape,
        convert: impl Fn(f64) -> T,
    ) -> Result<Array> {
        let mut misfit = None;
        let values = self.map(bytes, |value| {
            misfit = misfit.or((Into::<f64>::into(convert(value)) != value).then_some(value));
            convert(value)
        });
        match misfit {
            Some(value) => {
                Err(Error::other(format_args!("{value} is not an integer of {} bits", 8 * size_of::<T>())))
            }
            None => Array::from_slice(&values, shape),
        }
    }
}

/// Appends the next `count` bytes, or all that there are. A file's claims never decide how much is allocated.
pub fn read_up_to(reader: impl Read, count: u64, bytes: &mut Vec<u8>) -> io::Result<u64> {
    reader.take(count).read_to_end(bytes).map(|count| count as u64)
}

/// Writes the elements in little-endian order.
pub fn encode(array: &Array, to: &mut dyn Write) -> Result<()> {
    fn each<T: Copy, const N: usize>(
        values: &[T],
        to: &mut dyn Write,
        bytes: fn(T) -> [u8; N],
    ) -> io::Result<()> {
        let mut blocks =
            values.chunks(1 << 16).map(|block| block.iter().map(|&it| bytes(it)).collect::<Vec<_>>());
        blocks.try_for_each(|block| to.write_all(block.as_flattened()))
    }
    Ok(match array.dtype() {
        DType::F32 => each(array.as_slice()?, to, f32::to_le_bytes),
        DType::F16 => each(array.as_slice()?, to, f16::to_le_bytes),
        DType::BF16 => each(array.as_slice()?, to, bf16::to_le_bytes),
        DType::I8 => each(array.as_slice()?, to, i8::to_le_bytes),
        DType::I32 => each(array.as_slice()?, to, i32::to_le_bytes),
        DType::Bool => each(array.as_slice()?, to, |value: bool| [value.into()]),
    }?)
}
