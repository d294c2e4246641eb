//! The flags of a script or function, and the `#!` line that a source may begin with.

use crate::commands::{CommandError, Outcome, excerpt};

/// In the order of their bits. `allow-stale` and `allow-cross-slot-keys` change nothing.
const NAMES: [&str; 5] =
    ["no-writes", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys"];

/// `None` for a script without a `#!` line, which has promised nothing.
#[derive(Clone, Copy, Default)]
pub struct Flags(Option<u8>);

impl Flags {
    /// Reads names with commas between them. The error is one that it does not know.
    pub fn parse(list: &[u8]) -> Result<Self, &[u8]> {
        let mut names = list.split(|&byte| byte == b',').filter(|name| !name.is_empty());
        let bits = names.try_fold(0, |bits, name| {
            NAMES.iter().position(|it| it.as_bytes() == name).map(|at| bits | 1 << at).ok_or(name)
        });
        bits.map(|bits| Self(Some(bits)))
    }

    pub fn of_script(body: &[u8]) -> Outcome<Self> {
        if !body.starts_with(b"#!") {
            return Ok(Self(None));
        }
        let (engine, options) =
            shebang(body).ok_or(CommandError::other("Invalid script shebang"))?;
        let refuse = |text: String| CommandError::other(text);
        let mut lists = Vec::new();
        for option in options {
            let unknown = || refuse(format!("Unknown lua shebang option: {}", excerpt(option)));
            lists.push(option.strip_prefix(b"flags=").ok_or_else(unknown)?);
        }
        let flags = Self::parse(&lists.join(&b',')).map_err(|name| {
            refuse(format!("Unexpected flag in script shebang: {}", excerpt(name)))
        })?;
        if !engine.eq_ignore_ascii_case(b"lua") {
            return Err(refuse(format!("Could not find scripting engine '{}'", excerpt(engine))));
        }
        Ok(flags)
    }

    fn has(self, bit: usize) -> bool {
        self.0.is_some_and(|bits| bits & 1 << bit != 0)
    }

    pub fn no_writes(self) -> bool {
        self.has(0)
    }

    pub fn allow_oom(self) -> bool {
        self.has(1)
    }

    pub fn no_cluster(self) -> bool {
        self.has(3)
    }

    /// Whether it has flags, and they leave it free to write.
    pub fn announces_writes(self) -> bool {
        self.0.is_some() && !self.no_writes()
    }

    /// Each flag's name, and whether it is set.
    pub fn listed(self) -> [(&'static str, bool); NAMES.len()] {
        std::array::from_fn(|bit| (NAMES[bit], self.has(bit)))
    }
}

/// The engine and the options in a whole `#!` line.
pub fn shebang(source: &[u8]) -> Option<(&[u8], impl Iterator<Item = &[u8]>)> {
    let line = source[..memchr::memchr(b'\n', source)?].strip_prefix(b"#!")?;
    let mut words = line.split(u8::is_ascii_whitespace);
    Some((words.next()?, words.filter(|word| !word.is_empty())))
}

/// The source without the text of its `#!` line, so that lines keep their numbers.
pub fn code(source: &[u8]) -> &[u8] {
    let skipped = source.starts_with(b"#!").then(|| memchr::memchr(b'\n', source)).flatten();
    &source[skipped.unwrap_or(0)..]
}
