//! Client tracking: tells clients that cache values when those are out of date.
//!
//! Each shard knows who has read which of its keys, and the node knows who follows which
//! prefixes. An invalidation travels as a Pub/Sub message does, so it waits for its write's commit.

mod readers;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{RwLock, RwLockReadGuard};

use bytes::Bytes;
pub use readers::{Readers, Room};

use crate::node::{Address, Node};
use crate::pubsub::{Body, Publication};

/// Which changes a client hears of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Those of each key that it has read.
    #[default]
    Reads,
    /// The same, but only reads that follow `CLIENT CACHING YES` count.
    OptIn,
    /// The same, but reads that follow `CLIENT CACHING NO` do not count.
    OptOut,
    /// Those of every key with one of its prefixes.
    Broadcast,
}

/// What `CLIENT TRACKING ON` asked for.
#[derive(Clone, Debug, Default)]
pub struct Tracking {
    pub mode: Mode,
    /// Its own writes are left out.
    pub no_loop: bool,
    /// The connection that gets the invalidations in its place.
    pub redirect: Option<Address>,
    pub prefixes: Vec<Box<[u8]>>,
}

#[derive(Default)]
struct Registry {
    by_client: HashMap<u64, (Address, Tracking)>,
    /// By the length of the prefix first, so that a key takes one lookup for each length in use.
    by_prefix: BTreeMap<usize, HashMap<Box<[u8]>, Vec<u64>>>,
}

impl Registry {
    fn remove(&mut self, client: u64) {
        for prefix in self.by_client.remove(&client).into_iter().flat_map(|it| it.1.prefixes) {
            let prefixes = self.by_prefix.get_mut(&prefix.len()).expect("it was added");
            let clients = prefixes.get_mut(&prefix).expect("it was added");
            clients.retain(|&other| other != client);
            if clients.is_empty() {
                prefixes.remove(&prefix);
            }
            if prefixes.is_empty() {
                self.by_prefix.remove(&prefix.len());
            }
        }
    }

    fn followers<'a>(&'a self, key: &'a [u8]) -> impl Iterator<Item = &'a u64> {
        let lengths = self.by_prefix.range(..=key.len());
        lengths.filter_map(|(&len, prefixes)| prefixes.get(&key[..len])).flatten()
    }
}

/// The node's connections that have tracking on.
#[derive(Default)]
pub struct Trackers {
    registry: RwLock<Registry>,
    any: AtomicBool,
}

impl Trackers {
    #[inline]
    pub fn any(&self) -> bool {
        self.any.load(Ordering::SeqCst)
    }

    fn read(&self) -> RwLockReadGuard<'_, Registry> {
        self.registry.read().expect("a panic ends the process")
    }

    /// Turns a connection's tracking on or off, or changes it.
    pub fn set(&self, who: Address, tracking: Option<&Tracking>) {
        let mut registry = self.registry.write().expect("a panic ends the process");
        registry.remove(who.client);
        if let Some(tracking) = tracking {
            for prefix in &tracking.prefixes {
                let prefixes = registry.by_prefix.entry(prefix.len()).or_default();
                prefixes.entry(prefix.clone()).or_default().push(who.client);
            }
            registry.by_client.insert(who.client, (who, tracking.clone()));
        }
        self.any.store(!registry.by_client.is_empty(), Ordering::SeqCst);
    }

    /// How many connections track, and how many distinct prefixes they follow.
    pub fn census(&self) -> (usize, usize) {
        let registry = self.read();
        (registry.by_client.len(), registry.by_prefix.values().map(HashMap::len).sum())
    }
}

/// Why a key is invalidated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    WrittenBy(u64),
    /// It has changed by no client's own command, as on expiry.
    Changed,
    /// It has not changed, but its readers are being forgotten.
    Evicted,
}

impl Node {
    /// Tells a key's readers, and those who follow its prefixes.
    pub fn invalidate(
        &self,
        key: &[u8],
        readers: &[u64],
        cause: Cause,
        out: &mut Vec<Publication>,
    ) {
        let registry = self.trackers.read();
        let find = |client| registry.by_client.get(client);
        let readers = readers.iter().filter_map(find).filter(|it| it.1.mode != Mode::Broadcast);
        let followers = registry.followers(key).filter(|_| cause != Cause::Evicted);
        let trackers = readers
            .chain(followers.filter_map(find))
            .filter(|(who, it)| !(it.no_loop && cause == Cause::WrittenBy(who.client)));
        self.tell(trackers, Some(key), out);
    }

    /// Tells every tracker that all it has cached is out of date.
    pub fn invalidate_all(&self, out: &mut Vec<Publication>) {
        self.tell(self.trackers.read().by_client.values(), None, out);
    }

    fn tell<'a>(
        &self,
        trackers: impl Iterator<Item = &'a (Address, Tracking)>,
        key: Option<&[u8]>,
        out: &mut Vec<Publication>,
    ) {
        let mut recipients = Vec::new();
        for (who, tracking) in trackers {
            match tracking.redirect {
                Some(to) if !self.clients.is_open(to.client) => {
                    self.channels.send(vec![*who], Body::RedirectBroken(to.client), out);
                }
                redirect => recipients.push(redirect.unwrap_or(*who)),
            }
        }
        if recipients.is_empty() {
        } else if self.channels.is_overrun() {
            // A client drops its cache when its connection ends, so nothing stale is left.
            let cards = recipients.iter().filter_map(|it| self.clients.find(it.client));
            cards.for_each(|card| self.kill(&card));
        } else {
            self.channels.send(recipients, Body::Invalidate(key.map(Bytes::copy_from_slice)), out);
        }
    }
}
