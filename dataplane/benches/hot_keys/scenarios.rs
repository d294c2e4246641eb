//! Seeded traffic, and what detection made of it. The unit tests run these at lower rates.

use std::collections::HashMap;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, Poisson, Zipf};

use super::hot::{COOL_AFTER, COOL_BELOW, Tuning};
use super::node::{KeyNumber, Node, STEP, number};

pub const KEYS: KeyNumber = 10_000_000;
const SMALL_VALUE: usize = 64;
/// A key that no background traffic touches.
const WATCHED: KeyNumber = 1 << 60;
/// Time for the merger to look at a period that has ended.
const MERGE_DELAY: Duration = Duration::from_millis(5);

/// A node's size and its traffic.
#[derive(Clone, Copy)]
pub struct Load {
    pub cores: usize,
    pub requests_per_sec: f64,
    /// The Zipf exponent over [`KEYS`] keys, or none for a scan that never repeats a key.
    pub zipf: Option<f64>,
}

/// Requests that arrive independently of each other, as those of many clients do.
struct Traffic {
    load: Load,
    ranks: Option<Zipf<f64>>,
    scanned: KeyNumber,
    random: Xoshiro256PlusPlus,
}

impl Traffic {
    fn new(load: Load, seed: u64) -> Self {
        let ranks = load.zipf.map(|s| Zipf::new(KEYS as f64, s).expect("a valid exponent"));
        Self { load, ranks, scanned: 0, random: Xoshiro256PlusPlus::seed_from_u64(seed) }
    }

    fn arrivals(&mut self, per_sec: f64) -> u64 {
        let poisson = Poisson::new(per_sec * STEP.as_secs_f64()).expect("a positive rate");
        poisson.sample(&mut self.random) as u64
    }

    /// One step of the load, with reads of [`WATCHED`] mixed in; `seen` gets the other keys.
    /// A key that wants copies is read on any core, as in the server.
    fn step(&mut self, node: &mut Node, watched: Watched, mut seen: impl FnMut(KeyNumber)) {
        let total = self.load.requests_per_sec + watched.per_sec;
        for _ in 0..self.arrivals(total) {
            if self.random.random_bool(watched.per_sec / total) {
                node.read(WATCHED, watched.bytes);
                continue;
            }
            self.scanned += 1;
            let key = self.ranks.map_or(self.scanned, |r| r.sample(&mut self.random) as KeyNumber);
            let core = self.random.random_range(..self.load.cores);
            if node.counters[core].wants_copy(super::node::hash(key), 0, &key.to_be_bytes()) {
                node.request(core, key, false, SMALL_VALUE);
            } else {
                node.read(key, SMALL_VALUE);
            }
            seen(key);
        }
    }

    fn run(&mut self, node: &mut Node, span: Duration, watched: Watched) {
        node.run(span, |node| self.step(node, watched, drop));
    }
}

/// The traffic of the one key that a scenario is about.
#[derive(Clone, Copy, Default)]
pub struct Watched {
    pub per_sec: f64,
    pub bytes: usize,
}

impl Watched {
    /// Small reads at a multiple of the default threshold.
    pub fn at(multiple: f64) -> Self {
        Self { per_sec: multiple * Tuning::default().requests_per_sec as f64, bytes: SMALL_VALUE }
    }
}

/// Detection against exact counts. Each figure counts a key once for every period.
#[derive(Debug, Default)]
pub struct Accuracy {
    /// Keys whose exact count reached the threshold.
    pub over: u32,
    /// Those of them that were flagged hot.
    pub found: u32,
    /// Keys that were flagged hot.
    pub flagged: u32,
    /// Those of them that the same hysteresis holds hot when it is given exact counts.
    pub rightly_flagged: u32,
    /// The largest relative error in the rate of a key over the threshold.
    pub worst_rate_error: f64,
}

impl Accuracy {
    pub fn recall(&self) -> f64 {
        f64::from(self.found) / f64::from(self.over)
    }

    pub fn precision(&self) -> f64 {
        f64::from(self.rightly_flagged) / f64::from(self.flagged)
    }
}

/// Judges every period from a cold start on. No margin around the threshold is excused.
pub fn accuracy(load: Load, periods: u32) -> Accuracy {
    let Tuning { period, requests_per_sec, .. } = Tuning::default();
    let threshold = requests_per_sec as f64;
    let mut node = Node::new(load.cores);
    let mut traffic = Traffic::new(load, 1);
    let mut result = Accuracy::default();
    let mut counts = vec![0_u32; KEYS as usize + 1];
    let mut hot_until = HashMap::new();
    let mut run = |node: &mut Node, span, counts: &mut [u32]| {
        let mut count = |key| counts[key as usize] += 1;
        node.run(span, |node| traffic.step(node, Watched::default(), &mut count));
    };

    run(&mut node, MERGE_DELAY, &mut counts);
    for _ in 0..periods {
        run(&mut node, period - MERGE_DELAY, &mut counts);
        let ended = node.elapsed;
        let exact = std::mem::replace(&mut counts, vec![0; KEYS as usize + 1]);
        let exact_rate = |key: KeyNumber| f64::from(exact[key as usize]) / period.as_secs_f64();
        run(&mut node, MERGE_DELAY, &mut counts);
        let listed: HashMap<_, _> = node.listed().into_iter().map(|k| (number(&k), k)).collect();

        hot_until.retain(|&key, until| {
            if exact_rate(key) >= COOL_BELOW * threshold {
                *until = ended + COOL_AFTER;
            }
            ended < *until
        });
        // Ranks are in order of popularity, and so few keys can hold the threshold's share.
        let contenders = 2 * (load.requests_per_sec / threshold) as KeyNumber;
        for key in (1..=contenders).filter(|&key| exact_rate(key) >= threshold) {
            hot_until.insert(key, ended + COOL_AFTER);
            let stats = listed.get(&key);
            let error = (stats.map_or(0.0, |s| s.reads.requests) / exact_rate(key) - 1.0).abs();
            result.over += 1;
            result.found += u32::from(stats.is_some_and(|stats| stats.hot));
            result.worst_rate_error = result.worst_rate_error.max(error);
        }
        for (key, _) in listed.iter().filter(|(_, stats)| stats.hot) {
            result.flagged += 1;
            result.rightly_flagged += u32::from(hot_until.contains_key(key));
        }
    }
    result
}

/// The longest wait for a key to be flagged, over starts at `phases` points of the period.
/// None if it was once not flagged within two seconds.
pub fn slowest_detection(load: Load, watched: Watched, phases: u32) -> Option<Duration> {
    let period = Tuning::default().period;
    let mut slowest = Duration::ZERO;
    for phase in 0..phases {
        let mut node = Node::new(load.cores);
        let mut traffic = Traffic::new(load, phase.into());
        traffic.run(&mut node, period + period * phase / phases, Watched::default());
        let began = node.elapsed;
        while node.changes(WATCHED).is_empty() && node.elapsed < began + Duration::from_secs(2) {
            traffic.run(&mut node, STEP, watched);
        }
        slowest = slowest.max(*node.changes(WATCHED).first()? - began);
    }
    Some(slowest)
}

/// How often a key with steady traffic turned hot or cooled in `span`.
pub fn changes(load: Load, watched: Watched, span: Duration) -> usize {
    let mut node = Node::new(load.cores);
    Traffic::new(load, 2).run(&mut node, span, watched);
    node.changes(WATCHED).len()
}
