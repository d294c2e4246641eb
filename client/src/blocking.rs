//! The client for programs that are not asynchronous.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;

use crate::{Command, IntoConfig, LoadError, LoadOptions, Pipeline, Replies, Reply, Result, net};

/// Inside a tokio task, an exhausted budget would wait for the very thread that is blocked here.
pub(crate) fn block_on<T>(call: impl Future<Output = T>) -> T {
    futures_lite::future::block_on(tokio::task::coop::unconstrained(call))
}

/// A client whose calls block the calling thread. It behaves as [`crate::Client`] does.
///
/// One background thread does the I/O of a client and all its clones, so calls from many threads
/// travel together. The thread ends with the last clone.
///
/// ```
/// # use heatsink::settings::{Engine::Memory, Values};
/// # let server = heatsink::Server::start(Values { port: 0, engine: Memory, ..Values::default() })?;
/// # let url = server.address().to_string();
/// let client = heatsink_client::blocking::Client::connect(url)?;
/// client.set("greeting", "hello")?;
/// assert_eq!(client.get("greeting")?.unwrap(), "hello");
/// assert!(client.delete("greeting")?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) inner: crate::Client,
}

impl Client {
    /// Connects. It fails if the server cannot be reached now. Later, the client reconnects by
    /// itself.
    pub fn connect(config: impl IntoConfig) -> Result<Self> {
        let node = block_on(net::tokio::connect_in_background(config.into_config()?))?;
        Ok(Self { inner: crate::Client::new(node) })
    }

    /// A handle to the same connections whose calls have this timeout.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { inner: self.inner.with_timeout(timeout) }
    }

    /// The value of `key`, or `None` if there is none. The near cache may answer, if it is on.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Bytes>> {
        block_on(self.inner.get(key))
    }

    /// Sends any command that [`crate::Client::call`] accepts.
    pub fn call(&self, command: Command) -> Result<Reply> {
        block_on(self.inner.call(command))
    }

    /// Sends a pipeline and waits for all its replies.
    pub fn run(&self, pipeline: Pipeline) -> Result<Replies> {
        block_on(self.inner.run(pipeline))
    }

    /// As [`crate::Client::get_or_load`]. The loader runs on the calling thread.
    pub fn get_or_load<V: Into<Bytes>, E: Display>(
        &self,
        key: impl AsRef<[u8]>,
        ttl: impl Into<LoadOptions>,
        loader: impl FnOnce() -> Result<Option<V>, E>,
    ) -> Result<Option<Bytes>, LoadError<E>> {
        block_on(self.inner.get_or_load(key, ttl, || async { loader() }))
    }

    /// As [`crate::Client::get_or_load_ahead`]. A refresh runs the loader on a thread of its own.
    pub fn get_or_load_ahead<V: Into<Bytes>, E: Display>(
        &self,
        key: impl AsRef<[u8]>,
        ttl: impl Into<LoadOptions>,
        ahead: Duration,
        loader: impl FnOnce() -> Result<Option<V>, E> + Send + 'static,
    ) -> Result<Option<Bytes>, LoadError<E>> {
        let loader = || async { loader() };
        block_on(self.inner.load_ahead(
            key.as_ref(),
            ttl.into(),
            ahead,
            loader,
            |refresh, loader| {
                let thread = std::thread::Builder::new().name("heatsink-refresh".into());
                // Without a thread the refresh is dropped, and the next reader tries again.
                _ = thread.spawn(|| block_on(refresh.run(loader)));
            },
        ))
    }
}
