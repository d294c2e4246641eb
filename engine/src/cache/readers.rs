//! The threads that read a shard's tree, so that its core never waits for the disk.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use super::Done;

/// How many reads of one shard the disk can have at once.
const THREADS: usize = 4;
/// Readers wait while this many results have not been taken, which bounds the rows in transit.
const UNTAKEN: usize = 64;
/// How long a shard that has to wait in place does so before its core takes a turn.
pub(crate) const PATIENCE: Duration = Duration::from_micros(200);

/// `None` ends a thread.
type Job = Option<Box<dyn FnOnce() -> Option<Done> + Send>>;

#[derive(Default)]
struct Flags {
    /// The shard has been woken, and has not looked yet.
    rung: AtomicBool,
    stopping: AtomicBool,
}

/// Takes jobs from any thread. Its length is bounded by the requests that wait.
#[derive(Clone)]
pub(crate) struct Queue(Sender<Job>, Arc<Flags>);

impl Queue {
    pub fn run(&self, job: impl FnOnce() -> Option<Done> + Send + 'static) {
        _ = self.0.send(Some(Box::new(job)));
    }

    /// Whether a long job should give up.
    pub fn is_stopping(&self) -> bool {
        self.1.stopping.load(SeqCst)
    }
}

pub(crate) struct Readers {
    queue: Queue,
    results: Receiver<Done>,
    threads: Vec<JoinHandle<()>>,
}

impl Readers {
    /// The threads get the caller's CPUs.
    pub fn start(wake: Arc<dyn Fn() + Send + Sync>) -> io::Result<Self> {
        let (sender, jobs) = crossbeam_channel::unbounded::<Job>();
        let (done, results) = crossbeam_channel::bounded(UNTAKEN);
        let mut readers = Self { queue: Queue(sender, Arc::default()), results, threads: vec![] };
        for _ in 0..THREADS {
            let (jobs, done, wake) = (jobs.clone(), done.clone(), wake.clone());
            let flags = readers.queue.1.clone();
            readers.threads.push(thread::Builder::new().name("reader".into()).spawn(
                move || {
                    while let Ok(Some(job)) = jobs.recv()
                        && !flags.stopping.load(SeqCst)
                    {
                        if job().is_some_and(|it| done.send(it).is_ok())
                            && !flags.rung.swap(true, SeqCst)
                        {
                            wake();
                        }
                    }
                },
            )?);
        }
        Ok(readers)
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        self.queue.1.rung.load(SeqCst)
    }

    /// The jobs that have ended by now.
    pub fn ended(&self) -> impl Iterator<Item = Done> {
        self.queue.1.rung.store(false, SeqCst);
        self.results.try_iter().take(self.results.len())
    }

    /// The next job that ends within [`PATIENCE`].
    pub fn next(&self) -> Option<Done> {
        self.results.recv_timeout(PATIENCE).ok()
    }
}

impl Drop for Readers {
    fn drop(&mut self) {
        self.queue.1.stopping.store(true, SeqCst);
        self.results = crossbeam_channel::never();
        self.threads.iter().for_each(|_| _ = self.queue.0.send(None));
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}
