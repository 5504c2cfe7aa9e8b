//! A `weightsManifest`: groups of arrays whose bytes run on from one shard into the next.

use std::io::{self, Read};

use quadrel_core_tensor::{DType, Error, Result, Shape};
use quadrel_layers::config::{Config, Value, unexpected};
use quadrel_train::data::Array;

use super::Shards;
use crate::numbers::{Number, read_up_to};

pub struct Group {
    pub paths: Vec<String>,
    pub entries: Vec<Entry>,
}

pub struct Entry {
    pub name: String,
    pub is_optimizer_state: bool,
    shape: Shape,
    dtype: DType,
    stored_as: Number,
    /// The scale and the minimum of quantized values.
    range: Option<(f64, f64)>,
}

pub fn parse(manifest: &Value) -> Result<Vec<Group>> {
    let groups = manifest.as_array().ok_or_else(|| unexpected("weightsManifest", "a list", manifest))?;
    let group = |group: &Value| {
        let mut group = Config::of(group)?;
        let entries =
            group.require::<Vec<Value>>("weights")?.iter().map(Entry::parse).collect::<Result<_>>()?;
        Ok(Group { paths: group.require("paths")?, entries })
    };
    groups.iter().map(group).collect()
}

impl Entry {
    fn parse(entry: &Value) -> Result<Self> {
        let mut config = Config::of(entry)?;
        let (name, shape): (String, Vec<usize>) = (config.require("name")?, config.require("shape")?);
        let refused = |key: &str, wanted: &str| unexpected(&format!("{name}.{key}"), wanted, &entry[key]);
        let plain = match entry["dtype"].as_str() {
            Some("float32") => Number::F32,
            Some("int32") => Number::I32,
            Some("bool") => Number::Bool,
            _ => return Err(refused("dtype", "float32, int32 or bool")),
        };
        let quantization = &entry["quantization"];
        let range = quantization["scale"].as_f64().zip(quantization["min"].as_f64());
        let (stored_as, range) = match (quantization["dtype"].as_str(), range) {
            _ if quantization.is_null() => (plain, None),
            (Some("float16"), _) => (Number::F16, None),
            (Some("uint8"), Some(_)) => (Number::U8, range),
            (Some("uint16"), Some(_)) => (Number::U16, range),
            _ => return Err(refused("quantization", "float16, or uint8 or uint16 with `scale` and `min`")),
        };
        let is_optimizer_state = entry["group"] == "optimizer";
        Ok(Self { name, is_optimizer_state, shape: shape.into(), dtype: plain.dtype(), stored_as, range })
    }

    fn bytes(&self) -> u64 {
        self.stored_as.bytes_for(&self.shape)
    }

    fn decode(&self, bytes: &[u8]) -> Result<Array> {
        let (number, shape) = (self.stored_as, self.shape.clone());
        match self.range {
            None => number.decode(bytes, shape, self.dtype),
            Some((scale, min)) if self.dtype.is_float() => {
                Array::from_slice(&number.map(bytes, |step| (step * scale + min) as f32), shape)
            }
            Some((scale, min)) => {
                Array::from_slice(&number.map(bytes, |step| (step * scale + min).round() as i32), shape)
            }
        }
    }
}

impl Group {
    /// Shows `receive` each array in turn, so that only one is held at a time.
    pub fn read(
        &self,
        shards: &Shards<'_>,
        mut receive: impl FnMut(&Entry, Array) -> Result<()>,
    ) -> Result<()> {
        let (mut paths, mut shard) = (self.paths.iter(), Box::new(io::empty()) as Box<dyn Read>);
        let (mut found, mut bytes) = (0, Vec::new());
        let needed = self.entries.iter().map(Entry::bytes).fold(0, u64::saturating_add);
        let mismatch = |found| {
            let paths = &self.paths;
            Error::other(format_args!("the weights in {paths:?} need {needed} bytes, but there are {found}"))
        };
        for entry in &self.entries {
            bytes.clear();
            loop {
                found += read_up_to(&mut shard, entry.bytes() - bytes.len() as u64, &mut bytes)?;
                if bytes.len() as u64 == entry.bytes() {
                    break;
                }
                shard = shards.open(paths.next().ok_or_else(|| mismatch(found))?)?;
            }
            receive(entry, entry.decode(&bytes)?)?;
        }
        for rest in [Ok(shard)].into_iter().chain(paths.map(|path| shards.open(path))) {
            found += io::copy(&mut rest?, &mut io::sink())?;
        }
        if found == needed { Ok(()) } else { Err(mismatch(found)) }
    }
}
