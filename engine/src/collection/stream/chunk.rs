//! A run of a stream's entries in one buffer.
//!
//! The buffer starts with the field names of the first entry that was put in. Each entry is then
//! its id, as a distance from that entry's; twice its number of fields, plus one if it has those
//! same names; and its values, each after its name unless it has.

use std::ops::Range;

use bytes::Bytes;

use super::Id;
use super::codec::{MAX_NUMBER_BYTES, Reader, put_id, put_item, put_number};
use crate::collection::packed::MAX_BYTES;
use crate::row::Value;

/// As in Valkey's nodes, so that approximate trimming mostly keeps as much as there.
const MAX_ENTRIES: usize = 100;
/// About what a string costs a reply, apart from its bytes.
const FRAMING_BYTES: usize = 16;

/// The names and values of an entry, in turn.
pub trait Fields<'a>: Iterator<Item = &'a [u8]> + Clone {}

impl<'a, T: Iterator<Item = &'a [u8]> + Clone> Fields<'a> for T {}

/// The most bytes that an entry can add to a chunk.
#[inline]
pub(super) fn room_for<'a>(fields: impl Fields<'a>) -> usize {
    fields.map(|item| item.len() + 2).sum::<usize>() + 3 * MAX_NUMBER_BYTES
}

/// One entry of a stream.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// Its id.
    pub id: Id,
    /// How many fields it has.
    pub fields: usize,
    /// Absent if they are among the values.
    names: Option<Reader<'a>>,
    values: Reader<'a>,
    owner: Option<&'a Bytes>,
}

impl<'a> Entry<'a> {
    /// Its names and values, in turn.
    #[inline]
    pub fn items(self) -> impl Fields<'a> {
        let Self { mut names, mut values, .. } = self;
        (0..self.fields * 2).map(move |index| {
            let from = names.as_mut().filter(|_| index % 2 == 0).unwrap_or(&mut values);
            from.item().expect("a chunk holds whole entries")
        })
    }

    /// Visits its [`items`](Self::items), offering the large ones for sharing.
    #[inline]
    pub fn each_item(self, mut visit: impl FnMut(Value<'_>)) {
        for item in self.items() {
            match self.owner {
                Some(owner) if item.len() > MAX_BYTES => {
                    visit(Value::Shared(&owner.slice_ref(item)));
                }
                _ => visit(Value::Plain(item)),
            }
        }
    }

    /// About how many bytes a reply copies for it.
    pub fn weight(self) -> usize {
        let copied = self.items().map(<[u8]>::len).filter(|&len| len <= MAX_BYTES);
        copied.sum::<usize>() + (self.fields * 2 + 4) * FRAMING_BYTES
    }

    /// Appends its stored form.
    pub(super) fn store(self, out: &mut Vec<u8>) {
        self.items().for_each(|item| put_item(item, out));
    }
}

#[derive(Clone)]
enum Buffer {
    Growing(Vec<u8>),
    /// One entry that is too large to share a chunk.
    Shared(Bytes),
}

#[derive(Clone)]
pub(super) struct Chunk {
    base: Id,
    buffer: Buffer,
    /// Where the entries are, by rising id. Removed ones stay in the buffer.
    starts: Vec<u16>,
    names_end: u16,
    /// How many entries the buffer holds.
    written: u16,
}

impl Chunk {
    /// A chunk of one entry, with space for `capacity` bytes.
    pub fn new<'a>(id: Id, fields: impl Fields<'a>, capacity: usize) -> Self {
        let room = room_for(fields.clone());
        let mut bytes = Vec::with_capacity(capacity.max(room));
        if room <= MAX_BYTES {
            fields.clone().step_by(2).for_each(|name| put_item(name, &mut bytes));
        }
        let names_end = bytes.len() as u16;
        let buffer = Buffer::Growing(bytes);
        let starts = Vec::with_capacity(if capacity > room { MAX_ENTRIES } else { 1 });
        let mut chunk = Self { base: id, buffer, starts, names_end, written: 0 };
        chunk.insert(0, id, fields);
        if let (true, Buffer::Growing(bytes)) = (room > MAX_BYTES, &mut chunk.buffer) {
            chunk.buffer = Buffer::Shared(std::mem::take(bytes).into());
        }
        chunk
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.starts.len()
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        match &self.buffer {
            Buffer::Growing(bytes) => bytes,
            Buffer::Shared(bytes) => bytes,
        }
    }

    #[inline]
    pub fn footprint(&self) -> usize {
        let buffer = match &self.buffer {
            Buffer::Growing(bytes) => bytes.capacity(),
            Buffer::Shared(bytes) => bytes.len(),
        };
        // The nodes of the map that holds it are about half full.
        2 * size_of::<(Id, Self)>() + buffer + self.starts.capacity() * size_of::<u16>()
    }

    /// The id of an entry, and what follows it.
    #[inline]
    fn open(&self, start: u16) -> (Id, Reader<'_>) {
        let mut reader = Reader(&self.bytes()[usize::from(start)..]);
        let Id { ms, seq } = reader.id().expect("a chunk holds whole entries");
        let seq = if ms == 0 { seq.wrapping_add(self.base.seq) } else { seq };
        (Id { ms: ms.wrapping_add(self.base.ms), seq }, reader)
    }

    #[inline]
    pub fn id(&self, index: usize) -> Id {
        self.open(self.starts[index]).0
    }

    #[inline]
    pub fn last_id(&self) -> Id {
        self.id(self.len() - 1)
    }

    #[inline]
    pub fn entry(&self, index: usize) -> Entry<'_> {
        let (id, mut values) = self.open(self.starts[index]);
        let shape = values.number().expect("a chunk holds whole entries") as usize;
        let names = (shape % 2 == 1).then(|| Reader(self.bytes()));
        let owner = if let Buffer::Shared(bytes) = &self.buffer { Some(bytes) } else { None };
        Entry { id, fields: shape / 2, names, values, owner }
    }

    /// How many entries have a lower id.
    #[inline]
    pub fn rank(&self, id: Id) -> usize {
        match id {
            _ if id <= self.id(0) => 0,
            _ if id > self.last_id() => self.len(),
            _ => self.starts.partition_point(|&start| self.open(start).0 < id),
        }
    }

    /// The index of the entry with this id.
    pub fn find(&self, id: Id) -> Option<usize> {
        Some(self.rank(id)).filter(|&index| index < self.len() && self.id(index) == id)
    }

    /// Whether it takes an entry that needs `room`.
    #[inline]
    pub fn fits(&self, room: usize) -> bool {
        usize::from(self.written) < MAX_ENTRIES
            && matches!(&self.buffer, Buffer::Growing(bytes) if bytes.len() + room <= MAX_BYTES)
    }

    /// Adds an entry that fits.
    #[inline]
    pub fn insert<'a>(&mut self, index: usize, id: Id, fields: impl Fields<'a>) {
        let Buffer::Growing(bytes) = &mut self.buffer else { unreachable!("nothing fits") };
        let same = fields.clone().step_by(2).eq(Reader(&bytes[..usize::from(self.names_end)]));
        self.starts.insert(index, bytes.len() as u16);
        self.written += 1;
        let ms = id.ms.wrapping_sub(self.base.ms);
        let seq = if ms == 0 { id.seq.wrapping_sub(self.base.seq) } else { id.seq };
        put_id(Id { ms, seq }, bytes);
        put_number(fields.clone().count() as u64 + u64::from(same), bytes);
        for (_, item) in fields.enumerate().filter(|(index, _)| !same || index % 2 == 1) {
            put_item(item, bytes);
        }
    }

    #[inline]
    pub fn remove(&mut self, range: Range<usize>) {
        self.starts.drain(range);
    }

    /// Whether most of its buffer holds removed entries.
    pub fn is_sparse(&self) -> bool {
        self.len() * 4 < usize::from(self.written)
    }

    /// Gives back the space that it has not used, and returns how much the next chunk may need.
    pub fn seal(&mut self) -> usize {
        let Buffer::Growing(bytes) = &mut self.buffer else { return 0 };
        // A little is not worth a copy.
        if bytes.capacity() > bytes.len() + bytes.len() / 8 {
            bytes.shrink_to_fit();
        }
        self.starts.shrink_to_fit();
        bytes.len() + bytes.len() / 16
    }
}
