//! Takes published messages to the other nodes, in order and at most once.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use heatsink_wire::NodeId;

use super::{Lane, Link, LinkEvent};
use crate::pubsub::Kind;
use crate::reactor::Reactor;

/// A node that is this far behind misses the messages that follow.
const MAX_BEHIND_BYTES: usize = 32 << 20;
/// From this size on, all links send a message from the same memory.
const SHARED_BYTES: usize = 4 << 10;

/// By node, the messages that its link has had no room for.
#[derive(Default)]
pub struct Relay(BTreeMap<NodeId, Backlog>);

#[derive(Default)]
struct Backlog {
    messages: VecDeque<(Kind, [Bytes; 2])>,
    bytes: usize,
}

fn weight(message: &[Bytes; 2]) -> usize {
    size_of_val(message) + message.iter().map(Bytes::len).sum::<usize>()
}

impl Reactor {
    /// Queues a channel's message for every other node that is running. That goes for a shard
    /// channel too, whose subscribers then miss nothing when its slot moves.
    pub(in crate::reactor) fn relay(&mut self, kind: Kind, message: &[Bytes; 2]) {
        let cluster = self.node.cluster.as_ref().expect("only a cluster relays");
        for member in cluster.table().nodes.iter().filter(|it| it.up && it.id != cluster.me) {
            let backlog = self.links.relay.0.entry(member.id).or_default();
            if backlog.bytes >= MAX_BEHIND_BYTES {
                self.node.channels.unrelayed.fetch_add(1, Relaxed);
                continue;
            }
            backlog.bytes += weight(message);
            backlog.messages.push_back((kind, message.clone()));
        }
    }

    /// Gives the links as many of the queued messages as they take.
    #[inline]
    pub(in crate::reactor) fn send_relayed(&mut self) {
        if !self.links.relay.0.is_empty() {
            let mut backlogs = std::mem::take(&mut self.links.relay.0);
            backlogs.retain(|&node, backlog| !self.send_backlog(node, backlog));
            self.links.relay.0 = backlogs;
        }
    }

    /// Returns whether all of it has gone.
    fn send_backlog(&mut self, node: NodeId, backlog: &mut Backlog) -> bool {
        while let Some((kind, message)) = backlog.messages.front() {
            let link = Link { lane: Lane::Messages, node, core: 0 };
            let Ok(request) = self.link_request(link, 0) else { return false };
            request.arg(if *kind == Kind::Channel { b"PEER.PUBLISH" } else { b"PEER.SPUBLISH" });
            for part in message {
                match part.len() {
                    ..SHARED_BYTES => request.arg(part),
                    _ => request.shared_arg(part.clone()),
                }
            }
            backlog.bytes -= weight(message);
            backlog.messages.pop_front();
        }
        true
    }

    pub(super) fn relayed(&mut self, link: Link, event: LinkEvent<'_, '_>) {
        let missed = match event {
            LinkEvent::Reply(_, reply) => {
                usize::from(matches!(reply.part(), Some(heatsink_wire::Part::Error(_))))
            }
            LinkEvent::Lost(tags) => {
                let backlog = self.links.relay.0.remove(&link.node).unwrap_or_default();
                tags.len() + backlog.messages.len()
            }
        };
        self.node.channels.unrelayed.fetch_add(missed as u64, Relaxed);
    }
}
