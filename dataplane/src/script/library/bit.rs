//! `bit`: operations on 32-bit integers.

use super::{Env, Natives};
use crate::script::lua::{Fallible, Index, Stack};

pub const NATIVES: Natives = &[
    ("tobit", |stack, _| unary(stack, |a| a)),
    ("bnot", |stack, _| unary(stack, |a| !a)),
    ("bswap", |stack, _| unary(stack, u32::swap_bytes)),
    ("band", |stack, _| fold(stack, |a, b| a & b)),
    ("bor", |stack, _| fold(stack, |a, b| a | b)),
    ("bxor", |stack, _| fold(stack, |a, b| a ^ b)),
    ("lshift", |stack, _| shift(stack, u32::wrapping_shl)),
    ("rshift", |stack, _| shift(stack, u32::wrapping_shr)),
    ("arshift", |stack, _| shift(stack, |a, by| (a as i32).wrapping_shr(by) as u32)),
    ("rol", |stack, _| shift(stack, u32::rotate_left)),
    ("ror", |stack, _| shift(stack, u32::rotate_right)),
    ("tohex", to_hex),
];

/// Adding 2^52 + 2^51 rounds a number, and leaves it in the low bits.
fn bits(stack: &Stack<'_>, index: Index) -> Fallible<u32> {
    Ok((stack.number_arg(index)? + (3u64 << 51) as f64).to_bits() as u32)
}

fn give(stack: &mut Stack<'_>, result: u32) -> Fallible {
    stack.push_number((result as i32).into());
    Ok(())
}

fn unary(stack: &mut Stack<'_>, operation: fn(u32) -> u32) -> Fallible {
    give(stack, operation(bits(stack, 1)?))
}

fn shift(stack: &mut Stack<'_>, operation: fn(u32, u32) -> u32) -> Fallible {
    give(stack, operation(bits(stack, 1)?, bits(stack, 2)?))
}

fn fold(stack: &mut Stack<'_>, operation: fn(u32, u32) -> u32) -> Fallible {
    let mut result = bits(stack, 1)?;
    for index in 2..=stack.args() {
        result = operation(result, bits(stack, index)?);
    }
    give(stack, result)
}

fn to_hex(stack: &mut Stack<'_>, _: &mut Env<'_>) -> Fallible {
    let number = bits(stack, 1)?;
    let width = if stack.args() < 2 { 8 } else { bits(stack, 2)? as i32 };
    let digits = if width < 0 { format!("{number:08X}") } else { format!("{number:08x}") };
    stack.push_text(&digits[8 - width.unsigned_abs().min(8) as usize..]);
    Ok(())
}
