//! A connection's life: accepting, receiving, sending, the native handshake and closing.

use std::io::{self, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use heatsink_wire::{Answer, Hello, MAGIC};

use super::Reactor;
use super::connection::{Connection, Input, Phase, Receiving};
use super::mail::{Chore, Mail};
use super::outbox::Parcel;
use super::ring::{Event, Standing};
use crate::node::{Address, ClientCard};
use crate::protocol::{Framing, Protocol};
use crate::server::BACKLOG;
use crate::session::Session;
use crate::settings::Values;

/// How long a closing connection goes on dropping input, so that the client can read its replies.
const LINGER: Duration = Duration::from_secs(1);
/// How much is received at a time before login. The requests in it take some more to decode.
const GUEST_RATION_BYTES: u32 = 256;
/// Descriptors kept from clients, since a log or checkpoint that cannot open a file ends the node.
const FILES_PER_CORE: usize = 128;

/// The listening socket. One core has it, and deals the connections out.
pub struct Acceptor {
    listener: TcpListener,
    accepting: Option<Standing>,
    last_core: usize,
    /// The connections that the limit on open files leaves room for.
    room: usize,
}

impl Acceptor {
    pub fn new(listener: TcpListener, values: &Values) -> Self {
        let limit = rlimit::Resource::NOFILE.get_soft().map_or(usize::MAX, |soft| soft as usize);
        let room = limit - (values.cores * FILES_PER_CORE).min(limit / 2);
        if room < values.maxclients {
            tracing::warn!("the limit on open files allows only {room} clients; raise `ulimit -n`");
        }
        Self { listener, accepting: None, last_core: 0, room }
    }
}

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
                Event::Accepted { socket, more } => self.accepted(socket, more),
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

    /// Starts accepting, or starts again after running out of descriptors.
    pub(super) fn accept(&mut self) {
        if let Some(acceptor) = &mut self.acceptor {
            // A burst takes its descriptors before any of it can be turned away.
            let many = acceptor.room >= self.values.maxclients + BACKLOG as usize;
            acceptor.accepting.get_or_insert_with(|| self.ring.accept(&acceptor.listener, many));
        }
    }

    pub(super) fn stop_accepting(&mut self) {
        if let Some(Acceptor { accepting: Some(accepting), .. }) = self.acceptor.take() {
            self.ring.cancel(accepting);
        }
    }

    fn accepted(&mut self, socket: io::Result<TcpStream>, more: bool) {
        let Some(acceptor) = &mut self.acceptor else { return };
        acceptor.accepting.take_if(|_| !more);
        let mut socket = match socket {
            Ok(socket) => socket,
            Err(error) => return tracing::warn!("cannot accept a connection: {error}"),
        };
        // Every core gets the same number, so that reads of a copied key spread evenly.
        let cores = self.node.cores.len();
        let in_turn = (1..=cores).map(|step| (acceptor.last_core + step) % cores);
        let core = in_turn.min_by_key(|&core| self.node.cores[core].connections.load(Relaxed));
        let core = core.expect("there is a core");
        acceptor.last_core = core;
        let room = acceptor.room;
        // Another core may have just acknowledged a new `maxclients`.
        self.follow_settings();
        self.accept();

        let clients = &self.node.clients;
        if clients.count() >= self.values.maxclients.min(room) {
            clients.rejected.fetch_add(1, Relaxed);
            // A new socket has room for this, so the write cannot block.
            _ = socket.write(b"-ERR max number of clients reached\r\n");
        } else if let Ok(peer) = socket.peer_addr() {
            let card =
                clients.register(peer, self.node.address, socket.as_raw_fd(), self.now_millis);
            self.hand_over(core, socket, card, Vec::new());
        }
    }

    fn hand_over(
        &mut self,
        core: usize,
        socket: TcpStream,
        card: Arc<ClientCard>,
        received: Vec<u8>,
    ) {
        self.node.cores[core].connections.fetch_add(1, Relaxed);
        self.send(core, Mail::Adopt { socket, card, received });
    }

    pub(super) fn adopt(&mut self, socket: TcpStream, card: Arc<ClientCard>, received: &[u8]) {
        let slot = self.connections.insert(None) as u32;
        let address = Address { core: self.core as u16, slot, client: card.id };
        let mut connection = Connection::new(socket, address, Session::new(card.clone()));
        self.follow_user(&mut connection);
        let mut details = card.details();
        details.address = Some(address);
        if details.killed || self.stop_by.is_some() {
            connection.abort();
        } else if !received.is_empty() {
            connection.inbox.insert(self.inboxes.take()).receive(received);
            connection.starved = false;
        }
        drop(details);
        self.tend(connection);
    }

    #[inline]
    fn received(&mut self, connection: &mut Connection, len: io::Result<usize>, more: bool) {
        if !more {
            connection.receiving = Receiving::Off;
        }
        match (len, &mut connection.input) {
            (Ok(len @ 1..), Input::Open) => {
                // An inbox from the pool may have grown large.
                let is_guest = connection.is_rationed();
                let fresh = || if is_guest { Box::default() } else { self.inboxes.take() };
                let inbox = connection.inbox.get_or_insert_with(fresh);
                inbox.receive(self.ring.received());
                connection.starved = false;
                self.traffic.received_bytes += len as u64;
            }
            (Ok(1..), Input::Ignored { any }) => *any = true,
            (Err(error), _)
                if matches!(error.raw_os_error(), Some(libc::ENOBUFS | libc::ECANCELED)) => {}
            _ => connection.input = Input::Ended,
        }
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
        if inbox.undecoded()[0] != MAGIC[0] {
            connection.framing = Some(Framing::Resp);
            return;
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
    fn tend(&mut self, mut connection: Box<Connection>) {
        let slot = connection.address.slot;
        if connection.phase != Phase::Serving || connection.input != Input::Open {
            self.wind_down(&mut connection);
        }
        if connection.may_send()
            && let Some(parcel) = connection.outbox.next_parcel()
        {
            self.ring.send(slot, &connection.socket, parcel);
        }
        match (connection.receiving, connection.wants_input()) {
            (Receiving::Off, true) => {
                let ration = connection.is_rationed().then_some(GUEST_RATION_BYTES);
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
        let answered = connection.link.is_some()
            || (connection.flight.is_none() && connection.output_bytes() == 0);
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
    fn part_with(&mut self, connection: Connection) {
        let Connection { socket, address, mut session, inbox, phase, link, .. } = connection;
        self.connections.remove(address.slot as usize);
        if let Some(link) = link {
            return self.link_closed(link);
        }
        self.node.cores[self.core].connections.fetch_sub(1, SeqCst);
        if let Phase::Moving(core) = phase {
            session.card.details().address = None;
            let received = inbox.map(|inbox| inbox.undecoded().to_vec()).unwrap_or_default();
            return self.hand_over(core, socket, session.card, received);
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
