//! What a core leaves for a scrape.

use std::time::Instant;

use hdrhistogram::Histogram;
use heatsink_engine::storage::Census;
use heatsink_engine::{CacheStats, DATABASES, Db, MergeStats};

use crate::partition::Partition;

/// The upper ends of the latency buckets. A last one has all that is slower.
pub(super) const BUCKET_MICROS: [u64; 16] = [
    25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 5_000_000,
];

/// One shard's figures.
#[derive(Clone, Default)]
pub(super) struct ShardFigures {
    pub merge: MergeStats,
    pub cache: CacheStats,
    pub expired: u64,
    pub evicted: u64,
    pub log_backlog_bytes: u64,
    pub leases: u64,
    pub lease_waiters: u64,
    pub lease_grants: u64,
    pub lease_waits: u64,
    /// Each with the memory that it takes.
    pub databases: Vec<(Census, usize)>,
}

#[derive(Clone)]
pub struct Report {
    pub(super) at: Instant,
    pub(super) shard: ShardFigures,
    /// Requests since the start, by bucket.
    pub(super) latencies: [u64; BUCKET_MICROS.len() + 1],
    pub(super) latency_micros: u64,
}

impl Default for Report {
    fn default() -> Self {
        Self { at: Instant::now(), shard: Default::default(), latencies: [0; _], latency_micros: 0 }
    }
}

impl Report {
    /// Says that the core is taking turns.
    pub fn beat(&mut self, now: Instant) {
        self.at = now;
    }

    pub fn take_figures(&mut self, partition: &Partition) {
        let (data, (leases, waiters)) = (&partition.data, partition.leases.census());
        let database = |db: Db| (data.known_census(db), data.usage_of(db).bytes);
        self.shard = ShardFigures {
            merge: data.merge_stats(),
            cache: data.cache_stats(),
            expired: data.expired(),
            evicted: data.evicted(),
            log_backlog_bytes: data.backlog_bytes() as u64,
            leases: leases as u64,
            lease_waiters: waiters as u64,
            lease_grants: partition.leases.grants,
            lease_waits: partition.leases.waits,
            databases: (0..DATABASES).map(database).collect(),
        };
    }

    /// Adds a histogram of microseconds.
    pub fn add_latencies(&mut self, window: &Histogram<u64>) {
        for step in window.iter_recorded() {
            let (micros, count) =
                (window.median_equivalent(step.value_iterated_to()), step.count_at_value());
            self.latencies[BUCKET_MICROS.partition_point(|&end| end < micros)] += count;
            self.latency_micros += micros * count;
        }
    }
}
