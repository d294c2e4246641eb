//! `heatsink-bench client`: `heatsink-client` beside the `redis` crate, as an application sees them.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use heatsink_client::{Bytes, Client, Config};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncCommands, AsyncConnectionConfig, IntoConnectionInfo};
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::Runtime;
use tokio::task::{JoinSet, LocalSet};

use crate::generator::{Load, Pace};
use crate::interrupt;
use crate::lab::{Lab, LabArgs, Row, Trial, median_by};
use crate::report::{Report, Target, Unit};
use crate::server::{Engine, Product};
use crate::workload::{Dataset, Verb, Workload};

const KEYS: u32 = 100_000;
const TASKS: usize = 256;
const STALENESS: Duration = Duration::from_millis(100);
/// Covers the sampling periods in which the server finds a hot key.
const WARM_UP: Duration = Duration::from_millis(600);

/// The flags of `client`.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: LabArgs,
    /// How often each client runs each row; the median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    repeats: u8,
}

/// A runtime on the calling thread.
pub fn runtime() -> Result<Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

/// The `redis` crate's multiplexed connection at its fastest: no Nagle delay, no timers, a long queue.
pub async fn connect_redis(address: SocketAddr) -> Result<MultiplexedConnection> {
    let info = (address.ip().to_string(), address.port()).into_connection_info()?;
    let client =
        redis::Client::open(info.set_tcp_settings(TcpSettings::default().set_nodelay(true)))?;
    let config =
        AsyncConnectionConfig::new().set_response_timeout(None).set_pipeline_buffer_size(4 * TASKS);
    Ok(client.get_multiplexed_async_connection_with_config(&config).await?)
}

/// A way to read a key.
#[derive(Clone, Copy)]
enum Reader {
    RedisCrate,
    Get,
    NearCache,
    GetOrLoad,
}

impl Reader {
    fn name(self) -> &'static str {
        match self {
            Self::RedisCrate => "redis crate, Valkey",
            Self::Get => "get",
            Self::NearCache => "get, near cache",
            Self::GetOrLoad => "get_or_load",
        }
    }

    fn product(self) -> Product {
        if matches!(self, Self::RedisCrate) { Product::Valkey } else { Product::Heatsink }
    }

    async fn measure(self, address: SocketAddr, crowd: &Crowd) -> Result<Speed> {
        if let Self::RedisCrate = self {
            return crowd.measure(connect_redis(address).await?).await;
        }
        let config = Config::from(address);
        let near = matches!(self, Self::NearCache);
        let client =
            Client::connect(if near { config.max_staleness(STALENESS) } else { config }).await?;
        if let Self::GetOrLoad = self {
            return crowd.measure(Loading(client)).await;
        }
        crowd.measure(client).await
    }
}

/// One task's handle.
trait Read: Clone + Send + 'static {
    type Value: AsRef<[u8]>;
    type Error: std::error::Error + Send + Sync + 'static;

    fn read(
        &mut self,
        key: &[u8],
    ) -> impl Future<Output = Result<Option<Self::Value>, Self::Error>> + Send;
}

impl Read for MultiplexedConnection {
    type Value = Vec<u8>;
    type Error = redis::RedisError;

    async fn read(&mut self, key: &[u8]) -> redis::RedisResult<Option<Vec<u8>>> {
        self.get(key).await
    }
}

impl Read for Client {
    type Value = Bytes;
    type Error = heatsink_client::Error;

    fn read(&mut self, key: &[u8]) -> impl Future<Output = Result<Option<Bytes>, Self::Error>> {
        Client::get(self, key)
    }
}

#[derive(Clone)]
struct Loading(Client);

impl Read for Loading {
    type Value = Bytes;
    type Error = heatsink_client::LoadError<Infallible>;

    fn read(&mut self, key: &[u8]) -> impl Future<Output = Result<Option<Bytes>, Self::Error>> {
        self.0.get_or_load(key, Duration::from_secs(60), || async { Ok(None::<Vec<u8>>) })
    }
}

#[derive(Clone, Copy, Default)]
struct Speed {
    calls_per_sec: f64,
    /// The calling thread's CPU time for a call, with the kernel's and this loop's.
    cpu_nanos: f64,
}

impl Speed {
    fn show(self) -> String {
        format!(
            "{} at {:.0} ns of CPU",
            Unit::Count.show(self.calls_per_sec.round()),
            self.cpu_nanos
        )
    }
}

fn thread_cpu() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ThreadCPUTime).try_into()?)
}

/// Tasks that each await one read at a time.
struct Crowd {
    tasks: usize,
    keys: u32,
    dataset: Arc<Dataset>,
    span: Duration,
}

impl Crowd {
    async fn measure(&self, handle: impl Read) -> Result<Speed> {
        // Clients batch differently under tokio's two schedulers, so each gets its better one.
        let shared = self.measure_on(false, &handle).await?;
        let local = LocalSet::new().run_until(self.measure_on(true, &handle)).await?;
        Ok(if local.calls_per_sec > shared.calls_per_sec { local } else { shared })
    }

    async fn measure_on(&self, local_set: bool, handle: &impl Read) -> Result<Speed> {
        let mut speed = Speed::default();
        for span in [WARM_UP, self.span] {
            // A thread keeps the time: reads from the near cache may never yield to a timer.
            let over = Arc::new(AtomicBool::new(false));
            let (began, alarm) = (Instant::now(), Arc::clone(&over));
            std::thread::spawn(move || {
                let _ = interrupt::sleep(span);
                alarm.store(true, Ordering::Relaxed);
            });
            let (mut tasks, cpu_before) = (JoinSet::new(), thread_cpu()?);
            for seed in 0..self.tasks as u64 {
                let (mut handle, over) = (handle.clone(), Arc::clone(&over));
                let (dataset, keys) = (Arc::clone(&self.dataset), self.keys);
                let task = async move {
                    let (mut rng, mut name, mut calls) =
                        (fastrand::Rng::with_seed(seed), Vec::new(), 0u64);
                    while !over.load(Ordering::Relaxed) {
                        let key = rng.u32(..keys);
                        name.clear();
                        dataset.write_key(Verb::Get, key, &mut name);
                        let value = handle.read(&name).await?;
                        let correct =
                            value.is_some_and(|value| value.as_ref() == dataset.value(key));
                        ensure!(correct, "a read of {} gave a wrong value", name.escape_ascii());
                        calls += 1;
                    }
                    Ok(calls)
                };
                _ = if local_set { tasks.spawn_local(task) } else { tasks.spawn(task) };
            }
            let calls = tasks.join_all().await.into_iter().sum::<Result<u64>>()?;
            speed = Speed {
                calls_per_sec: calls as f64 / began.elapsed().as_secs_f64(),
                cpu_nanos: (thread_cpu()? - cpu_before).as_nanos() as f64 / calls as f64,
            };
            interrupt::check()?;
        }
        Ok(speed)
    }
}

struct Contest {
    name: &'static str,
    title: &'static str,
    /// The one that is judged, and the one that it is compared with.
    readers: [Reader; 2],
    tasks: usize,
    keys: u32,
    target: f64,
}

static CONTESTS: [Contest; 4] = [
    Contest {
        name: "many",
        title: "Calls a second, 256 tasks",
        readers: [Reader::Get, Reader::RedisCrate],
        tasks: TASKS,
        keys: KEYS,
        target: 3.0,
    },
    Contest {
        name: "hot",
        title: "The same on one key, max_staleness 100 ms",
        readers: [Reader::NearCache, Reader::RedisCrate],
        tasks: TASKS,
        keys: 1,
        target: 20.0,
    },
    Contest {
        name: "lone",
        title: "Calls a second, one task",
        readers: [Reader::Get, Reader::RedisCrate],
        tasks: 1,
        keys: KEYS,
        target: 1.0,
    },
    Contest {
        name: "hit",
        title: "Hits through get_or_load, 256 tasks",
        readers: [Reader::GetOrLoad, Reader::Get],
        tasks: TASKS,
        keys: KEYS,
        target: 0.95,
    },
];

impl Contest {
    fn run(&self, lab: &Lab, repeats: usize, trial: &mut Trial<'_>) -> Result<()> {
        let load = Load::new(Workload::of(Verb::Get, self.keys), Pace::Pipeline(1));
        let dataset = Arc::new(Dataset::new(&load.workload)?);
        let crowd = Crowd { tasks: self.tasks, keys: self.keys, dataset, span: lab.span(1) };
        let mut rates = [Vec::new(), Vec::new()];
        for _ in 0..repeats {
            for (reader, rates) in self.readers.iter().zip(&mut rates) {
                trial.step(reader.name());
                rates.push(lab.with_server((reader.product(), Engine::Memory, 1), |server| {
                    server.subject().preload(&load)?;
                    let calls = reader.measure(server.address(), &crowd);
                    runtime()?.block_on(calls)
                })?);
            }
        }
        let median = |rates| median_by(rates, |speed: &Speed| speed.calls_per_sec);
        let [ours, theirs] = rates.map(|rates| median(rates).unwrap_or_default());
        let basis =
            format!("{} against {} ({})", ours.show(), theirs.show(), self.readers[1].name());
        let ratio = ours.calls_per_sec / theirs.calls_per_sec;
        trial.find(self.title, ratio, Unit::Ratio, Target::AtLeast(self.target), basis);
        Ok(())
    }
}

/// Runs the comparison.
pub fn run(args: Args) -> Result<Report> {
    let lab = &Lab::open(args.lab, &[Product::Heatsink, Product::Valkey])?;
    let repeats = usize::from(args.repeats);
    let row = |contest: &'static Contest| Row {
        name: contest.name.into(),
        title: contest.title.into(),
        steps: 2 * repeats,
        run: Box::new(move |trial| contest.run(lab, repeats, trial)),
    };
    lab.run(CONTESTS.iter().map(row).collect())
}
