//! One shard's waiters, by key, by deadline and by client.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use heatsink_engine::collection::Kind;
use heatsink_engine::{Db, Key, OwnedKey};

use crate::commands::Resolved;
use crate::partition::Caller;
use crate::protocol::Batch;
use crate::shard_set::ShardSet;

/// The most memory that one shard's waiters may take.
const MAX_BYTES: usize = 256 << 20;
/// About what a waiter, or one of its keys, takes in these tables.
const ENTRY_BYTES: usize = 256;
/// One loan brings the shards of this many of a stalled key's waiters.
const WAITERS_PER_LOAN: usize = 64;

/// A parked request, shared by the shards of the keys that it awaits.
pub(super) struct Waiter {
    /// Counts up across the node, so the oldest has the lowest.
    pub number: u64,
    pub caller: Caller,
    pub db: Db,
    /// It holds just the one.
    pub request: Batch<Resolved>,
    /// The shards that a retry needs.
    pub shards: ShardSet,
    /// The distinct awaited keys with their shards, by shard.
    pub keys: Vec<(usize, OwnedKey)>,
    pub kind: Kind,
    pub minds_removal: bool,
    pub deadline: Option<Instant>,
    /// False for one that arrived behind a stalled key. It is owed an attempt, whatever its keys
    /// hold, and cannot run out before that.
    pub tried: AtomicBool,
    pub ended: AtomicBool,
}

impl Waiter {
    /// Ends the wait, and returns whether it was still on. Only then may the caller answer.
    pub fn end(&self) -> bool {
        !self.ended.swap(true, Ordering::SeqCst)
    }

    pub fn has_ended(&self) -> bool {
        self.ended.load(Ordering::SeqCst)
    }

    /// Whether it has to be retried even where its key holds nothing for it.
    pub fn is_eager(&self) -> bool {
        self.minds_removal || !self.tried.load(Ordering::SeqCst)
    }

    /// Each shard that lists it, with a key that leads there.
    pub fn places(&self) -> impl Iterator<Item = (usize, Key<'_>)> {
        self.keys.chunk_by(|a, b| a.0 == b.0).map(|keys| (keys[0].0, keys[0].1.key()))
    }

    pub fn keys_in(&self, shard: usize) -> impl Iterator<Item = &OwnedKey> {
        self.keys.iter().filter(move |it| it.0 == shard).map(|it| &it.1)
    }

    /// A key is kept in the request, here, in its queue and in the write hook.
    fn footprint(&self) -> usize {
        4 * self.request.capacity() + (2 + self.keys.len()) * ENTRY_BYTES
    }
}

/// The numbers of one key's waiters.
#[derive(Default)]
struct Queue {
    all: BTreeSet<u64>,
    eager: BTreeSet<u64>,
}

/// A key whose waiters are due, while the oldest of them has to wait for a loan.
#[derive(Clone, Copy)]
pub(super) struct Stall {
    pub number: u64,
    /// What the loan has to bring.
    pub shards: ShardSet,
}

#[derive(Default)]
pub struct Waiters {
    /// Each with the number of this shard.
    by_number: BTreeMap<u64, (usize, Arc<Waiter>)>,
    by_key: HashMap<OwnedKey, Queue>,
    by_deadline: BTreeSet<(Instant, u64)>,
    by_client: BTreeSet<(u64, u64)>,
    bytes: usize,
    pub(super) stalled: HashMap<OwnedKey, Stall>,
    /// The shards of a loan that has yet to be asked for.
    wanted: Option<ShardSet>,
    /// The command that is running is one of these waiters.
    pub(super) retrying: bool,
}

impl Waiters {
    /// When the first wait runs out.
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.by_deadline.first().map(|&(deadline, _)| deadline)
    }

    /// The shards that have to be borrowed for keys that have stalled since the last call.
    #[inline]
    pub fn take_wanted(&mut self) -> Option<ShardSet> {
        self.wanted.take()
    }

    pub(super) fn has_room_for(&self, waiter: &Waiter) -> bool {
        self.bytes + waiter.footprint() <= MAX_BYTES
    }

    /// Lists a waiter, or lists it anew after its first attempt.
    pub(super) fn insert(&mut self, shard: usize, waiter: &Arc<Waiter>) {
        let number = waiter.number;
        if self.by_number.insert(number, (shard, waiter.clone())).is_none() {
            self.bytes += waiter.footprint();
        }
        for key in waiter.keys_in(shard) {
            let queue = self.by_key.entry(key.clone()).or_default();
            queue.all.insert(number);
            match waiter.is_eager() {
                true => queue.eager.insert(number),
                false => queue.eager.remove(&number),
            };
        }
        self.by_client.insert((waiter.caller.address.client, number));
        if let Some(deadline) = waiter.deadline.filter(|_| waiter.tried.load(Ordering::SeqCst)) {
            self.by_deadline.insert((deadline, number));
        }
    }

    /// Removes a waiter, and visits the keys that then have none.
    pub(super) fn remove(
        &mut self,
        number: u64,
        mut deserted: impl FnMut(&OwnedKey),
    ) -> Option<Arc<Waiter>> {
        let (shard, waiter) = self.by_number.remove(&number)?;
        for key in waiter.keys_in(shard) {
            let queue = self.by_key.get_mut(key).expect("a waiter is in its keys' queues");
            queue.all.remove(&number);
            queue.eager.remove(&number);
            if queue.all.is_empty() {
                self.by_key.remove(key);
                self.stalled.remove(key);
                deserted(key);
            }
        }
        if self.by_key.is_empty() {
            self.by_key.shrink_to(1024);
        }
        self.by_client.remove(&(waiter.caller.address.client, number));
        waiter.deadline.inspect(|&deadline| _ = self.by_deadline.remove(&(deadline, number)));
        self.bytes -= waiter.footprint();
        Some(waiter)
    }

    pub(super) fn overdue(&self, now: Instant) -> Option<u64> {
        self.by_deadline.first().filter(|it| it.0 <= now).map(|it| it.1)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Waiter> {
        self.by_number.values().map(|it| &*it.1)
    }

    pub(super) fn of_client(&self, client: u64) -> Option<u64> {
        self.by_client.range((client, 0)..=(client, u64::MAX)).next().map(|it| it.1)
    }

    /// The oldest of a key's waiters from number `from` on.
    pub(super) fn next(&self, key: &OwnedKey, from: u64, only_eager: bool) -> Option<&Arc<Waiter>> {
        let queue = self.by_key.get(key)?;
        let number = if only_eager { &queue.eager } else { &queue.all }.range(from..).next()?;
        Some(&self.by_number[number].1)
    }

    /// Takes the stalled keys.
    pub(super) fn unstall(&mut self) -> impl Iterator<Item = OwnedKey> {
        self.wanted = None;
        std::mem::take(&mut self.stalled).into_keys()
    }

    /// Leaves a key's waiters from `number` on to a loan, which needs `shards` besides theirs.
    pub(super) fn stall(&mut self, key: OwnedKey, number: u64, shards: ShardSet) {
        let behind = self.by_key[&key].all.range(number..).take(WAITERS_PER_LOAN);
        let shards = behind.fold(shards, |all, it| all.union(self.by_number[it].1.shards));
        self.wanted = Some(self.wanted.unwrap_or_default().union(shards));
        self.stalled.insert(key, Stall { number, shards });
    }
}
