//! One owner and its zones, with a clock and a network that the test moves.

use std::time::Duration;

use heatsink_wire::NodeId;

use super::*;

const KEY: u8 = 0;
const STRICT: Duration = Duration::ZERO;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A read: when it began, how stale it may be, and the newest write acknowledged by then.
type Reader = (Duration, Duration, u64);

enum Message {
    Ask(u64, Ask),
    Answer(u64, Grant, Option<u64>),
    Recall(u64),
    Recalled(u64),
}

/// The key's value is the number of its last write, which is also that write's log record.
struct World {
    now: Duration,
    lender: Lender<u8, ()>,
    keepers: Vec<Keeper<u8, u64, Reader>>,
    network: Vec<(usize, Message)>,
    value: u64,
    /// When each write was acknowledged.
    acknowledged: Vec<Duration>,
    hits: u64,
    declined: u64,
    values_sent: u64,
    reported: u64,
}

impl World {
    fn new(zones: usize) -> Self {
        Self {
            now: ms(1000),
            lender: Lender::new(0),
            keepers: (0..zones).map(|_| Keeper::new(1000)).collect(),
            network: Vec::new(),
            value: 0,
            acknowledged: Vec::new(),
            hits: 0,
            declined: 0,
            values_sent: 0,
            reported: 0,
        }
    }

    fn committed(&self) -> u64 {
        self.acknowledged.len() as u64
    }

    fn check(&mut self, (began, staleness, newest): Reader, value: u64) {
        self.hits += 1;
        assert!(value <= self.committed(), "write {value} was seen early");
        if value < newest {
            let age = began - self.acknowledged[value as usize];
            assert!(age < staleness, "write {value} was read {age:?} after the next");
        }
    }

    fn read(&mut self, zone: usize, staleness: Duration) {
        let reader = (self.now, staleness, self.committed());
        match self.keepers[zone].read(&KEY, staleness, self.now, || reader) {
            Read::Hit(held) => {
                held.validity.count(Reads { count: 1, bytes: 1 }, staleness.is_zero());
                let value = held.value;
                self.check(reader, value);
            }
            Read::Waits => {}
            Read::Declined(_) => self.declined += 1,
        }
        self.act();
    }

    fn write_unannounced(&mut self) {
        self.value += 1;
        self.lender.written(&KEY, self.value, self.now);
        self.act();
    }

    fn write(&mut self) {
        self.lender.hold(&KEY, (), self.now);
        self.act();
    }

    fn act(&mut self) {
        while let Some(action) = self.lender.next_action() {
            match action {
                LenderAction::Recall { zone, number, .. } => {
                    self.network.push((zone.0 as usize, Message::Recall(number)));
                }
                LenderAction::Resume(()) => self.write_unannounced(),
                LenderAction::Leased(..) | LenderAction::Forget(_) => {}
            }
        }
        self.acknowledged.resize(self.value.min(self.lender.ceiling()) as usize, self.now);
        for (zone, keeper) in self.keepers.iter_mut().enumerate() {
            while let Some(action) = keeper.next_action() {
                match action {
                    KeeperAction::Fetch { number, ask, .. } => {
                        self.network.push((zone, Message::Ask(number, ask)));
                    }
                    KeeperAction::Decline(..) => self.declined += 1,
                }
            }
        }
    }

    /// Returns false for an answer that has to wait for the watermark.
    fn deliver(&mut self, index: usize) -> bool {
        if matches!(self.network[index].1, Message::Answer(.., Some(it)) if it > self.committed()) {
            return false;
        }
        let ((zone, message), now) = (self.network.remove(index), self.now);
        let id = NodeId(zone as u32);
        match message {
            Message::Ask(number, ask) => {
                let terms = Terms { epoch: 1, is_busy: true };
                let grant = self.lender.lend(&KEY, id, &ask, terms, now, || true).unwrap();
                let value = (ask.held != Some(grant.version)).then_some(self.value);
                self.values_sent += u64::from(value.is_some());
                self.reported += ask.reads.count;
                self.network.push((zone, Message::Answer(number, grant, value)));
            }
            Message::Answer(number, grant, value) => {
                let value = value.map(|value| (value, 8));
                if let Some((held, readers)) =
                    self.keepers[zone].answered(number, grant, value, None, now)
                {
                    held.validity.count(Reads { count: readers.len() as u64, bytes: 0 }, false);
                    let value = held.value;
                    readers.into_iter().for_each(|reader| self.check(reader, value));
                }
            }
            Message::Recall(number) => {
                self.keepers[zone].recall(&KEY);
                self.network.push((zone, Message::Recalled(number)));
            }
            Message::Recalled(number) => self.lender.recalled(number, id, now),
        }
        self.act();
        true
    }

    fn settle(&mut self) {
        while (0..self.network.len()).any(|index| self.deliver(index)) {}
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.lender.tick(self.now);
        self.keepers.iter_mut().for_each(|keeper| keeper.tick(self.now));
        self.act();
    }

    /// Each zone is read once a millisecond, over a network that loses nothing.
    fn run(&mut self, millis: u64, staleness: Duration, mut also: impl FnMut(&mut Self, u64)) {
        for step in 0..millis {
            (0..self.keepers.len()).for_each(|zone| self.read(zone, staleness));
            also(self, step);
            self.settle();
            self.pass(ms(1));
        }
    }
}

#[test]
fn no_read_is_staler_than_it_allows_whatever_the_network_does() {
    let (mut hits, mut writes) = (0, 0);
    for seed in 0..200 {
        let (mut world, mut random) = (World::new(3), fastrand::Rng::with_seed(seed));
        for _ in 0..1500 {
            let message = random.choice(0..world.network.len());
            match (random.u8(..100), message) {
                (0..30, _) => world.read(random.usize(..3), STRICT),
                (30..40, _) => world.read(random.usize(..3), ms(random.u64(1..100))),
                (40, _) => world.write(),
                (41, _) => world.write_unannounced(),
                (42, Some(lost)) => drop(world.network.remove(lost)),
                (43..55, _) => world.pass(ms(random.u64(..30))),
                (_, Some(any)) => _ = world.deliver(any),
                _ => {}
            }
        }
        world.pass(TERM);
        assert_eq!(world.committed(), world.value, "seed {seed}: a write waits for ever");
        (hits, writes) = (hits + world.hits, writes + world.value);
    }
    assert!(hits > 40_000 && writes > 4_000, "{hits} hits, {writes} writes");
}

#[test]
fn each_zone_gets_the_value_once_and_reports_its_reads() {
    let mut world = World::new(4);
    world.run(2000, STRICT, |_, _| {});
    assert_eq!((world.hits, world.declined, world.values_sent), (8000, 0, 4));
    world.pass(TERM);
    world.settle();
    assert_eq!(world.reported, 8000);
    world.pass(ms(5000));
    assert!(world.keepers.iter().all(|keeper| keeper.usage() == (0, 0)));
    assert_eq!((world.lender.deadline(), world.keepers[0].deadline()), (None, None));
}

#[test]
fn a_write_waits_out_a_silent_zone_and_no_stale_reader() {
    let mut world = World::new(1);
    world.run(10, ms(100), |_, _| {});
    world.write();
    assert_eq!((world.committed(), world.network.len()), (1, 0));
    world.run(1, STRICT, |_, _| {});
    world.write();
    world.pass(TERM - ms(2));
    assert_eq!(world.value, 1);
    world.pass(ms(1));
    assert_eq!(world.committed(), 2);
}

#[test]
fn a_key_that_is_written_too_often_gets_no_lease() {
    for (gap, is_served) in [(20, true), (2, false)] {
        let mut world = World::new(2);
        world.run(5000, STRICT, |world, step| {
            (step % gap == 0).then(|| world.write()).map_or((), drop)
        });
        assert_eq!(world.declined == 0, is_served);
        assert_eq!(world.hits > 500, is_served, "{} hits", world.hits);
    }
}

#[test]
fn a_copy_ends_before_its_key_and_takes_only_the_room_there_is() {
    let (mut keeper, now) = (Keeper::<u8, (), ()>::new(100), ms(1000));
    let grant = Grant { version: 1, lease: Lease::Granted };
    let mut fetch = |key, bytes, now| {
        assert!(matches!(keeper.read(&key, STRICT, now, || ()), Read::Waits));
        let number = std::iter::from_fn(|| keeper.next_action()).find_map(|action| match action {
            KeeperAction::Fetch { number, .. } => Some(number),
            KeeperAction::Decline(..) => None,
        });
        let copy = keeper.answered(number.unwrap(), grant, Some(((), bytes)), Some(ms(160)), now);
        copy.map(|(held, _)| held.validity.clone())
    };
    let first = fetch(1, 60, now).unwrap();
    assert!(first.covers(now + ms(139), STRICT) && !first.covers(now + ms(140), ms(9999)));
    assert!(fetch(2, 60, now).is_none(), "the first is in use");
    assert!(fetch(3, 60, now + ms(100)).is_some() && first.has_ended(now));
}

#[test]
fn a_lease_ends_on_a_slow_zone_before_it_does_on_a_fast_owner() {
    let mut world = World::new(1);
    world.read(0, STRICT);
    world.settle();
    let on_zone = world.now + TERM.mul_f64(0.95 / 1.05);
    assert!(matches!(world.keepers[0].read(&KEY, STRICT, on_zone, Reader::default), Read::Waits));
}
