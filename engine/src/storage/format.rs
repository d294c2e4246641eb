//! The versioned envelope, and the headers of log batches and records. Integers are little-endian.

use std::path::Path;

use bytes::{Buf, BufMut, TryGetError};

use super::Seq;
use super::buffer::BLOCK;
use super::error::{Result, StorageError};

/// The format that this build writes, and the newest it reads.
const VERSION: u32 = 1;

pub(super) type Magic = &'static [u8; 8];

/// Wraps `body` in magic, version, length and checksum.
pub(super) fn wrap(magic: Magic, body: &[u8]) -> Vec<u8> {
    let mut bytes = magic.to_vec();
    bytes.put_u32_le(VERSION);
    bytes.put_u32_le(u32::try_from(body.len()).expect("headers are small"));
    bytes.put_slice(body);
    bytes.put_u32_le(crc32fast::hash(&bytes));
    bytes
}

/// Checks the envelope at the start of `bytes`, which came from `path`, and parses its body.
pub(super) fn unwrap<T>(
    path: &Path,
    magic: Magic,
    bytes: &[u8],
    parse: impl FnOnce(&mut &[u8]) -> Result<T, TryGetError>,
) -> Result<T> {
    let damaged = |problem| StorageError::damaged(path, 0, problem);
    let short = |_| damaged("it ends too early");
    let mut rest = bytes.strip_prefix(magic).ok_or_else(|| damaged("its signature is wrong"))?;
    let found = rest.try_get_u32_le().map_err(short)?;
    let len = rest.try_get_u32_le().map_err(short)? as usize;
    let (mut body, mut rest) = rest.split_at(len.min(rest.len()));
    let checked = &bytes[..bytes.len() - rest.len()];
    // Every version has this envelope, so a flipped bit does not pass for a later one.
    if rest.try_get_u32_le().map_err(short)? != crc32fast::hash(checked) {
        return Err(damaged("its checksum is wrong"));
    } else if found > VERSION {
        return Err(StorageError::NewerFormat { path: path.into(), found, newest: VERSION });
    }
    parse(&mut body).map_err(short)
}

/// Starts each write to the log. The payloads of all batches form one stream of records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BatchHeader {
    /// Drawn when the segment was prepared, so no older content of the file can hold it.
    pub salt: u64,
    pub boot: u64,
    /// Within the segment, so that a copy of a batch inside a value is no batch.
    pub offset: u64,
    /// Counts from 1 in each boot.
    pub number: u64,
    /// All batches up to this one were durable when this one was submitted.
    pub durable: u64,
    pub payload_len: u32,
    pub payload_crc: u32,
}

impl BatchHeader {
    pub const LEN: usize = 52;
    const CHECKED: usize = Self::LEN - 4;

    pub fn encode(&self, out: &mut [u8]) {
        let (checked, mut crc) = out[..Self::LEN].split_at_mut(Self::CHECKED);
        let mut fields = &mut *checked;
        for field in [self.salt, self.boot, self.offset, self.number, self.durable] {
            fields.put_u64_le(field);
        }
        fields.put_u32_le(self.payload_len);
        fields.put_u32_le(self.payload_crc);
        crc.put_u32_le(crc32fast::hash(checked));
    }

    /// The header at the start of `block`, if its checksum holds.
    pub fn decode(block: &[u8]) -> Option<Self> {
        let mut fields = block;
        let header = Self {
            salt: fields.get_u64_le(),
            boot: fields.get_u64_le(),
            offset: fields.get_u64_le(),
            number: fields.get_u64_le(),
            durable: fields.get_u64_le(),
            payload_len: fields.get_u32_le(),
            payload_crc: fields.get_u32_le(),
        };
        (fields.get_u32_le() == crc32fast::hash(&block[..Self::CHECKED])).then_some(header)
    }

    /// The length of the batch on disk.
    pub fn padded_len(&self) -> usize {
        (Self::LEN + self.payload_len as usize).next_multiple_of(BLOCK)
    }
}

/// Starts each record. The effects follow, and then the participants, two bytes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RecordHeader {
    pub seq: Seq,
    pub effects_len: u64,
    /// 0 for a record without a transaction.
    pub ticket: u64,
    pub participants: u32,
}

impl RecordHeader {
    pub const LEN: usize = 28;

    pub fn encode(&self, mut out: &mut [u8]) {
        out.put_u64_le(self.seq);
        out.put_u64_le(self.effects_len);
        out.put_u64_le(self.ticket);
        out.put_u32_le(self.participants);
    }

    pub fn decode(mut bytes: &[u8]) -> Self {
        Self {
            seq: bytes.get_u64_le(),
            effects_len: bytes.get_u64_le(),
            ticket: bytes.get_u64_le(),
            participants: bytes.get_u32_le(),
        }
    }

    pub fn participants_len(&self) -> usize {
        2 * self.participants as usize
    }
}
