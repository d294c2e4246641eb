//! Between Lua's values and replies, by Redis's rules.

use bytes::Bytes;

use super::library::{MAX_DEPTH, push_error, to_text};
use super::lua::{Fallible, Index, Raise, Stack, Value};
use crate::commands::print_score;
use crate::protocol::{Protocol, Reply};

/// Gives `show` a number as a command's argument, or as a reply's double.
#[inline]
pub fn spell<T>(number: f64, show: impl FnOnce(&str) -> T) -> T {
    if number.is_nan() { show("nan") } else { print_score(number, show) }
}

/// Pushes a command's reply, and returns whether it is an error.
#[inline]
pub fn push_reply(stack: &mut Stack<'_>, reply: &Reply) -> Fallible<bool> {
    let mut reader = Reader { bytes: &reply.bytes, at: 0, shared: &reply.shared };
    reader.value(stack)?;
    Ok(reply.bytes[0] == b'-')
}

/// Reads the RESP that a command has written.
struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
    shared: &'a [(usize, Bytes)],
}

#[inline]
fn integer(digits: &[u8]) -> i64 {
    let (sign, digits) = digits.strip_prefix(b"-").map_or((1, digits), |digits| (-1, digits));
    digits.iter().fold(0, |sum, digit| sum * 10 + sign * i64::from(digit - b'0'))
}

/// Pushes a table whose one field is what `push` pushes.
fn wrap(
    stack: &mut Stack<'_>,
    name: &str,
    push: impl FnOnce(&mut Stack<'_>) -> Fallible,
) -> Fallible {
    stack.push_table(0, 1);
    stack.push_text(name);
    push(stack)?;
    stack.set(stack.top() - 2)
}

impl<'a> Reader<'a> {
    fn bulk(&mut self, len: usize) -> &'a [u8] {
        let (text, taken) = match self.shared {
            [(at, value), rest @ ..] if *at == self.at => {
                self.shared = rest;
                (&**value, 0)
            }
            _ => (&self.bytes[self.at..][..len], len),
        };
        self.at += taken + 2;
        text
    }

    fn value(&mut self, stack: &mut Stack<'_>) -> Fallible {
        let (kind, rest) = (self.bytes[self.at], &self.bytes[self.at + 1..]);
        let line = &rest[..rest.iter().position(|&byte| byte == b'\r').expect("a line ends")];
        self.at += line.len() + 3;
        stack.reserve(6)?;
        match kind {
            b':' => stack.push_number(integer(line) as f64),
            b'$' | b'*' if line == b"-1" => stack.push_bool(false),
            b'$' => {
                let text = self.bulk(integer(line) as usize);
                stack.check_memory(text.len())?;
                stack.push_text(text);
            }
            b'_' => stack.push_nil(),
            b'#' => stack.push_bool(line == b"t"),
            b'-' => push_error(stack, line),
            b'+' | b'(' => wrap(stack, if kind == b'+' { "ok" } else { "big_number" }, |stack| {
                stack.push_text(line);
                Ok(())
            })?,
            b',' => wrap(stack, "double", |stack| {
                let number = str::from_utf8(line).ok().and_then(|text| text.parse().ok());
                stack.push_number(number.expect("a double is a number"));
                Ok(())
            })?,
            b'=' => wrap(stack, "verbatim_string", |stack| {
                let text = self.bulk(integer(line) as usize);
                stack.push_table(0, 2);
                for (name, part) in [("format", &text[..3]), ("string", &text[4..])] {
                    stack.push_text(part);
                    stack.set_field(stack.top() - 1, name);
                }
                Ok(())
            })?,
            b'%' => wrap(stack, "map", |stack| self.pairs(stack, integer(line), true))?,
            b'~' => wrap(stack, "set", |stack| self.pairs(stack, integer(line), false))?,
            _ => {
                let len = integer(line);
                stack.push_table(len as usize, 0);
                for item in 1..=len {
                    self.value(stack)?;
                    stack.set_item(stack.top() - 1, item as i32);
                    stack.check_memory(0)?;
                }
            }
        }
        Ok(())
    }

    fn pairs(&mut self, stack: &mut Stack<'_>, len: i64, has_values: bool) -> Fallible {
        stack.push_table(0, len as usize);
        for _ in 0..len {
            self.value(stack)?;
            if has_values {
                self.value(stack)?
            } else {
                stack.push_bool(true)
            }
            stack.set(stack.top() - 2)?;
            stack.check_memory(0)?;
        }
        Ok(())
    }
}

/// The text, from its code on, of the error on top of the stack.
pub fn error_text(stack: &mut Stack<'_>) -> String {
    let (prefix, text) = match stack.last() {
        Value::Table => match stack.push_field(stack.top(), "err") {
            Value::Text(text) => ("", text.into()),
            _ => ("ERR ", b"unknown error".into()),
        },
        Value::Bool(value) => ("ERR ", value.to_string().into_bytes().into()),
        _ => ("ERR ", to_text(stack.last()).unwrap_or(stack.last().type_name().as_bytes().into())),
    };
    format!("{prefix}{}", String::from_utf8_lossy(&text))
}

/// Writes a script's result.
pub struct Writer<'r> {
    pub reply: &'r mut Reply,
    /// What the script chose with `redis.setresp`.
    pub protocol: Protocol,
    /// The size that the reply may reach. Tables can share their parts, and so stand for far more
    /// than the memory that they take.
    pub limit: usize,
}

fn one_line(text: &[u8]) -> String {
    String::from_utf8_lossy(text).replace(['\r', '\n'], " ")
}

impl Writer<'_> {
    #[inline]
    pub fn value(&mut self, stack: &mut Stack<'_>, index: Index, depth: usize) -> Fallible {
        match stack.get(index) {
            Value::Text(text) => self.reply.bulk(text),
            // What x86 makes of a number that is out of range.
            Value::Number(number) if number.is_nan() || number >= i64::MAX as f64 => {
                self.reply.int(i64::MIN);
            }
            Value::Number(number) => self.reply.int(number as i64),
            Value::Bool(value) if self.protocol == Protocol::Resp3 => self.reply.bool(value),
            Value::Bool(true) => self.reply.int(1),
            Value::Table => {
                let top = stack.top();
                self.table(stack, index, depth + 1)?;
                stack.truncate(top);
            }
            _ => self.reply.nil(),
        }
        match self.reply.size() > self.limit {
            true => Err(Raise::message("the script's reply is past script-maxmemory")),
            false => Ok(()),
        }
    }

    fn table(&mut self, stack: &mut Stack<'_>, table: Index, depth: usize) -> Fallible {
        if depth > MAX_DEPTH {
            return Err(Raise::message("reached lua stack limit"));
        }
        stack.reserve(4)?;
        let top = stack.top();
        if self.special(stack, table, depth)? {
            return Ok(());
        }
        stack.truncate(top);
        let mut len = 0;
        while stack.push_item(table, len + 1) != Value::Nil {
            stack.pop();
            len += 1;
        }
        self.reply.array(len as usize);
        for item in 1..=len {
            stack.truncate(top);
            stack.push_item(table, item);
            self.value(stack, top + 1, depth)?;
        }
        Ok(())
    }

    /// Writes a table with a field that makes it something other than an array.
    fn special(&mut self, stack: &mut Stack<'_>, table: Index, depth: usize) -> Fallible<bool> {
        let field = stack.top() + 1;
        for name in ["err", "ok", "double", "big_number", "verbatim_string", "map", "set"] {
            stack.truncate(field - 1);
            match (name, stack.push_field(table, name)) {
                (_, Value::Nil) => continue,
                ("err", Value::Text(text)) => self.reply.error(String::from_utf8_lossy(text)),
                ("ok", Value::Text(text)) => self.reply.status(&one_line(text)),
                ("double", Value::Number(number)) => spell(number, |text| self.reply.double(text)),
                ("big_number", Value::Text(text)) => self.reply.big_number(&one_line(text)),
                ("verbatim_string", Value::Table) => {
                    stack.push_field(field, "format");
                    stack.push_field(field, "string");
                    let (Value::Text(format), Value::Text(text)) =
                        (stack.get(field + 1), stack.last())
                    else {
                        continue;
                    };
                    let format = std::array::from_fn(|at| format.get(at).copied().unwrap_or(b' '));
                    self.reply.verbatim_as(format, text);
                }
                ("map" | "set", Value::Table) => self.pairs(stack, field, name == "map", depth)?,
                _ => continue,
            }
            return Ok(true);
        }
        Ok(false)
    }

    fn pairs(
        &mut self,
        stack: &mut Stack<'_>,
        table: Index,
        is_map: bool,
        depth: usize,
    ) -> Fallible {
        let mut len = 0;
        stack.each_pair(table, |_| {
            len += 1;
            Ok(())
        })?;
        if is_map {
            self.reply.map(len)
        } else {
            self.reply.set(len)
        }
        stack.each_pair(table, |stack| {
            self.value(stack, table + 1, depth)?;
            if is_map { self.value(stack, table + 2, depth) } else { Ok(()) }
        })
    }
}
