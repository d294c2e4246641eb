//! True time, the clocks that drift from it, and the messages that are on their way.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use slab::Slab;

use super::world::Event;

/// True time, which no simulated process can read.
pub type Micros = u64;
pub const MS: Micros = 1_000;
pub const SECOND: Micros = 1_000 * MS;

/// A machine: one of the hosts, [`ETCD`] or [`CLIENTS`].
pub type Place = usize;
pub const HOSTS: usize = 6;
pub const ETCD: Place = HOSTS;
pub const CLIENTS: Place = HOSTS + 1;
pub const PLACES: usize = HOSTS + 2;
/// Messages between two places keep their order only within one of these.
const CONNECTIONS: usize = 8;

/// A machine's own clock, which is less than 5% fast or slow.
#[derive(Clone, Copy)]
pub struct Clock {
    offset_nanos: u64,
    nanos_per_micro: u64,
}

impl Clock {
    pub fn new(random: &mut Rng) -> Self {
        let nanos_per_micro = [951, 1000, 1049][random.usize(..3)];
        Self { offset_nanos: random.u64(1 << 30..1 << 40), nanos_per_micro }
    }

    pub fn read(self, now: Micros) -> Duration {
        Duration::from_nanos(self.offset_nanos + now * self.nanos_per_micro)
    }

    /// When it shows `time`.
    pub fn reaches(self, time: Duration) -> Micros {
        (time.as_nanos() as u64).saturating_sub(self.offset_nanos).div_ceil(self.nanos_per_micro)
    }
}

/// One direction between two places.
#[derive(Clone, Copy, Default)]
struct Path {
    cut_until: Micros,
    /// What is sent meanwhile arrives afterwards, as TCP would have it, and is not lost.
    retransmits: bool,
    last_arrival: [Micros; CONNECTIONS],
}

pub struct Network {
    pub now: Micros,
    pub random: Rng,
    pub lossy_until: Micros,
    pub slow_until: Micros,
    paths: [[Path; PLACES]; PLACES],
    /// Each is a time, then a serial number, then a key of `events`.
    queue: BinaryHeap<Reverse<u128>>,
    events: Slab<Event>,
    pub scheduled: u32,
}

impl Network {
    pub fn new(seed: u64) -> Self {
        Self {
            now: 0,
            random: Rng::with_seed(seed),
            lossy_until: 0,
            slow_until: 0,
            paths: Default::default(),
            queue: BinaryHeap::new(),
            events: Slab::new(),
            scheduled: 0,
        }
    }

    pub fn percent(&mut self, chance: u8) -> bool {
        self.random.u8(..100) < chance
    }

    pub fn loses(&mut self) -> bool {
        self.now < self.lossy_until && self.percent(8)
    }

    /// A time that is some span from now.
    pub fn within(&mut self, span: Range<Micros>) -> Micros {
        self.now + self.random.u64(span)
    }

    pub fn at(&mut self, time: Micros, event: Event) {
        self.scheduled += 1;
        let (time, key) = (time.max(self.now) as u128, self.events.insert(event) as u128);
        self.queue.push(Reverse(time << 64 | (self.scheduled as u128) << 32 | key));
    }

    pub fn after(&mut self, span: Range<Micros>, event: Event) {
        let time = self.within(span);
        self.at(time, event);
    }

    /// Moves time on to the next event.
    pub fn advance(&mut self) -> Event {
        let Reverse(entry) = self.queue.pop().expect("inspections never end");
        self.now = (entry >> 64) as Micros;
        self.events.remove(entry as u32 as usize)
    }

    /// Sends on a connection of its own.
    pub fn send(&mut self, from: Place, to: Place, event: Event) {
        if let Some(arrival) = self.arrival(from, to) {
            self.at(arrival, event);
        }
    }

    pub fn send_in_order(&mut self, from: Place, to: Place, connection: u64, event: Event) {
        if let Some(arrival) = self.arrival(from, to) {
            let last = &mut self.paths[from][to].last_arrival[connection as usize % CONNECTIONS];
            *last = arrival.max(*last);
            let arrival = *last;
            self.at(arrival, event);
        }
    }

    fn arrival(&mut self, from: Place, to: Place) -> Option<Micros> {
        let Path { cut_until, retransmits, .. } = self.paths[from][to];
        if (self.now < cut_until && !retransmits) || self.loses() {
            return None;
        }
        let longest = match self.now < self.slow_until {
            true => [5 * MS, 50 * MS, 300 * MS][self.random.usize(..3)],
            false => MS,
        };
        Some(self.now.max(cut_until) + self.random.u64(50..longest))
    }

    /// Cuts one direction.
    pub fn cut(&mut self, from: Place, to: Place, until: Micros) {
        if from != to {
            let path = &mut self.paths[from][to];
            (path.cut_until, path.retransmits) = (until.max(path.cut_until), self.random.bool());
        }
    }

    pub fn part(&mut self, one: Place, other: Place, until: Micros) {
        self.cut(one, other, until);
        self.cut(other, one, until);
    }

    pub fn connects(&self, one: Place, other: Place) -> bool {
        !self.is_cut(one, other) && !self.is_cut(other, one)
    }

    pub fn is_cut(&self, from: Place, to: Place) -> bool {
        self.now < self.paths[from][to].cut_until
    }
}
