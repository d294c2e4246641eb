//! One core's bounded table of keys that may be hot.
//!
//! Sampling decides only which keys get in. Once in, a key has every request counted, so a count
//! is never too high, and is exact from the key's first whole period on. Counting a sample of the
//! requests would not do: one in 16 leaves a key at the default threshold with an error of 11%.

use hashbrown::HashTable;

use super::stats::{KeyId, KeyName};

/// The most keys that one core picks for itself.
pub(super) const CAPACITY: usize = 1024;
/// The keys that stay when the table is full. Below this many, any sampled key gets in.
const KEPT: usize = CAPACITY / 2;
/// The most keys that a core counts on top of those, because the node has found them hot.
const MAX_PINNED: usize = 512;
/// Fingerprints of recently sampled keys. A key must meet its own to get in, which a scan never does.
const SKETCH_SLOTS: usize = 2048;
/// The size of the filter in front of the table: 4 KB, to stay in the first-level cache.
const FILTER_WORDS: usize = 512;
/// A period begins by sampling every request, and widens the gap by one after this many samples.
const SAMPLES_PER_STRIDE: u64 = 4096;
/// The widest mean gap between samples, in requests.
const MAX_STRIDE: u64 = 16;

/// Requests in one direction, and their bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub requests: u64,
    pub bytes: u64,
}

/// A key's counts on one core in one period.
#[derive(Clone)]
pub(super) struct Counts {
    pub id: KeyId,
    /// Reads, then writes.
    pub tallies: [Tally; 2],
    pub name: KeyName,
}

impl Counts {
    fn new(id: KeyId, name: KeyName) -> Self {
        Self { id, tallies: Default::default(), name }
    }

    #[inline]
    fn add(&mut self, write: bool, bytes: u64) {
        let tally = &mut self.tallies[usize::from(write)];
        tally.requests += 1;
        tally.bytes += bytes;
    }
}

struct Candidate {
    counts: Counts,
    /// Weight that protects the key from eviction and is never reported: what earlier periods
    /// left it, or for a newcomer the standing of the best key evicted so far, so that keys which
    /// have been counted for longer do not crowd it out.
    credit: u64,
    pinned: bool,
}

impl Candidate {
    fn standing(&self, request_weight: u64) -> u64 {
        let [reads, writes] = self.counts.tallies;
        let by_requests = (reads.requests + writes.requests).saturating_mul(request_weight);
        self.credit.saturating_add(by_requests.max(reads.bytes + writes.bytes))
    }
}

/// One bit for each key of the table. It turns a cold key away sooner than a probe would.
struct Filter([u64; FILTER_WORDS]);

impl Filter {
    #[inline]
    fn place(id: KeyId) -> (usize, u64) {
        ((id.0 >> 48) as usize % FILTER_WORDS, 1 << (id.0 % 64))
    }

    #[inline]
    fn may_hold(&self, id: KeyId) -> bool {
        let (word, bit) = Self::place(id);
        self.0[word] & bit != 0
    }

    fn add(&mut self, id: KeyId) {
        let (word, bit) = Self::place(id);
        self.0[word] |= bit;
    }
}

pub(super) struct Candidates {
    filter: Filter,
    table: HashTable<Candidate>,
    /// How many of the table's keys are pinned.
    pinned: usize,
    /// The weight of uncounted requests to let pass before the next sample.
    skip: u64,
    /// What a request weighs at least; a large one weighs its bytes.
    request_weight: u64,
    samples: u64,
    newcomer_credit: u64,
    sketch: Box<[u16; SKETCH_SLOTS]>,
    random: fastrand::Rng,
}

impl Candidates {
    pub fn new(request_weight: u64, seed: u64) -> Self {
        Self {
            filter: Filter([0; FILTER_WORDS]),
            // Kept sparse, so that a miss rarely reads more than one group of control bytes.
            table: HashTable::with_capacity(2 * (CAPACITY + MAX_PINNED)),
            pinned: 0,
            skip: 0,
            request_weight,
            samples: 0,
            newcomer_credit: 0,
            sketch: Box::new([0; SKETCH_SLOTS]),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn set_request_weight(&mut self, request_weight: u64) {
        self.request_weight = request_weight;
        self.skip = 0;
    }

    #[inline]
    pub fn record(&mut self, id: KeyId, db: u16, key: &[u8], write: bool, bytes: u64) {
        if self.filter.may_hold(id)
            && let Some(known) = self.table.find_mut(id.0, |known| known.counts.id == id)
        {
            known.counts.add(write, bytes);
        } else if let Some(left) = self.skip.checked_sub(bytes.max(self.request_weight)) {
            self.skip = left;
        } else {
            self.sample(id, db, key, write, bytes);
        }
    }

    /// Counts reads that were served elsewhere.
    pub fn record_reads(&mut self, id: KeyId, db: u16, key: &[u8], reads: Tally) {
        if self.table.find(id.0, |known| known.counts.id == id).is_none() {
            self.keep_at_most(CAPACITY - 1);
            self.insert(Counts::new(id, KeyName::new(db, key)), false);
        }
        let known = self.table.find_mut(id.0, |known| known.counts.id == id);
        let [tally, _] = &mut known.expect("it has been inserted").counts.tallies;
        (tally.requests, tally.bytes) =
            (tally.requests + reads.requests, tally.bytes + reads.bytes);
    }

    #[cold]
    fn sample(&mut self, id: KeyId, db: u16, key: &[u8], write: bool, bytes: u64) {
        // A random gap, because a fixed one could stay in step with a client's loop.
        let stride = MAX_STRIDE.min(1 + self.samples / SAMPLES_PER_STRIDE);
        self.skip = self.random.u64(..(2 * stride - 1) * self.request_weight);
        self.samples += 1;

        let fingerprint = (id.0 >> 32) as u16;
        let slot = &mut self.sketch[(id.0 >> 16) as usize % SKETCH_SLOTS];
        let seen_lately = std::mem::replace(slot, fingerprint) == fingerprint;
        // A large value can be hot with requests so far apart that the sketch forgets each.
        let large = bytes >= MAX_STRIDE * self.request_weight;
        if seen_lately || large || self.picked() < KEPT {
            let mut counts = Counts::new(id, KeyName::new(db, key));
            counts.add(write, bytes);
            self.keep_at_most(CAPACITY - 1);
            self.insert(counts, false);
        }
    }

    /// Counts `keys` from now on, in place of those pinned before, however few requests they get.
    ///
    /// Copies spread a hot key's reads over all cores. Its share on each may be too small to win
    /// a place, and the key would seem to cool.
    pub fn pin<'a>(&mut self, keys: impl Iterator<Item = (KeyId, &'a KeyName)>) {
        self.table.iter_mut().for_each(|known| known.pinned = false);
        self.pinned = 0;
        let mut missing = Vec::new();
        for (id, name) in keys.take(MAX_PINNED) {
            if let Some(known) = self.table.find_mut(id.0, |known| known.counts.id == id) {
                known.pinned = true;
                self.pinned += 1;
            } else {
                missing.push(Counts::new(id, name.clone()));
            }
        }
        self.keep_at_most(CAPACITY);
        missing.into_iter().for_each(|counts| self.insert(counts, true));
    }

    fn picked(&self) -> usize {
        self.table.len() - self.pinned
    }

    fn insert(&mut self, counts: Counts, pinned: bool) {
        self.filter.add(counts.id);
        let candidate = Candidate { counts, credit: self.newcomer_credit, pinned };
        self.table.insert_unique(candidate.counts.id.0, candidate, |known| known.counts.id.0);
        self.pinned += usize::from(pinned);
    }

    /// Evicts in bulk, which spares every request the upkeep of an order.
    fn keep_at_most(&mut self, limit: usize) {
        let picked = self.picked();
        if picked <= limit {
            return;
        }
        let weight = self.request_weight;
        let rank = |known: &Candidate| (known.pinned, known.standing(weight), known.counts.id);
        let mut ranks: Vec<_> = self.table.iter().map(rank).collect();
        let best_evicted = *ranks.select_nth_unstable(picked - KEPT - 1).1;
        self.table.retain(|known| rank(known) > best_evicted);
        self.newcomer_credit = best_evicted.1;
        self.refill_filter();
    }

    fn refill_filter(&mut self) {
        self.filter.0.fill(0);
        self.table.iter().for_each(|known| self.filter.add(known.counts.id));
    }

    /// Returns the period's counts and begins the next. Keys that had no request leave.
    pub fn end_period(&mut self) -> Vec<Counts> {
        let mut counted = Vec::with_capacity(self.table.len());
        self.table.retain(|known| {
            let active = known.counts.tallies.iter().any(|tally| tally.requests > 0);
            if active {
                counted.push(known.counts.clone());
            }
            known.credit = known.standing(self.request_weight) / 2;
            known.counts.tallies = Default::default();
            active || known.pinned
        });
        self.refill_filter();
        self.newcomer_credit /= 2;
        self.samples = 0;
        self.skip = 0;
        counted
    }
}
