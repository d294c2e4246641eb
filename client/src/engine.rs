//! The way from a command to its reply, past the near cache.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::calls::Call;
use crate::config::FOREVER;
use crate::load::Flights;
use crate::machine::{Commands, Lookup, NearCache, Patience, Request, Stamp, Stored, Writing};
use crate::net::{Exchange, Link, Node};
use crate::profile::Effect;
use crate::{Command, Reply, Result, Ttl};

/// What all handles of a client, and its background tasks, share.
pub(crate) struct Engine {
    pub node: Arc<Node>,
    pub flights: Flights,
    near: Option<NearCache>,
}

/// A request on its way, or the reason why it could not set out.
pub(crate) struct Sending<'a> {
    exchange: Result<Exchange<'a>>,
    writing: Option<Writing<'a>>,
}

impl Future for Sending<'_> {
    type Output = Result<Reply>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let result = match &mut self.exchange {
            Ok(exchange) => ready!(Pin::new(exchange).poll(cx)),
            Err(error) => Err(error.clone()),
        };
        self.writing = None;
        Poll::Ready(result)
    }
}

impl Engine {
    pub fn new(node: Arc<Node>) -> Self {
        let config = &node.config;
        let near = (!config.max_staleness.is_zero())
            .then(|| NearCache::new(config.max_staleness, config.near_cache_bytes));
        Self { node, flights: Flights::default(), near }
    }

    #[inline]
    pub fn send(&self, command: Command, patience: Patience) -> Sending<'_> {
        match command.profile() {
            Ok(profile) => {
                let link = self.node.route(command.words().nth(profile.key_at).unwrap_or_default());
                let (commands, effect) = (Commands::One(command), profile.effect);
                self.start(link, Request { commands, effect, patience })
            }
            Err(error) => Sending { exchange: Err(error), writing: None },
        }
    }

    /// Sends `commands` in order. The reply is an array of theirs.
    pub fn send_all<'a>(
        &'a self,
        link: &'a Link,
        commands: Vec<Command>,
        effect: Effect,
        patience: Patience,
    ) -> Sending<'a> {
        self.start(link, Request { commands: Commands::Many(commands), effect, patience })
    }

    #[inline]
    fn start<'a>(&'a self, link: &'a Link, request: Request) -> Sending<'a> {
        let near = self.near.as_ref().filter(|_| request.effect != Effect::Reads);
        let writing = near.map(|near| near.writing(&request));
        Sending { exchange: Ok(Exchange::new(link, request)), writing }
    }

    #[inline]
    pub async fn typed<T>(&self, call: Call<T>, patience: Patience) -> Result<T> {
        (call.decode)(self.send(call.command, patience).await?.value.into_result()?)
    }

    /// What is stored under `key`.
    #[inline]
    pub async fn get(&self, key: &[u8], patience: Patience) -> Result<Option<Bytes>> {
        match self.look_near(key) {
            Lookup::Hit(stored) => {
                share_the_thread().await;
                Ok(stored.value)
            }
            Lookup::Refill(stamp) => {
                Ok(Box::pin(self.fetch_with_expiry(key, Some(stamp), patience)).await?.value)
            }
            Lookup::Cold => {
                let reply = self.send(Command::read("GET").arg(key), patience).await?;
                if let (true, Some(near)) = (reply.hot, &self.near) {
                    near.heat(key, Instant::now());
                }
                reply.value.into_optional_bytes()
            }
        }
    }

    /// What is stored under `key`, and until when.
    pub async fn get_with_expiry(&self, key: &[u8], patience: Patience) -> Result<Stored> {
        match self.look_near(key) {
            Lookup::Hit(stored) => {
                share_the_thread().await;
                Ok(stored)
            }
            Lookup::Refill(stamp) => self.fetch_with_expiry(key, Some(stamp), patience).await,
            Lookup::Cold => self.fetch_with_expiry(key, None, patience).await,
        }
    }

    #[inline]
    fn look_near(&self, key: &[u8]) -> Lookup {
        self.near.as_ref().map_or(Lookup::Cold, |near| near.lookup(key, Instant::now))
    }

    async fn fetch_with_expiry(
        &self,
        key: &[u8],
        stamp: Option<Stamp>,
        patience: Patience,
    ) -> Result<Stored> {
        let asked_at = Instant::now();
        let commands = vec![Command::read("GET").arg(key), Command::read("PTTL").arg(key)];
        let reply = self.send_all(self.node.route(key), commands, Effect::Reads, patience).await?;
        let [value, ttl] = reply.value.into_array()?;
        let value = value.into_optional_bytes()?;
        let expires = match (&value, Ttl::decode(ttl)?) {
            (None, _) | (_, Ttl::Forever) => None,
            // The key went between the two commands.
            (_, Ttl::Missing) => Some(asked_at),
            // The server counts whole milliseconds, so the last may have all but passed.
            (_, Ttl::Left(left)) => {
                Some(asked_at + left.saturating_sub(Duration::from_millis(1)).min(FOREVER))
            }
        };
        let stored = Stored { value, expires };
        match (&self.near, stamp, reply.hot) {
            (Some(near), Some(stamp), true) => near.fill(key, stamp, &stored),
            (Some(near), Some(_), false) => near.cool(key),
            (Some(near), None, true) => near.heat(key, asked_at),
            _ => {}
        }
        Ok(stored)
    }
}

/// A task that loops over hits in the near cache would otherwise never let another run.
#[inline]
async fn share_the_thread() {
    #[cfg(feature = "tokio")]
    tokio::task::coop::consume_budget().await;
}
