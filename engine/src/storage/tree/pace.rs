//! Breaks long work into short stretches, between which it can be stopped or make way.
//!
//! The scheduler lets a busy thread keep the CPU for milliseconds, even from a reactor that has
//! woken. A yield ends that at once, but beside a reactor that never sleeps it leaves the yielder
//! a fiftieth of the CPU. So work yields only while it still gets its share.

use std::cell::RefCell;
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

/// A thread's work and yields. It lasts from one job to the next, as many jobs are short.
struct Courtesy {
    done: usize,
    /// When the stretch began, if there was one before it.
    resumed: Option<Instant>,
    /// The waiting that work has paid for, and that it has done.
    earned: Duration,
    waited: Duration,
}

thread_local! {
    static COURTESY: RefCell<Courtesy> = const {
        RefCell::new(Courtesy { done: 0, resumed: None, earned: MOST_CREDIT, waited: Duration::ZERO })
    };
}

/// Counts a row of `bytes` as this thread's work. Says whether that ended a stretch, after which
/// it yields unless it `is_urgent`.
#[inline]
pub fn count_work(tree: &Tree, bytes: usize, is_urgent: bool) -> bool {
    COURTESY.with_borrow_mut(|courtesy| {
        courtesy.done += bytes + ROW_BYTES;
        let has_ended = courtesy.done >= STRETCH_BYTES;
        if has_ended {
            courtesy.make_way(tree, is_urgent);
        }
        has_ended
    })
}

impl Courtesy {
    #[cold]
    fn make_way(&mut self, tree: &Tree, is_urgent: bool) {
        self.done = 0;
        if is_urgent || !tree.is_polite.load(Relaxed) || tree.closing.load(Relaxed) {
            return;
        }
        let now = Instant::now();
        // A stretch that took much longer was preempted, or waited for the disk.
        let worked = (now - self.resumed.unwrap_or(now)).min(Duration::from_micros(200));
        self.earned = (self.earned + worked * WAITING_PER_WORK).min(self.waited + MOST_CREDIT);
        if self.earned > self.waited {
            thread::yield_now();
        }
        self.waited += *self.resumed.insert(Instant::now()) - now;
    }
}

/// Counts the work of a checkpoint or a merge, and ends it when the store closes.
pub struct Pace<'a> {
    tree: &'a Tree,
    is_merge: bool,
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
        Self { tree, is_merge }
    }

    /// Counts a row of `bytes`. Says whether that ended a stretch.
    #[inline]
    pub fn work(&mut self, bytes: usize) -> Result<bool> {
        let Self { tree, is_merge } = self;
        if !count_work(tree, bytes, !*is_merge && tree.is_behind.load(Relaxed)) {
            Ok(false)
        } else if tree.stop.load(Relaxed) || (*is_merge && tree.closing.load(Relaxed)) {
            Err(tree.closed())
        } else {
            Ok(true)
        }
    }
}

impl Drop for Pace<'_> {
    fn drop(&mut self) {
        self.tree.workers.fetch_sub(1, Relaxed);
    }
}
