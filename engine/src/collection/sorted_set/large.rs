//! The form of a large sorted set: a table from members to scores, and a tree of both.
//!
//! The tree has its own copy of each member. That costs memory, and in return a search among
//! equal scores, or a walk over a range, reads only the tree's own nodes.

use std::ops::Range;

use super::entry::{Entry, Probe};
use super::tree::Tree;
use super::{Order, read_score};
use crate::collection::Changes;
use crate::key::Key;
use crate::row::Row;
use crate::table::Names;

/// An entry, with its share of the branches and of the room that leaves keep.
const ENTRY_BYTES: usize = 42;

#[derive(Clone, Default)]
pub(super) struct Large {
    pub scores: Names,
    pub tree: Tree,
    /// What the tree's long members take.
    outside_bytes: usize,
}

#[inline]
fn score_in(row: &Row) -> f64 {
    read_score(&row.value())
}

/// Appends the value of the element that has this score.
pub(super) fn write_element(score: Option<f64>, out: &mut Vec<u8>) -> bool {
    score.map(|score| out.extend_from_slice(&score.to_le_bytes())).is_some()
}

impl Large {
    #[inline]
    pub fn len(&self) -> usize {
        self.scores.totals().keys
    }

    #[inline]
    pub fn footprint(&self) -> usize {
        size_of::<Self>()
            + self.scores.totals().bytes
            + self.len() * ENTRY_BYTES
            + self.outside_bytes
    }

    #[inline]
    pub fn score(&self, member: &[u8]) -> Option<f64> {
        self.scores.find(Key::of_name(member)).map(|(_, row)| score_in(row))
    }

    pub fn rank(&self, member: &[u8]) -> Option<(usize, f64)> {
        let probe = Probe::new(self.score(member)?, member);
        Some((self.tree.count_while(|entry| probe.reaches(entry)) - 1, probe.score))
    }

    /// `decide` gets the present score, and returns another or nothing.
    #[inline]
    pub fn update(
        &mut self,
        member: &[u8],
        changes: &mut Changes<'_>,
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
    ) {
        let key = Key::of_name(member);
        let found = self.scores.find(key).map(|(slot, row)| (slot, score_in(row)));
        let old = found.map(|(_, score)| score);
        let Some(score) = decide(old) else { return };
        changes.element(member, |out| write_element(old, out));
        let (mut probe, value) = (Probe::new(score, member), score.to_le_bytes());
        let entry = if let Some((slot, old)) = found {
            self.scores.update(slot, |row| row.set_value(value[..].into()));
            probe.score = old;
            let mut entry = self.tree.remove(&probe);
            (probe.score, entry.score) = (score, score);
            entry
        } else {
            self.scores.insert(key, value[..].into(), None);
            self.outside_bytes += Entry::outside_bytes(member);
            Entry::new(score, member)
        };
        self.tree.insert(&probe, entry);
    }

    pub fn remove(&mut self, member: &[u8], changes: &mut Changes<'_>) -> bool {
        let Some((slot, row)) = self.scores.find(Key::of_name(member)) else { return false };
        let score = score_in(row);
        changes.element(member, |out| write_element(Some(score), out));
        self.scores.remove(slot);
        self.tree.remove(&Probe::new(score, member));
        self.outside_bytes -= Entry::outside_bytes(member);
        true
    }

    pub fn remove_ranks(&mut self, ranks: Range<usize>, changes: &mut Changes<'_>) {
        self.tree.drain(ranks, &mut |entry| {
            let member = entry.member();
            changes.element(member, |out| write_element(Some(entry.score), out));
            let (slot, _) = self.scores.find(Key::of_name(member)).expect("each entry has a row");
            self.scores.remove(slot);
            self.outside_bytes -= Entry::outside_bytes(member);
        });
    }

    #[inline]
    pub fn walk<'a>(
        &'a self,
        mut ranks: Range<usize>,
        order: Order,
        mut visit: impl FnMut(&'a [u8], f64) -> bool,
    ) {
        let mut visit = |entry: &'a Entry| visit(entry.member(), entry.score);
        let mut goes_on = true;
        while goes_on && !ranks.is_empty() {
            let run = self.tree.run(&ranks, order);
            if order == Order::Rising {
                ranks.start += run.len();
                goes_on = run.iter().all(&mut visit);
            } else {
                ranks.end -= run.len();
                goes_on = run.iter().rev().all(&mut visit);
            }
        }
    }

    pub fn shed(&mut self) -> usize {
        match self.tree.shed() {
            0 => self.scores.shed().map_or(0, |rows| rows.len().max(1)),
            freed => freed,
        }
    }
}
