//! TensorBoard's files: `Event` messages of TensorFlow's `event.proto`, each in a checksummed record.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crc::{CRC_32_ISCSI, Crc};
use prost::encoding::{bytes, double, float, int64, string};
use quadrel_core_tensor::{Error, Result};

const BUCKETS: usize = 30;

/// A new file in a folder, which readers merge with the others there.
#[derive(Clone, Debug)]
pub struct EventFile(PathBuf);

impl EventFile {
    pub fn create(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder).map_err(|error| Error::file(folder, error))?;
        let file =
            Self(folder.join(format!("events.out.tfevents.{:.6}.quadrel.{}", now(), std::process::id())));
        file.write(0, |event| string::encode(3, &"brain.Event:2".into(), event)).map(|()| file)
    }

    /// Writes some [`scalar`]s and [`histogram`]s.
    pub fn add(&self, step: usize, values: impl IntoIterator<Item = Vec<u8>>) -> Result<()> {
        let summary =
            message(|summary| values.into_iter().for_each(|value| bytes::encode(1, &value, summary)));
        self.write(step, |event| bytes::encode(5, &summary, event))
    }

    fn write(&self, step: usize, content: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let event = message(|event| {
            double::encode(1, &now(), event);
            int64::encode(2, &(step as i64), event);
            content(event);
        });
        let len = (event.len() as u64).to_le_bytes();
        let record = [&len[..], &checksum(&len), &event, &checksum(&event)].concat();
        let file = File::options().create(true).append(true).open(&self.0);
        file.and_then(|mut file| file.write_all(&record)).map_err(|error| Error::file(&self.0, error))
    }
}

/// A `Summary.Value` with a `simple_value`.
pub fn scalar(tag: String, value: f32) -> Vec<u8> {
    message(|entry| {
        string::encode(1, &tag, entry);
        float::encode(2, &value, entry);
    })
}

/// A `Summary.Value` with a `HistogramProto` of the finite values.
pub fn histogram(tag: String, values: &[f32]) -> Vec<u8> {
    let finite = || values.iter().filter(|value| value.is_finite()).map(|&value| f64::from(value));
    let [min, max] = [f64::min, f64::max].map(|pick| finite().reduce(pick).unwrap_or(0.0));
    let (width, mut counts) = ((max - min) / BUCKETS as f64, [0.0; BUCKETS]);
    finite().for_each(|value| counts[(((value - min) / width) as usize).min(BUCKETS - 1)] += 1.0);
    let limits: Vec<_> = (1..=BUCKETS).map(|bucket| min + width * bucket as f64).collect();
    let figures = [min, max, counts.iter().sum(), finite().sum(), finite().map(|value| value * value).sum()];

    let histogram = message(|histogram| {
        (1..).zip(&figures).for_each(|(field, figure)| double::encode(field, figure, histogram));
        double::encode_packed(6, &limits, histogram);
        double::encode_packed(7, &counts, histogram);
    });
    message(|entry| {
        string::encode(1, &tag, entry);
        bytes::encode(5, &histogram, entry);
    })
}

fn message(fields: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut message = Vec::new();
    fields(&mut message);
    message
}

/// CRC-32C, masked as TensorFlow's records have it.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    const CASTAGNOLI: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);
    CASTAGNOLI.checksum(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}
