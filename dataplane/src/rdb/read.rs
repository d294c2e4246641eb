//! Reads a value in any of RDB's forms.

use heatsink_engine::collection::hash::Hash;
use heatsink_engine::collection::list::{End, List};
use heatsink_engine::collection::set::Set;
use heatsink_engine::collection::sorted_set::SortedSet;
use heatsink_engine::collection::{Changes, Collection};
use heatsink_engine::{Millis, Row};

use super::input::{Input, Text, require};
use super::packed::{Items, Layout};
use super::{Error, Result, VALKEY_VERSION, form, stream};

/// Where a value is to go, and when.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub key: &'a [u8],
    pub deadline: Option<Millis>,
    pub now: Millis,
}

/// Reads a value that RDB `version` stores in `form`. A hash whose fields have all expired gives
/// no row.
pub fn read_value(
    form: u8,
    version: u16,
    input: &mut Input<'_>,
    to: Destination<'_>,
) -> Result<Option<Row>> {
    let of_valkey = version >= VALKEY_VERSION;
    require(
        form < form::VALKEY_HASH_EXPIRING || (form == form::VALKEY_HASH_EXPIRING) == of_valkey,
    )?;
    let mut collection: Box<dyn Collection> = match form {
        form::STRING => return Ok(Some(Row::new(to.key, (*input.string()?).into(), to.deadline))),
        form::LIST | form::LIST_ZIPLIST | form::LIST_ZIPLISTS | form::LIST_LISTPACKS => {
            Box::new(list(form, input)?)
        }
        form::SET | form::SET_INTSET | form::SET_LISTPACK => Box::new(set(form, input)?),
        form::ZSET_TEXT | form::ZSET | form::ZSET_ZIPLIST | form::ZSET_LISTPACK => {
            Box::new(sorted_set(form, input)?)
        }
        form::HASH
        | form::HASH_ZIPLIST
        | form::HASH_LISTPACK
        | form::VALKEY_HASH_EXPIRING
        | form::REDIS_HASH_EXPIRING
        | form::REDIS_HASH_LISTPACK_EXPIRING => Box::new(hash(form, input)?),
        form::STREAM_1
        | form::STREAM_2
        | form::STREAM_3
        | form::REDIS_STREAM_4
        | form::REDIS_STREAM_5 => Box::new(stream::read(form, input)?),
        _ => return Err(Error::Malformed),
    };
    require(!collection.is_void())?;
    collection.expire(to.now, usize::MAX, &mut Changes::default());
    Ok((!collection.is_void()).then(|| Row::of_collection(to.key, collection, to.deadline)))
}

/// Reads a count, and lets `add` read that many parts into the collection.
fn counted<'a, C: Collection>(
    collection: &mut C,
    input: &mut Input<'a>,
    mut add: impl FnMut(&mut C, &mut Input<'a>) -> Result<()>,
) -> Result<()> {
    for _ in 0..input.length()? {
        add(collection, input)?;
        input.allow(collection.footprint())?;
    }
    Ok(())
}

/// Reads a container, and lets `add` read parts from it until it ends.
fn contained<C: Collection>(
    layout: Layout,
    collection: &mut C,
    input: &mut Input<'_>,
    mut add: impl FnMut(&mut C, &mut Items<'_>) -> Result<()>,
) -> Result<()> {
    let bytes = input.string()?;
    let mut items = Items::new(layout, &bytes)?;
    while items.has_more()? {
        add(collection, &mut items)?;
        input.allow(collection.footprint())?;
    }
    Ok(())
}

fn layout(form: u8) -> Layout {
    match form {
        form::SET_INTSET => Layout::Intset,
        ..=form::LIST_ZIPLISTS => Layout::Ziplist,
        _ => Layout::Listpack,
    }
}

fn list(form: u8, input: &mut Input<'_>) -> Result<List> {
    const PLAIN_NODE: u64 = 1;
    const PACKED_NODE: u64 = 2;
    fn push(list: &mut List, element: Result<Text<'_>>) -> Result<()> {
        element.map(|it| list.push(End::Right, (*it).into(), &mut Changes::default()))
    }
    let node = |list: &mut List, input: &mut Input<'_>| {
        contained(layout(form), list, input, |list, items| push(list, items.text()))
    };
    let mut list = List::default();
    match form {
        form::LIST => counted(&mut list, input, |list, input| push(list, input.string())),
        form::LIST_ZIPLIST => node(&mut list, input),
        form::LIST_ZIPLISTS => counted(&mut list, input, node),
        _ => counted(&mut list, input, |list, input| match input.length()? {
            PLAIN_NODE => push(list, input.string()),
            PACKED_NODE => node(list, input),
            _ => Err(Error::Malformed),
        }),
    }?;
    Ok(list)
}

fn set(form: u8, input: &mut Input<'_>) -> Result<Set> {
    let add = |set: &mut Set, member: &[u8]| require(set.insert(member, &mut Changes::default()));
    let mut set = Set::default();
    match form {
        form::SET => counted(&mut set, input, |set, input| add(set, &input.string()?)),
        _ => contained(layout(form), &mut set, input, |set, items| add(set, &items.text()?)),
    }?;
    Ok(set)
}

fn sorted_set(form: u8, input: &mut Input<'_>) -> Result<SortedSet> {
    let parse = |text: &[u8]| {
        str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(Error::Malformed)
    };
    let add = |set: &mut SortedSet, member: &[u8], score: f64| {
        let before = set.len();
        require(!score.is_nan())?;
        set.insert(member, score, &mut Changes::default());
        require(set.len() > before)
    };
    let mut set = SortedSet::default();
    match form {
        form::ZSET => counted(&mut set, input, |set, input| {
            add(set, &input.string()?, f64::from_le_bytes(input.array()?))
        }),
        form::ZSET_TEXT => counted(&mut set, input, |set, input| {
            let member = input.string()?;
            let score = match input.byte()? {
                253 => f64::NAN,
                254 => f64::INFINITY,
                255 => f64::NEG_INFINITY,
                len => parse(input.take(len.into())?)?,
            };
            add(set, &member, score)
        }),
        _ => contained(layout(form), &mut set, input, |set, items| {
            add(set, &items.text()?, parse(&items.text()?)?)
        }),
    }?;
    Ok(set)
}

fn hash(form: u8, input: &mut Input<'_>) -> Result<Hash> {
    let add = |hash: &mut Hash, name: &[u8], value: &[u8], deadline: Option<Millis>| {
        require(deadline.is_none_or(|deadline| i64::try_from(deadline).is_ok()))?;
        require(hash.set(name, value, deadline.into(), &mut Changes::default()))
    };
    let earliest = match form >= form::REDIS_HASH_EXPIRING {
        true => u64::from_le_bytes(input.array()?),
        false => 0,
    };
    let mut hash = Hash::default();
    match form {
        form::HASH => counted(&mut hash, input, |hash, input| {
            add(hash, &input.string()?, &input.string()?, None)
        }),
        form::VALKEY_HASH_EXPIRING => counted(&mut hash, input, |hash, input| {
            let (name, value, deadline) = (input.string()?, input.string()?, input.signed(8)?);
            add(hash, &name, &value, (deadline != -1).then_some(deadline as Millis))
        }),
        form::REDIS_HASH_EXPIRING => counted(&mut hash, input, |hash, input| {
            let deadline = input.length()?.checked_sub(1).map(|it| it.saturating_add(earliest));
            add(hash, &input.string()?, &input.string()?, deadline)
        }),
        form::REDIS_HASH_LISTPACK_EXPIRING => {
            contained(layout(form), &mut hash, input, |hash, items| {
                let (name, value, deadline) = (items.text()?, items.text()?, items.integer()?);
                add(hash, &name, &value, (deadline != 0).then_some(deadline as Millis))
            })
        }
        _ => contained(layout(form), &mut hash, input, |hash, items| {
            add(hash, &items.text()?, &items.text()?, None)
        }),
    }?;
    Ok(hash)
}
