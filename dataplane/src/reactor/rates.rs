//! Holds each namespace to its requests and bytes a second, by making its connections wait.
//!
//! A connection books the time for its next few requests on a clock that all cores share, and runs
//! them when that time has come. So the connections of a namespace take turns.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use heatsink_engine::Db;

use super::Reactor;
use super::connection::Connection;
use crate::commands::{Call, Effect, Resolved};
use crate::protocol::Inbox;

/// A connection books at most this part of a second at once, unless one request takes more.
const SLICES: u64 = 100;

#[derive(Default)]
pub struct Rates {
    /// Whether any namespace has a limit.
    are_set: bool,
    /// The connections that wait, each with its slot.
    resting: BinaryHeap<Reverse<(Instant, u32)>>,
}

/// A connection's side of it.
#[derive(Default)]
pub struct Booking {
    /// It runs nothing before this.
    pub rests_until: Option<Instant>,
    /// The limited namespace of the requests that it last booked.
    db: Option<Db>,
    /// The mean size of its last replies there.
    reply_bytes: u64,
}

impl Rates {
    pub fn deadline(&self) -> Option<Instant> {
        self.resting.peek().map(|first| first.0.0)
    }
}

/// Requests that touch no data are free, so that an operator can always get through.
fn is_free(call: &Call<'_>) -> bool {
    call.resolved.command.effect == Effect::None && call.name() != "exec"
}

impl Reactor {
    pub(super) fn follow_rate_settings(&mut self, have_changed: bool) {
        let (requests, bytes) =
            (&self.values.namespace_requests_per_sec, &self.values.namespace_bytes_per_sec);
        self.rates.are_set = requests.iter().chain(bytes).any(|&rate| rate > 0);
        if have_changed {
            self.node.meters.reset();
            for Reverse((_, slot)) in std::mem::take(&mut self.rates.resting) {
                self.with_connection(slot, |_, connection| connection.booking.rests_until = None);
            }
        }
    }

    /// Whether some of the connection's next requests may run now.
    #[inline]
    pub(super) fn has_booked(
        &mut self,
        connection: &mut Connection,
        inbox: &mut Inbox<Resolved>,
    ) -> bool {
        if !self.rates.are_set || connection.session.peer.is_some() {
            inbox.booked = usize::MAX;
            return true;
        }
        self.book(connection, inbox)
    }

    #[inline(never)]
    fn book(&mut self, connection: &mut Connection, inbox: &mut Inbox<Resolved>) -> bool {
        if (inbox.next + 1..usize::MAX).contains(&inbox.booked) {
            return true;
        }
        let db = connection.session.db;
        let limits =
            [&self.values.namespace_requests_per_sec, &self.values.namespace_bytes_per_sec];
        let rates @ [_, byte_rate] = limits.map(|rates| rates[usize::from(db)]);
        let [most_requests, most_bytes] =
            rates.map(|rate| if rate == 0 { u64::MAX } else { rate / SLICES });
        // Replies are paid for afterwards, so expect each to be like the last ones.
        let reply_bytes = if byte_rate == 0 { 0 } else { connection.booking.reply_bytes };
        let (mut end, mut requests, mut bytes) = (inbox.next, 0, 0);
        while end < inbox.batch.len() {
            let call = Call::of(&inbox.batch, end);
            if is_free(&call) {
                end += 1;
                if matches!(call.name(), "select" | "reset") {
                    break;
                }
            } else if requests == 0
                || (requests < most_requests && bytes + requests * reply_bytes < most_bytes)
            {
                (end, requests, bytes) = (end + 1, requests + 1, bytes + call.args.size() as u64);
                // It may have selected another namespace.
                if call.name() == "exec" {
                    break;
                }
            } else {
                break;
            }
        }
        inbox.booked = end;
        connection.booking.db = (requests > 0 && rates != [0; 2]).then_some(db);
        if connection.booking.db.is_none() {
            return true;
        }
        let wait = self.node.meters.book(db, [requests, bytes], rates, self.now);
        if wait > Duration::ZERO {
            connection.booking.rests_until = Some(self.now + wait);
            self.rates.resting.push(Reverse((self.now + wait, connection.address.slot)));
        }
        wait.is_zero()
    }

    /// Books the bytes of replies that are on their way out.
    #[inline]
    pub(super) fn book_replies(
        &mut self,
        connection: &mut Connection,
        requests: usize,
        bytes: usize,
    ) {
        if let Some(db) = connection.booking.db.filter(|_| self.rates.are_set) {
            let rate = self.values.namespace_bytes_per_sec[usize::from(db)];
            connection.booking.reply_bytes = (bytes / requests.max(1)) as u64;
            self.node.meters.book(db, [0, bytes as u64], [0, rate], self.now);
        }
    }

    /// Lets the connections go on whose time has come.
    #[inline]
    pub(super) fn end_rests(&mut self) {
        while self.rates.deadline().is_some_and(|deadline| deadline <= self.now) {
            let Some(Reverse((until, slot))) = self.rates.resting.pop() else { break };
            // The slot may have gone to another connection.
            self.with_connection(slot, |_, it| {
                _ = it.booking.rests_until.take_if(|at| *at == until)
            });
        }
    }
}
