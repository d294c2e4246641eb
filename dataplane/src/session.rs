//! What commands know about a connection.

use std::collections::HashMap;
use std::sync::{Arc, MutexGuard};

use heatsink_engine::{Db, OwnedKey, Tripwire};

use crate::access::Login;
use crate::cluster::NodeId;
use crate::commands::Resolved;
use crate::node::{ClientCard, Details};
use crate::protocol::{Batch, Protocol};
use crate::pubsub::{Kind, Subscriptions};
use crate::shard_set::ShardSet;
use crate::tracking::{Mode, Tracking};

/// An open MULTI.
#[derive(Default)]
pub struct Multi {
    pub queued: Batch<Resolved>,
    /// A request was refused, so EXEC will be too.
    pub failed: bool,
    pub writes: bool,
    pub grows: bool,
    pub scripts: bool,
    /// What its last SELECT will select.
    pub db: Option<Db>,
    /// In a cluster, the one slot of the keys that are watched or named so far.
    pub slot: Option<u16>,
}

/// What `CLIENT REPLY` asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Replies {
    #[default]
    On,
    Off,
    /// The command that runs now gets none, and nor does the next.
    SkipNext,
    /// The next command gets none.
    Skip,
}

/// One connection's state. It lives on the connection's core.
pub struct Session {
    /// What other connections can see of this one.
    pub card: Arc<ClientCard>,
    pub login: Login,
    pub db: Db,
    /// A handler that changes it changes the protocol of its reply too.
    pub protocol: Protocol,
    pub replies: Replies,
    pub multi: Option<Multi>,
    pub watched: HashMap<OwnedKey, Tripwire>,
    pub subscriptions: Subscriptions,
    /// Its next request ends subscriptions, and has waited for their last messages.
    pub drained: bool,
    pub tracking: Option<Box<Tracking>>,
    /// `CLIENT CACHING` has made an exception of its next command or transaction.
    pub caching: bool,
    pub monitoring: bool,
    pub backup: Option<crate::backup::Interest>,
    /// The shards in which it may wait or hold a lease, which have to learn when it closes.
    pub known_to: ShardSet,
    /// Set by a command after whose reply the connection closes.
    pub quitting: bool,
    /// The node whose link this is, once it has been admitted.
    pub peer: Option<NodeId>,
}

impl Session {
    pub fn new(card: Arc<ClientCard>) -> Self {
        Self {
            card,
            login: Login::default(),
            db: 0,
            protocol: Protocol::Resp2,
            replies: Replies::On,
            multi: None,
            watched: HashMap::new(),
            subscriptions: Subscriptions::default(),
            drained: false,
            tracking: None,
            caching: false,
            monitoring: false,
            backup: None,
            known_to: ShardSet::default(),
            quitting: false,
            peer: None,
        }
    }

    /// What receives this one's messages while a script has it.
    pub fn stand_in(&self) -> Self {
        Self {
            login: self.login.clone(),
            db: self.db,
            protocol: self.protocol,
            subscriptions: self.subscriptions.clone(),
            tracking: self.tracking.clone(),
            monitoring: self.monitoring,
            ..Self::new(self.card.clone())
        }
    }

    /// Whether it is a RESP2 subscriber, which cannot tell replies from messages.
    #[inline]
    pub fn is_listening(&self) -> bool {
        self.protocol == Protocol::Resp2 && self.subscriptions.total() > 0
    }

    /// Whether its data commands simply run and reply, on whichever core.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.multi.is_none() && self.replies == Replies::On && !self.is_listening() && !self.caching
    }

    /// Whether the keys that its next command reads have to be remembered.
    #[inline]
    pub fn tracks_reads(&self) -> bool {
        self.tracking.as_ref().is_some_and(|tracking| match tracking.mode {
            Mode::Reads => true,
            Mode::OptIn => self.caching,
            Mode::OptOut => !self.caching,
            Mode::Broadcast => false,
        })
    }

    /// Brings the card up to date with what the session knows.
    #[inline]
    pub fn update_card(&self) -> MutexGuard<'_, Details> {
        let mut details = self.card.details();
        (details.db, details.protocol) = (self.db, self.protocol);
        details.subscriptions = [Kind::Channel, Kind::Pattern, Kind::ShardChannel]
            .map(|kind| self.subscriptions.of(kind).len());
        details.queued = self.multi.as_ref().map(|multi| multi.queued.len());
        details.watched = self.watched.len();
        details
    }

    /// Drops an open MULTI and all watches.
    pub fn end_transaction(&mut self) {
        self.multi = None;
        self.watched = HashMap::new();
    }
}
