//! Commands on sets. This file has those that work member by member.

pub mod algebra;

use fastrand::Rng;
use heatsink_engine::Value;
use heatsink_engine::collection::packed::Packed;
use heatsink_engine::collection::set::Set;

use super::Arity::{AtLeast, Exactly};
use super::Effect::{Grow, Read, Write};
use super::entries::{self, ReplyLimit};
use super::spec::on_element as command;
use super::{Call, Class, Command, CommandError, Keys, Outcome, Run, View, parse};
use crate::protocol::Reply;

pub const COMMANDS: &[Command] = &[
    command("sadd", AtLeast(3), Grow, sadd),
    command("srem", AtLeast(3), Write, srem),
    command("spop", AtLeast(2), Write, spop),
    Command::new("smove", Exactly(4), Keys::Pair(1), Write, Run::Data(smove)),
    command("scard", Exactly(2), Read, scard),
    command("sismember", Exactly(3), Read, reply_memberships),
    command("smismember", AtLeast(3), Read, |view, call, reply| {
        reply.array(call.args.len() - 2);
        reply_memberships(view, call, reply)
    }),
    command("smembers", Exactly(2), Read, |view, call, reply| {
        reply_members(view.collection(call.key())?.unwrap_or(&Set::default()), reply)
    }),
    command("sscan", AtLeast(3), Read, |view, call, reply| {
        entries::scan(Set::entries, None, view, call, reply)
    }),
    command("srandmember", AtLeast(2), Read, |view, call, reply| {
        entries::random(Set::entries, None, view, call, reply)
    }),
];

fn sadd(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let added = view.edit_or_create(call.key(), |set: &mut Set, changes| {
        call.args.from(2).filter(|member| set.insert(member, changes)).count()
    })?;
    if added > 0 {
        view.notify(Class::Set, "sadd", call.key());
    }
    reply.count(added);
    Ok(())
}

/// Removes members from the call's key, and returns how many it had.
fn remove<'m>(
    event: &str,
    members: impl Iterator<Item = &'m [u8]>,
    view: &mut View<'_>,
    call: &Call<'_>,
) -> Outcome<usize> {
    let removed = view.edit(call.key(), |set: &mut Set, changes| {
        members.filter(|member| set.remove(member, changes)).count()
    })?;
    if let Some(1..) = removed {
        view.notify_removal(Class::Set, event, call.key());
    }
    Ok(removed.unwrap_or(0))
}

fn srem(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.count(remove("srem", call.args.from(2), view, call)?);
    Ok(())
}

fn spop(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let count = match call.args.len() {
        2 => None,
        3 => Some(parse::at_least(0, &call.args[2], "value is out of range, must be positive")?),
        _ => return Err(CommandError::Syntax),
    };
    let Some(set) = view.collection::<Set>(call.key())? else {
        match count {
            Some(_) => reply.set(0),
            None => reply.nil(),
        }
        return Ok(());
    };
    if count.is_some_and(|count| count >= set.entries().len()) {
        reply_members(set, reply)?;
        view.delete(call.key());
        view.notify_removal(Class::Set, "spop", call.key());
        return Ok(());
    }
    let (mut chosen, rng, limit) = (Packed::default(), &mut Rng::new(), ReplyLimit::of(reply));
    count.inspect(|&count| reply.set(count));
    let choose = &mut |member: &[u8], _: Value<'_>| {
        chosen.push(member);
        reply.bulk(member);
        limit.allows(reply)
    };
    match count {
        Some(count) => set.entries().sample(count, rng, choose),
        None => _ = set.entries().pick(rng, choose),
    }
    limit.check(reply)?;
    remove("spop", chosen.iter(), view, call).map(drop)
}

fn smove(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (from, to, member) = (call.key(), call.key_at(2), call.args.at(3));
    let Some(found) = view.collection::<Set>(from)?.map(|set| set.contains(member)) else {
        reply.int(0);
        return Ok(());
    };
    view.collection::<Set>(to)?;
    if found && from.bytes != to.bytes {
        remove("srem", call.args.from(3), view, call)?;
        if view.edit_or_create(to, |set: &mut Set, changes| set.insert(member, changes))? {
            view.notify(Class::Set, "sadd", to);
        }
    }
    reply.int(found.into());
    Ok(())
}

fn scard(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.count(view.collection::<Set>(call.key())?.map_or(0, |set| set.entries().len()));
    Ok(())
}

fn reply_memberships(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let set = view.collection::<Set>(call.key())?;
    for member in call.args.from(2) {
        reply.int(set.is_some_and(|set| set.contains(member)).into());
    }
    Ok(())
}

fn reply_members(set: &Set, reply: &mut Reply) -> Outcome {
    reply.set(set.entries().len());
    entries::reply_names(set.entries(), reply)
}
