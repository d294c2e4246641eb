//! Slows down whoever keeps failing to log in.
//!
//! Once an address has failed too often as some user, its logins as that user wait before they
//! are checked. Right ones wait too, or silence would say "wrong" at once; but nobody is locked out.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::{Duration, Instant};

/// How long a suspect's login waits. One failure is forgotten in the same time.
pub const LOGIN_DELAY: Duration = Duration::from_secs(1);
const FREE_FAILURES: u32 = 10;
/// A suspect is cleared at the latest this long after its last failure.
const LONGEST_MEMORY: Duration = Duration::from_secs(60);
/// Pairs of address and user share this many counts, so no flood can push one out.
const SLOTS: usize = 4096;

#[derive(Default)]
pub struct Attempts {
    hasher: RandomState,
    /// When each slot's failures will all have been forgotten. Empty until the first.
    forgiven_at: Vec<Option<Instant>>,
}

impl Attempts {
    fn slot(&self, address: IpAddr, user: &[u8]) -> usize {
        let network = match address.to_canonical() {
            IpAddr::V4(address) => u128::from(address.to_bits()),
            // One machine usually has a whole /64.
            IpAddr::V6(address) => address.to_bits() & !u128::from(u64::MAX),
        };
        self.hasher.hash_one((network, user)) as usize % SLOTS
    }

    pub fn fail(&mut self, address: IpAddr, user: &[u8], now: Instant) {
        self.forgiven_at.resize(SLOTS, None);
        let slot = self.slot(address, user);
        let from = self.forgiven_at[slot].map_or(now, |at| at.max(now));
        self.forgiven_at[slot] = Some((from + LOGIN_DELAY).min(now + LONGEST_MEMORY));
    }

    pub fn is_suspect(&self, address: IpAddr, user: &[u8], now: Instant) -> bool {
        let forgiven_at = self.forgiven_at.get(self.slot(address, user)).copied().flatten();
        forgiven_at.is_some_and(|at| at > now + LOGIN_DELAY * (FREE_FAILURES - 1))
    }
}

#[test]
fn ten_failures_make_a_suspect_until_time_forgives() {
    let (mut attempts, now) = (Attempts::default(), Instant::now());
    let [one, neighbour] = ["2001:db8::1", "2001:db8::2"].map(|it| it.parse().unwrap());
    for _ in 0..FREE_FAILURES {
        assert!(!attempts.is_suspect(one, b"app", now));
        attempts.fail(one, b"app", now);
    }
    assert!(attempts.is_suspect(neighbour, b"app", now));
    assert!(!attempts.is_suspect(one, b"app", now + LOGIN_DELAY));
    (0..10_000).for_each(|_| attempts.fail(one, b"app", now));
    assert!(attempts.is_suspect(one, b"app", now + LONGEST_MEMORY / 2));
    assert!(!attempts.is_suspect(one, b"app", now + LONGEST_MEMORY));
}
