//! What the cores of a node know of their cluster, and what they ask of it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::{NodeId, Order, Proposal, Table};

/// A primary repeats what it still wants, and may no longer be ready for what it once did.
const PROPOSAL_LIFE: Duration = Duration::from_secs(1);
/// After this long an operator has been told that nothing happened.
pub const ORDER_LIFE: Duration = Duration::from_secs(10);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

/// Wakes the thread that talks to etcd.
#[derive(Clone)]
pub(super) struct Bell(Sender<()>, Receiver<()>);

impl Bell {
    pub fn new() -> Self {
        let (ring, rung) = crossbeam_channel::bounded(1);
        Self(ring, rung)
    }

    pub fn ring(&self) {
        // If it is full, it has been rung already.
        _ = self.0.try_send(());
    }

    pub fn wait(&self, at_most: Duration) {
        _ = self.1.recv_timeout(at_most);
    }
}

/// What is yet to be written to the table: at most one change for each bucket and each node.
#[derive(Clone, Default)]
pub(super) struct Wishes {
    proposals: BTreeMap<u16, (Proposal, Instant)>,
    orders: BTreeMap<NodeId, (Order, Instant)>,
}

impl Wishes {
    pub fn is_empty(&self) -> bool {
        self.proposals.is_empty() && self.orders.is_empty()
    }

    /// Whoever asked learns the outcome from later tables.
    pub fn apply(&self, table: &mut Table) {
        self.proposals.values().for_each(|(proposal, _)| _ = proposal.apply(table));
        self.orders.values().for_each(|(order, _)| _ = order.apply(table));
    }
}

/// A node's membership. It is there from before the first core starts.
pub struct Cluster {
    /// This node.
    pub me: NodeId,
    /// The version of the table in which this process joined.
    pub incarnation: u64,
    pub(crate) marks: super::Desk,
    version: AtomicU64,
    table: Mutex<Arc<Table>>,
    wishes: Mutex<Wishes>,
    bell: Bell,
    asked_to_stop: AtomicBool,
    controller: Mutex<Option<NodeId>>,
    trouble: Mutex<Option<String>>,
}

impl Cluster {
    /// `table` is the one in which `me` has joined.
    pub(super) fn new(me: NodeId, table: Arc<Table>, bell: Bell) -> Self {
        Self {
            me,
            incarnation: table.version,
            marks: super::Desk::default(),
            version: AtomicU64::new(table.version),
            table: Mutex::new(table),
            wishes: Mutex::default(),
            bell,
            asked_to_stop: AtomicBool::new(false),
            controller: Mutex::default(),
            trouble: Mutex::default(),
        }
    }

    /// The version of [`Cluster::table`], at the cost of one load.
    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// The latest table that this node has seen. Only what etcd has committed gets here.
    pub fn table(&self) -> Arc<Table> {
        lock(&self.table).clone()
    }

    /// Takes `table` if it is newer, and says so. The caller then wakes the cores.
    pub(super) fn install(&self, table: Arc<Table>) -> bool {
        let mut current = lock(&self.table);
        let newer = table.version > current.version;
        if newer {
            *current = table;
            self.version.store(current.version, Ordering::Release);
        }
        newer
    }

    /// Has a change written to the table, in one batch with the others that wait. It replaces an
    /// earlier one for its bucket, and is dropped if etcd does not take it within a second.
    pub fn propose(&self, proposal: Proposal) {
        lock(&self.wishes).proposals.insert(proposal.bucket, (proposal, Instant::now()));
        self.bell.ring();
    }

    /// Has an order carried out, if it is still valid when its turn comes.
    pub fn order(&self, order: Order) {
        lock(&self.wishes).orders.insert(order.node(), (order, Instant::now()));
        self.bell.ring();
    }

    pub(super) fn wishes(&self) -> Wishes {
        let mut wishes = lock(&self.wishes);
        wishes.proposals.retain(|_, (_, made)| made.elapsed() < PROPOSAL_LIFE);
        wishes.orders.retain(|_, (_, made)| made.elapsed() < ORDER_LIFE);
        wishes.clone()
    }

    /// Forgets wishes that have been decided.
    pub(super) fn settle(&self, decided: &Wishes) {
        let mut wishes = lock(&self.wishes);
        wishes.proposals.retain(|bucket, wish| decided.proposals.get(bucket) != Some(wish));
        wishes.orders.retain(|node, wish| decided.orders.get(node) != Some(wish));
    }

    /// Has the node's buckets handed over, and the node stopped after that.
    pub fn ask_to_stop(&self) {
        self.asked_to_stop.store(true, Ordering::SeqCst);
        self.bell.ring();
    }

    pub(super) fn is_asked_to_stop(&self) -> bool {
        self.asked_to_stop.load(Ordering::SeqCst)
    }

    /// The node that was the controller when etcd was last read.
    pub fn controller(&self) -> Option<NodeId> {
        *lock(&self.controller)
    }

    pub(super) fn set_controller(&self, node: Option<NodeId>) {
        *lock(&self.controller) = node;
    }

    /// Why the table cannot change now, as one line.
    pub fn trouble(&self) -> Option<String> {
        lock(&self.trouble).clone()
    }

    /// Returns the one before.
    pub(super) fn set_trouble(&self, trouble: Option<String>) -> Option<String> {
        std::mem::replace(&mut lock(&self.trouble), trouble)
    }
}
