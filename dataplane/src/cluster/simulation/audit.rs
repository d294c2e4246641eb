//! What no client could check: the replica's invariants, and that the cluster heals.

use super::history::{Key, Violation};
use super::host::{Host, KEYS_PER_BUCKET};
use super::network::{MS, Micros, SECOND};
use super::world::{Event, World};
use crate::cluster::replica::{Bucket, Verdict};
use crate::cluster::{Member, NodeId, Order, Placement, Table};

const INSPECTION_GAP: Micros = 200 * MS;
/// After the last fault has ended. A hand-over that has failed is tried again after 10 s.
const HEALING_TIME: Micros = 30 * SECOND;

impl World {
    fn host_of(&self, node: NodeId) -> Option<&Host> {
        self.hosts.iter().find(|it| it.node() == Some(node))
    }

    /// Every in-sync copy has on disk all that clients have seen.
    pub fn audit_copies(&mut self, bucket: Bucket) {
        let placement = self.etcd.table.buckets.get(usize::from(bucket));
        let Some(placement) = placement.filter(|_| self.is_audited) else { return };
        let lacks = |&node: &NodeId| {
            let Some(host) = self.host_of(node).filter(|it| !it.is_suspect) else { return false };
            let keys = bucket as Key * KEYS_PER_BUCKET as Key..;
            let rows = host.disk.buckets[usize::from(bucket)].rows;
            !rows.into_iter().zip(keys).all(|(version, key)| self.history.is_covered(key, version))
        };
        let found = placement.in_sync().find(lacks);
        if let Some(node) = found {
            let text = format!("node {node} is in sync for bucket {bucket}, and lacks a write");
            self.history.report(Violation::Invariant(text));
        }
    }

    /// At most one node serves a bucket, even of those that are paused.
    pub fn audit_permits(&mut self) {
        for bucket in 0..self.shape.buckets as Bucket {
            let serves = |host: &&Host| {
                let Some(process) = &host.process else { return false };
                let shard = &process.shards[usize::from(bucket) % process.shards.len()];
                let now = host.clock.read(self.network.now);
                shard.replica.permit(bucket).allows(false, now) == Verdict::Run
            };
            if self.is_audited && self.hosts.iter().filter(serves).count() > 1 {
                self.history.report(Violation::Invariant(format!("two serve bucket {bucket}")));
            }
        }
    }

    /// Whether every node is up, and every bucket has its copies and is at rest.
    fn is_whole(&self) -> bool {
        let table = &self.etcd.table;
        let is_running = |host: &Host| {
            host.process
                .as_ref()
                .is_some_and(|it| !it.agent.is_stopping && table.is_up(it.agent.id.node))
        };
        let is_able = |node| table.node(node).is_some_and(|it| it.up && !it.draining);
        let able = table.nodes.iter().filter(|it| is_able(it.id)).count();
        let is_at_rest = |it: &Placement| {
            it.in_sync().count() == able.min(usize::from(table.replicas) + 1)
                && it.in_sync().all(is_able)
                && it.learners.iter().all(|learner| !table.is_up(learner.node))
                && it.successor.or(it.leaving).is_none()
        };
        self.hosts.iter().all(|it| !it.is_in_use || is_running(it))
            && !table.buckets.is_empty()
            && table.buckets.iter().all(is_at_rest)
    }

    /// A bucket whose in-sync copies differ, and whether they do so at one position.
    fn unequal_bucket(&self) -> Option<(Bucket, bool)> {
        self.etcd.table.buckets.iter().enumerate().find_map(|(bucket, placement)| {
            let mut copies = placement.in_sync().filter_map(|node| self.host_of(node));
            let first = copies.next()?.disk.buckets[bucket];
            let other = copies.map(|it| it.disk.buckets[bucket]).find(|it| *it != first)?;
            Some((bucket as Bucket, other.position == first.position))
        })
    }

    /// A drain may have counted on a node that has been lost since.
    fn keep_enough_nodes(&mut self) {
        let table = self.etcd.table.clone();
        let (draining, staying): (Vec<&Member>, Vec<_>) =
            table.nodes.iter().filter(|it| it.up).partition(|it| it.draining);
        if let Some(node) = draining.first().filter(|_| staying.len() < table.min_in_sync.into()) {
            self.order(Order::Keep(node.id));
        }
    }

    /// Runs periodically, and says whether the cluster has healed.
    pub fn inspect(&mut self) -> bool {
        let now = self.network.now;
        self.network.at(now + INSPECTION_GAP, Event::Inspection);
        self.etcd.expire(None, &mut self.network);
        self.tend_clients();
        if now < self.calm_from {
            let host = self.network.random.usize(..4 * self.hosts.len());
            if let Some(it) = self.hosts.get_mut(host).filter(|it| it.process.is_some()) {
                it.older_disk = it.disk;
            }
            return false;
        } else if now > self.calm_from + HEALING_TIME {
            let text = format!("the cluster has not healed: {}", describe(&self.etcd.table));
            self.history.report(Violation::Invariant(text));
        } else if now > self.calm_from + 6 * SECOND {
            self.keep_enough_nodes();
            // A restarted node does not lead while the only other in-sync copy is missing.
            self.forget_lost_nodes(|table, lost| {
                let has_two = |it: &&Placement| it.backups.len() == 1;
                table.buckets.iter().filter(has_two).any(|it| it.in_sync().any(|it| it == lost))
            });
        }
        if !self.is_whole() {
            return false;
        }
        self.quiet_from = self.quiet_from.min(now);
        match self.unequal_bucket() {
            Some((bucket, true)) => self.history.report(Violation::Diverged(bucket)),
            Some((_, false)) => {}
            None => {
                let is_unserved =
                    |&key: &Key| self.clients.served_from[usize::from(key)] < self.quiet_from;
                let unserved: Vec<_> = (0..self.shape.keys()).filter(is_unserved).collect();
                unserved.iter().for_each(|&key| self.probe(key));
                return unserved.is_empty();
            }
        }
        false
    }
}

/// A table on one line.
pub fn describe(table: &Table) -> String {
    let mut text = format!("table {}:", table.version);
    for it in &table.nodes {
        let flags = [(!it.up, " down"), (it.stopping, " stopping"), (it.draining, " draining")];
        let flags: String = flags.iter().filter(|it| it.0).map(|it| it.1).collect();
        text += &format!(" [node {} on host {}{flags}]", it.id, it.address.port());
    }
    for it in &table.buckets {
        let ids =
            |nodes: &mut dyn Iterator<Item = NodeId>| nodes.map(|it| it.0).collect::<Vec<_>>();
        text += &format!(
            " (epoch {}.{} in sync {:?} learning {:?} successor {:?} leaving {:?})",
            it.epoch,
            it.revision,
            ids(&mut it.in_sync()),
            ids(&mut it.learners.iter().map(|it| it.node)),
            ids(&mut it.successor.into_iter()),
            ids(&mut it.leaving.into_iter()),
        );
    }
    text
}
