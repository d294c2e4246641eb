//! The live settings of detection.

use std::time::{Duration, Instant};

use super::Rate;

/// The longest that a core or the merger goes without looking for new settings and marks.
pub(super) const LONGEST_SLEEP: Duration = Duration::from_millis(250);

/// How often keys are judged, and the rates at which one is hot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// The time over which requests are counted.
    pub period: Duration,
    /// Reads a second, or writes a second, that make a key hot.
    pub requests_per_sec: u64,
    /// Bytes read a second, or bytes written a second, that make a key hot.
    pub bytes_per_sec: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { period: Duration::from_millis(250), requests_per_sec: 5000, bytes_per_sec: 20 << 20 }
    }
}

impl Tuning {
    /// `rate` as a multiple of the threshold that it comes closest to.
    pub fn load(&self, rate: Rate) -> f64 {
        f64::max(
            rate.requests / self.requests_per_sec as f64,
            rate.bytes / self.bytes_per_sec as f64,
        )
    }

    /// The bytes that bring a key as close to being hot as one request does.
    pub(super) fn request_weight(&self) -> u64 {
        // The upper limit keeps sums of weights far from overflow.
        (self.bytes_per_sec / self.requests_per_sec).clamp(1, 1 << 30)
    }

    /// The start of the period that holds `now`, on a grid that begins at `origin`.
    pub(super) fn period_start(&self, origin: Instant, now: Instant) -> Instant {
        let into = now.saturating_duration_since(origin).as_nanos() % self.period.as_nanos();
        now - Duration::from_nanos_u128(into)
    }
}
