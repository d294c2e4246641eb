//! Detection on a simulated clock, with the benchmark's node and scenarios.

#[path = "../../benches/hot_keys/node.rs"]
mod node;
#[path = "../../benches/hot_keys/scenarios.rs"]
mod scenarios;

use std::time::Duration;

use node::{KeyNumber, Node, hash, number};
use proptest::prelude::*;
use scenarios::{Load, Watched};

use super::candidates::CAPACITY;
use super::*;
use crate::hot;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Sends `reads` and `writes` of `key` to one core in every millisecond.
fn steady(core: usize, key: KeyNumber, reads: u32, writes: u32) -> impl FnMut(&mut Node) {
    move |node| (0..reads + writes).for_each(|i| node.request(core, key, i >= reads, 10))
}

/// `is_hot`, `wants_copy` and `is_write_hot`, on which all cores must agree.
fn answers(node: &Node, key: KeyNumber) -> [bool; 3] {
    let (hash, key) = (hash(key), key.to_be_bytes());
    let questions = [Counter::is_hot, Counter::wants_copy, Counter::is_write_hot];
    let mut all = node.counters.iter().map(|core| questions.map(|ask| ask(core, hash, 0, &key)));
    let first = all.next().unwrap();
    assert!(all.all(|other| other == first));
    first
}

fn key_mark(key: KeyNumber) -> Mark {
    Mark { db: 0, target: Target::Key(key.to_be_bytes().into()) }
}

#[test]
fn agrees_with_exact_counts() {
    for (zipf, requests_per_sec) in [(0.8, 700e3), (1.0, 300e3), (1.2, 200e3)] {
        let found = scenarios::accuracy(Load { cores: 2, requests_per_sec, zipf: Some(zipf) }, 3);
        assert!(found.recall() >= 0.99 && found.precision() >= 0.99, "Zipf {zipf}: {found:?}");
        assert!(found.worst_rate_error <= 0.05, "Zipf {zipf}: {found:?}");
    }
}

#[test]
fn a_scan_hides_neither_a_busy_key_nor_a_large_one() {
    let scan = Load { cores: 1, requests_per_sec: 200e3, zipf: None };
    for watched in [Watched::at(1.2), Watched { per_sec: 50.0, bytes: 1 << 20 }] {
        assert!(scenarios::slowest_detection(scan, watched, 3).unwrap() <= ms(500));
    }
}

#[test]
fn a_key_at_the_threshold_does_not_flap() {
    let load = Load { cores: 2, requests_per_sec: 1e3, zipf: Some(1.0) };
    assert_eq!(scenarios::changes(load, Watched::at(1.0), ms(20_000)), 1);
}

#[test]
fn a_new_key_gets_into_a_table_full_of_warm_ones() {
    let mut node = Node::new(1);
    let mut random = fastrand::Rng::with_seed(1);
    let mut warm = |node: &mut Node| (0..400).for_each(|_| node.read(random.u64(1..3000), 10));
    node.run(ms(500), &mut warm);
    node.run(ms(255), |node| {
        warm(node);
        steady(0, 0, 6, 0)(node);
    });
    assert_eq!(answers(&node, 0), [true, true, false]);
    assert_eq!(node.events.len(), 1);
}

#[test]
fn a_hot_key_is_counted_in_full_once_copies_spread_it() {
    let mut node = Node::new(2);
    let mut cold = 100;
    let mut scan = |node: &mut Node| {
        for _ in 0..400 {
            cold += 1;
            node.request(1, cold, false, 10);
        }
    };
    node.run(ms(500), |node| {
        scan(node);
        steady(0, 1, 6, 0)(node);
    });
    node.run(ms(255), |node| {
        scan(node);
        steady(0, 1, 5, 0)(node);
        if node.elapsed >= ms(625) {
            steady(1, 1, 1, 0)(node);
        }
    });
    assert_eq!(node.listed()[0].reads_per_sec(), 5500);
}

#[test]
fn light_traffic_is_counted_exactly_and_listed_in_order() {
    let mut node = Node::new(2);
    (0..3).for_each(|_| node.request(0, 1, false, 10));
    (0..2).for_each(|core| node.request(core, 2, true, 500));
    node.run(ms(255), |_| {});
    let list = |order, count| -> Vec<_> {
        let row =
            |k: &KeyStats| (number(k), k.reads_per_sec(), k.writes_per_sec(), k.bytes_per_sec());
        node.hub.busiest(order, count).iter().map(row).collect()
    };
    let (read, written) = ((1, 12, 0, 120), (2, 0, 8, 4000));
    assert_eq!(list(Order::Requests, 10), [read, written]);
    assert_eq!(list(Order::Bytes, 1), [written]);
    assert_eq!(list(Order::Reads, 10), [read]);
    assert_eq!(list(Order::Writes, 10), [written]);
    node.run(ms(250), |_| {});
    assert!(node.listed().is_empty() && node.events.is_empty());
}

#[test]
fn databases_are_counted_apart() {
    let mut node = Node::new(1);
    node.run(ms(255), |node| {
        for db in [0, 0, 0, 1, 1, 1, 1, 1, 1] {
            node.counters[0].record(hash(1), db, b"same", false, 1);
        }
    });
    assert_eq!([0, 1].map(|db| node.counters[0].is_hot(hash(1), db, b"same")), [false, true]);
}

#[test]
fn reads_and_writes_are_judged_apart() {
    let cases = [
        (4, 4, [false, false, false]),
        (6, 0, [true, true, false]),
        (0, 6, [true, false, true]),
        (6, 2, [true, false, false]),
        (60, 6, [true, true, true]),
    ];
    for (reads, writes, expected) in cases {
        let mut node = Node::new(2);
        node.run(ms(255), steady(0, 1, reads, writes));
        assert_eq!(answers(&node, 1), expected, "{reads} reads, {writes} writes");
    }
}

#[test]
fn a_key_cools_after_a_second_below_half_the_threshold() {
    let mut node = Node::new(1);
    node.run(ms(250), steady(0, 1, 6, 0));
    node.run(ms(2000), steady(0, 1, 3, 0));
    node.run(ms(2000), steady(0, 1, 2, 0));
    assert_eq!(node.changes(1), [ms(252), ms(3252)]);
    assert_eq!(answers(&node, 1), [false; 3]);
    assert_eq!(
        node.events[1].1.to_json(),
        concat!(
            r#"{"event":"cool","key":"\u0000\u0000\u0000\u0000\u0000\u0000\u0000\u0001","#,
            r#""key_hex":"0000000000000001","key_length":8,"db":0,"#,
            r#""reads_per_sec":2000,"writes_per_sec":0,"bytes_per_sec":20000}"#
        )
    );
}

#[test]
fn a_stalled_core_neither_blocks_nor_distorts_the_list() {
    let mut node = Node::new(2);
    let mut both = |node: &mut Node| {
        steady(0, 1, 8, 0)(node);
        steady(1, 2, 4, 0)(node);
    };
    let rates = |node: &Node| node.listed().iter().map(KeyStats::reads_per_sec).collect::<Vec<_>>();
    node.run(ms(260), steady(1, 2, 4, 0));
    node.stalled = Some(1);
    node.run(ms(540), &mut both);
    assert_eq!(rates(&node), [8000, 4000], "the last report stands in");
    assert!(node.changes(1)[0] <= ms(540));
    node.run(ms(440), &mut both);
    assert_eq!(rates(&node), [8000], "but not for ever");
    node.stalled = None;
    for _ in 0..3 {
        node.run(ms(150), &mut both);
        assert_eq!(rates(&node), [8000, 4000]);
    }
    assert!(node.changes(2).is_empty());
}

#[test]
fn new_settings_apply_within_a_period() {
    let mut node = Node::new(2);
    let slow = Tuning { period: ms(60_000), requests_per_sec: 900, ..Tuning::default() };
    node.hub.set_tuning(slow);
    node.run(ms(1000), steady(0, 1, 1, 0));
    assert!(node.listed().is_empty());
    node.hub.set_tuning(Tuning { period: ms(20), ..slow });
    node.run(ms(260), steady(0, 1, 1, 0));
    assert_eq!(answers(&node, 1), [true, true, false]);
    node.hub.set_tuning(Tuning { period: ms(20), requests_per_sec: 1100, ..slow });
    node.run(ms(25), steady(0, 1, 1, 0));
    assert_eq!(answers(&node, 1), [false; 3], "hysteresis does not outlive its threshold");
}

#[test]
fn distinct_huge_keys_fill_only_a_bounded_table() {
    let mut node = Node::new(1);
    node.hub.set_tuning(Tuning { bytes_per_sec: 1 << 20, ..Tuning::default() });
    let mut key = vec![b'x'; 1 << 20];
    let mut next: KeyNumber = 0;
    node.run(ms(1005), |node| {
        for _ in 0..20 {
            next += 1;
            key[..8].copy_from_slice(&next.to_be_bytes());
            node.counters[0].record(hash(next), 0, &key, true, key.len());
        }
    });
    let listed = node.listed();
    assert!((CAPACITY / 2..=CAPACITY).contains(&listed.len()));
    assert!(listed.iter().all(|k| (k.name.head.len(), k.name.len) == (MAX_NAME_BYTES, 1 << 20)));
    let still_hot: i64 = node.events.iter().map(|(_, e)| if e.0.hot { 1 } else { -1 }).sum();
    assert!((1..=CAPACITY as i64).contains(&still_hot));
}

#[test]
fn a_marked_key_gets_copies_until_it_churns_or_the_mark_ends() {
    let mut node = Node::new(2);
    node.hub.mark(key_mark(1), Some(5000)).unwrap();
    node.step();
    assert_eq!([1, 2].map(|key| answers(&node, key)), [[true, true, false], [false; 3]]);
    node.run(ms(260), steady(0, 1, 1, 1));
    assert_eq!(answers(&node, 1), [true, false, false]);
    node.run(ms(500), |_| {});
    node.hub.expire_marks(4999);
    node.step();
    assert_eq!(answers(&node, 1), [true, true, false]);
    node.hub.expire_marks(5000);
    node.step();
    assert_eq!(answers(&node, 1), [false; 3]);
}

#[test]
fn marks_are_bounded_in_size_and_number() {
    let hub = Hub::new(1);
    assert!(Target::key(&[0; MAX_NAME_BYTES]).is_ok());
    assert_eq!(Target::prefix(&[0; 1025]), Err(MarkError::TooLong { kind: "PREFIX", len: 1025 }));
    (0..MAX_MARKS as u64).for_each(|key| hub.mark(key_mark(key), None).unwrap());
    assert_eq!(hub.mark(key_mark(9999), None), Err(MarkError::TooMany));
    assert_eq!(hub.mark(key_mark(0), Some(1)), Ok(()), "renewing takes no room");
    assert!(hub.unmark(&key_mark(1)) && !hub.unmark(&key_mark(1)));
    assert_eq!(hub.mark(key_mark(9999), None), Ok(()));
}

fn short_name() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(0_u8..3, 0..4)
}

fn any_mark() -> impl Strategy<Value = Mark> {
    let target = prop_oneof![
        1 => Just(Target::Namespace),
        8 => short_name().prop_map(|name| Target::Prefix(name.into())),
        8 => short_name().prop_map(|name| Target::Key(name.into())),
    ];
    (0_u16..2, target).prop_map(|(db, target)| Mark { db, target })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn restored_marks_cover_what_a_plain_search_finds(
        marks in prop::collection::vec(any_mark(), 0..10),
        keys in prop::collection::vec(short_name(), 20),
    ) {
        let mut node = Node::new(1);
        node.hub.restore_mark(b"another row", None);
        marks.iter().for_each(|mark| node.hub.restore_mark(&mark.row_key(), None));
        node.step();
        for key in keys {
            let expected = marks.iter().any(|mark| mark.db == 1 && match &mark.target {
                Target::Namespace => true,
                Target::Prefix(prefix) => key.starts_with(prefix),
                Target::Key(marked) => **marked == *key,
            });
            prop_assert_eq!(node.counters[0].is_hot(0, 1, &key), expected);
        }
    }
}
