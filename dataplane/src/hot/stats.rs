//! What detection reports about a key.

use std::fmt::Write;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// How much of a key is kept for display, and the longest key or prefix that can be marked.
pub const MAX_NAME_BYTES: usize = 1024;

/// A key's hash and database in one word.
///
/// Counts and verdicts go by this alone, so that no request compares key bytes. Were two keys to
/// share one, their counts would add up; no reply's value depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct KeyId(pub u64);

impl KeyId {
    #[inline]
    pub fn new(hash: u64, db: u16) -> Self {
        Self(hash ^ u64::from(db).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }
}

/// A key as it is shown to users.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyName {
    /// The key's database.
    pub db: u16,
    /// The key's first [`MAX_NAME_BYTES`].
    pub head: Arc<[u8]>,
    /// The length of the whole key.
    pub len: usize,
}

impl KeyName {
    pub(super) fn new(db: u16, key: &[u8]) -> Self {
        Self { db, head: key[..key.len().min(MAX_NAME_BYTES)].into(), len: key.len() }
    }

    /// Whether the key goes on after its head.
    pub fn is_cut(&self) -> bool {
        self.len > self.head.len()
    }
}

/// A key's traffic in one direction, per second.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rate {
    /// Requests a second.
    pub requests: f64,
    /// Bytes a second.
    pub bytes: f64,
}

/// One key's traffic over all cores in the last period.
#[derive(Clone, Debug)]
pub struct KeyStats {
    /// Which key.
    pub name: KeyName,
    /// Its reads.
    pub reads: Rate,
    /// Its writes.
    pub writes: Rate,
    /// Whether its traffic makes it hot. Marks play no part in this.
    pub hot: bool,
}

impl KeyStats {
    /// Reads a second, rounded.
    pub fn reads_per_sec(&self) -> u64 {
        self.reads.requests.round() as u64
    }

    /// Writes a second, rounded.
    pub fn writes_per_sec(&self) -> u64 {
        self.writes.requests.round() as u64
    }

    /// Bytes read and written a second, rounded.
    pub fn bytes_per_sec(&self) -> u64 {
        (self.reads.bytes + self.writes.bytes).round() as u64
    }
}

/// What makes one key busier than another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Reads and writes together.
    Requests,
    /// Reads.
    Reads,
    /// Writes.
    Writes,
    /// Bytes read and written.
    Bytes,
}

impl Order {
    pub(super) fn measure(self, key: &KeyStats) -> f64 {
        match self {
            Self::Requests => key.reads.requests + key.writes.requests,
            Self::Reads => key.reads.requests,
            Self::Writes => key.writes.requests,
            Self::Bytes => key.reads.bytes + key.writes.bytes,
        }
    }
}

/// A key's bytes in JSON, which can only hold text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct KeyText {
    /// For people: bytes that are not UTF-8 become U+FFFD.
    pub key: String,
    /// For programs: the exact bytes.
    pub key_hex: String,
}

impl KeyText {
    /// Both forms of `key`.
    pub fn new(key: &[u8]) -> Self {
        let mut key_hex = String::with_capacity(2 * key.len());
        for byte in key {
            write!(key_hex, "{byte:02x}").expect("a string takes any write");
        }
        Self { key: String::from_utf8_lossy(key).into_owned(), key_hex }
    }
}

/// A key turned hot, or cooled: [`KeyStats::hot`] says which.
#[derive(Clone, Debug)]
pub struct Event(pub KeyStats);

impl Event {
    /// The key that a message of the `__hot__` channel is about, if the message is the server's.
    pub fn key_in(json: &[u8]) -> Option<KeyName> {
        #[derive(Deserialize)]
        struct Message<'a> {
            key_hex: &'a str,
            key_length: usize,
            db: u16,
        }
        let Message { key_hex, key_length, db } = serde_json::from_slice(json).ok()?;
        let byte = |at| u8::from_str_radix(key_hex.get(at..at + 2)?, 16).ok();
        let head = (0..key_hex.len()).step_by(2).map(byte).collect::<Option<_>>()?;
        Some(KeyName { db, head, len: key_length })
    }

    /// The message for the `__hot__` channel.
    pub fn to_json(&self) -> String {
        #[derive(Serialize)]
        struct Message {
            event: &'static str,
            #[serde(flatten)]
            key: KeyText,
            key_length: usize,
            db: u16,
            reads_per_sec: u64,
            writes_per_sec: u64,
            bytes_per_sec: u64,
        }
        let Self(stats) = self;
        let message = Message {
            event: if stats.hot { "hot" } else { "cool" },
            key: KeyText::new(&stats.name.head),
            key_length: stats.name.len,
            db: stats.name.db,
            reads_per_sec: stats.reads_per_sec(),
            writes_per_sec: stats.writes_per_sec(),
            bytes_per_sec: stats.bytes_per_sec(),
        };
        serde_json::to_string(&message).expect("strings and integers always serialise")
    }
}
