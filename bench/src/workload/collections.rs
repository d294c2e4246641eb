//! Calls on collections and scripts: what each needs stored, what it sends, and what it must get.
//!
//! A step's number names one element among all. With `n` elements in each collection, element `e`
//! lies in collection `e / n`, has the score `e`, and as a field holds the value of key `e`.

use serde::Serialize;

use super::Dataset;
use crate::resp::{self, Reply};

/// How many elements a range asks for.
pub const PAGE: u32 = 10;

/// A fixed-window rate limiter. Its caller compares the count with the limit.
pub const LIMITER: &str = "\
local count = redis.call('INCR', KEYS[1])
if count == 1 then redis.call('EXPIRE', KEYS[1], ARGV[1]) end
return count";
const LIMITER_SHA1: &str = "b0866ed69ebce4ada257429a06b8aba3b8656d72";
/// Longer than any run, so that the count only rises.
const LIMITER_WINDOW_SECS: u32 = 1_000_000;

/// A type of collection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Hash,
    List,
    Set,
    SortedSet,
    Stream,
}

impl Kind {
    /// Every type.
    pub const ALL: [Self; 5] = [Self::Hash, Self::List, Self::Set, Self::SortedSet, Self::Stream];

    /// What the names of its rows hold.
    pub fn family(self) -> &'static str {
        match self {
            Self::Hash => "hashes",
            Self::List => "lists",
            Self::Set => "sets",
            Self::SortedSet => "zsets",
            Self::Stream => "streams",
        }
    }

    /// Appends the command that stores `element` at the end of its collection.
    pub fn write_store(self, element: u32, dataset: &Dataset, out: &mut Vec<u8>) {
        let (command, words) = match self {
            Self::Hash => ("HSET", 4),
            Self::List => ("RPUSH", 3),
            Self::Set => ("SADD", 3),
            Self::SortedSet => ("ZADD", 4),
            Self::Stream => ("XADD", 5),
        };
        resp::write_header(b'*', words, out);
        resp::write_bulk(command.as_bytes(), out);
        resp::write_bulk(&dataset.collection_name(element), out);
        match self {
            Self::SortedSet => write_number(element, out),
            Self::Stream => resp::write_bulk(b"*", out),
            Self::Hash | Self::List | Self::Set => {}
        }
        out.extend_from_slice(&member(element));
        if matches!(self, Self::Hash | Self::Stream) {
            resp::write_bulk(dataset.value(element), out);
        }
    }
}

/// A request on a collection, or a script. Writes change their collection: a server may skip one
/// that stores what is there already.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// Gives a field another value.
    Hset,
    Hget,
    /// Adds an element.
    Lpush,
    /// Reads the first page.
    Lrange,
    /// Adds a member.
    Sadd,
    Sismember,
    /// Moves a member to a scattered score.
    Zadd,
    Zscore,
    /// Reads the page that holds the element.
    Zrange,
    Zincrby,
    /// Adds a member above all others.
    Append,
    /// Removes the lowest members, down to the size at the start.
    Trim,
    /// Runs [`LIMITER`].
    Limit,
}

impl Call {
    /// The words before the key, and how many follow it.
    pub fn shape(self) -> (&'static [&'static str], usize) {
        match self {
            Self::Hset => (&["HSET"], 2),
            Self::Hget => (&["HGET"], 1),
            Self::Lpush => (&["LPUSH"], 1),
            Self::Lrange => (&["LRANGE"], 2),
            Self::Sadd => (&["SADD"], 1),
            Self::Sismember => (&["SISMEMBER"], 1),
            Self::Zadd | Self::Append => (&["ZADD"], 2),
            Self::Zscore => (&["ZSCORE"], 1),
            Self::Zrange => (&["ZRANGE"], 2),
            Self::Zincrby => (&["ZINCRBY"], 2),
            Self::Trim => (&["ZREMRANGEBYRANK"], 2),
            Self::Limit => (&["EVALSHA", LIMITER_SHA1, "1"], 1),
        }
    }

    /// The type that it works on; none for the script.
    pub fn kind(self) -> Option<Kind> {
        match self {
            Self::Hset | Self::Hget => Some(Kind::Hash),
            Self::Lpush | Self::Lrange => Some(Kind::List),
            Self::Sadd | Self::Sismember => Some(Kind::Set),
            Self::Zadd | Self::Zscore | Self::Zrange | Self::Zincrby => Some(Kind::SortedSet),
            Self::Append | Self::Trim => Some(Kind::SortedSet),
            Self::Limit => None,
        }
    }

    /// Appends the words after the key. `fresh` is a number that no element has had.
    #[inline]
    pub fn write_arguments(self, element: u32, fresh: u32, dataset: &Dataset, out: &mut Vec<u8>) {
        match self {
            Self::Hget | Self::Sismember | Self::Zscore => out.extend_from_slice(&member(element)),
            Self::Lpush | Self::Sadd => out.extend_from_slice(&member(fresh)),
            Self::Hset => {
                out.extend_from_slice(&member(element));
                resp::write_bulk(dataset.value(fresh), out);
            }
            Self::Lrange | Self::Zrange => {
                let rank = self.page_start(element, dataset) % dataset.elements();
                write_number(rank, out);
                write_number(rank + PAGE - 1, out);
            }
            Self::Zadd => {
                write_number(fresh.wrapping_mul(0x9e37_79b1) >> 12, out);
                out.extend_from_slice(&member(element));
            }
            Self::Zincrby => {
                write_number(1, out);
                out.extend_from_slice(&member(element));
            }
            Self::Append => {
                write_number(fresh, out);
                out.extend_from_slice(&member(fresh));
            }
            Self::Trim => {
                write_number(0, out);
                write_number(-1 - i64::from(dataset.elements()), out);
            }
            Self::Limit => write_number(LIMITER_WINDOW_SECS, out),
        }
    }

    /// Whether a correct server may give `reply`, to a load that sends only this call or that only
    /// appends and trims. The ledger checks the script's count.
    pub fn allows(self, element: u32, reply: Reply<'_>, dataset: &Dataset) -> bool {
        match (self, reply) {
            (Self::Hset | Self::Zadd, Reply::Integer(0))
            | (Self::Sadd | Self::Sismember | Self::Append, Reply::Integer(1))
            | (Self::Trim, Reply::Integer(0..)) => true,
            (Self::Lpush, Reply::Integer(length)) => length > dataset.elements().into(),
            (Self::Hget, Reply::Bulk(value)) => value == dataset.value(element),
            (Self::Zscore, Reply::Bulk(score)) => resp::integer(score) == Some(element.into()),
            (Self::Zincrby, Reply::Bulk(score)) => resp::integer(score) > Some(element.into()),
            (Self::Lrange | Self::Zrange, Reply::Array(body)) => {
                let mut found = body.chunks(MEMBER_BYTES).zip(self.page_start(element, dataset)..);
                body.len() == PAGE as usize * MEMBER_BYTES
                    && found.all(|(bytes, element)| bytes == member(element))
            }
            _ => false,
        }
    }

    /// The first element of the page that a range reads. Lists are read at their head in practice.
    fn page_start(self, element: u32, dataset: &Dataset) -> u32 {
        element - element % if self == Self::Lrange { dataset.elements() } else { PAGE }
    }
}

const MEMBER_BYTES: usize = 17;

/// The name of an element, as a RESP string.
#[inline]
fn member(element: u32) -> [u8; MEMBER_BYTES] {
    let mut bulk = *b"$10\r\ne:00000000\r\n";
    bulk[7..15].copy_from_slice(&Dataset::digits(element));
    bulk
}

#[inline]
fn write_number(number: impl itoa::Integer, out: &mut Vec<u8>) {
    resp::write_bulk(itoa::Buffer::new().format(number).as_bytes(), out);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Workload;

    fn dataset() -> Dataset {
        Dataset::new(&Workload::on_collections(&[Call::Zrange], 5, 20)).unwrap()
    }

    #[test]
    fn a_range_must_give_its_own_page() {
        let dataset = dataset();
        let passes = |call: Call, elements: std::ops::Range<u32>| {
            call.allows(57, Reply::Array(&elements.flat_map(member).collect::<Vec<_>>()), &dataset)
        };
        assert!(passes(Call::Zrange, 50..60) && passes(Call::Lrange, 40..50));
        assert!([40..50, 50..59, 50..61, 0..0].into_iter().all(|page| !passes(Call::Zrange, page)));

        let mut sent = Vec::new();
        Call::Zrange.write_arguments(57, 100, &dataset, &mut sent);
        assert_eq!(sent, b"$2\r\n10\r\n$2\r\n19\r\n");
    }

    #[test]
    fn replies_that_show_a_lost_element_fail() {
        let dataset = dataset();
        let cases = [
            (Call::Hset, Reply::Integer(0), Reply::Integer(1)),
            (Call::Hget, Reply::Bulk(dataset.value(57)), Reply::Bulk(dataset.value(58))),
            (Call::Lpush, Reply::Integer(21), Reply::Integer(1)),
            (Call::Sismember, Reply::Integer(1), Reply::Integer(0)),
            (Call::Zscore, Reply::Bulk(b"57"), Reply::Nil),
            (Call::Zincrby, Reply::Bulk(b"58"), Reply::Bulk(b"1")),
        ];
        for (call, right, wrong) in cases {
            let allows = |reply| call.allows(57, reply, &dataset);
            assert!(allows(right) && !allows(wrong), "{call:?}");
        }
    }
}
