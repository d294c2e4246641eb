//! The program's allocator.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr;

use mimalloc::{MiMalloc, sys};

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

/// A page with no more than this percentage of its blocks in use is worth emptying.
const SPARSE_PERCENT: usize = 85;

/// Whether this is the program's allocator. One that embeds the server may have another.
pub(crate) fn is_in_use() -> bool {
    let block = std::hint::black_box(Box::new(0u8));
    // SAFETY: it takes any address.
    unsafe { sys::mi_any_heap_contains(ptr::from_ref(&*block).cast()) }
}

/// Whether an allocation, which the caller owns, is on a page that is worth emptying.
pub(crate) fn is_on_sparse_page(address: usize) -> bool {
    // SAFETY: mimalloc only looks the address up, and reads the counts of its page, which the
    // allocation keeps alive. If another thread is changing them, the answer is merely out of date.
    unsafe {
        let block = ptr::without_provenance_mut(address);
        sys::mi_unsafe_heap_page_is_under_utilized(ptr::null_mut(), block, SPARSE_PERCENT)
    }
}

/// Frees this thread's pages that other threads have emptied.
pub(crate) fn collect() {
    // SAFETY: any thread may call it at any time.
    unsafe { sys::mi_collect(false) }
}

/// Lets [`purge`] break up huge pages. Otherwise one block in use would keep 2 MB resident.
pub(crate) fn purge_in_small_pieces() {
    const KILOBYTES: std::ffi::c_long = 64;
    // SAFETY: the option is an atomic that each purge reads.
    unsafe { sys::mi_option_set(sys::mi_option_arena_purge_min_size, KILOBYTES) }
}

/// Gives all free pages back to the system. It takes milliseconds for each gigabyte.
pub(crate) fn purge() {
    // SAFETY: any thread may call it at any time.
    unsafe { sys::mi_arenas_purge() }
}

/// What mimalloc spends on a request for `bytes`.
#[cfg(test)]
pub(crate) fn good_size(bytes: usize) -> usize {
    // SAFETY: it takes any size.
    unsafe { sys::mi_good_size(bytes) }
}
