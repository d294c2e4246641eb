//! Collects a shard's effects into records, in the buffer that the log will write.

use std::collections::VecDeque;
use std::sync::Arc;

use super::buffer::{Aligned, BLOCK};
use super::effect::{Effect, RowName, STRING};
use super::{BucketOf, Seq, Transaction};

const BATCH_HEADER: usize = 64;
const RECORD_HEADER: usize = 28;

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
    /// For each sealed record, the bytes not yet taken and its transaction.
    sealed: VecDeque<(usize, Option<Arc<Transaction>>)>,
}

impl Records {
    /// Starts a boot's records, with record 1 open.
    pub fn new(bucket_of: BucketOf) -> Self {
        let mut buffer = Aligned::with_capacity(BLOCK);
        buffer.resize(BATCH_HEADER + RECORD_HEADER);
        Self {
            bucket_of,
            buffer,
            sealed_start: BATCH_HEADER,
            open_start: BATCH_HEADER,
            open_seq: 1,
            last_ticket: 0,
            sealed: VecDeque::new(),
        }
    }

    /// Stores a string under `key`.
    #[inline]
    pub fn put(&mut self, db: u16, key: &[u8], deadline: Option<u64>, value: &[u8]) {
        let name = RowName { db, bucket: (self.bucket_of)(key), key };
        Effect::Put { name, kind: STRING, deadline, value }.encode(&mut self.buffer);
    }

    /// Removes `key`.
    #[inline]
    pub fn delete(&mut self, db: u16, key: &[u8]) {
        Effect::Delete(RowName { db, bucket: (self.bucket_of)(key), key }).encode(&mut self.buffer);
    }

    /// Removes every key of database `db`.
    pub fn clear(&mut self, db: u16) {
        Effect::Clear(db).encode(&mut self.buffer);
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
        if let Some(transaction) = &transaction {
            let (ticket, last) = (transaction.ticket(), self.last_ticket);
            assert!(ticket > last, "ticket {ticket} was sealed after ticket {last}");
            self.last_ticket = ticket;
        }
        let end = self.buffer.len();
        self.sealed.push_back((end - self.open_start, transaction));
        self.buffer.resize(end + RECORD_HEADER);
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
        self.buffer.len() - self.open_start - RECORD_HEADER
    }

    /// The size of the sealed records that the log has not taken.
    #[inline]
    pub fn sealed_bytes(&self) -> usize {
        self.open_start - self.sealed_start
    }
}
