//! The handle that applications hold.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::calls::{self, Call};
use crate::cluster::Courier;
use crate::config::FOREVER;
use crate::engine::Engine;
use crate::machine::{Commands, Patience};
use crate::net::{self, Node};
use crate::{Command, IntoConfig, Pipeline, Replies, Reply, Result};

/// An asynchronous client. Clones are cheap and share its connections, one to each server core.
///
/// Given any node of a cluster, it finds the others, and follows every change among them.
///
/// Calls that are made at the same time travel together. Dropping a call's future is safe at any
/// point: if the call was not sent yet it never will be, and otherwise its reply is thrown away.
/// A call that waits in the server, such as a blocking pop, is withdrawn and takes nothing.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # use heatsink::settings::{Engine::Memory, Values};
/// # let server = heatsink::Server::start(Values { port: 0, engine: Memory, ..Values::default() })?;
/// # let url = server.address().to_string();
/// use heatsink_client::Client;
///
/// let client = Client::connect(url).await?;
/// let visits: Vec<_> = (0..100)
///     .map(|_| client.clone())
///     .map(|client| tokio::spawn(async move { client.incr("visits").await }))
///     .collect();
/// for visit in visits {
///     visit.await??;
/// }
/// assert_eq!(client.get("visits").await?.unwrap(), "100");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client {
    owner: Arc<Owner>,
    pub(crate) patience: Patience,
}

/// Closes the connections once the last handle is gone, though background tasks hold the engine.
struct Owner(Arc<Engine>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.node.close();
    }
}

impl Client {
    /// Connects on the current tokio runtime, which must have its I/O and time drivers, and must
    /// keep running while the client is used.
    ///
    /// It fails if the server cannot be reached now. Later, the client reconnects by itself.
    #[cfg(feature = "tokio")]
    pub async fn connect(config: impl IntoConfig) -> Result<Self> {
        Ok(Self::new(net::tokio::connect(config.into_config()?).await?))
    }

    /// Connects on the current glommio executor, which must keep running while the client is used.
    /// Give each executor a client of its own. Once the executor's thread has ended, calls fail with
    /// [`Error::Closed`](crate::Error::Closed).
    ///
    /// ```
    /// # use heatsink::settings::{Engine::Memory, Values};
    /// # let server = heatsink::Server::start(Values { port: 0, engine: Memory, ..Values::default() })?;
    /// # let url = server.address().to_string();
    /// glommio::LocalExecutor::default().run(async {
    ///     let client = heatsink_client::Client::connect_glommio(url).await?;
    ///     assert_eq!(client.incr("visits").await?, 1);
    ///     Ok::<(), heatsink_client::Error>(())
    /// })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Panics
    ///
    /// Outside a glommio executor.
    #[cfg(feature = "glommio")]
    pub async fn connect_glommio(config: impl IntoConfig) -> Result<Self> {
        Ok(Self::new(net::glommio::connect(config.into_config()?).await?))
    }

    pub(crate) fn new(node: Arc<Node>) -> Self {
        let patience = Patience { timeout: node.config.timeout, fail_fast: node.config.fail_fast };
        Self { owner: Arc::new(Owner(Arc::new(Engine::new(node)))), patience }
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.owner.0
    }

    /// A handle to the same connections whose calls have this timeout.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        let patience = Patience { timeout: timeout.min(FOREVER), ..self.patience };
        Self { patience, ..self.clone() }
    }

    /// The value of `key`, or `None` if there is none. The near cache may answer, if it is on.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Bytes>> {
        Ok(self.engine().get(key.as_ref(), self.patience).await?.and_then(calls::found))
    }

    /// Sends any command, except those that would change a connection that all callers share,
    /// such as `SELECT`, `MULTI`, `WATCH` and `SUBSCRIBE`.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # use heatsink::settings::{Engine::Memory, Values};
    /// # let server = heatsink::Server::start(Values { port: 0, engine: Memory, ..Values::default() })?;
    /// # let client = heatsink_client::Client::connect(server.address()).await?;
    /// use heatsink_client::Command;
    ///
    /// let reply = client.call(Command::new("APPEND").arg("log").arg("start")).await?;
    /// assert_eq!(reply.value.into_int()?, 5);
    /// assert!(!reply.hot);
    /// # Ok(()) }
    /// ```
    pub async fn call(&self, command: Command) -> Result<Reply> {
        let Reply { value, hot } = match command.wait() {
            None => self.engine().send(command, self.patience).await?,
            Some(_) => Box::pin(self.call_waiting(command)).await?,
        };
        Ok(Reply { value: value.into_result()?, hot })
    }

    /// Sends a pipeline and waits for all its replies.
    pub async fn run(&self, pipeline: Pipeline) -> Result<Replies> {
        pipeline.run(self).await
    }

    #[inline]
    pub(crate) async fn typed<T>(&self, call: Call<T>) -> Result<T> {
        (call.decode)(self.call(call.command).await?.value)
    }

    async fn call_waiting(&self, command: Command) -> Result<Reply> {
        let profile = command.profile()?;
        if let Some(courier) = Courier::new(&self.engine().node, self.patience, Some(self)) {
            let _writing = self.engine().writing(std::slice::from_ref(&command), profile.effect);
            return courier.send(command).await;
        }
        let key = command.words().nth(profile.key_at).unwrap_or_default().to_vec();
        self.send_waiting(Commands::One(command), profile.effect, &key).await
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("config", &self.engine().node.config).finish_non_exhaustive()
    }
}
