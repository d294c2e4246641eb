//! Unions, intersections and differences of sorted sets. A set counts as one whose scores are 1.

use std::borrow::Cow;

use hashbrown::HashMap;
use heatsink_engine::Row;
use heatsink_engine::collection::Changes;
use heatsink_engine::collection::set::Set;
use heatsink_engine::collection::sorted_set::{Order, SortedSet};

use self::Operation::{Difference, Intersection, Union};
use super::{Shape, score};
use crate::commands::Arity::AtLeast;
use crate::commands::entries::ReplyLimit;
use crate::commands::parse::{self, Keyword, Options};
use crate::commands::{
    Call, Class, Command, CommandError, Effect, Handler, Keys, Outcome, Run, View,
};
use crate::protocol::Reply;

const fn reader(name: &'static str, handler: Handler) -> Command {
    let keys = Keys::Counted { count_at: 1, step: 1 };
    Command::new(name, AtLeast(3), keys, Effect::Read, Run::Data(handler))
}

const fn storer(name: &'static str, handler: Handler) -> Command {
    Command::new(name, AtLeast(4), Keys::OneThenCounted, Effect::Grow, Run::Data(handler))
}

pub const COMMANDS: &[Command] = &[
    reader("zunion", |view, call, reply| show(Union, view, call, reply)),
    reader("zinter", |view, call, reply| show(Intersection, view, call, reply)),
    reader("zdiff", |view, call, reply| show(Difference, view, call, reply)),
    reader("zintercard", zintercard),
    storer("zunionstore", |view, call, reply| store(Union, view, call, reply)),
    storer("zinterstore", |view, call, reply| store(Intersection, view, call, reply)),
    storer("zdiffstore", |view, call, reply| store(Difference, view, call, reply)),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Union,
    Intersection,
    Difference,
}

/// What becomes of the result.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Show,
    Store,
    Count,
}

/// A set may have to spell out a member that it keeps as a number.
type Member<'a> = Cow<'a, [u8]>;

#[derive(Clone, Copy)]
enum Input<'a> {
    Absent,
    Plain(&'a Set),
    Sorted(&'a SortedSet),
}

impl<'a> Input<'a> {
    fn of(row: Option<&'a Row>) -> Outcome<Self> {
        let Some(row) = row else { return Ok(Self::Absent) };
        Ok(row.collection().map(Self::Sorted).or_else(|_| row.collection().map(Self::Plain))?)
    }

    fn len(self) -> usize {
        match self {
            Self::Absent => 0,
            Self::Plain(set) => set.entries().len(),
            Self::Sorted(set) => set.len(),
        }
    }

    fn score(self, member: &[u8]) -> Option<f64> {
        match self {
            Self::Absent => None,
            Self::Plain(set) => set.contains(member).then_some(1.0),
            Self::Sorted(set) => set.score(member),
        }
    }

    /// Visits the members while `visit` returns true.
    fn each(self, visit: &mut dyn FnMut(Member<'a>, f64) -> bool) {
        match self {
            Self::Absent => {}
            Self::Plain(set) => _ = set.entries().each(|it, _| visit(it.to_vec().into(), 1.0)),
            Self::Sorted(set) => {
                set.walk(0..set.len(), Order::Rising, |it, score| visit(it.into(), score));
            }
        }
    }
}

/// Infinity times zero, or minus infinity, counts as zero.
fn or_zero(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

struct Request<'a> {
    operation: Operation,
    /// Each with its weight. But for a difference, the smallest comes first. That is quickest, and
    /// scores are then added up, and so rounded, in Valkey's order.
    inputs: Vec<(Input<'a>, f64)>,
    /// Joins the score so far with the next.
    aggregate: fn(f64, f64) -> f64,
    with_scores: bool,
    /// 0 is none.
    limit: usize,
}

impl<'a> Request<'a> {
    fn parse(
        operation: Operation,
        to: Use,
        view: &'a mut View<'_>,
        call: &Call<'_>,
    ) -> Outcome<Self> {
        let first = if to == Use::Store { 3 } else { 2 };
        let count = match parse::int(&call.args[first - 1])? {
            ..=0 => {
                let message =
                    format!("at least 1 input key is needed for '{}' command", call.name());
                return Err(CommandError::other(message));
            }
            count if count as usize > call.args.len() - first => return Err(CommandError::Syntax),
            count => count as usize,
        };
        let rows = view.rows((first..first + count).map(|at| call.key_at(at)));
        let inputs = rows.into_iter().map(|row| Ok((Input::of(row)?, 1.0)));
        let mut inputs = inputs.collect::<Outcome<Vec<_>>>()?;

        let sum: fn(f64, f64) -> f64 = |total, next| or_zero(total + next);
        let (mut aggregate, mut with_scores, mut limit) = (sum, false, 0);
        let joins_scores = operation != Difference && to != Use::Count;
        let mut options = Options::new(call.args, first + count);
        while let Some(keyword) = options.keyword() {
            match keyword.as_str() {
                "weights" if joins_scores && options.remaining() >= count => {
                    for (_, weight) in &mut inputs {
                        *weight = score::parse(options.value()?)
                            .ok_or_else(|| CommandError::other("weight value is not a float"))?;
                    }
                }
                "aggregate" if joins_scores => {
                    aggregate = match Keyword::new(options.value()?).as_str() {
                        "sum" => sum,
                        "min" => |least, next| if next < least { next } else { least },
                        "max" => |most, next| if next > most { next } else { most },
                        _ => return Err(CommandError::Syntax),
                    }
                }
                "withscores" if to == Use::Show => with_scores = true,
                "limit" if to == Use::Count => {
                    limit = parse::at_least(0, options.value()?, "LIMIT can't be negative")?;
                }
                _ => return Err(CommandError::Syntax),
            }
        }
        if operation != Difference {
            inputs.sort_by_key(|(input, _)| input.len());
        }
        Ok(Self { operation, inputs, aggregate, with_scores, limit })
    }

    /// Visits the members of the result in any order, while `visit` returns true.
    fn each(&self, visit: &mut dyn FnMut(Member<'a>, f64) -> bool) {
        let ((first, weight), others) = (self.inputs[0], &self.inputs[1..]);
        match self.operation {
            Union => _ = self.union().into_iter().all(|(member, score)| visit(member, score)),
            Intersection => first.each(&mut |member, score| {
                let total =
                    others.iter().try_fold(or_zero(score * weight), |total, (it, weight)| {
                        Some((self.aggregate)(total, it.score(&member)? * weight))
                    });
                total.is_none_or(|total| visit(member, total))
            }),
            Difference => {
                // An input is walked once if that is less work than a search for each member.
                let (short, long): (Vec<_>, Vec<_>) =
                    others.iter().map(|it| it.0).partition(|it| it.len() < first.len() / 4);
                let mut excluded = hashbrown::HashSet::new();
                for input in short {
                    input.each(&mut |member, _| {
                        excluded.insert(member);
                        true
                    });
                }
                first.each(&mut |member, score| {
                    excluded.contains(&member)
                        || long.iter().any(|it| it.score(&member).is_some())
                        || visit(member, score)
                });
            }
        }
    }

    fn union(&self) -> HashMap<Member<'a>, f64> {
        let mut totals = HashMap::with_capacity(self.inputs.last().map_or(0, |it| it.0.len()));
        for (input, weight) in &self.inputs {
            input.each(&mut |member, score| {
                let score = or_zero(score * weight);
                let join = |total: &mut f64| *total = (self.aggregate)(*total, score);
                totals.entry(member).and_modify(join).or_insert(score);
                true
            });
        }
        totals
    }

    /// The result, in a sorted set's order.
    fn result(&self) -> Vec<(f64, Member<'a>)> {
        let mut result = Vec::new();
        self.each(&mut |member, score| {
            result.push((score, member));
            true
        });
        result.sort_unstable_by(|a, b| a.partial_cmp(b).expect("no score is NaN"));
        result
    }
}

fn show(operation: Operation, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let request = Request::parse(operation, Use::Show, view, call)?;
    let (result, shape) = (request.result(), Shape::of(request.with_scores, reply));
    let limit = ReplyLimit::of(reply);
    shape.begin(result.len(), reply);
    result.iter().try_for_each(|(score, member)| {
        shape.write(member, *score, reply);
        limit.check(reply)
    })
}

fn store(operation: Operation, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let mut set = SortedSet::default();
    for (score, member) in Request::parse(operation, Use::Store, view, call)?.result() {
        set.insert(&member, score, &mut Changes::default());
    }
    reply.count(set.len());
    view.store_result(call.key(), set, Class::SortedSet, call.name());
    Ok(())
}

fn zintercard(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (request, mut count) = (Request::parse(Intersection, Use::Count, view, call)?, 0);
    request.each(&mut |_, _| {
        count += 1;
        count != request.limit
    });
    reply.count(count);
    Ok(())
}
