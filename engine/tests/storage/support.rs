//! A store in a temporary folder, driven one step at a time.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use heatsink_engine::storage::{
    BUCKETS, Log, Options, Records, Seq, ShardStore, StorageError, Store, Upkeep, Write,
};
use heatsink_engine::{Backing, Shard};
use tempfile::TempDir;

pub const BLOCK: u64 = 4096;

/// By database and key: the deadline and the value.
pub type Rows = BTreeMap<(u16, Vec<u8>), (Option<u64>, Vec<u8>)>;

pub fn bucket_of(key: &[u8]) -> u16 {
    crc32fast::hash(key) as u16 % BUCKETS
}

pub fn shard_of(bucket: u16, shards: usize) -> usize {
    usize::from(bucket) % shards
}

pub struct Folder {
    home: TempDir,
    pub checkpoint_bytes: u64,
}

impl Folder {
    pub fn new() -> Self {
        Self::within(&std::env::temp_dir())
    }

    /// For tests that sync very often.
    pub fn in_memory() -> Self {
        let memory = Path::new("/dev/shm");
        if memory.is_dir() { Self::within(memory) } else { Self::new() }
    }

    fn within(parent: &Path) -> Self {
        let home = tempfile::tempdir_in(parent).expect("a temporary folder");
        Self { home, checkpoint_bytes: 256 << 10 }
    }

    pub fn dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    pub fn path(&self, within: &str) -> PathBuf {
        self.dir().join(within)
    }

    /// A segment of the first shard's first log.
    pub fn segment(&self, number: u64) -> PathBuf {
        self.path(&format!("layout-1/shard-0/log-1/segment-{number}"))
    }

    pub fn options(&self, shards: usize) -> Options {
        let checkpoint_bytes = self.checkpoint_bytes;
        Options { dir: self.dir(), shards, shard_of, checkpoint_bytes }
    }

    pub fn open(&self, shards: usize) -> Vec<ShardStore> {
        Store::open(self.options(shards)).unwrap_or_else(|error| panic!("{error}")).into_shards()
    }

    pub fn start<const SHARDS: usize>(&self) -> [Writer; SHARDS] {
        let mut shards = self.open(SHARDS).into_iter();
        std::array::from_fn(|_| Writer::new(shards.next().expect("as many as were asked for")))
    }

    /// Recovers, and returns the rows of all shards together.
    pub fn rows(&self, shards: usize) -> Rows {
        self.open(shards).iter().flat_map(load).collect()
    }

    /// Recovers, and returns the keys as text.
    pub fn keys(&self, shards: usize) -> Vec<String> {
        let keys = self.rows(shards).into_keys();
        keys.map(|(_, key)| String::from_utf8_lossy(&key).into_owned()).collect()
    }

    /// Why the folder does not open.
    pub fn refusal(&self, shards: usize) -> StorageError {
        let Err(error) = Store::open(self.options(shards)) else { panic!("the store opened") };
        let message = error.to_string();
        assert!(message.contains("; ") && !message.contains('\n'), "{message}");
        error
    }

    pub fn snapshot(&self) -> Snapshot {
        let read = |path: PathBuf| (fs::read(&path).expect("a readable file"), path);
        let (files, folders): (Vec<_>, _) =
            walk(&self.dir()).into_iter().partition(|it| it.is_file());
        Snapshot { folders, files: files.into_iter().map(read).collect() }
    }
}

/// The content of a folder at one time.
#[derive(PartialEq)]
pub struct Snapshot {
    folders: Vec<PathBuf>,
    files: Vec<(Vec<u8>, PathBuf)>,
}

impl Snapshot {
    /// Makes everything from `root` down as it was.
    pub fn restore(&self, root: &Path) {
        if root.is_dir() {
            fs::remove_dir_all(root).expect("a removable folder");
        }
        for folder in self.folders.iter().filter(|path| path.starts_with(root)) {
            fs::create_dir_all(folder).expect("a writable folder");
        }
        for (bytes, path) in self.files.iter().filter(|(_, path)| path.starts_with(root)) {
            fs::write(path, bytes).expect("a writable file");
        }
    }
}

/// `root` and all below it, in order.
pub fn walk(root: &Path) -> Vec<PathBuf> {
    let mut paths = vec![root.to_owned()];
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        paths.extend(walk(&entry.path()));
    }
    paths.sort();
    paths
}

/// The size of the files below `root`. One that vanishes meanwhile counts as empty.
pub fn bytes_below(root: &Path) -> u64 {
    let sizes = walk(root).into_iter().filter_map(|path| path.metadata().ok());
    sizes.filter(|it| it.is_file()).map(|it| it.len()).sum()
}

/// Bytes that do not compress.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn overwrite(path: &Path, offset: u64, bytes: &[u8]) {
    let file = File::options().write(true).open(path).expect("a writable file");
    file.write_all_at(bytes, offset).expect("room to write");
}

pub fn flip(path: &Path, offset: u64) {
    let byte = fs::read(path).expect("a readable file")[offset as usize];
    overwrite(path, offset, &[!byte]);
}

pub fn load(shard: &ShardStore) -> Rows {
    let mut rows = Rows::new();
    let result = shard.load(|stored| {
        let heatsink_engine::storage::Stored::Row { db, key, kind: 0, deadline, value } = stored
        else {
            panic!("only strings were stored, not {stored:?}");
        };
        let earlier = rows.insert((db, key.to_vec()), (deadline, value.to_vec()));
        assert!(earlier.is_none(), "a row was loaded twice");
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{error}"));
    rows
}

/// One shard's storage. Dropping it is a crash.
/// A shard with its storage. Dropping it is a crash.
pub struct Running {
    pub shard: Shard,
    log: Log,
    upkeep: Upkeep,
}

impl Running {
    pub fn new(store: ShardStore) -> Self {
        let backing = Backing {
            tree: store.tree(),
            bucket_of,
            buckets: (0..BUCKETS).collect(),
            wake: Arc::new(|| {}),
            fail: Arc::new(|error| panic!("{error}")),
        };
        let shard = Shard::open(Records::new(bucket_of), backing).expect("a readable tree");
        let (log, upkeep) = store.start_stepped();
        Self { shard, log, upkeep }
    }

    /// Commits every write, and returns how many checkpoints that took.
    pub fn flush(&mut self) -> usize {
        let Self { shard, log, upkeep } = self;
        let (records, mut checkpoints) = (shard.flush(Instant::now()).expect("it is durable"), 0);
        loop {
            while upkeep.prepare_segment().expect("a segment") {}
            if let Some(write) = log.next_write(records) {
                let result = write.perform();
                log.written(write, result);
            }
            log.commit(|_| {});
            checkpoints += usize::from(upkeep.checkpoint().expect("a checkpoint"));
            if records.sealed_bytes() == 0 {
                return checkpoints;
            }
        }
    }
}

pub struct Writer {
    pub records: Records,
    pub log: Log,
    pub upkeep: Upkeep,
}

impl Writer {
    pub fn new(shard: ShardStore) -> Self {
        let (log, upkeep) = shard.start_stepped();
        Self { records: Records::new(bucket_of), log, upkeep }
    }

    pub fn catch_up(&mut self) {
        while self.upkeep.prepare_segment().expect("a segment")
            | self.upkeep.checkpoint().expect("a checkpoint")
        {}
    }

    pub fn next_write(&mut self) -> Write {
        self.catch_up();
        self.log.next_write(&mut self.records).expect("the log has room")
    }

    /// Seals a record that sets `key`, and returns its write.
    pub fn submit(&mut self, key: &str) -> Write {
        self.records.put(0, key.as_bytes(), None, b"value");
        self.records.seal(None);
        self.next_write()
    }

    pub fn finish(&mut self, write: Write) {
        let result = write.perform();
        self.log.written(write, result);
    }

    pub fn commit(&mut self) -> Seq {
        self.log.commit(|_| {})
    }

    /// Writes all that is sealed.
    pub fn drain(&mut self) -> Seq {
        while self.records.sealed_bytes() > 0 {
            let write = self.next_write();
            self.finish(write);
            self.commit();
        }
        self.commit()
    }

    /// Seals the open record and commits it.
    pub fn flush(&mut self) {
        let seq = self.records.seal(None);
        assert_eq!(self.drain(), seq);
    }

    pub fn set(&mut self, key: &str, value: &[u8]) {
        self.records.put(0, key.as_bytes(), None, value);
        self.flush();
    }
}
