//! `cjson.decode`

use super::{Env, MAX_DEPTH, Options, expect_one_argument};
use crate::script::lua::{Fallible, Raise, Stack};

pub fn decode(stack: &mut Stack<'_>, env: &mut Env<'_>) -> Fallible {
    expect_one_argument(stack)?;
    let text = stack.text_arg(1)?;
    if text.len() >= 2 && text[..2].contains(&0) {
        return Err(Raise::message("JSON parser does not support UTF-16 or UTF-32"));
    }
    if text.len() > 4096 {
        env.tick()?;
    }
    let mut decoder =
        Decoder { text: &text, at: 0, start: 0, string: Vec::new(), options: env.json };
    let first = decoder.token();
    decoder.value(stack, first, 1)?;
    match decoder.token() {
        Token::End => Ok(()),
        other => Err(decoder.unexpected("the end", other)),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Token {
    Sign(u8),
    /// Its bytes are in [`Decoder::string`].
    String,
    Number(f64),
    Bool(bool),
    Null,
    End,
    Invalid(&'static str),
}

struct Decoder<'a> {
    text: &'a [u8],
    at: usize,
    /// Where the last token began, or went wrong.
    start: usize,
    string: Vec<u8>,
    options: Options,
}

fn has_prefix(text: &[u8], prefix: &str) -> bool {
    text.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
}

/// The number that `text` starts with, its length, and whether JSON allows its form.
fn leading_number(text: &[u8]) -> Option<(f64, usize, bool)> {
    let run = |from: usize, is: fn(&u8) -> bool| {
        from + text[from..].iter().take_while(|it| is(it)).count()
    };
    let sign = |at: usize| at + usize::from(matches!(text.get(at), Some(b'+' | b'-')));
    let parse = |end: usize| str::from_utf8(&text[..end]).ok()?.parse::<f64>().ok();
    let start = sign(0);
    if let Some(word) = ["infinity", "inf", "nan"].iter().find(|it| has_prefix(&text[start..], it))
    {
        return Some((parse(start + word.len())?, start + word.len(), false));
    }
    if has_prefix(&text[start..], "0x") && text.get(start + 2).is_some_and(u8::is_ascii_hexdigit) {
        let end = run(start + 2, u8::is_ascii_hexdigit);
        let digits =
            text[start + 2..end].iter().filter_map(|&digit| char::from(digit).to_digit(16));
        let number = digits.fold(0.0, |number, digit| number * 16.0 + f64::from(digit));
        return Some((if text[0] == b'-' { -number } else { number }, end, false));
    }
    let mut end = run(start, u8::is_ascii_digit);
    let is_plain = text[0] != b'+' && (end - start < 2 || text[start] != b'0');
    if text.get(end) == Some(&b'.') {
        end = run(end + 1, u8::is_ascii_digit);
    }
    if has_prefix(&text[end..], "e") && text.get(sign(end + 1)).is_some_and(u8::is_ascii_digit) {
        end = run(sign(end + 1), u8::is_ascii_digit);
    }
    Some((parse(end)?, end, is_plain))
}

/// The code unit of the `\uXXXX` that `text` starts with.
fn code_unit(text: &[u8]) -> Option<u16> {
    let digits = text.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |unit, &it| Some(unit << 4 | char::from(it).to_digit(16)? as u16))
}

impl Decoder<'_> {
    fn unexpected(&self, expected: &str, token: Token) -> Raise {
        let found = match token {
            Token::Sign(b'{') => "T_OBJ_BEGIN",
            Token::Sign(b'}') => "T_OBJ_END",
            Token::Sign(b'[') => "T_ARR_BEGIN",
            Token::Sign(b']') => "T_ARR_END",
            Token::Sign(b':') => "T_COLON",
            Token::Sign(_) => "T_COMMA",
            Token::String => "T_STRING",
            Token::Number(_) => "T_NUMBER",
            Token::Bool(_) => "T_BOOLEAN",
            Token::Null => "T_NULL",
            Token::End => "T_END",
            Token::Invalid(fault) => fault,
        };
        Raise::message(format!(
            "Expected {expected} but found {found} at character {}",
            self.start + 1
        ))
    }

    fn token(&mut self) -> Token {
        self.at += self.text[self.at..].iter().take_while(|it| b" \t\r\n".contains(it)).count();
        self.start = self.at;
        let rest = &self.text[self.at..];
        let (token, len) = match rest {
            [] | [0, ..] => (Token::End, 0),
            [sign @ (b'{' | b'}' | b'[' | b']' | b':' | b','), ..] => (Token::Sign(*sign), 1),
            [b'"', ..] => return self.string().map_or_else(Token::Invalid, |()| Token::String),
            _ if rest.starts_with(b"true") => (Token::Bool(true), 4),
            _ if rest.starts_with(b"false") => (Token::Bool(false), 5),
            _ if rest.starts_with(b"null") => (Token::Null, 4),
            [first, ..] => {
                let is_numeric = matches!(first, b'-' | b'0'..=b'9');
                let lenient = self.options.decode_invalid;
                match leading_number(rest) {
                    Some((number, len, plain)) if *first != b'.' && (plain || lenient) => {
                        (Token::Number(number), len)
                    }
                    _ if is_numeric || (*first == b'+' && lenient) => {
                        (Token::Invalid("invalid number"), 0)
                    }
                    _ => (Token::Invalid("invalid token"), 0),
                }
            }
        };
        self.at += len;
        token
    }

    fn string(&mut self) -> Result<(), &'static str> {
        let opening = self.at;
        self.string.clear();
        self.at += 1;
        loop {
            let rest = &self.text[self.at..];
            let (plain, rest) =
                rest.split_at(memchr::memchr3(b'"', b'\\', 0, rest).unwrap_or(rest.len()));
            self.string.extend_from_slice(plain);
            self.at += plain.len();
            self.start = self.at;
            self.at += match rest {
                [b'"', ..] => {
                    (self.start, self.at) = (opening, self.at + 1);
                    return Ok(());
                }
                [b'\\', b'u', ..] => {
                    let units =
                        [Some(rest), rest.get(6..)].into_iter().map_while(|it| code_unit(it?));
                    let character = char::decode_utf16(units).next().and_then(Result::ok);
                    let character = character.ok_or("invalid unicode escape code")?;
                    self.string.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                    6 * character.len_utf16()
                }
                [b'\\', after @ ..] => {
                    let known = b"\"\\/btnfr".iter().position(|it| Some(it) == after.first());
                    self.string.push(b"\"\\/\x08\t\n\x0c\r"[known.ok_or("invalid escape code")?]);
                    2
                }
                _ => return Err("unexpected end of string"),
            };
        }
    }

    fn value(&mut self, stack: &mut Stack<'_>, token: Token, depth: usize) -> Fallible {
        match token {
            Token::String => stack.push_text(&self.string),
            Token::Number(number) => stack.push_number(number),
            Token::Bool(value) => stack.push_bool(value),
            Token::Null => stack.push_null(),
            Token::Sign(b'[') => self.table(stack, b']', depth)?,
            Token::Sign(b'{') => self.table(stack, b'}', depth)?,
            _ => return Err(self.unexpected("value", token)),
        }
        stack.check_memory(0)
    }

    fn table(&mut self, stack: &mut Stack<'_>, closing: u8, depth: usize) -> Fallible {
        if depth > MAX_DEPTH.min(self.options.decode_depth as usize) {
            let at = self.at;
            let text = format!("Found too many nested data structures ({depth}) at character {at}");
            return Err(Raise::message(text));
        }
        stack.reserve(3)?;
        stack.push_table(0, 0);
        let (table, mut token, mut items) = (stack.top(), self.token(), 0);
        if token == Token::Sign(closing) {
            return Ok(());
        }
        loop {
            let expected = if closing == b']' {
                self.value(stack, token, depth + 1)?;
                items += 1;
                stack.set_item(table, items);
                "comma or array end"
            } else {
                self.key(stack, token)?;
                let token = self.token();
                self.value(stack, token, depth + 1)?;
                stack.set(table)?;
                "comma or object end"
            };
            token = match self.token() {
                Token::Sign(b',') => self.token(),
                Token::Sign(sign) if sign == closing => return Ok(()),
                other => return Err(self.unexpected(expected, other)),
            };
        }
    }

    fn key(&mut self, stack: &mut Stack<'_>, token: Token) -> Fallible {
        if token != Token::String {
            return Err(self.unexpected("object key string", token));
        }
        stack.push_text(&self.string);
        match self.token() {
            Token::Sign(b':') => Ok(()),
            other => Err(self.unexpected("colon", other)),
        }
    }
}
