//! Brings rows from disk: ahead of the requests that need them, or in place as a last resort.

use std::collections::hash_map::Entry;
use std::io;

use super::Shard;
use crate::cache::{Backing, Cache, CacheStats, Count, Done, Outcome, Parcel, Place, Wait};
use crate::key::{Db, Key, OwnedKey, SYSTEM_DB};
use crate::row::{Millis, Row};
use crate::storage::{Records, StorageError};
use crate::table::Slot;

/// The most keys that one reader takes at once.
const JOB_KEYS: usize = 32;
/// It takes fewer while they would come to more than this.
const JOB_BYTES: usize = 256 << 10;
/// About how much may be read ahead for one client.
const AHEAD_BYTES: usize = 4 << 20;

/// Why a durable shard could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// The tree cannot be read.
    #[error(transparent)]
    Storage(#[from] StorageError),
    /// A reader cannot be started.
    #[error(transparent)]
    Thread(#[from] io::Error),
}

/// What a request is about to do with a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// Anything.
    Look,
    /// [`Shard::put`] with a deadline of its own or none, so the old row does not matter.
    Replace,
}

impl Shard {
    /// A shard whose writes go to `records`, and whose rows are read from a tree when they are
    /// needed. Only the server's own rows are read at once. The rest follow as memory allows.
    pub fn open(records: Records, backing: Backing) -> Result<Self, OpenError> {
        let snapshot = backing.tree.snapshot();
        let mut cache = Box::new(Cache::new(backing)?);
        let mut shard = Self::durable(records);
        let buckets = cache.source.buckets.clone();
        for db in 0..SYSTEM_DB {
            let Some(census) = snapshot.census(db) else { continue };
            let shelf = cache.shelf(db);
            shelf.hidden = Count { keys: census.keys as i64, expiring: census.expiring as i64 };
            // Compaction may have dropped expired rows since the census.
            shelf.is_estimate = !census.exact || census.expiring > 0;
            if shelf.is_estimate {
                shelf.doubt_deadlines(&buckets);
            }
            (shelf.logged, shelf.warmed) = (Some(census), Some(Place::default()));
            shard.partial |= 1 << db;
        }
        if snapshot.census(SYSTEM_DB).is_some() {
            let disk = cache.source.clone().at(snapshot);
            disk.walk(SYSTEM_DB, &buckets, &Place::default(), |_, stored| {
                shard.restore(SYSTEM_DB, disk.build(SYSTEM_DB, stored)?);
                Ok(true)
            })?;
        }
        shard.cache = Some(cache);
        Ok(shard)
    }

    /// Ends the readers, after which the shard may only be dropped.
    pub fn close(&mut self) {
        self.cache = None;
    }

    /// Takes in a row that is stored elsewhere already, without logging it.
    pub fn restore(&mut self, db: Db, row: Row) {
        let (table, key) = (&mut self.tables[usize::from(db)], Key::new(row.key()));
        if let Some((slot, _)) = table.find(key) {
            table.remove(slot);
        }
        table.insert_row(key.hash, row);
    }

    /// Whether some keys may be on disk only.
    #[inline]
    pub fn is_partial(&self) -> bool {
        self.partial != 0
    }

    #[inline]
    pub(super) fn is_partial_in(&self, db: Db) -> bool {
        self.partial & 1 << db != 0
    }

    #[inline]
    pub(super) fn cache(&mut self) -> &mut Cache {
        self.cache.as_mut().expect("only a shard with a tree has cold rows")
    }

    /// Whether memory can tell if the key exists.
    #[inline]
    pub fn knows(&self, db: Db, key: Key<'_>) -> bool {
        !self.is_partial_in(db)
            || self.tables[usize::from(db)].find(key).is_some()
            || self.cache.as_ref().is_some_and(|it| it.knows_absence(db, key))
    }

    /// What the cache has done since the start.
    pub fn cache_stats(&self) -> CacheStats {
        self.cache.as_ref().map(|cache| cache.stats).unwrap_or_default()
    }

    /// How many keys one client should ask for ahead, given the size of recent rows.
    pub fn keys_ahead(&self) -> usize {
        AHEAD_BYTES / self.cache.as_ref().map_or(0, |cache| cache.mean_bytes).clamp(1, AHEAD_BYTES)
    }

    /// Has the key read by the next [`Shard::read_wanted`], unless that is needless.
    #[inline]
    pub fn want(&mut self, db: Db, key: Key<'_>, usage: Use) {
        if !self.knows(db, key) && (usage == Use::Look || self.should_look_before_write(db)) {
            self.enlist(db, key);
        }
    }

    fn enlist(&mut self, db: Db, key: Key<'_>) {
        let (cache, key) = (self.cache(), OwnedKey::new(db, key));
        let job = if let Some(&job) = cache.loading.get(&key) {
            cache.stats.joined += 1;
            job
        } else {
            let most = (JOB_BYTES / cache.mean_bytes.max(1)).clamp(1, JOB_KEYS);
            if cache.draft.len() >= most || cache.draft.last().is_some_and(|it| it.db() != db) {
                cache.start_draft();
            }
            cache.loading.insert(key.clone(), cache.last_job + 1);
            cache.draft.push(key);
            cache.last_job + 1
        };
        if cache.wait.jobs.last() != Some(&job) {
            cache.wait.jobs.push(job);
        }
    }

    /// Starts reading what was wanted since the last call, and returns what to wait for, if
    /// anything. It must follow [`Shard::want`] before any other call.
    pub fn read_wanted(&mut self) -> Option<Wait> {
        let cache = self.cache.as_mut()?;
        cache.start_draft();
        Some(std::mem::take(&mut cache.wait)).filter(|wait| wait.count || !wait.jobs.is_empty())
    }

    /// Whether the reads have ended. Their rows stay until the shard is next trimmed.
    pub fn has_read(&self, wait: &mut Wait) -> bool {
        let Some(cache) = &self.cache else { return true };
        while wait.jobs.pop_if(|job| !cache.flights.contains_key(job)).is_some() {}
        wait.jobs.is_empty() && !(wait.count && cache.careful_until == Millis::MAX)
    }

    /// Reads what was wanted, and calls `idle` now and then until it is here. It is for the middle
    /// of atomic work, and cannot wait for a count.
    pub fn await_wanted(&mut self, idle: &mut dyn FnMut()) {
        let Some(mut wait) = self.read_wanted() else { return };
        // Long work must not fill the memory with all that it has looked at.
        self.trim();
        let mut put_off = Vec::new();
        while !self.has_read(&mut wait) {
            let cache = self.cache();
            match cache.arrived.pop_front().or_else(|| cache.readers.next()) {
                Some(done @ Done { outcome: Outcome::Rows(..) | Outcome::Failed, .. }) => {
                    self.conclude(done);
                }
                // The end of any other job may seal the record, which holds half of the work.
                Some(done) => put_off.push(done),
                None => idle(),
            }
        }
        self.cache().arrived.extend(put_off);
    }

    /// Whether a request may be waiting for a reader.
    pub fn is_reading(&self) -> bool {
        self.cache.as_ref().is_some_and(|cache| !cache.flights.is_empty())
    }

    /// Takes in what the readers have brought, and returns whether there was anything.
    #[inline]
    pub fn receive_rows(&mut self) -> bool {
        let cache = self.cache.as_mut();
        let Some(cache) = cache.filter(|it| it.readers.has_news() || !it.arrived.is_empty()) else {
            return false;
        };
        cache.arrived.extend(cache.readers.ended());
        while let Some(done) = self.cache().arrived.pop_front() {
            self.conclude(done);
        }
        true
    }

    fn conclude(&mut self, Done { job, db, era, outcome }: Done) {
        let cache = self.cache();
        cache.flights.remove(&job);
        let is_current = cache.shelf(db).era == era;
        let walked = cache.walking.take_if(|walking| *walking == job).is_some();
        match outcome {
            Outcome::Rows(keys, parcel) => self.admit_wanted(job, keys, parcel, is_current),
            Outcome::Counted(count, took) => self.counted(job, db, count, took),
            Outcome::Warmed { from, parcel, next } if is_current => {
                self.warmed(db, from, parcel, next)
            }
            Outcome::Swept { expired, deadlines, next, rest } if is_current => {
                self.swept(db, expired, &deadlines, next, rest);
            }
            Outcome::Copied { keys, parcel, next } => self.read_for_copy(job, keys, parcel, next),
            Outcome::Warmed { .. } | Outcome::Swept { .. } => {}
            Outcome::Failed => return self.withhold_replies(),
        }
        if walked {
            self.walk_on();
        }
    }

    fn admit_wanted(&mut self, job: u64, keys: Vec<OwnedKey>, parcel: Parcel, is_current: bool) {
        let cache = self.cache();
        cache.mean_bytes = (3 * cache.mean_bytes + parcel.bytes() / parcel.len()) / 4;
        cache.stats.reads += parcel.len() as u64;
        self.prefetch(keys.iter().map(|key| (key.db(), key.key().hash)));
        let mut rows = parcel.into_rows();
        for owned in keys {
            let (db, key) = (owned.db(), owned.key());
            if let Some(found) = rows.next().filter(|_| is_current && !self.knows(db, key)) {
                self.admit(db, key.hash, found.ok_or(key));
            }
            if let Entry::Occupied(entry) = self.cache().loading.entry(owned)
                && *entry.get() == job
            {
                entry.remove();
            }
        }
    }

    /// Takes in what the tree has for a key that was unknown.
    pub(super) fn admit(&mut self, db: Db, hash: u64, found: Result<Row, Key<'_>>) -> Option<Slot> {
        let row = match found {
            Ok(row) => row,
            Err(key) => {
                self.cache().shelf(db).absent.add(key, 0);
                return None;
            }
        };
        self.cache().shelf(db).hidden.add(-1, row.deadline());
        if self.is_giant(row.footprint()) {
            self.note_giant(db, row.key());
        }
        Some(self.tables[usize::from(db)].insert_row(hash, row))
    }

    /// The rest of [`Shard::find`], for a key of a partial database that has no row.
    #[cold]
    pub(super) fn find_cold(
        &mut self,
        db: Db,
        bytes: &[u8],
        hash: u64,
        usage: Use,
    ) -> Option<Slot> {
        let key = Key { bytes, hash };
        if self.knows(db, key) || (usage == Use::Replace && self.write_blindly(db)) {
            return None;
        }
        let cache = self.cache();
        cache.stats.reads += 1;
        cache.stats.blocking_reads += 1;
        let disk = cache.source.clone().open();
        let found = disk.get(db, bytes).and_then(|it| it.map(|it| disk.build(db, &it)).transpose());
        let Ok(found) = found.map_err(&*cache.fail) else {
            self.withhold_replies();
            return None;
        };
        self.admit(db, hash, found.ok_or(key))?;
        self.find(db, key)
    }

    /// After a failed read, makes what is being answered wait for a record that is never flushed.
    pub(super) fn withhold_replies(&mut self) {
        self.set_landmark();
    }

    /// Follows the clearing of a database, which leaves it whole.
    pub(super) fn cleared(&mut self, db: Db) {
        let Some(cache) = &mut self.cache else { return };
        let shelf = std::mem::take(cache.shelf(db));
        cache.shelf(db).era = shelf.era + 1;
        cache.loading.retain(|key, _| key.db() != db);
        self.partial &= !(1 << db);
        shelf.absent.into_tables().into_iter().for_each(|table| self.discard_whole(table));
        self.warm_again();
    }

    /// Follows the swap of two databases.
    pub(super) fn swapped(&mut self, a: Db, b: Db) {
        let (Some(cache), Some(journal)) = (&mut self.cache, &self.journal) else { return };
        let (era, buckets) =
            (cache.shelf(a).era.max(cache.shelf(b).era), cache.source.buckets.clone());
        cache.shelves.swap(a.into(), b.into());
        cache.source.swap(journal.open(), a, b);
        cache.loading.retain(|key, _| key.db() != a && key.db() != b);
        if (self.partial >> a ^ self.partial >> b) & 1 != 0 {
            self.partial ^= 1 << a | 1 << b;
        }
        let was_sweeping = cache.sweep.take_if(|sweep| [a, b].contains(&sweep.db)).is_some();
        for db in [a, b] {
            let shelf = cache.shelf(db);
            (shelf.era, shelf.recount) = (era + 1, None);
            if was_sweeping && self.partial & 1 << db != 0 {
                shelf.doubt_deadlines(&buckets);
            }
        }
    }
}
