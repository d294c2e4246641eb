//! The near cache: copies of hot keys, each of bounded age and no older than the client's writes.

use std::cell::Cell;
use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{PoisonError, RwLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::fast::RandomState;
use smallvec::SmallVec;

use crate::Command;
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
/// How many copies a thread keeps to itself, and the longest value among them.
const OWN_COPIES: usize = 64;
const MAX_OWN_LEN: usize = 4 << 10;

thread_local! {
    /// Copies of entries, by stripe, which this thread reads without the table's lock and without
    /// a reference count that other threads contend for.
    static OWN: Cell<Option<Box<[Option<OwnCopy>; OWN_COPIES]>>> = const { Cell::new(None) };
}

pub(crate) trait Clock {
    fn now(&self) -> Instant;

    /// A time that is not before now, and cheaper to learn.
    fn latest(&self) -> Instant;
}

/// What the server held for a key.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Stored {
    pub value: Option<Bytes>,
    /// The earliest time at which the key may expire, if it has a time to live.
    pub expires: Option<Instant>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Lookup<T> {
    Hit(T),
    /// The key was hot, and its copy may not be used. Read it, and [`NearCache::fill`].
    Refill(Stamp),
    Cold,
}

/// The moment before a read was sent. Its reply is at least this new.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stamp {
    at: Instant,
    writes: [u32; 2],
    /// By how much less the reply may be new.
    leeway: Duration,
}

impl Stamp {
    /// For a read that a copy of this age may answer.
    pub fn allowing(self, leeway: Duration) -> Self {
        Self { leeway, ..self }
    }
}

#[derive(Debug)]
struct Entry {
    stored: Stored,
    stripe: usize,
    writes: [u32; 2],
    usable_until: Instant,
    /// From this time on, and once its end is near, one reader renews the copy while the others go
    /// on using it.
    renewable_from: Instant,
    renewing: AtomicBool,
}

struct OwnCopy {
    key: Box<[u8]>,
    entry: Entry,
    /// What its place's version was. No two caches ever have the same.
    version: u64,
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
    /// By place among a thread's own copies. Each edit of the table gives its place a new version,
    /// so that no thread goes on reading a value after it has seen a newer one.
    versions: [AtomicU64; OWN_COPIES],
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
            versions: std::array::from_fn(|_| AtomicU64::new(new_version())),
            hasher: RandomState::default(),
            max_staleness,
            max_bytes,
        }
    }

    /// A hit holds what `pick` takes from the copy. Only a copy near its end costs a reading of
    /// the exact time.
    #[inline(always)]
    pub fn lookup<T>(
        &self,
        key: &[u8],
        clock: &impl Clock,
        pick: impl Fn(&Stored) -> T,
    ) -> Lookup<T> {
        let place = self.stripe(key) % OWN_COPIES;
        let version = self.versions[place].load(Ordering::Acquire);
        // Taken and put back, since the compiler inlines no large closure into a thread-local.
        let own = OWN.try_with(Cell::take).ok().flatten();
        if let Some(OwnCopy { key: own_key, entry, version: own_version }) =
            own.as_ref().and_then(|own| own[place].as_ref())
            && (*own_version, &**own_key) == (version, key)
            && self.writes_to(entry) == entry.writes
            && entry.is_young(clock)
        {
            let picked = pick(&entry.stored);
            put_back(own);
            return Lookup::Hit(picked);
        }
        put_back(own);
        self.lookup_shared(key, version, clock, pick)
    }

    #[inline(never)]
    fn lookup_shared<T>(
        &self,
        key: &[u8],
        version: u64,
        clock: &impl Clock,
        pick: impl Fn(&Stored) -> T,
    ) -> Lookup<T> {
        let table = self.table.read().unwrap_or_else(PoisonError::into_inner);
        let Some(entry) = table.entries.get(key) else { return Lookup::Cold };
        let (writes, is_young) = (self.writes_to(entry), entry.is_young(clock));
        let is_due =
            || entry.usable_until <= clock.now() || !entry.renewing.swap(true, Ordering::Relaxed);
        if writes != entry.writes || (!is_young && is_due()) {
            return Lookup::Refill(Stamp { at: clock.now(), writes, leeway: Duration::ZERO });
        }
        if is_young && entry.stored.value.as_ref().is_none_or(|value| value.len() <= MAX_OWN_LEN) {
            keep_own(key, entry, version, clock);
        }
        Lookup::Hit(pick(&entry.stored))
    }

    #[inline(always)]
    fn writes_to(&self, entry: &Entry) -> [u32; 2] {
        [entry.stripe, EVERYTHING].map(|at| self.writes[at].load(Ordering::Acquire))
    }

    /// A plain read found the key hot. It did not learn the key's expiry, so the next one refills.
    pub fn heat(&self, key: &[u8], now: Instant) {
        if key.len() <= MAX_KEY_LEN {
            let (stored, stripe) = (Stored::default(), self.stripe(key));
            let entry = Entry {
                stored,
                stripe,
                writes: [0; 2],
                usable_until: now,
                renewable_from: now,
                renewing: false.into(),
            };
            self.edit(key, |table| {
                if !table.entries.contains_key(key) {
                    table.insert(key, entry, self.max_bytes, now);
                }
            });
        }
    }

    /// Keeps what a read, sent after `stamp`, found of a key that is still hot.
    pub fn fill(&self, key: &[u8], stamp: Stamp, stored: &Stored) {
        let lifetime = self.max_staleness.saturating_sub(stamp.leeway);
        let too_old = stamp.at + lifetime;
        let usable_until = stored.expires.map_or(too_old, |expires| expires.min(too_old));
        if stored.value.as_ref().is_some_and(|value| value.len() > self.max_bytes) {
            return self.cool(key);
        }
        // A slice would keep its whole frame alive, unseen by the bound.
        let (stored, stripe) = (stored.detached(), self.stripe(key));
        // Renewing cannot put off the key's expiry.
        let renewable_from =
            if usable_until < too_old { usable_until } else { stamp.at + lifetime / 2 };
        let (writes, renewing) = (stamp.writes, false.into());
        let entry = Entry { stored, stripe, writes, usable_until, renewable_from, renewing };
        self.edit(key, |table| table.insert(key, entry, self.max_bytes, stamp.at));
    }

    pub fn cool(&self, key: &[u8]) {
        self.edit(key, |table| table.remove(key));
    }

    /// A guard that voids the copies of whatever `commands` may write, when it is dropped. That must
    /// be before the writer learns the outcome, or as it stops waiting for one.
    pub fn writing(&self, commands: &[Command], effect: Effect) -> Writing<'_> {
        let stripes = match effect {
            Effect::Reads => SmallVec::new(),
            Effect::WritesAnything => SmallVec::from_slice(&[EVERYTHING]),
            Effect::Writes => (commands.iter())
                .flat_map(|command| command.words().skip(1))
                .filter(|word| word.len() <= MAX_KEY_LEN)
                .map(|word| self.stripe(word))
                .collect(),
        };
        Writing { cache: self, stripes }
    }

    #[inline(always)]
    fn stripe(&self, key: &[u8]) -> usize {
        self.hasher.hash_one(key) as usize % STRIPES
    }

    fn edit(&self, key: &[u8], edit: impl FnOnce(&mut Table)) {
        let mut table = self.table.write().unwrap_or_else(PoisonError::into_inner);
        edit(&mut table);
        self.versions[self.stripe(key) % OWN_COPIES].store(new_version(), Ordering::Release);
    }
}

#[inline(always)]
fn put_back(own: Option<Box<[Option<OwnCopy>; OWN_COPIES]>>) {
    _ = OWN.try_with(|cell| cell.set(own));
}

fn keep_own(key: &[u8], entry: &Entry, version: u64, clock: &impl Clock) {
    let own = OWN.try_with(Cell::take).ok().flatten();
    let mut own = own.unwrap_or_else(|| Box::new([const { None }; OWN_COPIES]));
    // Keys that share a place must not push each other out at every read.
    let place = &mut own[entry.stripe % OWN_COPIES];
    if place.as_ref().is_none_or(|copy| *copy.key == *key || !copy.entry.is_young(clock)) {
        let entry = Entry { stored: entry.stored.detached(), renewing: false.into(), ..*entry };
        *place = Some(OwnCopy { key: key.into(), entry, version });
    }
    put_back(Some(own));
}

fn new_version() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Stored {
    /// The same, in memory of its own.
    fn detached(&self) -> Self {
        Self { value: self.value.as_deref().map(Bytes::copy_from_slice), ..*self }
    }
}

impl Entry {
    /// Whether it is neither too old nor due to be renewed.
    #[inline(always)]
    fn is_young(&self, clock: &impl Clock) -> bool {
        clock.latest() < self.usable_until || clock.now() < self.renewable_from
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
