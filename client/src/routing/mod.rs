//! Where a call goes in a cluster, and whether it goes again.
//!
//! [`Client`](crate::Client) does all this by itself. The module is public for simulations, and
//! for clients with I/O of their own: a [`Router`] is handed tables, outcomes and the time since
//! any fixed moment, and touches nothing else.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use heatsink_wire::{Member, NodeId, Table, core_of};

const MAX_HOT_KEYS: usize = 4_096;
/// For how many milliseconds a hot key is read from the zone, before its owner is asked again.
/// They differ between clients, so that those do not return together.
const ZONE_MS: Range<u64> = 2_000..4_000;
/// For how long a zone that has failed, or has declined a key, is not tried again.
const SHUN_MS: Range<u64> = 500..1_000;
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// What one machine may count on of a span that another measures. Each clock may be 5% off.
pub fn less_drift(span: Duration) -> Duration {
    span - span / 8
}

/// One core of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    /// The node.
    pub node: NodeId,
    /// Its core.
    pub core: u16,
}

/// Where to send a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// As it is, to the core that owns its bucket.
    Owner(Target),
    /// To the client's zone, as a read that takes a copy of up to this age. Zero means current.
    Zone(Target, Duration),
    /// The table names no owner. That counts as [`Outcome::NotRun`].
    Nowhere,
}

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// With the command's reply, which may be an error.
    Answered {
        /// The reply's flag.
        hot: bool,
    },
    /// It did not run, because its bucket is served elsewhere.
    Moved {
        /// The bucket, which the client may have guessed wrong.
        bucket: u16,
        /// Where it is served.
        to: SocketAddr,
    },
    /// It was never sent, or the node says that it did not run and may later.
    NotRun,
    /// It was sent, and may have run.
    Unknown,
    /// The zone has no copy.
    Declined {
        /// Nor will it have one soon.
        lastingly: bool,
    },
}

/// What follows an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Its outcome is the call's.
    Done,
    /// Another, after this pause, if the caller has the time.
    Again(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Write,
    Read,
    /// With the hash of its key.
    Copyable(u64),
}

/// One call, through all its attempts.
#[derive(Clone, Debug)]
pub struct Trip {
    bucket: u16,
    kind: Kind,
    failures: u32,
    is_in_zone: bool,
    /// Whether an answer, without and with the hot flag, would teach the router something.
    is_news: [bool; 2],
}

impl Trip {
    fn new(bucket: u16, kind: Kind) -> Self {
        Self { bucket, kind, failures: 0, is_in_zone: false, is_news: [false; 2] }
    }

    /// A call that must not run twice.
    pub fn write(bucket: u16) -> Self {
        Self::new(bucket, Kind::Write)
    }

    /// A read that only the owner can answer.
    pub fn read(bucket: u16) -> Self {
        Self::new(bucket, Kind::Read)
    }

    /// A read that a copy of `key` can answer.
    pub fn copyable(bucket: u16, key: &[u8]) -> Self {
        Self::new(bucket, Kind::Copyable(foldhash::quality::FixedState::default().hash_one(key)))
    }

    /// How many of its attempts have failed.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Whether the call is done, with no need for [`Router::judge`].
    #[inline]
    pub fn is_routine(&self, outcome: Outcome) -> bool {
        matches!(outcome, Outcome::Answered { hot } if !self.is_news[usize::from(hot)])
    }
}

/// What is known of a key whose owner has called it hot.
#[derive(Clone, Copy, Debug)]
struct Heat {
    until: Duration,
    is_declined: bool,
}

/// One client's view of a cluster.
#[derive(Debug)]
pub struct Router {
    table: Arc<Table>,
    /// The buckets that nodes have said to be elsewhere than the table does.
    moved: BTreeMap<u16, NodeId>,
    doubts_table: bool,
    /// By the hash of the key. A collision costs a read that the zone declines.
    heat: BTreeMap<u64, Heat>,
    ticket: Option<u64>,
    zone: Option<Target>,
    shuns_zone_until: Duration,
    staleness: Duration,
    /// By bucket, when the client's last write ended. Kept only if it takes stale copies.
    written: BTreeMap<u16, Duration>,
    all_written: Option<Duration>,
    random: fastrand::Rng,
}

impl Router {
    /// A router for a client that takes zones' copies of the age `staleness`.
    pub fn new(table: Arc<Table>, staleness: Duration, seed: u64) -> Self {
        Self {
            table,
            moved: BTreeMap::new(),
            doubts_table: false,
            heat: BTreeMap::new(),
            ticket: None,
            zone: None,
            shuns_zone_until: Duration::ZERO,
            staleness,
            written: BTreeMap::new(),
            all_written: None,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// The newest table that it has been given.
    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    /// Takes a table, if that is newer or of another cluster, and says whether it did.
    pub fn adopt(&mut self, table: Arc<Table>) -> bool {
        let is_news = table.version > self.table.version || table.cluster != self.table.cluster;
        if is_news {
            self.table = table;
            self.moved.clear();
            self.choose_zone();
        }
        is_news
    }

    /// Whether an outcome since the last call suggests that there is a newer table.
    pub fn take_doubt(&mut self) -> bool {
        std::mem::take(&mut self.doubts_table)
    }

    /// Whether there is a table or a ticket to fetch.
    pub fn has_errand(&self) -> bool {
        self.doubts_table || self.dealer().is_some()
    }

    fn zones(&self) -> impl Iterator<Item = &Member> {
        self.table.nodes.iter().filter(|node| node.zone && node.up)
    }

    /// Where to ask for a ticket, if the client has met a hot key and has none. All clients ask
    /// the same node, which counts them, so that they are dealt to the zones in turn.
    pub fn dealer(&self) -> Option<Target> {
        let is_needed = self.ticket.is_none() && !self.heat.is_empty();
        self.zones().next().filter(|_| is_needed).map(|node| Target { node: node.id, core: 0 })
    }

    /// Takes the dealer's answer, which is good for as long as the client lives.
    pub fn take_ticket(&mut self, ticket: u64) {
        self.ticket = Some(ticket);
        self.choose_zone();
    }

    fn choose_zone(&mut self) {
        let zones: Vec<_> = self.zones().collect();
        let zone = self.ticket.filter(|_| !zones.is_empty()).map(|ticket| {
            let (round, node) = (ticket / zones.len() as u64, zones[ticket as usize % zones.len()]);
            Target { node: node.id, core: (round % u64::from(node.cores)) as u16 }
        });
        if std::mem::replace(&mut self.zone, zone) != zone {
            self.shuns_zone_until = Duration::ZERO;
        }
    }

    /// The core that serves `bucket`, as far as the client knows.
    #[inline]
    pub fn owner(&self, bucket: u16) -> Option<Target> {
        let node = match self.moved.get(&bucket) {
            Some(&node) => self.table.node(node),
            None => self.table.primary(bucket),
        }?;
        Some(Target { node: node.id, core: core_of(bucket, node.cores.into()) as u16 })
    }

    /// Where the call's next attempt goes.
    pub fn route(&self, trip: &mut Trip, now: Duration) -> Route {
        trip.is_in_zone = false;
        trip.is_news = match trip.kind {
            Kind::Write => [!self.staleness.is_zero(); 2],
            Kind::Read => [false; 2],
            Kind::Copyable(hash) => {
                let heat = self.heat.get(&hash);
                let live = heat.filter(|heat| now < heat.until);
                if let (Some(Heat { is_declined: false, .. }), Some(zone)) = (live, self.zone)
                    && trip.failures == 0
                    && self.shuns_zone_until <= now
                {
                    (trip.is_in_zone, trip.is_news) = (true, [false; 2]);
                    return Route::Zone(zone, self.staleness_for(trip.bucket, now));
                }
                [heat.is_some(), live.is_none()]
            }
        };
        self.owner(trip.bucket).map_or(Route::Nowhere, Route::Owner)
    }

    /// No copy may be older than the client's last write to its bucket. The zone measures the
    /// span by its own clock, and must not take it for a wish that writes should wait.
    fn staleness_for(&self, bucket: u16, now: Duration) -> Duration {
        if self.staleness.is_zero() {
            return Duration::ZERO;
        }
        let written = self.written.get(&bucket).copied().max(self.all_written);
        let age = written.map_or(self.staleness, |at| now.saturating_sub(at).min(self.staleness));
        less_drift(age).max(Duration::from_micros(1))
    }

    /// Notes the end of a write that may have touched any bucket.
    pub fn wrote_everywhere(&mut self, now: Duration) {
        self.all_written = self.all_written.max(Some(now));
    }

    /// Learns from the outcome of the call's last attempt, and says whether to make another.
    pub fn judge(&mut self, trip: &mut Trip, outcome: Outcome, now: Duration) -> Next {
        match (outcome, trip.kind) {
            (Outcome::Answered { .. }, _) if trip.is_in_zone => return Next::Done,
            (Outcome::Answered { hot }, Kind::Copyable(hash)) => {
                self.note_flag(hash, hot, now);
                return Next::Done;
            }
            (Outcome::Answered { .. }, Kind::Read) => return Next::Done,
            (Outcome::Answered { .. } | Outcome::Unknown, Kind::Write) => {
                if !self.staleness.is_zero() {
                    let written = self.written.entry(trip.bucket).or_default();
                    *written = now.max(*written);
                }
                self.doubts_table |= outcome == Outcome::Unknown;
                return Next::Done;
            }
            (Outcome::Declined { lastingly: true }, Kind::Copyable(hash)) => {
                let until = self.after(SHUN_MS, now);
                self.heat.entry(hash).and_modify(|heat| *heat = Heat { until, is_declined: true });
            }
            (Outcome::Declined { .. }, _) => {}
            _ if trip.is_in_zone => {
                (self.shuns_zone_until, self.doubts_table) = (self.after(SHUN_MS, now), true);
            }
            (Outcome::Moved { bucket, to }, _) => {
                // A node that has come back with an empty disk has its old self's address.
                let node = self.table.nodes.iter().rfind(|node| node.address == to);
                self.moved.extend(node.map(|node| (bucket, node.id)));
                self.doubts_table |= self.table.primary(bucket) != node;
                trip.bucket = bucket;
            }
            (Outcome::NotRun | Outcome::Unknown, _) => {
                self.moved.remove(&trip.bucket);
                self.doubts_table = true;
            }
        }
        trip.failures += 1;
        Next::Again(match trip.failures {
            1 => Duration::ZERO,
            failures => {
                let pause = Duration::from_micros(250 << failures.min(10)).min(LONGEST_PAUSE);
                pause.mul_f64(0.5 + self.random.f64() / 2.0)
            }
        })
    }

    fn note_flag(&mut self, hash: u64, hot: bool, now: Duration) {
        if !hot {
            self.heat.remove(&hash);
        } else if self.heat.get(&hash).is_none_or(|heat| heat.until <= now) {
            let until = self.after(ZONE_MS, now);
            self.heat.insert(hash, Heat { until, is_declined: false });
            if self.heat.len() > MAX_HOT_KEYS {
                // Any key may go. One that is busy is back with its next read.
                let mut keys = self.heat.range(self.random.u64(..)..).chain(&self.heat);
                let (&any, _) = keys.next().expect("there are keys");
                self.heat.remove(&any);
            }
        }
    }

    fn after(&mut self, millis: Range<u64>, now: Duration) -> Duration {
        now + Duration::from_millis(self.random.u64(millis))
    }
}
