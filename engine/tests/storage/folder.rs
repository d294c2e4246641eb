//! The data folder as a whole: lock, permissions, format and the number of shards.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use heatsink_engine::storage::{DEFAULT_CHECKPOINT_BYTES, Options, StorageError, Store};

use crate::support::{
    Folder, Rows, Writer, bucket_of, bytes_below, load, overwrite, shard_of, walk,
};

/// Fills two shards with more than several checkpoints hold, and crashes.
fn fill(folder: &Folder) -> Rows {
    let mut writers: [Writer; 2] = folder.start();
    let mut rows = Rows::new();
    for number in 0..3000u64 {
        let (db, key) = ((number % 17) as u16, format!("key {number}").into_bytes());
        let (deadline, value) = ((number % 3 == 0).then_some(number), key.repeat(30));
        let writer = &mut writers[shard_of(bucket_of(&key), 2)];
        writer.records.put(db, &key, deadline, &value);
        rows.insert((db, key), (deadline, value));
        if number % 100 == 99 {
            writers.iter_mut().for_each(Writer::flush);
        }
    }
    rows
}

fn assert_holds(options: Options, expected: &Rows) {
    let (shards, shard_of) = (options.shards, options.shard_of);
    let mut found = Rows::new();
    for (number, shard) in Store::open(options).expect("a store").into_shards().iter().enumerate() {
        let rows = load(shard);
        assert!(rows.keys().all(|(_, key)| shard_of(bucket_of(key), shards) == number));
        found.extend(rows);
    }
    assert!(found == *expected, "{} rows in place of {}", found.len(), expected.len());
}

#[test]
fn the_folder_is_locked_until_the_last_shard_closes() {
    let folder = Folder::new();
    let store = Store::open(folder.options(2)).unwrap();
    assert_eq!(store.boot(), 1);
    let mut shards = store.into_shards();
    let log = shards.pop().unwrap().start(None, Box::new(|| {})).unwrap();
    drop(shards);
    assert!(matches!(folder.refusal(2), StorageError::Locked { .. }));
    log.close().unwrap();
    assert_eq!(Store::open(folder.options(2)).unwrap().boot(), 2);
}

#[test]
fn a_file_in_place_of_the_folder_is_refused() {
    let folder = Folder::new();
    fs::write(folder.dir(), "not a folder").unwrap();
    let message = folder.refusal(1).to_string();
    assert!(message.starts_with("cannot create") && message.contains("--dir"), "{message}");
}

#[test]
fn everything_is_private() {
    let folder = Folder::new();
    fill(&folder);
    for path in walk(&folder.dir()) {
        let mode = path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(mode, if path.is_dir() { 0o700 } else { 0o600 }, "{}", path.display());
    }
}

#[test]
fn a_fresh_store_is_small() {
    let mut folder = Folder::new();
    folder.checkpoint_bytes = DEFAULT_CHECKPOINT_BYTES;
    let [mut writer] = folder.start();
    writer.set("key", b"value");
    writer.catch_up();
    assert!(bytes_below(&folder.dir()) < 11 << 20);
}

#[test]
fn a_newer_format_is_refused_untouched() {
    for file in ["manifest", "layout-1/shard-0/log-1/segment-0", "layout-1/shard-1/tree/list"] {
        let folder = Folder::new();
        folder.open(2);
        fs::write(folder.path("layout-1/shard-0/tree/table-9"), "not listed").unwrap();
        let mut envelope = fs::read(folder.path(file)).unwrap();
        envelope.truncate(16 + usize::from(u16::from_le_bytes([envelope[12], envelope[13]])));
        envelope[8] = 2;
        envelope.extend(crc32fast::hash(&envelope).to_le_bytes());
        overwrite(&folder.path(file), 0, &envelope);
        let before = folder.snapshot();
        let error = folder.refusal(2);
        assert!(matches!(error, StorageError::NewerFormat { found: 2, newest: 1, .. }), "{error}");
        assert!(folder.snapshot() == before);
    }
}

#[test]
fn rows_follow_their_buckets_to_another_number_of_shards_or_another_map() {
    let folder = Folder::in_memory();
    let rows = fill(&folder);
    for shards in [3, 1, 5, 2] {
        assert_holds(folder.options(shards), &rows);
    }
    let shard_of = |bucket, _| usize::from(bucket >= 100);
    assert_holds(Options { shard_of, ..folder.options(2) }, &rows);
    let left: Vec<_> = fs::read_dir(folder.dir()).unwrap().collect();
    assert_eq!(left.len(), 3, "more than a manifest, a reserve and one layout: {left:?}");
}

#[test]
fn a_crash_during_a_rewrite_loses_nothing() {
    let folder = Folder::in_memory();
    let rows = fill(&folder);
    let before = folder.snapshot();
    folder.open(3);
    let after = folder.snapshot();
    for shards in [2, 3, 4] {
        // Half of the new layout is written.
        before.restore(&folder.dir());
        after.restore(&folder.path("layout-2/shard-0"));
        after.restore(&folder.path("layout-2/shard-1/tree"));
        fs::remove_file(folder.path("layout-2/shard-1/tree/list")).unwrap();
        fs::write(folder.path("manifest.new"), "HEAT").unwrap();
        assert_holds(folder.options(shards), &rows);

        // The switch is made, and half of the old layout is removed.
        after.restore(&folder.dir());
        before.restore(&folder.path("layout-1/shard-1"));
        assert_holds(folder.options(shards), &rows);
        assert!(!folder.path("layout-1").exists());
    }
}
