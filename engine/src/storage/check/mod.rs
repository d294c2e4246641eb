//! Verifies a data folder that no server has open, and salvages what is sound of a damaged one.

mod log;
mod loss;
mod rows;
mod salvage;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex};

pub use self::loss::Loss;
use super::error::{Result, StorageError};
use super::files::FolderLock;
use super::manifest::Manifest;
use super::reader::Position;
use super::recovery::{self, Survey};
use super::segment::LogFolder;
use super::store::each_shard;
use super::tree::{Tree, lock};
use super::{BUCKETS, DEFAULT_CHECKPOINT_BYTES, Meter, Options, Seq};

/// The first sign of damage in each file.
#[derive(Default)]
struct Findings(Mutex<Vec<StorageError>>);

impl Findings {
    /// Keeps an error that is damage. Any other ends the check.
    fn note(&self, error: StorageError) -> Result<()> {
        let Some(path) = error.damaged_path() else { return Err(error) };
        let mut found = lock(&self.0);
        if found.iter().all(|known| known.damaged_path() != Some(path)) {
            found.push(error);
        }
        Ok(())
    }

    /// `None` for damage.
    fn sift<T>(&self, result: Result<T>) -> Result<Option<T>> {
        result.map(Some).or_else(|error| self.note(error).map(|()| None))
    }
}

/// What was found of one shard.
struct Checked {
    log: LogFolder,
    /// `None` without the list of tables, and so without a place in the log.
    tree: Option<Tree>,
    lost_buckets: BTreeSet<u16>,
    /// If the log is damaged, the size of the whole batches after that. Batches do not mark where
    /// records begin, so they are of no use.
    lost_tail: Option<u64>,
    /// The last record that can be read, and the last that every other shard agrees to.
    readable: Seq,
    kept: Seq,
    /// The last ticket up to `kept`.
    kept_ticket: u64,
}

impl Checked {
    fn checkpoint(&self) -> Position {
        self.tree.as_ref().map_or(Position::START, |tree| tree.position(self.log.boot))
    }
}

/// The outcome of a check. The folder stays locked while it lives.
pub struct Inspection {
    options: Options,
    lock: Arc<FolderLock>,
    manifest: Manifest,
    shards: Vec<Checked>,
    damage: Vec<StorageError>,
    keys: u64,
}

impl Inspection {
    /// Reads all of `dir` and changes nothing. Damage is a finding, not an error. `shard_of` is
    /// needed only if the manifest is lost.
    pub fn run(dir: &Path, shard_of: fn(u16, usize) -> usize, meter: &dyn Meter) -> Result<Self> {
        let lock = Arc::new(FolderLock::take(dir)?);
        let findings = Findings::default();
        let manifest = Manifest::read(dir).or_else(|error| {
            findings.note(error.clone())?;
            Manifest::deduce(dir, shard_of).ok_or(error)
        })?;
        let opened = each_shard(dir, 0..manifest.shards, |shard, _| {
            let mut lost_buckets = BTreeSet::new();
            let tree =
                Tree::inspect_around(&manifest.shard_folder(dir, shard), |error, buckets| {
                    lost_buckets.extend(buckets);
                    findings.note(error)
                });
            let (tree, log) = (findings.sift(tree)?, manifest.log_folder(dir, shard));
            Ok(Checked {
                log,
                tree,
                lost_buckets,
                lost_tail: None,
                readable: 0,
                kept: 0,
                kept_ticket: 0,
            })
        })?;

        let trees = opened.iter().filter_map(|it| Some(it.tree.as_ref()?.stats()));
        meter.begin("Verifying files", trees.map(|it| 1 + it.tables + it.value_files).sum());
        let verified = each_shard(dir, opened, |_, mut checked| {
            let mut errors = Vec::new();
            if let Some(tree) = &checked.tree {
                tree.verify(|_, outcome| {
                    errors.extend(outcome.err());
                    meter.advance(1);
                });
            }
            errors.into_iter().try_for_each(|error| findings.note(error))?;
            let survey = log::check(&mut checked, manifest.shards, &findings)?;
            Ok((checked, survey))
        })?;
        let (mut shards, surveys): (Vec<_>, Vec<Survey>) = verified.into_iter().unzip();
        for ((checked, survey), cut) in shards.iter_mut().zip(&surveys).zip(recovery::cut(&surveys))
        {
            (checked.kept, checked.kept_ticket) = (cut, survey.ticket_through(cut));
        }

        meter.begin("Decoding rows", BUCKETS.into());
        let keys = each_shard(dir, &mut shards, |shard, checked| {
            rows::check(checked, &manifest.buckets_of(shard).collect(), &findings, meter)
        })?;
        let mut damage = findings.0.into_inner().expect("no holder panics");
        damage.sort_by(|a, b| a.damaged_path().cmp(&b.damaged_path()));
        let (dir, checkpoint_bytes) = (dir.into(), DEFAULT_CHECKPOINT_BYTES);
        let options = Options { dir, shards: shards.len(), shard_of, checkpoint_bytes };
        Ok(Self { options, lock, manifest, shards, damage, keys: keys.iter().sum() })
    }

    /// One error for each file that is damaged or missing.
    pub fn damage(&self) -> &[StorageError] {
        &self.damage
    }

    /// How many shards the folder has.
    pub fn shards(&self) -> usize {
        self.shards.len()
    }

    /// The keys that were read from the trees, expired ones included.
    pub fn keys(&self) -> u64 {
        self.keys
    }

    /// The records that the logs add to those.
    pub fn records(&self) -> u64 {
        self.shards.iter().map(|it| it.kept - it.checkpoint().seq).sum()
    }
}
