//! The decimal digits of a double, by Florian Loitsch's Grisu2.
//!
//! They always read back as the same number, but are not always the fewest or the nearest that
//! do. Valkey prints these, so an exact algorithm would now and then give another last digit.

use std::sync::LazyLock;

use rustc_apfloat::Float;

use crate::commands::float::LongDouble;

const LEAST_POWER: i32 = -348;
const POWER_STEP: i32 = 8;
/// Scaled by a power of ten, a number has at most this many bits after the point.
const MOST_FRACTION_BITS: i32 = 60;

/// Powers of ten, each rounded to a significand of 64 bits, with its binary exponent.
static POWERS: LazyLock<[(u64, i32); 87]> = LazyLock::new(|| {
    std::array::from_fn(|index| {
        let text = format!("1e{}", LEAST_POWER + POWER_STEP * index as i32);
        let bits = text.parse::<LongDouble>().expect("it is a number").to_bits();
        (bits as u64, (bits >> 64) as i32 - 16_383 - 63)
    })
});

/// A finite number above zero, as digits and the power of ten to multiply them by.
pub fn digits(number: f64) -> (u64, i32) {
    const HIDDEN_BIT: u64 = 1 << 52;
    let (significand, exponent) = match (number.to_bits() % HIDDEN_BIT, number.to_bits() >> 52) {
        (fraction, 0) => (fraction, -1074),
        (fraction, biased) => (fraction + HIDDEN_BIT, biased as i32 - 1075),
    };
    // In quarters of the last place: all that is between the two ends reads as this number.
    let (exact, gap_below) = (4 * significand, if significand == HIDDEN_BIT { 1 } else { 2 });
    let shift = (exact + 2).leading_zeros();
    let exponent = exponent - 2 - shift as i32 + 64;
    let index = POWERS.partition_point(|power| exponent + power.1 < -MOST_FRACTION_BITS);
    let (power, power_exponent) = POWERS[index];
    let scale = |it: u64| ((u128::from(it << shift) * u128::from(power) + (1 << 63)) >> 64) as u64;
    // Each end moves inwards by the most that rounding can have cost.
    let (low, high) = (scale(exact - gap_below) + 1, scale(exact + 2) - 1);
    let point = (exponent + power_exponent).unsigned_abs();
    let (digits, place) = shortest(high, high - low, high - scale(exact), point);
    (digits, place - LEAST_POWER - POWER_STEP * index as i32)
}

/// Cuts `high`, which has `point` bits after the point, to the fewest digits that lose at most
/// `slack`, then moves them towards the number that is `distance` below `high`.
fn shortest(high: u64, mut slack: u64, mut distance: u64, point: u32) -> (u64, i32) {
    let (whole, one) = (high >> point, 1 << point);
    let mut place = whole.ilog10() as i32;
    let (mut digits, mut lost, unit) = loop {
        let power = 10u64.pow(place as u32);
        let lost = ((whole % power) << point) + high % one;
        if lost <= slack || place == 0 {
            break (whole / power, lost, power << point);
        }
        place -= 1;
    };
    while lost > slack || (place < 0 && lost == slack) {
        (digits, lost) = (digits * 10 + ((lost * 10) >> point), lost * 10 % one);
        (slack, distance, place) = (slack * 10, distance * 10, place - 1);
    }
    while lost < distance
        && slack - lost >= unit
        && (lost + unit < distance || distance - lost > lost + unit - distance)
    {
        (digits, lost) = (digits - 1, lost + unit);
    }
    (digits, place)
}
