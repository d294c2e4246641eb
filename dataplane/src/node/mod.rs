//! All that the cores of a node share. Data is not among it.

mod chain;
mod clients;
mod clock;
mod doorbell;
mod meters;
mod sync;
mod usage;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use crossbeam_queue::SegQueue;
use crossbeam_utils::CachePadded;
use hdrhistogram::Histogram;
use heatsink_engine::storage::Space;

pub use chain::{Cursor, Ticket};
pub use clients::{Address, ClientCard, Clients, Details};
pub use clock::Clock;
pub use doorbell::Doorbell;
pub use usage::Usage;

use crate::access::Access;
use crate::backup::Backups;
use crate::cluster::Cluster;
use crate::cluster::zone::Zones;
use crate::hot::Hub;
use crate::memory::Memory;
use crate::metrics::Report;
use crate::monitor::Monitors;
use crate::pubsub::Channels;
use crate::reactor::{self, Mail};
use crate::script::Scripts;
use crate::settings::{Settings, Values};
use crate::slowlog::Slowlog;
use crate::tls::Certificates;
use crate::tracking::Trackers;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

/// What a core has done since the start. It stores these once a turn.
#[derive(Default)]
pub struct CoreStats {
    /// Requests run on this core.
    pub requests: AtomicU64,
    /// Requests of its connections that other cores ran.
    pub cross_core_requests: AtomicU64,
    pub hot_copy_hits: AtomicU64,
    pub hotzone_hits: AtomicU64,
    pub keyspace_hits: AtomicU64,
    pub keyspace_misses: AtomicU64,
    /// The time it did not sleep, in microseconds.
    pub busy_micros: AtomicU64,
    pub received_bytes: AtomicU64,
    pub sent_bytes: AtomicU64,
}

/// How to reach one core, and what it says about itself.
pub struct Core {
    /// Bounded by what can be in flight: each connection has at most one batch out.
    pub mailbox: SegQueue<Mail>,
    pub doorbell: CachePadded<Doorbell>,
    /// The core's ring, by which other rings wake it.
    pub ring: OnceLock<OwnedFd>,
    /// An eventfd, by which threads without a ring wake it.
    pub bell: File,
    /// Its shard's tree, in the durable engine.
    pub tree: OnceLock<heatsink_engine::storage::TreeHandle>,
    /// Its log is behind, so writes to its shard have to wait.
    pub congested: AtomicBool,
    /// Some of its keys are on disk only.
    pub partial: AtomicBool,
    pub connections: AtomicUsize,
    pub stats: CachePadded<CoreStats>,
    pub usage: Arc<Usage>,
    latency: Mutex<Histogram<u64>>,
    report: Mutex<Report>,
}

/// An empty histogram of microseconds.
pub fn latency_histogram() -> Histogram<u64> {
    Histogram::new_with_bounds(1, 60_000_000, 2).expect("the bounds are valid")
}

impl Core {
    fn new() -> io::Result<Self> {
        Ok(Self {
            mailbox: SegQueue::new(),
            doorbell: CachePadded::default(),
            ring: OnceLock::new(),
            tree: OnceLock::new(),
            bell: reactor::event_file()?,
            congested: AtomicBool::new(false),
            partial: AtomicBool::new(false),
            connections: AtomicUsize::new(0),
            stats: CachePadded::default(),
            usage: Arc::default(),
            latency: Mutex::new(latency_histogram()),
            report: Mutex::default(),
        })
    }

    /// Makes the core take a turn. Any thread may call it.
    pub fn wake(&self) {
        // This fails only if the counter is full, and then the core is woken already.
        _ = (&self.bell).write(&1u64.to_ne_bytes());
    }

    /// Leaves mail from outside a reactor.
    pub fn post(&self, mail: Mail) {
        self.mailbox.push(mail);
        self.wake();
    }

    /// What it has last left for the metrics.
    pub fn report(&self) -> MutexGuard<'_, Report> {
        lock(&self.report)
    }

    /// Microseconds from the arrival of a request to the release of its reply, in the last second.
    pub fn latency(&self) -> MutexGuard<'_, Histogram<u64>> {
        lock(&self.latency)
    }
}

pub struct Node {
    pub address: SocketAddr,
    /// Differs with each start.
    pub run_id: String,
    pub settings: Settings,
    pub access: Access,
    pub certificates: Option<Arc<Certificates>>,
    /// None on a single node. Every core is woken when its table changes.
    pub cluster: Option<Cluster>,
    pub zones: Zones,
    pub clock: Clock,
    pub cores: Box<[Core]>,
    pub doors: crate::cluster::Doors,
    pub clients: Clients,
    pub meters: meters::Meters,
    pub channels: Channels,
    pub trackers: Trackers,
    pub monitors: Monitors,
    slowlog: Mutex<Slowlog>,
    pub hot: Arc<Hub>,
    pub backups: Arc<Backups>,
    pub scripts: Scripts,
    /// How many blocking commands have had to wait, which gives each its place in line.
    pub waiters_parked: CachePadded<AtomicU64>,
    pub memory: Memory,
    /// The data folder's disk. The memory engine has none.
    pub space: OnceLock<Arc<Space>>,
    /// How many cores are congested.
    pub congested: AtomicUsize,
    /// How often a core has changed its [`Core::partial`].
    pub partial_changes: AtomicU64,
    /// Cores that may still have connections. Once there are none after a stop, all can leave.
    pub serving: AtomicUsize,
    /// What each of INFO's counters read at the last `CONFIG RESETSTAT`.
    stats_baseline: Mutex<HashMap<&'static str, u64>>,
    stopping: AtomicBool,
    halted: AtomicBool,
    failure: OnceLock<String>,
}

impl Node {
    pub fn new(
        values: Values,
        address: SocketAddr,
        certificates: Option<Arc<Certificates>>,
        access: Access,
        cluster: Option<Cluster>,
    ) -> io::Result<Self> {
        Ok(Self {
            address,
            run_id: std::iter::repeat_with(|| fastrand::digit(16)).take(40).collect(),
            zones: cluster.as_ref().map(|_| Zones::new(values.cores)).unwrap_or_default(),
            cluster,
            access,
            certificates,
            clock: Clock::new(),
            cores: (0..values.cores).map(|_| Core::new()).collect::<io::Result<_>>()?,
            doors: crate::cluster::Doors::new(values.cores),
            clients: Clients::default(),
            meters: Default::default(),
            channels: Channels::default(),
            trackers: Trackers::default(),
            monitors: Monitors::default(),
            slowlog: Mutex::default(),
            hot: Arc::new(Hub::new(values.cores)),
            backups: Arc::default(),
            scripts: Scripts::default(),
            waiters_parked: CachePadded::default(),
            memory: Memory::new(&values),
            space: OnceLock::new(),
            congested: AtomicUsize::new(0),
            partial_changes: AtomicU64::new(0),
            serving: AtomicUsize::new(values.cores),
            stats_baseline: Mutex::default(),
            stopping: AtomicBool::new(false),
            halted: AtomicBool::new(false),
            failure: OnceLock::new(),
            settings: Settings::new(values),
        })
    }

    pub fn stats_baseline(&self) -> MutexGuard<'_, HashMap<&'static str, u64>> {
        lock(&self.stats_baseline)
    }

    pub fn slowlog(&self) -> MutexGuard<'_, Slowlog> {
        lock(&self.slowlog)
    }

    /// Closes a connection, whatever it has yet to receive.
    pub fn kill(&self, card: &ClientCard) {
        let mut details = card.details();
        if !std::mem::replace(&mut details.killed, true)
            && let Some(address) = details.address
        {
            self.cores[usize::from(address.core)].post(Mail::Kill(address));
        }
        self.clients.unregister(card.id);
    }

    /// Stops, once other nodes have taken over what they can.
    pub fn shut_down(&self) {
        match &self.cluster {
            Some(cluster) if cluster.trouble().is_none() => cluster.ask_to_stop(),
            _ => self.stop(),
        }
    }

    /// What Redis calls the way it runs.
    pub fn mode(&self) -> &'static str {
        if self.cluster.is_some() { "cluster" } else { "standalone" }
    }

    /// Finishes what is in flight, then ends every core.
    pub fn stop(&self) {
        self.stopping.store(true, Ordering::SeqCst);
        self.cores.iter().for_each(Core::wake);
    }

    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }

    /// Ends every core at once. Nothing more is logged.
    pub fn halt(&self) {
        self.halted.store(true, Ordering::SeqCst);
        self.stop();
    }

    #[inline]
    pub fn is_halted(&self) -> bool {
        self.halted.load(Ordering::SeqCst)
    }

    /// Halts the node with an error.
    pub fn fail(&self, cause: impl ToString) {
        self.failure.get_or_init(|| cause.to_string());
        self.halt();
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }
}
