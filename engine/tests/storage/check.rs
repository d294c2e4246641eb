//! Flipped bits and lost files: what a start says, what a check finds, and what a salvage keeps.

use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use heatsink_engine::storage::{Inspection, Loss, StorageError, Store, Transaction};

use crate::support::{
    BLOCK, Folder, Rows, Writer, bucket_of, flip, noise, overwrite, shard_of, walk,
};

/// Gives two shards rows in two runs, large values and an unfolded log, and closes them.
pub fn fill(folder: &Folder) -> Rows {
    let mut rows = Rows::new();
    for numbers in [0..300, 250..330, 320..340] {
        let mut writers: [Writer; 2] = folder.start();
        for number in numbers.clone() {
            let (db, key) = ((number % 2) as u16, format!("key {number}").into_bytes());
            let value = noise(number + numbers.end, if number % 16 == 0 { 600 } else { 40 });
            writers[shard_of(bucket_of(&key), 2)].records.put(db, &key, None, &value);
            rows.insert((db, key), (None, value));
            if number % 10 == 9 {
                writers.iter_mut().for_each(Writer::flush);
            }
        }
        writers.into_iter().for_each(|writer| writer.log.close().expect("no failure"));
    }
    rows
}

fn inspect(folder: &Folder) -> Inspection {
    Inspection::run(&folder.dir(), shard_of, &()).unwrap_or_else(|error| panic!("{error}"))
}

fn damaged_files(found: &Inspection) -> Vec<&Path> {
    found.damage().iter().filter_map(StorageError::damaged_path).collect()
}

/// Every file but the reserve, which holds nothing.
fn files(folder: &Folder) -> Vec<PathBuf> {
    walk(&folder.dir()).into_iter().filter(|it| it.is_file() && !it.ends_with("reserve")).collect()
}

/// Starts, and compares each row with what was written.
fn start_and_read(folder: &Folder, rows: &Rows) -> Result<(), StorageError> {
    let shards = Store::open(folder.options(2))?.into_shards();
    let trees: Vec<_> = shards.iter().map(|shard| shard.tree().snapshot()).collect();
    rows.iter().try_for_each(|((db, key), (_, value))| {
        let row = trees[shard_of(bucket_of(key), 2)].get(*db, bucket_of(key), key)?;
        assert!(*row.expect("a row is lost").value()? == **value, "a value is wrong");
        Ok(())
    })
}

/// The offsets in a segment that hold its header or a batch that a later one vouches for.
fn used_offsets(segment: &[u8]) -> Vec<usize> {
    let batches = (BLOCK as usize..segment.len()).step_by(BLOCK as usize).flat_map(|at| {
        let len = u32::from_le_bytes(*segment[at + 40..].first_chunk().expect("a whole block"));
        at..at + if len == 0 { 0 } else { 52 + len as usize }
    });
    (0..60).chain(batches).collect()
}

/// `HEATSINK_EXHAUSTIVE=1` tries every byte.
#[test]
fn a_flipped_bit_names_its_file_and_never_changes_a_value() {
    let mut folder = Folder::in_memory();
    folder.checkpoint_bytes = 2 << 20;
    let rows = fill(&folder);
    let (intact, mut random) = (folder.snapshot(), Rng::with_seed(1));
    let is_exhaustive = std::env::var_os("HEATSINK_EXHAUSTIVE").is_some();
    for file in files(&folder) {
        let bytes = fs::read(&file).unwrap();
        let is_segment = file.to_string_lossy().contains("segment-");
        let mut offsets =
            if is_segment { used_offsets(&bytes) } else { (0..bytes.len()).collect() };
        if !is_exhaustive {
            // Lengths and counts gather at the end of a table.
            let tail = offsets.split_off(offsets.len().saturating_sub(256));
            offsets = [offsets, tail].map(|part| random.choose_multiple(part, 3)).concat();
        }
        for offset in offsets {
            overwrite(&file, offset as u64, &[bytes[offset] ^ (1 << random.u8(..8))]);
            assert_eq!(damaged_files(&inspect(&folder)), [&file], "at {offset}");
            if let Err(error) = start_and_read(&folder, &rows) {
                assert_eq!(error.damaged_path(), Some(&*file), "at {offset}: {error}");
                assert!(error.to_string().contains("heatsink check"), "{error}");
            }
            intact.restore(&folder.dir());
        }
    }
}

#[test]
fn no_missing_file_or_folder_passes_for_an_empty_one() {
    let folder = Folder::in_memory();
    let rows = fill(&folder);
    let intact = folder.snapshot();
    // A log may lack segments that it has yet to use.
    let is_needed = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_string_lossy();
        *path != folder.dir()
            && name != "reserve"
            && (name == "segment-0" || !name.contains("segm"))
    };
    for path in walk(&folder.dir()).into_iter().filter(is_needed) {
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
        let error = start_and_read(&folder, &rows).unwrap_err();
        assert!(matches!(&error, StorageError::Missing { path: it } if it.starts_with(&path)));
        assert!(damaged_files(&inspect(&folder)).iter().any(|it| it.starts_with(&path)));
        intact.restore(&folder.dir());
    }
    fs::remove_file(folder.path("manifest")).unwrap();
    fs::remove_dir_all(folder.path("layout-1")).unwrap();
    assert!(matches!(folder.refusal(2), StorageError::Missing { .. }));
}

#[test]
fn a_check_changes_nothing_and_names_every_damaged_file() {
    let folder = Folder::in_memory();
    fill(&folder);
    fs::write(folder.path("layout-1/shard-0/tree/table-999"), "left by a crash").unwrap();
    let found = inspect(&folder);
    assert_eq!((found.damage().len(), found.losses().len()), (0, 0));
    assert_eq!((found.shards(), found.keys(), found.records()), (2, 330, 4));
    assert!(matches!(folder.refusal(2), StorageError::Locked { .. }));
    drop(found);

    let mut damaged = files(&folder);
    damaged.retain(|it| !["list", "table-5", "table-999"].iter().any(|name| it.ends_with(name)));
    damaged.iter().for_each(|file| flip(file, 30));
    let before = folder.snapshot();
    assert_eq!(damaged_files(&inspect(&folder)), damaged);
    assert!(folder.snapshot() == before);
}

#[test]
fn a_salvage_loses_the_buckets_that_it_names_and_no_others() {
    let folder = Folder::in_memory();
    let rows = fill(&folder);
    let intact = folder.snapshot();
    let mut counts = Vec::new();
    for file in files(&folder).iter().filter(|it| !it.to_string_lossy().contains("shard-1")) {
        if file.to_string_lossy().contains("segment") {
            continue;
        }
        flip(file, 100);
        let (damaged, found) = (fs::read(file).unwrap(), inspect(&folder));
        let mut kept = rows.clone();
        for loss in found.losses() {
            let Loss::Buckets { shard: 0, buckets } = loss else { panic!("{loss}") };
            kept.retain(|(_, key), _| !buckets.contains(&bucket_of(key)));
        }
        let aside = found.salvage(&()).unwrap();
        let original = aside.join(file.strip_prefix(folder.dir()).unwrap());
        assert!(inspect(&folder).damage().is_empty() && folder.rows(2) == kept);
        assert!(fs::read(original).unwrap() == damaged);
        counts.push(rows.len() - kept.len());
        intact.restore(&folder.dir());
    }
    // The manifest costs nothing, a value its bucket, and the list its shard.
    counts.sort_unstable();
    assert!(counts[0] == 0 && counts.iter().any(|it| (1..5).contains(it)), "{counts:?}");
}

#[test]
fn a_salvage_cuts_every_log_before_a_transaction_that_is_lost() {
    let folder = Folder::in_memory();
    let mut writers: [Writer; 2] = folder.start();
    let key = |shard: usize, ticket: u64| {
        let mut keys = (0..).map(|salt| format!("{ticket} on {shard}, {salt}"));
        keys.find(|key| shard_of(bucket_of(key.as_bytes()), 2) == shard).unwrap()
    };
    for ticket in 1..=5 {
        let transaction = Transaction::new(ticket, vec![0, 1]);
        for (shard, writer) in writers.iter_mut().enumerate() {
            writer.records.put(0, key(shard, ticket).as_bytes(), None, b"value");
            writer.records.seal(Some(transaction.clone()));
            writer.drain();
        }
    }
    drop(writers);
    // The third and fourth batches. Segments hold three.
    for (segment, block) in [(0, 3), (1, 1)] {
        flip(&folder.segment(segment), block * BLOCK + 60);
    }

    let found = inspect(&folder);
    assert_eq!(damaged_files(&found), [folder.segment(0), folder.segment(1)]);
    let losses = found.losses();
    let cut = Loss::Records { shard: 1, records: 3..=5 };
    assert!(
        matches!(&losses[..], [Loss::Tail { shard: 0, after: 2, bytes: 1.. }, it] if *it == cut)
    );
    let report = fs::read_to_string(found.salvage(&()).unwrap().join("lost.txt")).unwrap();
    assert!(report.contains(&key(1, 3)) && !report.contains(&key(1, 2)), "{report}");
    assert_eq!(folder.keys(2), [key(0, 1), key(1, 1), key(0, 2), key(1, 2)]);
}
