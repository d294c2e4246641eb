//! Commands on hashes. This file has those that know nothing of deadlines.

pub mod expiry;

use heatsink_engine::collection::hash::Hash;
use heatsink_engine::{Expiry, Value, parse_integer};
use rustc_apfloat::Float;

use super::Arity::{AtLeast, Exactly};
use super::Effect::{Grow, Read, Write};
use super::entries::{self, ReplyLimit, Values};
use super::float::{self, LongDouble};
use super::spec::on_element as command;
use super::{Call, Class, Command, CommandError, MAX_REPLY_BYTES, Outcome, View, parse};
use crate::protocol::Reply;

pub const COMMANDS: &[Command] = &[
    command("hset", AtLeast(4), Grow, |view, call, reply| {
        set_all(view, call).map(|added| reply.count(added))
    }),
    command("hmset", AtLeast(4), Grow, |view, call, reply| set_all(view, call).map(|_| reply.ok())),
    command("hsetnx", Exactly(4), Grow, hsetnx),
    command("hincrby", Exactly(4), Grow, hincrby),
    command("hincrbyfloat", Exactly(4), Grow, hincrbyfloat),
    command("hdel", AtLeast(3), Write, hdel),
    command("hget", Exactly(3), Read, |view, call, reply| {
        value(view, call).map(|value| reply.value_or_nil(value))
    }),
    command("hexists", Exactly(3), Read, |view, call, reply| {
        value(view, call).map(|value| reply.int(value.is_some().into()))
    }),
    command("hstrlen", Exactly(3), Read, |view, call, reply| {
        value(view, call).map(|value| reply.count(value.map_or(0, |value| value.len())))
    }),
    command("hmget", AtLeast(3), Read, |view, call, reply| {
        reply_values(view.collection(call.key())?, call, 2, reply)
    }),
    command("hlen", Exactly(2), Read, hlen),
    command("hkeys", Exactly(2), Read, |view, call, reply| list(Part::Names, view, call, reply)),
    command("hvals", Exactly(2), Read, |view, call, reply| list(Part::Values, view, call, reply)),
    command("hgetall", Exactly(2), Read, |view, call, reply| list(Part::Both, view, call, reply)),
    command("hscan", AtLeast(3), Read, |view, call, reply| {
        entries::scan(Hash::entries, values("novalues"), view, call, reply)
    }),
    command("hrandfield", AtLeast(2), Read, |view, call, reply| {
        entries::random(Hash::entries, values("withvalues"), view, call, reply)
    }),
];

/// So few values cannot pass the limit of a reply, since large ones are shared.
const SURELY_FEW_VALUES: usize = 1 << 16;

fn values(keyword: &'static str) -> Option<Values> {
    Some(Values { keyword, show: |value, reply| reply.value(value) })
}

/// The arguments from `first` on, as names with their values.
#[inline]
fn pairs<'a>(call: &Call<'a>, first: usize) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
    let args = call.args;
    (0..(args.len() - first) / 2).map(move |n| (args.at(first + 2 * n), args.at(first + 2 * n + 1)))
}

/// Returns how many of the fields are new.
#[inline]
fn set_all(view: &mut View<'_>, call: &Call<'_>) -> Outcome<usize> {
    if !call.args.len().is_multiple_of(2) {
        return Err(CommandError::Arity(call.name()));
    }
    let added = view.edit_or_create(call.key(), |hash: &mut Hash, changes| {
        pairs(call, 2).filter(|(name, value)| hash.set(name, value, Expiry::Never, changes)).count()
    })?;
    view.notify(Class::Hash, "hset", call.key());
    Ok(added)
}

fn hsetnx(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let unless_set = |old: Option<&[u8]>| old.map_or(Ok(call.args.at(3)), |_| Err(()));
    let added = view.edit_or_create(call.key(), |hash: &mut Hash, changes| {
        hash.rewrite(&call.args[2], Expiry::Never, changes, unless_set).is_ok()
    })?;
    if added {
        view.notify(Class::Hash, "hset", call.key());
    }
    reply.int(added.into());
    Ok(())
}

/// Gives the call's field the number that `next` makes of it.
#[inline]
fn increment<'v>(
    view: &mut View<'_>,
    call: &Call<'_>,
    next: impl FnOnce(Option<&[u8]>) -> Outcome<&'v [u8]>,
) -> Outcome {
    view.edit_or_create(call.key(), |hash: &mut Hash, changes| {
        hash.rewrite(&call.args[2], Expiry::Keep, changes, next)
    })??;
    view.notify(Class::Hash, call.name(), call.key());
    Ok(())
}

fn hincrby(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (amount, digits) = (parse::int(&call.args[3])?, &mut itoa::Buffer::new());
    increment(view, call, move |old| {
        let old = old.map_or(Some(0), parse_integer);
        let old = old.ok_or_else(|| CommandError::other("hash value is not an integer"))?;
        let sum = old.checked_add(amount);
        let sum =
            sum.ok_or_else(|| CommandError::other("increment or decrement would overflow"))?;
        reply.int(sum);
        Ok(digits.format(sum).as_bytes())
    })
}

fn hincrbyfloat(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let amount = float::parse(&call.args[3]);
    let amount = amount.ok_or(CommandError::other("value is not a valid float"))?;
    if !amount.is_finite() {
        return Err(CommandError::other("value is NaN or Infinity"));
    }
    let text = &mut String::new();
    increment(view, call, move |old| {
        let old = old.map_or(Some(LongDouble::ZERO), float::parse);
        let sum = (old.ok_or(CommandError::other("hash value is not a float"))? + amount).value;
        if !sum.is_finite() {
            return Err(CommandError::other("increment would produce NaN or Infinity"));
        }
        let text = text;
        *text = float::format(sum);
        reply.bulk(&*text);
        Ok(text.as_bytes())
    })
}

fn hdel(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let removed = view.edit(call.key(), |hash: &mut Hash, changes| {
        call.args.from(2).filter(|name| hash.remove(name, changes)).count()
    })?;
    if let Some(1..) = removed {
        view.notify_removal(Class::Hash, "hdel", call.key());
    }
    reply.count(removed.unwrap_or(0));
    Ok(())
}

/// The value of the call's one field.
#[inline]
fn value<'v>(view: &'v mut View<'_>, call: &Call<'_>) -> Outcome<Option<Value<'v>>> {
    Ok(value_in(view.collection(call.key())?, &call.args[2]))
}

#[inline]
fn value_in<'v>(hash: Option<&'v Hash>, name: &[u8]) -> Option<Value<'v>> {
    hash?.get(name).map(|field| field.value)
}

/// Begins the array of the values that are named from argument `first` on, unless they are too
/// large. It finds that out beforehand, for the commands that change fields as they reply.
fn begin_values(hash: Option<&Hash>, call: &Call<'_>, first: usize, reply: &mut Reply) -> Outcome {
    let names = call.args.from(first);
    let copied = |name| match value_in(hash, name) {
        Some(Value::Plain(bytes)) => bytes.len(),
        _ => 0,
    };
    reply.array(names.len());
    if names.len() > SURELY_FEW_VALUES && names.map(copied).sum::<usize>() > MAX_REPLY_BYTES {
        return Err(ReplyLimit::error());
    }
    Ok(())
}

fn reply_values(hash: Option<&Hash>, call: &Call<'_>, first: usize, reply: &mut Reply) -> Outcome {
    begin_values(hash, call, first, reply)?;
    call.args.from(first).for_each(|name| reply.value_or_nil(value_in(hash, name)));
    Ok(())
}

fn hlen(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.count(view.collection::<Hash>(call.key())?.map_or(0, |hash| hash.entries().len()));
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Names,
    Values,
    Both,
}

fn list(part: Part, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (empty, limit) = (Hash::default(), ReplyLimit::of(reply));
    let entries = view.collection(call.key())?.unwrap_or(&empty).entries();
    match part {
        Part::Both => reply.map(entries.len()),
        Part::Names | Part::Values => reply.array(entries.len()),
    }
    entries.each(|name, value| {
        if part != Part::Values {
            reply.bulk(name);
        }
        if part != Part::Names {
            reply.value(value);
        }
        limit.allows(reply)
    });
    limit.check(reply)
}
