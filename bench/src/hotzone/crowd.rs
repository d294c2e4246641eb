//! Native clients that read at a fixed rate: evenly at first, and then mostly one key.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use heatsink_client::{Client, Pipeline};
use tokio::task::JoinSet;

use super::{HOT_SHARE, imbalance};
use crate::clients::runtime;
use crate::cluster::Cluster;
use crate::control::Control;
use crate::interrupt;
use crate::progress::Progress;

const KEYS: u32 = 10_000;
const HOT_KEY: &str = "key:hot";
const VALUE: [u8; 64] = [b'v'; 64];
/// How long the reads are even.
pub const CALM: Duration = Duration::from_secs(1);
/// All clients read together, once in each such span. The nodes are sampled between two rounds,
/// so that their counts and the clients' are of the same moment.
const ROUND: Duration = Duration::from_millis(10);
const SAMPLE_GAP: Duration = Duration::from_millis(100);

pub struct Crowd {
    pub clients: usize,
    /// Reads a second.
    pub rate: u32,
    /// How long the key is hot.
    pub span: Duration,
}

/// The counts so far, at one moment.
pub struct Sample {
    /// Since the first read.
    pub at: Duration,
    /// By node.
    commands: Vec<u64>,
    zone_hits: u64,
    hot_reads: u64,
}

pub struct Run {
    pub samples: Vec<Sample>,
    /// When the key had its first read.
    turned_hot: Duration,
}

impl Sample {
    fn take(nodes: &mut [Control], at: Duration, hot_reads: u64) -> Result<Self> {
        let mut sample = Self { at, commands: Vec::new(), zone_hits: 0, hot_reads };
        for node in nodes {
            let info = node.info()?;
            sample.commands.push(info.number("total_commands_processed")?);
            sample.zone_hits += info.number("hotzone_hits")?;
        }
        Ok(sample)
    }

    /// Each node's commands a second since an earlier sample.
    pub fn loads_since(&self, earlier: &Self) -> Vec<f64> {
        let seconds = (self.at - earlier.at).as_secs_f64();
        let counts = self.commands.iter().zip(&earlier.commands);
        counts.map(|(now, then)| (now - then) as f64 / seconds).collect()
    }
}

impl Run {
    /// The last sample within `delay` of the key's turning hot, and the last of all.
    fn window(&self, delay: Duration) -> (&Sample, &Sample) {
        let first = self.samples.partition_point(|it| it.at <= self.turned_hot + delay) - 1;
        (&self.samples[first], &self.samples[self.samples.len() - 1])
    }

    pub fn loads_since(&self, delay: Duration) -> Vec<f64> {
        let (first, last) = self.window(delay);
        last.loads_since(first)
    }

    /// The hot key's reads that no zone has served, and all of them.
    pub fn hot_reads_since(&self, delay: Duration) -> (u64, u64) {
        let (first, last) = self.window(delay);
        let all = last.hot_reads - first.hot_reads;
        (all.saturating_sub(last.zone_hits - first.zone_hits), all)
    }

    /// How long after the key turned hot a node last took over `limit` times the mean.
    pub fn even_after(&self, limit: f64) -> Duration {
        let is_uneven = |pair: &&[Sample]| imbalance(&pair[1].loads_since(&pair[0])) > limit;
        let last = self.samples.windows(2).rfind(is_uneven);
        last.map_or(Duration::ZERO, |pair| pair[1].at.saturating_sub(self.turned_hot))
    }
}

impl Crowd {
    pub fn run(&self, cluster: &Cluster, progress: &Progress) -> Result<Run> {
        runtime()?.block_on(async {
            let mut clients = Vec::new();
            for node in cluster.nodes.iter().cycle().take(self.clients) {
                clients.push(Client::connect(node.address()).await?);
            }
            let mut preload = Pipeline::new();
            let keys = (0..KEYS).map(|key| format!("key:{key}")).chain([HOT_KEY.into()]);
            keys.for_each(|key| _ = preload.set(key, &VALUE));
            clients[0].run(preload).await?.check()?;
            self.read(cluster, &clients, progress).await
        })
    }

    async fn read(
        &self,
        cluster: &Cluster,
        clients: &[Client],
        progress: &Progress,
    ) -> Result<Run> {
        let mut nodes = cluster.nodes.iter().map(|it| it.control()).collect::<Result<Vec<_>>>()?;
        let each =
            (f64::from(self.rate) * ROUND.as_secs_f64() / clients.len() as f64).ceil() as usize;
        let (mut random, mut hot_reads, mut turned_hot) = (fastrand::Rng::with_seed(1), 0, None);
        let mut samples = vec![Sample::take(&mut nodes, Duration::ZERO, 0)?];
        let (began, mut rounds) = (Instant::now(), tokio::time::interval(ROUND));
        rounds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        loop {
            rounds.tick().await;
            let at = began.elapsed();
            if at >= samples[samples.len() - 1].at + SAMPLE_GAP - ROUND / 2 {
                interrupt::check()?;
                progress.within_step(at, CALM + self.span);
                samples.push(Sample::take(&mut nodes, at, hot_reads)?);
                if at >= CALM + self.span {
                    return Ok(Run { samples, turned_hot: turned_hot.unwrap_or(CALM) });
                }
            }
            turned_hot = turned_hot.or((at >= CALM).then_some(at));
            let mut reads = JoinSet::new();
            for client in std::iter::repeat_n(clients, each.max(1)).flatten() {
                let is_hot = turned_hot.is_some() && random.f64() < HOT_SHARE;
                let key =
                    if is_hot { HOT_KEY.into() } else { format!("key:{}", random.u32(..KEYS)) };
                hot_reads += u64::from(is_hot);
                let client = client.clone();
                reads.spawn(async move { client.get(key).await });
            }
            for value in reads.join_all().await {
                ensure!(value?.is_some_and(|it| it == VALUE[..]), "a read got the wrong value");
            }
        }
    }
}
