//! One key with its value and deadline, in one allocation behind a thin pointer.
//!
//! A short string with no deadline and no stamp is *bare*: its block is the key and the value, and
//! their lengths are in the pointer. Every other block starts with a [`Header`].

#![allow(unsafe_code)]

mod compact;
mod handle;
#[cfg(test)]
mod tests;
mod value;

use std::any::Any;
use std::{alloc, ptr, slice};

use bytes::{Bytes, BytesMut};

pub(crate) use self::handle::Standing;
use self::handle::{ALIGN, Handle, layout};
pub use self::value::Value;
use crate::collection::pages::Pages;
use crate::collection::{Collection, Kind, WrongType};
use crate::size::allocated;

/// Milliseconds since the Unix epoch.
pub type Millis = u64;

/// A key and value up to this size together live inside the row. Past it, sharing the value
/// with the socket is cheaper than copying it.
const INLINE_BYTES: usize = 8 << 10;
const NEVER: Millis = Millis::MAX;
const WIDE: u16 = u16::MAX;
const HEADER: usize = size_of::<Header>();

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

enum Shape<'a> {
    /// The key starts at `offset` of the block, and the value follows it.
    Inline {
        offset: usize,
        key_len: usize,
        value_len: usize,
    },
    Wide(&'a Wide),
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

const _: () = assert!(HEADER.is_multiple_of(ALIGN) && align_of::<Wide>() <= ALIGN);

/// A stored key.
pub struct Row(Handle);

// SAFETY: a row owns its allocation alone, as a `Box` would, and holds only `Send` data.
unsafe impl Send for Row {}
// SAFETY: nothing in a row changes through a shared reference.
unsafe impl Sync for Row {}

/// A block with `header` written, and room for `payload` more bytes.
#[inline]
fn with_header(header: Header, payload: usize) -> Handle {
    let handle = Handle::allocate(HEADER + payload);
    // SAFETY: the block is large enough for a header, and aligned for it.
    unsafe { handle.block().cast::<Header>().write(header) };
    handle
}

impl Row {
    /// A row that holds a string.
    #[inline]
    pub fn new(key: &[u8], value: Value<'_>, deadline: Option<Millis>) -> Self {
        Self::stamped(key, value, deadline, 0)
    }

    /// The same with a stamp, which saves moving the row to make room for one.
    #[inline]
    pub(crate) fn stamped(
        key: &[u8],
        value: Value<'_>,
        deadline: Option<Millis>,
        stamp: u32,
    ) -> Self {
        let len = key.len() + value.len();
        if len > INLINE_BYTES {
            let value = match value {
                Value::Plain(bytes) => Bytes::copy_from_slice(bytes),
                Value::Shared(bytes) => bytes.clone(),
            };
            let mut row = Self::wide_with(key, Body::String(value), deadline);
            row.set_stamp(stamp);
            return row;
        }
        let (key_len, value_len) = (key.len(), value.len());
        let (handle, offset) =
            if deadline.is_none() && stamp == 0 && Handle::can_hold(key_len, value_len) {
                let mut handle = Handle::allocate(len);
                handle.set_lengths(key_len, value_len);
                (handle, 0)
            } else {
                let (key_len, value_len) = (key_len as u16, value_len as u16);
                let deadline = deadline.unwrap_or(NEVER);
                (with_header(Header { deadline, stamp, key_len, value_len }, len), HEADER)
            };
        // SAFETY: the block has room for the key and the value from `offset` on.
        unsafe {
            let payload = handle.block().add(offset);
            ptr::copy_nonoverlapping(key.as_ptr(), payload, key_len);
            ptr::copy_nonoverlapping(value.as_ptr(), payload.add(key_len), value_len);
        }
        Self(handle)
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
        let header =
            Header { deadline: deadline.unwrap_or(NEVER), stamp: 0, key_len: WIDE, value_len: 0 };
        let handle = with_header(header, size_of::<Wide>() + key.len());
        // SAFETY: the block has aligned room for a `Wide` and the key after its header.
        unsafe {
            let wide = handle.block().add(HEADER).cast::<Wide>();
            wide.write(Wide { key_len: key.len(), body });
            ptr::copy_nonoverlapping(key.as_ptr(), wide.add(1).cast(), key.len());
        }
        Self(handle)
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

    /// Moves a string to a new block.
    fn rebuild(&mut self, value: Option<Value<'_>>, deadline: Option<Millis>, stamp: u32) {
        let value = value.unwrap_or_else(|| self.value());
        let mut row = Self::stamped(self.key(), value, deadline, stamp);
        row.set_standing(self.standing());
        *self = row;
    }

    #[inline(always)]
    pub(crate) fn is_bare(&self) -> bool {
        self.0.lengths().is_some()
    }

    #[inline(always)]
    fn header(&self) -> Option<&Header> {
        // SAFETY: a block whose handle has no lengths starts with a header.
        (!self.is_bare()).then(|| unsafe { &*self.0.block().cast() })
    }

    #[inline(always)]
    fn header_mut(&mut self) -> Option<&mut Header> {
        // SAFETY: as in `header`, and the row is borrowed exclusively.
        (!self.is_bare()).then(|| unsafe { &mut *self.0.block().cast() })
    }

    #[inline(always)]
    fn shape(&self) -> Shape<'_> {
        let block = self.0.block();
        if let Some((key_len, value_len)) = self.0.lengths() {
            return Shape::Inline { offset: 0, key_len, value_len };
        }
        // SAFETY: as in `header`.
        match unsafe { &*block.cast() } {
            // SAFETY: the marker says that `wide_with` wrote a `Wide` there.
            Header { key_len: WIDE, .. } => Shape::Wide(unsafe { &*block.add(HEADER).cast() }),
            &Header { key_len, value_len, .. } => {
                let (key_len, value_len) = (key_len.into(), value_len.into());
                Shape::Inline { offset: HEADER, key_len, value_len }
            }
        }
    }

    /// How much of its block the row uses.
    #[inline]
    fn len(&self) -> usize {
        match self.shape() {
            Shape::Inline { offset, key_len, value_len } => offset + key_len + value_len,
            Shape::Wide(wide) => HEADER + size_of::<Wide>() + wide.key_len,
        }
    }

    #[inline(always)]
    fn wide(&self) -> Option<&Wide> {
        if let Shape::Wide(wide) = self.shape() { Some(wide) } else { None }
    }

    fn wide_mut(&mut self) -> Option<&mut Wide> {
        // SAFETY: as in `shape`, and the row is borrowed exclusively.
        self.wide().is_some().then(|| unsafe { &mut *self.0.block().add(HEADER).cast() })
    }

    /// The key.
    #[inline(always)]
    pub fn key(&self) -> &[u8] {
        let (offset, len) = match self.shape() {
            Shape::Inline { offset, key_len, .. } => (offset, key_len),
            Shape::Wide(wide) => (HEADER + size_of::<Wide>(), wide.key_len),
        };
        // SAFETY: the key's bytes were written there when the row was made.
        unsafe { slice::from_raw_parts(self.0.block().add(offset), len) }
    }

    /// The value, if it is a string.
    #[inline]
    pub fn string(&self) -> Result<Value<'_>, WrongType> {
        match self.shape() {
            // SAFETY: `value_len` initialised bytes follow the key.
            Shape::Inline { offset, key_len, value_len } => Ok(Value::Plain(unsafe {
                slice::from_raw_parts(self.0.block().add(offset + key_len), value_len)
            })),
            Shape::Wide(Wide { body: Body::String(value), .. }) => Ok(Value::Shared(value)),
            Shape::Wide(Wide { body: Body::Collection(parts), .. }) => {
                parts.pages().ok_or(WrongType)
            }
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
        let own = self.header()?.deadline;
        let of_parts = self.parts().and_then(|parts| parts.collection.next_deadline());
        Some(own.min(of_parts.unwrap_or(NEVER))).filter(|&it| it != NEVER)
    }

    #[inline]
    pub(crate) fn set_value(&mut self, value: Value<'_>) {
        let Shape::Inline { offset, key_len, value_len } = self.shape() else {
            return self.rebuild(Some(value), self.deadline(), self.stamp());
        };
        let (start, len) = (offset + key_len, value.len());
        if len != value_len {
            let fits = key_len + len <= INLINE_BYTES
                && allocated(start + len) == allocated(start + value_len);
            match self.header_mut() {
                Some(header) if fits => header.value_len = len as u16,
                None if fits && Handle::can_hold(key_len, len) => self.0.set_lengths(key_len, len),
                _ => return self.rebuild(Some(value), self.deadline(), self.stamp()),
            }
        }
        // SAFETY: the block is the size that the new value needs, and `value` cannot borrow from
        // `&mut self`.
        unsafe { ptr::copy_nonoverlapping(value.as_ptr(), self.0.block().add(start), len) };
    }

    /// Writes `bytes` at `offset` of the value, which grows with zeros as needed. A large value
    /// that no reply shares is changed in place, so that appending stays linear.
    pub(crate) fn splice(&mut self, offset: usize, bytes: &[u8]) {
        if let Shape::Inline { offset: start, key_len, value_len } = self.shape()
            && offset + bytes.len() <= value_len
        {
            // SAFETY: the range lies within the inline value, which `bytes` cannot borrow from.
            return unsafe {
                let target = self.0.block().add(start + key_len + offset);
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
        Some(self.header()?.deadline).filter(|&deadline| deadline != NEVER)
    }

    #[inline]
    pub(crate) fn set_deadline(&mut self, deadline: Option<Millis>) {
        match self.header_mut() {
            Some(header) => header.deadline = deadline.unwrap_or(NEVER),
            None if deadline.is_some() => self.rebuild(None, deadline, 0),
            None => {}
        }
    }

    #[inline]
    pub(crate) fn is_expired(&self, now: Millis) -> bool {
        self.header().is_some_and(|header| header.deadline < now)
    }

    /// The low bits of the log record that holds the row's last write.
    #[inline]
    pub(crate) fn stamp(&self) -> u32 {
        self.header().map_or(0, |header| header.stamp)
    }

    #[inline]
    pub(crate) fn set_stamp(&mut self, stamp: u32) {
        match self.header_mut() {
            Some(header) => header.stamp = stamp,
            None if stamp != 0 => self.rebuild(None, None, stamp),
            None => {}
        }
    }

    #[inline(always)]
    pub(crate) fn standing(&self) -> Standing {
        self.0.standing()
    }

    #[inline]
    pub(crate) fn set_standing(&mut self, standing: Standing) {
        self.0.set_standing(standing);
    }

    /// Counts an access.
    #[inline(always)]
    pub(crate) fn touch(&mut self) {
        self.0.touch();
    }

    /// The bytes of memory that the row takes.
    #[inline]
    pub fn footprint(&self) -> usize {
        let outside = self.wide().map_or(0, |wide| match &wide.body {
            Body::String(value) => allocated(value.len()),
            Body::Collection(parts) => parts.collection.footprint(),
        });
        allocated(self.len()) + outside
    }

    /// Starts loading the header, if there is one, and the next 80 bytes into the cache.
    #[inline]
    pub(crate) fn prefetch(&self) {
        let last = if self.is_bare() { 79 } else { HEADER + 79 };
        for offset in [0, 64, last] {
            prefetch(self.0.block().addr() + offset);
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
        let layout = layout(self.len());
        // SAFETY: the `Wide` is dropped once, and `set_value` keeps the layout that `new` used.
        unsafe {
            if let Some(wide) = self.wide_mut() {
                ptr::drop_in_place(wide);
            }
            alloc::dealloc(self.0.block(), layout);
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
