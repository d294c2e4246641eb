//! Lists: one packed buffer while small, and then chunks of elements with stable ids.

mod chunk;
mod large;
mod rope;
#[cfg(test)]
mod tests;

use std::ops::Range;

use super::packed::{MAX_BYTES, MAX_ITEMS, Packed};
use super::{Changes, Collection, Kind, Malformed};
use crate::row::Value;
use rope::Rope;

/// The first byte of the header.
const COMPACT: u8 = 0;
const LARGE: u8 = 1;

/// One end of a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The head, at index 0.
    Left,
    /// The tail.
    Right,
}

/// A sequence of byte strings. Its methods panic at an index that is out of range.
#[derive(Clone)]
pub struct List(Form);

#[derive(Clone)]
enum Form {
    Compact(Packed),
    Large(Rope),
}

impl Default for List {
    fn default() -> Self {
        Self(Form::Compact(Packed::default()))
    }
}

impl List {
    /// How many elements it has.
    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Form::Compact(items) => items.len(),
            Form::Large(rope) => rope.len(),
        }
    }

    /// Whether it has none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The indexes of the `count` elements at one end, or of all if it has fewer.
    #[inline]
    pub fn outermost(&self, end: End, count: usize) -> Range<usize> {
        let len = self.len();
        if end == End::Left { 0..count.min(len) } else { len.saturating_sub(count)..len }
    }

    /// The element at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> Value<'_> {
        match &self.0 {
            Form::Compact(items) => Value::Plain(items.get(items.place(index))),
            Form::Large(rope) => rope.get(rope.spot(index)),
        }
    }

    /// Visits the elements in `range`, starting at one end of it, while `visit` returns true.
    #[inline]
    pub fn walk(&self, range: Range<usize>, from: End, mut visit: impl FnMut(Value<'_>) -> bool) {
        let mut left = range.len();
        let mut visit = |value: Value<'_>| {
            left -= 1;
            visit(value) && left > 0
        };
        match (&self.0, from) {
            _ if range.is_empty() => {}
            (Form::Compact(items), End::Left) => {
                items.iter_from(items.place(range.start)).all(|item| visit(Value::Plain(item)));
            }
            (Form::Compact(items), End::Right) => {
                let before = items.between(items.place(0), items.place(range.end));
                before.rev().all(|item| visit(Value::Plain(item)));
            }
            (Form::Large(rope), End::Left) => rope.walk(rope.spot(range.start), End::Right, visit),
            (Form::Large(rope), End::Right) => {
                rope.walk(rope.spot(range.end - 1), End::Left, visit);
            }
        }
    }

    /// Adds an element at one end.
    #[inline]
    pub fn push(&mut self, end: End, value: Value<'_>, changes: &mut Changes<'_>) {
        self.insert(if end == End::Left { 0 } else { self.len() }, value, changes);
    }

    /// Adds an element, which gets this index.
    pub fn insert(&mut self, index: usize, value: Value<'_>, changes: &mut Changes<'_>) {
        self.make_room(1, &value, changes);
        match &mut self.0 {
            Form::Compact(items) => _ = items.insert(items.place(index), &value),
            Form::Large(rope) => rope.insert_at(index, value, changes),
        }
    }

    /// Replaces the element at `index`.
    pub fn set(&mut self, index: usize, value: Value<'_>, changes: &mut Changes<'_>) {
        self.make_room(0, &value, changes);
        match &mut self.0 {
            Form::Compact(items) => items.replace(items.place(index), &value),
            Form::Large(rope) => rope.set_at(index, value, changes),
        }
    }

    /// Removes the elements in `range`.
    pub fn remove(&mut self, range: Range<usize>, changes: &mut Changes<'_>) {
        if range.is_empty() {
            return;
        }
        changes.header();
        match &mut self.0 {
            Form::Compact(items) => items.remove(items.place(range.start), range.len()),
            Form::Large(rope) => rope.remove_range(range, changes),
        }
    }

    /// Leaves the compact form if `value`, and `more` elements, might not fit.
    #[inline]
    fn make_room(&mut self, more: usize, value: &[u8], changes: &mut Changes<'_>) {
        changes.header();
        if let Form::Compact(items) = &self.0
            && (items.len() + more > MAX_ITEMS
                || items.as_bytes().len() + Packed::size_of(value) > MAX_BYTES)
        {
            let mut rope = Rope::default();
            items.iter().for_each(|item| rope.insert_at(rope.len(), Value::Plain(item), changes));
            self.0 = Form::Large(rope);
        }
    }
}

impl Collection for List {
    fn kind(&self) -> Kind {
        Kind::List
    }

    fn encoding(&self) -> &'static str {
        if self.is_compact() { "listpack" } else { "quicklist" }
    }

    fn is_void(&self) -> bool {
        self.is_empty()
    }

    fn footprint(&self) -> usize {
        size_of::<Self>()
            + match &self.0 {
                Form::Compact(items) => items.footprint(),
                Form::Large(rope) => rope.footprint(),
            }
    }

    fn is_compact(&self) -> bool {
        matches!(self.0, Form::Compact(_))
    }

    fn header(&self, out: &mut Vec<u8>) {
        match &self.0 {
            Form::Compact(items) => {
                out.push(COMPACT);
                out.extend_from_slice(items.as_bytes());
            }
            Form::Large(_) => out.push(LARGE),
        }
    }

    fn set_header(&mut self, header: &[u8]) -> Result<(), Malformed> {
        match header {
            [COMPACT, items @ ..] => self.0 = Form::Compact(Packed::from_bytes(items)?),
            [LARGE] if self.is_compact() => self.0 = Form::Large(Rope::default()),
            [LARGE] => {}
            _ => return Err(Malformed),
        }
        Ok(())
    }

    fn element(&self, name: &[u8], out: &mut Vec<u8>) -> bool {
        matches!((&self.0, large::id_of(name)), (Form::Large(rope), Ok(id)) if rope.element(id, out))
    }

    fn set_element(&mut self, name: &[u8], value: Option<&[u8]>) -> Result<(), Malformed> {
        let Form::Large(rope) = &mut self.0 else { return Err(Malformed) };
        rope.set_element(large::id_of(name)?, value.map(Value::Plain));
        Ok(())
    }

    fn each_element(&self, visit: &mut dyn FnMut(&[u8], &[u8])) {
        let Form::Large(rope) = &self.0 else { return };
        for chunk in rope.chunks() {
            for (index, value) in chunk.values(0, chunk.len()).enumerate() {
                visit(&large::name(chunk.id(index)), &value);
            }
        }
    }

    fn duplicate(&self) -> Box<dyn Collection> {
        Box::new(self.clone())
    }

    fn prefetch(&self, ahead: super::Prefetch) {
        match &self.0 {
            Form::Compact(packed) => packed.prefetch(ahead),
            Form::Large(_) => {}
        }
    }

    fn shed(&mut self) -> usize {
        match &mut self.0 {
            Form::Compact(_) => 0,
            Form::Large(rope) => rope.shed(),
        }
    }
}
