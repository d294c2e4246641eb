//! The task that keeps one core connected, and moves its calls and replies.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use heatsink_wire::Welcome;

use super::connection::Connection;
use super::link::Link;
use super::{Executor, Node, Place, Socket, Timer};
use crate::machine::Backoff;
use crate::{Config, Error, Result};

/// The most callers woken at once. Their next calls are sent before more are woken, so that the
/// server works on those while the others run.
const WAKE_BATCH: usize = 128;
/// The most rounds of reading and writing before other tasks get a turn.
const ROUNDS: usize = 16;

/// Holds a link open. When it is dropped before that is closed, as by a runtime that shuts down, the node's calls
/// fail rather than wait for a driver that is gone.
pub(crate) struct Driver {
    node: Arc<Node>,
    place: Place,
    link: Arc<Link>,
}

impl Drop for Driver {
    fn drop(&mut self) {
        let closed = self.link.lock().session.is_closed();
        if !closed {
            self.link.close();
            self.node.close();
        }
    }
}

/// Makes the first connection, which tells what cores there are. The future is its driver, for
/// the caller to spawn.
pub(super) async fn connect<S: Socket>(
    config: Config,
    executor: Box<dyn Executor>,
) -> Result<(Arc<Node>, impl Future<Output = ()>)> {
    config.check()?;
    let (config, connection, welcome) = open_any::<S>(&config).await?;
    let node = Node::new(config, executor, welcome.core);
    node.adopt(&welcome);
    let (place, link) =
        (Place { address: None, core: welcome.core }, node.link(welcome.core.into()));
    let driver = Driver::new(Arc::clone(&node), place, Arc::clone(link));
    Ok((node, driver.keep_connected(Some(connection))))
}

/// Connects to the first address that answers. If none does, the error is that of the first.
async fn open_any<S: Socket>(config: &Config) -> Result<(Config, Connection<S>, Welcome)> {
    let mut failure = None;
    for config in config.each_address() {
        match Connection::open(&config, None).await {
            Ok((connection, welcome)) => return Ok((config, connection, welcome)),
            Err(error) => _ = failure.get_or_insert(error),
        }
    }
    Err(failure.expect("there is an address"))
}

impl Driver {
    pub fn new(node: Arc<Node>, place: Place, link: Arc<Link>) -> Self {
        Self { node, place, link }
    }

    /// Runs until the link is closed.
    pub async fn run<S: Socket>(self) {
        self.keep_connected::<S>(None).await;
    }

    async fn keep_connected<S: Socket>(self, mut first: Option<Connection<S>>) {
        let link = &*self.link;
        let (mut backoff, mut pause) = (Backoff::new(fastrand::Rng::new()), Duration::ZERO);
        loop {
            let attempt = match first.take() {
                Some(connection) => Ok(connection),
                None => offline::<S, _>(link, self.reconnect(pause)).await,
            };
            let lasted = match attempt {
                Err(Error::Closed) => return,
                Err(cause) => {
                    link.update(|state| state.session.unreachable(cause));
                    Duration::ZERO
                }
                Ok(connection) => {
                    let since = Instant::now();
                    link.update(|state| state.session.connected());
                    let cause = Pump::new(link, connection).run().await;
                    link.update(|state| state.session.disconnected(&cause));
                    since.elapsed()
                }
            };
            pause = backoff.after(lasted);
        }
    }

    async fn reconnect<S: Socket>(&self, pause: Duration) -> Result<Connection<S>> {
        if !pause.is_zero() {
            S::Timer::at(Instant::now() + pause).await;
        }
        let Place { address, core } = self.place;
        let other = address.map(|address| self.node.config.for_node(address));
        let config = other.as_ref().unwrap_or(&self.node.config);
        let (connection, welcome) = match Connection::open(config, Some(core)).await {
            // The server may have come back with fewer cores.
            Err(Error::Refused(_)) => Connection::open(config, None).await?,
            other => other?,
        };
        if address.is_none() {
            self.node.adopt(&welcome);
        }
        Ok(connection)
    }
}

/// Awaits `work` while keeping the time for the calls that wait for a connection.
async fn offline<S: Socket, T>(link: &Link, work: impl Future<Output = Result<T>>) -> Result<T> {
    let (mut work, mut alarm) = (pin!(work), Alarm::<S::Timer>(None));
    poll_fn(|cx| {
        let next_tick = link.update(|state| {
            if state.session.is_closed() {
                return Err(Error::Closed);
            }
            state.driver = Some(cx.waker().clone());
            state.session.tick(Instant::now()).map(|()| state.session.next_tick())
        })?;
        alarm.wake_at(next_tick, cx);
        work.as_mut().poll(cx)
    })
    .await
}

/// A timer that is set again only when its time changes, which under steady load is once in each
/// timeout.
struct Alarm<T>(Option<(Instant, T)>);

impl<T: Timer> Alarm<T> {
    fn wake_at(&mut self, deadline: Option<Instant>, cx: &mut Context<'_>) {
        if self.0.as_ref().map(|(set_for, _)| *set_for) != deadline {
            self.0 = deadline.map(|deadline| (deadline, T::at(deadline)));
        }
        if self.0.take_if(|(_, timer)| Pin::new(timer).poll(cx).is_ready()).is_some() {
            cx.waker().wake_by_ref();
        }
    }
}

/// Serves one connection until it ends.
struct Pump<'a, S: Socket> {
    link: &'a Link,
    connection: Connection<S>,
    alarm: Alarm<S::Timer>,
    woken: Vec<Waker>,
    /// The other ready tasks have had their turn to add calls to the next frame.
    gathered: bool,
    /// The socket was full, so the next write that succeeds shows that the server reads.
    blocked: bool,
    heard: bool,
}

enum Round {
    Again,
    Yield,
    Sleep(Option<Instant>),
}

impl<'a, S: Socket> Pump<'a, S> {
    fn new(link: &'a Link, connection: Connection<S>) -> Self {
        let (alarm, woken) = (Alarm(None), Vec::new());
        Self { link, connection, alarm, woken, gathered: false, blocked: false, heard: false }
    }

    async fn run(mut self) -> Error {
        poll_fn(|cx| {
            for _ in 0..ROUNDS {
                match self.round(cx) {
                    Err(cause) => return Poll::Ready(cause),
                    Ok(Round::Again) => {}
                    Ok(Round::Yield) => break,
                    Ok(Round::Sleep(until)) => {
                        self.alarm.wake_at(until, cx);
                        return Poll::Pending;
                    }
                }
            }
            // A task that wakes itself goes to the back of the run queue.
            cx.waker().wake_by_ref();
            Poll::Pending
        })
        .await
    }

    fn round(&mut self, cx: &mut Context<'_>) -> Result<Round> {
        // Reading comes first, so that no write is sent into a connection known to be closed.
        let received = self.connection.poll_receive(cx)?.is_ready();
        if received {
            self.connection.inbox.decode(|arrivals| {
                let session = &mut self.link.lock().session;
                arrivals.into_iter().try_for_each(|arrival| session.deliver(arrival))
            })?;
        }
        self.heard |= received;

        let now = Instant::now();
        let mut state = self.link.lock();
        let session = &mut state.session;
        if session.is_closed() {
            return Err(Error::Closed);
        }
        if std::mem::take(&mut self.heard) {
            session.heard(now);
        }
        session.tick(now)?;

        // A lone call goes at once. One that has company waits for the tasks that are ready to
        // run, as a runtime may otherwise run this task after every single caller.
        let can_send = self.connection.outbox.is_empty() && session.has_queued();
        let gather = can_send && !self.gathered && session.is_owed_replies();
        if can_send && !gather {
            session.encode(&mut self.connection.outbox.frame);
        }
        let ready = session.woken().len().min(WAKE_BATCH);
        self.woken.extend(session.woken().drain(..ready));
        self.gathered = gather || ready > 1;
        let (more_queued, next_tick) = (session.has_queued(), session.next_tick());
        if self.gathered {
            state.driver = None;
        } else if state.driver.is_none() {
            state.driver = Some(cx.waker().clone());
        }
        drop(state);

        self.woken.drain(..).for_each(Waker::wake);
        self.connection.outbox.seal();
        let sent = self.send(cx)?;
        let unfinished = sent && (more_queued || self.heard || !self.connection.outbox.is_empty());
        Ok(match (self.gathered, received || unfinished) {
            (true, _) => Round::Yield,
            (false, true) => Round::Again,
            (false, false) => Round::Sleep(next_tick),
        })
    }

    /// Whether any bytes were written.
    fn send(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        if self.connection.outbox.is_empty() {
            return Ok(false);
        }
        let sent = self.connection.poll_send(cx)?.is_ready();
        self.heard |= sent && self.blocked;
        self.blocked = !sent;
        Ok(sent)
    }
}
