//! The sink that commands write their replies to, whatever the protocol.

use std::fmt::Display;

use bytes::Bytes;
use heatsink_engine::Value;
use heatsink_wire::{Item, RequestBuilder};

/// What a connection speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
    /// Shaped as RESP3, in rkyv frames.
    Native,
}

impl Protocol {
    /// The version of RESP whose shapes its replies have.
    pub fn version(self) -> i64 {
        if self == Self::Resp2 { 2 } else { 3 }
    }
}

/// A place in a [`Reply`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark {
    bytes: usize,
    items: usize,
    shared: usize,
}

/// Encoded replies. A reply in RESP3's terms becomes the nearest thing that RESP2 has.
#[derive(Default)]
pub struct Reply {
    pub protocol: Protocol,
    /// RESP, or the data section of a native frame.
    pub bytes: Vec<u8>,
    /// The index of a native frame.
    pub items: Vec<Item>,
    /// Large values that are sent from where they are stored, each with its place in `bytes`.
    pub shared: Vec<(usize, Bytes)>,
    shared_size: usize,
}

impl Reply {
    pub fn new(protocol: Protocol) -> Self {
        Self { protocol, ..Self::default() }
    }

    #[inline]
    pub fn is_native(&self) -> bool {
        self.protocol == Protocol::Native
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.items.is_empty() && self.shared.is_empty()
    }

    /// The length of `bytes` with the shared values in their places.
    #[inline]
    pub fn data_len(&self) -> usize {
        self.bytes.len() + self.shared_size
    }

    /// About how many bytes it takes to send.
    #[inline]
    pub fn size(&self) -> usize {
        self.data_len() + self.items.len() * 9
    }

    /// Writes a RESP line of `kind` and a number.
    #[inline(always)]
    fn line(&mut self, kind: u8, number: i64) {
        let digit = |number: i64| b'0' + number as u8;
        match number {
            0..10 => self.bytes.extend_from_slice(&[kind, digit(number), b'\r', b'\n']),
            10..100 => {
                let line = [kind, digit(number / 10), digit(number % 10), b'\r', b'\n'];
                self.bytes.extend_from_slice(&line);
            }
            _ => self.long_line(kind, number),
        }
    }

    #[inline(never)]
    fn long_line(&mut self, kind: u8, number: i64) {
        self.text_line(kind, itoa::Buffer::new().format(number).as_bytes());
    }

    #[inline(always)]
    fn text_line(&mut self, kind: u8, text: &[u8]) {
        self.bytes.push(kind);
        self.bytes.extend_from_slice(text);
        self.bytes.extend_from_slice(b"\r\n");
    }

    /// Begins the reply to a native request. RESP has no such thing: its replies come in order.
    #[inline]
    pub fn begin(&mut self, id: u32, hot: impl FnOnce() -> bool) {
        if self.is_native() {
            self.items.push(Item::Reply { id, hot: hot() });
        }
    }

    #[inline]
    pub fn ok(&mut self) {
        self.status("OK");
    }

    /// A short text with no line break.
    #[inline(always)]
    pub fn status(&mut self, text: &str) {
        if self.is_native() {
            self.items.push(Item::Status(text.len() as u32));
            self.bytes.extend_from_slice(text.as_bytes());
        } else {
            self.text_line(b'+', text.as_bytes());
        }
    }

    /// An error, starting with its code. Line breaks become spaces, or they would end it early.
    pub fn error(&mut self, error: impl Display) {
        let text = error.to_string().replace(['\r', '\n'], " ");
        if self.is_native() {
            self.items.push(Item::Error(text.len() as u32));
            self.bytes.extend_from_slice(text.as_bytes());
        } else {
            self.text_line(b'-', text.as_bytes());
        }
    }

    /// The error that ends a connection.
    pub fn fatal(&mut self, error: impl Display) {
        self.error(error);
        if let Some(item @ &mut Item::Error(len)) = self.items.last_mut() {
            *item = Item::Fatal(len);
        }
    }

    #[inline]
    pub fn int(&mut self, number: i64) {
        if self.is_native() { self.items.push(Item::Int(number)) } else { self.line(b':', number) }
    }

    /// An integer whose decimal `text` the caller has at hand.
    #[inline]
    pub fn formatted_int(&mut self, number: i64, text: &[u8]) {
        if self.is_native() {
            self.items.push(Item::Int(number))
        } else {
            self.text_line(b':', text)
        }
    }

    /// A length or a count, as an integer.
    #[inline]
    pub fn count(&mut self, count: usize) {
        self.int(count as i64);
    }

    /// No value, where a string was asked for.
    #[inline]
    pub fn nil(&mut self) {
        self.absent(b"$-1\r\n");
    }

    /// No value, where an array was asked for.
    pub fn nil_array(&mut self) {
        self.absent(b"*-1\r\n");
    }

    #[inline]
    fn absent(&mut self, resp2: &[u8; 5]) {
        match self.protocol {
            Protocol::Resp2 => self.bytes.extend_from_slice(resp2),
            Protocol::Resp3 => self.bytes.extend_from_slice(b"_\r\n"),
            Protocol::Native => self.items.push(Item::Nil),
        }
    }

    #[inline]
    pub fn bulk(&mut self, bytes: impl AsRef<[u8]>) {
        self.value(Value::Plain(bytes.as_ref()));
    }

    /// A stored string. A large one is not copied.
    #[inline(always)]
    pub fn value(&mut self, value: Value<'_>) {
        let native = self.is_native();
        match native {
            true => self.items.push(Item::Bytes(value.len() as u32)),
            false => self.line(b'$', value.len() as i64),
        }
        match value {
            Value::Plain(bytes) => self.bytes.extend_from_slice(bytes),
            Value::Shared(bytes) => self.share(self.bytes.len(), bytes),
        }
        if !native {
            self.bytes.extend_from_slice(b"\r\n");
        }
    }

    fn share(&mut self, at: usize, bytes: &Bytes) {
        self.shared.push((at, bytes.clone()));
        self.shared_size += bytes.len();
    }

    #[inline(always)]
    pub fn value_or_nil(&mut self, value: Option<Value<'_>>) {
        match value {
            Some(value) => self.value(value),
            None => self.nil(),
        }
    }

    /// A number with a fraction, already in the spelling that Redis gives it.
    pub fn double(&mut self, text: &str) {
        match self.protocol {
            Protocol::Resp2 => self.bulk(text),
            Protocol::Resp3 => self.text_line(b',', text.as_bytes()),
            Protocol::Native => {
                self.items.push(Item::Double(text.parse().expect("the text is a number")));
            }
        }
    }

    /// Text for people to read, as INFO gives it.
    pub fn verbatim(&mut self, text: &str) {
        self.verbatim_as(*b"txt", text.as_bytes());
    }

    pub fn verbatim_as(&mut self, format: [u8; 3], text: &[u8]) {
        if self.protocol != Protocol::Resp3 {
            return self.bulk(text);
        }
        self.line(b'=', text.len() as i64 + 4);
        self.bytes.extend_from_slice(&format);
        self.text_line(b':', text);
    }

    /// An integer of any size. The text has no line break.
    pub fn big_number(&mut self, digits: &str) {
        match self.protocol {
            Protocol::Resp3 => self.text_line(b'(', digits.as_bytes()),
            _ => self.bulk(digits),
        }
    }

    pub fn bool(&mut self, value: bool) {
        match self.protocol {
            Protocol::Resp2 => self.int(value.into()),
            Protocol::Resp3 => self.text_line(b'#', if value { b"t" } else { b"f" }),
            Protocol::Native => self.items.push(Item::Bool(value)),
        }
    }

    /// Begins an array. `len` values must follow.
    #[inline]
    pub fn array(&mut self, len: usize) {
        self.aggregate(len, b'*', len, Item::Array);
    }

    /// Begins a set. `len` values must follow.
    pub fn set(&mut self, len: usize) {
        self.aggregate(len, b'~', len, Item::Set);
    }

    /// A set of the words whose condition holds.
    pub fn flags(&mut self, flags: &[(&str, bool)]) {
        let held = flags.iter().filter(|(_, holds)| *holds);
        self.set(held.clone().count());
        held.for_each(|(word, _)| self.status(word));
    }

    /// Begins a map. `len` keys must follow, each with its value.
    pub fn map(&mut self, len: usize) {
        self.aggregate(len, b'%', len * 2, Item::Map);
    }

    /// Begins a message that answers no request. `len` values must follow.
    pub fn push(&mut self, len: usize) {
        if self.is_native() {
            self.items.push(Item::Push);
        }
        self.aggregate(len, b'>', len, Item::Array);
    }

    #[inline]
    fn aggregate(&mut self, len: usize, kind: u8, resp2_len: usize, item: fn(u32) -> Item) {
        match self.protocol {
            Protocol::Resp2 => self.line(b'*', resp2_len as i64),
            Protocol::Resp3 => self.line(kind, len as i64),
            Protocol::Native => self.items.push(item(len as u32)),
        }
    }

    /// Turns an empty reply into the bytes of a frame of requests, for a link to send.
    pub fn request_frame(&mut self, frame: &mut RequestBuilder) {
        self.protocol = Protocol::Resp2;
        frame.finish_with(&mut self.bytes, |bytes, value| {
            self.shared_size += value.len();
            self.shared.push((bytes.len(), value));
        });
    }

    /// The present end.
    #[inline]
    pub fn mark(&self) -> Mark {
        Mark { bytes: self.bytes.len(), items: self.items.len(), shared: self.shared.len() }
    }

    /// Takes back what was written after `mark`.
    #[inline]
    pub fn truncate(&mut self, mark: Mark) {
        self.bytes.truncate(mark.bytes);
        self.items.truncate(mark.items);
        if self.shared.len() > mark.shared {
            self.shared_size -=
                self.shared.drain(mark.shared..).map(|it| it.1.len()).sum::<usize>();
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.truncate(Mark::default());
    }

    /// Adds what `other` holds between two of its marks.
    #[inline]
    pub fn copy(&mut self, other: &Self, from: Mark, to: Mark) {
        for (at, bytes) in &other.shared[from.shared..to.shared] {
            self.share(self.bytes.len() + at - from.bytes, bytes);
        }
        self.bytes.extend_from_slice(&other.bytes[from.bytes..to.bytes]);
        if to.items > from.items {
            self.items.extend_from_slice(&other.items[from.items..to.items]);
        }
    }

    /// Adds all that `other` holds.
    pub fn append(&mut self, other: &Self) {
        self.copy(other, Mark::default(), other.mark());
    }
}
