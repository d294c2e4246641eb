//! The calls bound for one core, across however many connections it takes to answer them.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use heatsink_wire::{RequestBuilder, WireError};
use slab::Slab;

use super::request::{Commands, FRAME_TARGET, Request};
use crate::profile::Effect;
use crate::{Config, Error, Reply, Result, Value};

/// How often a read is sent before the loss of its connection is reported.
const MAX_SENDS: u8 = 3;
/// A sweep visits every call, so calls that run out within this time share one.
const SWEEP_GAP: Duration = Duration::from_millis(2);

/// A caller's claim on its call, until it has the result or cancels.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallId(usize);

#[derive(Debug)]
enum Caller {
    Waiting(Waker),
    Answered(Result<Reply>),
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Queued,
    /// Possibly with the server, which owes this many replies. The call is kept even if its caller
    /// has gone, so that a late reply can never reach another.
    Sent(usize),
    Over,
}

#[derive(Debug)]
struct Call {
    request: Request,
    size: usize,
    caller: Caller,
    stage: Stage,
    sends: u8,
    deadline: Instant,
    sent_at: Instant,
    /// A pipeline's replies so far, by position, and whether the first was flagged hot.
    gathered: Vec<Value>,
    hot: bool,
}

impl Call {
    /// Gives the caller its result, unless it has one or has gone.
    #[inline]
    fn answer(&mut self, result: Result<Reply>, woken: &mut VecDeque<Waker>) {
        if matches!(self.caller, Caller::Waiting(_))
            && let Caller::Waiting(waker) = mem::replace(&mut self.caller, Caller::Answered(result))
        {
            woken.push_back(waker);
        }
    }

    fn fail(&mut self, cause: &Error, woken: &mut VecDeque<Waker>) {
        let error = match self.stage {
            Stage::Sent(_) if self.request.effect != Effect::Reads => {
                Error::UnknownOutcome(Arc::new(cause.clone()))
            }
            _ => cause.clone(),
        };
        self.answer(Err(error), woken);
    }

    fn is_wanted(&self) -> bool {
        matches!(self.caller, Caller::Waiting(_))
    }
}

/// Callers [`submit`](Self::submit) and [`poll`](Self::poll); one driver does the rest.
///
/// No caller reads the clock or sets a timer. The driver, which every submission wakes, starts the
/// timeouts of a whole batch in one [`tick`](Self::tick), and keeps one timer for the earliest.
#[derive(Debug)]
pub(crate) struct Session {
    calls: Slab<Call>,
    pending_bytes: usize,
    /// Calls submitted since the last tick.
    fresh: Vec<usize>,
    queue: VecDeque<usize>,
    /// By the id on the wire: which call, and which of its commands.
    owed: Slab<(usize, usize)>,
    woken: VecDeque<Waker>,
    now: Instant,
    heard_at: Instant,
    next_sweep: Option<Instant>,
    /// Why the last attempt to connect failed, until one succeeds.
    down: Option<Error>,
    closed: bool,
    max_calls: usize,
    max_bytes: usize,
    /// The least silence after which a connection that owes a reply is given up.
    silence_limit: Duration,
}

impl Session {
    pub fn new(config: &Config, now: Instant) -> Self {
        Self {
            calls: Slab::new(),
            pending_bytes: 0,
            fresh: Vec::new(),
            queue: VecDeque::new(),
            owed: Slab::new(),
            woken: VecDeque::new(),
            now,
            heard_at: now,
            next_sweep: None,
            down: None,
            closed: false,
            max_calls: config.max_pending_calls,
            max_bytes: config.max_pending_bytes,
            silence_limit: config.timeout,
        }
    }

    /// Queues a request, which must hold at least one command.
    #[inline]
    pub fn submit(&mut self, request: Request, waker: &Waker) -> Result<CallId> {
        let size = request.size()?;
        if self.closed {
            return Err(Error::Closed);
        }
        if let Some(cause) = &self.down
            && request.patience.fail_fast
        {
            return Err(cause.clone());
        }
        if self.calls.len() >= self.max_calls || self.pending_bytes >= self.max_bytes {
            return Err(Error::Overloaded);
        }
        let index = self.calls.insert(Call {
            request,
            size,
            caller: Caller::Waiting(waker.clone()),
            stage: Stage::Queued,
            sends: 0,
            deadline: self.now,
            sent_at: self.now,
            gathered: Vec::new(),
            hot: false,
        });
        self.pending_bytes += size;
        self.fresh.push(index);
        Ok(CallId(index))
    }

    /// The call's result, after which `id` is spent.
    #[inline]
    pub fn poll(&mut self, id: CallId, waker: &Waker) -> Poll<Result<Reply>> {
        if let Caller::Waiting(stored) = &mut self.calls[id.0].caller {
            stored.clone_from(waker);
            return Poll::Pending;
        }
        match self.leave(id) {
            Caller::Answered(result) => Poll::Ready(result),
            _ => unreachable!("a call was polled after its end"),
        }
    }

    /// Spends `id`. A call that is still queued will not be sent.
    pub fn cancel(&mut self, id: CallId) {
        self.leave(id);
    }

    #[inline]
    fn leave(&mut self, id: CallId) -> Caller {
        let call = &mut self.calls[id.0];
        let caller = mem::replace(&mut call.caller, Caller::Gone);
        if call.stage == Stage::Over {
            self.calls.remove(id.0);
        }
        caller
    }

    /// The session is done with the call, which stays only until its caller has the result.
    #[inline]
    fn retire(&mut self, index: usize) {
        let call = &mut self.calls[index];
        call.stage = Stage::Over;
        self.pending_bytes -= call.size;
        if matches!(call.caller, Caller::Gone) {
            self.calls.remove(index);
        }
    }

    /// Moves the clock on: starts new calls' timeouts and ends those that have run out. An error
    /// means that the connection has been silent for too long, and should be dropped.
    pub fn tick(&mut self, now: Instant) -> Result<()> {
        self.now = now;
        for index in self.fresh.drain(..) {
            let call = &mut self.calls[index];
            call.deadline = now + call.request.patience.timeout;
            lower(&mut self.next_sweep, call.deadline);
            self.queue.push_back(index);
        }
        if self.next_sweep.is_some_and(|due| due <= now) { self.sweep() } else { Ok(()) }
    }

    fn sweep(&mut self) -> Result<()> {
        let (now, mut next, mut silent) = (self.now, None, false);
        let cause = self.down.as_ref().unwrap_or(&Error::Timeout);
        for (_, call) in self.calls.iter_mut().filter(|(_, call)| call.stage != Stage::Over) {
            if now < call.deadline {
                lower(&mut next, call.deadline);
                continue;
            }
            call.fail(cause, &mut self.woken);
            if call.stage != Stage::Queued {
                // One impatient caller must not cost the others their connection.
                let limit = self.silence_limit.max(call.request.patience.timeout);
                let give_up = call.sent_at.max(self.heard_at) + limit;
                silent |= give_up <= now;
                lower(&mut next, give_up);
            }
        }
        self.next_sweep = next.map(|due| due.max(now + SWEEP_GAP));
        self.prune_queue();
        if self.calls.is_empty() {
            // Gives back what a burst took.
            (self.calls, self.owed, self.fresh) = Default::default();
        }
        if silent { Err(Error::lost("the server stopped answering")) } else { Ok(()) }
    }

    fn prune_queue(&mut self) {
        for index in mem::take(&mut self.queue) {
            match self.calls[index].is_wanted() {
                true => self.queue.push_back(index),
                false => self.retire(index),
            }
        }
    }

    /// When to [`tick`](Self::tick) again if nothing else happens.
    pub fn next_tick(&self) -> Option<Instant> {
        self.next_sweep
    }

    /// Moves one frame's worth of queued calls into `frame`. From here on they count as sent.
    pub fn encode(&mut self, frame: &mut RequestBuilder) {
        let mut frame_size = 0;
        while let Some(&index) = self.queue.front() {
            let call = &mut self.calls[index];
            if !call.is_wanted() {
                self.retire(index);
            } else if frame_size > 0 && frame_size + call.size > FRAME_TARGET {
                break;
            } else {
                let commands = call.request.commands.as_slice();
                for (position, command) in commands.iter().enumerate() {
                    command.encode(self.owed.insert((index, position)) as u32, frame);
                }
                if let Commands::Many(commands) = &call.request.commands {
                    call.gathered = vec![Value::Nil; commands.len()];
                }
                (call.stage, call.sent_at) = (Stage::Sent(commands.len()), self.now);
                call.sends += 1;
                frame_size += call.size;
            }
            self.queue.pop_front();
        }
    }

    /// Notes a sign of life from the server.
    pub fn heard(&mut self, now: Instant) {
        self.heard_at = now;
    }

    /// Hands a reply to its call.
    #[inline]
    pub fn deliver(&mut self, id: u32, mut reply: Reply) -> Result<()> {
        let Some((index, position)) = self.owed.try_remove(id as usize) else {
            return Err(WireError::Malformed("a reply answers no call").into());
        };
        let call = &mut self.calls[index];
        if let (Commands::Many(_), Stage::Sent(owed)) = (&call.request.commands, &mut call.stage) {
            call.gathered[position] = reply.value;
            call.hot |= reply.hot && position == 0;
            *owed -= 1;
            if *owed > 0 {
                return Ok(());
            }
            reply = Reply { value: Value::Array(mem::take(&mut call.gathered)), hot: call.hot };
        }
        call.answer(Ok(reply), &mut self.woken);
        self.retire(index);
        Ok(())
    }

    pub fn connected(&mut self) {
        self.down = None;
    }

    /// An attempt to connect failed. Only calls that are willing to wait stay queued.
    pub fn unreachable(&mut self, cause: Error) {
        for &index in self.queue.iter().chain(&self.fresh) {
            if self.calls[index].request.patience.fail_fast {
                self.calls[index].fail(&cause, &mut self.woken);
            }
        }
        self.prune_queue();
        self.down = Some(cause);
    }

    /// The connection ended. Reads that it owed go again, unless the server broke the protocol
    /// or complained, which it would only repeat. Writes never do.
    pub fn disconnected(&mut self, cause: &Error) {
        let retry = matches!(cause, Error::ConnectionLost(_));
        for (_, (index, _)) in mem::take(&mut self.owed) {
            let sent = |call: &&mut Call| matches!(call.stage, Stage::Sent(_));
            let Some(call) = self.calls.get_mut(index).filter(sent) else { continue };
            if retry && call.request.effect == Effect::Reads && call.sends < MAX_SENDS {
                call.stage = Stage::Queued;
                self.queue.push_front(index);
            } else {
                call.fail(cause, &mut self.woken);
                self.retire(index);
            }
        }
    }

    /// Fails every call, now and from now on.
    pub fn close(&mut self) {
        self.closed = true;
        self.disconnected(&Error::Closed);
        self.queue.extend(self.fresh.drain(..));
        for &index in &self.queue {
            self.calls[index].fail(&Error::Closed, &mut self.woken);
        }
        self.prune_queue();
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn has_queued(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn is_owed_replies(&self) -> bool {
        !self.owed.is_empty()
    }

    /// The callers whose results are ready. Whoever holds the session takes them, and wakes them
    /// once it has let go.
    pub fn woken(&mut self) -> &mut VecDeque<Waker> {
        &mut self.woken
    }
}

#[inline]
fn lower(earliest: &mut Option<Instant>, time: Instant) {
    if earliest.is_none_or(|earliest| time < earliest) {
        *earliest = Some(time);
    }
}
