//! What a core does about TLS, beyond passing bytes through a connection's channel.

use std::collections::VecDeque;
use std::fmt::Display;
use std::time::{Duration, Instant};

use heatsink_wire::tls::TlsError;

use super::Reactor;
use super::accept::say_in_plaintext;
use super::connection::Connection;
use crate::node::Address;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// A core logs at most one failure in this time, since anyone can cause them.
const COMPLAINT_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Handshakes {
    /// When each must have ended, soonest first.
    deadlines: VecDeque<(Instant, Address)>,
    last_complaint: Option<Instant>,
}

impl Connection {
    pub fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_handshaking())
    }
}

impl Reactor {
    /// Starts the clock, if a new connection has a handshake before it.
    pub(super) fn limit_handshake(&mut self, connection: &Connection) {
        if connection.is_handshaking() {
            self.handshakes.deadlines.push_back((self.now + HANDSHAKE_TIME, connection.address));
        }
    }

    pub(super) fn end_slow_handshakes(&mut self) {
        while let Some((_, address)) = self.handshakes.deadlines.pop_front_if(|it| it.0 <= self.now)
        {
            self.with_client(address, |_, connection| {
                if connection.is_handshaking() {
                    connection.abort();
                }
            });
        }
    }

    pub(super) fn complain_of_tls(&mut self, other: impl Display, error: &TlsError) {
        if self.handshakes.last_complaint.is_none_or(|last| self.now >= last + COMPLAINT_PAUSE) {
            self.handshakes.last_complaint = Some(self.now);
            tracing::warn!("TLS with {other} failed: {error}");
        }
    }

    /// Closes a connection whose channel has failed, once the alert is sent.
    #[cold]
    pub(super) fn tls_failed(&mut self, connection: &mut Connection, error: &TlsError) {
        match connection.link {
            Some(link) => self.complain_of_tls(format_args!("node {}", link.node), error),
            None => self.complain_of_tls(&connection.session.card.peer, error),
        }
        if matches!(error, TlsError::Plaintext) && connection.link.is_none() {
            say_in_plaintext(&connection.socket, "this port speaks only TLS; connect with TLS");
        }
        connection.close();
    }
}
