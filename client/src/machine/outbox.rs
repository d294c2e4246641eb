//! The frame that is being written to a socket.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};
use heatsink_wire::RequestBuilder;

use super::request::FRAME_TARGET;

#[derive(Debug, Default)]
pub(crate) struct Outbox {
    /// Where the next frame is gathered, until [`seal`](Self::seal).
    pub frame: RequestBuilder,
    bytes: Vec<u8>,
    sent: usize,
    /// Large arguments, each to be sent once `bytes` is sent up to its position.
    spliced: VecDeque<(usize, Bytes)>,
}

impl Outbox {
    /// Whether nothing waits to be written. A frame ends in its index, so never in a splice.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Turns the calls gathered so far, if any, into bytes to write.
    pub fn seal(&mut self) {
        if !self.frame.is_empty() {
            let spliced = &mut self.spliced;
            self.frame.finish_with(&mut self.bytes, |out, arg| spliced.push_back((out.len(), arg)));
        }
    }

    /// Fills `slices` with the next bytes to write, and returns those that it used.
    pub fn unsent<'a, 's>(&'a self, slices: &'s mut [IoSlice<'a>]) -> &'s [IoSlice<'a>] {
        let mut from = self.sent;
        let tail = &self.bytes[self.spliced.back().map_or(from, |(at, _)| *at)..];
        let pieces = self
            .spliced
            .iter()
            .flat_map(|(at, arg)| [&self.bytes[std::mem::replace(&mut from, *at)..*at], &arg[..]]);
        let pieces = pieces.chain([tail]).filter(|piece| !piece.is_empty());
        let used = slices.iter_mut().zip(pieces).map(|(slice, piece)| *slice = IoSlice::new(piece));
        let used = used.count();
        &slices[..used]
    }

    /// Notes that the socket took `len` bytes.
    pub fn advance(&mut self, mut len: usize) {
        while let Some((at, arg)) = self.spliced.front_mut() {
            let before = len.min(*at - self.sent);
            let within = (len - before).min(arg.len());
            self.sent += before;
            arg.advance(within);
            len -= before + within;
            if !arg.is_empty() {
                return;
            }
            self.spliced.pop_front();
        }
        self.sent += len;
        if self.sent == self.bytes.len() {
            if self.bytes.len() > 2 * FRAME_TARGET {
                // One huge pipeline must not set the size of the buffers for good.
                (self.frame, self.bytes) = Default::default();
            }
            self.bytes.clear();
            self.sent = 0;
        }
    }
}
