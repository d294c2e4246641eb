//! The calls bound for one core, across however many connections it takes to answer them.

use std::collections::VecDeque;
use std::mem;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use heatsink_wire::{RequestBuilder, WireError};
use slab::Slab;

use super::call::{Call, Stage};
use super::inbox::{Arrival, Body};
use super::request::{Commands, FRAME_TARGET, Request};
use super::slots::Slots;
use crate::profile::Effect;
use crate::{Config, Error, Reply, Result, Value};

/// How often a read is sent before the loss of its connection is reported.
const MAX_SENDS: u8 = 3;
/// A sweep visits every call, so calls that run out within this time share one.
const SWEEP_GAP: Duration = Duration::from_millis(2);

/// A free slot keeps the buffer of a command up to this size.
const MAX_KEPT_SIZE: usize = 256;

/// A caller's claim on its call, until it has the result or cancels.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallId(usize);

/// Callers [`submit`](Self::submit) and [`poll`](Self::poll); one driver does the rest.
///
/// No caller reads the clock or sets a timer. The driver, which every submission wakes, starts the
/// timeouts of a whole batch in one [`tick`](Self::tick), and keeps one timer for the earliest.
#[derive(Debug)]
pub(crate) struct Session {
    calls: Slots<Call>,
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
            calls: Slots::default(),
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

    /// Queues the request that `fill` writes over an old one. It must hold at least one command.
    #[inline]
    pub fn submit(&mut self, fill: impl FnOnce(&mut Request), waker: &Waker) -> Result<CallId> {
        let index = self.calls.take(|| Call::blank(self.now));
        let call = &mut self.calls[index];
        fill(&mut call.request);
        call.size = call.request.size();
        let is_usual = call.size <= FRAME_TARGET && !self.closed && self.down.is_none();
        if !is_usual || self.is_overloaded() {
            self.admit(index).inspect_err(|_| self.release(index))?;
        }
        let call = &mut self.calls[index];
        (call.waker, call.claimed) = (Some(waker.clone()), true);
        (call.stage, call.sends, call.hot) = (Stage::Queued, 0, false);
        self.pending_bytes += call.size;
        self.fresh.push(index);
        Ok(CallId(index))
    }

    #[cold]
    fn admit(&self, index: usize) -> Result<()> {
        let request = &self.calls[index].request;
        request.check_limits()?;
        match &self.down {
            _ if self.closed => Err(Error::Closed),
            Some(cause) if request.patience.fail_fast => Err(cause.clone()),
            _ if self.is_overloaded() => Err(Error::Overloaded),
            _ => Ok(()),
        }
    }

    /// Whether there is no room for the call that has just taken a slot.
    #[inline]
    fn is_overloaded(&self) -> bool {
        self.calls.taken() > self.max_calls || self.pending_bytes >= self.max_bytes
    }

    /// The call's result, after which `id` is spent.
    #[inline(always)]
    pub fn poll(&mut self, id: CallId, waker: &Waker) -> Poll<Result<Reply>> {
        let call = &mut self.calls[id.0];
        assert!(call.claimed, "a call was polled after its end");
        if let Some(stored) = &mut call.waker {
            stored.clone_from(waker);
            return Poll::Pending;
        }
        self.leave(id);
        Poll::Ready(self.calls[id.0].take_result())
    }

    /// The positions of a pipeline's replies that were flagged hot, once all are in.
    pub fn take_flagged(&mut self, id: CallId) -> Vec<usize> {
        let call = &mut self.calls[id.0];
        if call.is_wanted() { Vec::new() } else { mem::take(&mut call.flagged) }
    }

    /// Spends `id`. A call that is still queued will not be sent.
    pub fn cancel(&mut self, id: CallId) {
        self.calls[id.0].abandon();
        self.leave(id);
    }

    /// Cancels the call only if it was never sent, and then says why it was not.
    pub fn retract(&mut self, id: CallId) -> Option<Error> {
        (self.calls[id.0].sends == 0).then(|| {
            self.cancel(id);
            self.down.clone().unwrap_or(Error::Timeout)
        })
    }

    #[inline]
    fn leave(&mut self, id: CallId) {
        let call = &mut self.calls[id.0];
        call.claimed = false;
        if call.stage == Stage::Over {
            self.release(id.0);
        }
    }

    /// The session is done with the call, which stays only until its caller has the result.
    #[inline]
    fn retire(&mut self, index: usize) {
        let call = &mut self.calls[index];
        call.stage = Stage::Over;
        self.pending_bytes -= call.size;
        if !call.claimed {
            self.release(index);
        }
    }

    #[inline]
    fn release(&mut self, index: usize) {
        let call = &mut self.calls[index];
        if call.size > MAX_KEPT_SIZE || matches!(call.request.commands, Commands::Many(_)) {
            call.shed();
        }
        self.calls.release(index);
    }

    /// Moves the clock on: starts new calls' timeouts and ends those that have run out. An error
    /// means that the connection has been silent for too long, and should be dropped.
    pub fn tick(&mut self, now: Instant) -> Result<()> {
        self.now = now;
        // Most calls have the timeout of the one before.
        let (mut timeout, mut deadline) = (None, now);
        for &index in &self.fresh {
            let call = &mut self.calls[index];
            let wanted = call.request.patience.timeout;
            if timeout.replace(wanted) != Some(wanted) {
                deadline = now + wanted;
                lower(&mut self.next_sweep, deadline);
            }
            call.deadline = deadline;
        }
        self.queue.extend(&self.fresh);
        self.fresh.clear();
        if self.next_sweep.is_some_and(|due| due <= now) { self.sweep() } else { Ok(()) }
    }

    fn sweep(&mut self) -> Result<()> {
        let (now, mut next, mut silent) = (self.now, None, false);
        let cause = self.down.as_ref().unwrap_or(&Error::Timeout);
        for call in self.calls.iter_mut().filter(|call| call.stage != Stage::Over) {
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
        if self.calls.taken() == 0 {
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
    pub fn deliver(&mut self, Arrival { id, hot, body }: Arrival<'_>) -> Result<()> {
        let Some((index, position)) = self.owed.try_remove(id as usize) else {
            return Err(WireError::Malformed("a reply answers no call").into());
        };
        let call = &mut self.calls[index];
        call.hot |= hot && position == 0;
        match (&call.request.commands, &mut call.stage, body) {
            (Commands::Many(_), Stage::Sent(owed), body) => {
                call.gathered[position] = body.into_value();
                call.flagged.extend(hot.then_some(position));
                *owed -= 1;
                if *owed > 0 {
                    return Ok(());
                }
                let values = mem::take(&mut call.gathered);
                call.answer(Ok(Value::Array(values)), &mut self.woken);
            }
            (_, _, Body::Short(string)) => call.answer_short(string, &mut self.woken),
            (_, _, Body::Other(value)) => call.answer(Ok(value), &mut self.woken),
        }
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
            let call = &mut self.calls[index];
            if !matches!(call.stage, Stage::Sent(_)) {
                continue;
            }
            if retry && call.request.effect == Effect::Reads && call.sends < MAX_SENDS {
                (call.stage, call.hot) = (Stage::Queued, false);
                self.queue.push_front(index);
            } else {
                call.fail(cause, &mut self.woken);
                self.retire(index);
            }
        }
    }

    /// Fails the calls that can go elsewhere: reads, and writes that have not been sent.
    pub fn recall(&mut self, cause: &Error) {
        for call in self.calls.iter_mut() {
            if call.stage == Stage::Queued || call.request.effect == Effect::Reads {
                call.fail(cause, &mut self.woken);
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
