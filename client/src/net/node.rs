//! One server as the client sees it. All routing is here.

use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, OnceLock};

use heatsink_wire::{BUCKETS, RoutingTable, bucket};

use super::Executor;
use super::link::Link;
use crate::Config;

pub(crate) struct Node {
    pub config: Config,
    pub executor: Box<dyn Executor>,
    /// By core. A link stays when the server comes back with fewer cores, for the calls that it
    /// holds: any core serves any key, at the price of a hop.
    links: Box<[OnceLock<Box<Link>>]>,
    /// The core of each bucket, which always has a link.
    owners: Box<[AtomicU16]>,
}

impl Node {
    /// A node whose every key goes to `core`, for which the caller must start the driver.
    pub(super) fn new(config: Config, executor: Box<dyn Executor>, core: u16) -> Arc<Self> {
        let links: Box<[OnceLock<_>]> = (0..BUCKETS).map(|_| OnceLock::new()).collect();
        links[usize::from(core)].get_or_init(|| Box::new(Link::new(&config)));
        let owners = (0..BUCKETS).map(|_| AtomicU16::new(core)).collect();
        Arc::new(Self { config, executor, links, owners })
    }

    /// The link for a command on `key`.
    #[inline]
    pub fn route(&self, key: &[u8]) -> &Link {
        self.link(self.owners[usize::from(bucket(key))].load(Ordering::Acquire).into())
    }

    #[inline]
    pub(super) fn link(&self, core: usize) -> &Link {
        self.links[core].get().expect("a core gets its link before any key or driver")
    }

    /// Takes on the routing of a welcome, and connects to the cores that are new.
    pub(super) fn adopt(self: &Arc<Self>, routing: &RoutingTable) {
        for (core, link) in self.links[..routing.cores()].iter().enumerate() {
            if link.get().is_none() && link.set(Box::new(Link::new(&self.config))).is_ok() {
                self.executor.drive(Arc::clone(self), core);
            }
        }
        for (bucket, owner) in (0..).zip(&self.owners) {
            owner.store(routing.owner(bucket) as u16, Ordering::Release);
        }
    }

    /// Fails every call and ends every driver.
    pub fn close(&self) {
        self.links.iter().filter_map(OnceLock::get).for_each(|link| link.close());
    }
}
