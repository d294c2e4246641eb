//! A shard whose rows come and go, against a model, with reads that overlap every other step.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use heatsink_engine::collection::hash::Hash;
use heatsink_engine::{Cursor, Db, Expiry, Key, Row, Use};

use crate::support::{Folder, Running};

const DATABASES: Db = 3;
const KEYS: u16 = 300;

/// The deadline and the value.
type Model = BTreeMap<(Db, Vec<u8>), (u64, Vec<u8>)>;

/// A scan under way, with the keys that have existed since it began and that it has not met.
struct Scan {
    db: Db,
    cursor: Cursor,
    owed: BTreeSet<Vec<u8>>,
}

fn keys_of(model: &Model, db: Db) -> BTreeSet<Vec<u8>> {
    model.keys().filter(|name| name.0 == db).map(|name| name.1.clone()).collect()
}

fn step(node: &mut Running, model: &mut Model, scan: &mut Option<Scan>, rng: &mut Rng) {
    let (db, bytes) = (rng.u16(..DATABASES), rng.u16(..KEYS).to_string().into_bytes());
    let (name, key, shard) = ((db, bytes.clone()), Key::new(&bytes), &mut node.shard);
    let (now, idle) = (shard.now(), &mut || {});
    match rng.u16(..1000) {
        0..300 => {
            let deadline = if rng.u8(..4) == 0 { now + rng.u64(..3000) } else { u64::MAX };
            let value = vec![rng.u8(..); rng.usize(..200)];
            let expiry = Expiry::from((deadline != u64::MAX).then_some(deadline));
            shard.put(db, key, value[..].into(), expiry);
            model.insert(name, (deadline, value));
        }
        300..400 => assert_eq!(shard.delete(db, key), model.remove(&name).is_some()),
        400..550 => {
            let found = shard.get(db, key).map(|row| row.value().to_vec());
            assert_eq!(found.as_ref(), model.get(&name).map(|held| &held.1));
        }
        550..750 => {
            shard.want(db, key, Use::Look);
            shard.read_wanted();
        }
        750..770 => _ = shard.receive_rows(),
        770..850 => _ = shard.trim(),
        850..890 => _ = node.flush(),
        890..900 => shard.set_row_budget([0, 4_000, 20_000, 10 << 20][rng.usize(..4)]),
        900..930 => {
            shard.advance(now + rng.u64(..100));
            model.retain(|_, held| held.0 >= shard.now());
            shard.upkeep();
        }
        930..985 => {
            let Scan { db, cursor, owed } =
                scan.get_or_insert_with(|| Scan { db, cursor: 0, owed: keys_of(model, db) });
            let next = shard.scan_keys(*db, *cursor, 20, idle, &mut |key, _| {
                assert!(model.contains_key(&(*db, key.to_vec())));
                owed.remove(key);
            });
            match next {
                Some(next) => *cursor = next,
                None => assert_eq!(scan.take().map(|it| it.owed), Some(BTreeSet::new())),
            }
        }
        985..995 => {
            let (live, mut listed) = (keys_of(model, db), Vec::new());
            shard.each_key(db, idle, |key| {
                listed.push(key.to_vec());
                true
            });
            listed.sort();
            assert!(listed.iter().eq(&live));
            assert_eq!(
                shard.random_key(db, idle).is_some_and(|it| live.contains(&it)),
                !live.is_empty()
            );
            let lasting = model.iter().filter(|(name, held)| name.0 == db && held.0 == u64::MAX);
            let (keys, census) = (shard.count(db, idle), shard.census(db));
            assert!(census.exact && keys >= live.len() as u64);
            assert_eq!(keys - census.expiring, lasting.count() as u64);
        }
        995..999 => {
            let other = rng.u16(..DATABASES);
            shard.swap(db, other);
            let swapped = |it| {
                if it == db {
                    other
                } else if it == other {
                    db
                } else {
                    it
                }
            };
            let moved = |((it, key), held)| ((swapped(it), key), held);
            (*model, *scan) = (std::mem::take(model).into_iter().map(moved).collect(), None);
        }
        _ => {
            shard.clear(db);
            model.retain(|name, _| name.0 != db);
        }
    }
    if let Some(Scan { db, owed, .. }) = scan {
        owed.retain(|key| model.contains_key(&(*db, key.clone())));
    }
}

#[test]
fn no_read_brings_back_an_older_state_and_no_key_is_miscounted_or_missed() {
    let seeds = std::env::var("SEEDS").map_or(3, |text| text.parse().expect("a number"));
    for seed in 0..seeds {
        println!("seed {seed}");
        let (mut rng, mut model, folder) =
            (Rng::with_seed(seed), Model::new(), Folder::in_memory());
        let (mut now, mut dropped, mut blind) = (0, 0, 0);
        for _ in 0..3 {
            let (mut node, mut scan) = (Running::new(folder.open(1).remove(0)), None);
            node.shard.advance(now);
            (0..2500).for_each(|_| step(&mut node, &mut model, &mut scan, &mut rng));
            node.flush();
            let stats = node.shard.cache_stats();
            (now, dropped, blind) =
                (node.shard.now(), dropped + stats.evicted, blind + stats.blind_writes);
        }
        assert!(dropped > 100 && blind > 100, "{dropped} rows dropped, {blind} blind writes");
    }
}

/// Checkpoints every row, and drops it from memory.
fn chill(node: &mut Running) {
    node.shard.set_row_budget(0);
    while node.shard.usage().keys > 0 {
        node.shard.trim();
        node.flush();
        node.shard.receive_rows();
    }
}

fn start(folder: &Folder) -> Running {
    Running::new(folder.open(1).remove(0))
}

#[test]
fn waiting_for_a_row_never_seals_half_of_atomic_work() {
    let folder = Folder::in_memory();
    let mut node = start(&folder);
    node.shard.put(0, Key::new(b"a"), b""[..].into(), Expiry::Never);
    node.shard.put(1, Key::new(b"b"), b""[..].into(), Expiry::At(1 << 50));
    node.flush();
    drop(node);

    // Once database 0 has been read in, a recount of database 1 is due.
    let mut node = start(&folder);
    let shard = &mut node.shard;
    shard.advance(1000);
    shard.upkeep();
    shard.put(2, Key::new(b"first half"), b""[..].into(), Expiry::Never);
    for number in 0..500u32 {
        shard.want(1, Key::new(&number.to_be_bytes()), Use::Look);
        shard.await_wanted(&mut || {});
    }
    assert_eq!(shard.records().unwrap().sealed_bytes(), 0);
    while shard.is_partial() {
        shard.receive_rows();
    }
}

#[test]
fn a_scan_meets_keys_that_are_replaced_under_it() {
    let folder = Folder::in_memory();
    let (mut node, names) = (start(&folder), (0..50).map(|number| [number]));
    let replace_all = |node: &mut Running| {
        for name in names.clone() {
            node.shard.put_row(0, Key::new(&name), Row::new(&name, b""[..].into(), None));
        }
    };
    replace_all(&mut node);
    chill(&mut node);
    let (mut cursor, mut met) = (Some(0), BTreeSet::new());
    while let Some(from) = cursor {
        cursor = node.shard.scan_keys(0, from, 5, &mut || {}, &mut |key, _| _ = met.insert(key[0]));
        replace_all(&mut node);
    }
    assert_eq!(met.len(), 50);
}

#[test]
fn a_deleted_key_stays_deleted_when_its_return_is_undone() {
    let folder = Folder::in_memory();
    let (mut node, key) = (start(&folder), Key::new(b"key"));
    node.shard.put(0, key, b"old"[..].into(), Expiry::Never);
    node.shard.put(0, Key::new(b"other"), b""[..].into(), Expiry::Never);
    chill(&mut node);
    assert!(node.shard.delete(0, key));
    node.shard.begin_undo();
    node.shard.put(0, key, b"new"[..].into(), Expiry::Never);
    node.shard.undo();
    assert!(node.shard.get(0, key).is_none());
}

#[test]
fn reading_ahead_ends_early_when_rows_turn_out_large() {
    let folder = Folder::in_memory();
    let (mut node, value) = (start(&folder), vec![7; 512 << 10]);
    (0..20).for_each(|name| node.shard.put(0, Key::new(&[name]), value[..].into(), Expiry::Never));
    chill(&mut node);
    (0..20).for_each(|name| node.shard.want(0, Key::new(&[name]), Use::Look));
    node.shard.await_wanted(&mut || {});
    assert!((1..=4).contains(&node.shard.usage().keys));
    for name in 0..20 {
        assert!(node.shard.get(0, Key::new(&[name])).is_some_and(|row| *row.value() == *value));
    }
}

#[test]
fn a_hash_on_disk_goes_with_its_last_field() {
    let folder = Folder::in_memory();
    let mut node = start(&folder);
    for (name, last) in [(b"gone", Expiry::At(20)), (b"kept", Expiry::Never)] {
        let made = node.shard.edit_or_create(0, Key::new(name), |hash: &mut Hash, changes| {
            hash.set(b"first", b"", Expiry::At(10), changes);
            hash.set(b"last", b"", last, changes);
        });
        assert_eq!(made, Ok(()));
    }
    chill(&mut node);
    let (shard, mut listed) = (&mut node.shard, Vec::new());
    shard.advance(21);
    shard.each_key(0, &mut || {}, |key| {
        listed.push(key.to_vec());
        true
    });
    assert_eq!(listed, [b"kept"]);
    shard.upkeep();
    while shard.is_reading() {
        shard.receive_rows();
    }
    assert_eq!(shard.count(0, &mut || {}), 1);
}
