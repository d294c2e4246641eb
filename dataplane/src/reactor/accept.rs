//! Takes new connections, and deals them out to the cores.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use heatsink_wire::tls::Channel;
use socket2::Socket;

use super::Reactor;
use super::connection::Connection;
use super::mail::Mail;
use super::ring::Standing;
use crate::listener::{BACKLOG, End, Listener};
use crate::node::{Address, ClientCard};
use crate::session::Session;
use crate::settings::Values;

/// Descriptors kept from clients, since a log or checkpoint that cannot open a file ends the node.
const FILES_PER_CORE: usize = 128;

/// The listening sockets. One core has them all.
pub struct Acceptor {
    doors: Vec<(Listener, Option<Standing>)>,
    last_core: usize,
    /// The connections that the limit on open files leaves room for.
    room: usize,
}

/// A connection on its way to its core.
pub struct Arrival {
    pub socket: Socket,
    pub tls: Option<Box<Channel>>,
    pub card: Arc<ClientCard>,
    /// What it has sent so far.
    pub received: Vec<u8>,
}

impl Acceptor {
    pub fn new(listeners: Vec<Listener>, values: &Values) -> Self {
        let limit = rlimit::Resource::NOFILE.get_soft().map_or(usize::MAX, |soft| soft as usize);
        let room = limit - (values.cores * FILES_PER_CORE).min(limit / 2);
        if room < values.maxclients {
            tracing::warn!("the limit on open files allows only {room} clients; raise `ulimit -n`");
        }
        Self { doors: listeners.into_iter().map(|it| (it, None)).collect(), last_core: 0, room }
    }
}

impl Reactor {
    /// Starts accepting, or starts again after running out of descriptors.
    pub(super) fn accept(&mut self) {
        let Some(Acceptor { doors, room, .. }) = &mut self.acceptor else { return };
        // A burst takes its descriptors before any of it can be turned away.
        let many = *room >= self.values.maxclients + doors.len() * BACKLOG as usize;
        for (door, (listener, accepting)) in doors.iter_mut().enumerate() {
            accepting.get_or_insert_with(|| self.ring.accept(door, &listener.socket, many));
        }
    }

    pub(super) fn stop_accepting(&mut self) {
        let doors = self.acceptor.take().into_iter().flat_map(|acceptor| acceptor.doors);
        doors.filter_map(|it| it.1).for_each(|accepting| self.ring.cancel(accepting));
    }

    pub(super) fn accepted(&mut self, door: usize, socket: io::Result<Socket>, more: bool) {
        let Some(acceptor) = &mut self.acceptor else { return };
        let (listener, accepting) = &mut acceptor.doors[door];
        accepting.take_if(|_| !more);
        let (local, speaks_tls) = (listener.local.clone(), listener.speaks_tls);
        let socket = match socket {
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
            return say_in_plaintext(&socket, "max number of clients reached");
        }
        let certificates = self.node.certificates.as_ref().filter(|_| speaks_tls);
        if let (Ok(peer), Ok(tls)) =
            (socket.peer_addr(), certificates.map(|it| it.accept()).transpose())
        {
            let peer = peer.as_socket().map_or_else(|| local.clone(), End::Tcp);
            let card = clients.register(peer, local, socket.as_raw_fd(), self.now_millis);
            self.hand_over(core, Arrival { socket, tls, card, received: Vec::new() });
        }
    }

    pub(super) fn hand_over(&mut self, core: usize, arrival: Arrival) {
        self.node.cores[core].connections.fetch_add(1, Relaxed);
        self.send(core, Mail::Adopt(arrival));
    }

    pub(super) fn adopt(&mut self, Arrival { socket, tls, card, received }: Arrival) {
        let slot = self.connections.insert(None) as u32;
        let address = Address { core: self.core as u16, slot, client: card.id };
        let mut connection = Connection::new(socket, address, Session::new(card.clone()));
        connection.tls = tls;
        self.follow_user(&mut connection);
        self.limit_handshake(&connection);
        let mut details = card.details();
        details.address = Some(address);
        if details.killed || self.stop_by.is_some() {
            connection.abort();
        } else if !received.is_empty() {
            connection.inbox.insert(Box::default()).receive(&received);
            connection.starved = false;
        }
        drop(details);
        // Another core may have received its first requests after this turn read the clock.
        self.follow_leases();
        self.tend(connection);
    }
}

/// Gives an error to a connection that has been sent nothing, and is about to be closed.
pub(super) fn say_in_plaintext(socket: &Socket, error: &str) {
    let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
    _ = socket.send_with_flags(format!("-ERR {error}\r\n").as_bytes(), flags);
}
