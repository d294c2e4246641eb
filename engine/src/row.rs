//! One key with its value and deadline, in one allocation behind a thin pointer.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::any::Any;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::slice;

use bytes::{Bytes, BytesMut};

use crate::collection::pages::Pages;
use crate::collection::{Collection, Kind, WrongType};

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

/// Followed by the key and the value, or, when `key_len` is [`WIDE`], by a [`Wide`] and the key.
#[repr(C)]
struct Header {
    deadline: Millis,
    stamp: u32,
    key_len: u16,
    value_len: u16,
}

struct Wide {
    key_len: usize,
    body: Body,
}

enum Body {
    String(Bytes),
    Collection(Parts),
}

pub(crate) struct Parts {
    pub collection: Box<dyn Collection>,
    /// What its elements are stored under, or 0 while none are stored.
    pub id: u64,
}

impl Parts {
    #[cold]
    fn pages(&self) -> Option<Value<'_>> {
        let collection: &dyn Any = &*self.collection;
        collection.downcast_ref().map(|Pages(value)| Value::Shared(value))
    }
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
    Layout::from_size_align(size, ALIGN).expect("a key is far smaller than memory")
}

/// A block with its header written, and room for `payload` more bytes.
#[inline]
fn allocate(
    key_len: u16,
    value_len: u16,
    payload: usize,
    deadline: Option<Millis>,
) -> NonNull<Header> {
    let layout = layout(payload);
    // SAFETY: the layout is never empty and is aligned for a header. A failure does not return.
    unsafe {
        let header = NonNull::new(alloc::alloc(layout).cast::<Header>())
            .unwrap_or_else(|| alloc::handle_alloc_error(layout));
        header.write(Header { deadline: deadline.unwrap_or(NEVER), stamp: 0, key_len, value_len });
        header
    }
}

impl Row {
    /// A row that holds a string.
    #[inline]
    pub fn new(key: &[u8], value: Value<'_>, deadline: Option<Millis>) -> Self {
        let len = key.len() + value.len();
        if len > INLINE_BYTES {
            let value = match value {
                Value::Plain(bytes) => Bytes::copy_from_slice(bytes),
                Value::Shared(bytes) => bytes.clone(),
            };
            return Self::wide_with(key, Body::String(value), deadline);
        }
        let header = allocate(key.len() as u16, value.len() as u16, len, deadline);
        // SAFETY: the block has room for the key and the value after its header.
        unsafe {
            let payload = header.add(1).cast::<u8>().as_ptr();
            ptr::copy_nonoverlapping(key.as_ptr(), payload, key.len());
            ptr::copy_nonoverlapping(value.as_ptr(), payload.add(key.len()), value.len());
        }
        Self(header)
    }

    /// A row that holds a collection.
    pub fn of_collection(
        key: &[u8],
        collection: Box<dyn Collection>,
        deadline: Option<Millis>,
    ) -> Self {
        Self::wide_with(key, Body::Collection(Parts { collection, id: 0 }), deadline)
    }

    fn wide_with(key: &[u8], body: Body, deadline: Option<Millis>) -> Self {
        let header = allocate(WIDE, 0, size_of::<Wide>() + key.len(), deadline);
        // SAFETY: the block has aligned room for a `Wide` and the key after its header.
        unsafe {
            let wide = header.add(1).cast::<Wide>();
            wide.write(Wide { key_len: key.len(), body });
            ptr::copy_nonoverlapping(key.as_ptr(), wide.add(1).cast().as_ptr(), key.len());
        }
        Self(header)
    }

    /// The same value and deadline under another key. A collection is moved, not copied.
    pub(crate) fn renamed(mut self, key: &[u8]) -> Self {
        let deadline = self.deadline();
        match self
            .wide_mut()
            .map(|wide| std::mem::replace(&mut wide.body, Body::String(Bytes::new())))
        {
            Some(Body::Collection(parts)) => Self::of_collection(key, parts.collection, deadline),
            Some(Body::String(value)) => Self::new(key, Value::Shared(&value), deadline),
            None => Self::new(key, self.value(), deadline),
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
        match self.wide() {
            Some(wide) => size_of::<Wide>() + wide.key_len,
            None => usize::from(self.header().key_len) + usize::from(self.header().value_len),
        }
    }

    #[inline]
    fn wide(&self) -> Option<&Wide> {
        // SAFETY: the marker says that `wide_with` wrote a `Wide` there.
        (self.header().key_len == WIDE).then(|| unsafe { &*self.payload().cast() })
    }

    fn wide_mut(&mut self) -> Option<&mut Wide> {
        // SAFETY: as in `wide`, and the row is borrowed exclusively.
        (self.header().key_len == WIDE).then(|| unsafe { &mut *self.payload().cast() })
    }

    /// The key.
    #[inline]
    pub fn key(&self) -> &[u8] {
        let (offset, len) = match self.wide() {
            Some(wide) => (size_of::<Wide>(), wide.key_len),
            None => (0, self.header().key_len.into()),
        };
        // SAFETY: the key's bytes were written there when the row was made.
        unsafe { slice::from_raw_parts(self.payload().add(offset), len) }
    }

    /// The value, if it is a string.
    #[inline]
    pub fn string(&self) -> Result<Value<'_>, WrongType> {
        let Header { key_len, value_len, .. } = *self.header();
        match self.wide().map(|wide| &wide.body) {
            Some(Body::String(value)) => Ok(Value::Shared(value)),
            Some(Body::Collection(parts)) => parts.pages().ok_or(WrongType),
            // SAFETY: in an inline payload, `value_len` initialised bytes follow the key.
            None => Ok(Value::Plain(unsafe {
                slice::from_raw_parts(self.payload().add(key_len.into()), value_len.into())
            })),
        }
    }

    /// The value of a row that is known to hold a string.
    #[inline]
    pub fn value(&self) -> Value<'_> {
        self.string().expect("the row holds a string")
    }

    #[inline]
    pub(crate) fn parts(&self) -> Option<&Parts> {
        if let Body::Collection(parts) = &self.wide()?.body { Some(parts) } else { None }
    }

    #[inline]
    pub(crate) fn parts_mut(&mut self) -> Option<&mut Parts> {
        if let Body::Collection(parts) = &mut self.wide_mut()?.body { Some(parts) } else { None }
    }

    /// The value, if it is a collection of any kind.
    #[inline]
    pub fn any_collection(&self) -> Option<&dyn Collection> {
        self.parts().map(|parts| &*parts.collection).filter(|it| it.kind() != Kind::String)
    }

    /// The value, if it is a `C`.
    #[inline]
    pub fn collection<C: Collection>(&self) -> Result<&C, WrongType> {
        let collection: &dyn Any = &*self.parts().ok_or(WrongType)?.collection;
        collection.downcast_ref().ok_or(WrongType)
    }

    /// The type of the value.
    pub fn kind(&self) -> Kind {
        self.any_collection().map_or(Kind::String, Collection::kind)
    }

    /// The earliest deadline of the key or of a part of its value.
    #[inline]
    pub fn next_deadline(&self) -> Option<Millis> {
        let of_parts = self.parts().and_then(|parts| parts.collection.next_deadline());
        Some(self.header().deadline.min(of_parts.unwrap_or(NEVER))).filter(|&it| it != NEVER)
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
        let Header { key_len, value_len, .. } = *self.header();
        if key_len != WIDE && offset + bytes.len() <= value_len.into() {
            // SAFETY: the range lies within the inline value, which `bytes` cannot borrow from.
            return unsafe {
                let target = self.payload().add(usize::from(key_len) + offset);
                ptr::copy_nonoverlapping(bytes.as_ptr(), target, bytes.len());
            };
        }
        let mut value = match self.wide_mut() {
            Some(Wide { body: Body::String(value), .. }) => BytesMut::from(std::mem::take(value)),
            _ => BytesMut::from(&*self.value()),
        };
        let end = offset + bytes.len();
        value.resize(value.len().max(end), 0);
        value[offset..end].copy_from_slice(bytes);
        match self.wide_mut() {
            Some(wide) => wide.body = Body::String(value.freeze()),
            None => self.set_value(Value::Shared(&value.freeze())),
        }
    }

    /// Turns a large string into pages.
    pub(crate) fn paginate(&mut self) {
        if let Some(Wide { body, .. }) = self.wide_mut()
            && let Body::String(value) = body
            && value.len() >= Pages::WORTHWHILE_BYTES
        {
            let collection = Box::new(Pages(std::mem::take(value)));
            *body = Body::Collection(Parts { collection, id: 0 });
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
        let outside = self.wide().map_or(0, |wide| match &wide.body {
            Body::String(value) => value.len(),
            Body::Collection(parts) => parts.collection.footprint(),
        });
        layout(self.payload_len()).size() + outside
    }

    /// Starts loading the start of the row into the cache.
    #[inline]
    pub(crate) fn prefetch(&self) {
        for offset in [0, 64, 95] {
            prefetch(self.0.addr().get() + offset);
        }
    }
}

impl Clone for Row {
    fn clone(&self) -> Self {
        match self.any_collection() {
            Some(collection) => {
                Self::of_collection(self.key(), collection.duplicate(), self.deadline())
            }
            None => Self::new(self.key(), self.value(), self.deadline()),
        }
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

#[inline(always)]
pub(crate) fn prefetch(address: usize) {
    let address = ptr::without_provenance::<u8>(address);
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
