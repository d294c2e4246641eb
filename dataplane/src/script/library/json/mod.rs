//! `cjson`. It goes straight between text and Lua's values, and leaves bytes that are not UTF-8
//! as they are.

mod decode;
mod encode;

use super::arguments::LUA_PRECISION;
use super::{Env, MAX_DEPTH, Natives};
use crate::script::lua::{Fallible, Index, Raise, Stack, Value};

#[derive(Clone, Copy)]
pub struct Options {
    encode_depth: u32,
    decode_depth: u32,
    precision: u32,
    /// Whether an array that is too sparse becomes an object, and not an error.
    sparse_as_object: bool,
    sparse_ratio: u32,
    sparse_safe: u32,
    encode_invalid: bool,
    invalid_as_null: bool,
    decode_invalid: bool,
    keep_buffer: bool,
}

impl Options {
    pub const DEFAULT: Self = Self {
        encode_depth: MAX_DEPTH as u32,
        decode_depth: MAX_DEPTH as u32,
        precision: LUA_PRECISION as u32,
        sparse_as_object: false,
        sparse_ratio: 2,
        sparse_safe: 10,
        encode_invalid: false,
        invalid_as_null: false,
        decode_invalid: true,
        keep_buffer: true,
    };
}

const ANY: u32 = i32::MAX as u32;

pub const NATIVES: Natives = &[
    ("decode", decode::decode),
    ("encode", encode::encode),
    ("decode_invalid_numbers", |stack, env| switch(stack, &mut env.json.decode_invalid)),
    ("decode_max_depth", |stack, env| number(stack, 1, &mut env.json.decode_depth, 1, ANY)),
    ("encode_invalid_numbers", encode_invalid_numbers),
    ("encode_keep_buffer", |stack, env| switch(stack, &mut env.json.keep_buffer)),
    ("encode_max_depth", |stack, env| number(stack, 1, &mut env.json.encode_depth, 1, ANY)),
    ("encode_number_precision", |stack, env| number(stack, 1, &mut env.json.precision, 1, 14)),
    ("encode_sparse_array", |stack, env| {
        switch(stack, &mut env.json.sparse_as_object)?;
        number(stack, 2, &mut env.json.sparse_ratio, 0, ANY)?;
        number(stack, 3, &mut env.json.sparse_safe, 0, ANY)
    }),
];

fn expect_one_argument(stack: &Stack<'_>) -> Fallible {
    if stack.args() == 1 { Ok(()) } else { Err(Raise::argument(1, "expected 1 argument")) }
}

/// Sets an option if the argument is given, and pushes its value.
fn number(
    stack: &mut Stack<'_>,
    index: Index,
    option: &mut u32,
    least: u32,
    most: u32,
) -> Fallible {
    let value = u32::try_from(stack.integer_arg_or(index, (*option).into())?).ok();
    *option = value.filter(|value| (least..=most).contains(value)).ok_or_else(|| {
        Raise::argument(1, format!("expected integer between {least} and {most}"))
    })?;
    stack.push_number((*option).into());
    Ok(())
}

fn switch(stack: &mut Stack<'_>, option: &mut bool) -> Fallible {
    *option = match stack.arg(1) {
        Value::Absent | Value::Nil => *option,
        Value::Bool(on) => on,
        _ => match &*stack.text_arg(1)? {
            word @ (b"on" | b"off") => word == b"on",
            word => {
                let word = crate::commands::excerpt(word);
                return Err(Raise::argument(1, format!("invalid option '{word}'")));
            }
        },
    };
    stack.push_bool(*option);
    Ok(())
}

fn encode_invalid_numbers(stack: &mut Stack<'_>, env: &mut Env<'_>) -> Fallible {
    if !stack.is_omitted(1) {
        env.json.invalid_as_null = stack.arg(1) == Value::Text(b"null");
    }
    if !env.json.invalid_as_null {
        return switch(stack, &mut env.json.encode_invalid);
    }
    stack.push_text("null");
    Ok(())
}
