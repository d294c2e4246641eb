//! Redis's settings that mean nothing here. Tools and test suites set them, so `CONFIG` keeps them.

use super::format::{Format, Invalid, Size, integer};

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Bytes,
    /// A whole number, which may be negative.
    Number,
    YesOrNo,
    /// Pairs of seconds and changes.
    Schedule,
}

/// Each has its name, its kind and Valkey's default, but for `save`.
pub(super) const INERT: &[(&str, Kind, &str)] = &[
    ("save", Kind::Schedule, ""),
    ("rdbcompression", Kind::YesOrNo, "yes"),
    ("rdbchecksum", Kind::YesOrNo, "yes"),
    ("stop-writes-on-bgsave-error", Kind::YesOrNo, "yes"),
    ("auto-aof-rewrite-percentage", Kind::Number, "100"),
    ("auto-aof-rewrite-min-size", Kind::Bytes, "67108864"),
    ("hash-max-listpack-entries", Kind::Number, "512"),
    ("hash-max-listpack-value", Kind::Bytes, "64"),
    ("list-max-listpack-size", Kind::Number, "-2"),
    ("list-compress-depth", Kind::Number, "0"),
    ("set-max-intset-entries", Kind::Number, "512"),
    ("set-max-listpack-entries", Kind::Number, "128"),
    ("set-max-listpack-value", Kind::Bytes, "64"),
    ("zset-max-listpack-entries", Kind::Number, "128"),
    ("zset-max-listpack-value", Kind::Bytes, "64"),
    ("hash-max-ziplist-entries", Kind::Number, "512"),
    ("hash-max-ziplist-value", Kind::Bytes, "64"),
    ("list-max-ziplist-size", Kind::Number, "-2"),
    ("zset-max-ziplist-entries", Kind::Number, "128"),
    ("zset-max-ziplist-value", Kind::Bytes, "64"),
    ("hll-sparse-max-bytes", Kind::Bytes, "3000"),
    ("stream-node-max-bytes", Kind::Bytes, "4096"),
    ("stream-node-max-entries", Kind::Number, "100"),
    ("lazyfree-lazy-eviction", Kind::YesOrNo, "yes"),
    ("lazyfree-lazy-expire", Kind::YesOrNo, "yes"),
    ("lazyfree-lazy-server-del", Kind::YesOrNo, "yes"),
    ("lazyfree-lazy-user-del", Kind::YesOrNo, "yes"),
    ("lazyfree-lazy-user-flush", Kind::YesOrNo, "yes"),
    ("activedefrag", Kind::YesOrNo, "no"),
    ("activerehashing", Kind::YesOrNo, "yes"),
    ("active-expire-effort", Kind::Number, "1"),
    ("hz", Kind::Number, "10"),
    ("latency-monitor-threshold", Kind::Number, "0"),
    ("lfu-decay-time", Kind::Number, "1"),
    ("lfu-log-factor", Kind::Number, "10"),
    ("maxmemory-samples", Kind::Number, "5"),
];

impl Kind {
    /// A value as `CONFIG GET` will give it.
    pub fn normalise(self, text: &[u8]) -> Result<String, Invalid> {
        let typed = String::from_utf8_lossy(text).to_ascii_lowercase();
        match self {
            Self::Bytes => Size(0, i64::MAX as u64).parse(text).map(|it| it.to_string()),
            Self::Number => integer(text).map(|it| it.to_string()),
            Self::YesOrNo if typed == "yes" || typed == "no" => Ok(typed),
            Self::YesOrNo => Err(Invalid::YesOrNo),
            Self::Schedule => {
                let mut words = typed.split_whitespace();
                let paired = text.len() <= 1024 && words.clone().count().is_multiple_of(2);
                let valid = paired && words.all(|word| word.parse::<u64>().is_ok());
                if valid { Ok(typed) } else { Err(Invalid::Schedule) }
            }
        }
    }
}

#[test]
fn the_manual_names_every_one() {
    let page = include_str!("../../../docs/commands.md");
    for (name, kind, default) in INERT {
        assert!(page.contains(&format!("`{name}`")), "{name} is not in docs/commands.md");
        assert_eq!(kind.normalise(default.as_bytes()).as_deref(), Ok(*default));
    }
}
