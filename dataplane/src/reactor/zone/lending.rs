//! The owner's side: writes wait until the zones have given their leases back.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use heatsink_engine::storage::Seq;
use heatsink_engine::{Claimant, OwnedKey};
use heatsink_wire::{NodeId, Part};

use super::Notice;
use crate::cluster::boot_time;
use crate::cluster::zone::LenderAction;
use crate::commands::{Call, Resolved};
use crate::node::Address;
use crate::protocol::Inbox;
use crate::reactor::connection::Connection;
use crate::reactor::link::{Lane, Link, LinkEvent};
use crate::reactor::{Chore, Mail, Reactor};
use crate::shard_set::shard_of;

impl Reactor {
    /// The first of the next requests, up to `end`, that may write a key that has leases.
    #[inline]
    pub(in crate::reactor) fn first_leased_write(
        &self,
        inbox: &Inbox<Resolved>,
        end: usize,
    ) -> usize {
        let zones = &self.node.zones;
        if zones.leased() == 0 {
            return end;
        }
        (inbox.next..end)
            .find(|&at| zones.is_in_the_way_of(&Call::of(&inbox.batch, at)))
            .unwrap_or(end)
    }

    /// Stops a connection whose next request writes keys that have leases, until those have ended,
    /// and says whether it did. Some key of the node must have leases.
    #[inline(never)]
    pub(in crate::reactor) fn waits_for_recall(
        &mut self,
        connection: &mut Connection,
        call: &Call<'_>,
    ) -> bool {
        if std::mem::take(&mut connection.has_recalled) || !call.writes(&connection.session) {
            return false;
        }
        let (session, mut keys) = (&connection.session, Vec::new());
        let mut add = |call: &Call<'_>| {
            let leased =
                self.node.zones.leased_keys(call).filter(|_| call.resolved.command.writes());
            keys.extend(leased.map(|at| OwnedKey::new(session.db, call.key_at(at))));
        };
        match session.multi.as_ref().filter(|_| call.name() == "exec") {
            Some(multi) => (0..multi.queued.len()).for_each(|at| add(&Call::of(&multi.queued, at))),
            None => add(call),
        }
        // They are all of one slot.
        let Some(first) = keys.first() else { return false };
        let owner = shard_of(first.key().bytes, self.node.cores.len());
        self.send(owner, Mail::Zone(Notice::Hold(connection.address, keys)));
        connection.throttled = true;
        true
    }

    pub(super) fn hold_write(&mut self, address: Address, keys: &[OwnedKey]) {
        let (writer, now) = (Arc::new(address), boot_time());
        keys.iter().for_each(|key| self.local().lender.hold(key, writer.clone(), now));
    }

    /// Has the watermark wait for the copies of keys that were written without notice.
    #[inline]
    pub(in crate::reactor) fn notice_lent_writes(&mut self) {
        if let Some(partition) = &mut self.own[0]
            && partition.data.has_broken_claim(Claimant::Zone)
            && let Some(local) = &mut self.tally.zone
        {
            local.notice_writes(&mut partition.data);
        }
    }

    /// `watermark`, held below any write whose key still has copies out.
    #[inline]
    pub(in crate::reactor) fn within_zone_ceiling(&mut self, watermark: Seq) -> Seq {
        let Some(local) = &self.tally.zone else { return watermark };
        let ceiling = local.lender.ceiling().max(self.committed);
        self.zone.ceiling = (ceiling < watermark).then_some(ceiling);
        watermark.min(ceiling)
    }

    pub(super) fn act_as_lender(&mut self) {
        while let Some(action) = self.local().lender.next_action() {
            match action {
                LenderAction::Recall { zone, key, number } => self.recall(zone, &key, number),
                LenderAction::Leased(key, is) => self.node.zones.set_leased(key.key().hash, is),
                LenderAction::Resume(writer) => {
                    if let Some(address) = Arc::into_inner(writer) {
                        self.send(address.core.into(), Mail::Zone(Notice::Resume(address)));
                    }
                }
                LenderAction::Forget(key) => self.chores.push(Chore::Unlend(key)),
            }
        }
        if self.zone.ceiling.is_some_and(|held| held < self.local().lender.ceiling()) {
            self.commit();
            self.publish_messages();
        }
    }

    /// If it cannot be sent, the lease runs out.
    fn recall(&mut self, zone: NodeId, key: &OwnedKey, number: u64) {
        let table = self.node.cluster.as_ref().expect("it has a zone").table();
        let Some(member) = table.node(zone) else { return };
        let link = Link { lane: Lane::Recall, node: zone, core: self.core as u16 % member.cores };
        if let Ok(request) = self.link_request(link, number) {
            request.arg(b"PEER.RECALL");
            request.arg(itoa::Buffer::new().format(key.db()).as_bytes());
            request.arg(key.key().bytes);
            self.node.zones.counts.recalls.fetch_add(1, Relaxed);
        }
    }

    pub(in crate::reactor) fn recall_answered(&mut self, link: Link, event: LinkEvent<'_, '_>) {
        if let LinkEvent::Reply(number, reply) = event
            && let Some(Part::Status(_)) = reply.part()
        {
            self.local().lender.recalled(number, link.node, boot_time());
        }
    }
}
