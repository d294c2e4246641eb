//! Takes frames to followers, in pieces, and brings their replies back.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use heatsink_wire::Part;

use super::inbound::is_sound;
use crate::cluster::replica::{Frame, Peer, Reply, Session, Time};
use crate::commands::excerpt;
use crate::reactor::Reactor;
use crate::reactor::link::{Lane, Link, LinkEvent, Unsent};

/// Each piece is answered, so a follower that takes in a long frame does not seem silent.
const PIECE_BYTES: usize = 1 << 20;
/// A shorter piece is cheaper to copy than to send from where it is.
const SHARED_BYTES: usize = 16 << 10;

enum Event {
    Answered(Reply),
    Heard(Session),
    Failed(Session),
}

#[derive(Default)]
pub struct Outbound {
    /// Each peer's session, with the frames that its link has had no room for. The machine's
    /// backlog includes those.
    sessions: BTreeMap<Peer, (Session, VecDeque<Bytes>)>,
    /// One for each piece that was sent, at most.
    events: VecDeque<(Peer, Event)>,
}

fn link_to(Peer { node, core }: Peer) -> Link {
    Link { lane: Lane::Replication, node, core }
}

impl Reactor {
    pub(super) fn send_frame(&mut self, peer: Peer, frame: &Frame) {
        let effects = frame.steps.iter().filter_map(|(_, step)| step.effects());
        let mut bytes = Vec::with_capacity(
            64 * (frame.steps.len() + 1) + effects.map(Bytes::len).sum::<usize>(),
        );
        frame.encode(&mut bytes);
        let (session, unsent) = self.replication.outbound.sessions.entry(peer).or_default();
        *session = frame.session;
        unsent.push_back(bytes.into());
        self.send_pieces_to(peer);
    }

    pub(super) fn send_pieces(&mut self) {
        let sessions = self.replication.outbound.sessions.iter();
        let peers: Vec<_> = sessions.filter(|it| !it.1.1.is_empty()).map(|it| *it.0).collect();
        peers.into_iter().for_each(|peer| self.send_pieces_to(peer));
    }

    fn send_pieces_to(&mut self, peer: Peer) {
        let Some(it) = self.replication.outbound.sessions.get_mut(&peer) else { return };
        let (session, mut unsent) = (it.0, std::mem::take(&mut it.1));
        while let Some(frame) = unsent.front_mut() {
            let request = match self.link_request(link_to(peer), session.number) {
                Ok(request) => request,
                Err(Unsent::Full) => break,
                Err(Unsent::Down) => return self.lose_session(peer),
            };
            let piece = frame.split_to(frame.len().min(PIECE_BYTES));
            request.arg(b"PEER.REPLICA");
            request.arg(if frame.is_empty() { b"LAST" } else { b"MORE" });
            if piece.len() < SHARED_BYTES {
                request.arg(&piece);
            } else {
                request.shared_arg(piece);
            }
            unsent.pop_front_if(|frame| frame.is_empty());
        }
        self.replication.outbound.sessions.insert(peer, (session, unsent));
    }

    pub(super) fn disconnect(&mut self, peer: Peer) {
        if self.replication.outbound.sessions.remove(&peer).is_some() {
            self.drop_link(link_to(peer));
        }
    }

    fn lose_session(&mut self, peer: Peer) {
        let outbound = &mut self.replication.outbound;
        if let Some((session, _)) = outbound.sessions.remove(&peer) {
            outbound.events.push_back((peer, Event::Failed(session)));
            self.replication.is_busy = true;
        }
    }

    pub(in crate::reactor) fn follower_answered(&mut self, link: Link, event: LinkEvent<'_, '_>) {
        let peer = Peer { node: link.node, core: link.core };
        let LinkEvent::Reply(number, reader) = event else { return self.lose_session(peer) };
        let outbound = &mut self.replication.outbound;
        let session = outbound.sessions.get(&peer).map(|it| it.0);
        let Some(session) = session.filter(|it| it.number == number) else { return };
        let event = match reader.part() {
            Some(Part::Nil) => Some(Event::Heard(session)),
            Some(Part::Bytes(bytes)) => {
                let reply = Reply::decode(Bytes::copy_from_slice(bytes)).ok();
                reply.filter(is_sound_reply).map(Event::Answered)
            }
            Some(Part::Error(text)) => {
                tracing::debug!("node {} has refused a frame: {:?}", peer.node, excerpt(text));
                None
            }
            _ => None,
        };
        outbound.events.push_back((peer, event.unwrap_or(Event::Failed(session))));
    }

    pub(super) fn take_replies(&mut self, now: Time) {
        while let Some((peer, event)) = self.replication.outbound.events.pop_front() {
            match event {
                Event::Answered(reply) => self.replica().answered(now, peer, reply),
                Event::Heard(session) => self.replica().heard(peer, session),
                Event::Failed(session) => self.replica().failed(now, peer, session),
            }
            self.act(now);
        }
    }
}

fn is_sound_reply(reply: &Reply) -> bool {
    reply.opened.iter().all(|it| it.missing.iter().all(|batch| is_sound(it.bucket, &batch.effects)))
}
