//! Makes commands from templates.
//!
//! In a template, `{a|b c|}` is one of its choices, `$name` is a random word of that kind, and `;`
//! separates commands that follow each other on one connection. A command that starts with `!` goes
//! as it is. The others are sometimes misspelt, cut short or given a stray word.

use fastrand::Rng;

pub type Words = Vec<Vec<u8>>;

/// The year 2200. Absolute deadlines start here, and no relative one gets this far.
pub const FAR_FUTURE_SECS: i64 = 7_258_118_400;
/// Any two relative deadlines differ by this much, so the time that a run takes decides nothing.
pub const DEADLINE_GAP_SECS: i64 = 10_000;
const DEADLINE_SLOTS: i64 = 100_003;

const KEYS: &[&[u8]] =
    &[b"a", b"b", b"c", b"key:1", b"key:2", b"{a}x", b"{a}y", b"", b"\xff\0\r\n"];
const TEXTS: &[&[u8]] = &[b"", b"x", b"hello", b"\0\xff\r\n", b"1.5", b" 1", b"nx"];
const EDGE_INTEGERS: &str = "9223372036854775807 9223372036854775806 -9223372036854775808 \
    -9223372036854775807 9223372036854775808 4611686018427387904 2147483648 -2147483649";
const NOT_INTEGERS: &str = "x  1.0 +1 01 -0 1e3 0x1 - 99999999999999999999";
const ODD_FLOATS: &str = "inf -inf +Infinity nan -0 0.0 .5 5. . e5 1e 1e+ 1E+2 0x10 0x1.8p1 0X.8 \
    0x 0x1p 1_0 1,5 --1 1e4932 -1e4932 1.2e4932 1e-4940 1e-4951 1e-5000 0e99999999999999999999 \
    1e99999999999999999999 0x1p16383 0x1p16384 0x1p-16445 0x1p-16447 0.000000000000000005 \
    -0.000000000000000001 0x1p-18 0x3p-18 18446744073709551615 18446744073709551617 infinit ";
const ODD_IDS: &str = "0 0-0 0-1 0-* - + 1- -1 1-x x 1-1-1 01-01 +1 1--1 ( (- (+ 1-18446744073709551615 \
    18446744073709551616 1-18446744073709551616 ";
const PATTERNS: &str = "* ** ? key:* *:[12] [a-c] [^a] *a* {a}? \\a [ [c-a] ??* ";
const STRAYS: &str = "nx xx get ex keepttl persist replace bogus ";

pub struct Generator {
    pub rng: Rng,
    deadlines: i64,
    /// The time in the latest new id of a stream entry.
    entry_ms: u64,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), deadlines: 0, entry_ms: 1 }
    }

    pub fn commands(&mut self, template: &str) -> Vec<Words> {
        let mut text = template.to_owned();
        while let Some(close) = text.find('}') {
            let open = text[..close].rfind('{').unwrap();
            let choices: Vec<_> = text[open + 1..close].split('|').collect();
            let choice = self.rng.choice(choices).unwrap().to_owned();
            text.replace_range(open..=close, &choice);
        }
        text.split(';').map(|line| self.command(line.trim())).collect()
    }

    fn command(&mut self, line: &str) -> Words {
        let literal = line.strip_prefix('!');
        let mut words: Words =
            literal.unwrap_or(line).split_whitespace().map(|word| self.word(word)).collect();
        match self.rng.u8(..40) {
            _ if literal.is_some() => {}
            0 if words.len() > 1 => words.truncate(self.rng.usize(1..words.len())),
            1 => words.push(self.one_of(STRAYS).into()),
            2..6 => words.iter_mut().for_each(|word| word.make_ascii_lowercase()),
            _ => {}
        }
        words
    }

    fn one_of(&mut self, words: &'static str) -> String {
        self.rng.choice(words.split(' ').collect::<Vec<_>>()).unwrap().to_owned()
    }

    fn word(&mut self, word: &str) -> Vec<u8> {
        let Some(kind) = word.strip_prefix('$') else { return word.into() };
        match (kind, self.rng.u8(..20)) {
            ("key", _) => self.rng.choice(KEYS).unwrap().to_vec(),
            // Around the size at which a value stops living inside its row.
            ("value", 0) => vec![self.rng.u8(b'y'..=b'z'); self.rng.usize(8_180..8_200)],
            ("value", 1..8) => self.rng.choice(TEXTS).unwrap().to_vec(),
            ("value", 8..12) => self.word("$letters"),
            ("value", _) => self.word("$int"),
            ("letters", _) => (0..self.rng.u8(..24)).map(|_| self.rng.u8(b'a'..b'e')).collect(),
            (_, roll) => self.text(kind, roll).into(),
        }
    }

    fn text(&mut self, kind: &str, roll: u8) -> String {
        match (kind, roll) {
            ("empty", _) => String::new(),
            ("", _) => "$".to_owned(),
            ("stream", _) => self.one_of("a a a a e e c"),
            ("group", _) => self.one_of("g g g h"),
            ("consumer", _) => self.one_of("x x y zz "),
            ("newid", _) => {
                self.entry_ms += u64::from(roll < 8);
                self.entry_ms.to_string() + &self.one_of("-* -* -* -* -* -* -0 -3")
            }
            ("id", 0) => self.one_of(ODD_IDS),
            ("id", _) => {
                let age = self.rng.u64(..if roll < 14 { 4 } else { 60 });
                format!("{}{}", self.entry_ms.saturating_sub(age), self.one_of("-0 -0 -1 -2 "))
            }
            ("openid", 0) => self.one_of("(0-0 (18446744073709551615-18446744073709551615"),
            ("openid", _) => format!("({}", self.text("id", roll - 1)),
            ("spaced", _) => "two words".to_owned(),
            ("pattern", _) => self.one_of(PATTERNS),
            ("float", 0..5) => self.one_of(ODD_FLOATS),
            // Around the longest text that is read as a number.
            ("float", 5) if self.rng.u8(..8) == 0 => {
                let digits = self.rng.u64(..).to_string().repeat(300);
                let digits = &digits[..self.rng.usize(5_108..5_118).min(digits.len())];
                let form = self.one_of("0.# #e-5100 0x#p-20440 0x#p-36000 # 0x.#");
                form.replace('#', digits)
            }
            ("float", 5..9) => format!("{}e{}", self.rng.i64(..), self.rng.i32(-40..5)),
            ("float", _) => format!("{}.{}", self.rng.i32(-99..99), self.rng.u32(..1000)),
            (_, 0) => self.one_of(NOT_INTEGERS),
            ("int" | "index", 1..4) => self.one_of(EDGE_INTEGERS),
            ("int", _) => self.rng.i32(-5..10).to_string(),
            ("index", _) => self.rng.i32(-30..30).to_string(),
            ("offset", 1) => self.one_of("-1 536870912 4611686018427387904 8190"),
            ("offset", _) => self.rng.u8(..40).to_string(),
            ("db", 1) => self.one_of("-1 16 15 2147483648"),
            ("db", _) => self.one_of("0 0 1 2"),
            ("secs" | "millis" | "unixsecs" | "unixmillis", 1..3) => {
                self.one_of("0 -1 -9223372036854775808")
            }
            ("secs" | "millis" | "unixsecs", 3) => self.one_of("9223372036854775807"),
            ("unixmillis", 3) => self.one_of("9223372036854775000"),
            ("unixsecs" | "unixmillis", 4..6) => self.one_of("1 1000000000"),
            ("secs", _) => self.unused_span_secs().to_string(),
            ("millis", _) => (self.unused_span_secs() * 1000).to_string(),
            ("unixsecs", _) => (FAR_FUTURE_SECS + self.rng.i64(0..3)).to_string(),
            ("unixmillis", _) => (FAR_FUTURE_SECS * 1000
                + self.one_of("0 499 500 1000").parse::<i64>().unwrap())
            .to_string(),
            _ => panic!("no template word is called ${kind}"),
        }
    }

    fn unused_span_secs(&mut self) -> i64 {
        self.deadlines += 1;
        (1 + self.deadlines * 38_197 % DEADLINE_SLOTS) * DEADLINE_GAP_SECS
    }
}
