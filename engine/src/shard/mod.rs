//! One shard's data, and the operations that commands are made of.

mod buckets;
mod capture;
mod census;
mod cold;
mod collections;
mod compact;
mod copying;
mod evict;
mod flush;
mod ledger;
mod survey;
mod trim;
mod undo;
mod upkeep;
mod walks;

pub use capture::Captured;
pub use cold::{OpenError, Use};
pub use compact::Compaction;
pub use copying::Copied;
pub use ledger::{Buckets, Progress, Shipment, is_progress_row};
pub use survey::{CURSOR_BITS, Cursor};
pub use trim::Allotment;

use std::num::NonZero;

use crate::cache::{self, Cache};
use crate::collection::pages::Pages;
use crate::eviction::Evictor;
use crate::feed::Change;
use crate::hook::{Claimant, Event, Hook, Tripwire};
use crate::journal::Journal;
use crate::key::{Db, Key, OwnedKey, SYSTEM_DB};
use crate::row::{Millis, Row, Value};
use crate::storage::Records;
use crate::table::{Position, Slot, Table, Totals};
use crate::undo::{Step, UndoLog};

/// What a write does to a key's deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    /// The key has none afterwards.
    Never,
    /// The key expires after this time.
    At(Millis),
    /// An existing key keeps the one it has.
    Keep,
}

impl From<Option<Millis>> for Expiry {
    fn from(deadline: Option<Millis>) -> Self {
        deadline.map_or(Self::Never, Self::At)
    }
}

/// The keys of one core. Every operation runs at once against memory. In a durable shard it
/// also notes which log record its result depends on: see [`Shard::take_gate`].
#[derive(Default)]
pub struct Shard {
    tables: [Table; SYSTEM_DB as usize + 1],
    now: Millis,
    hook: Hook,
    journal: Option<Journal>,
    cache: Option<Box<Cache>>,
    /// A bit for each database that has keys on disk only.
    partial: u32,
    /// A row past this size is close to the limit on one key.
    giant_bytes: Option<NonZero<usize>>,
    garbage: upkeep::Garbage,
    /// The database that upkeep looks at next.
    sweep: Db,
    expired: u64,
    evictor: Evictor,
    /// The last record that swapped databases, which changes rows without stamping them.
    swapped: Option<u32>,
    undo: UndoLog,
    capture: Option<Box<capture::Capture>>,
    /// Absent outside a cluster.
    ledger: Option<Box<ledger::Ledger>>,
    copying: Option<Box<copying::Copying>>,
}

impl Shard {
    /// A shard that lives in memory alone.
    pub fn in_memory() -> Self {
        Self::default()
    }

    /// A shard whose writes go to `records`.
    pub fn durable(records: Records) -> Self {
        Self { journal: Some(Journal::new(records)), ..Self::default() }
    }

    /// The time by which keys expire.
    #[inline]
    pub fn now(&self) -> Millis {
        self.now
    }

    /// Moves the time on. It never goes back.
    #[inline]
    pub fn advance(&mut self, now: Millis) {
        self.now = self.now.max(now);
    }

    /// Starts loading the rows of a few dozen keys, each given by its database and hash.
    #[inline]
    pub fn prefetch(&self, keys: impl Iterator<Item = (Db, u64)> + Clone) {
        keys.clone().for_each(|(db, hash)| self.tables[usize::from(db)].prefetch_slot(hash));
        keys.for_each(|(db, hash)| self.tables[usize::from(db)].prefetch_row(hash));
    }

    /// Finds a live row, and removes an expired one.
    #[inline(always)]
    fn find(&mut self, db: Db, key: Key<'_>) -> Option<Slot> {
        self.find_for(db, key, Use::Look)
    }

    #[inline(always)]
    fn find_for(&mut self, db: Db, key: Key<'_>, usage: Use) -> Option<Slot> {
        let Some((slot, row)) = self.tables[usize::from(db)].find(key) else {
            if let Some(journal) = &mut self.journal {
                journal.saw_absence();
                if self.is_partial_in(db) {
                    return self.find_cold(db, key.bytes, key.hash, usage);
                }
            }
            return None;
        };
        if let Some(journal) = &mut self.journal {
            journal.saw_row(row.stamp());
            self.swapped.inspect(|&stamp| journal.saw_row(stamp));
        }
        let overdue = row.next_deadline().is_some_and(|deadline| deadline < self.now);
        self.tables[usize::from(db)].touch(slot);
        (!overdue || self.expire(db, key.bytes, key.hash, slot)).then_some(slot)
    }

    /// Removes a row, or those of its parts, that have expired. Returns whether the row is left.
    ///
    /// The key comes in parts, which fit in registers. Whole, every caller of `find` would copy it
    /// through the stack, and wait there for its earlier stores to reach the cache.
    #[cold]
    fn expire(&mut self, db: Db, bytes: &[u8], hash: u64, slot: Slot) -> bool {
        self.spared()(self.tables[usize::from(db)].row(slot))
            || self.unasked(|shard| shard.expire_row(db, Key { bytes, hash }, slot, usize::MAX)).0
    }

    /// Removes at most `limit` parts one by one, and also returns how many that was.
    fn expire_row(&mut self, db: Db, key: Key<'_>, slot: Slot, limit: usize) -> (bool, usize) {
        let (now, row) = (self.now, self.tables[usize::from(db)].row(slot));
        let change = if row.is_expired(now) {
            self.expired += 1;
            Change::Expired
        } else if row.any_collection().and_then(|it| it.last_deadline()).is_some_and(|it| it < now)
        {
            Change::LastPartsExpired
        } else {
            let (count, left) = self.edit_at(db, key, slot, Event::Expired, |it, changes| {
                it.expire(now, limit, changes)
            });
            if count > 0 {
                self.hook.feed.note(db, key, Change::PartsExpired);
            }
            return (left, count);
        };
        self.hook.feed.note(db, key, change);
        let row = self.take(db, key, slot, Event::Expired);
        self.discard(db, row);
        (false, 0)
    }

    /// [`Shard::find`] for a caller that makes the row if there is none.
    #[inline(always)]
    fn find_to_write(&mut self, db: Db, key: Key<'_>, usage: Use) -> Option<Slot> {
        self.preserve(db, key);
        let slot = self.find_for(db, key, usage);
        if slot.is_none() {
            self.hook.feed.note(db, key, Change::Created);
        }
        slot
    }

    /// Finds a row that a string can be written into. A collection is removed for that, and only
    /// its deadline is returned.
    #[inline(always)]
    fn find_for_string(
        &mut self,
        db: Db,
        key: Key<'_>,
        usage: Use,
    ) -> Result<Slot, Option<Millis>> {
        let slot = self.find_to_write(db, key, usage).ok_or(None)?;
        if self.tables[usize::from(db)].row(slot).parts().is_none() {
            return Ok(slot);
        }
        let row = self.take(db, key, slot, Event::Written);
        let deadline = row.deadline();
        self.discard(db, row);
        Err(deadline)
    }

    /// Adds a row for an absent key. The caller goes on to [`Shard::change`] it.
    #[inline]
    fn insert(&mut self, db: Db, key: Key<'_>, value: Value<'_>, deadline: Option<Millis>) -> Slot {
        let stamp = self.journal.as_ref().map_or(0, Journal::stamp);
        let mut row = Row::stamped(key.bytes, value, deadline, stamp);
        row.touch();
        self.enter(db, key, row)
    }

    #[inline]
    fn enter(&mut self, db: Db, key: Key<'_>, row: Row) -> Slot {
        if let (Some(cache), Some(journal)) = (&mut self.cache, &self.journal) {
            cache.shelf(db).absent.retract(key, journal.open());
        }
        self.tables[usize::from(db)].insert_row(key.hash, row)
    }

    #[inline]
    fn change(&mut self, db: Db, key: Key<'_>, slot: Slot, change: impl FnOnce(&mut Row)) {
        let stamp = self.journal.as_ref().map_or(0, Journal::stamp);
        let ((), bytes) = self.tables[usize::from(db)].update(slot, |row| {
            change(row);
            row.set_stamp(stamp);
        });
        self.wrote(db, key, bytes, Event::Written);
    }

    /// The write hook. Every change of a row ends here or in `take`.
    #[inline]
    fn wrote(&mut self, db: Db, key: Key<'_>, bytes: usize, event: Event) {
        self.hook.fire(db, key, event);
        if let Some(journal) = &mut self.journal {
            journal.wrote(db, key, bytes);
            if self.is_giant(bytes) {
                self.note_giant(db, key.bytes);
            }
        }
    }

    fn take(&mut self, db: Db, key: Key<'_>, slot: Slot, event: Event) -> Row {
        self.preserve(db, key);
        let row = self.tables[usize::from(db)].remove(slot);
        self.evictor.deleted(key.hash, &row);
        self.hook.fire(db, key, event);
        if let Some(journal) = &mut self.journal {
            journal.removed(db, key, &row);
            cache::note_removal(&mut self.cache, db, key, journal.open());
        }
        row
    }

    /// The key's row, unless it is absent or expired.
    #[inline(always)]
    pub fn get(&mut self, db: Db, key: Key<'_>) -> Option<&Row> {
        let slot = self.find(db, key)?;
        Some(self.tables[usize::from(db)].row(slot))
    }

    /// Sets a key to a string, whatever it held.
    #[inline]
    pub fn put(&mut self, db: Db, key: Key<'_>, value: Value<'_>, expiry: Expiry) {
        let deadline = if let Expiry::At(deadline) = expiry { Some(deadline) } else { None };
        if self.undo.is_on {
            self.note_replacement(db, key);
        }
        let usage = if expiry == Expiry::Keep { Use::Look } else { Use::Replace };
        match self.find_for_string(db, key, usage) {
            Ok(slot) => self.change(db, key, slot, |row| {
                row.set_value(value);
                if expiry != Expiry::Keep {
                    row.set_deadline(deadline);
                }
            }),
            Err(kept) => {
                let deadline = if expiry == Expiry::Keep { kept } else { deadline };
                let slot = self.insert(db, key, value, deadline);
                self.change(db, key, slot, |_| {});
            }
        }
    }

    /// Gives `key` the value and deadline of `row`, whatever it held and whatever key `row` had.
    pub fn put_row(&mut self, db: Db, key: Key<'_>, row: Row) {
        if let Some(slot) = self.find_to_write(db, key, Use::Look) {
            let old = self.take(db, key, slot, Event::Written);
            self.discard(db, old);
        } else if self.undo.is_on {
            self.undo.push(db, key.bytes, Step::Remove);
        }
        let is_new = row.key() == key.bytes && row.parts().is_none_or(|parts| parts.id == 0);
        let mut row = if is_new { row } else { row.renamed(key.bytes) };
        row.touch();
        let slot = self.enter(db, key, row);
        self.change(db, key, slot, |_| {});
    }

    /// Gives a key the value that `next` makes of its row, with one lookup. The deadline stays,
    /// and on an error so does everything. `next` must refuse a collection.
    #[inline]
    pub fn rewrite<'v, E>(
        &mut self,
        db: Db,
        key: Key<'_>,
        next: impl FnOnce(Option<&Row>) -> Result<Value<'v>, E>,
    ) -> Result<(), E> {
        if self.undo.is_on {
            self.note_replacement(db, key);
        }
        self.preserve(db, key);
        let slot = self.find(db, key);
        let row = slot.map(|slot| self.tables[usize::from(db)].row(slot));
        let value = next(row)?;
        if row.is_some_and(|row| row.parts().is_some()) {
            self.put(db, key, value, Expiry::Keep);
            return Ok(());
        }
        let slot = slot.unwrap_or_else(|| {
            self.hook.feed.note(db, key, Change::Created);
            self.insert(db, key, value, None)
        });
        self.change(db, key, slot, |row| row.set_value(value));
        Ok(())
    }

    /// Writes `bytes` at `offset` of a key's value, making the key and padding the value with
    /// zeros as needed. The key must not hold a collection.
    pub fn splice(&mut self, db: Db, key: Key<'_>, offset: usize, bytes: &[u8]) {
        let in_pages =
            self.edit(db, key, |it: &mut Pages, changes| it.splice(offset, bytes, changes));
        if in_pages == Ok(Some(())) {
            return;
        }
        if self.undo.is_on {
            self.note_splice(db, key, offset, bytes.len());
        }
        let slot = self
            .find_to_write(db, key, Use::Look)
            .unwrap_or_else(|| self.insert(db, key, Value::Plain(&[]), None));
        let is_logged = self.journal.is_some();
        self.change(db, key, slot, |row| {
            row.splice(offset, bytes);
            if is_logged {
                row.paginate();
            }
        });
    }

    /// Sets or clears a key's deadline, and returns whether the key exists.
    pub fn set_deadline(&mut self, db: Db, key: Key<'_>, deadline: Option<Millis>) -> bool {
        let Some(slot) = self.find(db, key) else { return false };
        if self.undo.is_on {
            self.note_deadline(db, key, slot);
        }
        self.preserve(db, key);
        self.change(db, key, slot, |row| row.set_deadline(deadline));
        true
    }

    /// Deletes a key, and returns whether it existed. It breaks a claim even on an absent key.
    pub fn delete(&mut self, db: Db, key: Key<'_>) -> bool {
        self.take_out(db, key).map(|row| self.discard(db, row)).is_some()
    }

    /// Like [`Shard::delete`], for a caller that has a use for the row. An undo log copies it.
    pub fn remove(&mut self, db: Db, key: Key<'_>) -> Option<Row> {
        let row = self.take_out(db, key)?;
        if self.undo.is_on {
            self.undo.push_row(db, row.clone());
        }
        Some(row)
    }

    fn take_out(&mut self, db: Db, key: Key<'_>) -> Option<Row> {
        let Some(slot) = self.find(db, key) else {
            self.hook.fire(db, key, Event::DeletedAbsent);
            return None;
        };
        Some(self.take(db, key, slot, Event::Written))
    }

    /// Deletes every key of a database.
    pub fn clear(&mut self, db: Db) {
        self.fire_all(db, [db; 2]);
        if self.ledger.is_some() {
            return self.clear_led(db);
        }
        if let Some(journal) = &mut self.journal {
            journal.reshape(&mut self.tables, |records| records.clear(db));
        }
        if let Some(capture) = &mut self.capture {
            capture.clear(db, &mut self.tables[usize::from(db)]);
        }
        self.discard_table(db);
        self.cleared(db);
    }

    /// Gives each of two databases the other's keys.
    pub fn swap(&mut self, a: Db, b: Db) {
        if a == b {
            return;
        }
        [a, b].into_iter().for_each(|db| self.fire_all(db, [a, b]));
        if let Some(journal) = &mut self.journal {
            journal.reshape(&mut self.tables, |records| records.swap(a, b));
            self.swapped = Some(journal.stamp());
        }
        self.capture.iter_mut().for_each(|capture| capture.swap(a, b));
        self.tables.swap(a.into(), b.into());
        self.swapped(a, b);
    }

    /// Fires for each key of interest in `db`, as written if either of `holders` may have it.
    fn fire_all(&mut self, db: Db, holders: [Db; 2]) {
        let mut hook = std::mem::take(&mut self.hook);
        let may_have = |db, key: Key<'_>| self.peek(db, key).is_some() || !self.knows(db, key);
        hook.fire_all(db, |key| holders.into_iter().any(|holder| may_have(holder, key)));
        self.hook = hook;
    }

    /// Counts a database's resident rows.
    pub fn totals(&mut self, db: Db) -> Totals {
        self.survey(db).totals()
    }

    /// Every live row of a database that is resident.
    pub fn rows(&mut self, db: Db) -> impl Iterator<Item = &Row> {
        let now = self.now;
        self.survey(db).rows().filter(move |row| !row.is_expired(now))
    }

    /// Looks at about `count` resident rows from `from` on, visits the live ones, and returns where to go
    /// on, unless that is the end. A row that exists throughout a scan is visited exactly once.
    pub fn scan<'a>(
        &'a mut self,
        db: Db,
        from: Position,
        count: usize,
        mut visit: impl FnMut(&'a Row),
    ) -> Option<Position> {
        let now = self.now;
        self.survey(db).scan(from, count, |row| {
            if !row.is_expired(now) {
                visit(row);
            }
        })
    }

    /// Lays a tripwire on a key, present or not. It trips before the next change takes effect.
    pub fn tripwire(&mut self, db: Db, key: Key<'_>) -> Tripwire {
        self.find(db, key);
        self.hook.tripwire(db, key)
    }

    /// A copy of a key's row, if it has one, and the tripwire that says when it is out of date.
    pub fn copy(&mut self, db: Db, key: Key<'_>) -> (Option<Row>, Tripwire) {
        (self.get(db, key).cloned(), self.hook.guard_copy(db, key))
    }

    /// Whether a copy of this key may be in use, in any database: some commands write the key that
    /// they name in another than the selected one.
    #[inline]
    pub fn is_copied(&self, key: Key<'_>) -> bool {
        self.hook.is_copied(key)
    }

    /// Whether a copy of any key may be in use.
    #[inline]
    pub fn has_copies(&self) -> bool {
        self.hook.has_copies()
    }

    /// Asks to be told, by [`Shard::next_broken_claim`], of the next change of a key.
    pub fn claim(&mut self, claimant: Claimant, db: Db, key: Key<'_>) {
        self.hook.claim(claimant, db, key);
    }

    /// Takes a claim back.
    pub fn unclaim(&mut self, claimant: Claimant, db: Db, key: Key<'_>) {
        self.hook.unclaim(claimant, db, key);
    }

    /// A claimed key that has been written or deleted since. It is claimed no longer.
    #[inline]
    pub fn next_broken_claim(&mut self, claimant: Claimant) -> Option<OwnedKey> {
        self.hook.next_broken(claimant)
    }

    /// Whether [`Shard::next_broken_claim`] has a key to give.
    #[inline]
    pub fn has_broken_claim(&self, claimant: Claimant) -> bool {
        self.hook.has_broken(claimant)
    }

    /// Chooses the kinds of [`Change`] that [`Shard::take_changes`] lists, as their bits.
    #[inline]
    pub fn report(&mut self, wanted: u8) {
        self.hook.feed.wanted = wanted;
    }

    /// Whether anyone waits to hear of keys that expire.
    pub fn reports_expiry(&self) -> bool {
        self.hook.feed.wanted & Change::BY_TIME != 0
    }

    /// Whether [`Shard::take_changes`] has any to give.
    #[inline]
    pub fn has_changes(&self) -> bool {
        !self.hook.feed.changes.is_empty()
    }

    /// What has happened to single keys since the last call, in order. The gate then covers it.
    pub fn take_changes(&mut self) -> Vec<(OwnedKey, Change)> {
        if self.has_changes()
            && let Some(journal) = &mut self.journal
        {
            journal.saw_everything();
        }
        std::mem::take(&mut self.hook.feed.changes)
    }

    /// Sums over all databases, for statistics: unlike [`Shard::totals`], no reply waits for it.
    pub fn usage(&self) -> Totals {
        let shared = Totals { bytes: self.evictor.footprint(), ..Totals::default() };
        self.tables.iter().map(Table::totals).fold(shared, |sum, each| Totals {
            keys: sum.keys + each.keys,
            expiring: sum.expiring + each.expiring,
            bytes: sum.bytes + each.bytes,
            expiring_bytes: sum.expiring_bytes + each.expiring_bytes,
        })
    }

    /// How many keys have expired since the start.
    pub fn expired(&self) -> u64 {
        self.expired
    }
}
