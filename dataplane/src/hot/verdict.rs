//! When a key turns hot, when it cools, and when copies of it would not pay.

use std::time::{Duration, Instant};

use hashbrown::HashTable;

use super::stats::{KeyId, KeyName, KeyStats};
use super::tuning::Tuning;

/// A hot key starts to cool below this share of the threshold.
pub const COOL_BELOW: f64 = 0.5;
/// How long a hot key must stay below [`COOL_BELOW`] to cool.
pub const COOL_AFTER: Duration = Duration::from_secs(1);
/// Every write makes every core fetch its copy again. Copies start where each core then reads
/// its copy this many times, and stop at half of that.
const READS_PER_COPY: f64 = 4.0;
/// So few writes a second cost nothing worth saving, however few the reads.
const HARMLESS_WRITES_PER_SEC: f64 = 20.0;

/// What the cores need to know about a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Verdict {
    pub read_hot: bool,
    pub write_hot: bool,
    /// Written too often to gain from copies.
    pub churning: bool,
}

impl Verdict {
    #[inline]
    pub fn is_hot(self) -> bool {
        self.read_hot || self.write_hot
    }
}

/// A key whose verdict differs from the default.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Judged {
    pub id: KeyId,
    pub verdict: Verdict,
    pub name: KeyName,
}

/// All such keys.
#[derive(Default)]
pub(super) struct Verdicts {
    by_id: HashTable<(KeyId, Verdict)>,
    /// Sorted by id.
    keys: Vec<Judged>,
}

impl Verdicts {
    /// The verdicts on `keys`, unless they are those of `self`.
    pub fn changed_to(&self, mut keys: Vec<Judged>) -> Option<Self> {
        keys.sort_unstable_by_key(|key| key.id);
        if keys == self.keys {
            return None;
        }
        // Sparse, because nearly every lookup misses.
        let mut by_id = HashTable::with_capacity(4 * keys.len());
        for key in &keys {
            by_id.insert_unique(key.id.0, (key.id, key.verdict), |(id, _)| id.0);
        }
        Some(Self { by_id, keys })
    }

    #[inline]
    pub fn get(&self, id: KeyId) -> Verdict {
        if self.by_id.is_empty() {
            return Verdict::default();
        }
        self.by_id.find(id.0, |entry| entry.0 == id).map_or_else(Verdict::default, |entry| entry.1)
    }

    pub fn read_hot(&self) -> impl Iterator<Item = (KeyId, &KeyName)> {
        self.keys.iter().filter(|key| key.verdict.read_hot).map(|key| (key.id, &key.name))
    }
}

/// A switch with hysteresis: on at a load of 1, off once the load has long been well below that.
#[derive(Clone, Copy, Default)]
struct Latch {
    on_until: Option<Instant>,
}

impl Latch {
    fn update(&mut self, load: f64, now: Instant) -> bool {
        let needed = if self.on_until.is_some() { COOL_BELOW } else { 1.0 };
        if load >= needed {
            self.on_until = Some(now + COOL_AFTER);
        }
        self.on_until = self.on_until.filter(|&until| now < until);
        self.on_until.is_some()
    }
}

/// What is remembered of a key from one period to the next.
#[derive(Clone, Copy, Default)]
pub(super) struct History {
    reads: Latch,
    writes: Latch,
    pub verdict: Verdict,
}

impl History {
    /// Takes in the period that ended at `now`.
    pub fn update(&mut self, key: &KeyStats, tuning: &Tuning, cores: usize, now: Instant) {
        let reads_per_copy =
            if self.verdict.churning { READS_PER_COPY } else { READS_PER_COPY / 2.0 };
        self.verdict = Verdict {
            read_hot: self.reads.update(tuning.load(key.reads), now),
            write_hot: self.writes.update(tuning.load(key.writes), now),
            churning: key.writes.requests > HARMLESS_WRITES_PER_SEC
                && key.reads.requests < key.writes.requests * cores as f64 * reads_per_copy,
        };
    }

    /// Makes the key meet the threshold afresh in the next update.
    pub fn forget_heat(&mut self) {
        self.reads = Latch::default();
        self.writes = Latch::default();
    }
}
