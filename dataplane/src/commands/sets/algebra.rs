//! Intersections, unions and differences of sets.

use std::cmp::Reverse;
use std::ops::Range;
use std::ptr;

use heatsink_engine::collection::Changes;
use heatsink_engine::collection::set::Set;

use super::reply_members;
use crate::commands::Arity::AtLeast;
use crate::commands::entries::ReplyLimit;
use crate::commands::parse::{self, Options};
use crate::commands::{
    Call, Class, Command, CommandError, Effect, Handler, Keys, Outcome, Run, View,
};
use crate::protocol::Reply;

const fn reader(name: &'static str, handler: Handler) -> Command {
    Command::new(name, AtLeast(2), Keys::ALL, Effect::Read, Run::Data(handler))
}

const fn storer(name: &'static str, handler: Handler) -> Command {
    Command::new(name, AtLeast(3), Keys::ALL, Effect::Grow, Run::Data(handler))
}

pub const COMMANDS: &[Command] = &[
    reader("sinter", sinter),
    reader("sunion", |view, call, reply| show(union, view, call, reply)),
    reader("sdiff", |view, call, reply| show(difference, view, call, reply)),
    storer("sinterstore", |view, call, reply| store(intersection, view, call, reply)),
    storer("sunionstore", |view, call, reply| store(union, view, call, reply)),
    storer("sdiffstore", |view, call, reply| store(difference, view, call, reply)),
    Command::new(
        "sintercard",
        AtLeast(3),
        Keys::Counted { count_at: 1, step: 1 },
        Effect::Read,
        Run::Data(sintercard),
    ),
];

/// The set of each key, unless the key is absent. There is at least one key.
type Operands<'a> = Vec<Option<&'a Set>>;
type Operation = fn(Operands<'_>) -> Set;

fn operands<'v>(
    at: Range<usize>,
    view: &'v mut View<'_>,
    call: &Call<'_>,
) -> Outcome<Operands<'v>> {
    let rows = view.rows(at.map(|at| call.key_at(at)));
    rows.into_iter().map(|row| Ok(row.map(|row| row.collection()).transpose()?)).collect()
}

/// The sets that exist, the smallest first, and each once however often it was named.
fn distinct<'a>(operands: &[Option<&'a Set>]) -> Vec<&'a Set> {
    let mut sets: Vec<_> = operands.iter().flatten().copied().collect();
    sets.sort_by_key(|&set| (set.entries().len(), ptr::from_ref(set)));
    sets.dedup_by_key(|set| ptr::from_ref(*set));
    sets
}

/// Visits the members that all sets have, while `visit` returns true.
fn each_common(operands: &[Option<&Set>], visit: &mut dyn FnMut(&[u8]) -> bool) {
    if let (true, [smallest, others @ ..]) =
        (operands.iter().all(Option::is_some), &distinct(operands)[..])
    {
        let is_common = |member: &[u8]| others.iter().all(|set| set.contains(member));
        smallest.entries().each(|member, _| !is_common(member) || visit(member));
    }
}

/// Adds to a set that no key holds yet, and goes on with the walk that found the member.
fn add(result: &mut Set, member: &[u8]) -> bool {
    result.insert(member, &mut Changes::default());
    true
}

fn intersection(operands: Operands<'_>) -> Set {
    let mut result = Set::default();
    each_common(&operands, &mut |member| add(&mut result, member));
    result
}

fn union(operands: Operands<'_>) -> Set {
    let mut sets = distinct(&operands);
    let mut result = sets.pop().cloned().unwrap_or_default();
    for set in sets {
        set.entries().each(|member, _| add(&mut result, member));
    }
    result
}

fn difference(operands: Operands<'_>) -> Set {
    let mut result = Set::default();
    let Some(first) = operands[0].map(Set::entries) else { return result };
    // Each other set costs the lesser of its own size and the first one's.
    let (mut larger, smaller): (Vec<_>, Vec<_>) =
        distinct(&operands[1..]).into_iter().partition(|set| set.entries().len() >= first.len());
    larger.sort_by_key(|set| Reverse(set.entries().len()));
    let few = union(smaller.into_iter().map(Some).collect());
    larger.push(&few);
    first.each(|member, _| larger.iter().any(|it| it.contains(member)) || add(&mut result, member));
    result
}

fn show(operation: Operation, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply_members(&operation(operands(1..call.args.len(), view, call)?), reply)
}

fn store(operation: Operation, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let result = operation(operands(2..call.args.len(), view, call)?);
    view.notify_absent_sources(call, 2);
    reply.count(result.entries().len());
    view.store_result(call.key(), result, Class::Set, call.name());
    Ok(())
}

/// Its members are distinct already, so they need no set to be gathered in.
fn sinter(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (mut found, mut len) = (Reply::new(reply.protocol), 0);
    let limit = ReplyLimit::of(&found);
    each_common(&operands(1..call.args.len(), view, call)?, &mut |member| {
        found.bulk(member);
        len += 1;
        limit.allows(&found)
    });
    limit.check(&found)?;
    reply.set(len);
    reply.append(&found);
    Ok(())
}

fn sintercard(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let keys = parse::at_least(1, &call.args[1], "numkeys should be greater than 0")?;
    if keys > call.args.len() - 2 {
        return Err(CommandError::other("Number of keys can't be greater than number of args"));
    }
    let (mut options, mut limit, mut count) = (Options::new(call.args, 2 + keys), 0, 0);
    while let Some(keyword) = options.keyword() {
        match keyword.as_str() {
            "limit" => limit = parse::at_least(0, options.value()?, "LIMIT can't be negative")?,
            _ => return Err(CommandError::Syntax),
        }
    }
    each_common(&operands(2..2 + keys, view, call)?, &mut |_| {
        count += 1;
        count != limit
    });
    reply.count(count);
    Ok(())
}
