//! What a durable shard knows of the rows that are on disk only.
//!
//! The shard's tables are a cache of its tree. A database is *whole* while every key is resident,
//! and otherwise *partial*: a key that has neither a row nor a note of its absence is unknown, and
//! has to be read. A row or a note leaves memory only once the tree agrees with it, and once every
//! read that began before that has ended, so no read can bring back an older state.

mod absences;
mod parcel;
mod readers;
mod source;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

pub(crate) use absences::Absences;
pub(crate) use parcel::Parcel;
pub(crate) use readers::Readers;
pub(crate) use source::{OnDisk, Place, Source};

use crate::key::{Db, Key, OwnedKey, SYSTEM_DB};
use crate::row::{Millis, Row};
use crate::storage::{BUCKETS, BucketOf, Census, Seq, StorageError, TreeHandle};

/// A read that finds far larger rows than were expected ends here, and leaves its other keys unknown.
const MOST_READ_BYTES: usize = 2 << 20;

/// What a durable shard reads its cold rows from.
pub struct Backing {
    /// The shard's tree.
    pub tree: TreeHandle,
    /// The same function that its records use.
    pub bucket_of: BucketOf,
    /// The buckets that the shard holds, in rising order.
    pub buckets: Vec<u16>,
    /// Called from another thread when [`Shard::receive_rows`](crate::Shard::receive_rows) has work.
    pub wake: Arc<dyn Fn() + Send + Sync>,
    /// Called when the tree cannot be read. Nothing of the shard may be flushed afterwards.
    pub fail: Arc<dyn Fn(StorageError) + Send + Sync>,
}

/// Numbers the work that a shard gives its readers.
pub(crate) type JobNumber = u64;

/// The reads that a request waits for.
#[derive(Clone, Debug, Default)]
pub struct Wait {
    pub(crate) jobs: Vec<JobNumber>,
    /// It also waits until the shard knows how many keys it has.
    pub(crate) count: bool,
}

/// A number of keys, which an estimate can put below zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Count {
    pub keys: i64,
    pub expiring: i64,
}

impl Count {
    pub fn add(&mut self, keys: i64, deadline: Option<Millis>) {
        self.keys += keys;
        self.expiring += if deadline.is_some() { keys } else { 0 };
    }
}

/// What a shard knows of one database beside its table.
#[derive(Default)]
pub(crate) struct Shelf {
    /// Changes when the database is cleared or swapped, which voids the reads under way.
    pub era: u64,
    pub absent: Absences,
    /// The buckets that have been cleared in a record that the tree may not have yet.
    pub emptied: BTreeMap<u16, Seq>,
    /// The keys that are on disk only.
    pub hidden: Count,
    /// `hidden` is an estimate, because keys were written or dropped unseen.
    pub is_estimate: bool,
    pub recount: Option<Recount>,
    pub logged: Option<Census>,
    /// By bucket, no hidden row has an earlier deadline. Empty if none has one.
    soonest: Vec<Millis>,
    /// Where the warm-up goes on, as long as nothing that it has passed has been evicted.
    pub warmed: Option<Place>,
}

/// A count of a checkpoint that is under way.
pub(crate) struct Recount {
    pub job: JobNumber,
    /// What the shard took the count for at that checkpoint.
    pub assumed: Count,
    /// Keys have been written unseen since.
    pub is_overtaken: bool,
}

impl Shelf {
    pub fn hide(&mut self, bucket: impl FnOnce() -> u16, row: &Row) {
        self.hidden.add(1, row.deadline());
        self.warmed = None;
        let of_parts = row.any_collection().and_then(|it| it.last_deadline());
        if let Some(end) = row.deadline().into_iter().chain(of_parts).min() {
            self.expect_expiry(bucket(), end);
        }
    }

    pub fn expect_expiry(&mut self, bucket: u16, deadline: Millis) {
        self.soonest.resize(BUCKETS.into(), Millis::MAX);
        let soonest = &mut self.soonest[usize::from(bucket)];
        *soonest = deadline.min(*soonest);
    }

    /// Takes the buckets that may hide an expired row, and the earliest deadline among them.
    pub fn take_due(&mut self, now: Millis) -> (Vec<u16>, Millis) {
        let (mut due, mut earliest) = (Vec::new(), Millis::MAX);
        for (bucket, soonest) in (0..).zip(&mut self.soonest).filter(|it| *it.1 < now) {
            earliest = earliest.min(std::mem::replace(soonest, Millis::MAX));
            due.push(bucket);
        }
        (due, earliest)
    }

    /// Forgets when hidden rows expire, so that all buckets are searched.
    pub fn doubt_deadlines(&mut self, buckets: &[u16]) {
        buckets.iter().for_each(|&bucket| self.expect_expiry(bucket, 0));
    }

    pub fn lose_count(&mut self) {
        self.is_estimate = true;
        self.recount.iter_mut().for_each(|recount| recount.is_overtaken = true);
    }

    pub fn settle_count(&mut self, hidden: Count) {
        (self.hidden, self.is_estimate, self.recount) = (hidden, false, None);
    }

    pub fn become_whole(&mut self) {
        self.settle_count(Count::default());
        (self.soonest, self.warmed) = (Vec::new(), None);
    }
}

/// A job that has ended.
pub(crate) struct Done {
    pub job: JobNumber,
    pub db: Db,
    pub era: u64,
    pub outcome: Outcome,
}

pub(crate) enum Outcome {
    /// The keys that were asked for, and what was found.
    Rows(Vec<OwnedKey>, Parcel),
    /// The next rows of a warm-up, and where it goes on.
    Warmed {
        from: Place,
        parcel: Parcel,
        next: Option<Place>,
    },
    /// Expired rows without their values, and the next deadline in each bucket that was searched.
    Swept {
        expired: Parcel,
        deadlines: Vec<(u16, Millis)>,
        next: Option<Place>,
        rest: Millis,
    },
    /// The next rows of a bucket that is being copied, and where that goes on.
    Copied {
        keys: Vec<OwnedKey>,
        parcel: Parcel,
        next: Option<Place>,
    },
    /// `None` if no checkpoint could be made.
    Counted(Option<Count>, Millis),
    Failed,
}

/// A search of the tree for expired rows.
pub(crate) struct Sweep {
    pub db: Db,
    pub era: u64,
    pub buckets: Arc<[u16]>,
    pub next: Place,
    pub earliest: Millis,
}

/// Where a `SCAN` stands within a bucket. A cursor has no room for the key.
pub(crate) struct Bookmark {
    pub cursor: u32,
    pub db: Db,
    pub key: Box<[u8]>,
}

/// What the cache has done since the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct CacheStats {
    /// Keys that were looked up on disk.
    pub reads: u64,
    /// Those of them that the core itself had to read, because nobody had asked ahead.
    pub blocking_reads: u64,
    /// Requests that shared another's read.
    pub joined: u64,
    /// Writes that replaced whatever was on disk without reading it.
    pub blind_writes: u64,
    /// Rows that were dropped from memory.
    pub evicted: u64,
}

pub(crate) struct Cache {
    pub source: Source,
    pub readers: Readers,
    pub fail: Arc<dyn Fn(StorageError) + Send + Sync>,
    pub shelves: [Shelf; SYSTEM_DB as usize + 1],
    pub stats: CacheStats,

    pub last_job: JobNumber,
    /// The reads under way, each with the last record that was checkpointed when it began.
    pub flights: BTreeMap<JobNumber, Seq>,
    /// The keys of those reads, and of `draft`.
    pub loading: foldhash::HashMap<OwnedKey, JobNumber>,
    /// The keys of one database that the next job will read.
    pub draft: Vec<OwnedKey>,
    /// What the keys that were wanted since the last call of `read_wanted` wait for.
    pub wait: Wait,
    /// Jobs that ended while the shard was waiting for another.
    pub arrived: VecDeque<Done>,
    /// A moving mean of the size of what a read finds.
    pub mean_bytes: usize,

    /// The memory for rows, or `usize::MAX`.
    pub budget: usize,
    /// The rows are far past their budget.
    pub is_short: bool,
    /// Since the last upkeep, a database has had to drop rows for its quota.
    pub is_past_quota: bool,
    /// The checkpoint with which none of those could go.
    pub all_dirty_at: Option<Seq>,
    /// The last record for which a checkpoint was asked.
    hurried: Seq,
    /// While removals leave notes: the last record in which one may not have.
    pub notes_since: Option<Seq>,
    /// Resident keys that are close to the limit on one key.
    pub giants: Vec<OwnedKey>,

    /// How many more overwritten keys may be read just to keep the count exact, and as of when.
    pub allowance: (u64, Millis),
    /// Until then no key is written unseen, because the count is needed.
    pub careful_until: Millis,
    pub last_blind_write: Millis,
    /// Someone has been given an estimate.
    pub estimate_is_used: bool,
    pub next_recount: Millis,

    /// The warm-up or sweep that is under way.
    pub walking: Option<JobNumber>,
    pub sweep: Option<Sweep>,
    pub next_sweep: Millis,
    pub bookmarks: VecDeque<Bookmark>,
    pub last_bookmark: u32,
}

/// Notes that a key has left the shard in record `seq`, which the tree does not have yet.
#[inline]
pub(crate) fn note_removal(cache: &mut Option<Box<Cache>>, db: Db, key: Key<'_>, seq: Seq) {
    if let Some(cache) = cache.as_mut().filter(|cache| cache.notes_since.is_some()) {
        cache.shelf(db).absent.add(key, seq);
    }
}

impl Cache {
    pub fn new(Backing { tree, bucket_of, buckets, wake, fail }: Backing) -> std::io::Result<Self> {
        Ok(Self {
            source: Source::new(tree, bucket_of, buckets.into()),
            readers: Readers::start(wake)?,
            fail,
            shelves: Default::default(),
            stats: CacheStats::default(),
            last_job: 0,
            flights: BTreeMap::new(),
            loading: Default::default(),
            draft: Vec::new(),
            wait: Wait::default(),
            arrived: VecDeque::new(),
            mean_bytes: 0,
            budget: usize::MAX,
            is_short: false,
            is_past_quota: false,
            all_dirty_at: None,
            hurried: 0,
            notes_since: Some(0),
            giants: Vec::new(),
            allowance: (0, 0),
            careful_until: 0,
            last_blind_write: 0,
            estimate_is_used: false,
            next_recount: 0,
            walking: None,
            sweep: None,
            next_sweep: 0,
            bookmarks: VecDeque::new(),
            last_bookmark: fastrand::u32(..),
        })
    }

    #[inline]
    pub fn shelf(&mut self, db: Db) -> &mut Shelf {
        &mut self.shelves[usize::from(db)]
    }

    /// Whether a key without a row is known to be absent, whatever the tree says.
    #[inline]
    pub fn knows_absence(&self, db: Db, key: Key<'_>) -> bool {
        let Shelf { absent, emptied, .. } = &self.shelves[usize::from(db)];
        absent.has(key)
            || (!emptied.is_empty() && emptied.contains_key(&key.bucket(self.source.bucket_of)))
    }

    /// The last record whose rows may leave memory.
    pub fn horizon(&self) -> Seq {
        self.flights.values().next().copied().unwrap_or_else(|| self.source.tree.checkpointed())
    }

    /// Asks for a checkpoint, unless the last that was asked for is still to come.
    pub fn hurry(&mut self, through: Seq) {
        if self.hurried <= self.source.tree.checkpointed() && through > self.hurried {
            self.hurried = through;
            self.source.tree.hurry(through);
        }
    }

    /// Has a reader run `work` on the newest checkpoint.
    pub fn start_job(
        &mut self,
        db: Db,
        work: impl FnOnce(&OnDisk) -> crate::storage::Result<Outcome> + Send + 'static,
    ) -> JobNumber {
        self.last_job += 1;
        let (job, era) = (self.last_job, self.shelf(db).era);
        self.flights.insert(job, self.source.tree.checkpointed());
        let (source, fail) = (self.source.clone(), self.fail.clone());
        self.readers.queue().run(move || {
            let outcome = work(&source.open()).map_err(&*fail).unwrap_or(Outcome::Failed);
            Some(Done { job, db, era, outcome })
        });
        job
    }

    pub fn start_draft(&mut self) {
        let Some(db) = self.draft.first().map(OwnedKey::db) else { return };
        let keys = std::mem::take(&mut self.draft);
        self.start_job(db, move |disk| {
            let mut parcel = Parcel::default();
            for key in &keys {
                match disk.get(db, key.key().bytes)? {
                    Some(stored) => parcel.add(disk, db, &stored)?,
                    None => parcel.add_absence(),
                }
                if parcel.bytes() >= MOST_READ_BYTES {
                    break;
                }
            }
            Ok(Outcome::Rows(keys, parcel))
        });
    }

    /// Whether the walk under way brings rows in.
    pub fn is_warming(&self) -> bool {
        self.walking.is_some() && self.shelves.iter().any(|shelf| shelf.warmed.is_some())
    }

    /// Runs `work` on a reader, and calls `idle` until it has ended. `None` if it has failed.
    pub fn errand<T: Send + 'static>(
        &mut self,
        idle: &mut dyn FnMut(),
        work: impl FnOnce(&OnDisk) -> crate::storage::Result<T> + Send + 'static,
    ) -> Option<T> {
        let (sender, result) = crossbeam_channel::bounded(1);
        let (source, fail) = (self.source.clone(), self.fail.clone());
        self.readers.queue().run(move || {
            _ = sender.send(work(&source.open()).map_err(&*fail).ok());
            None
        });
        loop {
            if let Ok(result) = result.recv_timeout(readers::PATIENCE) {
                return result;
            }
            // The readers may all be waiting to hand in other work.
            self.arrived.extend(self.readers.ended());
            idle();
        }
    }

    /// The memory of the notes of absence.
    pub fn bytes(&self) -> usize {
        self.shelves.iter().map(|shelf| shelf.absent.bytes()).sum()
    }
}
