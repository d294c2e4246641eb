//! Commands that read, count, copy or remove a range of a sorted set.
//!
//! Whatever its ends are given as, a range is first turned into ranks.

use std::ops::Range;

use heatsink_engine::collection::Changes;
use heatsink_engine::collection::sorted_set::Order::{self, Falling, Rising};
use heatsink_engine::collection::sorted_set::SortedSet;

use super::{Shape, command, ranks_at, remove_ranks, score};
use crate::commands::Arity::{AtLeast, Exactly};
use crate::commands::Effect::{Grow, Read, Write};
use crate::commands::parse::{self, Options};
use crate::commands::{Call, Class, Command, CommandError, Handler, Keys, Outcome, Run, View};
use crate::protocol::{Args, Reply};

const fn reader(name: &'static str, handler: Handler) -> Command {
    command(name, AtLeast(4), Read, handler)
}

const fn remover(name: &'static str, handler: Handler) -> Command {
    command(name, Exactly(4), Write, handler)
}

pub const COMMANDS: &[Command] = &[
    reader("zrange", |view, call, reply| read(None, view, call, reply)),
    reader("zrevrange", |view, call, reply| read(Some((By::Rank, Falling)), view, call, reply)),
    reader("zrangebyscore", |view, call, reply| read(Some((By::Score, Rising)), view, call, reply)),
    reader("zrevrangebyscore", |view, call, reply| {
        read(Some((By::Score, Falling)), view, call, reply)
    }),
    reader("zrangebylex", |view, call, reply| read(Some((By::Bytes, Rising)), view, call, reply)),
    reader("zrevrangebylex", |view, call, reply| {
        read(Some((By::Bytes, Falling)), view, call, reply)
    }),
    Command::new("zrangestore", AtLeast(5), Keys::Pair(1), Grow, Run::Data(zrangestore)),
    command("zcount", Exactly(4), Read, |view, call, reply| count(By::Score, view, call, reply)),
    command("zlexcount", Exactly(4), Read, |view, call, reply| count(By::Bytes, view, call, reply)),
    remover("zremrangebyrank", |view, call, reply| remove(By::Rank, view, call, reply)),
    remover("zremrangebyscore", |view, call, reply| remove(By::Score, view, call, reply)),
    remover("zremrangebylex", |view, call, reply| remove(By::Bytes, view, call, reply)),
];

/// What the ends of a range are given as.
#[derive(Clone, Copy, PartialEq, Eq)]
enum By {
    Rank,
    Score,
    Bytes,
}

/// One end of a range, as a place between two members.
#[derive(Clone, Copy)]
enum Cut<'a> {
    First,
    Last,
    /// Before the member at this index, or after it. A negative one counts from the end.
    Index(i64, bool),
    /// Before those with this score, or after them.
    Score(f64, bool),
    /// Before this member, or after it.
    Member(&'a [u8], bool),
}

impl<'a> Cut<'a> {
    fn parse(by: By, text: &'a [u8], is_upper: bool) -> Outcome<Self> {
        let score = |text: &[u8], after| {
            let score = if text.is_empty() { Some(0.0) } else { score::parse_saturating(text) };
            let cut = score.map(|score| Self::Score(score, after));
            cut.ok_or_else(|| CommandError::other("min or max is not a float"))
        };
        match (by, text) {
            (By::Rank, _) => Ok(Self::Index(parse::int(text)?, is_upper)),
            (By::Score, [b'(', open @ ..]) => score(open, !is_upper),
            (By::Score, closed) => score(closed, is_upper),
            (By::Bytes, b"-") => Ok(Self::First),
            (By::Bytes, b"+") => Ok(Self::Last),
            (By::Bytes, [b'(', open @ ..]) => Ok(Self::Member(open, !is_upper)),
            (By::Bytes, [b'[', closed @ ..]) => Ok(Self::Member(closed, is_upper)),
            (By::Bytes, _) => Err(CommandError::other("min or max not valid string range item")),
        }
    }

    /// How many members are before it.
    fn place_in(self, set: &SortedSet) -> usize {
        let len = set.len() as i64;
        match self {
            Self::First | Self::Score(f64::NEG_INFINITY, false) => 0,
            Self::Last | Self::Score(f64::INFINITY, true) => set.len(),
            Self::Index(index, after) => {
                let index = if index < 0 { index + len } else { index };
                index.saturating_add(after.into()).clamp(0, len) as usize
            }
            Self::Score(score, after) => set.count_below_score(score, after),
            Self::Member(member, after) => set.count_below_member(member, after),
        }
    }
}

#[derive(Clone, Copy)]
struct Span<'a>(Cut<'a>, Cut<'a>);

impl<'a> Span<'a> {
    fn parse(by: By, lower: &'a [u8], upper: &'a [u8]) -> Outcome<Self> {
        Ok(Self(Cut::parse(by, lower, false)?, Cut::parse(by, upper, true)?))
    }

    fn places_in(self, set: &SortedSet) -> Range<usize> {
        let end = self.1.place_in(set);
        self.0.place_in(set).min(end)..end
    }
}

/// The arguments of ZRANGE and its kin.
struct Query<'a> {
    by: By,
    span: Span<'a>,
    order: Order,
    /// What LIMIT leaves of the range.
    page: Range<usize>,
    with_scores: bool,
}

impl<'a> Query<'a> {
    /// The ends are at `at`. A command whose name says how to go is `fixed`.
    fn parse(args: Args<'a>, at: usize, fixed: Option<(By, Order)>, stores: bool) -> Outcome<Self> {
        let (mut by, mut order) = fixed.unzip();
        let (mut offset, mut count, mut with_scores) = (0, -1, false);
        let mut options = Options::new(args, at + 2);
        while let Some(keyword) = options.keyword() {
            match keyword.as_str() {
                "withscores" if !stores => with_scores = true,
                "limit" if options.remaining() >= 2 => {
                    offset = parse::int(options.value()?)?;
                    count = parse::int(options.value()?)?;
                }
                "rev" if order.is_none() => order = Some(Falling),
                "byscore" if by.is_none() => by = Some(By::Score),
                "bylex" if by.is_none() => by = Some(By::Bytes),
                _ => return Err(CommandError::Syntax),
            }
        }
        let (by, order) = (by.unwrap_or(By::Rank), order.unwrap_or(Rising));
        if by == By::Rank && count != -1 {
            return Err(CommandError::other(
                "syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
            ));
        }
        if by == By::Bytes && with_scores {
            let message = "syntax error, WITHSCORES not supported in combination with BYLEX";
            return Err(CommandError::other(message));
        }
        let span = match (by, order) {
            (By::Rank, _) | (_, Rising) => Span::parse(by, args.at(at), args.at(at + 1))?,
            (_, Falling) => Span::parse(by, args.at(at + 1), args.at(at))?,
        };
        // A negative offset skips everything, and a negative count takes everything.
        let [offset, count] = [offset, count].map(|it| usize::try_from(it).unwrap_or(usize::MAX));
        Ok(Self { by, span, order, page: offset..offset.saturating_add(count), with_scores })
    }

    fn ranks_in(&self, set: &SortedSet) -> Range<usize> {
        match self.by {
            By::Rank => ranks_at(self.span.places_in(set), 0..set.len(), self.order),
            _ => ranks_at(self.page.clone(), self.span.places_in(set), self.order),
        }
    }
}

fn read(
    fixed: Option<(By, Order)>,
    view: &mut View<'_>,
    call: &Call<'_>,
    reply: &mut Reply,
) -> Outcome {
    let query = Query::parse(call.args, 2, fixed, false)?;
    let Some(set) = view.collection(call.key())? else {
        reply.array(0);
        return Ok(());
    };
    let (ranks, shape) = (query.ranks_in(set), Shape::of(query.with_scores, reply));
    shape.begin(ranks.len(), reply);
    shape.write_ranks(set, ranks, query.order, reply)
}

fn zrangestore(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (query, mut copy) = (Query::parse(call.args, 3, None, true)?, SortedSet::default());
    if let Some(set) = view.collection::<SortedSet>(call.key_at(2))? {
        set.walk(query.ranks_in(set), Rising, |member, score| {
            copy.insert(member, score, &mut Changes::default());
            true
        });
    }
    reply.count(copy.len());
    view.store_result(call.key(), copy, Class::SortedSet, "zrangestore");
    Ok(())
}

fn count(by: By, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let span = Span::parse(by, call.args.at(2), call.args.at(3))?;
    reply.count(view.collection(call.key())?.map_or(0, |set| span.places_in(set).len()));
    Ok(())
}

fn remove(by: By, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let span = Span::parse(by, call.args.at(2), call.args.at(3))?;
    let removed = remove_ranks(view, call.key(), call.name(), |set| Ok(span.places_in(set)))?;
    reply.count(removed.unwrap_or(0));
    Ok(())
}
