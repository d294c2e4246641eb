//! A growable byte buffer that starts on a block boundary, as `O_DIRECT` demands.

use std::ops::{Deref, DerefMut};

/// The unit of every log write: a multiple of the sector size of all common disks.
pub(super) const BLOCK: usize = 4096;

/// A `Vec` whose first `start` bytes are padding.
pub(super) struct Aligned {
    bytes: Vec<u8>,
    start: usize,
}

impl Aligned {
    pub fn with_capacity(capacity: usize) -> Self {
        let mut bytes = Vec::<u8>::with_capacity(capacity + BLOCK);
        let start = bytes.as_ptr().addr().wrapping_neg() % BLOCK;
        bytes.resize(start, 0);
        Self { bytes, start }
    }

    pub fn capacity(&self) -> usize {
        self.bytes.capacity() - self.start
    }

    #[inline]
    fn reserve(&mut self, more: usize) {
        if self.bytes.capacity() - self.bytes.len() < more {
            self.grow(more);
        }
    }

    #[cold]
    fn grow(&mut self, more: usize) {
        // The slack lets a huge value be followed by its seal without a second copy.
        let mut grown = Self::with_capacity((self.len() + more + BLOCK).max(2 * self.len()));
        grown.bytes.extend_from_slice(self);
        *self = grown;
    }

    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) {
        self.reserve(bytes.len());
        self.bytes.extend_from_slice(bytes);
    }

    /// Cuts the buffer to `len` bytes, or pads it with zeros.
    pub fn resize(&mut self, len: usize) {
        self.reserve(len.saturating_sub(self.len()));
        self.bytes.resize(self.start + len, 0);
    }
}

impl Deref for Aligned {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

impl DerefMut for Aligned {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start..]
    }
}
