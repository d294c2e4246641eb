//! Lua's patterns. Lua's own matcher can overflow the stack, and cannot be interrupted while it
//! backtracks, so this one stands in for it.

use std::ops::Range;

use super::Env;
use crate::script::lua::{Fallible, Raise};

const MAX_CAPTURES: usize = 32;
const MAX_DEPTH: usize = 200;
const STEPS_PER_TICK: usize = 4096;

#[derive(Clone, Copy)]
pub enum Capture {
    Open(usize),
    Text(usize, usize),
    Position(usize),
}

/// Where in the subject a match ends, if there is one.
type End = Fallible<Option<usize>>;

pub struct Matcher<'a> {
    pub subject: &'a [u8],
    pattern: &'a [u8],
    captures: [Capture; MAX_CAPTURES],
    captured: usize,
    steps: usize,
}

fn is_in_class(byte: u8, class: u8) -> bool {
    let found = match class.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b'\t'..=b'\r' | b' '),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return byte == class,
    };
    found != class.is_ascii_uppercase()
}

/// Whether `byte` is one of those that a whole item stands for.
fn fits(byte: u8, item: &[u8]) -> bool {
    let (mut set, wanted) = match item {
        [b'.'] => return true,
        [b'%', class] => return is_in_class(byte, *class),
        [b'[', b'^', set @ .., b']'] => (set, false),
        [b'[', set @ .., b']'] => (set, true),
        _ => return item == [byte],
    };
    loop {
        let (found, rest) = match set {
            [] => return !wanted,
            [b'%', class, rest @ ..] => (is_in_class(byte, *class), rest),
            [low, b'-', high, rest @ ..] => ((*low..=*high).contains(&byte), rest),
            [only, rest @ ..] => (*only == byte, rest),
        };
        if found {
            return wanted;
        }
        set = rest;
    }
}

/// Splits off the first item, which stands for one byte.
fn first_item(pattern: &[u8]) -> Fallible<(&[u8], &[u8])> {
    let len = match pattern {
        [b'%'] => return Err(Raise::message("malformed pattern (ends with '%')")),
        [b'%', ..] => 2,
        [b'[', ..] => {
            let mut at = 1 + usize::from(pattern.get(1) == Some(&b'^'));
            loop {
                let missing = || Raise::message("malformed pattern (missing ']')");
                at += 1 + usize::from(*pattern.get(at).ok_or_else(missing)? == b'%');
                if pattern.get(at) == Some(&b']') {
                    break at + 1;
                }
            }
        }
        _ => 1,
    };
    Ok(pattern.split_at(len))
}

impl<'a> Matcher<'a> {
    /// A pattern ends at its first zero byte, as in Lua 5.1.
    pub fn new(subject: &'a [u8], pattern: &'a [u8]) -> Self {
        let pattern = &pattern[..memchr::memchr(0, pattern).unwrap_or(pattern.len())];
        let captures = [Capture::Open(0); MAX_CAPTURES];
        Self { subject, pattern, captures, captured: 0, steps: 0 }
    }

    /// Drops a leading `^`, and returns whether there was one.
    pub fn take_anchor(&mut self) -> bool {
        self.pattern.strip_prefix(b"^").map(|rest| self.pattern = rest).is_some()
    }

    /// The captures of the last match.
    pub fn captures(&self) -> &[Capture] {
        &self.captures[..self.captured]
    }

    /// The first match that starts at `from` or, unless it is anchored, later.
    pub fn search(
        &mut self,
        env: &mut Env<'_>,
        from: usize,
        anchored: bool,
    ) -> Fallible<Option<Range<usize>>> {
        for start in (from..=self.subject.len()).take(if anchored { 1 } else { usize::MAX }) {
            self.captured = 0;
            if let Some(end) = self.go(env, start, self.pattern, 0)? {
                return Ok(Some(start..end));
            }
        }
        Ok(None)
    }

    fn spend(&mut self, env: &mut Env<'_>, steps: usize) -> Fallible {
        self.steps += steps;
        if self.steps >= STEPS_PER_TICK {
            self.steps = 0;
            env.tick()?;
        }
        Ok(())
    }

    fn takes(&mut self, env: &mut Env<'_>, at: usize, item: &[u8]) -> Fallible<bool> {
        self.spend(env, item.len())?;
        Ok(self.subject.get(at).is_some_and(|&byte| fits(byte, item)))
    }

    fn go(&mut self, env: &mut Env<'_>, mut at: usize, mut pattern: &[u8], depth: usize) -> End {
        if depth > MAX_DEPTH {
            return Err(Raise::message("pattern too complex"));
        }
        loop {
            self.spend(env, 1)?;
            let (end, rest) = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok((at == self.subject.len()).then_some(at)),
                [b'(', b')', rest @ ..] => {
                    return self.open(env, Capture::Position(at), at, rest, depth);
                }
                [b'(', rest @ ..] => return self.open(env, Capture::Open(at), at, rest, depth),
                [b')', rest @ ..] => return self.close(env, at, rest, depth),
                [b'%', b'b', open, close, rest @ ..] => {
                    (self.balanced(env, at, *open, *close)?, rest)
                }
                [b'%', b'b', ..] => return Err(Raise::message("unbalanced pattern")),
                [b'%', b'f', set @ ..] => self.frontier(env, at, set)?,
                [b'%', digit @ b'0'..=b'9', rest @ ..] => (self.again(env, at, *digit)?, rest),
                _ => match first_item(pattern)? {
                    (item, [b'?', rest @ ..]) => {
                        if self.takes(env, at, item)?
                            && let Some(end) = self.go(env, at + 1, rest, depth + 1)?
                        {
                            return Ok(Some(end));
                        }
                        (Some(at), rest)
                    }
                    (item, [sign @ (b'*' | b'+'), rest @ ..]) => {
                        let mut most = at;
                        while self.takes(env, most, item)? {
                            most += 1;
                        }
                        for next in (at + usize::from(*sign == b'+')..=most).rev() {
                            if let Some(end) = self.go(env, next, rest, depth + 1)? {
                                return Ok(Some(end));
                            }
                        }
                        return Ok(None);
                    }
                    (item, [b'-', rest @ ..]) => loop {
                        let end = self.go(env, at, rest, depth + 1)?;
                        if end.is_some() || !self.takes(env, at, item)? {
                            return Ok(end);
                        }
                        at += 1;
                    },
                    (item, rest) => (self.takes(env, at, item)?.then_some(at + 1), rest),
                },
            };
            let Some(end) = end else { return Ok(None) };
            (at, pattern) = (end, rest);
        }
    }

    fn open(
        &mut self,
        env: &mut Env<'_>,
        new: Capture,
        at: usize,
        rest: &[u8],
        depth: usize,
    ) -> End {
        let place = self.captures.get_mut(self.captured);
        *place.ok_or_else(|| Raise::message("too many captures"))? = new;
        self.captured += 1;
        let end = self.go(env, at, rest, depth + 1)?;
        self.captured -= usize::from(end.is_none());
        Ok(end)
    }

    fn close(&mut self, env: &mut Env<'_>, at: usize, rest: &[u8], depth: usize) -> End {
        let open = self.captures().iter().enumerate().rev().find_map(|(index, capture)| {
            if let Capture::Open(start) = *capture { Some((index, start)) } else { None }
        });
        let (index, start) = open.ok_or_else(|| Raise::message("invalid pattern capture"))?;
        self.captures[index] = Capture::Text(start, at);
        let end = self.go(env, at, rest, depth + 1)?;
        if end.is_none() {
            self.captures[index] = Capture::Open(start);
        }
        Ok(end)
    }

    fn balanced(&mut self, env: &mut Env<'_>, at: usize, open: u8, close: u8) -> End {
        let Some(inside) = self.subject[at..].strip_prefix(&[open]) else { return Ok(None) };
        let mut depth = 1;
        let len = inside.iter().position(|&byte| {
            depth += if byte == close { -1 } else { i64::from(byte == open) };
            depth == 0
        });
        self.spend(env, len.unwrap_or(inside.len()))?;
        Ok(len.map(|len| at + len + 2))
    }

    fn frontier<'p>(
        &mut self,
        env: &mut Env<'_>,
        at: usize,
        pattern: &'p [u8],
    ) -> Fallible<(Option<usize>, &'p [u8])> {
        if pattern.first() != Some(&b'[') {
            return Err(Raise::message("missing '[' after '%f' in pattern"));
        }
        let (set, rest) = first_item(pattern)?;
        self.spend(env, set.len())?;
        let is_in = |at: usize| fits(self.subject.get(at).copied().unwrap_or(0), set);
        Ok(((!is_in(at.wrapping_sub(1)) && is_in(at)).then_some(at), rest))
    }

    /// Matches the text of an earlier capture.
    fn again(&mut self, env: &mut Env<'_>, at: usize, digit: u8) -> End {
        match self.captures().get(usize::from(digit).wrapping_sub(b'1'.into())) {
            None | Some(Capture::Open(_)) => Err(Raise::message("invalid capture index")),
            Some(Capture::Position(_)) => Ok(None),
            Some(&Capture::Text(start, end)) => {
                self.spend(env, end - start)?;
                let text = &self.subject[start..end];
                Ok(self.subject[at..].starts_with(text).then_some(at + text.len()))
            }
        }
    }
}
