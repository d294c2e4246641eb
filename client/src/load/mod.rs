//! Single-flight loading: one flight for each key in a process, and one lease across processes.

mod flight;
mod leader;
mod lease;
mod nesting;
mod options;

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_lite::future;

pub(crate) use flight::Flights;
use flight::{Flight, Moment, Role};
use leader::Leader;
pub use options::{LoadError, LoadOptions};

use crate::machine::{Patience, Stored};
use crate::{Client, Error, calls};

/// What a key holds while "not found" is cached for it; see [`LoadOptions::cache_not_found`].
///
/// It lives in the key itself, so that whatever deletes or overwrites the key ends it. It cannot be
/// taken for a value: typed reads return `None` for it, typed writes refuse to store it, and a
/// loader's result that equals it is not cached. It is not UTF-8, so no text or JSON equals it.
pub const NOT_FOUND: &[u8] = b"\xff\x00heatsink:not-found\x00\xff";

impl Client {
    /// The value of `key`. If it is missing, one caller among all processes runs its `loader` and
    /// stores the result for `ttl` (a [`Duration`] or [`LoadOptions`]), and the others wait for it.
    /// A hit costs what [`get`](Self::get) costs. The loader returns `None` for "not found".
    ///
    /// - If the key is written or deleted during the load, the result is not stored, and no caller
    ///   who arrived after that gets it.
    /// - If the loader fails, its caller gets [`LoadError::Loader`] and those who were waiting get
    ///   [`LoadError::OtherFailed`]. The next caller loads afresh.
    /// - If the loader panics, is dropped or loses its process, one waiter takes over.
    /// - If the server is unreachable, the callers of this client share one load. A value that
    ///   cannot be stored is still returned.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # use heatsink::settings::{Engine::Memory, Values};
    /// # let server = heatsink::Server::start(Values { port: 0, engine: Memory, ..Values::default() })?;
    /// # let client = heatsink_client::Client::connect(server.address()).await?;
    /// use std::time::Duration;
    ///
    /// async fn query_flats() -> std::io::Result<Option<String>> {
    ///     Ok(Some("[12, 31]".to_owned()))
    /// }
    ///
    /// let flats = client.get_or_load("flats", Duration::from_secs(60), query_flats).await?;
    /// assert_eq!(flats.unwrap(), "[12, 31]");
    /// assert_eq!(client.get("flats").await?.unwrap(), "[12, 31]");
    /// # Ok(()) }
    /// ```
    pub async fn get_or_load<V, E, F>(
        &self,
        key: impl AsRef<[u8]>,
        ttl: impl Into<LoadOptions>,
        loader: impl FnOnce() -> F,
    ) -> Result<Option<Bytes>, LoadError<E>>
    where
        V: Into<Bytes>,
        E: Display,
        F: Future<Output = Result<Option<V>, E>>,
    {
        let (key, options) = (key.as_ref(), ttl.into());
        options.check()?;
        let error = match self.engine().get(key, self.load_patience()).await {
            Ok(Some(stored)) => return Ok(calls::found(stored)),
            miss => miss.err(),
        };
        // Boxed, so that a hit does not carry the state of a miss.
        Box::pin(self.after_miss(key, error, options, loader)).await
    }

    /// As [`get_or_load`](Self::get_or_load), and once the value has less than `ahead` left to
    /// live, one caller's `loader` reloads it in the background while all keep reading. Make
    /// `ahead` longer than a load takes, and steady readers never wait.
    ///
    /// A hit also reads the key's time to live, in the same round trip. A refresh has no caller to
    /// return an error to, so log errors in the loader; a later reader tries again.
    pub async fn get_or_load_ahead<V, E, F>(
        &self,
        key: impl AsRef<[u8]>,
        ttl: impl Into<LoadOptions>,
        ahead: Duration,
        loader: impl FnOnce() -> F + Send + 'static,
    ) -> Result<Option<Bytes>, LoadError<E>>
    where
        V: Into<Bytes> + Send + 'static,
        E: Display + Send + 'static,
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
    {
        let executor = &self.engine().node.executor;
        let spawn = |refresh: Refresh, loader| executor.spawn(Box::pin(refresh.run(loader)));
        self.load_ahead(key.as_ref(), ttl.into(), ahead, loader, spawn).await
    }

    pub(crate) async fn load_ahead<V, E, F, L>(
        &self,
        key: &[u8],
        options: LoadOptions,
        ahead: Duration,
        loader: L,
        spawn: impl FnOnce(Refresh, L),
    ) -> Result<Option<Bytes>, LoadError<E>>
    where
        V: Into<Bytes>,
        E: Display,
        F: Future<Output = Result<Option<V>, E>>,
        L: FnOnce() -> F,
    {
        options.check()?;
        if ahead >= options.shortest(options.ttl) {
            let text = "`ahead` must be shorter than the time to live less its jitter, \
                        or the value would be reloaded without pause";
            return Err(Error::invalid(text).into());
        }
        match self.engine().get_with_expiry(key, self.load_patience()).await {
            Ok(Stored { value: Some(stored), expires }) => {
                let value = calls::found(stored);
                // A "not found" may be cached for less than `ahead`.
                let ahead = match (&value, options.not_found_ttl) {
                    (None, Some(ttl)) => ahead.min(options.shortest(ttl) / 2),
                    _ => ahead,
                };
                if expires.is_some_and(|at| at < Instant::now() + ahead)
                    && let Some(flight) = self.engine().flights.start_refresh(key)
                {
                    spawn(Refresh { leader: self.leader(flight, options), ahead }, loader);
                }
                Ok(value)
            }
            miss => Box::pin(self.after_miss(key, miss.err(), options, loader)).await,
        }
    }

    /// The origin can answer, so a load does not wait for a server that is known to be down.
    #[inline]
    fn load_patience(&self) -> Patience {
        Patience { fail_fast: true, ..self.patience }
    }

    fn leader(&self, flight: Arc<Flight>, options: LoadOptions) -> Leader {
        let engine = Arc::clone(self.engine());
        Leader { engine, flight, options, patience: self.load_patience() }
    }

    /// `error` is why the first read failed, if it did not simply find nothing.
    async fn after_miss<V: Into<Bytes>, E: Display, F: Future<Output = Result<Option<V>, E>>>(
        &self,
        key: &[u8],
        error: Option<Error>,
        options: LoadOptions,
        loader: impl FnOnce() -> F,
    ) -> Result<Option<Bytes>, LoadError<E>> {
        let engine = self.engine();
        let offline = match error {
            Some(error) if !error.is_outage() => return Err(error.into()),
            outage => outage.is_some(),
        };
        if nesting::is_loading(engine, key) {
            return Err(LoadError::Recursive);
        }
        // With no server to tell of writes, any load in progress is as good as another.
        let arrived = if offline { Moment::FIRST } else { engine.flights.now() };
        let deadline = Instant::now() + options.wait;
        loop {
            let flight = match engine.flights.join(key) {
                Role::Follow(flight) => flight,
                Role::Lead(flight) if offline => {
                    return self.leader(flight, options).load(None, loader).await;
                }
                Role::Lead(flight) => {
                    let left = deadline.saturating_duration_since(Instant::now());
                    let wait = left.max(Duration::from_millis(1));
                    return self.leader(flight, options).lead(wait, None, loader).await;
                }
            };
            let landed = async { Ok(flight.result_for(arrived).await) };
            let too_late = async {
                engine.node.executor.sleep_until(deadline).await;
                Err(LoadError::<E>::WaitTimeout)
            };
            if let Some(result) = future::or(landed, too_late).await? {
                return result.map_err(LoadError::OtherFailed);
            }
        }
    }
}

/// A reload of a value that is about to expire, for a task or a thread to run.
pub(crate) struct Refresh {
    leader: Leader,
    ahead: Duration,
}

impl Refresh {
    pub async fn run<V: Into<Bytes>, E: Display, F: Future<Output = Result<Option<V>, E>>>(
        self,
        loader: impl FnOnce() -> F,
    ) {
        let wait = self.leader.options.wait;
        _ = self.leader.lead(wait, Some(self.ahead), loader).await;
    }
}
