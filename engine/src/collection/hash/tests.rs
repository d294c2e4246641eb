use std::collections::BTreeMap;

use super::*;
use crate::collection::contract;

type Model = BTreeMap<Vec<u8>, (Vec<u8>, Option<Millis>)>;

fn assert_same(hash: &Hash, model: &Model) {
    let mut found = Model::new();
    hash.entries().each(|name, value| {
        let field = hash.get(name).unwrap();
        assert_eq!(*field.value, *value);
        found.insert(name.to_vec(), (value.to_vec(), field.deadline)).is_none()
    });
    assert_eq!((&found, hash.entries().len()), (model, model.len()));
    assert_eq!(hash.next_deadline(), model.values().filter_map(|field| field.1).min());
}

#[test]
fn edits_agree_with_a_map_and_keep_the_contract() {
    // It outgrows the compact form by count, by size, and by a deadline.
    for (names, longest, deadlines) in [(260, 8, false), (12, 9_000, false), (6, 8, true)] {
        let (mut model, mut now) = (Model::new(), 0);
        contract::check(names as u64, 300, |hash: &mut Hash, changes, rng| {
            let name = rng.usize(..names).to_string().replace('0', "").into_bytes();
            let value = vec![rng.u8(..); rng.usize(..longest) >> rng.u8(..4)];
            let deadline = (deadlines && rng.bool()).then(|| now + rng.u64(..9));
            let old = model.get(&name).map(|field| field.1);
            match rng.u8(..10) {
                0 => assert_eq!(hash.remove(&name, changes), model.remove(&name).is_some()),
                1 => {
                    assert_eq!(hash.set_deadline(&name, deadline, changes), old.is_some());
                    model.entry(name).and_modify(|field| field.1 = deadline);
                }
                2 => {
                    now += rng.u64(..9);
                    hash.expire(now, usize::MAX, changes);
                    model.retain(|_, field| field.1.is_none_or(|deadline| deadline >= now));
                }
                3 => assert_eq!(hash.rewrite(&name, Expiry::Never, changes, |_| Err(())), Err(())),
                roll => {
                    let (expiry, deadline) = match roll {
                        4 => (Expiry::Keep, old.flatten()),
                        _ => (deadline.into(), deadline),
                    };
                    assert_eq!(hash.set(&name, &value, expiry, changes), old.is_none());
                    model.insert(name, (value, deadline));
                }
            }
            assert_same(hash, &model);
        });
    }
}

#[test]
fn a_header_with_half_a_pair_or_a_name_twice_is_refused() {
    for items in [&["a", "1", "b"][..], &["a", "1", "a", "2"]] {
        let header = [&[COMPACT], items.iter().collect::<Packed>().as_bytes()].concat();
        assert_eq!(Hash::default().set_header(&header), Err(Malformed));
    }
}
