//! What hashes, sets and sorted sets do alike: scans, random picks, and reading several keys.

use fastrand::Rng;
use heatsink_engine::collection::Collection;
use heatsink_engine::collection::entries::Entries;
use heatsink_engine::{Key, Position, Row, Value};

use super::parse::{self, Keyword, Options};
use super::{Call, Class, CommandError, MAX_REPLY_BYTES, Outcome, View, scan};
use crate::protocol::{Protocol, Reply};
use crate::shard_set::shard_of;

/// The most picks that a negative count may ask for.
const MAX_REPEATS: u64 = 1 << 20;

/// How a command shows the value beside a name.
#[derive(Clone, Copy)]
pub struct Values {
    /// In lower case. It turns values off in a scan, and on in a random pick.
    pub keyword: &'static str,
    pub show: fn(Value<'_>, &mut Reply),
}

/// The size past which a reply has copied too much.
#[derive(Clone, Copy)]
pub struct ReplyLimit(usize);

impl ReplyLimit {
    /// For what is written from now on.
    #[inline]
    pub fn of(reply: &Reply) -> Self {
        Self(reply.bytes.len() + MAX_REPLY_BYTES)
    }

    #[inline]
    pub fn allows(self, reply: &Reply) -> bool {
        reply.bytes.len() <= self.0
    }

    #[inline]
    pub fn check(self, reply: &Reply) -> Outcome {
        if self.allows(reply) { Ok(()) } else { Err(Self::error()) }
    }

    pub fn error() -> CommandError {
        CommandError::other("the reply is past the limit of 1 GB; ask for less at a time")
    }
}

impl View<'_> {
    /// The rows of several keys of the selected database, all at once.
    pub fn rows<'k>(&mut self, keys: impl Iterator<Item = Key<'k>> + Clone) -> Vec<Option<&Row>> {
        keys.clone().for_each(|key| _ = self.get(key));
        let peek = |key: Key<'_>| {
            let partition = &self.partitions[shard_of(key.bytes, self.partitions.len())];
            partition.as_ref()?.data.peek(self.db, key)
        };
        keys.map(peek).collect()
    }

    /// Announces the misses among the keys, from argument `first` on, that a write has just read.
    pub fn notify_absent_sources(&mut self, call: &Call<'_>, first: usize) {
        (first..call.args.len()).for_each(|at| self.notify_if_absent(call.key_at(at)));
    }

    /// Ends a command that stores its result. An empty result deletes the key.
    pub fn store_result(
        &mut self,
        key: Key<'_>,
        result: impl Collection,
        class: Class,
        event: &str,
    ) {
        let db = self.db;
        if !result.is_void() {
            self.shard(key).put_collection(db, key, result);
            self.notify(class, event, key);
        } else if self.delete(key) {
            self.notify(Class::Generic, "del", key);
        }
    }
}

/// Writes every name, and nothing before them.
pub fn reply_names(entries: Entries<'_>, reply: &mut Reply) -> Outcome {
    let limit = ReplyLimit::of(reply);
    entries.each(|name, _| {
        reply.bulk(name);
        limit.allows(reply)
    });
    limit.check(reply)
}

/// Runs `xSCAN key cursor [MATCH pattern] [COUNT count] [keyword]` on a key that holds a `C`.
pub fn scan<C: Collection>(
    entries: fn(&C) -> Entries<'_>,
    values: Option<Values>,
    view: &mut View<'_>,
    call: &Call<'_>,
    reply: &mut Reply,
) -> Outcome {
    let from = scan::cursor(&call.args[2])? as Position;
    scan_from(from, view.collection(call.key())?.map(entries), values, call, reply)
}

fn scan_from(
    from: Position,
    entries: Option<Entries<'_>>,
    values: Option<Values>,
    call: &Call<'_>,
    reply: &mut Reply,
) -> Outcome {
    let (mut found, mut len, mut next) = (Reply::new(reply.protocol), 0, None);
    if let Some(entries) = entries {
        let (mut shown, limit) = (values, ReplyLimit::of(&found));
        let (pattern, count) = scan::options(Options::new(call.args, 3), |word, _| {
            let known = values.is_some_and(|values| values.keyword == word);
            shown = shown.filter(|_| !known);
            Ok(known)
        })?;
        next = entries.scan(from, count, &mut |name, value| {
            if scan::matches(pattern, name) {
                found.bulk(name);
                shown.inspect(|values| (values.show)(value, &mut found));
                len += 1 + usize::from(shown.is_some());
            }
            limit.allows(&found)
        });
        limit.check(&found)?;
    }
    reply.array(2);
    reply.bulk(itoa::Buffer::new().format(next.unwrap_or(0)));
    reply.array(len);
    reply.append(&found);
    Ok(())
}

/// Runs `xRANDx key [count [keyword]]` on a key that holds a `C`.
pub fn random<C: Collection>(
    entries: fn(&C) -> Entries<'_>,
    values: Option<Values>,
    view: &mut View<'_>,
    call: &Call<'_>,
    reply: &mut Reply,
) -> Outcome {
    let (count, values) = random_options(values, call)?;
    match (view.collection(call.key())?.map(entries), count) {
        (None, None) => reply.nil(),
        (None, Some(_)) => reply.array(0),
        (Some(entries), None) => {
            entries.pick(&mut Rng::new(), &mut |name, _| {
                reply.bulk(name);
                true
            });
        }
        (Some(entries), Some(count)) => reply_random(entries, count, values, reply)?,
    }
    Ok(())
}

fn random_options(
    values: Option<Values>,
    call: &Call<'_>,
) -> Outcome<(Option<i64>, Option<Values>)> {
    let Some(count) = call.args.get(2) else { return Ok((None, None)) };
    if values.is_none() && call.args.len() > 3 {
        return Err(CommandError::Syntax);
    }
    let count = parse::int(count)?;
    if count == i64::MIN {
        let range = format!("value must between {} and {}", -i64::MAX, i64::MAX);
        return Err(CommandError::other(format!("value is out of range, {range}")));
    }
    let Some(word) = call.args.get(3).map(Keyword::new) else { return Ok((Some(count), None)) };
    if call.args.len() > 4 || values.is_none_or(|values| values.keyword != word.as_str()) {
        return Err(CommandError::Syntax);
    }
    if count.abs() > i64::MAX / 2 {
        return Err(CommandError::other("value is out of range"));
    }
    Ok((Some(count), values))
}

/// With a negative count, an entry may come more than once.
fn reply_random(
    entries: Entries<'_>,
    count: i64,
    values: Option<Values>,
    reply: &mut Reply,
) -> Outcome {
    let len = match count {
        0.. => entries.len().min(count as usize),
        _ if count.unsigned_abs() <= MAX_REPEATS => -count as usize,
        _ => {
            let message = format!("a negative count is past the limit of {MAX_REPEATS} picks");
            return Err(CommandError::other(message));
        }
    };
    let (rng, limit) = (&mut Rng::new(), ReplyLimit::of(reply));
    let nested = values.is_some() && reply.protocol != Protocol::Resp2;
    reply.array(if values.is_some() && !nested { 2 * len } else { len });
    let visit = &mut |name: &[u8], value: Value<'_>| {
        if nested {
            reply.array(2);
        }
        reply.bulk(name);
        values.inspect(|values| (values.show)(value, reply));
        limit.allows(reply)
    };
    if count < 0 {
        (0..len).all(|_| entries.pick(rng, visit));
    } else {
        entries.sample(len, rng, visit);
    }
    limit.check(reply)
}
