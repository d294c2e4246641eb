//! A node's way into the table, before it opens its data.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use heatsink_engine::storage::label;

use super::Refusal;
use super::identity::{Identity, unique};
use super::lease::Lease;
use super::registry::{LOADING, Reading, Record, Registry};
use crate::cluster::etcd::EtcdError;
use crate::cluster::{NodeId, Table};
use crate::settings::{Engine, Values};

/// For how long a start waits for etcd to answer.
const ETCD_PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(100);

/// A node that is in the table, and whose lease keeps others from taking its place.
pub struct Joined {
    pub me: NodeId,
    pub identity: Identity,
    pub record: Record,
}

/// Where the others reach a node that listens on `bound`.
pub fn advertised(values: &Values, bound: SocketAddr) -> Result<SocketAddr, Refusal> {
    let text = values.advertise.as_str();
    let refuse = |text: &dyn ToString, cause: &dyn ToString| {
        Refusal::Advertise(text.to_string(), cause.to_string())
    };
    let address = if text.is_empty() {
        bound
    } else {
        let has_port = text.contains(':') && text.parse::<IpAddr>().is_err();
        let found =
            if has_port { text.to_socket_addrs() } else { (text, bound.port()).to_socket_addrs() };
        let found = found.map_err(|cause| refuse(&text, &cause))?;
        let fitting = found.min_by_key(|address| address.is_ipv4() != bound.is_ipv4());
        fitting.ok_or_else(|| refuse(&text, &"the name has no address"))?
    };
    if address.ip().is_unspecified() || address.port() == 0 {
        return Err(refuse(&address, &"nobody can connect to that"));
    }
    Ok(SocketAddr::new(address.ip().to_canonical(), address.port()))
}

/// Repeats a request for as long as there is hope that etcd is only starting.
pub fn patiently<T>(mut request: impl FnMut() -> Result<T, Refusal>) -> Result<T, Refusal> {
    let (given_up, mut has_said) = (Instant::now() + ETCD_PATIENCE, false);
    loop {
        match request() {
            Err(Refusal::Etcd(error @ EtcdError::Unavailable(..))) if Instant::now() < given_up => {
                if !std::mem::replace(&mut has_said, true) {
                    tracing::warn!("{error} (trying for {} s)", ETCD_PATIENCE.as_secs());
                }
                thread::sleep(RETRY);
            }
            outcome => return outcome,
        }
    }
}

pub struct Applicant<'a> {
    pub values: &'a Values,
    pub address: SocketAddr,
    pub registry: &'a Registry,
    pub lease: &'a Lease,
}

impl Applicant<'_> {
    pub fn join(&self) -> Result<Joined, Refusal> {
        let (disk, mut rival_since) = (unique(), None);
        loop {
            match patiently(|| self.attempt(disk)) {
                Ok(Some(joined)) => return Ok(joined),
                Ok(None) => thread::sleep(RETRY.mul_f32(fastrand::f32() / 4.0)),
                // The rival may be this node's last process, whose lease has yet to run out.
                Err(refusal @ (Refusal::Copied(node, _) | Refusal::DuplicateAddress(node, _))) => {
                    let since = rival_since.get_or_insert_with(|| {
                        tracing::info!("waiting for the lease of node {node} to end");
                        Instant::now()
                    });
                    if since.elapsed() > 2 * self.lease.term {
                        return Err(refusal);
                    }
                    thread::sleep(RETRY);
                }
                Err(refusal) => return Err(refusal),
            }
        }
    }

    /// Gives nothing if another node has changed the table meanwhile.
    fn attempt(&self, disk: u128) -> Result<Option<Joined>, Refusal> {
        let Self { values, address, registry, lease } = *self;
        let Reading { record, live, .. } = registry.read(None, None)?;
        // Read after etcd, as a process that is just ending writes them in the other order.
        let identity = Identity::of(values, disk)?;
        identity.check_cluster(&registry.name, record.as_ref())?;
        let record = record.unwrap_or_else(|| {
            let table = Table::new(unique(), values.replicas, values.min_in_sync);
            let table = Arc::new(Table { zones: values.hotzone_nodes, ..table });
            Record { table, engine: values.engine, revision: 0 }
        });
        let (table, me) = identity.enter(values, address, &record)?;

        let lease = lease.id();
        let is_running = |id| live.get(&id).is_some_and(|entry| entry.lease != lease);
        for rival in record.table.nodes.iter().filter(|node| is_running(node.id)) {
            if rival.id == me {
                return Err(Refusal::Copied(me, rival.address));
            } else if rival.address == address {
                return Err(Refusal::DuplicateAddress(rival.id, address));
            }
        }
        if values.engine == Engine::Durable {
            let (found, reached) = (identity.count, registry.count_of(identity.disk)?);
            if found < reached {
                let dir = values.dir.clone();
                return Err(Refusal::OlderCopy { dir, node: me, found, reached });
            } else if identity.cluster == 0 {
                // If the process ends after the swap, the next one has to know itself in the table.
                label::check_unused(&values.dir)?;
                identity.write(&values.dir)?;
            }
        }
        let (key, revision) = (registry.live(me), live.get(&me).map_or(0, |entry| entry.revision));
        let swapped = registry
            .swap(&record, table, |it| it.if_unchanged(&key, revision).put(&key, LOADING, lease))?;
        Ok(swapped.map(|record| Joined { me, identity, record }))
    }
}
