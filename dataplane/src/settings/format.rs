//! How each type of setting is read from text and written back.

use std::ffi::OsStr;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub(super) const KB: u64 = 1 << 10;
pub(super) const MB: u64 = 1 << 20;
pub(super) const GB: u64 = 1 << 30;

/// Redis's units, largest first.
const UNITS: [(&str, u64); 8] = [
    ("gb", GB),
    ("g", 1_000_000_000),
    ("mb", MB),
    ("m", 1_000_000),
    ("kb", KB),
    ("k", 1000),
    ("", 1),
    ("b", 1),
];

/// Why a text is no value for a setting. It displays as in Valkey's `CONFIG SET`.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    /// Not a plain decimal integer.
    #[error("argument couldn't be parsed into an integer")]
    Integer,
    /// Not a count of bytes with an optional unit.
    #[error("argument must be a memory value")]
    Size,
    /// Outside the given bounds.
    #[error("argument must be between {0} and {1} inclusive")]
    Range(u64, u64),
    /// None of the given words.
    #[error("argument(s) must be one of the following: {0}")]
    Choice(String),
    /// Not an IP address.
    #[error("argument must be an IP address")]
    Address,
    /// Below -1.
    #[error("argument must be between -1 and {} inclusive", i64::MAX)]
    Threshold,
    /// Neither `yes` nor `no`.
    #[error("argument must be 'yes' or 'no'")]
    YesOrNo,
    /// Not pairs of numbers.
    #[error("Invalid save parameters")]
    Schedule,
    /// A letter that stands for no class of keyspace events.
    #[error("Invalid event class character. Use 'Ag$lshzxeKEtmdn'.")]
    EventClass,
    /// Not of the form that the setting describes.
    #[error("argument is not of the form that the setting takes")]
    Form,
    /// Not a list of quotas.
    #[error("argument must name databases from 0 to 15, each once, as in 1=64mb,2=1gb")]
    Quotas,
    /// An empty path.
    #[error("argument must be a path")]
    Folder,
    /// Empty, or with a space.
    #[error("argument must be a user's name")]
    UserName,
    /// Not a DNS name.
    #[error("argument must be a DNS name")]
    HostName,
    /// Too long for a password.
    #[error("argument must be at most 2 KB")]
    Password,
}

pub(super) trait Format<T> {
    /// Stands for the value in `--help`.
    const PLACEHOLDER: &'static str;

    fn parse(&self, text: &[u8]) -> Result<T, Invalid>;

    /// As `CONFIG GET` gives it.
    fn show(&self, value: &T) -> String;

    /// As a person would write it.
    fn spell(&self, value: &T) -> String {
        self.show(value)
    }

    /// Completes the phrase "it takes".
    fn accepts(&self) -> String;
}

/// Redis takes only the shortest spelling: no plus sign and no leading zero.
pub(super) fn integer(text: &[u8]) -> Result<i64, Invalid> {
    heatsink_engine::parse_integer(text).ok_or(Invalid::Integer)
}

/// A whole number, or -1 for never.
pub(super) struct Threshold;

impl Format<i64> for Threshold {
    const PLACEHOLDER: &'static str = "N";

    fn parse(&self, text: &[u8]) -> Result<i64, Invalid> {
        Some(integer(text)?).filter(|&number| number >= -1).ok_or(Invalid::Threshold)
    }

    fn show(&self, value: &i64) -> String {
        value.to_string()
    }

    fn accepts(&self) -> String {
        "an integer of -1 or more".to_owned()
    }
}

/// A whole number between two bounds, inclusive.
pub(super) struct Integer(pub u64, pub u64);

impl<T: TryFrom<i64> + ToString> Format<T> for Integer {
    const PLACEHOLDER: &'static str = "N";

    fn parse(&self, text: &[u8]) -> Result<T, Invalid> {
        let number = integer(text)?;
        let within = u64::try_from(number).is_ok_and(|number| (self.0..=self.1).contains(&number));
        T::try_from(number).ok().filter(|_| within).ok_or(Invalid::Range(self.0, self.1))
    }

    fn show(&self, value: &T) -> String {
        value.to_string()
    }

    fn accepts(&self) -> String {
        format!("an integer from {} to {}", self.0, self.1)
    }
}

/// A count of bytes between two bounds, inclusive.
pub(super) struct Size(pub u64, pub u64);

impl Format<u64> for Size {
    const PLACEHOLDER: &'static str = "SIZE";

    fn parse(&self, text: &[u8]) -> Result<u64, Invalid> {
        let (digits, unit) = text.split_at(text.iter().take_while(|b| b.is_ascii_digit()).count());
        let bytes = UNITS
            .iter()
            .find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(unit))
            .and_then(|(_, factor)| parse_text::<u64>(digits)?.checked_mul(*factor))
            .ok_or(Invalid::Size)?;
        if (self.0..=self.1).contains(&bytes) {
            Ok(bytes)
        } else {
            Err(Invalid::Range(self.0, self.1))
        }
    }

    fn show(&self, bytes: &u64) -> String {
        bytes.to_string()
    }

    fn spell(&self, bytes: &u64) -> String {
        UNITS
            .iter()
            .find(|(_, factor)| bytes >= factor && bytes.is_multiple_of(*factor))
            .map_or_else(|| self.show(bytes), |(unit, factor)| format!("{}{unit}", bytes / factor))
    }

    fn accepts(&self) -> String {
        match self {
            Self(0, u64::MAX) => "a size such as 512mb or 2gb".to_owned(),
            Self(min, max) => format!("a size from {} to {}", self.spell(min), self.spell(max)),
        }
    }
}

/// One of a few words, in any case.
pub(super) struct Choice<T: 'static>(pub &'static [(&'static str, T)]);

impl<T> Choice<T> {
    fn words(&self, separator: &str) -> String {
        self.0.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(separator)
    }
}

impl<T: Copy + PartialEq> Format<T> for Choice<T> {
    const PLACEHOLDER: &'static str = "NAME";

    fn parse(&self, text: &[u8]) -> Result<T, Invalid> {
        self.0
            .iter()
            .find(|(word, _)| word.as_bytes().eq_ignore_ascii_case(text))
            .map(|(_, value)| *value)
            .ok_or_else(|| Invalid::Choice(self.words(", ")))
    }

    fn show(&self, value: &T) -> String {
        let choice = self.0.iter().find(|(_, choice)| choice == value);
        choice.expect("every value has a word").0.to_owned()
    }

    fn accepts(&self) -> String {
        self.words(" or ")
    }
}

pub(super) struct Address;

impl Format<IpAddr> for Address {
    const PLACEHOLDER: &'static str = "ADDRESS";

    fn parse(&self, text: &[u8]) -> Result<IpAddr, Invalid> {
        parse_text(text).ok_or(Invalid::Address)
    }

    fn show(&self, address: &IpAddr) -> String {
        address.to_string()
    }

    fn accepts(&self) -> String {
        "an IP address such as 127.0.0.1 or ::1".to_owned()
    }
}

pub(super) struct Folder;

impl Format<PathBuf> for Folder {
    const PLACEHOLDER: &'static str = "FOLDER";

    fn parse(&self, text: &[u8]) -> Result<PathBuf, Invalid> {
        if text.is_empty() { Err(Invalid::Folder) } else { Ok(OsStr::from_bytes(text).into()) }
    }

    fn show(&self, path: &PathBuf) -> String {
        path.display().to_string()
    }

    fn accepts(&self) -> String {
        "a path".to_owned()
    }
}

/// A file's path. An empty one is none.
pub(super) struct FilePath;

impl Format<Option<PathBuf>> for FilePath {
    const PLACEHOLDER: &'static str = "FILE";

    fn parse(&self, text: &[u8]) -> Result<Option<PathBuf>, Invalid> {
        Ok(Folder.parse(text).ok())
    }

    fn show(&self, path: &Option<PathBuf>) -> String {
        path.as_ref().map(|path| Folder.show(path)).unwrap_or_default()
    }

    fn accepts(&self) -> String {
        Folder.accepts()
    }
}

fn parse_text<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_in_redis() {
        let any = Size(0, u64::MAX);
        for (text, bytes) in [
            ("0", 0),
            ("007", 7),
            ("5b", 5),
            ("1k", 1000),
            ("1Kb", 1024),
            ("3m", 3_000_000),
            ("64mb", 67_108_864),
            ("2g", 2_000_000_000),
            ("2GB", 2_147_483_648),
        ] {
            assert_eq!(any.parse(text.as_bytes()), Ok(bytes), "{text}");
            assert_eq!(any.parse(any.spell(&bytes).as_bytes()), Ok(bytes), "{text}");
        }
        for text in ["", "mb", "-1", "+1", "1.5gb", "1tb", "1 mb", "17179869184gb"] {
            assert_eq!(any.parse(text.as_bytes()), Err(Invalid::Size), "{text}");
        }
        assert_eq!(Size(KB, MB).parse(b"1k"), Err(Invalid::Range(KB, MB)));
    }

    #[test]
    fn integers_read_as_in_redis() {
        let parse = |text: &str| Format::<u16>::parse(&Integer(1, 500), text.as_bytes());
        assert_eq!((parse("1"), parse("500")), (Ok(1), Ok(500)));
        for text in ["0", "-1", "501", "70000"] {
            assert_eq!(parse(text), Err(Invalid::Range(1, 500)), "{text}");
        }
        for text in ["", "+1", "01", " 1", "1k", "1.0", "99999999999999999999"] {
            assert_eq!(parse(text), Err(Invalid::Integer), "{text}");
        }
    }
}
