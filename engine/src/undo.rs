//! What a shard needs to take back its latest writes.

use std::ops::Range;

use crate::key::Db;
use crate::row::{Millis, Row};

/// Buffers that one use grew past this size are given back.
const KEPT_BYTES: usize = 1 << 20;

/// Where some bytes are in [`UndoLog::bytes`].
pub(crate) type Span = Range<usize>;

/// How to take back one change of a key.
pub(crate) enum Step {
    /// The key was absent.
    Remove,
    /// It had this short string and deadline.
    Value(Span, Option<Millis>),
    /// It had this row.
    Row(Row),
    Deadline(Option<Millis>),
    /// Its string had this length, and these bytes at this offset.
    Splice {
        len: usize,
        offset: usize,
        bytes: Span,
    },
    /// Its collection had this header, and these of [`UndoLog::elements`].
    Edit {
        was_compact: bool,
        header: Span,
        elements: Range<usize>,
    },
}

#[derive(Default)]
pub(crate) struct UndoLog {
    pub is_on: bool,
    pub steps: Vec<(Db, Span, Step)>,
    /// Names, each with the value that it had.
    pub elements: Vec<(Span, Option<Span>)>,
    pub bytes: Vec<u8>,
    /// The memory of the rows in `steps`.
    row_bytes: usize,
    /// The shard's counts of expired keys, of writes and of evicted keys when the log began.
    pub counts: (u64, u64, u64),
}

impl UndoLog {
    /// Keeps what `write` appends.
    #[inline]
    pub fn keep_with<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> (Span, T) {
        let start = self.bytes.len();
        let result = write(&mut self.bytes);
        (start..self.bytes.len(), result)
    }

    #[inline]
    pub fn keep(&mut self, bytes: &[u8]) -> Span {
        self.keep_with(|out| out.extend_from_slice(bytes)).0
    }

    pub fn push(&mut self, db: Db, key: &[u8], step: Step) {
        let key = self.keep(key);
        self.steps.push((db, key, step));
    }

    #[inline(never)]
    pub fn push_row(&mut self, db: Db, row: Row) {
        self.row_bytes += row.footprint();
        let key = self.keep(row.key());
        self.steps.push((db, key, Step::Row(row)));
    }

    pub fn push_element(&mut self, name: &[u8], old: impl FnOnce(&mut Vec<u8>) -> bool) {
        let name = self.keep(name);
        let (value, existed) = self.keep_with(old);
        self.elements.push((name, existed.then_some(value)));
    }

    pub fn size(&self) -> usize {
        self.row_bytes + self.bytes.len() + size_of_val(&*self.steps) + size_of_val(&*self.elements)
    }

    /// Forgets everything. The steps have been taken out.
    #[inline]
    pub fn reset(&mut self) {
        self.bytes.clear();
        self.elements.clear();
        self.row_bytes = 0;
        if self.bytes.capacity() + (self.steps.capacity() + self.elements.capacity()) * 64
            > KEPT_BYTES
        {
            *self = Self::default();
        }
    }
}
