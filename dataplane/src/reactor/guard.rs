//! What a core does for access control: it follows changes to users, and delays suspect logins.

use std::collections::VecDeque;
use std::time::Instant;

use super::Reactor;
use super::connection::Connection;
use crate::access::{LOGIN_DELAY, Need};
use crate::commands::{Call, Flag};
use crate::node::Address;
use crate::partition::Answer;
use crate::protocol::Reply;

#[derive(Default)]
pub struct Guard {
    /// The version of the users that all connections have been told of.
    version: u64,
    /// Connections whose login waits, in the order of its end.
    delayed: VecDeque<(Instant, Address)>,
}

impl Reactor {
    /// Runs at the start of each turn, so a request that was sent after a change meets it.
    #[inline]
    pub(super) fn follow_users(&mut self) {
        let version = self.node.access.version();
        if std::mem::replace(&mut self.guard.version, version) != version {
            let slots: Vec<_> = self.connections.iter().map(|(slot, _)| slot as u32).collect();
            slots.into_iter().for_each(|slot| self.with_connection(slot, Self::follow_user));
        }
    }

    /// Brings a connection up to date with its user, and ends it if it may not stay.
    #[inline]
    pub(super) fn follow_user(&mut self, connection: &mut Connection) {
        let (session, out) = (&mut connection.session, &mut self.order.publications);
        if !session.login.is_current(&self.node.access)
            && !session.follow_user(&self.node, connection.address, out)
        {
            connection.abort();
        }
    }

    /// Whether the request is a login that has to wait first.
    #[inline]
    pub(super) fn delays_login(&mut self, connection: &mut Connection, call: &Call<'_>) -> bool {
        let session = &mut connection.session;
        let waits = call.resolved.command.has(Flag::BeforeLogin)
            && session.multi.is_none()
            && call.credentials().is_some_and(|(user, _)| {
                !std::mem::take(&mut session.login.has_waited)
                    && self.node.access.attempts().is_suspect(
                        session.card.peer.ip(),
                        user,
                        self.now,
                    )
            });
        if waits {
            connection.throttled = true;
            self.guard.delayed.push_back((self.now + LOGIN_DELAY, connection.address));
        }
        waits
    }

    pub(super) fn end_login_delays(&mut self) {
        while let Some((_, address)) = self.guard.delayed.pop_front_if(|it| it.0 <= self.now) {
            self.with_client(address, |_, connection| {
                (connection.throttled, connection.session.login.has_waited) = (false, true);
            });
        }
    }

    /// An answer's reply, or an error if it shows a value that the user may no longer read.
    pub(super) fn screen(&self, Answer { reply, shows, .. }: Answer) -> Reply {
        let Some((caller, key)) = shows else { return reply };
        let user = self.node.access.user_of(caller.actor);
        match user.may_use(Some(key.db()), key.key().bytes, Need::READ) {
            true => reply,
            false => {
                Answer::new(caller, |it| it.error("NOPERM No permissions to access a key")).reply
            }
        }
    }
}
