//! Sets: ordered integers or packed members while small, and a table once large.

#[cfg(test)]
mod tests;

use super::entries::{Entries, Source};
use super::packed::{MAX_BYTES, MAX_ITEMS, Packed};
use super::{Changes, Collection, Kind, Malformed};
use crate::integer::parse_integer;
use crate::key::Key;
use crate::row::Value;
use crate::table::Names;

/// As many as Valkey keeps in order.
const MAX_INTEGERS: usize = 512;

/// The first byte of the header.
const COMPACT: u8 = 0;
const LARGE: u8 = 1;
const INTEGERS: u8 = 2;

/// Distinct byte strings.
#[derive(Clone)]
pub struct Set(Form);

#[derive(Clone)]
enum Form {
    /// In ascending order.
    Integers(Vec<i64>),
    Compact(Packed),
    Large(Box<Names>),
}

impl Default for Set {
    fn default() -> Self {
        Self(Form::Integers(Vec::new()))
    }
}

fn index_of(numbers: &[i64], member: &[u8]) -> Option<usize> {
    numbers.binary_search(&parse_integer(member)?).ok()
}

impl Set {
    /// The members, to be counted, listed, scanned or sampled.
    #[inline]
    pub fn entries(&self) -> Entries<'_> {
        Entries(match &self.0 {
            Form::Integers(numbers) => Source::Integers(numbers),
            Form::Compact(members) => Source::Names(members),
            Form::Large(table) => Source::Table(table),
        })
    }

    /// Whether it has `member`.
    #[inline]
    pub fn contains(&self, member: &[u8]) -> bool {
        match &self.0 {
            Form::Integers(numbers) => index_of(numbers, member).is_some(),
            Form::Compact(members) => members.find(member).is_some(),
            Form::Large(table) => table.find(Key::of_name(member)).is_some(),
        }
    }

    /// Adds a member, and returns whether it is new.
    pub fn insert(&mut self, member: &[u8], changes: &mut Changes<'_>) -> bool {
        match &mut self.0 {
            Form::Integers(numbers) => {
                match parse_integer(member).map(|it| (it, numbers.binary_search(&it))) {
                    Some((_, Ok(_))) => return false,
                    Some((number, Err(at))) if numbers.len() < MAX_INTEGERS => {
                        changes.header();
                        numbers.insert(at, number);
                    }
                    _ => self.outgrow(member, changes),
                }
            }
            Form::Compact(members) if members.find(member).is_some() => return false,
            Form::Compact(members) if has_room(members, member) => {
                changes.header();
                members.push(member);
            }
            Form::Compact(_) => self.outgrow(member, changes),
            Form::Large(table) => {
                let key = Key::of_name(member);
                if table.find(key).is_some() {
                    return false;
                }
                changes.element(member, |_| false);
                table.insert(key, Value::Plain(&[]), None);
            }
        }
        true
    }

    /// Moves on to the next form, for a new member that this one cannot hold.
    #[cold]
    fn outgrow(&mut self, member: &[u8], changes: &mut Changes<'_>) {
        changes.header();
        let mut next = Self(match self.0 {
            Form::Integers(_) => Form::Compact(Packed::default()),
            _ => Form::Large(Box::default()),
        });
        self.entries().each(|old, _| next.insert(old, &mut Changes::default()));
        *self = next;
        self.insert(member, changes);
    }

    /// Removes a member, and returns whether it was there.
    pub fn remove(&mut self, member: &[u8], changes: &mut Changes<'_>) -> bool {
        match &mut self.0 {
            Form::Integers(numbers) => {
                let Some(at) = index_of(numbers, member) else { return false };
                changes.header();
                numbers.remove(at);
            }
            Form::Compact(members) => {
                let Some(place) = members.find(member) else { return false };
                changes.header();
                members.remove(place, 1);
            }
            Form::Large(table) => {
                let Some((slot, _)) = table.find(Key::of_name(member)) else { return false };
                changes.element(member, |_| true);
                table.remove(slot);
            }
        }
        true
    }
}

fn has_room(members: &Packed, member: &[u8]) -> bool {
    members.len() < MAX_ITEMS && members.as_bytes().len() + Packed::size_of(member) <= MAX_BYTES
}

impl Collection for Set {
    fn kind(&self) -> Kind {
        Kind::Set
    }

    fn encoding(&self) -> &'static str {
        match self.0 {
            Form::Integers(_) => "intset",
            Form::Compact(_) => "listpack",
            Form::Large(_) => "hashtable",
        }
    }

    fn is_void(&self) -> bool {
        self.entries().is_empty()
    }

    fn footprint(&self) -> usize {
        size_of::<Self>()
            + match &self.0 {
                Form::Integers(numbers) => numbers.capacity() * size_of::<i64>(),
                Form::Compact(members) => members.footprint(),
                Form::Large(table) => size_of::<Names>() + table.totals().bytes,
            }
    }

    fn is_compact(&self) -> bool {
        !matches!(self.0, Form::Large(_))
    }

    fn header(&self, out: &mut Vec<u8>) {
        match &self.0 {
            Form::Integers(numbers) => {
                out.push(INTEGERS);
                out.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
            }
            Form::Compact(members) => {
                out.push(COMPACT);
                out.extend_from_slice(members.as_bytes());
            }
            Form::Large(_) => out.push(LARGE),
        }
    }

    fn set_header(&mut self, header: &[u8]) -> Result<(), Malformed> {
        self.0 = match header {
            [INTEGERS, bytes @ ..] => {
                let (chunks, []) = bytes.as_chunks() else { return Err(Malformed) };
                let numbers: Vec<_> = chunks.iter().copied().map(i64::from_le_bytes).collect();
                if numbers.len() > MAX_INTEGERS || !numbers.is_sorted_by(|a, b| a < b) {
                    return Err(Malformed);
                }
                Form::Integers(numbers)
            }
            [COMPACT, bytes @ ..] => {
                let members = Packed::from_bytes(bytes)?;
                if !super::are_few_and_distinct(members.iter()) {
                    return Err(Malformed);
                }
                Form::Compact(members)
            }
            [LARGE] if self.is_compact() => Form::Large(Box::default()),
            [LARGE] => return Ok(()),
            _ => return Err(Malformed),
        };
        Ok(())
    }

    fn element(&self, name: &[u8], _: &mut Vec<u8>) -> bool {
        !self.is_compact() && self.contains(name)
    }

    fn set_element(&mut self, name: &[u8], value: Option<&[u8]>) -> Result<(), Malformed> {
        match (self.is_compact(), value) {
            (false, Some([])) => self.insert(name, &mut Changes::default()),
            (false, None) => self.remove(name, &mut Changes::default()),
            _ => return Err(Malformed),
        };
        Ok(())
    }

    fn each_element(&self, visit: &mut dyn FnMut(&[u8], &[u8])) {
        if let Form::Large(table) = &self.0 {
            table.rows().for_each(|row| visit(row.key(), &[]));
        }
    }

    fn duplicate(&self) -> Box<dyn Collection> {
        Box::new(self.clone())
    }

    fn prefetch(&self, ahead: super::Prefetch) {
        match &self.0 {
            Form::Integers(integers) => ahead.buffer(integers),
            Form::Compact(packed) => packed.prefetch(ahead),
            Form::Large(table) => ahead.table(table),
        }
    }

    fn shed(&mut self) -> usize {
        let Form::Large(table) = &mut self.0 else { return 0 };
        table.shed().map_or(0, |rows| rows.len() + 1)
    }
}
