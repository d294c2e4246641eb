//! Reading arguments as Redis reads them.

use std::borrow::Cow;
use std::ops::Range;

use heatsink_engine::{DATABASES, Db, parse_integer};

use super::error::excerpt;
use super::{CommandError, Outcome};
use crate::protocol::Args;

const MAX_PATTERN_BYTES: usize = 4 << 10;

/// A 64-bit integer in its one canonical spelling: no plus sign, space or leading zero.
#[inline]
pub fn int(text: &[u8]) -> Outcome<i64> {
    parse_integer(text).ok_or(CommandError::NotAnInteger)
}

/// An integer of at least `least`. Anything else gets `message`.
pub fn at_least(least: i64, text: &[u8], message: &'static str) -> Outcome<usize> {
    let number = parse_integer(text).filter(|&number| number >= least);
    number.map(|number| number as usize).ok_or(CommandError::other(message))
}

/// An integer where Redis takes only 32 bits.
pub fn int32(text: &[u8]) -> Outcome<i32> {
    int(text)?.try_into().map_err(|_| {
        CommandError::other("value is out of range, value must between -2147483648 and 2147483647")
    })
}

/// The number of a database that users may select.
pub fn db(number: i32) -> Outcome<Db> {
    let db = Db::try_from(number).ok().filter(|&db| db < DATABASES);
    db.ok_or(CommandError::other("DB index is out of range"))
}

/// A glob pattern. Matching can take its length times the text's, so it has to be short.
pub fn pattern(text: &[u8]) -> Outcome<&[u8]> {
    if text.len() > MAX_PATTERN_BYTES {
        return Err(CommandError::other("pattern is past the limit of 4 KB"));
    }
    Ok(text)
}

/// Reads `numkeys key [key ...] end [COUNT count]`, from argument `at` on. Returns where the keys
/// are, what `end` makes of its word, and the count.
pub fn multi_pop<T>(
    args: Args<'_>,
    at: usize,
    end: fn(&[u8]) -> Outcome<T>,
) -> Outcome<(Range<usize>, T, usize)> {
    let after = at + 1 + at_least(1, &args[at], "numkeys should be greater than 0")?;
    let mut options = Options::new(args, after);
    let (end, mut count) = (end(options.value()?)?, None);
    while let Some(keyword) = options.keyword() {
        if keyword.as_str() != "count" || count.is_some() {
            return Err(CommandError::Syntax);
        }
        count = Some(at_least(1, options.value()?, "count should be greater than 0")?);
    }
    Ok((at + 1..after, end, count.unwrap_or(1)))
}

/// An argument in lower case, to be matched against a command's keywords.
pub struct Keyword {
    bytes: [u8; Self::LONGEST],
    len: usize,
}

impl Keyword {
    const LONGEST: usize = 24;

    /// What is too long or not text becomes the empty word, which no command knows.
    pub fn new(text: &[u8]) -> Self {
        let len = if text.len() <= Self::LONGEST && text.is_ascii() { text.len() } else { 0 };
        let mut bytes = [0; Self::LONGEST];
        bytes[..len].copy_from_slice(&text[..len]);
        bytes.make_ascii_lowercase();
        Self { bytes, len }
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.len]).expect("a keyword is ASCII")
    }
}

/// A command's trailing arguments: keywords, some of them followed by a value.
pub struct Options<'a> {
    args: Args<'a>,
    next: usize,
}

impl<'a> Options<'a> {
    pub fn new(args: Args<'a>, first: usize) -> Self {
        Self { args, next: first }
    }

    /// The next keyword, unless the arguments have ended.
    pub fn keyword(&mut self) -> Option<Keyword> {
        self.value().ok().map(Keyword::new)
    }

    /// The next argument, which has to be there.
    pub fn value(&mut self) -> Outcome<&'a [u8]> {
        let value = self.args.get(self.next).ok_or(CommandError::Syntax)?;
        self.next += 1;
        Ok(value)
    }

    /// The next argument, but only if it is an integer.
    pub fn int_if_any(&mut self) -> Option<i64> {
        let number = int(self.args.get(self.next)?).ok()?;
        self.next += 1;
        Some(number)
    }

    pub fn remaining(&self) -> usize {
        self.args.len().saturating_sub(self.next)
    }

    /// The argument that was read last, as typed, for use in a message.
    pub fn last(&self) -> Cow<'a, str> {
        excerpt(self.args.at(self.next - 1))
    }
}
