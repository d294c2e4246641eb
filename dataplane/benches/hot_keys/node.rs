//! The server's counters and merger on a simulated clock. The unit tests use it too.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::hot::{Counter, Event, Hub, KeyStats, Merger, Order};

/// How far the clock moves at a time.
pub const STEP: Duration = Duration::from_millis(1);

/// A simulated key is a number.
pub type KeyNumber = u64;

/// Stands in for the engine's hash, whose seed differs from run to run.
pub fn hash(key: KeyNumber) -> u64 {
    fastrand::Rng::with_seed(key.wrapping_mul(0x2545_f491_4f6c_dd1d)).u64(..)
}

pub fn number(stats: &KeyStats) -> KeyNumber {
    KeyNumber::from_be_bytes(*stats.name.head.first_chunk().expect("a key begins with its number"))
}

pub struct Node {
    pub hub: Arc<Hub>,
    pub counters: Vec<Counter>,
    /// A core that does not get to tick.
    pub stalled: Option<usize>,
    /// Each with the time since the start.
    pub events: Vec<(Duration, Event)>,
    pub elapsed: Duration,
    origin: Instant,
    merger: Merger,
    merger_due: Instant,
}

impl Node {
    pub fn new(cores: usize) -> Self {
        let origin = Instant::now();
        let hub = Arc::new(Hub::starting_at(cores, origin));
        Self {
            counters: (0..cores).map(|core| Counter::new(Arc::clone(&hub), core, origin)).collect(),
            stalled: None,
            events: Vec::new(),
            elapsed: Duration::ZERO,
            origin,
            merger: Merger::new(Arc::clone(&hub)),
            merger_due: origin,
            hub,
        }
    }

    /// A read on the core that owns the key.
    pub fn read(&mut self, key: KeyNumber, bytes: usize) {
        self.request(key as usize % self.counters.len(), key, false, bytes);
    }

    pub fn request(&mut self, core: usize, key: KeyNumber, write: bool, bytes: usize) {
        self.counters[core].record(hash(key), 0, &key.to_be_bytes(), write, bytes);
    }

    /// Moves the clock by one [`STEP`]. The merger runs only at the times it asked for.
    pub fn step(&mut self) {
        self.elapsed += STEP;
        let now = self.origin + self.elapsed;
        for (core, counter) in self.counters.iter_mut().enumerate() {
            if self.stalled != Some(core) {
                assert!(counter.tick(now) > now);
            }
        }
        if now >= self.merger_due {
            let on_event = |event| self.events.push((self.elapsed, event));
            self.merger_due = self.merger.tick(now, on_event);
            assert!(self.merger_due > now);
        }
    }

    /// Lets `traffic` send each step's requests for `span`.
    pub fn run(&mut self, span: Duration, mut traffic: impl FnMut(&mut Self)) {
        let end = self.elapsed + span;
        while self.elapsed < end {
            traffic(self);
            self.step();
        }
    }

    pub fn listed(&self) -> Vec<KeyStats> {
        self.hub.busiest(Order::Requests, usize::MAX)
    }

    /// When `key` turned hot or cooled, in order.
    pub fn changes(&self, key: KeyNumber) -> Vec<Duration> {
        let of_key = self.events.iter().filter(|(_, event)| number(&event.0) == key);
        of_key.map(|(at, _)| *at).collect()
    }
}
