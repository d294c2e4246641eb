//! How long to pause between attempts to connect.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_millis(500);
/// A connection that ends sooner counts as a failed attempt, so that a server which accepts and
/// then hangs up is not hammered.
const PROVEN_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Backoff {
    next: Duration,
    rng: fastrand::Rng,
}

impl Backoff {
    pub fn new(rng: fastrand::Rng) -> Self {
        Self { next: Duration::ZERO, rng }
    }

    /// The pause after an attempt whose connection lasted this long, zero if there was none. It is
    /// jittered, so that a restarted server does not meet all its clients at once.
    pub fn after(&mut self, lasted: Duration) -> Duration {
        let pause = if lasted >= PROVEN_AFTER { Duration::ZERO } else { self.next };
        self.next = (pause * 2).clamp(FIRST, LONGEST);
        pause.mul_f64(0.5 + self.rng.f64() / 2.0)
    }
}
