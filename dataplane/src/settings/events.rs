//! The letters of `notify-keyspace-events`.

use super::format::{Format, Invalid};

/// One letter of `notify-keyspace-events`, as a bit of its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Not a class of events: they are sent on the channel of their key.
    Keyspace = 1,
    /// Not a class of events: they are sent on the channel of their name.
    Keyevent = 1 << 1,
    /// Commands that work on any type.
    Generic = 1 << 2,
    /// String commands.
    String = 1 << 3,
    /// List commands.
    List = 1 << 4,
    /// Set commands.
    Set = 1 << 5,
    /// Hash commands, and fields that expire.
    Hash = 1 << 6,
    /// Sorted-set commands.
    SortedSet = 1 << 7,
    /// Stream commands.
    Stream = 1 << 8,
    /// Keys that expire.
    Expired = 1 << 9,
    /// Keys that are evicted.
    Evicted = 1 << 10,
    /// Events of Redis's modules, of which there are none here.
    Module = 1 << 11,
    /// Reads of absent keys.
    KeyMiss = 1 << 12,
    /// Keys that are created.
    New = 1 << 13,
}

impl Class {
    /// Whether a value of the setting has this letter.
    #[inline]
    pub fn is_in(self, classes: u32) -> bool {
        classes & self as u32 != 0
    }
}

/// What `A` stands for: from `Generic` to `Module`.
const ALL: u32 = Class::KeyMiss as u32 - Class::Generic as u32;

/// In the order in which `CONFIG GET` gives them.
const LETTERS: [(u8, u32); 15] = [
    (b'A', ALL),
    (b'g', Class::Generic as u32),
    (b'$', Class::String as u32),
    (b'l', Class::List as u32),
    (b's', Class::Set as u32),
    (b'h', Class::Hash as u32),
    (b'z', Class::SortedSet as u32),
    (b'x', Class::Expired as u32),
    (b'e', Class::Evicted as u32),
    (b't', Class::Stream as u32),
    (b'd', Class::Module as u32),
    (b'n', Class::New as u32),
    (b'K', Class::Keyspace as u32),
    (b'E', Class::Keyevent as u32),
    (b'm', Class::KeyMiss as u32),
];

pub(super) struct Letters;

impl Format<u32> for Letters {
    const PLACEHOLDER: &'static str = "LETTERS";

    fn parse(&self, text: &[u8]) -> Result<u32, Invalid> {
        text.iter().try_fold(0, |classes, typed| {
            let found = LETTERS.iter().find(|(letter, _)| letter == typed);
            Ok(classes | found.ok_or(Invalid::EventClass)?.1)
        })
    }

    fn show(&self, classes: &u32) -> String {
        let (mut left, mut text) = (*classes, String::new());
        for (letter, bits) in LETTERS {
            if left & bits == bits {
                left -= bits;
                text.push(letter.into());
            }
        }
        text
    }

    fn accepts(&self) -> String {
        "any of the letters KEAg$lshztxedmn".to_owned()
    }
}
