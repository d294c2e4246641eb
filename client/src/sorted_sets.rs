//! The typed calls on sorted sets.

use std::ops::{Bound, RangeBounds};
use std::time::Duration;

use bytes::Bytes;

use crate::calls::{Call, float, keyed, list, typed_calls};
use crate::lists::seconds;
use crate::{Arg, Client, Command, Pipeline, Queued, Result, Value};

/// Which end of a sorted set comes first.
///
/// ```
/// # use heatsink::settings::{Engine::Memory, Values};
/// # let server = heatsink::Server::start(Values { port: 0, engine: Memory, ..Values::default() })?;
/// # let client = heatsink_client::blocking::Client::connect(server.address())?;
/// use heatsink_client::{Order, Scored};
///
/// client.sorted_add("board", [("ann", 30.0), ("bo", 20.0), ("cy", 10.0)])?;
/// assert_eq!(client.sorted_incr("board", "bo", 15.5)?, 35.5);
/// assert_eq!(client.sorted_rank("board", "ann", Order::Falling)?, Some(1));
/// let top = client.sorted_range("board", 0, 0, Order::Falling)?;
/// assert_eq!(top, [Scored { member: "bo".into(), score: 35.5 }]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The lowest score.
    Rising,
    /// The highest score.
    Falling,
}

impl Order {
    fn choose<T>(self, rising: T, falling: T) -> T {
        if self == Self::Rising { rising } else { falling }
    }
}

/// A member of a sorted set.
#[derive(Clone, Debug, PartialEq)]
pub struct Scored {
    /// Its bytes.
    pub member: Bytes,
    /// Its score.
    pub score: f64,
}

impl Scored {
    fn of(member: Value, score: Value) -> Result<Self> {
        Ok(Self { member: member.into_bytes()?, score: float(score)? })
    }

    fn decode_all(reply: Value) -> Result<Vec<Self>> {
        list(reply, |pair| pair.into_array().and_then(|[member, score]| Self::of(member, score)))
    }

    fn decode_with_key(reply: Value) -> Result<Option<(Bytes, Self)>> {
        let Some(popped) = reply.into_option() else { return Ok(None) };
        let [key, member, score] = popped.into_array()?;
        Ok(Some((key.into_bytes()?, Self::of(member, score)?)))
    }
}

/// The two ends, in `order`.
fn ends(scores: impl RangeBounds<f64>, order: Order) -> [String; 2] {
    let spell = |bound, unbounded: &str| match bound {
        Bound::Included(score) => format!("{score}"),
        Bound::Excluded(score) => format!("({score}"),
        Bound::Unbounded => unbounded.to_owned(),
    };
    let mut ends = [spell(scores.start_bound(), "-inf"), spell(scores.end_bound(), "+inf")];
    ends.rotate_left(order.choose(0, 1));
    ends
}

typed_calls! {
    /// Gives one or more members their scores, and returns how many of them are new.
    fn sorted_add(key: impl AsRef<[u8]>, members: impl IntoIterator<Item = (impl Arg, f64)>) -> u64 {
        members.into_iter().fold(Command::write("ZADD").arg(key.as_ref()), |command, (member, score)| {
            command.arg(score).arg(member)
        }) => Value::into_count
    }

    /// Adds to a member's score, which starts at 0, and returns the sum.
    fn sorted_incr(key: impl AsRef<[u8]>, member: impl Arg, amount: f64) -> f64 {
        Command::write("ZINCRBY").arg(key.as_ref()).arg(amount).arg(member) => float
    }

    /// Removes one or more members, and returns how many were there.
    fn sorted_remove(key: impl AsRef<[u8]>, members: impl IntoIterator<Item = impl Arg>) -> u64 {
        Command::write("ZREM").arg(key.as_ref()).args(members) => Value::into_count
    }

    /// How many members a sorted set has, which is 0 if there is none.
    fn sorted_len(key: impl AsRef<[u8]>) -> u64 {
        Command::read("ZCARD").arg(key.as_ref()) => Value::into_count
    }

    /// A member's score.
    fn sorted_score(key: impl AsRef<[u8]>, member: impl Arg) -> Option<f64> {
        Command::read("ZSCORE").arg(key.as_ref()).arg(member)
            => |score| score.into_option().map(float).transpose()
    }

    /// How many members come before this one in `order`.
    fn sorted_rank(key: impl AsRef<[u8]>, member: impl Arg, order: Order) -> Option<u64> {
        Command::read(order.choose("ZRANK", "ZREVRANK")).arg(key.as_ref()).arg(member)
            => |rank| rank.into_option().map(Value::into_count).transpose()
    }

    /// The members from rank `start` to rank `stop` in `order`, both included. A negative rank
    /// counts from the end.
    fn sorted_range(key: impl AsRef<[u8]>, start: i64, stop: i64, order: Order) -> Vec<Scored> {
        Command::read(order.choose("ZRANGE", "ZREVRANGE"))
            .arg(key.as_ref())
            .args([start, stop])
            .arg("WITHSCORES")
            => Scored::decode_all
    }

    /// The first `most` members, in `order`, that have one of these scores.
    fn sorted_range_by_score(
        key: impl AsRef<[u8]>,
        scores: impl RangeBounds<f64>,
        order: Order,
        most: u32,
    ) -> Vec<Scored> {
        Command::read(order.choose("ZRANGEBYSCORE", "ZREVRANGEBYSCORE"))
            .arg(key.as_ref())
            .args(ends(scores, order))
            .args(["WITHSCORES", "LIMIT", "0"])
            .arg(most)
            => Scored::decode_all
    }

    /// How many members have one of these scores.
    fn sorted_count(key: impl AsRef<[u8]>, scores: impl RangeBounds<f64>) -> u64 {
        Command::read("ZCOUNT").arg(key.as_ref()).args(ends(scores, Order::Rising))
            => Value::into_count
    }

    /// Removes the members from rank `start` to rank `stop` in rising order, both included, and
    /// returns how many.
    fn sorted_remove_range(key: impl AsRef<[u8]>, start: i64, stop: i64) -> u64 {
        Command::write("ZREMRANGEBYRANK").arg(key.as_ref()).args([start, stop]) => Value::into_count
    }

    /// Removes the members that have one of these scores, and returns how many.
    fn sorted_remove_by_score(key: impl AsRef<[u8]>, scores: impl RangeBounds<f64>) -> u64 {
        Command::write("ZREMRANGEBYSCORE").arg(key.as_ref()).args(ends(scores, Order::Rising))
            => Value::into_count
    }

    /// Removes and returns the first `most` members in `order`.
    fn sorted_pop(key: impl AsRef<[u8]>, order: Order, most: u32) -> Vec<Scored> {
        Command::write(order.choose("ZPOPMIN", "ZPOPMAX")).arg(key.as_ref()).arg(most)
            => Scored::decode_all
    }

    /// Pops from the first of the keys that has a member, waiting up to `wait` for one, and returns
    /// the key and the member. It treats timeouts as `list_pop_waiting` does.
    fn sorted_pop_waiting(
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
        order: Order,
        wait: Duration,
    ) -> Option<(Bytes, Scored)> {
        keyed(Command::write(order.choose("BZPOPMIN", "BZPOPMAX")), keys).arg(seconds(wait))
            => Scored::decode_with_key
    }
}
