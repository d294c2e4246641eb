//! The primitives that cores share, which the loom models replace with loom's.

#[cfg(not(all(test, heatsink_loom)))]
pub use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering, fence},
};

#[cfg(all(test, heatsink_loom))]
pub use model::*;

#[cfg(all(test, heatsink_loom))]
mod model {
    pub use std::sync::Arc;

    pub use loom::sync::atomic::{AtomicBool, Ordering, fence};

    /// loom has no `OnceLock`. This one orders no more than the real one: a reader sees the value
    /// only through an acquiring load.
    pub struct OnceLock<T> {
        value: std::sync::OnceLock<T>,
        writer: loom::sync::Mutex<()>,
        set: AtomicBool,
    }

    impl<T> OnceLock<T> {
        pub fn new() -> Self {
            let writer = loom::sync::Mutex::new(());
            Self { value: std::sync::OnceLock::new(), writer, set: AtomicBool::new(false) }
        }

        pub fn get(&self) -> Option<&T> {
            self.set.load(Ordering::Acquire).then(|| self.value.get()).flatten()
        }

        pub fn set(&self, value: T) -> Result<(), T> {
            let _writer = self.writer.lock().unwrap();
            self.value.set(value).map(|()| self.set.store(true, Ordering::Release))
        }
    }
}
