//! The members of a zip archive, such as a `.keras` file, or of a folder that stands for one.

use std::collections::HashMap;
use std::io::{self, BufWriter, Read, Write};
use std::path::PathBuf;

use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use quadrel_core_tensor::{Error, Result};
use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, ZipArchiveWriter, ZipLocator};

use crate::source::{Source, expect_text, truncated};

pub const SIGNATURE: &[u8] = b"PK\x03\x04";
pub const CONFIG: &str = "config.json";
pub const METADATA: &str = "metadata.json";
pub const WEIGHTS: &str = "model.weights.h5";

pub enum Archive {
    Folder(PathBuf),
    Zip(HashMap<String, Member>),
}

pub struct Member {
    bytes: Source,
    method: CompressionMethod,
    len: u64,
    crc: u32,
}

pub fn members(source: &Source) -> Result<HashMap<String, Member>> {
    let invalid = |error| Error::other(format_args!("invalid zip archive: {error}"));
    let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
    let zip = ZipLocator::new().locate_in_reader(source, &mut buffer, source.len());
    let zip = zip.map_err(|(_, error)| {
        claimed_len(source)
            .filter(|&len| len > source.len())
            .map_or_else(|| invalid(error), |len| truncated(len, source.len()))
    })?;
    let (mut entries, mut members) = (zip.entries(&mut buffer), HashMap::new());
    while let Some(entry) = entries.next_entry().map_err(invalid)? {
        let (start, end) = zip.get_entry(entry.wayfinder()).map_err(invalid)?.compressed_data_range();
        let bytes = source.part(start, end.saturating_sub(start))?;
        let member = Member {
            bytes,
            method: entry.compression_method(),
            len: entry.uncompressed_size_hint(),
            crc: entry.crc32(),
        };
        members.insert(String::from_utf8_lossy(entry.file_path().as_ref()).into_owned(), member);
    }
    Ok(members)
}

impl Archive {
    pub fn open(&self, name: &str) -> Result<Source> {
        let members = match self {
            Self::Folder(folder) => return Source::open(&folder.join(name)),
            Self::Zip(members) => members,
        };
        let member = members
            .get(name)
            .ok_or_else(|| Error::other(format_args!("it has no `{name}`, so it is no `.keras` file")))?;
        if name != WEIGHTS {
            expect_text(member.len)?;
        }
        member.checked().map_err(|error| Error::other(format_args!("`{name}`: {error}")))
    }
}

impl Member {
    /// One that is not compressed stays where it is.
    pub fn checked(&self) -> Result<Source> {
        let source = match self.method {
            CompressionMethod::STORE => self.bytes.clone(),
            CompressionMethod::DEFLATE => {
                let mut bytes = Vec::new();
                DeflateDecoder::new(self.bytes.reader()).take(self.len).read_to_end(&mut bytes)?;
                bytes.into()
            }
            method => return Err(Error::argument("compression", "none or deflate", method)),
        };
        if source.len() != self.len {
            return Err(truncated(self.len, source.len()));
        }
        let mut reader = io::BufReader::with_capacity(1 << 16, CrcReader::new(source.reader()));
        io::copy(&mut reader, &mut io::sink())?;
        match reader.get_ref().crc().sum() {
            crc if crc == self.crc => Ok(source),
            crc => Err(Error::other(format_args!(
                "it is damaged: its checksum is {crc:08x}, but should be {:08x}",
                self.crc
            ))),
        }
    }
}

/// The least size of an archive whose end is missing, by the headers of its members.
fn claimed_len(source: &Source) -> Option<u64> {
    const HEADER: u64 = 30;
    const END: u64 = 22;

    let mut start = 0;
    loop {
        let Some(header) = source
            .part(start, HEADER)
            .and_then(|it| it.head(HEADER))
            .ok()
            .filter(|it| it.starts_with(SIGNATURE))
        else {
            return Some(start.max(source.len()) + END);
        };
        let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte));
        let (extra, mut len) = (start + HEADER + number(&header[26..28]), number(&header[18..22]));
        if len == u64::from(u32::MAX) {
            len = number(&source.part(extra + 12, 8).ok()?.head(8).ok()?);
        }
        start = (extra + number(&header[28..30])).checked_add(len).filter(|&end| end < u64::MAX - END)?;
    }
}

/// Writes an archive, uncompressed as Keras and NumPy do.
pub struct Writer<W: Write>(ZipArchiveWriter<BufWriter<W>>);

impl<W: Write> Writer<W> {
    pub fn new(to: W) -> Self {
        Self(ZipArchiveWriter::new(BufWriter::new(to)))
    }

    pub fn add(&mut self, name: &str, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let (mut entry, config) = self.0.new_file(name).start().map_err(Error::other)?;
        let mut writer = config.wrap(&mut entry);
        write(&mut writer)?;
        let (_, descriptor) = writer.finish().map_err(Error::other)?;
        entry.finish(descriptor).map(drop).map_err(Error::other)
    }

    pub fn finish(self) -> Result<()> {
        Ok(self.0.finish().map_err(Error::other)?.flush()?)
    }
}
