//! SORT and SORT_RO, over lists, sets and sorted sets.

use std::cmp::Ordering;
use std::ops::Range;

use heatsink_engine::collection::Changes;
use heatsink_engine::collection::hash::Hash;
use heatsink_engine::collection::list::{End, List};
use heatsink_engine::collection::set::Set;
use heatsink_engine::collection::sorted_set::{Order, SortedSet};
use heatsink_engine::{Key, Row, Value};
use memchr::{memchr, memmem};

use super::Arity::AtLeast;
use super::entries::ReplyLimit;
use super::parse::{self, Options};
use super::sorted_sets::{ranks_at, score};
use super::spec::Further;
use super::{
    Call, Class, Command, CommandError, Effect, Keys, MAX_REPLY_BYTES, Outcome, Run, View,
};
use crate::protocol::{Args, Reply};

pub const COMMANDS: &[Command] = &[
    Command::new(
        "sort",
        AtLeast(2),
        Keys::OneThenFound(|args| further_keys(args, true)),
        Effect::Grow,
        Run::Data(sort),
    ),
    Command::new(
        "sort_ro",
        AtLeast(2),
        Keys::OneThenFound(|args| further_keys(args, false)),
        Effect::Read,
        Run::Data(sort),
    ),
];

/// What an element of a stored result counts for, beside its bytes.
const ELEMENT_BYTES: usize = 16;

/// A request that cannot be read fails before it touches any key.
fn further_keys(args: Args<'_>, may_store: bool) -> Further {
    Sorting::parse(args, may_store).map_or(Further::default(), |sorting| {
        let mut patterns = sorting.gets.iter().chain(&sorting.by);
        Further { at: sorting.store_at, any: patterns.any(|it| matches!(it, Pattern::Key { .. })) }
    })
}

/// What BY or GET makes of an element.
#[derive(Clone, Copy)]
enum Pattern<'a> {
    Itself,
    Nothing,
    /// The string, or a field of the hash, whose key has the element between two parts.
    Key {
        prefix: &'a [u8],
        suffix: &'a [u8],
        field: Option<&'a [u8]>,
    },
}

impl<'a> Pattern<'a> {
    fn parse(text: &'a [u8]) -> Outcome<Self> {
        let Some(star) = memchr(b'*', parse::pattern(text)?) else {
            return Ok(if text == b"#" { Self::Itself } else { Self::Nothing });
        };
        let (prefix, rest) = (&text[..star], &text[star + 1..]);
        Ok(match memmem::find(rest, b"->").filter(|arrow| arrow + 2 < rest.len()) {
            Some(at) => Self::Key { prefix, suffix: &rest[..at], field: Some(&rest[at + 2..]) },
            None => Self::Key { prefix, suffix: rest, field: None },
        })
    }

    /// A key of the wrong type counts as absent. `key` is room to spell it in.
    fn look_up<'v>(
        self,
        element: &'v [u8],
        key: &mut Vec<u8>,
        view: &'v mut View<'_>,
    ) -> Option<Value<'v>> {
        let (prefix, suffix, field) = match self {
            Self::Itself => return Some(element.into()),
            Self::Nothing => return None,
            Self::Key { prefix, suffix, field } => (prefix, suffix, field),
        };
        key.clear();
        [prefix, element, suffix].iter().for_each(|part| key.extend_from_slice(part));
        let key = Key::new(key);
        view.fetch(key);
        let row = view.get(key)?;
        match field {
            Some(field) => Some(row.collection::<Hash>().ok()?.get(field)?.value),
            None => row.string().ok(),
        }
    }
}

/// Copies of strings, end to end.
#[derive(Default)]
struct Texts {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Texts {
    /// Returns true, which lets a walk go on.
    fn push(&mut self, text: &[u8]) -> bool {
        self.bytes.extend_from_slice(text);
        self.ends.push(self.bytes.len());
        true
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [0].iter().chain(&self.ends);
        starts.zip(&self.ends).map(|(&start, &end)| &self.bytes[start..end])
    }
}

/// Any number of elements may lead to the same large value.
fn check_copied(bytes: usize) -> Outcome {
    if bytes > MAX_REPLY_BYTES {
        let message = "the values that BY or GET leads to are past the limit of 1 GB";
        return Err(CommandError::other(message));
    }
    Ok(())
}

struct Sorting<'a> {
    /// Without one, the elements stay in the order that they have.
    by: Option<Pattern<'a>>,
    gets: Vec<Pattern<'a>>,
    /// What LIMIT leaves.
    page: Range<usize>,
    order: Order,
    as_text: bool,
    store_at: Option<usize>,
}

impl<'a> Sorting<'a> {
    fn parse(args: Args<'a>, may_store: bool) -> Outcome<Self> {
        let (mut by, mut gets, mut page) = (Some(Pattern::Itself), Vec::new(), 0..usize::MAX);
        let (mut order, mut as_text, mut store_at) = (Order::Rising, false, None);
        let mut options = Options::new(args, 2);
        while let Some(keyword) = options.keyword() {
            match keyword.as_str() {
                "asc" => order = Order::Rising,
                "desc" => order = Order::Falling,
                "alpha" => as_text = true,
                "limit" if options.remaining() >= 2 => {
                    let start = parse::int(options.value()?)?.max(0) as usize;
                    let count = usize::try_from(parse::int(options.value()?)?);
                    page = start..count.map_or(usize::MAX, |count| start + count);
                }
                "store" if may_store => {
                    options.value()?;
                    store_at = Some(args.len() - options.remaining() - 1);
                }
                "by" => {
                    let pattern = Pattern::parse(options.value()?)?;
                    by = by.and(matches!(pattern, Pattern::Key { .. }).then_some(pattern));
                }
                "get" => gets.push(Pattern::parse(options.value()?)?),
                _ => return Err(CommandError::Syntax),
            }
        }
        if gets.is_empty() {
            gets.push(Pattern::Itself);
        }
        Ok(Self { by, gets, page, order, as_text, store_at })
    }

    /// In a cluster, a pattern needs the sorted key's hash tag before its star.
    fn check_slots(&self, slot: u16) -> Outcome {
        let strays = |pattern: &Pattern<'_>| {
            let Pattern::Key { prefix, .. } = pattern else { return false };
            heatsink_wire::hash_tag(prefix).is_none() || heatsink_wire::slot(prefix) != slot
        };
        let option = match (self.by.iter().any(strays), self.gets.iter().any(strays)) {
            (true, _) => "BY",
            (_, true) => "GET",
            _ => return Ok(()),
        };
        Err(CommandError::other(format!(
            "{option} option of SORT denied in Cluster mode when keys formed by the pattern may be \
             in different slots."
        )))
    }

    /// Copies the elements that have to be sorted, or else just those of the page.
    fn elements(&mut self, row: &Row) -> Outcome<Texts> {
        let (mut elements, set) = (Texts::default(), row.collection::<Set>());
        // A set's own order is chance, which should not decide what is stored.
        if set.is_ok() && self.by.is_none() && self.store_at.is_some() {
            (self.by, self.as_text) = (Some(Pattern::Itself), true);
        }
        let (page, order) = match self.by {
            Some(_) => (0..usize::MAX, Order::Rising),
            None => (self.page.clone(), self.order),
        };
        if let Ok(set) = set {
            let mut places = 0..page.end;
            set.entries().each(|member, _| {
                places.next().is_some_and(|place| place < page.start || elements.push(member))
            });
        } else if let Ok(list) = row.collection::<List>() {
            let from = if order == Order::Rising { End::Left } else { End::Right };
            list.walk(ranks_at(page, 0..list.len(), order), from, |value| elements.push(&value));
        } else {
            let set = row.collection::<SortedSet>()?;
            set.walk(ranks_at(page, 0..set.len(), order), order, |it, _| elements.push(it));
        }
        Ok(elements)
    }

    /// The elements of the result, in order.
    fn arrange<'e>(&self, elements: &'e Texts, view: &mut View<'_>) -> Outcome<Vec<&'e [u8]>> {
        let (Some(by), key) = (self.by, &mut Vec::new()) else {
            return Ok(elements.iter().collect());
        };
        if !self.as_text {
            let weigh = |element| {
                let weight = match by.look_up(element, key, view).as_deref() {
                    None => Some(0.0),
                    Some(text) => score::parse(text),
                };
                Some((weight?, element))
            };
            let weighed: Vec<_> =
                elements.iter().map(weigh).collect::<Option<_>>().ok_or(CommandError::other(
                    "One or more scores can't be converted into double",
                ))?;
            return Ok(self.page_of(weighed));
        }
        if let Pattern::Itself = by {
            return Ok(self.page_of(elements.iter().map(|element| ((), element)).collect()));
        }
        let (mut weights, mut found) = (Texts::default(), Vec::new());
        for element in elements.iter() {
            let weight = by.look_up(element, key, view);
            weights.push(weight.as_deref().unwrap_or_default());
            found.push(weight.is_some());
            check_copied(weights.bytes.len())?;
        }
        // Equal weights leave the elements as they were, in either direction.
        let step = if self.order == Order::Rising { 1 } else { -1 };
        let weights = found.into_iter().zip(weights.iter()).zip((0..).map(|n: i64| n * step));
        Ok(self.page_of(weights.zip(elements.iter()).collect()))
    }

    /// Sorts by weight and then by element, but only as much as it takes to know the page.
    fn page_of<'e, W: PartialOrd>(&self, mut weighed: Vec<(W, &'e [u8])>) -> Vec<&'e [u8]> {
        let compare = |a: &(W, &[u8]), b: &(W, &[u8])| -> Ordering {
            let rising = a.partial_cmp(b).expect("no weight is NaN");
            if self.order == Order::Rising { rising } else { rising.reverse() }
        };
        if self.page.end < weighed.len() {
            weighed.select_nth_unstable_by(self.page.end, compare);
            weighed.truncate(self.page.end);
        }
        weighed.sort_unstable_by(compare);
        weighed.into_iter().skip(self.page.start).map(|(_, element)| element).collect()
    }
}

fn sort(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let mut sorting = Sorting::parse(call.args, call.resolved.command.writes())?;
    if view.node.cluster.is_some() {
        sorting.check_slots(heatsink_wire::slot(call.key().bytes))?;
    }
    let elements = view.get(call.key()).map(|row| sorting.elements(row)).transpose()?;
    let elements = elements.unwrap_or_default();
    let result = sorting.arrange(&elements, view)?;
    let mut wanted = result.iter().flat_map(|it| sorting.gets.iter().map(move |get| (it, get)));
    let key = &mut Vec::new();
    let Some(store_at) = sorting.store_at else {
        let limit = ReplyLimit::of(reply);
        reply.array(result.len() * sorting.gets.len());
        return wanted.try_for_each(|(element, get)| {
            reply.value_or_nil(get.look_up(element, key, view));
            limit.check(reply)
        });
    };
    // The first copy of the elements is bounded by their collection, so only the rest counts.
    let (mut list, mut copied) = (List::default(), 0usize);
    for (element, get) in wanted {
        let value = get.look_up(element, key, view).unwrap_or(Value::Plain(&[]));
        copied += ELEMENT_BYTES + value.len();
        check_copied(copied.saturating_sub(elements.bytes.len() + ELEMENT_BYTES * result.len()))?;
        list.push(End::Right, value, &mut Changes::default());
    }
    reply.count(list.len());
    view.store_result(call.key_at(store_at), list, Class::List, "sortstore");
    Ok(())
}
