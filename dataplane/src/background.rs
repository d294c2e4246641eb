//! The glommio executor for work that must stay off the reactors.

use std::convert::Infallible;
use std::fmt::Display;
use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::task::{Poll, Waker};
use std::thread::{self, JoinHandle};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use futures_lite::FutureExt;
use glommio::timer::Timer;
use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};

use crate::hot::{Hub, Merger};

/// glommio pins its I/O buffers once for each of its three rings, and all of a user's processes
/// share one limit on locked memory. This is the least it accepts; its default is 10 MB.
pub(crate) const IO_MEMORY_BYTES: usize = 64 << 10;
/// The rings count as locked memory too.
const RING_DEPTH: usize = 16;

/// The background thread. Dropping this stops it and waits for it.
pub struct Background {
    stop: Arc<Stop>,
    thread: Option<JoinHandle<()>>,
}

impl Background {
    /// Starts merging the counts that the cores leave at `hub`. `on_event` gets the message for
    /// the `__hot__` channel whenever a key turns hot or cools, and must not block.
    ///
    /// The thread inherits the caller's CPUs, so call this before pinning the caller to one.
    pub fn start(hub: Arc<Hub>, on_event: Box<dyn Fn(String) + Send>) -> io::Result<Self> {
        Self::start_with(hub, on_event, std::future::pending)
    }

    /// The same, with `other` work that must not block either. It is made and dropped on the
    /// executor.
    pub fn start_with<F: Future<Output = Infallible>>(
        hub: Arc<Hub>,
        on_event: Box<dyn Fn(String) + Send>,
        other: impl FnOnce() -> F + Send + 'static,
    ) -> io::Result<Self> {
        let stop = Arc::new(Stop::default());
        let (started, has_started) = mpsc::sync_channel(1);
        let thread = thread::Builder::new().name("background".into()).spawn({
            let stop = Arc::clone(&stop);
            move || match executor() {
                Ok(executor) => {
                    drop(started);
                    executor.run(
                        merge_until(&stop, hub, on_event).or(async { match other().await {} }),
                    );
                }
                Err(error) => started.send(error).expect("the caller waits for the start"),
            }
        })?;
        match has_started.recv() {
            Ok(error) => Err(error),
            Err(mpsc::RecvError) => Ok(Self { stop, thread: Some(thread) }),
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stop.request();
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the background thread had panicked");
        }
    }
}

pub(crate) fn executor() -> io::Result<LocalExecutor> {
    let explain = |error: &dyn Display| {
        io::Error::other(format!(
            "the background executor did not start: {error}; \
             allow io_uring, and at least 512 KB of locked memory (ulimit -l)"
        ))
    };
    // glommio panics where it cannot make its first ring.
    io_uring::IoUring::new(2).map_err(|error| explain(&error))?;
    LocalExecutorBuilder::new(Placement::Unbound)
        .io_memory(IO_MEMORY_BYTES)
        .ring_depth(RING_DEPTH)
        .make()
        .map_err(|error| explain(&error))
}

async fn merge_until(stop: &Stop, hub: Arc<Hub>, on_event: Box<dyn Fn(String) + Send>) {
    let mut merger = Merger::new(Arc::clone(&hub));
    loop {
        let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        hub.expire_marks(since_1970.as_millis() as u64);
        let next = merger.tick(Instant::now(), |event| on_event(event.to_json()));
        if stop.requested_before(next).await {
            return;
        }
    }
}

/// Wakes the executor from another thread, which glommio's shared channels cannot do soundly.
#[derive(Default)]
struct Stop(Mutex<StopState>);

#[derive(Default)]
struct StopState {
    requested: bool,
    sleeper: Option<Waker>,
}

impl Stop {
    fn state(&self) -> MutexGuard<'_, StopState> {
        self.0.lock().expect("no thread panics while it holds this lock")
    }

    fn request(&self) {
        let mut state = self.state();
        state.requested = true;
        // By reference, so that the task's last waker is dropped on the executor's own thread.
        if let Some(sleeper) = &state.sleeper {
            sleeper.wake_by_ref();
        }
    }

    async fn requested_before(&self, deadline: Instant) -> bool {
        let mut timer = Timer::new(deadline.saturating_duration_since(Instant::now()));
        poll_fn(|context| {
            let mut state = self.state();
            if state.requested || timer.poll(context).is_ready() {
                state.sleeper = None;
                return Poll::Ready(state.requested);
            }
            state.sleeper = Some(context.waker().clone());
            Poll::Pending
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::hot::{Counter, Tuning};

    #[test]
    fn announces_a_hot_key_and_stops_on_drop() {
        let hub = Arc::new(Hub::new(1));
        let period = Duration::from_millis(10);
        hub.set_tuning(Tuning { period, requests_per_sec: 1, ..Tuning::default() });
        let (sender, events) = mpsc::channel();
        let on_event = Box::new(move |event| sender.send(event).unwrap());
        let background = Background::start(Arc::clone(&hub), on_event).unwrap();

        let mut counter = Counter::new(hub, 0, Instant::now());
        let event = (0..3000).find_map(|_| {
            counter.record(7, 2, b"sale", false, 10);
            counter.tick(Instant::now());
            events.recv_timeout(period).ok()
        });
        let event: serde_json::Value = serde_json::from_str(&event.unwrap()).unwrap();
        assert_eq!((&event["event"], &event["key"]), (&"hot".into(), &"sale".into()));

        drop(background);
        events.try_iter().for_each(drop);
        assert_eq!(events.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    }
}
