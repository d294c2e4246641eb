//! Reads the chain of tickets, and applies those for this core's shard in order.
//!
//! A ticket takes effect at the moment it is published. Local work takes effect when the core
//! last found the chain's end with every ticket applied. Together that is one order for all
//! commands of the node, which agrees with real time.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use crossbeam_utils::atomic::AtomicCell;
use heatsink_engine::Millis;
use heatsink_engine::storage::Transaction;

use super::Reactor;
use super::commit::Release;
use super::mail::Mail;
use super::part::Part;
use super::script::Guest;
use crate::commands::{Call, Route};
use crate::node::{Cursor, Ticket};
use crate::pubsub::{Delivery, Publication};
use crate::shard_set::ShardSet;

/// Every so many tickets wake all cores, since a sleeper's cursor keeps the chain in memory.
const WAKE_ALL_EVERY: u64 = 1024;
const FILTER_BITS: usize = 8192;

/// The hashes of the keys that a ticket writes, and some others.
pub struct WriteFilter([u64; FILTER_BITS / 64]);

impl Default for WriteFilter {
    fn default() -> Self {
        Self([0; _])
    }
}

impl WriteFilter {
    #[inline]
    pub fn add(&mut self, call: &Call<'_>) {
        let mut add = |hash: u64| self.0[hash as usize % FILTER_BITS / 64] |= 1 << (hash % 64);
        add(call.resolved.hash);
        if call.resolved.route != Route::Pieces {
            let others = call.resolved.command.keys.positions(call.args).skip(1);
            others.for_each(|at| add(call.key_at(at).hash));
        }
    }

    #[inline]
    fn may_have(&self, hash: u64) -> bool {
        self.0[hash as usize % FILTER_BITS / 64] & 1 << (hash % 64) != 0
    }
}

/// Work for some shards, each of which applies it in its turn.
pub struct Scattered {
    shards: ShardSet,
    kind: Kind,
    /// How many shards have yet to apply it.
    unapplied: AtomicUsize,
}

enum Kind {
    /// Each shard runs its part.
    Parts {
        /// In the order of the shards.
        parts: Box<[AtomicCell<Option<Box<Part>>>]>,
        /// The shards whose parts survive a crash together or not at all.
        participants: ShardSet,
        transaction: OnceLock<Arc<Transaction>>,
        writes: Option<Box<WriteFilter>>,
    },
    /// Each shard goes to this core, which runs work whose steps depend on each other.
    Loan { borrower: usize },
}

impl Scattered {
    pub fn new(
        shards: ShardSet,
        parts: impl Iterator<Item = Box<Part>>,
        participants: ShardSet,
        writes: Option<Box<WriteFilter>>,
    ) -> Self {
        let parts = parts.map(|part| AtomicCell::new(Some(part))).collect();
        let kind = Kind::Parts { parts, participants, transaction: OnceLock::new(), writes };
        Self { shards, kind, unapplied: AtomicUsize::new(shards.len()) }
    }

    pub fn loan(shards: ShardSet, borrower: usize) -> Self {
        Self { shards, kind: Kind::Loan { borrower }, unapplied: AtomicUsize::new(1) }
    }

    /// Says that one part has run, or that the loan has.
    pub fn applied(&self) {
        self.unapplied.fetch_sub(1, Ordering::SeqCst);
    }

    #[inline]
    fn is_applied(&self) -> bool {
        self.unapplied.load(Ordering::SeqCst) == 0
    }

    #[inline]
    fn may_write(&self, hash: u64, shard: usize) -> bool {
        self.shards.contains(shard)
            && match &self.kind {
                Kind::Parts { writes, .. } => writes.as_ref().is_some_and(|it| it.may_have(hash)),
                Kind::Loan { .. } => true,
            }
    }
}

/// What a ticket carries.
#[derive(Clone)]
pub enum Work {
    Shards(Arc<Scattered>),
    /// Messages, which every subscriber thereby gets in the same order.
    Publications(Arc<Delivery>),
}

impl From<Scattered> for Work {
    fn from(work: Scattered) -> Self {
        Self::Shards(Arc::new(work))
    }
}

/// Starts a node's chain.
pub fn new_chain() -> Cursor<Work> {
    Cursor::new(Work::Publications(Arc::default()))
}

/// One core's view of the chain.
pub struct Order {
    pub cursor: Cursor<Work>,
    /// Tickets for this core's shard that it has read and not applied.
    due: VecDeque<Ticket<Arc<Scattered>>>,
    /// Tickets with writes that some shard may not have applied.
    writing: Vec<Arc<Scattered>>,
    /// Released messages that wait for their ticket.
    pub publications: Vec<Publication>,
    /// How many of the node's messages this core has passed.
    pub delivered: u64,
}

impl Order {
    pub fn new(cursor: Cursor<Work>) -> Self {
        Self {
            cursor,
            due: VecDeque::new(),
            writing: Vec::new(),
            publications: Vec::new(),
            delivered: 0,
        }
    }

    /// Whether a ticket that has taken effect may still have to write a key with this hash.
    #[inline]
    pub fn may_write(&self, hash: u64, shard: usize) -> bool {
        self.writing.iter().any(|work| work.may_write(hash, shard) && !work.is_applied())
    }

    /// Whether no ticket waits, so that the shard's clock may move on to the core's.
    pub fn is_caught_up(&self) -> bool {
        self.due.is_empty() && !self.cursor.has_next()
    }

    pub fn forget_applied(&mut self) {
        self.writing.retain(|work| !work.is_applied());
    }
}

pub fn transaction(ticket: u64, participants: ShardSet) -> Arc<Transaction> {
    Transaction::new(ticket, participants.iter().map(|shard| shard as u16).collect())
}

impl Reactor {
    /// Appends `work` to the chain, wakes the `cores` that it concerns, and returns its number.
    pub(super) fn publish(&mut self, work: Work, cores: ShardSet) -> u64 {
        let number = self.append(work);
        self.announce(number, cores);
        number
    }

    pub(super) fn append(&self, work: Work) -> u64 {
        self.order.cursor.publish(work)
    }

    pub(super) fn announce(&mut self, number: u64, cores: ShardSet) {
        let everyone = number.is_multiple_of(WAKE_ALL_EVERY);
        self.wake_all(if everyone { ShardSet::all(self.node.cores.len()) } else { cores });
        self.submit_if_urgent();
        self.catch_up();
    }

    /// Whether the core's shard is here, with every ticket applied that the core has read.
    #[inline]
    pub(super) fn holds_own_shard(&self) -> bool {
        self.own[0].is_some() && self.order.due.is_empty()
    }

    /// Reads the chain to its end, and applies all that it can.
    #[inline]
    pub(super) fn catch_up(&mut self) {
        if self.order.cursor.has_next() || !self.order.due.is_empty() {
            self.read_chain();
            self.apply_due();
        }
    }

    fn read_chain(&mut self) {
        self.order.forget_applied();
        while let Some(Ticket { number, now, work }) =
            self.order.cursor.next(|| self.node.clock.millis(std::time::Instant::now()))
        {
            self.now_millis = self.now_millis.max(now);
            match work {
                Work::Publications(delivery) => self.pass(&delivery),
                Work::Shards(work) => {
                    if !matches!(work.kind, Kind::Parts { writes: None, .. }) {
                        self.order.writing.push(work.clone());
                    }
                    if work.shards.contains(self.core) {
                        self.order.due.push_back(Ticket { number, now, work });
                    }
                }
            }
        }
    }

    fn apply_due(&mut self) {
        while self.own[0].is_some()
            && let Some(Ticket { number, now, work }) = self.order.due.pop_front()
        {
            match &work.kind {
                Kind::Loan { borrower } => {
                    // Loans can follow each other without a gap, and must not starve the log.
                    self.flush_if_due();
                    let mut partition = self.own[0].take().expect("the shard is here");
                    partition.data.advance(now);
                    let (shard, committed) = (self.core, self.committed);
                    self.store_stats();
                    self.send(*borrower, Mail::Lend { shard, partition, committed });
                }
                Kind::Parts { parts, participants, transaction: shared, .. } => {
                    let place = work.shards.iter().position(|shard| shard == self.core);
                    let part = place.and_then(|place| parts[place].take()).expect("it has a part");
                    let durable = self.log.is_some() && participants.contains(self.core);
                    let shared =
                        durable.then(|| shared.get_or_init(|| transaction(number, *participants)));
                    self.apply_part(&work, part, now, shared.cloned());
                }
            }
        }
    }

    fn apply_part(
        &mut self,
        work: &Scattered,
        mut part: Box<Part>,
        now: Millis,
        transaction: Option<Arc<Transaction>>,
    ) {
        let guest =
            Guest { connection: None, loan: None, db: 0, now, caller: part.groups[0].caller };
        self.host(guest, |mut view| {
            view.advance();
            part.run(&mut view);
            if transaction.is_some() {
                view.shards().for_each(|shard| shard.seal(transaction.clone()));
            }
        });
        work.applied();
        let gate = self.finish_work();
        self.hold(gate, Release::Mail(part.origin, Mail::Part(part)));
    }
}
