//! The one word that a row takes in its table: an address, and 19 bits that an address leaves free.
//!
//! ```text
//!  63      57 56        48 47            3      2       1   0
//! | key length | value length | address | on probation | uses |
//! ```

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use crate::size::allocated;

pub(super) const ALIGN: usize = 8;

const VALUE_SHIFT: u32 = 48;
const KEY_SHIFT: u32 = 57;
const MAX_KEY: usize = usize::MAX >> KEY_SHIFT;
const MAX_VALUE: usize = (1 << (KEY_SHIFT - VALUE_SHIFT)) - 1;
const LENGTHS: usize = usize::MAX << VALUE_SHIFT;
const USES: usize = 0b011;
const PROBATION: usize = 0b100;
const ADDRESS: usize = !(LENGTHS | PROBATION | USES);

/// What eviction knows of a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Standing {
    /// It is in the small queue.
    pub on_probation: bool,
    /// Recent accesses, up to [`Standing::MAX_USES`].
    pub uses: u8,
}

impl Standing {
    pub const MAX_USES: u8 = USES as u8;
}

#[derive(Clone, Copy)]
pub(super) struct Handle(NonNull<u8>);

/// The block for `bytes`, with the room that the allocator would add anyway.
#[inline]
pub(super) fn layout(bytes: usize) -> Layout {
    Layout::from_size_align(allocated(bytes), ALIGN).expect("a key is far smaller than memory")
}

impl Handle {
    /// A new block of at least `bytes`, with no lengths.
    #[inline]
    pub fn allocate(bytes: usize) -> Self {
        let layout = layout(bytes.max(1));
        // SAFETY: the layout is not empty.
        let block = NonNull::new(unsafe { alloc::alloc(layout) })
            .unwrap_or_else(|| alloc::handle_alloc_error(layout));
        // Linux gives out higher addresses only to a program that asks for them.
        assert!(block.addr().get() & !ADDRESS == 0, "the allocator gave an address past 48 bits");
        Self(block)
    }

    /// This handle with the block of `other`.
    pub fn at(self, mut other: Self) -> Self {
        other.replace(!ADDRESS, self.bits());
        other
    }

    /// Whether a handle can hold these lengths. Two zeros stand for none.
    #[inline]
    pub fn can_hold(key_len: usize, value_len: usize) -> bool {
        key_len <= MAX_KEY && value_len <= MAX_VALUE && key_len + value_len > 0
    }

    #[inline(always)]
    fn bits(self) -> usize {
        self.0.addr().get()
    }

    #[inline(always)]
    fn replace(&mut self, field: usize, bits: usize) {
        let word = self.0.as_ptr().map_addr(|word| word & !field | bits & field);
        // SAFETY: no field overlaps the address, which is not zero.
        self.0 = unsafe { NonNull::new_unchecked(word) };
    }

    #[inline(always)]
    pub fn block(self) -> *mut u8 {
        self.0.as_ptr().map_addr(|word| word & ADDRESS)
    }

    /// The lengths of the key and the value, if they are kept here.
    #[inline(always)]
    pub fn lengths(self) -> Option<(usize, usize)> {
        let both = self.bits() >> VALUE_SHIFT;
        (both != 0).then_some((self.bits() >> KEY_SHIFT, both & MAX_VALUE))
    }

    /// The handle must be able to hold them.
    #[inline]
    pub fn set_lengths(&mut self, key_len: usize, value_len: usize) {
        self.replace(LENGTHS, key_len << KEY_SHIFT | value_len << VALUE_SHIFT);
    }

    #[inline(always)]
    pub fn standing(self) -> Standing {
        Standing { on_probation: self.bits() & PROBATION != 0, uses: (self.bits() & USES) as u8 }
    }

    #[inline(always)]
    pub fn set_standing(&mut self, Standing { on_probation, uses }: Standing) {
        self.replace(PROBATION | USES, (usize::from(on_probation) * PROBATION) | usize::from(uses));
    }

    #[inline(always)]
    pub fn touch(&mut self) {
        if self.bits() & USES != USES {
            self.replace(USES, self.bits() + 1);
        }
    }
}
