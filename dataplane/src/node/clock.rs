//! The wall clock, read through the monotonic one so that a request needs only one of them.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use heatsink_engine::Millis;

pub struct Clock {
    started: Instant,
    /// What the wall clock would have read at `started`, had it never been stepped since.
    epoch_micros: AtomicI64,
}

impl Clock {
    pub fn new() -> Self {
        let clock = Self { started: Instant::now(), epoch_micros: AtomicI64::new(0) };
        clock.follow_wall_clock();
        clock
    }

    /// Takes up a step of the wall clock. Small differences are only the time between the two
    /// readings, or a thread that lost its CPU between them.
    pub fn follow_wall_clock(&self) {
        let before = self.uptime().as_micros() as i64;
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64;
        let after = self.uptime().as_micros() as i64;
        let known = self.epoch_micros.load(Ordering::Relaxed);
        if !(wall - after - 100..=wall - before + 100).contains(&known) {
            self.epoch_micros.store(wall - after, Ordering::Relaxed);
        }
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    /// The wall clock at `instant`.
    #[inline]
    pub fn millis(&self, instant: Instant) -> Millis {
        let elapsed = instant.saturating_duration_since(self.started);
        let micros = elapsed.as_secs() as i64 * 1_000_000 + i64::from(elapsed.subsec_micros());
        (self.epoch_micros.load(Ordering::Relaxed) + micros).max(0) as u64 / 1000
    }
}
