//! Reads several runs as one: the newest row or deletion under each key, in key order.

use std::cmp::Ordering;
use std::collections::binary_heap::{BinaryHeap, PeekMut};
use std::{mem, vec};

use lsm_tree::Slice;

use super::table::{self, Entry, Rows, SUMMARY_KEY, Table};
use super::version::Run;
use crate::storage::error::Result;

/// Reads one run. It lets go of each table that it has finished.
struct Source {
    open: Option<(Table, Rows)>,
    rest: vec::IntoIter<Table>,
    start: Slice,
    bulk: bool,
}

impl Source {
    #[inline]
    fn next(&mut self) -> Result<Option<Entry>> {
        loop {
            if let Some((table, rows)) = &mut self.open {
                match rows.next().transpose().map_err(|error| table.file.claim.explain(error))? {
                    Some(row) if *row.key.user_key != *SUMMARY_KEY => {
                        return Ok(Some(table::entry(row)));
                    }
                    _ => self.open = None,
                }
            }
            let Some(table) = self.rest.next() else { return Ok(None) };
            let rows = table.read_from(&mem::take(&mut self.start), self.bulk)?;
            self.open = Some((table, rows));
        }
    }
}

/// The next row of a source. The greatest has the lowest key, and then the newest run.
struct Head {
    entry: Entry,
    source: usize,
}

impl Ord for Head {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        (&*other.entry.0, other.source).cmp(&(&*self.entry.0, self.source))
    }
}

impl PartialOrd for Head {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head {}

pub struct Cursor {
    sources: Vec<Source>,
    heads: BinaryHeap<Head>,
    /// How many rows were read, hidden ones included.
    pub rows_read: u64,
}

impl Cursor {
    /// Reads all of `runs`, past the block cache.
    pub fn over(runs: &[Run]) -> Result<Self> {
        Self::new(runs, &[], SUMMARY_KEY, true)
    }

    /// Reads from `start` on, at least as far as `end`.
    pub fn between(runs: &[Run], start: &[u8], end: &[u8]) -> Result<Self> {
        Self::new(runs, start, end, false)
    }

    fn new(runs: &[Run], start: &[u8], end: &[u8], bulk: bool) -> Result<Self> {
        let mut cursor = Self { sources: Vec::new(), heads: BinaryHeap::new(), rows_read: 0 };
        for run in runs {
            let start = start.max(&*run.floor);
            let tables = run.tables_from(start);
            let beyond = run.tables_from(end.max(start)).len().saturating_sub(1);
            let rest = Vec::from(&tables[..tables.len() - beyond]).into_iter();
            let mut source = Source { open: None, rest, start: start.into(), bulk };
            if let Some(entry) = source.next()? {
                cursor.heads.push(Head { entry, source: cursor.sources.len() });
                cursor.sources.push(source);
            }
        }
        Ok(cursor)
    }

    /// The key that [`next`](Self::next) would return.
    #[inline]
    pub fn peek(&self) -> Option<&Slice> {
        self.heads.peek().map(|head| &head.entry.0)
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<Entry>> {
        let Some(entry) = self.pop()? else { return Ok(None) };
        while self.peek().is_some_and(|key| **key == *entry.0) {
            self.pop()?;
        }
        Ok(Some(entry))
    }

    #[inline]
    fn pop(&mut self) -> Result<Option<Entry>> {
        let Some(mut head) = self.heads.peek_mut() else { return Ok(None) };
        self.rows_read += 1;
        Ok(Some(match self.sources[head.source].next()? {
            Some(next) => mem::replace(&mut head.entry, next),
            None => PeekMut::pop(head).entry,
        }))
    }
}
