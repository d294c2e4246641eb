//! The thread that follows the table, writes this node's changes to it, and runs the controller
//! while the node is elected.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use heatsink_wire::BUCKETS;
use tracing::{error, info, warn};

use super::identity::Identity;
use super::registry::{READY, Reading, Record};
use super::{Refusal, Shared, Shift, cluster_of};
use crate::cluster::controller::{Controller, Sight};
use crate::cluster::etcd::Transaction;
use crate::cluster::{Cluster, NodeId, Table};
use crate::node::Node;

/// How often etcd is read even if the watch says nothing.
const POLL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(100);
/// How long a stop waits for the node's buckets to be handed over.
const HAND_OVER: Duration = Duration::from_secs(10);
/// How long it then lets clients learn of that, so that they have no request in flight here.
const LINGER: Duration = Duration::from_millis(1500);

pub struct Agent<'a> {
    shared: &'a Shared,
    node: &'a Node,
    cluster: &'a Cluster,
    /// Its `seen` is the version of `record`.
    identity: Identity,
    record: Record,
    /// The last reading had this node's key, so etcd is still the one that `record` came from.
    is_registered: bool,
    controller: Option<Controller>,
    started: Instant,
    stopping_since: Option<Instant>,
    /// When a bucket last went from this node to another.
    last_led: Option<Instant>,
}

impl<'a> Agent<'a> {
    pub fn new(shared: &'a Shared, node: &'a Node, identity: Identity, record: Record) -> Self {
        Self {
            shared,
            node,
            cluster: cluster_of(node),
            identity,
            record,
            is_registered: false,
            controller: None,
            started: Instant::now(),
            stopping_since: None,
            last_led: None,
        }
    }

    pub fn run(mut self, shift: &Shift) {
        while shift.goes_on_after(Duration::ZERO) {
            let outcome = self.round();
            let pause = match &outcome {
                Ok(true) => Duration::ZERO,
                Ok(false) if self.controller.as_ref().is_some_and(Controller::is_waiting) => RETRY,
                Ok(false) if self.cluster.is_asked_to_stop() => RETRY,
                Ok(false) => POLL,
                Err(Refusal::Etcd(_)) => RETRY,
                Err(refusal @ (Refusal::Removed | Refusal::Copied(..))) => {
                    return self.node.fail(refusal);
                }
                Err(_) => POLL,
            };
            self.report(outcome.err());
            if self.cluster.is_asked_to_stop() && !self.node.is_stopping() {
                self.stop_once_relieved();
            }
            self.shared.bell.wait(pause);
        }
    }

    /// Any trouble with etcd, even a wiped one, only freezes the table: the node goes on serving.
    fn report(&mut self, trouble: Option<Refusal>) {
        let kind = |text: &String| text.split(':').next().map(str::to_owned);
        let trouble = trouble.map(|it| it.to_string());
        let before = self.cluster.set_trouble(trouble.clone());
        match &trouble {
            None if before.is_some() => info!("etcd is back"),
            None => {}
            Some(text) => {
                if before.as_ref().and_then(kind) != kind(text) {
                    error!("serving on without failover or moves: {text}");
                }
                self.is_registered = false;
                self.controller.iter_mut().for_each(Controller::lose_sight);
            }
        }
    }

    /// Reads etcd, and writes what is due. Says whether to go again at once.
    fn round(&mut self) -> Result<bool, Refusal> {
        let (registry, me, lease) =
            (&self.shared.registry, self.cluster.me, self.shared.lease.id());
        let known = self.is_registered.then_some(&self.record);
        let Reading { record, controller, live } =
            registry.read(known, self.controller.is_none().then_some(me))?;
        let is_registered = live.get(&me).is_some_and(|it| it.lease == lease && it.value == READY);
        if std::mem::replace(&mut self.is_registered, is_registered) && !is_registered {
            return Ok(true);
        }
        self.identity.check_cluster(&registry.name, record.as_ref())?;
        self.adopt(record.expect("the check wants a table"))?;
        if !is_registered {
            registry.etcd.run(&registry.while_at(&self.record).put(
                &registry.live(me),
                READY,
                lease,
            ))?;
            return Ok(true);
        }

        let key = registry.controller();
        let Some(elected) = controller else {
            let campaign = Transaction::default().if_unchanged(&key, 0);
            registry.etcd.run(&campaign.put(&key, me.to_string(), lease))?;
            return Ok(true);
        };
        let number = str::from_utf8(&elected.value).ok().and_then(|text| text.parse().ok());
        self.cluster.set_controller(number.map(NodeId));
        if elected.lease != lease {
            self.controller = None;
        } else if self.controller.is_none() {
            info!("this node is the controller");
            self.controller = Some(Controller::new(BUCKETS, self.shared.lease.term));
            return Ok(true);
        }

        let wishes = self.cluster.wishes();
        if wishes.is_empty() && self.controller.is_none() && !self.cluster.is_asked_to_stop() {
            return Ok(false);
        }
        let mut table = Table::clone(&self.record.table);
        wishes.apply(&mut table);
        table.node_mut(me).expect("it was there when adopted, and is running").stopping =
            self.cluster.is_asked_to_stop();
        if let Some(controller) = &mut self.controller {
            let ready = live.iter().filter(|(_, entry)| entry.value == READY);
            let present: BTreeSet<_> = ready.map(|(&id, _)| id).collect();
            let now = self.started.elapsed();
            let steady_for = self.shared.lease.steady_for().min(now);
            controller.step(&mut table, &Sight { now, present: &present, steady_for });
        }
        let changed = table != *self.record.table;
        if changed {
            let is_elected = self.controller.is_some();
            let guard = |it: Transaction| if is_elected { it.if_leased(&key, lease) } else { it };
            let Some(record) = registry.swap(&self.record, table, guard)? else { return Ok(true) };
            self.adopt(record)?;
        }
        self.cluster.settle(&wishes);
        Ok(changed)
    }

    /// Hands a table to the cores.
    fn adopt(&mut self, record: Record) -> Result<(), Refusal> {
        let me = record.table.node(self.cluster.me).ok_or(Refusal::Removed)?;
        if me.incarnation != self.cluster.incarnation {
            return Err(Refusal::Copied(me.id, me.address));
        }
        if self.cluster.install(Arc::clone(&record.table)) {
            self.node.cores.iter().for_each(|core| core.wake());
            log_changes(&self.record.table, &record.table);
            let mut pairs = self.record.table.buckets.iter().zip(&record.table.buckets);
            if pairs.any(|(old, new)| old.primary == me.id && new.primary != me.id) {
                self.last_led = Some(Instant::now());
            }
        }
        (self.identity.seen, self.record) = (record.table.version, record);
        Ok(())
    }

    /// How many buckets this node leads that another could take over.
    fn left_to_hand_over(&self) -> usize {
        let (table, me) = (&*self.record.table, self.cluster.me);
        let is_heir = |&id: &NodeId| table.node(id).is_some_and(|it| it.up && !it.stopping);
        let led = table.buckets.iter().filter(|placement| placement.primary == me);
        led.filter(|placement| placement.backups.iter().any(is_heir)).count()
    }

    fn stop_once_relieved(&mut self) {
        let since = *self.stopping_since.get_or_insert_with(Instant::now);
        let left = self.left_to_hand_over();
        if left == 0 && self.last_led.is_none_or(|then| then.elapsed() > LINGER) {
            self.node.stop();
        } else if since.elapsed() > HAND_OVER || self.cluster.trouble().is_some() {
            warn!("stopping with {left} buckets not handed over");
            self.node.stop();
        }
    }
}

fn log_changes(old: &Table, new: &Table) {
    for node in &new.nodes {
        let (id, address) = (node.id, node.address);
        match (old.is_up(id), node.up) {
            (false, true) => info!("node {id} at {address} is up"),
            (true, false) => warn!("node {id} at {address} is down"),
            _ => {}
        }
    }
    for node in old.nodes.iter().filter(|node| new.node(node.id).is_none()) {
        info!("node {} at {} has left the cluster", node.id, node.address);
    }
    if old.buckets.is_empty() && !new.buckets.is_empty() {
        info!("the buckets are dealt");
    }
}
