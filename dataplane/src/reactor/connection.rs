//! One connection's state on its core.

use std::collections::VecDeque;
use std::time::Instant;

use heatsink_engine::Millis;
use heatsink_engine::storage::Seq;
use heatsink_wire::tls::Channel;
use socket2::Socket;

use super::cold::Ahead;
use super::crowd::Burden;
use super::link::Link;
use super::outbox::Outbox;
use super::rates::Booking;
use super::ring::Standing;
use super::scatter::Flight;
use crate::commands::{Call, Resolved};
use crate::node::Address;
use crate::partition::Caller;
use crate::protocol::{Framing, Inbox, Reply};
use crate::pubsub::Publication;
use crate::session::Session;

/// No more of a connection's requests run while this much of its output waits.
pub const OUTPUT_PAUSE_BYTES: usize = 4 << 20;
/// A subscriber with this much output waiting is closed: its messages cannot be paused.
pub const SUBSCRIBER_LIMIT_BYTES: usize = 32 << 20;
/// No more is received while this much input waits to run.
const INPUT_PAUSE_BYTES: usize = 1 << 20;
/// The same, while the output is paused. Many clients write a whole pipeline before they read.
const UNREAD_INPUT_PAUSE_BYTES: usize = 128 << 20;
/// Both pauses while the node is past `maxmemory-clients`.
pub const CROWDED_BYTES: usize = 16 << 10;
/// The most requests of one connection that run before other connections get their turn.
pub const MAX_BATCH: usize = 1024;

/// Replies that are released together.
pub struct Unit {
    pub reply: Reply,
    /// The record of this core's log that they wait for.
    pub gate: Seq,
    pub publications: Vec<Publication>,
    pub started: Instant,
    pub requests: usize,
}

/// What becomes of the bytes that arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    Open,
    /// They are dropped. `any` says whether some have been.
    Ignored {
        any: bool,
    },
    /// The client has closed its side.
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Serving,
    /// A native client has asked for this other core.
    Moving(usize),
    /// Nothing more runs, and what has run is still answered.
    Closing,
    /// All is sent. Closing now, with input still arriving, could destroy it on its way.
    Lingering(Instant),
    /// Only waits for its operations to end.
    Dead,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receiving {
    Off,
    On(Standing),
    Cancelling,
}

pub struct Connection {
    pub socket: Socket,
    pub tls: Option<Box<Channel>>,
    pub address: Address,
    pub session: Session,
    /// Set if this node has made the connection. It then never gets a framing.
    pub link: Option<Link>,
    pub phase: Phase,
    pub input: Input,
    pub receiving: Receiving,
    /// Unknown until the first bytes, and until a native client has been welcomed.
    pub framing: Option<Framing>,
    pub inbox: Option<Box<Inbox<Resolved>>>,
    /// The inbox holds no whole request.
    pub starved: bool,
    /// Its next request is a write to a shard whose log is behind, or needs a long script's shard.
    pub throttled: bool,
    pub ahead: Ahead,
    /// It has waited for zones to give up the keys that its next request writes.
    pub has_recalled: bool,
    pub burden: Burden,
    pub booking: Booking,
    /// How many fences it waits for, behind messages that it has to get before it goes on.
    pub fences: usize,
    /// Its batch that other cores have a part in.
    pub flight: Option<Box<Flight>>,
    /// How many requests the next such batch may have: fewer while replies are large.
    pub batch_limit: usize,
    /// Its last batch was void because a copy went out of date, so the next reads none.
    pub shuns_copies: bool,
    /// Its next request is a script that has been tried with fewer.
    pub needs_all_shards: bool,
    /// Requests parked, less answers received. An answer can overtake the news of the parking.
    pub parked: isize,
    /// Replies that wait for the log, in order.
    pub held: VecDeque<Unit>,
    pub held_bytes: usize,
    pub outbox: Outbox,
    /// Whether it is in the reactor's list of that name.
    pub in_ready: bool,
    pub in_holding: bool,
}

impl Connection {
    pub fn new(socket: Socket, address: Address, session: Session) -> Box<Self> {
        Box::new(Self {
            socket,
            tls: None,
            address,
            session,
            link: None,
            phase: Phase::Serving,
            input: Input::Open,
            receiving: Receiving::Off,
            framing: None,
            inbox: None,
            starved: true,
            throttled: false,
            ahead: Ahead::default(),
            has_recalled: false,
            burden: Burden::default(),
            booking: Booking::default(),
            fences: 0,
            flight: None,
            batch_limit: MAX_BATCH / 8,
            shuns_copies: false,
            needs_all_shards: false,
            parked: 0,
            held: VecDeque::new(),
            held_bytes: 0,
            outbox: Outbox::default(),
            in_ready: false,
            in_holding: false,
        })
    }

    #[inline]
    pub fn caller(&self) -> Caller {
        Caller {
            address: self.address,
            protocol: self.session.protocol,
            actor: self.session.login.actor,
            request: 0,
            may_park: true,
            tracked: self.session.tracks_reads(),
        }
    }

    #[inline]
    pub fn output_bytes(&self) -> usize {
        self.held_bytes + self.outbox.size()
    }

    #[inline]
    pub fn input_bytes(&self) -> usize {
        self.inbox.as_ref().map_or(0, |inbox| inbox.batch.size())
    }

    /// Its input, its output and its open transaction.
    #[inline]
    pub fn buffered_bytes(&self) -> usize {
        let queued = self.session.multi.as_ref().map_or(0, |multi| multi.queued.size());
        self.input_bytes() + self.output_bytes() + queued
    }

    /// No more of its requests run while this much of its output waits.
    #[inline]
    pub fn output_pause(&self) -> usize {
        if self.burden.is_crowded { CROWDED_BYTES } else { OUTPUT_PAUSE_BYTES }
    }

    /// Whether a parked request holds up the rest, as it does where replies have no ids.
    #[inline]
    pub fn is_blocked(&self) -> bool {
        self.parked > 0 && self.framing == Some(Framing::Resp)
    }

    /// A client that caches gets a reply together with the invalidations of all earlier writes,
    /// or it could read its own cache between the two.
    #[inline]
    pub fn may_send(&self) -> bool {
        self.phase != Phase::Dead && (self.fences == 0 || self.session.tracking.is_none())
    }

    #[inline]
    pub fn can_run(&self) -> bool {
        self.phase == Phase::Serving
            && !(self.starved || self.throttled || self.is_blocked())
            && self.flight.is_none()
            && self.booking.rests_until.is_none()
            && self.fences + self.ahead.awaited == 0
            && (self.output_bytes() < self.output_pause() || self.link.is_some())
    }

    /// Whether it is given only a little input at a time, as it is until it has logged in.
    #[inline]
    pub fn is_rationed(&self) -> bool {
        self.session.login.is_guest() && self.input == Input::Open && self.link.is_none()
    }

    #[inline]
    pub fn wants_input(&self) -> bool {
        match (self.phase, self.input) {
            (Phase::Moving(_) | Phase::Dead, _) | (_, Input::Ended) => false,
            (_, Input::Ignored { .. }) => true,
            (_, Input::Open) if self.is_rationed() => self.starved && self.output_bytes() == 0,
            (_, Input::Open) if self.burden.is_crowded => match self.starved {
                true => !self.burden.awaits_upload,
                false => self.input_bytes() < CROWDED_BYTES,
            },
            (_, Input::Open) => {
                let waiting = self.inbox.as_ref().map_or(0, |inbox| inbox.undecoded().len());
                let unread = self.output_bytes() >= OUTPUT_PAUSE_BYTES || self.is_blocked();
                self.starved
                    || waiting < if unread { UNREAD_INPUT_PAUSE_BYTES } else { INPUT_PAUSE_BYTES }
            }
        }
    }

    /// Stops running requests. Those that have run are still answered.
    pub fn close(&mut self) {
        if matches!(self.phase, Phase::Serving | Phase::Moving(_)) {
            self.phase = Phase::Closing;
        }
        self.ignore_input();
    }

    pub fn ignore_input(&mut self) {
        if self.input == Input::Open {
            self.input = Input::Ignored { any: false };
        }
    }

    /// Gives up on the connection. Shutting the socket down ends a send that waits for room.
    pub fn abort(&mut self) {
        if self.phase != Phase::Dead && self.outbox.is_sending() {
            _ = self.socket.shutdown(std::net::Shutdown::Both);
        }
        self.phase = Phase::Dead;
    }

    /// Tells `CLIENT LIST` what the connection is doing.
    #[inline]
    pub fn update_card(&self, last: Option<&Call<'_>>, now: Millis) {
        let mut details = self.session.update_card();
        details.parked = self.parked > 0 && self.session.peer.is_none();
        if let Some(call) = last {
            (details.last_command, details.last_active) = (call.name(), now);
        }
    }
}
