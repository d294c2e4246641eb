//! TLS between a connection's buffers and its socket.

use std::io::IoSlice;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use heatsink_wire::tls::Channel;

use super::Socket;
use super::connection::moved;
use crate::{Error, Result};

const READ_BYTES: usize = 64 << 10;
/// The most data that is encrypted ahead of the socket.
const WRITE_BYTES: usize = 256 << 10;

pub(super) struct Secured {
    channel: Channel,
    incoming: BytesMut,
    outgoing: Vec<u8>,
    /// How much of `outgoing` the socket has taken.
    written: usize,
    /// How many bytes of data `outgoing` stands for.
    covered: usize,
}

impl Secured {
    pub fn new(channel: Channel) -> Box<Self> {
        let (incoming, outgoing) = (BytesMut::with_capacity(READ_BYTES), Vec::new());
        Box::new(Self { channel, incoming, outgoing, written: 0, covered: 0 })
    }

    /// Goes on with the handshake. Data that comes right behind it goes into `data`.
    pub fn poll_handshake(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut impl Socket,
        data: &mut BytesMut,
    ) -> Poll<Result<()>> {
        loop {
            if self.channel.owes_records() || !self.outgoing.is_empty() {
                ready!(self.poll_write(cx, socket, &[]))?;
            } else if self.channel.is_handshaking() {
                ready!(self.poll_read(cx, socket, data))?;
            } else {
                return Poll::Ready(Ok(()));
            }
        }
    }

    /// Reads some bytes, and appends the data of the records that they complete.
    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut impl Socket,
        data: &mut BytesMut,
    ) -> Poll<Result<()>> {
        self.incoming.clear();
        moved(ready!(socket.poll_read(cx, &mut self.incoming)))?;
        let outcome = self.channel.receive(&mut self.incoming, |it| data.extend_from_slice(it));
        if outcome.is_err() && self.outgoing.is_empty() {
            // The alert, so that the server's log can say why.
            _ = self.poll_write(cx, socket, &[]);
        }
        Poll::Ready(outcome.map_err(Error::from))
    }

    /// Writes some bytes, and returns how much of `slices` is now sent, which may be nothing. Until
    /// it is, the next call must begin with the same bytes.
    pub fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut impl Socket,
        slices: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        if self.outgoing.is_empty() {
            let pieces = slices.iter().map(|slice| {
                let piece = &slice[..slice.len().min(WRITE_BYTES - self.covered)];
                self.covered += piece.len();
                piece
            });
            self.channel.seal(pieces, &mut self.outgoing)?;
        }
        if self.outgoing.is_empty() {
            return Poll::Ready(Err(Error::lost("TLS has ended")));
        }
        let unwritten = [IoSlice::new(&self.outgoing[self.written..])];
        self.written += moved(ready!(socket.poll_write(cx, &unwritten)))?;
        if self.written < self.outgoing.len() {
            return Poll::Ready(Ok(0));
        }
        self.outgoing.clear();
        self.written = 0;
        Poll::Ready(Ok(std::mem::take(&mut self.covered)))
    }
}
