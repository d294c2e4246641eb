//! Opens a data folder: locks it, recovers every shard, and starts the next boot.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{panic, thread};

use super::effect::{Effect, RowName};
use super::error::{Context, Result};
use super::files::{self, FolderLock};
use super::manifest::Manifest;
use super::rewrite::rewrite;
use super::row::Content;
use super::space::{Room, Space};
use super::tree::Tree;
use super::upkeep::{Link, Upkeep};
use super::{BUCKETS, Log, Meter, recovery};
use crate::collection::Malformed;

/// The default for [`Options::checkpoint_bytes`].
pub const DEFAULT_CHECKPOINT_BYTES: u64 = 512 << 20;

const SMALLEST_SHARD_CHECKPOINT: u64 = 32 << 10;

/// How to open a [`Store`].
#[derive(Clone, Debug)]
pub struct Options {
    /// The data folder. It is made if absent.
    pub dir: PathBuf,
    /// From 1 to 65,535. It may differ between starts.
    pub shards: usize,
    /// The shard of a bucket. When the answers change, the start rewrites the data.
    pub shard_of: fn(bucket: u16, shards: usize) -> usize,
    /// The log bytes that trigger a checkpoint, shared equally among the shards. The logs take up
    /// to about twice this on disk, and a checkpoint holds up to half of it in memory.
    pub checkpoint_bytes: u64,
}

impl Options {
    fn shard_count(&self) -> u16 {
        u16::try_from(self.shards).expect("there are at most 65,535 shards")
    }

    pub(super) fn checkpoint_bytes_among(&self, shards: u16) -> u64 {
        (self.checkpoint_bytes / u64::from(shards.max(1))).max(SMALLEST_SHARD_CHECKPOINT)
    }

    /// The manifest that follows `last`.
    pub(super) fn next_manifest(&self, last: &Manifest) -> Manifest {
        let shards = self.shard_count();
        let shard_of = |bucket| {
            let shard = (self.shard_of)(bucket, self.shards);
            assert!(shard < self.shards, "bucket {bucket} is given to shard {shard} of {shards}");
            shard as u16
        };
        let shard_of_bucket: Vec<_> = (0..BUCKETS).map(shard_of).collect();
        let changed = shards != last.shards || shard_of_bucket != last.shard_of_bucket;
        let layout = last.layout + u64::from(changed);
        Manifest { boot: last.boot + 1, layout, shards, shard_of_bucket }
    }
}

/// A locked and recovered data folder.
pub struct Store {
    boot: u64,
    shards: Vec<ShardStore>,
}

impl Store {
    /// Makes and locks the folder, and recovers all shards in parallel. A crash at any point of
    /// this loses nothing.
    pub fn open(options: Options) -> Result<Self> {
        Self::open_metered(options, &())
    }

    /// As [`open`](Self::open), telling its progress.
    pub fn open_metered(options: Options, meter: &dyn Meter) -> Result<Self> {
        files::make_folder(&options.dir)?;
        let lock = Arc::new(FolderLock::take(&options.dir)?);
        Self::open_locked(options, lock, meter)
    }

    pub(super) fn open_locked(
        options: Options,
        lock: Arc<FolderLock>,
        meter: &dyn Meter,
    ) -> Result<Self> {
        let mut start = Start::new(options, lock, meter)?;
        let store = match start.run() {
            Err(error) if error.is_lack_of_room() => {
                // An attempt that fails is like a crash, so there can be another.
                start.space.spend_all()?;
                let _shortage = start.space.shortage(Room::Scarce, None);
                start.frugal = true;
                start.run().and_then(|store| start.space.regain().map(|()| store))?
            }
            other => other?,
        };
        start.space.review()?;
        Ok(store)
    }

    /// Counts the starts on this folder, from 1.
    pub fn boot(&self) -> u64 {
        self.boot
    }

    /// The shards, in order. The folder stays locked until the last of them, or its log, is gone.
    pub fn into_shards(self) -> Vec<ShardStore> {
        self.shards
    }
}

/// One start on a locked folder.
pub(super) struct Start<'a> {
    pub options: Options,
    pub meter: &'a dyn Meter,
    pub space: Arc<Space>,
    /// The disk is full, so space counts for more than time.
    pub frugal: bool,
    lock: Arc<FolderLock>,
}

impl<'a> Start<'a> {
    pub fn new(mut options: Options, lock: Arc<FolderLock>, meter: &'a dyn Meter) -> Result<Self> {
        let space = Space::open(&options.dir, options.shard_count())?;
        // The logs alone would fill a small disk.
        options.checkpoint_bytes = options.checkpoint_bytes.min(space.size() / 8);
        Ok(Self { options, meter, space, frugal: false, lock })
    }

    fn run(&self) -> Result<Store> {
        let last = Manifest::read_or_create(&self.options.dir)?;
        let next = self.options.next_manifest(&last);
        let mut trees = recovery::recover(self, &last)?;
        if next.layout != last.layout {
            trees = rewrite(self, (&last, &trees), &next)?;
        }
        self.begin_boot(&next, trees)
    }

    /// Starts a log above each of `trees`, and switches the folder to `next`.
    pub fn begin_boot(&self, next: &Manifest, trees: Vec<Tree>) -> Result<Store> {
        let dir = &self.options.dir;
        let log_folder = |shard| next.log_folder(dir, shard);
        let checkpoint_bytes = self.options.checkpoint_bytes_among(next.shards);
        let shards = each_shard(dir, trees, |shard, tree| {
            let (lock, space) = (self.lock.clone(), self.space.clone());
            let (upkeep, link) =
                Upkeep::create(log_folder(shard), tree, checkpoint_bytes, lock, space.clone())?;
            Ok(ShardStore { shard, upkeep, link, space })
        })?;

        // Until here the old logs are whole from their checkpoints on, and another recovery would
        // cut them alike.
        next.write(dir)?;
        next.remove_other_layouts(dir)?;
        (0..next.shards).try_for_each(|shard| log_folder(shard).remove_other_boots())?;
        Ok(Store { boot: next.boot, shards })
    }
}

/// Runs `work` on one thread for each of `inputs`, which are in the order of the shards.
pub(super) fn each_shard<I: Send, O: Send>(
    dir: &Path,
    inputs: impl IntoIterator<Item = I>,
    work: impl Fn(u16, I) -> Result<O> + Sync,
) -> Result<Vec<O>> {
    let work = &work;
    thread::scope(|scope| {
        let spawn = |(shard, input)| {
            let thread = thread::Builder::new().spawn_scoped(scope, move || work(shard, input));
            thread.doing("start a thread for", dir)
        };
        let threads: Vec<_> = (0..=u16::MAX).zip(inputs).map(spawn).collect::<Result<_>>()?;
        let results = threads.into_iter().map(|thread| thread.join());
        results.map(|result| result.unwrap_or_else(|cause| panic::resume_unwind(cause))).collect()
    })
}

/// What a store holds, as it was given to [`Records`](super::Records).
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the fields are the arguments of the calls that stored them")]
pub enum Stored<'a> {
    /// A key.
    Row { db: u16, key: &'a [u8], kind: u8, deadline: Option<u64>, value: &'a [u8] },
    /// An element of a collection.
    Element { id: u64, name: &'a [u8], value: &'a [u8] },
}

/// One recovered shard, ready to be loaded and started.
pub struct ShardStore {
    shard: u16,
    upkeep: Upkeep,
    link: Link,
    space: Arc<Space>,
}

impl ShardStore {
    /// The shard's tree, for reading it and steering its upkeep.
    pub fn tree(&self) -> super::TreeHandle {
        self.upkeep.handle()
    }

    /// The disk space that all shards of the store share.
    pub fn space(&self) -> Arc<Space> {
        self.space.clone()
    }

    /// Passes on every row and element, expired or not. Elements come after their row.
    pub fn load(&self, mut each: impl FnMut(Stored<'_>) -> Result<(), Malformed>) -> Result<()> {
        let tree = self.upkeep.tree();
        tree.scan(|effect| {
            let stored = match effect {
                Effect::Put(RowName { db, key, .. }, Content { kind, deadline, value }) => {
                    Stored::Row { db, key, kind, deadline, value }
                }
                Effect::Element(of, name, Some(value)) => {
                    Stored::Element { id: of.id, name, value }
                }
                _ => unreachable!("a tree holds only rows and elements"),
            };
            each(stored).map_err(|Malformed| tree.malformed())
        })
    }

    /// Starts the shard's background threads, on `cpu` if one is given. They call `wake` when the
    /// log may have room again, or has failed.
    pub fn start(mut self, cpu: Option<usize>, wake: Box<dyn Fn() + Send + Sync>) -> Result<Log> {
        self.upkeep.spawn(&mut self.link, cpu, wake.into())?;
        Ok(Log::new(self.shard, self.link, self.space))
    }

    /// Starts no threads, and leaves their work to the caller.
    pub fn start_stepped(self) -> (Log, Upkeep) {
        (Log::new(self.shard, self.link, self.space), self.upkeep)
    }
}
