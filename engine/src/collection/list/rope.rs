//! A large list's elements: chunks, in groups that know their lengths.
//!
//! An edit moves at most one chunk's bytes and one group's chunks. A list of a million elements
//! has about 120 groups.

use std::collections::VecDeque;

use super::End;
use super::chunk::{Chunk, Id};
use crate::row::Value;

const MAX_CHUNKS: usize = 128;

#[derive(Clone, Default)]
struct Group {
    /// Never empty, nor is any of them.
    chunks: VecDeque<Chunk>,
    len: usize,
}

/// Where an element is, or is to go. Any edit makes it invalid.
#[derive(Clone, Copy, Default)]
pub(super) struct Spot {
    group: usize,
    chunk: usize,
    pub item: usize,
}

#[derive(Clone, Default)]
pub(super) struct Rope {
    groups: VecDeque<Group>,
    len: usize,
    footprint: usize,
}

/// Which of some `parts`, with `total` elements in all, has the one at `index`, and where in it.
/// An index of `total` is the end of the last part.
#[inline]
fn find<T>(
    parts: &VecDeque<T>,
    len: impl Fn(&T) -> usize,
    total: usize,
    index: usize,
) -> (usize, usize) {
    if index < total / 2 {
        let (mut at, mut rest) = (0, index);
        while rest >= len(&parts[at]) {
            (at, rest) = (at + 1, rest - len(&parts[at]));
        }
        return (at, rest);
    }
    let mut at = parts.len() - 1;
    let mut start = total - len(&parts[at]);
    while start > index {
        at -= 1;
        start -= len(&parts[at]);
    }
    (at, index - start)
}

impl Rope {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn footprint(&self) -> usize {
        self.footprint
    }

    /// The spot of the element at `index`, which may be the length.
    #[inline]
    pub fn spot(&self, index: usize) -> Spot {
        if index == 0 {
            return Spot::default();
        }
        let (group, index) = find(&self.groups, |group| group.len, self.len, index);
        let Group { chunks, len } = &self.groups[group];
        let (chunk, item) = find(chunks, Chunk::len, *len, index);
        Spot { group, chunk, item }
    }

    /// The spot of the element with this id, or else the spot where that belongs.
    pub fn search(&self, id: Id) -> Result<Spot, Spot> {
        let is_before = |chunk: &Chunk| chunk.last_id() < id;
        let group = self.groups.partition_point(|it| it.chunks.back().is_some_and(is_before));
        let Some(Group { chunks, .. }) = self.groups.get(group) else {
            return Err(self.spot(self.len));
        };
        let chunk = chunks.partition_point(is_before);
        let spot = Spot { group, chunk, item: chunks[chunk].rank(id) };
        if self.id(spot) == id { Ok(spot) } else { Err(spot) }
    }

    #[inline]
    pub fn chunk(&self, spot: Spot) -> &Chunk {
        &self.groups[spot.group].chunks[spot.chunk]
    }

    pub fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.groups.iter().flat_map(|group| &group.chunks)
    }

    #[inline]
    pub fn id(&self, spot: Spot) -> Id {
        self.chunk(spot).id(spot.item)
    }

    #[inline]
    pub fn get(&self, spot: Spot) -> Value<'_> {
        self.chunk(spot).get(spot.item)
    }

    /// The first element of the next chunk, or the last of the one before.
    fn leave(&self, Spot { group, chunk, .. }: Spot, towards: End) -> Option<Spot> {
        let (group, chunk) = match towards {
            End::Right if chunk + 1 < self.groups[group].chunks.len() => (group, chunk + 1),
            End::Right => (group + 1, 0),
            End::Left if chunk > 0 => (group, chunk - 1),
            End::Left => (group.checked_sub(1)?, self.groups[group - 1].chunks.len() - 1),
        };
        let len = self.groups.get(group)?.chunks[chunk].len();
        Some(Spot { group, chunk, item: if towards == End::Left { len - 1 } else { 0 } })
    }

    /// Visits the elements from `spot` on, for as long as `visit` returns true.
    #[inline]
    pub fn walk(&self, spot: Spot, towards: End, mut visit: impl FnMut(Value<'_>) -> bool) {
        let mut next = Some(spot);
        while let Some(spot) = next {
            let chunk = self.chunk(spot);
            let goes_on = match towards {
                End::Right => chunk.values(spot.item, chunk.len()).all(&mut visit),
                End::Left => chunk.values(0, spot.item + 1).rev().all(&mut visit),
            };
            next = if goes_on { self.leave(spot, towards) } else { None };
        }
    }

    /// Edits a chunk, and keeps the sums.
    #[inline]
    fn edit<T>(&mut self, spot: Spot, edit: impl FnOnce(&mut Chunk) -> T) -> T {
        let group = &mut self.groups[spot.group];
        let chunk = &mut group.chunks[spot.chunk];
        let (len, footprint) = (chunk.len(), chunk.footprint());
        let result = edit(chunk);
        group.len = group.len + chunk.len() - len;
        self.len = self.len + chunk.len() - len;
        self.footprint = self.footprint + chunk.footprint() - footprint;
        result
    }

    pub fn set_id(&mut self, spot: Spot, id: Id) {
        self.edit(spot, |chunk| chunk.set_id(spot.item, id));
    }

    #[inline]
    pub fn insert(&mut self, spot: Spot, id: Id, value: Value<'_>) {
        if self.len > 0 && self.chunk(spot).has_room_for(&value) {
            self.edit(spot, |chunk| chunk.insert(spot.item, id, value));
        } else {
            self.insert_beside(spot, id, value);
        }
    }

    /// Inserts where the spot's chunk, if there is one, has no room.
    fn insert_beside(&mut self, spot: Spot, id: Id, value: Value<'_>) {
        let (mut at, mut tail) = (spot.chunk, None);
        if self.len == 0 {
            self.groups.push_back(Group::default());
        } else if spot.item > 0 {
            at += 1;
            if spot.item < self.chunk(spot).len() {
                tail = Some(self.edit(spot, |chunk| chunk.split_off(spot.item)));
            }
        }
        tail.into_iter().for_each(|tail| self.add_chunk(spot.group, at, tail));
        let chunks = &self.groups[spot.group].chunks;
        if at > 0 && chunks[at - 1].has_room_for(&value) {
            self.edit(Spot { chunk: at - 1, ..spot }, |it| it.insert(it.len(), id, value));
        } else {
            let mut chunk = Chunk::default();
            chunk.insert(0, id, value);
            self.add_chunk(spot.group, at, chunk);
        }
        self.split_if_full(spot.group, at);
    }

    fn add_chunk(&mut self, group: usize, at: usize, chunk: Chunk) {
        self.len += chunk.len();
        self.footprint += size_of::<Chunk>() + chunk.footprint();
        self.groups[group].len += chunk.len();
        self.groups[group].chunks.insert(at, chunk);
    }

    fn take_chunk(&mut self, group: usize, at: usize) -> Chunk {
        let chunk = self.groups[group].chunks.remove(at).expect("the chunk exists");
        self.len -= chunk.len();
        self.footprint -= size_of::<Chunk>() + chunk.footprint();
        self.groups[group].len -= chunk.len();
        if self.groups[group].chunks.is_empty() {
            self.groups.remove(group);
        }
        chunk
    }

    /// A group that grew at an end stays full, since the next chunks will go there too.
    fn split_if_full(&mut self, index: usize, grown_at: usize) {
        let group = &mut self.groups[index];
        let count = group.chunks.len();
        // An insertion adds up to two chunks.
        if count > MAX_CHUNKS - 2 {
            let at = match grown_at {
                0 => 1,
                _ if grown_at == count - 1 => grown_at,
                _ => count / 2,
            };
            let chunks = group.chunks.split_off(at);
            let len = chunks.iter().map(Chunk::len).sum();
            group.len -= len;
            self.groups.insert(index + 1, Group { chunks, len });
        }
    }

    /// Removes `count` elements, all of which are in the spot's chunk.
    #[inline]
    pub fn remove(&mut self, spot: Spot, count: usize) {
        if count == self.chunk(spot).len() {
            self.take_chunk(spot.group, spot.chunk);
            return;
        }
        self.edit(spot, |chunk| chunk.remove(spot.item, count));
        // Pops soon empty a chunk at either end. Any other could stay nearly empty for ever.
        let chunks = &self.groups[spot.group].chunks;
        if spot.chunk > 0 && spot.chunk + 1 < chunks.len() {
            let mut lefts = [spot.chunk - 1, spot.chunk].into_iter();
            if let Some(left) = lefts.find(|&left| chunks[left].can_absorb(&chunks[left + 1])) {
                let right = self.take_chunk(spot.group, left + 1);
                self.edit(Spot { chunk: left, ..spot }, |chunk| chunk.absorb(&right));
            }
        }
    }

    /// Frees some chunks, and returns how many.
    pub fn shed(&mut self) -> usize {
        let Some(group) = self.groups.len().checked_sub(1) else { return 0 };
        let count = self.groups[group].chunks.len().min(MAX_CHUNKS / 4);
        (0..count).for_each(|_| drop(self.take_chunk(group, 0)));
        count
    }
}
