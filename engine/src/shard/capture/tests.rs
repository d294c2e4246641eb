use std::collections::BTreeMap;
use std::convert::Infallible;

use fastrand::Rng;

use crate::collection::hash::Hash;
use crate::eviction::Scope;
use crate::{Db, Expiry, Key, Piece, Row, Shard, Value};

/// Each key's pieces, as sorted text.
type Contents = BTreeMap<(Db, Vec<u8>), Vec<String>>;

fn add(contents: &mut Contents, db: Db, row: &Row) {
    let mut pieces = Vec::new();
    let Ok(()) = row.each_piece(db, |piece: Piece<'_>| {
        pieces.push(format!("{piece:?}"));
        Ok::<_, Infallible>(())
    });
    pieces.sort_unstable();
    assert_eq!(contents.insert((db, row.key().into()), pieces), None, "a key came twice");
}

fn write(shard: &mut Shard, random: &mut Rng) {
    let (db, name) = (random.u16(..3), random.u16(..3000).to_string());
    let (key, value) = (Key::new(name.as_bytes()), random.u32(..).to_le_bytes());
    let soon = shard.now() + random.u64(..200);
    match random.u8(..9) {
        0 | 1 => shard.put(db, key, Value::Plain(&value), Expiry::Never),
        2 => shard.put(db, key, Value::Plain(&value), Expiry::At(soon)),
        3 => _ = shard.delete(db, key),
        4 => _ = shard.set_deadline(db, key, Some(soon)),
        5 => _ = shard.rewrite(db, key, |_| Ok::<_, Infallible>(Value::Plain(&value))),
        6 if shard.get(db, key).is_none_or(|row| row.string().is_ok()) => {
            shard.splice(db, key, 2, &value);
        }
        7 => {
            if let Some(row) = shard.remove(db, key) {
                shard.put_row(random.u16(..3), key, row);
            }
        }
        _ => {
            _ = shard.edit_or_create(db, key, |hash: &mut Hash, changes| {
                hash.set(&value, b"", Expiry::At(soon), changes)
            });
        }
    }
}

#[test]
fn a_capture_is_the_shard_at_its_start_whatever_follows() {
    for seed in 0..12 {
        let (mut shard, random) = (Shard::in_memory(), &mut Rng::with_seed(seed));
        (0..10_000).for_each(|_| write(&mut shard, random));
        shard.advance(20);
        let (mut expected, mut captured) = (Contents::new(), Contents::new());
        (0..3).for_each(|db| shard.rows(db).for_each(|row| add(&mut expected, db, row)));

        shard.begin_capture(usize::MAX);
        loop {
            (0..300).for_each(|_| write(&mut shard, random));
            match random.u8(..8) {
                0 => shard.clear(random.u16(..3)),
                1 | 2 => shard.swap(random.u16(..4), random.u16(..4)),
                4 => _ = shard.evict(Scope::ALL, 20_000),
                3 => {
                    shard.begin_undo();
                    (0..100).for_each(|_| write(&mut shard, random));
                    shard.undo();
                }
                _ => {
                    shard.advance(shard.now() + 20);
                    shard.upkeep();
                }
            }
            let step = shard.continue_capture().expect("there is no limit");
            step.rows.iter().for_each(|(db, row)| add(&mut captured, *db, row));
            if step.is_last {
                break;
            }
        }
        assert!(captured == expected, "seed {seed}");
        assert!(shard.capture.is_none());
    }
}

fn fill(shard: &mut Shard, count: u32) {
    for name in (0..count).map(u32::to_le_bytes) {
        shard.put(0, Key::new(&name), Value::Plain(&[0; 1000]), Expiry::Never);
    }
}

#[test]
fn a_capture_is_given_up_at_its_limit() {
    for clears in [false, true] {
        let mut shard = Shard::in_memory();
        fill(&mut shard, 1000);
        shard.begin_capture(100_000);
        if clears {
            shard.clear(0);
        }
        fill(&mut shard, 50);
        assert!(shard.capture.is_some());
        fill(&mut shard, 500);
        assert!(shard.continue_capture().is_none());
    }
}

#[test]
fn one_row_may_be_larger_than_the_limit() {
    let (mut shard, key) = (Shard::in_memory(), Key::new(b"large"));
    shard.put(0, key, Value::Plain(&vec![1; 1 << 20]), Expiry::Never);
    shard.begin_capture(100_000);
    shard.splice(0, key, 0, b"new");
    let step = shard.continue_capture().expect("it goes on");
    assert_eq!(step.rows[0].1.value()[..3], [1; 3]);
}
