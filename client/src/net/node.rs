//! One server as the client sees it. All routing is here.

use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use heatsink_wire::{BUCKETS, RoutingTable, bucket};

use super::Executor;
use super::driver::Driver;
use super::lines::Lines;
use super::link::Link;
use crate::Config;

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
}

impl Node {
    /// A node whose every key goes to `core`, for which the caller must start the driver.
    pub(super) fn new(config: Config, executor: Box<dyn Executor>, core: u16) -> Arc<Self> {
        let links: Box<[OnceLock<_>]> = (0..BUCKETS).map(|_| OnceLock::new()).collect();
        links[usize::from(core)].get_or_init(|| Arc::new(Link::new(&config)));
        let owners = (0..BUCKETS).map(|_| AtomicU16::new(core)).collect();
        let (cores, lines) = (AtomicU16::new(0), Mutex::default());
        Arc::new(Self { config, executor, links, owners, cores, lines })
    }

    /// The link for a command on `key`.
    #[inline]
    pub fn route(&self, key: &[u8]) -> &Link {
        self.link(self.core_of(key))
    }

    #[inline]
    pub(super) fn core_of(&self, key: &[u8]) -> usize {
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
    pub(super) fn adopt(self: &Arc<Self>, routing: &RoutingTable) {
        for (core, link) in self.links[..routing.cores()].iter().enumerate() {
            if link.get().is_none() && link.set(Arc::new(Link::new(&self.config))).is_ok() {
                let link = Arc::clone(self.link(core));
                self.executor.drive(Driver::new(Arc::clone(self), core, link));
            }
        }
        for (bucket, owner) in (0..).zip(&self.owners) {
            owner.store(routing.owner(bucket) as u16, Ordering::Release);
        }
        self.cores.store(routing.cores() as u16, Ordering::Release);
    }

    /// Fails every call and ends every driver.
    pub fn close(&self) {
        self.links.iter().filter_map(OnceLock::get).for_each(|link| link.close());
        self.close_lines();
    }
}
