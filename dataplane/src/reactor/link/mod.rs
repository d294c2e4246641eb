//! Links: the connections that a core makes to the cores of other nodes.
//!
//! A link is a native client. Its bytes take the path of any [`Connection`], which hands them to
//! `dial` instead of running them. Requests arrive in order, and each gets one reply or is named
//! in [`LinkEvent::Lost`]. No request is ever sent twice.

mod dial;
mod line;
mod relay;

use std::collections::BTreeMap;

use heatsink_wire::{NodeId, ReplyReader, RequestBuilder};

pub use line::Unsent;

use super::Reactor;
use super::connection::Connection;
use line::{Line, Stage};

/// Who uses a link. Each has connections of its own, since a reply that waits for the watermark
/// holds up those behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Fetch,
    Recall,
    Messages,
    Replication,
    Libraries,
}

/// Names a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    pub lane: Lane,
    pub node: NodeId,
    pub core: u16,
}

/// What became of requests.
pub enum LinkEvent<'a, 'frame> {
    /// The request with this tag was answered. [`ReplyReader::part`] gives the value.
    Reply(u64, &'a mut ReplyReader<'frame>),
    /// The connection has ended or could not be made. The requests with these tags, which may be
    /// none, may or may not have run.
    Lost(&'a [u64]),
}

#[derive(Default)]
pub struct Links {
    lines: BTreeMap<Link, Line>,
    /// Those with requests that their connections have not been given.
    pending: Vec<Link>,
    /// How many of the core's connections are links.
    pub open: usize,
    relay: relay::Relay,
}

impl Reactor {
    /// Begins a request, which gets its name and arguments through the builder, and leaves at the
    /// end of the turn. Its reply comes with `tag`. The link connects when it has to.
    pub(super) fn link_request(
        &mut self,
        link: Link,
        tag: u64,
    ) -> Result<&mut RequestBuilder, Unsent> {
        let line = self.links.lines.entry(link).or_insert_with(|| Line::new(self.now));
        line.check_room(self.now)?;
        if line.frame.is_empty() {
            self.links.pending.push(link);
        }
        Ok(line.begin(tag))
    }

    /// Ends a link's connection with all that it has queued. [`LinkEvent::Lost`] follows.
    pub(super) fn drop_link(&mut self, link: Link) {
        if let Some(line) = self.links.lines.get_mut(&link) {
            line.is_dropped = true;
            self.links.pending.push(link);
        }
    }

    /// Sends the requests so far, ahead of the turn's replies to clients. It runs at the end of
    /// each turn, and may be called sooner, but not while a [`LinkEvent`] is being handled.
    #[inline]
    pub(super) fn flush_links(&mut self) {
        if !self.links.pending.is_empty() {
            self.flush_pending_links();
        }
    }

    fn flush_pending_links(&mut self) {
        let sends = self.ring.sends_kept_back();
        while !self.links.pending.is_empty() {
            for link in std::mem::take(&mut self.links.pending) {
                let Some(line) = self.links.lines.get(&link) else { continue };
                match (line.stage, line.is_dropped) {
                    (Stage::Idle(_), true) => self.lose_link(link),
                    (Stage::Idle(_), false) if line.frame.is_empty() => {}
                    (Stage::Idle(_), false) => self.dial(link),
                    (_, true) => self.with_connection(line.slot, |_, it| it.abort()),
                    (Stage::Up, false) => self.with_connection(line.slot, Self::hand_requests_to),
                    (Stage::Hello(_) | Stage::Introduction(_), false) => {}
                }
            }
        }
        self.urgent |= self.ring.hasten_sends_after(sends);
    }

    fn line_of(&mut self, connection: &Connection) -> (Link, &mut Line) {
        let link = connection.link.expect("it is a link");
        (link, self.links.lines.get_mut(&link).expect("a link stays while it has a connection"))
    }

    fn hand_requests_to(&mut self, connection: &mut Connection) {
        let mut bytes = self.replies.take();
        let (_, line) = self.line_of(connection);
        if !line.frame.is_empty() {
            bytes.request_frame(&mut line.frame);
        }
        line.backlog_bytes = connection.outbox.size() + bytes.data_len();
        connection.outbox.push(&mut bytes, &mut self.buffers);
        self.replies.give(bytes);
    }

    /// Notes the room that a send has made.
    pub(super) fn link_sent(&mut self, connection: &Connection) {
        self.line_of(connection).1.backlog_bytes = connection.outbox.size();
    }

    /// Runs when a link's connection has gone.
    pub(super) fn link_closed(&mut self, link: Link) {
        self.links.open -= 1;
        self.lose_link(link);
    }

    fn lose_link(&mut self, link: Link) {
        let tags = self.links.lines.get_mut(&link).expect("it was in use").lost(self.now);
        self.on_link_event(link, LinkEvent::Lost(&tags));
    }

    fn on_link_event(&mut self, link: Link, event: LinkEvent<'_, '_>) {
        match link.lane {
            Lane::Fetch => self.fetch_answered(event),
            Lane::Recall => self.recall_answered(link, event),
            Lane::Messages => self.relayed(link, event),
            Lane::Replication => self.follower_answered(link, event),
            Lane::Libraries => self.libraries_offered(link, &event),
        }
    }

    /// Gives up on links that take too long to connect, and forgets those to nodes that have left.
    pub(super) fn tend_links(&mut self) {
        let Some(cluster) = &self.node.cluster else { return };
        let (table, now, mut ended) = (cluster.table(), self.now, Vec::new());
        self.links.lines.retain(|&link, line| {
            let has_left = table.node(link.node).is_none();
            let is_unused = matches!(line.stage, Stage::Idle(_)) && line.frame.is_empty();
            if line.is_overdue(now) || (has_left && !is_unused) {
                ended.push(link);
            }
            !(has_left && is_unused)
        });
        ended.into_iter().for_each(|link| self.drop_link(link));
    }
}
