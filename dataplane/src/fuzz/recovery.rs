//! A start on a log whose batch passes its checksums, but holds anything.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use heatsink_engine::storage::{self, BUCKETS, Options, Records, Store, Transaction, Write};
use heatsink_engine::{Backing, DATABASES, Expiry, Key, Shard};

use super::values::{exercise, rows};

/// Where a batch's header has the payload's length, and how long the header is.
const LENGTH_AT: usize = 40;
const HEADER: usize = 52;
const MOST_BYTES: usize = 11 << 10;

/// A data folder in memory, which is removed with this.
struct Folder(PathBuf);

impl Folder {
    fn new() -> Self {
        let shared = Path::new("/dev/shm");
        let parent = if shared.is_dir() { shared.to_owned() } else { std::env::temp_dir() };
        Self(parent.join(format!("heatsink-fuzz-{:016x}", fastrand::u64(..))))
    }

    fn open(&self) -> storage::Result<storage::ShardStore> {
        let (dir, shard_of) = (self.0.clone(), heatsink_wire::core_of);
        let store = Store::open(Options { dir, shards: 1, shard_of, checkpoint_bytes: 64 << 10 })?;
        Ok(store.into_shards().remove(0))
    }

    /// The write that would put `records` at the start of a fresh log.
    fn first_write(&self, records: &mut Records) -> Write {
        let (mut log, _upkeep) = self.open().expect("the folder is new").start_stepped();
        log.next_write(records).expect("a fresh log has room")
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}

/// The input is the payload of the log's first batch.
pub fn recover(input: &[u8]) -> bool {
    let (folder, payload) = (Folder::new(), &input[..input.len().min(MOST_BYTES)]);
    let mut records = Records::new(heatsink_wire::bucket);
    records.seal(None);
    let write = folder.first_write(&mut records);
    let mut batch = write.bytes()[..LENGTH_AT].to_vec();
    batch.extend((payload.len() as u32).to_le_bytes());
    batch.extend(crc32fast::hash(payload).to_le_bytes());
    batch.extend(crc32fast::hash(&batch).to_le_bytes());
    batch.extend(payload);
    let segment = File::options().write(true).open(write.path()).expect("the log has made it");
    segment.write_all_at(&batch, write.offset()).expect("the folder has room");
    drop(write);

    let Ok(store) = folder.open() else { return false };
    let (tree, bucket_of, buckets) = (store.tree(), heatsink_wire::bucket, (0..BUCKETS).collect());
    let backing = Backing { tree, bucket_of, buckets, wake: Arc::new(|| {}), fail: Arc::new(drop) };
    let Ok(mut shard) = Shard::open(Records::new(bucket_of), backing) else { return false };
    let mut found = 0;
    for db in 0..DATABASES {
        let mut keys = Vec::new();
        shard.each_key(db, &mut || {}, |key| {
            keys.push(key.to_vec());
            true
        });
        found +=
            keys.iter().filter(|key| shard.get(db, Key::new(key)).map(exercise).is_some()).count();
    }
    found > 0
}

pub fn logs() -> Vec<Vec<u8>> {
    let log_of = |row| {
        let mut shard = Shard::durable(Records::new(heatsink_wire::bucket));
        shard.put(1, Key::new(b"gone"), b"soon"[..].into(), Expiry::At(u64::MAX / 4));
        shard.swap(1, 2);
        shard.seal(Some(Transaction::new(1, vec![0])));
        shard.delete(2, Key::new(b"gone"));
        shard.clear(3);
        shard.put_row(0, Key::new(b"key"), row);
        let write = Folder::new().first_write(shard.flush(Instant::now()).expect("it is durable"));
        let len = write.bytes()[LENGTH_AT..].first_chunk().map(|it| u32::from_le_bytes(*it));
        write.bytes()[HEADER..][..len.expect("it has a header") as usize].to_vec()
    };
    rows().into_iter().map(log_of).collect()
}
