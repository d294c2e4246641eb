//! A connection's life: receiving, sending, the native handshake and closing.

use std::io;
use std::net::Shutdown;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use heatsink_wire::tls::HANDSHAKE_BYTE;
use heatsink_wire::{Answer, Hello, MAGIC};

use super::Reactor;
use super::accept::Arrival;
use super::connection::{Connection, Input, Phase, Receiving};
use super::mail::{Chore, Mail};
use super::outbox::Parcel;
use super::ring::Event;
use crate::node::Address;
use crate::protocol::{Framing, Protocol};

/// How long a closing connection goes on dropping input, so that the client can read its replies.
const LINGER: Duration = Duration::from_secs(1);
/// How much is received at a time before login. The requests in it take some more to decode.
const GUEST_RATION_BYTES: u32 = 256;
/// The same with TLS, whose handshake would take many turns.
const TLS_GUEST_RATION_BYTES: u32 = 1024;

impl Reactor {
    /// Runs `act` on the connection in `slot`, if there is one, and then whatever that calls for.
    #[inline]
    pub(super) fn with_connection(
        &mut self,
        slot: u32,
        act: impl FnOnce(&mut Self, &mut Connection),
    ) {
        if let Some(mut connection) = self.connections.get_mut(slot as usize).and_then(Option::take)
        {
            act(self, &mut connection);
            self.tend(connection);
        }
    }

    pub(super) fn with_client(
        &mut self,
        address: Address,
        act: impl FnOnce(&mut Self, &mut Connection),
    ) {
        self.with_connection(address.slot, |this, connection| {
            if connection.address == address {
                act(this, connection);
            }
        });
    }

    /// Links are left out: the last replies to clients may depend on them.
    pub(super) fn with_every_connection(&mut self, act: impl Fn(&mut Connection)) {
        let clients = self.connections.iter().filter(|it| it.1.iter().all(|it| it.link.is_none()));
        let slots: Vec<_> = clients.map(|(slot, _)| slot as u32).collect();
        slots.into_iter().for_each(|slot| self.with_connection(slot, |_, it| act(it)));
    }

    pub(super) fn reap(&mut self) {
        while let Some(event) = self.ring.next_event() {
            match event {
                Event::Accepted { door, socket, more } => self.accepted(door, socket, more),
                Event::Received { slot, len, more } => {
                    self.with_connection(slot, |this, it| this.received(it, len, more));
                }
                Event::Sent { slot, parcel, len } => {
                    self.with_connection(slot, |this, it| this.sent(it, parcel, len));
                }
                Event::Written(write, result) => {
                    self.log.as_mut().expect("only a log writes").written(write, result);
                }
            }
        }
    }

    #[inline]
    fn received(&mut self, connection: &mut Connection, len: io::Result<usize>, more: bool) {
        if !more {
            connection.receiving = Receiving::Off;
        }
        match (len, &mut connection.input) {
            (Ok(len @ 1..), Input::Open) => {
                self.traffic.received_bytes += len as u64;
                self.take_in(connection);
            }
            (Ok(1..), Input::Ignored { any }) => *any = true,
            (Err(error), _)
                if matches!(error.raw_os_error(), Some(libc::ENOBUFS | libc::ECANCELED)) => {}
            _ => connection.input = Input::Ended,
        }
    }

    /// Puts the bytes of the last event into the connection's inbox.
    #[inline]
    fn take_in(&mut self, connection: &mut Connection) {
        // An inbox from the pool may have grown large.
        let is_guest = connection.is_rationed();
        let Connection { inbox, starved, tls, input, .. } = connection;
        let mut keep = |bytes: &[u8]| {
            let fresh = || if is_guest { Box::default() } else { self.inboxes.take() };
            inbox.get_or_insert_with(fresh).receive(bytes);
            *starved = false;
        };
        let Some(tls) = tls else { return keep(self.ring.received()) };
        match tls.receive(self.ring.received(), keep) {
            Ok(()) if tls.has_ended() => *input = Input::Ended,
            Ok(()) => {}
            Err(error) => self.tls_failed(connection, &error),
        }
    }

    #[inline]
    fn next_parcel(&mut self, connection: &mut Connection) -> Option<Parcel> {
        let Some(tls) = &mut connection.tls else { return connection.outbox.next_parcel() };
        connection.outbox.next_records(tls, &mut self.buffers).unwrap_or_else(|error| {
            self.tls_failed(connection, &error);
            connection.abort();
            None
        })
    }

    #[inline]
    fn sent(&mut self, connection: &mut Connection, parcel: Parcel, len: io::Result<usize>) {
        let len = len.unwrap_or(0);
        connection.outbox.sent(parcel, len, &mut self.buffers);
        self.traffic.sent_bytes += len as u64;
        if len == 0 {
            connection.abort();
        } else if connection.link.is_some() {
            self.link_sent(connection);
        }
    }

    /// Finds out what a new connection speaks, and answers a native client's hello.
    pub(super) fn greet(&mut self, connection: &mut Connection) {
        if connection.link.is_some() {
            return self.read_link(connection);
        }
        let inbox = connection.inbox.as_mut().expect("a connection that is not starved has input");
        match inbox.undecoded()[0] {
            HANDSHAKE_BYTE => {
                connection.outbox.push_raw(b"-ERR this port speaks no TLS\r\n");
                return connection.close();
            }
            first if first != MAGIC[0] => return connection.framing = Some(Framing::Resp),
            _ => {}
        }
        let answer = match Hello::decode(inbox.undecoded()) {
            Ok(Some(hello)) => Answer::to(hello, self.core, self.node.cores.len())
                .clustered(self.node.cluster.is_some()),
            Ok(None) => return connection.starved = true,
            Err(error) => {
                let mut reply = self.replies.take();
                reply.protocol = Protocol::Resp2;
                reply.error(format_args!("ERR Protocol error: {error}"));
                self.emit(connection, self.unit_of(reply));
                return connection.close();
            }
        };
        match &answer {
            Answer::Welcome(welcome) if usize::from(welcome.core) != self.core => {
                return connection.phase = Phase::Moving(welcome.core.into());
            }
            Answer::Welcome(_) => {
                inbox.skip(Hello::LEN);
                connection.framing = Some(Framing::Native);
                connection.session.protocol = Protocol::Native;
                connection.update_card(None, self.now_millis);
            }
            Answer::Refusal(_) => connection.close(),
        }
        let mut bytes = Vec::new();
        answer.encode(&mut bytes);
        connection.outbox.push_raw(&bytes);
    }

    /// Starts whatever a connection's state calls for, and puts it back in its slot.
    pub(super) fn tend(&mut self, mut connection: Box<Connection>) {
        let slot = connection.address.slot;
        if connection.phase != Phase::Serving || connection.input != Input::Open {
            self.wind_down(&mut connection);
        }
        if connection.may_send() {
            match self.next_parcel(&mut connection) {
                Some(parcel) => self.ring.send(slot, &connection.socket, parcel),
                // A channel that has failed has just dropped what was left to send.
                None if connection.phase == Phase::Closing => self.wind_down(&mut connection),
                None => {}
            }
        }
        self.weigh(&mut connection);
        match (connection.receiving, connection.wants_input()) {
            (Receiving::Off, true) => {
                let bytes = if connection.tls.is_some() {
                    TLS_GUEST_RATION_BYTES
                } else {
                    GUEST_RATION_BYTES
                };
                let ration = connection.is_rationed().then_some(bytes);
                let ration = ration.or(connection.burden.ration());
                let receive = self.ring.receive(slot, &connection.socket, ration);
                connection.receiving = Receiving::On(receive);
            }
            (Receiving::On(receive), false) => {
                self.ring.cancel(receive);
                connection.receiving = Receiving::Cancelling;
            }
            _ => {}
        }
        if !connection.in_ready && connection.can_run() {
            connection.in_ready = true;
            self.ready.push(slot);
        }
        let leaves = matches!(connection.phase, Phase::Dead | Phase::Moving(_))
            && connection.receiving == Receiving::Off
            && !connection.outbox.is_sending()
            && connection.flight.is_none()
            && connection.held.is_empty();
        match leaves {
            true => self.part_with(*connection),
            false => self.connections[slot as usize] = Some(connection),
        }
    }

    #[cold]
    fn wind_down(&mut self, connection: &mut Connection) {
        // Whoever waits and has closed its side cannot be told from one that has died.
        if connection.phase == Phase::Serving && (connection.starved || connection.is_blocked()) {
            connection.close();
        }
        let mut answered = connection.link.is_some()
            || (connection.flight.is_none() && connection.output_bytes() == 0);
        if let (Phase::Closing, Some(tls)) = (connection.phase, &mut connection.tls) {
            // What waits for a handshake now waits in vain.
            if answered || tls.is_handshaking() {
                tls.close();
            }
            answered &= connection.link.is_some() || !tls.owes_records();
        }
        match (connection.phase, connection.input) {
            (Phase::Closing, _) if !answered => {}
            (Phase::Closing, Input::Ignored { any: true }) => {
                _ = connection.socket.shutdown(Shutdown::Write);
                connection.phase = Phase::Lingering(self.now + LINGER);
                self.lingering.push(connection.address);
            }
            (Phase::Lingering(until), Input::Ignored { .. }) if self.now < until => {}
            (Phase::Closing | Phase::Lingering(_), _) => connection.abort(),
            _ => {}
        }
    }

    /// Closes the connections that have lingered long enough.
    pub(super) fn end_lingering(&mut self) {
        for address in std::mem::take(&mut self.lingering) {
            self.with_client(address, |this, _| this.lingering.push(address));
        }
    }

    #[cold]
    fn part_with(&mut self, mut connection: Connection) {
        self.unburden(&mut connection);
        let Connection { socket, tls, address, mut session, inbox, phase, link, .. } = connection;
        self.connections.remove(address.slot as usize);
        if let Some(link) = link {
            return self.link_closed(link);
        }
        self.node.cores[self.core].connections.fetch_sub(1, SeqCst);
        if let Phase::Moving(core) = phase {
            session.card.details().address = None;
            let received = inbox.map(|inbox| inbox.undecoded().to_vec()).unwrap_or_default();
            return self.hand_over(core, Arrival { socket, tls, card: session.card, received });
        }
        self.node.clients.unregister(address.client);
        self.node.channels.unsubscribe_all(address, &mut session.subscriptions);
        if session.tracking.is_some() {
            self.node.trackers.set(address, None);
        }
        if session.monitoring {
            self.node.monitors.set(address, false);
        }
        if self.node.cores.len() == 1 {
            // Here a script needs no loan to take a lease, so it leaves no trace in the session.
            session.known_to.insert(0);
        }
        for shard in session.known_to.iter() {
            self.send(shard, Mail::Chore(Chore::Forget(address.client)));
        }
    }
}
