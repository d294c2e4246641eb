//! For which readers a copy is good. A keeper shares this with all the cores that serve the copy.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use crossbeam_utils::CachePadded;

/// A count of reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reads {
    /// How many.
    pub count: u64,
    /// The size of their requests and replies.
    pub bytes: u64,
}

#[derive(Debug, Default)]
struct Time(AtomicU64);

impl Time {
    #[inline]
    fn get(&self) -> Duration {
        Duration::from_nanos(self.0.load(SeqCst))
    }

    fn set(&self, time: Duration) {
        self.0.store(time.as_nanos().try_into().unwrap_or(u64::MAX), SeqCst);
    }
}

#[derive(Debug, Default)]
struct Tally {
    count: AtomicU64,
    bytes: AtomicU64,
    any_strict: AtomicBool,
}

/// The times that bound the use of one version of a key, and the use that it has had.
#[derive(Debug, Default)]
pub struct Validity {
    /// When the zone last asked, and was told that this is the current version.
    as_of: Time,
    leased_until: Time,
    /// The key may expire then. Zero once the keeper has let go of the copy.
    ends: Time,
    tally: CachePadded<Tally>,
}

impl Validity {
    /// Whether it serves a read that arrived before `now`, and takes a value of this age.
    #[inline]
    pub fn covers(&self, now: Duration, staleness: Duration) -> bool {
        now < self.ends.get()
            && (now < self.leased_until.get() || now < self.as_of.get().saturating_add(staleness))
    }

    /// Whether it will never serve a read again.
    pub fn has_ended(&self, now: Duration) -> bool {
        self.ends.get() <= now
    }

    /// Counts reads that it has served, some of which took nothing stale if `any_strict`.
    pub fn count(&self, reads: Reads, any_strict: bool) {
        self.tally.count.fetch_add(reads.count, Relaxed);
        self.tally.bytes.fetch_add(reads.bytes, Relaxed);
        self.tally.any_strict.fetch_or(any_strict, Relaxed);
    }

    /// What was counted since the last call.
    pub(super) fn take_counts(&self) -> (Reads, bool) {
        let Tally { count, bytes, any_strict } = &*self.tally;
        let reads = Reads { count: count.swap(0, Relaxed), bytes: bytes.swap(0, Relaxed) };
        (reads, any_strict.swap(false, Relaxed))
    }

    pub(super) fn as_of(&self) -> Duration {
        self.as_of.get()
    }

    pub(super) fn confirm(&self, as_of: Duration, ends: Duration) {
        self.ends.set(ends);
        self.as_of.set(as_of);
    }

    pub(super) fn lease(&self, until: Duration) {
        self.leased_until.set(until);
    }

    pub(super) fn end(&self) {
        self.ends.set(Duration::ZERO);
    }
}
