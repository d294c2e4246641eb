//! The near cache: copies of hot keys, each of bounded age and no older than the client's writes.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{PoisonError, RwLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::fast::RandomState;
use smallvec::SmallVec;

use super::Request;
use crate::profile::Effect;

/// Longer keys are not cached, so that a write need not hash its large arguments.
const MAX_KEY_LEN: usize = 1 << 10;
/// Keys share this many write counters. A collision costs only an early refill.
const STRIPES: usize = 1 << 14;
/// One more counter, for writes that may touch any key.
const EVERYTHING: usize = STRIPES;
/// What an entry takes beyond its key and value, the table's spare room included.
const ENTRY_OVERHEAD: usize = 256;
/// A full cache is searched for dead entries no more often than this.
const SWEEP_GAP: Duration = Duration::from_millis(100);

/// What the server held for a key.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Stored {
    pub value: Option<Bytes>,
    /// The earliest time at which the key may expire, if it has a time to live.
    pub expires: Option<Instant>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Lookup {
    Hit(Stored),
    /// The key was hot, and its copy may not be used. Read it, and [`NearCache::fill`].
    Refill(Stamp),
    Cold,
}

/// The moment before a read was sent. Its reply is at least this new.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stamp {
    at: Instant,
    writes: [u32; 2],
}

#[derive(Debug)]
struct Entry {
    stored: Stored,
    stripe: usize,
    writes: [u32; 2],
    usable_until: Instant,
}

#[derive(Debug, Default)]
struct Table {
    entries: HashMap<Box<[u8]>, Entry, RandomState>,
    bytes: usize,
    swept_at: Option<Instant>,
}

#[derive(Debug)]
pub(crate) struct NearCache {
    table: RwLock<Table>,
    /// Counts of finished writes. A copy is good only while its counts stand, which also defeats a
    /// reply that was on its way during a write.
    writes: Box<[AtomicU32]>,
    hasher: RandomState,
    max_staleness: Duration,
    max_bytes: usize,
}

impl NearCache {
    pub fn new(max_staleness: Duration, max_bytes: usize) -> Self {
        let writes = (0..=EVERYTHING).map(|_| AtomicU32::new(0)).collect();
        Self {
            table: RwLock::default(),
            writes,
            hasher: RandomState::default(),
            max_staleness,
            max_bytes,
        }
    }

    /// `now` is a function so that a cold key costs no reading of the clock.
    #[inline]
    pub fn lookup(&self, key: &[u8], now: impl FnOnce() -> Instant) -> Lookup {
        let table = self.table.read().unwrap_or_else(PoisonError::into_inner);
        let Some(entry) = table.entries.get(key) else { return Lookup::Cold };
        let writes = [entry.stripe, EVERYTHING].map(|at| self.writes[at].load(Ordering::Acquire));
        let at = now();
        if writes == entry.writes && at < entry.usable_until {
            Lookup::Hit(entry.stored.clone())
        } else {
            Lookup::Refill(Stamp { at, writes })
        }
    }

    /// A plain read found the key hot. It did not learn the key's expiry, so the next one refills.
    pub fn heat(&self, key: &[u8], now: Instant) {
        if key.len() <= MAX_KEY_LEN {
            let (stored, stripe) = (Stored::default(), self.stripe(key));
            let entry = Entry { stored, stripe, writes: [0; 2], usable_until: now };
            self.edit(|table| {
                if !table.entries.contains_key(key) {
                    table.insert(key, entry, self.max_bytes, now);
                }
            });
        }
    }

    /// Keeps what a read, sent after `stamp`, found of a key that is still hot.
    pub fn fill(&self, key: &[u8], stamp: Stamp, stored: &Stored) {
        let too_old = stamp.at + self.max_staleness;
        let usable_until = stored.expires.map_or(too_old, |expires| expires.min(too_old));
        if stored.value.as_ref().is_some_and(|value| value.len() > self.max_bytes) {
            return self.cool(key);
        }
        // A slice would keep its whole frame alive, unseen by the bound.
        let value = stored.value.as_deref().map(Bytes::copy_from_slice);
        let (stored, stripe) = (Stored { value, ..*stored }, self.stripe(key));
        let entry = Entry { stored, stripe, writes: stamp.writes, usable_until };
        self.edit(|table| table.insert(key, entry, self.max_bytes, stamp.at));
    }

    pub fn cool(&self, key: &[u8]) {
        self.edit(|table| table.remove(key));
    }

    /// A guard that voids the copies of whatever `request` may write, when it is dropped. That must
    /// be before the writer learns the outcome, or as it stops waiting for one.
    pub fn writing(&self, request: &Request) -> Writing<'_> {
        let stripes = match request.effect {
            Effect::Reads => SmallVec::new(),
            Effect::WritesAnything => SmallVec::from_slice(&[EVERYTHING]),
            Effect::Writes => (request.commands.as_slice().iter())
                .flat_map(|command| command.words().skip(1))
                .filter(|word| word.len() <= MAX_KEY_LEN)
                .map(|word| self.stripe(word))
                .collect(),
        };
        Writing { cache: self, stripes }
    }

    fn stripe(&self, key: &[u8]) -> usize {
        self.hasher.hash_one(key) as usize % STRIPES
    }

    fn edit(&self, edit: impl FnOnce(&mut Table)) {
        edit(&mut self.table.write().unwrap_or_else(PoisonError::into_inner));
    }
}

impl Table {
    /// Makes room only by dropping dead entries. Every entry soon is one, so a key that finds the
    /// cache full gets its turn.
    fn insert(&mut self, key: &[u8], entry: Entry, max_bytes: usize, now: Instant) {
        self.remove(key);
        let size = size(key, &entry);
        if self.bytes + size > max_bytes && self.swept_at.is_none_or(|at| at + SWEEP_GAP <= now) {
            self.swept_at = Some(now);
            let dead = self.entries.extract_if(|_, entry| entry.usable_until <= now);
            self.bytes -= dead.map(|(key, entry)| self::size(&key, &entry)).sum::<usize>();
        }
        if self.bytes + size <= max_bytes {
            self.bytes += size;
            self.entries.insert(key.into(), entry);
        }
    }

    fn remove(&mut self, key: &[u8]) {
        self.bytes -= self.entries.remove(key).map_or(0, |entry| size(key, &entry));
    }
}

fn size(key: &[u8], entry: &Entry) -> usize {
    ENTRY_OVERHEAD + key.len() + entry.stored.value.as_ref().map_or(0, Bytes::len)
}

pub(crate) struct Writing<'a> {
    cache: &'a NearCache,
    stripes: SmallVec<[usize; 4]>,
}

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        for &stripe in &self.stripes {
            self.cache.writes[stripe].fetch_add(1, Ordering::AcqRel);
        }
    }
}
