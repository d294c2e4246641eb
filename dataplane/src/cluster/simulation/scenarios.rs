//! The known ways to lose data. Each has a plot that invites it, a mix of faults that strike at
//! random besides, and a bug that would let it happen.

use std::ops::Range;

use fastrand::Rng;

use super::Bug;
use super::faults::Blow;
use super::faults::Fault::{self, *};
use super::faults::Victim::{self, Anyone, Backup, Primary};
use super::history::Key;
use super::host::{KEYS_PER_BUCKET, MAX_BUCKETS};
use super::network::{MS, Micros, SECOND};
use crate::settings::Engine;

/// When a blow of a plot falls.
pub enum Cue {
    /// This long after the one before.
    After(Range<Micros>),
    AtOnce,
    /// As etcd admits a backup, which is then the [`Backup`] that is struck.
    Admission,
}

pub struct Scenario {
    pub name: &'static str,
    pub bug: Option<Bug>,
    pub plot: &'static [(Cue, Blow)],
    pub mix: &'static [Fault],
    adjust: fn(Shape) -> Shape,
}

/// What a seed draws before it starts.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub nodes: usize,
    pub buckets: usize,
    pub replicas: u8,
    pub min_in_sync: u8,
    pub node_timeout: Micros,
    /// It only decides how nodes join: one of the memory engine strikes out its predecessor.
    pub engine: Engine,
    /// The first node brings a single node's keys.
    pub has_old_data: bool,
    /// The mean time between two calls.
    pub gap: Micros,
    pub write_percent: u8,
    pub hot_percent: u8,
    /// For how long faults strike.
    pub span: Micros,
    /// How many of them do at random times.
    pub faults: u64,
    /// Which of the mix they are drawn from, as bits. With few kinds, a seed repeats them.
    pub kinds: u32,
    /// How often one follows on a change to a bucket.
    pub ambush_percent: u8,
}

impl Shape {
    pub fn keys(&self) -> Key {
        (self.buckets * KEYS_PER_BUCKET) as Key
    }
}

impl Scenario {
    /// Half of the seeds go to the scenario without a plot.
    pub fn of(seed: u64) -> &'static Self {
        NAMED.get(seed as usize % (2 * NAMED.len())).unwrap_or(&ANYTHING)
    }

    pub fn shape(&self, random: &mut Rng) -> Shape {
        let (replicas, min_in_sync) = [(1, 1), (1, 2), (2, 2), (2, 2), (2, 3)][random.usize(..5)];
        // Only after 10 s does a node drop the buckets that have moved away.
        let seconds = if self.plot.is_empty() && random.bool() { 20 } else { 9 };
        (self.adjust)(Shape {
            nodes: usize::from(replicas) + random.usize(1..=2),
            buckets: random.usize(1..=MAX_BUCKETS),
            replicas,
            min_in_sync,
            node_timeout: random.u64(2..=3) * SECOND,
            engine: if random.u8(..4) == 0 { Engine::Memory } else { Engine::Durable },
            has_old_data: random.u8(..8) == 0,
            gap: [30 * MS, 60 * MS, 200 * MS][random.usize(..3)],
            write_percent: [10, 40, 70][random.usize(..3)],
            hot_percent: [0, 40, 80][random.usize(..3)],
            span: seconds * SECOND,
            faults: if self.plot.is_empty() { random.u64(1..2 * seconds) } else { random.u64(..3) },
            kinds: random.u32(..) & if random.bool() { random.u32(..) } else { u32::MAX },
            ambush_percent: if self.plot.is_empty() { [0, 10, 25][random.usize(..3)] } else { 2 },
        })
    }
}

const SOON: Cue = Cue::After(700 * MS..1500 * MS);
const BRIEF: Range<Micros> = 0..500 * MS;
const LONG: Range<Micros> = 4 * SECOND..8 * SECOND;

const fn blow(fault: Fault, victim: Victim, lasts: Range<Micros>) -> Blow {
    Blow { fault, victim, lasts }
}

const ANYTHING: Scenario = Scenario {
    name: "anything",
    bug: None,
    plot: &[],
    mix: &[
        Crash,
        Crash,
        PowerCut,
        LoseDisk,
        SetDiskBack,
        SlowDisk,
        Pause,
        Stall,
        Isolate,
        CutFromNodes,
        CutFromPrimary,
        CutFromEtcd,
        DeafToEtcd,
        CutOneWay,
        CutOneWay,
        EtcdOutage,
        Loss,
        Delay,
        Join,
        Drain,
        Restart,
        HandOver,
        HandOver,
        Forget,
    ],
    adjust: |shape| shape,
};

pub static NAMED: [Scenario; 9] = [
    Scenario {
        name: "a primary cannot get a backup's ejection into etcd",
        bug: Some(Bug::AcknowledgesBeforeEjection),
        plot: &[
            (SOON, blow(CutFromPrimary, Backup, LONG)),
            (Cue::AtOnce, blow(CutFromEtcd, Primary, LONG)),
        ],
        mix: &[EtcdOutage, DeafToEtcd, CutOneWay, SlowDisk, Crash],
        adjust: |shape| shape,
    },
    Scenario {
        name: "a primary does not hear that a backup was admitted",
        bug: Some(Bug::IgnoresNominee),
        plot: &[
            (SOON, blow(Restart, Backup, BRIEF)),
            (Cue::Admission, blow(CutFromEtcd, Primary, LONG)),
            (Cue::AtOnce, blow(CutFromPrimary, Backup, LONG)),
        ],
        mix: &[Join, Drain, DeafToEtcd, Delay, Crash],
        adjust: |shape| Shape { min_in_sync: shape.replicas, ..shape },
    },
    Scenario {
        name: "a primary dies while an ejected backup is up",
        bug: Some(Bug::PromotesLearner),
        plot: &[
            (SOON, blow(CutFromPrimary, Backup, LONG)),
            (Cue::After(1500 * MS..3 * SECOND), blow(Crash, Primary, LONG)),
        ],
        mix: &[Join, Stall, SlowDisk, CutOneWay, Drain],
        adjust: |shape| Shape { min_in_sync: shape.replicas, ..shape },
    },
    Scenario {
        name: "a backup returns with an empty disk as its primary dies",
        bug: Some(Bug::TrustsEmptyDisk),
        plot: &[
            (SOON, blow(LoseDisk, Backup, BRIEF)),
            (Cue::After(BRIEF), blow(Crash, Primary, LONG)),
        ],
        mix: &[PowerCut, Crash, Forget, EtcdOutage, Join],
        adjust: |shape| shape,
    },
    Scenario {
        name: "a backup returns with an older disk as its primary dies",
        bug: Some(Bug::TrustsOlderDisk),
        plot: &[
            (Cue::After(2 * SECOND..4 * SECOND), blow(SetDiskBack, Backup, BRIEF)),
            (Cue::After(BRIEF), blow(Crash, Primary, LONG)),
        ],
        mix: &[PowerCut, Crash, Isolate, HandOver, EtcdOutage],
        adjust: |shape| shape,
    },
    Scenario {
        name: "an old primary rejoins with writes that nobody else has",
        bug: Some(Bug::IgnoresEpochs),
        plot: &[(SOON, blow(Isolate, Primary, 4 * SECOND..6 * SECOND))],
        mix: &[Crash, Isolate, CutFromNodes, HandOver],
        adjust: |shape| Shape { gap: 150 * MS, write_percent: 40, ..shape },
    },
    Scenario {
        name: "a paused primary wakes after its failover",
        bug: Some(Bug::OutlivesLease),
        plot: &[(SOON, blow(Pause, Primary, LONG))],
        mix: &[Pause, Stall, Delay, CutFromEtcd, HandOver],
        adjust: |shape| Shape { gap: 40 * MS, ..shape },
    },
    Scenario {
        name: "a primary is replaced while zones hold its copies",
        bug: Some(Bug::IgnoresZoneCopies),
        plot: &[(SOON, blow(CutFromEtcd, Primary, LONG))],
        mix: &[CutOneWay, CutOneWay, Pause, Crash, HandOver, Delay, Isolate],
        adjust: |shape| Shape { gap: 20 * MS, write_percent: 10, hot_percent: 90, ..shape },
    },
    Scenario {
        name: "clients lose the replies to their writes",
        bug: Some(Bug::RepeatsWrite),
        plot: &[(SOON, blow(Loss, Anyone, LONG)), (Cue::After(LONG), blow(Crash, Primary, BRIEF))],
        mix: &[Crash, CutOneWay, CutFromNodes, SlowDisk, Restart],
        adjust: |shape| shape,
    },
];
