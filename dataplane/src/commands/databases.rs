//! Commands on whole databases. Each needs every shard.

use heatsink_engine::{DATABASES, Db, Position, Row};

use super::Arity::{AtLeast, Exactly};
use super::parse::{self, Keyword, Options};
use super::spec::on_all_shards as command;
use super::{Call, Command, CommandError, Effect, MAX_REPLY_BYTES, Outcome, View, scan};
use crate::protocol::Reply;

pub const COMMANDS: &[Command] = &[
    command("dbsize", Exactly(1), Effect::Read, dbsize),
    command("keys", Exactly(2), Effect::Read, keys),
    command("scan", AtLeast(2), Effect::Read, scan),
    command("randomkey", Exactly(1), Effect::Read, randomkey),
    command("swapdb", Exactly(3), Effect::Write, swapdb),
    command("flushdb", AtLeast(1), Effect::Write, |view, call, reply| {
        flush(view.db..view.db + 1, view, call, reply)
    }),
    command("flushall", AtLeast(1), Effect::Write, |view, call, reply| {
        flush(0..DATABASES, view, call, reply)
    }),
];

/// What SCAN's TYPE accepts.
const TYPE_NAMES: [&str; 6] = ["string", "list", "set", "zset", "hash", "stream"];

fn dbsize(view: &mut View<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    let db = view.db;
    reply.count(view.shards().map(|shard| shard.totals(db).keys).sum());
    Ok(())
}

fn reply_keys(rows: &[&Row], reply: &mut Reply) -> Outcome {
    if rows.iter().map(|row| row.key().len()).sum::<usize>() > MAX_REPLY_BYTES {
        let message = "the reply is past the limit of 1 GB; use SCAN with a smaller COUNT";
        return Err(CommandError::other(message));
    }
    reply.array(rows.len());
    rows.iter().for_each(|row| reply.bulk(row.key()));
    Ok(())
}

fn keys(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (db, pattern) = (view.db, parse::pattern(&call.args[1])?);
    let rows = view.shards().flat_map(|shard| shard.rows(db));
    reply_keys(&rows.filter(|row| scan::matches(pattern, row.key())).collect::<Vec<_>>(), reply)
}

/// A cursor is a shard's number above a position in that shard. That keeps it far below 2^53,
/// for clients that hold it in a double.
fn scan(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (cursor, mut kind) = (scan::cursor(&call.args[1])?, None);
    let (pattern, mut count) = scan::options(Options::new(call.args, 2), |keyword, options| {
        if keyword == "type" {
            let name = Keyword::new(options.value()?);
            let unknown = || CommandError::other(format!("unknown type name '{}'", options.last()));
            let known = TYPE_NAMES.into_iter().find(|&known| known == name.as_str());
            kind = Some(known.ok_or_else(unknown)?);
        }
        Ok(keyword == "type")
    })?;

    let (db, mut from, mut next, mut found) = (view.db, cursor as Position, 0, Vec::new());
    for (number, shard) in view.shards().enumerate().skip((cursor >> Position::BITS) as usize) {
        let stop = shard.scan(db, std::mem::take(&mut from), count, |row| {
            count = count.saturating_sub(1);
            if kind.is_none_or(|kind| kind == row.kind().name())
                && scan::matches(pattern, row.key())
            {
                found.push(row);
            }
        });
        if let Some(position) = stop {
            next = (number as u64) << Position::BITS | u64::from(position);
            break;
        }
    }
    reply.array(2);
    reply.bulk(itoa::Buffer::new().format(next));
    reply_keys(&found, reply)
}

fn randomkey(view: &mut View<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    let db = view.db;
    // A shard that turns out to hold only expired keys is empty in the next round.
    loop {
        let sizes: Vec<_> = view.shards().map(|shard| shard.totals(db).keys).collect();
        let total @ 1.. = sizes.iter().sum::<usize>() else {
            reply.nil();
            return Ok(());
        };
        let (pick, mut passed) = (fastrand::usize(..total), 0);
        let chosen = view.shards().zip(sizes).find(|(_, size)| {
            passed += size;
            pick < passed
        });
        if let Some(key) = chosen.and_then(|(shard, _)| shard.random_key(db, || fastrand::u64(..)))
        {
            reply.bulk(key);
            return Ok(());
        }
    }
}

fn swapdb(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let a = parse::int32(&call.args[1]).or(Err(CommandError::other("invalid first DB index")))?;
    let b = parse::int32(&call.args[2]).or(Err(CommandError::other("invalid second DB index")))?;
    let (a, b) = (parse::db(a)?, parse::db(b)?);
    view.shards().for_each(|shard| shard.swap(a, b));
    view.invalidate_all();
    reply.ok();
    Ok(())
}

/// SYNC and ASYNC are alike: the keys are gone at once, and their memory is freed bit by bit.
fn flush(
    databases: std::ops::Range<Db>,
    view: &mut View<'_>,
    call: &Call<'_>,
    reply: &mut Reply,
) -> Outcome {
    let is_mode = |word| matches!(Keyword::new(word).as_str(), "sync" | "async");
    if call.args.len() > 2 || !call.args.from(1).all(is_mode) {
        return Err(CommandError::Syntax);
    }
    view.shards().for_each(|shard| databases.clone().for_each(|db| shard.clear(db)));
    view.invalidate_all();
    reply.ok();
    Ok(())
}
