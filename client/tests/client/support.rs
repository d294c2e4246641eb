//! Servers, and ways to wait for a state rather than for a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use heatsink::Server;
use heatsink::settings::{Engine, Values};
use heatsink_client::{Bytes, Client, Command, Config, LoadError, LoadOptions};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;

/// Longer than any test takes, however busy the machine.
pub const LONG: Duration = Duration::from_secs(120);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn server(cores: usize) -> Server {
    let values = Values { port: 0, cores, engine: Engine::Memory, ..Values::default() };
    Server::start(values).expect("the server starts")
}

pub fn patient(config: impl Into<Config>) -> Config {
    config.into().timeout(LONG).connect_timeout(LONG)
}

/// A client shares nothing with another, so each stands for a process.
pub async fn connect(config: impl Into<Config>) -> Client {
    Client::connect(patient(config)).await.expect("the client connects")
}

pub fn command(line: &str) -> Command {
    let mut words = line.split(' ');
    Command::new(words.next().unwrap_or_default()).args(words)
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + LONG / 4;
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(ms(2)).await;
    }
}

/// A counter of `INFO`.
pub async fn stat(client: &Client, name: &str) -> u64 {
    let info = client.call(command("INFO")).await.and_then(|reply| reply.value.into_text());
    let info = info.expect("INFO answers");
    let text = info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    text.and_then(|text| text.parse().ok()).expect("INFO has the counter")
}

/// Waits until `count` requests in all have been parked in the server.
pub async fn parked(client: &Client, count: u64) {
    until("waiters are parked", async || stat(client, "lease_waits").await >= count).await;
}

/// Lets the tasks spawned so far miss `key` and join its flight. They are on this thread, and their
/// calls are ahead of these on the key's connection.
pub async fn settle(client: &Client, key: &str) {
    for _ in 0..4 {
        _ = client.exists(key).await;
        tokio::task::yield_now().await;
    }
}

pub type Loaded = Result<Option<Bytes>, LoadError<String>>;

pub fn value(text: &'static str) -> Loaded {
    Ok(Some(text.into()))
}

pub fn options() -> LoadOptions {
    LoadOptions::new(LONG).term(LONG).wait(LONG)
}

/// A database that counts its queries, and answers "fresh" once it is open.
#[derive(Clone)]
pub struct Origin {
    loads: Arc<AtomicUsize>,
    gate: Arc<Semaphore>,
}

impl Origin {
    pub fn closed() -> Self {
        Self { loads: Arc::default(), gate: Arc::new(Semaphore::new(0)) }
    }

    pub fn opened() -> Self {
        let origin = Self::closed();
        origin.open();
        origin
    }

    pub fn open(&self) {
        self.gate.close();
    }

    pub fn loads(&self) -> usize {
        self.loads.load(Ordering::SeqCst)
    }

    pub async fn load(self) -> Result<Option<&'static str>, String> {
        self.loads.fetch_add(1, Ordering::SeqCst);
        _ = self.gate.acquire().await;
        Ok(Some("fresh"))
    }

    /// Starts `count` callers of `get_or_load` on "key".
    pub fn callers(
        &self,
        client: &Client,
        count: usize,
        options: LoadOptions,
    ) -> Vec<JoinHandle<Loaded>> {
        let caller = |(client, origin): (Client, Self)| {
            tokio::spawn(async move { client.get_or_load("key", options, || origin.load()).await })
        };
        std::iter::repeat_n((client.clone(), self.clone()), count).map(caller).collect()
    }
}

pub async fn all_get(callers: Vec<JoinHandle<Loaded>>, expected: Loaded) {
    for caller in callers {
        assert_eq!(caller.await.expect("the caller ends"), expected);
    }
}

/// A caller whose loader for "key" is running, and ends as the test says.
pub struct Leader {
    pub task: JoinHandle<Loaded>,
    /// Dropping this makes the loader panic.
    pub verdict: oneshot::Sender<Result<Option<&'static str>, String>>,
}

impl Leader {
    pub async fn start(client: &Client, options: LoadOptions) -> Self {
        let ((started, running), (verdict, told)) = (oneshot::channel(), oneshot::channel());
        let client = client.clone();
        let loader = async || {
            _ = started.send(());
            told.await.expect("this loader was meant to panic")
        };
        let task = tokio::spawn(async move { client.get_or_load("key", options, loader).await });
        running.await.expect("the caller leads");
        Self { task, verdict }
    }

    pub async fn finish(self, verdict: Result<Option<&'static str>, String>) -> Loaded {
        self.verdict.send(verdict).expect("the loader is running");
        self.task.await.expect("the leader ends")
    }
}
