//! The ways through a table: all rows, a scan, a random pick, and the sweep for expired rows.

use super::segment::Segment;
use super::{Position, Table, hash_of, position};
use crate::row::{Millis, Row};

/// Passing this many bare rows takes as long as reading another.
const BARE_ROWS_PER_READ: usize = 4;

impl<const KEYS: bool> Table<KEYS> {
    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.segments.iter().flat_map(|segment| &segment.rows)
    }

    /// Visits about `count` rows from `from` on, and returns where to go on, unless that is the end.
    pub fn scan<'a>(
        &'a self,
        from: Position,
        count: usize,
        visit: impl FnMut(&'a Row),
    ) -> Option<Position> {
        self.scan_through(from, Position::MAX, count, visit)
    }

    /// The same, with the end at `end`.
    pub fn scan_through<'a>(
        &'a self,
        mut from: Position,
        end: Position,
        mut count: usize,
        mut visit: impl FnMut(&'a Row),
    ) -> Option<Position> {
        let mut ahead = Vec::new();
        while count > 0 {
            let Segment { rows, depth, .. } = &self.segments[self.segment_of(from)];
            let mut last = end.min(from | (u64::from(Position::MAX) >> depth) as Position);
            rows.iter().for_each(Row::prefetch);
            ahead.clear();
            ahead.extend(rows.iter().map(|row| (position(hash_of::<KEYS>(row)), row)));
            ahead.retain(|(position, _)| (from..=last).contains(position));
            if ahead.len() > count {
                last = ahead.select_nth_unstable_by_key(count - 1, |&(position, _)| position).1.0;
                ahead.retain(|&(position, _)| position <= last);
            }
            ahead.iter().for_each(|&(_, row)| visit(row));
            count = count.saturating_sub(ahead.len());
            from = last.checked_add(1).filter(|&next| next <= end)?;
        }
        Some(from)
    }

    /// A row chosen by `random`, each about as likely as any other.
    pub fn pick(&self, random: u64) -> Option<&Row> {
        let (before, after) = self.segments.split_at(self.segment_of(position(random << 24)));
        let rows = &after.iter().chain(before).find(|segment| !segment.rows.is_empty())?.rows;
        // Trying slots at random is just as fair as counting through them, and rarely takes long.
        let next = |state: &u64| Some(state.wrapping_mul(0xd134_2543_de82_ef95).wrapping_add(1));
        let mut slots = std::iter::successors(next(&random), next).take(32);
        let hit =
            slots.find_map(|state| rows.get_bucket((state >> 32) as usize % rows.num_buckets()));
        hit.or_else(|| rows.iter().nth((random >> 32) as usize % rows.len()))
    }

    /// The next segment, in rotation, that may hold a row expired at `now`.
    pub fn next_due(&mut self, now: Millis) -> Option<usize> {
        if self.soonest >= now {
            return None;
        }
        let mut in_rotation = (self.sweep..self.segments.len()).chain(0..self.sweep);
        let Some(due) = in_rotation.find(|&segment| self.segments[segment].soonest < now) else {
            self.soonest = self.segments.iter().fold(Millis::MAX, |min, it| min.min(it.soonest));
            return None;
        };
        self.sweep = due + 1;
        Some(due)
    }

    /// Removes a segment's expired rows, and returns how many rows it looked at. The caller must
    /// [`update`](Self::update) each row in `overdue`, of which only some parts have expired.
    pub fn expire(
        &mut self,
        segment: usize,
        now: Millis,
        is_spared: impl Fn(&Row) -> bool,
        overdue: &mut Vec<Box<[u8]>>,
        mut removed: impl FnMut(Row),
    ) -> usize {
        let segment = &mut self.segments[segment];
        // A bare row has no deadline, and its slot says so.
        let read =
            segment.rows.iter().filter(|row| !row.is_bare()).inspect(|row| row.prefetch()).count();
        let looked_at = read + (segment.rows.len() - read).div_ceil(BARE_ROWS_PER_READ);
        for row in segment.rows.extract_if(|row| row.is_expired(now) && !is_spared(row)) {
            self.tally.iter_mut().for_each(|tally| tally.add(&row, -1));
            self.totals.subtract(&row);
            removed(row);
        }
        segment.soonest = Millis::MAX;
        for row in &segment.rows {
            match row.next_deadline() {
                Some(deadline) if deadline < now && !is_spared(row) => {
                    overdue.push(row.key().into())
                }
                Some(deadline) => segment.soonest = segment.soonest.min(deadline),
                None => {}
            }
        }
        segment.shrink_if_sparse(&mut self.totals);
        self.reset_if_empty();
        looked_at
    }
}
