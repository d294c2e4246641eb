//! The small queue: the hashes of new rows, oldest first.

use std::collections::VecDeque;

/// It grows a chunk at a time, so it is never copied and never half empty.
const CHUNK: usize = 256;

/// Bits of a hash that no table looks at. An entry has its row's size there.
const SIZE_SHIFT: u32 = 16;
const SIZE: u64 = 0xff << SIZE_SHIFT;
/// Leaves a float's exponent and two bits of its fraction, which tell the size classes apart.
const DROPPED_BITS: u32 = 21;
const ONE: u32 = 1f32.to_bits();

#[derive(Clone, Copy)]
pub(crate) struct Entry(u64);

impl Entry {
    pub fn new(hash: u64, bytes: usize) -> Self {
        let size = ((bytes.max(1) as f32).to_bits() - ONE) >> DROPPED_BITS;
        Self(hash & !SIZE | u64::from(size) << SIZE_SHIFT)
    }

    /// As much of the hash as it takes to find the row.
    pub fn hash(self) -> u64 {
        self.0 & !SIZE
    }

    pub fn is_of(self, hash: u64) -> bool {
        self.hash() == hash & !SIZE
    }

    fn bytes(self) -> usize {
        f32::from_bits(((((self.0 & SIZE) >> SIZE_SHIFT) as u32) << DROPPED_BITS) + ONE) as usize
    }
}

#[derive(Clone, Default)]
pub(super) struct Fifo {
    chunks: VecDeque<Box<[Entry; CHUNK]>>,
    /// Where the oldest entry is in the first chunk.
    head: usize,
    len: usize,
    row_bytes: usize,
}

impl Fifo {
    pub fn len(&self) -> usize {
        self.len
    }

    /// About what its rows took when they came.
    pub fn row_bytes(&self) -> usize {
        self.row_bytes
    }

    pub fn footprint(&self) -> usize {
        self.chunks.len() * size_of::<[Entry; CHUNK]>()
    }

    pub fn get(&self, nth: usize) -> Option<Entry> {
        let at = self.head + nth;
        (nth < self.len).then(|| self.chunks[at / CHUNK][at % CHUNK])
    }

    pub fn push(&mut self, entry: Entry) {
        let at = self.head + self.len;
        if at / CHUNK == self.chunks.len() {
            self.chunks.push_back(Box::new([entry; CHUNK]));
        }
        self.chunks[at / CHUNK][at % CHUNK] = entry;
        self.len += 1;
        self.row_bytes += entry.bytes();
    }

    pub fn pop(&mut self) -> Option<Entry> {
        let entry = self.get(0)?;
        self.len -= 1;
        self.row_bytes -= entry.bytes();
        self.head = (self.head + 1) % CHUNK;
        if self.head == 0 {
            self.chunks.pop_front();
        }
        Some(entry)
    }
}
