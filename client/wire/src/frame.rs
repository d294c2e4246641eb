//! The envelope that requests and replies share, and its limits.

use crate::WireError;
use crate::error::within;

/// The length of `[data_len: u64][index_len: u32]`. The data section starts at this offset.
pub const HEADER_LEN: usize = 12;
/// The most calls in a request frame.
pub const MAX_CALLS: usize = 65_536;
/// The most arguments in a request frame, all calls together.
pub const MAX_ARGS: usize = 1 << 22;
/// The longest argument.
pub const MAX_ARG_LEN: usize = 512 << 20;
/// The longest data section of a request frame: two of the longest arguments, and some keys.
pub const MAX_REQUEST_DATA: usize = 2 * MAX_ARG_LEN + (16 << 20);
/// The longest data section of a reply frame.
pub const MAX_REPLY_DATA: u64 = 1 << 40;
/// The most items in a reply frame. It keeps the index within reach of rkyv's 32-bit offsets.
pub const MAX_REPLY_ITEMS: usize = 200_000_000;

const MAX_REQUEST_INDEX: usize = 8 * MAX_CALLS + 4 * MAX_ARGS + 16;
const MAX_REPLY_INDEX: usize = 9 * MAX_REPLY_ITEMS + 8;

/// How much of a frame a buffer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// The buffer starts with a whole frame of this many bytes.
    Complete(usize),
    /// Ask again once the buffer holds this many bytes in all. The number is only the peer's
    /// claim: reserve no memory for it.
    Partial(usize),
}

/// The bytes that begin a frame.
#[inline]
pub fn header(data_len: u64, index_len: u32) -> [u8; HEADER_LEN] {
    let mut bytes = [0; HEADER_LEN];
    bytes[..8].copy_from_slice(&data_len.to_le_bytes());
    bytes[8..].copy_from_slice(&index_len.to_le_bytes());
    bytes
}

/// Measures the request frame at the start of `buffer`. One past the limits is an error as soon
/// as its header is there.
#[inline]
pub fn request_frame_len(buffer: &[u8]) -> Result<Framing, WireError> {
    frame_len(buffer, MAX_REQUEST_DATA as u64, MAX_REQUEST_INDEX)
}

/// Measures the reply frame at the start of `buffer`. One past the limits is an error as soon as
/// its header is there.
#[inline]
pub fn reply_frame_len(buffer: &[u8]) -> Result<Framing, WireError> {
    frame_len(buffer, MAX_REPLY_DATA.min(isize::MAX as u64), MAX_REPLY_INDEX)
}

#[inline]
fn frame_len(buffer: &[u8], max_data: u64, max_index: usize) -> Result<Framing, WireError> {
    let Some((data_len, index_len)) = lengths(buffer) else {
        return Ok(Framing::Partial(HEADER_LEN));
    };
    within("the length of a frame's data", data_len, max_data)?;
    within("the length of a frame's index", index_len.into(), max_index as u64)?;
    let len = HEADER_LEN + data_len as usize + index_len as usize;
    Ok(if len <= buffer.len() { Framing::Complete(len) } else { Framing::Partial(len) })
}

#[inline]
fn lengths(buffer: &[u8]) -> Option<(u64, u32)> {
    let (data_len, rest) = buffer.split_first_chunk()?;
    Some((u64::from_le_bytes(*data_len), u32::from_le_bytes(*rest.first_chunk()?)))
}

/// The data and the index of `frame`, which `framing` has measured.
#[inline]
pub(crate) fn sections(frame: &[u8], framing: Framing) -> Result<(&[u8], &[u8]), WireError> {
    match (framing, lengths(frame)) {
        (Framing::Complete(len), Some((data_len, _))) => {
            Ok(frame[HEADER_LEN..len].split_at(data_len as usize))
        }
        _ => Err(WireError::Malformed("it is shorter than its header says")),
    }
}
