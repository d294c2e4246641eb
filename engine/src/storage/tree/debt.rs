//! Keeps checkpoints from outrunning a full merge, which is what bounds the tree's size.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::version::Version;

/// What checkpoints may add in the course of a full merge, as a share of the live data. The merge
/// frees tables as it goes, but a checkpoint's file of values only at its end.
const ALLOWED_OF_ROWS: f32 = 0.35;
const ALLOWED_OF_VALUES: f32 = 0.2;

/// The full merge under way. The figures steer writers, and need not agree with each other.
#[derive(Default)]
pub struct FullMerge {
    /// Runs from this id on came after its start. Without a merge it is 0.
    first_newer_id: AtomicU64,
    live_bytes: AtomicU64,
    /// What checkpoints may add, in all and by now, and what they have added.
    allowance: AtomicU64,
    allowed_bytes: AtomicU64,
    added_bytes: AtomicU64,
}

impl FullMerge {
    /// Notes the start of a merge of `version`, of which about `live_bytes` will be left.
    pub fn start(&self, version: &Version, live_bytes: u64, leeway: f32) {
        let share = version.between(ALLOWED_OF_ROWS, ALLOWED_OF_VALUES) + leeway;
        self.allowance.store((live_bytes as f32 * share) as u64, Relaxed);
        self.allowed_bytes.store(0, Relaxed);
        self.added_bytes.store(0, Relaxed);
        self.live_bytes.store(live_bytes, Relaxed);
        self.first_newer_id.store(version.shelf.next_id.load(Relaxed), Relaxed);
    }

    pub fn end(&self) {
        self.first_newer_id.store(0, Relaxed);
    }

    pub fn advance(&self, done: u64, of: u64) {
        let allowed = self.allowance.load(Relaxed) as f32 * done as f32 / of as f32;
        self.allowed_bytes.store(allowed as u64, Relaxed);
    }

    pub fn add(&self, bytes: u64) {
        self.added_bytes.fetch_add(bytes, Relaxed);
    }

    /// How many runs of `version` it does not cover.
    pub fn runs_beside(&self, version: &Version) -> usize {
        let first = self.first_newer_id.load(Relaxed);
        version.runs.iter().filter(|run| run.id >= first).count()
    }

    /// What checkpoints have added beyond their allowance, as a share of the live data, or of
    /// `least_bytes` if that is more.
    pub fn debt(&self, least_bytes: u64) -> f32 {
        if self.first_newer_id.load(Relaxed) == 0 {
            return 0.0;
        }
        let excess =
            self.added_bytes.load(Relaxed).saturating_sub(self.allowed_bytes.load(Relaxed));
        excess as f32 / self.live_bytes.load(Relaxed).max(least_bytes) as f32
    }
}
