//! What a connection may send, and has not yet.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};
use heatsink_wire::tls::{Channel, TlsError};
use heatsink_wire::{HEADER_LEN, header, write_reply_index};

use super::pool::Pool;
use crate::protocol::Reply;

/// The most pieces in one send.
const MAX_PIECES: usize = 256;
/// The most that is encrypted for one send, which bounds the copy and the time that it takes.
const MAX_SEALED_BYTES: usize = 256 << 10;

/// The bytes of one send.
pub enum Parcel {
    Flat(Vec<u8>),
    Pieces(Vec<Bytes>),
}

#[derive(Default)]
pub struct Outbox {
    /// Large values, with what lies between them. They go before `tail`.
    pieces: VecDeque<Bytes>,
    tail: Vec<u8>,
    /// Includes a parcel that is being sent.
    size: usize,
    /// At most this much of it is values that the store has too.
    shared: usize,
    sending: bool,
    /// The first piece is what a send has left over. With TLS it is encrypted already.
    is_cut: bool,
}

impl Outbox {
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// What it holds that takes memory of its own.
    pub fn copied_size(&self) -> usize {
        self.size.saturating_sub(self.shared)
    }

    #[inline]
    pub fn is_sending(&self) -> bool {
        self.sending
    }

    /// Adds bytes that are neither RESP nor a frame.
    pub fn push_raw(&mut self, bytes: &[u8]) {
        self.size += bytes.len();
        self.tail.extend_from_slice(bytes);
    }

    /// Adds a reply, as one frame if it is native. It may trade buffers with the reply.
    #[inline]
    pub fn push(&mut self, reply: &mut Reply, buffers: &mut Pool<Vec<u8>>) {
        if reply.is_empty() {
            return;
        }
        if self.tail.capacity() == 0 {
            self.tail = buffers.take();
        }
        if reply.is_native() {
            let data_len = reply.data_len();
            let index_len = write_reply_index(&reply.items, &mut reply.bytes);
            self.tail.extend_from_slice(&header(data_len as u64, index_len));
            self.size += HEADER_LEN;
        }
        self.size += reply.data_len();
        if !reply.shared.is_empty() {
            self.push_pieces(reply);
        } else if self.tail.is_empty() {
            std::mem::swap(&mut self.tail, &mut reply.bytes);
        } else {
            self.tail.extend_from_slice(&reply.bytes);
        }
    }

    fn push_pieces(&mut self, reply: &Reply) {
        let mut copied = 0;
        for (at, value) in &reply.shared {
            self.tail.extend_from_slice(&reply.bytes[std::mem::replace(&mut copied, *at)..*at]);
            self.seal_tail();
            self.pieces.push_back(value.clone());
            self.shared += value.len();
        }
        self.tail.extend_from_slice(&reply.bytes[copied..]);
    }

    fn seal_tail(&mut self) {
        if !self.tail.is_empty() {
            self.pieces.push_back(Bytes::copy_from_slice(&self.tail));
            self.tail.clear();
        }
    }

    /// What to send next, unless a send is in flight.
    #[inline]
    pub fn next_parcel(&mut self) -> Option<Parcel> {
        if self.sending || self.size == 0 {
            return None;
        }
        self.sending = true;
        if self.pieces.is_empty() {
            return Some(Parcel::Flat(std::mem::take(&mut self.tail)));
        }
        self.seal_tail();
        self.tail = Vec::new();
        Some(Parcel::Pieces(self.pieces.drain(..self.pieces.len().min(MAX_PIECES)).collect()))
    }

    /// The same through TLS. During the handshake only its own records go out.
    #[inline(never)]
    pub fn next_records(
        &mut self,
        tls: &mut Channel,
        buffers: &mut Pool<Vec<u8>>,
    ) -> Result<Option<Parcel>, TlsError> {
        let has_data = self.size > 0 && !tls.is_handshaking();
        if self.sending || !(has_data || self.is_cut || tls.owes_records()) {
            return Ok(None);
        } else if std::mem::take(&mut self.is_cut) {
            self.sending = true;
            return Ok(Some(Parcel::Pieces(self.pieces.drain(..1).collect())));
        }
        let mut records = buffers.take();
        if !has_data {
            tls.seal([], &mut records)?;
        } else if self.pieces.is_empty() && self.size <= MAX_SEALED_BYTES {
            tls.seal([&self.tail[..]], &mut records)?;
            self.size = 0;
            buffers.give(std::mem::take(&mut self.tail));
        } else {
            let front = self.take_front();
            tls.seal(front.iter().map(|piece| &piece[..]), &mut records)?;
        }
        if records.is_empty() {
            // The channel has failed, and no data will ever leave it.
            *self = Self::default();
            return Ok(None);
        }
        (self.size, self.sending) = (self.size + records.len(), true);
        Ok(Some(Parcel::Flat(records)))
    }

    /// Takes out up to [`MAX_SEALED_BYTES`].
    fn take_front(&mut self) -> Vec<Bytes> {
        let (mut front, mut room) = (Vec::new(), MAX_SEALED_BYTES.min(self.size));
        self.size -= room;
        while room > 0 {
            if self.pieces.is_empty() {
                self.pieces.push_back(std::mem::take(&mut self.tail).into());
            }
            let first = &mut self.pieces[0];
            let piece = first.split_to(first.len().min(room));
            self.pieces.pop_front_if(|first| first.is_empty());
            room -= piece.len();
            front.push(piece);
        }
        front
    }

    /// Takes back a parcel of which `len` bytes were sent.
    #[inline]
    pub fn sent(&mut self, parcel: Parcel, mut len: usize, buffers: &mut Pool<Vec<u8>>) {
        self.sending = false;
        self.size -= len;
        self.shared = self.shared.min(self.size);
        let mut pieces = match parcel {
            Parcel::Flat(bytes) if bytes.len() == len => return buffers.give(bytes),
            Parcel::Flat(bytes) => vec![bytes.into()],
            Parcel::Pieces(pieces) => pieces,
        };
        for piece in &mut pieces {
            let gone = len.min(piece.len());
            piece.advance(gone);
            len -= gone;
        }
        for piece in pieces.into_iter().rev().filter(|piece| !piece.is_empty()) {
            self.pieces.push_front(piece);
            self.is_cut = true;
        }
    }
}
