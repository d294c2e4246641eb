//! A socket with its buffers, and how one is opened.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Buf;
use futures_lite::future;
use heatsink_wire::{Answer, Hello, Welcome};

use super::secured::Secured;
use super::{Socket, Timer};
use crate::machine::{Inbox, Outbox};
use crate::{Command, Config, Error, Result};

/// How much of a RESP error is quoted.
const MAX_COMPLAINT_LEN: usize = 200;

pub(super) struct Connection<S> {
    socket: S,
    tls: Option<Box<Secured>>,
    pub inbox: Inbox,
    pub outbox: Outbox,
}

impl<S: Socket> Connection<S> {
    /// Connects to `core`, or to any if it is `None`, and selects the database.
    pub async fn open(config: &Config, core: Option<u16>) -> Result<(Self, Welcome)> {
        let too_slow = async {
            S::Timer::at(Instant::now() + config.connect_timeout).await;
            Err(Error::lost(format!("no answer within {:?}", config.connect_timeout)))
        };
        future::or(Self::handshake(config, core), too_slow).await.map_err(|error| match error {
            Error::ConnectionLost(cause) => {
                Error::Unreachable(format!("{} ({cause})", config.address()).into())
            }
            other => other,
        })
    }

    async fn handshake(config: &Config, core: Option<u16>) -> Result<(Self, Welcome)> {
        // The files are read for each connection, so that a renewed certificate is used.
        let tls = config.tls.as_ref().filter(|_| config.socket.is_none());
        let channel = tls.map(|tls| tls.connector()?.connect(&config.host));
        let tls = channel.transpose()?.map(Secured::new);
        let socket = match &config.socket {
            Some(path) => S::connect_unix(path).await,
            None => S::connect(&config.host, config.port).await,
        };
        let (inbox, outbox) = (Inbox::new(config.max_reply_bytes), Outbox::default());
        let mut connection = Self { socket: socket.map_err(Error::lost)?, tls, inbox, outbox };
        if let Self { socket, tls: Some(tls), inbox, .. } = &mut connection {
            poll_fn(|cx| tls.poll_handshake(cx, socket, inbox.space())).await?;
        }
        let welcome = connection.greet(Hello::new(core)).await?;
        if let Some(login) = &config.login {
            connection.prepare(login.command()).await?;
        }
        if config.database != 0 {
            connection.prepare(Command::new("SELECT").arg(config.database)).await?;
        }
        Ok((connection, welcome))
    }

    async fn greet(&mut self, hello: Hello) -> Result<Welcome> {
        let mut unsent = &hello.encode()[..];
        while !unsent.is_empty() {
            let slices = [IoSlice::new(unsent)];
            unsent.advance(
                poll_fn(|cx| poll_write(cx, &mut self.socket, &mut self.tls, &slices)).await?,
            );
        }
        loop {
            poll_fn(|cx| self.poll_receive(cx)).await?;
            // A server that is full says so before it knows the protocol, and Redis knows no other.
            if let Some(line) = self.inbox.space().strip_prefix(b"-") {
                let line = String::from_utf8_lossy(&line[..line.len().min(MAX_COMPLAINT_LEN)]);
                let text = format!("{} (check that this is a Heatsink server)", line.trim_end());
                return Err(Error::Refused(text.into()));
            }
            if let Some((answer, len)) = Answer::decode(self.inbox.space())? {
                self.inbox.space().advance(len);
                return match answer {
                    Answer::Welcome(welcome) => Ok(welcome),
                    Answer::Refusal(message) => Err(Error::Refused(message.into())),
                };
            }
        }
    }

    /// Runs a command that sets the connection's state. It must succeed before any call is sent,
    /// or a write could land in the wrong database.
    async fn prepare(&mut self, command: Command) -> Result<()> {
        command.encode(0, &mut self.outbox.frame);
        self.outbox.seal();
        while !self.outbox.is_empty() {
            poll_fn(|cx| self.poll_send(cx)).await?;
        }
        let mut reply = None;
        loop {
            poll_fn(|cx| self.poll_receive(cx)).await?;
            self.inbox.decode(|mut arrivals| {
                reply = arrivals.pop().map(|arrival| arrival.body.into_value()).or(reply.take());
                Ok(())
            })?;
            if let Some(reply) = reply {
                return reply.into_done();
            }
        }
    }

    /// Reads some bytes into the inbox.
    pub fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        if let Some(tls) = &mut self.tls {
            return tls.poll_read(cx, &mut self.socket, self.inbox.space());
        }
        moved(ready!(self.socket.poll_read(cx, self.inbox.space())))?;
        Poll::Ready(Ok(()))
    }

    /// Writes some bytes of the outbox, which must not be empty.
    pub fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let mut slices = [IoSlice::new(&[]); 32];
        let unsent = self.outbox.unsent(&mut slices);
        let len = ready!(poll_write(cx, &mut self.socket, &mut self.tls, unsent))?;
        self.outbox.advance(len);
        Poll::Ready(Ok(()))
    }
}

#[inline]
fn poll_write(
    cx: &mut Context<'_>,
    socket: &mut impl Socket,
    tls: &mut Option<Box<Secured>>,
    slices: &[IoSlice<'_>],
) -> Poll<Result<usize>> {
    match tls {
        Some(tls) => tls.poll_write(cx, socket, slices),
        None => socket.poll_write(cx, slices).map(moved),
    }
}

pub(super) fn moved(result: io::Result<usize>) -> Result<usize> {
    match result {
        Ok(0) => Err(Error::lost("the server closed it")),
        other => other.map_err(Error::lost),
    }
}
