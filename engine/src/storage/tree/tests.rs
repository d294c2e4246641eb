//! A tree against a model, with merges that are interleaved, abandoned and cut off by crashes.

use std::collections::BTreeMap;

use super::*;
use crate::storage::effect::RowName;
use crate::storage::row::Content;

const BUCKETS: u16 = 4;
const DATABASES: u16 = 3;

/// By database, bucket and key.
type Model = BTreeMap<(u16, u16, Vec<u8>), Vec<u8>>;

fn change(random: &mut fastrand::Rng, fold: &mut Fold, model: &mut Model) {
    let (db, number) = (random.u16(..DATABASES), random.u16(..1000));
    let (bucket, key) = (number % BUCKETS, number.to_be_bytes());
    let name = RowName { db, bucket, key: &key };
    match random.u32(..6000) {
        0 => {
            fold.apply(Effect::Clear(db));
            model.retain(|at, _| at.0 != db);
        }
        1..=2 => {
            let db = random.bool().then_some(db);
            fold.apply(Effect::ClearBucket(db, bucket));
            model.retain(|at, _| at.1 != bucket || db.is_some_and(|db| at.0 != db));
        }
        3 => {
            fold.apply(Effect::Swap(0, 1));
            let swap = |(db, bucket, key)| (if db < 2 { 1 - db } else { db }, bucket, key);
            *model = std::mem::take(model).into_iter().map(|(at, it)| (swap(at), it)).collect();
        }
        4..1500 => {
            fold.apply(Effect::Delete(name));
            model.remove(&(db, bucket, key.into()));
        }
        _ => {
            let mut value = vec![0; random.usize(..700)];
            let noisy = random.usize(..=value.len());
            random.fill(&mut value[..noisy]);
            fold.apply(Effect::Put(name, Content { kind: 0, deadline: None, value: &value }));
            model.insert((db, bucket, key.into()), value);
        }
    }
}

fn assert_holds(snapshot: &Snapshot, model: &Model, random: &mut fastrand::Rng) {
    let (db, number) = (random.u16(..DATABASES), random.u16(..1000));
    let (bucket, after) = (number % BUCKETS, random.bool().then(|| number.to_be_bytes()));
    let read = |row: StoredRow| (row.key().to_vec(), row.value().unwrap().to_vec());
    let rows = snapshot.rows(db, bucket, after.as_ref().map(|it| &it[..]));
    let expected = model.iter().filter(|(at, _)| {
        (at.0, at.1) == (db, bucket) && after.is_none_or(|after| at.2[..] > after[..])
    });
    let expected = expected.map(|(at, value)| (at.2.clone(), value.clone()));
    assert!(rows.map(|row| read(row.unwrap())).eq(expected));
    for number in (0..40).map(|_| random.u16(..1000)) {
        let at = (db, number % BUCKETS, number.to_be_bytes().to_vec());
        let found = snapshot.get(db, at.1, &at.2).unwrap().map(|row| read(row).1);
        assert_eq!(found.as_ref(), model.get(&at));
    }
}

#[test]
fn every_snapshot_matches_the_model() {
    let mut half_done = 0;
    for seed in 0..3 {
        println!("seed {seed}");
        let memory = Path::new("/dev/shm");
        let home = if memory.is_dir() { tempfile::tempdir_in(memory) } else { tempfile::tempdir() };
        let (home, mut random) = (home.unwrap(), fastrand::Rng::with_seed(seed));
        let (mut tree, mut model) = (Tree::create(home.path()).unwrap(), Model::new());
        let (mut compactor, mut older) = (Compactor::new(tree.clone()), None);
        for _ in 0..150 {
            let mut fold = tree.start_fold();
            (0..random.u32(..200)).for_each(|_| change(&mut random, &mut fold, &mut model));
            tree.ingest(fold, 1, Position::START).unwrap();
            (0..random.u8(..3)).for_each(|_| _ = compactor.step().unwrap());
            match random.u8(..20) {
                0 => tree.memory.store(random.u64(..32 << 20), Relaxed),
                1 => older = Some((tree.snapshot(), model.clone())),
                2..=3 => {
                    half_done +=
                        tree.version().runs.iter().filter(|it| !it.floor.is_empty()).count();
                    (tree, older) = (Tree::open(home.path()).unwrap(), None);
                    list::remove_unlisted(&tree.version()).unwrap();
                    compactor = Compactor::new(tree.clone());
                }
                _ => {}
            }
            assert_holds(&tree.snapshot(), &model, &mut random);
            older.iter().for_each(|(snapshot, model)| assert_holds(snapshot, model, &mut random));
        }
        drop(older);
        compactor.finish().unwrap();
        let stats = tree.stats();
        let files = files::entries(&tree.shelf.dir).unwrap().len() as u64;
        assert_eq!(files, 1 + stats.tables + stats.value_files, "a file was left behind");
    }
    assert!(half_done > 0, "no crash fell into a merge");
}
