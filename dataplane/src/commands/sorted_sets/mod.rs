//! Commands on sorted sets: those about single members, and what the others share.

pub mod algebra;
mod grisu;
pub mod pop;
pub mod range;
pub mod score;

use std::ops::Range;

use heatsink_engine::Key;
use heatsink_engine::collection::Changes;
use heatsink_engine::collection::sorted_set::{Order, SortedSet, read_score};

use super::Arity::{self, AtLeast, Exactly};
use super::Effect::{self, Grow, Read, Write};
use super::entries::{self, ReplyLimit, Values};
use super::parse::Keyword;
use super::{Call, Class, Command, CommandError, Handler, Keys, Outcome, Run, View};
use crate::protocol::{Args, Protocol, Reply};

const fn command(name: &'static str, arity: Arity, effect: Effect, handler: Handler) -> Command {
    Command::new(name, arity, Keys::At(1), effect, Run::Data(handler)).on(super::Element::Last)
}

pub const COMMANDS: &[Command] = &[
    command("zadd", AtLeast(4), Grow, |view, call, reply| add(false, view, call, reply)),
    command("zincrby", Exactly(4), Grow, |view, call, reply| add(true, view, call, reply)),
    command("zrem", AtLeast(3), Write, zrem),
    command("zcard", Exactly(2), Read, zcard),
    command("zscore", Exactly(3), Read, zscore),
    command("zmscore", AtLeast(3), Read, zmscore),
    command("zrank", AtLeast(3), Read, |view, call, reply| rank(Order::Rising, view, call, reply)),
    command("zrevrank", AtLeast(3), Read, |view, call, reply| {
        rank(Order::Falling, view, call, reply)
    }),
    command("zscan", AtLeast(3), Read, zscan),
    command("zrandmember", AtLeast(2), Read, zrandmember),
];

/// How a reply lists members.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Members,
    /// Each member is followed by its score.
    Flat,
    /// Each member is in an array with its score.
    Pairs,
}

impl Shape {
    /// What `WITHSCORES` gives, or its absence.
    fn of(with_scores: bool, reply: &Reply) -> Self {
        match (with_scores, reply.protocol) {
            (false, _) => Self::Members,
            (true, Protocol::Resp2) => Self::Flat,
            (true, _) => Self::Pairs,
        }
    }

    fn begin(self, len: usize, reply: &mut Reply) {
        reply.array(if self == Self::Flat { 2 * len } else { len });
    }

    #[inline]
    fn write(self, member: &[u8], score: f64, reply: &mut Reply) {
        if self == Self::Pairs {
            reply.array(2);
        }
        reply.bulk(member);
        if self != Self::Members {
            score::reply(score, reply);
        }
    }

    /// Writes the members with these ranks, and nothing before them.
    fn write_ranks(
        self,
        set: &SortedSet,
        ranks: Range<usize>,
        order: Order,
        reply: &mut Reply,
    ) -> Outcome {
        let limit = ReplyLimit::of(reply);
        set.walk(ranks, order, |member, score| {
            self.write(member, score, reply);
            limit.allows(reply)
        });
        limit.check(reply)
    }
}

/// The ranks of the members at these `places` among `within`, counted in `order`.
pub fn ranks_at(places: Range<usize>, within: Range<usize>, order: Order) -> Range<usize> {
    let (start, end) = (places.start.min(within.len()), places.end.min(within.len()));
    match order {
        Order::Rising => within.start + start..within.start + end,
        Order::Falling => within.end - end..within.end - start,
    }
}

/// Removes the ranks that `choose` gives. Returns how many that was, if the key exists.
#[inline]
fn remove_ranks(
    view: &mut View<'_>,
    key: Key<'_>,
    event: &str,
    choose: impl FnOnce(&SortedSet) -> Outcome<Range<usize>>,
) -> Outcome<Option<usize>> {
    let remove = |set: &mut SortedSet, changes: &mut Changes<'_>| -> Outcome<_> {
        let ranks = choose(set)?;
        let (count, is_all) = (ranks.len(), ranks.len() == set.len());
        if !is_all {
            set.remove_ranks(ranks, changes);
        }
        Ok((count, is_all))
    };
    let Some((count, is_all)) = view.edit(key, remove)?.transpose()? else { return Ok(None) };
    // Deleting the key takes constant time and one effect in the log.
    if is_all {
        view.delete(key);
    }
    if count > 0 {
        view.notify_removal(Class::SortedSet, event, key);
    }
    Ok(Some(count))
}

/// The options of ZADD.
#[derive(Clone, Copy, Default)]
struct Adding {
    only_new: bool,
    only_old: bool,
    only_higher: bool,
    only_lower: bool,
    counts_changes: bool,
    increments: bool,
}

impl Adding {
    /// Reads the options, and returns where the scores and members start.
    #[inline]
    fn parse(&mut self, args: Args<'_>) -> Outcome<usize> {
        let mut at = 2;
        while let Some(word @ [b'A'..=b'z', ..]) = args.get(at) {
            match Keyword::new(word).as_str() {
                "nx" => self.only_new = true,
                "xx" => self.only_old = true,
                "gt" => self.only_higher = true,
                "lt" => self.only_lower = true,
                "ch" => self.counts_changes = true,
                "incr" => self.increments = true,
                _ => break,
            }
            at += 1;
        }
        let left = args.len() - at;
        let rivals = [self.only_new, self.only_higher, self.only_lower];
        Err(if left == 0 || !left.is_multiple_of(2) {
            CommandError::Syntax
        } else if self.only_new && self.only_old {
            CommandError::other("XX and NX options at the same time are not compatible")
        } else if rivals.into_iter().filter(|&it| it).count() > 1 {
            CommandError::other("GT, LT, and/or NX options at the same time are not compatible")
        } else if self.increments && left > 2 {
            CommandError::other("INCR option supports a single increment-element pair")
        } else {
            return Ok(at);
        })
    }

    /// A member's next score, unless the options rule it out. Opposite infinities add up to NaN.
    #[inline]
    fn decide(self, old: Option<f64>, given: f64) -> Option<f64> {
        let Some(old) = old else { return (!self.only_old).then_some(given) };
        let new = if self.increments { old + given } else { given };
        let is_ruled_out =
            self.only_new || (self.only_higher && new <= old) || (self.only_lower && new >= old);
        (!is_ruled_out).then_some(new)
    }
}

fn add(increments: bool, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (args, mut adding) = (call.args, Adding { increments, ..Adding::default() });
    let first = adding.parse(args)?;
    let given = |at| {
        score::parse(args.at(at)).ok_or_else(|| CommandError::other("value is not a valid float"))
    };
    // All are checked before the first edit. One alone needs no allocation.
    let first_score = given(first)?;
    let mut other_scores = Vec::new();
    for at in (first + 2..args.len()).step_by(2) {
        other_scores.push(given(at)?);
    }
    let (mut added, mut changed, mut last) = (0, 0, None);
    view.edit_or_create(call.key(), |set: &mut SortedSet, changes| {
        for (pair, given) in std::iter::once(first_score).chain(other_scores).enumerate() {
            set.update(args.at(first + 2 * pair + 1), changes, |old| {
                last = adding.decide(old, given);
                let new = last.filter(|new| !new.is_nan())?;
                added += usize::from(old.is_none());
                changed += usize::from(old != Some(new));
                Some(new)
            });
        }
    })?;
    if last.is_some_and(f64::is_nan) {
        return Err(CommandError::other("resulting score is not a number (NaN)"));
    }
    if adding.increments {
        score::reply_or_nil(last, reply);
    } else {
        reply.count(if adding.counts_changes { changed } else { added });
    }
    if changed > 0 {
        view.notify(Class::SortedSet, if adding.increments { "zincr" } else { "zadd" }, call.key());
    }
    Ok(())
}

fn zrem(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let removed = view.edit(call.key(), |set: &mut SortedSet, changes| {
        call.args.from(2).filter(|member| set.remove(member, changes)).count()
    })?;
    if removed > Some(0) {
        view.notify_removal(Class::SortedSet, "zrem", call.key());
    }
    reply.count(removed.unwrap_or(0));
    Ok(())
}

fn zcard(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.count(view.collection(call.key())?.map_or(0, SortedSet::len));
    Ok(())
}

fn zscore(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let set = view.collection::<SortedSet>(call.key())?;
    for member in call.args.from(2) {
        score::reply_or_nil(set.and_then(|set| set.score(member)), reply);
    }
    Ok(())
}

fn zmscore(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.array(call.args.len() - 2);
    zscore(view, call, reply)
}

fn rank(order: Order, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let with_score = match call.args.len() {
        3 => false,
        4 if call.args[3].eq_ignore_ascii_case(b"withscore") => true,
        4 => return Err(CommandError::Syntax),
        _ => return Err(CommandError::Arity(call.name())),
    };
    let found = view.collection::<SortedSet>(call.key())?.and_then(|set| {
        let (rank, score) = set.rank(&call.args[2])?;
        Some((if order == Order::Rising { rank } else { set.len() - 1 - rank }, score))
    });
    match (found, with_score) {
        (None, false) => reply.nil(),
        (None, true) => reply.nil_array(),
        (Some((rank, _)), false) => reply.count(rank),
        (Some((rank, score)), true) => {
            reply.array(2);
            reply.count(rank);
            score::reply(score, reply);
        }
    }
    Ok(())
}

fn zscan(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let scores = Values {
        keyword: "noscores",
        show: |value, reply| score::print(read_score(&value), |text| reply.bulk(text)),
    };
    entries::scan(SortedSet::entries, Some(scores), view, call, reply)
}

fn zrandmember(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let scores = Values {
        keyword: "withscores",
        show: |value, reply| score::reply(read_score(&value), reply),
    };
    entries::random(SortedSet::entries, Some(scores), view, call, reply)
}
