//! One shard's LSM tree: its rows, and the log position that they reach.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use bytes::{Buf, BufMut};
use lsm_tree::compaction::filter::Context as FilterContext;
use lsm_tree::compaction::{CompactionFilter, Factory, ItemAccessor, Leveled, Verdict};
use lsm_tree::config::{BlockSizePolicy, PartitioningPolicy};
use lsm_tree::{AbstractTree, AnyTree, Cache, DescriptorTable, Guard, SeqNo};

use super::effect::Effect;
use super::error::{Context, Result, StorageError};
use super::fold::Fold;
use super::reader::Position;
use super::row::{self, Databases, Generation};
use super::{files, format};

const MAGIC: format::Magic = b"HEATTREE";
const FOLDER: &str = "tree";
const TABLES: &str = "tables";

/// The row that describes the checkpoint. It sorts before all others.
const CHECKPOINT_KEY: &[u8] = &[0];

/// One thread owns the tree and holds no snapshot, so only the newest version ever matters.
const NEWEST: SeqNo = SeqNo::MAX;

const BLOCK_BYTES: u32 = 16 << 10;
const TABLE_BYTES: u64 = 64 << 20;
const CACHE_BYTES: u64 = 1 << 20;
const OPEN_TABLES: usize = 32;

/// How many checkpoints pile up before they are merged into the levels below.
const PILED_RUNS: u8 = 4;
const OVERDUE_RUNS: usize = 4 * PILED_RUNS as usize;

pub(super) struct Tree {
    dir: PathBuf,
    tables: AnyTree,
    sweeper: Arc<Sweeper>,
    /// The boot whose log `position` lies in.
    boot: u64,
    position: Position,
    databases: Databases,
}

impl Tree {
    /// Makes an empty tree. It can be opened again once it has had an ingestion.
    pub fn create(shard_dir: &Path) -> Result<Self> {
        let dir = shard_dir.join(FOLDER);
        files::make_folder(&dir.join(TABLES))?;
        Self::open_tables(dir)
    }

    pub fn open(shard_dir: &Path) -> Result<Self> {
        let dir = shard_dir.join(FOLDER);
        check_table_list(&dir)?;
        // Opening deletes what the newest table list leaves out, so that list must be durable.
        files::sync(&dir)?;
        let mut tree = Self::open_tables(dir)?;
        let checkpoint = tree.tables.get(CHECKPOINT_KEY, NEWEST).map_err(|it| tree.explain(it))?;
        let checkpoint = checkpoint.ok_or_else(|| tree.damaged("it records no checkpoint"))?;
        (tree.boot, tree.position, tree.databases) =
            format::unwrap(&tree.dir, MAGIC, &checkpoint, |body| {
                let mut field = || body.try_get_u64_le();
                let boot = field()?;
                let position = Position {
                    segment: field()?,
                    offset: field()?,
                    batch: field()?,
                    skip: field()?,
                    log_bytes: field()?,
                    seq: field()?,
                    ticket: field()?,
                };
                Ok((boot, position, Databases::decode(body)?))
            })?;
        Ok(tree)
    }

    fn open_tables(dir: PathBuf) -> Result<Self> {
        let sweeper = Arc::new(Sweeper::default());
        let counter = lsm_tree::SequenceNumberCounter::default();
        let absolute = std::path::absolute(&dir).doing("open", &dir)?;
        let tables = lsm_tree::Config::new(absolute, counter.clone(), Default::default())
            .use_cache(Arc::new(Cache::with_capacity_bytes(CACHE_BYTES)))
            .use_descriptor_table(Some(Arc::new(DescriptorTable::new(OPEN_TABLES))))
            .data_block_size_policy(BlockSizePolicy::all(BLOCK_BYTES))
            .index_block_partitioning_policy(PartitioningPolicy::all(true))
            .filter_block_partitioning_policy(PartitioningPolicy::all(true))
            .with_compaction_filter_factory(Some(sweeper.clone()))
            .open()
            .map_err(|error| explain(&dir, error))?;
        // New tables must outrank all that survive.
        counter.set(tables.get_highest_seqno().map_or(0, |highest| highest + 1));
        let databases = Databases::default();
        Ok(Self { dir, tables, sweeper, boot: 0, position: Position::START, databases })
    }

    /// How far the tree reaches into the log of `boot`.
    pub fn position(&self, boot: u64) -> Position {
        if self.boot == boot { self.position } else { Position::START }
    }

    /// Setting this makes ingestion and compaction fail soon, leaving the tree as it was.
    pub fn stop_flag(&self) -> Arc<AtomicBool> {
        self.sweeper.stop.clone()
    }

    pub fn check_stop(&self) -> Result<()> {
        check_stop(&self.sweeper.stop).map_err(|error| self.explain(error))
    }

    pub fn start_fold(&self) -> Fold {
        Fold::new(self.databases.clone())
    }

    /// Adds the rows of `fold` and the position they reach, atomically and durably.
    pub fn ingest(&mut self, mut fold: Fold, boot: u64, position: Position) -> Result<()> {
        let Position { segment, offset, batch, skip, log_bytes, seq, ticket } = position;
        let mut body = Vec::new();
        for field in [boot, segment, offset, batch, skip, log_bytes, seq, ticket] {
            body.put_u64_le(field);
        }
        let databases = fold.databases.clone();
        databases.encode(&mut body);
        let result = self.tables.ingestion().and_then(|mut ingestion| {
            ingestion.write(CHECKPOINT_KEY, format::wrap(MAGIC, &body))?;
            // The ingestion takes keys in order, so the tombstones of dropped elements go in
            // between the fold's rows.
            let mut dropped = std::mem::take(&mut fold.dropped);
            dropped.sort_unstable_by(|a, b| b.cmp(a));
            let mut write = |row: Option<(&[u8], Option<&[u8]>)>| {
                check_stop(&self.sweeper.stop)?;
                let is_passed = |prefix: &mut [u8; _]| {
                    row.is_none_or(|(key, _)| &prefix[..] < key && !key.starts_with(prefix))
                };
                while let Some(prefix) = dropped.pop_if(is_passed) {
                    for entry in self.tables.prefix(prefix, NEWEST, None) {
                        check_stop(&self.sweeper.stop)?;
                        ingestion.write_tombstone(entry.key()?)?;
                    }
                }
                match row.filter(|(key, _)| dropped.last().is_none_or(|it| !key.starts_with(it))) {
                    Some((key, Some(value))) => ingestion.write(key, value),
                    Some((key, None)) => ingestion.write_tombstone(key),
                    None => Ok(()),
                }
            };
            fold.drain(|key, value| write(Some((key, value))))?;
            write(None)?;
            ingestion.finish()
        });
        self.conclude(result)?;
        (self.boot, self.position, self.databases) = (boot, position, databases);
        Ok(())
    }

    /// Compacts until the tree is in shape.
    pub fn compact(&mut self) -> Result<()> {
        *self.sweeper.live.lock().expect("no holder panics") = self.databases.live();
        // Cleared rows are never overwritten, so nothing else might ever merge their tables. The
        // writes that made them pay for this rewrite.
        if self.databases.cleared_bytes > self.tables.disk_space() / 2 {
            self.conclude(self.tables.major_compact(TABLE_BYTES, NEWEST))?;
            self.databases.cleared_bytes = 0;
        }
        // The strategy counts tables, and one large checkpoint makes several.
        if self.tables.l0_run_count() < PILED_RUNS.into() {
            return Ok(());
        }
        let strategy = Leveled::default().with_l0_threshold(PILED_RUNS);
        let strategy = Arc::new(strategy.with_table_target_size(TABLE_BYTES));
        loop {
            let before = self.tables.current_version().id();
            self.conclude(self.tables.compact(strategy.clone(), NEWEST))?;
            if self.tables.current_version().id() == before {
                return Ok(());
            }
        }
    }

    /// For those in a hurry: compacts only if much has piled up.
    pub fn compact_if_overdue(&mut self) -> Result<()> {
        if self.tables.l0_run_count() >= OVERDUE_RUNS { self.compact() } else { Ok(()) }
    }

    /// Passes on each row of each database, as the effect that would store it. In each bucket, a
    /// database's elements come after its keys.
    pub fn scan(&self, mut each: impl FnMut(Effect<'_>) -> Result<()>) -> Result<()> {
        let live = self.databases.live();
        for entry in self.tables.iter(NEWEST, None) {
            let (tree_key, value) = entry.into_inner().map_err(|error| self.explain(error))?;
            if let Some(&db) = row::generation(&tree_key).and_then(|it| live.get(&it)) {
                each(row::decode(db, &tree_key, &value).ok_or_else(|| self.malformed())?)?;
            }
        }
        Ok(())
    }

    /// Ends an operation that made files. The library gives them default permissions, which only
    /// the private folders around them cover until now.
    fn conclude(&self, result: lsm_tree::Result<()>) -> Result<()> {
        let restricted = [self.dir.clone(), self.dir.join(TABLES)].iter().try_for_each(|dir| {
            files::entries(dir)?.iter().filter(|path| path.is_file()).try_for_each(|path| {
                let private = Permissions::from_mode(files::FILE_MODE);
                fs::set_permissions(path, private).doing("set the permissions of", path)
            })
        });
        result.map_err(|error| self.explain(error)).and(restricted)
    }

    pub fn malformed(&self) -> StorageError {
        self.damaged("a row is malformed")
    }

    fn damaged(&self, problem: &'static str) -> StorageError {
        StorageError::DamagedTree { path: self.dir.clone(), problem }
    }

    /// The library's errors name no file, so for damage this looks for the table that has it.
    fn explain(&self, error: lsm_tree::Error) -> StorageError {
        let mut error = explain(&self.dir, error);
        if let StorageError::DamagedTree { path, .. } = &mut error {
            let version = self.tables.current_version();
            let mut tables = version.iter_tables();
            if let Some(table) = tables.find(|table| table.iter().any(|row| row.is_err())) {
                *path = self.dir.join(TABLES).join(table.id().to_string());
            }
        }
        error
    }
}

fn explain(dir: &Path, error: lsm_tree::Error) -> StorageError {
    let problem = match error {
        lsm_tree::Error::Io(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
            return StorageError::io("use the tables in", dir, error);
        }
        lsm_tree::Error::ChecksumMismatch { .. } => "a block fails its checksum",
        _ => "a table is missing or malformed",
    };
    StorageError::DamagedTree { path: dir.into(), problem }
}

/// Verifies the tree's list of tables. Without one the library would start an empty tree, and it
/// does not check the list against the checksum it stores.
fn check_table_list(dir: &Path) -> Result<()> {
    let pointer_path = dir.join("current");
    let pointer = fs::read(&pointer_path).needing(&pointer_path)?;
    let mut pointer = pointer.as_slice();
    let (Ok(version), Ok(checksum)) = (pointer.try_get_u64_le(), pointer.try_get_u128_le()) else {
        return Err(StorageError::damaged(&pointer_path, 0, "it ends too early"));
    };
    let path = files::numbered_path(dir, "v", version);
    if xxhash_rust::xxh3::xxh3_128(&fs::read(&path).needing(&path)?) != checksum {
        return Err(StorageError::damaged(&path, 0, "its checksum is wrong"));
    }
    Ok(())
}

fn check_stop(stop: &AtomicBool) -> lsm_tree::Result<()> {
    if stop.load(Ordering::Relaxed) {
        return Err(io::Error::other("the store is closing").into());
    }
    Ok(())
}

/// Makes compaction drop the rows of cleared generations, and give up when the store closes.
#[derive(Default)]
struct Sweeper {
    live: Mutex<foldhash::HashMap<Generation, u16>>,
    stop: Arc<AtomicBool>,
}

impl Factory for Sweeper {
    fn name(&self) -> &str {
        "cleared generations"
    }

    fn make_filter(&self, _: &FilterContext) -> Box<dyn CompactionFilter> {
        let live = self.live.lock().expect("no holder panics").clone();
        Box::new(Sweep { live, stop: self.stop.clone() })
    }
}

struct Sweep {
    live: foldhash::HashMap<Generation, u16>,
    stop: Arc<AtomicBool>,
}

impl CompactionFilter for Sweep {
    fn filter_item(
        &mut self,
        row: ItemAccessor<'_>,
        _: &FilterContext,
    ) -> lsm_tree::Result<Verdict> {
        check_stop(&self.stop)?;
        // No tombstone is needed: an older version that this uncovers is just as unreachable.
        let is_cleared = row::generation(row.key()).is_some_and(|it| !self.live.contains_key(&it));
        Ok(if is_cleared { Verdict::Destroy } else { Verdict::Keep })
    }
}
