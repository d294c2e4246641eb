//! The node's connections, as `CLIENT LIST` and `CLIENT KILL` see them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use heatsink_engine::{Db, Millis};

use super::lock;
use crate::listener::End;
use crate::protocol::Protocol;
use crate::tracking::Mode;

/// Where a connection lives. Slots are reused, and client ids never.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Address {
    pub core: u16,
    pub slot: u32,
    pub client: u64,
}

/// What a connection's core last said about it.
#[derive(Clone, Debug, Default)]
pub struct Details {
    pub name: String,
    /// Absent until it has logged in.
    pub user: Option<Arc<str>>,
    pub library_name: String,
    pub library_version: String,
    pub db: Db,
    pub protocol: Protocol,
    /// Channels, patterns and shard channels.
    pub subscriptions: [usize; 3],
    /// The commands in an open MULTI.
    pub queued: Option<usize>,
    pub watched: usize,
    pub parked: bool,
    pub read_only: bool,
    pub no_evict: bool,
    pub no_touch: bool,
    pub follows_redirects: bool,
    pub monitoring: bool,
    /// With the client that it redirects to, or 0.
    pub tracking: Option<(Mode, i64)>,
    pub last_command: &'static str,
    pub last_active: Millis,
    /// Set by [`Node::kill`](super::Node::kill).
    pub killed: bool,
    /// Unknown while it moves to its core.
    pub address: Option<Address>,
}

pub struct ClientCard {
    pub id: u64,
    pub peer: End,
    pub local: End,
    pub descriptor: i32,
    pub created: Millis,
    details: Mutex<Details>,
}

impl ClientCard {
    /// The card of no connection, for the commands that scripts call.
    pub fn nobody() -> Arc<Self> {
        let (nowhere, details) = (End::Tcp(SocketAddr::from(([0; 4], 0))), Mutex::default());
        Arc::new(Self {
            id: 0,
            peer: nowhere.clone(),
            local: nowhere,
            descriptor: -1,
            created: 0,
            details,
        })
    }

    /// Only a `CLIENT` command ever contends for this.
    #[inline]
    pub fn details(&self) -> MutexGuard<'_, Details> {
        lock(&self.details)
    }
}

#[derive(Default)]
pub struct Clients {
    cards: Mutex<BTreeMap<u64, Arc<ClientCard>>>,
    accepted: AtomicU64,
    /// Connections turned away at `maxclients`.
    pub rejected: AtomicU64,
    /// Connections closed for `maxmemory-clients`.
    pub evicted: AtomicU64,
    /// What all connections' buffers hold, at most 256 KB a core out of date.
    pub buffered_bytes: crossbeam_utils::CachePadded<std::sync::atomic::AtomicUsize>,
}

impl Clients {
    pub fn register(&self, peer: End, local: End, descriptor: i32, now: Millis) -> Arc<ClientCard> {
        let id = self.accepted.fetch_add(1, Ordering::Relaxed) + 1;
        let details =
            Details { last_command: "NULL", last_active: now, ..Details::default() }.into();
        let card = Arc::new(ClientCard { id, peer, local, descriptor, created: now, details });
        lock(&self.cards).insert(id, card.clone());
        card
    }

    pub fn unregister(&self, id: u64) {
        lock(&self.cards).remove(&id);
    }

    /// Whether the connection has neither closed nor been killed.
    pub fn is_open(&self, id: u64) -> bool {
        lock(&self.cards).contains_key(&id)
    }

    pub fn find(&self, id: u64) -> Option<Arc<ClientCard>> {
        lock(&self.cards).get(&id).cloned()
    }

    /// The open connections, oldest first.
    pub fn list(&self) -> Vec<Arc<ClientCard>> {
        lock(&self.cards).values().cloned().collect()
    }

    pub fn count(&self) -> usize {
        lock(&self.cards).len()
    }

    /// Connections accepted since the start.
    pub fn accepted(&self) -> u64 {
        self.accepted.load(Ordering::Relaxed)
    }
}
