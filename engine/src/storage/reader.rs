//! Reads a log back as one stream of bytes.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::Seq;
use super::buffer::{Aligned, BLOCK};
use super::effect::{Effect, EffectHeader};
use super::error::{Context, Result, StorageError};
use super::format::{BatchHeader, RecordHeader};
use super::segment::{FIRST_BATCH, LogFolder, Segment};

/// One read at a time, and this short, leaves the disk to the log's own writes.
const READ_AHEAD: usize = 1 << 20;

pub(super) const LOST_BATCH: &str = "a batch that was durable fails its checksum";

/// A place between two records of one boot's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Position {
    pub segment: u64,
    /// Of the batch in which the next record starts.
    pub offset: u64,
    /// That batch's number.
    pub batch: u64,
    /// How much of that batch's payload lies before the position.
    pub skip: u64,
    /// The length of all batches before that one.
    pub log_bytes: u64,
    /// The last record before the position.
    pub seq: Seq,
    /// The last ticket before the position.
    pub ticket: u64,
}

impl Position {
    pub const START: Self = Self {
        segment: 0,
        offset: FIRST_BATCH,
        batch: 1,
        skip: 0,
        log_bytes: 0,
        seq: 0,
        ticket: 0,
    };
}

/// Why reading stopped.
pub(super) enum Stop {
    /// The next batch is not whole: the log ends here, or is damaged.
    BadBatch,
    Failed(StorageError),
}

impl From<StorageError> for Stop {
    fn from(error: StorageError) -> Self {
        Self::Failed(error)
    }
}

/// A segment, and the part of it that was read last.
pub(super) struct Window {
    segment: Segment,
    bytes: Aligned,
    covers: Range<u64>,
}

impl Window {
    pub fn new(segment: Segment) -> Self {
        Self { segment, bytes: Aligned::with_capacity(READ_AHEAD), covers: 0..0 }
    }

    fn open(&mut self, folder: &LogFolder, number: u64) -> Result<()> {
        self.segment = folder.open(number)?;
        self.covers = 0..0;
        Ok(())
    }

    /// Loads `len` bytes at `offset`, and returns where in `bytes` they start.
    fn load(&mut self, offset: u64, len: usize) -> Result<usize> {
        if offset < self.covers.start || offset + len as u64 > self.covers.end {
            let kept = if self.covers.contains(&offset) {
                let span = |to: u64| (to - self.covers.start) as usize;
                self.bytes.copy_within(span(offset)..span(self.covers.end), 0);
                (self.covers.end - offset) as usize
            } else {
                0
            };
            let end = self.segment.len.min(offset + len.max(READ_AHEAD) as u64);
            let len = (end - offset) as usize;
            self.bytes.resize(len.max(self.bytes.len()));
            let Segment { file, path, .. } = &self.segment;
            let rest = &mut self.bytes[kept..len];
            file.read_exact_at(rest, offset + kept as u64).doing("read", path)?;
            self.covers = offset..end;
        }
        Ok((offset - self.covers.start) as usize)
    }

    fn header(&mut self, offset: u64) -> Result<Option<BatchHeader>> {
        let start = self.load(offset, BLOCK)?;
        Ok(self.segment.batch_header(offset, &self.bytes[start..]))
    }

    /// The batch at `offset` if it is whole, and where in `bytes` its payload is.
    pub fn batch(&mut self, offset: u64) -> Result<Option<(BatchHeader, Range<usize>)>> {
        let Some(header) = self.header(offset)? else { return Ok(None) };
        let start = self.load(offset, header.padded_len())? + BatchHeader::LEN;
        let payload = start..start + header.payload_len as usize;
        let is_whole = crc32fast::hash(&self.bytes[payload.clone()]) == header.payload_crc;
        Ok(is_whole.then_some((header, payload)))
    }
}

/// Reads ahead, so it sees only what was durable when it was opened.
pub(super) struct Reader<'a> {
    folder: &'a LogFolder,
    window: Window,
    /// The batch that is loaded, or else the one to load next.
    at: Position,
    loaded: Option<BatchHeader>,
    /// The unread part of the loaded batch, within the window.
    unread: Range<usize>,
    /// Holds bytes that span batches.
    joined: Vec<u8>,
}

impl<'a> Reader<'a> {
    pub fn open(folder: &'a LogFolder, at: Position) -> Result<Self> {
        let window = Window::new(folder.open(at.segment)?);
        Ok(Self { folder, window, at, loaded: None, unread: 0..0, joined: Vec::new() })
    }

    /// Where to go on later. It has this meaning only between records.
    pub fn position(&self) -> Position {
        let Some(batch) = self.loaded else { return self.at };
        let mut at = self.at;
        if self.unread.is_empty() {
            let len = batch.padded_len() as u64;
            at = Position { offset: at.offset + len, batch: at.batch + 1, skip: 0, ..at };
            at.log_bytes += len;
            if at.offset == self.window.segment.len {
                (at.segment, at.offset) = (at.segment + 1, FIRST_BATCH);
            }
        } else {
            at.skip = u64::from(batch.payload_len) - self.unread.len() as u64;
        }
        at
    }

    fn next_batch(&mut self) -> Result<(), Stop> {
        self.at = self.position();
        self.loaded = None;
        if self.at.segment != self.window.segment.number {
            self.window.open(self.folder, self.at.segment)?;
        }
        let batch = self.window.batch(self.at.offset)?;
        let (header, payload) =
            batch.filter(|it| it.0.number == self.at.batch).ok_or(Stop::BadBatch)?;
        self.unread = payload.start + self.at.skip as usize..payload.end;
        self.loaded = Some(header);
        Ok(())
    }

    /// Consumes the next `len` bytes, or the rest of a batch if that is less.
    fn piece(&mut self, len: usize) -> Result<Range<usize>, Stop> {
        while self.unread.is_empty() {
            self.next_batch()?;
        }
        let start = self.unread.start;
        self.unread.start += len.min(self.unread.len());
        Ok(start..self.unread.start)
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&[u8], Stop> {
        if len > self.unread.len() {
            return self.take_across_batches(len);
        }
        self.unread.start += len;
        Ok(&self.window.bytes[self.unread.start - len..self.unread.start])
    }

    #[cold]
    fn take_across_batches(&mut self, len: usize) -> Result<&[u8], Stop> {
        self.joined.clear();
        self.joined.reserve_exact(len);
        while self.joined.len() < len {
            let piece = self.piece(len - self.joined.len())?;
            self.joined.extend_from_slice(&self.window.bytes[piece]);
        }
        Ok(&self.joined)
    }

    pub fn skip(&mut self, mut len: usize) -> Result<(), Stop> {
        while len > 0 {
            len -= self.piece(len)?.len();
        }
        Ok(())
    }

    /// Starts the next record. The caller takes or skips its effects and participants.
    pub fn record(&mut self) -> Result<RecordHeader, Stop> {
        let header = RecordHeader::decode(self.take(RecordHeader::LEN)?);
        if header.seq != self.at.seq + 1 {
            return Err(self.damaged("a record is out of sequence").into());
        }
        self.at.seq = header.seq;
        self.at.ticket = self.at.ticket.max(header.ticket);
        Ok(header)
    }

    /// Takes a record's effects, which are `left` bytes, and passes on each with its size.
    #[inline]
    pub fn effects(
        &mut self,
        mut left: u64,
        mut each: impl FnMut(Effect<'_>, usize) -> Result<()>,
    ) -> Result<(), Stop> {
        while left > 0 {
            let header = EffectHeader::decode(self.take(EffectHeader::LEN)?);
            let len = |header: &EffectHeader| (EffectHeader::LEN + header.body_len()) as u64;
            let Some(header) = header.filter(|header| len(header) <= left) else {
                return Err(self.damaged("a record holds a malformed effect").into());
            };
            left -= len(&header);
            each(header.with_body(self.take(header.body_len())?), header.body_len())?;
        }
        Ok(())
    }

    /// Reads the next record, which is known to have been written whole.
    #[inline]
    pub fn durable_record(
        &mut self,
        each: impl FnMut(Effect<'_>, usize) -> Result<()>,
    ) -> Result<()> {
        let read = self.record().and_then(|record| {
            self.effects(record.effects_len, each)?;
            self.skip(record.participants_len())
        });
        read.map_err(|stop| match stop {
            Stop::BadBatch => self.lost_batch(),
            Stop::Failed(error) => error,
        })
    }

    /// Blames the current batch.
    pub fn damaged(&self, problem: &'static str) -> StorageError {
        StorageError::damaged(&self.window.segment.path, self.at.offset, problem)
    }

    /// Blames the current batch, which is bad although it was once durable.
    fn lost_batch(&self) -> StorageError {
        self.damaged(LOST_BATCH)
    }

    /// After [`Stop::BadBatch`], checks that the batch can be a torn tail: nothing up to the end of
    /// segment `last` says that it was durable.
    pub fn check_tail(mut self, last: u64) -> Result<()> {
        let lost = self.lost_batch();
        if self.at.skip > 0 {
            return Err(lost);
        }
        let mut from = self.at.offset;
        for number in self.at.segment..=last {
            self.window.open(self.folder, number)?;
            // The log writes to a segment only once the next one exists.
            if number == last && (from > FIRST_BATCH || self.window.header(from)?.is_some()) {
                return Err(StorageError::Missing { path: self.folder.path(last + 1) });
            }
            for offset in (from..self.window.segment.len).step_by(BLOCK) {
                if self.window.header(offset)?.is_some_and(|later| later.durable >= self.at.batch) {
                    return Err(lost);
                }
            }
            from = FIRST_BATCH;
        }
        Ok(())
    }
}
