//! Options and results of the calls on strings and counters.

use std::time::Duration;

use bytes::Bytes;

use crate::{Command, Result, Value};

/// The expiry and the condition of a `set_with`. A later choice of either replaces an earlier one.
///
/// ```
/// # use heatsink::settings::{Engine::Memory, Values};
/// # let server = heatsink::Server::start(Values { port: 0, engine: Memory, ..Values::default() })?;
/// # let client = heatsink_client::blocking::Client::connect(server.address())?;
/// use std::time::Duration;
/// use heatsink_client::SetOptions;
///
/// let lock = SetOptions::new().if_absent().ttl(Duration::from_secs(30));
/// assert!(client.set_with("lock", "me", lock.clone())?);
/// assert!(!client.set_with("lock", "you", lock)?);
/// assert!(client.delete_if_equal("lock", "me")?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct SetOptions {
    expiry: Option<Expiry>,
    condition: Option<Condition>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Expiry {
    After(Duration),
    Keep,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Condition {
    Absent,
    Present,
    Equal(Bytes),
}

impl SetOptions {
    /// No expiry and no condition.
    pub fn new() -> Self {
        Self::default()
    }

    /// The key expires after `ttl`.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { expiry: Some(Expiry::After(ttl)), ..self }
    }

    /// The key keeps the expiry that it has.
    pub fn keep_ttl(self) -> Self {
        Self { expiry: Some(Expiry::Keep), ..self }
    }

    /// Only if the key does not exist.
    pub fn if_absent(self) -> Self {
        Self { condition: Some(Condition::Absent), ..self }
    }

    /// Only if the key exists.
    pub fn if_present(self) -> Self {
        Self { condition: Some(Condition::Present), ..self }
    }

    /// Only if the key holds `value`: a compare-and-swap.
    pub fn if_equal(self, value: impl Into<Bytes>) -> Self {
        Self { condition: Some(Condition::Equal(value.into())), ..self }
    }

    pub(crate) fn onto(self, command: Command) -> Command {
        let command = match self.condition {
            None => command,
            Some(Condition::Absent) => command.arg("NX"),
            Some(Condition::Present) => command.arg("XX"),
            Some(Condition::Equal(value)) => command.arg("IFEQ").arg(value),
        };
        match self.expiry {
            None => command,
            Some(Expiry::After(ttl)) => command.arg("PX").millis(ttl),
            Some(Expiry::Keep) => command.arg("KEEPTTL"),
        }
    }
}

/// How long a key has to live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ttl {
    /// The key does not exist.
    Missing,
    /// The key has no expiry.
    Forever,
    /// The key expires after this long.
    Left(Duration),
}

impl Ttl {
    pub(crate) fn decode(reply: Value) -> Result<Self> {
        Ok(match reply {
            Value::Int(-2) => Self::Missing,
            Value::Int(-1) => Self::Forever,
            millis => Self::Left(Duration::from_millis(millis.into_count()?)),
        })
    }
}

/// What an `incr_within` did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counted {
    /// The counter afterwards.
    pub value: i64,
    /// What was added: the amount asked for, or 0 if the sum would have been out of bounds.
    pub added: i64,
}

impl Counted {
    pub(crate) fn decode(reply: Value) -> Result<Self> {
        let [value, added] = reply.into_array()?;
        Ok(Self { value: value.into_int()?, added: added.into_int()? })
    }
}
