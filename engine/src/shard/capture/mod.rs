//! The rows of an in-memory shard as they were at one moment, handed out while writes go on.
//!
//! A walk passes over the tables in the order of a scan. A row that it has yet to reach is copied
//! before its first change, and the walk then leaves that key out.

use std::collections::BTreeSet;
use std::{mem, thread};

use super::Shard;
use crate::key::{Db, Key, SYSTEM_DB};
use crate::row::{Millis, Row};
use crate::table::{Position, Table, position, rehash};

/// A step ends at either, which keeps it to a few hundred microseconds.
const STEP_ROWS: usize = 512;
const STEP_BYTES: usize = 256 << 10;
/// What it takes to keep a row or a key, beyond its own bytes.
const ENTRY_BYTES: usize = 64;

/// The rest of the way through one table.
struct Walk {
    /// The database that the table was at the start.
    db: Db,
    next: Position,
    /// Keys from `next` on that have changed since the start.
    changed: BTreeSet<(Position, Box<[u8]>)>,
}

/// Rows that the reader has yet to get.
#[derive(Default)]
struct Copies {
    rows: Vec<(Db, Row)>,
    bytes: usize,
    /// The largest row so far. It does not count, or one huge key would prevent every backup.
    largest: usize,
}

impl Copies {
    fn add(&mut self, db: Db, row: &Row, at: Millis) {
        if !row.is_expired(at) {
            self.bytes += row.footprint() + ENTRY_BYTES;
            self.largest = self.largest.max(row.footprint());
            self.rows.push((db, row.clone()));
        }
    }
}

pub(super) struct Capture {
    at: Millis,
    /// By the database that each table is now.
    walks: [Option<Walk>; SYSTEM_DB as usize + 1],
    /// Tables that were cleared before their walk had ended.
    cleared: Vec<(Walk, Table)>,
    copies: Copies,
    /// The size of the last step's rows, which the reader holds until it asks again.
    handed_bytes: usize,
    changed_bytes: usize,
    bytes_at_start: usize,
    limit: usize,
}

/// What one step of a capture gives.
pub struct Captured {
    /// Each with the database that it was in.
    pub rows: Vec<(Db, Row)>,
    /// Whether the capture has ended with these.
    pub is_last: bool,
    /// A cleared table that has been walked, for the reader's thread to free.
    _spent: Option<Table>,
}

impl Capture {
    /// Comes before a change to `key`, whose row `find` gives.
    fn note<'a>(&mut self, db: Db, key: Key<'_>, find: impl FnOnce() -> Option<&'a Row>) {
        if let Some(walk) = &mut self.walks[usize::from(db)]
            && position(key.hash) >= walk.next
            && walk.changed.insert((position(key.hash), key.bytes.into()))
        {
            self.changed_bytes += key.bytes.len() + ENTRY_BYTES;
            find().into_iter().for_each(|row| self.copies.add(walk.db, row, self.at));
        }
    }

    /// For a row that has just left its table, unchanged.
    #[cold]
    pub fn removed(&mut self, db: Db, row: &Row) {
        self.note(db, Key::new(row.key()), || Some(row));
    }

    pub fn swap(&mut self, a: Db, b: Db) {
        self.walks.swap(a.into(), b.into());
    }

    /// Takes the rows of a table that is being cleared, if the walk still needs them.
    pub fn clear(&mut self, db: Db, table: &mut Table) {
        if let Some(walk) = self.walks[usize::from(db)].take() {
            self.cleared.push((walk, mem::take(table)));
        }
    }

    /// Cleared tables count only as far as new rows have taken their place.
    fn is_over_limit(&self, bytes_in_use: impl FnOnce() -> usize) -> bool {
        let mut held = self.copies.bytes + self.handed_bytes + self.changed_bytes;
        if !self.cleared.is_empty() {
            let cleared: usize = self.cleared.iter().map(|(_, table)| table.totals().bytes).sum();
            held += cleared.saturating_sub(self.bytes_at_start.saturating_sub(bytes_in_use()));
        }
        held.saturating_sub(self.copies.largest + STEP_BYTES) > self.limit
    }

    /// Copies the next few rows of `table`, and returns the walk unless that was its end.
    fn advance(&mut self, mut walk: Walk, table: &Table) -> Option<Walk> {
        let mut ahead = Vec::new();
        let mut next = table.scan(walk.next, STEP_ROWS, |row| {
            ahead.push((position(rehash(row)), row));
        });
        ahead.sort_unstable_by_key(|&(position, _)| position);
        let full = self.copies.bytes + STEP_BYTES;
        for rows in ahead.chunk_by(|a, b| a.0 == b.0) {
            let here = rows[0].0;
            if self.copies.bytes >= full {
                next = Some(here);
                break;
            }
            let changed = walk.changed.range((here, Box::default())..);
            let changed = changed.take_while(|(position, _)| *position == here);
            for (_, row) in rows {
                if !changed.clone().any(|(_, key)| **key == *row.key()) {
                    self.copies.add(walk.db, row, self.at);
                }
            }
        }
        while let Some((position, key)) = walk.changed.first()
            && next.is_none_or(|next| *position < next)
        {
            self.changed_bytes -= key.len() + ENTRY_BYTES;
            walk.changed.pop_first();
        }
        next.map(|next| Walk { next, ..walk })
    }

    fn step(&mut self, tables: &[Table]) -> Captured {
        let mut spent = None;
        if let Some((walk, table)) = self.cleared.pop() {
            match self.advance(walk, &table) {
                Some(walk) => self.cleared.push((walk, table)),
                None => spent = Some(table),
            }
        } else if let Some(db) = self.walks.iter().position(Option::is_some) {
            self.walks[db] = self.walks[db].take().and_then(|it| self.advance(it, &tables[db]));
        }
        self.handed_bytes = mem::take(&mut self.copies.bytes);
        let is_last = self.cleared.is_empty() && self.walks.iter().all(Option::is_none);
        Captured { rows: mem::take(&mut self.copies.rows), is_last, _spent: spent }
    }
}

impl Shard {
    /// Starts to capture the rows as they are now. It is given up once it takes more than `limit`
    /// bytes, beside one step and its largest row. All rows must be in memory.
    pub fn begin_capture(&mut self, limit: usize) {
        self.end_capture();
        let walk = |db: usize| Walk { db: db as Db, next: 0, changed: BTreeSet::new() };
        self.capture = Some(Box::new(Capture {
            at: self.now,
            walks: std::array::from_fn(|db| (self.tables[db].totals().keys > 0).then(|| walk(db))),
            cleared: Vec::new(),
            copies: Copies::default(),
            handed_bytes: 0,
            changed_bytes: 0,
            bytes_at_start: self.usage().bytes,
            limit,
        }));
    }

    /// The next rows of the capture, or `None` if it has been given up.
    pub fn continue_capture(&mut self) -> Option<Captured> {
        let captured = self.capture.as_mut()?.step(&self.tables);
        self.capture.take_if(|_| captured.is_last);
        Some(captured)
    }

    /// Gives the capture up, if there is one.
    pub fn end_capture(&mut self) {
        if let Some(capture) = self.capture.take() {
            // It may hold millions of rows. If no thread can be had, they are freed here.
            _ = thread::Builder::new().name("backup-free".into()).spawn(|| drop(capture));
        }
    }

    /// Comes before the row of `key` changes, appears or leaves.
    #[inline(always)]
    pub(super) fn preserve(&mut self, db: Db, key: Key<'_>) {
        if self.capture.is_some() {
            self.preserve_row(db, key.bytes, key.hash);
        }
    }

    /// The key comes in parts, as for `expire`.
    #[cold]
    #[inline(never)]
    fn preserve_row(&mut self, db: Db, bytes: &[u8], hash: u64) {
        let (key, table) = (Key { bytes, hash }, &self.tables[usize::from(db)]);
        if let Some(capture) = &mut self.capture {
            capture.note(db, key, || table.find(key).map(|(_, row)| row));
        }
        self.bound_capture();
    }

    pub(super) fn bound_capture(&mut self) {
        if self.capture.as_ref().is_some_and(|it| it.is_over_limit(|| self.usage().bytes)) {
            self.end_capture();
        }
    }
}

#[cfg(test)]
mod tests;
