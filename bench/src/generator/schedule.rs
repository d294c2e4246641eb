//! When each request of an open loop is due.

use hdrhistogram::Histogram;

const NANOS_PER_SEC: u128 = 1_000_000_000;
/// Requests that were never sent are charged in at most this many groups.
const UNSENT_GROUPS: u64 = 1000;

/// Requests at even intervals, in nanoseconds from the start of the run.
///
/// The times are fixed beforehand and latency counts from them. A stall is thereby charged to every
/// request that it held up, not only to those that happened to be on their way.
pub struct Schedule {
    per_sec: u64,
    end: u64,
    total: u64,
    taken: u64,
}

impl Schedule {
    /// `per_sec` requests a second until `end`.
    pub fn new(per_sec: u64, end: u64) -> Self {
        let total = (u128::from(end) * u128::from(per_sec)).div_ceil(NANOS_PER_SEC) as u64;
        Self { per_sec, end, total, taken: 0 }
    }

    fn due(&self, request: u64) -> u64 {
        (u128::from(request) * NANOS_PER_SEC / u128::from(self.per_sec)) as u64
    }

    /// When the next request is due, if one is left.
    pub fn next_due(&self) -> Option<u64> {
        (self.taken < self.total).then(|| self.due(self.taken))
    }

    /// Takes the next request if it is due by `now`, and says when it was due.
    pub fn take(&mut self, now: u64) -> Option<u64> {
        let due = self.next_due().filter(|&due| due <= now)?;
        self.taken += 1;
        Some(due)
    }

    /// Gives up the requests not yet taken, charges each its wait until the end, and counts them.
    pub fn abandon(&mut self, latency: &mut Histogram<u64>) -> u64 {
        let unsent = self.total - self.taken;
        let group = unsent.div_ceil(UNSENT_GROUPS);
        while self.taken < self.total {
            let count = group.min(self.total - self.taken);
            latency.saturating_record_n(self.end - self.due(self.taken + count / 2), count);
            self.taken += count;
        }
        unsent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn take_all(schedule: &mut Schedule, now: u64) -> Vec<u64> {
        std::iter::from_fn(|| schedule.take(now)).collect()
    }

    #[test]
    fn a_stall_does_not_move_the_due_times() {
        let mut schedule = Schedule::new(1000, 6 * MS);
        assert_eq!(take_all(&mut schedule, 0), [0]);
        assert_eq!(take_all(&mut schedule, MS - 1), [0; 0]);
        assert_eq!(take_all(&mut schedule, 4 * MS), [MS, 2 * MS, 3 * MS, 4 * MS]);
        assert_eq!(take_all(&mut schedule, 100 * MS), [5 * MS]);
        assert_eq!(schedule.next_due(), None);
    }

    #[test]
    fn requests_never_sent_still_count() {
        let mut schedule = Schedule::new(1_000_000, 1000 * MS);
        let sent = take_all(&mut schedule, 200 * MS - 1).len();
        let mut latency = Histogram::new_with_max(10_000 * MS, 3).unwrap();
        assert_eq!((sent, schedule.abandon(&mut latency)), (200_000, 800_000));
        assert_eq!(latency.len(), 800_000);
        assert!(latency.value_at_quantile(0.5).abs_diff(400 * MS) < 2 * MS);
        assert!(latency.max().abs_diff(800 * MS) < 2 * MS);
    }
}
