//! Applications, each with the real [`Router`] and any number of calls under way.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use heatsink_client::routing::{Next, Outcome, Route, Router, Trip};

use super::history::{CallId, Key, Version};
use super::host::{KEYS_PER_BUCKET, MAX_BUCKETS};
use super::network::{CLIENTS, Clock, HOSTS, MS, Micros, Network, SECOND};
use super::serve::{Command, HOT_KEY, Origin, Request, Response, bucket_of};
use super::shard::{Address, Input};
use super::world::{Event, World};
use crate::cluster::Table;

/// Each client's `max_staleness`.
const STALENESS: [Micros; 5] = [0, 0, 0, 0, 300 * MS];
const TIMEOUT: Micros = 3 * SECOND;
const MAX_ATTEMPTS: u32 = 4;

struct Client {
    router: Router,
    clock: Clock,
    /// How often it gets a table when it wants one, in percent.
    luck: u8,
    /// By key, its last acknowledged write.
    own: [Version; MAX_BUCKETS * KEYS_PER_BUCKET],
}

struct Call {
    client: usize,
    key: Key,
    command: Command,
    trip: Trip,
    began: Micros,
    is_in_zone: bool,
    /// No attempt is under way.
    is_resting: bool,
}

pub struct Clients {
    all: Vec<Client>,
    calls: BTreeMap<CallId, Call>,
    /// By key, when the last write began that has been acknowledged.
    pub served_from: [Micros; MAX_BUCKETS * KEYS_PER_BUCKET],
}

impl Clients {
    pub fn new(table: &Arc<Table>, network: &mut Network) -> Self {
        let client = |(index, &staleness)| {
            let (staleness, random) = (Duration::from_micros(staleness), &mut network.random);
            let mut router = Router::new(table.clone(), staleness, random.u64(..));
            router.take_ticket(random.u64(..HOSTS as u64));
            let luck = if index == 1 { 2 } else { 100 };
            Client { router, clock: Clock::new(random), luck, own: Default::default() }
        };
        let all = STALENESS.iter().enumerate().map(client).collect();
        Self { all, calls: BTreeMap::new(), served_from: Default::default() }
    }
}

impl World {
    /// Races show just after a change of primary, between clients that know of it and others.
    pub fn rush(&mut self) {
        (0..STALENESS.len()).for_each(|client| self.fetch_table(client));
        for longest in [10 * MS, 40 * MS, 400 * MS].repeat(5) {
            self.network.after(0..longest, Event::Extra);
        }
    }

    pub fn call_at_random(&mut self, hot_percent: u8, write_percent: u8) {
        if self.network.now >= self.quiet_from {
            return;
        }
        let (keys, random) = (self.shape.keys(), &mut self.network.random);
        let key = if random.u8(..100) < hot_percent { HOT_KEY } else { random.u8(..keys) };
        let command = match random.u8(..100) {
            roll if roll < write_percent => Command::Write { is_announced: random.bool() },
            95.. => Command::Load,
            _ => Command::Read,
        };
        let client = random.usize(..STALENESS.len());
        let call = self.begin(client, key, command);
        self.attempt(call);
    }

    /// Writes a key, to see whether it is served.
    pub fn probe(&mut self, key: Key) {
        let call = self.begin(0, key, Command::Write { is_announced: true });
        self.attempt(call);
    }

    fn begin(&mut self, client: usize, key: Key, command: Command) -> CallId {
        let (began, bucket) = (self.network.now, bucket_of(key));
        let (trip, staleness) = match command {
            Command::Read => (Trip::copyable(bucket, &[key]), STALENESS[client]),
            Command::Load => (Trip::read(bucket), 0),
            _ => (Trip::write(bucket), 0),
        };
        let own = self.clients.all[client].own[usize::from(key)];
        let id = self.history.begin(key, began.saturating_sub(staleness), own);
        let call = Call { client, key, command, trip, began, is_in_zone: false, is_resting: true };
        self.clients.calls.insert(id, call);
        id
    }

    pub fn attempt(&mut self, id: CallId) {
        let Some(call) = self.clients.calls.get_mut(&id) else { return };
        let Client { router, clock, .. } = &self.clients.all[call.client];
        let route = router.route(&mut call.trip, clock.read(self.network.now));
        (call.is_in_zone, call.is_resting) = (matches!(route, Route::Zone(..)), false);
        let (target, command) = match route {
            Route::Owner(target) => (target, call.command.clone()),
            Route::Zone(target, staleness) => (target, Command::ZoneRead(staleness)),
            Route::Nowhere => return self.conclude(id, Response::Failed(Outcome::NotRun)),
        };
        let to = Address::find(router.table(), target.node, target.core).expect("it is listed");
        let request = Request { from: Origin::Client(id), key: call.key, command };
        self.network.send(CLIENTS, to.host, Event::Core(to, Input::Request(request)));
    }

    /// Takes the outcome of a call's attempt.
    pub fn conclude(&mut self, id: CallId, response: Response) {
        let Some(mut call) = self.clients.calls.remove(&id) else { return };
        let (now, key, writes) = (self.network.now, call.key, call.command.writes());
        let outcome = match response {
            Response::Failed(Outcome::Unknown) if planted!(RepeatsWrite) => Outcome::NotRun,
            Response::Failed(outcome) => outcome,
            _ => Outcome::Answered { hot: key == HOT_KEY },
        };
        let Client { router, clock, own, .. } = &mut self.clients.all[call.client];
        let next = match call.trip.is_routine(outcome) {
            true => Next::Done,
            false => router.judge(&mut call.trip, outcome, clock.read(now)),
        };
        let (client, doubts) = (call.client, router.take_doubt());
        match (response, next) {
            (_, Next::Again(pause)) if call.trip.failures() < MAX_ATTEMPTS => {
                self.clients.calls.insert(id, Call { is_resting: true, ..call });
                self.network.at(now + pause.as_micros() as Micros, Event::Attempt(id));
            }
            (Response::Value(version), _) => {
                self.history.answer(id, version, now);
                if writes {
                    own[usize::from(key)] = version;
                    self.clients.served_from[usize::from(key)] = call.began;
                    self.counts.writes += 1;
                    self.counts.loads += u64::from(matches!(call.command, Command::Fill(_)));
                }
                self.counts.zone_reads += u64::from(call.is_in_zone);
                self.audit_copies(bucket_of(key));
            }
            (Response::Leased(version, token), _) => {
                self.history.answer(id, version, now);
                let fill = self.begin(client, key, Command::Fill(token));
                self.history.require(fill, version);
                self.network.after(0..SECOND, Event::Attempt(fill));
            }
            (Response::Failed(Outcome::Unknown), _) => self.counts.unknown += u64::from(writes),
            _ if planted!(RepeatsWrite) => {}
            _ => self.history.deny(id),
        }
        if doubts {
            self.fetch_table(client);
        }
    }

    fn fetch_table(&mut self, client: usize) {
        let (it, host) = (&mut self.clients.all[client], self.network.random.usize(..HOSTS));
        let is_awake = |host: &usize| {
            let process = self.hosts[*host].process.as_ref();
            process.is_some_and(|it| it.paused_until <= self.network.now)
                && self.network.connects(CLIENTS, *host)
        };
        let host = (host..HOSTS).chain(0..host).find(is_awake);
        if let Some(process) = host.and_then(|host| self.hosts[host].process.as_ref())
            && (it.router.table().buckets.is_empty() || self.network.percent(it.luck))
        {
            it.router.adopt(process.agent.table.clone());
        }
    }

    /// Ends the calls that have had their time, and lets one client poll for a table.
    pub fn tend_clients(&mut self) {
        let is_late = |it: &Call| !it.is_resting && it.began + TIMEOUT <= self.network.now;
        let late: Vec<_> =
            self.clients.calls.iter().filter(|it| is_late(it.1)).map(|it| *it.0).collect();
        for id in late {
            let writes = self.clients.calls[&id].command.writes();
            self.conclude(id, Response::Failed(Outcome::Unknown));
            // A read is not tried again, since its late reply would pass for that of the new attempt.
            if !writes {
                self.clients.calls.remove(&id);
            }
        }
        let client = self.network.random.usize(..STALENESS.len());
        self.fetch_table(client);
    }
}
