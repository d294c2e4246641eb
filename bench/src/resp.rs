//! As much of RESP2 as a benchmark needs: any command out, scalars and arrays of them back.

use std::fmt;

use anyhow::{Result, bail, ensure};

const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_BULK_BYTES: i64 = 512 << 20;
const MAX_ARRAY_ELEMENTS: i64 = 1024;
const SHOWN_BYTES: usize = 120;

/// A reply in either protocol, borrowed from the receive buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply<'a> {
    /// No value.
    Nil,
    /// A status such as `OK`.
    Status(&'a [u8]),
    /// An error's text.
    Error(&'a [u8]),
    /// A number.
    Integer(i64),
    /// A value.
    Bulk(&'a [u8]),
    /// An array's elements, still encoded.
    Array(&'a [u8]),
}

impl fmt::Display for Reply<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Nil => write!(f, "nil"),
            Self::Status(text) => write!(f, "the status \"{}\"", excerpt(text)),
            Self::Error(text) => write!(f, "the error \"{}\"", excerpt(text)),
            Self::Integer(number) => write!(f, "the integer {number}"),
            Self::Bulk(value) => write!(f, "the {} bytes \"{}\"", value.len(), excerpt(value)),
            Self::Array(body) => write!(f, "the array \"{}\"", excerpt(body)),
        }
    }
}

fn excerpt(bytes: &[u8]) -> impl fmt::Display {
    bytes[..bytes.len().min(SHOWN_BYTES)].escape_ascii()
}

/// Appends `kind`, then `length`, then a line break.
pub fn write_header(kind: u8, length: usize, out: &mut Vec<u8>) {
    out.push(kind);
    out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
    out.extend_from_slice(b"\r\n");
}

/// Appends one argument of a command.
pub fn write_bulk(argument: &[u8], out: &mut Vec<u8>) {
    write_header(b'$', argument.len(), out);
    out.extend_from_slice(argument);
    out.extend_from_slice(b"\r\n");
}

/// Appends a command.
pub fn write_command(arguments: &[&[u8]], out: &mut Vec<u8>) {
    write_header(b'*', arguments.len(), out);
    arguments.iter().for_each(|argument| write_bulk(argument, out));
}

/// The first reply in `input` and its length, or `None` while it is incomplete.
#[inline(always)]
pub fn parse(input: &[u8]) -> Result<Option<(Reply<'_>, usize)>> {
    // Lines are a few bytes long, where a plain loop beats `memchr`.
    let Some(end) = input.iter().position(|&byte| byte == b'\n') else {
        ensure!(input.len() <= MAX_LINE_BYTES, "the server sent a line without end");
        return Ok(None);
    };
    let after = end + 1;
    let reply = match &input[..end] {
        [b'$', digits @ .., b'\r'] => match integer(digits) {
            Some(-1) => Reply::Nil,
            Some(length @ 0..=MAX_BULK_BYTES) => {
                let end = after + length as usize + 2;
                return match input.get(after..end) {
                    Some([value @ .., b'\r', b'\n']) => Ok(Some((Reply::Bulk(value), end))),
                    Some(_) => malformed(input),
                    None => Ok(None),
                };
            }
            _ => return malformed(input),
        },
        [b':', digits @ .., b'\r'] => match integer(digits) {
            Some(number) => Reply::Integer(number),
            None => return malformed(input),
        },
        [b'+', text @ .., b'\r'] => Reply::Status(text),
        [b'-', text @ .., b'\r'] => Reply::Error(text),
        [b'*', digits @ .., b'\r'] => return array(input, digits, after),
        _ => return malformed(input),
    };
    Ok(Some((reply, after)))
}

/// The array whose header holds `digits` and ends at `start`.
#[inline(never)]
fn array<'a>(input: &'a [u8], digits: &[u8], start: usize) -> Result<Option<(Reply<'a>, usize)>> {
    let Some(count @ 0..=MAX_ARRAY_ELEMENTS) = integer(digits) else { return malformed(input) };
    let mut end = start;
    for _ in 0..count {
        if input.get(end) == Some(&b'*') {
            return malformed(input);
        }
        let Some((_, length)) = parse(&input[end..])? else { return Ok(None) };
        end += length;
    }
    Ok(Some((Reply::Array(&input[start..end]), end)))
}

#[cold]
fn malformed<T>(input: &[u8]) -> Result<T> {
    bail!("the server sent \"{}\", which is not a RESP reply that fits here", excerpt(input))
}

/// The decimal number in `text`.
#[inline(always)]
pub fn integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = match text {
        [] | [b'-'] => return None,
        [b'-', digits @ ..] => (-1, digits),
        digits => (1, digits),
    };
    digits.iter().try_fold(0i64, |number, byte| {
        let digit = byte.is_ascii_digit().then(|| i64::from(byte - b'0'))?;
        number.checked_mul(10)?.checked_add(sign * digit)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_complete_only_with_its_last_byte() {
        let cases: [(&[u8], Reply<'_>); 7] = [
            (b"$-1\r\n", Reply::Nil),
            (b"+OK\r\n", Reply::Status(b"OK")),
            (b"-ERR no\r\n", Reply::Error(b"ERR no")),
            (b":-42\r\n", Reply::Integer(-42)),
            (b"*2\r\n$1\r\na\r\n:1\r\n", Reply::Array(b"$1\r\na\r\n:1\r\n")),
            (b"$0\r\n\r\n", Reply::Bulk(b"")),
            (b"$4\r\n\r\n\r\n\r\n", Reply::Bulk(b"\r\n\r\n")),
        ];
        for (bytes, reply) in cases {
            assert!((0..bytes.len()).all(|cut| parse(&bytes[..cut]).unwrap().is_none()));
            assert_eq!(parse(&[bytes, b"+next"].concat()).unwrap(), Some((reply, bytes.len())));
        }
    }

    #[test]
    fn garbage_is_an_error() {
        let scalars =
            ["\n", "+OK\n", ":\r\n", ":1x\r\n", "$-2\r\n", "$1\r\nabc", "$9999999999\r\n"];
        for bytes in scalars.into_iter().chain(["*1\r\n*0\r\n", "*9999\r\n"]) {
            assert!(parse(bytes.as_bytes()).is_err(), "{bytes:?}");
        }
    }
}
