//! The arguments that SCAN and the scans of collections have in common.

use super::parse::{self, Options};
use super::{CommandError, Outcome};
use crate::glob;

const DEFAULT_COUNT: usize = 10;

pub fn cursor(text: &[u8]) -> Outcome<u64> {
    let cursor = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    cursor.ok_or(CommandError::other("invalid cursor"))
}

/// In Redis the empty name matches a lone star, but no longer run of them.
pub fn matches(pattern: &[u8], name: &[u8]) -> bool {
    match name {
        [] => matches!(pattern, b"" | b"*"),
        name => glob::matches(pattern, name),
    }
}

/// The pattern and the count. Any other keyword goes to `other`, which returns whether it knows it.
pub fn options<'a>(
    mut options: Options<'a>,
    mut other: impl FnMut(&str, &mut Options<'a>) -> Outcome<bool>,
) -> Outcome<(&'a [u8], usize)> {
    let (mut pattern, mut count) = (&b"*"[..], DEFAULT_COUNT);
    while let Some(keyword) = options.keyword() {
        match keyword.as_str() {
            "match" => pattern = parse::pattern(options.value()?)?,
            "count" => match parse::int(options.value()?)? {
                ..=0 => return Err(CommandError::Syntax),
                number => count = number as usize,
            },
            word if other(word, &mut options)? => {}
            "novalues" => {
                return Err(CommandError::other("NOVALUES option can only be used in HSCAN"));
            }
            "noscores" => {
                return Err(CommandError::other("NOSCORES option can only be used in ZSCAN"));
            }
            _ => return Err(CommandError::Syntax),
        }
    }
    Ok((pattern, count))
}
