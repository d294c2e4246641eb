//! The typed calls. Each is written once here, as a command and a way to read its reply, and
//! becomes a method of both clients and of the pipeline.

use std::ops::{Bound, RangeBounds};
use std::time::Duration;

use bytes::Bytes;

use crate::{
    Arg, Client, Command, Counted, HotKey, HotOrder, Mark, Marked, NOT_FOUND, Pipeline, Queued,
    Result, SetOptions, Ttl, Value,
};

pub(crate) struct Call<T> {
    pub command: Command,
    pub decode: fn(Value) -> Result<T>,
}

/// A stored string, unless it stands for "not found".
#[inline]
pub(crate) fn found(stored: Bytes) -> Option<Bytes> {
    (stored != NOT_FOUND).then_some(stored)
}

pub(crate) fn optional_value(value: Value) -> Result<Option<Bytes>> {
    Ok(value.into_optional_bytes()?.and_then(found))
}

pub(crate) fn list<T>(value: Value, decode: fn(Value) -> Result<T>) -> Result<Vec<T>> {
    value.into_list()?.into_iter().map(decode).collect()
}

pub(crate) fn keyed(command: Command, keys: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Command {
    keys.into_iter().fold(command, |command, key| command.arg(key.as_ref()))
}

/// `step` turns an excluded bound into an included one.
fn bounded(command: Command, name: &str, bound: Bound<&i64>, step: i128) -> Command {
    match bound {
        Bound::Included(&limit) => command.arg(name).arg(limit),
        Bound::Excluded(&limit) => command.arg(name).arg(i128::from(limit) + step),
        Bound::Unbounded => command,
    }
}

pub(crate) fn float(value: Value) -> Result<f64> {
    match value {
        Value::Double(double) => Ok(double),
        Value::Bytes(ref text) => {
            String::from_utf8_lossy(text).parse().map_err(|_| value.mismatch("a number"))
        }
        other => Err(other.mismatch("a number")),
    }
}

macro_rules! typed_calls {
    ($(
        $(#[$doc:meta])*
        fn $name:ident($($arg:ident: $ty:ty),* $(,)?) -> $output:ty { $command:expr => $decode:expr }
    )+) => {
        $(
            #[inline]
            fn $name($($arg: $ty),*) -> Call<$output> {
                Call { command: $command, decode: $decode }
            }
        )+

        /// Typed calls.
        impl Client {$(
            $(#[$doc])*
            pub async fn $name(&self, $($arg: $ty),*) -> Result<$output> {
                self.typed(self::$name($($arg),*)).await
            }
        )+}

        /// Typed calls.
        #[cfg(feature = "tokio")]
        impl crate::blocking::Client {$(
            $(#[$doc])*
            pub fn $name(&self, $($arg: $ty),*) -> Result<$output> {
                crate::blocking::block_on(self.inner.$name($($arg),*))
            }
        )+}

        /// Typed calls. Each adds a command, and returns the claim on its reply.
        impl Pipeline {$(
            $(#[$doc])*
            pub fn $name(&mut self, $($arg: $ty),*) -> Queued<$output> {
                self.push(self::$name($($arg),*))
            }
        )+}
    };
}
pub(crate) use typed_calls;

typed_calls! {
    /// The values of `keys`, of which there must be one or more, read at one instant. In a cluster
    /// that holds for the keys of each slot.
    fn get_many(keys: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<Option<Bytes>> {
        keyed(Command::read("MGET"), keys) => |values| list(values, optional_value)
    }

    /// Stores `value` under `key`, with no expiry.
    fn set(key: impl AsRef<[u8]>, value: impl Arg) -> () {
        Command::write("SET").arg(key.as_ref()).value(value) => Value::into_done
    }

    /// Stores `value` under `key` as `options` say. `false` means that their condition was not met.
    fn set_with(key: impl AsRef<[u8]>, value: impl Arg, options: SetOptions) -> bool {
        options.onto(Command::write("SET").arg(key.as_ref()).value(value))
            => |reply| Ok(reply.into_option().map(Value::into_done).transpose()?.is_some())
    }

    /// Stores one or more keys with their values, all at one instant. In a cluster that holds for
    /// the keys of each slot.
    fn set_many(pairs: impl IntoIterator<Item = (impl AsRef<[u8]>, impl Arg)>) -> () {
        pairs.into_iter().fold(Command::write("MSET"), |command, (key, value)| {
            command.arg(key.as_ref()).value(value)
        }) => Value::into_done
    }

    /// Deletes `key`, and says whether it existed.
    fn delete(key: impl AsRef<[u8]>) -> bool {
        Command::write("DEL").arg(key.as_ref()) => Value::into_flag
    }

    /// Deletes one or more keys, and says how many existed.
    fn delete_many(keys: impl IntoIterator<Item = impl AsRef<[u8]>>) -> u64 {
        keyed(Command::write("DEL"), keys) => Value::into_count
    }

    /// Deletes `key` if it holds `value`, and says whether it did. This releases a lock safely.
    fn delete_if_equal(key: impl AsRef<[u8]>, value: impl Arg) -> bool {
        Command::write("DELIFEQ").arg(key.as_ref()).arg(value) => Value::into_flag
    }

    /// Deletes `key`, and returns the value that it had.
    fn get_and_delete(key: impl AsRef<[u8]>) -> Option<Bytes> {
        Command::write("GETDEL").arg(key.as_ref()) => optional_value
    }

    /// Whether `key` exists. One that holds a cached "not found" does.
    fn exists(key: impl AsRef<[u8]>) -> bool {
        Command::read("EXISTS").arg(key.as_ref()) => Value::into_flag
    }

    /// Makes `key` expire after `ttl`, and says whether it exists.
    fn expire(key: impl AsRef<[u8]>, ttl: Duration) -> bool {
        Command::write("PEXPIRE").arg(key.as_ref()).millis(ttl) => Value::into_flag
    }

    /// Takes the expiry off `key`, and says whether it had one.
    fn persist(key: impl AsRef<[u8]>) -> bool {
        Command::write("PERSIST").arg(key.as_ref()) => Value::into_flag
    }

    /// How long `key` has to live.
    fn ttl(key: impl AsRef<[u8]>) -> Ttl {
        Command::read("PTTL").arg(key.as_ref()) => Ttl::decode
    }

    /// Adds one to the counter at `key`, which starts from 0, and returns the new count.
    fn incr(key: impl AsRef<[u8]>) -> i64 {
        Command::write("INCR").arg(key.as_ref()) => Value::into_int
    }

    /// Takes one from the counter at `key`, and returns the new count.
    fn decr(key: impl AsRef<[u8]>) -> i64 {
        Command::write("DECR").arg(key.as_ref()) => Value::into_int
    }

    /// Adds `amount`, which may be negative, to the counter at `key`, and returns the new count.
    fn incr_by(key: impl AsRef<[u8]>, amount: i64) -> i64 {
        Command::write("INCRBY").arg(key.as_ref()).arg(amount) => Value::into_int
    }

    /// Adds `amount` to the floating-point number at `key`, and returns the sum.
    fn incr_by_float(key: impl AsRef<[u8]>, amount: f64) -> f64 {
        Command::write("INCRBYFLOAT").arg(key.as_ref()).arg(amount) => float
    }

    /// Adds `amount` to the counter at `key`, but only if the sum is within `bounds`. So
    /// `incr_within("stock", -1, 0..)` never sells what is not there.
    fn incr_within(key: impl AsRef<[u8]>, amount: i64, bounds: impl RangeBounds<i64>) -> Counted {
        {
            let command = Command::write("INCREX").arg(key.as_ref()).arg("BYINT").arg(amount);
            let command = bounded(command, "LBOUND", bounds.start_bound(), 1);
            bounded(command, "UBOUND", bounds.end_bound(), -1)
        } => Counted::decode
    }

    /// Sends `message` to the subscribers of `channel`, and says how many there were.
    fn publish(channel: impl AsRef<[u8]>, message: impl Arg) -> u64 {
        Command::write("PUBLISH").arg(channel.as_ref()).arg(message) => Value::into_count
    }

    /// Checks that the server answers.
    fn ping() -> () {
        Command::read("PING") => Value::into_done
    }

    /// Up to `count` of the server's busiest keys in its last sampling period, busiest first. In a
    /// cluster they are those of all nodes.
    fn hot_list(order: HotOrder, count: usize) -> Vec<HotKey> {
        Command::read("HOT.LIST").args(order.word()).arg("COUNT").arg(count)
            => |keys| list(keys, HotKey::decode)
    }

    /// Declares keys of this database hot, for `ttl` or else until they are unmarked.
    fn mark(mark: &Mark, ttl: Option<Duration>) -> () {
        ttl.into_iter().fold(mark.onto(Command::write("HOT.MARK")), |command, ttl| {
            command.arg("EX").arg(ttl.as_nanos().div_ceil(1_000_000_000))
        }) => Value::into_done
    }

    /// Removes a mark from this database, if it is there.
    fn unmark(mark: &Mark) -> () {
        mark.onto(Command::write("HOT.UNMARK")) => |_| Ok(())
    }

    /// The marks of all databases.
    fn marks() -> Vec<Marked> {
        Command::read("HOT.MARKS") => |marks| list(marks, Marked::decode)
    }
}
