//! The bytes of a string, as commands see them.

use std::ops::Deref;

use bytes::Bytes;

use super::INLINE_BYTES;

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
