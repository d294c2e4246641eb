//! The `HOT.*` commands.

use heatsink_engine::{Expiry, Key, Millis, SYSTEM_DB};

use super::Arity::{AtLeast, Exactly};
use super::error::excerpt;
use super::{Call, Command, CommandError, Effect, Keys, Outcome, Run, View, parse};
use crate::access::User;
use crate::cluster::{Cluster, Edit};
use crate::hot::{Mark, MarkError, Order, Target};
use crate::protocol::Reply;

const DEFAULT_COUNT: usize = 10;
/// Ten years.
const MAX_MARK_SECONDS: u64 = 315_360_000;

/// The marking commands hold every shard, so the hub and the stored rows change in one order.
pub const COMMANDS: &[Command] = &[
    Command::new("hot.list", AtLeast(1), Keys::None, Effect::None, Run::Data(list)),
    Command::new("hot.mark", AtLeast(2), Keys::AllShards, Effect::Write, Run::Data(mark)),
    Command::new("hot.unmark", AtLeast(2), Keys::AllShards, Effect::Write, Run::Data(unmark)),
    Command::new("hot.marks", Exactly(1), Keys::AllShards, Effect::Read, Run::Data(marks)),
];

fn unexpected(word: &[u8], expected: &str) -> CommandError {
    CommandError::other(format!("unexpected argument '{}'; expected {expected}", excerpt(word)))
}

/// The number after the option `name`, from 1 to `most`.
fn positive(name: &str, text: Option<&[u8]>, most: u64) -> Outcome<u64> {
    let number = text.and_then(|text| parse::int(text).ok()?.try_into().ok());
    number.filter(|number| (1..=most).contains(number)).ok_or_else(|| {
        let found = text.map_or("nothing".into(), |text| format!("'{}'", excerpt(text)));
        CommandError::other(format!("{name} needs an integer from 1 to {most}, and got {found}"))
    })
}

fn list(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    const ORDERS: [(&[u8], Order); 3] =
        [(b"reads", Order::Reads), (b"writes", Order::Writes), (b"bytes", Order::Bytes)];
    let (mut order, mut count) = (None, DEFAULT_COUNT);
    let mut words = call.args.from(1);
    while let Some(word) = words.next() {
        let named = ORDERS.iter().find(|(name, _)| word.eq_ignore_ascii_case(name));
        match named {
            Some(&(_, named)) if order.is_none() => order = Some(named),
            None if word.eq_ignore_ascii_case(b"count") => {
                count = positive("COUNT", words.next(), i64::MAX as u64)? as usize;
            }
            _ => return Err(unexpected(word, "one of READS, WRITES and BYTES, or COUNT")),
        }
    }

    let hub = &view.node.hot;
    let limits = view.node.access.limits_of(view.caller.actor);
    let wanted = if limits.is_some() { usize::MAX } else { count };
    let mut keys = hub.busiest(order.unwrap_or(Order::Requests), wanted);
    if let Some(user) = limits {
        keys.retain(|key| user.may_see(key.name.db, &key.name.head, key.name.is_cut()));
        keys.truncate(count);
    }
    reply.array(keys.len());
    for key in keys {
        let marked = hub.is_marked(&key.name);
        let numbers = [
            ("db", key.name.db.into()),
            ("reads_per_sec", key.reads_per_sec()),
            ("writes_per_sec", key.writes_per_sec()),
            ("bytes_per_sec", key.bytes_per_sec()),
            ("hot", (key.hot || marked).into()),
            ("marked", marked.into()),
            ("key_length", key.name.len as u64),
        ];
        reply.map(1 + numbers.len());
        reply.bulk("key");
        reply.bulk(&key.name.head);
        for (name, number) in numbers {
            reply.bulk(name);
            reply.count(number as usize);
        }
    }
    Ok(())
}

/// Reads `KEY k`, `PREFIX p` or `NAMESPACE`.
fn parse_mark<'a>(view: &View<'_>, words: &mut impl Iterator<Item = &'a [u8]>) -> Outcome<Mark> {
    let kind = words.next().expect("the arity leaves a word");
    let mut name = |missing: &'static str| words.next().ok_or_else(|| CommandError::other(missing));
    let target = if kind.eq_ignore_ascii_case(b"key") {
        Target::key(name("KEY needs a key after it")?)?
    } else if kind.eq_ignore_ascii_case(b"prefix") {
        Target::prefix(name("PREFIX needs a prefix after it")?)?
    } else if kind.eq_ignore_ascii_case(b"namespace") {
        Target::Namespace
    } else {
        return Err(unexpected(kind, "KEY, PREFIX or NAMESPACE"));
    };
    let mark = Mark { db: view.db, target };
    match view.node.access.limits_of(view.caller.actor) {
        Some(user) if !is_within(&mark, &user) => {
            Err(CommandError::Coded("NOPERM", "No permissions to access a key".into()))
        }
        _ => Ok(mark),
    }
}

/// Whether the user has a right to every key that the mark covers.
fn is_within(Mark { db, target }: &Mark, user: &User) -> bool {
    user.may_see(*db, target.name(), !matches!(target, Target::Key(_)))
}

impl From<MarkError> for CommandError {
    fn from(error: MarkError) -> Self {
        Self::other(error.to_string())
    }
}

fn no_more<'a>(mut words: impl Iterator<Item = &'a [u8]>) -> Outcome {
    words.next().map_or(Ok(()), |word| Err(unexpected(word, "no more arguments")))
}

/// A cluster's marks are in etcd, and not in rows.
fn submit(cluster: &Cluster, edit: Edit) -> Outcome {
    if !edit.caller.may_park {
        let cause = "in a cluster, marks are kept in etcd; change them outside MULTI and scripts";
        return Err(CommandError::other(cause));
    }
    cluster.marks.submit(edit)
}

fn mark(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let mut words = call.args.from(1);
    let mark = parse_mark(view, &mut words)?;
    let deadline: Option<Millis> = match words.next() {
        None => None,
        Some(word) if word.eq_ignore_ascii_case(b"ex") => {
            Some(view.now + 1000 * positive("EX", words.next(), MAX_MARK_SECONDS)?)
        }
        Some(word) => return Err(unexpected(word, "EX or no more arguments")),
    };
    no_more(words)?;
    if let Some(cluster) = &view.node.cluster {
        return submit(cluster, Edit { mark, set: Some(deadline), caller: view.caller });
    }

    let row = mark.row_key();
    let row = Key::new(&row);
    view.node.hot.expire_marks(view.now);
    view.node.hot.mark(mark, deadline)?;
    view.shard(row).put(SYSTEM_DB, row, b""[..].into(), Expiry::from(deadline));
    reply.ok();
    Ok(())
}

fn unmark(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let mut words = call.args.from(1);
    let mark = parse_mark(view, &mut words)?;
    no_more(words)?;
    if let Some(cluster) = &view.node.cluster {
        return submit(cluster, Edit { mark, set: None, caller: view.caller });
    }

    let row = mark.row_key();
    let row = Key::new(&row);
    view.node.hot.unmark(&mark);
    view.shard(row).remove(SYSTEM_DB, row);
    reply.ok();
    Ok(())
}

/// Reads the rows and not the hub, so that the reply waits until the marks in it are durable.
fn marks(view: &mut View<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    let now = view.now;
    let mut marks: Vec<_> = if view.node.cluster.is_some() {
        view.node.hot.expire_marks(now);
        view.node.hot.marks().into_iter().collect()
    } else {
        let rows = view.shards().flat_map(|shard| shard.rows(SYSTEM_DB));
        rows.filter_map(|row| Some((Mark::from_row_key(row.key())?, row.deadline()))).collect()
    };
    if let Some(user) = view.node.access.limits_of(view.caller.actor) {
        marks.retain(|(mark, _)| is_within(mark, &user));
    }
    marks.sort_unstable();
    reply.array(marks.len());
    for (Mark { db, target }, deadline) in marks {
        reply.map(4);
        reply.bulk("kind");
        reply.bulk(target.kind());
        reply.bulk("name");
        reply.bulk(target.name());
        reply.bulk("db");
        reply.int(db.into());
        reply.bulk("ttl");
        reply.int(deadline.map_or(-1, |at| at.saturating_sub(now).div_ceil(1000) as i64));
    }
    Ok(())
}
