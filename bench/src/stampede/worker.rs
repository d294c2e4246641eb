//! One application process of the stampede. Orders come on its input, notices go to its output.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::messages::{self, Account, Notice, Order, Steady, Wave, key_name};
use super::origin::Verdict;
use super::strategy::{Cache, Strategy};
use crate::system::now;

const READ_INTERVAL: Duration = Duration::from_millis(1);
/// A report waits this long, so that writing it takes no CPU from callers in other processes.
const REPORT_DELAY: Duration = Duration::from_millis(20);

/// The flags of a worker.
#[derive(Debug, clap::Args)]
pub struct Args {
    strategy: Strategy,
    address: SocketAddr,
    /// How many clients the callers are dealt to
    clients: usize,
    seed: u64,
}

struct Worker {
    caches: Vec<Cache>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Loaders that await a verdict, oldest first.
    asking: VecDeque<oneshot::Sender<Verdict>>,
    account: Account,
}

fn tell(notice: &Notice) -> Result<()> {
    messages::send(&mut std::io::stdout(), notice)
}

/// A value is the time at which the origin produced it.
fn produced_at(value: &[u8]) -> Result<Duration> {
    Ok(Duration::from_nanos(u64::from_le_bytes(value.try_into().context("a garbled value")?)))
}

impl Worker {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    async fn load(&self, key: u32) -> Result<Vec<u8>> {
        let (answer, verdict) = oneshot::channel();
        self.state().asking.push_back(answer);
        tell(&Notice::Query { key, at: now() })?;
        let verdict = verdict.await?;
        sleep(verdict.at.saturating_sub(now())).await;
        ensure!(verdict.served, "the origin's connections ran out");
        self.state().account.last_load = now();
        Ok((verdict.at.as_nanos() as u64).to_le_bytes().into())
    }

    /// Enters a call that began at `began` and has just returned.
    fn note(&self, began: Duration, result: Result<()>) {
        let account = &mut self.state().account;
        account.last_return = now();
        account.waits.push((account.last_return - began).as_nanos() as u64);
        if let Err(error) = result {
            account.errors += 1;
            account.last_error = Some(error.to_string());
        }
    }

    async fn call_once(self: Arc<Self>, caller: usize, key: u32, arrival: Duration, wave: Wave) {
        sleep(arrival.saturating_sub(now())).await;
        let (began, cache) = (now(), &self.caches[caller % self.caches.len()]);
        let result = cache.fetch(&key_name(key), self.load(key)).await.and_then(|value| {
            ensure!(produced_at(&value)? >= wave.start, "a value that had expired came back");
            Ok(())
        });
        self.note(began, result);
    }

    async fn read_ahead(self: &Arc<Self>, steady: Steady) -> Result<Duration> {
        let Cache::Heatsink(client) = &self.caches[0] else { bail!("only Heatsink refreshes") };
        let worker = Arc::clone(self);
        let loader = move || async move { worker.load(0).await.map(Some) };
        let value = client.get_or_load_ahead(key_name(0), steady.ttl, steady.ahead, loader).await;
        produced_at(&value.map_err(|error| anyhow!("{error}"))?.context("no value")?)
    }

    async fn keep_reading(self: Arc<Self>, steady: Steady) {
        // The first read finds the cache cold, and so must wait.
        let mut seen = self.read_ahead(steady).await.unwrap_or_default();
        while now() < steady.until {
            let began = now();
            let result = self.read_ahead(steady).await.map(|produced| {
                let may_have_expired = now() >= std::mem::replace(&mut seen, produced) + steady.ttl;
                let waited = may_have_expired && produced > began && now() - began >= steady.slow;
                self.state().account.held_up += u64::from(waited);
            });
            self.note(began, result);
            sleep(READ_INTERVAL).await;
        }
    }

    async fn report_after(self: Arc<Self>, callers: JoinSet<()>) -> Result<()> {
        callers.join_all().await;
        sleep(REPORT_DELAY).await;
        tell(&Notice::Done(std::mem::take(&mut self.state().account)))
    }
}

async fn serve(args: Args, mut orders: mpsc::Receiver<String>) -> Result<()> {
    let mut caches = Vec::new();
    for _ in 0..args.clients.max(1) {
        caches.push(Cache::connect(args.strategy, args.address).await?);
    }
    let worker = Arc::new(Worker { caches, state: Mutex::default() });
    let mut rng = fastrand::Rng::with_seed(args.seed);
    tell(&Notice::Done(Account::default()))?;
    while let Some(line) = orders.recv().await {
        let mut callers = JoinSet::new();
        match serde_json::from_str(&line)? {
            Order::Verdict(verdict) => {
                let loader = worker.state().asking.pop_front().context("nobody asked")?;
                // The loader may have been dropped.
                let _ = loader.send(verdict);
                continue;
            }
            Order::Wave(wave) => {
                for key in 0..wave.keys {
                    for caller in 0..wave.callers {
                        let late = wave.spacing * key + wave.scatter.mul_f64(rng.f64());
                        callers.spawn(Arc::clone(&worker).call_once(
                            caller,
                            key,
                            wave.start + late,
                            wave,
                        ));
                    }
                }
            }
            Order::Steady(steady) => {
                callers
                    .extend((0..steady.readers).map(|_| Arc::clone(&worker).keep_reading(steady)));
            }
        }
        tokio::spawn(Arc::clone(&worker).report_after(callers));
    }
    Ok(())
}

/// Follows orders until the input ends.
pub fn run(args: Args) -> Result<()> {
    let (sender, orders) = mpsc::channel(1024);
    std::thread::spawn(move || {
        std::io::stdin()
            .lines()
            .map_while(Result::ok)
            .try_for_each(|line| sender.blocking_send(line))
    });
    crate::clients::runtime()?.block_on(serve(args, orders))
}
