//! Offers this node's function libraries to each node that joins after it.
//!
//! As in Redis Cluster, a client loads a library on every node. One that joins later would get
//! buckets without the functions that their users call.

use std::collections::BTreeMap;

use crate::cluster::NodeId;
use crate::reactor::Reactor;
use crate::reactor::link::{Lane, Link, LinkEvent};

/// For each node, its process, and how many of the libraries that has been sent.
#[derive(Default)]
pub struct Offers(BTreeMap<NodeId, (u64, usize)>);

impl Reactor {
    /// Runs at each tick of core 0.
    pub(super) fn offer_libraries(&mut self) {
        let (table, joined) = (self.cluster().table(), self.cluster().incarnation);
        let mut offers = std::mem::take(&mut self.replication.offers.0);
        offers.retain(|&node, _| table.is_up(node));
        for member in table.nodes.iter().filter(|it| it.up && it.incarnation > joined) {
            let (process, sent) = offers.entry(member.id).or_default();
            if std::mem::replace(process, member.incarnation) != member.incarnation {
                *sent = 0;
            } else if *sent == usize::MAX {
                continue;
            }
            let link = Link { lane: Lane::Libraries, node: member.id, core: 0 };
            let libraries = self.node.scripts.libraries().clone();
            // Without REPLACE, a library that the node has already stays as it is.
            let is_done = libraries.iter().skip(*sent).all(|library| {
                let Ok(request) = self.link_request(link, 0) else { return false };
                [b"PEER.FUNCTION", &b"LOAD"[..], &library.code]
                    .iter()
                    .for_each(|it| request.arg(it));
                *sent += 1;
                true
            });
            if is_done {
                *sent = usize::MAX;
            }
        }
        self.replication.offers.0 = offers;
    }

    pub(in crate::reactor) fn libraries_offered(&mut self, link: Link, event: &LinkEvent<'_, '_>) {
        if let LinkEvent::Lost([_, ..]) = event {
            self.replication.offers.0.remove(&link.node);
        }
    }
}
