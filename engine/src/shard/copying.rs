//! Reads all rows of a bucket for another node, in short steps between the shard's other work.
//!
//! No snapshot is needed: the receiver also gets every write that is made meanwhile, and each row
//! is sent as it is at its place among them. The same goes for the elements of a large hash, set or
//! sorted set.

use super::Shard;
use crate::cache::{JobNumber, Outcome, Parcel, Place};
use crate::collection::entries::Entries;
use crate::collection::hash::Hash;
use crate::collection::set::Set;
use crate::collection::sorted_set::SortedSet;
use crate::key::{DATABASES, Db, Key, OwnedKey};
use crate::row::Row;
use crate::table::{self, Position};
use crate::transfer;

/// A step ends with the row that takes it past this size.
const STEP_BYTES: usize = 128 << 10;
/// The most rows that are listed at once.
const STEP_ROWS: usize = 512;

/// How far a copy has come.
pub(super) struct Copying {
    bucket: u16,
    db: Db,
    stage: Stage,
    /// Some rows may have been on disk only when their place in memory was passed.
    is_partial: bool,
    /// The keys that are sent next, from the last.
    listed: Vec<OwnedKey>,
    /// Where the elements of that last go on.
    element: Position,
}

enum Stage {
    Resident(Position),
    Stored(Place),
    Reading(JobNumber),
    Done,
}

/// What a step of a copy has come to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Copied {
    /// Another step can follow at once.
    Some,
    /// The next has to wait for [`Shard::receive_rows`].
    Waiting,
    /// Every key that has existed throughout the copy has been given.
    All,
}

impl Shard {
    /// Begins a copy of `bucket`, in place of any earlier one.
    pub fn begin_copy(&mut self, bucket: u16) {
        self.copying = Some(Box::new(Copying::of(bucket, 0)));
    }

    /// Appends some more of the bucket's rows, for [`Shard::apply`]. Every write so far must have
    /// been sealed.
    pub fn copy_some(&mut self, out: &mut Vec<u8>) -> Copied {
        let mut it = self.copying.take().expect("a copy has been begun");
        // A row that has expired is sent as it is. Its removal follows like any other write.
        let now = std::mem::take(&mut self.now);
        let mut copied = Copied::Some;
        for _ in 0..STEP_ROWS {
            if out.len() >= STEP_BYTES || copied != Copied::Some {
                break;
            }
            let Some(key) = it.listed.last() else {
                copied = self.list_more(&mut it);
                continue;
            };
            let next = self.copy_row(key, it.element, out);
            it.element = next.unwrap_or(0);
            it.listed.pop_if(|_| next.is_none());
        }
        self.now = now;
        self.copying = Some(it).filter(|_| copied != Copied::All);
        copied
    }

    /// Returns where the row's elements go on, if they do.
    fn copy_row(
        &mut self,
        owned: &OwnedKey,
        from: Position,
        out: &mut Vec<u8>,
    ) -> Option<Position> {
        let (db, key) = (owned.db(), owned.key());
        if !self.knows(db, key) {
            self.find(db, key);
        }
        let row = self.peek(db, key)?;
        let Some(entries) = large_entries(row) else {
            transfer::put_row(out, db, row);
            return None;
        };
        let count = (STEP_BYTES * entries.len() / row.footprint()).max(1);
        let mut names = Vec::new();
        let next = entries.scan(from, count, &mut |name, _| {
            names.push(name.to_vec());
            true
        });
        transfer::put_patch(out, db, row, names.iter().map(Vec::as_slice));
        next
    }

    fn list_more(&mut self, it: &mut Copying) -> Copied {
        let (bucket, db, bucket_of) = (it.bucket, it.db, self.ledger().bucket_of);
        match &it.stage {
            &Stage::Resident(from) => {
                it.is_partial |= self.is_partial_in(db);
                let last = *table::positions_of(bucket).end();
                let next =
                    self.tables[usize::from(db)].scan_through(from, last, STEP_ROWS, |row| {
                        if bucket_of(row.key()) == bucket {
                            it.listed.push(OwnedKey::new(db, Key::new(row.key())));
                        }
                    });
                it.stage = match next {
                    Some(from) => Stage::Resident(from),
                    None if it.is_partial => Stage::Stored(Place { bucket, after: None }),
                    None => Stage::Done,
                };
            }
            Stage::Stored(from) => {
                let (place, cache) = (from.clone(), self.cache());
                cache.start_draft();
                let job = cache.start_job(db, move |disk| {
                    let (mut parcel, mut keys) = (Parcel::default(), Vec::new());
                    let next = disk.walk(db, &[bucket], &place, |_, stored| {
                        parcel.add(disk, db, stored)?;
                        keys.push(OwnedKey::new(db, Key::new(stored.key())));
                        Ok(keys.len() < STEP_ROWS && !parcel.is_full())
                    })?;
                    Ok(Outcome::Copied { keys, parcel, next })
                });
                it.stage = Stage::Reading(job);
            }
            Stage::Reading(..) => return Copied::Waiting,
            Stage::Done if db + 1 == DATABASES => return Copied::All,
            Stage::Done => *it = Copying::of(bucket, db + 1),
        }
        Copied::Some
    }

    /// Takes in what a reader has brought for a copy.
    pub(super) fn read_for_copy(
        &mut self,
        job: JobNumber,
        keys: Vec<OwnedKey>,
        rows: Parcel,
        next: Option<Place>,
    ) {
        let is_awaited =
            |it: &&mut Box<Copying>| matches!(it.stage, Stage::Reading(it) if it == job);
        if let Some(it) = self.copying.as_mut().filter(is_awaited) {
            (it.listed, it.stage) = (keys, next.map_or(Stage::Done, Stage::Stored));
            let db = it.db;
            self.admit_unknown(db, rows, |_, _| {});
        }
    }
}

/// Those of a hash, set or sorted set that is not compact.
fn large_entries(row: &Row) -> Option<Entries<'_>> {
    row.any_collection().filter(|it| !it.is_compact())?;
    let of_set = || row.collection().map(Set::entries);
    let of_sorted_set = || row.collection().map(SortedSet::entries);
    row.collection().map(Hash::entries).or_else(|_| of_set()).or_else(|_| of_sorted_set()).ok()
}

impl Copying {
    fn of(bucket: u16, db: Db) -> Self {
        let stage = Stage::Resident(*table::positions_of(bucket).start());
        Self { bucket, db, stage, is_partial: false, listed: Vec::new(), element: 0 }
    }
}
