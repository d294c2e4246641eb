//! Retries the waiters of keys that have been written.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use heatsink_engine::{Claimant, OwnedKey, Row};

use super::table::Waiter;
use crate::commands::{Call, CommandError, Run, View};
use crate::partition::{Answer, Partition};
use crate::shard_set::ShardSet;

/// Keys with waiters to look at, by the number to go on from. Taking the lowest first keeps the
/// order of age across keys too.
type Due = BTreeMap<u64, Vec<OwnedKey>>;

impl Partition {
    /// Whether an awaited key has been written since its waiters were last looked at.
    #[inline]
    pub fn has_woken_waiters(&self) -> bool {
        self.data.has_broken_claim(Claimant::Waiter)
    }
}

impl View<'_> {
    /// Serves those who wait for what was just written, unless a transaction or script goes on.
    #[inline]
    pub fn wake_waiters(&mut self) {
        if self.partitions.iter().flatten().any(|it| it.has_woken_waiters()) && self.caller.may_park
        {
            self.serve_waiters(Due::new());
        }
    }

    /// Begins a loan by going on with the keys that have stalled in its shards.
    pub fn resume_waiters(&mut self) {
        let held = self.partitions.iter_mut().flatten();
        let keys: Vec<_> = held.flat_map(|it| it.waiters.unstall()).collect();
        if !keys.is_empty() {
            self.serve_waiters(Due::from([(0, keys)]));
        }
    }

    #[inline(never)]
    fn serve_waiters(&mut self, mut due: Due) {
        let (db, caller) = (self.db, self.caller);
        self.collect_written(&mut due, None);
        while let Some((from, keys)) = due.pop_first() {
            let mut keys = keys.into_iter();
            // A retry may write a key that has older waiters, and those then come first.
            while due.first_key_value().is_none_or(|(&first, _)| first >= from)
                && let Some(key) = keys.next()
            {
                self.step(key, from, &mut due);
            }
            keys.for_each(|key| due.entry(from).or_default().push(key));
        }
        (self.db, self.caller) = (db, caller);
    }

    /// Makes the written keys due. What a waiter does to its own keys helps no older waiter.
    fn collect_written(&mut self, due: &mut Due, writer: Option<&Waiter>) {
        for partition in self.partitions.iter_mut().flatten() {
            while let Some(key) = partition.data.next_broken_claim(Claimant::Waiter) {
                if partition.waiters.next(&key, 0, false).is_some() {
                    partition.data.claim(Claimant::Waiter, key.db(), key.key());
                    if writer.is_none_or(|writer| writer.keys.iter().all(|it| it.1 != key)) {
                        due.entry(0).or_default().push(key);
                    }
                }
            }
        }
    }

    /// Deals with the key's waiter that has number `from`, and makes the next one due.
    fn step(&mut self, key: OwnedKey, from: u64, due: &mut Due) {
        let Partition { data, waiters, .. } = self.partition(key.key());
        if waiters.stalled.contains_key(&key) {
            return;
        }
        let kind = data.get(key.db(), key.key()).map(Row::kind);
        let Some(waiter) = waiters.next(&key, from, kind.is_none()).cloned() else { return };
        if waiter.number > from {
            return due.entry(waiter.number).or_default().push(key);
        }
        if !waiter.has_ended() && (waiter.is_eager() || kind == Some(waiter.kind)) {
            (self.db, self.caller) = (waiter.db, waiter.caller);
            if let Some(shards) = self.hindrance(&waiter) {
                return self.partition(key.key()).waiters.stall(key.clone(), from, shards);
            }
            self.retry(&waiter);
            self.collect_written(due, Some(&waiter));
        }
        due.entry(from + 1).or_default().push(key);
    }

    /// The shards of the loan that the waiter needs, if it cannot be retried in this view.
    fn hindrance(&mut self, waiter: &Waiter) -> Option<ShardSet> {
        let call = Call::of(&waiter.request, 0);
        let can_run = match self.partitions.len() {
            1 if self.node.cores.len() == 1 => true,
            1 => {
                waiter.shards.len() == 1
                    && !(call.resolved.command.writes() && self.writes_a_copied_key(&call))
            }
            _ => waiter.shards.iter().all(|shard| self.partitions[shard].is_some()),
        };
        if !can_run {
            return Some(waiter.shards);
        }
        // It might take from another of its keys what an older waiter is about to get.
        waiter.keys.iter().find_map(|(_, key)| {
            let stall = self.partition(key.key()).waiters.stalled.get(key)?;
            (stall.number < waiter.number).then_some(stall.shards)
        })
    }

    /// Runs a waiter's command again. Its shards are all here, so nothing else can end its wait.
    fn retry(&mut self, waiter: &Arc<Waiter>) {
        // The news that a client has gone may still be in the mail.
        if self.node.clients.is_open(waiter.caller.address.client) {
            let Some(answer) = self.attempt(waiter) else {
                if !waiter.tried.swap(true, Ordering::SeqCst) {
                    for (shard, key) in waiter.places() {
                        self.partition(key).waiters.insert(shard, waiter);
                    }
                }
                return;
            };
            // The answer waits for one shard's log. A transaction ties that to the others'.
            self.tally.wrote = true;
            self.partition(waiter.keys[0].1.key()).answers.push(answer);
        }
        waiter.end();
        waiter.places().for_each(|(_, key)| drop(self.partition(key).unlist(waiter.number)));
    }

    /// The waiter's answer, unless it has to go on waiting.
    fn attempt(&mut self, waiter: &Waiter) -> Option<Answer> {
        let call = Call::of(&waiter.request, 0);
        let Run::Data(handler) = call.resolved.command.run else {
            unreachable!("{} blocks, so it needs no session", call.name());
        };
        waiter.places().for_each(|(_, key)| self.partition(key).waiters.retrying = true);
        let mut answer = Answer::new(waiter.caller, |_| {});
        let outcome =
            self.check_again(&call).and_then(|()| handler(self, &call, &mut answer.reply));
        waiter.places().for_each(|(_, key)| self.partition(key).waiters.retrying = false);
        match outcome {
            Ok(()) => Some(answer),
            Err(CommandError::Parked) => None,
            Err(error) => Some(Answer::new(waiter.caller, |reply| reply.error(error))),
        }
    }
}
