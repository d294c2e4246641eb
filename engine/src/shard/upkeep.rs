//! Work that no request asks for: active expiry, and freeing what was too large to free at once.

use super::Shard;
use crate::feed::Change;
use crate::hook::Event;
use crate::key::{Db, Key};
use crate::row::Row;
use crate::table::Table;

/// Rows looked at in one step, which keeps it to a few hundred microseconds.
const STEP_ROWS: usize = 4096;
/// A step that finds fewer than one expired row in this many is not worth repeating at once.
const WORTHWHILE: usize = 20;

/// A collection of up to this many bytes is freed at once.
const QUICKLY_FREED_BYTES: usize = 64 << 10;
/// Past this many waiting, whoever adds garbage also frees some.
const MAX_GARBAGE: usize = 64;

pub(super) enum Garbage {
    Table(Table),
    Collection(Row),
}

fn throw_away(row: Row, garbage: &mut Vec<Garbage>) {
    if row.any_collection().is_some_and(|it| it.footprint() > QUICKLY_FREED_BYTES) {
        garbage.push(Garbage::Collection(row));
    }
}

impl Shard {
    /// Frees a row that has left the shard, now or later, unless the undo log needs it.
    #[inline]
    pub(super) fn discard(&mut self, db: Db, row: Row) {
        if self.undo.is_on {
            return self.undo.push_row(db, row);
        }
        throw_away(row, &mut self.garbage);
        if self.garbage.len() > MAX_GARBAGE {
            self.free_some();
        }
    }

    fn free_some(&mut self) {
        let mut freed = 0;
        while freed < STEP_ROWS
            && let Some(last) = self.garbage.last_mut()
        {
            let shed = match last {
                Garbage::Collection(row) => row.parts_mut().map_or(0, |it| it.collection.shed()),
                Garbage::Table(table) => table.shed().map_or(0, |rows| {
                    let count = rows.len() + 1;
                    rows.for_each(|row| throw_away(row, &mut self.garbage));
                    count
                }),
            };
            if shed == 0 {
                self.garbage.pop();
            }
            freed += shed + 1;
        }
    }

    /// How many collections and flushed tables still wait to be freed.
    pub fn unfreed(&self) -> usize {
        self.garbage.len()
    }

    /// Does one short step of upkeep, and returns whether another should follow soon.
    pub fn upkeep(&mut self) -> bool {
        self.hook.tidy(STEP_ROWS);
        self.free_some();
        let (looked_at, expired) = self.expire_some();
        let worthwhile = expired * WORTHWHILE >= looked_at || self.reports_expiry();
        !self.garbage.is_empty() || (looked_at >= STEP_ROWS && worthwhile)
    }

    fn expire_some(&mut self) -> (usize, usize) {
        let (mut looked_at, mut expired, mut overdue) = (0, 0, Vec::new());
        for _ in 0..self.tables.len() {
            let db = self.sweep;
            self.sweep = (db + 1) % self.tables.len() as u16;
            let table = &mut self.tables[usize::from(db)];
            while looked_at < STEP_ROWS
                && let Some(segment) = table.next_due(self.now)
            {
                looked_at += table.expire(segment, self.now, &mut overdue, |row| {
                    let key = Key::new(row.key());
                    self.hook.fire(db, key, Event::Expired);
                    self.hook.feed.note(db, key, Change::Expired);
                    if let Some(journal) = &mut self.journal {
                        journal.removed(db, key, &row);
                    }
                    throw_away(row, &mut self.garbage);
                    expired += 1;
                });
            }
            for key in overdue.drain(..) {
                self.find(db, Key::new(&key));
            }
            if looked_at >= STEP_ROWS {
                break;
            }
        }
        self.expired += expired as u64;
        // No reply depends on these removals until a request meets one of the keys.
        self.take_gate();
        (looked_at, expired)
    }
}
