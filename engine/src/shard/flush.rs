//! How a reactor moves a shard's writes to the log. An in-memory shard never has any.

use std::sync::Arc;
use std::time::Instant;

use super::Shard;
use crate::journal::Journal;
use crate::merge::{MergePolicy, MergeStats};
use crate::storage::{Records, Seq, Transaction};

impl Shard {
    /// The log record that must be committed before anyone may learn the results of the
    /// operations since the last call.
    #[inline]
    pub fn take_gate(&mut self) -> Seq {
        self.journal.as_mut().map_or(0, Journal::take_gate)
    }

    /// Notes that something outside the shard has changed together with the open record.
    pub fn set_landmark(&mut self) {
        self.journal.iter_mut().for_each(Journal::set_landmark);
    }

    /// Makes the gate wait for the last landmark, for an answer that depends on its change.
    #[inline]
    pub fn depend_on_landmark(&mut self) {
        self.journal.iter_mut().for_each(Journal::saw_landmark);
    }

    /// Makes the gate wait for every write so far.
    pub fn depend_on_all(&mut self) {
        self.journal.iter_mut().for_each(Journal::saw_everything);
    }

    /// While `excused`, the gate leaves out expiry. This is for a log that is out of room, where a
    /// read of any absent key would otherwise wait until there is some.
    pub fn excuse_expiry(&mut self, excused: bool) {
        self.journal.iter_mut().for_each(|journal| journal.excuse_expiry(excused));
    }

    /// Runs `expire`, whose only changes are those that time brings about.
    #[inline]
    pub(super) fn unasked<T>(&mut self, expire: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.journal.as_ref().map(Journal::before_expiry);
        let outcome = expire(self);
        self.journal.iter_mut().zip(before).for_each(|(journal, it)| journal.after_expiry(it));
        outcome
    }

    /// Changes the window and the cap.
    pub fn set_merge_policy(&mut self, policy: MergePolicy) {
        if let Some(journal) = &mut self.journal {
            journal.queue.policy = policy;
        }
    }

    /// When the writes that wait should be flushed, if any do.
    #[inline]
    pub fn flush_deadline(&self, now: Instant) -> Option<Instant> {
        let queue = &self.journal.as_ref().filter(|journal| journal.is_pending())?.queue;
        Some(if queue.is_at_cap() { now } else { queue.deadline(now) })
    }

    /// Whether one key has had as many writes as the policy merges.
    #[inline]
    pub fn is_at_merge_cap(&self) -> bool {
        self.journal.as_ref().is_some_and(|journal| journal.queue.is_at_cap())
    }

    /// Whether all that waits is one write to a cold key, which an idle log should take at once.
    pub fn has_lone_write(&self) -> bool {
        self.journal.as_ref().is_some_and(|journal| journal.queue.is_lone())
    }

    /// Ends the open log record. With a `transaction`, the record commits only together with the
    /// other participants' records.
    pub fn seal(&mut self, transaction: Option<Arc<Transaction>>) {
        if self.ledger.is_some() {
            self.close_accounts();
        }
        self.log_census();
        if let Some(journal) = &mut self.journal {
            journal.seal(&mut self.tables, transaction);
        }
    }

    /// Seals what waits and starts a new window. The log takes it from the returned records.
    pub fn flush(&mut self, now: Instant) -> Option<&mut Records> {
        self.seal(None);
        let journal = self.journal.as_mut()?;
        journal.queue.flushed(now);
        Some(&mut journal.records)
    }

    /// The sealed records, for a log that has taken only a part of them.
    pub fn records(&mut self) -> Option<&mut Records> {
        self.journal.as_mut().map(|journal| &mut journal.records)
    }

    /// About how many bytes the log has yet to take.
    pub fn backlog_bytes(&self) -> usize {
        let journal = self.journal.as_ref();
        journal.map_or(0, |journal| journal.queue.bytes() + journal.records.sealed_bytes())
    }

    /// What merging has done since the start.
    pub fn merge_stats(&self) -> MergeStats {
        self.journal.as_ref().map(|journal| journal.queue.stats).unwrap_or_default()
    }
}
