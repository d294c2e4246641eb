//! One request in a session, from its submission until both its caller and the server are done.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use bytes::Bytes;

use super::Request;
use crate::profile::Effect;
use crate::{Error, Reply, Result, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Queued,
    /// Possibly with the server, which owes this many replies. The call is kept even if its caller
    /// has gone, so that a late reply can never reach another.
    Sent(usize),
    Over,
}

#[derive(Debug)]
pub(super) struct Call {
    pub request: Request,
    pub size: usize,
    /// The caller, while it waits for a result.
    pub waker: Option<Waker>,
    /// The caller has neither taken its result nor cancelled.
    pub claimed: bool,
    pub stage: Stage,
    pub sends: u8,
    pub deadline: Instant,
    pub sent_at: Instant,
    /// A pipeline's replies so far, by position.
    pub gathered: Vec<Value>,
    /// Whether the first reply was flagged hot.
    pub hot: bool,
    /// The positions of a pipeline's replies that were.
    pub flagged: Vec<usize>,
    /// The result, unless it is `short`.
    result: Option<Result<Value>>,
    /// A short string that is the whole result. Its caller allocates the value and will free it,
    /// which an allocator does far faster than a batch that the driver makes for all callers.
    short: Vec<u8>,
}

impl Call {
    pub fn blank(now: Instant) -> Self {
        Self {
            request: Request::blank(),
            size: 0,
            waker: None,
            claimed: false,
            stage: Stage::Over,
            sends: 0,
            deadline: now,
            sent_at: now,
            gathered: Vec::new(),
            hot: false,
            flagged: Vec::new(),
            result: None,
            short: Vec::new(),
        }
    }

    /// Gives the caller its result, unless it has one or has gone.
    #[inline]
    pub fn answer(&mut self, result: Result<Value>, woken: &mut VecDeque<Waker>) {
        if let Some(waker) = self.waker.take() {
            self.result = Some(result);
            woken.push_back(waker);
        }
    }

    #[inline]
    pub fn answer_short(&mut self, string: &[u8], woken: &mut VecDeque<Waker>) {
        if let Some(waker) = self.waker.take() {
            self.short.clear();
            self.short.extend_from_slice(string);
            woken.push_back(waker);
        }
    }

    pub fn fail(&mut self, cause: &Error, woken: &mut VecDeque<Waker>) {
        let error = match self.stage {
            Stage::Sent(_) if self.request.effect != Effect::Reads => {
                Error::UnknownOutcome(Arc::new(cause.clone()))
            }
            _ => cause.clone(),
        };
        self.answer(Err(error), woken);
    }

    /// The result of a call that has been answered.
    #[inline(always)]
    pub fn take_result(&mut self) -> Result<Reply> {
        let value = match self.result.is_some() {
            true => self.result.take().expect("there is a result")?,
            false => Value::Bytes(Bytes::from(Box::from(&self.short[..]))),
        };
        Ok(Reply { value, hot: self.hot })
    }

    /// Frees what a free slot should not keep.
    pub fn shed(&mut self) {
        (self.request, self.gathered, self.flagged) = (Request::blank(), Vec::new(), Vec::new());
    }

    pub fn abandon(&mut self) {
        (self.waker, self.result) = (None, None);
    }

    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.waker.is_some()
    }
}
