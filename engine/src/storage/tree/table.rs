//! One sorted file, in the format of `lsm-tree`, and what its last row says about it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::{Buf, BufMut, TryGetError};
use lsm_tree::table::filter::standard_bloom;
use lsm_tree::{Checksum, InternalValue, SeqNo, Slice};

use super::lock;
use super::shelf::{Claim, Kind, TREE_ID};
use super::values::ValueFile;
use crate::Millis;
use crate::storage::databases::Generation;
use crate::storage::error::{Context, Result};

/// The key of the summary. It sorts after every bucket.
pub const SUMMARY_KEY: &[u8] = &[0xff];

/// Covers the library's table of contents, which it trusts before it has verified it.
const FOOTER_BYTES: u64 = 512;

/// A tree key, and a tree value that is empty for a deletion.
pub type Entry = (Slice, Slice);

/// The files of values that are open, by id, so that the tables share one claim on each.
pub type ValueFiles = foldhash::HashMap<u64, Arc<ValueFile>>;

/// A tree key and its hash for the filters.
#[derive(Clone, Copy)]
pub struct Probe<'a> {
    pub key: &'a [u8],
    hash: u64,
}

impl<'a> Probe<'a> {
    pub fn new(key: &'a [u8]) -> Self {
        Self { key, hash: standard_bloom::Builder::get_hash(key) }
    }
}

/// A row that stands for an equal share of its table's bytes.
#[derive(Clone)]
pub struct Sample {
    pub key: Slice,
    /// 0 for a deletion, and the largest time for a row that never expires.
    pub deadline: Millis,
}

#[derive(Default)]
pub struct Summary {
    pub last_key: Slice,
    /// The size on disk of the large values that the rows refer to.
    pub value_bytes: u64,
    /// Those of all rows, or none if there are too many.
    pub generations: Vec<Generation>,
    pub samples: Vec<Sample>,
    /// In the order of their ids.
    pub value_files: Vec<Arc<ValueFile>>,
}

pub fn put_key(out: &mut Vec<u8>, key: &[u8]) {
    out.put_u16_le(key.len() as u16);
    out.put_slice(key);
}

pub fn get_key(bytes: &mut &[u8]) -> Result<Slice, TryGetError> {
    let mut key = vec![0; bytes.try_get_u16_le()?.into()];
    bytes.try_copy_to_slice(&mut key)?;
    Ok(key.into())
}

impl Summary {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        put_key(&mut out, &self.last_key);
        out.put_u64_le(self.value_bytes);
        out.put_u16_le(self.generations.len() as u16);
        self.generations.iter().for_each(|&generation| out.put_u64_le(generation));
        out.put_u16_le(self.samples.len() as u16);
        for sample in &self.samples {
            put_key(&mut out, &sample.key);
            out.put_u64_le(sample.deadline);
        }
        for file in &self.value_files {
            out.put_u64_le(file.claim.id);
            out.put_u64_le(file.len);
            out.put_u128_le(file.hash);
        }
        out
    }

    fn decode(mut bytes: &[u8], of: &Claim, known: &mut ValueFiles) -> Result<Self, TryGetError> {
        let (last_key, value_bytes) = (get_key(&mut bytes)?, bytes.try_get_u64_le()?);
        let mut summary = Self { last_key, value_bytes, ..Self::default() };
        for _ in 0..bytes.try_get_u16_le()? {
            summary.generations.push(bytes.try_get_u64_le()?);
        }
        for _ in 0..bytes.try_get_u16_le()? {
            let (key, deadline) = (get_key(&mut bytes)?, bytes.try_get_u64_le()?);
            summary.samples.push(Sample { key, deadline });
        }
        while !bytes.is_empty() {
            let (id, len) = (bytes.try_get_u64_le()?, bytes.try_get_u64_le()?);
            let hash = bytes.try_get_u128_le()?;
            let file =
                || Arc::new(ValueFile { claim: of.shelf.claim(Kind::Values, id), len, hash });
            summary.value_files.push(known.entry(id).or_insert_with(file).clone());
        }
        Ok(summary)
    }
}

/// What the list of tables knows of a table's file.
#[derive(Clone, Copy)]
pub struct Seal {
    pub len: u64,
    pub hash: u128,
    pub footer_crc: u32,
}

impl Seal {
    /// Of the file as it is now, if its content has this hash.
    pub fn read(claim: &Claim, hash: u128) -> Result<Self> {
        let file = File::open(&claim.path).needing(&claim.path)?;
        let len = file.metadata().doing("read", &claim.path)?.len();
        let mut footer = vec![0; len.min(FOOTER_BYTES) as usize];
        let start = len - footer.len() as u64;
        file.read_exact_at(&mut footer, start).doing("read", &claim.path)?;
        Ok(Self { len, hash, footer_crc: crc32fast::hash(&footer) })
    }
}

/// A finished table's file.
pub struct TableFile {
    pub claim: Claim,
    pub seal: Seal,
    pub summary: Summary,
}

/// A table that is ready to be read.
#[derive(Clone)]
pub struct Table {
    blocks: lsm_tree::Table,
    pub file: Arc<TableFile>,
}

fn open_blocks(claim: &Claim) -> Result<lsm_tree::Table> {
    let (cache, descriptors) = (lock(&claim.shelf.cache).clone(), claim.shelf.descriptors.clone());
    let (path, unused) = (claim.path.clone(), Checksum::from_raw(0));
    lsm_tree::Table::recover(path, unused, 0, TREE_ID, cache, Some(descriptors), false, false)
        .map_err(|error| claim.explain(error))
}

impl Table {
    /// Opens a table that the list names.
    pub fn open(claim: Claim, seal: Seal, known: &mut ValueFiles) -> Result<Self> {
        let found = Seal::read(&claim, seal.hash)?;
        if (found.len, found.footer_crc) != (seal.len, seal.footer_crc) {
            return Err(claim.damaged("its end is not as it was written"));
        }
        let blocks = open_blocks(&claim)?;
        let row = blocks.get(SUMMARY_KEY, SeqNo::MAX, Probe::new(SUMMARY_KEY).hash);
        let row = row.map_err(|error| claim.explain(error))?;
        let summary = row.and_then(|row| Summary::decode(&row.value, &claim, known).ok());
        let summary = summary.ok_or_else(|| claim.damaged("its summary is malformed"))?;
        Ok(Self { blocks, file: Arc::new(TableFile { claim, seal, summary }) })
    }

    /// Opens a file with the block cache that the shelf has now.
    pub fn of(file: Arc<TableFile>) -> Result<Self> {
        Ok(Self { blocks: open_blocks(&file.claim)?, file })
    }

    pub fn uses(&self, cache: &Arc<lsm_tree::Cache>) -> bool {
        Arc::ptr_eq(&self.blocks.cache, cache)
    }

    pub fn first_bucket(&self) -> u16 {
        crate::storage::row::place(self.blocks.metadata.key_range.min()).0
    }

    pub fn rows(&self) -> u64 {
        self.blocks.metadata.item_count - 1
    }

    /// What the table and its own large values take on disk.
    pub fn weight(&self) -> u64 {
        self.file.seal.len + self.file.summary.value_bytes
    }

    /// About the memory that stays taken for as long as the table is open.
    pub fn pinned_bytes(&self) -> u64 {
        let (regions, summary) = (&self.blocks.regions, &self.file.summary);
        let indexes = regions.tli.size() + regions.filter_tli.map_or(0, |it| it.size());
        let samples = summary.samples.iter().map(|it| it.key.len() + 2 * size_of::<Sample>());
        u64::from(indexes) + (1024 + samples.sum::<usize>() + 8 * summary.value_files.len()) as u64
    }

    #[inline]
    pub fn get(&self, probe: Probe<'_>) -> Result<Option<Entry>> {
        match self.blocks.get(probe.key, SeqNo::MAX, probe.hash) {
            Ok(row) => Ok(row.map(entry)),
            Err(error) => Err(self.file.claim.explain(error)),
        }
    }

    /// The rows from `start` on, and then the summary. In `bulk` it reads ahead, past the cache.
    pub fn read_from(&self, start: &Slice, bulk: bool) -> Result<Rows> {
        if !bulk {
            return Ok(Box::new(self.blocks.range(start.clone()..)));
        }
        let rows = self.blocks.scan().map_err(|error| self.file.claim.explain(error))?;
        if start.is_empty() {
            return Ok(Box::new(rows));
        }
        let start = start.clone();
        Ok(Box::new(
            rows.skip_while(move |row| row.as_ref().is_ok_and(|it| it.key.user_key < start)),
        ))
    }
}

pub type Rows = Box<dyn Iterator<Item = lsm_tree::Result<InternalValue>> + Send>;

#[inline]
pub fn entry(row: InternalValue) -> Entry {
    (row.key.user_key, row.value)
}
