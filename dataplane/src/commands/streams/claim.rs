//! Commands on pending entries: listing, acknowledging and claiming them.

use heatsink_engine::Millis;
use heatsink_engine::collection::stream::{Group, GroupEditor, Id, Pending, Position, Stream};

use super::groups::{no_key_or_group, with_consumer};
use super::replies::{self, Budget, Limit};
use super::{checked_ids, clamped, command, ids};
use crate::commands::Arity::AtLeast;
use crate::commands::Effect::{Read, Write};
use crate::commands::parse::{self, Options};
use crate::commands::{Call, Command, CommandError, Outcome, View};
use crate::protocol::Reply;

/// How many pending entries XAUTOCLAIM looks at for each that it may claim.
const ATTEMPTS_PER_CLAIM: usize = 10;
const MAX_AUTOCLAIM_COUNT: i64 = i64::MAX / 16;

pub const COMMANDS: &[Command] = &[
    command("xack", AtLeast(4), Write, xack),
    command("xpending", AtLeast(3), Read, xpending),
    command("xclaim", AtLeast(6), Write, xclaim),
    command("xautoclaim", AtLeast(6), Write, xautoclaim),
];

/// The stream and the group that a command's first arguments name.
fn find<'a>(view: &'a mut View<'_>, call: &Call<'_>) -> Outcome<(&'a Stream, &'a Group)> {
    let stream = view.collection::<Stream>(call.key())?;
    let both = stream.and_then(|stream| Some((stream, stream.group(&call.args[2])?)));
    both.ok_or_else(|| no_key_or_group(&call.args[1], &call.args[2], ""))
}

fn idle(pending: &Pending, now: Millis) -> Millis {
    now.saturating_sub(pending.delivered)
}

fn xack(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let count = view.edit(call.key(), |stream: &mut Stream, changes| {
        stream.edit_group(&call.args[2], changes, |editor| {
            checked_ids(call.args, 3).map(|ids| ids.filter(|&id| editor.acknowledge(id)).count())
        })
    })?;
    reply.count(count.flatten().unwrap_or(Ok(0))?);
    Ok(())
}

fn summarize(group: &Group, reply: &mut Reply) -> Outcome {
    let limit = Limit::new(reply);
    reply.array(4);
    reply.count(group.pending.len());
    for end in [group.pending.first_key_value(), group.pending.last_key_value()] {
        match end {
            Some((&id, _)) => ids::reply(id, reply),
            None => reply.nil(),
        }
    }
    let owners = group.consumers.iter().filter(|(_, consumer)| !consumer.pending.is_empty());
    match owners.clone().count() {
        0 => reply.nil_array(),
        count => reply.array(count),
    }
    for (name, consumer) in owners {
        reply.array(2);
        reply.bulk(name);
        reply.bulk(itoa::Buffer::new().format(consumer.pending.len()));
        limit.check(reply)?;
    }
    Ok(())
}

fn xpending(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (args, now) = (call.args, view.now);
    let (min_idle, at) = match args.len() {
        3 => return summarize(find(view, call)?.1, reply),
        6..=9 if args[3].eq_ignore_ascii_case(b"idle") => (clamped(&args[4])? as Millis, 5),
        6..=9 => (0, 3),
        _ => return Err(CommandError::Syntax),
    };
    let most = clamped(args.get(at + 2).ok_or(CommandError::Syntax)?)?;
    let ids = ids::interval(&args[at], &args[at + 1])?;
    let all = find(view, call)?.1.pending_in(ids, args.get(at + 3));
    let found: Vec<_> = all.filter(|(_, it)| idle(it, now) >= min_idle).take(most).collect();
    let limit = Limit::new(reply);
    reply.array(found.len());
    for (id, pending) in found {
        reply.array(4);
        ids::reply(id, reply);
        reply.bulk(&pending.consumer);
        reply.int(idle(pending, now) as i64);
        reply.int(pending.deliveries as i64);
        limit.check(reply)?;
    }
    Ok(())
}

/// On what terms a consumer takes over entries.
struct Claim<'a> {
    consumer: &'a [u8],
    now: Millis,
    min_idle: Millis,
    delivered: Millis,
    deliveries: Option<u64>,
    force: bool,
    just_id: bool,
}

enum Verdict {
    Claimed,
    Left,
    /// The entry is gone from the stream, so it is no longer pending.
    Deleted,
}

fn argument(text: &[u8], what: &str, call: &Call<'_>) -> Outcome<i64> {
    parse::int(text).map_err(|_| {
        CommandError::other(format!("Invalid {what} argument for {}", call.name().to_uppercase()))
    })
}

impl<'a> Claim<'a> {
    fn new(call: &Call<'a>, now: Millis) -> Outcome<Self> {
        Ok(Self {
            consumer: call.args.at(3),
            now,
            min_idle: argument(&call.args[4], "min-idle-time", call)?.max(0) as Millis,
            delivered: now,
            deliveries: None,
            force: false,
            just_id: false,
        })
    }

    fn apply(&self, editor: &mut GroupEditor<'_, '_>, id: Id) -> Verdict {
        if editor.entries().get(id).is_none() {
            editor.acknowledge(id);
            return Verdict::Deleted;
        }
        let before = match editor.group().pending.get(&id) {
            Some(pending) if idle(pending, self.now) >= self.min_idle => pending.deliveries,
            None if self.force => 1,
            _ => return Verdict::Left,
        };
        let deliveries = self.deliveries.unwrap_or(before.wrapping_add((!self.just_id).into()));
        let consumer = editor.activate(self.consumer, self.now);
        editor.assign(id, Pending { consumer, delivered: self.delivered, deliveries });
        Verdict::Claimed
    }

    fn reply(&self, editor: &GroupEditor<'_, '_>, claimed: &[Id], reply: &mut Reply) {
        if self.just_id {
            replies::only_ids(claimed, reply);
        } else {
            replies::listed(editor.entries(), claimed, reply);
        }
    }
}

fn xclaim(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let now = view.now;
    let entries = find(view, call)?.0.entries();
    let mut claim = Claim::new(call, now)?;
    let mut wanted: Vec<_> = call.args.from(5).map_while(|text| ids::exact(text).ok()).collect();
    let (mut options, mut last) = (Options::new(call.args, 5 + wanted.len()), Id::ZERO);
    // A time that is negative, or lies ahead, counts as now.
    let past = |time: i64| Millis::try_from(time).map_or(now, |time| time.min(now));
    while let Some(keyword) = options.keyword() {
        match (keyword.as_str(), options.remaining()) {
            ("force", _) => claim.force = true,
            ("justid", _) => claim.just_id = true,
            ("idle", 1..) => {
                let idle = argument(options.value()?, "IDLE option", call)?;
                claim.delivered = past((now as i64).saturating_sub(idle));
            }
            ("time", 1..) => {
                claim.delivered = past(argument(options.value()?, "TIME option", call)?);
            }
            ("retrycount", 1..) => {
                let count = argument(options.value()?, "RETRYCOUNT option", call)?;
                claim.deliveries = count.try_into().ok();
            }
            ("lastid", 1..) => last = ids::exact(options.value()?)?,
            _ => {
                let message = format!("Unrecognized XCLAIM option '{}'", options.last());
                return Err(CommandError::other(message));
            }
        }
    }
    let mut budget = Budget::new();
    if !claim.just_id && !wanted.iter().all(|&id| budget.admit(entries.get(id))) {
        return Err(replies::too_large());
    }
    with_consumer(view, call.key(), &call.args[2], claim.consumer, |editor| {
        let position = editor.group().position;
        editor.set_position(Position { last: last.max(position.last), ..position });
        wanted.retain(|&id| matches!(claim.apply(editor, id), Verdict::Claimed));
        claim.reply(editor, &wanted, reply);
    })
}

fn xautoclaim(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let mut claim = Claim::new(call, view.now)?;
    let start = ids::start(&call.args[5])?;
    let (mut options, mut most) = (Options::new(call.args, 6), 100);
    while let Some(keyword) = options.keyword() {
        match keyword.as_str() {
            "count" => match parse::int(options.value()?) {
                Ok(count @ 1..=MAX_AUTOCLAIM_COUNT) => most = count as usize,
                _ => return super::fail("COUNT must be > 0"),
            },
            "justid" => claim.just_id = true,
            _ => return Err(CommandError::Syntax),
        }
    }
    find(view, call)?;
    with_consumer(view, call.key(), &call.args[2], claim.consumer, |editor| {
        let first_from = |group: &Group, id: Id| group.pending.range(id..).next().map(|it| *it.0);
        let (mut claimed, mut deleted, mut budget) = (Vec::new(), Vec::new(), Budget::new());
        let (mut cursor, mut attempts) = (first_from(editor.group(), start), 0);
        while let Some(id) = cursor
            && attempts < most * ATTEMPTS_PER_CLAIM
            && claimed.len() + deleted.len() < most
            && budget.admit(if claim.just_id { None } else { editor.entries().get(id) })
        {
            match claim.apply(editor, id) {
                Verdict::Claimed => claimed.push(id),
                Verdict::Deleted => deleted.push(id),
                Verdict::Left => {}
            }
            cursor = id.next().and_then(|next| first_from(editor.group(), next));
            attempts += 1;
        }
        reply.array(3);
        ids::reply(cursor.unwrap_or(Id::ZERO), reply);
        claim.reply(editor, &claimed, reply);
        replies::only_ids(&deleted, reply);
    })
}
