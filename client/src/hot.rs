//! Hot keys and marks, as the server reports them.

use std::time::Duration;

use bytes::Bytes;

use crate::{Command, Error, Result, Value};

/// What `hot_list` ranks keys by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HotOrder {
    /// Reads and writes together.
    #[default]
    Requests,
    /// Reads.
    Reads,
    /// Writes.
    Writes,
    /// Bytes read and written.
    Bytes,
}

impl HotOrder {
    /// The order that has this [`word`](Self::word), or else the default.
    pub(crate) fn named(word: &[u8]) -> Self {
        let is_it = |order: &Self| order.word().map(str::as_bytes) == Some(word);
        [Self::Reads, Self::Writes, Self::Bytes].into_iter().find(is_it).unwrap_or_default()
    }

    pub(crate) fn measure(self, key: &HotKey) -> u64 {
        match self {
            Self::Requests => key.reads_per_sec.saturating_add(key.writes_per_sec),
            Self::Reads => key.reads_per_sec,
            Self::Writes => key.writes_per_sec,
            Self::Bytes => key.bytes_per_sec,
        }
    }

    pub(crate) fn word(self) -> Option<&'static str> {
        match self {
            Self::Requests => None,
            Self::Reads => Some("READS"),
            Self::Writes => Some("WRITES"),
            Self::Bytes => Some("BYTES"),
        }
    }
}

/// One of the server's busiest keys.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HotKey {
    /// The key. These are users' bytes: escape them before showing them.
    pub key: Bytes,
    /// The database that it is in.
    pub db: u64,
    /// Reads a second.
    pub reads_per_sec: u64,
    /// Writes a second.
    pub writes_per_sec: u64,
    /// Bytes read and written a second.
    pub bytes_per_sec: u64,
    /// Whether the server treats it as hot.
    pub hot: bool,
}

impl HotKey {
    pub(crate) fn decode(reply: Value) -> Result<Self> {
        let mut fields = Fields(reply.into_map()?);
        Ok(Self {
            key: fields.take("key").into_bytes()?,
            db: fields.take("db").into_count()?,
            reads_per_sec: fields.take("reads_per_sec").into_count()?,
            writes_per_sec: fields.take("writes_per_sec").into_count()?,
            bytes_per_sec: fields.take("bytes_per_sec").into_count()?,
            hot: fields.take("hot").into_flag()?,
        })
    }
}

/// Keys to declare hot before their traffic arrives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mark {
    /// One key.
    Key(Bytes),
    /// Every key that begins with these bytes.
    Prefix(Bytes),
    /// Every key of the database.
    Namespace,
}

impl Mark {
    /// One key.
    pub fn key(key: impl AsRef<[u8]>) -> Self {
        Self::Key(Bytes::copy_from_slice(key.as_ref()))
    }

    /// Every key that begins with `prefix`.
    pub fn prefix(prefix: impl AsRef<[u8]>) -> Self {
        Self::Prefix(Bytes::copy_from_slice(prefix.as_ref()))
    }

    pub(crate) fn onto(&self, command: Command) -> Command {
        match self {
            Self::Key(key) => command.arg("KEY").arg(key),
            Self::Prefix(prefix) => command.arg("PREFIX").arg(prefix),
            Self::Namespace => command.arg("NAMESPACE"),
        }
    }
}

/// A mark that the server holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Marked {
    /// The keys that it covers.
    pub mark: Mark,
    /// The database that they are in.
    pub db: u64,
    /// How long it has left, if it expires.
    pub ttl: Option<Duration>,
}

impl Marked {
    pub(crate) fn decode(reply: Value) -> Result<Self> {
        let mut fields = Fields(reply.into_map()?);
        let mark = match &fields.take("kind").into_bytes()?[..] {
            b"key" => Mark::Key(fields.take("name").into_bytes()?),
            b"prefix" => Mark::Prefix(fields.take("name").into_bytes()?),
            b"namespace" => Mark::Namespace,
            _ => {
                let expected = "key, prefix or namespace";
                return Err(Error::UnexpectedReply { expected, found: "another kind of mark" });
            }
        };
        let ttl = u64::try_from(fields.take("ttl").into_int()?).ok().map(Duration::from_secs);
        Ok(Self { mark, db: fields.take("db").into_count()?, ttl })
    }
}

/// A map that is read by name, so that a later server may add to it.
struct Fields(Vec<(Value, Value)>);

impl Fields {
    /// The field's value, which is nil if it is absent.
    fn take(&mut self, name: &str) -> Value {
        let named =
            |key: &Value| matches!(key, Value::Bytes(key) | Value::Status(key) if key == name);
        let field = self.0.iter_mut().find(|(key, _)| named(key));
        field.map(|(_, value)| std::mem::take(value)).unwrap_or_default()
    }
}
