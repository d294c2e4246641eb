//! Strings as rows of bits. Bit 0 is the highest bit of the first byte.

pub mod fields;

use std::ops::Range;

use bytes::Bytes;
use heatsink_engine::{Expiry, Row, Value, parse_integer};

use super::Arity::{AtLeast, Exactly};
use super::Effect::{Grow, Read};
use super::parse::{self, Keyword};
use super::strings::ranges;
use super::{Call, Class, Command, CommandError, Keys, Outcome, Run, View};
use crate::protocol::{MAX_VALUE_BYTES, Reply};

pub const COMMANDS: &[Command] = &[
    Command::new("getbit", Exactly(3), Keys::At(1), Read, Run::Data(getbit)),
    Command::new("setbit", Exactly(4), Keys::At(1), Grow, Run::Data(setbit)),
    Command::new("bitcount", AtLeast(2), Keys::At(1), Read, Run::Data(bitcount)),
    Command::new("bitpos", AtLeast(3), Keys::At(1), Read, Run::Data(bitpos)),
    Command::new("bitop", AtLeast(4), Keys::Rest { first: 2, step: 1 }, Grow, Run::Data(bitop)),
];

/// An offset from which `width` bits are within the longest string.
fn offset(number: Option<i64>, width: usize) -> Outcome<usize> {
    let offset = number.and_then(|number| usize::try_from(number).ok());
    let offset = offset.filter(|offset| offset + width <= MAX_VALUE_BYTES * 8);
    offset.ok_or_else(|| CommandError::other("bit offset is not an integer or out of range"))
}

fn mask(offset: usize) -> u8 {
    0x80 >> (offset % 8)
}

/// The byte that has the bit at `offset`, if the call's string is that long.
fn byte_at(offset: usize, view: &mut View<'_>, call: &Call<'_>) -> Outcome<Option<u8>> {
    Ok(view.string(call.key())?.and_then(|value| value.get(offset / 8).copied()))
}

fn getbit(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let offset = offset(parse_integer(&call.args[2]), 1)?;
    reply.int((byte_at(offset, view, call)?.unwrap_or(0) & mask(offset) != 0).into());
    Ok(())
}

fn setbit(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let offset = offset(parse_integer(&call.args[2]), 1)?;
    let bit = match &call.args[3] {
        b"0" => 0,
        b"1" => mask(offset),
        _ => return Err(CommandError::other("bit is not an integer or out of range")),
    };
    let (db, key, old) = (view.db, call.key(), byte_at(offset, view, call)?);
    let new = old.unwrap_or(0) & !mask(offset) | bit;
    if old != Some(new) {
        view.check_room(db, offset / 8)?;
        view.shard(key).splice(db, key, offset / 8, &[new]);
        view.notify(Class::String, "setbit", key);
    }
    reply.int((old.unwrap_or(0) & mask(offset) != 0).into());
    Ok(())
}

/// `[start [end [BYTE | BIT]]]`
struct Span {
    first: i64,
    last: Option<i64>,
    unit_bits: usize,
}

impl Span {
    fn parse(call: &Call<'_>, at: usize) -> Outcome<Self> {
        if call.args.len() > at + 3 {
            return Err(CommandError::Syntax);
        }
        let first = call.args.get(at).map_or(Ok(0), parse::int)?;
        let unit_bits = match Keyword::new(call.args.get(at + 2).unwrap_or(b"byte")).as_str() {
            "byte" => 8,
            "bit" => 1,
            _ => return Err(CommandError::Syntax),
        };
        Ok(Self { first, last: call.args.get(at + 1).map(parse::int).transpose()?, unit_bits })
    }

    /// The bits that it covers in a string of `len` bytes.
    fn bits(&self, len: usize, clamp: fn(i64, i64, usize) -> Range<usize>) -> Range<usize> {
        let units = clamp(self.first, self.last.unwrap_or(i64::MAX), len * 8 / self.unit_bits);
        units.start * self.unit_bits..units.end * self.unit_bits
    }
}

/// Splits a range of bits into the ones before its whole words, those words, and the ones after.
fn split(bytes: &[u8], bits: Range<usize>) -> (Range<usize>, &[[u8; 8]], Range<usize>) {
    let start = bits.start.next_multiple_of(8).min(bits.end);
    let (words, _) = bytes[start / 8..bits.end / 8].as_chunks();
    (bits.start..start, words, start + words.len() * 64..bits.end)
}

fn is_set(bytes: &[u8], offset: usize) -> bool {
    bytes[offset / 8] & mask(offset) != 0
}

fn bitcount(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let span = Span::parse(call, 2)?;
    let bytes = &*view.string(call.key())?.unwrap_or(Value::Plain(&[]));
    let (before, words, after) = split(bytes, span.bits(bytes.len(), ranges::clamp));
    let in_words = words.iter().map(|&word| u64::from_ne_bytes(word).count_ones() as usize);
    reply.count(
        in_words.sum::<usize>() + before.chain(after).filter(|&at| is_set(bytes, at)).count(),
    );
    Ok(())
}

fn find(wanted: bool, bytes: &[u8], bits: Range<usize>) -> Option<usize> {
    let (before, words, _) = split(bytes, bits.clone());
    let barren = if wanted { [0; 8] } else { [u8::MAX; 8] };
    let is_it = |&at: &usize| is_set(bytes, at) == wanted;
    before.clone().find(is_it).or_else(|| {
        let skipped = words.iter().take_while(|&&word| word == barren).count();
        (before.end + skipped * 64..bits.end).find(is_it)
    })
}

fn bitpos(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let wanted = match parse::int(&call.args[2])? {
        bit @ 0..=1 => bit == 1,
        _ => return Err(CommandError::other("The bit argument must be 1 or 0.")),
    };
    let span = Span::parse(call, 3)?;
    let found = match view.string(call.key())? {
        None => (!wanted).then_some(0),
        Some(bytes) => {
            let bits = span.bits(bytes.len(), ranges::clamp_each);
            // Without an end, the string counts as followed by zeros.
            let beyond = (!wanted && span.last.is_none() && !bits.is_empty()).then_some(bits.end);
            find(wanted, &bytes, bits).or(beyond)
        }
    };
    reply.int(found.map_or(-1, |at| at as i64));
    Ok(())
}

/// Changes each byte of `result` by the one in its place in `source`, or else by zero.
fn combine(result: &mut [u8], source: &[u8], operation: impl Fn(u8, u8) -> u8) {
    let (shared, rest) = result.split_at_mut(source.len());
    shared.iter_mut().zip(source).for_each(|(byte, &other)| *byte = operation(*byte, other));
    rest.iter_mut().for_each(|byte| *byte = operation(*byte, 0));
}

fn bitop(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    type Step = fn(&mut [u8], &[u8]);
    let (start, step): (u8, Step) = match Keyword::new(&call.args[1]).as_str() {
        "and" => (u8::MAX, |result, source| combine(result, source, |a, b| a & b)),
        "or" => (0, |result, source| combine(result, source, |a, b| a | b)),
        "xor" => (0, |result, source| combine(result, source, |a, b| a ^ b)),
        "not" if call.args.len() == 4 => (0, |result, source| combine(result, source, |_, b| !b)),
        "not" => {
            return Err(CommandError::other("BITOP NOT must be called with a single source key."));
        }
        _ => return Err(CommandError::Syntax),
    };
    let rows = view.rows((3..call.args.len()).map(|at| call.key_at(at)));
    let sources = rows.into_iter().map(|row| row.map_or(Ok(Value::Plain(&[])), Row::string));
    let sources: Vec<_> = sources.collect::<Result<_, _>>()?;
    let mut result = vec![start; sources.iter().map(|source| source.len()).max().unwrap_or(0)];
    sources.iter().for_each(|source| step(&mut result, source));

    view.notify_absent_sources(call, 3);
    reply.count(result.len());
    if !result.is_empty() {
        view.put(call.key(), Value::Shared(&Bytes::from(result)), Expiry::Never);
        view.notify(Class::String, "set", call.key());
    } else if view.delete(call.key()) {
        view.notify(Class::Generic, "del", call.key());
    }
    Ok(())
}
