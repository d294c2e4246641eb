//! Writes sorted rows into a table, and their large values into a file beside it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use lsm_tree::config::BloomConstructionPolicy;
use lsm_tree::{CompressionType, InternalValue, Slice, ValueType};

use super::shelf::{Claim, Kind, Shelf};
use super::table::{SUMMARY_KEY, Sample, Seal, Summary, Table, TableFile, ValueFiles};
use super::values::{Address, LARGE_VALUE, ValueFile, ValueWriter};
use crate::Millis;
use crate::storage::error::{Context, Result};
use crate::storage::files;
use crate::storage::row::{self, Parsed};

/// A point read unpacks and checks one whole block.
const BLOCK_BYTES: u32 = 4096;
const FILTER_BITS_PER_KEY: f32 = 10.0;

const MOST_SAMPLES: usize = 64;
const MOST_GENERATIONS: usize = 64;

/// How a run's tables are written.
#[derive(Clone, Copy)]
pub struct Style {
    /// A table ends with the row that takes it and its values to this size, before compression.
    pub table_bytes: u64,
    pub compressed: bool,
    pub filtered: bool,
}

/// Picks the rows at even distances in bytes, without knowing how many will come.
struct Sampler {
    samples: Vec<Sample>,
    stride: u64,
    bytes: u64,
}

impl Sampler {
    #[inline]
    fn pass(&mut self, key: &[u8], deadline: Millis, bytes: u64) {
        self.bytes += bytes;
        while self.bytes >= (self.samples.len() as u64 + 1) * self.stride {
            self.samples.push(Sample { key: key.into(), deadline });
            if self.samples.len() == MOST_SAMPLES {
                self.samples = self.samples.iter().skip(1).step_by(2).cloned().collect();
                self.stride *= 2;
            }
        }
    }
}

pub struct TableWriter {
    blocks: lsm_tree::table::Writer,
    claim: Claim,
    values: Option<ValueWriter>,
    /// The older files that rows refer to.
    value_files: ValueFiles,
    summary: Summary,
    sampler: Sampler,
    room: u64,
    scratch: Vec<u8>,
}

impl TableWriter {
    pub fn create(shelf: &Arc<Shelf>, style: Style) -> Result<Self> {
        let claim = shelf.claim(Kind::Table, shelf.fresh_id());
        let blocks = lsm_tree::table::Writer::new(claim.path.clone(), claim.id, 0);
        let blocks = blocks.map_err(|error| claim.explain_write(error))?;
        let private = Permissions::from_mode(files::FILE_MODE);
        fs::set_permissions(&claim.path, private).doing("set the permissions of", &claim.path)?;
        let compression =
            if style.compressed { CompressionType::Lz4 } else { CompressionType::None };
        let bits = if style.filtered { FILTER_BITS_PER_KEY } else { 0.0 };
        let blocks = blocks
            .use_data_block_size(BLOCK_BYTES)
            .use_data_block_compression(compression)
            .use_bloom_policy(BloomConstructionPolicy::BitsPerKey(bits))
            .use_partitioned_index()
            .use_partitioned_filter();
        Ok(Self {
            blocks,
            claim,
            values: None,
            value_files: ValueFiles::default(),
            summary: Summary::default(),
            sampler: Sampler { samples: Vec::new(), stride: row::KEY_PREFIX as u64, bytes: 0 },
            room: style.table_bytes,
            scratch: Vec::new(),
        })
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.room <= self.values.as_ref().map_or(0, ValueWriter::len)
    }

    /// Adds a row of a fold, and moves its value apart if it is large.
    #[inline]
    pub fn add_new(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let row = Parsed::new(value);
        // Compaction reads owner rows and headers, to find the elements that nothing refers to.
        let is_large = |row: &Parsed<'_>| {
            row.content.value.len() >= LARGE_VALUE
                && row.content.elements_id().is_none()
                && row::owner_row(key).is_none_or(|owner| owner.len() < key.len())
        };
        let Some(large) = row.filter(is_large) else {
            return self.add(key.into(), value.into(), deadline_of(row), 0);
        };
        let address = self.values()?.add(large.content.value)?;
        self.add_at(key.into(), value, large, address)
    }

    /// Adds a row whose value is at `address` in `file`, and copies the value if told to.
    pub fn add_large(
        &mut self,
        (key, value): (Slice, &Slice),
        row: Parsed<'_>,
        (file, address): (&Arc<ValueFile>, Address),
        relocate: bool,
    ) -> Result<()> {
        if relocate {
            let address = self.values()?.relocate(file, address)?;
            return self.add_at(key, value, row, address);
        }
        self.value_files.entry(address.file).or_insert_with(|| file.clone());
        self.add(key, value.clone(), deadline_of(Some(row)), address.stored_len)
    }

    fn add_at(&mut self, key: Slice, value: &[u8], row: Parsed<'_>, at: Address) -> Result<()> {
        row.separated(value, &at.encode(), &mut self.scratch);
        self.add(key, self.scratch.as_slice().into(), deadline_of(Some(row)), at.stored_len)
    }

    fn values(&mut self) -> Result<&mut ValueWriter> {
        let writer = match self.values.take() {
            Some(writer) => writer,
            None => ValueWriter::create(self.claim.shelf.claim(Kind::Values, self.claim.id))?,
        };
        Ok(self.values.insert(writer))
    }

    /// Adds a row as it is. It refers to `value_bytes` in a file of values.
    #[inline]
    pub fn add(
        &mut self,
        key: Slice,
        value: Slice,
        deadline: Millis,
        value_bytes: u32,
    ) -> Result<()> {
        let (bytes, generations) =
            ((key.len() + value.len()) as u64, &mut self.summary.generations);
        let generation = row::place(&key).1;
        if generations.len() <= MOST_GENERATIONS && !generations.contains(&generation) {
            generations.push(generation);
        }
        self.room = self.room.saturating_sub(bytes);
        self.summary.value_bytes += u64::from(value_bytes);
        self.sampler.pass(&key, deadline, bytes + u64::from(value_bytes));
        self.scratch.clear();
        self.scratch.extend_from_slice(&key);
        self.write(key, value)
    }

    #[inline]
    fn write(&mut self, key: Slice, value: Slice) -> Result<()> {
        let row = InternalValue::from_components(key, value, 0, ValueType::Value);
        self.blocks.write(row).map_err(|error| self.claim.explain_write(error))
    }

    /// Makes the files and their names durable. There must be a row.
    pub fn finish(mut self) -> Result<Table> {
        let mut summary = std::mem::take(&mut self.summary);
        summary.last_key = self.scratch.as_slice().into();
        summary.samples = std::mem::take(&mut self.sampler.samples);
        if summary.generations.len() > MOST_GENERATIONS {
            summary.generations.clear();
        }
        summary.value_files.extend(self.value_files.drain().map(|it| it.1));
        summary.value_files.extend(self.values.take().map(ValueWriter::finish).transpose()?);
        summary.value_files.sort_unstable_by_key(|file| file.claim.id);
        self.write(SUMMARY_KEY.into(), summary.encode().into())?;
        let Self { blocks, claim, .. } = self;
        let written = blocks.finish().map_err(|error| claim.explain_write(error))?;
        let seal = Seal::read(&claim, written.expect("it has its summary").1.into_u128())?;
        Table::of(Arc::new(TableFile { claim, seal, summary }))
    }
}

/// The time from which a row is of no use, as in a [`Sample`].
#[inline]
pub fn deadline_of(row: Option<Parsed<'_>>) -> Millis {
    row.map_or(0, |row| row.content.deadline.unwrap_or(Millis::MAX))
}
