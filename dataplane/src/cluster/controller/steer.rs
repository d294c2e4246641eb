//! The next step of each bucket towards its target.
//!
//! The controller never changes who is in sync. It names learners, successors and backups to let
//! go, and the primary acts on that when it is safe.

use super::placement::Target;
use crate::cluster::{Learner, Member, NodeId, Placement, Table};

/// The most copies that one node is asked to send, and to receive, at a time.
pub const MAX_COPIES_UNDER_WAY: usize = 64;
/// The most buckets that are asked to change their primary at a time, a stopping node's aside.
pub const MAX_HAND_OVERS: usize = 128;

/// The nodes, and what each has to do.
struct Roster<'a> {
    nodes: &'a [Member],
    leading: Vec<usize>,
    sending: Vec<usize>,
    receiving: Vec<usize>,
    hand_overs: usize,
    replicas: usize,
    min_in_sync: usize,
}

/// `targets` is empty if no node can take a copy.
pub fn steer(table: &mut Table, targets: &[Target]) {
    let since = table.version + 1;
    let zeros = vec![0; table.nodes.len()];
    let mut roster = Roster {
        nodes: &table.nodes,
        leading: zeros.clone(),
        sending: zeros.clone(),
        receiving: zeros,
        hand_overs: 0,
        replicas: table.replicas.into(),
        min_in_sync: table.min_in_sync.into(),
    };
    for placement in &table.buckets {
        let leader = roster.place(placement.successor.unwrap_or(placement.primary));
        roster.leading[leader] += 1;
        roster.hand_overs += usize::from(placement.successor.is_some());
    }
    for (bucket, placement) in table.buckets.iter_mut().enumerate() {
        roster.choose_primary(placement, targets.get(bucket));
    }
    for (placement, target) in table.buckets.iter_mut().zip(targets) {
        roster.drop_spares(placement, target);
    }
    let mut waiting: Vec<_> = table.buckets.iter_mut().zip(targets).collect();
    waiting.sort_by_cached_key(|(placement, _)| roster.live_copies(placement));
    for (placement, target) in waiting {
        roster.add_learners(placement, target, since);
    }
}

impl Roster<'_> {
    fn place(&self, id: NodeId) -> usize {
        self.nodes.binary_search_by_key(&id, |node| node.id).expect("a holder is a member")
    }

    fn node(&self, id: NodeId) -> &Member {
        &self.nodes[self.place(id)]
    }

    fn stays_up(&self, id: NodeId) -> bool {
        let node = self.node(id);
        node.up && !node.stopping
    }

    fn live_copies(&self, placement: &Placement) -> usize {
        placement.in_sync().filter(|&id| self.node(id).up).count()
    }

    /// The backup that should take over from a primary that is going or gone.
    fn heir(&mut self, placement: &Placement, target: Option<&Target>) -> Option<NodeId> {
        let able = placement.backups.iter().copied().filter(|&id| self.stays_up(id));
        let heir = able.min_by_key(|&id| {
            let (node, is_wanted) = (self.node(id), target.is_some_and(|it| it.primary == id));
            let load = (self.leading[self.place(id)] << 16) / usize::from(node.weight);
            (node.draining, !is_wanted, load)
        })?;
        let place = self.place(heir);
        self.leading[place] += 1;
        Some(heir)
    }

    fn choose_primary(&mut self, placement: &mut Placement, target: Option<&Target>) {
        placement.successor.take_if(|id| !self.stays_up(*id));
        let primary = self.node(placement.primary);
        if !primary.up {
            if let Some(heir) = self.heir(placement, target) {
                placement.promote(heir);
            }
        } else if placement.successor.is_some() {
            // It may be under way, and costs only a pause even if the target has changed.
        } else if primary.stopping {
            placement.successor = self.heir(placement, target);
        } else if let Some(&Target { primary: wanted, .. }) = target
            && self.hand_overs < MAX_HAND_OVERS
            && placement.backups.contains(&wanted)
            && self.stays_up(wanted)
            // A new primary would have to begin these copies again.
            && placement.learners.iter().all(|learner| !self.node(learner.node).up)
        {
            placement.successor = Some(wanted);
            self.hand_overs += 1;
        }
    }

    /// Lets go of what the target has no use for, and counts the copies that stay under way.
    fn drop_spares(&mut self, placement: &mut Placement, target: &Target) {
        let is_spare = |id: NodeId| !target.copies.contains(&id);
        let has_arrived = target.copies.iter().all(|&id| placement.in_sync().any(|it| it == id));
        let live = self.live_copies(placement);
        // A learner that is down may return with most of its copy, so it stays until it is replaced.
        let is_whole = has_arrived && target.copies.len() > self.replicas;
        let is_awaited = |node: &Member| !node.up && !node.draining && !is_whole;
        placement.learners.retain(|it| !is_spare(it.node) || is_awaited(self.node(it.node)));
        placement.leaving = (placement.backups.iter().copied())
            .find(|&id| is_spare(id) && self.node(id).up)
            .filter(|_| has_arrived && live > self.min_in_sync && placement.successor.is_none());
        for learner in &placement.learners {
            let (from, to) = (self.place(placement.primary), self.place(learner.node));
            if self.nodes[from].up && self.nodes[to].up {
                self.sending[from] += 1;
                self.receiving[to] += 1;
            }
        }
    }

    fn add_learners(&mut self, placement: &mut Placement, target: &Target, since: u64) {
        if !self.stays_up(placement.primary) || placement.successor.is_some() {
            return;
        }
        for &node in &target.copies {
            if placement.holders().any(|it| it == node) {
                continue;
            }
            let (from, to) = (self.place(placement.primary), self.place(node));
            if self.sending[from].max(self.receiving[to]) < MAX_COPIES_UNDER_WAY {
                self.sending[from] += 1;
                self.receiving[to] += 1;
                placement.learners.push(Learner { node, since });
            }
        }
    }
}
