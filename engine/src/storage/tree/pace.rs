//! Breaks long work into short stretches, between which it can be stopped or make way.
//!
//! The scheduler lets a busy thread keep the CPU for milliseconds, even from a reactor that has
//! woken. A yield ends that at once, but beside a reactor that never sleeps it leaves the yielder
//! a fiftieth of the CPU. So work yields only while it still gets its share.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use super::Tree;
use crate::storage::error::Result;

/// Some 30 microseconds of work.
const STRETCH_BYTES: usize = 24 << 10;
/// Each row costs about as much as this many bytes more.
const ROW_BYTES: usize = 128;

/// Work waits in yields for at most this many times as long as it runs.
const WAITING_PER_WORK: u32 = 3;
const MOST_CREDIT: Duration = Duration::from_millis(10);

pub struct Pace<'a> {
    tree: &'a Tree,
    is_merge: bool,
    done: usize,
    resumed: Instant,
    /// The waiting that work has paid for, and that it has done.
    earned: Duration,
    waited: Duration,
}

impl<'a> Pace<'a> {
    pub fn of_checkpoint(tree: &'a Tree) -> Self {
        Self::new(tree, false)
    }

    pub(super) fn of_merge(tree: &'a Tree) -> Self {
        Self::new(tree, true)
    }

    fn new(tree: &'a Tree, is_merge: bool) -> Self {
        tree.workers.fetch_add(1, Relaxed);
        let (earned, waited) = (MOST_CREDIT, Duration::ZERO);
        Self { tree, is_merge, done: 0, resumed: Instant::now(), earned, waited }
    }

    /// Counts a row of `bytes`. Says whether that ended a stretch.
    #[inline]
    pub fn work(&mut self, bytes: usize) -> Result<bool> {
        self.done += bytes + ROW_BYTES;
        if self.done < STRETCH_BYTES { Ok(false) } else { self.rest().map(|()| true) }
    }

    #[cold]
    fn rest(&mut self) -> Result<()> {
        self.done = 0;
        let is_closing = self.tree.closing.load(Relaxed);
        if self.tree.stop.load(Relaxed) || (self.is_merge && is_closing) {
            return Err(self.tree.closed());
        }
        if self.tree.is_polite.load(Relaxed) && !is_closing {
            self.make_way();
        }
        Ok(())
    }

    fn make_way(&mut self) {
        let now = Instant::now();
        // A stretch that took much longer was preempted, or waited for the disk.
        let worked = (now - self.resumed).min(Duration::from_micros(200));
        self.earned = (self.earned + worked * WAITING_PER_WORK).min(self.waited + MOST_CREDIT);
        self.resumed = now;
        if self.earned > self.waited {
            thread::yield_now();
            self.resumed = Instant::now();
            self.waited += self.resumed - now;
        }
    }
}

impl Drop for Pace<'_> {
    fn drop(&mut self) {
        self.tree.workers.fetch_sub(1, Relaxed);
    }
}
