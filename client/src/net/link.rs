//! Where callers and a driver meet: a session behind a lock.

use std::mem;
use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use crate::machine::{CallId, Request, Session};
use crate::{Config, Reply, Result};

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

    pub(super) fn close(&self) {
        let driver = self.update(|state| {
            state.session.close();
            state.driver.take()
        });
        driver.into_iter().for_each(Waker::wake);
    }
}

/// One request, from its first poll to its reply. Dropping it cancels the call.
#[derive(Debug)]
pub(crate) struct Exchange<'a> {
    link: &'a Link,
    request: Option<Request>,
    call: Option<CallId>,
}

impl<'a> Exchange<'a> {
    #[inline]
    pub fn new(link: &'a Link, request: Request) -> Self {
        Self { link, request: Some(request), call: None }
    }
}

impl Future for Exchange<'_> {
    type Output = Result<Reply>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.link.lock();
        if let Some(call) = self.call {
            let result = state.session.poll(call, cx.waker());
            self.call.take_if(|_| result.is_ready());
            return result;
        }
        let request = self.request.take().expect("an exchange was polled after its end");
        self.call = Some(state.session.submit(request, cx.waker())?);
        let driver = state.driver.take();
        drop(state);
        driver.into_iter().for_each(Waker::wake);
        Poll::Pending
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
