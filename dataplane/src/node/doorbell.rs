//! Waking a core costs far more than handing it work, so it is woken only if it says it sleeps.

use super::sync::{AtomicBool, Ordering, fence};

#[derive(Default)]
pub struct Doorbell {
    asleep: AtomicBool,
}

impl Doorbell {
    /// The core must look for work once more after this, and sleep only if it finds none.
    pub fn announce_sleep(&self) {
        self.asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    pub fn announce_waking(&self) {
        self.asleep.store(false, Ordering::Relaxed);
    }

    /// Called after leaving work for the core. Of all callers during one sleep, one is told to
    /// wake it.
    pub fn must_ring(&self) -> bool {
        fence(Ordering::SeqCst);
        self.asleep.load(Ordering::Relaxed) && self.asleep.swap(false, Ordering::Relaxed)
    }
}
