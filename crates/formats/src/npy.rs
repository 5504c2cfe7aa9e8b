//! NumPy's `.npy` files.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use quadrel_core_tensor::{DType, Error, Result, Shape};
use quadrel_train::data::Array;

use crate::atomic;
use crate::numbers::{Number, encode, read_up_to};

const MAGIC: &[u8] = b"\x93NUMPY";
/// The data begin at a multiple of this.
const ALIGNMENT: usize = 64;
const MAX_RANK: usize = 64;

/// Reads bools, integers or floats, in either byte order and either memory order. Floats become `f32`, and integers
/// `i32`, which they must fit.
pub fn load(path: impl AsRef<Path>) -> Result<Array> {
    open(path.as_ref(), None)
}

/// Like [`load`], converting to this type. Only whole numbers become integers.
pub fn load_as(path: impl AsRef<Path>, dtype: DType) -> Result<Array> {
    open(path.as_ref(), Some(dtype))
}

/// Like [`load`], from bytes or a stream.
pub fn read(reader: impl Read) -> Result<Array> {
    read_as(reader, None)
}

/// Writes a file, all at once.
pub fn save(path: impl AsRef<Path>, array: &Array) -> Result<()> {
    atomic::replace(path.as_ref(), |file| write(file, array))
}

/// Like [`save`], to bytes or a stream.
pub fn write(mut writer: impl Write, array: &Array) -> Result<()> {
    let descr = match array.dtype() {
        DType::F32 => "<f4",
        DType::F16 => "<f2",
        DType::BF16 => {
            return Err(Error::argument("array", "a type that NumPy has, such as f32", array.spec()));
        }
        DType::I32 => "<i4",
        DType::I8 => "|i1",
        DType::Bool => "|b1",
    };
    let shape: String = array.shape().iter().map(|len| format!("{len}, ")).collect();
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape}), }}");
    let before = MAGIC.len() + 4;
    let len = (before + header.len() + 1).next_multiple_of(ALIGNMENT) - before;
    let declared =
        u16::try_from(len).map_err(|_| Error::argument("array", "fewer axes", array.shape().rank()))?;
    let padded = format!("{header:width$}\n", width = len - 1);
    writer.write_all(&[MAGIC, &[1, 0], &declared.to_le_bytes(), padded.as_bytes()].concat())?;
    encode(array, &mut writer)
}

fn open(path: &Path, dtype: Option<DType>) -> Result<Array> {
    File::open(path)
        .map_err(Error::from)
        .and_then(|file| read_as(file, dtype))
        .map_err(|error| Error::file(path, error))
}

fn read_as(mut reader: impl Read, dtype: Option<DType>) -> Result<Array> {
    let Header { number, is_big_endian, fortran_order, shape } = Header::read(&mut reader)?;
    let (needed, mut bytes) = (number.bytes_for(&shape), Vec::new());
    let found = read_up_to(&mut reader, needed, &mut bytes)? + io::copy(&mut reader, &mut io::sink())?;
    if found != needed {
        return Err(Error::other(format_args!(
            "its shape {shape} needs {needed} bytes of data, but it has {found}"
        )));
    }
    if is_big_endian {
        bytes.chunks_exact_mut(number.size()).for_each(<[u8]>::reverse);
    }
    if fortran_order {
        bytes = row_major(&bytes, &shape, number.size());
    }
    number.decode(&bytes, shape, dtype.unwrap_or(number.dtype()))
}

/// From elements of `size` bytes whose first axis varies fastest.
fn row_major(bytes: &[u8], shape: &[usize], size: usize) -> Vec<u8> {
    let source = |position: usize| {
        let step = |(source, rest): (usize, usize), len: &usize| (source * len + rest % len, rest / len);
        shape.iter().rev().fold((0, position), step).0
    };
    (0..bytes.len() / size).flat_map(|position| &bytes[source(position) * size..][..size]).copied().collect()
}

struct Header {
    number: Number,
    is_big_endian: bool,
    fortran_order: bool,
    shape: Shape,
}

impl Header {
    fn read(reader: &mut impl Read) -> Result<Self> {
        let mut next = |count: u64| {
            let mut bytes = Vec::new();
            match read_up_to(&mut *reader, count, &mut bytes)? {
                found if found == count => Ok(bytes),
                found => {
                    Err(Error::other(format_args!("its header needs {count} more bytes, but it has {found}")))
                }
            }
        };
        let width = match next(MAGIC.len() as u64 + 2)?.strip_prefix(MAGIC) {
            Some([1, 0]) => 2,
            Some([2 | 3, 0]) => 4,
            Some(version) => return Err(Error::other(format_args!("npy version {version:?} is unknown"))),
            None => return Err(Error::other("it is not an npy file")),
        };
        let len = next(width)?.iter().rev().fold(0, |len, &byte| len << 8 | u64::from(byte));
        Self::parse(&String::from_utf8_lossy(&next(len)?))
    }

    /// `text` is a Python dictionary, such as `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
    fn parse(text: &str) -> Result<Self> {
        let text = text.replace(char::is_whitespace, "").replace('"', "'");
        let entry = |key: &str, open: &str, close: &[char]| {
            text.split_once(&format!("'{key}':{open}"))?.1.split(close).next()
        };
        let invalid = |key: &str| Error::other(format_args!("its header has no valid `{key}`"));

        let descr = entry("descr", "'", &['\'']).unwrap_or("records");
        let number = match descr.trim_start_matches(['<', '>', '|', '=']) {
            "b1" => Number::Bool,
            "u1" => Number::U8,
            "u2" => Number::U16,
            "u4" => Number::U32,
            "u8" => Number::U64,
            "i1" => Number::I8,
            "i2" => Number::I16,
            "i4" => Number::I32,
            "i8" => Number::I64,
            "f2" => Number::F16,
            "f4" => Number::F32,
            "f8" => Number::F64,
            _ => {
                let problem =
                    format_args!("it holds {descr:?}, not bools, integers or real numbers of up to 64 bits");
                return Err(Error::other(problem));
            }
        };
        let fortran_order = match entry("fortran_order", "", &[',', '}']) {
            Some("True") => true,
            Some("False") => false,
            _ => return Err(invalid("fortran_order")),
        };
        // Python 2 wrote `3L`.
        let lengths =
            |list: &str| list.split_terminator(',').map(|it| it.trim_end_matches('L').parse().ok()).collect();
        let shape: Option<Vec<usize>> = entry("shape", "(", &[')']).and_then(lengths);
        let shape = shape.filter(|shape| shape.len() <= MAX_RANK).ok_or_else(|| invalid("shape"))?.into();
        Ok(Self { number, is_big_endian: descr.starts_with('>'), fortran_order, shape })
    }
}
