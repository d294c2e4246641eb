//! Four ways for an application to fill a cache entry that is missing.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use heatsink_client::Client;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use tokio::sync::OnceCell;

use crate::clients::connect_redis;
use crate::server::Product;

/// Longer than any wave, so that an entry expires only when the benchmark makes it.
const TTL: Duration = Duration::from_secs(600);
const LOCK_TERM_MS: u64 = 10_000;
const LOCK_POLL: Duration = Duration::from_millis(20);

/// What callers do about a miss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Strategy {
    /// Every caller loads
    None,
    /// The callers of one process share a load
    InProcess,
    /// One caller takes a `SET NX` lock, and the others poll
    Lock,
    /// `get_or_load`
    Heatsink,
}

impl Strategy {
    /// Its name in tables and on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::InProcess => "in-process",
            Self::Lock => "lock",
            Self::Heatsink => "heatsink",
        }
    }

    /// The server that it runs on.
    pub fn product(self) -> Product {
        if self == Self::Heatsink { Product::Heatsink } else { Product::Valkey }
    }
}

type Flight = Arc<OnceCell<Result<Vec<u8>, String>>>;

/// The loads that one process has under way.
#[derive(Default)]
pub struct Flights(Mutex<HashMap<String, Flight>>);

impl Flights {
    fn table(&self) -> MutexGuard<'_, HashMap<String, Flight>> {
        self.0.lock().expect("no holder panics")
    }
}

/// A client that follows one [`Strategy`].
pub enum Cache {
    /// See [`Strategy::None`].
    None(MultiplexedConnection),
    /// See [`Strategy::InProcess`].
    InProcess(MultiplexedConnection, Flights),
    /// See [`Strategy::Lock`].
    Lock(MultiplexedConnection),
    /// See [`Strategy::Heatsink`].
    Heatsink(Client),
}

impl Cache {
    /// Connects to the server at `address`.
    pub async fn connect(strategy: Strategy, address: SocketAddr) -> Result<Self> {
        Ok(match strategy {
            Strategy::None => Self::None(connect_redis(address).await?),
            Strategy::InProcess => {
                Self::InProcess(connect_redis(address).await?, Flights::default())
            }
            Strategy::Lock => Self::Lock(connect_redis(address).await?),
            Strategy::Heatsink => Self::Heatsink(Client::connect(address).await?),
        })
    }

    /// The value of `key`. `load` is awaited only if this caller has to ask the origin.
    pub async fn fetch(
        &self,
        key: &str,
        load: impl Future<Output = Result<Vec<u8>>>,
    ) -> Result<Vec<u8>> {
        match self {
            Self::None(connection) => read_through(connection.clone(), key, load).await,
            Self::InProcess(connection, flights) => {
                shared(connection.clone(), flights, key, load).await
            }
            Self::Lock(connection) => locked(connection.clone(), key, load).await,
            Self::Heatsink(client) => {
                let value = client.get_or_load(key, TTL, || async { load.await.map(Some) }).await;
                Ok(value.map_err(|error| anyhow!("{error}"))?.context("no value")?.into())
            }
        }
    }
}

async fn read_through(
    mut connection: MultiplexedConnection,
    key: &str,
    load: impl Future<Output = Result<Vec<u8>>>,
) -> Result<Vec<u8>> {
    if let Some(value) = connection.get(key).await? {
        return Ok(value);
    }
    let value = load.await?;
    connection.set_ex::<_, _, ()>(key, &value, TTL.as_secs()).await?;
    Ok(value)
}

async fn shared(
    mut connection: MultiplexedConnection,
    flights: &Flights,
    key: &str,
    load: impl Future<Output = Result<Vec<u8>>>,
) -> Result<Vec<u8>> {
    if let Some(value) = connection.get(key).await? {
        return Ok(value);
    }
    let flight = Arc::clone(flights.table().entry(key.into()).or_default());
    let lead = || async {
        let result = read_through(connection, key, load).await;
        flights.table().remove(key);
        result.map_err(|error| error.to_string())
    };
    flight.get_or_init(lead).await.clone().map_err(|error| anyhow!(error))
}

async fn locked(
    mut connection: MultiplexedConnection,
    key: &str,
    load: impl Future<Output = Result<Vec<u8>>>,
) -> Result<Vec<u8>> {
    let lock = format!("lock:{key}");
    loop {
        if let Some(value) = connection.get(key).await? {
            return Ok(value);
        }
        let mut take = redis::cmd("SET");
        take.arg(&lock).arg(1).arg("NX").arg("PX").arg(LOCK_TERM_MS);
        if take.query_async(&mut connection).await? {
            let result = read_through(connection.clone(), key, load).await;
            connection.del::<_, ()>(&lock).await?;
            return result;
        }
        tokio::time::sleep(LOCK_POLL).await;
    }
}
