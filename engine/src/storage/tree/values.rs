//! Files of large values, which merges then need not sort, compress or even read.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use xxhash_rust::xxh3::Xxh3Default;

use super::shelf::Claim;
use crate::storage::error::{Context, Result};
use crate::storage::{files, os};

/// A value of this size or more is kept apart from its row.
pub const LARGE_VALUE: usize = 512;

const WRITE_BUFFER: usize = 64 << 10;
/// The disk is set to work after each so many bytes, so that the final sync is short.
const WRITEBACK_BYTES: u64 = 1 << 20;

/// A merge takes a file's values in their order, so it reads this much at once, of so many files.
const WINDOW_BYTES: usize = 16 << 10;
const MOST_WINDOWS: usize = 48;

/// Where a large value is, and what it must look like.
#[derive(Clone, Copy)]
pub struct Address {
    pub file: u64,
    offset: u32,
    /// Below `len` if the value is compressed.
    pub stored_len: u32,
    pub len: u32,
    crc: u32,
}

impl Address {
    const LEN: usize = 24;

    pub fn encode(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        let mut out = &mut bytes[..];
        out.put_u64_le(self.file);
        for field in [self.offset, self.stored_len, self.len, self.crc] {
            out.put_u32_le(field);
        }
        bytes
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        (bytes.len() == Self::LEN).then(|| Self {
            file: bytes.get_u64_le(),
            offset: bytes.get_u32_le(),
            stored_len: bytes.get_u32_le(),
            len: bytes.get_u32_le(),
            crc: bytes.get_u32_le(),
        })
    }
}

/// A finished file. It stays for as long as a table refers to it.
pub struct ValueFile {
    pub claim: Claim,
    pub len: u64,
    pub hash: u128,
}

impl ValueFile {
    fn read_at(&self, offset: u32, len: usize, out: &mut Vec<u8>) -> Result<()> {
        out.resize(len, 0);
        let read = self.claim.open()?.read_exact_at(out, offset.into());
        read.map_err(|error| self.claim.explain(error))
    }

    fn check(&self, address: Address, stored: &[u8]) -> Result<()> {
        match crc32fast::hash(stored) == address.crc {
            true => Ok(()),
            false => Err(self.claim.damaged("a value fails its checksum")),
        }
    }

    pub fn read(&self, address: Address) -> Result<Vec<u8>> {
        let mut stored = Vec::new();
        self.read_at(address.offset, address.stored_len as usize, &mut stored)?;
        self.check(address, &stored)?;
        if address.stored_len == address.len {
            return Ok(stored);
        }
        let value = lz4_flex::block::decompress(&stored, address.len as usize).ok();
        let value = value.filter(|value| value.len() == address.len as usize);
        value.ok_or_else(|| self.claim.damaged("a value does not decompress"))
    }
}

pub struct ValueWriter {
    file: BufWriter<File>,
    claim: Claim,
    hasher: Xxh3Default,
    len: u64,
    scratch: Vec<u8>,
    /// By tree and file: an offset, and the bytes from there on. A change of cores reads from
    /// several trees, whose files have the same numbers.
    windows: foldhash::HashMap<(usize, u64), (u32, Vec<u8>)>,
}

impl ValueWriter {
    pub fn create(claim: Claim) -> Result<Self> {
        let file = files::creating().open(&claim.path).doing("create", &claim.path)?;
        let file = BufWriter::with_capacity(WRITE_BUFFER, file);
        let windows = foldhash::HashMap::default();
        Ok(Self { file, claim, hasher: Xxh3Default::new(), len: 0, scratch: Vec::new(), windows })
    }

    pub fn add(&mut self, value: &[u8]) -> Result<Address> {
        let mut packed = std::mem::take(&mut self.scratch);
        packed.resize(packed.len().max(lz4_flex::block::get_maximum_output_size(value.len())), 0);
        let len = lz4_flex::block::compress_into(value, &mut packed).expect("there is room");
        // A small gain is not worth the time that each read would spend.
        let stored = if len < value.len() - value.len() / 8 { &packed[..len] } else { value };
        let address = self.append(stored, value.len() as u32, crc32fast::hash(stored));
        self.scratch = packed;
        address
    }

    /// Copies a value from another file, without unpacking it.
    pub fn relocate(&mut self, from: &ValueFile, address: Address) -> Result<Address> {
        let (mut windows, mut alone) = (std::mem::take(&mut self.windows), (0, Vec::new()));
        let (offset, len) = (address.offset, address.stored_len as usize);
        let file = (Arc::as_ptr(&from.claim.shelf).addr(), address.file);
        let has_window = len <= WINDOW_BYTES / 4
            && (windows.len() < MOST_WINDOWS || windows.contains_key(&file));
        let (start, bytes) = if has_window { windows.entry(file).or_default() } else { &mut alone };
        if offset < *start || (offset - *start) as usize + len > bytes.len() {
            let ahead = if has_window { from.len.saturating_sub(offset.into()) } else { 0 };
            *start = offset;
            from.read_at(offset, len.max(ahead.min(WINDOW_BYTES as u64) as usize), bytes)?;
        }
        let stored = &bytes[(offset - *start) as usize..][..len];
        from.check(address, stored)?;
        let address = self.append(stored, address.len, address.crc);
        self.windows = windows;
        address
    }

    fn append(&mut self, stored: &[u8], len: u32, crc: u32) -> Result<Address> {
        let offset = u32::try_from(self.len).expect("a file ends with the value that fills it");
        self.file.write_all(stored).doing("write", &self.claim.path)?;
        self.hasher.update(stored);
        self.len += stored.len() as u64;
        if self.len / WRITEBACK_BYTES > u64::from(offset) / WRITEBACK_BYTES {
            os::start_writeback(self.file.get_ref());
        }
        Ok(Address { file: self.claim.id, offset, stored_len: stored.len() as u32, len, crc })
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Makes the content durable. Its table, which is finished next, syncs the folder.
    pub fn finish(mut self) -> Result<Arc<ValueFile>> {
        self.file.flush().doing("write", &self.claim.path)?;
        self.file.get_ref().sync_all().doing("sync", &self.claim.path)?;
        Ok(Arc::new(ValueFile { claim: self.claim, len: self.len, hash: self.hasher.digest128() }))
    }
}
