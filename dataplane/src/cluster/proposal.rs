//! What a primary asks etcd to record about its bucket.

use super::{Learner, NodeId, Table};

/// A change to one bucket. Of all that are made for one epoch and revision at most one is applied,
/// so a proposer that sees a later revision knows that none of the others ever will be.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Proposal {
    /// The bucket.
    pub bucket: u16,
    /// Its epoch, as the proposer saw it.
    pub epoch: u64,
    /// Its revision, as the proposer saw it.
    pub revision: u64,
    /// The version of the table that the proposer saw.
    pub seen: u64,
    /// What is to change.
    pub change: Change,
}

/// What a [`Proposal`] asks for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// A new epoch under this in-sync node, which may be the proposer.
    Lead(NodeId),
    /// These are the backups. A new one must be a learner. One that is left out becomes a learner,
    /// unless it was leaving.
    Backups(Vec<NodeId>),
}

impl Proposal {
    /// Changes a table that is about to get its next version, and returns whether it did.
    pub fn apply(&self, table: &mut Table) -> bool {
        let since = table.version + 1;
        let placement = table.buckets.get_mut(usize::from(self.bucket));
        let Some(it) =
            placement.filter(|it| (it.epoch, it.revision) == (self.epoch, self.revision))
        else {
            return false;
        };
        match &self.change {
            Change::Lead(node) if it.in_sync().any(|it| it == *node) => it.promote(*node),
            Change::Lead(_) => return false,
            Change::Backups(wanted) => {
                // A learner that was named anew may have dropped the copy that the proposer made.
                let learns =
                    |node| it.learners.iter().any(|l| l.node == node && l.since <= self.seen);
                if !wanted.iter().all(|&node| it.backups.contains(&node) || learns(node)) {
                    return false;
                }
                it.learners.retain(|learner| !wanted.contains(&learner.node));
                let old = std::mem::replace(&mut it.backups, wanted.clone());
                for node in old.into_iter().filter(|node| !wanted.contains(node)) {
                    it.successor.take_if(|successor| *successor == node);
                    if it.leaving.take_if(|leaving| *leaving == node).is_none() {
                        it.learners.push(Learner { node, since });
                    }
                }
            }
        }
        it.revision += 1;
        true
    }
}
