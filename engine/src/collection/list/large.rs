//! The edits of a large list, which choose ids and report them.
//!
//! Ids are far apart, so an element that is inserted nearly always finds one between its
//! neighbours', and no other element changes.

use std::ops::Range;

use super::chunk::{ID_BYTES, ID_LIMIT, Id, STEP};
use super::rope::{Rope, Spot};
use crate::collection::{Changes, Malformed};
use crate::row::Value;

/// Big-endian, so that the store keeps elements in the list's order.
#[inline]
pub(super) fn name(id: Id) -> [u8; ID_BYTES] {
    *id.to_be_bytes().last_chunk().expect("an id fits its type")
}

pub(super) fn id_of(name: &[u8]) -> Result<Id, Malformed> {
    let id = name.iter().fold(0, |id, &byte| id << 8 | Id::from(byte));
    if name.len() == ID_BYTES && id > 0 { Ok(id) } else { Err(Malformed) }
}

impl Rope {
    /// Appends the element with this id, if there is one.
    pub fn element(&self, id: Id, out: &mut Vec<u8>) -> bool {
        self.search(id).map(|spot| out.extend_from_slice(&self.get(spot))).is_ok()
    }

    pub fn set_element(&mut self, id: Id, value: Option<Value<'_>>) {
        let mut found = self.search(id);
        if let Ok(spot) = found {
            self.remove(spot, 1);
            found = self.search(id);
        }
        if let (Err(spot), Some(value)) = (found, value) {
            self.insert(spot, id, value);
        }
    }

    #[inline]
    fn report(&self, id: Id, changes: &mut Changes<'_>) {
        changes.element(&name(id), |old| self.element(id, old));
    }

    /// The ids that enclose the elements at these indexes.
    #[inline]
    fn bounds(&self, Range { start, end }: Range<usize>) -> (Id, Id) {
        let low = if start == 0 { 0 } else { self.id(self.spot(start - 1)) };
        (low, if end == self.len() { ID_LIMIT } else { self.id(self.spot(end)) })
    }

    #[inline]
    pub fn insert_at(&mut self, index: usize, value: Value<'_>, changes: &mut Changes<'_>) {
        let (mut low, mut high) = self.bounds(index..index);
        if high - low < 2 {
            self.spread(index, changes);
            (low, high) = self.bounds(index..index);
        }
        let half = (high - low) / 2;
        let id = match (low, high) {
            (0, ..ID_LIMIT) => high - half.min(STEP),
            (1.., ID_LIMIT) => low + half.min(STEP),
            _ => low + half,
        };
        self.report(id, changes);
        self.insert(self.spot(index), id, value);
    }

    /// Gives evenly spaced ids to the fewest elements around `index` that then have ample room.
    /// Demanding more room of a wider window makes wide windows rare: an insertion renames
    /// O(log n) elements on average, however the places are chosen.
    #[cold]
    fn spread(&mut self, index: usize, changes: &mut Changes<'_>) {
        let mut reach = 1;
        let (window, low, gap) = loop {
            let window = index.saturating_sub(reach)..self.len().min(index + reach);
            let ((low, high), gaps) = (self.bounds(window.clone()), window.len() as Id + 1);
            if (high - low) / gaps >= gaps << 8 {
                break (window, low, (high - low) / gaps);
            }
            reach *= 2;
        };
        let ids = (1..).map(|step| low + step * gap);
        for (index, id) in window.clone().zip(ids.clone()) {
            self.report(self.id(self.spot(index)), changes);
            self.report(id, changes);
        }
        window.zip(ids).for_each(|(index, id)| self.set_id(self.spot(index), id));
    }

    pub fn set_at(&mut self, index: usize, value: Value<'_>, changes: &mut Changes<'_>) {
        let id = self.id(self.spot(index));
        self.report(id, changes);
        self.set_element(id, Some(value));
    }

    #[inline]
    pub fn remove_range(&mut self, range: Range<usize>, changes: &mut Changes<'_>) {
        let mut left = range.len();
        while left > 0 {
            let spot @ Spot { item, .. } = self.spot(range.start);
            let chunk = self.chunk(spot);
            let count = left.min(chunk.len() - item);
            (item..item + count).for_each(|item| self.report(chunk.id(item), changes));
            self.remove(spot, count);
            left -= count;
        }
    }
}
