//! The numbers of INCRBYFLOAT: x86's 80-bit `long double`, read and printed as Redis does.

use std::fmt::Write;

use rustc_apfloat::Float;
pub use rustc_apfloat::ieee::X87DoubleExtended as LongDouble;

/// Redis reads no longer text as a number.
const MAX_TEXT_BYTES: usize = 5 * 1024 - 1;
/// With no more digits than fit the text, a larger exponent is out of range whatever they are.
const MAX_EXPONENT: i64 = 100_000;
const DECIMALS: usize = 17;

fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['-', '+']).unwrap_or(text))
}

/// All of `text` as C's `strtold` reads it, unless it is NaN or out of range.
pub fn parse(text: &[u8]) -> Option<LongDouble> {
    if text.len() > MAX_TEXT_BYTES {
        return None;
    }
    let text = str::from_utf8(text).ok()?.to_ascii_lowercase();
    let (negative, text) = split_sign(&text);
    let magnitude = match (text, text.strip_prefix("0x")) {
        ("inf" | "infinity", _) => LongDouble::INFINITY,
        (_, Some(digits)) => finite("0x", digits, 16, 'p')?,
        (_, None) => finite("", text, 10, 'e')?,
    };
    Some(if negative { -magnitude } else { magnitude })
}

/// The library's grammar is not C's, so it gets only what has been checked, in one plain form.
fn finite(prefix: &str, text: &str, radix: u32, marker: char) -> Option<LongDouble> {
    let (mantissa, exponent) = text.split_once(marker).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    let (negative, exponent) = split_sign(exponent);
    let is_number = |text: &str, radix| !text.is_empty() && text.chars().all(|c| c.is_digit(radix));
    if !is_number(&digits, radix) || !is_number(exponent, 10) {
        return None;
    }
    let digits = digits.trim_start_matches('0');
    if digits.is_empty() {
        return Some(LongDouble::ZERO);
    }
    let exponent = exponent.parse::<i64>().ok().filter(|&it| it <= MAX_EXPONENT)?;
    let shift = fraction.len() as i64 * if radix == 16 { 4 } else { 1 };
    let exponent = if negative { -exponent } else { exponent } - shift;
    let number: LongDouble = format!("{prefix}{digits}{marker}{exponent}").parse().ok()?;
    number.is_finite_non_zero().then_some(number)
}

/// A finite number as `%.17Lf` prints it, without the trailing zeros.
pub fn format(number: LongDouble) -> String {
    assert!(number.is_finite(), "only a finite number is stored");
    let bits = number.to_bits();
    let (significand, exponent) = (bits as u64, (bits >> 64 & 0x7fff) as i32 - 16_383 - 63);
    let text = match exponent {
        0.. => integer(significand, exponent.unsigned_abs()),
        _ => fraction(significand, exponent.unsigned_abs()),
    };
    if number.is_negative() && text != "0" { format!("-{text}") } else { text }
}

/// `significand` times two to the power of `shift`.
fn integer(significand: u64, mut shift: u32) -> String {
    const BASE: u128 = 10u128.pow(19);
    let mut limbs = vec![u128::from(significand) % BASE, u128::from(significand) / BASE];
    while shift > 0 {
        let (step, mut carry) = (shift.min(63), 0);
        for limb in &mut limbs {
            let wide = (*limb << step) + carry;
            (*limb, carry) = (wide % BASE, wide / BASE);
        }
        limbs.extend((carry > 0).then_some(carry));
        shift -= step;
    }
    let mut text = String::new();
    limbs.iter().rev().for_each(|limb| _ = write!(text, "{limb:019}"));
    text.trim_start_matches('0').to_owned()
}

/// `significand` divided by two to the power of `shift`, with ties rounded to even.
fn fraction(significand: u64, shift: u32) -> String {
    const ONE: u128 = 10u128.pow(DECIMALS as u32);
    let (scaled, shift) = (u128::from(significand) * ONE, shift.min(127));
    let is_odd = scaled >> shift & 1;
    let rounded = (scaled + (1 << (shift - 1)) - 1 + is_odd) >> shift;
    let text = format!("{}.{:0DECIMALS$}", rounded / ONE, rounded % ONE);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}
