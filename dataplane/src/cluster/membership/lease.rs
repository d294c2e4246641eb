//! The lease in etcd by which a node shows that it runs. A thread does nothing but renew it.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::Shift;
use crate::cluster::etcd::{Etcd, EtcdError, LeaseId};

const RETRY: Duration = Duration::from_millis(100);

/// Renewals without a long gap between them.
struct Streak {
    first: Instant,
    last: Instant,
}

pub struct Lease {
    id: AtomicI64,
    pub term: Duration,
    streak: Mutex<Streak>,
}

impl Lease {
    pub fn take(etcd: &Etcd, term: Duration) -> Result<Self, EtcdError> {
        let ((id, term), now) = (etcd.grant(term)?, Instant::now());
        Ok(Self { id: id.into(), term, streak: Mutex::new(Streak { first: now, last: now }) })
    }

    /// It changes if the lease has run out.
    pub fn id(&self) -> LeaseId {
        self.id.load(SeqCst)
    }

    fn streak(&self) -> MutexGuard<'_, Streak> {
        self.streak.lock().expect("a panic ends the process")
    }

    /// For how long the lease has never been down to half of its term.
    pub fn steady_for(&self) -> Duration {
        let streak = self.streak();
        if streak.last.elapsed() > self.term / 2 { Duration::ZERO } else { streak.first.elapsed() }
    }

    /// Renews it until the shift ends, and calls `replaced` when it has had to take a new one.
    pub fn keep(&self, etcd: &Etcd, shift: &Shift, replaced: impl Fn()) {
        let mut pause = self.term / 6;
        while shift.goes_on_after(pause) {
            let asked = Instant::now();
            pause = match self.renew(etcd) {
                Err(_) => RETRY,
                Ok(kept) => {
                    let mut streak = self.streak();
                    if !kept || streak.last.elapsed() > self.term / 2 {
                        streak.first = Instant::now();
                    }
                    streak.last = asked;
                    if !kept {
                        replaced();
                    }
                    (self.term / 6).saturating_sub(asked.elapsed())
                }
            };
        }
    }

    /// Says whether it is still the same lease.
    fn renew(&self, etcd: &Etcd) -> Result<bool, EtcdError> {
        // Two endpoints can be silent, and the third is still in time.
        if etcd.renew(self.id(), self.term / 3)? {
            return Ok(true);
        }
        self.id.store(etcd.grant(self.term)?.0, SeqCst);
        tracing::warn!("this node's lease in etcd had run out; it has taken a new one");
        Ok(false)
    }
}
