//! MULTI, EXEC, DISCARD, WATCH and UNWATCH.

use heatsink_engine::OwnedKey;

use super::Arity::{AtLeast, Exactly};
use super::{
    Admission, Call, Command, CommandError, Context, Effect, Flag, Keys, Outcome, Run, table,
};
use crate::access::Place;
use crate::node::Node;
use crate::protocol::Reply;
use crate::session::{Multi, Session};
use crate::shard_set::{ShardSet, shard_of};

const MAX_QUEUED_BYTES: usize = 1 << 30;
const MAX_QUEUED_COMMANDS: usize = 10_000_000;
const MAX_WATCHED_KEYS: usize = 1_000_000;
const REPLY_DROPPED: &str = "ERR the command ran, but EXEC's reply is past the limit of 1 GB";

pub const COMMANDS: &[Command] = &[
    Command::new("multi", Exactly(1), Keys::None, Effect::None, Run::Session(multi))
        .with(&[Flag::NoMulti]),
    Command::new(
        "exec",
        Exactly(1),
        Keys::OfSession(exec_shards),
        Effect::None,
        Run::Session(exec),
    )
    .with(&[Flag::Immediate]),
    Command::new("discard", Exactly(1), Keys::None, Effect::None, Run::Session(discard))
        .with(&[Flag::Immediate]),
    Command::new(
        "watch",
        AtLeast(2),
        Keys::Rest { first: 1, step: 1 },
        Effect::None,
        Run::Session(watch),
    )
    .with(&[Flag::NoMulti]),
    Command::new("unwatch", Exactly(1), Keys::None, Effect::None, Run::Session(unwatch)),
];

/// Keeps a request for EXEC, unless the transaction is full.
pub(super) fn queue(session: &mut Session, call: &Call<'_>, node: &Node) -> Admission {
    let multi = session.multi.as_mut().expect("only MULTI queues");
    if multi.queued.size() + call.args.size() > MAX_QUEUED_BYTES
        || multi.queued.len() == MAX_QUEUED_COMMANDS
    {
        let error = "the transaction is past the limit of 1 GB or 10,000,000 commands";
        return Admission::Refuse(CommandError::other(error));
    }
    if node.cluster.is_some() {
        match call.slot_with(multi.slot) {
            Ok(slot) => multi.slot = slot,
            Err(error) => return Admission::Refuse(error),
        }
    }
    if !multi.failed {
        multi.queued.push(call.args, 0, *call.resolved);
        multi.writes |= call.resolved.command.writes();
        multi.scripts |= call.resolved.command.has(Flag::Script);
        multi.grows |= call.resolved.command.effect == Effect::Grow;
        multi.db = super::memory::selected(call).or(multi.db);
    }
    Admission::Queue
}

/// Answers a request that is not let in, which dooms an open transaction.
pub(super) fn refuse(
    session: &mut Session,
    call: &Call<'_>,
    error: CommandError,
    reply: &mut Reply,
) {
    if table::find(call.args).is_some_and(|command| command.name == "exec") {
        session.end_transaction();
        // Cluster clients repeat the transaction, if they can see why they should.
        if let CommandError::Coded("MOVED" | "CLUSTERDOWN", _) = error {
            return reply.error(error);
        }
        let text = error.to_string();
        let cause = text.strip_prefix("ERR ").unwrap_or(&text);
        return reply.error(format_args!("EXECABORT Transaction discarded because of: {cause}"));
    }
    if let Some(multi) = &mut session.multi {
        *multi = Multi { failed: true, ..Multi::default() };
    }
    reply.error(error);
}

/// In a cluster, the one slot of the watched keys.
fn watched_slot(cx: &Context<'_>) -> Option<u16> {
    let key = cx.view.node.cluster.as_ref().and(cx.session.watched.keys().next())?;
    Some(heatsink_wire::slot(key.key().bytes))
}

fn multi(cx: &mut Context<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    cx.session.multi = Some(Multi { slot: watched_slot(cx), ..Multi::default() });
    reply.ok();
    Ok(())
}

fn exec_shards(session: &Session, shards: usize) -> ShardSet {
    let Some(Multi { queued, failed: false, .. }) = &session.multi else {
        return ShardSet::default();
    };
    let watched = session.watched.keys().map(|key| shard_of(key.key().bytes, shards)).collect();
    (0..queued.len())
        .map(|index| Call::of(queued, index))
        .fold(watched, |all: ShardSet, call| all.union(call.shards(session, shards)))
}

fn exec(cx: &mut Context<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    let multi = cx.session.multi.take().ok_or(CommandError::other("EXEC without MULTI"))?;
    let watched = std::mem::take(&mut cx.session.watched);
    if multi.failed {
        let text = "Transaction discarded because of previous errors.";
        return Err(CommandError::Coded("EXECABORT", text.into()));
    }
    for (key, tripwire) in &watched {
        // Looking at the key expires it, and makes the reply wait for the write that tripped it.
        cx.view.shard(key.key()).get(key.db(), key.key());
        if tripwire.is_tripped() {
            reply.nil_array();
            return Ok(());
        }
    }
    let may_park = std::mem::replace(&mut cx.view.caller.may_park, false);
    reply.array(multi.queued.len());
    let limit = reply.bytes.len() + super::MAX_REPLY_BYTES;
    for index in 0..multi.queued.len() {
        let (mark, start) = (reply.mark(), reply.bytes.len());
        let call = Call::of(&multi.queued, index);
        if let Err(denial) = cx.session.login.check(&call, cx.session.db) {
            cx.view.log_denial(denial, Place::Multi, cx.session.login.name(), &call);
            reply.error(denial.late_error());
            continue;
        }
        cx.view.db = cx.session.db;
        cx.view.fetch_for(&call);
        cx.run(&call, reply);
        // Every command has to run, but a reply that is longer than this error can be dropped.
        if reply.bytes.len() > limit.max(start + REPLY_DROPPED.len()) {
            reply.truncate(mark);
            reply.error(REPLY_DROPPED);
        }
    }
    cx.view.caller.may_park = may_park;
    Ok(())
}

fn discard(cx: &mut Context<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    if cx.session.multi.is_none() {
        return Err(CommandError::other("DISCARD without MULTI"));
    }
    cx.session.end_transaction();
    reply.ok();
    Ok(())
}

fn watch(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    if cx.session.watched.len() + call.args.len() - 1 > MAX_WATCHED_KEYS {
        return Err(CommandError::other("a connection can watch at most 1,000,000 keys"));
    }
    call.slot_with(watched_slot(cx))?;
    let db = cx.session.db;
    for key in (1..call.args.len()).map(|at| call.key_at(at)) {
        let watch = cx.session.watched.entry(OwnedKey::new(db, key));
        watch.or_insert_with(|| cx.view.shard(key).tripwire(db, key));
    }
    reply.ok();
    Ok(())
}

fn unwatch(cx: &mut Context<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    cx.session.watched = Default::default();
    reply.ok();
    Ok(())
}
