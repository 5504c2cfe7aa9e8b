//! All that we use of HDF5. Links and storage outside the file are errors, and are never followed.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;

use hdf5_pure::{AttrValue, Datatype, DatatypeByteOrder, FileBuilder, FormatError, GroupBuilder, Layout};
use quadrel_core_tensor::{DType, Device, Error, Result, Shape, Tensor};
use rawzip::ReaderAt;

use crate::numbers::Number;
use crate::source::{Source, truncated};

pub const SIGNATURE: &[u8] = b"\x89HDF\r\n\x1a\n";
/// Links can form loops.
const MAX_OBJECTS: usize = 1 << 20;
const MAX_DEPTH: usize = 256;

fn invalid(error: impl Into<hdf5_pure::Error>) -> Error {
    Error::other(format_args!("invalid HDF5: {}", error.into()))
}

impl hdf5_pure::Source for Source {
    fn len(&self) -> u64 {
        self.len()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), FormatError> {
        let part = self
            .part(offset, buffer.len() as u64)
            .and_then(|part| Ok(ReaderAt::read_exact_at(&part, buffer, 0)?));
        part.map_err(|error| FormatError::Source(error.to_string()))
    }
}

pub struct Group {
    inner: hdf5_pure::Group,
    source: Source,
}

impl Group {
    /// The root of a file.
    pub fn open(source: Source) -> Result<Self> {
        let file = hdf5_pure::File::from_source(source.clone()).map_err(invalid)?;
        Ok(Self { inner: file.root(), source })
    }

    pub fn has(&self, group: &str) -> Result<bool> {
        Ok(self.inner.groups().map_err(invalid)?.iter().any(|name| name == group))
    }

    pub fn group(&self, path: &str) -> Result<Self> {
        Ok(Self { inner: self.inner.group(path).map_err(invalid)?, source: self.source.clone() })
    }

    pub fn array(&self, path: &str) -> Result<Stored> {
        Stored::new(self.inner.dataset(path).map_err(invalid)?, path, &self.source)
    }

    pub fn text(&self, attribute: &str) -> Result<Option<String>> {
        Ok(self.inner.attrs().map_err(invalid)?.get(attribute).and_then(AttrValue::as_str).map(String::from))
    }

    /// An attribute of names. Keras cuts a long one into `name0`, `name1` and so on.
    pub fn list(&self, attribute: &str) -> Result<Vec<String>> {
        let attributes = self.inner.attrs().map_err(invalid)?;
        let parts = (0..).map_while(|index: usize| attributes.get(&format!("{attribute}{index}")));
        Ok(attributes
            .get(attribute)
            .into_iter()
            .chain(parts)
            .filter_map(AttrValue::as_strings)
            .flatten()
            .cloned()
            .collect())
    }

    /// The paths of the groups at any depth, and the arrays with theirs.
    pub fn everything(&self) -> Result<(Vec<String>, Vec<Named>)> {
        let (mut groups, mut arrays, mut pending) =
            (Vec::new(), Vec::new(), vec![(String::new(), self.inner.clone(), 0)]);
        while let Some((prefix, group, depth)) = pending.pop() {
            if depth > MAX_DEPTH || groups.len() + arrays.len() > MAX_OBJECTS {
                return Err(Error::other(format_args!(
                    "it has over {MAX_OBJECTS} objects, or groups over {MAX_DEPTH} deep"
                )));
            }
            for (name, dataset) in group.iter_datasets().map_err(invalid)? {
                let path = format!("{prefix}{name}");
                arrays.push((path.clone(), Stored::new(dataset, &path, &self.source)?));
            }
            for (name, inner) in group.iter_groups().map_err(invalid)? {
                groups.push(format!("{prefix}{name}"));
                pending.push((format!("{prefix}{name}/"), inner, depth + 1));
            }
        }
        Ok((groups, arrays))
    }
}

/// An array with its name or its path.
pub type Named = (String, Stored);

/// An array that has not been read yet.
pub struct Stored {
    pub shape: Shape,
    dataset: hdf5_pure::Dataset,
    number: Number,
    is_big_endian: bool,
    /// Its bytes, if they lie in one piece.
    bytes: Option<Source>,
}

impl Stored {
    fn new(dataset: hdf5_pure::Dataset, path: &str, source: &Source) -> Result<Self> {
        use Number::*;

        let shape: Shape = dataset
            .shape()
            .map_err(invalid)?
            .into_iter()
            .map(|len| len.try_into().unwrap_or(usize::MAX))
            .collect();
        let by_size = |size: u32, numbers: &[Number]| {
            numbers.iter().copied().find(|number| number.size() == size as usize)
        };
        let (number, order) = match dataset.datatype().map_err(invalid)? {
            Datatype::FloatingPoint(it) => {
                (by_size(it.size().get(), &[F16, F32, F64]), Some(it.byte_order()))
            }
            Datatype::FixedPoint(it) => (
                by_size(
                    it.size().get(),
                    if it.layout().signed() { &[I8, I16, I32, I64] } else { &[U8, U16, U32, U64] },
                ),
                Some(it.byte_order()),
            ),
            // NumPy has no type for these, so Keras stores their bytes.
            Datatype::Opaque { size: 2, .. } => (Some(BF16), None),
            _ => (None, None),
        };
        let number = number.ok_or_else(|| Error::other(format_args!("`{path}` holds no numbers")))?;
        let bytes = match dataset.layout().map_err(invalid)? {
            Layout::Contiguous { address: Some(address), size } => {
                let needed = number.bytes_for(&shape);
                if size != needed {
                    return Err(Error::other(format_args!(
                        "`{path}` has {size} bytes, but its shape {shape} needs {needed}"
                    )));
                }
                Some(
                    source
                        .part(address, size)
                        .map_err(|_| truncated(address.saturating_add(size), source.len()))?,
                )
            }
            _ => None,
        };
        Ok(Self { shape, dataset, number, is_big_endian: order == Some(DatatypeByteOrder::BigEndian), bytes })
    }

    /// Whether the file has all its bytes, so that its shape is no empty claim.
    pub fn is_whole(&self) -> bool {
        self.bytes.is_some()
    }

    /// Whether [`floats`](Self::floats) can read it.
    pub fn is_plain(&self) -> bool {
        self.is_whole() && !self.is_big_endian && self.number.dtype() == DType::F32
    }

    /// Some of the elements of an array that [`is_plain`](Self::is_plain).
    pub fn floats(&self, elements: Range<usize>) -> Result<Vec<f32>> {
        const BLOCK: usize = 1 << 16;

        let (bytes, size) = (self.bytes.as_ref().expect("it is plain"), self.number.size());
        let mut values = vec![0.0; elements.len()];
        for (block, start) in values.chunks_mut(BLOCK).zip(elements.step_by(BLOCK)) {
            if self.number == Number::F32 && cfg!(target_endian = "little") {
                bytes.read_exact_at(bytemuck::cast_slice_mut(block), (start * size) as u64)?;
            } else {
                let raw = bytes.part((start * size) as u64, (block.len() * size) as u64)?.head(u64::MAX)?;
                block.copy_from_slice(&self.number.map(&raw, |value| value as f32));
            }
        }
        Ok(values)
    }

    /// Check its shape first: a file can claim any.
    pub fn to_tensor(&self, device: &Device) -> Result<Tensor> {
        if self.is_plain() {
            return Tensor::from_slice(&self.floats(0..self.shape.count())?, &self.shape, device);
        }
        let mut raw = self.dataset.read_raw().map_err(invalid)?;
        if self.is_big_endian {
            raw.chunks_mut(self.number.size()).for_each(<[u8]>::reverse);
        }
        // A count of the samples that a layer has seen may not fit in 32 bits.
        let decoded = |dtype| self.number.decode(&raw, self.shape.clone(), dtype);
        decoded(self.number.dtype()).or_else(|_| decoded(DType::F32))?.to_tensor(device)
    }
}

/// Writes a file of these arrays, whose paths are joined by `/`.
pub fn write(arrays: &[(String, Tensor)], to: impl Write) -> Result<()> {
    let mut file = FileBuilder::new();
    for (name, inside) in by_first_segment(arrays.iter().map(|(path, value)| (&**path, value))) {
        let mut group = file.create_group(name);
        fill(&mut group, inside)?;
        file.add_group(group.finish());
    }
    file.finish_to(to).map_err(Error::other)
}

type Paths<'a> = Vec<(&'a str, &'a Tensor)>;

fn by_first_segment<'a>(
    arrays: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
) -> BTreeMap<&'a str, Paths<'a>> {
    let mut groups = BTreeMap::<_, Paths<'_>>::new();
    for (path, value) in arrays {
        let (first, rest) = path.split_once('/').unwrap_or((path, ""));
        groups.entry(first).or_default().push((rest, value));
    }
    groups
}

fn fill(group: &mut GroupBuilder, arrays: Paths<'_>) -> Result<()> {
    for (name, inside) in by_first_segment(arrays) {
        if let [("", value)] = inside[..] {
            let dataset = group.create_dataset(name);
            match value.dtype() {
                dtype if dtype.is_float() => {
                    value.cast(DType::F32).read(|values| _ = dataset.with_f32_data(values))?
                }
                DType::I8 => value.read(|values| _ = dataset.with_i8_data(values))?,
                _ => value.cast(DType::I32).read(|values| _ = dataset.with_i32_data(values))?,
            }
            dataset.with_shape(&value.shape().iter().map(|&len| len as u64).collect::<Vec<_>>());
        } else {
            let mut inner = group.create_group(name);
            fill(&mut inner, inside)?;
            group.add_group(inner.finish());
        }
    }
    Ok(())
}
