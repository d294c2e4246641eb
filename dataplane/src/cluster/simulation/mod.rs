//! A seeded simulation of whole clusters.
//!
//! It runs the real replica, proposals, controller, joining, lender, keeper, single-flight leases
//! and client routing. Models stand in for etcd, the network, disks, clocks and the reactor.
//!
//! `SIM_SEEDS=n` runs that many seeds, and `SIM_SEED=n` replays one with a trace.

mod audit;
mod clients;
mod etcd;
mod faults;
mod history;
mod host;
mod network;
mod scenarios;
mod serve;
mod shard;
mod world;

use std::cell::Cell;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use history::Violation;
use scenarios::{NAMED, Scenario};
use world::{Counts, World};

const SEEDS: u64 = 900;
/// A planted bug has to show within this many seeds of its scenario.
const SEEDS_PER_BUG: u64 = 300;

/// A mistake that a test can plant, with `planted!` in a machine or in the model around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    AcknowledgesBeforeEjection,
    IgnoresNominee,
    PromotesLearner,
    TrustsEmptyDisk,
    TrustsOlderDisk,
    IgnoresEpochs,
    OutlivesLease,
    IgnoresZoneCopies,
    RepeatsWrite,
}

thread_local! {
    static PLANTED: Cell<Option<Bug>> = const { Cell::new(None) };
}

pub fn is_planted(bug: Bug) -> bool {
    PLANTED.get() == Some(bug)
}

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect(name))
}

/// Runs a seed, and if it fails says how to replay it.
fn run(seed: u64, is_traced: bool) -> Result<Counts, String> {
    let scenario = Scenario::of(seed);
    let outcome = catch_unwind(|| {
        let mut world = World::new(scenario, seed);
        world.is_traced = is_traced;
        world.run().map_err(|violation| violation.to_string())
    });
    let outcome = outcome.unwrap_or_else(|_| Err("a panic".to_owned()));
    outcome.map_err(|cause| format!("SIM_SEED={seed} ({}): {cause}", scenario.name))
}

#[test]
fn every_seed_keeps_the_promises_and_heals() {
    if let Some(seed) = variable("SIM_SEED") {
        return println!("{:?}", run(seed, true).unwrap());
    }
    let (seeds, next) = (variable("SIM_SEEDS").unwrap_or(SEEDS), AtomicU64::new(0));
    let work = || {
        let taken = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        let outcomes = taken.take_while(|&seed| seed < seeds).map(|seed| run(seed, false));
        outcomes.filter_map(|it| it.inspect_err(|it| println!("{it}")).ok()).collect::<Vec<_>>()
    };
    let threads = if seeds > SEEDS { thread::available_parallelism().unwrap().get() } else { 1 };
    let passed: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let expect = |what: &str, per_hundred_seeds: u64, count: fn(&Counts) -> u64| {
        let total: u64 = passed.iter().map(count).sum();
        println!("{total:>12} {what}");
        assert!(100 * total >= per_hundred_seeds * passed.len() as u64, "too few {what}");
    };
    expect("events", 100_000, |it| it.events);
    expect("faults", 200, |it| it.faults);
    expect("disks lost or set back", 10, |it| it.disk_mishaps);
    expect("changes of primary", 100, |it| it.new_primaries);
    expect("backups admitted", 100, |it| it.admissions);
    expect("acknowledged writes", 1000, |it| it.writes);
    expect("writes of unknown outcome", 100, |it| it.unknown);
    expect("single-flight loads", 50, |it| it.loads);
    expect("reads served by zones", 1000, |it| it.zone_reads);
    assert_eq!(seeds - passed.len() as u64, 0, "the seeds above have failed");
}

#[test]
fn a_seed_runs_the_same_way_twice() {
    (7..11).for_each(|seed| assert_eq!(run(seed, false), run(seed, false)));
}

/// The invariants are not checked here: a bug has to do harm that shows in replies or in data.
#[test]
fn each_scenario_catches_its_planted_bug() {
    let mut missed = Vec::new();
    for scenario in &NAMED {
        PLANTED.set(scenario.bug);
        let caught = (0..SEEDS_PER_BUG).find_map(|seed| {
            let mut world = World::new(scenario, seed);
            world.is_audited = false;
            Some((seed, world.run().err().filter(|it| !matches!(it, Violation::Invariant(_)))?))
        });
        println!("{:?}: {caught:?}", scenario.bug);
        missed.extend(scenario.bug.filter(|_| caught.is_none()));
    }
    PLANTED.set(None);
    assert_eq!(missed, []);
}
