//! The numbers and strings that a stream is made of, in memory and when stored.

use super::Id;
use crate::collection::Malformed;

/// The most bytes that a number takes.
pub(super) const MAX_NUMBER_BYTES: usize = 10;

/// Appends a number as LEB128.
#[inline]
pub(super) fn put_number(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Appends a string after its length.
#[inline]
pub(super) fn put_item(item: &[u8], out: &mut Vec<u8>) {
    put_number(item.len() as u64, out);
    out.extend_from_slice(item);
}

pub(super) fn put_id(id: Id, out: &mut Vec<u8>) {
    put_number(id.ms, out);
    put_number(id.seq, out);
}

/// Bytes that have yet to be read. As an iterator it gives strings.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn number(&mut self) -> Result<u64, Malformed> {
        let (mut number, mut shift) = (0, 0);
        while shift < u64::BITS {
            let byte = *self.0.split_off_first().ok_or(Malformed)?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
            shift += 7;
        }
        Err(Malformed)
    }

    #[inline]
    pub fn item(&mut self) -> Result<&'a [u8], Malformed> {
        let len = self.number()?;
        self.0.split_off(..len as usize).ok_or(Malformed)
    }

    #[inline]
    pub fn id(&mut self) -> Result<Id, Malformed> {
        Ok(Id { ms: self.number()?, seq: self.number()? })
    }

    /// Gives `value`, provided that nothing is left to read.
    pub fn end<T>(self, value: T) -> Result<T, Malformed> {
        if self.0.is_empty() { Ok(value) } else { Err(Malformed) }
    }
}

impl<'a> Iterator for Reader<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.item().ok()
    }
}
