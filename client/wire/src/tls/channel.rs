//! One side of one TLS connection. It holds no buffer while it is idle.

use rustls::client::UnbufferedClientConnection;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncryptError, InsufficientSizeError, UnbufferedStatus,
};
use rustls::{CommonState, Error};

use super::TlsError;

/// The first byte that a TLS client sends.
pub const HANDSHAKE_BYTE: u8 = 0x16;
const ALERT_BYTE: u8 = 0x15;
const HEADER_BYTES: usize = 5;
/// The most plaintext in a record.
const RECORD_BYTES: usize = 16 << 10;
/// More than any cipher adds to a record.
const RECORD_OVERHEAD: usize = 32;
/// The most that is kept of unfinished records and handshake messages.
const MAX_HELD_BYTES: usize = 32 << 10;

enum Side {
    Client(UnbufferedClientConnection),
    Server(UnbufferedServerConnection),
}

/// Turns bytes into TLS records and back.
pub struct Channel {
    side: Side,
    /// Received, and not yet of use.
    held: Vec<u8>,
    /// Records of TLS's own, which go before any more data.
    owed: Vec<u8>,
    has_heard: bool,
    /// The other side has said that it sends no more.
    has_ended: bool,
    /// This side has said so, or has failed.
    is_closed: bool,
}

/// What to do once all input is dealt with.
#[derive(Clone, Copy)]
enum Then<'a> {
    Nothing,
    Seal(&'a [u8]),
    Close,
}

/// Where the outcome of [`Channel::advance`] goes.
struct Sinks<'a, F> {
    records: &'a mut Vec<u8>,
    plaintext: F,
    has_ended: &'a mut bool,
}

/// Appends what `write` writes. It is given `guess` bytes, and then as many as it asks for.
fn append(
    out: &mut Vec<u8>,
    guess: usize,
    mut write: impl FnMut(&mut [u8]) -> Result<usize, Option<InsufficientSizeError>>,
) -> Result<(), Error> {
    let (start, mut room) = (out.len(), guess);
    loop {
        out.resize(start + room, 0);
        let outcome = write(&mut out[start..]);
        out.truncate(start + outcome.unwrap_or(0));
        match outcome {
            Ok(_) => return Ok(()),
            Err(Some(error)) => room = error.required_size,
            Err(None) => return Err(Error::EncryptError),
        }
    }
}

impl<F: FnMut(&[u8])> Sinks<'_, F> {
    /// Acts on one state of rustls. Returns whether there may be another.
    fn follow<D>(
        &mut self,
        state: ConnectionState<'_, '_, D>,
        then: Then<'_>,
    ) -> Result<bool, Error> {
        let lack = |error| match error {
            EncryptError::InsufficientSize(lack) => Some(lack),
            EncryptError::EncryptExhausted => None,
        };
        match (state, then) {
            (ConnectionState::ReadTraffic(mut traffic), _) => {
                while let Some(record) = traffic.next_record() {
                    (self.plaintext)(record?.payload);
                }
            }
            (ConnectionState::EncodeTlsData(mut data), _) => append(self.records, 0, |room| {
                data.encode(room).map_err(|error| match error {
                    EncodeError::InsufficientSize(lack) => Some(lack),
                    EncodeError::AlreadyEncoded => None,
                })
            })?,
            (ConnectionState::TransmitTlsData(data), _) => data.done(),
            (ConnectionState::PeerClosed, _) => *self.has_ended = true,
            (ConnectionState::WriteTraffic(mut traffic), Then::Seal(bytes)) => {
                let guess = bytes.len() + bytes.len().div_ceil(RECORD_BYTES) * RECORD_OVERHEAD;
                append(self.records, guess, |room| traffic.encrypt(bytes, room).map_err(lack))?;
                return Ok(false);
            }
            (ConnectionState::WriteTraffic(mut traffic), Then::Close) => {
                let close = |room: &mut [u8]| traffic.queue_close_notify(room).map_err(lack);
                return append(self.records, 2 * RECORD_OVERHEAD, close).map(|()| false);
            }
            (_, Then::Seal(_)) => return Err(Error::HandshakeNotComplete),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl Side {
    fn common(&self) -> &CommonState {
        match self {
            Self::Client(side) => side,
            Self::Server(side) => side,
        }
    }

    /// Takes one step. Returns how much of `input` is used up, and whether to go on.
    fn step(
        &mut self,
        input: &mut [u8],
        then: Then<'_>,
        sinks: &mut Sinks<'_, impl FnMut(&[u8])>,
    ) -> (usize, Result<bool, Error>) {
        match self {
            Self::Client(side) => {
                let UnbufferedStatus { discard, state } = side.process_tls_records(input);
                (discard, state.and_then(|state| sinks.follow(state, then)))
            }
            Self::Server(side) => {
                let UnbufferedStatus { discard, state } = side.process_tls_records(input);
                (discard, state.and_then(|state| sinks.follow(state, then)))
            }
        }
    }

    /// Steps until nothing more can be done, and returns how much of `input` is used up.
    fn advance(
        &mut self,
        input: &mut [u8],
        then: Then<'_>,
        mut sinks: Sinks<'_, impl FnMut(&[u8])>,
    ) -> Result<usize, Error> {
        let mut used = 0;
        loop {
            let (discard, more) = self.step(&mut input[used..], then, &mut sinks);
            used += discard;
            match more {
                Ok(true) => {}
                Ok(false) => return Ok(used),
                Err(error) => {
                    // The alert that tells the other side why.
                    while self.common().wants_write()
                        && self.step(&mut [], Then::Nothing, &mut sinks).1.is_ok()
                    {
                    }
                    return Err(error);
                }
            }
        }
    }
}

impl Channel {
    fn new(side: Side) -> Self {
        let (held, owed) = (Vec::new(), Vec::new());
        Self { side, held, owed, has_heard: false, has_ended: false, is_closed: false }
    }

    pub(super) fn client(side: UnbufferedClientConnection) -> Result<Self, TlsError> {
        let mut channel = Self::new(Side::Client(side));
        channel.receive(&mut [], |_| {}).map(|()| channel)
    }

    pub(super) fn server(side: UnbufferedServerConnection) -> Self {
        Self::new(Side::Server(side))
    }

    /// Whether data cannot be sent yet.
    #[inline]
    pub fn is_handshaking(&self) -> bool {
        !self.is_closed && self.side.common().is_handshaking()
    }

    /// Whether the other side has said that it sends no more.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Whether [`seal`](Self::seal) has something to send even without data.
    #[inline]
    pub fn owes_records(&self) -> bool {
        !self.owed.is_empty()
    }

    /// Decrypts `bytes` in place, and hands over the data of each whole record. After an error the
    /// channel is closed, and may owe an alert.
    pub fn receive(
        &mut self,
        bytes: &mut [u8],
        mut plaintext: impl FnMut(&[u8]),
    ) -> Result<(), TlsError> {
        if self.is_closed {
            return Ok(());
        }
        // Only the end of a record that has begun is copied. The others are opened where they are.
        let (end, rest) = bytes.split_at_mut(self.missing().min(bytes.len()));
        let outcome = match end {
            [] => self.take_in(rest, plaintext),
            _ => self.take_in(end, &mut plaintext).and_then(|()| self.take_in(rest, plaintext)),
        };
        if outcome.is_err() {
            (self.is_closed, self.held) = (true, Vec::new());
        }
        outcome
    }

    /// How much is still to come of the record that the held bytes begin with, if they say.
    fn missing(&self) -> usize {
        self.held.first_chunk().map_or(0, |&[_, _, _, high, low]| {
            (HEADER_BYTES + usize::from(u16::from_be_bytes([high, low])))
                .saturating_sub(self.held.len())
        })
    }

    fn take_in(&mut self, bytes: &mut [u8], plaintext: impl FnMut(&[u8])) -> Result<(), TlsError> {
        if let Some(first) = bytes.first()
            && !std::mem::replace(&mut self.has_heard, true)
            && ![HANDSHAKE_BYTE, ALERT_BYTE].contains(first)
        {
            return Err(TlsError::Plaintext);
        }
        let Self { side, held, owed, has_ended, .. } = self;
        let sinks = Sinks { records: owed, plaintext, has_ended };
        if *sinks.has_ended {
            return Ok(());
        } else if held.is_empty() {
            let used = side.advance(bytes, Then::Nothing, sinks)?;
            held.extend_from_slice(&bytes[used..]);
        } else {
            held.extend_from_slice(bytes);
            match side.advance(held, Then::Nothing, sinks)? {
                all if all == held.len() => *held = Vec::new(),
                used => drop(held.drain(..used)),
            }
        }
        if held.len() > MAX_HELD_BYTES { Err(TlsError::TooLarge) } else { Ok(()) }
    }

    fn give_out(&mut self, then: Then<'_>, records: &mut Vec<u8>) -> Result<(), TlsError> {
        let Self { side, held, has_ended, .. } = self;
        // What is held has no whole record, but rustls remembers places in it.
        let used =
            side.advance(held, then, Sinks { records, plaintext: |_: &[u8]| {}, has_ended })?;
        held.drain(..used);
        Ok(())
    }

    /// Appends the records that are owed, and then `pieces` as records that are as full as they
    /// can be. There must be none during the handshake. A closed channel drops them.
    pub fn seal<'a>(
        &mut self,
        pieces: impl IntoIterator<Item = &'a [u8]>,
        records: &mut Vec<u8>,
    ) -> Result<(), TlsError> {
        if self.owes_records() {
            records.extend(std::mem::take(&mut self.owed));
        }
        if self.is_closed {
            return Ok(());
        }
        let (mut pieces, mut gathered) = (pieces.into_iter().peekable(), Vec::new());
        while let Some(mut piece) = pieces.next() {
            let is_last = pieces.peek().is_none();
            if !gathered.is_empty() {
                let head;
                (head, piece) = piece.split_at(piece.len().min(RECORD_BYTES - gathered.len()));
                gathered.extend_from_slice(head);
                if is_last || gathered.len() == RECORD_BYTES {
                    self.give_out(Then::Seal(&gathered), records)?;
                    gathered.clear();
                }
            }
            let odd = if is_last { 0 } else { piece.len() % RECORD_BYTES };
            let (whole, rest) = piece.split_at(piece.len() - odd);
            if !whole.is_empty() {
                self.give_out(Then::Seal(whole), records)?;
            }
            gathered.extend_from_slice(rest);
        }
        Ok(())
    }

    /// Ends this side. It then owes the record that says so, unless it was still handshaking.
    pub fn close(&mut self) {
        if !self.is_closed && !self.is_handshaking() {
            let mut owed = std::mem::take(&mut self.owed);
            // Without the record, the other side sees the connection end all the same.
            _ = self.give_out(Then::Close, &mut owed);
            self.owed = owed;
        }
        self.is_closed = true;
    }
}
