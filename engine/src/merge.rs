//! Write merging: which rows are dirty, and when to flush them.

use std::ops::Range;
use std::time::{Duration, Instant};

use hashbrown::HashTable;

use crate::key::{Db, Key};

/// Buffers that a burst grew past this many rows are given back.
const KEPT_ROWS: usize = 16 << 10;

/// A guess at an element's value with its framing.
const ELEMENT_BYTES: usize = 128;

/// How long writes may wait to be merged.
#[derive(Clone, Copy, Debug, Default)]
pub struct MergePolicy {
    /// The least time between two flushes.
    pub window: Duration,
    /// Writes to one key that force an early flush, or 0 for no such cap.
    pub max_writes: u32,
}

/// What merging has done since the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct MergeStats {
    /// Writes accepted.
    pub writes_in: u64,
    /// Rows sent to the log.
    pub rows_out: u64,
    /// Flushes.
    pub flushes: u64,
}

struct Dirty {
    hash: u64,
    key: Range<usize>,
    db: Db,
    writes: u32,
    bytes: usize,
    /// The last of its dirty elements.
    element: Option<u32>,
}

struct DirtyElement {
    hash: u64,
    row: u32,
    name: Range<usize>,
    /// The one before, of the same row.
    previous: Option<u32>,
}

/// The elements that one edit has changed.
#[derive(Default)]
pub(crate) struct ElementNames {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl ElementNames {
    #[inline]
    pub fn push(&mut self, name: &[u8]) {
        self.bytes.extend_from_slice(name);
        self.ends.push(self.bytes.len());
    }
}

/// The names of one row's dirty elements.
pub(crate) struct DirtyElements<'a> {
    queue: &'a MergeQueue,
    next: Option<u32>,
}

impl<'a> Iterator for DirtyElements<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let element = &self.queue.elements[self.next? as usize];
        self.next = element.previous;
        Some(&self.queue.keys[element.name.clone()])
    }
}

/// The keys written since the last flush, each once.
#[derive(Default)]
pub(crate) struct MergeQueue {
    index: HashTable<u32>,
    rows: Vec<Dirty>,
    element_index: HashTable<u32>,
    elements: Vec<DirtyElement>,
    /// The bytes of all keys and names.
    keys: Vec<u8>,
    /// They belong to the key that is marked next.
    pub touched: ElementNames,
    bytes: usize,
    most_writes: u32,
    /// The rows of the last flush: a key among them is not cold.
    previous: Vec<Dirty>,
    last_flush: Option<Instant>,
    pub policy: MergePolicy,
    pub stats: MergeStats,
}

impl MergeQueue {
    /// Notes a write that leaves a row of about `bytes`.
    #[inline]
    pub fn mark(&mut self, db: Db, key: Key<'_>, bytes: usize) {
        let Self { index, rows, keys, .. } = self;
        let is_it = |&at: &u32| {
            let row = &rows[at as usize];
            row.hash == key.hash && row.db == db && keys[row.key.clone()] == *key.bytes
        };
        let entry = index.entry(key.hash, is_it, |&at| rows[at as usize].hash);
        let at = *entry.or_insert(rows.len() as u32).get() as usize;
        if at == rows.len() {
            let span = keys.len()..keys.len() + key.bytes.len();
            keys.extend_from_slice(key.bytes);
            rows.push(Dirty { hash: key.hash, key: span, db, writes: 0, bytes: 0, element: None });
        }
        if !self.touched.ends.is_empty() {
            self.mark_elements(at);
        }
        let row = &mut self.rows[at];
        // Of a collection with dirty elements, little more than those is written.
        let bytes = if row.element.is_some() { key.bytes.len() } else { bytes };
        row.writes = row.writes.saturating_add(1);
        self.bytes = self.bytes - row.bytes + bytes;
        row.bytes = bytes;
        self.most_writes = self.most_writes.max(row.writes);
        self.stats.writes_in += 1;
    }

    fn mark_elements(&mut self, at: usize) {
        let Self { element_index, elements, keys, touched, .. } = self;
        let (row, mut start) = (&mut self.rows[at], 0);
        for end in touched.ends.drain(..) {
            let name = &touched.bytes[std::mem::replace(&mut start, end)..end];
            let hash = Key::of_name(name).hash ^ row.hash.rotate_left(32);
            let is_it = |&other: &u32| {
                let other = &elements[other as usize];
                other.hash == hash && other.row as usize == at && keys[other.name.clone()] == *name
            };
            let entry = element_index.entry(hash, is_it, |&other| elements[other as usize].hash);
            if *entry.or_insert(elements.len() as u32).get() as usize == elements.len() {
                let span = keys.len()..keys.len() + name.len();
                keys.extend_from_slice(name);
                let previous = row.element.replace(elements.len() as u32);
                elements.push(DirtyElement { hash, row: at as u32, name: span, previous });
                self.bytes += name.len() + ELEMENT_BYTES;
            }
        }
        touched.bytes.clear();
        touched.bytes.shrink_to(KEPT_ROWS * 64);
        touched.ends.shrink_to(KEPT_ROWS);
    }

    /// About how much a flush would write.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn is_at_cap(&self) -> bool {
        self.policy.max_writes != 0 && self.most_writes >= self.policy.max_writes
    }

    /// Whether all that waits is one write to a cold key, which has nothing to merge with.
    pub fn is_lone(&self) -> bool {
        matches!(&self.rows[..], [only @ Dirty { writes: 1, .. }]
            if self.previous.iter().all(|row| row.hash != only.hash))
    }

    /// The window runs from the last flush, not from the first write after it. That caps the
    /// rate of flushes just the same, and a write waits half a window on average.
    pub fn deadline(&self, now: Instant) -> Instant {
        self.last_flush.map_or(now, |last| last + self.policy.window)
    }

    pub fn flushed(&mut self, now: Instant) {
        self.last_flush = Some(now);
        self.stats.flushes += 1;
    }

    /// Visits each dirty key once.
    #[inline]
    pub fn each(&self, mut each: impl FnMut(Db, Key<'_>, DirtyElements<'_>)) {
        for row in &self.rows {
            let key = Key { bytes: &self.keys[row.key.clone()], hash: row.hash };
            each(row.db, key, DirtyElements { queue: self, next: row.element });
        }
    }

    /// Hands over each dirty key once, and forgets them.
    pub fn drain(&mut self, each: impl FnMut(Db, Key<'_>, DirtyElements<'_>)) {
        if self.rows.is_empty() {
            return;
        }
        self.each(each);
        self.stats.rows_out += (self.rows.len() + self.elements.len()) as u64;
        std::mem::swap(&mut self.rows, &mut self.previous);
        self.rows.clear();
        self.rows.shrink_to(KEPT_ROWS);
        self.keys.clear();
        self.keys.shrink_to(KEPT_ROWS * 64);
        self.elements.clear();
        self.elements.shrink_to(KEPT_ROWS);
        for index in [&mut self.index, &mut self.element_index] {
            index.clear();
            index.shrink_to(KEPT_ROWS, |_| 0);
        }
        (self.bytes, self.most_writes) = (0, 0);
    }
}
