//! Where callers and a driver meet: a session behind a lock.

use std::future::poll_fn;
use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::time::Instant;

use crate::machine::{CallId, Request, Session};
use crate::{Config, Error, Reply, Result};

#[derive(Debug)]
pub(crate) struct Link(Mutex<LinkState>);

#[derive(Debug)]
pub(super) struct LinkState {
    pub session: Session,
    /// The driver, while it sleeps. Only the first caller of a batch pays for waking it.
    pub driver: Option<Waker>,
}

impl Link {
    pub(super) fn new(config: &Config) -> Self {
        Self(Mutex::new(LinkState { session: Session::new(config, Instant::now()), driver: None }))
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, LinkState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the state, then wakes every caller that has a result.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut LinkState) -> T) -> T {
        let mut state = self.lock();
        let result = change(&mut state);
        let woken = mem::take(state.session.woken());
        drop(state);
        woken.into_iter().for_each(Waker::wake);
        result
    }

    /// See [`Session::submit`].
    #[inline]
    pub fn submit(&self, fill: impl FnOnce(&mut Request), waker: &Waker) -> Result<CallId> {
        let mut state = self.lock();
        let call = state.session.submit(fill, waker)?;
        let driver = state.driver.take();
        drop(state);
        driver.into_iter().for_each(Waker::wake);
        Ok(call)
    }

    /// See [`Session::poll`].
    #[inline(always)]
    pub fn poll(&self, call: CallId, waker: &Waker) -> Poll<Result<Reply>> {
        self.lock().session.poll(call, waker)
    }

    /// See [`Session::retract`].
    pub fn retract(&self, call: CallId) -> Option<Error> {
        self.lock().session.retract(call)
    }

    /// Sends a request. With its reply come the positions of the commands that were flagged hot.
    pub async fn exchange(&self, request: Request) -> Result<(Reply, Vec<usize>)> {
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let mut exchange = Exchange::begin(self, |slot| *slot = request, &waker)?;
        poll_fn(|cx| {
            let (session, call) = (&mut self.lock().session, exchange.call.expect("it is pending"));
            let flagged = session.take_flagged(call);
            let result = std::task::ready!(session.poll(call, cx.waker()));
            exchange.call = None;
            Poll::Ready(result.map(|reply| (reply, flagged)))
        })
        .await
    }

    /// See [`Session::recall`].
    pub(super) fn recall(&self, cause: &Error) {
        self.update(|state| state.session.recall(cause));
    }

    pub(super) fn close(&self) {
        let driver = self.update(|state| {
            state.session.close();
            state.driver.take()
        });
        driver.into_iter().for_each(Waker::wake);
    }
}

/// One request, from its submission to its reply. Dropping it cancels the call.
#[derive(Debug)]
pub(crate) struct Exchange<'a> {
    link: &'a Link,
    call: Option<CallId>,
}

impl<'a> Exchange<'a> {
    #[inline]
    pub fn begin(link: &'a Link, fill: impl FnOnce(&mut Request), waker: &Waker) -> Result<Self> {
        Ok(Self { link, call: Some(link.submit(fill, waker)?) })
    }

    #[inline(always)]
    pub fn poll(&mut self, waker: &Waker) -> Poll<Result<Reply>> {
        let call = self.call.expect("an exchange was polled after its end");
        let result = self.link.poll(call, waker);
        self.call.take_if(|_| result.is_ready());
        result
    }
}

impl Drop for Exchange<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(call) = self.call {
            self.link.lock().session.cancel(call);
        }
    }
}
