//! A table whose entries are reused where they lie, buffers and all.

use std::ops::{Index, IndexMut};

/// Unlike a slab, it neither moves nor drops what a free slot holds.
#[derive(Debug)]
pub(super) struct Slots<T> {
    slots: Vec<T>,
    free: Vec<usize>,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), free: Vec::new() }
    }
}

impl<T> Slots<T> {
    /// A slot as its last user left it, or else a new one from `blank`.
    #[inline]
    pub fn take(&mut self, blank: impl FnOnce() -> T) -> usize {
        self.free.pop().unwrap_or_else(|| self.grow(blank))
    }

    #[cold]
    fn grow(&mut self, blank: impl FnOnce() -> T) -> usize {
        self.slots.push(blank());
        self.slots.len() - 1
    }

    #[inline]
    pub fn release(&mut self, index: usize) {
        self.free.push(index);
    }

    #[inline]
    pub fn taken(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    /// Every slot, the free ones too.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut()
    }
}

impl<T> Index<usize> for Slots<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        &self.slots[index]
    }
}

impl<T> IndexMut<usize> for Slots<T> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.slots[index]
    }
}
