//! A durable shard's writes on their way to the log, and what a reply has to wait for.

use std::sync::Arc;

use crate::key::{Db, Key};
use crate::merge::MergeQueue;
use crate::storage::{Records, Seq, Transaction};
use crate::table::Table;

pub(crate) struct Journal {
    pub queue: MergeQueue,
    pub records: Records,
    /// The record that the next write goes into.
    open: Seq,
    /// The last record that holds anything.
    latest: Seq,
    /// The last record that removed a key. Absent keys have no row to carry a stamp.
    latest_removal: Seq,
    /// The last record whose effects were seen since `take_gate`.
    gate: Seq,
}

impl Journal {
    pub fn new(records: Records) -> Self {
        let open = records.open_seq();
        Self { queue: MergeQueue::default(), records, open, latest: 0, latest_removal: 0, gate: 0 }
    }

    /// The stamp for a row that is written now.
    #[inline]
    pub fn stamp(&self) -> u32 {
        self.open as u32
    }

    /// A stamp holds only the low bits, so a very old row may pass for a recent one. That costs
    /// its reader a short wait, and nothing else.
    #[inline]
    pub fn saw_row(&mut self, stamp: u32) {
        let written = self.open.saturating_sub(self.stamp().wrapping_sub(stamp).into());
        self.gate = self.gate.max(written);
    }

    #[inline]
    pub fn saw_absence(&mut self) {
        self.gate = self.gate.max(self.latest_removal);
    }

    pub fn saw_everything(&mut self) {
        self.gate = self.latest;
    }

    #[inline]
    pub fn take_gate(&mut self) -> Seq {
        std::mem::take(&mut self.gate).min(self.latest)
    }

    #[inline]
    fn touch(&mut self) {
        (self.latest, self.gate) = (self.open, self.open);
    }

    #[inline]
    pub fn wrote(&mut self, db: Db, key: Key<'_>, bytes: usize) {
        self.queue.mark(db, key, bytes);
        self.touch();
    }

    pub fn removed(&mut self, db: Db, key: Key<'_>) {
        self.wrote(db, key, key.bytes.len());
        self.latest_removal = self.open;
    }

    /// Logs a change to whole databases, after the writes that came before it.
    pub fn reshape(&mut self, tables: &[Table], effect: impl FnOnce(&mut Records)) {
        self.encode(tables);
        effect(&mut self.records);
        self.touch();
        self.latest_removal = self.open;
    }

    /// Whether anything waits for a flush.
    #[inline]
    pub fn is_pending(&self) -> bool {
        self.latest == self.open || self.records.sealed_bytes() > 0
    }

    /// Ends the open record, with each dirty row in its latest state.
    pub fn seal(&mut self, tables: &[Table], transaction: Option<Arc<Transaction>>) {
        if transaction.is_some() {
            self.touch();
        }
        if self.latest == self.open {
            self.encode(tables);
            self.records.seal(transaction);
            self.open = self.records.open_seq();
        }
    }

    fn encode(&mut self, tables: &[Table]) {
        self.queue.drain(|db, key| match tables[usize::from(db)].find(key) {
            Some((_, row)) => self.records.put(db, key.bytes, row.deadline(), &row.value()),
            None => self.records.delete(db, key.bytes),
        });
    }
}
