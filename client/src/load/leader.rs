//! The one caller in a process who asks the server for a missing key, and perhaps loads it.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_lite::future;
use tokio::sync::oneshot;

use super::flight::{Flight, Shared};
use super::lease::{self, Ask, Lease, Settlement, Token, Turn};
use super::{LoadError, LoadOptions, nesting};
use crate::engine::Engine;
use crate::machine::Patience;
use crate::{Error, NOT_FOUND, calls};

/// A running load's lease is checked at least this often. Once a write has voided it, the callers
/// in this process need not wait for a value that they cannot use.
const LONGEST_CHECK_GAP: Duration = Duration::from_millis(250);
/// How much of a loader's error is passed on to those who wait.
const MAX_MESSAGE_LEN: usize = 1024;

/// Leads one flight. However it ends, by a panic or a drop too, the followers are woken.
pub(super) struct Leader {
    pub engine: Arc<Engine>,
    pub flight: Arc<Flight>,
    pub options: LoadOptions,
    pub patience: Patience,
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.engine.flights.retire(&self.flight);
    }
}

impl Leader {
    /// Gets the value from the server, from whoever holds the lease, or from `loader`.
    pub async fn lead<V: Into<Bytes>, E: Display, F: Future<Output = Result<Option<V>, E>>>(
        self,
        wait: Duration,
        refresh: Option<Duration>,
        loader: impl FnOnce() -> F,
    ) -> Result<Option<Bytes>, LoadError<E>> {
        // A task asks, and keeps the flight open if this caller leaves. Those who follow then share
        // the request that is parked already, and a lease that nobody takes is given back at once.
        let (engine, (report, told)) = (Arc::clone(&self.engine), oneshot::channel());
        engine.node.executor.spawn(Box::pin(async move {
            let turn = self.ask(wait, refresh).await;
            drop(report.send((turn, self)));
        }));
        let (turn, this) = told.await.map_err(|_| Error::Closed)?;
        match turn {
            Ok(Turn::Value(stored)) => Ok(calls::found(stored)),
            Ok(Turn::Failed(message)) => Err(LoadError::OtherFailed(message)),
            Ok(Turn::TimedOut) => Err(LoadError::WaitTimeout),
            Ok(Turn::Load(lease)) => this.load(Some(lease), loader).await,
            Err(error) if error.is_outage() && refresh.is_none() => this.load(None, loader).await,
            Err(error) => Err(error.into()),
        }
    }

    /// Asks the server, and ends the flight if the answer is a value or a failure.
    async fn ask(&self, wait: Duration, refresh: Option<Duration>) -> Result<Turn, Error> {
        let (flights, flight) = (&self.engine.flights, &self.flight);
        let ask = Ask { key: flight.key.clone(), term: self.options.term, wait, refresh };
        let asked = flights.now();
        let turn = lease::ask(&self.engine, ask, self.patience).await?;
        match &turn {
            Turn::Value(stored) => flights.finish(flight, Ok(calls::found(stored.clone())), asked),
            Turn::Failed(text) => flights.finish(flight, Err(Arc::clone(text)), flights.now()),
            Turn::Load(_) | Turn::TimedOut => {}
        }
        Ok(turn)
    }

    /// Runs `loader`, under a lease or, if the server is out of reach, for this process alone.
    pub async fn load<V: Into<Bytes>, E: Display, F: Future<Output = Result<Option<V>, E>>>(
        self,
        lease: Option<Lease>,
        loader: impl FnOnce() -> F,
    ) -> Result<Option<Bytes>, LoadError<E>> {
        let flights = &self.engine.flights;
        let keeper = self.keep(lease.as_ref().map(|lease| lease.token.clone()));
        let mut as_of = flights.now();
        let loading = async { loader().await.map(|found| found.map(Into::into)) };
        let loaded = nesting::inside(&self.engine, &self.flight, loading).await;
        drop(keeper);

        let shared = match &loaded {
            Ok(value) => Ok(value.clone()),
            Err(error) => {
                let message = error.to_string();
                Err(message[..message.floor_char_boundary(MAX_MESSAGE_LEN)].into())
            }
        };
        if let Some(lease) = lease {
            let confirming = flights.now();
            if lease.settle(self.settlement(&shared)).await {
                as_of = confirming;
            }
        }
        flights.finish(&self.flight, shared, as_of);
        loaded.map_err(LoadError::Loader)
    }

    fn settlement(&self, result: &Shared) -> Settlement {
        let jittered = |ttl| self.options.jittered(ttl, &mut fastrand::Rng::new());
        match (result, self.options.not_found_ttl) {
            (Err(message), _) => Settlement::Fail(Arc::clone(message)),
            (Ok(None), Some(ttl)) => {
                Settlement::Store(Bytes::from_static(NOT_FOUND), jittered(ttl))
            }
            (Ok(Some(value)), _) if value != NOT_FOUND => {
                Settlement::Store(value.clone(), jittered(self.options.ttl))
            }
            (Ok(_), _) => Settlement::Release,
        }
    }

    /// Extends the lease until the result is dropped. A task does it, since the loader may block
    /// its thread.
    fn keep(&self, token: Option<Token>) -> oneshot::Sender<()> {
        let (keeper, done) = oneshot::channel();
        let (engine, flight, options) =
            (Arc::clone(&self.engine), Arc::clone(&self.flight), self.options);
        let keep = async move {
            let give_up = Instant::now() + options.max_load_time;
            let gap = (options.term / 3).min(LONGEST_CHECK_GAP);
            loop {
                engine.node.executor.sleep_until(give_up.min(Instant::now() + gap)).await;
                if Instant::now() >= give_up {
                    break;
                }
                if let Some(token) = &token
                    && token.extend(options.term).await == Ok(false)
                {
                    return engine.flights.abandon(&flight);
                }
            }
            engine.flights.abandon(&flight);
            if let Some(token) = token {
                _ = token.release().await;
            }
        };
        self.engine.node.executor.spawn(Box::pin(future::or(async { _ = done.await }, keep)));
        keeper
    }
}
