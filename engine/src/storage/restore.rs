//! Fills a new data folder with keys. A marker keeps servers out until it is whole.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::error::{Context, StorageError};
use super::files::{self, FolderLock, UNFINISHED_RESTORE};
use super::{BucketOf, Census, Log, Options, Records, Store, Upkeep};
use crate::collection::{Kind, Malformed};
use crate::journal::HAS_ELEMENTS;
use crate::key::{Db, SYSTEM_DB};
use crate::portable::{Assembly, Head, Piece};

/// What all shards together collect before they write.
const UNWRITTEN_BYTES: usize = 8 << 20;
/// What one shard does.
const RECORD_BYTES: usize = 1 << 20;

/// Why a folder was not restored. Each is one line, with the cause and the remedy.
#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    /// The folder holds something.
    #[error("{} is not empty; choose a --dir that is empty or does not exist", .0.display())]
    Occupied(PathBuf),
    /// A piece is none that a shard would have given.
    #[error("the backup holds a malformed value; use another")]
    Malformed,
    /// The folder cannot be written.
    #[error(transparent)]
    Storage(#[from] StorageError),
}

type Result<T> = std::result::Result<T, RestoreError>;

/// A data folder in the making. Dropping it unfinished removes all that it has written.
pub struct Restoration {
    /// Closed before the folder is emptied.
    shards: Vec<Filling>,
    options: Options,
    bucket_of: BucketOf,
    /// The key that elements belong to, with its shard and database, and the collection that they
    /// are tried on. A server would stop at one that it cannot take.
    collection: Option<(usize, Db, Vec<u8>, Assembly)>,
    last_id: u64,
    claim: Claim,
}

impl Restoration {
    /// Takes the folder, which must be empty or absent.
    pub fn begin(options: Options, bucket_of: BucketOf) -> Result<Self> {
        let claim = Claim::take(&options.dir)?;
        let store = Store::open_locked(options.clone(), claim.lock.clone(), &())?;
        let shards = store.into_shards().into_iter().map(|shard| {
            shard.tree().set_memory(options.checkpoint_bytes / 2 / options.shards as u64);
            let (log, upkeep) = shard.start_stepped();
            let counts = [Census { keys: 0, expiring: 0, exact: true }; _];
            Filling { records: Records::new(bucket_of), log, upkeep, counts }
        });
        Ok(Self {
            shards: shards.collect(),
            options,
            bucket_of,
            collection: None,
            last_id: 0,
            claim,
        })
    }

    /// Adds a key, which must be a new one, or an element of the last.
    pub fn add(&mut self, piece: Piece<'_>) -> Result<()> {
        let shard = match piece {
            Piece::Key(head) => self.add_key(head).map_err(|Malformed| RestoreError::Malformed)?,
            Piece::Element(name, value) => {
                let (shard, db, key, trial) =
                    self.collection.as_mut().ok_or(RestoreError::Malformed)?;
                trial.add(name, value).map_err(|Malformed| RestoreError::Malformed)?;
                self.shards[*shard].records.elements(*db, key, self.last_id).set(name, Some(value));
                *shard
            }
        };
        let share = RECORD_BYTES.min(UNWRITTEN_BYTES / self.shards.len());
        if self.shards[shard].records.open_bytes() >= share {
            self.shards[shard].write(&self.options.dir)?;
        }
        Ok(())
    }

    fn add_key(&mut self, head: Head<'_>) -> std::result::Result<usize, Malformed> {
        let Head { db, key, kind, has_elements, deadline, value } = head;
        let is_plain = kind == Kind::String as u8 && !has_elements;
        let trial = (!is_plain).then(|| Assembly::new(head)).transpose()?;
        let shard = (self.options.shard_of)((self.bucket_of)(key), self.shards.len());
        let Filling { records, counts, .. } = &mut self.shards[shard];
        let census = counts.get_mut(usize::from(db)).ok_or(Malformed)?;
        census.keys += 1;
        census.expiring += u64::from(deadline.is_some());
        self.collection = trial.filter(|_| has_elements).map(|it| (shard, db, key.to_vec(), it));
        if has_elements {
            self.last_id += 1;
            let value = [&self.last_id.to_be_bytes(), value].concat();
            records.put_kind(db, key, kind | HAS_ELEMENTS, deadline, &value);
        } else {
            records.put_kind(db, key, kind, deadline, value);
        }
        Ok(shard)
    }

    /// Makes everything durable, and then lets servers in.
    pub fn finish(mut self) -> Result<()> {
        while let Some(mut shard) = self.shards.pop() {
            for (db, census) in (0..).zip(shard.counts).filter(|(_, census)| census.keys > 0) {
                shard.records.census(db, census);
            }
            shard.write(&self.options.dir)?;
            shard.log.close()?;
        }
        // This folds the rest of the logs, which the first start would have to do otherwise.
        drop(Store::open_locked(self.options.clone(), self.claim.lock.clone(), &())?);
        Ok(self.claim.keep()?)
    }
}

/// One shard, whose background work is done in between its writes.
struct Filling {
    records: Records,
    log: Log,
    upkeep: Upkeep,
    counts: [Census; SYSTEM_DB as usize + 1],
}

impl Filling {
    fn write(&mut self, dir: &Path) -> super::Result<()> {
        self.records.seal(None);
        while self.records.sealed_bytes() > 0 {
            if let Some(write) = self.log.next_write(&mut self.records) {
                let written = write.perform().doing("write", write.path())?;
                self.log.written(write, Ok(written));
                self.log.commit(|_| {});
            } else if !self.upkeep.prepare_segment()? && !self.upkeep.checkpoint()? {
                return Err(io::Error::from(ErrorKind::StorageFull)).doing("write to", dir);
            }
        }
        self.upkeep.checkpoint().map(drop)
    }
}

/// A folder that was empty, is locked, and has the marker.
struct Claim {
    dir: PathBuf,
    existed: bool,
    is_kept: bool,
    lock: Arc<FolderLock>,
}

impl Claim {
    fn take(dir: &Path) -> Result<Self> {
        let existed = dir.exists();
        files::make_folder(dir)?;
        let lock = Arc::new(FolderLock::take(dir)?);
        if !files::entries(dir)?.is_empty() {
            return Err(RestoreError::Occupied(dir.into()));
        }
        let claim = Self { dir: dir.into(), existed, is_kept: false, lock };
        let marker = dir.join(UNFINISHED_RESTORE);
        files::creating().open(&marker).doing("create", &marker)?;
        files::sync(dir)?;
        Ok(claim)
    }

    fn remove_marker(&self) -> super::Result<()> {
        let marker = self.dir.join(UNFINISHED_RESTORE);
        files::sync(&self.dir)?;
        fs::remove_file(&marker).doing("remove", &marker)?;
        files::sync(&self.dir)
    }

    fn keep(&mut self) -> super::Result<()> {
        // The data is whole, whatever becomes of the marker.
        self.is_kept = true;
        self.remove_marker()
    }

    /// The marker goes last.
    fn clean(&self) -> super::Result<()> {
        for path in files::entries(&self.dir)? {
            if path.is_dir() {
                fs::remove_dir_all(&path).doing("remove", &path)?;
            } else if !path.ends_with(UNFINISHED_RESTORE) {
                fs::remove_file(&path).doing("remove", &path)?;
            }
        }
        self.remove_marker()?;
        if self.existed { Ok(()) } else { fs::remove_dir(&self.dir).doing("remove", &self.dir) }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.is_kept
            && let Err(error) = self.clean()
        {
            tracing::warn!("an unfinished restore is left behind: {error}");
        }
    }
}
