//! Who is subscribed to what, and the messages on their way to them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, RwLock, RwLockReadGuard};

use bytes::Bytes;
use heatsink_engine::Value;

use crate::glob;
use crate::node::Address;
use crate::protocol::Reply;

/// The channel on which the server says that a key has turned hot or cooled.
pub const HOT_CHANNEL: &[u8] = b"__hot__";

/// The three separate name spaces of subscriptions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Channel,
    Pattern,
    ShardChannel,
}

type Name = Arc<[u8]>;

/// One connection's subscriptions.
#[derive(Default)]
pub struct Subscriptions {
    names: [BTreeSet<Name>; 3],
    total: usize,
    bytes: usize,
}

impl Subscriptions {
    pub fn of(&self, kind: Kind) -> &BTreeSet<Name> {
        &self.names[kind as usize]
    }

    #[inline]
    pub fn total(&self) -> usize {
        self.total
    }

    /// The length of all the names together.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

/// A message, and who was subscribed when it was published.
pub struct Publication {
    pub recipients: Vec<Address>,
    kind: Kind,
    /// The channel, or the pattern that it matched.
    subscription: Name,
    channel: Bytes,
    payload: Bytes,
}

impl Publication {
    /// Writes the message, unless the recipient has unsubscribed since.
    pub fn write(&self, subscriptions: &Subscriptions, reply: &mut Reply) {
        if !subscriptions.of(self.kind).contains(&self.subscription) {
            return;
        }
        reply.push(if self.kind == Kind::Pattern { 4 } else { 3 });
        reply.bulk(["message", "pmessage", "smessage"][self.kind as usize]);
        if self.kind == Kind::Pattern {
            reply.bulk(&self.subscription);
        }
        reply.bulk(&self.channel);
        reply.value(Value::sharing_if_large(&self.payload));
    }
}

type Subscribers = [HashMap<Name, HashSet<Address>>; 3];

/// All of a node's subscriptions.
#[derive(Default)]
pub struct Channels(RwLock<Subscribers>);

impl Channels {
    fn read(&self) -> RwLockReadGuard<'_, Subscribers> {
        self.0.read().expect("no thread panics while it holds the channels")
    }

    fn edit(&self, kind: Kind, name: Name, edit: impl FnOnce(&mut HashSet<Address>)) {
        let mut all = self.0.write().expect("no thread panics while it holds the channels");
        let subscribers = all[kind as usize].entry(name.clone()).or_default();
        edit(subscribers);
        if subscribers.is_empty() {
            all[kind as usize].remove(&name);
        }
    }

    pub fn subscribe(&self, who: Address, own: &mut Subscriptions, kind: Kind, name: &[u8]) {
        let name = Name::from(name);
        if own.names[kind as usize].insert(name.clone()) {
            (own.total, own.bytes) = (own.total + 1, own.bytes + name.len());
            self.edit(kind, name, |subscribers| _ = subscribers.insert(who));
        }
    }

    pub fn unsubscribe(&self, who: Address, own: &mut Subscriptions, kind: Kind, name: &[u8]) {
        if let Some(name) = own.names[kind as usize].take(name) {
            (own.total, own.bytes) = (own.total - 1, own.bytes - name.len());
            self.edit(kind, name, |subscribers| _ = subscribers.remove(&who));
        }
    }

    pub fn unsubscribe_all(&self, who: Address, own: &mut Subscriptions) {
        let kinds = [Kind::Channel, Kind::Pattern, Kind::ShardChannel];
        for (kind, names) in kinds.into_iter().zip(std::mem::take(own).names) {
            for name in names {
                self.edit(kind, name, |subscribers| _ = subscribers.remove(&who));
            }
        }
    }

    /// Addresses a message to everyone who is subscribed now, and returns how many that is.
    pub fn publish(
        &self,
        kind: Kind,
        channel: &[u8],
        payload: &[u8],
        out: &mut Vec<Publication>,
    ) -> usize {
        let all = self.read();
        let by_name = all[kind as usize].get_key_value(channel).map(|found| (kind, found));
        let by_pattern = (kind == Kind::Channel).then(|| &all[Kind::Pattern as usize]);
        let by_pattern = by_pattern.into_iter().flatten().filter(|it| glob::matches(it.0, channel));
        let (mut copies, mut count) = (None, 0);
        for (kind, (name, subscribers)) in
            by_name.into_iter().chain(by_pattern.map(|it| (Kind::Pattern, it)))
        {
            let copy = || (Bytes::copy_from_slice(channel), Bytes::copy_from_slice(payload));
            let (channel, payload) = copies.get_or_insert_with(copy).clone();
            let recipients = subscribers.iter().copied().collect();
            out.push(Publication {
                recipients,
                kind,
                subscription: name.clone(),
                channel,
                payload,
            });
            count += subscribers.len();
        }
        count
    }

    /// The names that have a subscriber.
    pub fn names(&self, kind: Kind) -> Vec<Name> {
        self.read()[kind as usize].keys().cloned().collect()
    }

    /// How many names have a subscriber.
    pub fn count(&self, kind: Kind) -> usize {
        self.read()[kind as usize].len()
    }

    pub fn subscribers(&self, kind: Kind, name: &[u8]) -> usize {
        self.read()[kind as usize].get(name).map_or(0, HashSet::len)
    }
}
