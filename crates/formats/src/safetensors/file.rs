//! The container: a length, a JSON header and the data. Arrays pass through one at a time.

use std::collections::{BTreeMap, HashMap};
use std::io::{Read, Seek, SeekFrom, Write};

use ::safetensors::Dtype;
use ::safetensors::tensor::{Metadata, TensorInfo};
use quadrel_core_tensor::{DType, Error, Result, Shape, Spec, Tensor};
use quadrel_train::data::Array;

use crate::numbers::{Number, encode, read_up_to};

const PREFIX: u64 = size_of::<u64>() as u64;

pub struct Reader<R> {
    source: R,
    header: Metadata,
    /// Where the data begin.
    start: u64,
}

impl<R: Read + Seek> Reader<R> {
    pub fn new(mut source: R) -> Result<Self> {
        let size = source.seek(SeekFrom::End(0))?;
        let cut_short = |needed: u64| Error::other(format_args!("it needs {needed} bytes, but has {size}"));
        let (mut prefix, mut text) = ([0; PREFIX as usize], Vec::new());
        source.rewind()?;
        source.read_exact(&mut prefix).map_err(|_| cut_short(PREFIX))?;
        let start = u64::from_le_bytes(prefix).saturating_add(PREFIX);
        if start > size {
            return Err(Error::other(format_args!("it is no safetensors file, or {}", cut_short(start))));
        }
        read_up_to(&mut source, start - PREFIX, &mut text)?;
        let header: Metadata = serde_json::from_slice(&text)
            .map_err(|error| Error::other(format_args!("invalid header: {error}")))?;
        match start.saturating_add(header.data_len() as u64) {
            needed if needed == size => Ok(Self { source, header, start }),
            needed => Err(cut_short(needed)),
        }
    }

    /// In alphabetical order.
    pub fn names(&self) -> Vec<String> {
        let mut names = self.header.offset_keys();
        names.sort();
        names
    }

    pub fn has(&self, name: &str) -> bool {
        self.header.info(name).is_some()
    }

    /// An array that it has, which must be of this shape, as this type.
    pub fn read(&mut self, name: &str, spec: &Spec) -> Result<Array> {
        let TensorInfo { dtype, shape, data_offsets: (from, to) } =
            self.header.info(name).expect("it has the array");
        if shape[..] != spec.shape[..] {
            return Err(Error::argument(name, format_args!("shape {}", spec.shape), Shape::from(&shape[..])));
        }
        let number = match dtype {
            Dtype::BOOL => Number::Bool,
            Dtype::U8 => Number::U8,
            Dtype::U16 => Number::U16,
            Dtype::U32 => Number::U32,
            Dtype::U64 => Number::U64,
            Dtype::I8 => Number::I8,
            Dtype::I16 => Number::I16,
            Dtype::I32 => Number::I32,
            Dtype::I64 => Number::I64,
            Dtype::F16 => Number::F16,
            Dtype::BF16 => Number::BF16,
            Dtype::F32 => Number::F32,
            Dtype::F64 => Number::F64,
            _ => return Err(Error::argument(name, "integers, or floats of at least 16 bits", dtype)),
        };
        // Integers in place of floats are quantized, and mean nothing without their scales.
        if number.dtype().is_float() != spec.dtype.is_float() {
            return Err(Error::argument(name, format_args!("numbers like {}", spec.dtype), dtype));
        }
        let mut bytes = Vec::with_capacity(to - from);
        self.source.seek(SeekFrom::Start(self.start + *from as u64))?;
        read_up_to(&mut self.source, (to - from) as u64, &mut bytes)?;
        number.decode(&bytes, spec.shape.clone(), spec.dtype)
    }
}

pub fn write(arrays: &BTreeMap<String, Tensor>, is_pytorch: bool, to: &mut dyn Write) -> Result<()> {
    // Wide elements come first, so that each array is aligned.
    let mut arrays: Vec<_> = arrays.iter().collect();
    arrays.sort_by_key(|(_, value)| std::cmp::Reverse(value.dtype().size()));
    let infos = arrays.iter().scan(0, |end, &(name, value)| {
        let dtype = match value.dtype() {
            DType::F32 => Dtype::F32,
            DType::F16 => Dtype::F16,
            DType::BF16 => Dtype::BF16,
            DType::I32 => Dtype::I32,
            DType::I8 => Dtype::I8,
            DType::Bool => Dtype::BOOL,
        };
        let from = std::mem::replace(end, *end + value.spec().bytes());
        Some((name.clone(), TensorInfo { dtype, shape: value.shape().to_vec(), data_offsets: (from, *end) }))
    });
    // Hugging Face's loaders ask for it.
    let format = is_pytorch.then(|| HashMap::from([("format".into(), "pt".into())]));
    let header = Metadata::new(format, infos.collect()).map_err(Error::other)?;
    let mut text = serde_json::to_vec(&header).map_err(Error::other)?;
    text.resize(text.len().next_multiple_of(PREFIX as usize), b' ');
    to.write_all(&[&(text.len() as u64).to_le_bytes(), &text[..]].concat())?;
    arrays.iter().try_for_each(|(_, value)| encode(&Array::from_tensor(value)?, to))
}
