//! A shard whose rows come and go, against a model, with reads that overlap every other step.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use heatsink_engine::{Cursor, Db, Expiry, Key, Use};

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
