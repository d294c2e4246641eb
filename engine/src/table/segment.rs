//! One of the small hash tables that a table is made of.

use hashbrown::HashTable;

use super::slabs::{self, Slabs};
use super::{Totals, hash_of};
use crate::row::{Millis, Row};

/// A segment with this many slots splits instead of growing.
pub(super) const SEGMENT_SLOTS: usize = 1024;

#[derive(Clone)]
pub(super) struct Segment<const KEYS: bool> {
    pub rows: HashTable<Row, Slabs>,
    /// Where hashbrown keeps its tags, with the slots below them, as of the last insertion. It is
    /// used only to prefetch, so being wrong costs only time.
    pub tags: usize,
    /// How many leading bits of their position all its rows share.
    pub depth: u32,
    /// No row here has an earlier deadline.
    pub soonest: Millis,
}

impl<const KEYS: bool> Segment<KEYS> {
    pub fn new(capacity: usize, depth: u32) -> Self {
        Self {
            rows: HashTable::with_capacity_in(capacity, Slabs),
            tags: 0,
            depth,
            soonest: Millis::MAX,
        }
    }

    pub fn insert(&mut self, hash: u64, row: Row) -> usize {
        self.soonest = self.soonest.min(row.next_deadline().unwrap_or(Millis::MAX));
        let entry = self.rows.insert_unique(hash, row, hash_of::<KEYS>);
        let index = entry.bucket_index();
        self.tags = std::ptr::from_ref(entry.get()).addr() + (index + 1) * size_of::<Row>();
        index
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.rows.len() == self.rows.capacity()
    }

    pub fn footprint(&self) -> usize {
        slabs::footprint(self.rows.allocation_size())
    }

    #[cold]
    pub fn resize(&mut self, capacity: usize, totals: &mut Totals) {
        totals.bytes -= self.footprint();
        let rows = std::mem::replace(&mut self.rows, HashTable::with_capacity_in(capacity, Slabs));
        rows.iter().for_each(Row::prefetch);
        let soonest = self.soonest;
        for row in rows {
            self.insert(hash_of::<KEYS>(&row), row);
        }
        // `expire` has left out the rows that its caller is about to update.
        self.soonest = soonest;
        totals.bytes += self.footprint();
    }

    #[inline]
    pub fn shrink_if_sparse(&mut self, totals: &mut Totals) {
        if self.rows.num_buckets() > 16 && self.rows.len() < self.rows.num_buckets() / 8 {
            self.resize(self.rows.len() * 2, totals);
        }
    }
}
