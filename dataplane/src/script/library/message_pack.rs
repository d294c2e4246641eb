//! `cmsgpack`

use super::{Env, MAX_DEPTH, Natives};
use crate::script::lua::{Fallible, Index, Raise, Stack, Value};

/// A table that is nested deeper is packed as nil, as in Redis.
const MAX_PACKED_DEPTH: usize = 16;

pub const NATIVES: Natives = &[
    ("pack", pack),
    ("unpack", |stack, env| unpack(stack, env, 0, 0)),
    ("unpack_one", |stack, env| unpack(stack, env, 1, stack.integer_arg_or(2, 0)?)),
    ("unpack_limit", |stack, env| {
        unpack(stack, env, stack.integer_arg(2)?, stack.integer_arg_or(3, 0)?)
    }),
];

fn pack(stack: &mut Stack<'_>, env: &mut Env<'_>) -> Fallible {
    if stack.args() == 0 {
        return Err(Raise::argument(0, "MessagePack pack needs input."));
    }
    let mut packer = Packer { env, out: Vec::new(), values: 0 };
    (1..=stack.args()).try_for_each(|index| packer.value(stack, index, 0))?;
    stack.push_text(packer.out);
    Ok(())
}

struct Packer<'e, 'w> {
    env: &'e mut Env<'w>,
    out: Vec<u8>,
    values: usize,
}

impl Packer<'_, '_> {
    /// A tag, and the last `width` bytes of a number.
    fn tagged(&mut self, tag: u8, number: u64, width: usize) {
        self.out.push(tag);
        self.out.extend_from_slice(&number.to_be_bytes()[8 - width..]);
    }

    /// The tag of a 32-bit length follows that of a 16-bit one.
    fn length(&mut self, len: usize, (short, short_limit): (u8, usize), tag_16: u8) {
        match len {
            _ if len < short_limit => self.out.push(short | len as u8),
            ..0x1_0000 => self.tagged(tag_16, len as u64, 2),
            _ => self.tagged(tag_16 + 1, len as u64, 4),
        }
    }

    fn number(&mut self, number: f64) {
        let integer = number as i64;
        if integer as f64 != number || integer == i64::MAX {
            return match number as f32 {
                single if f64::from(single) == number => {
                    self.tagged(0xca, single.to_bits().into(), 4)
                }
                _ => self.tagged(0xcb, number.to_bits(), 8),
            };
        }
        let (tag, width) = match integer {
            -32..0x80 => return self.out.push(integer as u8),
            0x80..0x100 => (0xcc, 1),
            0x100..0x1_0000 => (0xcd, 2),
            0x1_0000..0x1_0000_0000 => (0xce, 4),
            0x1_0000_0000.. => (0xcf, 8),
            -0x80..-32 => (0xd0, 1),
            -0x8000..-0x80 => (0xd1, 2),
            -0x8000_0000..-0x8000 => (0xd2, 4),
            _ => (0xd3, 8),
        };
        self.tagged(tag, integer as u64, width);
    }

    fn value(&mut self, stack: &mut Stack<'_>, index: Index, depth: usize) -> Fallible {
        self.values += 1;
        if self.values.is_multiple_of(1024) {
            self.env.tick()?;
        }
        match stack.get(index) {
            Value::Bool(value) => self.out.push(0xc2 + u8::from(value)),
            Value::Number(number) => self.number(number),
            Value::Text(text) => {
                match text.len() {
                    len @ 32..0x100 => self.tagged(0xd9, len as u64, 1),
                    len => self.length(len, (0xa0, 32), 0xda),
                }
                self.out.extend_from_slice(text);
            }
            Value::Table if depth < MAX_PACKED_DEPTH => self.table(stack, index, depth + 1)?,
            _ => self.out.push(0xc0),
        }
        stack.check_memory(self.out.len())
    }

    fn table(&mut self, stack: &mut Stack<'_>, table: Index, depth: usize) -> Fallible {
        let (mut len, mut highest, top) = (0, 0f64, stack.top());
        stack.each_pair(table, |stack| {
            len += 1;
            highest = match stack.get(top + 1) {
                Value::Number(key) if key >= 1.0 && key.fract() == 0.0 => highest.max(key),
                _ => f64::INFINITY,
            };
            Ok(())
        })?;
        if highest != len as f64 {
            self.length(len, (0x80, 16), 0xde);
            return stack.each_pair(table, |stack| {
                self.value(stack, top + 1, depth)?;
                self.value(stack, top + 2, depth)
            });
        }
        self.length(len, (0x90, 16), 0xdc);
        for item in 1..=len {
            stack.push_item(table, item as i32);
            self.value(stack, top + 1, depth)?;
            stack.pop();
        }
        Ok(())
    }
}

/// Pushes up to `limit` values from `offset` on, after the offset of the next. If both are 0, it
/// pushes just all the values.
fn unpack(stack: &mut Stack<'_>, env: &mut Env<'_>, limit: i64, offset: i64) -> Fallible {
    let input = stack.text_arg(1)?;
    let len = input.len();
    if offset < 0 || limit < 0 {
        let text = format!("Invalid request to unpack with offset of {offset} and limit of {len}.");
        return Err(Raise::message(text));
    }
    let mut rest = Unpacker(input.get(offset as usize..).ok_or_else(|| {
        Raise::message(format!("Start offset {offset} greater than input length {len}."))
    })?);
    if len > 4096 {
        env.tick()?;
    }
    let all = limit == 0 && offset == 0;
    while !rest.0.is_empty() && (all || i64::from(stack.top() - stack.args()) < limit) {
        rest.value(stack, 0)?;
    }
    if !all {
        stack.push_number(if rest.0.is_empty() { -1.0 } else { (len - rest.0.len()) as f64 });
        stack.insert(stack.args() + 1);
    }
    Ok(())
}

struct Unpacker<'a>(&'a [u8]);

impl<'a> Unpacker<'a> {
    fn take(&mut self, len: u64) -> Fallible<&'a [u8]> {
        self.0.split_off(..len as usize).ok_or_else(|| Raise::message("Missing bytes in input."))
    }

    fn unsigned(&mut self, width: u8) -> Fallible<u64> {
        Ok(self.take(width.into())?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn value(&mut self, stack: &mut Stack<'_>, depth: usize) -> Fallible {
        if depth > MAX_DEPTH {
            return Err(Raise::message("MessagePack input is nested deeper than 1000 levels"));
        }
        stack.reserve(2)?;
        match self.unsigned(1)? as u8 {
            tag @ (..0x80 | 0xe0..) => stack.push_number((tag as i8).into()),
            0xc0 => stack.push_nil(),
            tag @ (0xc2 | 0xc3) => stack.push_bool(tag == 0xc3),
            0xca => stack.push_number(f32::from_bits(self.unsigned(4)? as u32).into()),
            0xcb => stack.push_number(f64::from_bits(self.unsigned(8)?)),
            tag @ 0xcc..=0xcf => stack.push_number(self.unsigned(1 << (tag - 0xcc))? as f64),
            tag @ 0xd0..=0xd3 => {
                let width = 1 << (tag - 0xd0);
                let unused = 64 - 8 * width;
                stack.push_number(((self.unsigned(width)? << unused) as i64 >> unused) as f64);
            }
            tag @ 0xa0..=0xbf => stack.push_text(self.take((tag & 31).into())?),
            tag @ 0xd9..=0xdb => {
                let len = self.unsigned(1 << (tag - 0xd9))?;
                stack.push_text(self.take(len)?);
            }
            tag @ 0x80..=0x9f => self.table(stack, (tag & 15).into(), tag < 0x90, depth)?,
            tag @ 0xdc..=0xdf => {
                let len = self.unsigned(2 << (tag & 1))?;
                self.table(stack, len, tag >= 0xde, depth)?;
            }
            _ => return Err(Raise::message("Bad data format in input.")),
        }
        stack.check_memory(0)
    }

    fn table(&mut self, stack: &mut Stack<'_>, len: u64, is_map: bool, depth: usize) -> Fallible {
        stack.push_table(0, 0);
        let table = stack.top();
        for item in 1..=len {
            self.value(stack, depth + 1)?;
            if is_map {
                self.value(stack, depth + 1)?;
                stack.set(table)?;
            } else {
                stack.set_item(table, item as i32);
            }
        }
        Ok(())
    }
}
