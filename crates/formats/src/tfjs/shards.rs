//! The files that hold the weights.

use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::path::{Component, Path};

use crc::{CRC_64_XZ, Crc};
use quadrel_core_tensor::{DType, Error, Result, Tensor};
use quadrel_layers::config::{Value, json};
use quadrel_train::data::Array;

use crate::atomic;
use crate::numbers::encode;

/// Browsers cache files of this size, which is the converter's.
const SHARD_BYTES: usize = 4 << 20;

/// Where the files that a manifest names are.
pub enum Shards<'a> {
    In(&'a Path),
    /// Each with its name.
    Given(&'a [(&'a str, &'a [u8])]),
}

impl<'a> Shards<'a> {
    pub(super) fn open(&self, name: &str) -> Result<Box<dyn Read + 'a>> {
        let folder = match *self {
            Self::In(folder) => folder,
            Self::Given(given) => {
                let is_it = |own: &str| own.trim_start_matches("./") == name.trim_start_matches("./");
                let missing = || {
                    Error::other(format_args!(
                        "its weights are in {name:?}; give those bytes to `Loader::shards`"
                    ))
                };
                return Ok(Box::new(given.iter().find(|(own, _)| is_it(own)).ok_or_else(missing)?.1));
            }
        };
        let outside = || {
            Error::other(format_args!("its manifest names {name:?}, which is not a file inside its folder"))
        };
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        {
            return Err(outside());
        }
        // A link may lead outside too.
        let resolve = |path: &Path| fs::canonicalize(path).map_err(|error| Error::file(path, error));
        let path = resolve(&folder.join(name))?;
        if !path.starts_with(resolve(folder)?) || !path.is_file() {
            return Err(outside());
        }
        Ok(Box::new(BufReader::new(File::open(&path).map_err(|error| Error::file(&path, error))?)))
    }
}

/// Writes a group's shards, and gives its entry in the manifest. Each array says whether it is the optimizer's.
///
/// A shard is named by its contents, so it never replaces one that the last save's `model.json` still needs.
pub fn write_group(
    folder: &Path,
    stem: &str,
    arrays: impl IntoIterator<Item = (String, Tensor, bool)>,
) -> Result<Value> {
    let (mut paths, mut entries, mut pending) = (Vec::new(), Vec::new(), Vec::new());
    let mut write_shard = |bytes: &[u8]| {
        let name = format!("{stem}-{:016x}.bin", Crc::<u64>::new(&CRC_64_XZ).checksum(bytes));
        atomic::replace(&folder.join(&name), |file| Ok(file.write_all(bytes)?)).map(|()| paths.push(name))
    };
    for (name, value, is_optimizer_state) in arrays {
        let dtype = match value.dtype() {
            DType::F32 => "float32",
            DType::I32 => "int32",
            DType::Bool => "bool",
            DType::F16 | DType::BF16 | DType::I8 => {
                return Err(Error::argument(
                    name,
                    "a type that TF.js has, so no quantized weight",
                    value.spec(),
                ));
            }
        };
        let mut entry = json!({"name": name, "shape": value.shape().to_vec(), "dtype": dtype});
        if is_optimizer_state {
            entry["group"] = "optimizer".into();
        }
        entries.push(entry);
        encode(&Array::from_tensor(&value)?, &mut pending)?;
        pending.chunks_exact(SHARD_BYTES).try_for_each(&mut write_shard)?;
        pending.drain(..pending.len() - pending.len() % SHARD_BYTES);
    }
    pending.chunks(SHARD_BYTES).try_for_each(write_shard)?;
    Ok(json!({"paths": paths, "weights": entries}))
}

/// Whether [`write_group`] gives such names.
pub fn is_ours(name: &str, stem: &str) -> bool {
    let checksum = name.strip_prefix(stem).and_then(|rest| rest.strip_prefix('-')?.strip_suffix(".bin"));
    checksum.is_some_and(|digits| digits.len() == 16 && digits.bytes().all(|it| it.is_ascii_hexdigit()))
}
