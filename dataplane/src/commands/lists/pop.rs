//! Commands that take elements from the ends of lists, at once or after waiting for them.

use std::ops::Range;

use bytes::Bytes;
use heatsink_engine::collection::Kind;
use heatsink_engine::collection::list::End::{self, Left, Right};
use heatsink_engine::collection::list::List;
use heatsink_engine::{Key, Value};

use super::{at_least, push_event, reply_range};
use crate::blocking::{Wait, timeout};
use crate::commands::Arity::{self, AtLeast, Exactly};
use crate::commands::parse::{Keyword, multi_pop};
use crate::commands::{
    Call, Class, Command, CommandError, Effect, Flag, Handler, Keys, Outcome, Run, View,
};
use crate::protocol::Reply;

const fn popper(name: &'static str, arity: Arity, keys: Keys, handler: Handler) -> Command {
    Command::new(name, arity, keys, Effect::Write, Run::Data(handler))
        .on(crate::commands::Element::AfterKey)
}

const fn mover(name: &'static str, argc: usize, handler: Handler) -> Command {
    Command::new(name, Exactly(argc), Keys::Pair(1), Effect::Grow, Run::Data(handler))
}

const BLOCKS: &[Flag] = &[Flag::Parks];

pub const COMMANDS: &[Command] = &[
    popper("lpop", AtLeast(2), Keys::At(1), |view, call, reply| pop(Left, view, call, reply)),
    popper("rpop", AtLeast(2), Keys::At(1), |view, call, reply| pop(Right, view, call, reply)),
    popper("blpop", AtLeast(3), Keys::AllButLast, |view, call, reply| {
        blocking_pop(Left, view, call, reply)
    })
    .with(BLOCKS),
    popper("brpop", AtLeast(3), Keys::AllButLast, |view, call, reply| {
        blocking_pop(Right, view, call, reply)
    })
    .with(BLOCKS),
    popper("lmpop", AtLeast(4), Keys::Counted { count_at: 1, step: 1 }, lmpop),
    popper("blmpop", AtLeast(5), Keys::Counted { count_at: 2, step: 1 }, blmpop).with(BLOCKS),
    mover("rpoplpush", 3, |view, call, reply| move_now((Right, Left), view, call, reply)),
    mover("lmove", 5, |view, call, reply| move_now(ends(call)?, view, call, reply)),
    mover("brpoplpush", 4, |view, call, reply| blocking_move((Right, Left), view, call, reply))
        .with(BLOCKS),
    mover("blmove", 6, |view, call, reply| blocking_move(ends(call)?, view, call, reply))
        .with(BLOCKS),
];

fn end(text: &[u8]) -> Outcome<End> {
    match Keyword::new(text).as_str() {
        "left" => Ok(Left),
        "right" => Ok(Right),
        _ => Err(CommandError::Syntax),
    }
}

/// Where a move takes from, and where it puts.
fn ends(call: &Call<'_>) -> Outcome<(End, End)> {
    Ok((end(&call.args[3])?, end(&call.args[4])?))
}

/// Removes up to `count` elements once `show` has accepted them. Returns whether the key exists.
#[inline]
fn take(
    view: &mut View<'_>,
    key: Key<'_>,
    end: End,
    count: usize,
    show: impl FnOnce(&List, Range<usize>) -> Outcome,
) -> Outcome<bool> {
    let taken = view.edit(key, |list: &mut List, changes| {
        let range = list.outermost(end, count);
        show(list, range.clone()).map(|()| list.remove(range, changes))
    })?;
    let exists = taken.transpose()?.is_some();
    if exists && count > 0 {
        view.notify_removal(Class::List, if end == Left { "lpop" } else { "rpop" }, key);
    }
    Ok(exists)
}

/// Replies with one element, or with an array if there is a count.
#[inline]
fn reply_taken(
    list: &List,
    range: Range<usize>,
    (end, count): (End, Option<usize>),
    reply: &mut Reply,
) -> Outcome {
    if count.is_some() {
        return reply_range(list, range, end, reply);
    }
    reply.value(list.get(range.start));
    Ok(())
}

fn pop(end: End, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let count = match call.args.len() {
        2 => None,
        3 => Some(at_least(0, &call.args[2], "value is out of range, must be positive")?),
        _ => return Err(CommandError::Arity(call.name())),
    };
    let show = |list: &List, range| reply_taken(list, range, (end, count), reply);
    match (take(view, call.key(), end, count.unwrap_or(1), show)?, count) {
        (true, _) => {}
        (false, None) => reply.nil(),
        (false, Some(_)) => reply.nil_array(),
    }
    Ok(())
}

/// A pop from the first of several keys that exists.
struct FirstOf {
    keys: Range<usize>,
    end: End,
    count: Option<usize>,
}

impl FirstOf {
    /// Reads `numkeys key [key ...] LEFT|RIGHT [COUNT count]`, from argument `at` on.
    fn parse(call: &Call<'_>, at: usize) -> Outcome<Self> {
        let (keys, end, count) = multi_pop(call.args, at, end)?;
        Ok(Self { keys, end, count: Some(count) })
    }

    /// Returns whether it has found a list, and replied.
    fn pop(&self, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome<bool> {
        for key in self.keys.clone().map(|at| call.key_at(at)) {
            let show = |list: &List, range| {
                reply.array(2);
                reply.bulk(key.bytes);
                reply_taken(list, range, (self.end, self.count), reply)
            };
            if take(view, key, self.end, self.count.unwrap_or(1), show)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn pop_or_wait(
        &self,
        seconds: &[u8],
        view: &mut View<'_>,
        call: &Call<'_>,
        reply: &mut Reply,
    ) -> Outcome {
        let wait = Wait::new(Kind::List, self.keys.clone(), timeout::seconds(seconds, view.now)?);
        view.block(call, wait, reply, |view, reply| self.pop(view, call, reply))
    }
}

fn blocking_pop(end: End, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let last = call.args.len() - 1;
    FirstOf { keys: 1..last, end, count: None }.pop_or_wait(&call.args[last], view, call, reply)
}

fn lmpop(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    if !FirstOf::parse(call, 1)?.pop(view, call, reply)? {
        reply.nil_array();
    }
    Ok(())
}

fn blmpop(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    FirstOf::parse(call, 2)?.pop_or_wait(&call.args[1], view, call, reply)
}

/// Returns whether there was an element to move, and then replies with it.
fn try_move(
    (from, to): (End, End),
    view: &mut View<'_>,
    call: &Call<'_>,
    reply: &mut Reply,
) -> Outcome<bool> {
    let (source, target) = (call.key(), call.key_at(2));
    let Some(list) = view.collection::<List>(source)? else { return Ok(false) };
    let element = match list.get(list.outermost(from, 1).start) {
        Value::Plain(bytes) => Bytes::copy_from_slice(bytes),
        Value::Shared(bytes) => bytes.clone(),
    };
    let value = Value::sharing_if_large(&element);
    // The push goes first: it can fail, and a list that rotates must not vanish in between.
    view.edit_or_create(target, |list: &mut List, changes| list.push(to, value, changes))?;
    view.notify(Class::List, push_event(to), target);
    reply.value(value);
    take(view, source, from, 1, |_, _| Ok(()))
}

fn move_now(ends: (End, End), view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    if !try_move(ends, view, call, reply)? {
        reply.nil();
    }
    Ok(())
}

fn blocking_move(
    ends: (End, End),
    view: &mut View<'_>,
    call: &Call<'_>,
    reply: &mut Reply,
) -> Outcome {
    let timeout = timeout::seconds(&call.args[call.args.len() - 1], view.now)?;
    if !view.caller.may_park {
        return move_now(ends, view, call, reply);
    }
    let wait = Wait::new(Kind::List, 1..2, timeout);
    view.block(call, wait, reply, |view, reply| try_move(ends, view, call, reply))
}
