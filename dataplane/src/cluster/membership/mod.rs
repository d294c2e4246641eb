//! A node's dealings with etcd, on threads of their own: no core ever waits for it.

mod agent;
mod counter;
mod identity;
mod join;
mod lease;
mod marks;
mod refusal;
mod registry;

use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use heatsink_engine::storage::label;

pub(crate) use marks::{Desk, Edit};
pub use refusal::Refusal;
#[cfg(test)]
pub(super) use {identity::Identity, registry::Record, registry::encode};

use super::Cluster;
use super::handle::Bell;
use crate::node::Node;
use crate::settings::{Engine, Values};
use agent::Agent;
use counter::Counter;
use join::{Applicant, Joined, patiently};
use lease::Lease;
use registry::Registry;

const WATCH_RETRY: Duration = Duration::from_millis(200);
const FAREWELL: Duration = Duration::from_secs(1);

struct Shared {
    registry: Registry,
    lease: Lease,
    bell: Bell,
}

/// Tells a thread how long it is wanted.
#[derive(Clone)]
struct Shift(Receiver<()>);

impl Shift {
    /// Sleeps, but no longer than the shift lasts.
    fn goes_on_after(&self, pause: Duration) -> bool {
        self.0.recv_timeout(pause) == Err(RecvTimeoutError::Timeout)
    }
}

/// Threads that end together.
struct Crew {
    shift: Shift,
    /// The shift ends when this is dropped.
    employer: Option<Sender<()>>,
    threads: Vec<JoinHandle<()>>,
}

impl Crew {
    fn new() -> Self {
        let (employer, shift) = crossbeam_channel::bounded(0);
        Self { shift: Shift(shift), employer: Some(employer), threads: Vec::new() }
    }

    fn spawn(
        &self,
        name: &str,
        work: impl FnOnce(&Shift) + Send + 'static,
    ) -> Result<JoinHandle<()>, Refusal> {
        let shift = self.shift.clone();
        Ok(thread::Builder::new().name(name.to_owned()).spawn(move || work(&shift))?)
    }
}

/// A node's place in its cluster. Dropping it tells the others at once that the node is down.
pub struct Membership {
    shared: Arc<Shared>,
    crew: Crew,
    /// Until the node serves.
    joined: Option<Joined>,
    node: Weak<Node>,
}

impl Membership {
    /// Enters a node that listens on `bound` in the table, if its settings name a cluster. Every
    /// refusal comes here, before the data is opened.
    pub fn join(values: &Values, bound: SocketAddr) -> Result<Option<(Self, Cluster)>, Refusal> {
        let Values { replicas, min_in_sync, .. } = *values;
        if values.etcd.is_empty() {
            return identity::check_single(values).map(|()| None);
        } else if min_in_sync > replicas + 1 {
            return Err(Refusal::Unwritable { replicas, min_in_sync });
        } else if values.engine == Engine::Durable {
            label::check_unused(&values.dir)?;
        }
        let (address, registry) = (join::advertised(values, bound)?, Registry::new(values)?);
        let term = Duration::from_secs(values.node_timeout_secs);
        let lease = patiently(|| Ok(Lease::take(&registry.etcd, term)?))?;
        let shared = Arc::new(Shared { registry, lease, bell: Bell::new() });
        let mut this =
            Self { shared: shared.clone(), crew: Crew::new(), joined: None, node: Weak::new() };
        this.employ("etcd-lease", |Shared { registry, lease, bell }, shift| {
            lease.keep(&registry.etcd, shift, || bell.ring());
        })?;

        let (registry, lease) = (&shared.registry, &shared.lease);
        let joined = Applicant { values, address, registry, lease }.join()?;
        tracing::info!("this is node {} of the cluster {:?}", joined.me, registry.name);
        let cluster = Cluster::new(joined.me, joined.record.table.clone(), shared.bell.clone());
        this.joined = Some(joined);
        Ok(Some((this, cluster)))
    }

    fn employ(
        &mut self,
        name: &str,
        work: impl FnOnce(&Shared, &Shift) + Send + 'static,
    ) -> Result<(), Refusal> {
        let shared = self.shared.clone();
        let thread = self.crew.spawn(name, move |shift| work(&shared, shift))?;
        self.crew.threads.push(thread);
        Ok(())
    }

    /// Ties the data folder to the cluster, and announces that the node has loaded its data.
    pub fn start(&mut self, node: &Arc<Node>) -> Result<(), Refusal> {
        let Joined { mut identity, record, .. } = self.joined.take().expect("a node starts once");
        let values = node.settings.current();
        (identity.cluster, identity.name) = (record.table.cluster, values.cluster_name);
        identity.seen = record.table.version;
        self.node = Arc::downgrade(node);
        if values.engine == Engine::Durable {
            let (mut counter, node) =
                (Counter { dir: values.dir, identity: identity.clone() }, node.clone());
            patiently(|| counter.advance(&self.shared, cluster_of(&node)))?;
            self.employ("etcd-count", move |shared, shift| {
                counter.run(shared, cluster_of(&node), shift);
            })?;
        }
        let marked = node.clone();
        self.employ("etcd-marks", move |shared, shift| {
            cluster_of(&marked).marks.run(&shared.registry, &marked, shift);
        })?;
        let node = node.clone();
        self.employ("etcd-agent", move |shared, shift| {
            let agent = Agent::new(shared, &node, identity, record);
            if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| agent.run(shift))).is_err()
            {
                node.fail("the thread that follows etcd has panicked");
            }
        })?;
        let (shared, weak) = (self.shared.clone(), self.node.clone());
        self.watch(self.shared.registry.state(), move || shared.bell.ring())?;
        self.watch(self.shared.registry.marks(), move || {
            weak.upgrade().inspect(|node| cluster_of(node).marks.ring());
        })
    }

    /// Has `ring` called whenever a key under `prefix` may have changed. Nobody waits for the
    /// thread, which may be in a long read.
    fn watch(&self, prefix: String, ring: impl Fn() + Send + 'static) -> Result<(), Refusal> {
        let shared = self.shared.clone();
        self.crew.spawn("etcd-watch", move |shift| {
            let ring = || {
                ring();
                shift.goes_on_after(Duration::ZERO)
            };
            let mut pause = Duration::ZERO;
            while shift.goes_on_after(pause) {
                let outcome = shared.registry.etcd.watch(&prefix, ring);
                pause = if outcome.is_ok() { WATCH_RETRY / 20 } else { WATCH_RETRY };
            }
        })?;
        Ok(())
    }
}

fn cluster_of(node: &Node) -> &Cluster {
    node.cluster.as_ref().expect("a member has its cluster")
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.crew.employer = None;
        self.shared.bell.ring();
        // Without etcd there is nothing to say, and the threads may be waiting for it.
        if self.node.upgrade().is_none_or(|node| cluster_of(&node).trouble().is_none()) {
            self.crew.threads.drain(..).for_each(|thread| _ = thread.join());
            // If this fails, the lease runs out by itself.
            _ = self.shared.registry.etcd.revoke(self.shared.lease.id(), FAREWELL);
        }
    }
}
