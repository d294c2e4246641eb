//! The large form of a hash: a table of fields, and those with a deadline in its order.

use std::collections::BTreeSet;

use crate::collection::{Changes, Malformed};
use crate::key::Key;
use crate::row::{Millis, Row};
use crate::shard::Expiry;
use crate::table::{Names, Slot};

/// The first byte of an element.
const LASTING: u8 = 0;
const EXPIRING: u8 = 1;

/// What a deadline takes in the order, beyond its field's name.
const DEADLINE_BYTES: usize = 48;
const SHED_DEADLINES: usize = 512;

#[derive(Clone, Default)]
pub(super) struct Fields {
    pub table: Names,
    /// A command sees no expired field, so all that are due go before it runs. The table's own
    /// sweep would look at hundreds of rows for each of them.
    deadlines: BTreeSet<(Millis, Box<[u8]>)>,
    /// The first of `deadlines`, which every access asks for.
    soonest: Option<Millis>,
    deadline_bytes: usize,
}

/// Appends the element that stands for a field, if there is one.
pub(super) fn encode(row: Option<&Row>, out: &mut Vec<u8>) -> bool {
    let Some(row) = row else { return false };
    match row.deadline() {
        Some(deadline) => {
            out.push(EXPIRING);
            out.extend_from_slice(&deadline.to_le_bytes());
        }
        None => out.push(LASTING),
    }
    out.extend_from_slice(&row.value());
    true
}

pub(super) fn decode(element: &[u8]) -> Result<(&[u8], Expiry), Malformed> {
    match element {
        [LASTING, value @ ..] => Ok((value, Expiry::Never)),
        [EXPIRING, rest @ ..] => {
            let (deadline, value) = rest.split_first_chunk().ok_or(Malformed)?;
            let deadline = Millis::try_from(i64::from_le_bytes(*deadline)).or(Err(Malformed))?;
            Ok((value, Expiry::At(deadline)))
        }
        _ => Err(Malformed),
    }
}

impl Fields {
    #[inline]
    pub fn table(&self) -> &Names {
        &self.table
    }

    pub fn footprint(&self) -> usize {
        size_of::<Self>() + self.table.totals().bytes + self.deadline_bytes
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        self.soonest
    }

    pub fn set(&mut self, name: &[u8], value: &[u8], expiry: Expiry, changes: &mut Changes<'_>) {
        let key = Key::of_name(name);
        self.put(key, self.table.find(key).map(|(slot, _)| slot), value, expiry, changes);
    }

    /// Sets the field that was just found at `slot`, or found absent.
    #[inline]
    pub fn put(
        &mut self,
        key: Key<'_>,
        slot: Option<Slot>,
        value: &[u8],
        expiry: Expiry,
        changes: &mut Changes<'_>,
    ) {
        let row = slot.map(|slot| self.table.row(slot));
        changes.element(key.bytes, |out| encode(row, out));
        let old = row.and_then(Row::deadline);
        let new = match expiry {
            Expiry::Never => None,
            Expiry::At(deadline) => Some(deadline),
            Expiry::Keep => old,
        };
        if let Some(slot) = slot {
            self.table.update(slot, |row| {
                row.set_value(value.into());
                row.set_deadline(new);
            });
        } else {
            self.table.insert(key, value.into(), new);
        }
        if old != new {
            self.reschedule(key.bytes, old, new);
        }
    }

    pub fn remove(&mut self, name: &[u8], changes: &mut Changes<'_>) -> bool {
        let Some((slot, row)) = self.table.find(Key::of_name(name)) else { return false };
        changes.element(name, |out| encode(Some(row), out));
        if let old @ Some(_) = self.table.remove(slot).deadline() {
            self.reschedule(name, old, None);
        }
        true
    }

    pub fn set_deadline(
        &mut self,
        name: &[u8],
        new: Option<Millis>,
        changes: &mut Changes<'_>,
    ) -> bool {
        let Some((slot, row)) = self.table.find(Key::of_name(name)) else { return false };
        let old = row.deadline();
        if old.is_some() || new.is_some() {
            changes.element(name, |out| encode(Some(row), out));
            self.table.update(slot, |row| row.set_deadline(new));
            self.reschedule(name, old, new);
        }
        true
    }

    fn reschedule(&mut self, name: &[u8], old: Option<Millis>, new: Option<Millis>) {
        let (bytes, mut entry) = (name.len() + DEADLINE_BYTES, (0, Box::from(name)));
        if let Some(old) = old {
            entry.0 = old;
            self.deadlines.remove(&entry);
            self.deadline_bytes -= bytes;
        }
        if let Some(new) = new {
            self.deadlines.insert((new, entry.1));
            self.deadline_bytes += bytes;
        }
        self.soonest = self.deadlines.first().map(|&(deadline, _)| deadline);
    }

    pub fn last_deadline(&self) -> Option<Millis> {
        let last = self.deadlines.last().map(|&(deadline, _)| deadline);
        last.filter(|_| self.deadlines.len() == self.table.totals().keys)
    }

    pub fn expire(&mut self, now: Millis, limit: usize, changes: &mut Changes<'_>) -> usize {
        let mut count = 0;
        while count < limit
            && let Some((_, name)) = self.deadlines.first().filter(|(at, _)| *at < now).cloned()
        {
            assert!(self.remove(&name, changes), "each deadline has its field");
            count += 1;
        }
        count
    }

    pub fn shed(&mut self) -> usize {
        match (0..SHED_DEADLINES).map_while(|_| self.deadlines.pop_first()).count() {
            0 => self.table.shed().map_or(0, |rows| rows.len() + 1),
            count => count,
        }
    }
}
