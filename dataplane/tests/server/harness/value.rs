//! RESP2 and RESP3 replies, read strictly and apart from the server's own codec.

use std::fmt;
use std::io::{self, BufRead, ErrorKind};

/// One reply. Kinds that differ on the wire differ here.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    /// `+`
    Simple(String),
    /// `-`
    Error(String),
    /// `:`
    Integer(i64),
    /// `$`
    Bulk(Vec<u8>),
    /// `*`
    Array(Vec<Value>),
    /// RESP2's `$-1`
    NullBulk,
    /// RESP2's `*-1`
    NullArray,
    /// RESP3's `_`
    Null,
    /// `#`
    Boolean(bool),
    /// `,`, as it was spelt
    Double(String),
    /// `=`, with its format prefix, such as `txt:`
    Verbatim(Vec<u8>),
    /// `%`, in wire order
    Map(Vec<(Value, Value)>),
    /// `~`, in wire order
    Set(Vec<Value>),
    /// `>`
    Push(Vec<Value>),
}

impl Value {
    /// `+OK`
    pub fn ok() -> Self {
        Self::simple("OK")
    }

    /// A simple string.
    pub fn simple(text: &str) -> Self {
        Self::Simple(text.to_owned())
    }

    /// A bulk string.
    pub fn bulk(bytes: impl AsRef<[u8]>) -> Self {
        Self::Bulk(bytes.as_ref().to_vec())
    }

    /// Whether it is any of the three nulls.
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null | Self::NullBulk | Self::NullArray)
    }

    /// The content of a string of any kind.
    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Simple(text) => text.as_bytes(),
            Self::Bulk(bytes) => bytes,
            Self::Verbatim(bytes) => &bytes["txt:".len()..],
            _ => panic!("expected a string, got {self:?}"),
        }
    }

    /// The content of a UTF-8 string of any kind.
    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(self.bytes()).expect("a UTF-8 reply")
    }

    /// An integer, or a string that holds one.
    #[track_caller]
    pub fn integer(&self) -> i64 {
        match self {
            Self::Integer(number) => *number,
            _ => {
                self.text().parse().unwrap_or_else(|_| panic!("expected an integer, got {self:?}"))
            }
        }
    }

    /// The message of an error.
    #[track_caller]
    pub fn error(&self) -> &str {
        match self {
            Self::Error(message) => message,
            _ => panic!("expected an error, got {self:?}"),
        }
    }

    /// The elements of an array, set or push.
    #[track_caller]
    pub fn items(&self) -> &[Self] {
        match self {
            Self::Array(items) | Self::Set(items) | Self::Push(items) => items,
            _ => panic!("expected an array, got {self:?}"),
        }
    }

    /// The value under `name` in a map, or in RESP2's flat form of one.
    #[track_caller]
    pub fn field(&self, name: &str) -> &Self {
        let pairs: Vec<_> = match self {
            Self::Map(pairs) => pairs.iter().map(|(key, value)| (key, value)).collect(),
            _ => self.items().chunks_exact(2).map(|pair| (&pair[0], &pair[1])).collect(),
        };
        let found = pairs.into_iter().find(|(key, _)| key.bytes() == name.as_bytes());
        found.unwrap_or_else(|| panic!("no field {name} in {self:?}")).1
    }

    /// Reads one reply. A connection that ends early is an error; bytes that are not RESP panic.
    pub fn read(input: &mut impl BufRead) -> io::Result<Self> {
        let mut line = Vec::new();
        input.read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let malformed = || -> ! { panic!("not RESP: {}", line.escape_ascii()) };
        let [kind, rest @ .., b'\r', b'\n'] = &line[..] else { malformed() };
        let text = String::from_utf8_lossy(rest);
        let length = || text.parse::<usize>().unwrap_or_else(|_| malformed());
        Ok(match (kind, &*text) {
            (b'+', _) => Self::Simple(text.into_owned()),
            (b'-', _) => Self::Error(text.into_owned()),
            (b':', _) => Self::Integer(text.parse().unwrap_or_else(|_| malformed())),
            (b',', _) => Self::Double(text.into_owned()),
            (b'$', "-1") => Self::NullBulk,
            (b'*', "-1") => Self::NullArray,
            (b'_', "") => Self::Null,
            (b'#', "t" | "f") => Self::Boolean(text == "t"),
            (b'$', _) => Self::Bulk(read_blob(input, length())?),
            (b'=', _) => Self::Verbatim(read_blob(input, length())?),
            (b'*', _) => Self::Array(read_items(input, length())?),
            (b'~', _) => Self::Set(read_items(input, length())?),
            (b'>', _) => Self::Push(read_items(input, length())?),
            (b'%', _) => Self::Map(
                (0..length())
                    .map(|_| Ok((Self::read(input)?, Self::read(input)?)))
                    .collect::<io::Result<_>>()?,
            ),
            _ => malformed(),
        })
    }
}

fn read_blob(input: &mut impl BufRead, length: usize) -> io::Result<Vec<u8>> {
    let mut blob = vec![0; length + 2];
    input.read_exact(&mut blob)?;
    assert_eq!(blob.split_off(length), b"\r\n", "a string is not as long as announced");
    Ok(blob)
}

fn read_items(input: &mut impl BufRead, count: usize) -> io::Result<Vec<Value>> {
    (0..count).map(|_| Value::read(input)).collect()
}

impl fmt::Debug for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN_BYTES: usize = 4096;
        match self {
            Self::Simple(text) => write!(out, "+{text}"),
            Self::Error(message) => write!(out, "-{message}"),
            Self::Integer(number) => write!(out, ":{number}"),
            Self::Bulk(bytes) if bytes.len() > SHOWN_BYTES => {
                write!(
                    out,
                    "\"{}\"... ({} bytes)",
                    bytes[..SHOWN_BYTES].escape_ascii(),
                    bytes.len()
                )
            }
            Self::Bulk(bytes) => write!(out, "\"{}\"", bytes.escape_ascii()),
            Self::Array(items) => write!(out, "{items:?}"),
            Self::NullBulk => out.write_str("$-1"),
            Self::NullArray => out.write_str("*-1"),
            Self::Null => out.write_str("null"),
            Self::Boolean(truth) => write!(out, "{truth}"),
            Self::Double(text) => write!(out, ",{text}"),
            Self::Verbatim(bytes) => write!(out, "=\"{}\"", bytes.escape_ascii()),
            Self::Map(pairs) => out.debug_map().entries(pairs.iter().map(|(k, v)| (k, v))).finish(),
            Self::Set(items) => write!(out, "~{items:?}"),
            Self::Push(items) => write!(out, ">{items:?}"),
        }
    }
}
