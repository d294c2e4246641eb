//! The typed calls on streams.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;

use crate::calls::{Call, list, typed_calls};
use crate::{Arg, Client, Command, Error, Pipeline, Queued, Result, Value};

/// The id of an entry in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId {
    /// When the entry was added, in milliseconds since the Unix epoch.
    pub ms: u64,
    /// Tells apart the entries of one millisecond.
    pub seq: u64,
}

impl EntryId {
    /// Below the id of every entry.
    pub const MIN: Self = Self { ms: 0, seq: 0 };
    /// The highest id.
    pub const MAX: Self = Self { ms: u64::MAX, seq: u64::MAX };
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.ms, self.seq)
    }
}

impl Arg for EntryId {
    fn push_onto(self, command: &mut Command) {
        self.to_string().push_onto(command);
    }
}

/// An entry of a stream.
///
/// ```
/// # use heatsink::settings::{Engine::Memory, Values};
/// # let server = heatsink::Server::start(Values { port: 0, engine: Memory, ..Values::default() })?;
/// # let client = heatsink_client::blocking::Client::connect(server.address())?;
/// use std::time::Duration;
/// use heatsink_client::EntryId;
///
/// let first = client.stream_add("orders", [("item", "tea"), ("count", "2")])?;
/// let second = client.stream_add_capped("orders", 1000, [("item", "jam")])?;
/// let all = client.stream_range("orders", EntryId::MIN, EntryId::MAX, 10)?;
/// assert_eq!(all[0].fields[1], ("count".into(), "2".into()));
/// assert_eq!(client.stream_read("orders", first, 10, None)?[0].id, second);
/// assert_eq!(client.stream_read("orders", second, 10, Some(Duration::from_millis(10)))?, []);
///
/// // Workers share out the entries, and one takes over what another has left unfinished.
/// client.stream_create_group("orders", "packers", EntryId::MIN)?;
/// assert_eq!(client.stream_read_group("orders", "packers", "one", 10, None)?, all);
/// assert_eq!(client.stream_ack("orders", "packers", [first])?, 1);
/// let (next, left) =
///     client.stream_claim("orders", "packers", "two", Duration::ZERO, EntryId::MIN, 10)?;
/// assert_eq!((next, &left[..]), (EntryId::MIN, &all[1..]));
///
/// assert_eq!(client.stream_trim("orders", 1)?, 1);
/// assert_eq!(client.stream_delete("orders", [second])?, 1);
/// assert_eq!(client.stream_len("orders")?, 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamEntry {
    /// Its id.
    pub id: EntryId,
    /// Its names and values, in the order in which they were given.
    pub fields: Vec<(Bytes, Bytes)>,
}

fn id(reply: Value) -> Result<EntryId> {
    let text = reply.into_text()?;
    let parts = text.split_once('-');
    parts
        .and_then(|(ms, seq)| Some(EntryId { ms: ms.parse().ok()?, seq: seq.parse().ok()? }))
        .ok_or(Error::UnexpectedReply { expected: "an entry's id", found: "another string" })
}

fn entries(reply: Value) -> Result<Vec<StreamEntry>> {
    list(reply, |entry| {
        let [first, items] = entry.into_array()?;
        let mut items = list(items, Value::into_bytes)?.into_iter();
        let fields = std::iter::from_fn(|| items.next().zip(items.next())).collect();
        Ok(StreamEntry { id: id(first)?, fields })
    })
}

fn entries_of_one_stream(reply: Value) -> Result<Vec<StreamEntry>> {
    let streams = reply.into_option().map(Value::into_map).transpose()?;
    streams.into_iter().flatten().next().map_or(Ok(Vec::new()), |(_, found)| entries(found))
}

fn cursor_and_entries(reply: Value) -> Result<(EntryId, Vec<StreamEntry>)> {
    let [next, claimed, _deleted] = reply.into_array()?;
    Ok((id(next)?, entries(claimed)?))
}

fn with_fields(
    command: Command,
    fields: impl IntoIterator<Item = (impl Arg, impl Arg)>,
) -> Command {
    fields.into_iter().fold(command.arg("*"), |command, (name, value)| command.arg(name).arg(value))
}

fn reading(mut command: Command, key: &[u8], count: u64, wait: Option<Duration>) -> Command {
    if let Some(wait) = wait {
        // The server takes 0 to mean for ever.
        command = command.arg("BLOCK").millis(wait.max(Duration::from_millis(1)));
    }
    command.arg("COUNT").arg(count).arg("STREAMS").arg(key)
}

typed_calls! {
    /// Appends an entry of one or more fields to a stream, and returns its id.
    fn stream_add(key: impl AsRef<[u8]>, fields: impl IntoIterator<Item = (impl Arg, impl Arg)>) -> EntryId {
        with_fields(Command::write("XADD").arg(key.as_ref()), fields) => id
    }

    /// As `stream_add`, and drops old entries so that `keep`, or up to 99 more, remain.
    fn stream_add_capped(
        key: impl AsRef<[u8]>,
        keep: u64,
        fields: impl IntoIterator<Item = (impl Arg, impl Arg)>,
    ) -> EntryId {
        with_fields(Command::write("XADD").arg(key.as_ref()).args(["MAXLEN", "~"]).arg(keep), fields) => id
    }

    /// The number of entries in a stream, which is 0 if there is none.
    fn stream_len(key: impl AsRef<[u8]>) -> u64 {
        Command::read("XLEN").arg(key.as_ref()) => Value::into_count
    }

    /// The oldest `count` entries from id `start` to id `end`, both included.
    fn stream_range(key: impl AsRef<[u8]>, start: EntryId, end: EntryId, count: u64) -> Vec<StreamEntry> {
        Command::read("XRANGE").arg(key.as_ref()).args([start, end]).arg("COUNT").arg(count)
            => |reply| reply.into_option().map_or(Ok(Vec::new()), entries)
    }

    /// Up to `count` entries after an id, or all of them if `count` is 0. If there are none it
    /// waits up to `wait`, and the client's timeout must be longer.
    fn stream_read(key: impl AsRef<[u8]>, after: EntryId, count: u64, wait: Option<Duration>) -> Vec<StreamEntry> {
        reading(Command::new("XREAD"), key.as_ref(), count, wait).arg(after) => entries_of_one_stream
    }

    /// Deletes one or more entries, and says how many existed.
    fn stream_delete(key: impl AsRef<[u8]>, ids: impl IntoIterator<Item = EntryId>) -> u64 {
        Command::write("XDEL").arg(key.as_ref()).args(ids) => Value::into_count
    }

    /// Keeps only the newest `keep` entries, and says how many went.
    fn stream_trim(key: impl AsRef<[u8]>, keep: u64) -> u64 {
        Command::write("XTRIM").arg(key.as_ref()).arg("MAXLEN").arg(keep) => Value::into_count
    }

    /// Makes a consumer group that reads the entries after an id, and the stream if need be. It
    /// fails with the code `BUSYGROUP` if the group exists.
    fn stream_create_group(key: impl AsRef<[u8]>, group: impl Arg, after: EntryId) -> () {
        Command::new("XGROUP").arg("CREATE").arg(key.as_ref()).arg(group).arg(after).arg("MKSTREAM")
            => Value::into_done
    }

    /// As `stream_read`, for entries that no consumer of the group has had. They stay pending
    /// until `stream_ack`, so a call that times out or is dropped loses none.
    fn stream_read_group(
        key: impl AsRef<[u8]>,
        group: impl Arg,
        consumer: impl Arg,
        count: u64,
        wait: Option<Duration>,
    ) -> Vec<StreamEntry> {
        reading(Command::new("XREADGROUP").arg("GROUP").arg(group).arg(consumer), key.as_ref(), count, wait)
            .arg(">")
            => entries_of_one_stream
    }

    /// Acknowledges one or more entries, and says how many were pending.
    fn stream_ack(key: impl AsRef<[u8]>, group: impl Arg, ids: impl IntoIterator<Item = EntryId>) -> u64 {
        Command::write("XACK").arg(key.as_ref()).arg(group).args(ids) => Value::into_count
    }

    /// Gives a consumer up to `count` entries that have been pending for `min_idle`, looking from
    /// id `start` on. Also returns the next call's `start`, which is [`EntryId::MIN`] at the end.
    fn stream_claim(
        key: impl AsRef<[u8]>,
        group: impl Arg,
        consumer: impl Arg,
        min_idle: Duration,
        start: EntryId,
        count: u64,
    ) -> (EntryId, Vec<StreamEntry>) {
        Command::write("XAUTOCLAIM")
            .arg(key.as_ref())
            .arg(group)
            .arg(consumer)
            .millis(min_idle)
            .arg(start)
            .arg("COUNT")
            .arg(count)
            => cursor_and_entries
    }
}
