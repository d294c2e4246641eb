//! XINFO.

use heatsink_engine::Millis;
use heatsink_engine::collection::stream::{Group, Id, Stream};

use super::groups::{bad_options, named_group};
use super::replies::{self, Limit, Span};
use super::{ids, no_such_key, or_all, subcommand};
use crate::commands::Arity::{AtLeast, Exactly};
use crate::commands::Effect::Read;
use crate::commands::{Call, Command, Outcome, View, manual, parse};
use crate::protocol::Reply;

/// How many items each list of the full form has, unless there is a COUNT.
const DEFAULT_COUNT: usize = 10;

pub const COMMANDS: &[Command] = &[Command::parent(
    "xinfo",
    &[
        subcommand("xinfo|stream", AtLeast(3), Read, stream),
        subcommand("xinfo|groups", Exactly(3), Read, groups),
        subcommand("xinfo|consumers", Exactly(4), Read, consumers),
        manual::help("xinfo|help"),
    ],
)];

fn existing<'a>(view: &'a mut View<'_>, call: &Call<'_>) -> Outcome<&'a Stream> {
    view.collection(call.key())?.ok_or_else(no_such_key)
}

/// Writes the key of a map, for the value to follow.
fn field<'a>(name: &str, reply: &'a mut Reply) -> &'a mut Reply {
    reply.bulk(name);
    reply
}

fn progress(stream: &Stream, group: &Group, reply: &mut Reply) {
    ids::reply(group.position.last, field("last-delivered-id", reply));
    let read = group.position.read.map(|read| read as i64);
    for (name, number) in [("entries-read", read), ("lag", stream.lag(group))] {
        match number {
            Some(number) => field(name, reply).int(number),
            None => field(name, reply).nil(),
        }
    }
}

fn groups(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (stream, limit) = (existing(view, call)?, Limit::new(reply));
    reply.array(stream.groups().len());
    for (name, group) in stream.groups() {
        reply.map(6);
        field("name", reply).bulk(name);
        field("consumers", reply).count(group.consumers.len());
        field("pending", reply).count(group.pending.len());
        progress(stream, group, reply);
        limit.check(reply)?;
    }
    Ok(())
}

fn consumers(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (now, limit) = (view.now, Limit::new(reply));
    let since = |time: Millis| now.saturating_sub(time) as i64;
    let group = named_group(existing(view, call)?, call)?;
    reply.array(group.consumers.len());
    for (name, consumer) in &group.consumers {
        reply.map(4);
        field("name", reply).bulk(name);
        field("pending", reply).count(consumer.pending.len());
        field("idle", reply).int(since(consumer.times.seen));
        field("inactive", reply).int(consumer.times.active.map_or(-1, since));
        limit.check(reply)?;
    }
    Ok(())
}

/// The length of the lists in the full form, if that is asked for.
fn full_count(call: &Call<'_>) -> Outcome<Option<usize>> {
    let is = |at: usize, word: &str| call.args[at].eq_ignore_ascii_case(word.as_bytes());
    match call.args.len() {
        3 => Ok(None),
        4 if is(3, "full") => Ok(Some(DEFAULT_COUNT)),
        6 if is(3, "full") && is(4, "count") => {
            Ok(Some(parse::int(&call.args[5])?.try_into().map_or(DEFAULT_COUNT, or_all)))
        }
        _ => Err(bad_options(call)),
    }
}

fn stream(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (stream, limit) = (existing(view, call)?, Limit::new(reply));
    let (full, entries, history) = (full_count(call)?, stream.entries(), stream.history());
    reply.map(if full.is_some() { 9 } else { 10 });
    field("length", reply).count(entries.len());
    field("radix-tree-keys", reply).count(entries.chunks());
    field("radix-tree-nodes", reply).count(entries.chunks() + 1);
    ids::reply(history.last, field("last-generated-id", reply));
    ids::reply(history.max_deleted, field("max-deleted-entry-id", reply));
    field("entries-added", reply).int(history.added as i64);
    let first = entries.first().map_or(Id::ZERO, |entry| entry.id);
    ids::reply(first, field("recorded-first-entry-id", reply));
    let Some(most) = full else {
        field("groups", reply).count(stream.groups().len());
        for (name, entry) in [("first-entry", entries.first()), ("last-entry", entries.last())] {
            match entry {
                Some(entry) => replies::entry(entry, field(name, reply)),
                None => field(name, reply).nil(),
            }
        }
        return limit.check(reply);
    };
    Span::new(Id::ZERO..=Id::MAX, most).reply(entries, limit, field("entries", reply))?;
    field("groups", reply).array(stream.groups().len());
    for (name, group) in stream.groups() {
        reply.map(7);
        field("name", reply).bulk(name);
        progress(stream, group, reply);
        pending(group, None, most, limit, reply)?;
        field("consumers", reply).array(group.consumers.len());
        for (name, consumer) in &group.consumers {
            reply.map(5);
            field("name", reply).bulk(name);
            field("seen-time", reply).int(consumer.times.seen as i64);
            field("active-time", reply).int(consumer.times.active.map_or(-1, |time| time as i64));
            pending(group, Some(name), most, limit, reply)?;
        }
    }
    Ok(())
}

/// The two fields about the pending entries of a group, or of one of its consumers.
fn pending(
    group: &Group,
    consumer: Option<&[u8]>,
    most: usize,
    limit: Limit,
    reply: &mut Reply,
) -> Outcome {
    let count = consumer.map_or(group.pending.len(), |name| group.consumers[name].pending.len());
    field("pel-count", reply).count(count);
    field("pending", reply).array(count.min(most));
    for (id, pending) in group.pending_in(Id::ZERO..=Id::MAX, consumer).take(most) {
        reply.array(3 + usize::from(consumer.is_none()));
        ids::reply(id, reply);
        if consumer.is_none() {
            reply.bulk(&pending.consumer);
        }
        reply.int(pending.delivered as i64);
        reply.int(pending.deliveries as i64);
        limit.check(reply)?;
    }
    limit.check(reply)
}
