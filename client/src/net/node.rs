//! The server that the client was given, and the way to its cores or to the rest of its cluster.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use heatsink_wire::{BUCKETS, Welcome, bucket};

use super::driver::Driver;
use super::lines::Lines;
use super::link::Link;
use super::{Cluster, Executor};
use crate::{Config, Result};

/// One core of one server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    /// `None` for the configured one.
    pub address: Option<SocketAddr>,
    pub core: u16,
}

pub(crate) struct Node {
    pub config: Config,
    pub executor: Box<dyn Executor>,
    /// By core. A link stays when the server comes back with fewer cores, for the calls that it
    /// holds: any core serves any key, at the price of a hop.
    links: Box<[OnceLock<Arc<Link>>]>,
    /// The core of each bucket, which always has a link.
    owners: Box<[AtomicU16]>,
    /// With one core, no key need be hashed.
    cores: AtomicU16,
    pub(super) lines: Mutex<Lines>,
    /// Once this is set, it does the routing.
    pub cluster: OnceLock<Cluster>,
}

impl Node {
    /// A node whose every key goes to `core`, for which the caller must start the driver.
    pub(super) fn new(config: Config, executor: Box<dyn Executor>, core: u16) -> Arc<Self> {
        let links: Box<[OnceLock<_>]> = (0..BUCKETS).map(|_| OnceLock::new()).collect();
        links[usize::from(core)].get_or_init(|| Arc::new(Link::new(&config)));
        let owners = (0..BUCKETS).map(|_| AtomicU16::new(core)).collect();
        let (cores, lines) = (AtomicU16::new(0), Mutex::default());
        Arc::new(Self { config, executor, links, owners, cores, lines, cluster: OnceLock::new() })
    }

    /// The link for a command on `key`.
    #[inline]
    pub fn route(&self, key: &[u8]) -> &Link {
        self.link(self.core_of(key))
    }

    /// Where [`Node::route`] leads.
    pub fn place_of(&self, key: &[u8]) -> Place {
        Place { address: None, core: self.core_of(key) as u16 }
    }

    #[inline]
    fn core_of(&self, key: &[u8]) -> usize {
        match self.cores.load(Ordering::Acquire) {
            1 => 0,
            _ => self.owners[usize::from(bucket(key))].load(Ordering::Acquire).into(),
        }
    }

    #[inline]
    pub(super) fn link(&self, core: usize) -> &Arc<Link> {
        self.links[core].get().expect("a core gets its link before any key or driver")
    }

    /// Takes on the routing of a welcome, and connects to the cores that are new.
    pub(super) fn adopt(self: &Arc<Self>, welcome: &Welcome) {
        if welcome.clustered {
            return self.join_cluster();
        }
        let routing = &welcome.routing;
        for (core, link) in self.links[..routing.cores()].iter().enumerate() {
            if link.get().is_none() && link.set(Arc::new(Link::new(&self.config))).is_ok() {
                let (link, core) = (Arc::clone(self.link(core)), core as u16);
                self.executor.drive(Driver::new(
                    Arc::clone(self),
                    Place { address: None, core },
                    link,
                ));
            }
        }
        for (bucket, owner) in (0..).zip(&self.owners) {
            owner.store(routing.owner(bucket) as u16, Ordering::Release);
        }
        self.cores.store(routing.cores() as u16, Ordering::Release);
    }

    /// A single server may come back as the first node of a cluster.
    fn join_cluster(self: &Arc<Self>) {
        let core = self.core_of(b"");
        let cluster = || Cluster::new(&self.config, core as u16, Arc::clone(self.link(core)));
        let mut is_new = false;
        self.cluster.get_or_init(|| {
            is_new = true;
            cluster()
        });
        if is_new {
            let node = Arc::clone(self);
            self.executor.spawn(Box::pin(async move {
                node.cluster.get().expect("it has been set").follow(&node).await;
            }));
        }
    }

    /// Gets a cluster's first table, once the first connection has its driver.
    pub(super) async fn chart(self: Arc<Self>) -> Result<Arc<Self>> {
        /// Ends the tasks that have been started, if connecting fails or is given up.
        struct Unfinished<'a>(Option<&'a Node>);
        impl Drop for Unfinished<'_> {
            fn drop(&mut self) {
                self.0.inspect(|node| node.close());
            }
        }
        if let Some(cluster) = self.cluster.get() {
            let mut unfinished = Unfinished(Some(&self));
            cluster.refresh(&self, cluster.home, self.config.connect_timeout).await?;
            unfinished.0 = None;
        }
        Ok(self)
    }

    /// Fails every call and ends every driver.
    pub fn close(&self) {
        self.links.iter().filter_map(OnceLock::get).for_each(|link| link.close());
        self.close_lines();
        self.cluster.get().inspect(|cluster| cluster.close());
    }
}
