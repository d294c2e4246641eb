//! TLS on a blocking socket.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};

use super::Channel;

/// The most that one read or write moves.
const STEP_BYTES: usize = 64 << 10;

/// A blocking socket, with or without a [`Channel`] on it.
pub struct Stream<S> {
    socket: S,
    channel: Option<Channel>,
    plaintext: VecDeque<u8>,
    /// Records on their way in or out.
    records: Vec<u8>,
}

impl<S: Read + Write> Stream<S> {
    /// Completes the handshake, if there is a channel. An error's cause may be a
    /// [`TlsError`](super::TlsError).
    pub fn open(socket: S, channel: Option<Channel>) -> io::Result<Self> {
        let mut stream = Self { socket, channel, plaintext: VecDeque::new(), records: Vec::new() };
        loop {
            stream.send(&[])?;
            if !stream.channel.as_ref().is_some_and(Channel::is_handshaking) {
                return Ok(stream);
            } else if stream.receive()? == 0 {
                return Err(io::Error::other("it was closed during the TLS handshake"));
            }
        }
    }

    /// The socket, for its options.
    pub fn socket(&self) -> &S {
        &self.socket
    }

    /// The socket and the channel. Data that has not been read is lost.
    pub fn into_parts(self) -> (S, Option<Channel>) {
        (self.socket, self.channel)
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(channel) = &mut self.channel else { return self.socket.write_all(bytes) };
        self.records.clear();
        channel.seal([bytes], &mut self.records).map_err(io::Error::other)?;
        self.socket.write_all(&self.records)
    }

    /// Reads records once, and returns how many bytes they had.
    fn receive(&mut self) -> io::Result<usize> {
        let Some(channel) = self.channel.as_mut().filter(|it| !it.has_ended()) else {
            return Ok(0);
        };
        self.records.resize(STEP_BYTES, 0);
        let len = loop {
            match self.socket.read(&mut self.records) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                read => break read?,
            }
        };
        let outcome = channel.receive(&mut self.records[..len], |data| self.plaintext.extend(data));
        outcome.map(|()| len).map_err(|error| {
            // The alert, if the other side still listens.
            _ = self.send(&[]);
            io::Error::other(error)
        })
    }
}

impl<S: Read + Write> Read for Stream<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.channel.is_none() {
            return self.socket.read(buffer);
        }
        while self.plaintext.is_empty() && self.receive()? > 0 {}
        self.plaintext.read(buffer)
    }
}

impl<S: Read + Write> Write for Stream<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = bytes.len().min(STEP_BYTES);
        self.send(&bytes[..len]).map(|()| len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.socket.flush()
    }
}
