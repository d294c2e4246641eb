//! What a connection has received and not yet run.

use super::batch::{Args, Batch};
use super::{ProtocolError, native, resp};

/// RESP is decoded this many requests at a time, which bounds the memory for their spans.
const DECODED_REQUESTS: usize = 1024;

/// How requests are told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Resp,
    Native,
}

/// Received bytes, and the requests decoded from them in place.
pub struct Inbox<T> {
    pub batch: Batch<T>,
    /// The first request of `batch` that has not run.
    pub next: usize,
    /// The rows of the requests before this one have been prefetched.
    pub prefetched: usize,
    /// The rows of the requests before this one have been read from disk. `usize::MAX` if no
    /// request has been looked at.
    pub ready: usize,
    /// The same for those that are within their namespace's rates.
    pub booked: usize,
    /// The first byte that the decoder has not taken.
    cursor: usize,
    partial: resp::Partial,
}

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        Self {
            batch: Batch::default(),
            next: 0,
            prefetched: 0,
            ready: usize::MAX,
            booked: usize::MAX,
            cursor: 0,
            partial: resp::Partial::default(),
        }
    }
}

impl<T> Inbox<T> {
    #[inline]
    pub fn receive(&mut self, bytes: &[u8]) {
        self.batch.bytes.extend_from_slice(bytes);
    }

    /// Whether a decoded request waits.
    #[inline]
    pub fn has_request(&self) -> bool {
        self.next < self.batch.len()
    }

    /// The end of the decoded requests that may run now.
    #[inline]
    pub fn runnable(&self) -> usize {
        self.batch.len().min(self.ready).min(self.booked)
    }

    /// The bytes that the decoder has not taken.
    #[inline]
    pub fn undecoded(&self) -> &[u8] {
        &self.batch.bytes[self.cursor..]
    }

    /// How much has arrived of the next request, if no decoded one waits.
    pub fn unfinished_bytes(&self) -> usize {
        self.batch.size() - self.batch.spans.first().map_or(self.cursor, |span| span.start as usize)
    }

    /// Drops bytes that something other than a decoder has read.
    pub fn skip(&mut self, bytes: usize) {
        self.cursor += bytes;
    }

    /// Whether it holds nothing, not even a part of a request.
    #[inline]
    pub fn is_spent(&self) -> bool {
        !self.has_request() && self.undecoded().is_empty() && self.partial.missing == 0
    }

    pub fn clear(&mut self) {
        self.batch.clear();
        (self.next, self.cursor, self.partial) = (0, 0, resp::Partial::default());
    }

    /// Replaces the requests that have run with the next ones, and gives each its `note`. An error
    /// comes only once every request before it has been handed out.
    #[inline(never)]
    pub fn decode(
        &mut self,
        framing: Framing,
        note: impl Fn(Args<'_>) -> T + Copy,
    ) -> Result<(), ProtocolError> {
        debug_assert!(!self.has_request());
        self.forget_finished();
        let Self { batch, cursor, partial, .. } = self;
        while batch.len() < DECODED_REQUESTS && *cursor < batch.size() {
            let progress = match framing {
                Framing::Resp => resp::decode(batch, cursor, partial, note),
                Framing::Native => native::decode(batch, cursor, note),
            };
            match progress {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) if batch.len() == 0 => return Err(error),
                // Decoders leave the cursor before what they refuse, and meet it again.
                Err(_) => break,
            }
        }
        Ok(())
    }

    /// Makes room, by dropping what has run or been skipped.
    pub fn forget_finished(&mut self) {
        let Self { batch, cursor, partial, .. } = self;
        let finished = batch.requests.last().map_or(0, |last| last.first_span + last.argc);
        batch.spans.drain(..finished as usize);
        batch.requests.clear();
        (self.next, self.prefetched, self.ready, self.booked) = (0, 0, usize::MAX, usize::MAX);
        partial.first_span = 0;
        let spent = batch.spans.first().map_or(*cursor, |span| span.start as usize);
        // Moving the rest only when it is the smaller half keeps a long backlog linear.
        if spent > 0 && spent >= batch.size() / 2 {
            batch.bytes.drain(..spent);
            *cursor -= spent;
            for span in &mut batch.spans {
                (span.start, span.end) = (span.start - spent as u32, span.end - spent as u32);
            }
        }
    }
}
