//! The decoder for inline requests: one line of words, as typed into a terminal.

use super::ProtocolError;
use super::batch::{Args, Batch, Span};

const MAX_LINE_BYTES: usize = 64 << 10;

/// Takes one line from `cursor` on, and returns whether all of it was there.
pub(super) fn decode<T>(
    batch: &mut Batch<T>,
    cursor: &mut usize,
    note: impl Fn(Args<'_>) -> T,
) -> Result<bool, ProtocolError> {
    let rest = &batch.bytes[*cursor..];
    let Some(len) = memchr::memchr(b'\n', &rest[..rest.len().min(MAX_LINE_BYTES + 1)]) else {
        return if rest.len() > MAX_LINE_BYTES {
            Err(ProtocolError::InlineTooLong)
        } else {
            Ok(false)
        };
    };
    if is_http(&rest[..len]) {
        return Err(ProtocolError::Http);
    }
    let words = split(&rest[..len]).ok_or(ProtocolError::UnbalancedQuotes)?;
    // Undoing quotes and escapes only shortens a line, so the words fit where it was.
    let (first_span, mut at) = (batch.spans.len(), *cursor);
    for word in &words {
        batch.bytes[at..][..word.len()].copy_from_slice(word);
        batch.spans.push(Span::new(at, word.len()));
        at += word.len();
    }
    if !words.is_empty() {
        batch.finish(first_span, 0, note);
    }
    *cursor += len + 1;
    Ok(true)
}

/// Recognises a request line, so that neither it nor the headers and body after it can run.
fn is_http(line: &[u8]) -> bool {
    let mut words = line.trim_ascii_end().split(|&byte| byte == b' ');
    match [words.next(), words.next(), words.next(), words.next()] {
        [Some(name), ..] if name.eq_ignore_ascii_case(b"host:") => true,
        [Some(name), Some(target), Some(version), None] if version.starts_with(b"HTTP/") => {
            // `SET protocol HTTP/1.1` is a command.
            matches!(name, b"GET" | b"POST" | b"CONNECT" | b"OPTIONS" | b"PRI")
                || target.starts_with(b"/")
                || target.starts_with(b"http://")
        }
        _ => false,
    }
}

/// The words of a line, or nothing if a quote is left open.
fn split(mut line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    loop {
        line = line.trim_ascii_start();
        if line.is_empty() {
            return Some(words);
        }
        let mut word = Vec::new();
        while let [byte, rest @ ..] = line
            && !byte.is_ascii_whitespace()
        {
            line = match byte {
                b'"' | b'\'' => unquote(*byte, rest, &mut word)?,
                _ => {
                    word.push(*byte);
                    rest
                }
            };
        }
        words.push(word);
    }
}

/// Adds the text up to the closing `quote` to `word`, and returns what follows.
fn unquote<'a>(quote: u8, mut text: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    let hex = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    loop {
        let (byte, len) = match (quote, text) {
            (_, []) => return None,
            (_, [first, rest @ ..]) if *first == quote => return Some(rest),
            (b'"', [b'\\', b'x', high, low, ..])
                if let Some((high, low)) = hex(*high).zip(hex(*low)) =>
            {
                (high << 4 | low, 4)
            }
            (b'"', [b'\\', escaped, ..]) => match escaped {
                b'n' => (b'\n', 2),
                b'r' => (b'\r', 2),
                b't' => (b'\t', 2),
                b'b' => (0x08, 2),
                b'a' => (0x07, 2),
                other => (*other, 2),
            },
            (b'\'', [b'\\', b'\'', ..]) => (b'\'', 2),
            (_, [plain, ..]) => (*plain, 1),
        };
        word.push(byte);
        text = &text[len..];
    }
}
