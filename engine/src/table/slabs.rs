//! Memory for the slots of full-sized segments, which are nearly all of a large table's.
//!
//! Their size falls just past one of the allocator's classes, which would cost each key almost three
//! bytes. Here they lie back to back. A segment is made once in hundreds of insertions, so one lock
//! serves all threads.

#![allow(unsafe_code)]

use std::alloc::Layout;
use std::collections::{BTreeMap, BTreeSet};
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard};

use allocator_api2::alloc::{AllocError, Allocator, Global};

use super::segment::SEGMENT_SLOTS;
use crate::row::Row;
use crate::size::allocated;

/// A slot and a tag for each row, and up to 16 tags that hashbrown repeats.
const BLOCK_BYTES: usize = SEGMENT_SLOTS * (size_of::<Row>() + 1) + 16;
const ALIGN: usize = 16;
/// They fill 512 KB but for room that the allocator may need.
const BLOCKS: usize = 56;
const ALL_FREE: u64 = (1 << BLOCKS) - 1;
const SLAB: Layout = match Layout::from_size_align(BLOCKS * BLOCK_BYTES, ALIGN) {
    Ok(layout) => layout,
    Err(_) => panic!("the layout is valid"),
};

struct Slab {
    start: NonNull<u8>,
    /// A bit for each block that is not in use.
    free: u64,
}

// SAFETY: it is plain memory, which any thread may free.
unsafe impl Send for Slab {}

struct Pool {
    by_address: BTreeMap<usize, Slab>,
    /// Those with a free block. The lowest is filled first, which lets the highest empty.
    open: BTreeSet<usize>,
}

fn pool() -> MutexGuard<'static, Pool> {
    static POOL: Mutex<Pool> =
        Mutex::new(Pool { by_address: BTreeMap::new(), open: BTreeSet::new() });
    POOL.lock().expect("no thread panics while it holds the slabs")
}

fn is_block(bytes: usize) -> bool {
    (BLOCK_BYTES - 16..=BLOCK_BYTES).contains(&bytes)
}

/// The memory that a segment's allocation of `bytes` takes.
pub(super) fn footprint(bytes: usize) -> usize {
    if is_block(bytes) { allocated(SLAB.size()) / BLOCKS } else { allocated(bytes) }
}

/// The allocator of segments. Other sizes go to the global one.
#[derive(Clone, Copy, Default)]
pub(super) struct Slabs;

// SAFETY: the layout alone chooses the source of a block, and comes back with it. A block of a slab
// is aligned, is given to one caller at a time, and its slab lives until all its blocks are back.
unsafe impl Allocator for Slabs {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        if !is_block(layout.size()) || layout.align() > ALIGN {
            return Global.allocate(layout);
        }
        let Pool { by_address, open } = &mut *pool();
        if open.is_empty() {
            let start = Global.allocate(SLAB)?.cast::<u8>();
            by_address.insert(start.addr().get(), Slab { start, free: ALL_FREE });
            open.insert(start.addr().get());
        }
        let slab = open.first().and_then(|at| by_address.get_mut(at)).expect("one is open");
        let nth = slab.free.trailing_zeros() as usize;
        slab.free &= !(1 << nth);
        if slab.free == 0 {
            open.pop_first();
        }
        // SAFETY: an open slab has a free bit, and each bit stands for a block within it.
        let block = unsafe { slab.start.add(nth * BLOCK_BYTES) };
        Ok(NonNull::slice_from_raw_parts(block, layout.size()))
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        if !is_block(layout.size()) || layout.align() > ALIGN {
            // SAFETY: the same layout sent its allocation there.
            return unsafe { Global.deallocate(block, layout) };
        }
        let (Pool { by_address, open }, address) = (&mut *pool(), block.addr().get());
        let (&at, slab) = by_address.range_mut(..=address).next_back().expect("it has a slab");
        slab.free |= 1 << ((address - at) / BLOCK_BYTES);
        open.insert(at);
        // The last open one stays, or one segment that comes and goes would make a slab each time.
        if slab.free == ALL_FREE && open.len() > 1 {
            // SAFETY: it was made with this layout, and none of its blocks is in use.
            unsafe { Global.deallocate(slab.start, SLAB) };
            by_address.remove(&at);
            open.remove(&at);
        }
    }
}
