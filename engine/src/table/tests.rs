use std::collections::HashSet;

use super::*;

fn add(table: &mut Table, name: &str) {
    table.insert(Key::new(name.as_bytes()), name.as_bytes().into(), None);
}

#[test]
fn growth_splits_segments_and_keeps_every_row() {
    let mut table = Table::default();
    (0..50_000).for_each(|n| add(&mut table, &n.to_string()));
    assert!(table.segments.iter().all(|segment| segment.rows.num_buckets() <= SEGMENT_SLOTS));
    for name in (0..50_000).map(|n| n.to_string()) {
        let (slot, row) = table.find(Key::new(name.as_bytes())).unwrap();
        assert_eq!(&*row.value(), name.as_bytes());
        table.remove(slot);
    }
    assert_eq!((table.totals(), table.segments.len()), (Totals::default(), 1));
    assert!(table.segments.iter().all(|segment| segment.rows.num_buckets() <= 16));
}

#[test]
fn slots_take_about_the_same_for_each_row_at_any_size_and_under_churn() {
    let mut table = Table::default();
    let name = |n: usize| format!("{n:08}");
    let per_row = |table: &Table| table.totals().bytes as f64 / table.totals().keys as f64 - 16.0;
    for n in 0..60_000 {
        add(&mut table, &name(n));
        assert!(n < 30_000 || per_row(&table) < 17.5, "{} at {n}", per_row(&table));
    }
    for n in 0..180_000 {
        table.remove(table.find(Key::new(name(n).as_bytes())).unwrap().0);
        add(&mut table, &name(n + 60_000));
    }
    assert!(per_row(&table) < 19.0, "{}", per_row(&table));
}

#[test]
fn a_scan_meets_each_lasting_row_once_while_the_table_grows() {
    let mut table = Table::default();
    (0..3_000).for_each(|n| add(&mut table, &format!("old{n}")));
    let (mut seen, mut cursor, mut added) = (HashSet::new(), Some(0), 0..);
    while let Some(from) = cursor {
        cursor = table.scan(from, 100, |row| assert!(seen.insert(row.key().to_vec())));
        added.by_ref().take(150).for_each(|n| add(&mut table, &format!("new{n}")));
    }
    assert_eq!(seen.iter().filter(|key| key.starts_with(b"old")).count(), 3_000);
}
