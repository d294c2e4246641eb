//! Reply frames: values as a flat list of items in prefix order.

use rkyv::{Archive, Serialize};

use crate::archive::{self, Flat};
use crate::frame::sections;
use crate::{MAX_REPLY_ITEMS, WireError, reply_frame_len};

use item::ArchivedItem;
pub use item::Item;

// The derive makes public companion types, which this module keeps out of the crate's interface.
mod item {
    use rkyv::{Archive, Serialize};

    /// One entry in the index of a reply frame. A message never spans frames.
    ///
    /// The order of the variants is part of the protocol.
    #[derive(Archive, Serialize, Clone, Copy, Debug, PartialEq)]
    #[rkyv(derive(Debug))]
    pub enum Item {
        /// Begins a reply. One value follows.
        Reply {
            /// The id of the call that is answered.
            id: u32,
            /// Whether the call's key is hot.
            hot: bool,
        },
        /// Begins a message that answers no call, such as one from Pub/Sub. One value follows.
        Push,
        /// A protocol error, after which the server closes. Takes this many bytes of text.
        Fatal(u32),
        /// No value.
        Nil,
        /// An integer.
        Int(i64),
        /// A byte string. Takes this many bytes from the data section.
        Bytes(u32),
        /// A status such as `OK`. Takes this many bytes.
        Status(u32),
        /// An error such as `ERR syntax error`. Takes this many bytes.
        Error(u32),
        /// A floating-point number.
        Double(f64),
        /// A boolean.
        Bool(bool),
        /// An array. This many values follow.
        Array(u32),
        /// A set. This many values follow.
        Set(u32),
        /// A map. This many pairs of values follow, each key before its value.
        Map(u32),
    }
}

#[derive(Archive, Serialize)]
struct ReplyIndex<'a> {
    #[rkyv(with = Flat)]
    items: &'a [Item],
}

/// Appends the index of a reply frame to `out` and returns its length, for the
/// [`header`](crate::header). It allocates only if `out` must grow.
///
/// # Panics
///
/// If there are more than [`MAX_REPLY_ITEMS`].
pub fn write_reply_index(items: &[Item], out: &mut Vec<u8>) -> u32 {
    assert!(items.len() <= MAX_REPLY_ITEMS, "{} items do not fit one frame", items.len());
    out.reserve(items.len() * size_of::<ArchivedItem>() + size_of::<ArchivedReplyIndex<'_>>());
    archive::append(&ReplyIndex { items }, out)
}

/// The start of a message in a reply frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    /// The reply to a call. Its value is next.
    Reply {
        /// The id of the call that is answered.
        id: u32,
        /// Whether the call's key is hot.
        hot: bool,
    },
    /// A message that answers no call. Its value is next.
    Push,
    /// The text of a protocol error, after which the server closes. It has no value.
    Fatal(&'a [u8]),
}

/// A value, or the start of one that holds others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part<'a> {
    /// No value.
    Nil,
    /// An integer.
    Int(i64),
    /// A byte string, inside the frame.
    Bytes(&'a [u8]),
    /// A status such as `OK`.
    Status(&'a [u8]),
    /// An error such as `ERR syntax error`.
    Error(&'a [u8]),
    /// A floating-point number.
    Double(f64),
    /// A boolean.
    Bool(bool),
    /// An array. This many values follow.
    Array(usize),
    /// A set. This many values follow.
    Set(usize),
    /// A map. This many pairs of values follow.
    Map(usize),
}

/// Reads a validated reply frame in place: [`message`](Self::message), then as many
/// [`part`](Self::part)s as are wanted, and so on.
#[derive(Clone, Debug)]
pub struct ReplyReader<'a> {
    items: &'a [ArchivedItem],
    data: &'a [u8],
}

impl<'a> ReplyReader<'a> {
    /// Validates the frame at the start of `frame`: it is whole, every message has exactly the
    /// values that it announces, and the lengths add up.
    pub fn parse(frame: &'a [u8]) -> Result<Self, WireError> {
        let (data, index) = sections(frame, reply_frame_len(frame)?)?;
        let items = archive::access::<ArchivedReplyIndex<'_>>(index)?.items.as_slice();
        let (mut values_due, mut data_len) = (0u64, 0u64);
        for item in items {
            let wide = |len: &rkyv::Archived<u32>| u64::from(len.to_native());
            let (is_value, values, bytes) = match item {
                ArchivedItem::Reply { .. } | ArchivedItem::Push => (false, 1, 0),
                ArchivedItem::Fatal(len) => (false, 0, wide(len)),
                ArchivedItem::Bytes(len) | ArchivedItem::Status(len) | ArchivedItem::Error(len) => {
                    (true, 0, wide(len))
                }
                ArchivedItem::Array(len) | ArchivedItem::Set(len) => (true, wide(len), 0),
                ArchivedItem::Map(pairs) => (true, 2 * wide(pairs), 0),
                ArchivedItem::Nil
                | ArchivedItem::Int(_)
                | ArchivedItem::Double(_)
                | ArchivedItem::Bool(_) => (true, 0, 0),
            };
            if is_value != (values_due > 0) {
                return Err(WireError::Malformed("a message has too many or too few values"));
            }
            values_due = values_due - u64::from(is_value) + values;
            data_len += bytes;
        }
        if values_due > 0 {
            return Err(WireError::Malformed("its last message is cut short"));
        }
        if data_len != data.len() as u64 {
            return Err(WireError::Malformed("its strings and its data differ in length"));
        }
        Ok(Self { items, data })
    }

    /// The next message, or `None` at the frame's end. Skips what is unread of the last one.
    #[inline]
    pub fn message(&mut self) -> Option<Message<'a>> {
        loop {
            let (item, rest) = self.items.split_first()?;
            let message = match item {
                ArchivedItem::Reply { id, hot } => Message::Reply { id: id.to_native(), hot: *hot },
                ArchivedItem::Push => Message::Push,
                ArchivedItem::Fatal(len) => Message::Fatal(self.take(len)),
                _ => {
                    self.part();
                    continue;
                }
            };
            self.items = rest;
            return Some(message);
        }
    }

    /// The next part of the current message's value, or `None` once that is read whole.
    #[inline]
    pub fn part(&mut self) -> Option<Part<'a>> {
        let (item, rest) = self.items.split_first()?;
        let part = match item {
            ArchivedItem::Reply { .. } | ArchivedItem::Push | ArchivedItem::Fatal(_) => {
                return None;
            }
            ArchivedItem::Nil => Part::Nil,
            ArchivedItem::Int(int) => Part::Int(int.to_native()),
            ArchivedItem::Bytes(len) => Part::Bytes(self.take(len)),
            ArchivedItem::Status(len) => Part::Status(self.take(len)),
            ArchivedItem::Error(len) => Part::Error(self.take(len)),
            ArchivedItem::Double(double) => Part::Double(double.to_native()),
            ArchivedItem::Bool(bool) => Part::Bool(*bool),
            ArchivedItem::Array(len) => Part::Array(len.to_native() as usize),
            ArchivedItem::Set(len) => Part::Set(len.to_native() as usize),
            ArchivedItem::Map(pairs) => Part::Map(pairs.to_native() as usize),
        };
        self.items = rest;
        Some(part)
    }

    #[inline]
    fn take(&mut self, len: &rkyv::Archived<u32>) -> &'a [u8] {
        let (taken, rest) = self.data.split_at(len.to_native() as usize);
        self.data = rest;
        taken
    }
}
