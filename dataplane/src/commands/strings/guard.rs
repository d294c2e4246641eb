//! Conditions on the string that a key holds: IFEQ, IFNE, IFDEQ and IFDNE.

use heatsink_engine::Value;

use crate::commands::{CommandError, Outcome};

const DIGEST_DIGITS: usize = 16;

/// What DIGEST gives: the value's XXH3 in hexadecimal.
pub fn digest(value: &[u8]) -> String {
    format!("{:0DIGEST_DIGITS$x}", xxhash_rust::xxh3::xxh3_64(value))
}

#[derive(Clone, Copy)]
pub struct Guard<'a> {
    operand: &'a [u8],
    by_digest: bool,
    wants_equal: bool,
}

impl<'a> Guard<'a> {
    pub fn equal(operand: &'a [u8]) -> Self {
        Self { operand, by_digest: false, wants_equal: true }
    }

    pub fn named(keyword: &str, operand: &'a [u8]) -> Option<Self> {
        let (by_digest, wants_equal) = match keyword {
            "ifeq" => (false, true),
            "ifne" => (false, false),
            "ifdeq" => (true, true),
            "ifdne" => (true, false),
            _ => return None,
        };
        Some(Self { operand, by_digest, wants_equal })
    }

    /// An absent value is equal to nothing.
    pub fn admits(self, value: Option<Value<'_>>) -> Outcome<bool> {
        let is_equal = match value {
            None => false,
            Some(value) if !self.by_digest => *value == *self.operand,
            Some(_) if self.operand.len() != DIGEST_DIGITS => {
                return Err(CommandError::other("must be exactly 16 hexadecimal characters"));
            }
            Some(value) => digest(&value).as_bytes().eq_ignore_ascii_case(self.operand),
        };
        Ok(is_equal == self.wants_equal)
    }
}
