//! Who loads each missing key, and who waits for it. It is handed the time and does no I/O.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use heatsink_engine::OwnedKey;

use crate::partition::Caller;

/// Holders and waiters in one shard.
pub const MAX_PARTIES: usize = 1_000_000;
/// The keys that have a lease in one shard, together.
pub const MAX_KEY_BYTES: usize = 128 << 20;

/// Names a holder or a waiter. A later one has a higher number.
pub type PartyId = u64;

/// The table is at one of its bounds.
#[derive(Debug, PartialEq, Eq)]
pub struct Full;

struct Party {
    key: Arc<OwnedKey>,
    caller: Caller,
    /// How long its lease lasts, from when it gets one.
    term: Duration,
    /// When its lease or its patience ends.
    until: Instant,
}

/// One load of one key.
struct Flight {
    holder: PartyId,
    waiters: BTreeSet<PartyId>,
}

/// Someone who has to go.
#[derive(Debug, PartialEq, Eq)]
pub enum Departure {
    /// The holder of this key. The caller has to [`Leases::pass_on`] or [`Leases::end`] its flight.
    Holder(Arc<OwnedKey>),
    /// A waiter, who is removed already.
    Waiter(Caller),
}

pub struct Leases {
    /// Starts every token, so that none from before a restart can match.
    incarnation: String,
    last_id: PartyId,
    flights: HashMap<Arc<OwnedKey>, Flight>,
    parties: HashMap<PartyId, Party>,
    by_time: BTreeSet<(Instant, PartyId)>,
    by_client: BTreeSet<(u64, PartyId)>,
    key_bytes: usize,
    pub grants: u64,
    pub waits: u64,
}

impl Leases {
    pub fn new() -> Self {
        let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        Self {
            incarnation: format!("{started:x}{:08x}", fastrand::u32(..)),
            last_id: 0,
            flights: HashMap::new(),
            parties: HashMap::new(),
            by_time: BTreeSet::new(),
            by_client: BTreeSet::new(),
            key_bytes: 0,
            grants: 0,
            waits: 0,
        }
    }

    /// How many leases are held, and how many callers wait.
    pub fn census(&self) -> (usize, usize) {
        (self.flights.len(), self.parties.len() - self.flights.len())
    }

    /// The keys that are being loaded.
    pub fn keys(&self) -> Vec<Arc<OwnedKey>> {
        self.flights.keys().cloned().collect()
    }

    pub fn is_loading(&self, key: &OwnedKey) -> bool {
        self.flights.contains_key(key)
    }

    fn token(&self, holder: PartyId) -> String {
        format!("{}-{holder:x}", self.incarnation)
    }

    /// Whether `token` names the lease on `key`.
    pub fn is_held(&self, key: &OwnedKey, token: &[u8]) -> bool {
        self.flights.get(key).is_some_and(|flight| self.token(flight.holder).as_bytes() == token)
    }

    fn add(&mut self, party: Party) -> PartyId {
        self.last_id += 1;
        self.by_time.insert((party.until, self.last_id));
        self.by_client.insert((party.caller.address.client, self.last_id));
        self.parties.insert(self.last_id, party);
        self.last_id
    }

    fn remove(&mut self, id: PartyId) -> Party {
        let party = self.parties.remove(&id).expect("flights name only parties that exist");
        self.by_time.remove(&(party.until, id));
        self.by_client.remove(&(party.caller.address.client, id));
        party
    }

    fn set_until(&mut self, id: PartyId, until: Instant) -> &Party {
        let party = self.parties.get_mut(&id).expect("flights name only parties that exist");
        self.by_time.remove(&(std::mem::replace(&mut party.until, until), id));
        self.by_time.insert((until, id));
        party
    }

    /// Starts a flight for a key that has none, and returns the token.
    pub fn grant(
        &mut self,
        key: OwnedKey,
        caller: Caller,
        term: Duration,
        now: Instant,
    ) -> Result<String, Full> {
        let key_bytes = self.key_bytes + key.key().bytes.len();
        if self.parties.len() == MAX_PARTIES || key_bytes > MAX_KEY_BYTES {
            return Err(Full);
        }
        let key = Arc::new(key);
        let holder = self.add(Party { key: key.clone(), caller, term, until: now + term });
        self.flights.insert(key, Flight { holder, waiters: BTreeSet::new() });
        self.key_bytes = key_bytes;
        self.grants += 1;
        Ok(self.token(holder))
    }

    /// Adds a waiter to the key's flight.
    pub fn wait(
        &mut self,
        key: &OwnedKey,
        caller: Caller,
        term: Duration,
        until: Instant,
    ) -> Result<(), Full> {
        if self.parties.len() == MAX_PARTIES {
            return Err(Full);
        }
        let shared = self.flights.get_key_value(key).expect("the key has a flight").0.clone();
        let waiter = self.add(Party { key: shared, caller, term, until });
        self.flights.get_mut(key).expect("the key has a flight").waiters.insert(waiter);
        self.waits += 1;
        Ok(())
    }

    /// Moves the end of the lease on a key that has a flight.
    pub fn extend(&mut self, key: &OwnedKey, until: Instant) {
        self.set_until(self.flights[key].holder, until);
    }

    /// Takes the lease from its holder and gives it to the longest waiter, under a new token.
    /// With no waiter, the flight ends.
    pub fn pass_on(&mut self, key: &OwnedKey, now: Instant) -> Option<(Caller, String)> {
        let flight = self.flights.get_mut(key)?;
        let Some(heir) = flight.waiters.pop_first() else {
            self.end(key);
            return None;
        };
        let holder = std::mem::replace(&mut flight.holder, heir);
        self.remove(holder);
        self.grants += 1;
        Some((self.set_until(heir, now + self.parties[&heir].term).caller, self.token(heir)))
    }

    /// Ends the key's flight, and returns its waiters.
    pub fn end(&mut self, key: &OwnedKey) -> Vec<Caller> {
        let Some(flight) = self.flights.remove(key) else {
            return Vec::new();
        };
        self.key_bytes -= key.key().bytes.len();
        self.remove(flight.holder);
        let waiters = flight.waiters.into_iter().map(|id| self.remove(id).caller).collect();
        if self.parties.is_empty() {
            self.parties.shrink_to(64);
            self.flights.shrink_to(64);
        }
        waiters
    }

    /// When the next lease or wait runs out.
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.by_time.first().map(|&(until, _)| until)
    }

    /// Someone whose time has run out.
    pub fn next_overdue(&mut self, now: Instant) -> Option<Departure> {
        let &(_, id) = self.by_time.first().filter(|&&(until, _)| until <= now)?;
        Some(self.depart(id))
    }

    /// Someone who belongs to `client`. The newest goes first: a flight's holder is its oldest
    /// party, so a lease is not passed on to the client that is leaving.
    pub fn next_of_client(&mut self, client: u64) -> Option<Departure> {
        let &(_, id) = self.by_client.range((client, 0)..=(client, PartyId::MAX)).next_back()?;
        Some(self.depart(id))
    }

    fn depart(&mut self, id: PartyId) -> Departure {
        let key = self.parties[&id].key.clone();
        let flight = self.flights.get_mut(&key).expect("every party is in a flight");
        match flight.waiters.remove(&id) {
            true => Departure::Waiter(self.remove(id).caller),
            false => Departure::Holder(key),
        }
    }
}

#[cfg(test)]
mod tests {
    use heatsink_engine::Key;

    use super::*;
    use crate::node::Address;
    use crate::protocol::Protocol;

    const SECOND: Duration = Duration::from_secs(1);

    fn caller(client: u64) -> Caller {
        let address = Address { core: 0, slot: 0, client };
        Caller { address, protocol: Protocol::Resp3, ..Caller::NOBODY }
    }

    fn key(name: &[u8]) -> OwnedKey {
        OwnedKey::new(0, Key::new(name))
    }

    #[test]
    fn a_lease_that_runs_out_goes_to_the_longest_waiter_under_a_new_token() {
        let (mut leases, now, flats) = (Leases::new(), Instant::now(), key(b"flats"));
        let first = leases.grant(flats.clone(), caller(1), SECOND, now).unwrap();
        leases.wait(&flats, caller(2), 3 * SECOND, now + 2 * SECOND).unwrap();
        leases.wait(&flats, caller(3), SECOND, now + 2 * SECOND).unwrap();
        assert_eq!(leases.next_overdue(now), None);
        assert_eq!(
            leases.next_overdue(now + SECOND),
            Some(Departure::Holder(flats.clone().into()))
        );

        let (heir, second) = leases.pass_on(&flats, now + SECOND).unwrap();
        assert_eq!(heir, caller(2));
        assert!(
            leases.is_held(&flats, second.as_bytes()) && !leases.is_held(&flats, first.as_bytes())
        );
        assert_eq!(leases.next_overdue(now + 2 * SECOND), Some(Departure::Waiter(caller(3))));
        assert_eq!(leases.deadline(), Some(now + 4 * SECOND));
    }

    #[test]
    fn random_histories_leave_nothing_behind() {
        let (mut leases, mut now) = (Leases::new(), Instant::now());
        let mut random = fastrand::Rng::with_seed(4);
        let settle = |leases: &mut Leases, departure, now| {
            if let Departure::Holder(key) = departure {
                leases.pass_on(&key, now);
            }
        };
        for _ in 0..20_000 {
            let (key, client) = (key(&[random.u8(..8)]), random.u64(..8));
            match random.u8(..10) {
                0 => drop(leases.end(&key)),
                1 => drop(leases.pass_on(&key, now)),
                2 => {
                    while let Some(departure) = leases.next_of_client(client) {
                        settle(&mut leases, departure, now);
                    }
                }
                _ if leases.is_loading(&key) => {
                    leases.wait(&key, caller(client), SECOND, now + SECOND).unwrap()
                }
                _ => drop(leases.grant(key, caller(client), SECOND, now).unwrap()),
            }
            now += SECOND / 20;
            while let Some(departure) = leases.next_overdue(now) {
                settle(&mut leases, departure, now);
            }
        }
        (0..8).for_each(|name| drop(leases.end(&key(&[name]))));
        assert!(
            leases.parties.is_empty() && leases.by_time.is_empty() && leases.by_client.is_empty()
        );
        assert_eq!((leases.key_bytes, leases.census()), (0, (0, 0)));
    }

    #[test]
    fn keys_under_lease_are_bounded() {
        let (mut leases, now) = (Leases::new(), Instant::now());
        let granted = (0..=255).take_while(|&name| {
            leases.grant(key(&vec![name; 1 << 20]), caller(1), SECOND, now).is_ok()
        });
        assert_eq!(granted.count(), MAX_KEY_BYTES >> 20);
    }
}
