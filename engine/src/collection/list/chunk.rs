//! A run of a large list's elements, with their ids.

use bytes::Bytes;

use crate::collection::packed::{MAX_BYTES, Packed};
use crate::row::Value;

/// An element's name in the log. Ids rise along the list, and lie strictly between 0 and
/// [`ID_LIMIT`].
pub(super) type Id = u128;

pub(super) const ID_BYTES: usize = 12;
pub(super) const ID_LIMIT: Id = 1 << (8 * ID_BYTES);
/// The distance between the ids of elements that were pushed one after the other.
pub(super) const STEP: Id = 1 << 32;
const MAX_ITEMS: usize = 64;

/// Whether an element gets a chunk to itself, from which replies share it.
#[inline]
pub(super) fn is_large(value: &[u8]) -> bool {
    Packed::size_of(value) > MAX_BYTES
}

#[derive(Clone, Default)]
pub(super) struct Chunk {
    items: Packed,
    /// While there is no list of ids, they go from this one in steps of [`STEP`].
    first: Id,
    ids: Vec<Id>,
    /// The only element, for which `items` has an empty one.
    large: Option<Bytes>,
}

impl Chunk {
    #[inline]
    pub fn len(&self) -> usize {
        self.items.len()
    }

    #[inline]
    pub fn footprint(&self) -> usize {
        let large = self.large.as_ref().map_or(0, Bytes::len);
        self.items.footprint() + self.ids.capacity() * size_of::<Id>() + large
    }

    #[inline]
    pub fn id(&self, index: usize) -> Id {
        self.ids.get(index).copied().unwrap_or(self.first + index as Id * STEP)
    }

    #[inline]
    pub fn last_id(&self) -> Id {
        self.id(self.len() - 1)
    }

    /// How many elements have a lower id.
    pub fn rank(&self, id: Id) -> usize {
        if self.ids.is_empty() {
            id.saturating_sub(self.first).div_ceil(STEP).min(self.len() as Id) as usize
        } else {
            self.ids.partition_point(|&other| other < id)
        }
    }

    #[inline]
    fn value<'a>(&'a self, item: &'a [u8]) -> Value<'a> {
        self.large.as_ref().map_or(Value::Plain(item), Value::Shared)
    }

    #[inline]
    pub fn get(&self, index: usize) -> Value<'_> {
        self.value(self.items.get(self.items.place(index)))
    }

    /// The elements from index `start` up to, and without, index `end`.
    #[inline]
    pub fn values(&self, start: usize, end: usize) -> impl DoubleEndedIterator<Item = Value<'_>> {
        let items = self.items.between(self.items.place(start), self.items.place(end));
        items.map(|item| self.value(item))
    }

    #[inline]
    pub fn has_room_for(&self, value: &[u8]) -> bool {
        self.len() < MAX_ITEMS
            && self.large.is_none()
            && self.items.as_bytes().len() + Packed::size_of(value) <= MAX_BYTES
    }

    /// Whether the two would make one chunk that still has room to grow.
    pub fn can_absorb(&self, next: &Self) -> bool {
        self.len() + next.len() <= MAX_ITEMS / 2
            && self.large.is_none()
            && next.large.is_none()
            && self.items.as_bytes().len() + next.items.as_bytes().len() <= MAX_BYTES / 2
    }

    fn list_ids(&mut self) -> &mut Vec<Id> {
        if self.ids.is_empty() {
            self.ids = (0..self.len()).map(|index| self.id(index)).collect();
        }
        &mut self.ids
    }

    pub fn set_id(&mut self, index: usize, id: Id) {
        self.list_ids()[index] = id;
    }

    /// The chunk must be empty, or have room.
    #[inline]
    pub fn insert(&mut self, index: usize, id: Id, value: Value<'_>) {
        let even = self.ids.is_empty();
        if self.len() == 0 || (even && index == 0 && id + STEP == self.first) {
            self.first = id;
        } else if !(even && index == self.len() && id == self.id(index)) {
            self.list_ids().insert(index, id);
        }
        let item: &[u8] = if is_large(&value) {
            self.large = Some(match value {
                Value::Plain(bytes) => Bytes::copy_from_slice(bytes),
                Value::Shared(bytes) => bytes.clone(),
            });
            &[]
        } else {
            &value
        };
        self.items.insert(self.items.place(index), item);
    }

    /// Removes `count` elements, all of which exist.
    #[inline]
    pub fn remove(&mut self, index: usize, count: usize) {
        if self.ids.is_empty() && index == 0 {
            self.first = self.id(count);
        } else if !self.ids.is_empty() || index + count < self.len() {
            self.list_ids().drain(index..index + count);
        }
        self.items.remove(self.items.place(index), count);
    }

    /// Removes and returns the elements from `index` on. Some must lie on each side.
    pub fn split_off(&mut self, index: usize) -> Self {
        let first = self.id(index);
        let ids = self.ids.split_off(index.min(self.ids.len()));
        Self { items: self.items.split_off(self.items.place(index)), first, ids, large: None }
    }

    pub fn absorb(&mut self, next: &Self) {
        self.list_ids().extend((0..next.len()).map(|index| next.id(index)));
        self.items.append(&next.items);
    }
}
