//! The buffers that the kernel receives into, and the ring through which it is given them.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::Submitter;
use io_uring::types::BufRingEntry;

/// The id by which a receive asks for one of these buffers.
pub const GROUP: u16 = 0;
const COUNT: u16 = 256;
/// A cache line more than a power of two, so that the buffers' first lines do not evict each other.
const SIZE: usize = (32 << 10) + 64;
const ENTRIES_SIZE: usize = COUNT as usize * size_of::<BufRingEntry>();
/// The largest page size that Linux has on any supported processor.
const ALIGN: usize = 64 << 10;

/// The entries, followed by the buffers.
pub struct Buffers {
    memory: NonNull<u8>,
    tail: u16,
}

fn layout() -> Layout {
    Layout::from_size_align(ENTRIES_SIZE + usize::from(COUNT) * SIZE, ALIGN)
        .expect("it is constant")
}

impl Buffers {
    /// # Safety
    ///
    /// The result must outlive every receive on the ring of `submitter`.
    pub unsafe fn register(submitter: &Submitter<'_>) -> io::Result<Self> {
        // SAFETY: the layout is not empty.
        let memory = NonNull::new(unsafe { alloc::alloc(layout()) });
        let memory = memory.unwrap_or_else(|| alloc::handle_alloc_error(layout()));
        let mut buffers = Self { memory, tail: 0 };
        // SAFETY: the memory is page-aligned, starts with room for COUNT entries, and lives for
        // as long as the caller promises.
        unsafe {
            memory.write_bytes(0, ENTRIES_SIZE);
            submitter.register_buf_ring_with_flags(memory.as_ptr() as u64, COUNT, GROUP, 0)?;
        }
        (0..COUNT).for_each(|id| buffers.give_back(id));
        Ok(buffers)
    }

    fn address(&self, id: u16) -> *mut u8 {
        assert!(id < COUNT);
        self.memory.as_ptr().wrapping_add(ENTRIES_SIZE + usize::from(id) * SIZE)
    }

    /// # Safety
    ///
    /// A completion must have reported `len` bytes in buffer `id`, not given back since.
    pub unsafe fn filled(&mut self, id: u16, len: usize) -> &mut [u8] {
        // SAFETY: the kernel wrote these bytes, and writes no more until it gets the buffer back.
        unsafe { std::slice::from_raw_parts_mut(self.address(id), len) }
    }

    pub fn give_back(&mut self, id: u16) {
        let entries = self.memory.cast::<BufRingEntry>().as_ptr();
        // SAFETY: the kernel reads no entry at or past the tail, and there are as many entries as
        // buffers. The setters leave alone the field of the first entry that holds the tail.
        let entry = unsafe { &mut *entries.add(usize::from(self.tail % COUNT)) };
        entry.set_addr(self.address(id) as u64);
        entry.set_len(SIZE as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: the tail is an aligned `u16` within the entries, which the kernel only reads.
        let tail = unsafe { AtomicU16::from_ptr(BufRingEntry::tail(entries).cast_mut()) };
        tail.store(self.tail, Ordering::Release);
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        // SAFETY: `register` allocated it with this layout, and no receive is left to use it.
        unsafe { alloc::dealloc(self.memory.as_ptr(), layout()) }
    }
}
