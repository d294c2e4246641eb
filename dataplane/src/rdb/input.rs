//! RDB's lengths and strings, read from bytes that may be anything.

use std::borrow::Cow;

use super::{Error, Result};
use crate::protocol::MAX_VALUE_BYTES;

/// A string as it is stored, or spelt out from a number or from its compressed form.
pub type Text<'a> = Cow<'a, [u8]>;

pub struct Input<'a> {
    rest: &'a [u8],
    limit: usize,
    /// What has been made of fewer bytes than it takes.
    unpacked: usize,
}

pub fn require(holds: bool) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Malformed) }
}

pub fn spell(number: i64) -> Text<'static> {
    itoa::Buffer::new().format(number).as_bytes().to_vec().into()
}

impl<'a> Input<'a> {
    /// What is read from `bytes` may grow to `limit` bytes.
    pub fn new(bytes: &'a [u8], limit: usize) -> Self {
        Self { rest: bytes, limit, unpacked: 0 }
    }

    /// For bytes that hold nothing compressed.
    pub(super) fn plain(bytes: &'a [u8]) -> Self {
        Self::new(bytes, 0)
    }

    pub fn end(&self) -> Result<()> {
        require(self.rest.is_empty())
    }

    pub(super) fn left(&self) -> usize {
        self.rest.len()
    }

    pub(super) fn allow(&self, bytes: usize) -> Result<()> {
        if bytes <= self.limit { Ok(()) } else { Err(Error::TooLarge(self.limit)) }
    }

    /// Counts bytes that are about to be made.
    pub(super) fn spend(&mut self, bytes: usize) -> Result<()> {
        self.unpacked = self.unpacked.saturating_add(bytes);
        self.allow(self.unpacked)
    }

    pub(super) fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).ok_or(Error::Malformed)
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into().expect("it has the length"))
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    /// A little-endian integer of one to eight bytes.
    pub(super) fn signed(&mut self, len: usize) -> Result<i64> {
        let mut bytes = [0; 8];
        bytes[8 - len..].copy_from_slice(self.take(len)?);
        Ok(i64::from_le_bytes(bytes) >> (64 - 8 * len))
    }

    pub fn length(&mut self) -> Result<u64> {
        match self.byte()? {
            short @ ..0x40 => Ok(short.into()),
            high @ 0x40..0x80 => Ok(u16::from_be_bytes([high & 0x3f, self.byte()?]).into()),
            0x80 => Ok(u32::from_be_bytes(self.array()?).into()),
            0x81 => Ok(u64::from_be_bytes(self.array()?)),
            _ => Err(Error::Malformed),
        }
    }

    fn string_length(&mut self) -> Result<usize> {
        let len = self.length()?;
        if len <= MAX_VALUE_BYTES as u64 { Ok(len as usize) } else { Err(Error::Malformed) }
    }

    pub fn string(&mut self) -> Result<Text<'a>> {
        let special = self.rest.first().is_some_and(|&first| first >= 0xc0);
        match special.then(|| self.byte()).transpose()? {
            None => self.string_length().and_then(|len| self.take(len)).map(Into::into),
            Some(kind @ 0xc0..=0xc2) => self.signed(1 << (kind & 3)).map(spell),
            Some(0xc3) => {
                let (packed_len, len) = (self.string_length()?, self.string_length()?);
                let packed = self.take(packed_len)?;
                self.spend(len)?;
                decompress(Input::plain(packed), len).map(Into::into)
            }
            Some(_) => Err(Error::Malformed),
        }
    }
}

/// LZF: runs of literal bytes, and references to earlier output. It has to come to `len` bytes.
fn decompress(mut packed: Input<'_>, len: usize) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    while packed.left() > 0 && out.len() < len {
        let control = usize::from(packed.byte()?);
        let run = match control >> 5 {
            0 => {
                out.extend_from_slice(packed.take(control + 1)?);
                continue;
            }
            7 => 9 + usize::from(packed.byte()?),
            short => 2 + short,
        };
        let distance = ((control & 0x1f) << 8 | usize::from(packed.byte()?)) + 1;
        let (from, end) =
            (out.len().checked_sub(distance).ok_or(Error::Malformed)?, out.len() + run);
        // A run may overlap its source, and then repeats it.
        while out.len() < end {
            out.extend_from_within(from..out.len().min(from + end - out.len()));
        }
    }
    packed.end().and(require(out.len() == len)).map(|()| out)
}
