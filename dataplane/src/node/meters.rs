//! For each namespace, until when its requests and its bytes are booked.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use heatsink_engine::{DATABASES, Db};

/// A namespace that has been idle may use this much of its rate at once.
const BURST: Duration = Duration::from_millis(100);

pub struct Meters {
    origin: Instant,
    /// In nanoseconds from [`BURST`] before `origin`.
    booked: [CachePadded<[AtomicU64; 2]>; DATABASES as usize],
    /// How often a connection has had to wait.
    pub waits: AtomicU64,
}

impl Default for Meters {
    fn default() -> Self {
        Self { origin: Instant::now(), booked: Default::default(), waits: AtomicU64::new(0) }
    }
}

impl Meters {
    /// Books requests and bytes at their `rates` a second, where 0 is no limit. Returns how long it
    /// is until all that was booked before has passed.
    pub fn book(&self, db: Db, amounts: [u64; 2], rates: [u64; 2], now: Instant) -> Duration {
        let earliest = now.saturating_duration_since(self.origin).as_nanos() as u64;
        let meters = self.booked[usize::from(db)].iter().zip(amounts).zip(rates);
        let starts = meters.filter(|&(_, rate)| rate > 0).map(|((booked, amount), rate)| {
            let nanos = (amount as f64 * 1e9 / rate as f64) as u64;
            booked.update(Relaxed, Relaxed, |until| until.max(earliest).saturating_add(nanos))
        });
        let ahead = starts.max().unwrap_or(0).saturating_sub(earliest);
        let wait = Duration::from_nanos(ahead).saturating_sub(BURST);
        if amounts[0] > 0 && !wait.is_zero() {
            self.waits.fetch_add(1, Relaxed);
        }
        wait
    }

    pub fn reset(&self) {
        self.booked.iter().flat_map(|pair| pair.iter()).for_each(|booked| booked.store(0, Relaxed));
    }
}

#[test]
fn bookings_follow_each_other_at_the_tighter_rate_and_idleness_saves_up_one_burst() {
    let meters = Meters::default();
    let book = |db, amounts, millis| {
        meters
            .book(db, amounts, [100, 1000], meters.origin + Duration::from_millis(millis))
            .as_millis()
    };
    assert_eq!([book(0, [50, 1], 0), book(0, [1, 2000], 0), book(0, [1, 1], 0)], [0, 400, 1901]);
    assert_eq!(book(1, [1, 1], 0), 0);
    assert_eq!([10, 1, 1].map(|requests| book(0, [requests, 1], 60_000)), [0, 0, 10]);
}
