//! What primaries and their followers say to each other, and its encoding.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, TryGetError};
use heatsink_engine::storage::Seq;

use super::Bucket;
use crate::cluster::NodeId;

/// No honest count gets this far, and sums of such numbers cannot overflow.
const MAX_COUNT: u64 = 1 << 62;

/// One shard of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Peer {
    /// The node.
    pub node: NodeId,
    /// Its core.
    pub core: u16,
}

/// Names a batch of one bucket's writes, and so the state of a copy that ends with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The epoch in which it was written.
    pub epoch: u64,
    /// It counts on across epochs.
    pub seq: u64,
}

impl Position {
    /// Of a copy that is incomplete, or that no primary has written to yet.
    pub const NONE: Self = Self { epoch: 0, seq: 0 };

    /// The position after one more batch in `epoch`.
    pub fn next(self, epoch: u64) -> Self {
        Self { epoch: if planted!(IgnoresEpochs) { 1 } else { epoch }, seq: self.seq + 1 }
    }
}

/// One bucket's writes in one log record of its primary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    /// The position that it follows.
    pub from: Position,
    /// The epoch in which it was written.
    pub epoch: u64,
    /// The record.
    pub record: Seq,
    /// The rows, which only the driver reads.
    pub effects: Bytes,
}

impl Batch {
    /// The position that it leads to.
    pub fn to(&self) -> Position {
        self.from.next(self.epoch)
    }
}

/// An unbroken run of frames from one shard to another. Later ones compare greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Session {
    /// The version of the first table that the sending process saw.
    pub process: u64,
    /// Counts that shard's sessions.
    pub number: u64,
}

/// What a primary says about one bucket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Follow me for the rest of this session, refuse older epochs, and say where you are.
    Open {
        /// The sender's epoch.
        epoch: u64,
        /// The version of a table that lists both nodes.
        table: u64,
        /// The sender's position.
        position: Position,
    },
    /// The next writes.
    Write(Batch),
    /// Drop your copy: a new one follows, mixed with the writes that are made meanwhile.
    Reset,
    /// Whole rows of that copy.
    Rows(Bytes),
    /// You now hold all that I do, at this position.
    Level(Position),
}

/// What a shard sends to another. Without steps it only asks for a grant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The sender.
    pub from: Peer,
    /// Its session with the receiver.
    pub session: Session,
    /// Counts the session's frames from 0.
    pub number: u64,
    /// The sender's last committed record.
    pub committed: Seq,
    /// In order.
    pub steps: Vec<(Bucket, Step)>,
}

/// A follower's answer to [`Step::Open`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Opened {
    /// The bucket.
    pub bucket: Bucket,
    /// The epoch that it was opened in.
    pub epoch: u64,
    /// Where the follower is, or `None` if it refuses.
    pub position: Option<Position>,
    /// For how much longer zone copies that it knows of may be in use.
    pub copies_for: Duration,
    /// What it has after the primary's position, if it can tell.
    pub missing: Vec<Batch>,
}

/// Confirms a frame, and grants a lease, for each bucket that is still open in the session.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    /// The frame's.
    pub session: Session,
    /// The frame's.
    pub number: u64,
    /// False if the frame was out of turn. It has then changed nothing, and the session is over.
    pub accepted: bool,
    /// The buckets that the follower has stopped following since its last reply.
    pub closed: Vec<Bucket>,
    /// One for each [`Step::Open`].
    pub opened: Vec<Opened>,
}

/// Bytes that no node would have sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a replication message is malformed")]
pub struct Malformed;

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self
    }
}

impl Step {
    /// The rows that it carries.
    pub fn effects(&self) -> Option<&Bytes> {
        match self {
            Self::Write(Batch { effects, .. }) | Self::Rows(effects) => Some(effects),
            Self::Open { .. } | Self::Reset | Self::Level(_) => None,
        }
    }
}

impl Frame {
    /// Whether it may end the receiver's lead of a bucket.
    pub fn opens(&self) -> bool {
        self.steps.iter().any(|(_, step)| matches!(step, Step::Open { .. }))
    }

    /// Appends what [`Frame::decode`] reads.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32_le(self.from.node.0);
        out.put_u16_le(self.from.core);
        put(out, [self.session.process, self.session.number, self.number, self.committed]);
        put_list(out, &self.steps, |out, (bucket, step)| {
            out.put_u16_le(*bucket);
            match step {
                Step::Open { epoch, table, position } => {
                    out.push(0);
                    put(out, [*epoch, *table, position.epoch, position.seq]);
                }
                Step::Write(batch) => {
                    out.push(1);
                    put_batch(out, batch);
                }
                Step::Reset => out.push(2),
                Step::Rows(rows) => {
                    out.push(3);
                    put_bytes(out, rows);
                }
                Step::Level(position) => {
                    out.push(4);
                    put(out, [position.epoch, position.seq]);
                }
            }
        });
    }

    /// Reads a frame, whose effects then share `input`.
    pub fn decode(mut input: Bytes) -> Result<Self, Malformed> {
        let it = &mut input;
        let frame = Self {
            from: Peer { node: NodeId(it.try_get_u32_le()?), core: it.try_get_u16_le()? },
            session: session(it)?,
            number: count(it)?,
            committed: count(it)?,
            steps: list(it, |it| Ok((it.try_get_u16_le()?, step(it)?)))?,
        };
        input.is_empty().then_some(frame).ok_or(Malformed)
    }
}

impl Reply {
    /// Appends what [`Reply::decode`] reads.
    pub fn encode(&self, out: &mut Vec<u8>) {
        put(out, [self.session.process, self.session.number, self.number]);
        out.push(self.accepted.into());
        put_list(out, &self.closed, |out, bucket| out.put_u16_le(*bucket));
        put_list(out, &self.opened, |out, opened| {
            out.put_u16_le(opened.bucket);
            put(out, [opened.epoch]);
            out.push(opened.position.is_some().into());
            opened.position.inspect(|position| put(out, [position.epoch, position.seq]));
            out.put_u32_le(opened.copies_for.as_micros().try_into().unwrap_or(u32::MAX));
            put_list(out, &opened.missing, put_batch);
        });
    }

    /// Reads a reply, whose effects then share `input`.
    pub fn decode(mut input: Bytes) -> Result<Self, Malformed> {
        let it = &mut input;
        let reply = Self {
            session: session(it)?,
            number: count(it)?,
            accepted: flag(it)?,
            closed: list(it, |it| Ok(it.try_get_u16_le()?))?,
            opened: list(it, |it| {
                Ok(Opened {
                    bucket: it.try_get_u16_le()?,
                    epoch: count(it)?,
                    position: flag(it)?.then(|| position(it)).transpose()?,
                    copies_for: Duration::from_micros(it.try_get_u32_le()?.into()),
                    missing: list(it, batch)?,
                })
            })?,
        };
        input.is_empty().then_some(reply).ok_or(Malformed)
    }
}

fn put<const N: usize>(out: &mut Vec<u8>, numbers: [u64; N]) {
    out.extend_from_slice(numbers.map(u64::to_le_bytes).as_flattened());
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put(out, [bytes.len() as u64]);
    out.extend_from_slice(bytes);
}

fn put_list<T>(out: &mut Vec<u8>, items: &[T], each: impl Fn(&mut Vec<u8>, &T)) {
    put(out, [items.len() as u64]);
    items.iter().for_each(|item| each(out, item));
}

fn put_batch(out: &mut Vec<u8>, batch: &Batch) {
    put(out, [batch.from.epoch, batch.from.seq, batch.epoch, batch.record]);
    put_bytes(out, &batch.effects);
}

fn count(input: &mut Bytes) -> Result<u64, Malformed> {
    Some(input.try_get_u64_le()?).filter(|&count| count < MAX_COUNT).ok_or(Malformed)
}

fn flag(input: &mut Bytes) -> Result<bool, Malformed> {
    [false, true].get(usize::from(input.try_get_u8()?)).copied().ok_or(Malformed)
}

fn bytes(input: &mut Bytes) -> Result<Bytes, Malformed> {
    let len = count(input)? as usize;
    (len <= input.len()).then(|| input.split_to(len)).ok_or(Malformed)
}

fn list<T>(
    input: &mut Bytes,
    each: impl Fn(&mut Bytes) -> Result<T, Malformed>,
) -> Result<Vec<T>, Malformed> {
    (0..count(input)?).map(|_| each(input)).collect()
}

fn session(input: &mut Bytes) -> Result<Session, Malformed> {
    Ok(Session { process: count(input)?, number: count(input)? })
}

fn position(input: &mut Bytes) -> Result<Position, Malformed> {
    Ok(Position { epoch: count(input)?, seq: count(input)? })
}

fn batch(input: &mut Bytes) -> Result<Batch, Malformed> {
    let (from, epoch, record) = (position(input)?, count(input)?, input.try_get_u64_le()?);
    let batch = Batch { from, epoch, record, effects: bytes(input)? };
    (epoch >= from.epoch.max(1)).then_some(batch).ok_or(Malformed)
}

fn step(it: &mut Bytes) -> Result<Step, Malformed> {
    Ok(match it.try_get_u8()? {
        0 => Step::Open { epoch: count(it)?, table: count(it)?, position: position(it)? },
        1 => Step::Write(batch(it)?),
        2 => Step::Reset,
        3 => Step::Rows(bytes(it)?),
        4 => Step::Level(position(it)?),
        _ => return Err(Malformed),
    })
}
