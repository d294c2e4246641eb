//! The decisions of the one node that etcd has elected: who is up, where buckets go, and which
//! nodes are zones. It does no I/O, and a new controller needs nothing of the last but the table.

mod orders;
mod placement;
mod steer;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(super) use orders::strike;
pub use orders::{Order, OrderError};

use super::{Member, NodeId, Placement, Table};
use placement::Target;

/// Each takes a step in etcd's transaction, which has at most 128.
const MAX_RETIRED_AT_ONCE: usize = 32;

/// What the controller has just read in etcd.
pub struct Sight<'a> {
    /// On any clock that does not go back.
    pub now: Duration,
    /// The nodes that hold a lease and have loaded their data.
    pub present: &'a BTreeSet<NodeId>,
    /// For how long the controller has had no trouble renewing its own lease.
    pub steady_for: Duration,
}

/// What a deal depends on.
type Hand = (NodeId, u16, String);

/// See the [module](self).
pub struct Controller {
    buckets: usize,
    patience: Duration,
    /// The nodes that are up in the table, and since when they have had no lease.
    missed_since: BTreeMap<NodeId, Duration>,
    dealt_to: Vec<Hand>,
    targets: Vec<Target>,
}

impl Controller {
    /// After trouble with etcd, nodes get `patience` to renew their leases before they count as down.
    pub fn new(buckets: usize, patience: Duration) -> Self {
        let (missed_since, dealt_to, targets) = Default::default();
        Self { buckets, patience, missed_since, dealt_to, targets }
    }

    /// etcd has not answered, so what was seen before says nothing about who is missing now.
    pub fn lose_sight(&mut self) {
        self.missed_since.clear();
    }

    /// Whether the passing of time alone may change the next step.
    pub fn is_waiting(&self) -> bool {
        !self.missed_since.is_empty()
    }

    /// Changes a table that is about to get its next version, if there is anything to do.
    pub fn step(&mut self, table: &mut Table, sight: &Sight<'_>) {
        self.call_the_roll(table, sight);
        if self.is_waiting() {
            return;
        }
        choose_zones(table);
        let able: Vec<_> = table.nodes.iter().filter(|node| node.up && !node.draining).collect();
        let copies = usize::from(table.replicas) + 1;
        if table.buckets.is_empty() && able.len() < copies {
            return retire(table);
        }
        let hands: Vec<_> = able.iter().map(|it| (it.id, it.weight, it.rack.clone())).collect();
        if hands != self.dealt_to || table.buckets.is_empty() {
            self.dealt_to = hands;
            self.targets = match able[..] {
                [] => Vec::new(),
                _ => placement::deal(&able, &table.buckets, self.buckets, copies),
            };
        }
        if table.buckets.is_empty() {
            table.buckets = self.targets.iter().map(first_placement).collect();
        }
        steer::steer(table, &self.targets);
        retire(table);
    }

    /// When etcd or this machine has stalled, leases end although their nodes are well. So only a
    /// controller whose own lease was in no danger takes the end of another's at its word.
    fn call_the_roll(&mut self, table: &mut Table, sight: &Sight<'_>) {
        let before = std::mem::take(&mut self.missed_since);
        for node in &mut table.nodes {
            let since = before.get(&node.id).copied().unwrap_or(sight.now);
            if sight.present.contains(&node.id) {
                node.up = true;
            } else if sight.steady_for >= self.patience || sight.now >= since + 2 * self.patience {
                node.up = false;
            } else if node.up {
                self.missed_since.insert(node.id, since);
            }
        }
    }
}

/// An empty bucket needs no copying.
fn first_placement(target: &Target) -> Placement {
    let backups = target.copies.iter().copied().filter(|&node| node != target.primary);
    Placement::new(target.primary, backups.collect())
}

/// Keeps the zones that are there, as clients and copies are tied to them. New ones go to the racks
/// with the fewest, and then to the heaviest nodes.
fn choose_zones(table: &mut Table) {
    let is_able = |node: &Member| node.up && !node.draining && !node.stopping;
    let all = table.nodes.iter().filter(|node| is_able(node)).count() <= table.zones.into();
    table.nodes.iter_mut().for_each(|node| node.zone = is_able(node) && (node.zone || all));
    while !all && table.nodes.iter().filter(|node| node.zone).count() < table.zones.into() {
        let mut in_rack = BTreeMap::new();
        for zone in table.nodes.iter().filter(|node| node.zone && !node.rack.is_empty()) {
            *in_rack.entry(&zone.rack).or_insert(0) += 1;
        }
        let others = table.nodes.iter().enumerate().filter(|(_, it)| is_able(it) && !it.zone);
        let (chosen, _) = others
            .min_by_key(|(_, node)| (in_rack.get(&node.rack), Reverse(node.weight)))
            .expect("there are more able nodes than zones");
        table.nodes[chosen].zone = true;
    }
}

/// Drops the nodes that are down, have no copy in sync, and were drained or have been replaced.
fn retire(table: &mut Table) {
    let taken: BTreeSet<_> = table.nodes.iter().filter(|it| it.up).map(|it| it.address).collect();
    let gone =
        table.nodes.iter().filter(|it| !it.up && (it.draining || taken.contains(&it.address)));
    let gone: Vec<_> = gone
        .map(|node| node.id)
        .filter(|&id| table.buckets.iter().flat_map(Placement::in_sync).all(|it| it != id))
        .take(MAX_RETIRED_AT_ONCE)
        .collect();
    gone.into_iter().for_each(|id| strike(table, id));
}
