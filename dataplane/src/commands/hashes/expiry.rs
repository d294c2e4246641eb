//! The commands that take `FIELDS numfields field...`, most of them for the fields' deadlines.

use heatsink_engine::collection::Changes;
use heatsink_engine::collection::hash::Hash;
use heatsink_engine::{Expiry, Millis};

use super::{begin_values, command, pairs, reply_values, value_in};
use crate::commands::Arity::AtLeast;
use crate::commands::Effect::{Grow, Read, Write};
use crate::commands::deadline::Lifetime;
use crate::commands::deadline::Scale::{self, Seconds, UnixMillis, UnixSeconds};
use crate::commands::expiry::Conditions;
use crate::commands::parse::{self, Options};
use crate::commands::{Call, Class, Command, CommandError, Handler, Outcome, View};
use crate::protocol::Reply;

const fn setter(name: &'static str, handler: Handler) -> Command {
    command(name, AtLeast(6), Write, handler)
}

const fn getter(name: &'static str, handler: Handler) -> Command {
    command(name, AtLeast(5), Read, handler)
}

pub const COMMANDS: &[Command] = &[
    setter("hexpire", |view, call, reply| expire(Seconds, view, call, reply)),
    setter("hpexpire", |view, call, reply| expire(Scale::Millis, view, call, reply)),
    setter("hexpireat", |view, call, reply| expire(UnixSeconds, view, call, reply)),
    setter("hpexpireat", |view, call, reply| expire(UnixMillis, view, call, reply)),
    getter("httl", |view, call, reply| ttl(Seconds, view, call, reply)),
    getter("hpttl", |view, call, reply| ttl(Scale::Millis, view, call, reply)),
    getter("hexpiretime", |view, call, reply| ttl(UnixSeconds, view, call, reply)),
    getter("hpexpiretime", |view, call, reply| ttl(UnixMillis, view, call, reply)),
    command("hpersist", AtLeast(5), Write, hpersist),
    command("hgetdel", AtLeast(5), Write, hgetdel),
    command("hgetex", AtLeast(5), Write, hgetex),
    command("hsetex", AtLeast(6), Grow, hsetex),
];

/// Where the fields start in a command without options. Valkey does not look at its `FIELDS`.
const FIRST_FIELD: usize = 4;

/// What a reply says of one field.
const NO_FIELD: i64 = -2;
const NO_DEADLINE: i64 = -1;
const REFUSED: i64 = 0;
const CHANGED: i64 = 1;
const DELETED: i64 = 2;

fn miscounted() -> CommandError {
    CommandError::other(
        "numfields should be greater than 0 and match the provided number of fields",
    )
}

/// Whether the number before argument `first` counts the fields, of `step` arguments each.
fn is_counted(call: &Call<'_>, first: usize, step: i64) -> Outcome<bool> {
    let count = parse::int(&call.args[first - 1])?;
    Ok(count > 0 && count.checked_mul(step) == Some((call.args.len() - first) as i64))
}

fn check_count(call: &Call<'_>, first: usize, step: i64) -> Outcome {
    is_counted(call, first, step)?.then_some(()).ok_or_else(miscounted)
}

/// The options from argument `from` up to `FIELDS`, and the argument at which the fields start.
fn split<'a>(call: &Call<'a>, from: usize) -> Outcome<(Options<'a>, usize)> {
    let is_keyword = |&at: &usize| call.args[at].eq_ignore_ascii_case(b"fields");
    let at = (from..call.args.len() - 1).find(is_keyword).ok_or_else(miscounted)?;
    Ok((Options::new(call.args.slice(0, at), from), at + 2))
}

/// Unlike a key's, a field's time may be zero but not negative.
fn expiry(lifetime: Lifetime<'_>, unsaid: Expiry, now: Millis, call: &Call<'_>) -> Outcome<Expiry> {
    match lifetime {
        Lifetime::Until(scale, text) => scale.not_negative(text, now, call).map(Expiry::At),
        other => other.expiry(unsaid, now, call),
    }
}

/// Calls `each` for the names from argument `first` on, with an empty hash if there is none, and
/// announces `event` if any call says that it changed its field.
fn edit_each(
    event: &str,
    first: usize,
    view: &mut View<'_>,
    call: &Call<'_>,
    mut each: impl FnMut(&mut Hash, &[u8], &mut Changes<'_>) -> bool,
) -> Outcome {
    let changed = view.edit_or_create(call.key(), |hash: &mut Hash, changes| {
        call.args.from(first).filter(|name| each(hash, name, changes)).count()
    })?;
    if changed > 0 {
        view.notify_removal(Class::Hash, event, call.key());
    }
    Ok(())
}

fn expire(scale: Scale, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (options, first) = split(call, 3)?;
    let conditions = Conditions::parse(options)?;
    check_count(call, first, 1)?;
    let deadline = scale.not_negative(&call.args[2], view.now, call)?;
    let is_past = deadline <= view.now;
    reply.array(call.args.len() - first);
    let event = if is_past { "hexpired" } else { "hexpire" };
    edit_each(event, first, view, call, |hash, name, changes| {
        let answer = match hash.get(name) {
            None => NO_FIELD,
            Some(field) if !conditions.allow(field.deadline, deadline) => REFUSED,
            Some(_) if is_past => DELETED,
            Some(_) => CHANGED,
        };
        reply.int(answer);
        match answer {
            DELETED => hash.remove(name, changes),
            CHANGED => hash.set_deadline(name, Some(deadline), changes),
            _ => false,
        }
    })
}

fn ttl(scale: Scale, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    if !is_counted(call, FIRST_FIELD, 1)? {
        return Err(CommandError::Syntax);
    }
    let (now, hash) = (view.now, view.collection::<Hash>(call.key())?);
    reply.array(call.args.len() - FIRST_FIELD);
    for name in call.args.from(FIRST_FIELD) {
        reply.int(hash.and_then(|hash| hash.get(name)).map_or(NO_FIELD, |field| {
            field.deadline.map_or(NO_DEADLINE, |deadline| scale.show(deadline, now))
        }));
    }
    Ok(())
}

fn persist(hash: &mut Hash, name: &[u8], changes: &mut Changes<'_>) -> i64 {
    match hash.get(name).map(|field| field.deadline) {
        None => NO_FIELD,
        Some(None) => NO_DEADLINE,
        Some(Some(_)) => {
            hash.set_deadline(name, None, changes);
            CHANGED
        }
    }
}

fn hpersist(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    check_count(call, FIRST_FIELD, 1)?;
    reply.array(call.args.len() - FIRST_FIELD);
    edit_each("hpersist", FIRST_FIELD, view, call, |hash, name, changes| {
        let answer = persist(hash, name, changes);
        reply.int(answer);
        answer == CHANGED
    })
}

/// Replies with the values of fields, and removes them.
fn take(
    event: &str,
    first: usize,
    view: &mut View<'_>,
    call: &Call<'_>,
    reply: &mut Reply,
) -> Outcome {
    begin_values(view.collection(call.key())?, call, first, reply)?;
    edit_each(event, first, view, call, |hash, name, changes| {
        reply.value_or_nil(value_in(Some(hash), name));
        hash.remove(name, changes)
    })
}

fn hgetdel(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    check_count(call, FIRST_FIELD, 1)?;
    take("hdel", FIRST_FIELD, view, call, reply)
}

fn hgetex(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let ((mut options, first), mut lifetime) = (split(call, 2)?, Lifetime::Unsaid);
    while let Some(keyword) = options.keyword() {
        match keyword.as_str() {
            "persist" => lifetime.choose(Lifetime::Persist)?,
            other => lifetime.read(other, &mut options)?,
        }
    }
    check_count(call, first, 1)?;
    if view.get(call.key()).is_none() {
        view.notify_if_absent(call.key());
    }
    let (now, hash) = (view.now, view.collection(call.key())?);
    let expiry = expiry(lifetime, Expiry::Keep, now, call)?;
    if matches!(expiry, Expiry::At(deadline) if deadline <= now) {
        return take("hexpired", first, view, call, reply);
    }
    reply_values(hash, call, first, reply)?;
    match expiry {
        Expiry::Keep => Ok(()),
        Expiry::Never => edit_each("hpersist", first, view, call, |hash, name, changes| {
            persist(hash, name, changes) == CHANGED
        }),
        Expiry::At(deadline) => edit_each("hexpire", first, view, call, |hash, name, changes| {
            hash.set_deadline(name, Some(deadline), changes)
        }),
    }
}

/// Takes note that something must, or must not, exist. It cannot be asked to do both.
fn require(wanted: &mut Option<bool>, exists: bool) -> Outcome {
    if wanted.replace(exists) == Some(!exists) { Err(CommandError::Syntax) } else { Ok(()) }
}

fn hsetex(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (mut options, first) = split(call, 2)?;
    let (mut lifetime, mut key_exists, mut fields_exist) = (Lifetime::Unsaid, None, None);
    while let Some(keyword) = options.keyword() {
        match keyword.as_str() {
            word @ ("nx" | "xx") => require(&mut key_exists, word == "xx")?,
            word @ ("fnx" | "fxx") => require(&mut fields_exist, word == "fxx")?,
            "keepttl" => lifetime.choose(Lifetime::Keep)?,
            other => lifetime.read(other, &mut options)?,
        }
    }
    check_count(call, first, 2)?;
    let (key, now) = (call.key(), view.now);
    let hash = view.collection::<Hash>(key)?;
    if key_exists == Some(hash.is_none()) {
        reply.int(0);
        return Ok(());
    }
    let expiry = expiry(lifetime, Expiry::Never, now, call)?;
    let is_as_wanted =
        |wanted| pairs(call, first).all(|it| value_in(hash, it.0).is_some() == wanted);
    if !fields_exist.is_none_or(is_as_wanted) {
        reply.int(0);
        return Ok(());
    }
    let is_past = matches!(expiry, Expiry::At(deadline) if deadline <= now);
    view.edit_or_create(key, |hash: &mut Hash, changes| {
        for (name, value) in pairs(call, first) {
            match is_past {
                true => hash.remove(name, changes),
                false => hash.set(name, value, expiry, changes),
            };
        }
    })?;
    view.notify(Class::Hash, "hset", key);
    if let Expiry::At(_) = expiry {
        view.notify(Class::Hash, "hexpire", key);
    }
    if is_past {
        view.notify_removal(Class::Hash, "hexpired", key);
    }
    reply.int(1);
    Ok(())
}
