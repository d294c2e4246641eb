use std::collections::HashSet;

use fastrand::Rng;

use super::*;
use crate::collection::contract;

/// In the set's order.
type Model = Vec<(f64, Vec<u8>)>;

/// Members on both sides of each length that matters, many alike but for their end.
fn member(rng: &mut Rng, longest: usize) -> Vec<u8> {
    let padding = [0, 0, 0, 13, 14, 15, 20, 21, 62, 63][rng.usize(..10)].min(longest - 2);
    let mut member = vec![0; padding];
    member
        .extend((0..rng.usize(..=2)).map(|_| [0, 1, 2, 3, 4, 5, 6, 7, 128, 255][rng.usize(..10)]));
    member
}

fn score(rng: &mut Rng) -> f64 {
    let (whole, any) = (f64::from(rng.i8(-3..4)), rng.f64());
    [f64::NEG_INFINITY, f64::INFINITY, -0.0, whole, whole, whole, any][rng.usize(..7)]
}

fn ranks(rng: &mut Rng, len: usize, most: usize) -> Range<usize> {
    let start = rng.usize(..=len);
    start..len.min(start + rng.usize(..=most))
}

fn walked(set: &SortedSet, ranks: Range<usize>, order: Order) -> Model {
    let mut seen = Vec::new();
    set.walk(ranks, order, |member, score| {
        seen.push((score, member.to_vec()));
        true
    });
    seen
}

/// Returns the depth of the tree, and the entries that it has room for.
fn audit(set: &SortedSet) -> (usize, usize) {
    if let Form::Large(large) = &set.0 { large.tree.audit(true) } else { (0, 0) }
}

fn edit(set: &mut SortedSet, model: &mut Model, changes: &mut Changes<'_>, rng: &mut Rng) {
    let longest = if model.len() > 140 { 65 } else { 64 };
    let (member, score) = (member(rng, longest), score(rng));
    let rank = model.iter().position(|(_, it)| *it == member);
    assert_eq!(set.rank(&member), rank.map(|rank| (rank, model[rank].0)));
    match rng.u8(..100) {
        0..2 => {
            let most = if rng.u8(..16) == 0 { 400 } else { 12 };
            let ranks = ranks(rng, model.len(), most);
            set.remove_ranks(ranks.clone(), changes);
            model.drain(ranks);
        }
        2..20 => {
            assert_eq!(set.remove(&member, changes), rank.map(|it| model.remove(it)).is_some())
        }
        _ => {
            let old = rank.map(|rank| model.remove(rank).0);
            set.update(&member, changes, |seen| {
                assert_eq!(seen, old);
                Some(score)
            });
            let rank = model.partition_point(|it| (it.0, &it.1) < (score, &member));
            model.insert(rank, (score, member));
        }
    }
}

#[test]
fn edits_and_reads_agree_with_a_sorted_vector() {
    let rng = &mut Rng::with_seed(1);
    let (mut set, mut model, mut deepest) = (SortedSet::default(), Model::new(), 0);
    for _ in 0..8_000 {
        edit(&mut set, &mut model, &mut Changes::default(), rng);
        assert_eq!(set.len(), model.len());
        let (ranks, score) = (ranks(rng, model.len(), 30), score(rng));
        assert_eq!(walked(&set, ranks.clone(), Order::Rising), model[ranks.clone()]);
        assert!(walked(&set, ranks.clone(), Order::Falling).iter().eq(model[ranks].iter().rev()));
        assert_eq!(set.count_below_score(score, false), model.partition_point(|it| it.0 < score));
        assert_eq!(set.count_below_score(score, true), model.partition_point(|it| it.0 <= score));
        deepest = deepest.max(audit(&set).0);
    }
    assert!(deepest >= 3);
}

#[test]
fn it_keeps_the_contract() {
    let mut model = Model::new();
    contract::check(2, 400, |set: &mut SortedSet, changes, rng| {
        edit(set, &mut model, changes, rng);
        assert_eq!(walked(set, 0..set.len(), Order::Rising), model);
    });
}

#[test]
fn members_are_found_by_their_bytes_once_all_scores_are_equal() {
    let (rng, changes) = (&mut Rng::with_seed(3), &mut Changes::default());
    let mut set = SortedSet::default();
    let mut members: Vec<_> = (0..900).map(|_| member(rng, 65)).collect();
    members.iter().for_each(|member| set.insert(member, score(rng), changes));
    members.iter().for_each(|member| set.insert(member, 1.0, changes));
    members.sort();
    members.dedup();
    for probe in (0..900).map(|_| member(rng, 65)) {
        let counts = [false, true].map(|or_equal| set.count_below_member(&probe, or_equal));
        assert_eq!(counts[0], members.partition_point(|it| *it < probe));
        assert_eq!(counts[1], members.partition_point(|it| *it <= probe));
    }
}

#[test]
fn a_sliding_window_keeps_its_size_and_depth() {
    const WINDOW: usize = 2_000;
    let (mut set, changes) = (SortedSet::default(), &mut Changes::default());
    let mut sizes = HashSet::new();
    for time in 0..30 * WINDOW {
        set.insert(format!("{time:030}").as_bytes(), time as f64, changes);
        set.remove_ranks(0..set.len().saturating_sub(WINDOW), changes);
        if time % WINDOW == WINDOW - 1 {
            let (depth, room) = audit(&set);
            assert!(depth <= 6 && room < WINDOW * 11 / 10, "depth {depth}, room for {room}");
            sizes.insert(set.footprint());
        }
    }
    // The footprint counts the table's slots, and a segment that starts nearly full splits once.
    let smallest = sizes.iter().min().unwrap();
    assert!(sizes.len() <= 3 && sizes.iter().all(|size| size - smallest < 24 << 10), "{sizes:?}");
}

#[test]
fn it_is_shed_in_small_pieces() {
    let mut set = SortedSet::default();
    (0..9_000).for_each(|n| set.insert(&u32::to_le_bytes(n), 0.0, &mut Changes::default()));
    let pieces: Vec<_> = std::iter::repeat_with(|| set.shed()).take_while(|&it| it > 0).collect();
    assert!(pieces.iter().all(|&piece| piece < 1_000));
    assert_eq!(pieces.iter().sum::<usize>(), 2 * 9_000);
}
