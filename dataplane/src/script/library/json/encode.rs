//! `cjson.encode`

use std::io::Write;

use super::super::arguments::write_general;
use super::{Env, MAX_DEPTH, expect_one_argument};
use crate::script::lua::{Fallible, Index, Raise, Stack, Value};

pub fn encode(stack: &mut Stack<'_>, env: &mut Env<'_>) -> Fallible {
    expect_one_argument(stack)?;
    let mut encoder = Encoder { env, out: Vec::with_capacity(256), values: 0 };
    encoder.value(stack, 1, 1)?;
    stack.push_text(encoder.out);
    Ok(())
}

fn refusal(value: Value<'_>, reason: &str) -> Raise {
    Raise::message(format!("Cannot serialise {}: {reason}", value.type_name()))
}

struct Encoder<'e, 'w> {
    env: &'e mut Env<'w>,
    out: Vec<u8>,
    values: usize,
}

impl Encoder<'_, '_> {
    fn value(&mut self, stack: &mut Stack<'_>, index: Index, depth: usize) -> Fallible {
        self.values += 1;
        if self.values.is_multiple_of(1024) {
            self.env.tick()?;
        }
        match stack.get(index) {
            Value::Nil | Value::Null => self.out.extend_from_slice(b"null"),
            Value::Bool(true) => self.out.extend_from_slice(b"true"),
            Value::Bool(false) => self.out.extend_from_slice(b"false"),
            Value::Number(number) => self.number(number)?,
            Value::Text(text) => self.text(stack, text)?,
            Value::Table => self.table(stack, index, depth)?,
            other => return Err(refusal(other, "type not supported")),
        }
        stack.check_memory(self.out.len())
    }

    fn number(&mut self, number: f64) -> Fallible {
        let options = &self.env.json;
        match number {
            _ if number.is_finite() => {
                write_general(number, options.precision as usize, &mut self.out)
            }
            _ if options.invalid_as_null => self.out.extend_from_slice(b"null"),
            _ if !options.encode_invalid => {
                return Err(refusal(Value::Number(number), "must not be NaN or Inf"));
            }
            _ => write_general(if number.is_nan() { f64::NAN } else { number }, 1, &mut self.out),
        }
        Ok(())
    }

    fn text(&mut self, stack: &Stack<'_>, text: &[u8]) -> Fallible {
        self.out.push(b'"');
        for piece in text.chunks(64 << 10) {
            for &byte in piece {
                match byte {
                    b'"' | b'\\' | b'/' => self.out.extend([b'\\', byte]),
                    8..=10 | 12 | 13 => self.out.extend([b'\\', b"btn fr"[usize::from(byte - 8)]]),
                    ..b' ' | 0x7f => _ = write!(self.out, "\\u{byte:04x}"),
                    _ => self.out.push(byte),
                }
            }
            stack.check_memory(self.out.len())?;
        }
        self.out.push(b'"');
        Ok(())
    }

    /// How long the table is as an array, or 0 if it is an object.
    fn array_length(&self, stack: &mut Stack<'_>, table: Index) -> Fallible<i32> {
        let (mut items, mut highest, top) = (0, 0, stack.top());
        let is_array = stack.each_pair(table, |stack| match stack.get(top + 1) {
            Value::Number(key) if key >= 1.0 && key == f64::from(key as i32) => {
                (items, highest) = (items + 1, highest.max(key as u64));
                Ok(())
            }
            _ => Err(Raise::Top),
        });
        stack.truncate(top);
        let options = &self.env.json;
        let is_sparse = options.sparse_ratio > 0
            && highest > (items * u64::from(options.sparse_ratio)).max(options.sparse_safe.into());
        match is_array {
            Ok(()) if !is_sparse => Ok(highest as i32),
            Ok(()) if !options.sparse_as_object => {
                Err(refusal(Value::Table, "excessively sparse array"))
            }
            _ => Ok(0),
        }
    }

    fn table(&mut self, stack: &mut Stack<'_>, table: Index, depth: usize) -> Fallible {
        if depth > MAX_DEPTH.min(self.env.json.encode_depth as usize) {
            return Err(Raise::message(format!("Cannot serialise, excessive nesting ({depth})")));
        }
        stack.reserve(2)?;
        let (length, top) = (self.array_length(stack, table)?, stack.top());
        if length > 0 {
            for item in 1..=length {
                self.out.push(if item == 1 { b'[' } else { b',' });
                stack.push_item(table, item);
                self.value(stack, top + 1, depth + 1)?;
                stack.pop();
            }
            self.out.push(b']');
            return Ok(());
        }
        self.out.push(b'{');
        let start = self.out.len();
        stack.each_pair(table, |stack| {
            self.out.extend((self.out.len() > start).then_some(b','));
            match stack.get(top + 1) {
                Value::Text(name) => self.text(stack, name)?,
                Value::Number(number) => {
                    self.out.push(b'"');
                    self.number(number)?;
                    self.out.push(b'"');
                }
                other => return Err(refusal(other, "table key must be a number or string")),
            }
            self.out.push(b':');
            self.value(stack, top + 2, depth + 1)
        })?;
        self.out.push(b'}');
        Ok(())
    }
}
