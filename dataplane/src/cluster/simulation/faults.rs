//! What goes wrong, and what operators do.

use std::ops::Range;

use super::etcd::Signal;
use super::host::Mishap;
use super::network::{CLIENTS, ETCD, HOSTS, MS, Micros, Place, SECOND};
use super::world::{Event, World};
use crate::cluster::{NodeId, Order, Table};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Crash,
    /// Every node at once.
    PowerCut,
    LoseDisk,
    SetDiskBack,
    SlowDisk,
    Pause,
    /// Its cores, but not its thread for etcd.
    Stall,
    /// From nodes and etcd. Clients still reach it.
    Isolate,
    CutFromNodes,
    CutFromPrimary,
    CutFromEtcd,
    /// What it asks of etcd is done, but it hears nothing back.
    DeafToEtcd,
    /// To or from one other machine.
    CutOneWay,
    EtcdOutage,
    Loss,
    Delay,
    Join,
    Drain,
    /// A clean stop, and a start.
    Restart,
    HandOver,
    /// The operator gives up on the nodes that are down, one of which may only be cut off.
    Forget,
}

/// Whom a fault strikes. The roles are those for the hot key's bucket.
#[derive(Clone, Copy, Debug)]
pub enum Victim {
    Anyone,
    Primary,
    Backup,
    Host(Place),
}

#[derive(Clone, Debug)]
pub struct Blow {
    pub fault: Fault,
    pub victim: Victim,
    pub lasts: Range<Micros>,
}

impl World {
    /// Strikes with one of the scenario's mix.
    pub fn strike_at_random(&mut self, victim: Victim) {
        let random = &mut self.network.random;
        let kinds = (0..).zip(self.scenario.mix).filter(|it| self.shape.kinds >> it.0 & 1 == 1);
        let Some((_, &fault)) = random.choice(kinds.collect::<Vec<(u32, _)>>()) else { return };
        let lasts = 0..[300 * MS, 3 * SECOND, 7 * SECOND][random.usize(..3)];
        self.strike(&Blow { fault, victim, lasts });
    }

    fn find(&mut self, victim: Victim) -> Option<Place> {
        let (table, random) = (&self.etcd.table, &mut self.network.random);
        let node = match victim {
            Victim::Host(host) => return Some(host),
            Victim::Anyone => random.choice(&table.nodes)?.id,
            Victim::Primary => table.buckets.first()?.primary,
            Victim::Backup => *random.choice(&table.buckets.first()?.backups)?,
        };
        Some(table.node(node)?.address.port().into())
    }

    pub fn strike(&mut self, Blow { fault, victim, lasts }: &Blow) {
        let Some(host) = self.find(*victim).filter(|_| self.network.now < self.calm_from) else {
            return;
        };
        let until = self.network.within(lasts.clone()).min(self.calm_from);
        self.trace(format_args!("{fault:?} at host {host}, until {until}"));
        self.counts.faults += 1;
        let network = &mut self.network;
        match fault {
            Fault::Crash => self.crash(host, until),
            Fault::PowerCut => (0..HOSTS).for_each(|host| {
                let back_at = self.network.random.u64(self.network.now..=until);
                self.crash(host, back_at);
            }),
            Fault::LoseDisk => self.damage(host, Mishap::Lost, until),
            Fault::SetDiskBack => self.damage(host, Mishap::Older, until),
            Fault::SlowDisk => self.hosts[host].syncs_from = until,
            Fault::Pause | Fault::Stall => {
                let process = self.hosts[host].process.as_mut();
                if let Some(it) = process.filter(|it| it.paused_until == 0) {
                    (it.paused_until, it.is_stalled) = (until, matches!(fault, Fault::Stall));
                    network.at(until, Event::Wake(host));
                }
            }
            Fault::Isolate => (0..=ETCD).for_each(|other| network.part(host, other, until)),
            Fault::CutFromNodes => (0..HOSTS).for_each(|other| network.part(host, other, until)),
            Fault::CutFromPrimary => {
                let primary = self.find(Victim::Primary).unwrap_or(host);
                self.network.part(host, primary, until);
            }
            Fault::CutFromEtcd => network.part(host, ETCD, until),
            Fault::DeafToEtcd => network.cut(ETCD, host, until),
            Fault::CutOneWay => {
                let mut ends = [host, network.random.usize(..=CLIENTS)];
                network.random.shuffle(&mut ends);
                network.cut(ends[0], ends[1], until);
            }
            Fault::EtcdOutage => {
                (0..HOSTS).for_each(|host| network.part(host, ETCD, until));
                if network.random.bool() {
                    self.etcd.extend_leases(until);
                }
            }
            Fault::Loss => network.lossy_until = until,
            Fault::Delay => network.slow_until = until,
            Fault::Join => self.add_host(),
            Fault::Drain => {
                let Some(node) = self.hosts[host].node() else { return };
                let is_draining = self.etcd.table.node(node).is_some_and(|it| it.draining);
                self.order(if is_draining { Order::Keep(node) } else { Order::Drain(node) });
            }
            Fault::Restart => {
                if let Some(process) = &mut self.hosts[host].process {
                    process.agent.is_stopping = true;
                    network.at(0, Event::Agent(process.agent.id, Signal::Bell));
                }
            }
            Fault::HandOver => self.ask_for_hand_over(),
            Fault::Forget => {
                self.forget_lost_nodes(|_, _| true);
                let down = self.etcd.table.nodes.iter().find(|it| !it.up);
                if let Some(node) = down.map(|it| it.id).filter(|_| !self.has_harmed_disk) {
                    self.has_harmed_disk = true;
                    self.order(Order::Forget { node, lose_data: false });
                }
            }
        }
    }

    /// At most one disk is harmed, as a write may be on just two.
    fn damage(&mut self, host: Place, mishap: Mishap, until: Micros) {
        if !std::mem::replace(&mut self.has_harmed_disk, true) {
            self.hosts[host].mishap = Some(mishap);
        }
        self.crash(host, until);
    }

    pub fn add_host(&mut self) {
        if let Some(host) = self.hosts.iter().position(|it| !it.is_in_use) {
            self.hosts[host].is_in_use = true;
            self.network.at(0, Event::Start(host));
        }
    }

    pub fn order(&mut self, order: Order) {
        let mut table = Table::clone(&self.etcd.table);
        if order.apply(&mut table).is_ok() {
            self.etcd.commit(table, &mut self.network);
        }
    }

    /// The controller asks for these too, but only when the nodes change.
    fn ask_for_hand_over(&mut self) {
        let (mut table, random) = (Table::clone(&self.etcd.table), &mut self.network.random);
        let Some(it) = random.choice(&mut table.buckets) else { return };
        let heir = random.choice(&it.backups).copied().filter(|&node| self.etcd.table.is_up(node));
        if it.successor.is_none() && heir.is_some() {
            it.successor = heir;
            self.etcd.commit(table, &mut self.network);
        }
    }

    pub fn forget_lost_nodes(&mut self, is_due: impl Fn(&Table, NodeId) -> bool) {
        let table = self.etcd.table.clone();
        for node in table.nodes.iter().map(|it| it.id) {
            if self.hosts.iter().all(|it| it.node() != Some(node)) && is_due(&table, node) {
                self.order(Order::Forget { node, lose_data: false });
            }
        }
    }
}
