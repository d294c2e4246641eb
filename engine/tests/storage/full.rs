//! A simulated disk that fills up, fails, or loses power during a start.

use fastrand::Rng;
use heatsink_engine::storage::{Room, StorageError, Store};

use crate::disk::{Disk, Fault};
use crate::support::{Folder, Rows, Writer, bytes_below, noise};

/// Writes rows while the room allows, with the background work a little behind, as in a server.
fn fill(writer: &mut Writer, rows: &mut Rows, room: impl Fn() -> Room) {
    while room() < Room::Scarce {
        for _ in 0..20 {
            let number = rows.len() as u64;
            let (key, value) = (format!("key {number}"), noise(number, 300 << (number % 4)));
            writer.records.put(0, key.as_bytes(), None, &value);
            rows.insert((0, key.into()), (None, value));
        }
        writer.flush();
    }
}

#[test]
fn accepted_writes_complete_and_deletes_make_room() {
    for (is_quota, clears) in [(false, false), (false, true), (true, false), (true, true)] {
        let folder = Folder::in_memory();
        let (disk, shard) = (Disk::under(&folder.dir()), folder.open(1).remove(0));
        let (space, tree, mut writer) = (shard.space(), shard.tree(), Writer::new(shard));
        disk.leave(4 << 20, is_quota);
        let mut rows = Rows::new();
        fill(&mut writer, &mut rows, || space.room());
        assert!(rows.len() > 1500 && space.room() == Room::Scarce, "{}", rows.len());
        assert!(space.trouble().unwrap().contains("free some disk space"));
        assert!(is_quota || !space.fits(1 << 20, 0));

        if clears {
            writer.records.clear(0);
            rows.clear();
        }
        for ((db, key), _) in
            rows.extract_if(.., |(_, key), _| key.ends_with(b"1") || key[4] < b'3')
        {
            writer.records.delete(db, &key);
        }
        writer.flush();
        tree.hurry(writer.commit());
        (0..5).for_each(|_| writer.catch_up());
        assert!(space.room() < Room::Scarce, "{:?} {is_quota} {clears}", space.trouble());
        drop((writer, tree));
        assert!(folder.rows(1) == rows);
    }
}

#[test]
fn a_disk_without_a_free_byte_starts_again_and_again() {
    let folder = Folder::in_memory();
    let (disk, shard) = (Disk::under(&folder.dir()), folder.open(1).remove(0));
    let (space, mut writer) = (shard.space(), Writer::new(shard));
    let mut rows = Rows::new();
    disk.leave(2 << 20, false);
    fill(&mut writer, &mut rows, || space.room());
    // Another program takes all that is free or is given back, until the log is in its last segment.
    while space.room() < Room::Exhausted {
        disk.take_all();
        let (key, value) = (format!("late {}", rows.len()), noise(rows.len() as u64, 3000));
        writer.set(&key, &value);
        rows.insert((0, key.into()), (None, value));
        writer.catch_up();
    }
    drop(writer);
    for _ in 0..3 {
        disk.leave(0, false);
        assert!(folder.rows(1) == rows);
    }

    let before = bytes_below(&folder.dir());
    let error = folder.refusal(2);
    assert!(matches!(error, StorageError::NoRoomToMove { cores: 1, .. }), "{error}");
    assert!(bytes_below(&folder.dir()) <= before && !folder.path("layout-2").exists());
    assert!(folder.rows(1) == rows);
    disk.make_room();
    assert!(folder.rows(2) == rows);
}

#[test]
fn a_change_of_cores_may_fail_at_any_call() {
    let folder = Folder::in_memory();
    let (disk, mut random) = (Disk::under(&folder.dir()), Rng::with_seed(1));
    let rows = crate::check::fill(&folder);
    let crashed = folder.snapshot();
    let stride = if std::env::var_os("HEATSINK_EXHAUSTIVE").is_some() { 1 } else { 7 };
    for calls in (0..).step_by(stride) {
        let fault = [Fault::PowerCut, Fault::Error, Fault::NoSpace][calls as usize % 3];
        crashed.restore(&folder.dir());
        disk.settle();
        disk.plan(fault, calls);
        let outcome = Store::open(folder.options(3)).map(drop);
        if disk.struck().is_none() {
            return assert!(outcome.is_ok() && calls > 50);
        }
        assert!(outcome.is_err() || fault == Fault::NoSpace, "a failed call went unnoticed");
        disk.reboot(&mut random);
        assert!(folder.rows(random.usize(2..=3)) == rows, "after {calls} calls");
    }
}
