//! Keeps the node within `maxmemory`, and each namespace within its quota.
//!
//! Shards report to the `ledger`, which shares out what has to be evicted. Each pays its share
//! through its `account`. The `janitor` watches the process as a whole.

mod account;
mod janitor;
mod ledger;
mod rules;
#[cfg(test)]
mod tests;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard};

use crossbeam_utils::CachePadded;
use heatsink_engine::{DATABASES, Db, allocated};

pub use self::account::{Account, Occasion};
pub use self::janitor::{Janitor, resident_bytes};
use self::ledger::Ledger;
use self::rules::{DBS, Rules};
use crate::node::Node;
use crate::settings::Values;

/// A database with less room than this is full. Writes up to this size are not measured.
pub const SMALL_WRITE_BYTES: usize = 4 << 10;
/// Limits on writes keep this many of their leading bits, so that they seldom change.
const LEADING_BITS: u32 = 7;

/// The ledger, and what cores need to know of it without taking its lock.
pub struct Memory {
    ledger: CachePadded<Mutex<Ledger>>,
    largest_writes: [AtomicUsize; DBS],
    /// How many databases are full.
    any_full: AtomicUsize,
    used: CachePadded<AtomicUsize>,
    step: AtomicUsize,
    slack: AtomicUsize,
    /// By shard.
    owed: Box<[CachePadded<AtomicUsize>]>,
    /// How many rounds of compaction the janitor has asked for.
    rounds: AtomicU64,
    /// How many shards have yet to finish the last.
    compacting: AtomicUsize,
}

fn store_if_changed(place: &AtomicUsize, value: usize) {
    if place.load(Relaxed) != value {
        place.store(value, Relaxed);
    }
}

impl Memory {
    pub fn new(values: &Values) -> Self {
        let memory = Self {
            ledger: Mutex::new(Ledger::new(Rules::of(values))).into(),
            largest_writes: Default::default(),
            any_full: AtomicUsize::new(0),
            used: CachePadded::default(),
            step: AtomicUsize::new(0),
            slack: AtomicUsize::new(0),
            owed: (0..values.cores).map(|_| CachePadded::default()).collect(),
            rounds: AtomicU64::new(0),
            compacting: AtomicUsize::new(0),
        };
        memory.publish(&memory.ledger());
        memory
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().expect("no thread panics while it holds the ledger")
    }

    fn publish(&self, ledger: &Ledger) {
        for (place, bytes) in self.largest_writes.iter().zip(ledger.largest_writes()) {
            let dropped = (bytes | 1).ilog2().saturating_sub(LEADING_BITS);
            store_if_changed(place, bytes >> dropped << dropped);
        }
        store_if_changed(&self.any_full, (0..DATABASES).filter(|&db| self.is_full(db)).count());
        store_if_changed(&self.used, ledger.used());
        store_if_changed(&self.step, ledger.rules().step());
        store_if_changed(&self.slack, ledger.rules().slack());
    }

    /// What all shards have reported.
    #[inline]
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Whether a database takes no write that grows.
    #[inline]
    pub fn is_full(&self, db: Db) -> bool {
        self.largest_writes[usize::from(db) % DBS].load(Relaxed) < SMALL_WRITE_BYTES
    }

    #[inline]
    pub fn is_any_full(&self) -> bool {
        self.any_full.load(Relaxed) != 0
    }

    /// Whether a database is full, or could not make room for a value of this size.
    #[inline]
    pub fn refuses(&self, db: Db, bytes: usize) -> bool {
        let largest = self.largest_writes[usize::from(db) % DBS].load(Relaxed);
        largest < SMALL_WRITE_BYTES || (bytes > SMALL_WRITE_BYTES && allocated(bytes) > largest)
    }

    /// Whether a shard has keys to evict.
    #[inline]
    pub fn is_in_debt(&self, shard: usize) -> bool {
        self.owed[shard].load(Relaxed) > 0
    }

    /// Whether it has those, or a round of compaction is under way.
    #[inline]
    pub fn needs_tending(&self, shard: usize) -> bool {
        self.is_in_debt(shard) || self.compacting.load(Relaxed) > 0
    }

    /// Whether a shard has so many keys to evict that it should not put that off.
    pub fn is_behind(&self, shard: usize) -> bool {
        self.owed[shard].load(Relaxed) > self.slack.load(Relaxed)
    }
}

impl Node {
    /// Makes the limits follow the settings.
    pub fn follow_memory_settings(&self) {
        // Read under the lock, so that a slow core cannot bring older settings back.
        self.with_ledger(None, |ledger| ledger.set_rules(Rules::of(&self.settings.current())));
    }

    /// Changes the ledger, and wakes the cores that have got into debt, other than the caller's shard's.
    fn with_ledger<T>(&self, caller: Option<usize>, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let (mut ledger, mut debtors) = (self.memory.ledger(), Vec::new());
        let result = change(&mut ledger);
        for (shard, owed) in ledger.take_changed() {
            if self.memory.owed[shard].swap(owed, Relaxed) == 0 && owed > 0 && caller != Some(shard)
            {
                debtors.push(shard);
            }
        }
        self.memory.publish(&ledger);
        drop(ledger);
        debtors.into_iter().for_each(|shard| self.cores[shard].wake());
        result
    }
}
