//! How a load is stored and waited for, and how it can fail.

use std::sync::Arc;
use std::time::Duration;

use crate::config::FOREVER;
use crate::error::Printable;
use crate::{Error, Result};

/// The longest term or wait that the server accepts.
const DAY: Duration = Duration::from_secs(86_400);

/// How `get_or_load` treats a miss. A [`Duration`] converts to one, as the time to live.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct LoadOptions {
    pub(super) ttl: Duration,
    jitter: f64,
    pub(super) not_found_ttl: Option<Duration>,
    pub(super) term: Duration,
    pub(super) wait: Duration,
    pub(super) max_load_time: Duration,
}

impl From<Duration> for LoadOptions {
    #[inline]
    fn from(ttl: Duration) -> Self {
        Self::new(ttl)
    }
}

impl LoadOptions {
    /// A loaded value is stored for `ttl`.
    #[inline]
    pub fn new(ttl: Duration) -> Self {
        Self {
            ttl: ttl.min(FOREVER),
            jitter: 0.0,
            not_found_ttl: None,
            term: Duration::from_secs(10),
            wait: Duration::from_secs(30),
            max_load_time: Duration::from_secs(300),
        }
    }

    /// Cuts each time to live by a random part, up to this fraction (at least 0, below 1), so that
    /// keys that were loaded together do not expire together. The default is 0.
    pub fn jitter(self, jitter: f64) -> Self {
        Self { jitter, ..self }
    }

    /// When the loader finds nothing, stores [`NOT_FOUND`](crate::NOT_FOUND) for this long. By
    /// default nothing is stored, so each process that was waiting asks the origin in its turn.
    pub fn cache_not_found(self, ttl: Duration) -> Self {
        Self { not_found_ttl: Some(ttl.min(FOREVER)), ..self }
    }

    /// How long the server waits for a silent leader before another takes over. The client extends
    /// the lease for as long as the loader runs. The default is 10 s, and the most a day.
    pub fn term(self, term: Duration) -> Self {
        Self { term: term.min(DAY), ..self }
    }

    /// How long this caller waits for someone else's load. The default is 30 s, and the most a day.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait: wait.min(DAY), ..self }
    }

    /// How long a loader may hold up the others. After that it runs on for its own caller alone,
    /// and another takes over. The default is 5 minutes.
    pub fn max_load_time(self, max_load_time: Duration) -> Self {
        Self { max_load_time: max_load_time.min(FOREVER), ..self }
    }

    pub(super) fn jittered(&self, ttl: Duration, rng: &mut fastrand::Rng) -> Duration {
        ttl.mul_f64(1.0 - self.jitter * rng.f64()).max(Duration::from_millis(1))
    }

    /// The least that jitter may leave of `ttl`.
    pub(super) fn shortest(&self, ttl: Duration) -> Duration {
        ttl.mul_f64(1.0 - self.jitter)
    }

    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        let flaw = if self.ttl.is_zero() || self.not_found_ttl == Some(Duration::ZERO) {
            "a load's time to live must be more than zero"
        } else if self.term.is_zero() || self.wait.is_zero() || self.max_load_time.is_zero() {
            "a load's term, wait and max_load_time must be more than zero"
        } else if !(0.0..1.0).contains(&self.jitter) {
            "a load's jitter is a fraction: at least 0, and below 1"
        } else {
            return Ok(());
        };
        Err(Error::invalid(flaw))
    }
}

/// Why `get_or_load` has no value.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError<E> {
    /// This caller's loader ran, and returned this.
    #[error("the loader failed: {0}")]
    Loader(E),
    /// This caller waited for another's loader, which failed with this message.
    #[error("the load that this caller waited for failed: {}", Printable(.0))]
    OtherFailed(Arc<str>),
    /// Another's load outlasted this caller's [`wait`](LoadOptions::wait).
    #[error("another caller is still loading this key; try again, or raise LoadOptions::wait")]
    WaitTimeout,
    /// The key's own loader asked for it.
    #[error("a loader asked for the key that it is loading, and would wait for itself")]
    Recursive,
    /// The server objected, or the options are wrong. An unreachable server is not an error.
    #[error(transparent)]
    Client(#[from] Error),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jitter_spreads_over_its_range_and_never_lengthens() {
        let ttl = Duration::from_secs(100);
        let (options, mut rng) = (LoadOptions::new(ttl).jitter(0.2), fastrand::Rng::with_seed(1));
        let drawn: Vec<_> = (0..1000).map(|_| options.jittered(ttl, &mut rng).as_secs()).collect();
        assert_eq!((drawn.iter().min(), drawn.iter().max()), (Some(&80), Some(&99)));
    }

    #[test]
    fn options_that_cannot_work_are_refused() {
        let good = LoadOptions::new(Duration::MAX);
        assert_eq!(good.check(), Ok(()));
        let zero = Duration::ZERO;
        for bad in [zero.into(), good.term(zero), good.jitter(1.0), good.jitter(f64::NAN)] {
            assert!(bad.check().is_err(), "{bad:?}");
        }
    }
}
