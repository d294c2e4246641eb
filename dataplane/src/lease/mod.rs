//! Single-flight: one caller loads a missing key while the others wait in its shard.

mod table;

use std::sync::Arc;
use std::time::Instant;

use heatsink_engine::{Claimant, OwnedKey, Value};

use crate::commands::CommandError;
use crate::partition::{Answer, Partition};
use crate::protocol::Reply;
use table::Departure;
pub use table::{Full, Leases};

/// `LEASE.GET`'s reply when the key has a value.
#[inline]
pub fn reply_value(value: Value<'_>, reply: &mut Reply) {
    reply.array(2);
    reply.bulk("value");
    reply.value(value);
}

/// `LEASE.GET`'s reply to the one who is to load the key.
pub fn reply_load(token: &str, reply: &mut Reply) {
    reply.array(2);
    reply.bulk("load");
    reply.bulk(token);
}

/// `LEASE.GET`'s error when the wait is over and the key still missing.
pub fn wait_timeout() -> CommandError {
    CommandError::Coded("WAITTIMEOUT", "another client is still loading the key".into())
}

impl Partition {
    /// Voids the leases of keys that have been written or deleted, and serves their waiters.
    #[inline]
    pub fn settle_writes(&mut self) {
        while let Some(key) = self.data.next_broken_claim(Claimant::Lease) {
            self.vacate(&key, Instant::now());
        }
    }

    /// Ends the leases and waits that have run out.
    pub fn settle_deadlines(&mut self, now: Instant) {
        self.settle_writes();
        while let Some(departure) = self.leases.next_overdue(now) {
            match departure {
                Departure::Holder(key) => self.vacate(&key, now),
                Departure::Waiter(caller) => {
                    self.answers.push(Answer::new(caller, |reply| reply.error(wait_timeout())));
                }
            }
        }
    }

    /// Ends the leases and waits of a connection that has closed.
    pub fn forget(&mut self, client: u64, now: Instant) {
        self.settle_writes();
        while let Some(departure) = self.leases.next_of_client(client) {
            if let Departure::Holder(key) = departure {
                self.vacate(&key, now);
            }
        }
    }

    /// Takes the lease from its holder. The waiters get the key's value if it has one now, and
    /// otherwise one of them gets the lease.
    pub fn vacate(&mut self, key: &OwnedKey, now: Instant) {
        if let Some(row) = self.data.get(key.db(), key.key()) {
            let shown = Arc::new(key.clone());
            let answer = |caller| Answer {
                shows: Some((caller, shown.clone())),
                ..Answer::new(caller, |reply| match row.string() {
                    Ok(value) => reply_value(value, reply),
                    Err(wrong) => reply.error(CommandError::from(wrong)),
                })
            };
            self.answers.extend(self.leases.end(key).into_iter().map(answer));
        } else if let Some((heir, token)) = self.leases.pass_on(key, now) {
            self.answers.push(Answer::new(heir, |reply| reply_load(&token, reply)));
            return self.data.claim(Claimant::Lease, key.db(), key.key());
        }
        self.data.unclaim(Claimant::Lease, key.db(), key.key());
    }

    /// Ends the key's flight with an error for everyone who waits.
    pub fn fail(&mut self, key: &OwnedKey, error: &CommandError) {
        let answer = |caller| Answer::new(caller, |reply| reply.error(error));
        self.answers.extend(self.leases.end(key).into_iter().map(answer));
        self.data.unclaim(Claimant::Lease, key.db(), key.key());
    }
}
