//! Slows writers to the rate that checkpoints and compaction sustain, by many short pauses.

use std::time::{Duration, Instant};

/// Pauses are saved up to this length, since each costs a timer and a wake-up of all cores.
const SHORTEST_PAUSE: Duration = Duration::from_micros(250);
/// One huge write must not keep the others waiting for long.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// The pressure is looked at once for this much log.
const STEP_BYTES: u64 = 32 << 10;

#[derive(Default)]
pub struct Pacer {
    logged_bytes: u64,
    owed: Duration,
    resume_at: Option<Instant>,
}

impl Pacer {
    #[inline]
    pub fn logged(&mut self, bytes: usize) {
        self.logged_bytes += bytes as u64;
    }

    /// Whether writers wait now. `pause_after` prices the bytes logged since it was last asked.
    #[inline]
    pub fn is_paused(&mut self, now: Instant, pause_after: impl FnOnce(u64) -> Duration) -> bool {
        self.resume_at.take_if(|at| *at <= now);
        if self.logged_bytes >= STEP_BYTES {
            self.owed += pause_after(std::mem::take(&mut self.logged_bytes));
            if self.owed >= SHORTEST_PAUSE {
                let end = self.resume_at.unwrap_or(now) + std::mem::take(&mut self.owed);
                self.resume_at = Some(end.min(now + LONGEST_PAUSE));
            }
        }
        self.resume_at.is_some()
    }

    /// When the pause ends.
    pub fn deadline(&self) -> Option<Instant> {
        self.resume_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes that a writer of 1 GB a second gets through in a second, and its longest wait.
    fn run(nanos_per_byte: u64) -> (u64, Duration) {
        let (mut pacer, start) = (Pacer::default(), Instant::now());
        let (mut now, mut total, mut longest) = (start, 0, Duration::ZERO);
        while now < start + Duration::from_secs(1) {
            if pacer.is_paused(now, |bytes| Duration::from_nanos(bytes * nanos_per_byte)) {
                let end = pacer.deadline().unwrap();
                (longest, now) = (longest.max(end - now), end);
            } else {
                pacer.logged(4000);
                (total, now) = (total + 4000, now + Duration::from_micros(4));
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
}
