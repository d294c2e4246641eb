//! The decoder for RESP requests: arrays of bulk strings.

use super::batch::{Args, Batch, Span};
use super::{MAX_VALUE_BYTES, ProtocolError, inline};

const MAX_REQUEST_BYTES: usize = heatsink_wire::MAX_REQUEST_DATA;
const MAX_ARGUMENTS: i64 = i32::MAX as i64;
const MAX_DIGITS: usize = 18;

/// A request of which only some arguments have arrived. They are not decoded twice.
#[derive(Default)]
pub(super) struct Partial {
    pub missing: usize,
    pub first_span: usize,
}

/// Takes one request from `cursor` on, and returns whether all of it was there.
#[inline(always)]
pub(super) fn decode<T>(
    batch: &mut Batch<T>,
    cursor: &mut usize,
    partial: &mut Partial,
    note: impl Fn(Args<'_>) -> T,
) -> Result<bool, ProtocolError> {
    if partial.missing == 0 {
        if batch.bytes[*cursor] != b'*' {
            return inline::decode(batch, cursor, note);
        }
        let Some((count, next)) = number(&batch.bytes, *cursor + 1, ProtocolError::ArgumentCount)?
        else {
            return Ok(false);
        };
        if count > MAX_ARGUMENTS {
            return Err(ProtocolError::ArgumentCount);
        }
        *cursor = next;
        if count <= 0 {
            return Ok(true);
        }
        *partial = Partial { missing: count as usize, first_span: batch.spans.len() };
    }
    let request_start = batch.spans.get(partial.first_span).map_or(*cursor, |it| it.start as usize);
    // Locals, so that the loop keeps them in registers.
    let (bytes, mut at, mut missing) = (&batch.bytes[..], *cursor, partial.missing);
    let outcome = loop {
        match bulk(bytes, at, request_start) {
            Ok(Some((start, len))) => {
                batch.spans.push(Span::new(start, len));
                (at, missing) = (start + len + 2, missing - 1);
            }
            unfinished => break unfinished.map(|_| false),
        }
        if missing == 0 {
            break Ok(true);
        }
    };
    (*cursor, partial.missing) = (at, missing);
    if !outcome? {
        return Ok(false);
    }
    batch.finish(partial.first_span, 0, note);
    Ok(true)
}

/// The start and length of the bulk string at `at`, once all of it is there.
#[inline(always)]
fn bulk(
    bytes: &[u8],
    at: usize,
    request_start: usize,
) -> Result<Option<(usize, usize)>, ProtocolError> {
    match bytes.get(at) {
        Some(b'$') => {}
        Some(&other) => return Err(ProtocolError::ExpectedBulk(other)),
        None => return Ok(None),
    }
    let Some((len, start)) = number(bytes, at + 1, ProtocolError::ArgumentLength)? else {
        return Ok(None);
    };
    let len = usize::try_from(len).map_err(|_| ProtocolError::ArgumentLength)?;
    if len > MAX_VALUE_BYTES {
        return Err(ProtocolError::ArgumentTooLong);
    }
    if start + len - request_start > MAX_REQUEST_BYTES {
        return Err(ProtocolError::RequestTooLong);
    }
    match bytes.get(start + len..start + len + 2) {
        Some(b"\r\n") => Ok(Some((start, len))),
        Some(_) => Err(ProtocolError::ExpectedLineEnd),
        None => Ok(None),
    }
}

/// The number at `at` and the start of the next line, once all of it is there.
#[inline(always)]
fn number(
    bytes: &[u8],
    at: usize,
    invalid: ProtocolError,
) -> Result<Option<(i64, usize)>, ProtocolError> {
    let digit = |byte: u8| i64::from(byte - b'0');
    match bytes[at..] {
        [ones @ b'0'..=b'9', b'\r', b'\n', ..] => Ok(Some((digit(ones), at + 3))),
        [tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ..] => {
            Ok(Some((digit(tens) * 10 + digit(ones), at + 4)))
        }
        _ => long_number(&bytes[at..])
            .map(|it| it.map(|(n, len)| (n, at + len)))
            .map_err(|()| invalid),
    }
}

fn long_number(bytes: &[u8]) -> Result<Option<(i64, usize)>, ()> {
    let sign = usize::from(bytes.first() == Some(&b'-'));
    let len = bytes[sign..].iter().take(MAX_DIGITS).take_while(|it| it.is_ascii_digit()).count();
    let (digits, rest) = bytes[sign..].split_at(len);
    match (digits, rest) {
        (_, []) | ([_, ..], [b'\r']) => Ok(None),
        ([b'1'..=b'9', ..], [b'\r', b'\n', ..]) => {
            let value = digits.iter().fold(0, |value, digit| value * 10 + i64::from(digit - b'0'));
            Ok(Some((if sign == 1 { -value } else { value }, sign + len + 2)))
        }
        _ => Err(()),
    }
}
