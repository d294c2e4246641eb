//! Decides which runs to merge, and when.
//!
//! New runs are merged in tiers, which copies each row only a few times. All runs are merged into
//! one when that would free enough disk, or would speed up reads for less than it costs.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use lsm_tree::Cache;

use super::merge::Merge;
use super::table::Table;
use super::version::{EXPIRY_GRACE, Run, Version};
use super::{Pace, Tree, garbage, lock};
use crate::storage::error::Result;

/// Runs are merged once together they are this many times the largest of them.
const TIER_RATIO: u64 = 6;

/// Runs below this size count as being of this size, so that they form one tier.
const SMALLEST_RUN: u64 = 256 << 10;

/// With this many runs the newest are merged whatever their sizes.
const CROWDED_RUNS: usize = 20;

/// A full merge is due when it would free this share of the live data, and at least this much.
/// Large values are cheap to copy, and their space comes back only at the merge's end.
const GARBAGE_SHARE: f32 = 0.34;
const VALUE_GARBAGE_SHARE: f32 = 0.25;
const FULL_DISK_GARBAGE_PERCENT: u64 = 4;
const LEAST_GARBAGE: u64 = 32 << 10;

const LEAST_ROOM: u64 = 64 << 10;

/// A tree that has hardly grown is searched for garbage no more often than this.
const REVIEW_INTERVAL: Duration = Duration::from_millis(500);

/// A vain search of a run, which often reads its filter, costs as much as merging this many rows.
const ROWS_PER_SEARCH: u64 = 4;

/// After this long without a checkpoint, a tree that serves reads is made quick to search.
const LULL: Duration = Duration::from_millis(500);

/// The last search for garbage.
struct Review {
    at: Instant,
    commits: u64,
    disk_bytes: u64,
    garbage_bytes: u64,
}

pub struct Compactor {
    tree: Tree,
    /// Each is suspended for the next, which works on newer runs.
    merges: Vec<Merge>,
    review: Option<Review>,
    /// The number of checkpoints, and when it last changed, until the lull after it is over.
    checkpoints: (u64, Option<Instant>),
    /// Whether a review may be put off. A simulation must not depend on the time.
    is_timed: bool,
    is_disk_full: bool,
    /// A quota does not show in the free space, so after a failure less of that is counted on.
    trusted_room: u64,
}

impl Compactor {
    pub fn new(tree: Tree) -> Self {
        Self {
            tree,
            merges: Vec::new(),
            review: None,
            checkpoints: (0, None),
            is_timed: false,
            is_disk_full: false,
            trusted_room: u64::MAX,
        }
    }

    /// For a caller that comes back when [`idle_for`](Self::idle_for) says.
    pub fn timed(self) -> Self {
        Self { is_timed: true, ..self }
    }

    /// Works until the tree is in shape.
    pub fn finish(&mut self) -> Result<()> {
        while self.step()? {}
        Ok(())
    }

    /// Notes the free bytes that merges may use, and whether writes are refused for want of more.
    pub fn set_room(&mut self, bytes: u64, is_disk_full: bool) {
        self.tree.room.store(bytes.min(self.trusted_room), Relaxed);
        self.review.take_if(|_| is_disk_full && !self.is_disk_full);
        self.is_disk_full = is_disk_full;
    }

    /// Writes at most one table. Says whether there may be more to do.
    pub fn step(&mut self) -> Result<bool> {
        let result = self.try_step();
        if result.is_err() {
            // A cursor has gone past rows that were never committed. Its runs are merged anew.
            self.merges.clear();
            self.review = None;
            let tried = self.tree.room.load(Relaxed).min(self.tree.disk_bytes());
            self.trusted_room = LEAST_ROOM.max(tried / 4);
        }
        if !self.merges.first().is_some_and(|merge| merge.is_full) {
            self.tree.full_merge.end();
        }
        let emptied = self.tree.empty_trash();
        result.and_then(|more| emptied.map(|()| more))
    }

    /// After a step that found nothing to do: when to look again, even if nothing happens.
    pub fn idle_for(&self) -> Option<Duration> {
        let review = self.review.as_ref().filter(|it| it.commits != self.tree.commits());
        let times =
            [review.map(|it| it.at + REVIEW_INTERVAL), self.checkpoints.1.map(|at| at + LULL)];
        Some(times.into_iter().flatten().min()?.saturating_duration_since(Instant::now()))
    }

    fn try_step(&mut self) -> Result<bool> {
        self.drop_cleared_tables()?;
        self.fit_cache()?;
        let version = self.tree.version();
        if let Some(count) = self.choose(&version)? {
            let merge = Merge::new(&self.tree, &version, count)?;
            if merge.is_full {
                let garbage = self.review.as_ref().map_or(0, |it| it.garbage_bytes);
                let live_bytes = version.disk_bytes.saturating_sub(garbage);
                self.tree.full_merge.start(&version, live_bytes, version.leeway()?);
                self.tree.vain_searches.store(0, Relaxed);
            }
            self.merges.push(merge);
        }
        drop(version);
        let Some(merge) = self.merges.last_mut() else { return Ok(false) };
        if merge.step(&self.tree)? {
            self.merges.pop();
            self.trusted_room = self.trusted_room.saturating_mul(2);
            self.tree.compactions.fetch_add(1, Relaxed);
        }
        Ok(true)
    }

    /// How many of the newest runs to start merging.
    fn choose(&mut self, version: &Version) -> Result<Option<usize>> {
        if !self.merges.first().is_some_and(|merge| merge.is_full)
            && (self.slows_reads(version) || self.holds_garbage(version)?)
        {
            self.merges.clear();
            return Ok(Some(version.runs.len()));
        }
        let free = match self.merges.last() {
            Some(merge) => version.runs.iter().take_while(|run| !merge.involves(run)).count(),
            None => version.runs.len(),
        };
        let sizes = version.runs[..free].iter().map(|run| run.sum(|it| it.file.seal.len));
        let count = tier(sizes).or((free >= CROWDED_RUNS).then_some(CROWDED_RUNS / 2));
        // A merge that is nearly as large can wait, and will then take more runs for its work.
        let rows = |count| version.runs[..count].iter().map(|it| it.sum(Table::rows)).sum::<u64>();
        let outranks = |count, merge: &Merge| merge.is_full || 2 * rows(count) < merge.rows_left();
        Ok(count.filter(|&count| self.merges.last().is_none_or(|merge| outranks(count, merge))))
    }

    /// Whether a full merge would pay off in the time of point reads.
    fn slows_reads(&mut self, version: &Version) -> bool {
        let tree = &self.tree;
        let cost = |run: &Run| run.sum(|it| it.rows() + it.file.summary.value_bytes / 256);
        let total: u64 = version.runs.iter().map(cost).sum();
        let patience = (total / ROWS_PER_SEARCH).max(1 << 16);
        tree.patience.store(patience, Relaxed);
        let checkpoints = tree.checkpoints.load(Relaxed);
        // Without a bound on memory, the shard keeps its rows and hardly reads.
        if checkpoints != self.checkpoints.0 && self.is_timed && tree.memory.load(Relaxed) != 0 {
            self.checkpoints = (checkpoints, Some(Instant::now()));
        }
        let is_lull = self.checkpoints.1.take_if(|at| at.elapsed() >= LULL).is_some();
        let [_, .., oldest] = &version.runs[..] else { return false };
        tree.vain_searches.load(Relaxed) >= patience || (is_lull && cost(oldest) < total / 4 * 3)
    }

    fn holds_garbage(&mut self, version: &Version) -> Result<bool> {
        let tree = &self.tree;
        let commits = tree.commits();
        if let Some(last) = &self.review {
            let has_grown = version.disk_bytes > last.disk_bytes + last.disk_bytes / 32;
            let can_wait = self.is_timed && !has_grown && last.at.elapsed() < REVIEW_INTERVAL;
            if last.commits == commits || can_wait {
                return Ok(false);
            }
        }
        // It is read after `commits`, so a change is reviewed twice rather than never.
        let current = tree.version();
        let estimate = garbage::estimate(&current, Pace::of_merge(tree))?;
        let next_review = estimate.next_deadline.saturating_add(EXPIRY_GRACE + 1);
        tree.review_at.store(next_review.max(current.checkpoint.clock + 1000), SeqCst);
        let garbage = current.disk_bytes.saturating_sub(estimate.live_bytes);
        let (at, disk_bytes) = (Instant::now(), current.disk_bytes);
        self.review = Some(Review { at, commits, disk_bytes, garbage_bytes: garbage });
        let usual = current.between(GARBAGE_SHARE, VALUE_GARBAGE_SHARE);
        let share = usual + current.leeway()?;
        let percent = (100.0 * share / (1.0 + share)) as u64;
        let percent = if self.is_disk_full { FULL_DISK_GARBAGE_PERCENT } else { percent };
        let enough = LEAST_GARBAGE.max(current.disk_bytes / 100 * percent);
        Ok(garbage >= enough && !version.runs.is_empty())
    }

    /// Drops the tables that hold only cleared generations, without reading them.
    fn drop_cleared_tables(&mut self) -> Result<()> {
        let version = self.tree.version();
        let is_cleared = |table: &Table| {
            let (generations, directory) =
                (&table.file.summary.generations, &version.checkpoint.directory);
            !generations.is_empty() && !generations.iter().any(|&it| directory.uses(it))
        };
        let shrinking = version.runs.iter().filter(|run| run.tables.iter().any(is_cleared));
        let shrinking: Vec<_> = shrinking.collect();
        if shrinking.is_empty() {
            return Ok(());
        }
        self.merges.retain(|merge| !shrinking.iter().any(|run| merge.involves(run)));
        self.tree.commit(|next| {
            let is_shrinking = |run: &&mut Run| shrinking.iter().any(|it| it.id == run.id);
            for run in next.runs.iter_mut().filter(is_shrinking) {
                run.tables = run.tables.iter().filter(|it| !is_cleared(it)).cloned().collect();
            }
        })
    }

    /// The library's cache cannot be resized, so a new bound opens the tables with a new one.
    fn fit_cache(&mut self) -> Result<()> {
        let version = self.tree.version();
        let (bound, mut cache) =
            (self.tree.cache_bytes(&version), lock(&version.shelf.cache).clone());
        if !(bound / 2..=bound).contains(&cache.capacity()) {
            // The slack lets the pinned indexes grow for a while.
            cache = Arc::new(Cache::with_capacity_bytes(bound - bound / 8));
            *lock(&version.shelf.cache) = cache.clone();
            self.merges.clear();
        }
        for run in version.runs.iter().filter(|run| !run.tables.iter().all(|it| it.uses(&cache))) {
            let tables = run.tables.iter().map(|table| Table::of(table.file.clone()));
            let tables = tables.collect::<Result<_>>()?;
            self.tree.amend(|next| {
                let same = next.runs.iter_mut().find(|it| it.id == run.id);
                same.expect("only the compactor removes runs").tables = tables;
            });
        }
        Ok(())
    }
}

/// The most runs, from the newest on, whose merge would put every row into a much larger run.
fn tier(sizes: impl Iterator<Item = u64>) -> Option<usize> {
    let (mut total, mut largest, mut count) = (0, 0, None);
    for (index, size) in sizes.map(|size| size.max(SMALLEST_RUN)).enumerate() {
        (total, largest) = (total + size, largest.max(size));
        if total >= TIER_RATIO * largest {
            count = Some(index + 1);
        }
    }
    count
}
