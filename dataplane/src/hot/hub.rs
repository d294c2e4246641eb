//! Where the cores, the merger and the commands meet.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use crossbeam_queue::ArrayQueue;
use crossbeam_utils::CachePadded;

use super::candidates::Counts;
use super::marks::{Mark, MarkError, Marks};
use super::stats::{KeyName, KeyStats, Order};
use super::tuning::Tuning;
use super::verdict::Verdicts;

/// What one core counted between two times.
pub(super) struct Report {
    pub start: Instant,
    pub end: Instant,
    pub counts: Vec<Counts>,
}

/// All that a core needs to judge a request.
#[derive(Clone, Default)]
pub(super) struct Snapshot {
    version: u64,
    pub tuning: Tuning,
    pub verdicts: Arc<Verdicts>,
    pub marks: Arc<Marks>,
}

/// A node's shared state of detection: settings, marks, and the last period's results.
pub struct Hub {
    origin: Instant,
    /// One slot a core. A report that nobody took gives way to the next.
    reports: Box<[ArrayQueue<Report>]>,
    /// That of `snapshot`, so that a core sees without the lock that nothing changed.
    version: CachePadded<AtomicU64>,
    /// Like `keys`, locked only to copy or swap pointers.
    snapshot: Mutex<Snapshot>,
    keys: Mutex<Arc<Vec<KeyStats>>>,
    /// Held through a change of marks, so that two changes do not lose one another.
    marking: Mutex<()>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no thread panics while it holds a lock of the hub")
}

impl Hub {
    /// A hub for `cores` counters, with the default [`Tuning`].
    pub fn new(cores: usize) -> Self {
        Self::starting_at(cores, Instant::now())
    }

    /// A hub whose first period begins at `origin`.
    pub fn starting_at(cores: usize, origin: Instant) -> Self {
        Self {
            origin,
            reports: (0..cores).map(|_| ArrayQueue::new(1)).collect(),
            version: CachePadded::default(),
            snapshot: Mutex::default(),
            keys: Mutex::default(),
            marking: Mutex::default(),
        }
    }

    /// Changes the period and the thresholds, none of which may be zero.
    pub fn set_tuning(&self, tuning: Tuning) {
        let Tuning { period, requests_per_sec, bytes_per_sec } = tuning;
        assert!(!period.is_zero() && requests_per_sec > 0 && bytes_per_sec > 0, "{tuning:?}");
        self.publish(|snapshot| snapshot.tuning = tuning);
    }

    /// Up to `count` keys of the last period, busiest first. Keys with none of the traffic that
    /// `order` asks about are left out.
    pub fn busiest(&self, order: Order, count: usize) -> Vec<KeyStats> {
        let all = Arc::clone(&lock(&self.keys));
        let mut keys: Vec<_> = all.iter().filter(|key| order.measure(key) > 0.0).collect();
        let busier = |a: &&KeyStats, b: &&KeyStats| {
            order.measure(b).total_cmp(&order.measure(a)).then_with(|| a.name.cmp(&b.name))
        };
        if count < keys.len() {
            keys.select_nth_unstable_by(count, busier);
            keys.truncate(count);
        }
        keys.sort_unstable_by(busier);
        keys.into_iter().cloned().collect()
    }

    /// A key's requests a second in the last period, or 0 if it was not among the busiest.
    pub fn requests_per_sec(&self, db: u16, key: &[u8]) -> f64 {
        let all = Arc::clone(&lock(&self.keys));
        let is_it =
            |name: &KeyName| (name.db, name.len) == (db, key.len()) && key.starts_with(&name.head);
        all.iter().find(|it| is_it(&it.name)).map_or(0.0, |it| Order::Requests.measure(it))
    }

    /// Sets `mark` until `deadline`, in milliseconds since 1970, or for good. A mark that is
    /// already set takes the new deadline.
    pub fn mark(&self, mark: Mark, deadline: Option<u64>) -> Result<(), MarkError> {
        let _marking = lock(&self.marking);
        let marks = Arc::new(self.snapshot().marks.with(mark, deadline)?);
        self.publish(|snapshot| snapshot.marks = marks);
        Ok(())
    }

    /// Removes `mark`, and says whether it was set.
    pub fn unmark(&self, mark: &Mark) -> bool {
        self.remove_marks(|set, _| set == mark)
    }

    /// All marks, each with its deadline.
    pub fn marks(&self) -> BTreeMap<Mark, Option<u64>> {
        self.snapshot().marks.deadlines.clone()
    }

    /// Takes on a cluster's marks in place of its own.
    pub fn replace_marks(&self, marks: BTreeMap<Mark, Option<u64>>) {
        let (_marking, marks) = (lock(&self.marking), Arc::new(Marks::new(marks)));
        self.publish(|snapshot| snapshot.marks = marks);
    }

    /// Removes the marks whose deadline has come by `unix_ms`.
    pub fn expire_marks(&self, unix_ms: u64) {
        if self.snapshot().marks.first_deadline().is_some_and(|first| first <= unix_ms) {
            self.remove_marks(|_, deadline| deadline.is_some_and(|at| at <= unix_ms));
        }
    }

    /// Sets the mark that the stored row `key` stands for. Rows that are not marks are passed over.
    pub fn restore_mark(&self, key: &[u8], deadline: Option<u64>) {
        if let Some(mark) = Mark::from_row_key(key)
            && let Err(error) = self.mark(mark, deadline)
        {
            tracing::warn!("a stored hot mark was not restored: {error}");
        }
    }

    /// Whether a mark covers the key.
    pub fn is_marked(&self, name: &KeyName) -> bool {
        self.snapshot().marks.covers_name(name)
    }

    fn remove_marks(&self, unwanted: impl Fn(&Mark, Option<u64>) -> bool) -> bool {
        let _marking = lock(&self.marking);
        let Some(marks) = self.snapshot().marks.without(unwanted) else { return false };
        self.publish(|snapshot| snapshot.marks = Arc::new(marks));
        true
    }

    fn publish(&self, change: impl FnOnce(&mut Snapshot)) {
        let mut snapshot = lock(&self.snapshot);
        let replaced = snapshot.clone();
        change(&mut snapshot);
        snapshot.version += 1;
        self.version.store(snapshot.version, Ordering::Release);
        // Freeing the old tables need not hold up a core.
        drop(snapshot);
        drop(replaced);
    }

    pub(super) fn cores(&self) -> usize {
        self.reports.len()
    }

    pub(super) fn origin(&self) -> Instant {
        self.origin
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        lock(&self.snapshot).clone()
    }

    /// A snapshot newer than `held`, if there is one.
    #[inline]
    pub(super) fn snapshot_after(&self, held: &Snapshot) -> Option<Snapshot> {
        (self.version.load(Ordering::Acquire) != held.version).then(|| self.snapshot())
    }

    pub(super) fn hand_in(&self, core: usize, report: Report) {
        self.reports[core].force_push(report);
    }

    pub(super) fn take_report(&self, core: usize) -> Option<Report> {
        self.reports[core].pop()
    }

    pub(super) fn publish_verdicts(&self, verdicts: Verdicts) {
        self.publish(|snapshot| snapshot.verdicts = Arc::new(verdicts));
    }

    pub(super) fn publish_keys(&self, keys: Vec<KeyStats>) {
        let replaced = std::mem::replace(&mut *lock(&self.keys), Arc::new(keys));
        drop(replaced);
    }
}
