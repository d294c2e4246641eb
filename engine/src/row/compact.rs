//! Gives a row new allocations with the same contents.

use std::{alloc, ptr};

use bytes::Bytes;

use super::handle::{Handle, layout};
use super::{Body, Row};
use crate::size::LARGEST_CLASS;

/// A larger collection would take too long to copy.
const MAX_MOVED_BYTES: usize = 512 << 10;

impl Row {
    /// Moves the allocations for which `is_sparse`, and returns about how many bytes it copied.
    pub(crate) fn compact(&mut self, is_sparse: impl Fn(usize) -> bool) -> usize {
        let mut copied = 0;
        if is_sparse(self.0.block().addr()) {
            copied = self.len();
            let moved = Handle::allocate(copied);
            // SAFETY: both blocks have the layout for the row's length. Nothing in a row points into
            // its block, so its bytes can move, and the old ones are freed without being dropped.
            unsafe {
                ptr::copy_nonoverlapping(self.0.block(), moved.block(), copied);
                alloc::dealloc(self.0.block(), layout(copied));
            }
            self.0 = self.0.at(moved);
        }
        match self.wide_mut().map(|wide| &mut wide.body) {
            Some(Body::String(value))
                if value.len() <= LARGEST_CLASS
                    && value.is_unique()
                    && is_sparse(value.as_ptr().addr()) =>
            {
                *value = Bytes::copy_from_slice(value);
                copied + value.len() / 16
            }
            // Its allocations are its own secret, so all move. New ones fill the gaps in a few pages.
            Some(Body::Collection(parts)) if parts.collection.footprint() <= MAX_MOVED_BYTES => {
                parts.collection = parts.collection.duplicate();
                copied + parts.collection.footprint()
            }
            _ => copied,
        }
    }
}
