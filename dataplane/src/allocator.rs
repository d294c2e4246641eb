//! The program's allocator.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

use mimalloc::MiMalloc;

use crate::background::IO_MEMORY_BYTES;

/// mimalloc, except for the buffer that glommio pins.
///
/// mimalloc hands out parts of huge pages, and the kernel charges a pinned part as the whole page,
/// once for each of glommio's three rings: 6 MB of the usual 8 MB that a user may lock.
pub struct Allocator;

#[inline]
fn is_pinned(size: usize, align: usize) -> bool {
    align == 4096 && size == IO_MEMORY_BYTES
}

// SAFETY: the layout alone chooses between two sound allocators, and callers give a block's layout
// back with it, so each block returns to the one that made it.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let pinned = is_pinned(layout.size(), layout.align());
        // SAFETY: the caller's guarantees are passed on unchanged.
        unsafe { if pinned { System.alloc(layout) } else { MiMalloc.alloc(layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let pinned = is_pinned(layout.size(), layout.align());
        // SAFETY: the caller's guarantees are passed on unchanged.
        unsafe { if pinned { System.alloc_zeroed(layout) } else { MiMalloc.alloc_zeroed(layout) } }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let pinned = is_pinned(layout.size(), layout.align());
        // SAFETY: the same layout chose the same allocator when the block was made.
        unsafe {
            if pinned { System.dealloc(block, layout) } else { MiMalloc.dealloc(block, layout) }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let align = layout.align();
        if !is_pinned(layout.size(), align) && !is_pinned(size, align) {
            // SAFETY: mimalloc made the block, and is also the choice for its new layout.
            return unsafe { MiMalloc.realloc(block, layout, size) };
        }
        // SAFETY: the caller guarantees that the new size makes a valid layout. The two blocks are
        // distinct, and each holds at least the bytes that are copied.
        unsafe {
            let moved = self.alloc(Layout::from_size_align_unchecked(size, align));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
