//! Large collections, whose elements are rows of their own, through checkpoints and restarts.

use std::collections::BTreeMap;
use std::time::Instant;

use fastrand::Rng;
use heatsink_engine::collection::hash::Hash;
use heatsink_engine::storage::{Records, Stored};
use heatsink_engine::{Db, Expiry, Key, Row, Shard};

use crate::support::{Folder, Running, bucket_of, shard_of};

const DATABASES: Db = 3;
const KEYS: [&[u8]; 5] = [b"a", b"b", b"c", b"d", &[b'k'; 2000]];

type Name = (Db, &'static [u8]);
type Fields = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone, Debug, PartialEq)]
enum Held {
    String(Vec<u8>),
    Hash(Fields),
}

impl Held {
    fn of(row: &Row) -> Self {
        let Ok(hash) = row.collection::<Hash>() else { return Self::String(row.value().to_vec()) };
        let found = |name: Vec<u8>| Some((name.clone(), hash.get(&name)?.value.to_vec()));
        let fields: Fields = (0..FIELDS).map(field).filter_map(found).collect();
        assert_eq!(hash.entries().len(), fields.len());
        Self::Hash(fields)
    }
}

const FIELDS: usize = 400;

/// Some names are too long to be tree keys.
fn field(nth: usize) -> Vec<u8> {
    let width = if nth % 100 == 99 { 1500 } else { 1 };
    format!("{nth:0>width$}").into_bytes()
}

struct Node(Vec<Running>);

impl Node {
    /// Also checks that the trees hold no element beyond those of the collections loaded.
    fn start(folder: &Folder, shards: usize) -> Self {
        let start = |store: heatsink_engine::storage::ShardStore| {
            let (mut stored, mut loaded, mut strings) = (0, 0, Vec::new());
            let count = |it: Stored<'_>| {
                match it {
                    // Which pages of a string are stored depends on its history.
                    Stored::Row { kind: 0x80, value, .. } => strings.push(value[..8].to_vec()),
                    Stored::Element { id, .. } if !strings.contains(&id.to_be_bytes().into()) => {
                        stored += 1
                    }
                    _ => {}
                }
                Ok(())
            };
            store.load(count).expect("a readable tree");
            let mut running = Running::new(store);
            let shard = &mut running.shard;
            for db in 0..DATABASES {
                KEYS.into_iter().for_each(|key| _ = shard.get(db, Key::new(key)));
                let collections = shard.rows(db).filter_map(Row::any_collection);
                let large = collections.filter(|it| !it.is_compact());
                large.for_each(|it| it.each_element(&mut |_, _| loaded += 1));
            }
            assert_eq!(stored, loaded);
            shard.set_row_budget(50_000);
            running
        };
        Self(folder.open(shards).into_iter().map(start).collect())
    }

    fn shard(&mut self, key: &[u8]) -> &mut Shard {
        let shard = shard_of(bucket_of(key), self.0.len());
        &mut self.0[shard].shard
    }

    /// Commits every write, drops the rows that can go, and returns how many checkpoints that took.
    fn flush(&mut self) -> usize {
        let flush = |running: &mut Running| {
            running.shard.trim();
            running.flush()
        };
        self.0.iter_mut().map(flush).sum()
    }

    fn contents(&mut self) -> BTreeMap<Name, Held> {
        let names = (0..DATABASES).flat_map(|db| KEYS.map(|key| (db, key)));
        let held = |(db, key)| Some(((db, key), Held::of(self.shard(key).get(db, Key::new(key))?)));
        names.filter_map(held).collect()
    }

    /// Makes one random change, here and in `model`.
    fn change(&mut self, model: &mut BTreeMap<Name, Held>, rng: &mut Rng) {
        let mut name = || (rng.u16(..DATABASES), KEYS[rng.usize(..KEYS.len())]);
        let (from @ (db, bytes), to) = (name(), name());
        let key = Key::new(bytes);
        match rng.u8(..50) {
            0..3 => assert_eq!(self.shard(bytes).delete(db, key), model.remove(&from).is_some()),
            3..5 => {
                self.shard(bytes).put(db, key, b"text"[..].into(), Expiry::Never);
                model.insert(from, Held::String(b"text".to_vec()));
            }
            choice @ 5..15 => {
                // RENAME, MOVE, and COPY with REPLACE.
                let to = [(db, to.1), (to.0, bytes), to][usize::from(choice % 3)];
                let (row, held) = match choice % 3 {
                    2 => (self.shard(bytes).get(db, key).cloned(), model.get(&from).cloned()),
                    _ => (self.shard(bytes).remove(db, key), model.remove(&from)),
                };
                row.into_iter().for_each(|row| self.shard(to.1).put_row(to.0, Key::new(to.1), row));
                model.extend(held.map(|held| (to, held)));
            }
            15..17 => {
                self.0.iter_mut().for_each(|it| it.shard.swap(db, to.0));
                let swapped = |it| [(db, to.0), (to.0, db)].into_iter().find(|pair| pair.0 == it);
                let moved = |((it, key), held)| ((swapped(it).map_or(it, |it| it.1), key), held);
                *model = std::mem::take(model).into_iter().map(moved).collect();
            }
            17 => {
                self.0.iter_mut().for_each(|it| it.shard.clear(db));
                model.retain(|name, _| name.0 != db);
            }
            18..28 => {
                let held = model.entry(from).or_insert_with(|| Held::String(Vec::new()));
                let Held::String(text) = held else { return };
                let (offset, fill) = (rng.usize(..text.len() + 20_000).min(90_000), rng.u8(..2));
                let new = vec![fill; [1, 9_000][rng.usize(..2)]];
                let (shard, is_undone) = (self.shard(bytes), !text.is_empty() && rng.u8(..4) == 0);
                if is_undone {
                    shard.begin_undo();
                    (0..2).for_each(|again| shard.splice(db, key, offset + again, &new));
                    return shard.undo();
                }
                shard.splice(db, key, offset, &new);
                text.resize(text.len().max(offset + new.len()), 0);
                text[offset..][..new.len()].copy_from_slice(&new);
            }
            _ => {
                let held = model.entry(from).or_insert_with(|| Held::Hash(Fields::new()));
                let Held::Hash(fields) = held else { return };
                let (count, removes) = ([1, 5, 300][rng.usize(..3)], rng.u8(..4) == 0);
                let edit = self.shard(bytes).edit_or_create(db, key, |hash: &mut Hash, changes| {
                    for _ in 0..count {
                        let (name, value) = (field(rng.usize(..FIELDS)), rng.u64(..).to_be_bytes());
                        if removes {
                            assert_eq!(hash.remove(&name, changes), fields.remove(&name).is_some());
                        } else {
                            hash.set(&name, &value, Expiry::Never, changes);
                            fields.insert(name, value.to_vec());
                        }
                    }
                });
                edit.expect("it is a hash");
                if fields.is_empty() {
                    model.remove(&from);
                }
            }
        }
    }
}

#[test]
fn large_collections_survive_every_way_to_replace_move_and_drop_them() {
    for seed in 0..3 {
        let (mut rng, mut model, mut folder) =
            (Rng::with_seed(seed), BTreeMap::new(), Folder::in_memory());
        folder.checkpoint_bytes = 64 << 10;
        let mut checkpoints = 0;
        for (start, shards) in [1, 1, 3, 3, 2, 2, 1].into_iter().enumerate() {
            let mut node = Node::start(&folder, shards);
            assert!(node.contents() == model, "seed {seed}: start {start} loaded other data");
            for _ in 0..30 {
                // Several changes to one key often merge into one record.
                (0..rng.usize(1..8)).for_each(|_| node.change(&mut model, &mut rng));
                checkpoints += node.flush();
            }
            // The crash takes these with it.
            let mut lost = model.clone();
            (0..5).for_each(|_| node.change(&mut lost, &mut rng));
        }
        assert!(checkpoints >= 7, "seed {seed} made only {checkpoints} checkpoints");
    }
}

#[test]
fn a_small_write_to_a_large_string_logs_one_page() {
    let (mut shard, key) = (Shard::durable(Records::new(bucket_of)), Key::new(b"bitmap"));
    shard.put(0, key, vec![1; 1 << 20][..].into(), Expiry::Never);
    let mut logged = |offset| {
        shard.splice(0, key, offset, b"x");
        shard.flush(Instant::now()).expect("it is durable").sealed_bytes()
    };
    let (whole, in_the_middle, appended) = (logged(0), logged(500_000), logged(1 << 20));
    assert!(whole > 1 << 20 && in_the_middle - whole < 4500 && appended - in_the_middle < 200);
}

#[test]
fn a_restore_refuses_an_element_that_its_collection_cannot_take() {
    use heatsink_engine::storage::{Restoration, RestoreError};
    use heatsink_engine::{Head, Piece};
    let folder = Folder::in_memory();
    let mut restoration = Restoration::begin(folder.options(1), crate::support::bucket_of).unwrap();
    let kind = heatsink_engine::collection::Kind::Hash as u8;
    let head = Head { db: 0, key: b"hash", kind, has_elements: true, deadline: None, value: &[1] };
    restoration.add(Piece::Key(head)).unwrap();
    restoration.add(Piece::Element(b"good", b"\0value")).unwrap();
    let added = restoration.add(Piece::Element(b"bad", b"\x09value"));
    assert!(matches!(added, Err(RestoreError::Malformed)));
}
