//! A model of the database behind the cache: slow queries through a small connection pool.

use std::time::Duration;

/// How a query ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Verdict {
    /// When its caller hears of it.
    pub at: Duration,
    /// Whether it got a connection in time.
    pub served: bool,
}

/// A pool that serves queries first come, first served.
pub struct Origin {
    /// When each connection is next free.
    free_at: Vec<Duration>,
    query_time: Duration,
    /// How long a query waits for a connection before it fails.
    patience: Duration,
}

impl Origin {
    /// An idle pool of `connections`, at least one.
    pub fn new(connections: usize, query_time: Duration, patience: Duration) -> Self {
        Self { free_at: vec![Duration::ZERO; connections], query_time, patience }
    }

    /// Takes a query that arrives at `now`.
    pub fn query(&mut self, now: Duration) -> Verdict {
        let free_at = self.free_at.iter_mut().min().expect("a pool has a connection");
        if *free_at > now + self.patience {
            return Verdict { at: now + self.patience, served: false };
        }
        *free_at = now.max(*free_at) + self.query_time;
        Verdict { at: *free_at, served: true }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queries_queue_for_the_pool_and_then_fail() {
        let ms = Duration::from_millis;
        let mut origin = Origin::new(2, ms(100), ms(150));
        let verdicts = [0, 0, 0, 0, 0, 60].map(|now| origin.query(ms(now)));
        let expected =
            [(100, true), (100, true), (200, true), (200, true), (150, false), (300, true)];
        assert_eq!(verdicts, expected.map(|(at, served)| Verdict { at: ms(at), served }));
    }
}
