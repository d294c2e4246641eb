//! From received bytes to replies.

use bytes::{Bytes, BytesMut};
use heatsink_wire::{Framing, Message, Part, ReplyReader, WireError, reply_frame_len};

use crate::{Error, Result, ServerError, Value};

/// The size of the receive buffer while frames are small.
const BUFFER_LEN: usize = 64 << 10;
/// A shorter value is copied out, or keeping it would keep a whole buffer alive.
const SHARE_FROM: usize = 4 << 10;
/// The longest string that is handed to its call as it lies in the frame.
const MAX_SHORT_LEN: usize = 512;
/// Guesses at how many replies a frame holds, by its length and at most.
const USUAL_REPLY_LEN: usize = 18;
const USUAL_REPLIES: usize = 256;
/// Values are built and dropped by recursion, so their nesting must be bounded.
const MAX_DEPTH: u64 = 128;

/// The reply to the command that was sent as `id`.
#[derive(Debug)]
pub(crate) struct Arrival<'a> {
    pub id: u32,
    pub hot: bool,
    pub body: Body<'a>,
}

#[derive(Debug)]
pub(crate) enum Body<'a> {
    /// A short byte string, not yet copied out of its frame.
    Short(&'a [u8]),
    Other(Value),
}

impl Body<'_> {
    pub fn into_value(self) -> Value {
        match self {
            Self::Short(string) => Value::Bytes(Bytes::copy_from_slice(string)),
            Self::Other(value) => value,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Inbox {
    buffer: BytesMut,
    /// The announced length of the frame at the buffer's start.
    needed: usize,
    max_frame: usize,
}

impl Inbox {
    pub fn new(max_frame: usize) -> Self {
        Self { buffer: BytesMut::new(), needed: 0, max_frame }
    }

    /// The buffer to read into, with room at its end. It grows by no more than has arrived,
    /// whatever length a frame announces.
    pub fn space(&mut self) -> &mut BytesMut {
        let len = self.buffer.len();
        let missing = self.needed.saturating_sub(len);
        if self.buffer.capacity() - len < missing.clamp(1, BUFFER_LEN / 4) {
            self.buffer.reserve(missing.min(len).max(BUFFER_LEN));
        }
        &mut self.buffer
    }

    /// Hands the replies of each whole frame to `deliver`. After an error, those that came before
    /// it have been handed over.
    pub fn decode(
        &mut self,
        mut deliver: impl FnMut(Vec<Arrival<'_>>) -> Result<()>,
    ) -> Result<()> {
        loop {
            let framing = reply_frame_len(&self.buffer)?;
            let (Framing::Complete(len) | Framing::Partial(len)) = framing;
            if len > self.max_frame {
                let (found, limit) = (len as u64, self.max_frame as u64);
                let what = "the length of a reply frame (see max_reply_bytes)";
                return Err(WireError::TooLarge { what, found, limit }.into());
            }
            if framing == Framing::Partial(len) {
                self.needed = len;
                return Ok(());
            }
            let frame = self.buffer.split_to(len).freeze();
            if len > 16 * BUFFER_LEN && self.buffer.len() < BUFFER_LEN {
                // Leaves the grown buffer to the values in it, to be freed with them.
                self.buffer = BytesMut::from(&self.buffer[..]);
            }
            let mut arrivals = Vec::with_capacity((len / USUAL_REPLY_LEN).min(USUAL_REPLIES));
            let decoded = decode_frame(&frame, &mut arrivals);
            deliver(arrivals).and(decoded)?;
        }
    }
}

fn decode_frame<'a>(frame: &'a Bytes, arrivals: &mut Vec<Arrival<'a>>) -> Result<()> {
    let mut reader = ReplyReader::parse(frame)?;
    while let Some(message) = reader.message() {
        match message {
            Message::Reply { id, hot } => match next_part(&mut reader) {
                Part::Bytes(string) if string.len() <= MAX_SHORT_LEN => {
                    arrivals.push(Arrival { id, hot, body: Body::Short(string) });
                }
                part => {
                    let body = Body::Other(value(part, &mut reader, frame, 0)?);
                    arrivals.push(Arrival { id, hot, body });
                }
            },
            // This client subscribes to nothing.
            Message::Push => {}
            Message::Fatal(text) => {
                return Err(Error::Refused(String::from_utf8_lossy(text).into()));
            }
        }
    }
    Ok(())
}

#[inline]
fn next_part<'a>(reader: &mut ReplyReader<'a>) -> Part<'a> {
    reader.part().expect("the frame was validated")
}

/// The value that begins with `part`.
#[inline]
fn value(part: Part<'_>, reader: &mut ReplyReader<'_>, frame: &Bytes, depth: u64) -> Result<Value> {
    Ok(match part {
        Part::Nil => Value::Nil,
        Part::Int(int) => Value::Int(int),
        Part::Bytes(bytes) if bytes.len() >= SHARE_FROM => Value::Bytes(frame.slice_ref(bytes)),
        Part::Bytes(bytes) => Value::Bytes(Bytes::copy_from_slice(bytes)),
        Part::Status(b"OK") => Value::Status(Bytes::from_static(b"OK")),
        Part::Status(text) => Value::Status(Bytes::copy_from_slice(text)),
        Part::Error(text) => Value::Error(ServerError::new(text)),
        Part::Double(double) => Value::Double(double),
        Part::Bool(bool) => Value::Bool(bool),
        Part::Array(len) => Value::Array(values(reader, frame, depth + 1, len)?),
        Part::Set(len) => Value::Set(values(reader, frame, depth + 1, len)?),
        Part::Map(pairs) => {
            let mut flat = values(reader, frame, depth + 1, 2 * pairs)?.into_iter();
            Value::Map(std::iter::from_fn(|| flat.next().zip(flat.next())).collect())
        }
    })
}

fn values(
    reader: &mut ReplyReader<'_>,
    frame: &Bytes,
    depth: u64,
    len: usize,
) -> Result<Vec<Value>> {
    if depth > MAX_DEPTH {
        let what = "the nesting of a reply";
        return Err(WireError::TooLarge { what, found: depth, limit: MAX_DEPTH }.into());
    }
    // Validation has shown that all `len` values are in the frame.
    let mut values = Vec::with_capacity(len);
    for _ in 0..len {
        values.push(value(next_part(reader), reader, frame, depth)?);
    }
    Ok(values)
}
