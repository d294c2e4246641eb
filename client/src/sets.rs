//! The typed calls on sets, and on the bitmaps and HyperLogLogs that stand in for large ones.

use bytes::Bytes;

use crate::calls::{Call, keyed, list, typed_calls};
use crate::{Arg, Client, Command, Pipeline, Queued, Result, Value};

fn members(reply: Value) -> Result<Vec<Bytes>> {
    list(reply, Value::into_bytes)
}

typed_calls! {
    /// Adds one or more members to a set, and says how many are new.
    fn set_add(key: impl AsRef<[u8]>, members: impl IntoIterator<Item = impl Arg>) -> u64 {
        Command::write("SADD").arg(key.as_ref()).args(members) => Value::into_count
    }

    /// Removes one or more members from a set, and says how many it had.
    fn set_remove(key: impl AsRef<[u8]>, members: impl IntoIterator<Item = impl Arg>) -> u64 {
        Command::write("SREM").arg(key.as_ref()).args(members) => Value::into_count
    }

    /// Whether a set has `member`.
    fn set_contains(key: impl AsRef<[u8]>, member: impl Arg) -> bool {
        Command::read("SISMEMBER").arg(key.as_ref()).arg(member) => Value::into_flag
    }

    /// Every member of a set.
    fn set_members(key: impl AsRef<[u8]>) -> Vec<Bytes> {
        Command::read("SMEMBERS").arg(key.as_ref()) => members
    }

    /// How many members a set has.
    fn set_len(key: impl AsRef<[u8]>) -> u64 {
        Command::read("SCARD").arg(key.as_ref()) => Value::into_count
    }

    /// Removes a random member from a set, and returns it.
    fn set_pop(key: impl AsRef<[u8]>) -> Option<Bytes> {
        Command::write("SPOP").arg(key.as_ref()) => Value::into_optional_bytes
    }

    /// The members that one or more sets all have.
    fn set_intersection(keys: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<Bytes> {
        keyed(Command::read("SINTER"), keys) => members
    }

    /// The members that any of one or more sets has.
    fn set_union(keys: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<Bytes> {
        keyed(Command::read("SUNION"), keys) => members
    }

    /// Sets or clears a bit of a string, and returns what it was.
    fn bit_set(key: impl AsRef<[u8]>, offset: u32, bit: bool) -> bool {
        Command::write("SETBIT").arg(key.as_ref()).arg(offset).arg(u32::from(bit))
            => Value::into_flag
    }

    /// A bit of a string. Those past its end are clear.
    fn bit_get(key: impl AsRef<[u8]>, offset: u32) -> bool {
        Command::read("GETBIT").arg(key.as_ref()).arg(offset) => Value::into_flag
    }

    /// How many bits of a string are set.
    fn bit_count(key: impl AsRef<[u8]>) -> u64 {
        Command::read("BITCOUNT").arg(key.as_ref()) => Value::into_count
    }

    /// Shows elements to a HyperLogLog, and says whether that changed it.
    fn hyperloglog_add(key: impl AsRef<[u8]>, elements: impl IntoIterator<Item = impl Arg>) -> bool {
        Command::write("PFADD").arg(key.as_ref()).args(elements) => Value::into_flag
    }

    /// About how many distinct elements one or more HyperLogLogs have seen between them.
    fn hyperloglog_count(keys: impl IntoIterator<Item = impl AsRef<[u8]>>) -> u64 {
        keyed(Command::read("PFCOUNT"), keys) => Value::into_count
    }
}
