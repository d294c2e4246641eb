//! Telling damage from a torn tail, and stale bytes from batches.

use std::fs::{self, File};
use std::path::Path;

use heatsink_engine::storage::{StorageError, Store};

use crate::support::{BLOCK, Folder, flip, overwrite, walk};

fn assert_damaged(folder: &Folder, file: &Path, at: u64) {
    let error = folder.refusal(1);
    let StorageError::Damaged { path, offset, .. } = &error else { panic!("{error}") };
    assert_eq!((path.as_path(), *offset), (file, at), "{error}");
}

fn assert_missing(folder: &Folder, file: &Path) {
    let error = folder.refusal(1);
    assert!(matches!(&error, StorageError::Missing { path } if path == file), "{error}");
}

/// Commits `count` batches of one block each, and crashes.
fn with_batches(count: usize) -> Folder {
    let folder = Folder::new();
    let [mut writer] = folder.start();
    (0..count).for_each(|number| writer.set(&format!("key {number:02}"), b"value"));
    folder
}

#[test]
fn a_torn_batch_is_dropped_with_the_whole_ones_after_it() {
    let folder = Folder::new();
    let [mut writer] = folder.start();
    writer.set("kept", b"value");
    writer.records.put(0, b"large", None, &[1; 3000]);
    let (torn, whole) = (writer.submit("torn"), writer.submit("whole"));
    overwrite(torn.path(), torn.offset(), &torn.bytes()[..512]);
    whole.perform().unwrap();
    drop(writer);
    assert_eq!(folder.keys(1), ["kept"]);
}

#[test]
fn a_bad_batch_that_a_later_one_calls_durable_is_damage() {
    // In the header and in the payload, and with the witness in the next segment.
    for (batch, within) in [(1, 0), (1, 44), (3, 60), (7, 100)] {
        let folder = with_batches(8);
        flip(&folder.segment(0), batch * BLOCK + within);
        assert_damaged(&folder, &folder.segment(0), batch * BLOCK);
        flip(&folder.segment(0), batch * BLOCK + within);
        assert_eq!(folder.keys(1).len(), 8, "the refusal changed the folder");
    }
}

#[test]
fn after_a_clean_close_even_the_last_batch_is_vouched_for() {
    let folder = Folder::new();
    let [mut writer] = folder.start();
    writer.set("only", b"value");
    writer.log.close().unwrap();
    drop(writer.upkeep);
    flip(&folder.segment(0), BLOCK + 70);
    assert_damaged(&folder, &folder.segment(0), BLOCK);
}

#[test]
fn a_checkpoint_refuses_a_log_that_rotted_after_it_was_written() {
    let folder = Folder::new();
    let [mut writer] = folder.start();
    writer.set("rots", b"value");
    flip(&folder.segment(0), BLOCK + 70);
    let error = loop {
        match writer.upkeep.checkpoint() {
            Ok(made) => assert!(!made, "the checkpoint passed over the damage"),
            Err(error) => break error,
        }
        writer.set("filler", b"value");
    };
    assert!(matches!(error, StorageError::Damaged { offset: BLOCK, .. }), "{error}");
}

#[test]
fn a_segment_that_is_cut_short_misnamed_or_garbled_is_damage() {
    let folder = with_batches(10);
    let (intact, second) = (folder.snapshot(), folder.segment(1));
    File::options().write(true).open(&second).unwrap().set_len(2 * BLOCK).unwrap();
    assert_damaged(&folder, &second, 2 * BLOCK);
    fs::copy(folder.segment(0), &second).unwrap();
    assert_damaged(&folder, &second, 0);
    intact.restore(&second);
    flip(&second, 50);
    assert_damaged(&folder, &second, 0);
}

#[test]
fn a_missing_file_is_named() {
    let folder = with_batches(10);
    let intact = folder.snapshot();
    let tree_pointer = folder.path("layout-1/shard-0/tree/list");
    for file in [folder.path("manifest"), tree_pointer, folder.segment(0), folder.segment(1)] {
        fs::remove_file(&file).unwrap();
        assert_missing(&folder, &file);
        intact.restore(&file);
    }
    // Without its last files, the log would otherwise look like a shorter one.
    (1..).map(|number| fs::remove_file(folder.segment(number))).find(Result::is_err);
    assert_missing(&folder, &folder.segment(1));
    intact.restore(&folder.dir());
    assert_eq!(folder.keys(1).len(), 10);
}

#[test]
fn a_damaged_manifest_table_list_or_table_is_named() {
    let folder = Folder::new();
    let [mut writer] = folder.start();
    (0..10).for_each(|number| writer.set(&format!("key {number}"), &[1; 8000]));
    drop(writer);
    folder.open(1);
    let tree = walk(&folder.path("layout-1/shard-0/tree"));
    for file in [&folder.path("manifest"), &folder.path("layout-1/shard-0/tree/list")] {
        flip(file, 20);
        assert_damaged(&folder, file, 0);
        flip(file, 20);
    }

    let intact = folder.snapshot();
    for kind in ["tree/table-", "tree/values-"] {
        let file = tree.iter().find(|path| path.to_string_lossy().contains(kind)).unwrap();
        flip(file, 50);
        let store = Store::open(folder.options(1));
        let error = store.and_then(|it| it.into_shards()[0].load(|_| Ok(()))).unwrap_err();
        assert!(
            matches!(&error, StorageError::DamagedTree { path, .. } if path == file),
            "{error}"
        );
        fs::remove_file(file).unwrap();
        assert_missing(&folder, file);
        intact.restore(&folder.dir());
    }
}

#[test]
fn batches_left_in_recycled_segments_are_not_replayed() {
    let folder = Folder::new();
    let [mut writer] = folder.start();
    (0..400).for_each(|_| writer.set("deleted", b"value"));
    writer.records.delete(0, b"deleted");
    let last = writer.submit("last");
    let stale = fs::read(last.path()).unwrap().split_off((last.offset() + BLOCK) as usize);
    assert!(stale.windows(7).any(|bytes| bytes == b"deleted"), "the segment is not recycled");
    writer.finish(last);
    drop(writer);
    assert_eq!(folder.keys(1), ["last"]);
}

/// Another store's log has the same boot, numbers and offsets, and lacks only the salt.
#[test]
fn values_that_look_like_batches_are_neither_replayed_nor_witnesses() {
    let forged = fs::read(with_batches(7).segment(0)).unwrap();
    let folder = Folder::new();
    let [mut writer] = folder.start();
    writer.set("kept", b"value");
    // Batch header, record header, effect header and key.
    let value_offset = 2 * BLOCK as usize + 52 + 28 + 18 + 4;
    writer.records.put(0, b"fake", None, &forged[value_offset..]);
    writer.records.seal(None);
    let torn = writer.next_write();
    assert!(torn.bytes()[BLOCK as usize..] == forged[3 * BLOCK as usize..]);
    overwrite(torn.path(), torn.offset() + 512, &torn.bytes()[512..]);
    drop(writer);
    let crashed = folder.snapshot();
    assert_eq!(folder.keys(1), ["kept"]);

    crashed.restore(&folder.dir());
    overwrite(&folder.segment(0), 2 * BLOCK, &forged[2 * BLOCK as usize..]);
    assert_eq!(folder.keys(1), ["kept"]);
}
