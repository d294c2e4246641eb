//! Integers as text.

/// A 64-bit integer in its one canonical spelling: no plus sign, space or leading zero.
#[inline]
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = match text {
        [b'0'] => return Some(0),
        [b'-', b'1'..=b'9', ..] => (-1, &text[1..]),
        [b'1'..=b'9', ..] => (1, text),
        _ => return None,
    };
    digits.iter().try_fold(0, |sum: i64, &digit| {
        let digit = digit.is_ascii_digit().then(|| i64::from(digit - b'0'))?;
        sum.checked_mul(10)?.checked_add(sign * digit)
    })
}
