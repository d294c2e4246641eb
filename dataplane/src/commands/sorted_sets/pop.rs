//! Commands that take the lowest or highest members, at once or after waiting for them.

use std::ops::Range;

use heatsink_engine::Key;
use heatsink_engine::collection::Kind;
use heatsink_engine::collection::sorted_set::Order::{self, Falling, Rising};

use super::{Shape, command, ranks_at, remove_ranks};
use crate::blocking::{Wait, timeout};
use crate::commands::Arity::AtLeast;
use crate::commands::Effect::Write;
use crate::commands::parse::{self, Keyword};
use crate::commands::{Call, Command, CommandError, Flag, Handler, Keys, Outcome, Run, View};
use crate::protocol::Reply;

const fn blocker(name: &'static str, least: usize, keys: Keys, handler: Handler) -> Command {
    Command::new(name, AtLeast(least), keys, Write, Run::Data(handler)).with(&[Flag::Parks])
}

const fn counted(count_at: usize) -> Keys {
    Keys::Counted { count_at, step: 1 }
}

pub const COMMANDS: &[Command] = &[
    command("zpopmin", AtLeast(2), Write, |view, call, reply| pop(Rising, view, call, reply)),
    command("zpopmax", AtLeast(2), Write, |view, call, reply| pop(Falling, view, call, reply)),
    Command::new("zmpop", AtLeast(4), counted(1), Write, Run::Data(zmpop)),
    blocker("bzpopmin", 3, Keys::AllButLast, |view, call, reply| {
        blocking_pop(Rising, view, call, reply)
    }),
    blocker("bzpopmax", 3, Keys::AllButLast, |view, call, reply| {
        blocking_pop(Falling, view, call, reply)
    }),
    blocker("bzmpop", 5, counted(2), bzmpop),
];

/// What to take, and how to show it.
#[derive(Clone, Copy)]
struct Pop {
    order: Order,
    count: usize,
    shape: Shape,
}

impl Pop {
    /// Returns whether the key exists. If so, `begin` is told how many members follow.
    fn from(
        self,
        key: Key<'_>,
        view: &mut View<'_>,
        reply: &mut Reply,
        begin: &dyn Fn(usize, &mut Reply),
    ) -> Outcome<bool> {
        let event = if self.order == Rising { "zpopmin" } else { "zpopmax" };
        let removed = remove_ranks(view, key, event, |set| {
            let ranks = ranks_at(0..self.count, 0..set.len(), self.order);
            begin(ranks.len(), reply);
            self.shape.write_ranks(set, ranks.clone(), self.order, reply).map(|()| ranks)
        })?;
        Ok(removed.is_some())
    }

    /// Pops from the first of these arguments that exists, and returns whether one does.
    fn first_of(
        self,
        keys: Range<usize>,
        view: &mut View<'_>,
        call: &Call<'_>,
        reply: &mut Reply,
    ) -> Outcome<bool> {
        for key in keys.map(|at| call.key_at(at)) {
            let begin = |len, reply: &mut Reply| {
                reply.array(if self.shape == Shape::Flat { 3 } else { 2 });
                reply.bulk(key.bytes);
                if self.shape == Shape::Pairs {
                    reply.array(len);
                }
            };
            if self.from(key, view, reply, &begin)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn or_wait(
        self,
        keys: Range<usize>,
        seconds: &[u8],
        view: &mut View<'_>,
        call: &Call<'_>,
        reply: &mut Reply,
    ) -> Outcome {
        let wait = Wait::new(Kind::SortedSet, keys.clone(), timeout::seconds(seconds, view.now)?);
        view.block(call, wait, reply, |view, reply| self.first_of(keys, view, call, reply))
    }

    /// Reads `numkeys key [key ...] MIN|MAX [COUNT count]`, from argument `at` on.
    fn parse(call: &Call<'_>, at: usize) -> Outcome<(Self, Range<usize>)> {
        let order = |text: &[u8]| match Keyword::new(text).as_str() {
            "min" => Ok(Rising),
            "max" => Ok(Falling),
            _ => Err(CommandError::Syntax),
        };
        let (keys, order, count) = parse::multi_pop(call.args, at, order)?;
        Ok((Self { order, count, shape: Shape::Pairs }, keys))
    }
}

fn pop(order: Order, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (count, shape) = match call.args.len() {
        2 => (1, Shape::Flat),
        3 => {
            let message = "value is out of range, must be positive";
            (parse::at_least(0, &call.args[2], message)?, Shape::of(true, reply))
        }
        _ => return Err(CommandError::Syntax),
    };
    let begin = |len, reply: &mut Reply| shape.begin(len, reply);
    if !(Pop { order, count, shape }).from(call.key(), view, reply, &begin)? {
        reply.array(0);
    }
    Ok(())
}

fn blocking_pop(order: Order, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (pop, last) = (Pop { order, count: 1, shape: Shape::Flat }, call.args.len() - 1);
    pop.or_wait(1..last, &call.args[last], view, call, reply)
}

fn zmpop(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (pop, keys) = Pop::parse(call, 1)?;
    if !pop.first_of(keys, view, call, reply)? {
        reply.nil_array();
    }
    Ok(())
}

fn bzmpop(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (pop, keys) = Pop::parse(call, 2)?;
    pop.or_wait(keys, &call.args[1], view, call, reply)
}
