//! Keeps a durable shard within its memory, by dropping rows that the tree has.

use std::num::NonZero;

use super::Shard;
use crate::cache::Place;
use crate::eviction::Scope;
use crate::journal::record_of;
use crate::key::{Db, Key, OwnedKey, SYSTEM_DB};
use crate::row::Row;
use crate::storage::Seq;

/// The most that one step frees, which keeps it to a few hundred microseconds.
const STEP_BYTES: usize = 512 << 10;
/// Rows go in batches of at least this part of the budget.
const SLACK: usize = 512;

/// Writers wait once the rows are an eighth over their budget, and at least this much.
const OVERDRAFT_BYTES: usize = 256 << 10;

/// How much memory a durable shard may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allotment {
    /// For its rows.
    pub rows: usize,
    /// For its tree's buffers and caches, or 0 for no limit.
    pub storage: u64,
    /// For one key.
    pub key: usize,
}

impl Shard {
    /// Sets the limits. Where they leave room, rows are read back in.
    pub fn allot(&mut self, Allotment { rows, storage, key }: Allotment) {
        let Some(cache) = &mut self.cache else { return };
        cache.source.tree.set_memory(storage);
        (cache.budget, self.giant_bytes) = (rows, NonZero::new(key / 8 * 7));
        self.warm_again();
    }

    /// Changes only the memory for rows, as other shards need more or less.
    #[inline]
    pub fn set_row_budget(&mut self, bytes: usize) {
        self.cache.iter_mut().for_each(|cache| cache.budget = bytes);
    }

    pub(super) fn warm_again(&mut self) {
        let shelves = self.cache.iter_mut().flat_map(|cache| cache.shelves.iter_mut().enumerate());
        for (_, shelf) in shelves.filter(|(db, _)| self.partial & 1 << db != 0) {
            shelf.warmed.get_or_insert_with(Place::default);
        }
    }

    /// The memory of the rows, and of the notes that keys are absent.
    pub fn cached_bytes(&self) -> usize {
        self.usage().bytes + self.cache.as_ref().map_or(0, |cache| cache.bytes())
    }

    /// Whether writers have to wait for a checkpoint, without which too few rows can go.
    pub fn lacks_memory(&self) -> bool {
        let (Some(cache), Some(journal)) = (&self.cache, &self.journal) else { return false };
        cache.is_short && journal.latest() > cache.source.tree.checkpointed()
    }

    /// Drops some rows if there are too many, and returns whether another step should follow.
    pub fn trim(&mut self) -> bool {
        let used = self.cached_bytes();
        let (Some(cache), Some(journal)) = (&mut self.cache, &self.journal) else { return false };
        let (budget, horizon, latest) = (cache.budget, cache.horizon(), journal.latest());
        let is_short = |used| used > budget.saturating_add(OVERDRAFT_BYTES.max(budget / 8));
        cache.is_short = is_short(used);
        if used <= budget / 2 && self.partial == 0 {
            return false;
        }
        let notes_since = *cache.notes_since.get_or_insert(latest);
        self.age_notes();
        let Some(excess @ 1..) = used.checked_sub(budget) else { return false };
        let wanted = STEP_BYTES.min(excess + budget / SLACK);
        let freed =
            if notes_since <= horizon { self.drop_rows(Scope::ALL, wanted, horizon) } else { 0 };
        let cache = self.cache();
        if notes_since > horizon || (freed < wanted && excess > budget / 32) {
            cache.hurry(latest);
        }
        cache.is_short = is_short(used - freed);
        freed > 0 && freed < excess
    }

    /// Drops rows that were last written up to the record `horizon`.
    fn drop_rows(&mut self, scope: Scope, bytes: usize, mut horizon: Seq) -> usize {
        let Some(open) = self.journal.as_ref().map(|journal| journal.open()) else { return 0 };
        if let (Some(ledger), Some(cache)) = (&self.ledger, &mut self.cache) {
            cache.shelves.iter_mut().for_each(|it| it.emptied.retain(|_, seq| *seq > horizon));
            // A row that is read back has no stamp, so its reader would not wait for the backups.
            horizon = horizon.min(ledger.committed);
        }
        let may_go = |_, row: &Row| record_of(row.stamp(), open) <= horizon;
        self.evict_rows(scope, bytes, may_go, |shard, db, row| {
            shard.hide(db, &row);
            shard.cache().stats.evicted += 1;
            shard.free(row);
        })
    }

    /// [`Shard::evict`] for a durable shard. What cannot go yet is checkpointed.
    pub(super) fn drop_for_quota(&mut self, scope: Scope, bytes: usize) -> usize {
        let (Some(cache), Some(journal)) = (&mut self.cache, &self.journal) else { return 0 };
        let (horizon, latest) = (cache.horizon(), journal.latest());
        cache.is_past_quota = true;
        let may_try = *cache.notes_since.get_or_insert(latest) <= horizon
            && cache.all_dirty_at != Some(horizon);
        let freed = if may_try { self.drop_rows(scope, bytes, horizon) } else { 0 };
        let cache = self.cache();
        if freed == 0 && latest > horizon {
            cache.all_dirty_at = Some(horizon);
            cache.hurry(latest);
        }
        freed
    }

    /// Follows a row out of its table.
    pub(super) fn hide(&mut self, db: Db, row: &Row) {
        self.partial |= 1 << db;
        let bucket_of = self.cache().source.bucket_of;
        let shelf = self.cache().shelf(db);
        shelf.hide(|| bucket_of(row.key()), row);
        if !shelf.absent.is_empty() {
            shelf.absent.remove(Key::new(row.key()));
        }
    }

    fn age_notes(&mut self) {
        let cache = self.cache();
        let young: usize = cache.shelves.iter().map(|shelf| shelf.absent.young_bytes()).sum();
        if young <= cache.budget / 32 && cache.bytes() <= cache.budget / 8 {
            return;
        }
        let horizon = cache.horizon();
        for db in 0..=SYSTEM_DB {
            match self.cache().shelf(db).absent.age(horizon) {
                Ok(table) => self.discard_whole(table),
                Err(seq) => self.cache().hurry(seq),
            }
        }
    }

    /// The cache's share of [`Shard::upkeep`].
    pub(super) fn tend_cache(&mut self) {
        let (used, now) = (self.cached_bytes(), self.now);
        let Some(cache) = &mut self.cache else { return };
        cache.source.forget_checkpointed_swaps();
        // Compaction must not drop what a resident row is still counted for.
        let now =
            now.saturating_sub(self.ledger.as_ref().map_or(0, |_| super::ledger::GRACE_MILLIS));
        let clock = self.tables.iter().fold(now, |clock, table| clock.min(table.soonest()));
        cache.source.tree.set_clock(clock);
        let is_giant = |key: &OwnedKey| {
            let row = self.tables[usize::from(key.db())].find(key.key());
            row.is_some_and(|(_, row)| {
                self.giant_bytes.is_some_and(|most| row.footprint() > most.get())
            })
        };
        cache.giants.retain(is_giant);
        let is_idle = self.partial == 0 && cache.flights.is_empty() && used < cache.budget / 3;
        if !std::mem::take(&mut cache.is_past_quota)
            && is_idle
            && cache.notes_since.take().is_some()
        {
            for db in 0..=SYSTEM_DB {
                let notes = std::mem::take(&mut self.cache().shelf(db).absent);
                notes.into_tables().into_iter().for_each(|table| self.discard_whole(table));
            }
        }
        self.walk_on();
        self.recount_if_due();
    }

    #[inline]
    pub(super) fn is_giant(&self, bytes: usize) -> bool {
        self.giant_bytes.is_some_and(|most| bytes > most.get())
    }

    #[cold]
    pub(super) fn note_giant(&mut self, db: Db, bytes: &[u8]) {
        let (giants, key) = (&mut self.cache().giants, Key::new(bytes));
        if !giants.iter().any(|giant| giant.is(db, key)) {
            giants.push(OwnedKey::new(db, key));
        }
    }

    /// Whether some resident key is close to the limit on one key.
    #[inline]
    pub fn has_giants(&self) -> bool {
        self.cache.as_ref().is_some_and(|cache| !cache.giants.is_empty())
    }
}
