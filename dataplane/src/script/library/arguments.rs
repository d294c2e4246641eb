//! Reads a native's arguments by Lua's rules, and writes numbers as C does.

use std::borrow::Cow;
use std::io::Write;

use crate::script::lua::{Fallible, Index, Raise, Stack, Value};

/// The digits that Lua gives a number when it makes a string of it.
pub const LUA_PRECISION: usize = 14;

/// Appends `number` as `%.*g` prints it.
pub fn write_general(number: f64, precision: usize, out: &mut Vec<u8>) {
    if number != 0.0 && number.fract() == 0.0 && number.abs() < 10f64.powi(precision as i32) {
        return out.extend_from_slice(itoa::Buffer::new().format(number as i64).as_bytes());
    }
    if !number.is_finite() {
        out.extend(number.is_sign_negative().then_some(b'-'));
        return out.extend_from_slice(if number.is_nan() { b"nan" } else { b"inf" });
    }
    fn trimmed(digits: &str) -> &str {
        if digits.contains('.') {
            digits.trim_end_matches('0').trim_end_matches('.')
        } else {
            digits
        }
    }
    let scientific = format!("{number:.*e}", precision - 1);
    let (digits, exponent) = scientific.split_once('e').expect("it has an exponent");
    let exponent: i32 = exponent.parse().expect("the exponent is a number");
    if (-4..precision as i32).contains(&exponent) {
        let decimals = (precision as i32 - 1 - exponent) as usize;
        out.extend_from_slice(trimmed(&format!("{number:.decimals$}")).as_bytes());
    } else {
        _ = write!(out, "{}e{exponent:+03}", trimmed(digits));
    }
}

/// A string, or a number as Lua spells it.
#[inline]
pub fn to_text(value: Value<'_>) -> Option<Cow<'_, [u8]>> {
    match value {
        Value::Text(text) => Some(text.into()),
        Value::Number(number) => {
            let mut text = Vec::new();
            write_general(number, LUA_PRECISION, &mut text);
            Some(text.into())
        }
        _ => None,
    }
}

impl<'a> Stack<'a> {
    pub(super) fn wrong_type(&self, index: Index, expected: &str) -> Raise {
        Raise::argument(index, format!("{expected} expected, got {}", self.arg(index).type_name()))
    }

    pub(super) fn is_omitted(&self, index: Index) -> bool {
        matches!(self.arg(index), Value::Absent | Value::Nil)
    }

    #[inline]
    pub(super) fn text_arg(&self, index: Index) -> Fallible<Cow<'a, [u8]>> {
        to_text(self.arg(index)).ok_or_else(|| self.wrong_type(index, "string"))
    }

    #[inline]
    pub(super) fn number_arg(&self, index: Index) -> Fallible<f64> {
        let number = (index <= self.args()).then(|| self.to_number(index)).flatten();
        number.ok_or_else(|| self.wrong_type(index, "number"))
    }

    /// Without its fraction, and within a range in which sums cannot overflow.
    pub(super) fn integer_arg(&self, index: Index) -> Fallible<i64> {
        Ok((self.number_arg(index)? as i64).clamp(-1 << 53, 1 << 53))
    }

    pub(super) fn integer_arg_or(&self, index: Index, default: i64) -> Fallible<i64> {
        if self.is_omitted(index) { Ok(default) } else { self.integer_arg(index) }
    }
}
