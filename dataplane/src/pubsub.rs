//! Who is subscribed to what, and the messages on their way to them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock, RwLockReadGuard};

use bytes::Bytes;
use heatsink_engine::Value;

use crate::glob;
use crate::node::{Address, Node};
use crate::protocol::{MAX_VALUE_BYTES, Protocol, Reply};
use crate::session::Session;

/// The channel on which the server says that a key has turned hot or cooled.
pub const HOT_CHANNEL: &[u8] = b"__hot__";

/// PUBLISH is refused while this much has been published and has yet to pass every core.
const MAX_WAITING_BYTES: usize = 128 << 20;

/// The three separate name spaces of subscriptions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Channel,
    Pattern,
    ShardChannel,
}

type Name = Arc<[u8]>;

/// One connection's subscriptions.
#[derive(Clone, Default)]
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

/// A message, and who was subscribed when it was published. Each must reach
/// [`Channels::release`], since later ones wait for it.
pub struct Publication {
    /// Its place among all of the node's, taken while the publisher held its shards.
    number: u64,
    /// What it counts towards [`MAX_WAITING_BYTES`].
    weight: usize,
    recipients: Vec<Address>,
    pub body: Body,
}

impl Publication {
    pub fn recipients(&self) -> &[Address] {
        &self.recipients
    }

    /// Takes back a message of work that has been undone. An invalidation goes out all the same,
    /// since its key's readers have been forgotten.
    pub fn cancel(&mut self) {
        if let Body::Message { .. } | Body::Command(_) | Body::Relayed(..) = self.body {
            self.recipients.clear();
        }
    }
}

pub enum Body {
    Message {
        kind: Kind,
        /// The channel, or the pattern that it matched.
        subscription: Name,
        channel: Bytes,
        payload: Bytes,
    },
    /// A cached key is out of date, or with `None` all are.
    Invalidate(Option<Bytes>),
    /// The client with this id, which was to get the recipient's invalidations, has gone.
    RedirectBroken(u64),
    /// A channel and its message, for the other nodes. The recipient's core sends it to them.
    Relayed(Kind, [Bytes; 2]),
    /// A line for monitors.
    Command(String),
    /// Nothing is written. The recipient waits for it, to know that it has all earlier messages.
    Fence,
}

/// The messages of one ticket.
#[derive(Default)]
pub struct Delivery {
    pub messages: Vec<Publication>,
    /// How many cores have yet to pass it.
    pending: AtomicUsize,
}

impl Delivery {
    pub fn new(messages: Vec<Publication>, cores: usize) -> Self {
        Self { messages, pending: cores.into() }
    }
}

impl Body {
    /// Writes it, if the recipient can tell it from a reply.
    pub fn write(&self, session: &Session, reply: &mut Reply) {
        let takes_pushes = session.protocol != Protocol::Resp2;
        match self {
            Self::Message { kind, subscription, channel, payload }
                if takes_pushes || session.is_listening() =>
            {
                reply.push(if *kind == Kind::Pattern { 4 } else { 3 });
                reply.bulk(["message", "pmessage", "smessage"][*kind as usize]);
                if *kind == Kind::Pattern {
                    reply.bulk(subscription);
                }
                reply.bulk(channel);
                reply.value(Value::sharing_if_large(payload));
            }
            Self::Invalidate(key) if takes_pushes || session.is_listening() => {
                let head: &[_] = if takes_pushes {
                    &["invalidate"]
                } else {
                    &["message", "__redis__:invalidate"]
                };
                reply.push(head.len() + 1);
                head.iter().for_each(|word| reply.bulk(word));
                key.iter().for_each(|_| reply.array(1));
                reply.value_or_nil(key.as_ref().map(Value::sharing_if_large));
            }
            Self::RedirectBroken(client) if takes_pushes => {
                reply.push(2);
                reply.bulk("tracking-redir-broken");
                reply.int(*client as i64);
            }
            Self::Command(line) if session.monitoring => reply.status(line),
            _ => {}
        }
    }
}

type Subscribers = [HashMap<Name, HashSet<Address>>; 3];

/// Messages that are free to go, but for an earlier one.
#[derive(Default)]
struct Line {
    next: u64,
    early: BTreeMap<u64, Publication>,
}

/// All of a node's subscriptions, and the order of its messages.
#[derive(Default)]
pub struct Channels {
    subscribers: RwLock<Subscribers>,
    published: AtomicU64,
    waiting_bytes: AtomicUsize,
    line: Mutex<Line>,
    /// Messages that may not have reached another node, counted once for each.
    pub unrelayed: AtomicU64,
}

impl Node {
    /// Addresses a channel's message to the other nodes, if this is one of a cluster.
    pub fn relay(&self, kind: Kind, channel: &[u8], payload: &[u8], out: &mut Vec<Publication>) {
        if self.cluster.is_some() {
            let body = Body::Relayed(kind, [channel, payload].map(Bytes::copy_from_slice));
            self.channels.send(vec![Address::default()], body, out);
        }
    }
}

impl Channels {
    fn read(&self) -> RwLockReadGuard<'_, Subscribers> {
        self.subscribers.read().expect("no thread panics while it holds the channels")
    }

    fn edit(&self, kind: Kind, name: Name, edit: impl FnOnce(&mut HashSet<Address>)) {
        let mut all =
            self.subscribers.write().expect("no thread panics while it holds the channels");
        let subscribers = all[kind as usize].entry(name.clone()).or_default();
        edit(subscribers);
        if subscribers.is_empty() {
            let names = &mut all[kind as usize];
            names.remove(&name);
            if names.len() < names.capacity() / 8 {
                names.shrink_to(names.len() * 2);
            }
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

    /// Addresses no more messages to a subscription that is about to end.
    pub fn withdraw(&self, who: Address, own: &Subscriptions, kind: Kind, name: &[u8]) {
        if let Some(name) = own.of(kind).get(name) {
            self.edit(kind, name.clone(), |subscribers| _ = subscribers.remove(&who));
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
        let (mut copies, mut count, start) = (None, 0, out.len());
        for (kind, (name, subscribers)) in
            by_name.into_iter().chain(by_pattern.map(|it| (Kind::Pattern, it)))
        {
            let copy = || (Bytes::copy_from_slice(channel), Bytes::copy_from_slice(payload));
            let (channel, payload) = copies.get_or_insert_with(copy).clone();
            let recipients = subscribers.iter().copied().collect();
            let text = if count == 0 { channel.len() + payload.len() } else { 0 };
            let weight = size_of::<Publication>() + subscribers.len() * size_of::<Address>() + text;
            self.waiting_bytes.fetch_add(weight, Relaxed);
            out.push(Publication {
                number: 0,
                weight,
                recipients,
                body: Body::Message { kind, subscription: name.clone(), channel, payload },
            });
            count += subscribers.len();
        }
        // One step numbers them all, or a channel's and a pattern's subscribers could disagree.
        if let new @ [_, ..] = &mut out[start..] {
            let first = self.published.fetch_add(new.len() as u64, Relaxed);
            (first..).zip(new).for_each(|(number, message)| message.number = number);
        }
        count
    }

    /// Addresses something that the server has to say itself.
    pub fn send(&self, recipients: Vec<Address>, body: Body, out: &mut Vec<Publication>) {
        let text = match &body {
            Body::Invalidate(Some(key)) => key.len(),
            Body::Command(line) => line.len(),
            Body::Relayed(_, [channel, payload]) => channel.len() + payload.len(),
            _ => 0,
        };
        let weight = size_of::<Publication>() + size_of_val(&*recipients) + text;
        self.waiting_bytes.fetch_add(weight, Relaxed);
        let number = self.published.fetch_add(1, Relaxed);
        out.push(Publication { number, weight, recipients, body });
    }

    /// Sends `who` a [`Body::Fence`], unless its core has `delivered` every message so far.
    /// Returns whether it did.
    pub fn fence(&self, who: Address, delivered: u64, out: &mut Vec<Publication>) -> bool {
        let behind = self.published.load(Relaxed) > delivered;
        if behind {
            self.send(vec![who], Body::Fence, out);
        }
        behind
    }

    /// Says that one more core has given a ticket's messages to its connections.
    pub fn passed(&self, delivery: &Delivery) {
        if delivery.pending.fetch_sub(1, Relaxed) == 1 {
            let weights = delivery.messages.iter().map(|message| message.weight);
            self.waiting_bytes.fetch_sub(weights.sum(), Relaxed);
        }
    }

    /// Whether so much waits that even cores without a recipient should pass it soon.
    pub fn is_busy(&self) -> bool {
        self.waiting_bytes.load(Relaxed) >= MAX_WAITING_BYTES / 16
    }

    /// Whether there is no room even for messages that must not be refused or dropped.
    pub fn is_overrun(&self) -> bool {
        self.waiting_bytes.load(Relaxed) >= MAX_WAITING_BYTES + MAX_VALUE_BYTES * 2
    }

    /// Whether too many messages are on their way to take another.
    pub fn is_congested(&self) -> bool {
        self.waiting_bytes.load(Relaxed) >= MAX_WAITING_BYTES
    }

    /// Takes messages whose writes are committed, and hands `send` those whose turn has come.
    /// Logs commit at their own pace, yet messages must keep the order of the writes that they
    /// announce. No two calls of `send` overlap.
    pub fn release<T>(
        &self,
        messages: Vec<Publication>,
        send: impl FnOnce(Vec<Publication>) -> T,
    ) -> Option<T> {
        let mut line = self.line.lock().expect("no thread panics while it holds the line");
        let Line { next, early } = &mut *line;
        early.extend(messages.into_iter().map(|message| (message.number, message)));
        let due: Vec<_> =
            std::iter::from_fn(|| early.remove(next).inspect(|_| *next += 1)).collect();
        (!due.is_empty()).then(|| send(due))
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

#[test]
fn a_message_counts_until_every_core_has_passed_it() {
    let (channels, mut out) = (Channels::default(), Vec::new());
    let key = Bytes::from(vec![0; MAX_WAITING_BYTES]);
    channels.send(vec![Address::default()], Body::Invalidate(Some(key)), &mut out);
    let delivery = channels.release(out, |messages| Delivery::new(messages, 3)).unwrap();
    for _ in 0..3 {
        assert!(channels.is_congested());
        channels.passed(&delivery);
    }
    assert_eq!(channels.waiting_bytes.load(Relaxed), 0);
}
