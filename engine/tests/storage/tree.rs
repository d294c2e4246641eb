//! Snapshots, and what compaction frees and must keep.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use heatsink_engine::storage::{BUCKETS, Census, Records, Snapshot, TreeHandle};

use crate::support::{Folder, Writer, bucket_of, bytes_below};
use crate::threads::{drain, start};

const MINUTE: u64 = 60_000;
/// The stored kind of a hash whose fields are elements.
const LARGE_HASH: u8 = 0x82;

/// A shard that is checkpointed on demand.
struct Shard {
    writer: Writer,
    tree: TreeHandle,
    random: fastrand::Rng,
}

impl Shard {
    fn open(folder: &Folder) -> Self {
        let store = folder.open(1).remove(0);
        Self { tree: store.tree(), writer: Writer::new(store), random: fastrand::Rng::with_seed(1) }
    }

    fn records(&mut self) -> &mut Records {
        &mut self.writer.records
    }

    /// Bytes that do not compress.
    fn noise(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.random.fill(&mut bytes);
        bytes
    }

    fn put_noise(&mut self, key: &str, deadline: Option<u64>, len: usize) {
        let value = self.noise(len);
        self.records().put(0, key.as_bytes(), deadline, &value);
    }

    fn put_header(&mut self, key: &str, id: u64, deadline: Option<u64>) {
        self.records().put_kind(0, key.as_bytes(), LARGE_HASH, deadline, &id.to_be_bytes());
    }

    /// A collection of a thousand elements and 100 KB.
    fn put_collection(&mut self, key: &str, id: u64, deadline: Option<u64>) {
        for name in 0..1000u32 {
            let value = self.noise(100);
            self.records().elements(0, key.as_bytes(), id).set(&name.to_be_bytes(), Some(&value));
        }
        self.put_header(key, id, deadline);
    }

    fn checkpoint(&mut self) -> Snapshot {
        let seq = self.records().open_seq();
        self.writer.flush();
        self.tree.hurry(seq);
        self.writer.catch_up();
        assert_eq!(self.tree.checkpointed(), seq);
        self.tree.snapshot()
    }

    fn set_clock(&mut self, now: u64) {
        self.tree.set_clock(now);
        self.writer.catch_up();
    }

    fn disk_bytes(&self) -> u64 {
        self.tree.stats().disk_bytes
    }
}

fn roomy_folder() -> Folder {
    let mut folder = Folder::in_memory();
    folder.checkpoint_bytes = 64 << 20;
    folder
}

fn tree_bytes(folder: &Folder) -> u64 {
    bytes_below(&folder.path("layout-1/shard-0/tree"))
}

fn value(snapshot: &Snapshot, db: u16, key: &str) -> Option<Vec<u8>> {
    let row = snapshot.get(db, bucket_of(key.as_bytes()), key.as_bytes()).unwrap()?;
    assert_eq!(row.key(), key.as_bytes());
    let value = row.value().unwrap().to_vec();
    assert_eq!(row.value_len(), value.len());
    Some(value)
}

fn count_elements(snapshot: &Snapshot, key: &str, id: u64) -> usize {
    let mut count = 0;
    let each = |_: &[u8], _: &[u8]| {
        count += 1;
        Ok(())
    };
    snapshot.elements(0, bucket_of(key.as_bytes()), id, each).unwrap();
    count
}

fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(25), "it never happened that {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn a_snapshot_outlasts_a_clear_and_then_lets_its_files_go() {
    let folder = roomy_folder();
    let mut shard = Shard::open(&folder);
    let (long_key, large) = ("k".repeat(5000), shard.noise(200_000));
    shard.records().put(0, b"small", Some(7), b"value");
    shard.records().put(0, long_key.as_bytes(), None, &large);
    let before = shard.checkpoint();
    shard.records().clear(0);
    let after = shard.checkpoint();
    assert_eq!((before.seq(), after.seq(), shard.disk_bytes()), (1, 2, 0));
    assert_eq!(value(&after, 0, "small"), None);
    assert_eq!(value(&before, 0, "small").unwrap(), b"value");
    assert_eq!(value(&before, 0, &long_key).unwrap(), large);
    assert!(tree_bytes(&folder) > 200_000);
    drop((before, after));
    shard.writer.catch_up();
    assert!(tree_bytes(&folder) < 1000);
}

#[test]
fn a_checkpoint_ends_exactly_where_a_snapshot_is_asked_for() {
    let folder = roomy_folder();
    let (mut shard, (sender, snapshots)) = (Shard::open(&folder), mpsc::channel());
    let tree = shard.tree.clone();
    let ask = |seq| {
        let sender = sender.clone();
        tree.snapshot_at(seq, Box::new(move |it| sender.send(it).unwrap()));
    };
    for number in 1..=5 {
        shard.records().put(0, b"key", None, &[number]);
        let seq = shard.records().seal(None);
        (number % 2 == 0).then(|| ask(seq));
    }
    shard.writer.drain();
    shard.writer.catch_up();
    let seen = snapshots.try_iter().map(Result::unwrap).map(|it| (it.seq(), value(&it, 0, "key")));
    assert_eq!(Vec::from_iter(seen), [(2, Some(vec![2])), (4, Some(vec![4]))]);

    ask(shard.records().seal(None));
    drop(shard);
    ask(7);
    assert_eq!(snapshots.try_iter().filter(Result::is_err).count(), 2);
}

#[test]
fn a_census_follows_its_database_through_swaps_clears_and_restarts() {
    let folder = roomy_folder();
    let mut shard = Shard::open(&folder);
    let census = Census { keys: 1, expiring: 0, exact: true };
    for db in 0..3 {
        shard.records().put(db, b"key", None, b"value");
        shard.records().census(db, census);
    }
    shard.records().swap(0, 5);
    shard.records().clear(1);
    shard.records().clear_bucket(2, bucket_of(b"key"));
    shard.writer.flush();
    drop(shard);
    let snapshot = Shard::open(&folder).tree.snapshot();
    let doubted = Census { exact: false, ..census };
    assert_eq!(
        [0, 1, 2, 5].map(|db| snapshot.census(db)),
        [None, None, Some(doubted), Some(census)]
    );
    assert_eq!([2, 5].map(|db| value(&snapshot, db, "key").is_some()), [false, true]);
}

#[test]
fn dropped_buckets_give_their_space_back() {
    let folder = roomy_folder();
    let mut shard = Shard::open(&folder);
    let keys = || (0..2000).map(|number| format!("key {number}"));
    keys().for_each(|key| shard.put_noise(&key, None, 200));
    shard.checkpoint();
    let full = shard.disk_bytes();
    (0..BUCKETS / 2).for_each(|bucket| shard.records().drop_bucket(bucket));
    let snapshot = shard.checkpoint();
    assert!(shard.disk_bytes() < full * 6 / 10);
    for key in keys() {
        assert_eq!(value(&snapshot, 0, &key).is_some(), bucket_of(key.as_bytes()) >= BUCKETS / 2);
    }
}

#[test]
fn one_small_write_frees_the_collection_or_large_value_that_it_replaces() {
    let folder = roomy_folder();
    let mut shard = Shard::open(&folder);
    for (id, key) in (1..).zip(["kept", "set", "deleted", "replaced"]) {
        shard.put_collection(key, id, None);
    }
    shard.put_noise("large", None, 300_000);
    shard.checkpoint();
    shard.records().put(0, b"set", None, b"blind");
    shard.records().delete(0, b"deleted");
    shard.put_header("replaced", 9, None);
    let snapshot = shard.checkpoint();
    assert!((400_000..450_000).contains(&shard.disk_bytes()), "{}", shard.disk_bytes());
    assert_eq!(
        [("kept", 1), ("set", 2)].map(|it| count_elements(&snapshot, it.0, it.1)),
        [1000, 0]
    );
    drop(snapshot);

    shard.records().put(0, b"large", None, b"blind");
    assert_eq!(count_elements(&shard.checkpoint(), "kept", 1), 1000);
    assert!(tree_bytes(&folder) < 130_000, "{}", tree_bytes(&folder));
}

#[test]
fn expired_rows_go_after_a_minute_with_their_elements_and_uncover_nothing() {
    let folder = roomy_folder();
    let mut shard = Shard::open(&folder);
    shard.put_noise("covered", None, 10);
    shard.put_noise("later", Some(10 * MINUTE), 10);
    shard.checkpoint();
    shard.put_noise("covered", Some(1000), 100_000);
    shard.put_collection("collection", 1, Some(2000));
    shard.records().census(0, Census { keys: 3, expiring: 3, exact: true });
    shard.checkpoint();
    shard.set_clock(MINUTE);
    assert!(shard.disk_bytes() > 200_000 && shard.tree.dropped_through() == 0);

    shard.set_clock(2 * MINUTE);
    assert!(tree_bytes(&folder) < 5000, "{}", tree_bytes(&folder));
    assert_eq!(shard.tree.dropped_through(), 2000);
    drop(shard);
    let snapshot = Shard::open(&folder).tree.snapshot();
    let keys = ["covered", "collection", "later"];
    assert_eq!(keys.map(|key| value(&snapshot, 0, key).is_some()), [false, false, true]);
    assert!(!snapshot.census(0).unwrap().exact);
}

#[test]
fn a_collection_whose_deadline_only_the_log_has_lifted_keeps_its_elements() {
    let folder = roomy_folder();
    let mut shard = Shard::open(&folder);
    shard.put_collection("collection", 1, Some(1000));
    shard.put_noise("expires", Some(1000), 100_000);
    shard.checkpoint();
    shard.put_header("collection", 1, None);
    shard.writer.flush();
    shard.set_clock(2 * MINUTE);
    let snapshot = shard.checkpoint();
    assert_eq!(value(&snapshot, 0, "expires"), None);
    assert_eq!(count_elements(&snapshot, "collection", 1), 1000);
}

#[test]
fn endless_overwrites_and_deletes_stay_within_twice_the_live_data() {
    for len in [100, 2000] {
        let folder = roomy_folder();
        let mut shard = Shard::open(&folder);
        let keys = 500_000 / len;
        let mut is_live = vec![false; keys];
        for round in 0..80 {
            for _ in 0..keys / 16 {
                let number = shard.random.usize(..keys);
                let key = format!("key:{number:012}");
                is_live[number] = round < 60 || round % 4 == 0;
                match is_live[number] {
                    true => shard.put_noise(&key, None, len),
                    false => shard.records().delete(0, key.as_bytes()),
                }
            }
            shard.checkpoint();
            let live = is_live.iter().filter(|it| **it).count() * (16 + len);
            let used = tree_bytes(&folder);
            assert!(used <= 2 * live as u64, "{used} bytes for {live} in round {round}");
        }
    }
}

#[test]
fn text_is_compressed_in_rows_and_in_large_values() {
    for len in [200, 20_000] {
        let folder = roomy_folder();
        let mut shard = Shard::open(&folder);
        let text = "to be or not to be, ".repeat(len / 20);
        for number in 0..400_000 / len {
            shard.records().put(0, format!("key {number}").as_bytes(), None, text.as_bytes());
        }
        assert_eq!(value(&shard.checkpoint(), 0, "key 7").unwrap(), text.as_bytes());
        assert!(tree_bytes(&folder) < 100_000, "{}", tree_bytes(&folder));
        assert_eq!(shard.tree.stats().value_files, u64::from(len > 200));
    }
}

#[test]
fn a_bound_on_memory_shortens_checkpoints_and_shrinks_the_cache() {
    let folder = roomy_folder();
    let mut shard = Shard::open(&folder);
    let keys = || (0..10_000).map(|number| format!("key {number}"));
    let write_and_read = |shard: &mut Shard| {
        for (number, key) in keys().enumerate() {
            shard.put_noise(&key, None, 400);
            (number % 200 == 0).then(|| shard.writer.flush());
        }
        let before = shard.tree.stats().checkpoints;
        let snapshot = shard.checkpoint();
        assert!(keys().all(|key| value(&snapshot, 0, &key).is_some()));
        (before, shard.tree.stats().cache_bytes)
    };
    let (checkpoints, cache_bytes) = write_and_read(&mut shard);
    assert!(checkpoints == 0 && cache_bytes > 3 << 20, "{checkpoints}, {cache_bytes}");
    shard.tree.set_memory(4 << 20);
    let (checkpoints, cache_bytes) = write_and_read(&mut shard);
    assert!(checkpoints > 3 && cache_bytes < 1 << 20, "{checkpoints}, {cache_bytes}");
}

#[test]
fn pressure_rises_by_degrees_while_checkpoints_lag_or_a_hurry_waits() {
    let mut folder = Folder::in_memory();
    folder.checkpoint_bytes = 1 << 20;
    let mut shard = Shard::open(&folder);
    let mut pressures = Vec::new();
    while shard.tree.pressure() < 1.0 {
        shard.put_noise("key", None, 16_000);
        let Writer { records, log, upkeep } = &mut shard.writer;
        records.seal(None);
        while records.sealed_bytes() > 0 {
            upkeep.prepare_segment().unwrap();
            let write = log.next_write(records).expect("the log stops only after full pressure");
            let result = write.perform();
            log.written(write, result);
        }
        shard.writer.commit();
        pressures.push((shard.tree.pressure(), shard.tree.pause_after(1 << 20)));
    }
    assert_eq!(pressures[30], (0.0, Duration::ZERO));
    assert!(pressures.is_sorted() && pressures.windows(2).all(|it| it[1].0 - it[0].0 < 0.1));
    shard.checkpoint();
    assert_eq!(shard.tree.pressure(), 0.0);

    shard.tree.set_clock(1000);
    shard.tree.hurry(shard.writer.records.open_seq());
    shard.tree.set_clock(2500);
    assert!((0.1..0.9).contains(&shard.tree.pressure()));
    shard.checkpoint();
    assert_eq!(shard.tree.pressure(), 0.0);
}

#[test]
fn a_clear_frees_tree_and_log_with_no_further_write_and_a_close_folds_the_rest() {
    let mut folder = Folder::in_memory();
    folder.checkpoint_bytes = 2 << 20;
    let (store, (waker, woken)) = (folder.open(1).remove(0), mpsc::channel());
    let tree = store.tree();
    let (mut log, mut records) = (start(store, &waker), Records::new(bucket_of));
    let (mut random, mut noise) = (fastrand::Rng::with_seed(1), [0; 20_000]);
    for number in 0..400u32 {
        random.fill(&mut noise);
        records.put(0, &number.to_be_bytes(), None, &noise);
        records.seal(None);
    }
    drain(&mut log, &mut records, &[], &woken);
    records.clear(0);
    records.seal(None);
    drain(&mut log, &mut records, &[], &woken);
    let log_bytes = || bytes_below(&folder.path("layout-1/shard-0/log-1"));
    // The segment in use, three that are ready and their successor.
    eventually("the space was freed", || tree_bytes(&folder) < 1000 && log_bytes() <= 5 << 18);

    records.put(0, b"key", None, b"value");
    let last = records.seal(None);
    drain(&mut log, &mut records, &[], &woken);
    assert!(tree.checkpointed() < last);
    log.close().unwrap();
    assert_eq!(tree.checkpointed(), last);
    assert_eq!(folder.keys(1), ["key"]);
}
