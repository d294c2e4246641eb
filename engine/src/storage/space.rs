//! Watches the room on the data folder's disk, and keeps some in reserve.
//!
//! Writes are refused while there is still a floor of free space, so that those already accepted
//! reach the log. Another program can take the floor, and a quota does not show in it. For those
//! cases a file holds space that is given back a step at a time.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::error::{Context, Result, StorageError};
use super::{files, os};

pub(super) const RESERVE_FILE: &str = "reserve";

/// How often work that lacks room is tried again, and a disk that is nearly full is measured.
pub(super) const RETRY: Duration = Duration::from_millis(100);
const LONGEST_REST: Duration = Duration::from_secs(1);

/// The most that a shard may accept ahead of its log.
const LARGEST_BACKLOG: u64 = 32 << 20;
/// The part of the floor that is for checkpoints and compaction.
const WORKING_ROOM: u64 = 64 << 20;
/// For folders, manifests and lists.
const SMALL_FILES: u64 = 128 << 10;
const RESERVE_STEPS: u64 = 4;
/// Beside copying a write of this size, measuring the disk costs nothing.
const MEASURED_WRITE: u64 = 1 << 20;

/// How full the disk is, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Room {
    /// Nothing is held back.
    Ample,
    /// All writes are taken, but logs and backlogs are kept short.
    Tight,
    /// Writes that add data must be refused. Deletes still reach the log.
    Scarce,
    /// A log cannot go on, so all writes must be refused.
    Exhausted,
}

impl Room {
    const ALL: [Self; 4] = [Self::Ample, Self::Tight, Self::Scarce, Self::Exhausted];

    /// Its name in reports.
    pub fn name(self) -> &'static str {
        ["ample", "tight", "scarce", "exhausted"][self as usize]
    }
}

/// The reserve file. Half of it is for a running server, and half for the next start.
struct Reserve {
    /// Made when it is first filled, so that a folder which is refused stays untouched.
    file: Option<File>,
    len: u64,
    /// The room that the log last told of.
    announced: Room,
}

/// The disk space that the shards of one store share.
pub struct Space {
    dir: PathBuf,
    folder: File,
    size: u64,
    shards: u64,
    floor: u64,
    reserve: Mutex<Reserve>,
    half_reserve: AtomicU64,
    /// The bytes above the floor, when they were last measured.
    headroom: AtomicU64,
    measured: AtomicU8,
    /// How many [`Shortage`]s there are for each [`Room`].
    shortages: [AtomicUsize; 4],
    cause: Mutex<Option<StorageError>>,
    watchers: Mutex<Vec<Thread>>,
}

/// Work that has failed for lack of room. The store is short of it for as long as this lives.
pub(super) struct Shortage {
    space: Arc<Space>,
    room: Room,
}

impl Drop for Shortage {
    fn drop(&mut self) {
        self.space.shortages[self.room as usize].fetch_sub(1, SeqCst);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

impl Space {
    pub(super) fn open(dir: &Path, shards: u16) -> Result<Arc<Self>> {
        let folder = File::open(dir).doing("open", dir)?;
        let size = os::disk_space(&folder).doing("measure the disk of", dir)?.size;
        let shards = u64::from(shards);
        let len = dir.join(RESERVE_FILE).metadata().map_or(0, |it| it.len());
        let space = Self {
            dir: dir.into(),
            folder,
            size,
            shards,
            floor: (WORKING_ROOM + shards * LARGEST_BACKLOG).min(size / 16),
            reserve: Mutex::new(Reserve { file: None, len, announced: Room::Ample }),
            half_reserve: SMALL_FILES.into(),
            headroom: AtomicU64::default(),
            measured: AtomicU8::default(),
            shortages: Default::default(),
            cause: Mutex::default(),
            watchers: Mutex::default(),
        };
        Ok(Arc::new(space))
    }

    /// How full the disk is. It neither blocks nor measures.
    #[inline]
    pub fn room(&self) -> Room {
        let is_short = |room: &Room| self.shortages[*room as usize].load(SeqCst) > 0;
        let worst = [Room::Exhausted, Room::Scarce].into_iter().find(is_short);
        worst.unwrap_or(Room::ALL[usize::from(self.measured.load(SeqCst))])
    }

    /// Whether a write of `bytes` fits behind a `backlog`, in the log and then in the tree.
    pub fn fits(&self, bytes: u64, backlog: u64) -> bool {
        let needed = 2 * bytes + backlog;
        if bytes < MEASURED_WRITE && needed <= self.headroom.load(SeqCst) {
            return true;
        }
        needed <= self.free_bytes().saturating_sub(self.floor / 2)
    }

    /// How many bytes a shard may accept ahead of its log, so that all of them find room.
    #[inline]
    pub fn backlog_limit(&self) -> usize {
        let room = self.headroom.load(SeqCst) + self.floor / 4;
        LARGEST_BACKLOG.min(room / self.shards) as usize
    }

    /// What this user may still write to the disk. One that cannot be measured counts as empty,
    /// and is found out by writing to it.
    pub fn free_bytes(&self) -> u64 {
        os::disk_space(&self.folder).map_or(self.size, |it| it.free)
    }

    /// The free space below which writes that add data are refused.
    pub fn floor_bytes(&self) -> u64 {
        self.floor
    }

    /// Why writes are refused, if they are.
    pub fn trouble(&self) -> Option<String> {
        (self.room() >= Room::Scarce).then(|| match &*lock(&self.cause) {
            Some(error) => error.to_string(),
            None => format!(
                "the disk of {} has {} KiB free, and {} KiB are kept for work under way; \
                 free some disk space",
                self.dir.display(),
                self.free_bytes() >> 10,
                self.floor >> 10,
            ),
        })
    }

    /// One shard's part of the free space.
    pub(super) fn share(&self) -> u64 {
        self.free_bytes() / self.shards
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    /// Has the calling thread unparked whenever the room changes.
    pub(super) fn watch(&self) {
        lock(&self.watchers).push(thread::current());
    }

    fn wake_watchers(&self) {
        lock(&self.watchers).iter().for_each(Thread::unpark);
    }

    /// Keeps the room no better than `room`, which is scarce or exhausted.
    pub(super) fn shortage(self: &Arc<Self>, room: Room, cause: Option<StorageError>) -> Shortage {
        if cause.is_some() {
            *lock(&self.cause) = cause;
        }
        if self.shortages[room as usize].fetch_add(1, SeqCst) == 0 {
            self.wake_watchers();
        }
        Shortage { space: self.clone(), room }
    }

    /// Sizes the reserve for folding or merging files of `largest` bytes, one at a time, and for
    /// beginning each log with two segments of `smallest`.
    pub(super) fn expect_files(&self, smallest: u64, largest: u64) {
        self.half_reserve.fetch_max(SMALL_FILES + 2 * (largest + self.shards * smallest), SeqCst);
    }

    /// Gives a step of the reserve back to the disk. Says whether any was left.
    pub(super) fn spend(&self) -> bool {
        let (mut reserve, half) = (lock(&self.reserve), self.half_reserve.load(SeqCst));
        let len = reserve.len.saturating_sub(half.div_ceil(RESERVE_STEPS)).max(half);
        len < reserve.len && self.resize(&mut reserve, len).is_ok()
    }

    /// Gives back room for small files even from the half that is kept for a start. It is for the
    /// checkpoint of a clear, which frees much more.
    pub(super) fn spend_for_clear(&self) -> Result<()> {
        let (mut reserve, half) = (lock(&self.reserve), self.half_reserve.load(SeqCst));
        let len = reserve.len.saturating_sub(SMALL_FILES);
        if reserve.len <= half && len >= half / 2 { self.resize(&mut reserve, len) } else { Ok(()) }
    }

    /// For a start, which may also use the half that is kept for it.
    pub(super) fn spend_all(&self) -> Result<()> {
        self.resize(&mut lock(&self.reserve), 0)
    }

    /// Takes back what it can after [`spend_all`](Self::spend_all), before another program does.
    /// It tries rather than measures: neither a quota nor the space kept for root would show.
    pub(super) fn regain(&self) -> Result<()> {
        let (mut reserve, whole) = (lock(&self.reserve), 2 * self.half_reserve.load(SeqCst));
        let mut steps = (1..=2 * RESERVE_STEPS).map(|step| whole * step / (2 * RESERVE_STEPS));
        match steps.try_for_each(|len| self.resize(&mut reserve, len)) {
            Err(error) if error.is_lack_of_room() => Ok(()),
            other => other,
        }
    }

    fn resize(&self, reserve: &mut Reserve, len: u64) -> Result<()> {
        if len == reserve.len {
            return Ok(());
        }
        let path = self.dir.join(RESERVE_FILE);
        let mut options = OpenOptions::new();
        options.write(true).create(true).mode(files::FILE_MODE);
        let file = match &mut reserve.file {
            Some(file) => file,
            none => none.insert(options.open(&path).doing("create", &path)?),
        };
        if len < reserve.len {
            file.set_len(len).doing("shorten", &path)?;
        } else if let Err(error) = os::allocate(file, len) {
            // A failed allocation keeps what it got.
            file.set_len(reserve.len).doing("shorten", &path)?;
            return Err(StorageError::io("write", &path, error));
        }
        reserve.len = len;
        // Blocks that are freed can be used again only once that is durable.
        file.sync_all().doing("sync", &path)
    }

    /// Measures the disk, refills the reserve if it can, and logs a change.
    pub(super) fn review(&self) -> Result<()> {
        let (mut reserve, half) = (lock(&self.reserve), self.half_reserve.load(SeqCst));
        let is_short = self.shortages.iter().any(|count| count.load(SeqCst) > 0);
        // A margin keeps a disk that is just at the floor from refusing every other write.
        let floor = self.floor + if reserve.announced >= Room::Scarce { self.floor / 8 } else { 0 };
        let spare = (self.free_bytes() + reserve.len).saturating_sub(2 * half);
        let wanted = match is_short {
            true => reserve.len,
            false if spare >= floor => 2 * half,
            false => half.max(reserve.len),
        };
        let is_refilled = match self.resize(&mut reserve, wanted) {
            Ok(()) => wanted == 2 * half,
            Err(error) if error.is_lack_of_room() => {
                *lock(&self.cause) = Some(error);
                false
            }
            Err(error) => return Err(error),
        };
        let measured = match spare {
            _ if spare < floor || !is_refilled => Room::Scarce,
            _ if spare < 3 * self.floor => Room::Tight,
            _ => Room::Ample,
        };
        self.headroom.store(spare.saturating_sub(self.floor), SeqCst);
        self.measured.store(measured as u8, SeqCst);
        let room = self.room();
        let before = std::mem::replace(&mut reserve.announced, room);
        if room != before {
            self.announce(before, room);
            self.wake_watchers();
        }
        Ok(())
    }

    fn announce(&self, before: Room, room: Room) {
        let trouble = self.trouble().unwrap_or_default();
        match room {
            Room::Exhausted => tracing::error!("refusing all writes: {trouble}"),
            Room::Scarce => tracing::error!("refusing writes that add data: {trouble}"),
            _ if before >= Room::Scarce => {
                *lock(&self.cause) = None;
                tracing::info!("the disk has room again, and writes are accepted");
            }
            Room::Tight => {
                tracing::warn!(free_bytes = self.free_bytes(), "the disk is nearly full")
            }
            Room::Ample => {}
        }
    }
}

/// One kind of background work, which waits out a full disk.
pub(super) struct Attempts {
    space: Arc<Space>,
    failure: Option<(StorageError, Shortage)>,
    rested_at: Instant,
}

impl Attempts {
    pub fn new(space: Arc<Space>) -> Self {
        Self { space, failure: None, rested_at: Instant::now() }
    }

    pub fn space(&self) -> &Arc<Space> {
        &self.space
    }

    pub fn is_failing(&self) -> bool {
        self.failure.is_some()
    }

    /// Why the last attempt failed, if it did.
    pub fn error(&self) -> Option<&StorageError> {
        self.failure.as_ref().map(|(error, _)| error)
    }

    /// Repeats `work` for as long as the reserve can give it room, and returns `None` if that was
    /// not enough. `work` is told whether the disk is full, so that it can be frugal.
    pub fn run<T>(&mut self, mut work: impl FnMut(bool) -> Result<T>) -> Result<Option<T>> {
        let mut steps = 0..RESERVE_STEPS;
        loop {
            let is_full = self.space.room() >= Room::Scarce;
            match work(is_full) {
                Err(error) if error.is_lack_of_room() => {
                    let shortage = self.space.shortage(Room::Scarce, Some(error.clone()));
                    self.failure = Some((error, shortage));
                    if is_full && !(steps.next().is_some() && self.space.spend()) {
                        return Ok(None);
                    }
                }
                other => {
                    self.failure = None;
                    return other.map(Some);
                }
            }
        }
    }

    /// Sleeps after a failure, for about as long as the work before it took, unless `is_over`.
    pub fn rest(&mut self, is_over: impl Fn() -> bool) {
        let until = Instant::now() + self.rested_at.elapsed().clamp(RETRY, LONGEST_REST);
        while let Some(left) = until.checked_duration_since(Instant::now()).filter(|_| !is_over()) {
            thread::park_timeout(left);
        }
        self.rested_at = Instant::now();
    }
}
