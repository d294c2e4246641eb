//! One state of a tree, which never changes: its runs of tables, and the checkpoint they make up.

use std::sync::Arc;

use lsm_tree::Slice;

use super::shelf::Shelf;
use super::table::{Entry, Probe, Table, ValueFiles};
use super::values::{Address, ValueFile};
use crate::Millis;
use crate::storage::databases::Directory;
use crate::storage::error::Result;
use crate::storage::reader::Position;
use crate::storage::row::{self, ELEMENTS_PREFIX, Parsed};

/// A row stays for this long after its deadline, so that the shard can log its delete first.
pub const EXPIRY_GRACE: Millis = 60_000;

/// Tables in the order of their keys, which do not overlap.
#[derive(Clone)]
pub struct Run {
    pub id: u64,
    /// The rows below this key have been merged into another run, and no longer count.
    pub floor: Slice,
    pub tables: Arc<[Table]>,
}

impl Run {
    /// The tables that may hold `key` or anything after it.
    #[inline]
    pub fn tables_from(&self, key: &[u8]) -> &[Table] {
        &self.tables[self.tables.partition_point(|table| *table.file.summary.last_key < *key)..]
    }

    #[inline]
    pub fn get(&self, probe: Probe<'_>) -> Result<Option<Entry>> {
        match self.tables_from(probe.key).first() {
            Some(table) if *probe.key >= *self.floor => table.get(probe),
            _ => Ok(None),
        }
    }

    pub fn sum(&self, figure: impl Fn(&Table) -> u64) -> u64 {
        self.tables.iter().map(figure).sum()
    }
}

/// How far into the log a tree reaches.
#[derive(Clone)]
pub struct Checkpoint {
    /// The boot whose log `position` lies in.
    pub boot: u64,
    pub position: Position,
    pub directory: Arc<Directory>,
    /// The tree holds all that was logged by this time. Only that makes a deadline in it final: a
    /// later record might have moved it.
    pub clock: Millis,
    /// Whether compaction has dropped an expired row since the start.
    pub dropped_expired: bool,
}

#[derive(Clone)]
pub struct Version {
    pub shelf: Arc<Shelf>,
    pub checkpoint: Checkpoint,
    /// The newest comes first. None is empty.
    pub runs: Vec<Run>,
    pub value_files: Arc<ValueFiles>,
    pub disk_bytes: u64,
}

impl Version {
    pub fn empty(shelf: Arc<Shelf>) -> Self {
        let checkpoint = Checkpoint {
            boot: 0,
            position: Position::START,
            directory: Arc::default(),
            clock: 0,
            dropped_expired: false,
        };
        Self { shelf, checkpoint, runs: Vec::new(), value_files: Arc::default(), disk_bytes: 0 }
    }

    /// Brings the rest in line with changed `runs`.
    pub fn settle(&mut self) {
        self.runs.retain(|run| !run.tables.is_empty());
        let mut files = ValueFiles::default();
        for file in self.tables().flat_map(|table| &table.file.summary.value_files) {
            files.entry(file.claim.id).or_insert_with(|| file.clone());
        }
        let values = files.values().map(|file| file.len);
        self.disk_bytes = self.tables().map(|table| table.file.seal.len).chain(values).sum();
        self.value_files = Arc::new(files);
    }

    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.runs.iter().flat_map(|run| run.tables.iter())
    }

    /// A figure from `for_rows` to `for_values`, as large values make up more of the tree.
    pub fn between(&self, for_rows: f32, for_values: f32) -> f32 {
        let values: u64 = self.value_files.values().map(|file| file.len).sum();
        for_rows + (for_values - for_rows) * values as f32 / self.disk_bytes.max(1) as f32
    }

    /// How much more garbage than usual may pile up, as a share of the live bytes on disk. The
    /// bound on the tree is set by the data's own size, so what compression has saved of large
    /// values is spent on copying them less often. Half of it is left for the time of the merge.
    pub fn leeway(&self) -> Result<f32> {
        let (mut sum, mut count) = (0.0, 0);
        let tables = self.tables().filter(|it| it.file.summary.value_bytes > 0);
        let tables: Vec<_> = tables.collect();
        for table in tables.iter().step_by(tables.len() / 16 + 1) {
            let samples = &table.file.summary.samples;
            for sample in samples.iter().step_by(16) {
                let Some((_, value)) = table.get(Probe::new(&sample.key))? else { continue };
                let Some(row) = self.parse(&value)?.filter(|row| row.is_separate) else { continue };
                let address = self.locate(row)?.1;
                sum += (address.len as f32 / address.stored_len as f32 - 1.0).min(0.6);
                count += 1;
            }
        }
        Ok(self.between(0.0, 0.8 * sum / count.max(1) as f32))
    }

    /// Rows with a deadline before this may be dropped.
    pub fn horizon(&self) -> Millis {
        self.checkpoint.clock.saturating_sub(EXPIRY_GRACE)
    }

    /// The newest row or deletion under a tree key, and the number of its run.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Result<Option<(Entry, usize)>> {
        let probe = Probe::new(key);
        for (number, run) in self.runs.iter().enumerate() {
            if let Some(entry) = run.get(probe)? {
                return Ok(Some((entry, number)));
            }
        }
        Ok(None)
    }

    /// A tree value taken apart, or `None` for a deletion.
    #[inline]
    pub fn parse<'a>(&self, value: &'a [u8]) -> Result<Option<Parsed<'a>>> {
        match Parsed::new(value) {
            None if !value.is_empty() => Err(self.shelf.malformed()),
            row => Ok(row),
        }
    }

    /// Where the value of a row that `is_separate` lies.
    pub fn locate(&self, row: Parsed<'_>) -> Result<(&Arc<ValueFile>, Address)> {
        let address = Address::decode(row.content.value);
        let found = address.and_then(|it| Some((self.value_files.get(&it.file)?, it)));
        found.ok_or_else(|| self.shelf.malformed())
    }

    /// The deadline of the collection that some elements belong to, or `None` if it has been
    /// dropped or replaced. Ids are never used again, so `None` is final.
    pub fn owner_deadline(&self, owner_row: &[u8; ELEMENTS_PREFIX]) -> Result<Option<Millis>> {
        // Without an owner row, the header is yet to come.
        let Some(((_, owner), _)) = self.find(owner_row)? else { return Ok(Some(Millis::MAX)) };
        let Some(owner) = self.parse(&owner)? else { return Ok(None) };
        let Some(((_, header), _)) = self.find(owner.content.value)? else { return Ok(None) };
        let header = self.parse(&header)?.map(|row| row.content);
        let header = header.filter(|it| it.elements_id() == Some(row::id_of(owner_row)));
        Ok(header.map(|header| header.deadline.unwrap_or(Millis::MAX)))
    }
}

/// Tells the rows that can never be read again, in a pass over a version in key order.
pub struct Reach<'a> {
    version: &'a Version,
    /// The last place and the last collection that were looked up, with the answers.
    place: Option<((u16, u64), Option<u16>)>,
    owner: Option<([u8; ELEMENTS_PREFIX], bool)>,
}

impl<'a> Reach<'a> {
    pub fn new(version: &'a Version) -> Self {
        Self { version, place: None, owner: None }
    }

    /// The database of a row, unless it was cleared.
    #[inline]
    pub fn database(&mut self, key: &[u8]) -> Option<u16> {
        let place = row::place(key);
        self.place.take_if(|last| last.0 != place);
        let directory = &self.version.checkpoint.directory;
        self.place.get_or_insert_with(|| (place, directory.database_at(place))).1
    }

    /// Whether the row belongs to a collection that is gone.
    #[inline]
    pub fn is_orphan(&mut self, key: &[u8]) -> Result<bool> {
        let Some(owner_row) = row::owner_row(key) else { return Ok(false) };
        if let Some((_, is_orphan)) = self.owner.filter(|last| last.0 == *owner_row) {
            return Ok(is_orphan);
        }
        let is_orphan = self.version.owner_deadline(owner_row)?.is_none();
        self.owner = Some((*owner_row, is_orphan));
        Ok(is_orphan)
    }
}
