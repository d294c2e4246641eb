//! Scores, read and printed as Valkey does.

use std::io::Write;

use heatsink_engine::parse_integer;
use heatsink_wire::Item;

use super::grisu;
use crate::protocol::Reply;

/// Whole numbers up to this size are printed with all their digits.
const LARGEST_PLAIN: f64 = (1u64 << 62) as f64;

/// A decimal number or an infinity. What is too large or too small becomes infinite or zero.
#[inline]
pub fn parse_saturating(text: &[u8]) -> Option<f64> {
    match parse_integer(text) {
        Some(number) => Some(number as f64),
        None => str::from_utf8(text).ok()?.parse().ok().filter(|it: &f64| !it.is_nan()),
    }
}

/// The same, but what is too large or too small is refused.
#[inline]
pub fn parse(text: &[u8]) -> Option<f64> {
    let score = parse_saturating(text)?;
    let mut mantissa = text.iter().take_while(|byte| !matches!(byte, b'e' | b'E'));
    let is_extreme = score == 0.0 || score.is_infinite();
    (!is_extreme || !mantissa.any(|byte| matches!(byte, b'1'..=b'9'))).then_some(score)
}

/// Gives `show` the spelling of a score.
#[inline]
pub fn print<T>(score: f64, show: impl FnOnce(&str) -> T) -> T {
    let whole = score as i64;
    if (whole as f64).to_bits() == score.to_bits() && score.abs() <= LARGEST_PLAIN {
        return show(itoa::Buffer::new().format(whole));
    }
    show(print_fraction(score, &mut [0; 32]))
}

fn print_fraction(score: f64, buffer: &mut [u8; 32]) -> &str {
    let mut room = &mut buffer[..];
    let mut put = |text: &str| room.write_all(text.as_bytes()).expect("every score fits");
    if score.is_sign_negative() {
        put("-");
    }
    match score.abs() {
        0.0 => put("0"),
        f64::INFINITY => put("inf"),
        finite => lay_out(grisu::digits(finite), put),
    }
    let unused = room.len();
    str::from_utf8(&buffer[..buffer.len() - unused]).expect("it is ASCII")
}

fn lay_out((digits, power): (u64, i32), put: impl FnMut(&str)) {
    let mut buffers = [itoa::Buffer::new(); 2];
    let [for_digits, for_exponent] = &mut buffers;
    let (digits, zeros) = (for_digits.format(digits), |count: i32| &"0000000"[..count as usize]);
    let exponent = power + digits.len() as i32 - 1;
    let pieces = match (power, exponent) {
        (0..8, _) => [digits, zeros(power), "", "", ""],
        (-6..0, 0..) | (..=-1, 0..4) => {
            let (whole, fraction) = digits.split_at(exponent as usize + 1);
            [whole, ".", fraction, "", ""]
        }
        (-6..0, _) | (..=-1, -3..0) => ["0.", zeros(-exponent - 1), digits, "", ""],
        _ => {
            let (first, rest) = digits.split_at(1);
            let point = if rest.is_empty() { "" } else { "." };
            let marker = if exponent < 0 { "e" } else { "e+" };
            [first, point, rest, marker, for_exponent.format(exponent)]
        }
    };
    pieces.into_iter().for_each(put);
}

#[inline]
pub fn reply(score: f64, reply: &mut Reply) {
    if reply.is_native() {
        reply.items.push(Item::Double(score));
    } else {
        print(score, |text| reply.double(text));
    }
}

pub fn reply_or_nil(score: Option<f64>, out: &mut Reply) {
    match score {
        Some(score) => reply(score, out),
        None => out.nil(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_printed_reads_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        let powers_of_two = (0..=2047).map(|exponent| exponent << 52);
        let edges = powers_of_two.flat_map(|bits: u64| [bits.wrapping_sub(1), bits, bits + 1]);
        for bits in edges.chain((0..20_000).map(|_| rng.u64(..))) {
            let score = f64::from_bits(bits);
            if !score.is_nan() {
                assert_eq!(print(score, |it| parse(it.as_bytes())).map(f64::to_bits), Some(bits));
            }
        }
    }
}
