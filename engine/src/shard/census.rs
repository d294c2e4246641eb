//! How many keys a database has, when some are on disk only.
//!
//! A write that reads nothing cannot tell whether it adds a key or replaces one. At a modest rate
//! the old key is therefore read first, and the count stays exact. Past that rate writes go
//! *blind*, and the count is an estimate until a checkpoint has been counted.

use std::time::Instant;

use super::Shard;
use crate::cache::{Count, Done, JobNumber, Outcome, Place, Recount};
use crate::feed::Change;
use crate::key::{DATABASES, Db};
use crate::row::Millis;
use crate::storage::{Census, Result, Snapshot};

/// Reads a millisecond that are spent on the count: about 5% of a core.
const LOOKS_PER_MILLI: u64 = 10;
const MOST_LOOKS_SAVED: u64 = 20_000;
/// How long the count is kept exact for whoever has waited for it.
const CAREFUL_MILLIS: Millis = 1000;
/// The same, for one that has not had to wait, and only has to get here.
const HOP_MILLIS: Millis = 10;
/// A recount follows once blind writes have paused for this long.
const CALM_MILLIS: Millis = 500;
/// A recount that nobody waits for is followed by a pause of so many times its length.
const RECOUNT_REST: Millis = 20;

impl Shard {
    /// The keys of a database, with those that have expired and are not yet removed. Unlike
    /// [`Shard::count`], it may be an estimate.
    pub fn census(&mut self, db: Db) -> Census {
        self.survey(db);
        let census = self.known_census(db);
        if !census.exact {
            self.cache().estimate_is_used = true;
        }
        census
    }

    fn assumed_count(&self, db: Db) -> Count {
        let resident = self.tables[usize::from(db)].totals();
        let hidden = self.cache.as_ref().map(|it| it.shelves[usize::from(db)].hidden);
        let Count { keys, expiring } = hidden.unwrap_or_default();
        Count { keys: keys + resident.keys as i64, expiring: expiring + resident.expiring as i64 }
    }

    /// The same, for statistics: no reply waits for it.
    pub fn known_census(&self, db: Db) -> Census {
        let Count { keys, expiring } = self.assumed_count(db);
        let exact = self.cache.as_ref().is_none_or(|it| !it.shelves[usize::from(db)].is_estimate);
        Census { keys: keys.max(0) as u64, expiring: expiring.min(keys).max(0) as u64, exact }
    }

    /// Adds the counts that have changed to the open record, so that they survive a restart.
    pub(super) fn log_census(&mut self) {
        if self.cache.is_none() || !self.journal.as_ref().is_some_and(|it| it.has_open_writes()) {
            return;
        }
        for db in 0..self.tables.len() as Db {
            let census = self.known_census(db);
            let logged = &mut self.cache().shelf(db).logged;
            if logged.map_or(census.keys > 0, |logged| logged != census) {
                *logged = Some(census);
                self.journal.iter_mut().for_each(|journal| journal.records.census(db, census));
            }
        }
    }

    fn must_look_before_write(&mut self) -> bool {
        self.now < self.cache().careful_until || self.hook.feed.wanted & Change::Created as u8 != 0
    }

    pub(super) fn should_look_before_write(&mut self, db: Db) -> bool {
        let (now, must) = (self.now, self.must_look_before_write());
        let cache = self.cache();
        let (saved, since) = cache.allowance;
        let saved = MOST_LOOKS_SAVED.min(saved + (now - since).saturating_mul(LOOKS_PER_MILLI));
        let shelf = cache.shelf(db);
        let has_count =
            !shelf.is_estimate || shelf.recount.as_ref().is_some_and(|it| !it.is_overtaken);
        let may = has_count && saved > 0;
        cache.allowance = (saved - u64::from(may), now);
        must || may
    }

    /// Whether an unknown key may be written as if it were absent.
    pub(super) fn write_blindly(&mut self, db: Db) -> bool {
        if self.must_look_before_write() {
            return false;
        }
        let now = self.now;
        let cache = self.cache();
        cache.shelf(db).lose_count();
        cache.stats.blind_writes += 1;
        cache.last_blind_write = now;
        true
    }

    /// Has the next [`Shard::read_wanted`] also wait until [`Shard::count`] needs no disk.
    pub fn want_count(&mut self, db: Db) {
        let now = self.now;
        let Some(cache) = &mut self.cache else { return };
        if cache.shelf(db).is_estimate {
            (cache.careful_until, cache.wait.count) = (Millis::MAX, true);
            self.recount_if_due();
        } else {
            cache.careful_until = cache.careful_until.max(now + HOP_MILLIS);
        }
    }

    /// Starts the recounts that are due.
    pub(super) fn recount_if_due(&mut self) {
        let now = self.now;
        let cache = self.cache();
        let is_awaited = cache.careful_until == Millis::MAX;
        let is_calm = now >= cache.last_blind_write + CALM_MILLIS;
        let is_worthwhile =
            !cache.is_warming() && now >= cache.next_recount && (is_calm || cache.estimate_is_used);
        if cache.shelves.iter().all(|shelf| !shelf.is_estimate) {
            if is_awaited {
                cache.careful_until = now + CAREFUL_MILLIS;
            }
        } else if is_awaited || is_worthwhile {
            (0..DATABASES).for_each(|db| self.recount(db));
        }
    }

    fn recount(&mut self, db: Db) {
        let shelf = self.cache().shelf(db);
        if !shelf.is_estimate || shelf.recount.is_some() {
            return;
        }
        // Keys may have been wanted, and their job has been given the next number.
        self.cache().start_draft();
        self.seal(None);
        let seq = self.journal.as_ref().map_or(0, |journal| journal.open() - 1);
        let assumed = self.assumed_count(db);
        let cache = self.cache();
        cache.last_job += 1;
        cache.estimate_is_used = false;
        let (job, era) = (cache.last_job, cache.shelf(db).era);
        cache.shelf(db).recount = Some(Recount { job, assumed, is_overtaken: false });
        let (queue, source) = (cache.readers.queue().clone(), cache.source.clone());
        let fail = cache.fail.clone();
        let count = move |snapshot: Result<Snapshot>| {
            queue.clone().run(move || {
                let (started, mut count) = (Instant::now(), Count::default());
                let walked = snapshot.map(|it| source.at(it)).map(|disk| {
                    disk.walk(db, disk.buckets(), &Place::default(), |_, stored| {
                        count.add(1, stored.deadline());
                        Ok(!queue.is_stopping())
                    })
                });
                let is_whole = walked.is_ok_and(|end| end.map_err(&*fail) == Ok(None));
                let took = started.elapsed().as_millis() as Millis;
                Some(Done {
                    job,
                    db,
                    era,
                    outcome: Outcome::Counted(is_whole.then_some(count), took),
                })
            });
        };
        cache.source.tree.snapshot_at(seq, Box::new(count));
    }

    pub(super) fn counted(&mut self, job: JobNumber, db: Db, count: Option<Count>, took: Millis) {
        let now = self.now;
        let cache = self.cache();
        cache.next_recount = now + took * RECOUNT_REST;
        let shelf = cache.shelf(db);
        match (shelf.recount.take_if(|recount| recount.job == job), count) {
            (None, _) => {}
            (Some(Recount { assumed, is_overtaken, .. }), Some(count)) => {
                shelf.hidden.keys += count.keys - assumed.keys;
                shelf.hidden.expiring += count.expiring - assumed.expiring;
                shelf.is_estimate = is_overtaken;
            }
            // The disk is full. Whoever waits has to count in place.
            (Some(_), None) => {
                cache.careful_until = now + CAREFUL_MILLIS;
                cache.next_recount = now + CAREFUL_MILLIS;
            }
        }
        self.recount_if_due();
    }
}
