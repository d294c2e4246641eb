//! Hashes: packed pairs while small, and a table once large or once a field has a deadline.

mod fields;
#[cfg(test)]
mod tests;

use std::convert::Infallible;

use self::fields::Fields;
use super::entries::{Entries, Source};
use super::packed::{MAX_BYTES, MAX_ITEMS, Packed};
use super::{Changes, Collection, Kind, Malformed};
use crate::key::Key;
use crate::row::{Millis, Value};
use crate::shard::Expiry;

/// The first byte of the header.
const COMPACT: u8 = 0;
const LARGE: u8 = 1;

/// The [`Collection::last_deadline`] of the hash that has this header.
pub(crate) fn last_deadline_in(header: &[u8]) -> Option<Millis> {
    header.strip_prefix(&[LARGE])?.try_into().ok().map(Millis::from_le_bytes)
}

/// Named fields, each with a value and perhaps a deadline.
#[derive(Clone)]
pub struct Hash(Form);

#[derive(Clone)]
enum Form {
    Compact(Packed),
    Large(Box<Fields>),
}

/// What a hash holds under one name.
#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    /// The value.
    pub value: Value<'a>,
    /// The last millisecond in which the field exists.
    pub deadline: Option<Millis>,
}

impl Default for Hash {
    fn default() -> Self {
        Self(Form::Compact(Packed::default()))
    }
}

impl Hash {
    /// The fields, to be counted, listed, scanned or sampled.
    #[inline]
    pub fn entries(&self) -> Entries<'_> {
        Entries(match &self.0 {
            Form::Compact(pairs) => Source::Pairs(pairs),
            Form::Large(fields) => Source::Table(fields.table()),
        })
    }

    /// The field called `name`.
    #[inline]
    pub fn get(&self, name: &[u8]) -> Option<Field<'_>> {
        match &self.0 {
            Form::Compact(pairs) => pairs
                .find_pair(name)
                .map(|(_, value)| Field { value: value.into(), deadline: None }),
            Form::Large(fields) => {
                let (_, row) = fields.table().find(Key::of_name(name))?;
                Some(Field { value: row.value(), deadline: row.deadline() })
            }
        }
    }

    /// Sets a field, and returns whether it is new.
    pub fn set(
        &mut self,
        name: &[u8],
        value: &[u8],
        expiry: Expiry,
        changes: &mut Changes<'_>,
    ) -> bool {
        let Ok(is_new) = self.rewrite(name, expiry, changes, |_| Ok::<_, Infallible>(value));
        is_new
    }

    /// Gives a field the value that `next` makes of its old one, with one lookup, and returns
    /// whether the field is new. On an error nothing changes.
    #[inline]
    pub fn rewrite<'v, E>(
        &mut self,
        name: &[u8],
        expiry: Expiry,
        changes: &mut Changes<'_>,
        next: impl FnOnce(Option<&[u8]>) -> Result<&'v [u8], E>,
    ) -> Result<bool, E> {
        let pairs = match &mut self.0 {
            Form::Compact(pairs) => pairs,
            Form::Large(fields) => {
                let key = Key::of_name(name);
                let found = fields.table().find(key);
                let value = next(found.map(|(_, row)| row.value()).as_deref())?;
                let slot = found.map(|(slot, _)| slot);
                fields.put(key, slot, value, expiry, changes);
                return Ok(slot.is_none());
            }
        };
        let found = pairs.find_pair(name);
        let value = next(found.map(|(_, old)| old))?;
        let size = pairs.as_bytes().len() + Packed::size_of(value);
        let fits = match found {
            Some((_, old)) => size - Packed::size_of(old) <= MAX_BYTES,
            None => size + Packed::size_of(name) <= MAX_BYTES && pairs.len() < 2 * MAX_ITEMS,
        };
        let place = found.map(|(place, _)| place);
        changes.header();
        if !fits || matches!(expiry, Expiry::At(_)) {
            self.enlarge(changes).set(name, value, expiry, changes);
        } else if let Some(place) = place {
            pairs.replace(pairs.after(place, 1), value);
        } else {
            pairs.push(name);
            pairs.push(value);
        }
        Ok(place.is_none())
    }

    /// Removes a field, and returns whether there was one.
    pub fn remove(&mut self, name: &[u8], changes: &mut Changes<'_>) -> bool {
        match &mut self.0 {
            Form::Compact(pairs) => {
                let Some((place, _)) = pairs.find_pair(name) else { return false };
                changes.header();
                pairs.remove(place, 2);
                true
            }
            Form::Large(fields) => fields.remove(name, changes),
        }
    }

    /// Sets or clears the deadline of a field, and returns whether the field exists.
    pub fn set_deadline(
        &mut self,
        name: &[u8],
        deadline: Option<Millis>,
        changes: &mut Changes<'_>,
    ) -> bool {
        if let Form::Compact(pairs) = &self.0 {
            let exists = pairs.find_pair(name).is_some();
            if !exists || deadline.is_none() {
                return exists;
            }
        }
        self.enlarge(changes).set_deadline(name, deadline, changes)
    }

    fn enlarge(&mut self, changes: &mut Changes<'_>) -> &mut Fields {
        if let Form::Compact(pairs) = &self.0 {
            changes.header();
            let mut fields = Box::<Fields>::default();
            for (_, name, value) in pairs.pairs() {
                fields.set(name, value, Expiry::Never, &mut Changes::default());
            }
            self.0 = Form::Large(fields);
        }
        self.large().expect("it was just made large")
    }

    fn large(&mut self) -> Option<&mut Fields> {
        if let Form::Large(fields) = &mut self.0 { Some(fields) } else { None }
    }
}

impl Collection for Hash {
    fn kind(&self) -> Kind {
        Kind::Hash
    }

    fn encoding(&self) -> &'static str {
        if self.is_compact() { "listpack" } else { "hashtable" }
    }

    fn is_void(&self) -> bool {
        self.entries().is_empty()
    }

    fn footprint(&self) -> usize {
        size_of::<Self>()
            + match &self.0 {
                Form::Compact(pairs) => pairs.footprint(),
                Form::Large(fields) => fields.footprint(),
            }
    }

    fn is_compact(&self) -> bool {
        matches!(self.0, Form::Compact(_))
    }

    fn header(&self, out: &mut Vec<u8>) {
        match &self.0 {
            Form::Compact(pairs) => {
                out.push(COMPACT);
                out.extend_from_slice(pairs.as_bytes());
            }
            Form::Large(fields) => {
                out.push(LARGE);
                out.extend(fields.last_deadline().into_iter().flat_map(Millis::to_le_bytes));
            }
        }
    }

    fn set_header(&mut self, header: &[u8]) -> Result<(), Malformed> {
        match header {
            [COMPACT, bytes @ ..] => {
                let pairs = Packed::from_bytes(bytes)?;
                let names = pairs.pairs().map(|(_, name, _)| name);
                if pairs.len() % 2 != 0 || !super::are_few_and_distinct(names) {
                    return Err(Malformed);
                }
                self.0 = Form::Compact(pairs);
            }
            [LARGE, rest @ ..] if rest.is_empty() || last_deadline_in(header).is_some() => {
                if self.is_compact() {
                    self.0 = Form::Large(Box::default());
                }
            }
            _ => return Err(Malformed),
        }
        Ok(())
    }

    fn element(&self, name: &[u8], out: &mut Vec<u8>) -> bool {
        let Form::Large(fields) = &self.0 else { return false };
        fields::encode(fields.table().find(Key::of_name(name)).map(|(_, row)| row), out)
    }

    fn set_element(&mut self, name: &[u8], value: Option<&[u8]>) -> Result<(), Malformed> {
        let (fields, changes) = (self.large().ok_or(Malformed)?, &mut Changes::default());
        match value.map(fields::decode).transpose()? {
            Some((value, expiry)) => fields.set(name, value, expiry, changes),
            None => _ = fields.remove(name, changes),
        }
        Ok(())
    }

    fn each_element(&self, visit: &mut dyn FnMut(&[u8], &[u8])) {
        let (Form::Large(fields), mut value) = (&self.0, Vec::new()) else { return };
        for row in fields.table().rows() {
            value.clear();
            fields::encode(Some(row), &mut value);
            visit(row.key(), &value);
        }
    }

    fn duplicate(&self) -> Box<dyn Collection> {
        Box::new(self.clone())
    }

    fn prefetch(&self, ahead: super::Prefetch) {
        match &self.0 {
            Form::Compact(packed) => packed.prefetch(ahead),
            Form::Large(fields) => ahead.table(&fields.table),
        }
    }

    fn shed(&mut self) -> usize {
        self.large().map_or(0, Fields::shed)
    }

    fn next_deadline(&self) -> Option<Millis> {
        if let Form::Large(fields) = &self.0 { fields.next_deadline() } else { None }
    }

    fn last_deadline(&self) -> Option<Millis> {
        if let Form::Large(fields) = &self.0 { fields.last_deadline() } else { None }
    }

    fn expire(&mut self, now: Millis, limit: usize, changes: &mut Changes<'_>) -> usize {
        self.large().map_or(0, |fields| fields.expire(now, limit, changes))
    }
}
