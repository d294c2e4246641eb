//! One core's thread: its ring, its connections and its shard.
//!
//! A request moves one way: `sockets` receives it, `serve` runs it here or hands it to `scatter`
//! or `loan`, which go through `order`, and `commit` holds its reply until the log has the write.

mod accept;
mod cold;
mod commit;
mod connection;
mod crowd;
mod delivery;
mod guard;
mod link;
mod loan;
mod mail;
mod order;
mod outbox;
mod pacing;
mod part;
mod pool;
mod rates;
mod replication;
mod rest;
mod ring;
mod room;
mod scatter;
mod script;
mod secured;
mod serve;
mod sockets;
mod tick;
mod zone;

use std::sync::Arc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use heatsink_engine::storage::{Log, Room, Seq, StorageError};
use heatsink_engine::{Db, Millis, Shard};
use slab::Slab;

pub use mail::{Chore, Mail};
pub use order::{Work, new_chain};
pub use ring::{Ring, event_file};

use crate::commands::{Recent, Resolved, Tally};
use crate::hot::{Copies, Counter};
use crate::listener::Listener;
use crate::node::{Address, Cursor, Node, latency_histogram};
use crate::partition::Partition;
use crate::protocol::{Inbox, Reply};
use crate::script::Stalls;
use crate::settings::Values;
use crate::shard_set::ShardSet;
use pool::Pool;

/// What a core starts with.
pub struct Setup {
    pub core: usize,
    pub node: Arc<Node>,
    pub ring: Ring,
    pub cursor: Cursor<Work>,
    pub shard: Shard,
    pub log: Option<Log>,
    pub listeners: Vec<Listener>,
    /// Whether no other core of the node is pinned to the same CPU.
    pub own_cpu: bool,
}

pub struct Reactor {
    core: usize,
    node: Arc<Node>,
    /// Dropped before the sockets and the log, whose descriptors its operations use.
    ring: Ring,
    /// The ring holds a log write or a wake-up, which should not wait for the turn's sends.
    urgent: bool,

    acceptor: Option<accept::Acceptor>,
    /// A slot is empty while its connection is being worked on.
    connections: Slab<Option<Box<connection::Connection>>>,
    /// Connections with requests to run.
    ready: Vec<u32>,
    /// The list of the turn before, for its memory.
    served: Vec<u32>,
    /// Connections with replies that wait for the log.
    holding: Vec<Address>,
    throttled: Vec<Address>,
    lingering: Vec<Address>,
    guard: guard::Guard,
    handshakes: secured::Handshakes,
    links: link::Links,
    replication: replication::Replication,
    zone: zone::Timers,

    /// The core's shard, unless it is lent.
    own: [Option<Box<Partition>>; 1],
    copies: Copies,
    chores: Vec<mail::Chore>,
    order: order::Order,
    draft: scatter::Draft,
    loans: loan::Loans,
    cold: cold::Cold,
    crowd: crowd::Crowd,
    rates: rates::Rates,

    log: Option<Log>,
    /// The watermark: nothing leaves the core that depends on a later record.
    committed: Seq,
    held: Vec<(Seq, commit::Release)>,
    congested: ShardSet,
    pacer: pacing::Pacer,
    room: Room,
    stalls: Stalls,
    kits: Vec<script::Kit>,

    now: Instant,
    /// `now` on the wall clock.
    now_millis: Millis,
    turn_started: Instant,
    next_tick: Instant,
    next_upkeep: Instant,
    next_count: Instant,
    /// Once stopping, when the connections that are left are cut off.
    stop_by: Option<Instant>,
    serving: bool,
    /// How long the core last had nothing to do.
    last_lull: Duration,
    /// Whether it has a CPU to itself, as far as this node is concerned.
    may_poll: bool,

    values: Values,
    settings_version: Option<u64>,
    /// The count of requests when the shard last looked at its memory.
    memory_followed: u64,

    tally: Box<Tally>,
    traffic: tick::Traffic,
    latency: Histogram<u64>,
    latency_since: Instant,
    /// The shard's figures for the metrics are older than the last tick.
    owes_figures: bool,

    inboxes: Pool<Box<Inbox<Resolved>>>,
    replies: Pool<Reply>,
    buffers: Pool<Vec<u8>>,
    parts: Pool<Box<part::Part>>,
    flights: Pool<Box<scatter::Flight>>,
    hashes: Vec<(Db, u64)>,
    recent: Recent,
}

fn new_tally(node: &Node, core: usize, now: Instant) -> Box<Tally> {
    let counter = Counter::new(node.hot.clone(), core, now);
    Box::new(Tally::new(counter, node.cores[core].usage.clone()))
}

impl Reactor {
    pub fn new(Setup { core, node, ring, cursor, shard, log, listeners, own_cpu }: Setup) -> Self {
        let (now, cores) = (Instant::now(), node.cores.len());
        let mut tally = new_tally(&node, core, now);
        tally.zone = node.cluster.as_ref().map(|_| crate::cluster::zone::Local::new(core));
        Self {
            core,
            ring,
            urgent: false,
            acceptor: (!listeners.is_empty())
                .then(|| accept::Acceptor::new(listeners, &node.settings.current())),
            connections: Slab::new(),
            ready: Vec::new(),
            served: Vec::new(),
            holding: Vec::new(),
            throttled: Vec::new(),
            lingering: Vec::new(),
            guard: guard::Guard::default(),
            handshakes: secured::Handshakes::default(),
            links: link::Links::default(),
            replication: replication::Replication::default(),
            own: [Some(replication::partition(shard, &node, core))],
            zone: zone::Timers::default(),
            copies: Copies::new(),
            chores: Vec::new(),
            order: order::Order::new(cursor),
            draft: scatter::Draft::new(cores),
            loans: loan::Loans::new(cores),
            cold: cold::Cold::default(),
            crowd: crowd::Crowd::default(),
            rates: rates::Rates::default(),
            log,
            committed: 0,
            held: Vec::new(),
            congested: ShardSet::default(),
            pacer: pacing::Pacer::default(),
            room: Room::Ample,
            stalls: Stalls::default(),
            kits: Vec::new(),
            now,
            now_millis: 0,
            turn_started: now,
            next_tick: now,
            next_upkeep: now,
            next_count: now,
            stop_by: None,
            serving: true,
            last_lull: Duration::MAX,
            may_poll: own_cpu,
            values: node.settings.current(),
            settings_version: None,
            memory_followed: 0,
            tally,
            traffic: tick::Traffic::default(),
            latency: latency_histogram(),
            latency_since: now,
            owes_figures: true,
            inboxes: Pool::default(),
            replies: Pool::default(),
            buffers: Pool::default(),
            parts: Pool::default(),
            flights: Pool::default(),
            hashes: Vec::new(),
            recent: Recent::default(),
            node,
        }
    }

    /// Serves until the node stops.
    pub fn run(mut self) -> Result<(), StorageError> {
        self.ring.listen(std::os::fd::AsRawFd::as_raw_fd(&self.node.cores[self.core].bell));
        self.follow_settings();
        self.trim_cache();
        loop {
            self.turn();
            if self.is_finished() {
                break;
            }
            self.rest();
        }
        let Self { ring, log, mut own, .. } = self;
        drop(ring);
        own.iter_mut().flatten().for_each(|partition| partition.data.close());
        // Freeing millions of rows takes longer than a process that is about to end should wait.
        std::thread::spawn(|| drop(own));
        log.map_or(Ok(()), Log::close)
    }

    #[inline]
    fn read_clock(&mut self) {
        self.now = Instant::now();
        self.tally.last_timed = None;
        self.now_millis = self.now_millis.max(self.node.clock.millis(self.now));
    }

    fn turn(&mut self) {
        // Every request of this turn has arrived before the clock is read, and so before the
        // chain is.
        self.reap();
        self.read_clock();
        self.turn_started = self.now;
        self.keep_time();
        self.follow_room();
        self.follow_leases();
        self.commit();
        self.read_mail();
        self.catch_up();
        self.do_chores();
        self.receive_rows();
        self.follow_congestion();
        self.follow_scripts();
        self.end_rests();

        let mut ready = std::mem::replace(&mut self.ready, std::mem::take(&mut self.served));
        let mut prefetched = 0;
        for (index, &slot) in ready.iter().enumerate() {
            if index == prefetched {
                prefetched += self.prefetch_across(&ready[index..]);
            }
            self.flush_if_overdue();
            self.submit_if_urgent();
            self.catch_up();
            self.with_connection(slot, Self::serve);
            if self.draft_is_full() {
                self.publish_draft();
            }
        }
        ready.clear();
        self.served = ready;

        self.publish_draft();
        self.replicate();
        self.ask_for_loan();
        self.fetch_copies();
        self.publish_messages();
        self.flush_if_due();
        if self.ready.is_empty() {
            self.flush_if_lone();
        }
        self.trim_cache();
        self.follow_congestion();
        self.tend_zone();
        self.send_relayed();
        self.flush_links();
        self.follow_crowd();
        self.store_stats();
        self.submit_if_urgent();
    }

    #[inline]
    fn submit_if_urgent(&mut self) {
        if std::mem::take(&mut self.urgent) {
            self.ring.submit_ahead_of_sends();
        }
    }
}
