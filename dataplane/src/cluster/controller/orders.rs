//! What an operator can ask of a cluster.

use crate::cluster::{NodeId, Table};

/// A change to one node. Any node can make it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    /// Move all its copies elsewhere.
    Drain(NodeId),
    /// Take back a drain.
    Keep(NodeId),
    /// It is down, and will never return.
    Forget {
        /// The node.
        node: NodeId,
        /// Even if it has the last copy of some buckets, which then begin again empty.
        lose_data: bool,
    },
}

/// Why an [`Order`] has changed nothing.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum OrderError {
    /// No node has this number.
    #[error("the cluster has no node {0}; `heatsink cluster status` lists them")]
    Unknown(NodeId),
    /// The node, how many would be left, and how many a write needs.
    #[error(
        "draining node {0} would leave {1} running, and a write needs {2} copies (--min-in-sync); \
         add a node first"
    )]
    TooFew(NodeId, usize, u8),
    /// Only a node that is down can be forgotten.
    #[error("node {0} is running; drain it, or stop it first")]
    Running(NodeId),
    /// The node, and of how many buckets it has the last copy.
    #[error(
        "node {0} has the only copy of {1} buckets; start it again, or give up their keys with \
         `heatsink cluster forget --lose-data`"
    )]
    LastCopy(NodeId, usize),
}

impl Order {
    /// The node that it is about.
    pub fn node(self) -> NodeId {
        let (Self::Drain(node) | Self::Keep(node) | Self::Forget { node, .. }) = self;
        node
    }

    /// Changes a table that is about to get its next version.
    pub fn apply(self, table: &mut Table) -> Result<(), OrderError> {
        let id = self.node();
        let place = table.index_of(id).ok_or(OrderError::Unknown(id))?;
        let others = table.nodes.iter().filter(|it| it.id != id && it.up && !it.draining).count();
        match self {
            Self::Drain(_) if others < table.min_in_sync.into() => {
                return Err(OrderError::TooFew(id, others, table.min_in_sync));
            }
            Self::Drain(_) => table.nodes[place].draining = true,
            Self::Keep(_) => table.nodes[place].draining = false,
            Self::Forget { .. } if table.nodes[place].up => return Err(OrderError::Running(id)),
            Self::Forget { lose_data, .. } => {
                let last = table.buckets.iter().filter(|it| it.in_sync().eq([id])).count();
                if last > 0 && (!lose_data || table.nodes.len() == 1) {
                    return Err(OrderError::LastCopy(id, last));
                }
                strike(table, id);
            }
        }
        Ok(())
    }
}

/// Takes a node whose process and data are gone out of the table. Unless it holds nothing, another
/// node must be listed.
pub fn strike(table: &mut Table, id: NodeId) {
    table.nodes.retain(|node| node.id != id);
    let any_up = table.nodes.iter().any(|node| node.up);
    let heirs = table.nodes.iter().filter(|node| node.up || !any_up).map(|node| node.id);
    let heirs: Vec<_> = heirs.collect();
    for (bucket, placement) in table.buckets.iter_mut().enumerate() {
        if placement.primary == id {
            if placement.backups.is_empty() {
                let heir = heirs[bucket % heirs.len()];
                placement.learners.clear();
                placement.backups.push(heir);
            }
            let backups = &placement.backups;
            placement.promote(*backups.iter().find(|it| heirs.contains(it)).unwrap_or(&backups[0]));
        }
        placement.backups.retain(|&it| it != id);
        placement.learners.retain(|it| it.node != id);
        placement.successor.take_if(|it| *it == id);
        placement.leaving.take_if(|it| *it == id);
    }
}
