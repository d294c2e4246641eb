//! The functions of `string` that take a pattern.

use std::ops::Range;

use super::matcher::{Capture, Matcher};
use super::{Env, Natives, to_text};
use crate::script::lua::{Builtin, Fallible, Raise, Stack, Value};

pub const NATIVES: Natives =
    &[("find", find), ("find_next", find_next), ("gsub", substitute), ("match", first_match)];

/// The capture at `index`. The whole match stands in for the first, if there are none.
fn capture<'a>(matcher: &Matcher<'a>, whole: &Range<usize>, index: usize) -> Fallible<Value<'a>> {
    match matcher.captures().get(index) {
        Some(&Capture::Text(start, end)) => Ok(Value::Text(&matcher.subject[start..end])),
        Some(&Capture::Position(at)) => Ok(Value::Number(at as f64 + 1.0)),
        Some(Capture::Open(_)) => Err(Raise::message("unfinished capture")),
        None if index == 0 => Ok(Value::Text(&matcher.subject[whole.clone()])),
        None => Err(Raise::message("invalid capture index")),
    }
}

fn push_captures(
    stack: &mut Stack<'_>,
    matcher: &Matcher<'_>,
    whole: &Range<usize>,
    count: usize,
) -> Fallible {
    stack.reserve(count as i32)?;
    for index in 0..count {
        match capture(matcher, whole, index)? {
            Value::Number(position) => stack.push_number(position),
            text => stack.push_text(to_text(text).unwrap_or_default()),
        }
        stack.check_memory(0)?;
    }
    Ok(())
}

/// Where the third argument says to start.
fn start(stack: &Stack<'_>, len: usize) -> Fallible<usize> {
    let position = stack.integer_arg_or(3, 1)?;
    let offset = if position < 0 { position + len as i64 } else { position - 1 };
    Ok(offset.clamp(0, len as i64) as usize)
}

fn find(stack: &mut Stack<'_>, env: &mut Env<'_>) -> Fallible {
    let (subject, pattern) = (stack.text_arg(1)?, stack.text_arg(2)?);
    let from = start(stack, subject.len())?;
    let mut matcher = Matcher::new(&subject, &pattern);
    let mut visible = pattern.iter().take_while(|&&byte| byte != 0);
    let found = if stack.arg(4).is_true() || !visible.any(|byte| b"^$*+?.([%-".contains(byte)) {
        let offset = memchr::memmem::find(&subject[from..], &pattern);
        offset.map(|offset| from + offset..from + offset + pattern.len())
    } else {
        let anchored = matcher.take_anchor();
        matcher.search(env, from, anchored)?
    };
    let Some(whole) = found else {
        stack.push_nil();
        return Ok(());
    };
    stack.push_number(whole.start as f64 + 1.0);
    stack.push_number(whole.end as f64);
    push_captures(stack, &matcher, &whole, matcher.captures().len())
}

fn first_match(stack: &mut Stack<'_>, env: &mut Env<'_>) -> Fallible {
    let (subject, pattern) = (stack.text_arg(1)?, stack.text_arg(2)?);
    let mut matcher = Matcher::new(&subject, &pattern);
    let anchored = matcher.take_anchor();
    match matcher.search(env, start(stack, subject.len())?, anchored)? {
        Some(whole) => push_captures(stack, &matcher, &whole, matcher.captures().len().max(1))?,
        None => stack.push_nil(),
    }
    Ok(())
}

/// One step of `gmatch`: where to resume, and the captures. With no offset, where to begin.
fn find_next(stack: &mut Stack<'_>, env: &mut Env<'_>) -> Fallible {
    let (subject, pattern) = (stack.text_arg(1)?, stack.text_arg(2)?);
    if stack.is_omitted(3) {
        stack.push_number(0.0);
        return Ok(());
    }
    let mut matcher = Matcher::new(&subject, &pattern);
    let Some(whole) = matcher.search(env, stack.integer_arg(3)? as usize, false)? else {
        return Ok(());
    };
    stack.push_number((whole.end + usize::from(whole.is_empty())) as f64);
    push_captures(stack, &matcher, &whole, matcher.captures().len().max(1))
}

fn substitute(stack: &mut Stack<'_>, env: &mut Env<'_>) -> Fallible {
    let (subject, pattern) = (stack.text_arg(1)?, stack.text_arg(2)?);
    let most = stack.integer_arg_or(4, i64::MAX)?;
    let template = to_text(stack.arg(3));
    if template.is_none() && !matches!(stack.arg(3), Value::Table | Value::Function) {
        return Err(Raise::argument(3, "string/function/table expected"));
    }
    let mut matcher = Matcher::new(&subject, &pattern);
    let anchored = matcher.take_anchor();
    let (mut out, mut copied, mut from, mut count) = (Vec::new(), 0, 0, 0);
    // The replacement may call `gsub` again, so text that waits for it is kept where it counts.
    let mut waiting = Waiting::new(stack);
    while count < (if anchored { most.min(1) } else { most })
        && let Some(whole) = matcher.search(env, from, anchored)?
    {
        out.extend_from_slice(&subject[copied..whole.start]);
        match &template {
            Some(template) => expand(stack, env, template, &matcher, &whole, &mut out)?,
            None => {
                waiting.take(stack, &mut out)?;
                ask(stack, env, &matcher, &whole, &mut out)?;
            }
        }
        (copied, from, count) = (whole.end, whole.end + usize::from(whole.is_empty()), count + 1);
    }
    out.extend_from_slice(&subject[copied..]);
    waiting.finish(stack, &out)?;
    stack.push_number(count as f64);
    Ok(())
}

/// The start of a result, as pieces in a Lua table.
struct Waiting {
    below: i32,
    pieces: i32,
    /// Lua stores equal pieces once, so its own count may be far less.
    bytes: usize,
}

impl Waiting {
    const PIECE_BYTES: usize = 64 << 10;

    fn new(stack: &Stack<'_>) -> Self {
        Self { below: stack.top(), pieces: 0, bytes: 0 }
    }

    fn take(&mut self, stack: &mut Stack<'_>, out: &mut Vec<u8>) -> Fallible {
        if out.len() >= Self::PIECE_BYTES {
            if self.pieces == 0 {
                stack.push_table(1, 0);
            }
            (self.pieces, self.bytes) = (self.pieces + 1, self.bytes + out.len());
            stack.push_text(std::mem::take(out));
            stack.set_item(self.below + 1, self.pieces);
        }
        stack.check_memory(self.bytes)
    }

    /// Pushes the whole result.
    fn finish(self, stack: &mut Stack<'_>, rest: &[u8]) -> Fallible {
        stack.check_memory(self.bytes + rest.len())?;
        let mut all = Vec::with_capacity(self.bytes + rest.len());
        for piece in 1..=self.pieces {
            all.extend_from_slice(
                &to_text(stack.push_item(self.below + 1, piece)).unwrap_or_default(),
            );
            stack.pop();
        }
        stack.truncate(self.below);
        all.extend_from_slice(rest);
        stack.push_text(all);
        Ok(())
    }
}

fn expand(
    stack: &Stack<'_>,
    env: &mut Env<'_>,
    template: &[u8],
    matcher: &Matcher<'_>,
    whole: &Range<usize>,
    out: &mut Vec<u8>,
) -> Fallible {
    if template.len() > 256 {
        env.tick()?;
    }
    let mut bytes = template.iter().copied();
    while let Some(byte) = bytes.next() {
        let escaped = (byte == b'%').then(|| bytes.next().unwrap_or(0));
        match escaped {
            Some(b'0') => out.extend_from_slice(&matcher.subject[whole.clone()]),
            Some(digit @ b'1'..=b'9') => {
                let value = capture(matcher, whole, usize::from(digit - b'1'))?;
                out.extend_from_slice(&to_text(value).unwrap_or_default());
            }
            _ => out.push(escaped.unwrap_or(byte)),
        }
        stack.check_memory(out.len())?;
    }
    Ok(())
}

/// Appends what the function or table in the third argument gives for a match.
fn ask(
    stack: &mut Stack<'_>,
    env: &mut Env<'_>,
    matcher: &Matcher<'_>,
    whole: &Range<usize>,
    out: &mut Vec<u8>,
) -> Fallible {
    let (function, mut count) = (stack.top() + 1, matcher.captures().len().max(1));
    if stack.arg(3) == Value::Table {
        stack.push_builtin(Builtin::Index);
        count = 1;
    }
    stack.push_copy(3);
    push_captures(stack, matcher, whole, count)?;
    if !stack.call(env, stack.top() - function, None) {
        return Err(Raise::Top);
    }
    let value = stack.last();
    match to_text(value) {
        Some(text) => out.extend_from_slice(&text),
        None if !value.is_true() => out.extend_from_slice(&matcher.subject[whole.clone()]),
        None => {
            return Err(Raise::message(format!(
                "invalid replacement value (a {})",
                value.type_name()
            )));
        }
    }
    stack.pop();
    Ok(())
}
