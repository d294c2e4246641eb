//! A shard that follows another ends up with the same rows, however a copy and writes interleave.

use std::collections::BTreeMap;

use fastrand::Rng;
use heatsink_engine::collection::list::{End, List};
use heatsink_engine::collection::set::Set;
use heatsink_engine::{Copied, Expiry, Key, Piece, Shard, Value, check_changes};

const BUCKET: u16 = 7;

/// Every key that begins with `k` is in [`BUCKET`].
fn bucket_of(key: &[u8]) -> u16 {
    match key {
        [b'@', high, low] => u16::from_be_bytes([*high, *low]) % 1024,
        _ => BUCKET + u16::from(!key.starts_with(b"k")),
    }
}

fn joined() -> Shard {
    let mut shard = Shard::in_memory();
    shard.join(1, bucket_of);
    shard
}

fn write(shard: &mut Shard, rng: &mut Rng, scale: usize) {
    let (db, kind) = (rng.u16(..2), rng.u8(..3));
    let name = format!("k{kind}.{}", rng.u8(..2));
    let key = Key::new(name.as_bytes());
    let (count, first, shrinks) = (rng.usize(1..=scale), rng.usize(..6000), rng.u8(..3) == 0);
    let names = (first..first + count).map(|n| format!("{n:-<90}"));
    match (rng.u8(..60), kind) {
        (0, _) => shard.clear(db),
        (1..4, _) => _ = shard.delete(db, key),
        (_, 0) => shard.put(db, key, Value::Plain(&first.to_le_bytes()), Expiry::At(first as u64)),
        (_, 1) => shard
            .edit_or_create(db, key, |set: &mut Set, changes| match shrinks {
                true => names.for_each(|name| _ = set.remove(name.as_bytes(), changes)),
                false => names.for_each(|name| _ = set.insert(name.as_bytes(), changes)),
            })
            .expect("a name keeps its kind"),
        _ => shard
            .edit_or_create(db, key, |list: &mut List, changes| {
                names.take(200).for_each(|it| list.push(End::Left, it.as_bytes().into(), changes));
            })
            .expect("a name keeps its kind"),
    }
}

fn ship(from: &mut Shard, to: &mut Shard, is_partial: bool) {
    from.seal(None);
    for it in from.shipments() {
        check_changes(&it.changes, it.bucket, bucket_of).expect("they are well formed");
        to.apply(it.bucket, &it.changes, is_partial).expect("they fit the copy");
    }
    to.seal(None);
}

/// Each key's head and elements, as text.
fn contents(shard: &mut Shard) -> BTreeMap<(u16, Vec<u8>), Vec<String>> {
    let mut all = BTreeMap::new();
    for db in 0..2 {
        for row in shard.rows(db) {
            let mut pieces = Vec::new();
            let note = |piece: Piece<'_>| {
                pieces.push(match piece {
                    Piece::Key(head) => format!("{head:?}"),
                    Piece::Element(name, value) => {
                        format!("{} {}", crc32fast::hash(name), crc32fast::hash(value))
                    }
                });
                Ok::<(), ()>(())
            };
            row.each_piece(db, note).expect("noting cannot fail");
            pieces.sort();
            all.insert((db, row.key().to_vec()), pieces);
        }
    }
    all
}

#[test]
fn a_copy_in_short_steps_between_writes_equals_its_source() {
    let mut most_steps = 0;
    for seed in 0..6 {
        let (mut rng, mut primary, mut learner) = (Rng::with_seed(seed), joined(), joined());
        primary.lead(BUCKET, 1);
        (0..25).for_each(|_| write(&mut primary, &mut rng, 3000));
        primary.seal(None);
        primary.shipments().for_each(drop);
        learner.put(0, Key::new(b"kstale"), Value::Plain(b""), Expiry::Never);
        learner.put(0, Key::new(b"other"), Value::Plain(b""), Expiry::Never);
        learner.drop_bucket(BUCKET);
        assert!(learner.delete(0, Key::new(b"other")));

        primary.begin_copy(BUCKET);
        for step in 1.. {
            let mut rows = Vec::new();
            let copied = primary.copy_some(&mut rows);
            learner.apply(BUCKET, &rows, true).unwrap();
            if copied == Copied::All {
                most_steps = most_steps.max(step);
                break;
            }
            (0..2).for_each(|_| write(&mut primary, &mut rng, 1000));
            ship(&mut primary, &mut learner, true);
        }
        for _ in 0..10 {
            write(&mut primary, &mut rng, 100);
            ship(&mut primary, &mut learner, false);
        }
        assert!(contents(&mut primary) == contents(&mut learner), "seed {seed}");
    }
    assert!(most_steps > 4, "large sets are sent in pieces");
}

#[test]
fn changes_that_are_cut_short_or_for_another_bucket_are_refused() {
    let mut primary = joined();
    primary.lead(BUCKET, 1);
    primary.put(0, Key::new(b"k"), Value::Plain(b"value"), Expiry::Never);
    primary.seal(None);
    let changes = primary.shipments().last().unwrap().changes;
    assert!(check_changes(&changes, BUCKET + 1, bucket_of).is_err());
    assert!(
        (1..changes.len()).all(|len| check_changes(&changes[..len], BUCKET, bucket_of).is_err())
    );
}
