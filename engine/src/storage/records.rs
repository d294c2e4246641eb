//! Collects a shard's effects into records, in the buffer that the log will write.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use super::buffer::{Aligned, BLOCK};
use super::effect::{Effect, ElementsName, RowName, STRING};
use super::format::{BatchHeader, RecordHeader};
use super::row::Content;
use super::{BUCKETS, BucketOf, Census, Seq, Transaction};

/// The records of one shard that the log has not taken yet.
///
/// Effects are appended to the open record. A record is the unit of commit and recovery: after a
/// crash, all of its effects are there or none. The caller bounds the memory, by holding back
/// writers while [`sealed_bytes`](Self::sealed_bytes) is high.
pub struct Records {
    bucket_of: BucketOf,
    /// Room for a batch header, the bytes already taken, the sealed records, the open record.
    buffer: Aligned,
    sealed_start: usize,
    open_start: usize,
    open_seq: Seq,
    last_ticket: u64,
    /// The last record that clears anything, until the log has heard of it.
    cleared_in: Option<Seq>,
    /// For each sealed record, the bytes not yet taken and its transaction.
    sealed: VecDeque<(usize, Option<Arc<Transaction>>)>,
}

#[inline]
fn checked(bucket: u16) -> u16 {
    assert!(bucket < BUCKETS, "bucket {bucket} is not below {BUCKETS}");
    bucket
}

/// Appends effects on the elements of one collection.
pub struct Elements<'a> {
    name: ElementsName,
    buffer: &'a mut Aligned,
}

impl Elements<'_> {
    /// Sets an element, or removes it.
    #[inline]
    pub fn set(&mut self, name: &[u8], value: Option<&[u8]>) {
        Effect::Element(self.name, name, value).encode(self.buffer);
    }

    /// Removes them all. The id must not be used again.
    pub fn drop_all(self) {
        Effect::DropElements(self.name).encode(self.buffer);
    }
}

impl Records {
    /// Starts a boot's records, with record 1 open.
    pub fn new(bucket_of: BucketOf) -> Self {
        let mut buffer = Aligned::with_capacity(BLOCK);
        buffer.resize(BatchHeader::LEN + RecordHeader::LEN);
        Self {
            bucket_of,
            buffer,
            sealed_start: BatchHeader::LEN,
            open_start: BatchHeader::LEN,
            open_seq: 1,
            last_ticket: 0,
            cleared_in: None,
            sealed: VecDeque::new(),
        }
    }

    /// Stores a string under `key`.
    #[inline]
    pub fn put(&mut self, db: u16, key: &[u8], deadline: Option<u64>, value: &[u8]) {
        self.put_kind(db, key, STRING, deadline, value);
    }

    /// Stores a value of any kind under `key`.
    #[inline]
    pub fn put_kind(&mut self, db: u16, key: &[u8], kind: u8, deadline: Option<u64>, value: &[u8]) {
        Effect::Put(self.name(db, key), Content { kind, deadline, value }).encode(&mut self.buffer);
    }

    /// The elements that the collection at `key` keeps under `id`.
    pub fn elements(&mut self, db: u16, key: &[u8], id: u64) -> Elements<'_> {
        let name = ElementsName { db, bucket: self.name(db, key).bucket, id };
        Elements { name, buffer: &mut self.buffer }
    }

    #[inline]
    fn name<'a>(&self, db: u16, key: &'a [u8]) -> RowName<'a> {
        RowName { db, bucket: checked((self.bucket_of)(key)), key }
    }

    /// Removes `key`.
    #[inline]
    pub fn delete(&mut self, db: u16, key: &[u8]) {
        Effect::Delete(self.name(db, key)).encode(&mut self.buffer);
    }

    /// Removes every key of database `db`.
    pub fn clear(&mut self, db: u16) {
        self.clearing(Effect::Clear(db));
    }

    /// Removes the keys of one bucket of database `db`, and leaves its census inexact.
    pub fn clear_bucket(&mut self, db: u16, bucket: u16) {
        self.clearing(Effect::ClearBucket(Some(db), checked(bucket)));
    }

    /// Does [`clear_bucket`](Self::clear_bucket) in every database.
    pub fn drop_bucket(&mut self, bucket: u16) {
        self.clearing(Effect::ClearBucket(None, checked(bucket)));
    }

    fn clearing(&mut self, effect: Effect<'_>) {
        effect.encode(&mut self.buffer);
        self.cleared_in = Some(self.open_seq);
    }

    /// The last record that clears anything, once.
    #[inline]
    pub(super) fn take_clearing(&mut self) -> Option<Seq> {
        self.cleared_in.take()
    }

    /// Notes how many keys database `db` holds after the effects so far.
    pub fn census(&mut self, db: u16, census: Census) {
        Effect::Census(db, census).encode(&mut self.buffer);
    }

    /// Exchanges the contents of two databases.
    pub fn swap(&mut self, a: u16, b: u16) {
        Effect::Swap(a, b).encode(&mut self.buffer);
    }

    /// Closes the open record, which may be empty, and returns its number.
    ///
    /// # Panics
    /// If the transaction's ticket is not above every ticket sealed before.
    pub fn seal(&mut self, transaction: Option<Arc<Transaction>>) -> Seq {
        let seq = self.open_seq;
        let effects_len = self.open_bytes() as u64;
        let mut header = RecordHeader { seq, effects_len, ticket: 0, participants: 0 };
        if let Some(transaction) = &transaction {
            let (ticket, last) = (transaction.ticket(), self.last_ticket);
            assert!(ticket > last, "ticket {ticket} was sealed after ticket {last}");
            self.last_ticket = ticket;
            header.ticket = ticket;
            header.participants = transaction.participants().len() as u32;
            for shard in transaction.participants() {
                self.buffer.extend(&shard.to_le_bytes());
            }
        }
        header.encode(&mut self.buffer[self.open_start..]);
        let end = self.buffer.len();
        self.sealed.push_back((end - self.open_start, transaction));
        self.buffer.resize(end + RecordHeader::LEN);
        self.open_start = end;
        self.open_seq += 1;
        seq
    }

    /// The number that the open record will get.
    #[inline]
    pub fn open_seq(&self) -> Seq {
        self.open_seq
    }

    /// The size of the effects in the open record.
    #[inline]
    pub fn open_bytes(&self) -> usize {
        self.buffer.len() - self.open_start - RecordHeader::LEN
    }

    /// The size of the sealed records that the log has not taken.
    #[inline]
    pub fn sealed_bytes(&self) -> usize {
        self.open_start - self.sealed_start
    }

    /// Forgets the records, which must all be sealed, for a shard that has no log.
    pub fn discard(&mut self) {
        assert_eq!(self.open_bytes(), 0, "the open record has effects");
        if self.buffer.capacity() > 1 << 20 {
            self.buffer = Aligned::with_capacity(BLOCK);
        }
        self.buffer.resize(BatchHeader::LEN + RecordHeader::LEN);
        (self.sealed_start, self.open_start) = (BatchHeader::LEN, BatchHeader::LEN);
        self.sealed.clear();
    }

    /// Takes up to `limit` sealed bytes, behind room for a batch header, in exchange for `spare`.
    /// Also returns the last record now wholly taken, and passes on the transactions up to it.
    pub(super) fn take(
        &mut self,
        limit: usize,
        mut spare: Aligned,
        mut each_transaction: impl FnMut(Seq, Arc<Transaction>),
    ) -> (Aligned, Seq) {
        let len = limit.min(self.sealed_bytes());
        let (start, end) = (self.sealed_start, self.sealed_start + len);
        let rest = self.buffer.len() - end;
        self.sealed_start = end;
        spare.resize(BatchHeader::LEN);
        if start == BatchHeader::LEN && rest <= len {
            // The usual case: the buffer itself is written, and only the open record is copied.
            spare = self.move_rest_to(spare);
            spare.resize(end);
        } else {
            spare.extend(&self.buffer[start..end]);
            // Moving no more than was taken keeps the cost linear.
            if rest <= end {
                self.move_rest_to(Aligned::with_capacity(BatchHeader::LEN + rest));
            }
        }

        let mut seq = self.open_seq - 1 - self.sealed.len() as u64;
        let mut left = len;
        while let Some((bytes, transaction)) = self.sealed.pop_front_if(|it| it.0 <= left) {
            left -= bytes;
            seq += 1;
            if let Some(transaction) = transaction {
                each_transaction(seq, transaction);
            }
        }
        if let Some((bytes, _)) = self.sealed.front_mut() {
            *bytes -= left;
        }
        (spare, seq)
    }

    /// Carries on in `buffer` with the bytes not yet taken, and returns the old buffer.
    fn move_rest_to(&mut self, mut buffer: Aligned) -> Aligned {
        buffer.resize(BatchHeader::LEN);
        buffer.extend(&self.buffer[self.sealed_start..]);
        self.open_start -= self.sealed_start - BatchHeader::LEN;
        self.sealed_start = BatchHeader::LEN;
        mem::replace(&mut self.buffer, buffer)
    }
}
