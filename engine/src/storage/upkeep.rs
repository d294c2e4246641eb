//! The background work of one shard, and what it shares with the log.
//!
//! Three threads do it, so that neither segments nor checkpoints wait for longer work. Each
//! parks when it has nothing to do; whoever changes what it waits for unparks it afterwards.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use super::checkpoint::Checkpoints;
use super::error::{Context, Result, StorageError};
use super::files::FolderLock;
use super::reader::Position;
use super::schedule::Schedule;
use super::segment::{LogFolder, Segment};
use super::space::{self, Attempts, Room, Space};
use super::supply::Supply;
use super::tree::{Compactor, Tree};
use super::{Seq, TreeHandle, checkpoint, os};

/// A clear is checkpointed at once if the log and the tree hold this much.
const WORTH_FREEING: u64 = 1 << 20;

/// Spare segments are removed once the log has taken none for this long.
const SPARE_LIFETIME: Duration = Duration::from_secs(30);

/// How far the log and the background work have come.
#[derive(Default)]
pub(super) struct Progress {
    pub segments_sent: AtomicU64,
    pub segments_taken: AtomicU64,
    /// The first segment that recovery would need.
    pub checkpoint_segment: AtomicU64,
    /// The last record that is wholly in a write.
    pub submitted: AtomicU64,
    pub committed: AtomicU64,
    pub checkpointed: AtomicU64,
    pub durable_bytes: AtomicU64,
    pub schedule: Schedule,
    /// A clear has been checkpointed, and the log has taken no segment since.
    sheds_spares: AtomicBool,
    /// The log is at its size limit, and has no segment in reserve.
    stalled: AtomicBool,
    /// The last attempt at a checkpoint found the disk full.
    lacks_room: AtomicBool,
    stopping: Arc<AtomicBool>,
    failure: OnceLock<StorageError>,
    supplier: OnceLock<Thread>,
    checkpointer: OnceLock<Thread>,
}

fn unpark(thread: &OnceLock<Thread>) {
    if let Some(thread) = thread.get() {
        thread.unpark();
    }
}

impl Progress {
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
    }

    pub fn set_stalled(&self, stalled: bool) {
        self.stalled.store(stalled, SeqCst);
        if stalled {
            unpark(&self.checkpointer);
        }
    }

    pub fn checkpoints_lack_room(&self) -> bool {
        self.lacks_room.load(SeqCst)
    }

    pub fn set_lacks_room(&self, lacks_room: bool) {
        if self.lacks_room.swap(lacks_room, SeqCst) != lacks_room {
            unpark(&self.supplier);
        }
    }

    /// Whether the log holds nothing but checkpointed records and the start of one more.
    pub fn waits_for_unfinished_record(&self) -> bool {
        self.checkpointed.load(SeqCst) == self.submitted.load(SeqCst)
    }

    #[inline]
    pub fn has_segment(&self) -> bool {
        self.segments_sent.load(SeqCst) > self.segments_taken.load(SeqCst)
    }

    pub fn wants_checkpoint(&self) -> bool {
        let (checkpointed, committed) =
            (self.checkpointed.load(SeqCst), self.committed.load(SeqCst));
        committed > checkpointed
            && (self.schedule.is_due(checkpointed, committed, self.durable_bytes.load(SeqCst))
                || self.stalled.load(SeqCst))
    }

    pub fn wake_checkpointer(&self) {
        unpark(&self.checkpointer);
    }

    pub fn hurry(&self, through: Seq) {
        self.schedule.hurry(through, self.checkpointed.load(SeqCst));
        if self.wants_checkpoint() {
            self.wake_checkpointer();
        }
    }

    pub fn set_checkpoint(&self, position: Position) {
        self.checkpoint_segment.store(position.segment, SeqCst);
        let last = self.checkpointed.swap(position.seq, SeqCst);
        if (last + 1..=position.seq).contains(&self.schedule.cleared.load(SeqCst)) {
            self.sheds_spares.store(true, SeqCst);
        }
        // The supplier says so again if this made no room.
        self.stalled.store(false, SeqCst);
        unpark(&self.supplier);
    }

    fn fail(&self, error: StorageError) {
        // What follows the first failure is likely its consequence.
        self.failure.get_or_init(|| error);
    }
}

/// The log's end of the background work.
pub(super) struct Link {
    progress: Arc<Progress>,
    tree: Tree,
    segments: Receiver<Segment>,
    threads: Vec<JoinHandle<()>>,
    _lock: Arc<FolderLock>,
}

impl Link {
    #[inline]
    pub fn has_segment(&self) -> bool {
        self.progress.has_segment()
    }

    pub fn take_segment(&self) -> Segment {
        let segment = self.segments.try_recv().expect("a segment is counted after it is sent");
        self.progress.segments_taken.fetch_add(1, SeqCst);
        self.progress.sheds_spares.store(false, SeqCst);
        unpark(&self.progress.supplier);
        segment
    }

    pub fn set_submitted(&self, seq: Seq) {
        self.progress.submitted.store(seq, SeqCst);
    }

    pub fn set_committed(&self, seq: Seq, durable_bytes: u64) {
        self.progress.committed.store(seq, SeqCst);
        self.progress.durable_bytes.store(durable_bytes, SeqCst);
        if self.progress.wants_checkpoint() {
            unpark(&self.progress.checkpointer);
        }
    }

    pub fn fail(&self, error: StorageError) {
        self.progress.fail(error);
    }

    #[inline]
    pub fn failure(&self) -> Option<&StorageError> {
        self.progress.failure.get()
    }

    /// Has the space of what record `seq` clears given back soon, if there is much.
    #[cold]
    pub fn cleared_in(&self, seq: Seq) {
        let Progress { schedule, durable_bytes, .. } = &*self.progress;
        let unfolded = schedule.unfolded_bytes(durable_bytes.load(SeqCst));
        if unfolded + self.tree.disk_bytes() >= WORTH_FREEING {
            schedule.cleared.store(seq, SeqCst);
            self.progress.hurry(seq);
        }
    }

    /// Checkpoints all that is committed, so that the next start has no log to fold, and stops.
    pub fn finish(&mut self) {
        self.tree.closing.store(true, SeqCst);
        // The checkpoints' thread is the last, and ends by itself.
        self.join(self.threads.len().saturating_sub(1));
        self.stop();
    }

    pub fn stop(&mut self) {
        self.progress.stopping.store(true, SeqCst);
        self.join(0);
    }

    /// Waits for the threads from this index on.
    fn join(&mut self, first: usize) {
        self.threads.iter().for_each(|handle| handle.thread().unpark());
        for handle in self.threads.drain(first..) {
            let panicked = handle.join().is_err();
            assert!(!panicked || thread::panicking(), "a storage thread panicked");
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.stop();
    }
}

/// One shard's background work, for a simulation to run a step at a time in place of threads.
pub struct Upkeep {
    progress: Arc<Progress>,
    supply: Supply,
    checkpoints: Checkpoints,
    compactor: Compactor,
    compactions: Attempts,
    _lock: Arc<FolderLock>,
}

impl Upkeep {
    /// Starts an empty log in `folder`, above a tree that holds all earlier logs.
    pub(super) fn create(
        folder: LogFolder,
        tree: Tree,
        checkpoint_bytes: u64,
        lock: Arc<FolderLock>,
        space: Arc<Space>,
    ) -> Result<(Self, Link)> {
        let progress = Arc::new(Progress {
            schedule: Schedule::new(checkpoint_bytes),
            stopping: tree.stop_flag(),
            ..Progress::default()
        });
        let (supply, segments) =
            Supply::create(folder.clone(), checkpoint_bytes, &progress, space.clone())?;
        let threads = Vec::new();
        let link = Link {
            progress: progress.clone(),
            tree: tree.clone(),
            segments,
            threads,
            _lock: lock.clone(),
        };
        let compactor = Compactor::new(tree.clone());
        let compactions = Attempts::new(space.clone());
        let checkpoints = Checkpoints::new(folder, tree, progress.clone(), space);
        Ok((Self { progress, supply, checkpoints, compactor, compactions, _lock: lock }, link))
    }

    pub(super) fn tree(&self) -> &Tree {
        &self.checkpoints.tree
    }

    pub(super) fn handle(&self) -> TreeHandle {
        TreeHandle::new(self.tree().clone(), self.progress.clone())
    }

    /// Makes or recycles one segment if the log needs it and may grow. Says whether it did.
    pub fn prepare_segment(&mut self) -> Result<bool> {
        self.supply.step(&self.progress)
    }

    /// Makes a checkpoint if one is due, and says whether it did. Then compacts what is due.
    pub fn checkpoint(&mut self) -> Result<bool> {
        let made = self.checkpoints.step()?;
        while checkpoint::compact_step(&mut self.compactor, &mut self.compactions)? == Some(true) {}
        Ok(made)
    }

    /// Hands the work to threads, which `link` will stop.
    pub(super) fn spawn(
        self,
        link: &mut Link,
        cpu: Option<usize>,
        wake: Arc<dyn Fn() + Send + Sync>,
    ) -> Result<()> {
        let Self { progress, mut supply, mut checkpoints, compactions, .. } = self;
        let (folder, tree) = (checkpoints.folder.clone(), checkpoints.tree.clone());
        tree.is_polite.store(cpu.is_some(), SeqCst);
        let mut spawn = |name: &str, work: Work| {
            let (progress, wake) = (progress.clone(), wake.clone());
            let builder = thread::Builder::new().name(format!("{name}-{}", folder.shard));
            let handle = builder.spawn(move || {
                if let Some(Err(error)) = cpu.map(os::pin_thread) {
                    tracing::warn!(%error, cpu, "cannot pin a storage thread; it runs unpinned");
                }
                // Work that is abandoned for a stop ends in an error too.
                if let Err(error) = work(&progress, &*wake)
                    && !progress.is_stopping()
                {
                    progress.fail(error);
                    wake();
                }
            });
            link.threads.push(handle.doing("start a thread for", &folder.dir)?);
            Ok(())
        };
        spawn("segments", Box::new(move |progress, wake| run_supply(&mut supply, progress, wake)))?;
        let compact = move |progress: &Progress, _: &dyn Fn()| {
            os::run_in_background();
            checkpoint::run_compactor(tree, progress, compactions)
        };
        spawn("compact", Box::new(compact))?;
        let fold = move |progress: &Progress, wake: &dyn Fn()| {
            progress.checkpointer.get_or_init(thread::current);
            std::sync::atomic::fence(SeqCst);
            os::run_in_background();
            checkpoints.run(wake)
        };
        spawn("checkpoint", Box::new(fold))
    }
}

type Work = Box<dyn FnOnce(&Progress, &dyn Fn()) -> Result<()> + Send>;

fn run_supply(supply: &mut Supply, progress: &Progress, wake: &dyn Fn()) -> Result<()> {
    progress.supplier.get_or_init(thread::current);
    supply.space().watch();
    std::sync::atomic::fence(SeqCst);
    let mut last_used = Instant::now();
    while !progress.is_stopping() {
        if supply.step(progress)? {
            last_used = Instant::now();
            // With an older segment in reserve, the log cannot have been waiting.
            if progress.segments_sent.load(SeqCst) <= progress.segments_taken.load(SeqCst) + 1 {
                wake();
            }
        } else if supply.space().room() > Room::Ample {
            thread::park_timeout(space::RETRY);
        } else if !supply.has_spares() {
            thread::park();
        } else if let Some(left) = SPARE_LIFETIME.checked_sub(last_used.elapsed())
            && !progress.sheds_spares.load(SeqCst)
        {
            thread::park_timeout(left);
        } else {
            supply.remove_spare()?;
        }
    }
    Ok(())
}
