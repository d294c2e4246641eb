//! Commands that wait in the server, such as `BLPOP`. One whose caller leaves must take nothing.
//!
//! The server can end only all waits of a connection, so each call gets a line of its own. When
//! its caller leaves, a task ends the wait, and puts back whatever had been popped by then.

use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_lite::future;

use crate::config::FOREVER;
use crate::machine::{CallId, Commands, Patience, Request};
use crate::net::{Line, Link, Place};
use crate::profile::{Effect, Wait};
use crate::{Client, Command, Error, Reply, Result, Value, calls};

/// How long the server gets to end a wait before its line is closed, and to take a pop back.
const GRACE: Duration = Duration::from_secs(30);

impl Client {
    /// Sends a request in which some command may wait.
    pub(crate) async fn send_waiting(
        &self,
        commands: Commands,
        effect: Effect,
        key: &[u8],
    ) -> Result<Reply> {
        let _writing = self.engine().writing(commands.as_slice(), effect);
        let request = Request { commands, effect, patience: self.patience };
        self.wait_at(self.engine().node.place_of(key), request).await
    }

    /// Sends such a request to one core, once.
    pub(crate) async fn wait_at(&self, place: Place, request: Request) -> Result<Reply> {
        let Request { commands, effect, patience } = request;
        let (engine, deadline) = (self.engine(), Instant::now() + patience.timeout);
        let waits = commands.as_slice().iter().map(Command::wait).collect();
        let is_pipeline = matches!(commands, Commands::Many(_));
        // The time is kept here, because the session would throw a late reply away.
        let patience = Patience { timeout: FOREVER, ..patience };
        let request = Request { commands, effect, patience };
        let line = engine.node.line(place)?;
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let call = line.submit(|slot| *slot = request, &waker)?;

        let mut guard =
            Guard(Some(Waiter { client: self.clone(), line, call, waits, is_pipeline }));
        let waiter = guard.0.as_ref().expect("the guard is armed");
        let too_late = async {
            engine.node.executor.sleep_until(deadline).await;
            None
        };
        let result = future::or(async { Some(waiter.reply().await) }, too_late).await;
        let mut waiter = guard.0.take().expect("the guard is armed");
        match result {
            Some(result) => {
                waiter.line.reusable = result.is_ok();
                result
            }
            None => Err(match waiter.leave() {
                Some(why_unsent) => why_unsent,
                None if effect == Effect::Reads => Error::Timeout,
                None => Error::UnknownOutcome(Error::Timeout.into()),
            }),
        }
    }
}

/// Leaves the wait if the caller's future is dropped.
struct Guard(Option<Waiter>);

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.take().map(Waiter::leave);
    }
}

struct Waiter {
    /// Keeps the connections open until the wait is settled, even past the caller's last handle.
    client: Client,
    line: Line,
    call: CallId,
    /// By command.
    waits: Vec<Option<Wait>>,
    is_pipeline: bool,
}

impl Waiter {
    async fn reply(&self) -> Result<Reply> {
        poll_fn(|cx| self.line.poll(self.call, cx.waker())).await
    }

    /// Gives the call up. If it was never sent, says why.
    fn leave(mut self) -> Option<Error> {
        let why_unsent = self.line.retract(self.call);
        match why_unsent {
            Some(_) => self.line.reusable = true,
            None => self.client.clone().engine().node.executor.spawn(Box::pin(self.withdraw())),
        }
        why_unsent
    }

    async fn withdraw(mut self) {
        let engine = self.client.engine();
        let patience = Patience { timeout: GRACE, fail_fast: false };
        let give_up = async {
            let grace = engine.node.executor.sleep_until(Instant::now() + GRACE);
            _ = self.unblock(&self.line, patience).await;
            grace.await;
            Err(Error::Timeout)
        };
        let Ok(Reply { value, .. }) = future::or(self.reply(), give_up).await else { return };
        let values = if self.is_pipeline { value.into_list() } else { Ok(vec![value]) };
        // The last pop goes back first, which restores the order.
        for (wait, value) in self.waits.iter().zip(values.unwrap_or_default()).rev() {
            if let Some(command) = wait.and_then(|wait| put_back(wait, value).ok().flatten()) {
                _ = engine.send(command, patience).await;
            }
        }
        self.line.reusable = true;
    }

    /// On the waiter's own line, where it cannot overtake the command that it is to end.
    async fn unblock(&self, line: &Link, patience: Patience) -> Result<Reply> {
        let send = |command| {
            let (commands, effect) = (Commands::One(command), Effect::Writes);
            self.client.engine().start(line, Request { commands, effect, patience })
        };
        let id = send(Command::new("CLIENT").arg("ID")).await?.value.into_int()?;
        send(Command::new("CLIENT").arg("UNBLOCK").arg(id)).await
    }
}

/// The command that undoes the pop which `reply` tells of. A wait that ended empty has no array.
fn put_back(wait: Wait, reply: Value) -> Result<Option<Command>> {
    let Value::Array(reply) = reply else { return Ok(None) };
    let mut popped = Vec::new();
    flatten(reply, &mut popped);
    let mut popped = popped.into_iter();
    let key = popped.next().unwrap_or_default();
    match wait {
        Wait::Keeps => Ok(None),
        Wait::PopsList { push } => {
            let elements = popped.rev().map(Value::into_bytes).collect::<Result<Vec<_>>>()?;
            Ok(Some(Command::write(push).arg(key.into_bytes()?).args(elements)))
        }
        Wait::PopsSorted => {
            // A member that has been added again since keeps its newer score.
            let mut command = Command::write("ZADD").arg(key.into_bytes()?).arg("NX");
            while let Some((member, score)) = popped.next().zip(popped.next()) {
                command = command.arg(calls::float(score)?).arg(member.into_bytes()?);
            }
            Ok(Some(command))
        }
    }
}

fn flatten(values: Vec<Value>, flat: &mut Vec<Value>) {
    for value in values {
        match value {
            Value::Array(inner) => flatten(inner, flat),
            other => flat.push(other),
        }
    }
}
