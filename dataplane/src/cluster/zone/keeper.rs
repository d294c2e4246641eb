//! The zone's side: which copies it has, when to ask for them, and who waits for one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use heatsink_client::routing::less_drift;

use super::{Ask, Grant, Lease, Reads, TERM, Validity};

const MAX_KEYS: usize = 8_192;
const MAX_WAITING: usize = 16_384;
/// A copy that is being read is renewed this often, which also reports its reads.
const RENEWAL: Duration = Duration::from_millis(50);
/// One that has had no read for a lease's term is looked at, and if marked renewed, this often.
const SLOW_LOOK: Duration = Duration::from_millis(250);
const WARM_RENEWAL: Duration = Duration::from_secs(1);
/// One that has had none for this long is dropped.
const IDLE: Duration = Duration::from_secs(3);
/// How long a read waits for a copy.
const PATIENCE: Duration = Duration::from_millis(200);
/// How long an owner gets to answer. By then the key may have another.
const FETCH_LIMIT: Duration = Duration::from_secs(1);
/// How long the owner is not asked again for what it has refused, or after it has not answered.
const REST: Duration = Duration::from_millis(400);
/// How many entries are looked at for one to make room.
const EVICTION_TRIES: usize = 8;

/// A copy, whose value is of type `V`.
#[derive(Debug)]
pub struct Held<V> {
    /// The key's value, or its absence.
    pub value: V,
    /// Whoever keeps a clone of the value may serve the reads that this covers, and counts them.
    pub validity: Arc<Validity>,
    version: u64,
    bytes: usize,
}

impl<V> Drop for Held<V> {
    fn drop(&mut self) {
        self.validity.end();
    }
}

/// Why a read has to go to the owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Declined {
    /// So do the key's next reads: it has cooled, is written too often or is too large.
    Key,
    /// The copy did not come in time.
    Read,
}

/// What becomes of a read.
#[derive(Debug)]
pub enum Read<'a, V> {
    /// This serves it.
    Hit(&'a Held<V>),
    /// It comes back from [`Keeper::answered`] or in a [`KeeperAction::Decline`].
    Waits,
    /// It cannot be served.
    Declined(Declined),
}

/// What the keeper's driver has to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeeperAction<K, R> {
    /// Ask the key's owner, and then call [`Keeper::answered`] or [`Keeper::refused`]. It may be
    /// lost.
    Fetch {
        /// What to ask for.
        key: K,
        /// Names the fetch.
        number: u64,
        /// The request.
        ask: Ask,
    },
    /// Send a reader who has waited to the owner.
    Decline(R, Declined),
}

struct Fetch {
    number: u64,
    asked_at: Duration,
    /// A recall has come since, which may be that of the lease on its way.
    is_recalled: bool,
}

struct Waiter<R> {
    reader: R,
    since: Duration,
    staleness: Duration,
    /// Any fetch after this one is answered during the read, and so is new enough.
    last_fetch: u64,
}

struct Entry<V, R> {
    held: Option<Held<V>>,
    fetch: Option<Fetch>,
    waiting: VecDeque<Waiter<R>>,
    unreported: Reads,
    /// When it last had a read, or its mark was seen.
    wanted_at: Duration,
    /// Until when it counts as having readers who take nothing stale.
    strict_until: Duration,
    rests_until: Duration,
    denied_until: Duration,
    /// Its place among the timers.
    due: Duration,
}

/// One zone's copies of keys of type `K`. An `R` is a read that waits.
pub struct Keeper<K, V, R> {
    entries: BTreeMap<K, Entry<V, R>>,
    timers: BTreeSet<(Duration, K)>,
    fetches: BTreeMap<u64, K>,
    last_fetch: u64,
    waiting: usize,
    bytes: usize,
    max_bytes: usize,
    actions: VecDeque<KeeperAction<K, R>>,
}

impl<K: Ord + Clone, V, R> Keeper<K, V, R> {
    /// A keeper whose values take at most `max_bytes`.
    pub fn new(max_bytes: usize) -> Self {
        Self {
            entries: BTreeMap::new(),
            timers: BTreeSet::new(),
            fetches: BTreeMap::new(),
            last_fetch: 0,
            waiting: 0,
            bytes: 0,
            max_bytes,
            actions: VecDeque::new(),
        }
    }

    /// Takes a read that arrived before `now`, and accepts a value of the age `staleness`.
    pub fn read(
        &mut self,
        key: &K,
        staleness: Duration,
        now: Duration,
        reader: impl FnOnce() -> R,
    ) -> Read<'_, V> {
        if !self.admit(key, now) {
            return Read::Declined(Declined::Read);
        }
        let entry = self.entries.get_mut(key).expect("it was admitted");
        if entry.held.as_ref().is_some_and(|held| held.validity.covers(now, staleness)) {
            return Read::Hit(self.entries[key].held.as_ref().expect("it covers the read"));
        } else if now < entry.rests_until || (staleness.is_zero() && now < entry.denied_until) {
            return Read::Declined(Declined::Key);
        } else if self.waiting >= MAX_WAITING {
            return Read::Declined(Declined::Read);
        }
        let last_fetch = self.last_fetch;
        entry.waiting.push_back(Waiter { reader: reader(), since: now, staleness, last_fetch });
        entry.note_reader(staleness.is_zero(), now);
        self.waiting += 1;
        self.fetch(key, now);
        Read::Waits
    }

    /// Gets a marked key ahead of its readers, and keeps it if this is repeated every second. It
    /// takes no lease for that, so no write waits.
    pub fn warm(&mut self, key: &K, now: Duration) {
        if self.admit(key, now) {
            let entry = self.entries.get_mut(key).expect("it was admitted");
            entry.wanted_at = entry.wanted_at.max(now.saturating_sub(TERM));
            if entry.held.as_ref().is_none_or(|it| it.validity.as_of() + WARM_RENEWAL <= now) {
                self.fetch(key, now);
            }
        }
    }

    /// Makes sure that the key has an entry, if there is room.
    fn admit(&mut self, key: &K, now: Duration) -> bool {
        if self.entries.contains_key(key) {
            return true;
        } else if self.entries.len() >= MAX_KEYS && !self.evict(now) {
            return false;
        }
        let entry = Entry {
            held: None,
            fetch: None,
            waiting: VecDeque::new(),
            unreported: Reads::default(),
            wanted_at: now,
            strict_until: Duration::ZERO,
            rests_until: Duration::ZERO,
            denied_until: Duration::ZERO,
            due: now + RENEWAL,
        };
        self.timers.insert((entry.due, key.clone()));
        self.entries.insert(key.clone(), entry);
        true
    }

    /// Drops an entry that is not in steady use, if it finds one. Those are due last.
    fn evict(&mut self, now: Duration) -> bool {
        let is_spare = |it: &Entry<V, R>| it.fetch.is_none() && it.wanted_at + 2 * RENEWAL <= now;
        let mut candidates = self.timers.iter().rev().take(EVICTION_TRIES);
        let found = candidates.find(|(_, key)| is_spare(&self.entries[key])).cloned();
        found.map(|(_, key)| self.remove(&key)).is_some()
    }

    fn remove(&mut self, key: &K) {
        let entry = self.entries.remove(key).expect("it has an entry");
        self.timers.remove(&(entry.due, key.clone()));
        self.bytes -= entry.held.map_or(0, |held| held.bytes);
    }

    /// Asks for the key, unless that is under way or of no use yet.
    fn fetch(&mut self, key: &K, now: Duration) {
        let entry = self.entries.get_mut(key).expect("it has an entry");
        if entry.fetch.is_some() || now < entry.rests_until {
            return;
        }
        entry.collect_reads(now);
        self.last_fetch += 1;
        let number = self.last_fetch;
        entry.fetch = Some(Fetch { number, asked_at: now, is_recalled: false });
        let ask = Ask {
            held: entry.held.as_ref().map(|held| held.version),
            wants_lease: now < entry.strict_until && entry.denied_until <= now,
            reads: std::mem::take(&mut entry.unreported),
        };
        self.fetches.insert(number, key.clone());
        self.actions.push_back(KeeperAction::Fetch { key: key.clone(), number, ask });
        self.schedule(key, now + RENEWAL);
    }

    fn schedule(&mut self, key: &K, due: Duration) {
        let entry = self.entries.get_mut(key).expect("it has an entry");
        self.timers.remove(&(std::mem::replace(&mut entry.due, due), key.clone()));
        self.timers.insert((due, key.clone()));
    }

    /// The key that a fetch is for and when it was made, unless it has been given up.
    pub fn fetch_of(&self, number: u64) -> Option<(&K, Duration)> {
        let key = self.fetches.get(&number)?;
        Some((key, self.entries[key].fetch.as_ref()?.asked_at))
    }

    /// Takes the owner's answer: the value and its size, unless the zone has that version, and
    /// how long the key had left to live. Returns the copy, and the waiting reads that it serves.
    pub fn answered(
        &mut self,
        number: u64,
        grant: Grant,
        value: Option<(V, usize)>,
        lives: Option<Duration>,
        now: Duration,
    ) -> Option<(&Held<V>, Vec<R>)> {
        let key = self.fetches.get(&number)?.clone();
        let entry = self.entries.get_mut(&key).expect("an entry stays during its fetch");
        entry.collect_reads(now);
        let outdated = entry.held.take_if(|held| value.is_some() || held.version != grant.version);
        self.bytes -= outdated.map_or(0, |held| held.bytes);
        if let Some((value, bytes)) = value {
            while self.bytes + bytes > self.max_bytes && self.evict(now) {}
            if self.bytes + bytes <= self.max_bytes {
                self.bytes += bytes;
                let held = Held { value, validity: Arc::default(), version: grant.version, bytes };
                self.entries.get_mut(&key).expect("it is being fetched").held = Some(held);
            }
        }
        let entry = self.entries.get_mut(&key).expect("it is being fetched");
        let Some(Held { validity, .. }) = &entry.held else {
            self.refused(number, now);
            return None;
        };
        self.fetches.remove(&number);
        let Fetch { asked_at, is_recalled, .. } = entry.fetch.take().expect("it is being fetched");
        let ends = lives.map_or(Duration::MAX, |lives| asked_at.saturating_add(less_drift(lives)));
        validity.confirm(asked_at, ends);
        match grant.lease {
            Lease::Granted if !is_recalled => validity.lease(asked_at + less_drift(TERM)),
            Lease::Granted | Lease::NotNow => {}
            Lease::Denied => entry.denied_until = now + REST,
        }

        let (mut served, had) = (Vec::new(), entry.waiting.len());
        for waiter in std::mem::take(&mut entry.waiting) {
            if waiter.staleness.is_zero() && grant.lease == Lease::Denied {
                self.actions.push_back(KeeperAction::Decline(waiter.reader, Declined::Key));
            } else if validity.has_ended(now) {
                self.actions.push_back(KeeperAction::Decline(waiter.reader, Declined::Read));
            } else if waiter.last_fetch < number || validity.covers(waiter.since, waiter.staleness)
            {
                served.push(waiter.reader);
            } else {
                entry.waiting.push_back(waiter);
            }
        }
        self.waiting -= had - entry.waiting.len();
        if !entry.waiting.is_empty() {
            self.fetch(&key, now);
        }
        Some((self.entries[&key].held.as_ref()?, served))
    }

    /// The owner gives no copy, or cannot be reached.
    pub fn refused(&mut self, number: u64, now: Duration) {
        let Some(key) = self.fetches.remove(&number) else { return };
        let entry = self.entries.get_mut(&key).expect("an entry stays during its fetch");
        (entry.fetch, entry.rests_until) = (None, now + REST);
        self.bytes -= entry.held.take().map_or(0, |held| held.bytes);
        self.waiting -= entry.waiting.len();
        let decline = |waiter: Waiter<R>| KeeperAction::Decline(waiter.reader, Declined::Key);
        self.actions.extend(entry.waiting.drain(..).map(decline));
    }

    /// Ends the lease on `key`, and any that is on its way. The recall may then be confirmed.
    pub fn recall(&mut self, key: &K) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.held.iter().for_each(|held| held.validity.lease(Duration::ZERO));
            entry.fetch.iter_mut().for_each(|fetch| fetch.is_recalled = true);
        }
    }

    /// When to call [`Keeper::tick`].
    pub fn deadline(&self) -> Option<Duration> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// Renews the copies that are being read, and gives up on what has taken too long.
    pub fn tick(&mut self, now: Duration) {
        while let Some((_, key)) = self.timers.first().filter(|(due, _)| *due <= now).cloned() {
            let entry = self.entries.get_mut(&key).expect("a timer has its entry");
            entry.collect_reads(now);
            while let Some(late) = entry.waiting.pop_front_if(|it| it.since + PATIENCE <= now) {
                self.waiting -= 1;
                self.actions.push_back(KeeperAction::Decline(late.reader, Declined::Read));
            }
            let is_active = now < entry.wanted_at + TERM || entry.fetch.is_some();
            match &entry.fetch {
                Some(fetch) if fetch.asked_at + FETCH_LIMIT <= now => {
                    let number = fetch.number;
                    self.refused(number, now);
                }
                None if entry.wanted_at + IDLE <= now => {
                    self.remove(&key);
                    continue;
                }
                None if entry.unreported.count > 0 && entry.held.is_some() => self.fetch(&key, now),
                _ => {}
            }
            self.schedule(&key, now + if is_active { RENEWAL } else { SLOW_LOOK });
        }
    }

    /// The next thing to do.
    pub fn next_action(&mut self) -> Option<KeeperAction<K, R>> {
        self.actions.pop_front()
    }

    /// How many copies it has, and their size.
    pub fn usage(&self) -> (usize, usize) {
        (self.entries.values().filter(|entry| entry.held.is_some()).count(), self.bytes)
    }
}

impl<V, R> Entry<V, R> {
    fn note_reader(&mut self, is_strict: bool, now: Duration) {
        self.wanted_at = now;
        if is_strict {
            self.strict_until = now + TERM;
        }
    }

    fn collect_reads(&mut self, now: Duration) {
        let counts = self.held.as_ref().map(|held| held.validity.take_counts());
        if let Some((reads, any_strict)) = counts.filter(|(reads, _)| reads.count > 0) {
            self.unreported.count += reads.count;
            self.unreported.bytes += reads.bytes;
            self.note_reader(any_strict, now);
        }
    }
}
