//! One run: a cluster, its clients, some seconds of faults, and then the time to heal.

use std::sync::Arc;

use heatsink_client::routing::Outcome;

use super::audit::describe;
use super::clients::Clients;
use super::etcd::{Etcd, ProcessId, Query, Signal};
use super::faults::{Blow, Victim};
use super::history::{CallId, History, Version, Violation};
use super::host::{Context, Host, KEYS_PER_BUCKET};
use super::network::{ETCD, HOSTS, MS, Micros, Network, Place, SECOND};
use super::scenarios::{Cue, Scenario, Shape};
use super::serve::{Request, Response, bucket_of};
use super::shard::{Address, Input};
use crate::cluster::Table;
use crate::cluster::replica::Bucket;

const FAULTS_FROM: Micros = SECOND / 2;

#[derive(Debug)]
pub enum Event {
    Core(Address, Input),
    Agent(ProcessId, Signal),
    Etcd(ProcessId, u64, Query),
    Start(Place),
    Wake(Place),
    /// Some client begins a call, and the steady flow of them goes on.
    Arrival,
    /// The hot key has a new primary.
    Rush,
    /// One call of the rush that follows.
    Extra,
    Attempt(CallId),
    Response(CallId, Response),
    /// The next blow of the scenario's plot.
    Plot,
    Fault(Victim),
    Inspection,
}

/// What has happened, to show that a run has tested something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub events: u64,
    pub faults: u64,
    pub disk_mishaps: u64,
    pub new_primaries: u64,
    pub admissions: u64,
    pub writes: u64,
    pub unknown: u64,
    pub loads: u64,
    pub zone_reads: u64,
}

pub struct World {
    pub scenario: &'static Scenario,
    pub shape: Shape,
    pub network: Network,
    pub etcd: Etcd,
    pub hosts: Vec<Host>,
    pub clients: Clients,
    pub history: History,
    pub counts: Counts,
    /// Every fault has ended by then.
    pub calm_from: Micros,
    /// When the cluster was first whole again. After that, only probes are sent.
    pub quiet_from: Micros,
    pub has_harmed_disk: bool,
    /// Whether invariants are checked, besides what clients see and what disks hold in the end.
    pub is_audited: bool,
    pub is_traced: bool,
    plot: &'static [(Cue, Blow)],
}

impl World {
    pub fn new(scenario: &'static Scenario, seed: u64) -> Self {
        let mut network = Network::new(seed);
        let shape = scenario.shape(&mut network.random);
        let etcd = Etcd::new(Table::new(1, shape.replicas, shape.min_in_sync), shape.node_timeout);
        let mut world = Self {
            scenario,
            hosts: (0..HOSTS).map(|_| Host::new(&mut network)).collect(),
            clients: Clients::new(&etcd.table, &mut network),
            history: History::new(shape.keys().into()),
            counts: Counts::default(),
            calm_from: FAULTS_FROM + shape.span,
            quiet_from: Micros::MAX,
            has_harmed_disk: false,
            is_audited: true,
            is_traced: false,
            plot: scenario.plot,
            shape,
            network,
            etcd,
        };
        if shape.has_old_data {
            world.write_as_single_node();
        }
        (0..shape.nodes).for_each(|_| world.add_host());
        world.network.at(0, Event::Inspection);
        world.network.at(100 * MS, Event::Arrival);
        for _ in 0..shape.faults {
            let victim = [Victim::Anyone, Victim::Primary][world.network.random.usize(..2)];
            world.network.after(FAULTS_FROM..world.calm_from, Event::Fault(victim));
        }
        world.cue_plot();
        world
    }

    fn write_as_single_node(&mut self) {
        for key in 0..self.shape.keys() {
            let call = self.history.begin(key, 0, Version::default());
            let version = self.history.append(Version::default(), call);
            self.history.answer(call, version, 0);
            let bucket = &mut self.hosts[0].disk.buckets[usize::from(bucket_of(key))];
            bucket.rows[usize::from(key) % KEYS_PER_BUCKET] = version;
        }
    }

    pub fn trace(&self, text: std::fmt::Arguments<'_>) {
        if self.is_traced {
            println!("{:>9} {text}", self.network.now);
        }
    }

    pub fn run(mut self) -> Result<Counts, Violation> {
        self.trace(format_args!("{}: {:?}", self.scenario.name, self.shape));
        let mut table = self.etcd.table.clone();
        loop {
            let event = self.network.advance();
            let has_healed = matches!(event, Event::Inspection) && self.inspect();
            self.handle(event);
            if !Arc::ptr_eq(&table, &self.etcd.table) {
                let before = std::mem::replace(&mut table, self.etcd.table.clone());
                self.note_table(&before);
            }
            if let Some(violation) = self.history.violation.take() {
                return Err(violation);
            } else if has_healed {
                return Ok(Counts { events: self.network.scheduled.into(), ..self.counts });
            }
        }
    }

    fn handle(&mut self, event: Event) {
        let host = match &event {
            Event::Core(to, _) => Some((to.host, true)),
            Event::Agent(to, _) => Some((to.host, false)),
            _ => None,
        };
        if let Some((host, is_for_core)) = host
            && let Some(process) = &mut self.hosts[host].process
            && process.paused_until != 0
            && (is_for_core || !process.is_stalled)
        {
            return process.backlog.push(event);
        }
        if self.is_traced && !matches!(event, Event::Core(_, Input::Alarm)) {
            self.trace(format_args!("{event:?}"));
        }
        match event {
            Event::Core(to, input) => self.deliver(to, input),
            Event::Agent(to, signal) => self.signal(to, signal),
            Event::Etcd(from, number, query) => {
                self.etcd.serve(from, number, query, &mut self.network)
            }
            Event::Start(host) => self.start(host),
            Event::Wake(host) => self.wake(host),
            Event::Arrival => {
                self.network.after(0..2 * self.shape.gap, Event::Arrival);
                self.call_at_random(self.shape.hot_percent, self.shape.write_percent);
            }
            Event::Rush => self.rush(),
            Event::Extra => self.call_at_random(100, 30),
            Event::Attempt(call) => self.attempt(call),
            Event::Response(call, response) => self.conclude(call, response),
            Event::Plot => self.play_plot(None),
            Event::Fault(victim) => self.strike_at_random(victim),
            Event::Inspection => {}
        }
    }

    fn deliver(&mut self, to: Address, input: Input) {
        let Host { clock, disk, syncs_from, process, has_power, .. } = &mut self.hosts[to.host];
        let process = process.as_mut().filter(|it| {
            let id = it.agent.id;
            id.node == to.node && to.incarnation.is_none_or(|it| it == id.incarnation)
        });
        let found = process.and_then(|it| {
            let core = match &input {
                Input::Request(Request { key, .. }) | Input::Recall(_, key, _) => {
                    usize::from(bucket_of(*key)) % it.shards.len()
                }
                _ => to.core.into(),
            };
            Some((it.shards.get_mut(core)?, &mut it.agent))
        });
        let (network, history) = (&mut self.network, &mut self.history);
        if let Input::Frame(from, frame) = &input
            && if found.is_some() { network.loses() } else { *has_power }
        {
            // The connection is reset, or refused.
            let event = Event::Core(*from, Input::Failed(to.peer(), frame.session));
            network.send(to.host, from.host, event);
        }
        match (found, input) {
            (Some((shard, agent)), input) => {
                let (now, clock, syncs_from) = (clock.read(network.now), *clock, *syncs_from);
                let mut cx = Context { now, clock, disk, syncs_from, agent, network, history };
                if shard.take(input, &mut cx) {
                    self.audit_permits();
                }
            }
            (None, Input::Request(request)) if *has_power => {
                request.from.answer(Response::Failed(Outcome::NotRun), to.host, network);
            }
            (None, _) => {}
        }
    }

    fn signal(&mut self, to: ProcessId, signal: Signal) {
        let Host { clock, process, .. } = &mut self.hosts[to.host];
        let Some(process) = process.as_mut().filter(|it| it.agent.id == to) else { return };
        // A cut also takes the answer that was on its way.
        if matches!(signal, Signal::Swapped { .. }) && self.network.is_cut(ETCD, to.host) {
            return;
        }
        let version = process.agent.table.version;
        process.agent.take(signal, clock.read(self.network.now), &mut self.network);
        if process.agent.table.version != version {
            for shard in &process.shards {
                self.network.after(0..MS, Event::Core(shard.me, Input::Alarm));
            }
        }
        self.exit_if_done(to.host);
    }

    /// Requests may be read before or after all else that has piled up.
    fn wake(&mut self, host: Place) {
        let process = self.hosts[host].process.as_mut();
        let Some(process) = process.filter(|it| it.paused_until <= self.network.now) else {
            return;
        };
        process.paused_until = 0;
        let mut backlog = std::mem::take(&mut process.backlog);
        if self.network.random.bool() {
            backlog.sort_by_key(|it| !matches!(it, Event::Core(_, Input::Request(_))));
        }
        backlog.into_iter().for_each(|event| self.handle(event));
    }

    fn cue_plot(&mut self) {
        if let Some((Cue::After(span), _)) = self.plot.first() {
            self.network.after(span.clone(), Event::Plot);
        }
    }

    /// Strikes the plot's next blow, and those that go with it.
    fn play_plot(&mut self, newcomer: Option<Place>) {
        while let Some(((_, blow), rest)) = self.plot.split_first() {
            let victim = match (blow.victim, newcomer) {
                (Victim::Backup, Some(host)) => Victim::Host(host),
                (victim, _) => victim,
            };
            self.plot = rest;
            self.strike(&Blow { victim, ..blow.clone() });
            if !matches!(rest.first(), Some((Cue::AtOnce, _))) {
                return self.cue_plot();
            }
        }
    }

    /// Faults are most telling while a change is in etcd, and nobody knows yet.
    fn note_table(&mut self, before: &Table) {
        let table = self.etcd.table.clone();
        if self.is_traced {
            self.trace(format_args!("{}", describe(&table)));
        }
        for (bucket, (old, new)) in before.buckets.iter().zip(&table.buckets).enumerate() {
            self.audit_copies(bucket as Bucket);
            let host_of = |node| Address::find(&table, node, 0).map(|it| it.host);
            let newcomer = new.in_sync().find(|&node| old.in_sync().all(|it| it != node));
            self.counts.admissions += u64::from(newcomer.is_some());
            self.counts.new_primaries += u64::from(old.primary != new.primary);
            if bucket == 0 && newcomer.is_some() && matches!(self.plot, [(Cue::Admission, _), ..]) {
                self.play_plot(newcomer.and_then(host_of));
            } else if old != new && self.network.percent(self.shape.ambush_percent) {
                let holders: Vec<_> = old.holders().chain(new.in_sync()).collect();
                let victim = self.network.random.choice(holders).and_then(host_of);
                let victim = victim.map_or(Victim::Anyone, Victim::Host);
                let longest = [1, 2 * MS, 10 * MS][self.network.random.usize(..3)];
                self.network.after(0..longest, Event::Fault(victim));
            }
        }
    }
}
