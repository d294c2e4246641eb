//! `heatsink-bench cluster`: replicated writes against Valkey, a failover, and a node that joins.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use heatsink_client::{Client, Pipeline};
use heatsink_wire::{BUCKETS, bucket};
use tokio::task::JoinSet;

use crate::clients::runtime;
use crate::cluster::{Cluster, wait_until};
use crate::generator::{Load, Pace};
use crate::interrupt;
use crate::lab::{Lab, LabArgs, Row, Trial, beside};
use crate::measure::Measurement;
use crate::report::{Report, Target, Unit};
use crate::server::{Engine, Product};
use crate::workload::{Dataset, Verb, Workload};

const REPEATS: usize = 5;
const STORED_KEYS: u32 = 200_000;
/// Each bucket has a counter that is written this often.
const COUNTER_GAP: Duration = Duration::from_millis(200);
const CALM: Duration = Duration::from_secs(1);

/// The flags of `cluster`.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: LabArgs,
}

fn with_backup(lab: &Lab, load: &Load, trial: &Trial<'_>) -> Result<Measurement> {
    let (cluster, mut key) = (Cluster::start(lab, 2, Engine::Durable, "--replicas 1")?, Vec::new());
    Dataset::new(&load.workload)?.write_key(Verb::Incr, 0, &mut key);
    let address = cluster.table()?.primary(bucket(&key)).context("no bucket is dealt")?.address;
    let primary =
        cluster.nodes.iter().find(|it| it.address() == address).context("no such node")?;
    primary.subject().measure(load, lab.span(3), trial.progress)
}

fn with_replica(lab: &Lab, load: &Load, trial: &Trial<'_>) -> Result<Measurement> {
    let valkey = (Product::Valkey, Engine::Durable, 1);
    lab.with_flags(valkey, "--repl-diskless-sync-delay 0", |primary| {
        let flags = format!("--replicaof 127.0.0.1 {}", primary.address().port());
        lab.with_flags(valkey, &flags, |replica| {
            wait_until("the replica to follow", || {
                let info = replica.control()?.info()?;
                let is_ready = info.text("master_link_status") == Some("up");
                Ok(is_ready
                    && info.number("aof_rewrite_in_progress")?
                        + info.number("aof_rewrite_scheduled")?
                        == 0)
            })?;
            primary.subject().measure(load, lab.span(3), trial.progress)
        })
    })
}

fn increments(lab: &Lab, trial: &mut Trial<'_>) -> Result<()> {
    let plain = Load::new(Workload::of(Verb::Incr, 1), Pace::Pipeline(32));
    let waiting = Load { waits_for_replica: true, ..plain.clone() };
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..REPEATS {
        ours.push(with_backup(lab, &plain, trial)?);
        theirs.push(with_replica(lab, &waiting, trial)?);
    }
    let rate = trial.record(Product::Heatsink.name(), &plain, ours).requests_per_sec;
    let to_beat = trial.record(Product::Valkey.name(), &waiting, theirs).requests_per_sec;
    let basis = format!("{} against {}", Unit::Count.show(rate), Unit::Count.show(to_beat));
    trial.find(trial.title, rate / to_beat, Unit::Ratio, Target::AtLeast(2.0), basis);
    Ok(())
}

/// What the counters' writers saw.
#[derive(Default)]
struct Seen {
    acknowledged: u64,
    errors: u64,
    /// Acknowledged increments that a later reply did not show.
    lost: u64,
    /// From a write's first attempt until one was acknowledged.
    longest_wait: Duration,
}

async fn count_up(client: Client, key: String, delay: Duration, stop: Arc<AtomicBool>) -> Seen {
    let (mut seen, mut last) = (Seen::default(), 0);
    tokio::time::sleep(delay).await;
    while !stop.load(Relaxed) {
        let began = Instant::now();
        let count = loop {
            match client.incr(&key).await {
                Ok(count) => break count,
                Err(_) if began.elapsed() > crate::control::PATIENCE => break 0,
                Err(_) => seen.errors += 1,
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        };
        seen.longest_wait = seen.longest_wait.max(began.elapsed());
        seen.lost += (last + 1 - count).max(0) as u64;
        (seen.acknowledged, last) = (seen.acknowledged + 1, count);
        tokio::time::sleep(COUNTER_GAP).await;
    }
    seen
}

/// Writes to a counter in every bucket, through one native client, until `is_done`.
fn write_everywhere(address: SocketAddr, is_done: &dyn Fn() -> bool) -> Result<Seen> {
    let names = || (0..).map(|nth| format!("num:{nth}"));
    let mut keys = vec![None; BUCKETS];
    names()
        .take(20 * BUCKETS)
        .for_each(|key| _ = keys[usize::from(bucket(key.as_bytes()))].get_or_insert(key));
    runtime()?.block_on(async {
        let (client, stop) = (Client::connect(address).await?, Arc::new(AtomicBool::new(false)));
        let writer = |(nth, key)| {
            count_up(client.clone(), key, COUNTER_GAP * nth / BUCKETS as u32, stop.clone())
        };
        let writers: JoinSet<_> = (0..).zip(keys.into_iter().flatten()).map(writer).collect();
        while !is_done() {
            tokio::time::sleep(COUNTER_GAP).await;
        }
        stop.store(true, Relaxed);
        Ok(writers.join_all().await.into_iter().fold(Seen::default(), |all, each| Seen {
            acknowledged: all.acknowledged + each.acknowledged,
            errors: all.errors + each.errors,
            lost: all.lost + each.lost,
            longest_wait: all.longest_wait.max(each.longest_wait),
        }))
    })
}

/// Runs `change` on a cluster of three that holds data and is being written to.
fn under_writes<T>(lab: &Lab, change: impl FnOnce(&mut Cluster) -> Result<T>) -> Result<(T, Seen)> {
    let mut cluster = Cluster::start(lab, 3, Engine::Durable, "")?;
    let address = cluster.nodes[1].address();
    runtime()?.block_on(async {
        let client = Client::connect(address).await?;
        for first in (0..STORED_KEYS).step_by(1000) {
            let mut batch = Pipeline::new();
            (first..first + 1000).for_each(|nth| _ = batch.set(format!("key:{nth}"), &[b'v'; 64]));
            client.run(batch).await?.check()?;
        }
        anyhow::Ok(())
    })?;
    beside(
        |is_done| write_everywhere(address, is_done),
        || {
            interrupt::sleep(CALM)?;
            let result = change(&mut cluster)?;
            interrupt::sleep(CALM).map(|()| result)
        },
    )
}

fn report_wait(seen: &Seen, most: Duration, trial: &mut Trial<'_>) {
    let basis = format!("of {}", seen.acknowledged);
    trial.find(
        "Acknowledged writes lost",
        seen.lost as f64,
        Unit::Count,
        Target::Exactly(0.0),
        basis,
    );
    let [wait, most] = [seen.longest_wait, most].map(|span| span.as_micros() as f64);
    let basis = format!("a counter in each bucket, every {COUNTER_GAP:?}");
    trial.find("Longest wait of a write", wait, Unit::Microseconds, Target::AtMost(most), basis);
}

/// The first node is the controller too, which is the slower case.
fn failover(lab: &Lab, trial: &mut Trial<'_>) -> Result<()> {
    let ((), seen) = under_writes(lab, |cluster| {
        cluster.nodes[0].stop(false)?;
        interrupt::sleep(lab.span(6))
    })?;
    report_wait(&seen, Duration::from_secs(5), trial);
    Ok(())
}

fn growth(lab: &Lab, trial: &mut Trial<'_>) -> Result<()> {
    let copies_sent = |cluster: &Cluster| -> Result<u64> {
        cluster.nodes.iter().map(|it| it.control()?.info()?.number("repl_copies_sent")).sum()
    };
    let ((copies, least, took), seen) = under_writes(lab, |cluster| {
        let (before, began) = (copies_sent(cluster)?, Instant::now());
        cluster.add(lab)?;
        let table = cluster.table()?;
        let held: usize = table.buckets.iter().map(|it| it.in_sync().count()).sum();
        ensure!(held == BUCKETS * (usize::from(table.replicas) + 1), "{held} copies are left");
        Ok((copies_sent(cluster)? - before, held / table.nodes.len(), began.elapsed()))
    })?;
    report_wait(&seen, Duration::from_millis(100), trial);
    trial.find(
        "Errors that reached the client",
        seen.errors as f64,
        Unit::Count,
        Target::Exactly(0.0),
        String::new(),
    );
    let basis = format!("{copies} copies of buckets for {least}, in {took:.1?}");
    trial.find(
        "Data moved, against the least possible",
        copies as f64 / least as f64,
        Unit::Ratio,
        Target::AtMost(1.1),
        basis,
    );
    Ok(())
}

/// Runs the rows.
pub fn run(args: Args) -> Result<Report> {
    let lab = &Lab::open(args.lab, &[Product::Heatsink, Product::Valkey])?;
    lab.run(vec![
        Row::single("incr", "INCR on one key with one backup, pipeline 32", |it| {
            increments(lab, it)
        }),
        Row::single("failover", "kill -9 of one node of three, under writes", |it| {
            failover(lab, it)
        }),
        Row::single("growth", "From three nodes to four, under writes", |it| growth(lab, it)),
    ])
}
