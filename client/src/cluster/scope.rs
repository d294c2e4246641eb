//! Which nodes a command concerns, and how their replies make one.

use std::collections::BTreeMap;

use heatsink_wire::{MAX_ZONE_KEY_LEN, bucket, slot};

use crate::profile::{Effect, LONGEST_NAME, Profile, upper};
use crate::routing::Trip;
use crate::{Command, HotKey, HotOrder, Result, Value};

pub(super) enum Scope<'a> {
    Key(&'a [u8]),
    /// Any one node.
    Home,
    /// Its keys, each this many words long, may be in several slots.
    Slots(usize, Merge),
    /// Every running node.
    Nodes(Merge),
    /// Every node, one after the other.
    Scan,
}

#[derive(Clone, Copy)]
pub(super) enum Merge {
    /// All say the same.
    First,
    Sum,
    Concatenate,
    /// Each has a list with an element for each of its keys.
    ByKey,
    /// Each has its hot keys, of which this many are wanted.
    Busiest(HotOrder, usize),
}

impl<'a> Scope<'a> {
    /// Only a typed call is split by slot. Whoever writes `MSET` may count on its being atomic.
    pub fn of(command: &'a Command, profile: Profile) -> Self {
        let (mut words, mut buffers) = (command.words(), [[0; LONGEST_NAME]; 2]);
        let [name, sub] = &mut buffers;
        let (name, is_typed) = (upper(words.next(), name), command.is_typed());
        match name {
            b"MGET" if is_typed && words.nth(1).is_some() => Self::Slots(1, Merge::ByKey),
            b"DEL" if is_typed && words.nth(1).is_some() => Self::Slots(1, Merge::Sum),
            b"MSET" if is_typed && words.nth(2).is_some() => Self::Slots(2, Merge::First),
            b"HOT.LIST" if is_typed => {
                let words = Vec::from_iter(words);
                let count = words.last().and_then(|it| str::from_utf8(it).ok()?.parse().ok());
                Self::Nodes(Merge::Busiest(HotOrder::named(words[0]), count.unwrap_or(0)))
            }
            b"FLUSHDB" | b"FLUSHALL" => Self::Nodes(Merge::First),
            b"DBSIZE" => Self::Nodes(Merge::Sum),
            b"KEYS" => Self::Nodes(Merge::Concatenate),
            b"SCAN" => Self::Scan,
            b"SCRIPT" | b"FUNCTION" => match upper(words.next(), sub) {
                b"LOAD" | b"FLUSH" | b"DELETE" | b"RESTORE" => Self::Nodes(Merge::First),
                _ => Self::Home,
            },
            b"PING" | b"ECHO" | b"INFO" | b"COMMAND" | b"CONFIG" | b"CLIENT" | b"ACL"
            | b"SLOWLOG" | b"LATENCY" | b"PUBLISH" | b"PUBSUB" | b"SHUTDOWN" | b"DEBUG" => {
                Self::Home
            }
            _ if name.starts_with(b"HOT.") || name.starts_with(b"CLUSTER") => Self::Home,
            _ => command.words().nth(profile.key_at).map_or(Self::Home, Self::Key),
        }
    }
}

pub(super) fn plain_trip(bucket: u16, effect: Effect) -> Trip {
    if effect == Effect::Reads { Trip::read(bucket) } else { Trip::write(bucket) }
}

/// The trip of a command on `key`.
pub(super) fn trip(command: &Command, key: &[u8], effect: Effect) -> Trip {
    match effect == Effect::Reads && key.len() <= MAX_ZONE_KEY_LEN && is_copyable(command) {
        true => Trip::copyable(bucket(key), key),
        false => plain_trip(bucket(key), effect),
    }
}

/// Whether the command reads one key, and any copy of it gives the same answer. A cursor would
/// not do, and nor would the deadline of a field, which is on the owner's clock.
#[rustfmt::skip]
fn is_copyable(command: &Command) -> bool {
    matches!(
        upper(command.words().next(), &mut [0; LONGEST_NAME]),
        b"GET" | b"GETRANGE" | b"STRLEN" | b"GETBIT" | b"BITCOUNT" | b"BITPOS" | b"BITFIELD_RO"
        | b"TYPE" | b"TTL" | b"PTTL"
        | b"HGET" | b"HMGET" | b"HGETALL" | b"HKEYS" | b"HVALS" | b"HLEN" | b"HEXISTS"
        | b"HSTRLEN" | b"HRANDFIELD" | b"LINDEX" | b"LLEN" | b"LPOS" | b"LRANGE"
        | b"SCARD" | b"SISMEMBER" | b"SMISMEMBER" | b"SMEMBERS" | b"SRANDMEMBER"
        | b"ZCARD" | b"ZCOUNT" | b"ZLEXCOUNT" | b"ZSCORE" | b"ZMSCORE" | b"ZRANK" | b"ZREVRANK"
        | b"ZRANGE" | b"ZRANGEBYLEX" | b"ZRANGEBYSCORE" | b"ZREVRANGE" | b"ZREVRANGEBYLEX"
        | b"ZREVRANGEBYSCORE" | b"ZRANDMEMBER" | b"XLEN" | b"XRANGE" | b"XREVRANGE"
    ) || (matches!(upper(command.words().next(), &mut [0; LONGEST_NAME]), b"MGET" | b"EXISTS")
        && command.words().count() == 2)
}

/// The slot of the first key of each command that has one.
pub(super) fn slots(commands: &[Command]) -> Result<Vec<u16>> {
    let mut slots = Vec::new();
    for command in commands {
        slots.extend(match Scope::of(command, command.profile()?) {
            Scope::Key(key) => Some(slot(key)),
            Scope::Slots(..) => command.words().nth(1).map(slot),
            Scope::Home | Scope::Nodes(_) | Scope::Scan => None,
        });
    }
    Ok(slots)
}

/// The command for each slot, with the positions of its keys among all.
pub(super) fn by_slot(command: &Command, step: usize) -> Vec<(Command, Vec<usize>)> {
    let (words, mut parts) = (Vec::from_iter(command.words()), BTreeMap::<_, Vec<_>>::new());
    for (position, key) in words[1..].iter().step_by(step).enumerate() {
        parts.entry(slot(key)).or_default().push(position);
    }
    let part = |positions: Vec<usize>| {
        let args = positions.iter().flat_map(|at| &words[1 + at * step..][..step]);
        (Command::new(words[0]).args(args.copied()), positions)
    };
    parts.into_values().map(part).collect()
}

impl Merge {
    /// One reply from those of the parts. The first error stands for all.
    pub fn apply(self, parts: Vec<(Value, Vec<usize>)>) -> Result<Value> {
        if let Some((error, _)) = parts.iter().find(|(value, _)| matches!(value, Value::Error(_))) {
            return Ok(error.clone());
        }
        let keys = parts.iter().map(|(_, positions)| positions.len()).sum();
        let mut parts = parts.into_iter();
        Ok(match self {
            Self::First => parts.next().unwrap_or_default().0,
            Self::Sum => Value::Int(parts.map(|(value, _)| value.into_int()).sum::<Result<_>>()?),
            Self::Concatenate => {
                let lists =
                    parts.map(|(value, _)| value.into_list()).collect::<Result<Vec<_>>>()?;
                Value::Array(lists.into_iter().flatten().collect())
            }
            Self::Busiest(order, count) => {
                let mut keys = Self::Concatenate.apply(parts.collect())?.into_list()?;
                let load =
                    |key: &Value| HotKey::decode(key.clone()).map_or(0, |it| order.measure(&it));
                keys.sort_by_cached_key(|key| std::cmp::Reverse(load(key)));
                keys.truncate(count);
                Value::Array(keys)
            }
            Self::ByKey => {
                let mut values = vec![Value::Nil; keys];
                for (list, positions) in parts {
                    positions
                        .into_iter()
                        .zip(list.into_list()?)
                        .for_each(|(at, it)| values[at] = it);
                }
                Value::Array(values)
            }
        })
    }
}
