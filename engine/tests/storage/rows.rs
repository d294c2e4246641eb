//! What the tree keeps of unusual rows, huge records and whole databases.

use heatsink_engine::storage::Transaction;

use crate::support::{Folder, Rows, bytes_below};

#[test]
fn keys_of_every_length_are_stored_and_deleted() {
    let folder = Folder::new();
    let [mut writer] = folder.start();
    let mut rows = Rows::new();
    for len in [0, 1, 1024, 1025, 65_536, 1 << 20] {
        for (db, last, deadline) in [(0, 0, None), (0, 255, Some(0)), (16, 0, Some(u64::MAX))] {
            let mut key = vec![0; len];
            key.last_mut().into_iter().for_each(|byte| *byte = last);
            let value = vec![last; len % 7];
            writer.records.put(db, &key, deadline, &value);
            rows.insert((db, key), (deadline, value));
        }
    }
    writer.flush();
    drop(writer);
    assert!(folder.rows(1) == rows);

    let [mut writer] = folder.start();
    for ((db, key), _) in rows.extract_if(.., |_, (deadline, _)| *deadline != Some(0)) {
        writer.records.delete(db, &key);
    }
    writer.flush();
    drop(writer);
    assert!(folder.rows(1) == rows);
}

#[test]
fn a_record_far_larger_than_the_log_is_all_or_nothing() {
    let mut folder = Folder::new();
    folder.checkpoint_bytes = 1 << 20;
    let mut value = vec![0; 3 << 20];
    fastrand::Rng::with_seed(1).fill(&mut value);
    for completes in [false, true] {
        let [mut writer] = folder.start();
        writer.set("before", b"value");
        ["a", "b", "c"].iter().for_each(|key| writer.records.put(0, key.as_bytes(), None, &value));
        writer.records.seal(None);
        while writer.records.sealed_bytes() > 0 {
            assert_eq!(writer.commit(), 1);
            let write = writer.next_write();
            if completes || writer.records.sealed_bytes() > 0 {
                writer.finish(write);
            }
        }
        assert_eq!(writer.commit(), 1 + u64::from(completes));
        drop(writer);
        let rows = folder.rows(1);
        assert_eq!(rows.len(), if completes { 4 } else { 1 });
        assert_eq!(rows.values().filter(|row| row.1 == value).count(), rows.len() - 1);
    }
}

#[test]
fn the_log_stops_at_its_limit_until_a_checkpoint_makes_room() {
    let folder = Folder::new();
    let [mut blocked, mut slow] = folder.start();
    let transaction = Transaction::new(1, vec![0, 1]);
    blocked.records.seal(Some(transaction.clone()));
    for _ in 0..200 {
        blocked.records.put(0, b"key", None, &[1; 10_000]);
        blocked.records.seal(None);
    }
    while blocked.log.has_room() {
        let write = blocked.next_write();
        blocked.finish(write);
        assert_eq!(blocked.commit(), 0);
        blocked.catch_up();
    }
    assert!(bytes_below(&folder.path("layout-1/shard-0/log-1")) < 2 * folder.checkpoint_bytes);

    slow.records.seal(Some(transaction));
    slow.drain();
    blocked.commit();
    assert_eq!(blocked.drain(), 201);
}

#[test]
fn clears_and_swaps_apply_in_order_within_and_across_checkpoints() {
    let folder = Folder::new();
    let [mut writer] = folder.start();
    writer.records.put(0, b"moved", None, b"");
    writer.records.put(1, b"cleared", None, b"");
    writer.records.put(0, b"deleted", None, b"");
    writer.flush();
    drop(writer);

    let [mut writer] = folder.start();
    writer.records.swap(0, 1);
    writer.records.put(0, b"cleared too", None, b"");
    writer.records.clear(0);
    writer.records.put(0, b"after the clear", None, b"");
    writer.records.delete(0, b"moved");
    writer.records.delete(1, b"deleted");
    writer.records.swap(1, 16);
    writer.flush();
    drop(writer);
    let names: Vec<_> = folder.rows(1).into_keys().collect();
    assert_eq!(names, [(0, b"after the clear".to_vec()), (16, b"moved".to_vec())]);
}

#[test]
fn compaction_frees_overwritten_deleted_and_cleared_rows() {
    for clears in [false, true] {
        let folder = Folder::in_memory();
        let tree = folder.path("layout-1/shard-0/tree");
        let [mut writer] = folder.start();
        let keys: Vec<_> = (0..400).map(|number| format!("key {number}")).collect();
        let mut random = fastrand::Rng::with_seed(1);
        let noise: Vec<_> = (0..10_000).map(|_| random.u8(..)).collect();
        keys.iter().for_each(|key| writer.set(key, &noise));
        assert!(bytes_below(&tree) > 3_000_000);
        if clears {
            writer.records.clear(0);
        } else {
            keys.iter().for_each(|key| writer.records.delete(0, key.as_bytes()));
        }
        (0..if clears { 40 } else { 200 }).for_each(|_| writer.set("filler", &[2; 10_000]));
        assert!(bytes_below(&tree) < 100_000, "{} bytes are left", bytes_below(&tree));
        drop(writer);
        assert_eq!(folder.keys(1), ["filler"]);
    }
}
