//! Commands on strings. This file has those that read or delete a whole value.

pub mod counters;
mod guard;
pub mod lcs;
pub mod ranges;
pub mod set;

use heatsink_engine::{Expiry, Key, Row, Value};

use self::guard::Guard;
use super::Arity::{AtLeast, Exactly};
use super::deadline::Lifetime;
use super::parse::{Keyword, Options};
use super::{Call, Command, CommandError, Effect, Gather, Keys, Outcome, Run, View};
use crate::protocol::{Args, Reply};

pub const COMMANDS: &[Command] = &[
    Command::new("get", Exactly(2), Keys::At(1), Effect::Read, Run::Data(get)),
    Command::new("mget", AtLeast(2), Keys::ALL, Effect::Read, Run::EachKey(mget, Gather::Array)),
    Command::new("getex", AtLeast(2), Keys::At(1), Effect::Write, Run::Data(getex)),
    Command::new("getdel", Exactly(2), Keys::At(1), Effect::Write, Run::Data(getdel)),
    Command::new("strlen", Exactly(2), Keys::At(1), Effect::Read, Run::Data(strlen)),
    Command::new("digest", Exactly(2), Keys::At(1), Effect::Read, Run::Data(digest)),
    Command::new("delifeq", Exactly(3), Keys::At(1), Effect::Write, Run::Data(delifeq)),
    Command::new("delex", AtLeast(2), Keys::At(1), Effect::Write, Run::Data(delex)),
];

/// The string in a row. Every command gets its strings here, so that this is the one place
/// to refuse a row of another type.
#[inline]
fn string_in(row: Option<&Row>) -> Outcome<Option<Value<'_>>> {
    Ok(row.map(Row::string).transpose()?)
}

impl View<'_> {
    /// The string that a key holds in the selected database.
    #[inline(always)]
    pub fn string(&mut self, key: Key<'_>) -> Outcome<Option<Value<'_>>> {
        string_in(self.get(key))
    }

    /// An absent key counts as empty.
    fn string_len(&mut self, key: Key<'_>) -> Outcome<usize> {
        Ok(self.string(key)?.map_or(0, |value| value.len()))
    }
}

fn get(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.value_or_nil(view.string(call.key())?);
    Ok(())
}

/// GET as a part of a write, whose misses nothing else announces.
fn get_before_write(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    get(view, call, reply).map(|()| view.notify_if_absent(call.key()))
}

fn mget(view: &mut View<'_>, key: Key<'_>, _: Args<'_>, reply: &mut Reply) -> i64 {
    reply.value_or_nil(view.string(key).unwrap_or(None));
    0
}

fn getex(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (mut options, mut lifetime) = (Options::new(call.args, 2), Lifetime::Unsaid);
    while let Some(keyword) = options.keyword() {
        match keyword.as_str() {
            "persist" => lifetime.choose(Lifetime::Persist)?,
            other => lifetime.read(other, &mut options)?,
        }
    }
    let expiry = lifetime.expiry(Expiry::Keep, view.now, call)?;
    get_before_write(view, call, reply)?;
    match expiry {
        Expiry::Keep => {}
        Expiry::Never => _ = view.persist(call.key()),
        Expiry::At(deadline) => view.expire(call.key(), deadline),
    }
    Ok(())
}

fn getdel(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    get_before_write(view, call, reply)?;
    view.del(call.key());
    Ok(())
}

fn strlen(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.count(view.string_len(call.key())?);
    Ok(())
}

fn digest(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    match view.string(call.key())? {
        Some(value) => reply.bulk(guard::digest(&value)),
        None => reply.nil(),
    }
    Ok(())
}

/// Deletes the key unless it holds a string that `guard` does not let through. As in Redis, a
/// faulty guard is noticed only if there is a value to try it on.
fn delete_if(
    guard: Outcome<Guard<'_>>,
    view: &mut View<'_>,
    call: &Call<'_>,
    reply: &mut Reply,
) -> Outcome {
    let doomed = match view.string(call.key())? {
        Some(value) => guard?.admits(Some(value))?,
        None => true,
    };
    reply.int((doomed && view.del(call.key())).into());
    Ok(())
}

fn delifeq(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    delete_if(Ok(Guard::equal(call.args.at(2))), view, call, reply)
}

fn delex(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    match call.args.len() {
        2 => reply.int(view.del(call.key()).into()),
        4 => {
            let guard = Guard::named(Keyword::new(&call.args[2]).as_str(), call.args.at(3));
            let unknown = CommandError::other("Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE");
            delete_if(guard.ok_or(unknown), view, call, reply)?;
        }
        _ => return Err(CommandError::Arity(call.name())),
    }
    Ok(())
}
