//! Named tensors as one message: each name and then its `.npy` file, both after their lengths.

use std::collections::BTreeMap;

use quadrel::data::Array;
use quadrel::formats::npy;
use quadrel::{Device, Result, Tensor};

pub fn encode(tensors: &BTreeMap<String, Tensor>) -> Result<Vec<u8>> {
    let mut message = Vec::new();
    for (name, tensor) in tensors {
        let mut file = Vec::new();
        npy::write(&mut file, &Array::from_tensor(tensor)?)?;
        for part in [name.as_bytes(), &file] {
            message.extend((part.len() as u64).to_le_bytes());
            message.extend_from_slice(part);
        }
    }
    Ok(message)
}

pub fn decode(mut message: &[u8], device: &Device) -> Result<BTreeMap<String, Tensor>> {
    let mut next = || {
        let len;
        (len, message) = message.split_first_chunk()?;
        message.split_off(..u64::from_le_bytes(*len) as usize)
    };
    let mut tensors = BTreeMap::new();
    while let Some((name, file)) = next().zip(next()) {
        tensors.insert(String::from_utf8_lossy(name).into(), npy::read(file)?.to_tensor(device)?);
    }
    Ok(tensors)
}
