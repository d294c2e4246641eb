//! Buffers that connections borrow while they are busy, so that an idle one holds none.

use crate::commands::Resolved;
use crate::protocol::{Inbox, Reply};

/// The memory that one pool keeps.
const KEPT_BYTES: usize = 16 << 20;

/// Something that is worth emptying and using again.
pub trait Reusable: Default {
    fn reset(&mut self);
    fn footprint(&self) -> usize;
}

/// Last in, first out, so that what is taken is still in the cache.
#[derive(Default)]
pub struct Pool<T> {
    spare: Vec<T>,
    bytes: usize,
}

impl<T: Reusable> Pool<T> {
    #[inline]
    pub fn take(&mut self) -> T {
        self.spare.pop().inspect(|it| self.bytes -= Self::cost(it)).unwrap_or_default()
    }

    #[inline]
    pub fn give(&mut self, mut used: T) {
        used.reset();
        if self.bytes + Self::cost(&used) <= KEPT_BYTES {
            self.bytes += Self::cost(&used);
            self.spare.push(used);
        }
    }

    #[inline]
    fn cost(it: &T) -> usize {
        it.footprint() + 256
    }
}

impl Reusable for Vec<u8> {
    fn reset(&mut self) {
        self.clear();
    }

    fn footprint(&self) -> usize {
        self.capacity()
    }
}

impl Reusable for Reply {
    fn reset(&mut self) {
        self.clear();
    }

    fn footprint(&self) -> usize {
        self.bytes.capacity() + self.items.capacity() * 16 + self.shared.capacity() * 40
    }
}

impl Reusable for Inbox<Resolved> {
    fn reset(&mut self) {
        self.clear();
    }

    fn footprint(&self) -> usize {
        self.batch.capacity()
    }
}

impl<T: Reusable> Reusable for Box<T> {
    fn reset(&mut self) {
        T::reset(self);
    }

    fn footprint(&self) -> usize {
        T::footprint(self)
    }
}
