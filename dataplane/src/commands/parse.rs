//! Reading arguments as Redis reads them.

use super::{CommandError, Outcome};

/// A 64-bit integer in its one canonical spelling: no plus sign, space or leading zero.
#[inline]
pub fn int(text: &[u8]) -> Outcome<i64> {
    let (sign, digits) = match text {
        [b'0'] => return Ok(0),
        [b'-', b'1'..=b'9', ..] => (-1, &text[1..]),
        [b'1'..=b'9', ..] => (1, text),
        _ => return Err(CommandError::NotAnInteger),
    };
    let add = |sum: i64, &digit: &u8| {
        let digit = digit.is_ascii_digit().then(|| i64::from(digit - b'0'))?;
        sum.checked_mul(10)?.checked_add(sign * digit)
    };
    digits.iter().try_fold(0, add).ok_or(CommandError::NotAnInteger)
}
