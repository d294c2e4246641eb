//! A primary's sessions: one for each shard that follows any of its buckets.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use heatsink_engine::storage::Seq;

use super::{Bucket, Frame, Peer, Position, Reply, Session, Step, Time};

/// What a step counts towards the backlog, beyond its effects.
const STEP_BYTES: usize = 48;

/// A follower is given time for a huge frame at this rate, or a huge key could never be copied.
const BYTES_PER_MICRO: usize = 20;

/// A frame without a reply.
pub struct Flight {
    pub number: u64,
    pub sent: Time,
    bytes: usize,
    /// Where the reply says that the follower is.
    pub confirms: Vec<(Bucket, Position)>,
}

#[derive(Default)]
pub struct Stream {
    pub session: Session,
    /// The number of the frame that is being put together, and what goes into it.
    pub next: u64,
    steps: Vec<(Bucket, Step)>,
    confirms: Vec<(Bucket, Position)>,
    step_bytes: usize,
    wants_heartbeat: bool,
    flights: VecDeque<Flight>,
    /// The size of the steps without a reply, sent or not.
    pub bytes: usize,
    last_sent: Time,
    /// On the clock of waking time, since when a reply has been awaited in vain.
    pub waiting_since: Time,
    /// When the grant for its open buckets runs out.
    pub lease: Time,
    /// Whether any bucket has needed it since the last sweep.
    pub is_used: bool,
}

impl Stream {
    /// Adds a step, whose reply will say that the follower has reached `confirms`.
    pub fn push(&mut self, bucket: Bucket, step: Step, confirms: Option<Position>) {
        let bytes = STEP_BYTES + step.effects().map_or(0, |effects| effects.len());
        (self.bytes, self.step_bytes) = (self.bytes + bytes, self.step_bytes + bytes);
        self.steps.push((bucket, step));
        self.confirms.extend(confirms.map(|position| (bucket, position)));
    }

    /// The frame that `reply` confirms, unless the session has broken.
    pub fn land(&mut self, reply: &Reply, awake: Time) -> Option<Flight> {
        let flight = self.flights.pop_front_if(|it| reply.accepted && it.number == reply.number)?;
        (self.bytes, self.waiting_since) = (self.bytes - flight.bytes, awake);
        Some(flight)
    }
}

pub struct Streams {
    me: Peer,
    last_session: Session,
    streams: BTreeMap<Peer, Stream>,
    pub sent_bytes: u64,
}

impl Streams {
    pub fn new(me: Peer, process: u64) -> Self {
        let last_session = Session { process, number: 0 };
        Self { me, last_session, streams: BTreeMap::new(), sent_bytes: 0 }
    }

    /// The session with `peer`, which is begun if there is none.
    pub fn to(&mut self, peer: Peer) -> &mut Stream {
        self.streams.entry(peer).or_insert_with(|| {
            self.last_session.number += 1;
            Stream { session: self.last_session, is_used: true, ..Stream::default() }
        })
    }

    pub fn get(&mut self, peer: Peer, session: Session) -> Option<&mut Stream> {
        self.streams.get_mut(&peer).filter(|stream| stream.session == session)
    }

    pub fn lease(&self, peer: Peer) -> Time {
        self.streams.get(&peer).map_or(Time::ZERO, |stream| stream.lease)
    }

    pub fn end(&mut self, peer: Peer) {
        self.streams.remove(&peer);
    }

    /// The peers that have owed a reply for `limit`, each with when that began.
    pub fn silent(&self, awake: Time, limit: Duration) -> Vec<(Peer, Time)> {
        let is_silent = |it: &Stream| {
            let work =
                |oldest: &Flight| Duration::from_micros((oldest.bytes / BYTES_PER_MICRO) as u64);
            it.flights
                .front()
                .is_some_and(|oldest| awake >= it.waiting_since + limit + work(oldest))
        };
        let silent = self.streams.iter().filter(|(_, stream)| is_silent(stream));
        silent.map(|(&peer, stream)| (peer, stream.waiting_since)).collect()
    }

    /// Gives idle sessions a heartbeat, and ends and returns those that no bucket needs.
    pub fn sweep(&mut self, now: Time, heartbeat: Duration) -> Vec<Peer> {
        let unused = self.streams.extract_if(.., |_, stream| {
            stream.wants_heartbeat = now >= stream.last_sent + heartbeat;
            !std::mem::take(&mut stream.is_used)
        });
        unused.map(|(peer, _)| peer).collect()
    }

    pub fn next_frame(&mut self, now: Time, awake: Time, committed: Seq) -> Option<(Peer, Frame)> {
        let is_due = |it: &Stream| it.wants_heartbeat || !it.steps.is_empty();
        let (&peer, it) = self.streams.iter_mut().find(|(_, stream)| is_due(stream))?;
        if it.flights.is_empty() {
            it.waiting_since = awake;
        }
        let (number, bytes) = (it.next, std::mem::take(&mut it.step_bytes));
        let confirms = std::mem::take(&mut it.confirms);
        it.flights.push_back(Flight { number, sent: now, bytes, confirms });
        (it.next, it.last_sent, it.wants_heartbeat) = (number + 1, now, false);
        self.sent_bytes += bytes as u64;
        let steps = std::mem::take(&mut it.steps);
        Some((peer, Frame { from: self.me, session: it.session, number, committed, steps }))
    }

    pub fn backlog_bytes(&self) -> usize {
        self.streams.values().map(|stream| stream.bytes).max().unwrap_or(0)
    }

    pub fn lag(&self, now: Time) -> Duration {
        let oldest = self.streams.values().filter_map(|it| Some(it.flights.front()?.sent)).min();
        now.saturating_sub(oldest.unwrap_or(now))
    }
}
