//! Slows writers to the rate that checkpoints and compaction sustain, by many short pauses.

use std::time::{Duration, Instant};

/// Pauses are saved up to this length, since each costs a timer and a wake-up of all cores.
const SHORTEST_PAUSE: Duration = Duration::from_micros(250);
/// One huge write must not keep the others waiting for long.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// The pressure is looked at once for this much log.
const STEP_BYTES: u64 = 32 << 10;
/// The pressure may fall during a pause, so its length is worked out anew this often.
const REVIEW: Duration = Duration::from_millis(1);

struct Pause {
    since: Instant,
    /// What it pays for.
    bytes: u64,
    review_at: Instant,
}

#[derive(Default)]
pub struct Pacer {
    logged_bytes: u64,
    saved_up: Duration,
    pause: Option<Pause>,
}

impl Pacer {
    #[inline]
    pub fn logged(&mut self, bytes: usize) {
        self.logged_bytes += bytes as u64;
    }

    /// Whether writers wait now. `pause_after` gives the present price of some bytes.
    #[inline]
    pub fn is_paused(&mut self, now: Instant, pause_after: impl FnOnce(u64) -> Duration) -> bool {
        if self.pause.as_ref().map_or(self.logged_bytes >= STEP_BYTES, |it| it.review_at <= now) {
            self.review(now, pause_after);
        }
        self.pause.is_some()
    }

    #[cold]
    fn review(&mut self, now: Instant, pause_after: impl FnOnce(u64) -> Duration) {
        let last = self.pause.take();
        let (since, bytes) = last.as_ref().map_or((now, 0), |it| (it.since, it.bytes));
        let bytes = bytes + std::mem::take(&mut self.logged_bytes);
        let length = (self.saved_up + pause_after(bytes)).min(LONGEST_PAUSE);
        if last.is_none() && length < SHORTEST_PAUSE {
            self.saved_up = length;
        } else if since + length > now {
            self.pause =
                Some(Pause { since, bytes, review_at: (since + length).min(now + REVIEW) });
        } else {
            self.saved_up = Duration::ZERO;
        }
    }

    /// When a pause may end.
    pub fn deadline(&self) -> Option<Instant> {
        self.pause.as_ref().map(|pause| pause.review_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes that a writer of 1 GB a second gets through in a second, and its longest wait.
    fn run(nanos_per_byte: u64) -> (u64, Duration) {
        let (mut pacer, start) = (Pacer::default(), Instant::now());
        let (mut now, mut total, mut longest) = (start, 0, Duration::ZERO);
        let mut wrote_at = start;
        while now < start + Duration::from_secs(1) {
            if pacer.is_paused(now, |bytes| Duration::from_nanos(bytes * nanos_per_byte)) {
                let end = pacer.deadline().unwrap();
                (longest, now) = (longest.max(end - wrote_at), end);
            } else {
                pacer.logged(4000);
                (total, now) = (total + 4000, now + Duration::from_micros(4));
                wrote_at = now;
            }
        }
        (total, longest)
    }

    #[test]
    fn the_rate_falls_with_the_price_by_short_pauses() {
        assert_eq!(run(0), (1_000_000_000, Duration::ZERO));
        for price in [1, 9, 99] {
            let (total, longest) = run(price);
            assert!(total.abs_diff(1_000_000_000 / (price + 1)) < 1_000_000, "{price}: {total}");
            assert!(longest < Duration::from_millis(4), "{price}: {longest:?}");
        }
        assert_eq!(run(1_000_000).1, LONGEST_PAUSE);
    }

    #[test]
    fn a_long_pause_ends_once_the_pressure_is_gone() {
        let (mut pacer, start) = (Pacer::default(), Instant::now());
        pacer.logged(1 << 20);
        assert!(pacer.is_paused(start, |_| LONGEST_PAUSE));
        assert!(pacer.is_paused(start + REVIEW, |_| LONGEST_PAUSE));
        assert!(!pacer.is_paused(start + 2 * REVIEW, |_| Duration::ZERO));
    }
}
