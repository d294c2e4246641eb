//! `struct`: values to and from the bytes of a C structure.

use super::{Env, Natives};
use crate::script::lua::{Fallible, Raise, Stack};

const MAX_INTEGER_BYTES: usize = 32;

pub const NATIVES: Natives = &[("pack", pack), ("size", size), ("unpack", unpack)];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// Of the field's size, or of any if that is 0.
    Text,
    /// Text that ends with a zero.
    Terminated,
}

struct Format<'a> {
    rest: &'a [u8],
    big_endian: bool,
    alignment: usize,
}

impl<'a> Format<'a> {
    fn new(format: &'a [u8]) -> Self {
        Self { rest: format, big_endian: cfg!(target_endian = "big"), alignment: 1 }
    }

    fn number_or(&mut self, default: usize) -> Fallible<usize> {
        let len = self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let (digits, rest) = self.rest.split_at(len);
        self.rest = rest;
        let add = |sum: i32, digit: &u8| sum.checked_mul(10)?.checked_add((digit - b'0').into());
        let number = digits.iter().try_fold(0, add);
        let number = number.ok_or_else(|| Raise::message("integral size overflow"))?;
        Ok(if len == 0 { default } else { number as usize })
    }

    /// The next field's kind and size, and where it starts if the one before ends at `offset`.
    fn field(&mut self, offset: usize) -> Fallible<Option<(Kind, usize, usize)>> {
        while let Some(&option @ 1..) = self.rest.split_off_first() {
            let integer = if option.is_ascii_lowercase() { Kind::Signed } else { Kind::Unsigned };
            let (kind, size) = match option {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => match self.number_or(4)? {
                    size @ ..=MAX_INTEGER_BYTES => (integer, size),
                    size => {
                        let text = format!("integral size {size} is larger than limit of 32");
                        return Err(Raise::message(text));
                    }
                },
                b'f' => (Kind::Float, 4),
                b'd' => (Kind::Float, 8),
                b'x' => (Kind::Padding, 1),
                b'c' => return Ok(Some((Kind::Text, self.number_or(1)?, offset))),
                b's' => (Kind::Terminated, 0),
                _ => {
                    self.control(option)?;
                    continue;
                }
            };
            let mask = size.clamp(1, self.alignment) - 1;
            return Ok(Some((kind, size, offset + ((mask + 1 - (offset & mask)) & mask))));
        }
        Ok(None)
    }

    fn control(&mut self, option: u8) -> Fallible {
        match option {
            b' ' => {}
            b'<' | b'>' => self.big_endian = option == b'>',
            b'!' => match self.number_or(8)? {
                alignment if alignment.is_power_of_two() => self.alignment = alignment,
                other => {
                    return Err(Raise::message(format!("alignment {other} is not a power of 2")));
                }
            },
            _ => {
                let option = option.escape_ascii();
                return Err(Raise::argument(1, format!("invalid format option '{option}'")));
            }
        }
        Ok(())
    }

    fn write(&self, bits: u64, size: usize, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend(bits.to_le_bytes().into_iter().chain(std::iter::repeat(0)).take(size));
        if self.big_endian {
            out[start..].reverse();
        }
    }

    fn read(&self, bytes: &[u8]) -> u64 {
        let add = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        if self.big_endian { bytes.iter().fold(0, add) } else { bytes.iter().rev().fold(0, add) }
    }
}

fn pack(stack: &mut Stack<'_>, _: &mut Env<'_>) -> Fallible {
    let format = stack.text_arg(1)?;
    let (mut format, mut out, mut index) = (Format::new(&format), Vec::new(), 1);
    while let Some((kind, size, start)) = format.field(out.len())? {
        out.resize(start, 0);
        index += i32::from(kind != Kind::Padding);
        match kind {
            Kind::Padding => out.push(0),
            Kind::Signed | Kind::Unsigned | Kind::Float => {
                let bits = match (kind, stack.number_arg(index)?) {
                    (Kind::Float, number) if size == 4 => (number as f32).to_bits().into(),
                    (Kind::Float, number) => number.to_bits(),
                    (_, number) if number < 0.0 => number as i64 as u64,
                    (_, number) => number as u64,
                };
                format.write(bits, size, &mut out);
            }
            Kind::Text | Kind::Terminated => {
                let text = stack.text_arg(index)?;
                let text = text.get(..if size == 0 { text.len() } else { size });
                out.extend(text.ok_or_else(|| Raise::argument(index + 1, "string too short"))?);
                out.extend((kind == Kind::Terminated).then_some(0));
            }
        }
        stack.check_memory(out.len())?;
    }
    stack.push_text(out);
    Ok(())
}

fn unpack(stack: &mut Stack<'_>, _: &mut Env<'_>) -> Fallible {
    let (format, data) = (stack.text_arg(1)?, stack.text_arg(2)?);
    let mut format = Format::new(&format);
    let offset = usize::try_from(stack.integer_arg_or(3, 1)? - 1);
    let mut offset = offset.map_err(|_| Raise::argument(3, "offset must be 1 or greater"))?;
    let too_short = || Raise::argument(2, "data string too short");
    while let Some((kind, mut size, start)) = format.field(offset)? {
        let rest = data.get(start..).ok_or_else(too_short)?;
        if kind == Kind::Terminated {
            let end = memchr::memchr(0, rest);
            size = end.ok_or_else(|| Raise::message("unfinished string in data"))? + 1;
        } else if kind == Kind::Text && size == 0 {
            let last = (stack.top() > stack.args()).then(|| stack.to_number(stack.top())).flatten();
            let last = last.ok_or_else(|| Raise::message("format 'c0' needs a previous size"))?;
            size = usize::try_from(last as i64).map_err(|_| too_short())?;
            stack.pop();
        }
        let bytes = rest.get(..size).ok_or_else(too_short)?;
        stack.reserve(2)?;
        match kind {
            Kind::Padding => {}
            Kind::Text => stack.push_text(bytes),
            Kind::Terminated => stack.push_text(&bytes[..size - 1]),
            Kind::Unsigned => stack.push_number(format.read(bytes) as f64),
            Kind::Signed => {
                let unused = 64 - 8 * size.clamp(1, 8);
                stack.push_number(((format.read(bytes) << unused) as i64 >> unused) as f64);
            }
            Kind::Float if size == 4 => {
                stack.push_number(f32::from_bits(format.read(bytes) as u32).into())
            }
            Kind::Float => stack.push_number(f64::from_bits(format.read(bytes))),
        }
        offset = start + size;
    }
    stack.push_number(offset as f64 + 1.0);
    Ok(())
}

fn size(stack: &mut Stack<'_>, _: &mut Env<'_>) -> Fallible {
    let format = stack.text_arg(1)?;
    let (mut format, mut offset) = (Format::new(&format), 0);
    while let Some((kind, size, start)) = format.field(offset)? {
        offset = match (kind, size) {
            (Kind::Terminated, _) => {
                return Err(Raise::argument(1, "option 's' has no fixed size"));
            }
            (Kind::Text, 0) => return Err(Raise::argument(1, "option 'c0' has no fixed size")),
            _ => start + size,
        };
    }
    stack.push_number(offset as f64);
    Ok(())
}
