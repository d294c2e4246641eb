//! A table's rows by bucket. Where [keys are grouped](crate::group_keys), those of one bucket lie
//! side by side. Otherwise all of this still works, by looking at every row.

use std::ops::RangeInclusive;

use super::{Position, Table, position};
use crate::key;
use crate::row::Row;
use crate::storage::{BUCKETS, BucketOf};

/// How many rows each bucket has.
#[derive(Clone)]
pub(super) struct Tally {
    bucket_of: BucketOf,
    rows: [u32; BUCKETS as usize],
}

impl Tally {
    #[inline(never)]
    pub fn add(&mut self, row: &Row, rows: i32) {
        let count = &mut self.rows[usize::from((self.bucket_of)(row.key()))];
        *count = count.wrapping_add_signed(rows);
    }
}

/// The positions that a bucket's rows can have. Other buckets' rows may have them too.
pub(crate) fn positions_of(bucket: u16) -> RangeInclusive<Position> {
    // Rounding can put neighbouring hashes out of order, by one position.
    let [first, last] = key::hashes_of(bucket).map(position);
    first.saturating_sub(1)..=last.saturating_add(1)
}

impl Table {
    /// How many rows each bucket has. The first call counts them, and then the table keeps count.
    pub fn by_bucket(&mut self, bucket_of: BucketOf) -> &[u32] {
        if self.totals.keys == 0 {
            return &[0; BUCKETS as usize];
        }
        let tally = self.tally.get_or_insert_with(|| {
            let mut tally = Box::new(Tally { bucket_of, rows: [0; _] });
            self.segments.iter().flat_map(|it| &it.rows).for_each(|row| tally.add(row, 1));
            tally
        });
        &tally.rows
    }

    /// Takes out every row of a bucket.
    pub fn remove_bucket(
        &mut self,
        bucket: u16,
        bucket_of: BucketOf,
        mut removed: impl FnMut(Row),
    ) {
        let positions = positions_of(bucket);
        let mut next = Some(*positions.start());
        while let Some(from) = next.filter(|from| positions.contains(from)) {
            let index = self.segment_of(from);
            let segment = &mut self.segments[index];
            segment.rows.iter().for_each(Row::prefetch);
            for row in segment.rows.extract_if(|row| bucket_of(row.key()) == bucket) {
                self.totals.subtract(&row);
                removed(row);
            }
            segment.shrink_if_sparse(&mut self.totals);
            next = (from | (u64::from(Position::MAX) >> segment.depth) as Position).checked_add(1);
        }
        self.tally.iter_mut().for_each(|tally| tally.rows[usize::from(bucket)] = 0);
        self.reset_if_empty();
    }
}
