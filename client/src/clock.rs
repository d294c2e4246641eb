//! The system's clock, with a cheap way to bound the time from above.

use std::time::Instant;

use crate::machine::Clock;

#[derive(Debug)]
pub(crate) struct SystemClock {
    /// The latest that it can be when the coarse clock reads zero.
    coarse_zero: Option<Instant>,
}

impl SystemClock {
    pub fn new() -> Self {
        Self { coarse_zero: coarse::zero() }
    }
}

impl Clock for SystemClock {
    #[inline]
    fn now(&self) -> Instant {
        Instant::now()
    }

    #[inline(always)]
    fn latest(&self) -> Instant {
        self.coarse_zero.map_or_else(Instant::now, |zero| zero + coarse::read())
    }
}

#[cfg(target_os = "linux")]
mod coarse {
    use std::time::{Duration, Instant};

    use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

    /// The coarse clock trails by up to two ticks, and by five more if the processor that keeps
    /// the time stalls, before another takes over.
    const MAX_LAG_TICKS: u32 = 7;

    pub fn zero() -> Option<Instant> {
        let lag = duration(clock_getres(ClockId::MonotonicCoarse)) * MAX_LAG_TICKS;
        // Read first, so that a pause between the two readings errs on the late side.
        let uptime = duration(clock_gettime(ClockId::Monotonic));
        (Instant::now() + lag).checked_sub(uptime)
    }

    #[inline]
    pub fn read() -> Duration {
        duration(clock_gettime(ClockId::MonotonicCoarse))
    }

    #[inline]
    fn duration(time: Timespec) -> Duration {
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }
}

#[cfg(not(target_os = "linux"))]
mod coarse {
    use std::time::{Duration, Instant};

    pub fn zero() -> Option<Instant> {
        None
    }

    pub fn read() -> Duration {
        Duration::ZERO
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_time_is_never_before_the_true_one() {
        let (clock, start) = (SystemClock::new(), Instant::now());
        while start.elapsed().as_millis() < 30 {
            let now = clock.now();
            assert!(now <= clock.latest());
        }
    }
}
