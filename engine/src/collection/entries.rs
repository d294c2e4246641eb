//! Listing, scanning and sampling the parts of a hash, a set or a sorted set, in any of its forms.

use fastrand::Rng;
use foldhash::HashSet;

use super::packed::Packed;
use super::sorted_set::SCORE_BYTES;
use crate::row::{Row, Value};
use crate::table::{Names, Position};

/// One random pick from a table takes about as long as walking past this many rows.
const PICK_COST: usize = 16;

const NO_VALUE: Value<'static> = Value::Plain(&[]);

/// Is given a name and its value, which is empty in a set, and returns whether to go on.
pub type Visit<'v> = &'v mut dyn FnMut(&[u8], Value<'_>) -> bool;

/// A collection, seen as distinct names with a value each.
#[derive(Clone, Copy)]
pub struct Entries<'a>(pub(super) Source<'a>);

#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Integers(&'a [i64]),
    Names(&'a Packed),
    /// Each name is followed by its value.
    Pairs(&'a Packed),
    /// Each item is a score and then a name.
    Scored(&'a Packed),
    Table(&'a Names),
}

fn visit_integer(number: i64, visit: Visit<'_>) -> bool {
    visit(itoa::Buffer::new().format(number).as_bytes(), NO_VALUE)
}

fn visit_scored(item: &[u8], visit: Visit<'_>) -> bool {
    visit(&item[SCORE_BYTES..], item[..SCORE_BYTES].into())
}

fn visit_row(row: &Row, visit: Visit<'_>) -> bool {
    visit(row.key(), row.value())
}

impl Entries<'_> {
    /// How many there are.
    #[inline]
    pub fn len(self) -> usize {
        match self.0 {
            Source::Integers(numbers) => numbers.len(),
            Source::Names(items) | Source::Scored(items) => items.len(),
            Source::Pairs(items) => items.len() / 2,
            Source::Table(table) => table.totals().keys,
        }
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Visits all, and returns whether it was allowed to.
    #[inline]
    pub fn each(self, mut visit: impl FnMut(&[u8], Value<'_>) -> bool) -> bool {
        match self.0 {
            Source::Integers(numbers) => numbers.iter().all(|&it| visit_integer(it, &mut visit)),
            Source::Names(names) => names.iter().all(|name| visit(name, NO_VALUE)),
            Source::Pairs(items) => items.pairs().all(|(_, name, value)| visit(name, value.into())),
            Source::Scored(items) => items.iter().all(|item| visit_scored(item, &mut visit)),
            Source::Table(table) => table.rows().all(|row| visit(row.key(), row.value())),
        }
    }

    /// Visits about `count` from `from` on, or all of a compact collection, and returns where to
    /// go on, unless that is the end. One that exists throughout a scan is visited exactly once.
    pub fn scan(self, from: Position, count: usize, visit: Visit<'_>) -> Option<Position> {
        let Source::Table(table) = self.0 else {
            self.each(visit);
            return None;
        };
        let mut wanted = true;
        table.scan(from, count, |row| wanted = wanted && visit_row(row, visit))
    }

    /// Visits one at random. It returns false if there are none, and else what `visit` does.
    pub fn pick(self, rng: &mut Rng, visit: Visit<'_>) -> bool {
        let len @ 1.. = self.len() else { return false };
        match self.0 {
            Source::Integers(numbers) => visit_integer(numbers[rng.usize(..len)], visit),
            Source::Names(names) => visit(names.get(names.place(rng.usize(..len))), NO_VALUE),
            Source::Pairs(items) => {
                let name = items.place(2 * rng.usize(..len));
                visit(items.get(name), items.get(items.after(name, 1)).into())
            }
            Source::Scored(items) => visit_scored(items.get(items.place(rng.usize(..len))), visit),
            Source::Table(table) => {
                table.pick(rng.u64(..)).is_some_and(|row| visit_row(row, visit))
            }
        }
    }

    /// Visits `count` distinct ones at random, or all if there are no more.
    pub fn sample(self, mut count: usize, rng: &mut Rng, visit: Visit<'_>) {
        let mut left = self.len();
        if let Source::Table(table) = self.0
            && count < left / PICK_COST
        {
            // Picks are only roughly even, so the tries are bounded, with the walk behind them.
            let mut seen = HashSet::default();
            let picks = (0..count * PICK_COST).filter_map(|_| table.pick(rng.u64(..)));
            let rows: Vec<_> = picks.filter(|row| seen.insert(row.key())).take(count).collect();
            if rows.len() == count {
                rows.into_iter().all(|row| visit_row(row, visit));
                return;
            }
        }
        self.each(|name, value| {
            let chosen = rng.usize(..left) < count;
            left -= 1;
            count -= usize::from(chosen);
            (!chosen || visit(name, value)) && count > 0
        });
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::collection::Changes;
    use crate::collection::hash::Hash;
    use crate::collection::set::Set;
    use crate::shard::Expiry;

    /// Calls `check` with a collection in each form.
    fn each_form(check: impl Fn(Entries<'_>)) {
        for (prefix, len) in [("", 40), ("m", 40), ("m", 200)] {
            let (mut set, mut hash, changes) =
                (Set::default(), Hash::default(), &mut Changes::default());
            for name in (0..len).map(|n| format!("{prefix}{n}")) {
                set.insert(name.as_bytes(), changes);
                hash.set(name.as_bytes(), name.as_bytes(), Expiry::Never, changes);
            }
            check(set.entries());
            check(hash.entries());
        }
    }

    fn tally(counts: &mut BTreeMap<Vec<u8>, usize>) -> impl FnMut(&[u8], Value<'_>) -> bool {
        |name, value| {
            assert!(value.is_empty() || *value == *name);
            *counts.entry(name.to_vec()).or_default() += 1;
            true
        }
    }

    #[test]
    fn a_scan_meets_each_once() {
        each_form(|entries| {
            let (mut counts, mut cursor) = (BTreeMap::new(), Some(0));
            while let Some(from) = cursor {
                cursor = entries.scan(from, 7, &mut tally(&mut counts));
            }
            assert!(counts.into_values().eq(vec![1; entries.len()]));
        });
    }

    #[test]
    fn a_sample_is_distinct_and_as_large_as_asked() {
        each_form(|entries| {
            for count in [0, 1, 5, 39, 40, 41, usize::MAX] {
                let mut counts = BTreeMap::new();
                entries.sample(count, &mut Rng::with_seed(1), &mut tally(&mut counts));
                assert!(counts.into_values().eq(vec![1; count.min(entries.len())]));
            }
        });
    }

    #[test]
    fn picks_and_samples_favour_none() {
        each_form(|entries| {
            let (rng, mut picked, mut sampled) =
                (&mut Rng::with_seed(2), BTreeMap::new(), BTreeMap::new());
            for _ in 0..entries.len() * 100 {
                assert!(entries.pick(rng, &mut tally(&mut picked)));
            }
            for _ in 0..entries.len() * 20 {
                entries.sample(5, rng, &mut tally(&mut sampled));
            }
            for counts in [picked, sampled] {
                assert_eq!(counts.len(), entries.len());
                assert!(counts.values().all(|count| (50..170).contains(count)), "{counts:?}");
            }
        });
    }
}
