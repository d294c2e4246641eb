//! Commands on whole databases. Each needs every shard.

use heatsink_engine::{CURSOR_BITS, DATABASES, Db};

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
    view.check_all_served(false)?;
    let db = view.db;
    let (shards, mut idle) = view.shards_and_idle();
    reply.count(shards.into_iter().map(|shard| shard.count(db, &mut idle) as usize).sum());
    Ok(())
}

/// The keys of a reply whose length is not known in advance.
#[derive(Default)]
struct Found {
    bytes: Vec<u8>,
    lens: Vec<u32>,
}

impl Found {
    /// Returns whether there is room for more.
    fn add(&mut self, key: &[u8]) -> bool {
        let has_room = self.bytes.len() <= MAX_REPLY_BYTES;
        if has_room {
            self.bytes.extend_from_slice(key);
            self.lens.push(key.len() as u32);
        }
        has_room
    }

    fn reply(&self, reply: &mut Reply) -> Outcome {
        if self.bytes.len() > MAX_REPLY_BYTES {
            let message = "the reply is past the limit of 1 GB; use SCAN with a smaller COUNT";
            return Err(CommandError::other(message));
        }
        reply.array(self.lens.len());
        self.lens.iter().fold(&self.bytes[..], |bytes, &len| {
            let (key, rest) = bytes.split_at(len as usize);
            reply.bulk(key);
            rest
        });
        Ok(())
    }
}

fn keys(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    view.check_all_served(false)?;
    let (db, pattern, mut found) = (view.db, parse::pattern(&call.args[1])?, Found::default());
    let (shards, mut idle) = view.shards_and_idle();
    for shard in shards {
        shard.each_key(db, &mut idle, |key| !scan::matches(pattern, key) || found.add(key));
    }
    found.reply(reply)
}

/// A cursor is a shard's number above a position in that shard. That keeps it far below 2^53,
/// for clients that hold it in a double.
fn scan(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    view.check_all_served(false)?;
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

    let (db, mut from, mut next) = (view.db, cursor & ((1 << CURSOR_BITS) - 1), 0);
    let ((shards, mut idle), mut found) = (view.shards_and_idle(), Found::default());
    for (number, shard) in shards.into_iter().enumerate().skip((cursor >> CURSOR_BITS) as usize) {
        let stop =
            shard.scan_keys(db, std::mem::take(&mut from), count, &mut idle, &mut |key, of| {
                count = count.saturating_sub(1);
                if kind.is_none_or(|kind| kind == of.name()) && scan::matches(pattern, key) {
                    found.add(key);
                }
            });
        if let Some(stop) = stop {
            next = (number as u64) << CURSOR_BITS | stop;
            break;
        }
    }
    reply.array(2);
    reply.bulk(itoa::Buffer::new().format(next));
    found.reply(reply)
}

fn randomkey(view: &mut View<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    view.check_all_served(false)?;
    let db = view.db;
    let (mut shards, mut idle) = view.shards_and_idle();
    let sizes: Vec<_> = shards.iter_mut().map(|shard| shard.census(db).keys).collect();
    let (pick, mut passed) = (fastrand::u64(..sizes.iter().sum::<u64>().max(1)), 0);
    let chosen = sizes.iter().position(|size| {
        passed += size;
        pick < passed
    });
    // The chosen shard may turn out to hold only expired keys.
    shards.rotate_left(chosen.unwrap_or(0));
    match shards.into_iter().find_map(|shard| shard.random_key(db, &mut idle)) {
        Some(key) => reply.bulk(key),
        None => reply.nil(),
    }
    Ok(())
}

fn swapdb(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    // It would swap this node's copies of other nodes' buckets too, and no backup would follow.
    if view.node.cluster.is_some() {
        return Err(CommandError::other("SWAPDB is not allowed in cluster mode"));
    }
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
    view.check_all_served(true)?;
    view.shards().for_each(|shard| databases.clone().for_each(|db| shard.clear(db)));
    view.invalidate_all();
    reply.ok();
    Ok(())
}
