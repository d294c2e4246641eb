//! Moves committed records from the log into the tree, while serving and in recovery alike.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use super::Seq;
use super::effect::EffectHeader;
use super::error::Result;
use super::fold::Fold;
use super::reader::{Reader, Stop};
use super::segment::LogFolder;
use super::tree::{Compactor, MOST_RUNS, Pace, Tree};
use super::upkeep::Progress;
use crate::Millis;

/// Whether a fold has used up its memory: half the log bytes that trigger a checkpoint.
pub(super) fn is_full(fold: &Fold, checkpoint_bytes: u64) -> bool {
    fold.bytes() >= checkpoint_bytes / 2
}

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
        match fold_record(&mut reader, &mut fold, &mut pace) {
            Ok(()) => {}
            Err(Stop::BadBatch) => return Err(reader.lost_batch()),
            Err(Stop::Failed(error)) => return Err(error),
        }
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

fn fold_record(reader: &mut Reader<'_>, fold: &mut Fold, pace: &mut Pace<'_>) -> Result<(), Stop> {
    let record = reader.record()?;
    let mut left = record.effects_len;
    while left > 0 {
        let header = EffectHeader::decode(reader.take(EffectHeader::LEN)?);
        let len = |header: &EffectHeader| (EffectHeader::LEN + header.body_len()) as u64;
        let Some(header) = header.filter(|header| len(header) <= left) else {
            return Err(reader.damaged("a record holds a malformed effect").into());
        };
        left -= len(&header);
        fold.apply(header.with_body(reader.take(header.body_len())?));
        pace.work(header.body_len() / 2)?;
    }
    reader.skip(record.participants_len())
}

/// Folds the log into the tree whenever the schedule wants it.
pub(super) struct Checkpoints {
    pub folder: LogFolder,
    pub tree: Tree,
    progress: Arc<Progress>,
    /// A time, and the last record that had been logged by then.
    sighting: Option<(Millis, Seq)>,
}

impl Checkpoints {
    pub fn new(folder: LogFolder, tree: Tree, progress: Arc<Progress>) -> Self {
        tree.start_boot(folder.boot);
        Self { folder, tree, progress, sighting: None }
    }

    /// Makes a checkpoint if one is due, and says whether it did.
    pub fn step(&mut self) -> Result<bool> {
        let progress = self.progress.clone();
        let schedule = &progress.schedule;
        self.sight();
        // A cut is asked for before its record is committed, so reading in this order misses none.
        let (is_due, committed) = (progress.wants_checkpoint(), progress.committed.load(SeqCst));
        let cut = schedule.next_cut();
        let through = committed.min(cut.unwrap_or(Seq::MAX));
        let last = progress.checkpointed.load(SeqCst);
        let is_wanted = is_due || cut == Some(through) || self.tree.closing.load(SeqCst);
        let advances = is_wanted && through > last;
        if advances {
            let fold_bytes = || schedule.fold_bytes();
            let taken = fold_and_ingest(&mut self.tree, &self.folder, through, fold_bytes)?;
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
        while !self.progress.is_stopping() {
            let is_closing = self.tree.closing.load(SeqCst);
            if self.tree.runs() >= MOST_RUNS && !is_closing {
                thread::park_timeout(Duration::from_millis(5));
            } else if self.step()? {
                wake();
            } else if is_closing {
                break;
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
        while let Some((_, then)) = self.progress.schedule.take_cut(Seq::MAX) {
            then(Err(self.tree.closed()));
        }
    }
}

/// The work of the compaction's thread.
pub(super) fn run_compactor(tree: Tree, progress: &Progress) -> Result<()> {
    tree.adopt_compactor();
    let mut compactor = Compactor::new(tree.clone()).timed();
    while !progress.is_stopping() && !tree.closing.load(SeqCst) {
        match compactor.step() {
            Ok(true) => {}
            Ok(false) => compactor.idle_for().map_or_else(thread::park, thread::park_timeout),
            Err(_) if tree.closing.load(SeqCst) => break,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
