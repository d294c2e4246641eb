//! Moves committed records from the log into the tree, while serving and in recovery alike.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use super::Seq;
use super::error::{Result, StorageError};
use super::reader::Reader;
use super::segment::LogFolder;
use super::space::{Attempts, Room, Space};
use super::supply::LARGEST_SEGMENT;
use super::tree::{Compactor, MOST_RUNS, Pace, Tree};
use super::upkeep::Progress;
use crate::Millis;

/// On a full disk, the fold of a checkpoint that fails shrinks to this.
const SMALLEST_FOLD: u64 = 16 << 10;

/// On a full disk, how soon deletes are checkpointed so that compaction can free their space.
const FULL_DISK_INTERVAL: Duration = Duration::from_millis(300);

/// Makes one checkpoint, of the records up to `through` or as many as fit in memory.
pub(super) fn advance(
    tree: &mut Tree,
    folder: &LogFolder,
    through: Seq,
    checkpoint_bytes: u64,
) -> Result<()> {
    fold_and_ingest(tree, folder, through, || checkpoint_bytes / 2).map(drop)
}

/// Stops once the fold has taken `fold_bytes` of memory, and returns what it took.
fn fold_and_ingest(
    tree: &mut Tree,
    folder: &LogFolder,
    through: Seq,
    fold_bytes: impl Fn() -> u64,
) -> Result<u64> {
    let started = Instant::now();
    let from = tree.position(folder.boot);
    let mut reader = Reader::open(folder, from)?;
    let mut fold = tree.start_fold();
    let mut pace = Pace::of_checkpoint(tree);
    for _ in from.seq..through {
        reader.durable_record(|effect, len| {
            fold.apply(effect);
            pace.work(len / 2).map(drop)
        })?;
        if fold.bytes() >= fold_bytes() {
            break;
        }
    }
    let to = reader.position();
    drop((reader, pace));
    let (reading, taken) = (started.elapsed(), fold.bytes());
    tree.ingest(fold, folder.boot, to)?;
    let (log_bytes, total) = (to.log_bytes - from.log_bytes, started.elapsed());
    tracing::debug!(shard = folder.shard, seq = to.seq, log_bytes, ?reading, ?total, "checkpoint");
    Ok(taken)
}

/// Folds the log into the tree whenever the schedule wants it.
pub(super) struct Checkpoints {
    pub folder: LogFolder,
    pub tree: Tree,
    progress: Arc<Progress>,
    /// A time, and the last record that had been logged by then.
    sighting: Option<(Millis, Seq)>,
    space: Arc<Space>,
    attempts: Attempts,
    /// Bounds the fold after checkpoints have found the disk full.
    frugal_bytes: u64,
}

impl Checkpoints {
    pub fn new(folder: LogFolder, tree: Tree, progress: Arc<Progress>, space: Arc<Space>) -> Self {
        tree.start_boot(folder.boot);
        // A boot's first segments are small, whatever the tree's files are.
        space.expect_files(0, (tree.disk_bytes() / 16).min(LARGEST_SEGMENT));
        let attempts = Attempts::new(space.clone());
        Self { folder, tree, progress, sighting: None, space, attempts, frugal_bytes: u64::MAX }
    }

    /// Makes a checkpoint if one is due, and says whether it did.
    pub fn step(&mut self) -> Result<bool> {
        let progress = self.progress.clone();
        let schedule = &progress.schedule;
        self.sight();
        let unfolded = schedule.unfolded_bytes(progress.durable_bytes.load(SeqCst));
        self.tree.is_behind.store(unfolded > schedule.interval() / 4 * 5, Relaxed);
        // A cut is asked for before its record is committed, so reading in this order misses none.
        let (is_due, committed) = (progress.wants_checkpoint(), progress.committed.load(SeqCst));
        let cut = schedule.next_cut();
        let through = committed.min(cut.unwrap_or(Seq::MAX));
        let last = progress.checkpointed.load(SeqCst);
        let is_wanted = is_due || cut == Some(through) || self.tree.closing.load(SeqCst);
        let advances = (is_wanted || self.attempts.is_failing()) && through > last;
        if advances {
            let Some(taken) = self.attempt(through)? else {
                self.attempts.error().inspect(|&error| self.refuse_cuts(error));
                return Ok(false);
            };
            let position = self.tree.position(self.folder.boot);
            schedule.checkpointed(position.log_bytes, taken, self.tree.ingested_rows.load(Relaxed));
            progress.set_checkpoint(position);
        }
        let checkpointed = progress.checkpointed.load(SeqCst);
        while let Some((seq, then)) = schedule.take_cut(checkpointed) {
            assert_eq!(seq, checkpointed, "a snapshot was asked for after later records");
            then(Ok(self.tree.snapshot()));
        }
        if let Some((clock, _)) = self.sighting.take_if(|it| it.1 <= checkpointed) {
            self.tree.vouch_for(clock);
        }
        Ok(advances)
    }

    /// Returns the memory that the checkpoint took, or `None` if the disk has no room for any.
    fn attempt(&mut self, through: Seq) -> Result<Option<u64>> {
        let Self { folder, tree, progress, attempts, frugal_bytes, .. } = self;
        let schedule = &progress.schedule;
        // A fold that gets as far as a clear has next to nothing to write.
        if schedule.cleared.load(SeqCst) > progress.checkpointed.load(SeqCst) {
            *frugal_bytes = u64::MAX;
            if attempts.is_failing() {
                attempts.space().spend_for_clear()?;
            }
        }
        let taken = attempts.run(|_| {
            let fold_bytes = || schedule.fold_bytes().min(*frugal_bytes);
            let (tried, taken) = (fold_bytes(), fold_and_ingest(tree, folder, through, fold_bytes));
            *frugal_bytes = match taken {
                Ok(_) => frugal_bytes.saturating_mul(2),
                Err(_) => SMALLEST_FOLD.max(tried / 4),
            };
            taken
        })?;
        progress.set_lacks_room(taken.is_none());
        Ok(taken)
    }

    fn refuse_cuts(&self, error: &StorageError) {
        while let Some((_, then)) = self.progress.schedule.take_cut(Seq::MAX) {
            then(Err(error.clone()));
        }
    }

    /// Notes the time and the end of the log, so that the tree can vouch for that time later.
    fn sight(&mut self) {
        let (progress, schedule) = (&self.progress, &self.progress.schedule);
        let is_wanted = schedule.wants_vouching.swap(false, SeqCst);
        let clock = schedule.clock.load(Relaxed);
        // While the log has no room, writes from long ago may be waiting outside it.
        if !progress.has_segment() {
            if is_wanted {
                self.tree.review_at.store(clock + 1000, SeqCst);
            }
        } else if is_wanted {
            let submitted = progress.submitted.load(SeqCst);
            self.sighting = Some((clock, submitted));
            progress.hurry(submitted);
        } else if self.sighting.is_none() && progress.wants_checkpoint() {
            self.sighting = Some((clock, progress.submitted.load(SeqCst)));
        }
    }

    /// The work of the checkpoints' thread. It calls `wake` after each.
    pub fn run(&mut self, wake: &dyn Fn()) -> Result<()> {
        self.space.watch();
        while !self.progress.is_stopping() {
            let is_closing = self.tree.closing.load(SeqCst);
            // Then compaction may be waiting for the room that checkpoints make.
            let is_full = self.space.room() >= Room::Scarce;
            if self.tree.runs() >= MOST_RUNS && !is_closing && !is_full {
                thread::park_timeout(Duration::from_millis(5));
            } else if self.step()? {
                wake();
            } else if is_closing {
                break;
            } else if self.attempts.is_failing() {
                self.attempts
                    .rest(|| self.tree.closing.load(SeqCst) || self.progress.is_stopping());
            } else if is_full {
                thread::park_timeout(FULL_DISK_INTERVAL);
                if self.tree.runs() < MOST_RUNS {
                    self.progress.hurry(self.progress.committed.load(SeqCst));
                }
            } else {
                thread::park();
            }
        }
        Ok(())
    }
}

impl Drop for Checkpoints {
    fn drop(&mut self) {
        self.progress.schedule.close();
        self.refuse_cuts(&self.tree.closed());
    }
}

/// Says whether there may be more to do, unless the disk has no room for it.
pub(super) fn compact_step(
    compactor: &mut Compactor,
    attempts: &mut Attempts,
) -> Result<Option<bool>> {
    let space = attempts.space().clone();
    attempts.run(|is_full| {
        compactor.set_room(space.share(), is_full);
        compactor.step()
    })
}

/// The work of the compaction's thread.
pub(super) fn run_compactor(tree: Tree, progress: &Progress, mut attempts: Attempts) -> Result<()> {
    tree.adopt_compactor();
    attempts.space().watch();
    let is_over = || progress.is_stopping() || tree.closing.load(SeqCst);
    let mut compactor = Compactor::new(tree.clone()).timed();
    while !is_over() {
        match compact_step(&mut compactor, &mut attempts) {
            Ok(None) => attempts.rest(is_over),
            Ok(Some(true)) => {}
            Ok(Some(false)) => compactor.idle_for().map_or_else(thread::park, thread::park_timeout),
            Err(_) if tree.closing.load(SeqCst) => break,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
