//! Entry ids as users write them.

use std::ops::RangeInclusive;

use heatsink_engine::collection::stream::Id;

use crate::commands::{CommandError, Outcome};
use crate::protocol::Reply;

const MAX_TEXT_BYTES: usize = 127;

fn invalid() -> CommandError {
    CommandError::other("Invalid stream ID specified as stream command argument")
}

/// Unlike other integers, these may have leading spaces, zeros and a plus sign.
fn number(text: &[u8]) -> Outcome<u64> {
    let text = str::from_utf8(text.trim_ascii_start()).map_err(|_| invalid())?;
    text.parse().map_err(|_| invalid())
}

/// The time, and whatever follows the dash.
fn split(text: &[u8]) -> Outcome<(u64, Option<&[u8]>)> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(invalid());
    }
    match text.iter().position(|&byte| byte == b'-') {
        Some(dash) => Ok((number(&text[..dash])?, Some(&text[dash + 1..]))),
        None => Ok((number(text)?, None)),
    }
}

fn with_default(text: &[u8], seq: u64) -> Outcome<Id> {
    let (ms, rest) = split(text)?;
    Ok(Id { ms, seq: rest.map_or(Ok(seq), number)? })
}

/// `ms-seq`, or `ms` for `ms-0`.
pub fn exact(text: &[u8]) -> Outcome<Id> {
    with_default(text, 0)
}

/// An id, or `-` or `+` for the lowest and the highest. `seq` completes a bare time.
pub fn bound(text: &[u8], seq: u64) -> Outcome<Id> {
    match text {
        b"-" => Ok(Id::ZERO),
        b"+" => Ok(Id::MAX),
        _ => with_default(text, seq),
    }
}

/// A bound, which `(` leaves out: `step` then gives the id next to it.
fn edge(text: &[u8], seq: u64, step: fn(Id) -> Option<Id>, which: &str) -> Outcome<Id> {
    let [b'(', id @ ..] = text else { return bound(text, seq) };
    let inside = step(with_default(id, seq)?);
    inside.ok_or_else(|| CommandError::other(format!("invalid {which} ID for the interval")))
}

/// The first id of an interval.
pub fn start(text: &[u8]) -> Outcome<Id> {
    edge(text, 0, Id::next, "start")
}

pub fn interval(low: &[u8], high: &[u8]) -> Outcome<RangeInclusive<Id>> {
    Ok(start(low)?..=edge(high, u64::MAX, Id::previous, "end")?)
}

/// What XADD is told about the id of its entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Any,
    AtTime(u64),
    Exactly(Id),
}

impl Wanted {
    #[inline]
    pub fn parse(text: &[u8]) -> Outcome<Self> {
        if text == b"*" {
            return Ok(Self::Any);
        }
        Ok(match split(text)? {
            (ms, Some(b"*")) => Self::AtTime(ms),
            (ms, seq) => Self::Exactly(Id { ms, seq: seq.map_or(Ok(0), number)? }),
        })
    }

    /// The id for an entry that follows `last`.
    #[inline]
    pub fn after(self, last: Id, now: u64) -> Outcome<Id> {
        let least = last.next().ok_or(CommandError::other(
            "The stream has exhausted the last possible ID, unable to add more items",
        ))?;
        match self {
            Self::Any => Ok(least.max(Id { ms: now, seq: 0 })),
            Self::AtTime(ms) if ms >= least.ms => Ok(least.max(Id { ms, seq: 0 })),
            Self::Exactly(id) if id >= least => Ok(id),
            _ => Err(CommandError::other(
                "The ID specified in XADD is equal or smaller than the target stream top item",
            )),
        }
    }
}

/// Hands `ms-seq` to `take`.
#[inline]
pub fn spell<T>(id: Id, take: impl FnOnce(&[u8]) -> T) -> T {
    let (mut ms, mut seq) = (itoa::Buffer::new(), itoa::Buffer::new());
    let (ms, seq) = (ms.format(id.ms).as_bytes(), seq.format(id.seq).as_bytes());
    let mut text = [b'-'; 41];
    let len = ms.len() + 1 + seq.len();
    text[..ms.len()].copy_from_slice(ms);
    text[ms.len() + 1..len].copy_from_slice(seq);
    take(&text[..len])
}

pub fn reply(id: Id, reply: &mut Reply) {
    spell(id, |text| reply.bulk(text));
}
