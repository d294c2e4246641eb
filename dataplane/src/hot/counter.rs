//! One core's side of detection.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::candidates::{Candidates, Tally};
use super::hub::{Hub, Report, Snapshot};
use super::stats::KeyId;
use super::tuning::LONGEST_SLEEP;
use super::verdict::Verdict;

/// How long after handing in its counts a core looks for the verdicts.
const PICK_UP_AFTER: Duration = Duration::from_millis(10);

/// Counts one core's requests and answers which keys are hot, with no lock or atomic a request.
///
/// Each `hash` must be well mixed in all its bits, the same on every core, and of the key alone.
pub struct Counter {
    candidates: Candidates,
    snapshot: Snapshot,
    hub: Arc<Hub>,
    core: usize,
    period_start: Instant,
    period_end: Instant,
    next_tick: Instant,
}

impl Counter {
    /// The counter of core number `core`, which starts counting at `now`.
    pub fn new(hub: Arc<Hub>, core: usize, now: Instant) -> Self {
        assert!(core < hub.cores(), "core {core} of {}", hub.cores());
        let snapshot = hub.snapshot();
        let mut counter = Self {
            candidates: Candidates::new(snapshot.tuning.request_weight(), core as u64),
            snapshot,
            hub,
            core,
            period_start: now,
            period_end: now,
            next_tick: now,
        };
        counter.plan_period();
        counter
    }

    /// Counts one request for one key, present or not, that moved `bytes`.
    #[inline]
    pub fn record(&mut self, hash: u64, db: u16, key: &[u8], write: bool, bytes: usize) {
        self.candidates.record(KeyId::new(hash, db), db, key, write, bytes as u64);
    }

    /// Counts reads of one key that zones have served.
    pub fn record_reads(&mut self, hash: u64, db: u16, key: &[u8], requests: u64, bytes: u64) {
        if requests > 0 {
            self.candidates.record_reads(KeyId::new(hash, db), db, key, Tally { requests, bytes });
        }
    }

    /// Picks up new verdicts, marks and settings, and hands in the counts if the period is over.
    ///
    /// Returns the time by which to call it again. With nothing to do it costs one atomic load,
    /// so call it every turn: a mark then applies to the very next request.
    pub fn tick(&mut self, now: Instant) -> Instant {
        if let Some(newer) = self.hub.snapshot_after(&self.snapshot) {
            let older = std::mem::replace(&mut self.snapshot, newer);
            if older.tuning != self.snapshot.tuning {
                self.candidates.set_request_weight(self.snapshot.tuning.request_weight());
                self.plan_period();
            }
            if !Arc::ptr_eq(&older.verdicts, &self.snapshot.verdicts) {
                self.candidates.pin(self.snapshot.verdicts.read_hot());
            }
        }
        if now >= self.period_end {
            let counts = self.candidates.end_period();
            let wait = if counts.is_empty() { LONGEST_SLEEP } else { PICK_UP_AFTER };
            self.hub.hand_in(self.core, Report { start: self.period_start, end: now, counts });
            self.period_start = now;
            self.plan_period();
            self.next_tick = now + wait;
        } else if now >= self.next_tick {
            self.next_tick = now + LONGEST_SLEEP;
        }
        self.next_tick.min(self.period_end)
    }

    /// Ends the period on the grid that all cores share. A sliver left by a stall joins the next
    /// period, since a few requests in it would pass for a high rate.
    fn plan_period(&mut self) {
        let tuning = self.snapshot.tuning;
        let earliest = self.period_start + tuning.period / 2;
        self.period_end = tuning.period_start(self.hub.origin(), earliest) + tuning.period;
    }

    /// Whether the key is hot for any reason, or marked.
    #[inline]
    pub fn is_hot(&self, hash: u64, db: u16, key: &[u8]) -> bool {
        self.verdict(hash, db).is_hot() || self.snapshot.marks.covers(db, key)
    }

    /// Whether the key is read-hot or marked, and written seldom enough to gain from copies.
    #[inline]
    pub fn wants_copy(&self, hash: u64, db: u16, key: &[u8]) -> bool {
        let verdict = self.verdict(hash, db);
        !verdict.churning && (verdict.read_hot || self.snapshot.marks.covers(db, key))
    }

    /// Whether the key's reads alone make it hot. A mark does not.
    pub fn is_read_hot(&self, hash: u64, db: u16) -> bool {
        self.verdict(hash, db).read_hot
    }

    /// Whether a mark covers the key.
    pub fn is_marked(&self, db: u16, key: &[u8]) -> bool {
        self.snapshot.marks.covers(db, key)
    }

    /// The keys that are marked by name, each with its database.
    pub fn marked_keys(&self) -> impl Iterator<Item = (u16, &[u8])> {
        let marks = self.snapshot.marks.deadlines.keys();
        let named = marks.filter(|mark| matches!(mark.target, super::Target::Key(_)));
        named.map(|mark| (mark.db, mark.target.name()))
    }

    /// Whether the key's writes alone make it hot. A mark does not.
    #[cfg(test)]
    pub fn is_write_hot(&self, hash: u64, db: u16, _key: &[u8]) -> bool {
        self.verdict(hash, db).write_hot
    }

    #[inline]
    fn verdict(&self, hash: u64, db: u16) -> Verdict {
        self.snapshot.verdicts.get(KeyId::new(hash, db))
    }
}
