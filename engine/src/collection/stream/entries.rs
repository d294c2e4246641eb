//! A stream's entries, in chunks.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use super::chunk::{Chunk, Entry, Fields, room_for};
use super::{Id, stored};
use crate::collection::Changes;

/// Which of the oldest entries a trim removes.
#[derive(Clone, Copy, Debug)]
pub enum Threshold {
    /// Those beyond this many.
    MaxLen(usize),
    /// Those with a lower id.
    MinId(Id),
}

/// A way to trim a stream.
#[derive(Clone, Copy, Debug)]
pub struct Trim {
    /// What may go.
    pub threshold: Threshold,
    /// If set, only whole chunks go, and at most this many entries.
    pub roughly: Option<usize>,
}

/// Entries by id.
#[derive(Clone, Default)]
pub struct Entries {
    /// None is empty. A key is above every id of the chunks before, and above none of its own.
    chunks: BTreeMap<Id, Chunk>,
    len: usize,
    footprint: usize,
}

impl Entries {
    /// How many there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How many chunks hold them.
    pub fn chunks(&self) -> usize {
        self.chunks.len()
    }

    pub(super) fn footprint(&self) -> usize {
        self.footprint
    }

    /// The oldest.
    pub fn first(&self) -> Option<Entry<'_>> {
        self.chunks.first_key_value().map(|(_, chunk)| chunk.entry(0))
    }

    /// The newest.
    pub fn last(&self) -> Option<Entry<'_>> {
        self.chunks.last_key_value().map(|(_, chunk)| chunk.entry(chunk.len() - 1))
    }

    /// The entry with this id.
    pub fn get(&self, id: Id) -> Option<Entry<'_>> {
        let (_, chunk) = self.chunk_of(id)?;
        chunk.find(id).map(|index| chunk.entry(index))
    }

    fn chunk_of(&self, id: Id) -> Option<(Id, &Chunk)> {
        self.chunks.range(..=id).next_back().map(|(&key, chunk)| (key, chunk))
    }

    /// The chunks that may have these ids, each with the indexes that do.
    fn runs(
        &self,
        ids: RangeInclusive<Id>,
    ) -> impl DoubleEndedIterator<Item = (&Chunk, Range<usize>)> {
        let (low, high) = ids.into_inner();
        let from = self.chunk_of(low).map_or(low, |(key, _)| key).min(high);
        self.chunks.range(from..=high).map(move |(_, chunk)| {
            (chunk, chunk.rank(low)..high.next().map_or(chunk.len(), |end| chunk.rank(end)))
        })
    }

    /// The entries with these ids, oldest first.
    pub fn range(&self, ids: RangeInclusive<Id>) -> impl DoubleEndedIterator<Item = Entry<'_>> {
        self.runs(ids).flat_map(|(chunk, indexes)| indexes.map(|index| chunk.entry(index)))
    }

    /// How many entries have these ids, counting no further than `most`.
    pub fn count(&self, ids: RangeInclusive<Id>, most: usize) -> usize {
        if ids == (Id::ZERO..=Id::MAX) {
            return self.len.min(most);
        }
        let mut count = 0;
        self.runs(ids).any(|(_, indexes)| {
            count += indexes.len();
            count >= most
        });
        count.min(most)
    }

    pub(super) fn element(&self, id: Id, out: &mut Vec<u8>) -> bool {
        self.get(id).map(|entry| entry.store(out)).is_some()
    }

    fn put_chunk(&mut self, chunk: Chunk) {
        self.len += chunk.len();
        self.footprint += chunk.footprint();
        self.chunks.insert(chunk.id(0), chunk);
    }

    fn take_chunk(&mut self, key: Id) -> Chunk {
        let chunk = self.chunks.remove(&key).expect("the key is a chunk's");
        self.len -= chunk.len();
        self.footprint -= chunk.footprint();
        chunk
    }

    /// Adds an entry, or replaces the one with its id.
    #[inline]
    pub(super) fn set<'a>(&mut self, id: Id, fields: impl Fields<'a>) {
        let Some(tail) = self.chunks.last_entry().map(|it| it.into_mut()) else {
            return self.put_chunk(Chunk::new(id, fields, 0));
        };
        if id <= tail.last_id() {
            return self.set_within(id, &fields.collect::<Vec<_>>());
        }
        self.footprint -= tail.footprint();
        if tail.fits(room_for(fields.clone())) {
            tail.insert(tail.len(), id, fields);
            self.footprint += tail.footprint();
            self.len += 1;
        } else {
            let capacity = tail.seal();
            self.footprint += tail.footprint();
            self.put_chunk(Chunk::new(id, fields, capacity));
        }
    }

    /// Only restoring a stream, or undoing an edit, puts an entry anywhere but at the end.
    #[cold]
    fn set_within(&mut self, id: Id, fields: &[&[u8]]) {
        self.remove(id);
        let fields = fields.iter().copied();
        let room = room_for(fields.clone());
        if let Some((key, chunk)) = self.chunk_of(id)
            && !chunk.fits(room)
            && id < chunk.last_id()
        {
            let chunk = self.take_chunk(key);
            let rank = chunk.rank(id);
            self.repack(&chunk, 0..rank);
            self.repack(&chunk, rank..chunk.len());
        }
        let after = self.chunks.range(id..).next().map(|(&key, chunk)| (key, chunk));
        let neighbour = self.chunk_of(id).into_iter().chain(after).find(|it| it.1.fits(room));
        let Some((key, _)) = neighbour else {
            return self.put_chunk(Chunk::new(id, fields, 0));
        };
        let mut chunk = self.take_chunk(key);
        chunk.insert(chunk.rank(id), id, fields);
        self.put_chunk(chunk);
    }

    /// Puts copies of entries, from a chunk that was taken out, in as few chunks as hold them.
    fn repack(&mut self, from: &Chunk, indexes: Range<usize>) {
        let mut entries = indexes.map(|index| from.entry(index)).peekable();
        while let Some(first) = entries.next() {
            let mut chunk = Chunk::new(first.id, first.items(), 0);
            while let Some(entry) = entries.next_if(|it| chunk.fits(room_for(it.items()))) {
                chunk.insert(chunk.len(), entry.id, entry.items());
            }
            self.put_chunk(chunk);
        }
    }

    /// Returns whether there was such an entry.
    pub(super) fn remove(&mut self, id: Id) -> bool {
        let Some((&key, chunk)) = self.chunks.range_mut(..=id).next_back() else { return false };
        let Some(index) = chunk.find(id) else { return false };
        chunk.remove(index..index + 1);
        self.len -= 1;
        // A chunk that is being emptied from its front will soon be gone anyway.
        if chunk.len() == 0 || (index > 0 && chunk.is_sparse()) {
            let chunk = self.take_chunk(key);
            self.repack(&chunk, 0..chunk.len());
        }
        true
    }

    /// Returns how many entries went.
    pub(super) fn trim(&mut self, trim: Trim, changes: &mut Changes<'_>) -> usize {
        let mut removed = 0;
        while let Some(first) = self.chunks.first_entry() {
            let (key, chunk) = (*first.key(), first.into_mut());
            let count = match trim.threshold {
                Threshold::MaxLen(most) => self.len.saturating_sub(most).min(chunk.len()),
                Threshold::MinId(least) => chunk.rank(least),
            };
            let whole = count == chunk.len();
            if trim.roughly.is_some_and(|most| !whole || removed + count > most) {
                break;
            }
            for index in 0..count {
                changes.element(&stored::entry_name(chunk.id(index)), |out| {
                    chunk.entry(index).store(out);
                    true
                });
            }
            removed += count;
            if !whole {
                chunk.remove(0..count);
                self.len -= count;
                break;
            }
            self.take_chunk(key);
        }
        removed
    }

    /// Frees some chunks, and returns how many.
    pub(super) fn shed(&mut self, most: usize) -> usize {
        (0..most).map_while(|_| self.chunks.pop_first()).count()
    }
}
