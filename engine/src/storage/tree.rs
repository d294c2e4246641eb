//! One shard's LSM tree: its rows, and the log position that they reach.
//!
//! `lsm-tree` writes and reads the tables. Which tables there are, and how they are merged, is
//! decided here: rows arrive sorted and in bulk, readers take no lock, and memory has a live bound.

mod compactor;
mod copy;
mod cursor;
mod debt;
mod garbage;
mod list;
mod merge;
mod pace;
mod shelf;
mod snapshot;
mod table;
#[cfg(test)]
mod tests;
mod values;
mod version;
mod writer;

use std::io;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};

use lsm_tree::Slice;

pub(super) use self::compactor::Compactor;
use self::debt::FullMerge;
pub(super) use self::pace::Pace;
use self::shelf::Shelf;
pub use self::snapshot::{Snapshot, StoredRow};
use self::table::Table;
use self::version::{Run, Version};
use self::writer::{Style, TableWriter};
use super::databases::Directory;
use super::effect::Effect;
use super::error::{Context, Result, StorageError};
use super::fold::Fold;
use super::reader::Position;
use super::{TreeStats, files};
use crate::Millis;

const FOLDER: &str = "tree";

/// Without a bound on memory the shard keeps its rows itself, and the cache matters little.
const DEFAULT_CACHE: u64 = 16 << 20;
const SMALLEST_CACHE: u64 = 256 << 10;
const SMALLEST_FOLD: u64 = 1 << 20;

/// For reading the log, and for the tables that a checkpoint and a merge read and write.
const BUFFER_BYTES: u64 = 2 << 20;

/// The unit tests need merges of many steps over little data.
const SMALLEST_TABLE: u64 = if cfg!(test) { 16 << 10 } else { 1 << 20 };
const LARGEST_TABLE: u64 = 64 << 20;

/// At this many runs checkpoints wait for compaction.
pub(super) const MOST_RUNS: usize = 48;

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

/// A handle to a tree. One thread may ingest while another compacts and any number read.
#[derive(Clone)]
pub(super) struct Tree(Arc<State>);

pub(super) struct State {
    shelf: Arc<Shelf>,
    /// Held only to copy or replace the pointer.
    current: Mutex<Arc<Version>>,
    /// Held throughout a change. It says whether the list on disk may differ from `current`.
    list_in_doubt: Mutex<bool>,
    commits: AtomicU64,
    runs: AtomicU64,
    stop: Arc<AtomicBool>,
    /// Makes merges give up, while checkpoints go on.
    pub closing: AtomicBool,
    /// Whether the work shares its CPU with a reactor, and should let that run often.
    pub is_polite: AtomicBool,
    /// Whether writers are about to wait for the checkpoint under way.
    pub is_behind: AtomicBool,
    /// How many threads are folding or merging.
    pub workers: AtomicU64,
    /// The bound on memory, or 0.
    pub memory: AtomicU64,
    /// The free bytes of the disk that this tree may count on.
    pub room: AtomicU64,
    pub dropped_through: AtomicU64,
    /// The time at which more rows may have expired for good.
    pub review_at: AtomicU64,
    /// The runs that point reads have searched in vain since the last full merge, and how many
    /// would pay for the next.
    vain_searches: AtomicU64,
    patience: AtomicU64,
    pub full_merge: FullMerge,
    /// How many rows the last checkpoint wrote.
    pub ingested_rows: AtomicU64,
    checkpoints: AtomicU64,
    compactions: AtomicU64,
}

impl Deref for Tree {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        &self.0
    }
}

fn shelf_in(shard_dir: &Path) -> Result<Arc<Shelf>> {
    let dir = shard_dir.join(FOLDER);
    Ok(Shelf::new(std::path::absolute(&dir).doing("open", &dir)?, DEFAULT_CACHE))
}

impl Tree {
    /// Makes an empty tree. It can be opened again once it has had an ingestion.
    pub fn create(shard_dir: &Path) -> Result<Self> {
        let version = Version::empty(shelf_in(shard_dir)?);
        files::make_folder(&version.shelf.dir)?;
        Ok(Self::of(version))
    }

    /// Opens a tree, and changes nothing on disk. Call [`tidy`](Self::tidy) before writing to it.
    pub fn open(shard_dir: &Path) -> Result<Self> {
        Self::inspect_around(shard_dir, |error, _| Err(error))
    }

    pub fn tidy(&self) -> Result<()> {
        list::remove_unlisted(&self.version())
    }

    /// Opens a tree that will only be read, and changes nothing on disk. If `damaged` accepts
    /// that a file cannot be opened, the buckets that it is given must not be read.
    pub fn inspect_around(
        shard_dir: &Path,
        damaged: impl FnMut(StorageError, Range<u16>) -> Result<()>,
    ) -> Result<Self> {
        list::read(shelf_in(shard_dir)?, damaged).map(Self::of)
    }

    fn of(version: Version) -> Self {
        Self(Arc::new(State {
            shelf: version.shelf.clone(),
            runs: (version.runs.len() as u64).into(),
            current: Mutex::new(Arc::new(version)),
            list_in_doubt: Mutex::new(false),
            commits: 0.into(),
            stop: Arc::default(),
            closing: false.into(),
            is_polite: false.into(),
            is_behind: false.into(),
            workers: 0.into(),
            memory: 0.into(),
            room: u64::MAX.into(),
            dropped_through: 0.into(),
            review_at: Millis::MAX.into(),
            vain_searches: 0.into(),
            patience: u64::MAX.into(),
            full_merge: FullMerge::default(),
            ingested_rows: 0.into(),
            checkpoints: 0.into(),
            compactions: 0.into(),
        }))
    }

    fn version(&self) -> Arc<Version> {
        lock(&self.current).clone()
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot::new(self.clone(), self.version())
    }

    /// Changes the tree, atomically and durably.
    fn commit(&self, change: impl FnOnce(&mut Version)) -> Result<()> {
        let mut in_doubt = lock(&self.list_in_doubt);
        let mut next = Version::clone(&self.version());
        change(&mut next);
        next.settle();
        list::draft(&next)?;
        *in_doubt = true;
        list::commit(&self.shelf)?;
        *in_doubt = false;
        self.publish(next);
        Ok(())
    }

    /// Changes what need not outlast a crash.
    fn amend(&self, change: impl FnOnce(&mut Version)) {
        let _changing = lock(&self.list_in_doubt);
        let mut next = Version::clone(&self.version());
        change(&mut next);
        self.publish(next);
    }

    fn publish(&self, next: Version) {
        self.runs.store(self.full_merge.runs_beside(&next) as u64, SeqCst);
        let next = Arc::new(next);
        let last = std::mem::replace(&mut *lock(&self.current), next);
        self.commits.fetch_add(1, SeqCst);
        drop(last);
        self.wake_compactor();
    }

    fn commits(&self) -> u64 {
        self.commits.load(SeqCst)
    }

    /// Removes the files that neither the tree nor a snapshot uses any more.
    fn empty_trash(&self) -> Result<()> {
        let in_doubt = lock(&self.list_in_doubt);
        let trash = if *in_doubt { Vec::new() } else { self.shelf.take_trash() };
        drop(in_doubt);
        trash.into_iter().try_for_each(|(kind, id)| self.shelf.remove(kind, id))
    }

    /// Makes the calling thread the one that is unparked when there may be something to compact.
    pub fn adopt_compactor(&self) {
        self.shelf.tender.get_or_init(std::thread::current);
    }

    pub fn wake_compactor(&self) {
        self.shelf.wake_tender();
    }

    /// How far the tree reaches into the log of `boot`.
    pub fn position(&self, boot: u64) -> Position {
        let checkpoint = &self.version().checkpoint;
        if checkpoint.boot == boot { checkpoint.position } else { Position::START }
    }

    /// Moves a tree that holds all earlier logs to the start of the log of `boot`.
    pub fn start_boot(&self, boot: u64) {
        self.checkpoints.store(0, Relaxed);
        self.amend(|Version { checkpoint, .. }| {
            (checkpoint.boot, checkpoint.position) = (boot, Position::START);
            if std::mem::take(&mut checkpoint.dropped_expired) {
                let mut databases = checkpoint.directory.databases.clone();
                databases.doubt_expiring_keys();
                checkpoint.directory = Arc::new(Directory::new(databases));
            }
        });
    }

    /// Notes that the tree holds all that was logged by the time `clock`.
    pub fn vouch_for(&self, clock: Millis) {
        if clock > self.version().checkpoint.clock {
            self.amend(|version| version.checkpoint.clock = clock);
        }
    }

    /// Setting this makes ingestion and compaction fail soon, leaving the tree whole.
    pub fn stop_flag(&self) -> Arc<AtomicBool> {
        self.stop.clone()
    }

    pub fn start_fold(&self) -> Fold {
        Fold::new(self.version().checkpoint.directory.databases.clone())
    }

    /// The memory that a fold may take under the bound.
    pub fn fold_bytes(&self) -> u64 {
        match self.memory.load(Relaxed) {
            0 => u64::MAX,
            memory => (memory.saturating_sub(BUFFER_BYTES) / 5 * 3).max(SMALLEST_FOLD),
        }
    }

    /// The memory that is left for the block cache.
    fn cache_bytes(&self, version: &Version) -> u64 {
        let pinned: u64 = version.tables().map(Table::pinned_bytes).sum();
        match self.memory.load(Relaxed) {
            0 => DEFAULT_CACHE,
            memory => {
                let left = memory.saturating_sub(BUFFER_BYTES + self.fold_bytes() + pinned);
                left.max(SMALLEST_CACHE)
            }
        }
    }

    /// How to write a run of about `bytes`.
    fn style(&self, version: &Version, bytes: u64) -> Style {
        // A table's index and filter, a fortieth of it, are in memory while it is written.
        let largest = self.fold_bytes().saturating_mul(2).clamp(SMALLEST_TABLE, LARGEST_TABLE);
        let table_bytes = (version.disk_bytes.max(bytes) / 16).clamp(SMALLEST_TABLE, largest);
        let table_bytes = table_bytes.min(self.room.load(Relaxed) / 4).max(SMALLEST_TABLE / 16);
        // Small runs take little of the disk, and are soon merged.
        Style { table_bytes, compressed: bytes >= version.disk_bytes / 4, filtered: true }
    }

    /// Adds the rows of `fold` and the position they reach, atomically and durably.
    pub fn ingest(&mut self, fold: Fold, boot: u64, position: Position) -> Result<()> {
        let directory = Arc::new(Directory::new(fold.databases.clone()));
        let ingested = self.write_run(fold, &directory).and_then(|run| {
            self.ingested_rows.store(run.sum(Table::rows), Relaxed);
            self.full_merge.add(run.sum(Table::weight));
            self.commit(|Version { checkpoint, runs, .. }| {
                runs.insert(0, run);
                (checkpoint.boot, checkpoint.position) = (boot, position);
                checkpoint.directory = directory;
            })
        });
        match ingested {
            Ok(()) => drop(self.checkpoints.fetch_add(1, Relaxed)),
            // The disk may be full, and another try needs the room.
            Err(_) => self.empty_trash()?,
        }
        ingested
    }

    fn write_run(&self, fold: Fold, directory: &Directory) -> Result<Run> {
        let mut style = self.style(&self.version(), fold.bytes());
        style.table_bytes = style.table_bytes.max(fold.bytes().min(LARGEST_TABLE / 4));
        // A checkpoint holds up writers or a start, so it leaves compression to the next merge.
        style.compressed = fold.bytes() >= 4 * self.disk_bytes();
        let (mut tables, mut open) = (Vec::new(), None::<TableWriter>);
        let mut pace = Pace::of_checkpoint(self);
        fold.drain(directory, |key, value| {
            pace.work(value.len())?;
            let table = match &mut open {
                Some(table) => table,
                None => open.insert(TableWriter::create(&self.shelf, style)?),
            };
            table.add_new(key, value)?;
            if let Some(full) = open.take_if(|table| table.is_full()) {
                tables.push(full.finish()?);
            }
            Ok(())
        })?;
        tables.extend(open.map(TableWriter::finish).transpose()?);
        Ok(Run { id: self.shelf.fresh_id(), floor: Slice::empty(), tables: tables.into() })
    }

    pub fn disk_bytes(&self) -> u64 {
        self.version().disk_bytes
    }

    /// How many runs there are, but for those that a full merge is making one of.
    pub fn runs(&self) -> usize {
        self.runs.load(SeqCst) as usize
    }

    /// For those in a hurry: compacts only if much has piled up.
    pub fn compact_if_overdue(&mut self) -> Result<()> {
        if self.runs() >= MOST_RUNS { Compactor::new(self.clone()).finish() } else { Ok(()) }
    }

    /// The figures that the tree knows.
    pub fn stats(&self) -> TreeStats {
        let version = self.version();
        let cached = lock(&self.shelf.cache).clone().size();
        TreeStats {
            runs: version.runs.len() as u64,
            tables: version.tables().count() as u64,
            value_files: version.value_files.len() as u64,
            disk_bytes: version.disk_bytes,
            cache_bytes: cached + version.tables().map(Table::pinned_bytes).sum::<u64>(),
            checkpoints: self.checkpoints.load(Relaxed),
            compactions: self.compactions.load(Relaxed),
            ..TreeStats::default()
        }
    }

    /// Passes on each row of each database, as the effect that would store it. In each bucket, a
    /// database's elements come after its keys.
    pub fn scan(&self, each: impl FnMut(Effect<'_>) -> Result<()>) -> Result<()> {
        self.snapshot().scan(each)
    }

    /// Reads every byte of every file, and passes on what it finds of each.
    pub fn verify(&self, mut each: impl FnMut(&Path, Result<()>)) {
        let version = self.version();
        each(&self.shelf.dir.join(list::LIST), Ok(()));
        let tables = version.tables().map(|table| (&table.file.claim, table.file.seal.hash));
        let values = version.value_files.values().map(|file| (&file.claim, file.hash));
        tables.chain(values).for_each(|(claim, hash)| each(&claim.path, claim.verify(hash)));
    }

    pub fn malformed(&self) -> StorageError {
        self.shelf.malformed()
    }

    /// What ends work that is abandoned for a stop.
    pub fn closed(&self) -> StorageError {
        StorageError::io("use", &self.shelf.dir, io::Error::other("the store is closing"))
    }
}
