//! Who a connection is, and what follows for it when that user changes.

use std::sync::Arc;

use heatsink_engine::Db;

use super::{Access, DEFAULT_USER, Denial, Need, Traits, User};
use crate::commands::{Call, Flag, Resolved, Route, table};
use crate::hot::Event;
use crate::node::{Address, Node};
use crate::protocol::Batch;
use crate::pubsub::{Body, HOT_CHANNEL, Kind, Publication};
use crate::session::Session;

/// The longest request before login.
pub const MAX_GUEST_REQUEST_BYTES: usize = 4608;

/// A user in a form that travels with a request. The default has no right.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Actor {
    pub(super) id: u32,
    /// Whether the user had full rights when this was made.
    pub(super) is_full: bool,
}

impl Actor {
    /// The server itself.
    pub const SERVER: Self = Self { id: 0, is_full: true };
}

/// A connection's user. The default is a guest: one who has yet to log in.
#[derive(Clone, Default)]
pub struct Login {
    user: Option<Arc<User>>,
    pub actor: Actor,
    /// The version of [`Access`] that `user` is no older than.
    version: u64,
    /// Its next attempt to log in has served its delay.
    pub has_waited: bool,
}

impl Login {
    #[inline]
    pub fn is_guest(&self) -> bool {
        self.user.is_none()
    }

    /// Whether its requests need no check.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.actor.is_full
    }

    #[inline]
    pub fn is_current(&self, access: &Access) -> bool {
        self.version == access.version()
    }

    /// A guest has the default user's name, as in Valkey.
    pub fn name(&self) -> &str {
        self.user.as_ref().map_or(DEFAULT_USER, |user| &user.name)
    }

    /// The user, unless it has full rights.
    pub fn limits(&self) -> Option<&User> {
        self.user.as_deref().filter(|_| !self.is_full())
    }

    /// Checks a request that would run in `db`.
    #[inline]
    pub fn check(&self, call: &Call<'_>, db: Db) -> Result<(), Denial> {
        if self.is_full() { Ok(()) } else { self.check_limited(call, db) }
    }

    #[inline(never)]
    fn check_limited(&self, call: &Call<'_>, db: Db) -> Result<(), Denial> {
        match &self.user {
            Some(user) => user.check(call, db),
            None if call.resolved.command.has(Flag::BeforeLogin) => Ok(()),
            None => Err(Denial::NotLoggedIn),
        }
    }
}

impl Session {
    /// Becomes `user`, or with `None` a guest. The user may be out of date already.
    pub fn log_in(&mut self, user: Option<Arc<User>>) {
        let actor = user.as_ref().map(|it| Actor { id: it.id, is_full: it.has_full_rights() });
        self.card.details().user = user.as_ref().map(|user| user.name.clone());
        self.login = Login { user, actor: actor.unwrap_or_default(), ..Login::default() };
    }

    /// Where the requests end, from `first` and up to `end`, that are allowed and leave the session
    /// as it is.
    #[inline]
    pub fn allowed_until(&self, batch: &Batch<Resolved>, first: usize, end: usize) -> usize {
        let is_allowed = |at: &usize| {
            batch.note(*at).route != Route::Home
                && self.login.check_limited(&Call::of(batch, *at), self.db).is_ok()
        };
        if self.login.is_full() { end } else { first + (first..end).take_while(is_allowed).count() }
    }

    /// Learns what has become of its user, and returns whether the connection may stay. A guest
    /// becomes the default user if that needs no password.
    pub fn follow_user(&mut self, node: &Node, who: Address, out: &mut Vec<Publication>) -> bool {
        let registry = node.access.read();
        let (version, old) = (node.access.version(), self.login.user.clone());
        let new = match &old {
            Some(old) => registry.by_id.get(&old.id),
            None => registry.by_name.get(DEFAULT_USER).filter(|user| user.is_open()),
        };
        let (new, has_waited) = (new.cloned(), self.login.has_waited);
        drop(registry);
        self.log_in(new.clone());
        (self.login.version, self.login.has_waited) = (version, has_waited);
        let (Some(old), Some(new)) = (&old, &new) else { return old.is_none() };
        if self.login.is_full() || old.selectors == new.selectors {
            return true;
        }
        // It will not hear of keys that it may no longer read, so it must not keep them.
        if let Some(tracking) = &self.tracking {
            node.channels.send(vec![tracking.redirect.unwrap_or(who)], Body::Invalidate(None), out);
        }
        let may_monitor = || table::named(b"monitor").is_some_and(|it| new.may_run(Traits::of(it)));
        (!self.monitoring || may_monitor())
            && [Kind::Channel, Kind::Pattern, Kind::ShardChannel].into_iter().all(|kind| {
                self.subscriptions
                    .of(kind)
                    .iter()
                    .all(|it| new.may_listen(it, kind == Kind::Pattern))
            })
    }

    /// Whether a message names only keys that its user has a right to.
    #[inline]
    pub fn may_receive(&self, body: &Body) -> bool {
        let Some(user) = self.login.limits() else { return self.login.is_full() };
        match body {
            Body::Invalidate(Some(key)) => user.may_use(None, key, Need::ANY),
            Body::Message { channel, payload, .. } if channel == HOT_CHANNEL => {
                Event::key_in(payload)
                    .is_none_or(|key| user.may_see(key.db, &key.head, key.is_cut()))
            }
            _ => true,
        }
    }
}
