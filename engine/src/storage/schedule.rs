//! When a checkpoint is wanted, and how far behind checkpoints are.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::error::Result;
use super::tree::lock;
use super::{Seq, Snapshot};
use crate::Millis;

/// Takes the snapshot that was asked for, or learns why there will be none.
pub type OnSnapshot = Box<dyn FnOnce(Result<Snapshot>) + Send>;

/// Log bytes for each byte of a fold are counted in sixteenths, within these limits.
const UNIT: u64 = 16;
const SPREAD: std::ops::RangeInclusive<u64> = UNIT / 2..=4 * UNIT;

/// Writing a row into a table takes a start about as long as folding this much log.
const LOG_BYTES_PER_ROW: u64 = 350;

#[derive(Default)]
struct Cuts {
    /// In the order of their records. Each stands for a request that its caller holds open.
    waiting: VecDeque<(Seq, OnSnapshot)>,
    is_closed: bool,
}

/// What the shard asks of its checkpoints.
#[derive(Default)]
pub(super) struct Schedule {
    checkpoint_bytes: u64,
    fold_bytes: AtomicU64,
    /// How much log it took lately to fill a byte of a fold.
    spread: AtomicU64,
    /// The log that lately held as many different rows as a start should have to write.
    recoverable_bytes: AtomicU64,
    /// The length of the log that is checkpointed.
    folded_bytes: AtomicU64,
    /// The oldest record that is in a hurry and since when, and the newest.
    hurried: AtomicU64,
    hurried_at: AtomicU64,
    last_hurried: AtomicU64,
    cuts: Mutex<Cuts>,
    pub clock: AtomicU64,
    /// Rows have expired, and compaction waits to hear that the log has not revived them.
    pub wants_vouching: AtomicBool,
    /// The last record that cleared much.
    pub cleared: AtomicU64,
}

impl Schedule {
    pub fn new(checkpoint_bytes: u64) -> Self {
        let schedule = Self { checkpoint_bytes, spread: UNIT.into(), ..Self::default() };
        schedule.recoverable_bytes.store(checkpoint_bytes, Relaxed);
        schedule.limit_fold(u64::MAX);
        schedule
    }

    /// A fold gets `bytes` of memory, but no more than half of `checkpoint_bytes`.
    pub fn limit_fold(&self, bytes: u64) {
        self.fold_bytes.store(bytes.min(self.checkpoint_bytes / 2), Relaxed);
    }

    pub fn fold_bytes(&self) -> u64 {
        self.fold_bytes.load(Relaxed)
    }

    /// The log between two checkpoints. It is shorter where few writes repeat a key: those fill
    /// a fold sooner, cost a start more, and gain less by waiting.
    #[inline]
    pub fn interval(&self) -> u64 {
        let filling = self.fold_bytes().saturating_mul(self.spread.load(Relaxed)) / UNIT;
        filling.min(self.recoverable_bytes.load(Relaxed))
    }

    /// Notes a checkpoint that reached `log_bytes` into the log, with a fold of `fold_bytes` that
    /// came to `rows`. A short one says little about the load.
    pub fn checkpointed(&self, log_bytes: u64, fold_bytes: u64, rows: u64) {
        let folded = log_bytes - self.folded_bytes.swap(log_bytes, SeqCst);
        if folded >= self.interval() / 2 || fold_bytes >= self.fold_bytes() / 2 {
            let spread = folded * (UNIT - 1) / fold_bytes.max(1);
            self.spread.store(spread.clamp(*SPREAD.start(), *SPREAD.end()), Relaxed);
            let most = self.checkpoint_bytes;
            let recoverable = (folded / rows.max(1)).saturating_mul(most / LOG_BYTES_PER_ROW);
            self.recoverable_bytes.store(recoverable.clamp(most / 8, most), Relaxed);
        }
    }

    #[inline]
    pub fn unfolded_bytes(&self, durable_bytes: u64) -> u64 {
        durable_bytes.saturating_sub(self.folded_bytes.load(SeqCst))
    }

    /// The unfolded bytes at which writers start to be slowed, and at which they all but stop.
    pub fn lag_limits(&self) -> [u64; 2] {
        let interval = self.interval();
        let most = (interval / 2).saturating_mul(5).min(self.checkpoint_bytes.saturating_mul(2));
        [(interval / 2).saturating_mul(3), most]
    }

    pub fn hurry(&self, through: Seq, checkpointed: Seq) {
        let oldest = self.hurried.load(SeqCst);
        if through > checkpointed && (oldest <= checkpointed || through < oldest) {
            self.hurried_at.store(self.clock.load(Relaxed), Relaxed);
            self.hurried.store(through, SeqCst);
        }
        self.last_hurried.fetch_max(through, SeqCst);
    }

    /// How long a record that is in a hurry has waited.
    pub fn hurry_age(&self, checkpointed: Seq) -> Millis {
        match self.hurried_at.load(Relaxed) {
            since @ 1.. if self.hurried.load(SeqCst) > checkpointed => {
                self.clock.load(Relaxed).saturating_sub(since)
            }
            _ => 0,
        }
    }

    /// Whether a checkpoint of the records after `checkpointed` and up to `committed` is due.
    #[inline]
    pub fn is_due(&self, checkpointed: Seq, committed: Seq, durable_bytes: u64) -> bool {
        let is_among = |seq: &AtomicU64| (checkpointed + 1..=committed).contains(&seq.load(SeqCst));
        self.unfolded_bytes(durable_bytes) >= self.interval()
            || is_among(&self.hurried)
            || is_among(&self.last_hurried)
    }

    /// Has a checkpoint end at `seq`. Hands `then` back if there will be no more checkpoints.
    pub fn cut_at(&self, seq: Seq, then: OnSnapshot) -> Option<OnSnapshot> {
        let mut cuts = lock(&self.cuts);
        if cuts.is_closed {
            return Some(then);
        }
        let index = cuts.waiting.partition_point(|cut| cut.0 <= seq);
        cuts.waiting.insert(index, (seq, then));
        None
    }

    /// The record at which the next checkpoint must end, if it gets that far.
    pub fn next_cut(&self) -> Option<Seq> {
        lock(&self.cuts).waiting.front().map(|cut| cut.0)
    }

    /// Takes a request for a record up to `seq`.
    pub fn take_cut(&self, seq: Seq) -> Option<(Seq, OnSnapshot)> {
        lock(&self.cuts).waiting.pop_front_if(|cut| cut.0 <= seq)
    }

    /// Refuses later requests for snapshots.
    pub fn close(&self) {
        lock(&self.cuts).is_closed = true;
    }
}
