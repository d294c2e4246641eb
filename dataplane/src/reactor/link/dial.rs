//! How a link connects, introduces itself and reads its replies.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use heatsink_wire::{
    Answer, Framing, Hello, Message, Part, ReplyReader, RequestBuilder, WireError, reply_frame_len,
};
use socket2::{Domain, Socket, TcpKeepalive, Type};

use super::line::Stage;
use super::{Link, LinkEvent};
use crate::commands::{excerpt, peer};
use crate::node::{Address, ClientCard};
use crate::reactor::Reactor;
use crate::reactor::connection::Connection;
use crate::session::Session;

/// The kernel ends a link whose peer takes no bytes for this long. After a partition a new
/// connection then works at once, where the old one would wait out its back-off.
const SILENCE_LIMIT: Duration = Duration::from_secs(5);
const KEEPALIVE: Duration = Duration::from_secs(2);
/// A longer frame of replies ends the link.
const MAX_FRAME_BYTES: usize = 1 << 30;

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error("it says {0:?}")]
    Refused(String),
}

/// Begins to connect. The first send waits for the outcome, on the ring.
fn connect(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE))?;
    socket.set_tcp_user_timeout(Some(SILENCE_LIMIT))?;
    if address.ip().is_loopback() {
        // As for the listener.
        _ = socket.set_tcp_congestion(b"reno");
    }
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => socket.set_nonblocking(false).map(|()| socket),
    }
}

impl Reactor {
    pub(super) fn dial(&mut self, link: Link) {
        let table = self.node.cluster.as_ref().expect("only a cluster has links").table();
        let Some(there) = table.node(link.node).map(|node| node.address) else {
            return self.lose_link(link);
        };
        let tls = self.node.certificates.as_ref().map(|it| it.connect(there.ip())).transpose();
        let tls = tls
            .inspect_err(|error| self.complain_of_tls(format_args!("node {}", link.node), error));
        let (Ok(tls), Ok(socket)) = (tls, connect(there)) else { return self.lose_link(link) };
        let slot = self.connections.insert(None) as u32;
        // No client has this id, so nothing that is meant for one can reach a link.
        let address = Address { core: self.core as u16, slot, client: u64::MAX };
        let mut connection = Connection::new(socket, address, Session::new(ClientCard::nobody()));
        (connection.link, connection.tls) = (Some(link), tls);
        connection.outbox.push_raw(&Hello::new(Some(link.core)).encode());
        let now = self.now;
        self.line_of(&connection).1.connecting(slot, now);
        self.links.open += 1;
        self.connections[slot as usize] = Some(connection);
        self.with_connection(slot, |_, _| {});
    }

    /// Takes in what a link has received.
    pub(in crate::reactor) fn read_link(&mut self, connection: &mut Connection) {
        let mut inbox = connection.inbox.take().expect("a link that is not starved has input");
        loop {
            match self.read_next(connection, inbox.undecoded()) {
                Ok(0) => break,
                Ok(len) => inbox.skip(len),
                Err(fault) => {
                    let (link, line) = self.line_of(connection);
                    if line.is_first_complaint() {
                        tracing::warn!("cannot talk to node {}: {fault}", link.node);
                    }
                    connection.abort();
                    break;
                }
            }
        }
        inbox.forget_finished();
        connection.starved = true;
        self.put_back(connection, inbox);
    }

    /// Reads the answer or the frame that `bytes` begin with, and returns its length, or 0 if it
    /// is not all there.
    fn read_next(&mut self, connection: &mut Connection, bytes: &[u8]) -> Result<usize, Fault> {
        let (link, line) = self.line_of(connection);
        if let Stage::Hello(by) = line.stage {
            return match Answer::decode(bytes)? {
                None => Ok(0),
                Some((Answer::Refusal(cause), _)) => Err(Fault::Refused(cause)),
                Some((Answer::Welcome(_), len)) => {
                    line.stage = Stage::Introduction(by);
                    let (mut frame, mut bytes) = (RequestBuilder::new(), Vec::new());
                    peer::introduce(&self.node, link.node, &mut frame);
                    frame.finish(&mut bytes);
                    connection.outbox.push_raw(&bytes);
                    Ok(len)
                }
            };
        }
        let len = match reply_frame_len(bytes)? {
            Framing::Complete(len) => len,
            Framing::Partial(..=MAX_FRAME_BYTES) => return Ok(0),
            Framing::Partial(_) => return Err(WireError::Malformed("it is over 1 GB").into()),
        };
        let mut reader = ReplyReader::parse(&bytes[..len])?;
        while let Some(message) = reader.message() {
            let (_, line) = self.line_of(connection);
            match message {
                Message::Fatal(text) => return Err(Fault::Refused(excerpt(text).into())),
                Message::Push => {}
                Message::Reply { .. } if line.is_dropped => {}
                Message::Reply { id, .. } if line.stage == Stage::Up => {
                    let tag =
                        line.answered(id).ok_or(WireError::Malformed("it answers no call"))?;
                    self.on_link_event(link, LinkEvent::Reply(tag, &mut reader));
                }
                Message::Reply { id, .. } => match reader.part() {
                    Some(Part::Error(text)) => return Err(Fault::Refused(excerpt(text).into())),
                    _ if id == peer::INTRODUCED => {
                        line.admitted();
                        self.links.pending.push(link);
                    }
                    _ => {}
                },
            }
        }
        Ok(len)
    }
}
