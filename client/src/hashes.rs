//! The typed calls on hashes.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;

use crate::calls::{Call, keyed, list, typed_calls};
use crate::{Arg, Client, Command, Pipeline, Queued, Result, Ttl, Value};

fn one_field(command: Command, field: &[u8]) -> Command {
    command.arg("FIELDS").arg(1).arg(field)
}

fn only(reply: Value) -> Result<Value> {
    reply.into_array().map(|[value]| value)
}

fn pair((name, value): (Value, Value)) -> Result<(Bytes, Bytes)> {
    Ok((name.into_bytes()?, value.into_bytes()?))
}

typed_calls! {
    /// Sets one or more fields of a hash, and says how many are new. They lose their expiry.
    fn hash_set(
        key: impl AsRef<[u8]>,
        fields: impl IntoIterator<Item = (impl AsRef<[u8]>, impl Arg)>,
    ) -> u64 {
        fields.into_iter().fold(Command::write("HSET").arg(key.as_ref()), |command, (name, value)| {
            command.arg(name.as_ref()).arg(value)
        }) => Value::into_count
    }

    /// The value of a field.
    fn hash_get(key: impl AsRef<[u8]>, field: impl AsRef<[u8]>) -> Option<Bytes> {
        Command::read("HGET").arg(key.as_ref()).arg(field.as_ref()) => Value::into_optional_bytes
    }

    /// The values of one or more fields.
    fn hash_get_many(
        key: impl AsRef<[u8]>,
        fields: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Vec<Option<Bytes>> {
        keyed(Command::read("HMGET").arg(key.as_ref()), fields)
            => |values| list(values, Value::into_optional_bytes)
    }

    /// Every field of a hash, with its value.
    fn hash_get_all(key: impl AsRef<[u8]>) -> HashMap<Bytes, Bytes> {
        Command::read("HGETALL").arg(key.as_ref())
            => |fields| fields.into_map()?.into_iter().map(pair).collect()
    }

    /// Removes one or more fields, and says how many existed.
    fn hash_delete(
        key: impl AsRef<[u8]>,
        fields: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> u64 {
        keyed(Command::write("HDEL").arg(key.as_ref()), fields) => Value::into_count
    }

    /// Adds to the integer in a field, which starts at 0, and returns the sum.
    fn hash_incr_by(key: impl AsRef<[u8]>, field: impl AsRef<[u8]>, amount: i64) -> i64 {
        Command::write("HINCRBY").arg(key.as_ref()).arg(field.as_ref()).arg(amount)
            => Value::into_int
    }

    /// How many fields a hash has.
    fn hash_len(key: impl AsRef<[u8]>) -> u64 {
        Command::read("HLEN").arg(key.as_ref()) => Value::into_count
    }

    /// Makes a field expire after `ttl`, and says whether the field existed.
    fn hash_expire(key: impl AsRef<[u8]>, field: impl AsRef<[u8]>, ttl: Duration) -> bool {
        one_field(Command::write("HPEXPIRE").arg(key.as_ref()).millis(ttl), field.as_ref())
            => |reply| Ok(only(reply)?.into_int()? > 0)
    }

    /// How long a field has to live.
    fn hash_ttl(key: impl AsRef<[u8]>, field: impl AsRef<[u8]>) -> Ttl {
        one_field(Command::read("HPTTL").arg(key.as_ref()), field.as_ref())
            => |reply| Ttl::decode(only(reply)?)
    }
}
