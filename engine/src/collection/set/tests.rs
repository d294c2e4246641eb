use std::collections::BTreeSet;

use super::*;
use crate::collection::contract;

fn members(set: &Set) -> Vec<Vec<u8>> {
    let mut members = Vec::new();
    set.entries().each(|member, _| {
        members.push(member.to_vec());
        true
    });
    members
}

#[test]
fn edits_agree_with_a_set_and_keep_the_contract() {
    // Integers alone, integers and then words, and long words.
    for (spread, words_in_100, longest) in [(700, 0, 1), (150, 2, 4), (9, 50, 5_000)] {
        let mut model = BTreeSet::new();
        contract::check(spread as u64, 250, |set: &mut Set, changes, rng| {
            for _ in 0..1 + spread / 300 {
                let member = match rng.u8(..100) < words_in_100 {
                    true => vec![b'0'; rng.usize(..4) * longest / 2],
                    false => rng.i64(-spread..spread).to_string().into_bytes(),
                };
                assert_eq!(set.contains(&member), model.contains(&member));
                match rng.u8(..5) {
                    0 => assert_eq!(set.remove(&member, changes), model.remove(&member)),
                    _ => assert_eq!(set.insert(&member, changes), model.insert(member)),
                }
            }
            let mut members = members(set);
            members.sort();
            assert!(members.iter().eq(&model) && set.entries().len() == model.len());
        });
    }
}

#[test]
fn up_to_512_integers_are_listed_in_order() {
    let (mut set, text) = (Set::default(), |number: i64| number.to_string().into_bytes());
    (-256..256).rev().for_each(|it| assert!(set.insert(&text(it), &mut Changes::default())));
    assert!(members(&set).into_iter().eq((-256..256).map(text)));
    assert!(!set.contains(b"01") && !set.contains(b"-0") && !set.contains(b"+1"));
    assert_eq!(set.encoding(), "intset");
    set.insert(b"256", &mut Changes::default());
    assert_eq!((set.encoding(), set.entries().len()), ("hashtable", 513));
}
