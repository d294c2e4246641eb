//! A stream in RDB: nodes of entries, its history, and its groups.
//!
//! A node is a listpack. It starts with the counts of its live and deleted entries and a list of
//! field names, which an entry may use in place of its own. Ids are offsets from the node's.

use std::collections::BTreeMap;

use heatsink_engine::collection::stream::{
    Entry, GroupEditor, History, Id, Pending, Position, Stream,
};
use heatsink_engine::collection::{Changes, Collection};

use super::input::{Input, Text, require};
use super::output::Output;
use super::packed::{Items, Layout, Listpack};
use super::{Error, Result, form};

const DELETED: i64 = 1;
const SHARES_NAMES: i64 = 2;
/// A node that is written ends at these, as Valkey's do by default.
const NODE_ENTRIES: i64 = 100;
const NODE_BYTES: usize = 4096;
/// Stands for a time or a count that is not known.
const UNKNOWN: u64 = u64::MAX;

fn id_bytes(id: Id) -> [u8; 16] {
    (u128::from(id.ms) << 64 | u128::from(id.seq)).to_be_bytes()
}

fn raw_id(input: &mut Input<'_>) -> Result<Id> {
    Ok(Id { ms: u64::from_be_bytes(input.array()?), seq: u64::from_be_bytes(input.array()?) })
}

fn id(input: &mut Input<'_>) -> Result<Id> {
    Ok(Id { ms: input.length()?, seq: input.length()? })
}

/// A time, which must not be negative unless it is unknown.
fn time(input: &mut Input<'_>) -> Result<Option<u64>> {
    let time = input.signed(8)?;
    require(time >= -1).map(|()| time.try_into().ok())
}

/// Takes the next entries, and makes a node of them.
fn node<'a>(first: Entry<'a>, rest: &mut impl Iterator<Item = Entry<'a>>) -> Vec<u8> {
    let (names, mut body, mut count) = (first.items().step_by(2), Listpack::default(), 0);
    let mut next = Some(first);
    while let Some(entry) = next {
        let shares = entry.items().step_by(2).eq(names.clone());
        body.integer(if shares { SHARES_NAMES } else { 0 });
        body.integer(entry.id.ms.wrapping_sub(first.id.ms) as i64);
        body.integer(entry.id.seq.wrapping_sub(first.id.seq) as i64);
        let fields = entry.fields as i64;
        if shares {
            entry.items().skip(1).step_by(2).for_each(|value| body.text(value));
        } else {
            body.integer(fields);
            entry.items().for_each(|item| body.text(item));
        }
        body.integer(if shares { fields + 3 } else { 2 * fields + 4 });
        count += 1;
        next = if count < NODE_ENTRIES && body.size() < NODE_BYTES { rest.next() } else { None };
    }
    let mut head = Listpack::default();
    [count, 0, first.fields as i64].into_iter().for_each(|number| head.integer(number));
    names.for_each(|name| head.text(name));
    head.integer(0);
    head.finish_with(&body)
}

impl Output {
    fn id(&mut self, id: Id) {
        self.length(id.ms);
        self.length(id.seq);
    }

    pub(super) fn stream(&mut self, stream: &Stream) {
        // The count of nodes comes first, and is known last.
        self.raw(&[0x81]);
        let (count_at, mut nodes) = (self.position(), 0u64);
        self.raw(&nodes.to_be_bytes());
        let mut entries = stream.entries().range(Id::ZERO..=Id::MAX);
        while let Some(first) = entries.next()
            && self.string(&id_bytes(first.id))
        {
            self.string(&node(first, &mut entries));
            nodes += 1;
        }
        self.patch(count_at, &nodes.to_be_bytes());

        let history = stream.history();
        self.length(stream.entries().len() as u64);
        self.id(history.last);
        self.id(stream.entries().first().map_or(Id::ZERO, |entry| entry.id));
        self.id(history.max_deleted);
        self.length(history.added);
        self.length(stream.groups().len() as u64);
        for (name, group) in stream.groups() {
            self.string(name);
            self.id(group.position.last);
            self.length(group.position.read.unwrap_or(UNKNOWN));
            self.length(group.pending.len() as u64);
            for (&id, pending) in &group.pending {
                self.raw(&id_bytes(id));
                self.raw(&pending.delivered.to_le_bytes());
                self.length(pending.deliveries);
            }
            self.length(group.consumers.len() as u64);
            for (name, consumer) in &group.consumers {
                self.string(name);
                self.raw(&consumer.times.seen.to_le_bytes());
                self.raw(&consumer.times.active.unwrap_or(UNKNOWN).to_le_bytes());
                self.length(consumer.pending.len() as u64);
                consumer.pending.iter().for_each(|&id| _ = self.raw(&id_bytes(id)));
            }
        }
    }
}

pub fn read(form: u8, input: &mut Input<'_>) -> Result<Stream> {
    let (mut stream, changes) = (Stream::default(), &mut Changes::default());
    for _ in 0..input.length()? {
        read_node(&mut stream, input)?;
    }
    let (len, last) = (input.length()?, id(input)?);
    let mut history = History { last, max_deleted: Id::ZERO, added: len };
    if form >= form::STREAM_2 {
        (_, history.max_deleted, history.added) = (id(input)?, id(input)?, input.length()?);
    }
    require(len == stream.entries().len() as u64 && last >= stream.history().last)?;
    stream.set_history(history, changes);

    for _ in 0..input.length()? {
        let (name, last) = (input.string()?, id(input)?);
        let read = if form >= form::STREAM_2 { input.length()? } else { UNKNOWN };
        let position = Position { last, read: (read != UNKNOWN).then_some(read) };
        require(stream.add_group(&name, position, changes))?;
        let before = stream.footprint();
        let outcome = stream.edit_group(&name, changes, |it| read_group(form, it, input, before));
        outcome.expect("the group was just added")?;
        input.allow(stream.footprint())?;
    }
    if form >= form::REDIS_STREAM_4 {
        skip_producers(input)?;
    }
    Ok(stream)
}

/// Reads `count` items. Each takes far more room in memory than in a listpack.
fn texts<'a>(count: i64, items: &mut Items<'a>, input: &Input<'_>) -> Result<Vec<Text<'a>>> {
    require(count >= 0)?;
    input.allow((count as usize).saturating_mul(2 * size_of::<Text<'_>>()))?;
    (0..count).map(|_| items.text()).collect()
}

fn read_node(stream: &mut Stream, input: &mut Input<'_>) -> Result<()> {
    let (base, bytes) = (input.string()?, input.string()?);
    require(base.len() == 16)?;
    let base = raw_id(&mut Input::plain(&base))?;
    let items = &mut Items::new(Layout::Listpack, &bytes)?;
    let (live, _deleted, before) = (items.integer()?, items.integer()?, stream.entries().len());
    let names = texts(items.integer()?, items, input)?;
    let name_bytes = names.iter().map(|name| name.len()).sum();
    require(items.integer()? == 0)?;
    while items.has_more()? {
        let flags = items.integer()?;
        let ms = base.ms.wrapping_add_signed(items.integer()?);
        let id = Id { ms, seq: base.seq.wrapping_add_signed(items.integer()?) };
        let shares = flags & SHARES_NAMES != 0;
        let count = if shares { names.len() as i64 } else { items.integer()?.saturating_mul(2) };
        let own = texts(count, items, input)?;
        // How many items the entry had, for reading backwards.
        items.integer()?;
        if flags & DELETED != 0 {
            continue;
        }
        require(count > 0 && id > stream.history().last)?;
        if shares {
            input.spend(name_bytes)?;
            let pairs = names.iter().zip(&own).flat_map(|(name, value)| [&**name, &**value]);
            stream.add(id, pairs, &mut Changes::default());
        } else {
            stream.add(id, own.iter().map(|item| &**item), &mut Changes::default());
        }
        input.allow(stream.footprint())?;
    }
    require(live == (stream.entries().len() - before) as i64)
}

/// `footprint` is the stream's without the group.
fn read_group(
    form: u8,
    editor: &mut GroupEditor<'_, '_>,
    input: &mut Input<'_>,
    mut footprint: usize,
) -> Result<()> {
    /// More than a pending entry or a consumer takes, without its name.
    const PART_BYTES: usize = 256;
    let mut grow = |input: &Input<'_>, name_bytes: usize| {
        footprint += PART_BYTES + name_bytes;
        input.allow(footprint)
    };
    let mut unowned = BTreeMap::new();
    for _ in 0..input.length()? {
        let (id, delivery) = (raw_id(input)?, (time(input)?.unwrap_or(0), input.length()?));
        require(unowned.insert(id, delivery).is_none())?;
        grow(input, 0)?;
    }
    let mut own = |editor: &mut GroupEditor<'_, '_>, name: &[u8], input: &mut Input<'_>| {
        let (consumer, _) = editor.group().consumers.get_key_value(name).expect("it was seen");
        let consumer = consumer.clone();
        for _ in 0..input.length()? {
            let id = raw_id(input)?;
            let (delivered, deliveries) = unowned.remove(&id).ok_or(Error::Malformed)?;
            // The name is looked up for each entry.
            input.spend(name.len())?;
            editor.assign(id, Pending { consumer: consumer.clone(), delivered, deliveries });
        }
        Ok(())
    };
    for _ in 0..input.length()? {
        let (name, seen) = (input.string()?, time(input)?.unwrap_or(0));
        let active = if form >= form::STREAM_3 { time(input)? } else { Some(seen) };
        grow(input, name.len())?;
        require(editor.see(&name, seen))?;
        if let Some(active) = active {
            editor.activate(&name, active);
            editor.see(&name, seen);
        }
        own(editor, &name, input)?;
    }
    // Redis shows what XNACK has released as pending with a consumer that has no name.
    if form >= form::REDIS_STREAM_5 {
        let is_new = !editor.group().consumers.contains_key(&b""[..]) && editor.see(b"", 0);
        own(editor, b"", input)?;
        if is_new && editor.group().consumers[&b""[..]].pending.is_empty() {
            editor.remove_consumer(b"");
        }
    }
    require(unowned.is_empty())
}

/// Passes over what Redis remembers for `XADD IDMP`, which does not exist here.
fn skip_producers(input: &mut Input<'_>) -> Result<()> {
    let (_seconds, _most) = (input.length()?, input.length()?);
    for _ in 0..input.length()? {
        input.string()?;
        for _ in 0..input.length()? {
            input.string()?;
            id(input)?;
        }
    }
    let (_added, _duplicates) = (input.length()?, input.length()?);
    Ok(())
}
