//! What a shard sees of its tree while it serves.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::schedule::OnSnapshot;
use super::tree::{MOST_RUNS, Tree};
use super::upkeep::Progress;
use super::{Seq, Snapshot};
use crate::Millis;

/// A `hurry` raises the pressure after the first of these times, and no further after the second.
const HURRY_PATIENCE: [Millis; 2] = [500, 2500];

/// Half the pressure allows writes of 125 MB a second, and the highest about 1 MB.
const NANOS_PER_BYTE_AT_HALF: f32 = 8.0;
const HIGHEST_PRESSURE: f32 = 0.992;

/// Figures of one shard's tree.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TreeStats {
    /// Sorted sequences of tables. A point read may search each.
    pub runs: u64,
    /// Files of rows.
    pub tables: u64,
    /// Files of large values.
    pub value_files: u64,
    /// The size of both kinds of file.
    pub disk_bytes: u64,
    /// Memory for cached blocks and the tables' pinned indexes.
    pub cache_bytes: u64,
    /// The log that a start after a crash would have to fold.
    pub unfolded_bytes: u64,
    /// Since the start.
    pub checkpoints: u64,
    /// Merges finished since the start.
    pub compactions: u64,
    /// See [`TreeHandle::pressure`].
    pub pressure: f32,
}

/// One shard's tree, for any thread. No call does I/O or waits for any.
#[derive(Clone)]
pub struct TreeHandle {
    tree: Tree,
    progress: Arc<Progress>,
}

/// 0 up to `low`, 1 from `high` on, and a straight line between.
fn ramp(value: f32, [low, high]: [f32; 2]) -> f32 {
    ((value - low) / (high - low)).clamp(0.0, 1.0)
}

impl TreeHandle {
    pub(super) fn new(tree: Tree, progress: Arc<Progress>) -> Self {
        Self { tree, progress }
    }

    /// This boot's last record that [`snapshot`](Self::snapshot) holds. The waker given at the
    /// start is called each time it has risen.
    #[inline]
    pub fn checkpointed(&self) -> Seq {
        self.progress.checkpointed.load(SeqCst)
    }

    /// Asks for a checkpoint as soon as record `through` is committed, however little log there is.
    pub fn hurry(&self, through: Seq) {
        self.progress.hurry(through);
    }

    /// Bounds all that the shard's tree keeps in memory: fold, block cache, indexes and buffers.
    /// 0 is no bound. It needs 4 MiB, and a five-thousandth of its size on disk.
    pub fn set_memory(&self, bytes: u64) {
        if self.tree.memory.swap(bytes, Relaxed) != bytes {
            self.progress.schedule.limit_fold(self.tree.fold_bytes());
            self.progress.wake_checkpointer();
            self.tree.wake_compactor();
        }
    }

    /// Tells the shard's time. Compaction drops rows that expired over a minute before it.
    #[inline]
    pub fn set_clock(&self, now: Millis) {
        self.progress.schedule.clock.store(now, Relaxed);
        if now >= self.tree.review_at.load(Relaxed) {
            self.tree.review_at.store(Millis::MAX, SeqCst);
            self.progress.schedule.wants_vouching.store(true, SeqCst);
            self.progress.wake_checkpointer();
        }
    }

    /// The time at which [`set_clock`](Self::set_clock) would let compaction drop more.
    pub fn next_expiry(&self) -> Option<Millis> {
        Some(self.tree.review_at.load(Relaxed)).filter(|&at| at != Millis::MAX)
    }

    /// The latest deadline of any expired row that compaction has dropped in this boot. It is set
    /// before a snapshot shows the drop. After drops in an earlier boot, a census that counts
    /// expiring keys is inexact.
    #[inline]
    pub fn dropped_through(&self) -> Millis {
        self.tree.dropped_through.load(SeqCst)
    }

    /// The newest checkpoint.
    pub fn snapshot(&self) -> Snapshot {
        self.tree.snapshot()
    }

    /// Has a checkpoint end exactly at `seq`, which must be the last record sealed, and passes it
    /// to `then` on the checkpoint's thread.
    pub fn snapshot_at(&self, seq: Seq, then: OnSnapshot) {
        if let Some(then) = self.progress.schedule.cut_at(seq, then) {
            return then(Err(self.tree.closed()));
        }
        self.hurry(seq);
        self.progress.wake_checkpointer();
    }

    /// How much writers should be slowed: from 0, while checkpoints and compaction keep up, to 1,
    /// where the log is about to stop for them.
    pub fn pressure(&self) -> f32 {
        let schedule = &self.progress.schedule;
        let lag = ramp(self.unfolded_bytes() as f32, schedule.lag_limits().map(|it| it as f32));
        let runs = ramp(self.tree.runs() as f32, [MOST_RUNS / 3, MOST_RUNS].map(|it| it as f32));
        let debt = self.tree.full_merge.debt(schedule.fold_bytes().saturating_mul(16));
        let debt = ramp(debt, [0.05, 0.2]);
        // However few the writes, one checkpoint may take this long. So it alone stops nobody.
        let waited = schedule.hurry_age(self.checkpointed()) as f32;
        let hurry = 0.9 * ramp(waited, HURRY_PATIENCE.map(|it| it as f32));
        lag.max(runs).max(debt).max(hurry)
    }

    /// How long writers should wait after `bytes` of writes. The rate that this allows falls
    /// steadily with the pressure, so it settles at whatever the background work can sustain.
    pub fn pause_after(&self, bytes: u64) -> Duration {
        let pressure = self.pressure().min(HIGHEST_PRESSURE);
        let nanos_per_byte = NANOS_PER_BYTE_AT_HALF * pressure / (1.0 - pressure);
        Duration::from_nanos((bytes as f32 * nanos_per_byte) as u64)
    }

    /// Whether a checkpoint or a merge wants the CPU.
    #[inline]
    pub fn is_working(&self) -> bool {
        self.tree.workers.load(Relaxed) > 0
    }

    fn unfolded_bytes(&self) -> u64 {
        self.progress.schedule.unfolded_bytes(self.progress.durable_bytes.load(SeqCst))
    }

    /// The tree's figures.
    pub fn stats(&self) -> TreeStats {
        let (unfolded_bytes, pressure) = (self.unfolded_bytes(), self.pressure());
        TreeStats { unfolded_bytes, pressure, ..self.tree.stats() }
    }
}
