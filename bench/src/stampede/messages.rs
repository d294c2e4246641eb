//! What the benchmark and its worker processes tell each other, as one line of JSON each.
//!
//! Points in time are readings of [`system::now`](crate::system::now).

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::origin::Verdict;

/// Writes `message` as one line.
pub fn send(out: &mut impl Write, message: &impl Serialize) -> Result<()> {
    Ok(out.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}

/// The name in the cache of key number `key`.
pub fn key_name(key: u32) -> String {
    format!("entry:{key}")
}

/// Callers that each ask once for a key that is missing when the first of them arrives.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Wave {
    /// When the first key's callers begin to arrive.
    pub start: Duration,
    /// How many keys there are.
    pub keys: u32,
    /// How much later than the last each further key's callers begin.
    pub spacing: Duration,
    /// How many callers each process has for each key.
    pub callers: usize,
    /// Each caller is late by a random time up to this.
    pub scatter: Duration,
}

/// Readers that keep asking for one key, with refresh ahead of expiry.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Steady {
    /// When they stop.
    pub until: Duration,
    /// How many each process has.
    pub readers: usize,
    /// The value's time to live.
    pub ttl: Duration,
    /// How long before its expiry it is reloaded.
    pub ahead: Duration,
    /// A call has waited if it took this long, outlasted the old value, and got a newly loaded one.
    pub slow: Duration,
}

/// From the benchmark to a worker.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Order {
    /// Send this wave, then report.
    Wave(Wave),
    /// Run these readers, then report.
    Steady(Steady),
    /// How the worker's oldest unanswered query ends.
    Verdict(Verdict),
}

/// From a worker to the benchmark.
#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    /// A loader asks the origin for `key`.
    Query {
        /// The key's number.
        key: u32,
        /// When the loader began.
        at: Duration,
    },
    /// The worker has connected, or has carried out its order.
    Done(Account),
}

/// What some callers went through.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Account {
    /// How long each call took, in nanoseconds.
    pub waits: Vec<u64>,
    /// Calls that ended without the right value.
    pub errors: u64,
    /// What the last of those ended with.
    pub last_error: Option<String>,
    /// Calls of steady readers that waited for a load.
    pub held_up: u64,
    /// When a loader last returned.
    pub last_load: Duration,
    /// When a call last returned.
    pub last_return: Duration,
}

impl Account {
    /// Adds `other` to this.
    pub fn absorb(&mut self, other: Self) {
        self.waits.extend(other.waits);
        self.errors += other.errors;
        self.last_error = other.last_error.or(self.last_error.take());
        self.held_up += other.held_up;
        self.last_load = self.last_load.max(other.last_load);
        self.last_return = self.last_return.max(other.last_return);
    }
}
