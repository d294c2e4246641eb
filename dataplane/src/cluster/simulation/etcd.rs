//! A model of etcd, and the thread of each node that talks to it and may run the controller.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::network::{ETCD, MS, Micros, Network, Place};
use super::world::Event;
use crate::cluster::controller::{Controller, Sight};
use crate::cluster::{NodeId, Proposal, Table};

/// How often an agent renews its lease, and reads the table unasked.
pub const POLL: Micros = 450 * MS;
const TIMEOUT: Duration = Duration::from_millis(800);
const PROPOSAL_LIFE: Duration = Duration::from_secs(1);

/// One run of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessId {
    pub host: Place,
    pub node: NodeId,
    pub incarnation: u64,
}

#[derive(Debug)]
pub enum Query {
    /// Also renews the lease or takes a new one, and stands for election.
    Read,
    /// Stores a table in place of the version before it, and a controller's only while it is one.
    Swap { table: Snapshot, as_controller: bool },
}

/// A table, which a trace shows by its version.
#[derive(Clone)]
pub struct Snapshot(pub Arc<Table>);

impl std::fmt::Debug for Snapshot {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "table {}", self.0.version)
    }
}

#[derive(Debug)]
pub enum Signal {
    Poll,
    /// From the watch, or from a core with a proposal.
    Bell,
    /// Only the controller is told who is present.
    Reading {
        number: u64,
        table: Snapshot,
        kept_lease: bool,
        present: Option<BTreeSet<NodeId>>,
    },
    Swapped {
        number: u64,
        table: Option<Snapshot>,
    },
}

pub struct Etcd {
    pub table: Arc<Table>,
    pub term: Micros,
    leases: Vec<(ProcessId, Micros)>,
    controller: Option<ProcessId>,
}

impl Etcd {
    pub fn new(table: Table, term: Micros) -> Self {
        Self { table: Arc::new(table), term, leases: Vec::new(), controller: None }
    }

    pub fn commit(&mut self, mut table: Table, network: &mut Network) {
        table.version = self.table.version + 1;
        table.check().expect("the table agrees with itself");
        self.table = Arc::new(table);
        self.ring(network);
    }

    fn ring(&self, network: &mut Network) {
        for &(to, _) in &self.leases {
            network.send(ETCD, to.host, Event::Agent(to, Signal::Bell));
        }
    }

    /// Ends the leases that have run out, and that of a process that is leaving.
    pub fn expire(&mut self, leaver: Option<ProcessId>, network: &mut Network) {
        let had = self.leases.len();
        self.leases.retain(|&(holder, until)| network.now < until && Some(holder) != leaver);
        if self.leases.len() < had {
            self.controller.take_if(|it| self.leases.iter().all(|lease| lease.0 != *it));
            self.ring(network);
        }
    }

    /// A new leader of etcd gives every lease a whole term.
    pub fn extend_leases(&mut self, from: Micros) {
        self.leases.iter_mut().for_each(|lease| lease.1 = from + self.term);
    }

    pub fn has_lease(&self, host: Place) -> bool {
        self.leases.iter().any(|lease| lease.0.host == host)
    }

    pub fn serve(&mut self, from: ProcessId, number: u64, query: Query, network: &mut Network) {
        self.expire(None, network);
        let answer = match query {
            Query::Read => {
                let kept_lease = self.renew(from, network);
                let is_elected = self.controller == Some(from);
                let present = is_elected.then(|| self.leases.iter().map(|it| it.0.node).collect());
                Signal::Reading { number, table: Snapshot(self.table.clone()), kept_lease, present }
            }
            Query::Swap { table, as_controller } => {
                let applies = table.0.version == self.table.version + 1
                    && (!as_controller || self.controller == Some(from));
                if applies {
                    self.commit(Arc::unwrap_or_clone(table.0), network);
                }
                Signal::Swapped { number, table: applies.then(|| Snapshot(self.table.clone())) }
            }
        };
        network.send(ETCD, from.host, Event::Agent(from, answer));
    }

    fn renew(&mut self, holder: ProcessId, network: &mut Network) -> bool {
        // Registering is guarded by the table, so a late request of a replaced process fails.
        if self.table.node(holder.node).is_none_or(|it| it.incarnation != holder.incarnation) {
            return false;
        }
        self.controller.get_or_insert(holder);
        let until = network.now + self.term;
        if let Some(lease) = self.leases.iter_mut().find(|it| it.0 == holder) {
            lease.1 = until;
            return true;
        }
        self.ring(network);
        self.leases.push((holder, until));
        false
    }
}

pub struct Agent {
    pub id: ProcessId,
    pub table: Arc<Table>,
    pub is_stopping: bool,
    wishes: BTreeMap<u16, (Proposal, Duration)>,
    controller: Option<Controller>,
    buckets: usize,
    term: Duration,
    /// That of its last query.
    number: u64,
    /// When it made the query that has no answer yet.
    asked_at: Option<Duration>,
    is_rung: bool,
    /// The first and the last of its renewals without a long gap.
    streak: (Duration, Duration),
}

impl Agent {
    pub fn new(id: ProcessId, etcd: &Etcd, buckets: usize) -> Self {
        Self {
            id,
            table: etcd.table.clone(),
            is_stopping: false,
            wishes: BTreeMap::new(),
            controller: None,
            buckets,
            term: Duration::from_micros(etcd.term),
            number: 0,
            asked_at: None,
            is_rung: false,
            streak: Default::default(),
        }
    }

    pub fn propose(&mut self, proposal: Proposal, now: Duration, network: &mut Network) {
        self.wishes.insert(proposal.bucket, (proposal, now));
        network.after(0..MS, Event::Agent(self.id, Signal::Bell));
    }

    fn ask(&mut self, query: Query, now: Duration, network: &mut Network) {
        (self.number, self.asked_at) = (self.number + 1, Some(now));
        network.send(self.id.host, ETCD, Event::Etcd(self.id, self.number, query));
    }

    pub fn take(&mut self, signal: Signal, now: Duration, network: &mut Network) {
        match signal {
            Signal::Bell => self.is_rung = true,
            Signal::Poll => {
                network.at(network.now + POLL, Event::Agent(self.id, Signal::Poll));
                self.is_rung = true;
                if self.asked_at.take_if(|at| now >= *at + TIMEOUT).is_some() {
                    self.controller.iter_mut().for_each(Controller::lose_sight);
                }
            }
            Signal::Reading { number, .. } | Signal::Swapped { number, .. }
                if number != self.number => {}
            Signal::Swapped { table, .. } => {
                (self.asked_at, self.is_rung) = (None, true);
                table.into_iter().for_each(|table| self.table = table.0);
            }
            Signal::Reading { table, kept_lease, present, .. } => {
                if !kept_lease || now > self.streak.1 + self.term / 2 {
                    self.streak.0 = now;
                }
                (self.asked_at, self.streak.1, self.table) = (None, now, table.0);
                self.write(present, now, network);
            }
        }
        if self.asked_at.is_none() && std::mem::take(&mut self.is_rung) {
            self.ask(Query::Read, now, network);
        }
    }

    fn write(&mut self, present: Option<BTreeSet<NodeId>>, now: Duration, network: &mut Network) {
        self.controller.take_if(|_| present.is_none());
        self.wishes.retain(|_, (_, made)| now < *made + PROPOSAL_LIFE);
        if self.wishes.is_empty() && present.is_none() && !self.is_stopping {
            return;
        }
        let mut table = Table::clone(&self.table);
        self.wishes.retain(|_, (proposal, _)| proposal.apply(&mut table));
        let Some(me) = table.node_mut(self.id.node) else { return };
        me.stopping = self.is_stopping;
        if let Some(present) = &present {
            let controller =
                self.controller.get_or_insert_with(|| Controller::new(self.buckets, self.term));
            controller.step(&mut table, &Sight { now, present, steady_for: now - self.streak.0 });
            if planted!(PromotesLearner) {
                promote_learners(&self.table, &mut table);
            }
        }
        if table != *self.table {
            table.version += 1;
            let table = Snapshot(Arc::new(table));
            self.ask(Query::Swap { table, as_controller: present.is_some() }, now, network);
        }
    }
}

/// What a controller would do that took any running holder for a dead primary's heir.
fn promote_learners(before: &Table, table: &mut Table) {
    for (bucket, old) in before.buckets.iter().enumerate() {
        let heir = table.buckets[bucket].learners.iter().position(|it| table.is_up(it.node));
        if let Some(heir) = heir.filter(|_| before.is_up(old.primary) && !table.is_up(old.primary))
        {
            let placement = &mut table.buckets[bucket];
            let heir = placement.learners.remove(heir).node;
            placement.backups.push(heir);
            placement.promote(heir);
        }
    }
}
