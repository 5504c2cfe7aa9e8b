use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use quadrel_core_tensor::{Error, Result};
use rawzip::{FileReader, RangeReader, ReaderAt};

/// Bytes in a file or in memory, which are read where they lie.
#[derive(Clone)]
pub struct Source {
    whole: Arc<dyn ReaderAt + Send + Sync>,
    range: Range<u64>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            // Opening a pipe would wait for ever.
            let metadata = std::fs::metadata(path)?;
            if !metadata.is_file() {
                return Err(io::Error::other("it is not a file"));
            }
            Ok(Self {
                whole: Arc::new(FileReader::from(std::fs::File::open(path)?)),
                range: 0..metadata.len(),
            })
        };
        open().map_err(|error| Error::file(path, error))
    }

    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Some of its bytes.
    pub fn part(&self, start: u64, len: u64) -> Result<Self> {
        match start.checked_add(len).filter(|&end| end <= self.len()) {
            Some(end) => Ok(Self {
                whole: Arc::clone(&self.whole),
                range: self.range.start + start..self.range.start + end,
            }),
            None => Err(truncated(start.saturating_add(len), self.len())),
        }
    }

    pub fn reader(&self) -> impl Read + use<> {
        RangeReader::new(Arc::clone(&self.whole), self.range.clone())
    }

    /// Its first bytes, up to `limit`.
    pub fn head(&self, limit: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len().min(limit) as usize];
        self.read_exact_at(&mut bytes, 0)?;
        Ok(bytes)
    }

    /// All of a JSON file.
    pub fn text(&self) -> Result<Vec<u8>> {
        expect_text(self.len()).and_then(|()| self.head(u64::MAX))
    }
}

pub fn expect_text(len: u64) -> Result<()> {
    const MAX_TEXT: u64 = 256 << 20;

    (len <= MAX_TEXT)
        .then_some(())
        .ok_or_else(|| Error::other(format_args!("{len} bytes of JSON are more than the {MAX_TEXT} allowed")))
}

pub fn truncated(needed: u64, present: u64) -> Error {
    Error::other(format_args!("it is truncated: it needs at least {needed} bytes, but has {present}"))
}

impl From<Vec<u8>> for Source {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len() as u64, whole: Arc::new(bytes) }
    }
}

impl ReaderAt for Source {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let len = self.len().saturating_sub(offset).min(buffer.len() as u64) as usize;
        self.whole.read_at(&mut buffer[..len], self.range.start + offset.min(self.len()))
    }
}
