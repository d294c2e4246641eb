//! A cluster's table: its nodes, and which of them hold each bucket.

use std::fmt;
use std::net::SocketAddr;

use rkyv::rancor::Failure;
use rkyv::{Archive, Deserialize, Serialize};

use crate::error::within;
use crate::{BUCKETS, WireError};

/// The most nodes that a table lists.
pub const MAX_NODES: usize = 1_024;
/// The most backups that a bucket can be asked to have.
pub const MAX_REPLICAS: u8 = 7;

/// A node's number, which its cluster never gives out again. It belongs to the node's data: a node
/// that comes back with an empty disk gets a new one.
#[derive(
    Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash,
)]
pub struct NodeId(pub u32);

impl fmt::Display for NodeId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// One node of a cluster.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Its number.
    pub id: NodeId,
    /// Drawn at random when its data folder was first used.
    pub disk: u128,
    /// Where clients and other nodes reach it.
    pub address: SocketAddr,
    /// How many cores it has, for [`core_of`](crate::core_of). A restart may change this.
    pub cores: u16,
    /// Its share of the buckets, relative to the other nodes' weights.
    pub weight: u16,
    /// Nodes of one rack may fail together. The empty name is a rack of this node alone.
    pub rack: String,
    /// The version of the table in which its latest process joined.
    pub incarnation: u64,
    /// Whether it keeps its lease in etcd.
    pub up: bool,
    /// Its process is about to end, and hands over the buckets of which it is primary.
    pub stopping: bool,
    /// It is leaving for good, and gives up all its copies.
    pub draining: bool,
    /// Whether it serves copies of other nodes' hot keys.
    pub zone: bool,
}

impl Member {
    /// A running node of weight 1, in no rack.
    pub fn new(id: NodeId, address: SocketAddr, cores: u16) -> Self {
        Self {
            id,
            disk: 0,
            address,
            cores,
            weight: 1,
            rack: String::new(),
            incarnation: 0,
            up: true,
            stopping: false,
            draining: false,
            zone: false,
        }
    }
}

/// A node that is being given a copy of a bucket.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Learner {
    /// The node.
    pub node: NodeId,
    /// The version of the table that named it, which tells two attempts of one node apart.
    pub since: u64,
}

/// Which nodes hold one bucket.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// Starts at 1, and grows whenever another process becomes the primary.
    pub epoch: u64,
    /// The node that serves it.
    pub primary: NodeId,
    /// The other nodes that have every acknowledged write.
    pub backups: Vec<NodeId>,
    /// The nodes that are to become backups.
    pub learners: Vec<Learner>,
    /// The backup to which the primary is asked to hand the bucket over.
    pub successor: Option<NodeId>,
    /// The backup that the primary is asked to let go.
    pub leaving: Option<NodeId>,
    /// How many of its primaries' proposals have been applied.
    pub revision: u64,
}

impl Placement {
    /// A bucket in its first epoch.
    pub fn new(primary: NodeId, backups: Vec<NodeId>) -> Self {
        let (learners, successor, leaving) = (Vec::new(), None, None);
        Self { epoch: 1, primary, backups, learners, successor, leaving, revision: 0 }
    }

    /// Starts a new epoch under `node`, which must be in sync. The old primary stays in sync until
    /// the new one lets it go: only that one knows when its lease is over.
    pub fn promote(&mut self, node: NodeId) {
        assert!(self.in_sync().any(|it| it == node), "node {node} is not in sync");
        let old = std::mem::replace(&mut self.primary, node);
        self.backups.iter_mut().filter(|it| **it == node).for_each(|it| *it = old);
        self.leaving.take_if(|it| *it == node);
        (self.epoch, self.successor) = (self.epoch + 1, None);
    }

    /// The primary, then the backups.
    pub fn in_sync(&self) -> impl Iterator<Item = NodeId> + '_ {
        std::iter::once(self.primary).chain(self.backups.iter().copied())
    }

    /// The primary, the backups, then the learners.
    pub fn holders(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.in_sync().chain(self.learners.iter().map(|learner| learner.node))
    }
}

/// All that the nodes of a cluster agree on.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Table {
    /// Drawn at random when the cluster was founded.
    pub cluster: u128,
    /// Grows by one with each change. A reader may miss versions.
    pub version: u64,
    /// How many backups each bucket should have.
    pub replicas: u8,
    /// How many copies a write needs, the primary's included.
    pub min_in_sync: u8,
    /// The most nodes that are to be zones. [`MAX_NODES`] is all.
    pub zones: u16,
    /// The number that the next new node gets.
    pub next_node: NodeId,
    /// In the order of their numbers.
    pub nodes: Vec<Member>,
    /// Empty until enough nodes have joined. Then one for each bucket.
    pub buckets: Vec<Placement>,
}

impl Table {
    /// The table of a cluster that no node has joined yet.
    pub fn new(cluster: u128, replicas: u8, min_in_sync: u8) -> Self {
        Self {
            cluster,
            version: 0,
            replicas,
            min_in_sync,
            zones: MAX_NODES as u16,
            next_node: NodeId(1),
            nodes: Vec::new(),
            buckets: Vec::new(),
        }
    }

    /// Where the node `id` is in [`Table::nodes`].
    pub fn index_of(&self, id: NodeId) -> Option<usize> {
        self.nodes.binary_search_by_key(&id, |node| node.id).ok()
    }

    /// The node `id`. Every node that a bucket names is there.
    pub fn node(&self, id: NodeId) -> Option<&Member> {
        self.index_of(id).map(|index| &self.nodes[index])
    }

    /// The node `id`, to change it.
    pub fn node_mut(&mut self, id: NodeId) -> Option<&mut Member> {
        self.index_of(id).map(|index| &mut self.nodes[index])
    }

    /// Whether the node `id` is listed and running.
    pub fn is_up(&self, id: NodeId) -> bool {
        self.node(id).is_some_and(|node| node.up)
    }

    /// The primary of `bucket`, once the buckets are dealt.
    pub fn primary(&self, bucket: u16) -> Option<&Member> {
        self.node(self.buckets.get(usize::from(bucket))?.primary)
    }

    /// The bytes that [`Table::decode`] reads.
    pub fn encode(&self) -> Vec<u8> {
        rkyv::to_bytes::<Failure>(self).expect("a table fits in an archive").into_vec()
    }

    /// Reads a table, which has passed [`Table::check`] and has all [`BUCKETS`] or none.
    pub fn decode(bytes: &[u8]) -> Result<Self, WireError> {
        let table = rkyv::from_bytes::<Self, Failure>(bytes)
            .map_err(|_| WireError::Malformed("the table is not a valid archive"))?;
        if ![0, BUCKETS].contains(&table.buckets.len()) {
            return Err(WireError::Malformed("the table has the wrong number of buckets"));
        }
        table.check().map(|()| table)
    }

    /// Whether the table agrees with itself.
    pub fn check(&self) -> Result<(), WireError> {
        let require = |holds: bool, fault| holds.then_some(()).ok_or(WireError::Malformed(fault));
        within("the number of nodes", self.nodes.len() as u64, MAX_NODES as u64)?;
        within("the number of replicas", self.replicas.into(), MAX_REPLICAS.into())?;
        let ids = self.nodes.iter().map(|node| node.id).chain([self.next_node]);
        require(ids.is_sorted_by(|a, b| a < b), "the table's nodes are out of order")?;
        for node in &self.nodes {
            within("the number of cores", node.cores.into(), BUCKETS as u64)?;
            require(node.cores > 0 && node.weight > 0, "a node has no cores or no weight")?;
        }
        let mut seen_in = vec![usize::MAX; self.nodes.len()];
        for (bucket, placement) in self.buckets.iter().enumerate() {
            for holder in placement.holders() {
                let seen = self.index_of(holder).map(|index| &mut seen_in[index]);
                let once = seen.is_some_and(|seen| std::mem::replace(seen, bucket) != bucket);
                require(once, "a bucket names a node twice, or one that is not there")?;
            }
        }
        Ok(())
    }
}
