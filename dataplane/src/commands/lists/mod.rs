//! Commands on lists: pushing, reading and editing in place.

pub mod pop;

use std::ops::Range;

use heatsink_engine::collection::Changes;
use heatsink_engine::collection::list::{End, List};

use super::Arity::{AtLeast, Exactly};
use super::Effect::{Grow, Read, Write};
use super::parse::at_least;
use super::parse::{self, Keyword, Options};
use super::spec::on_element as command;
use super::{Call, Class, Command, CommandError, MAX_REPLY_BYTES, Outcome, View};
use crate::protocol::Reply;

pub const COMMANDS: &[Command] = &[
    command("lpush", AtLeast(3), Grow, |view, call, reply| push(End::Left, view, call, reply)),
    command("rpush", AtLeast(3), Grow, |view, call, reply| push(End::Right, view, call, reply)),
    command("lpushx", AtLeast(3), Grow, |view, call, reply| pushx(End::Left, view, call, reply)),
    command("rpushx", AtLeast(3), Grow, |view, call, reply| pushx(End::Right, view, call, reply)),
    command("llen", Exactly(2), Read, llen),
    command("lindex", Exactly(3), Read, lindex),
    command("lrange", Exactly(4), Read, lrange),
    command("lpos", AtLeast(3), Read, lpos),
    command("lset", Exactly(4), Grow, lset),
    command("linsert", Exactly(5), Grow, linsert),
    command("lrem", Exactly(4), Write, lrem),
    command("ltrim", Exactly(4), Write, ltrim),
];

/// A count whose sign says from which end it goes.
fn count_from_end(text: &[u8]) -> Outcome<(End, usize)> {
    match parse::int(text)? {
        i64::MIN => Err(CommandError::other(format!(
            "value is out of range, value must between -{0} and {0}",
            i64::MAX
        ))),
        count @ 0.. => Ok((End::Left, count as usize)),
        count => Ok((End::Right, -count as usize)),
    }
}

/// A negative index counts from the tail.
#[inline]
fn from_head(index: i64, list: &List) -> i64 {
    if index < 0 { index + list.len() as i64 } else { index }
}

/// The index in `text`, if the list has it.
fn index_in(list: &List, text: &[u8]) -> Outcome<Option<usize>> {
    let index = usize::try_from(from_head(parse::int(text)?, list));
    Ok(index.ok().filter(|&index| index < list.len()))
}

/// The indexes that the list has from `start` to `stop`, both included.
fn range_in(list: &List, start: i64, stop: i64) -> Range<usize> {
    let end = from_head(stop, list).saturating_add(1).clamp(0, list.len() as i64);
    from_head(start, list).clamp(0, end) as usize..end as usize
}

/// Replies with the elements in `range`, starting at one end of it.
fn reply_range(list: &List, range: Range<usize>, from: End, reply: &mut Reply) -> Outcome {
    let limit = reply.bytes.len() + MAX_REPLY_BYTES;
    reply.array(range.len());
    list.walk(range, from, |value| {
        reply.value(value);
        reply.bytes.len() <= limit
    });
    if reply.bytes.len() > limit {
        let message = "the reply is past the limit of 1 GB; ask for fewer elements";
        return Err(CommandError::other(message));
    }
    Ok(())
}

/// Visits the indexes of the elements that equal `wanted`, among the `within` nearest to one
/// end, while `visit` returns true.
fn each_match(
    list: &List,
    wanted: &[u8],
    from: End,
    within: usize,
    mut visit: impl FnMut(usize) -> bool,
) {
    let mut seen = 0;
    list.walk(list.outermost(from, within), from, |value| {
        seen += 1;
        *value != *wanted || visit(if from == End::Left { seen - 1 } else { list.len() - seen })
    });
}

/// Users write 0 for no limit.
fn limit(count: usize) -> usize {
    if count == 0 { usize::MAX } else { count }
}

fn push_event(end: End) -> &'static str {
    if end == End::Left { "lpush" } else { "rpush" }
}

#[inline]
fn push_all(end: End, call: &Call<'_>, list: &mut List, changes: &mut Changes<'_>) -> usize {
    call.args.from(2).for_each(|value| list.push(end, value.into(), changes));
    list.len()
}

fn push(end: End, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let key = call.key();
    reply.count(view.edit_or_create(key, |list, changes| push_all(end, call, list, changes))?);
    view.notify(Class::List, push_event(end), key);
    Ok(())
}

fn pushx(end: End, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let len = view.edit(call.key(), |list, changes| push_all(end, call, list, changes))?;
    reply.count(len.unwrap_or(0));
    if len.is_some() {
        view.notify(Class::List, push_event(end), call.key());
    }
    Ok(())
}

fn llen(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.count(view.collection(call.key())?.map_or(0, List::len));
    Ok(())
}

fn lindex(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.value_or_nil(match view.collection(call.key())? {
        Some(list) => index_in(list, &call.args[2])?.map(|index| list.get(index)),
        None => None,
    });
    Ok(())
}

fn lrange(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (start, stop) = (parse::int(&call.args[2])?, parse::int(&call.args[3])?);
    match view.collection(call.key())? {
        Some(list) => reply_range(list, range_in(list, start, stop), End::Left, reply)?,
        None => reply.array(0),
    }
    Ok(())
}

fn lpos(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (mut from, mut rank, mut count, mut within) = (End::Left, 1, None, 0);
    let mut options = Options::new(call.args, 3);
    while let Some(keyword) = options.keyword() {
        match keyword.as_str() {
            "rank" => (from, rank) = count_from_end(options.value()?)?,
            "count" => count = Some(at_least(0, options.value()?, "COUNT can't be negative")?),
            "maxlen" => within = at_least(0, options.value()?, "MAXLEN can't be negative")?,
            _ => return Err(CommandError::Syntax),
        }
        if rank == 0 {
            return Err(CommandError::other(
                "RANK can't be zero: use 1 to start from the first match, 2 from the second ... \
                 or use negative to start from the end of the list",
            ));
        }
    }
    let (most, mut found) = (limit(count.unwrap_or(1)), Vec::new());
    if let Some(list) = view.collection(call.key())? {
        each_match(list, &call.args[2], from, limit(within), |index| {
            rank = rank.saturating_sub(1);
            found.extend((rank == 0).then_some(index));
            found.len() < most
        });
    }
    match count {
        Some(_) => reply.array(found.len()),
        None if found.is_empty() => reply.nil(),
        None => {}
    }
    found.into_iter().for_each(|index| reply.count(index));
    Ok(())
}

fn lset(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let set = |list: &mut List, changes: &mut Changes<'_>| -> Outcome {
        let index = index_in(list, &call.args[2])?;
        let index = index.ok_or(CommandError::other("index out of range"))?;
        list.set(index, call.args.at(3).into(), changes);
        Ok(())
    };
    view.edit(call.key(), set)?.ok_or(CommandError::other("no such key"))??;
    view.notify(Class::List, "lset", call.key());
    reply.ok();
    Ok(())
}

fn linsert(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let offset = match Keyword::new(&call.args[2]).as_str() {
        "before" => 0,
        "after" => 1,
        _ => return Err(CommandError::Syntax),
    };
    let len = view.edit(call.key(), |list: &mut List, changes| {
        let mut pivot = None;
        each_match(list, &call.args[3], End::Left, usize::MAX, |index| {
            pivot = Some(index);
            false
        });
        list.insert(pivot? + offset, call.args.at(4).into(), changes);
        Some(list.len() as i64)
    })?;
    if len.flatten().is_some() {
        view.notify(Class::List, "linsert", call.key());
    }
    reply.int(len.map_or(0, |len| len.unwrap_or(-1)));
    Ok(())
}

fn lrem(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (from, count) = count_from_end(&call.args[2])?;
    let removed = view.edit(call.key(), |list: &mut List, changes| {
        let mut found = Vec::new();
        each_match(list, &call.args[3], from, usize::MAX, |index| {
            found.push(index);
            found.len() < limit(count)
        });
        if from == End::Right {
            found.reverse();
        }
        // From the tail, so that the other indexes stay right.
        for run in found.chunk_by(|a, b| a + 1 == *b).rev() {
            list.remove(run[0]..run[0] + run.len(), changes);
        }
        found.len()
    })?;
    if removed > Some(0) {
        view.notify_removal(Class::List, "lrem", call.key());
    }
    reply.count(removed.unwrap_or(0));
    Ok(())
}

fn ltrim(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (start, stop) = (parse::int(&call.args[2])?, parse::int(&call.args[3])?);
    let keeps_any = view.edit(call.key(), |list: &mut List, changes| {
        let kept = range_in(list, start, stop);
        if !kept.is_empty() {
            list.remove(kept.end..list.len(), changes);
            list.remove(0..kept.start, changes);
        }
        !kept.is_empty()
    })?;
    // Deleting the key takes constant time and one effect in the log.
    if keeps_any == Some(false) {
        view.delete(call.key());
    }
    if keeps_any.is_some() {
        view.notify_removal(Class::List, "ltrim", call.key());
    }
    reply.ok();
    Ok(())
}
