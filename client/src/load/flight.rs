//! Callers in one process who miss the same key share one flight.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use tokio::sync::SetOnce;

/// The most refreshes that one client runs at once. More wait for a later reader.
const MAX_REFRESHES: usize = 256;

/// A point in the order of this client's arrivals and requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(u64);

impl Moment {
    /// Before every other.
    pub const FIRST: Self = Self(0);
}

/// A value, "not found", or the message of a failed load.
pub(super) type Shared = Result<Option<Bytes>, Arc<str>>;

/// How a flight ended. Its result was right at some time after `as_of`, so it is good only for
/// callers who arrived before that. A later one may have arrived after a write.
#[derive(Debug)]
struct Outcome {
    result: Shared,
    as_of: Moment,
}

#[derive(Debug)]
pub(super) struct Flight {
    pub key: Bytes,
    is_refresh: bool,
    /// `None` inside, if the flight was given up.
    outcome: SetOnce<Option<Outcome>>,
}

impl Flight {
    /// The result, or `None` if a caller who arrived then must ask again.
    pub async fn result_for(&self, arrived: Moment) -> Option<Shared> {
        let outcome = self.outcome.wait().await.as_ref()?;
        (arrived < outcome.as_of).then(|| outcome.result.clone())
    }
}

/// The flights in the air. Each has a caller who leads it or a request in the server, or is one
/// of a few refreshes.
#[derive(Debug, Default)]
pub(crate) struct Flights {
    table: Mutex<Table>,
    clock: AtomicU64,
}

#[derive(Debug, Default)]
struct Table {
    by_key: HashMap<Bytes, Arc<Flight>>,
    refreshes: usize,
}

pub(super) enum Role {
    Lead(Arc<Flight>),
    Follow(Arc<Flight>),
}

impl Flights {
    pub(super) fn now(&self) -> Moment {
        Moment(self.clock.fetch_add(1, Ordering::AcqRel) + 1)
    }

    pub(super) fn join(&self, key: &[u8]) -> Role {
        let mut table = self.lock();
        match table.by_key.get(key) {
            Some(flight) => Role::Follow(Arc::clone(flight)),
            None => Role::Lead(table.open(key, false)),
        }
    }

    /// A flight to refresh `key`, unless it has one or too many are running.
    pub(super) fn start_refresh(&self, key: &[u8]) -> Option<Arc<Flight>> {
        let mut table = self.lock();
        (table.refreshes < MAX_REFRESHES && !table.by_key.contains_key(key))
            .then(|| table.open(key, true))
    }

    pub(super) fn finish(&self, flight: &Arc<Flight>, result: Shared, as_of: Moment) {
        self.end(flight, Some(Outcome { result, as_of }));
    }

    /// Sends the followers to ask again, unless the flight has ended. One of them will lead.
    pub(super) fn abandon(&self, flight: &Arc<Flight>) {
        self.end(flight, None);
    }

    /// The flight's leader is done, which may be long after the flight was abandoned.
    pub(super) fn retire(&self, flight: &Arc<Flight>) {
        self.abandon(flight);
        if flight.is_refresh {
            self.lock().refreshes -= 1;
        }
    }

    fn end(&self, flight: &Arc<Flight>, outcome: Option<Outcome>) {
        let mut table = self.lock();
        if table.by_key.get(&flight.key).is_some_and(|open| Arc::ptr_eq(open, flight)) {
            table.by_key.remove(&flight.key);
            if table.by_key.is_empty() {
                table.by_key.shrink_to(64);
            }
            drop(table);
            flight.outcome.set(outcome).expect("only the one who closes a flight ends it");
        }
    }

    fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Table {
    fn open(&mut self, key: &[u8], is_refresh: bool) -> Arc<Flight> {
        let key = Bytes::copy_from_slice(key);
        let flight = Arc::new(Flight { key: key.clone(), is_refresh, outcome: SetOnce::new() });
        self.by_key.insert(key, Arc::clone(&flight));
        self.refreshes += usize::from(is_refresh);
        flight
    }
}
