//! Takes messages, invalidations and monitors' lines to their connections, through the chain.

use std::sync::Arc;

use super::Reactor;
use super::connection::{Connection, Phase, SUBSCRIBER_LIMIT_BYTES};
use super::order::Work;
use crate::protocol::Reply;
use crate::pubsub::{Body, Delivery, Publication};
use crate::shard_set::ShardSet;

impl Reactor {
    /// Gives the released messages their ticket.
    pub(super) fn publish_messages(&mut self) {
        if self.order.publications.is_empty() {
            return;
        }
        let (released, cores) =
            (std::mem::take(&mut self.order.publications), self.node.cores.len());
        let ticket = self.node.channels.release(released, |messages| {
            let recipients = messages.iter().flat_map(Publication::recipients);
            // A core that sleeps keeps the ticket in memory, with or without a recipient.
            let woken = match self.node.channels.is_busy() {
                true => ShardSet::all(cores),
                false => recipients.map(|recipient| usize::from(recipient.core)).collect(),
            };
            (self.append(Work::Publications(Arc::new(Delivery::new(messages, cores)))), woken)
        });
        if let Some((number, woken)) = ticket {
            self.announce(number, woken);
        }
    }

    /// Makes a connection wait until it has every message published so far. Returns whether it
    /// has to.
    pub(super) fn fence(&mut self, connection: &mut Connection) -> bool {
        let out = &mut self.order.publications;
        let waits = self.node.channels.fence(connection.address, self.order.delivered, out);
        connection.fences += usize::from(waits);
        waits
    }

    pub(super) fn pass(&mut self, delivery: &Delivery) {
        let core = self.core as u16;
        for message in &delivery.messages {
            for &recipient in message.recipients().iter().filter(|it| it.core == core) {
                match &message.body {
                    Body::Relayed(kind, message) => self.relay(*kind, message),
                    body => self.with_client(recipient, |this, it| this.deliver(body, it)),
                }
            }
        }
        self.order.delivered += delivery.messages.len() as u64;
        self.node.channels.passed(delivery);
    }

    fn deliver(&mut self, body: &Body, connection: &mut Connection) {
        if let Body::Fence = body {
            connection.fences -= 1;
            return;
        }
        self.follow_user(connection);
        if connection.phase == Phase::Dead || !connection.session.may_receive(body) {
            return;
        }
        let waiting = connection.flight.as_ref().map_or(0, |flight| flight.waiting_bytes());
        if connection.output_bytes() + waiting > SUBSCRIBER_LIMIT_BYTES {
            let (who, own) = (connection.address, &mut connection.session.subscriptions);
            tracing::warn!("closed subscriber {}: it is 32 MB behind", who.client);
            self.node.channels.unsubscribe_all(who, own);
            return connection.abort();
        }
        let session = &connection.session;
        match (&mut connection.flight, body) {
            // The read that this invalidates may be in the flight.
            (Some(flight), Body::Invalidate(_)) if session.tracking.is_some() => {
                let reply =
                    flight.invalidations.get_or_insert_with(|| Reply::new(session.protocol));
                body.write(session, reply);
            }
            // The confirmation of the subscription may be among the replies that wait with it.
            (Some(flight), _) => {
                body.write(
                    session,
                    &mut flight.unit.as_mut().expect("a flight has its unit").reply,
                );
            }
            (None, _) => {
                let mut unit = self.unit_for(connection);
                body.write(session, &mut unit.reply);
                self.emit(connection, unit);
            }
        }
    }
}
