//! Parts of a string: GETRANGE, SETRANGE and APPEND.

use std::ops::Range;

use heatsink_engine::Value;

use crate::commands::Arity::Exactly;
use crate::commands::{
    Call, Class, Command, CommandError, Effect, Keys, Outcome, Run, View, parse,
};
use crate::protocol::{MAX_VALUE_BYTES, Reply};

pub const COMMANDS: &[Command] = &[
    Command::new("getrange", Exactly(4), Keys::At(1), Effect::Read, Run::Data(getrange)),
    Command::new("substr", Exactly(4), Keys::At(1), Effect::Read, Run::Data(getrange)),
    Command::new("setrange", Exactly(4), Keys::At(1), Effect::Grow, Run::Data(setrange)),
    Command::new("append", Exactly(3), Keys::At(1), Effect::Grow, Run::Data(append)),
];

/// Like [`clamp_each`], but empty if both offsets count from the end and are in the wrong order.
pub fn clamp(first: i64, last: i64, len: usize) -> Range<usize> {
    if first < 0 && last < first { 0..0 } else { clamp_each(first, last, len) }
}

/// The places from `first` to `last` of `len`. Negative offsets count from the end, and as in
/// Redis, one that falls before the start means the first place.
pub fn clamp_each(first: i64, last: i64, len: usize) -> Range<usize> {
    let place = |offset: i64| (if offset < 0 { offset + len as i64 } else { offset }).max(0);
    let end = (place(last) as usize + 1).min(len);
    (place(first) as usize).min(end)..end
}

fn getrange(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (first, last) = (parse::int(&call.args[2])?, parse::int(&call.args[3])?);
    let value = view.string(call.key())?.unwrap_or(Value::Plain(&[]));
    let range = clamp(first, last, value.len());
    match value {
        Value::Plain(bytes) => reply.bulk(&bytes[range]),
        Value::Shared(bytes) => reply.value(Value::sharing_if_large(&bytes.slice(range))),
    }
    Ok(())
}

/// Writes `bytes` at `offset` of the call's key, and returns where they end.
fn splice(view: &mut View<'_>, call: &Call<'_>, offset: usize, bytes: &[u8]) -> Outcome<usize> {
    let (db, end) = (view.db, offset + bytes.len());
    if end > MAX_VALUE_BYTES {
        let message = "string exceeds maximum allowed size (proto-max-bulk-len)";
        return Err(CommandError::other(message));
    }
    view.check_room(db, end)?;
    view.shard(call.key()).splice(db, call.key(), offset, bytes);
    view.notify(Class::String, call.name(), call.key());
    Ok(end)
}

fn setrange(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let offset = usize::try_from(parse::int(&call.args[2])?);
    let offset = offset.or(Err(CommandError::other("offset is out of range")))?;
    let len = view.string_len(call.key())?;
    reply.count(match call.args.at(3) {
        [] => len,
        bytes => splice(view, call, offset, bytes)?.max(len),
    });
    Ok(())
}

fn append(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let len = view.string_len(call.key())?;
    reply.count(splice(view, call, len, &call.args[2])?);
    Ok(())
}
