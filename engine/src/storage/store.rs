//! Opens a data folder: locks it, recovers every shard, and starts the next boot.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{mem, panic, thread};

use super::effect::{Effect, ElementsName, RowName};
use super::error::{Context, Result};
use super::files::{self, FolderLock};
use super::manifest::Manifest;
use super::reader::Position;
use super::row::Content;
use super::tree::Tree;
use super::upkeep::{Link, Upkeep};
use super::{BUCKETS, Log, checkpoint, recovery};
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
    fn checkpoint_bytes_among(&self, shards: u16) -> u64 {
        (self.checkpoint_bytes / u64::from(shards)).max(SMALLEST_SHARD_CHECKPOINT)
    }

    /// The manifest that follows `last`.
    fn next_manifest(&self, last: &Manifest) -> Manifest {
        let shards = u16::try_from(self.shards).expect("there are at most 65,535 shards");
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
        let dir = &options.dir;
        files::make_folder(dir)?;
        let lock = Arc::new(FolderLock::take(dir)?);
        let last = Manifest::read_or_create(dir)?;
        let next = options.next_manifest(&last);

        let mut trees = recover(&options, &last)?;
        if next.layout != last.layout {
            last.remove_other_layouts(dir)?;
            trees = rewrite(&options, trees, &next)?;
        }
        let log_folder = |shard| next.log_folder(dir, shard);
        let checkpoint_bytes = options.checkpoint_bytes_among(next.shards);
        let shards = each_shard(dir, trees, |shard, tree| {
            let (upkeep, link) =
                Upkeep::create(log_folder(shard), tree, checkpoint_bytes, lock.clone())?;
            Ok(ShardStore { shard, upkeep, link })
        })?;

        // Until here the old logs are whole, and another recovery would cut them alike.
        next.write(dir)?;
        next.remove_other_layouts(dir)?;
        (0..next.shards).try_for_each(|shard| log_folder(shard).remove_other_boots())?;
        Ok(Self { boot: next.boot, shards })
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

/// Runs `work` on one thread for each of `inputs`, which are in the order of the shards.
fn each_shard<I: Send, O: Send>(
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

/// Opens the trees of `manifest`, and folds into each what its log keeps.
fn recover(options: &Options, manifest: &Manifest) -> Result<Vec<Tree>> {
    let dir = &options.dir;
    // This comes first because even opening a tree tidies its folder.
    let folders = each_shard(dir, 0..manifest.shards, |shard, _| {
        let folder = manifest.log_folder(dir, shard);
        folder.check_format().map(|()| folder)
    })?;
    let surveyed = each_shard(dir, folders, |shard, folder| {
        let tree = Tree::open(&manifest.shard_folder(dir, shard))?;
        let survey = recovery::survey(&folder, tree.position(folder.boot), manifest.shards)?;
        Ok(((tree, folder), survey))
    })?;
    let (shards, surveys): (Vec<_>, Vec<_>) = surveyed.into_iter().unzip();
    let cuts = recovery::cut(&surveys);
    each_shard(dir, shards, |shard, (mut tree, folder)| {
        let through = cuts[usize::from(shard)];
        let checkpoint_bytes = options.checkpoint_bytes_among(manifest.shards);
        while tree.position(folder.boot).seq < through {
            checkpoint::advance(&mut tree, &folder, through, checkpoint_bytes)?;
            tree.compact_if_overdue()?;
        }
        Ok(tree)
    })
}

/// Makes the trees of `manifest`, and deals the rows of `old` to them.
fn rewrite(options: &Options, old: Vec<Tree>, manifest: &Manifest) -> Result<Vec<Tree>> {
    let dir = &options.dir;
    files::make_folder(&manifest.layout_folder(dir))?;
    let create = |shard, _| Tree::create(&manifest.shard_folder(dir, shard));
    let mut trees = each_shard(dir, 0..manifest.shards, create)?;
    let mut folds: Vec<_> = trees.iter().map(Tree::start_fold).collect();
    let checkpoint_bytes = options.checkpoint_bytes_among(manifest.shards);
    for source in old {
        source.scan(|effect| {
            let (Effect::Put(RowName { bucket, .. }, _)
            | Effect::Element(ElementsName { bucket, .. }, ..)) = effect
            else {
                unreachable!("a tree holds only rows and elements");
            };
            let shard = usize::from(manifest.shard_of_bucket[usize::from(bucket)]);
            let (tree, fold) = (&mut trees[shard], &mut folds[shard]);
            fold.apply(effect);
            if checkpoint::is_full(fold, checkpoint_bytes) {
                let next = fold.successor();
                tree.ingest(mem::replace(fold, next), manifest.boot, Position::START)?;
                tree.compact_if_overdue()?;
            }
            Ok(())
        })?;
    }
    each_shard(dir, trees.into_iter().zip(folds), |_, (mut tree, fold)| {
        tree.ingest(fold, manifest.boot, Position::START)?;
        Ok(tree)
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
}

impl ShardStore {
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
        Ok(Log::new(self.shard, self.link))
    }

    /// Starts no threads, and leaves their work to the caller.
    pub fn start_stepped(self) -> (Log, Upkeep) {
        (Log::new(self.shard, self.link), self.upkeep)
    }
}
