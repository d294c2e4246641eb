//! One shard's data, and the operations that commands are made of.

mod flush;
mod upkeep;

use hashbrown::HashTable;

use crate::hook::{Event, Hook, Tripwire};
use crate::journal::Journal;
use crate::key::{Db, Key, OwnedKey, SYSTEM_DB};
use crate::row::{Millis, Row, Value};
use crate::storage::Records;
use crate::table::{Position, Slot, Table, Totals};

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
    /// Rows of cleared databases, freed a little at a time.
    garbage: Vec<HashTable<Row>>,
    /// The database that upkeep looks at next.
    sweep: Db,
    expired: u64,
    /// The last record that swapped databases, which changes rows without stamping them.
    swapped: Option<u32>,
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

    /// Takes in a row that is stored elsewhere already, without logging it.
    pub fn restore(&mut self, db: Db, key: Key<'_>, value: Value<'_>, deadline: Option<Millis>) {
        let table = &mut self.tables[usize::from(db)];
        if let Some((slot, _)) = table.find(key) {
            table.remove(slot);
        }
        table.insert(key, value, deadline);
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

    /// Starts loading the row that a key with this hash probably has.
    #[inline]
    pub fn prefetch(&self, db: Db, hash: u64) {
        self.tables[usize::from(db)].prefetch(hash);
    }

    /// Finds a live row, and removes an expired one.
    #[inline]
    fn find(&mut self, db: Db, key: Key<'_>) -> Option<Slot> {
        match self.tables[usize::from(db)].find(key) {
            Some((slot, row)) if !row.is_expired(self.now) => {
                if let Some(journal) = &mut self.journal {
                    journal.saw_row(row.stamp());
                    self.swapped.inspect(|&stamp| journal.saw_row(stamp));
                }
                return Some(slot);
            }
            Some((slot, _)) => {
                self.take(db, key, slot, Event::Expired);
                self.expired += 1;
            }
            None => {}
        }
        if let Some(journal) = &mut self.journal {
            journal.saw_absence();
        }
        None
    }

    #[inline]
    fn change(&mut self, db: Db, key: Key<'_>, slot: Slot, change: impl FnOnce(&mut Row)) {
        self.hook.fire(db, key, Event::Written);
        let stamp = self.journal.as_ref().map_or(0, Journal::stamp);
        let bytes = self.tables[usize::from(db)].update(slot, |row| {
            change(row);
            row.set_stamp(stamp);
        });
        if let Some(journal) = &mut self.journal {
            journal.wrote(db, key, bytes);
        }
    }

    fn take(&mut self, db: Db, key: Key<'_>, slot: Slot, event: Event) -> Row {
        self.hook.fire(db, key, event);
        if let Some(journal) = &mut self.journal {
            journal.removed(db, key);
        }
        self.tables[usize::from(db)].remove(slot)
    }

    /// The key's row, unless it is absent or expired.
    #[inline]
    pub fn get(&mut self, db: Db, key: Key<'_>) -> Option<&Row> {
        let slot = self.find(db, key)?;
        Some(self.tables[usize::from(db)].row(slot))
    }

    /// Sets a key's value.
    #[inline]
    pub fn put(&mut self, db: Db, key: Key<'_>, value: Value<'_>, expiry: Expiry) {
        let deadline = if let Expiry::At(deadline) = expiry { Some(deadline) } else { None };
        match self.find(db, key) {
            Some(slot) => self.change(db, key, slot, |row| {
                row.set_value(value);
                if expiry != Expiry::Keep {
                    row.set_deadline(deadline);
                }
            }),
            None => {
                let slot = self.tables[usize::from(db)].insert(key, value, deadline);
                self.change(db, key, slot, |_| {});
            }
        }
    }

    /// Gives a key the value that `next` makes of its row, with one lookup. The deadline stays,
    /// and on an error so does everything.
    #[inline]
    pub fn rewrite<'v, E>(
        &mut self,
        db: Db,
        key: Key<'_>,
        next: impl FnOnce(Option<&Row>) -> Result<Value<'v>, E>,
    ) -> Result<(), E> {
        let slot = self.find(db, key);
        let table = &mut self.tables[usize::from(db)];
        let value = next(slot.map(|slot| table.row(slot)))?;
        let slot = slot.unwrap_or_else(|| table.insert(key, value, None));
        self.change(db, key, slot, |row| row.set_value(value));
        Ok(())
    }

    /// Writes `bytes` at `offset` of a key's value, making the key and padding the value with
    /// zeros as needed.
    pub fn splice(&mut self, db: Db, key: Key<'_>, offset: usize, bytes: &[u8]) {
        let slot = self
            .find(db, key)
            .unwrap_or_else(|| self.tables[usize::from(db)].insert(key, Value::Plain(&[]), None));
        self.change(db, key, slot, |row| row.splice(offset, bytes));
    }

    /// Sets or clears a key's deadline, and returns whether the key exists.
    pub fn set_deadline(&mut self, db: Db, key: Key<'_>, deadline: Option<Millis>) -> bool {
        let slot = self.find(db, key);
        slot.map(|slot| self.change(db, key, slot, |row| row.set_deadline(deadline))).is_some()
    }

    /// Deletes a key, and returns the row it had. It breaks a claim even on an absent key.
    pub fn remove(&mut self, db: Db, key: Key<'_>) -> Option<Row> {
        let Some(slot) = self.find(db, key) else {
            self.hook.fire(db, key, Event::DeletedAbsent);
            return None;
        };
        Some(self.take(db, key, slot, Event::Written))
    }

    /// Deletes every key of a database.
    pub fn clear(&mut self, db: Db) {
        let table = &self.tables[usize::from(db)];
        self.hook.fire_all(db, |key| table.find(key).is_some());
        if let Some(journal) = &mut self.journal {
            journal.reshape(&self.tables, |records| records.clear(db));
        }
        self.garbage.extend(std::mem::take(&mut self.tables[usize::from(db)]).into_pieces());
    }

    /// Gives each of two databases the other's keys.
    pub fn swap(&mut self, a: Db, b: Db) {
        if a == b {
            return;
        }
        let both = [a, b].map(|db| &self.tables[usize::from(db)]);
        for db in [a, b] {
            self.hook.fire_all(db, |key| both.iter().any(|table| table.find(key).is_some()));
        }
        if let Some(journal) = &mut self.journal {
            journal.reshape(&self.tables, |records| records.swap(a, b));
            self.swapped = Some(journal.stamp());
        }
        self.tables.swap(a.into(), b.into());
    }

    /// A whole database, for an answer that depends on every write so far.
    fn survey(&mut self, db: Db) -> &Table {
        if let Some(journal) = &mut self.journal {
            journal.saw_everything();
        }
        &self.tables[usize::from(db)]
    }

    /// Counts a database.
    pub fn totals(&mut self, db: Db) -> Totals {
        self.survey(db).totals()
    }

    /// Every live row of a database.
    pub fn rows(&mut self, db: Db) -> impl Iterator<Item = &Row> {
        let now = self.now;
        self.survey(db).rows().filter(move |row| !row.is_expired(now))
    }

    /// Looks at about `count` rows from `from` on, visits the live ones, and returns where to go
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

    /// A live key of a database, chosen by the numbers that `random` gives.
    pub fn random_key(&mut self, db: Db, mut random: impl FnMut() -> u64) -> Option<Vec<u8>> {
        loop {
            let key = self.survey(db).pick(random())?.key().to_vec();
            if self.find(db, Key::new(&key)).is_some() {
                return Some(key);
            }
        }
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

    /// Whether a copy of this key may be in use.
    #[inline]
    pub fn is_copied(&self, db: Db, key: Key<'_>) -> bool {
        self.hook.is_copied(db, key)
    }

    /// Whether any key has a tripwire, a copy or a claim.
    #[inline]
    pub fn is_observed(&self) -> bool {
        !self.hook.is_empty()
    }

    /// Asks to be told, by [`Shard::next_broken_claim`], of the next write or delete of a key,
    /// even a delete that finds nothing. Expiry does not count.
    pub fn claim(&mut self, db: Db, key: Key<'_>) {
        self.hook.claim(db, key);
    }

    /// Takes a claim back.
    pub fn unclaim(&mut self, db: Db, key: Key<'_>) {
        self.hook.unclaim(db, key);
    }

    /// A claimed key that has been written or deleted since. It is claimed no longer.
    #[inline]
    pub fn next_broken_claim(&mut self) -> Option<OwnedKey> {
        self.hook.next_broken()
    }

    /// Sums over all databases, for statistics: unlike [`Shard::totals`], no reply waits for it.
    pub fn usage(&self) -> Totals {
        self.tables.iter().map(Table::totals).fold(Totals::default(), |sum, each| Totals {
            keys: sum.keys + each.keys,
            expiring: sum.expiring + each.expiring,
            bytes: sum.bytes + each.bytes,
        })
    }

    /// How many keys have expired since the start.
    pub fn expired(&self) -> u64 {
        self.expired
    }
}
