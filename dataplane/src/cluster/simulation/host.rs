//! A machine: its disk, and the process that may be running on it.

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use super::etcd::{Agent, POLL, ProcessId, Signal};
use super::history::{History, Version};
use super::network::{Clock, ETCD, MS, Micros, Network, Place};
use super::shard::{Address, Input, Shard};
use super::world::{Event, World};
use crate::cluster::membership::{Identity, Record};
use crate::cluster::replica::Position;
use crate::cluster::{NodeId, Refusal};
use crate::settings::Values;

pub const MAX_BUCKETS: usize = 4;
pub const KEYS_PER_BUCKET: usize = 2;

/// A copy of one bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stored {
    pub position: Position,
    pub rows: [Version; KEYS_PER_BUCKET],
}

#[derive(Clone, Copy, Default)]
pub struct Disk {
    /// Its id and its node's, once it has joined.
    pub label: Option<(u128, NodeId)>,
    pub buckets: [Stored; MAX_BUCKETS],
}

/// What may happen to a disk while its node is down.
#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    Lost,
    /// It is replaced by a copy, which is so recent that its count does not give it away.
    Older,
}

pub struct Process {
    pub agent: Agent,
    pub shards: Vec<Shard>,
    pub paused_until: Micros,
    /// Only the cores are stuck, and the node keeps its lease in etcd.
    pub is_stalled: bool,
    /// What has come during the pause.
    pub backlog: Vec<Event>,
}

pub struct Host {
    pub clock: Clock,
    pub disk: Disk,
    pub older_disk: Disk,
    pub mishap: Option<Mishap>,
    /// Its disk has been set back, so it may lack what the table says that it has.
    pub is_suspect: bool,
    pub syncs_from: Micros,
    pub process: Option<Process>,
    /// Whether a process is running or will be started.
    pub is_in_use: bool,
    /// With no process, it refuses connections, unless it has no power either.
    pub has_power: bool,
}

/// What a shard can reach.
pub struct Context<'a> {
    /// By the host's clock.
    pub now: Duration,
    pub clock: Clock,
    pub disk: &'a mut Disk,
    pub syncs_from: Micros,
    pub agent: &'a mut Agent,
    pub network: &'a mut Network,
    pub history: &'a mut History,
}

pub fn address_of(host: Place) -> SocketAddr {
    SocketAddr::from(([127, 0, 0, 1], host as u16))
}

impl Host {
    pub fn new(network: &mut Network) -> Self {
        Self {
            clock: Clock::new(&mut network.random),
            disk: Disk::default(),
            older_disk: Disk::default(),
            mishap: None,
            is_suspect: false,
            syncs_from: 0,
            process: None,
            is_in_use: false,
            has_power: true,
        }
    }

    pub fn node(&self) -> Option<NodeId> {
        self.disk.label.map(|(_, node)| node)
    }
}

impl World {
    /// Starts a process, once it reaches etcd and its predecessor's lease has ended.
    pub fn start(&mut self, host: Place) {
        static DEFAULTS: LazyLock<Values> = LazyLock::new(Values::default);
        if self.etcd.has_lease(host) || !self.network.connects(host, ETCD) {
            return self.network.after(50 * MS..300 * MS, Event::Start(host));
        }
        self.suffer_mishap(host);
        let (table, random) = (self.etcd.table.clone(), &mut self.network.random);
        let (cores, engine) = (random.usize(1..=3), self.shape.engine);
        let (replicas, min_in_sync, weight) =
            (table.replicas, table.min_in_sync, 1 + host as u16 % 2);
        let values = Values { cores, engine, replicas, min_in_sync, weight, ..DEFAULTS.clone() };
        let it = &mut self.hosts[host];
        let (disk, cluster) =
            it.disk.label.map_or((random.u128(..), 0), |it| (it.0, table.cluster));
        let seeds = cluster == 0 && it.disk.buckets != Disk::default().buckets;
        let identity = Identity { disk, cluster, name: String::new(), count: 0, seen: 0, seeds };
        let record = Record { table, engine, revision: 0 };
        let (mut table, node) = match identity.enter(&values, address_of(host), &record) {
            Err(Refusal::Removed) => {
                (it.disk, it.is_suspect) = Default::default();
                return self.network.at(0, Event::Start(host));
            }
            entered => entered.expect("the node may join"),
        };
        table.buckets.truncate(self.shape.buckets);
        self.etcd.commit(table, &mut self.network);

        (it.disk.label, it.clock) = (Some((disk, node)), Clock::new(&mut self.network.random));
        let id = ProcessId { host, node, incarnation: self.etcd.table.version };
        let (now, buckets) = (it.clock.read(self.network.now), self.shape.buckets);
        let shards = (0..cores.min(buckets) as u16).map(|core| {
            let (me, seed) = (Address::of(id, core), self.network.random.u64(..));
            self.network.after(0..MS, Event::Core(me, Input::Alarm));
            Shard::new(me, now, self.etcd.table.clone(), &it.disk.buckets[..buckets], seed)
        });
        let (shards, agent) = (shards.collect(), Agent::new(id, &self.etcd, buckets));
        let process =
            Process { agent, shards, paused_until: 0, is_stalled: false, backlog: vec![] };
        (it.process, it.has_power) = (Some(process), true);
        self.network.after(0..POLL / 8, Event::Agent(id, Signal::Poll));
    }

    /// No promise covers the loss of a bucket's only in-sync copy, so that disk is spared.
    fn suffer_mishap(&mut self, host: Place) {
        let it = &mut self.hosts[host];
        let (Some(mishap), Some(node)) = (it.mishap.take(), it.node()) else { return };
        if self.etcd.table.buckets.iter().any(|placement| placement.in_sync().eq([node])) {
            return;
        }
        self.counts.disk_mishaps += 1;
        match mishap {
            Mishap::Lost if planted!(TrustsEmptyDisk) => it.disk.buckets = Default::default(),
            Mishap::Lost => it.disk = Disk::default(),
            Mishap::Older if it.older_disk.label != it.disk.label => {}
            Mishap::Older => (it.disk, it.is_suspect) = (it.older_disk, true),
        }
    }

    /// Ends a process at once. Of what its logs have not synced, any first part may last.
    pub fn crash(&mut self, host: Place, back_at: Micros) {
        let it = &mut self.hosts[host];
        let Some(process) = it.process.take() else { return };
        it.has_power = self.network.random.bool();
        for shard in process.shards {
            shard.crash(&mut it.disk, it.has_power, &mut self.network);
        }
        self.network.at(back_at, Event::Start(host));
    }

    /// Ends a process that is no longer in the table, or that was asked to stop and has handed over.
    pub fn exit_if_done(&mut self, host: Place) {
        let Some(Process { agent, .. }) = &self.hosts[host].process else { return };
        let (id, table) = (agent.id, &agent.table);
        let is_relieved = || {
            let is_heir = |&it: &NodeId| table.node(it).is_some_and(|it| it.up && !it.stopping);
            let mut led = table.buckets.iter().filter(|it| it.primary == id.node);
            !led.any(|it| it.backups.iter().any(is_heir))
        };
        if table.node(id.node).is_none() || (agent.is_stopping && is_relieved()) {
            let back_at = self.network.within(0..1000 * MS);
            self.crash(host, back_at);
            self.etcd.expire(Some(id), &mut self.network);
        }
    }
}
