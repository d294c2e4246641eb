//! A stream as a header and elements: one for each entry, group, consumer and pending entry.
//!
//! Elements may arrive in any order, so one that needs a group or a consumer makes it, and the
//! element of that group or consumer fills it in later.

use super::codec::{Reader, put_id, put_item, put_number};
use super::{Group, History, Id, Pending, Position, Stream, Times};
use crate::collection::{Collection, Kind, Malformed};

/// The first byte of an element's name.
const ENTRY: u8 = b'e';
const GROUP: u8 = b'g';
/// In the name of a group's part, the byte after the group's name.
const CONSUMER: u8 = b'c';
const PENDING: u8 = b'p';

/// How many parts one call of `shed` frees.
const SHED_PARTS: usize = 256;

#[inline]
pub(super) fn entry_name(id: Id) -> [u8; 17] {
    let mut name = [ENTRY; 17];
    name[1..].copy_from_slice(&id.to_bytes());
    name
}

/// An element of a group.
#[derive(Clone, Copy)]
pub(super) enum Part<'a> {
    Position,
    Consumer(&'a [u8]),
    Pending(Id),
}

impl Part<'_> {
    pub fn name<'a>(self, group: &[u8], out: &'a mut Vec<u8>) -> &'a [u8] {
        out.clear();
        out.push(GROUP);
        put_item(group, out);
        let (tag, rest) = match self {
            Self::Position => return out,
            Self::Consumer(name) => (CONSUMER, name),
            Self::Pending(id) => (PENDING, &id.to_bytes()[..]),
        };
        out.push(tag);
        out.extend_from_slice(rest);
        out
    }
}

enum Name<'a> {
    Entry(Id),
    OfGroup(&'a [u8], Part<'a>),
}

fn parse_name(name: &[u8]) -> Result<Name<'_>, Malformed> {
    let mut reader = match name {
        [ENTRY, id @ ..] => return Id::from_bytes(id).map(Name::Entry),
        [GROUP, rest @ ..] => Reader(rest),
        _ => return Err(Malformed),
    };
    let group = reader.item()?;
    let part = match reader.0 {
        [] => Part::Position,
        [CONSUMER, name @ ..] => Part::Consumer(name),
        [PENDING, id @ ..] => Part::Pending(Id::from_bytes(id)?),
        _ => return Err(Malformed),
    };
    Ok(Name::OfGroup(group, part))
}

/// The value of a group's element.
pub(super) trait Stored {
    fn put(&self, out: &mut Vec<u8>);
}

/// Appends a value, if there is one.
pub(super) fn store(value: Option<&impl Stored>, out: &mut Vec<u8>) -> bool {
    value.map(|value| value.put(out)).is_some()
}

fn put_optional(number: Option<u64>, out: &mut Vec<u8>) {
    put_number(number.map_or(0, |number| number.saturating_add(1)), out);
}

impl Stored for Position {
    fn put(&self, out: &mut Vec<u8>) {
        put_id(self.last, out);
        put_optional(self.read, out);
    }
}

impl Stored for Times {
    fn put(&self, out: &mut Vec<u8>) {
        put_number(self.seen, out);
        put_optional(self.active, out);
    }
}

impl Stored for Pending {
    fn put(&self, out: &mut Vec<u8>) {
        put_number(self.delivered, out);
        put_number(self.deliveries, out);
        out.extend_from_slice(&self.consumer);
    }
}

impl Group {
    fn element(&self, part: Part<'_>, out: &mut Vec<u8>) -> bool {
        match part {
            Part::Position => store(Some(&self.position), out),
            Part::Consumer(name) => store(self.consumers.get(name).map(|it| &it.times), out),
            Part::Pending(id) => store(self.pending.get(&id), out),
        }
    }

    fn set_element(&mut self, part: Part<'_>, mut value: Reader<'_>) -> Result<(), Malformed> {
        match part {
            Part::Position => {
                let (last, read) = (value.id()?, value.number()?.checked_sub(1));
                self.position = value.end(Position { last, read })?;
            }
            Part::Consumer(name) => {
                let (seen, active) = (value.number()?, value.number()?.checked_sub(1));
                self.set_consumer(name, Some(value.end(Times { seen, active })?));
            }
            Part::Pending(id) => {
                let (delivered, deliveries) = (value.number()?, value.number()?);
                let consumer = self.enrol(value.0);
                self.set_pending(id, Some(Pending { consumer, delivered, deliveries }));
            }
        }
        Ok(())
    }

    /// Visits its elements, each before those that it depends on.
    pub(super) fn each_part(&self, mut visit: impl FnMut(Part<'_>, &dyn Stored)) {
        self.pending.iter().for_each(|(&id, pending)| visit(Part::Pending(id), pending));
        self.consumers.iter().for_each(|(name, it)| visit(Part::Consumer(name), &it.times));
        visit(Part::Position, &self.position);
    }
}

impl Stream {
    fn set_entry(&mut self, id: Id, value: Reader<'_>) -> Result<(), Malformed> {
        let mut rest = value;
        loop {
            let _pair = (rest.item()?, rest.item()?);
            if rest.0.is_empty() {
                self.entries.set(id, value);
                return Ok(());
            }
        }
    }

    fn set_part(
        &mut self,
        name: &[u8],
        part: Part<'_>,
        value: Option<&[u8]>,
    ) -> Result<(), Malformed> {
        match (part, value) {
            (_, Some(value)) => {
                self.groups.add(name, Position::default());
                let set = self.groups.edit(name, |group| group.set_element(part, Reader(value)));
                return set.expect("the group was just made");
            }
            (Part::Position, None) => _ = self.groups.remove(name),
            (Part::Consumer(it), None) => _ = self.groups.edit(name, |g| g.set_consumer(it, None)),
            (Part::Pending(id), None) => _ = self.groups.edit(name, |g| g.set_pending(id, None)),
        }
        Ok(())
    }
}

impl Collection for Stream {
    fn kind(&self) -> Kind {
        Kind::Stream
    }

    fn encoding(&self) -> &'static str {
        "stream"
    }

    fn is_void(&self) -> bool {
        false
    }

    fn footprint(&self) -> usize {
        size_of::<Self>() + self.entries.footprint() + self.groups.footprint
    }

    fn is_compact(&self) -> bool {
        false
    }

    fn header(&self, out: &mut Vec<u8>) {
        put_id(self.history.last, out);
        put_id(self.history.max_deleted, out);
        put_number(self.history.added, out);
    }

    fn set_header(&mut self, header: &[u8]) -> Result<(), Malformed> {
        let mut reader = Reader(header);
        let (last, max_deleted, added) = (reader.id()?, reader.id()?, reader.number()?);
        self.history = reader.end(History { last, max_deleted, added })?;
        Ok(())
    }

    fn element(&self, name: &[u8], out: &mut Vec<u8>) -> bool {
        match parse_name(name) {
            Ok(Name::Entry(id)) => self.entries.element(id, out),
            Ok(Name::OfGroup(name, part)) => {
                self.group(name).is_some_and(|group| group.element(part, out))
            }
            Err(Malformed) => false,
        }
    }

    fn set_element(&mut self, name: &[u8], value: Option<&[u8]>) -> Result<(), Malformed> {
        match (parse_name(name)?, value) {
            (Name::Entry(id), Some(value)) => self.set_entry(id, Reader(value))?,
            (Name::Entry(id), None) => _ = self.entries.remove(id),
            (Name::OfGroup(name, part), _) => self.set_part(name, part, value)?,
        }
        Ok(())
    }

    fn each_element(&self, visit: &mut dyn FnMut(&[u8], &[u8])) {
        let (mut name, mut out) = (Vec::new(), Vec::new());
        for entry in self.entries.range(Id::ZERO..=Id::MAX) {
            out.clear();
            entry.store(&mut out);
            visit(&entry_name(entry.id), &out);
        }
        for (group_name, group) in self.groups() {
            group.each_part(|part, value| {
                out.clear();
                value.put(&mut out);
                visit(part.name(group_name, &mut name), &out);
            });
        }
    }

    fn duplicate(&self) -> Box<dyn Collection> {
        Box::new(self.clone())
    }

    fn shed(&mut self) -> usize {
        let mut freed = self.entries.shed(SHED_PARTS);
        while freed < SHED_PARTS
            && let Some(mut group) = self.groups.by_name.last_entry()
        {
            freed += group.get_mut().shed(SHED_PARTS - freed);
            if freed < SHED_PARTS {
                group.remove();
                freed += 1;
            }
        }
        freed
    }
}
