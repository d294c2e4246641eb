//! One key with its value and deadline, in one allocation behind a thin pointer.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::slice;

use bytes::{Bytes, BytesMut};

/// Milliseconds since the Unix epoch.
pub type Millis = u64;

/// A key and value up to this size together live inside the row. Past it, sharing the value
/// with the socket is cheaper than copying it.
const INLINE_BYTES: usize = 8 << 10;
const NEVER: Millis = Millis::MAX;
const WIDE: u16 = u16::MAX;
const ALIGN: usize = 8;

/// A string value, borrowed.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    /// Bytes that a reader has to copy.
    Plain(&'a [u8]),
    /// Bytes that a reader can keep by counting a reference.
    Shared(&'a Bytes),
}

impl<'a> Value<'a> {
    /// Offers `bytes` for sharing only if that is cheaper than a copy.
    pub fn sharing_if_large(bytes: &'a Bytes) -> Self {
        if bytes.len() > INLINE_BYTES { Self::Shared(bytes) } else { Self::Plain(bytes) }
    }
}

impl Deref for Value<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Plain(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}

impl<'a> From<&'a [u8]> for Value<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Plain(bytes)
    }
}

/// Followed by the key and the value, or by a [`Wide`] when `key_len` is [`WIDE`].
#[repr(C)]
struct Header {
    deadline: Millis,
    stamp: u32,
    key_len: u16,
    value_len: u16,
}

struct Wide {
    key: Box<[u8]>,
    value: Bytes,
}

const _: () = assert!(size_of::<Header>().is_multiple_of(ALIGN) && align_of::<Wide>() <= ALIGN);

/// A stored key.
pub struct Row(NonNull<Header>);

// SAFETY: a row owns its allocation alone, as a `Box` would, and holds only `Send` data.
unsafe impl Send for Row {}
// SAFETY: nothing in a row changes through a shared reference.
unsafe impl Sync for Row {}

fn layout(payload: usize) -> Layout {
    let size = (size_of::<Header>() + payload).next_multiple_of(ALIGN);
    Layout::from_size_align(size, ALIGN).expect("a payload is at most INLINE_BYTES")
}

impl Row {
    pub(crate) fn new(key: &[u8], value: Value<'_>, deadline: Option<Millis>) -> Self {
        let inline = key.len() + value.len() <= INLINE_BYTES;
        let (key_len, value_len, payload) = match inline {
            true => (key.len() as u16, value.len() as u16, key.len() + value.len()),
            false => (WIDE, 0, size_of::<Wide>()),
        };
        let layout = layout(payload);
        // SAFETY: the layout is never empty, and a failed allocation does not return. The block
        // has room and alignment for a header and `payload` bytes, all of which are written here.
        unsafe {
            let header = NonNull::new(alloc::alloc(layout).cast::<Header>())
                .unwrap_or_else(|| alloc::handle_alloc_error(layout));
            let deadline = deadline.unwrap_or(NEVER);
            header.write(Header { deadline, stamp: 0, key_len, value_len });
            let payload = header.add(1).cast::<u8>().as_ptr();
            if inline {
                ptr::copy_nonoverlapping(key.as_ptr(), payload, key.len());
                ptr::copy_nonoverlapping(value.as_ptr(), payload.add(key.len()), value.len());
            } else {
                let value = match value {
                    Value::Plain(bytes) => Bytes::copy_from_slice(bytes),
                    Value::Shared(bytes) => bytes.clone(),
                };
                payload.cast::<Wide>().write(Wide { key: key.into(), value });
            }
            Self(header)
        }
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: `new` wrote the header, and it lives as long as the row.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    fn header_mut(&mut self) -> &mut Header {
        // SAFETY: as in `header`, and the row is borrowed exclusively.
        unsafe { self.0.as_mut() }
    }

    #[inline]
    fn payload(&self) -> *mut u8 {
        self.0.as_ptr().wrapping_add(1).cast()
    }

    #[inline]
    fn payload_len(&self) -> usize {
        match self.header() {
            Header { key_len: WIDE, .. } => size_of::<Wide>(),
            header => usize::from(header.key_len) + usize::from(header.value_len),
        }
    }

    #[inline]
    fn wide(&self) -> Option<&Wide> {
        // SAFETY: the marker says that `new` wrote a `Wide` there.
        (self.header().key_len == WIDE).then(|| unsafe { &*self.payload().cast() })
    }

    fn wide_mut(&mut self) -> Option<&mut Wide> {
        // SAFETY: as in `wide`, and the row is borrowed exclusively.
        (self.header().key_len == WIDE).then(|| unsafe { &mut *self.payload().cast() })
    }

    /// The key.
    #[inline]
    pub fn key(&self) -> &[u8] {
        match self.wide() {
            Some(wide) => &wide.key,
            // SAFETY: an inline payload starts with `key_len` initialised bytes.
            None => unsafe { slice::from_raw_parts(self.payload(), self.header().key_len.into()) },
        }
    }

    /// The value.
    #[inline]
    pub fn value(&self) -> Value<'_> {
        let Header { key_len, value_len, .. } = *self.header();
        match self.wide() {
            Some(wide) => Value::Shared(&wide.value),
            // SAFETY: in an inline payload, `value_len` initialised bytes follow the key.
            None => Value::Plain(unsafe {
                slice::from_raw_parts(self.payload().add(key_len.into()), value_len.into())
            }),
        }
    }

    #[inline]
    pub(crate) fn set_value(&mut self, value: Value<'_>) {
        let key_len = usize::from(self.header().key_len);
        let payload = key_len + value.len();
        if payload <= INLINE_BYTES && layout(payload) == layout(self.payload_len()) {
            // SAFETY: the row is inline, since `WIDE` alone is past the limit, and its block is
            // the size that the new value needs. `value` cannot borrow from `&mut self`.
            unsafe {
                ptr::copy_nonoverlapping(value.as_ptr(), self.payload().add(key_len), value.len());
            }
            self.header_mut().value_len = value.len() as u16;
        } else {
            *self = Self::new(self.key(), value, self.deadline());
        }
    }

    /// Writes `bytes` at `offset` of the value, which grows with zeros as needed. A large value
    /// that no reply shares is changed in place, so that appending stays linear.
    pub(crate) fn splice(&mut self, offset: usize, bytes: &[u8]) {
        let mut value = match self.wide_mut() {
            Some(wide) => BytesMut::from(std::mem::take(&mut wide.value)),
            None => BytesMut::from(&*self.value()),
        };
        let end = offset + bytes.len();
        value.resize(value.len().max(end), 0);
        value[offset..end].copy_from_slice(bytes);
        match self.wide_mut() {
            Some(wide) => wide.value = value.freeze(),
            None => self.set_value(Value::Shared(&value.freeze())),
        }
    }

    /// The last millisecond in which the key exists.
    #[inline]
    pub fn deadline(&self) -> Option<Millis> {
        Some(self.header().deadline).filter(|&deadline| deadline != NEVER)
    }

    #[inline]
    pub(crate) fn set_deadline(&mut self, deadline: Option<Millis>) {
        self.header_mut().deadline = deadline.unwrap_or(NEVER);
    }

    #[inline]
    pub(crate) fn is_expired(&self, now: Millis) -> bool {
        self.header().deadline < now
    }

    /// The low bits of the log record that holds the row's last write.
    #[inline]
    pub(crate) fn stamp(&self) -> u32 {
        self.header().stamp
    }

    #[inline]
    pub(crate) fn set_stamp(&mut self, stamp: u32) {
        self.header_mut().stamp = stamp;
    }

    /// The bytes of memory that the row takes.
    #[inline]
    pub fn footprint(&self) -> usize {
        let outside = self.wide().map_or(0, |wide| wide.key.len() + wide.value.len());
        layout(self.payload_len()).size() + outside
    }

    /// Starts loading the start of the row into the cache.
    #[inline]
    pub(crate) fn prefetch(&self) {
        for offset in [0, 64, 95] {
            prefetch(self.0.as_ptr().cast::<u8>().wrapping_add(offset));
        }
    }
}

impl Clone for Row {
    fn clone(&self) -> Self {
        Self::new(self.key(), self.value(), self.deadline())
    }
}

impl Drop for Row {
    fn drop(&mut self) {
        let layout = layout(self.payload_len());
        // SAFETY: the `Wide` is dropped once, and `set_value` keeps the layout that `new` used.
        unsafe {
            if let Some(wide) = self.wide_mut() {
                ptr::drop_in_place(wide);
            }
            alloc::dealloc(self.0.as_ptr().cast(), layout);
        }
    }
}

#[inline]
fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, whatever the address.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, readonly));
    }
    let _ = address;
}
