//! Answers about all keys of a database, wherever they are.
//!
//! Where these need the disk they wait in place, and call `idle` so that their core can go on
//! with other work.

use super::Shard;
use crate::cache::{Bookmark, Count, Place};
use crate::collection::Kind;
use crate::journal::{HAS_ELEMENTS, record_of};
use crate::key::{Db, Key};
use crate::row::Millis;
use crate::table::{Position, Table};

/// Where a scan of one shard stands: a stage above 32 bits that it gives their meaning. 0 starts.
pub type Cursor = u64;
/// How many bits a [`Cursor`] has.
pub const CURSOR_BITS: u32 = Position::BITS + 2;

/// A position in a whole database.
const WHOLE: u64 = 0;
/// A position in memory, where only the keys that the tree may lack are visited.
const UNSTORED: u64 = 1;
/// A bucket above the number of a bookmark, or above 0 at its start.
const STORED: u64 = 2;

const BOOKMARK_BITS: u32 = 22;
/// A scan whose bookmark has been dropped goes through its bucket again.
const MOST_BOOKMARKS: usize = 4096;
const MOST_BOOKMARK_BYTES: usize = 4 << 20;
/// The most keys that are fetched from the tree at once, or passed over in memory.
const STEP_KEYS: usize = 4096;
const STEP_BYTES: usize = 4 << 20;

/// What the tree says of a key.
pub(super) struct Listed {
    pub key: Box<[u8]>,
    kind: u8,
    deadline: Option<Millis>,
    /// Earlier than the deadline, if all fields of a hash expire before that.
    end: Option<Millis>,
}

type Visit<'a> = &'a mut dyn FnMut(&[u8], Kind);

impl Shard {
    /// A database's table, for an answer that depends on every write so far.
    pub(super) fn survey(&mut self, db: Db) -> &Table {
        self.depend_on_all();
        &self.tables[usize::from(db)]
    }

    /// Up to `count` keys of the tree, and where to go on.
    fn list(
        &mut self,
        db: Db,
        from: Place,
        count: usize,
        idle: &mut dyn FnMut(),
    ) -> (Vec<Listed>, Option<Place>) {
        let listed = self.cache().errand(idle, move |disk| {
            let (mut listed, mut bytes) = (Vec::new(), 0);
            let next = disk.walk(db, disk.buckets(), &from, |_, stored| {
                let (kind, deadline) = (stored.kind() & !HAS_ELEMENTS, stored.deadline());
                listed.push(Listed {
                    key: stored.key().into(),
                    kind,
                    deadline,
                    end: disk.end_of(stored)?,
                });
                bytes += stored.key().len();
                Ok(listed.len() < count.min(STEP_KEYS) && bytes < STEP_BYTES)
            })?;
            Ok((listed, next))
        });
        listed.unwrap_or_else(|| {
            self.withhold_replies();
            Default::default()
        })
    }

    /// Visits the keys that are on disk only, expired or not, until `visit` returns false.
    pub(super) fn each_hidden(
        &mut self,
        db: Db,
        from: Place,
        idle: &mut dyn FnMut(),
        mut visit: impl FnMut(Listed) -> bool,
    ) {
        let (mut next, mut count) = (self.is_partial_in(db).then_some(from), 16);
        while let Some(from) = next {
            let listed;
            (listed, next) = self.list(db, from, count, idle);
            count = STEP_KEYS.min(count * 4);
            if !listed.into_iter().filter(|it| !self.knows(db, Key::new(&it.key))).all(&mut visit) {
                return;
            }
        }
    }

    /// The keys of a database, with those that have expired and are not yet removed.
    pub fn count(&mut self, db: Db, idle: &mut dyn FnMut()) -> u64 {
        if self.ledger.is_some() {
            return self.count_led(db, idle);
        } else if !self.census(db).exact {
            let mut hidden = Count::default();
            self.each_hidden(db, Place::default(), idle, |listed| {
                hidden.add(1, listed.deadline);
                true
            });
            self.cache().shelf(db).settle_count(hidden);
        }
        self.known_census(db).keys
    }

    /// Visits every live key of a database once, until `visit` returns false.
    pub fn each_key(
        &mut self,
        db: Db,
        idle: &mut dyn FnMut(),
        mut visit: impl FnMut(&[u8]) -> bool,
    ) {
        let (now, led) = (self.now, self.led());
        let mut visit = |key: &[u8]| !led.has(key) || visit(key);
        if self.rows(db).all(|row| visit(row.key())) {
            self.each_hidden(db, Place::default(), idle, |it| it.is_expired(now) || visit(&it.key));
        }
    }

    /// A live key of a database, chosen at random.
    pub fn random_key(&mut self, db: Db, idle: &mut dyn FnMut()) -> Option<Vec<u8>> {
        if self.ledger.is_some() {
            return self.random_led(db, idle);
        }
        let (keys, resident) = (self.census(db).keys, self.tables[usize::from(db)].totals().keys);
        let mut hidden = None;
        if self.is_partial_in(db) && fastrand::u64(..=keys) >= resident as u64 {
            let bucket = fastrand::choice(self.cache().source.buckets.iter().copied())?;
            // Any key will do as a place within the bucket.
            let after = self.survey(db).pick(fastrand::u64(..)).map(|row| row.key().into());
            hidden = self.first_hidden(db, Place { bucket, after }, idle);
        }
        hidden
            .or_else(|| self.random_resident(db))
            .or_else(|| self.first_hidden(db, Place::default(), idle))
    }

    fn first_hidden(&mut self, db: Db, from: Place, idle: &mut dyn FnMut()) -> Option<Vec<u8>> {
        let (now, mut first) = (self.now, None);
        self.each_hidden(db, from, idle, |listed| {
            first = (!listed.is_expired(now)).then(|| listed.key.into());
            first.is_none()
        });
        first
    }

    fn random_resident(&mut self, db: Db) -> Option<Vec<u8>> {
        loop {
            let key = self.survey(db).pick(fastrand::u64(..))?.key().to_vec();
            if self.find(db, Key::new(&key)).is_some() {
                return Some(key);
            }
        }
    }

    /// Visits about `count` live keys, and returns where to go on, unless that is the end. A key
    /// that exists throughout a scan is visited. It is visited only once, unless keys are
    /// written, or move between memory and disk, meanwhile.
    pub fn scan_keys(
        &mut self,
        db: Db,
        cursor: Cursor,
        count: usize,
        idle: &mut dyn FnMut(),
        visit: Visit<'_>,
    ) -> Option<Cursor> {
        let led = self.led();
        let visit = &mut |key: &[u8], kind| _ = led.has(key).then(|| visit(key, kind));
        let (stage, at) = (cursor >> Position::BITS, cursor as Position);
        let cursor = |stage: u64, at: u32| stage << Position::BITS | u64::from(at);
        if self.cache.is_none() || (stage == WHOLE && !self.is_partial_in(db)) {
            return self.scan(db, at, count, |row| visit(row.key(), row.kind())).map(Cursor::from);
        }
        let (mut at, mut left) = (at, count);
        if stage < STORED {
            let next = self.scan_unstored(db, at, count, idle, &mut |key, kind| {
                left = left.saturating_sub(1);
                visit(key, kind);
            });
            if next.is_some() || left == 0 {
                return Some(next.map_or(cursor(STORED, 0), |at| cursor(UNSTORED, at)));
            }
            at = 0;
        }
        self.scan_stored(db, at, left, idle, visit).map(|at| cursor(STORED, at))
    }

    /// Memory comes first: a row that this passes over is in the tree, and stays there.
    fn scan_unstored(
        &mut self,
        db: Db,
        from: Position,
        count: usize,
        idle: &mut dyn FnMut(),
        visit: Visit<'_>,
    ) -> Option<Position> {
        self.survey(db);
        let (now, cache, journal) = (self.now, self.cache.as_ref()?, self.journal.as_ref()?);
        let checkpointed = cache.source.tree.checkpointed();
        let notes = &cache.shelves[usize::from(db)].absent;
        if journal.latest() <= checkpointed && notes.is_empty() {
            return None;
        }
        let is_partial = self.is_partial_in(db);
        let (mut next, mut step, mut doubtful) = (Some(from), count, Vec::new());
        let mut found = 0;
        while let Some(from) = next.filter(|_| found < count && step <= count.max(STEP_KEYS)) {
            next = self.tables[usize::from(db)].scan(from, step, |row| {
                // A checkpoint may yet end between the key's removal and its return. So a row
                // with a note is visited here, and never in the tree.
                let has_note = notes.has(Key::new(row.key()));
                let is_stored = record_of(row.stamp(), journal.open()) <= checkpointed;
                if row.is_expired(now) || (is_stored && !has_note) {
                    return;
                }
                found += 1;
                if has_note || !is_partial {
                    visit(row.key(), row.kind());
                } else {
                    doubtful.push((row.key().to_vec(), row.kind()));
                }
            });
            step = step.saturating_mul(2);
        }
        if !doubtful.is_empty() {
            let unstored = self.cache().errand(idle, move |disk| {
                let lacking = |it: (Vec<u8>, _)| Ok(disk.get(db, &it.0)?.is_none().then_some(it));
                doubtful.into_iter().map(lacking).collect::<Result<Vec<_>, _>>()
            });
            match unstored {
                Some(keys) => keys.iter().flatten().for_each(|(key, kind)| visit(key, *kind)),
                None => self.withhold_replies(),
            }
        }
        next
    }

    fn scan_stored(
        &mut self,
        db: Db,
        at: u32,
        count: usize,
        idle: &mut dyn FnMut(),
        visit: Visit<'_>,
    ) -> Option<u32> {
        self.survey(db);
        let mut bookmarks = self.cache().bookmarks.iter().rev();
        let after = bookmarks.find(|it| it.cursor == at && it.db == db).map(|it| it.key.clone());
        let from = Place { bucket: (at >> BOOKMARK_BITS) as u16, after };
        let (listed, next) = self.list(db, from, count, idle);
        for listed in listed {
            let key = Key::new(&listed.key);
            let has_note = self.cache().shelf(db).absent.has(key);
            let kind = match self.peek(db, key) {
                _ if has_note => None,
                Some(row) => Some(row.kind()).filter(|_| !row.is_expired(self.now)),
                None if self.knows(db, key) || listed.is_expired(self.now) => None,
                None => Kind::ALL.get(usize::from(listed.kind)).copied(),
            };
            kind.inspect(|&kind| visit(key.bytes, kind));
        }
        let Place { bucket, after } = next?;
        let cache = self.cache();
        cache.last_bookmark = cache.last_bookmark % ((1 << BOOKMARK_BITS) - 1) + 1;
        let cursor = u32::from(bucket) << BOOKMARK_BITS | cache.last_bookmark;
        let key = after.expect("a walk stops after a key");
        let most = MOST_BOOKMARKS.min(MOST_BOOKMARK_BYTES / key.len().max(1));
        cache.bookmarks.drain(..cache.bookmarks.len().saturating_sub(most));
        cache.bookmarks.push_back(Bookmark { cursor, db, key });
        Some(cursor)
    }
}

impl Listed {
    fn is_expired(&self, now: Millis) -> bool {
        self.end.is_some_and(|end| end < now)
    }
}
