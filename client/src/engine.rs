//! The way from a command to its reply, past the near cache.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::clock::SystemClock;
use crate::cluster::Courier;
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
    clock: SystemClock,
}

type Boxed<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>;

/// A request on its way, or the reason why it could not set out.
pub(crate) struct Sending<'a> {
    unsent: Option<Result<(&'a Link, Request)>>,
    exchange: Option<Exchange<'a>>,
    /// In place of both, in a cluster.
    carried: Option<Boxed<'a, Reply>>,
    writing: Option<Writing<'a>>,
}

impl Future for Sending<'_> {
    type Output = Result<Reply>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(exchange) = &mut self.exchange {
            let result = ready!(exchange.poll(cx.waker()));
            self.writing = None;
            return Poll::Ready(result);
        }
        if let Some(carried) = &mut self.carried {
            let result = ready!(carried.as_mut().poll(cx));
            self.writing = None;
            return Poll::Ready(result);
        }
        let (link, request) = self.unsent.take().expect("a request was polled after its end")?;
        self.exchange = Some(Exchange::begin(link, |slot| *slot = request, cx.waker())?);
        Poll::Pending
    }
}

/// A read of what is stored under a key. Being the commonest call, it is written as a small future
/// that builds its command right in the session.
pub(crate) struct Get<'a> {
    engine: &'a Engine,
    key: &'a [u8],
    patience: Patience,
    exchange: Option<Exchange<'a>>,
    /// A read that takes more than one exchange.
    refill: Option<Boxed<'a, Stored>>,
}

impl Future for Get<'_> {
    type Output = Result<Option<Bytes>>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { engine, key, .. } = *self;
        if let Some(exchange) = &mut self.exchange {
            let Reply { value, hot } = ready!(exchange.poll(cx.waker()))?;
            if let (true, Some(near)) = (hot, &engine.near) {
                near.heat(key, Instant::now());
            }
            return Poll::Ready(value.into_optional_bytes());
        }
        if self.refill.is_some() {
            return self.poll_refill(None, cx);
        }
        if let Some(near) = &engine.near {
            ready!(share_the_thread(cx));
            match near.lookup(key, &engine.clock, |stored| stored.value.clone()) {
                Lookup::Hit(value) => return Poll::Ready(Ok(value)),
                Lookup::Refill(stamp) => return self.poll_refill(Some(stamp), cx),
                Lookup::Cold => {}
            }
        }
        if let Some(courier) = Courier::new(&engine.node, self.patience, None) {
            self.refill = Some(engine.get_by(courier, key));
            return self.poll_refill(None, cx);
        }
        self.ask(cx)?;
        Poll::Pending
    }
}

impl Get<'_> {
    fn ask(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let fill = |slot: &mut Request| slot.become_get(self.key, self.patience);
        self.exchange = Some(Exchange::begin(self.engine.node.route(self.key), fill, cx.waker())?);
        Ok(())
    }

    #[cold]
    fn poll_refill(
        &mut self,
        stamp: Option<Stamp>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Bytes>>> {
        let Self { engine, key, patience, .. } = *self;
        let refill = self
            .refill
            .get_or_insert_with(|| Box::pin(engine.fetch_with_expiry(key, stamp, patience)));
        refill.as_mut().poll(cx).map_ok(|stored| stored.value)
    }
}

impl Engine {
    pub fn new(node: Arc<Node>) -> Self {
        let config = &node.config;
        let near = (!config.max_staleness.is_zero())
            .then(|| NearCache::new(config.max_staleness, config.near_cache_bytes));
        Self { node, flights: Flights::default(), near, clock: SystemClock::new() }
    }

    #[inline]
    pub fn send(&self, command: Command, patience: Patience) -> Sending<'_> {
        match command.profile() {
            Ok(profile) if self.node.cluster.get().is_some() => {
                let writing = self.writing(std::slice::from_ref(&command), profile.effect);
                let courier = Courier::new(&self.node, patience, None).expect("it is a cluster");
                let carried: Boxed<'_, _> = Box::pin(courier.send(command));
                Sending { unsent: None, exchange: None, carried: Some(carried), writing }
            }
            Ok(profile) => {
                let link = self.node.route(command.words().nth(profile.key_at).unwrap_or_default());
                let (commands, effect) = (Commands::One(command), profile.effect);
                self.start(link, Request { commands, effect, patience })
            }
            Err(error) => {
                Sending { unsent: Some(Err(error)), exchange: None, carried: None, writing: None }
            }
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
    pub fn start<'a>(&'a self, link: &'a Link, request: Request) -> Sending<'a> {
        let writing = self.writing(request.commands.as_slice(), request.effect);
        Sending { unsent: Some(Ok((link, request))), exchange: None, carried: None, writing }
    }

    /// See [`NearCache::writing`].
    #[inline]
    pub fn writing(&self, commands: &[Command], effect: Effect) -> Option<Writing<'_>> {
        let near = self.near.as_ref().filter(|_| effect != Effect::Reads);
        near.map(|near| near.writing(commands, effect))
    }

    /// What is stored under `key`.
    #[inline]
    pub fn get<'a>(&'a self, key: &'a [u8], patience: Patience) -> Get<'a> {
        Get { engine: self, key, patience, exchange: None, refill: None }
    }

    /// [`Engine::get`] in a cluster, past the near cache.
    #[inline(never)]
    fn get_by<'a>(&'a self, courier: Courier<'a>, key: &'a [u8]) -> Boxed<'a, Stored> {
        Box::pin(async move {
            let Reply { value, hot } = courier.send(Command::read("GET").arg(key)).await?;
            if let (true, Some(near)) = (hot, &self.near) {
                near.heat(key, Instant::now());
            }
            Ok(Stored { value: value.into_optional_bytes()?, expires: None })
        })
    }

    /// What is stored under `key`, and until when.
    pub async fn get_with_expiry(&self, key: &[u8], patience: Patience) -> Result<Stored> {
        let mut stamp = None;
        if let Some(near) = &self.near {
            poll_fn(share_the_thread).await;
            match near.lookup(key, &self.clock, Stored::clone) {
                Lookup::Hit(stored) => return Ok(stored),
                Lookup::Refill(before) => stamp = Some(before),
                Lookup::Cold => {}
            }
        }
        self.fetch_with_expiry(key, stamp, patience).await
    }

    async fn fetch_with_expiry(
        &self,
        key: &[u8],
        stamp: Option<Stamp>,
        patience: Patience,
    ) -> Result<Stored> {
        let asked_at = Instant::now();
        let commands = vec![Command::read("GET").arg(key), Command::read("PTTL").arg(key)];
        let reply = match Courier::new(&self.node, patience, None) {
            Some(courier) => Box::pin(courier.spread(commands)).await?,
            None => self.send_all(self.node.route(key), commands, Effect::Reads, patience).await?,
        };
        let leeway = self.node.cluster.get().map(|it| it.zone_staleness).unwrap_or_default();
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
            (Some(near), Some(stamp), true) => near.fill(key, stamp.allowing(leeway), &stored),
            (Some(near), Some(_), false) => near.cool(key),
            (Some(near), None, true) => near.heat(key, asked_at),
            _ => {}
        }
        Ok(stored)
    }
}

/// A task that loops over hits in the near cache would otherwise never let another run.
#[inline]
#[cfg_attr(not(feature = "tokio"), expect(unused_variables))]
fn share_the_thread(cx: &mut Context<'_>) -> Poll<()> {
    #[cfg(feature = "tokio")]
    ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
    Poll::Ready(())
}
