//! The files of a log: a header block, then batches up to the last byte.

use std::fs::{File, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Buf;

use super::buffer::{Aligned, BLOCK};
use super::error::{Context, Result, StorageError};
use super::format::{self, BatchHeader};
use super::{files, os};

const MAGIC: format::Magic = b"HEATSEGM";
pub(super) const LOG: &str = "log-";
const SEGMENT: &str = "segment-";
const DRAFT: &str = "draft";

/// The offset of a segment's first batch.
pub(super) const FIRST_BATCH: u64 = BLOCK as u64;

/// Zeros go out one short write at a time, so a log write never queues behind many of them.
const ZERO_CHUNK: usize = 256 << 10;

/// An open segment.
#[derive(Debug)]
pub(super) struct Segment {
    pub file: File,
    pub path: PathBuf,
    pub number: u64,
    pub len: u64,
    pub boot: u64,
    pub salt: u64,
}

impl Segment {
    /// The header in `block`, read at `offset`, if the log wrote it there in this use of the file.
    pub fn batch_header(&self, offset: u64, block: &[u8]) -> Option<BatchHeader> {
        BatchHeader::decode(block).filter(|header| {
            (header.salt, header.boot, header.offset) == (self.salt, self.boot, offset)
                && offset + header.padded_len() as u64 <= self.len
        })
    }
}

/// The folder that holds the log of one shard and boot.
#[derive(Clone, Debug)]
pub(super) struct LogFolder {
    shard_dir: PathBuf,
    pub dir: PathBuf,
    pub shard: u16,
    pub boot: u64,
}

impl LogFolder {
    pub fn new(shard_dir: &Path, shard: u16, boot: u64) -> Self {
        let dir = files::numbered_path(shard_dir, LOG, boot);
        Self { shard_dir: shard_dir.into(), dir, shard, boot }
    }

    /// Removes the shard's logs of other boots. They are never recycled: a write of a killed
    /// process may still be on its way to one.
    pub fn remove_other_boots(&self) -> Result<()> {
        files::remove_numbered_except(&self.shard_dir, LOG, self.boot)
    }

    pub fn path(&self, number: u64) -> PathBuf {
        files::numbered_path(&self.dir, SEGMENT, number)
    }

    pub fn numbers(&self) -> Result<Vec<u64>> {
        files::numbered(&self.dir, SEGMENT)
    }

    /// Removes the segments before `first_needed`.
    pub fn remove_before(&self, first_needed: u64) -> Result<()> {
        let mut passed = self.numbers()?.into_iter().take_while(|&number| number < first_needed);
        passed.try_for_each(|number| files::remove(&self.path(number)))?;
        files::sync(&self.dir)
    }

    /// Fails if a later version wrote any of the segments. Other faults are left to the reader,
    /// which knows whether a segment is needed.
    pub fn check_format(&self) -> Result<()> {
        let mut errors = self.numbers()?.into_iter().filter_map(|number| self.open(number).err());
        errors.find(|error| matches!(error, StorageError::NewerFormat { .. })).map_or(Ok(()), Err)
    }

    /// Makes a segment to write to, zeroing it for as long as `has_time` allows. Zeros only make
    /// writes faster, since they spare the filesystem a journal commit for each.
    pub fn create(&self, number: u64, len: u64, has_time: impl Fn() -> bool) -> Result<Segment> {
        let draft = self.dir.join(DRAFT);
        let file = files::open_direct(&draft, &mut files::creating(), 0).doing("create", &draft)?;
        let mut zeros = Aligned::with_capacity(ZERO_CHUNK);
        zeros.resize(ZERO_CHUNK);
        let filled = os::allocate(&file, len).and_then(|()| {
            let mut offsets = (0..len).step_by(ZERO_CHUNK).take_while(|_| has_time());
            offsets.try_for_each(|at| {
                file.write_all_at(&zeros[..ZERO_CHUNK.min((len - at) as usize)], at)
            })
        });
        filled.doing("write", &draft).or_else(|error| files::remove(&draft).and(Err(error)))?;
        self.adopt(&draft, number, len)
    }

    /// Turns the file `from`, whose content is no longer needed, into a segment to write to. If
    /// that fails, the file is removed.
    pub fn adopt(&self, from: &Path, number: u64, len: u64) -> Result<Segment> {
        self.label(from, number, len).or_else(|error| files::remove(from).and(Err(error)))
    }

    fn label(&self, from: &Path, number: u64, len: u64) -> Result<Segment> {
        let file = files::open_direct(from, OpenOptions::new().write(true), libc::O_DSYNC)
            .doing("open", from)?;
        // The hasher's keys come from the kernel's random source.
        let salt = RandomState::new().hash_one(number);
        let fields = [self.shard.into(), self.boot, number, len, salt].map(u64::to_le_bytes);
        let mut block = Aligned::with_capacity(BLOCK);
        block.extend(&format::wrap(MAGIC, fields.as_flattened()));
        block.resize(BLOCK);
        file.write_all_at(&block, 0).doing("write", from)?;
        file.sync_all().doing("sync", from)?;
        let path = self.path(number);
        files::rename(from, &path)?;
        Ok(Segment { file, path, number, len, boot: self.boot, salt })
    }

    /// Opens a segment to read from.
    pub fn open(&self, number: u64) -> Result<Segment> {
        let path = self.path(number);
        let file = files::open_direct(&path, OpenOptions::new().read(true), 0).needing(&path)?;
        let found_len = file.metadata().doing("read", &path)?.len();
        let cut_short = || StorageError::damaged(&path, found_len, "it ends too early");
        if found_len < FIRST_BATCH {
            return Err(cut_short());
        }
        let mut block = Aligned::with_capacity(BLOCK);
        block.resize(BLOCK);
        file.read_exact_at(&mut block, 0).doing("read", &path)?;
        let (identity, len, salt) = format::unwrap(&path, MAGIC, &block, |body| {
            let mut field = || body.try_get_u64_le();
            Ok(([field()?, field()?, field()?], field()?, field()?))
        })?;
        if identity != [self.shard.into(), self.boot, number] {
            return Err(StorageError::damaged(
                &path,
                0,
                "it is another segment than its name says",
            ));
        }
        if found_len < len {
            return Err(cut_short());
        }
        Ok(Segment { file, path, number, len, boot: self.boot, salt })
    }
}
