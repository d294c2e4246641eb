use std::ops::Range;

use super::*;
use crate::{Expiry, Key, SYSTEM_DB, Shard, Value};

const CAP: usize = 500_000;

fn name(n: u32) -> [u8; 4] {
    n.to_be_bytes()
}

fn put(shard: &mut Shard, db: Db, n: u32, expiry: Expiry) {
    shard.put(db, Key::new(&name(n)), Value::Plain(&[0; 76]), expiry);
}

/// Reads each key as a cache's client would, and returns how many were there.
fn read_through(shard: &mut Shard, db: Db, keys: Range<u32>) -> usize {
    let read = |&n: &u32| {
        let hit = shard.get(db, Key::new(&name(n))).is_some();
        if !hit {
            put(shard, db, n, Expiry::Never);
        }
        while shard.usage().bytes > CAP {
            shard.evict(Scope::ALL, 1_000);
        }
        hit
    };
    keys.filter(read).count()
}

#[test]
fn a_scan_does_not_push_out_what_is_used_in_any_database() {
    for scanned in [0, 1] {
        let mut shard = Shard::in_memory();
        read_through(&mut shard, scanned, 100_000..110_000);
        (0..4).for_each(|_| _ = read_through(&mut shard, 0, 0..2_000));
        read_through(&mut shard, scanned, 200_000..230_000);
        let hits = read_through(&mut shard, 0, 0..2_000);
        assert!(hits > 1_800, "{hits} after a scan of database {scanned}");
    }
}

#[test]
fn a_used_key_that_is_deleted_and_stored_again_outlasts_a_scan() {
    let mut shard = Shard::in_memory();
    read_through(&mut shard, 0, 100_000..110_000);
    (0..2).for_each(|_| _ = read_through(&mut shard, 0, 0..200));
    (0..200).for_each(|n| _ = shard.delete(0, Key::new(&name(n))));
    read_through(&mut shard, 0, 0..200);
    read_through(&mut shard, 0, 200_000..205_000);
    let hits = read_through(&mut shard, 0, 0..200);
    assert!(hits > 140, "{hits}");
}

#[test]
fn a_new_working_set_replaces_the_old() {
    let mut shard = Shard::in_memory();
    (0..4).for_each(|_| _ = read_through(&mut shard, 0, 0..4_500));
    let hits = (0..10).map(|_| read_through(&mut shard, 0, 10_000..13_000)).last();
    assert!(hits > Some(2_850), "{hits:?}");
}

#[test]
fn only_what_is_in_scope_goes_and_all_of_that_can() {
    let mut shard = Shard::in_memory();
    for (db, n) in [0, 1, SYSTEM_DB].into_iter().flat_map(|db| (0..3_000).map(move |n| (db, n))) {
        put(&mut shard, db, n, if n % 100 == 0 { Expiry::At(9) } else { Expiry::Never });
        shard.get(db, Key::new(&name(n)));
        if n == 1_000 {
            // From here on, new rows are on probation.
            shard.evict_rows(Scope::ALL, 1, |_, _| false, |_, _, _| panic!("none may go"));
        }
    }
    let mut left_after = |scope| {
        while shard.has_any(scope) {
            shard.evict(scope, usize::MAX);
        }
        [0, 1, SYSTEM_DB].map(|db| shard.totals(db).keys)
    };
    assert_eq!(left_after(Scope { databases: 1, expiring_only: true }), [2_970, 3_000, 3_000]);
    assert_eq!(left_after(Scope { databases: 2, expiring_only: false }), [2_970, 0, 3_000]);
    assert_eq!(left_after(Scope::ALL), [0, 0, 3_000]);
    assert_eq!(shard.evicted(), 6_000);
}

#[test]
fn the_small_queue_is_bounded_while_nothing_has_to_go() {
    let mut shard = Shard::in_memory();
    read_through(&mut shard, 0, 0..6_000);
    for n in 10_000..40_000 {
        put(&mut shard, 0, n, Expiry::Never);
        shard.delete(0, Key::new(&name(n)));
    }
    assert!(shard.usage().bytes < CAP + 40_000, "{}", shard.usage().bytes);
}
