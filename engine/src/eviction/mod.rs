//! Chooses the rows that leave a full table, by S3-FIFO (Yang and others, SOSP 2023).
//!
//! A new row is on probation in a small queue. At its end the row goes, unless it has been used
//! again or has been there lately. So a scan passes through the small queue and disturbs nothing
//! else. The main queue is the table itself: a hand goes round it, takes one from each row's count
//! of uses, and evicts the rows that have none left.

mod fifo;
mod ghost;
#[cfg(test)]
mod tests;

use self::fifo::{Entry, Fifo};
use self::ghost::Ghosts;
use crate::key::{DATABASES, Db};
use crate::row::{Row, Standing};
use crate::table::{Slot, Table, rehash};

/// The small queue is to hold one part in this many of the bytes.
pub(crate) const SMALL_SHARE: usize = 10;
/// It never lists more than one row in this many, and a few.
const MAX_SMALL_SHARE: usize = 8;
const SPARE_ENTRIES: usize = 1024;
/// A row that takes this share of its table would be through the small queue before it could be read.
const HUGE_SHARE: usize = 32;
const MIN_HUGE_BYTES: usize = 16 << 10;
/// The first use is the write or the read that brought the row in.
const USES_TO_STAY: u8 = 2;
/// How many entries ahead of the small queue's end their rows are loaded.
const AHEAD: usize = 4;

/// The hand takes a cache line of slots at a time, and in one visit to a segment every sixteenth.
/// Emptying whole segments in turn would make each swing between sparse and so full that it splits.
const RUN: usize = 8;
const PASSES: usize = 16;
/// Each time the hand has passed this many rows in vain, it settles for rows with one more use.
const PATIENCE: usize = 512;

/// The rows that an eviction may choose from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scope {
    /// A bit for each database.
    pub databases: u16,
    /// Only keys that have a deadline.
    pub expiring_only: bool,
}

const _: () = assert!(DATABASES as u32 == u16::BITS);

impl Scope {
    /// Every key of the users' databases.
    pub const ALL: Self = Self { databases: u16::MAX, expiring_only: false };

    /// The databases in it.
    pub fn each(self) -> impl Iterator<Item = Db> + Clone {
        (0..DATABASES).filter(move |db| self.databases >> db & 1 != 0)
    }
}

/// What a shard's tables share.
pub(crate) struct Evictor {
    ghosts: Ghosts,
    /// Rows that the hands have passed since one went.
    in_vain: usize,
    pub rng: fastrand::Rng,
    pub evicted: u64,
}

impl Default for Evictor {
    fn default() -> Self {
        Self { ghosts: Ghosts::default(), in_vain: 0, rng: fastrand::Rng::with_seed(0), evicted: 0 }
    }
}

impl Evictor {
    pub fn footprint(&self) -> usize {
        self.ghosts.footprint()
    }

    /// Comes before tables with this many keys in all are evicted from.
    pub fn prepare(&mut self, keys: usize) {
        self.ghosts.fit(keys);
    }

    /// Lets a key that had passed its probation keep that if it comes back, as one does whose client
    /// deletes it to have it loaded anew.
    #[inline]
    pub fn deleted(&mut self, hash: u64, row: &Row) {
        let Standing { on_probation, uses } = row.standing();
        if self.footprint() > 0 && (!on_probation || uses >= USES_TO_STAY) {
            self.ghosts.remember(Entry::new(hash, 0).hash(), self.rng.bool());
        }
    }

    /// Frees what is far too large for this many keys.
    pub fn tidy(&mut self, keys: usize) {
        if keys < self.footprint() / 4 {
            self.ghosts = Ghosts::default();
        }
    }
}

/// What each table has of its own.
#[derive(Clone, Default)]
pub(crate) struct Queues {
    small: Fifo,
    /// The hand's next visit.
    pass: usize,
    segment: usize,
    /// What its last visit found. Each is looked at again before it goes.
    doomed: Vec<Slot>,
    /// The most uses that those may have.
    bar: u8,
}

impl Queues {
    pub fn footprint(&self) -> usize {
        self.small.footprint()
    }

    /// Puts a new row on probation. Returns the oldest entry if the queue is now too long, as it
    /// gets when rows come and nothing has to go.
    #[inline(never)]
    pub fn admit(&mut self, hash: u64, row: &mut Row, bytes: usize, keys: usize) -> Option<Entry> {
        row.set_standing(Standing { on_probation: true, ..row.standing() });
        self.small.push(Entry::new(hash, bytes));
        (self.small.len() > keys / MAX_SMALL_SHARE + SPARE_ENTRIES).then(|| self.small.pop())?
    }
}

/// Whether a new row skips probation.
#[inline]
pub(crate) fn is_huge(bytes: usize, table_bytes: usize) -> bool {
    bytes > MIN_HUGE_BYTES && bytes > table_bytes / HUGE_SHARE
}

/// What one step of eviction did.
pub(crate) struct Step {
    pub victim: Option<Row>,
    /// Its cost, in rows passed over.
    pub work: usize,
}

/// What it costs to read a row that may not be in the cache.
const ROW_WORK: usize = 8;

impl<const KEYS: bool> Table<KEYS> {
    /// The bytes in the small queue, or all if it is about to overflow.
    pub fn probation_bytes(&self) -> usize {
        let (Some(queues), totals) = (&self.queues, self.totals()) else { return 0 };
        match queues.small.len() > totals.keys / SMALL_SHARE + SPARE_ENTRIES / 2 {
            true => totals.bytes,
            false => queues.small.row_bytes(),
        }
    }

    fn on_probation(&self, entry: Entry) -> Option<Slot> {
        self.find_by_hash(entry.hash(), |row| {
            row.standing().on_probation && entry.is_of(rehash(row))
        })
    }

    /// Moves a row to the main queue with the uses that it has.
    #[inline(never)]
    pub fn end_probation(&mut self, entry: Entry) {
        if let Some(slot) = self.on_probation(entry) {
            let uses = self.row(slot).standing().uses.saturating_sub(1);
            self.set_standing(slot, Standing { on_probation: false, uses });
        }
    }

    /// Takes a step at the end of the small queue, or else with the hand.
    pub fn evict(
        &mut self,
        shared: &mut Evictor,
        small: bool,
        expiring_only: bool,
        mut may_go: impl FnMut(&Row) -> bool,
    ) -> Step {
        let mut queues = self.queues.take().unwrap_or_default();
        let may_go = |row: &Row| (!expiring_only || row.deadline().is_some()) && may_go(row);
        let (slot, work) = if small && let Some(entry) = queues.small.pop() {
            (self.judge_newcomer(shared, &queues.small, entry, may_go), ROW_WORK)
        } else if let Some(slot) = queues.doomed.pop() {
            let slot = self.judge_doomed(&mut queues, slot, may_go);
            if slot.is_some() {
                shared.in_vain = 0;
            }
            (slot, ROW_WORK)
        } else {
            (None, self.move_hand(&mut queues, &mut shared.in_vain, expiring_only))
        };
        self.queues = Some(queues);
        Step { victim: slot.map(|slot| self.remove(slot)), work }
    }

    /// Whether the hand has found rows that have not been looked at yet.
    pub fn has_doomed(&self) -> bool {
        self.queues.as_ref().is_some_and(|queues| !queues.doomed.is_empty())
    }

    fn judge_newcomer(
        &mut self,
        Evictor { ghosts, rng, .. }: &mut Evictor,
        small: &Fifo,
        entry: Entry,
        mut may_go: impl FnMut(&Row) -> bool,
    ) -> Option<Slot> {
        if let Some(later) = small.get(2 * AHEAD) {
            self.prefetch_slot(later.hash());
            ghosts.prefetch(later.hash());
        }
        small.get(AHEAD).inspect(|soon| self.prefetch_row(soon.hash()));
        let slot = self.on_probation(entry)?;
        let row = self.row(slot);
        let uses = match row.standing().uses {
            uses @ USES_TO_STAY.. => uses - 1,
            // The hand may be just before it, so a row without a use would have no time at all.
            _ if ghosts.meet(entry.hash(), rng.bool()) => 1,
            _ if may_go(row) => return Some(slot),
            _ => 0,
        };
        self.set_standing(slot, Standing { on_probation: false, uses });
        None
    }

    fn judge_doomed(
        &self,
        queues: &mut Queues,
        slot: Slot,
        mut may_go: impl FnMut(&Row) -> bool,
    ) -> Option<Slot> {
        self.occupant(slot).filter(|row| rank(row) <= queues.bar && may_go(row))?;
        if queues.bar > 0 {
            queues.doomed.clear();
        }
        Some(slot)
    }

    /// Visits the next segment, and returns the work that it was.
    fn move_hand(
        &mut self,
        queues: &mut Queues,
        in_vain: &mut usize,
        expiring_only: bool,
    ) -> usize {
        let (segment, pass) = (queues.segment, queues.pass);
        queues.segment = (segment + 1) % self.segments();
        queues.pass = (pass + usize::from(queues.segment == 0)) % PASSES;
        if expiring_only && !self.may_expire(segment) {
            return 1;
        }
        queues.bar = (*in_vain / PATIENCE).min(u8::MAX.into()) as u8;
        let mut passed = 1;
        // Steps of 7 keep the runs of one pass away from those of the last.
        for run in (pass * 7 % PASSES * RUN..self.slots(segment)).step_by(PASSES * RUN) {
            for slot in (run..run + RUN).map(|index| Slot { segment, index }) {
                let Some(row) = self.occupant(slot) else { continue };
                passed += 1;
                if rank(row) <= queues.bar {
                    row.prefetch();
                    queues.doomed.push(slot);
                }
                if let Standing { on_probation: false, uses: uses @ 1.. } = row.standing() {
                    self.set_standing(slot, Standing { on_probation: false, uses: uses - 1 });
                }
            }
        }
        *in_vain += passed;
        passed
    }
}

/// The hand takes a row on probation only when it can find no other.
fn rank(row: &Row) -> u8 {
    let Standing { on_probation, uses } = row.standing();
    if on_probation { Standing::MAX_USES + 1 } else { uses }
}
