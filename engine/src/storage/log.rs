//! Turns sealed records into disk writes, and finished writes into a commit watermark.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::buffer::{Aligned, BLOCK};
use super::error::{Result, StorageError};
use super::format::BatchHeader;
use super::segment::{FIRST_BATCH, Segment};
use super::space::{Room, Shortage, Space};
use super::upkeep::Link;
use super::{Records, Seq, Transaction};

/// How many writes a log has under way at most.
pub const MAX_WRITES_IN_FLIGHT: usize = 4;

/// Bounds the time that the reactor spends copying and checksumming for one write.
const LARGEST_WRITE: u64 = 1 << 20;

/// A buffer that has grown beyond this is freed after use.
const LARGEST_KEPT_BUFFER: usize = 4 << 20;

/// One batch on its way to disk. Its bytes stay at one address however it is moved.
pub struct Write {
    number: u64,
    segment: Arc<Segment>,
    offset: u64,
    buffer: Aligned,
}

impl Write {
    /// Below [`MAX_WRITES_IN_FLIGHT`], and distinct among the writes in flight.
    pub fn id(&self) -> u32 {
        (self.number % MAX_WRITES_IN_FLIGHT as u64) as u32
    }

    /// The file to write to. It is open with `O_DSYNC`, and stays open while this lives.
    pub fn fd(&self) -> RawFd {
        self.segment.file.as_raw_fd()
    }

    /// The name of that file.
    pub fn path(&self) -> &Path {
        &self.segment.path
    }

    /// Where in the file the bytes go.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whole blocks, at a block-aligned address.
    pub fn bytes(&self) -> &[u8] {
        &self.buffer
    }

    /// Does the write and waits for it, for a caller without a ring.
    pub fn perform(&self) -> io::Result<usize> {
        self.segment.file.write_all_at(&self.buffer, self.offset).map(|()| self.buffer.len())
    }
}

/// A batch that is being written, or that waits for an earlier one.
struct Flight {
    done: bool,
    /// The disk had no room for it, and it has to be written again.
    refused: bool,
    len: u64,
    /// The last record that ends in this batch or before.
    seq: Seq,
}

/// One shard's log. Only [`close`](Self::close) and dropping it block or do I/O.
pub struct Log {
    shard: u16,
    link: Link,
    /// The segment being filled and the offset of its next batch. `None` between segments.
    filling: Option<(Arc<Segment>, u64)>,
    /// The batches after `durable_batch`, in order.
    flights: VecDeque<Flight>,
    spare_buffers: Vec<Aligned>,
    durable_batch: u64,
    durable_bytes: u64,
    durable: Seq,
    committed: Seq,
    /// Uncommitted transactions, each with its record.
    transactions: VecDeque<(Seq, Arc<Transaction>)>,
    /// The last record that this shard has voted for.
    voted: Seq,
    space: Arc<Space>,
    /// Writes for [`Log::retry`].
    refused: Vec<Write>,
    /// Lasts from a refused write until all of them have succeeded.
    shortage: Option<Shortage>,
}

impl Log {
    pub(super) fn new(shard: u16, link: Link, space: Arc<Space>) -> Self {
        Self {
            shard,
            link,
            filling: None,
            flights: VecDeque::with_capacity(MAX_WRITES_IN_FLIGHT),
            spare_buffers: Vec::with_capacity(MAX_WRITES_IN_FLIGHT),
            durable_batch: 0,
            durable_bytes: 0,
            durable: 0,
            committed: 0,
            transactions: VecDeque::new(),
            voted: 0,
            space,
            refused: Vec::new(),
            shortage: None,
        }
    }

    /// Whether another write could start now. If only a segment is lacking, the waker given at
    /// the start is called when there is one.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.flights.len() < MAX_WRITES_IN_FLIGHT
            && (self.filling.is_some() || self.link.has_segment())
            && self.shortage.is_none()
            && self.failure().is_none()
    }

    /// Whether every write has been handed back.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.flights.iter().all(|flight| flight.done)
    }

    /// Packs sealed records into one write, of at most 1 MiB and up to the end of a segment. Call
    /// it until it returns `None`, and again whenever there is room and sealed bytes are left.
    pub fn next_write(&mut self, records: &mut Records) -> Option<Write> {
        if records.sealed_bytes() == 0 {
            return None;
        }
        let room = self.room()?;
        let spare = self.spare_buffers.pop().unwrap_or_else(|| Aligned::with_capacity(BLOCK));
        let (buffer, seq) = records.take(room - BatchHeader::LEN, spare, |seq, transaction| {
            let (shard, ticket) = (self.shard, transaction.ticket());
            let takes_part = transaction.participants().contains(&shard);
            assert!(takes_part, "shard {shard} sealed ticket {ticket}, but is no participant");
            self.transactions.push_back((seq, transaction));
        });
        self.link.set_submitted(seq);
        if let Some(seq) = records.take_clearing() {
            self.link.cleared_in(seq);
        }
        Some(self.launch(buffer, seq))
    }

    /// The largest write that could start now.
    fn room(&mut self) -> Option<usize> {
        if !self.has_room() {
            return None;
        }
        let (segment, offset) =
            self.filling.get_or_insert_with(|| (Arc::new(self.link.take_segment()), FIRST_BATCH));
        Some(LARGEST_WRITE.min(segment.len - *offset) as usize)
    }

    /// Makes a batch of `buffer`, which has room for the header before its payload.
    fn launch(&mut self, mut buffer: Aligned, seq: Seq) -> Write {
        let (segment, offset) = self.filling.take().expect("the caller found room");
        let payload = &buffer[BatchHeader::LEN..];
        let header = BatchHeader {
            salt: segment.salt,
            boot: segment.boot,
            offset,
            number: self.durable_batch + self.flights.len() as u64 + 1,
            durable: self.durable_batch,
            payload_len: payload.len() as u32,
            payload_crc: crc32fast::hash(payload),
        };
        header.encode(&mut buffer);
        buffer.resize(header.padded_len());
        let len = buffer.len() as u64;
        self.flights.push_back(Flight { done: false, refused: false, len, seq });
        if offset + len < segment.len {
            self.filling = Some((Arc::clone(&segment), offset + len));
        }
        Write { number: header.number, segment, offset, buffer }
    }

    /// Takes back a write with its outcome, in any order. One that found no room, or was cut
    /// short, is kept for [`retry`](Self::retry). Any other error ends the log.
    pub fn written(&mut self, write: Write, result: io::Result<usize>) {
        let len = write.buffer.len();
        let result = result.and_then(|wrote| match wrote == len {
            true => Ok(()),
            false => Err(io::Error::new(
                io::ErrorKind::StorageFull,
                format!("only {wrote} of {len} bytes were written"),
            )),
        });
        let flight = self.flight_of(&write);
        (flight.done, flight.refused) = (true, result.is_err());
        if let Err(error) = result {
            return self.not_written(write, error);
        }
        if self.shortage.is_some() && !self.flights.iter().any(|flight| flight.refused) {
            self.shortage = None;
        }
        if self.failure().is_some() {
            return;
        }
        while let Some(flight) = self.flights.pop_front_if(|it| it.done && !it.refused) {
            self.durable_batch += 1;
            self.durable_bytes += flight.len;
            self.durable = flight.seq;
        }
        if write.buffer.capacity() <= LARGEST_KEPT_BUFFER {
            self.spare_buffers.push(write.buffer);
        }
    }

    fn flight_of(&mut self, write: &Write) -> &mut Flight {
        &mut self.flights[(write.number - self.durable_batch - 1) as usize]
    }

    #[cold]
    fn not_written(&mut self, write: Write, error: io::Error) {
        let error = StorageError::io("write", write.path(), error);
        if !error.is_lack_of_room() {
            return self.link.fail(error);
        }
        // Segments are allocated ahead, but a filesystem that copies on write needs new blocks.
        self.shortage = Some(self.space.shortage(Room::Exhausted, Some(error)));
        self.refused.push(write);
    }

    /// A write that found no room, to be done again. Ask a few times a second.
    pub fn retry(&mut self) -> Option<Write> {
        let write = self.refused.pop()?;
        self.flight_of(&write).done = false;
        Some(write)
    }

    /// Casts this shard's votes, and returns the last committed record. Where it casts the last
    /// vote of a transaction, it calls `wake` for each other participant.
    #[inline]
    pub fn commit(&mut self, wake: impl FnMut(u16)) -> Seq {
        if self.can_commit() {
            self.advance(wake);
        }
        self.committed
    }

    fn advance(&mut self, mut wake: impl FnMut(u16)) {
        self.committed = loop {
            let Some((seq, transaction)) = self.transactions.front() else { break self.durable };
            if *seq > self.durable {
                break self.durable;
            }
            if self.voted < *seq {
                self.voted = *seq;
                transaction.vote(self.shard, &mut wake);
            }
            if !transaction.is_decided() {
                break seq - 1;
            }
            self.transactions.pop_front();
        };
        self.link.set_committed(self.committed, self.durable_bytes);
    }

    /// Whether [`commit`](Self::commit) would now advance or cast a vote. To sleep safely,
    /// announce the sleep to whoever `wake` consults, and then check this.
    #[inline]
    pub fn can_commit(&self) -> bool {
        let is_waiting = |(seq, transaction): &(Seq, Arc<Transaction>)| {
            self.voted == *seq && !transaction.is_decided()
        };
        self.committed < self.durable
            && !self.transactions.front().is_some_and(is_waiting)
            && self.failure().is_none()
    }

    /// The first failure of a write or of the background work. After it nothing more is committed.
    #[inline]
    pub fn failure(&self) -> Option<&StorageError> {
        self.link.failure()
    }

    /// Makes a last checkpoint if there are background threads, stops them, and returns any failure.
    pub fn close(mut self) -> Result<()> {
        // An empty batch vouches for those before it, so that damage to the last of them cannot
        // pass for a torn tail.
        if self.is_idle() && self.durable > 0 && self.room().is_some() {
            let mut buffer = Aligned::with_capacity(BLOCK);
            buffer.resize(BatchHeader::LEN);
            let write = self.launch(buffer, self.durable);
            let result = write.perform();
            self.written(write, result);
        }
        self.link.finish();
        self.failure().cloned().map_or(Ok(()), Err)
    }
}
