//! The metrics, each declared once.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use heatsink_engine::DATABASES;
use heatsink_engine::storage::TreeStats;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;

use super::report::{BUCKET_MICROS, Report, ShardFigures};
use crate::cluster::Health;
use crate::hot::{KeyStats, Order};
use crate::node::{CoreStats, Node};
use crate::top::printable;

/// The most keys that get a series, and the most bytes of each that its label shows.
const HOT_KEYS: usize = 20;
const LABEL_BYTES: usize = 128;

type KeyFigure = fn(&KeyStats) -> u64;
type Labels = Vec<(&'static str, String)>;

struct Scrape(Arc<Node>);

impl fmt::Debug for Scrape {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Scrape")
    }
}

pub(super) fn render(node: &Arc<Node>) -> String {
    let (mut registry, mut page) = (Registry::with_prefix("heatsink"), String::new());
    registry.register_collector(Box::new(Scrape(node.clone())));
    text::encode(&mut page, &registry).expect("a string takes any write");
    page
}

struct Page<'a, 'o> {
    out: DescriptorEncoder<'o>,
    node: &'a Node,
    reports: Vec<Report>,
}

impl Collector for Scrape {
    fn encode(&self, out: DescriptorEncoder<'_>) -> fmt::Result {
        let reports = self.0.cores.iter().map(|core| core.report().clone()).collect();
        let mut page = Page { out, node: &self.0, reports };
        let sections = [Page::traffic, Page::keys, Page::hot_keys, Page::storage, Page::cluster];
        sections.into_iter().try_for_each(|section| section(&mut page))
    }
}

impl Page<'_, '_> {
    fn family(
        &mut self,
        kind: MetricType,
        (name, help): (&str, &str),
        series: impl IntoIterator<Item = (Labels, f64)>,
    ) -> fmt::Result {
        let mut family = self.out.encode_descriptor(name, help, None, kind)?;
        series.into_iter().try_for_each(|(labels, value)| {
            let mut metric = family.encode_family(&labels)?;
            match kind {
                Counter => metric.encode_counter::<NoLabelSet, _, f64>(&value, None),
                _ => metric.encode_gauge(&value),
            }
        })
    }

    fn one(&mut self, kind: MetricType, name: &str, value: f64, help: &str) -> fmt::Result {
        let mut metric = self.out.encode_descriptor(name, help, None, kind)?;
        match kind {
            Counter => metric.encode_counter::<NoLabelSet, _, f64>(&value, None),
            _ => metric.encode_gauge(&value),
        }
    }

    fn all(&mut self, rows: &[(MetricType, &str, u64, &str)]) -> fmt::Result {
        rows.iter()
            .try_for_each(|&(kind, name, value, help)| self.one(kind, name, value as f64, help))
    }

    fn of_cores(&self, stat: fn(&CoreStats) -> &AtomicU64) -> u64 {
        self.node.cores.iter().map(|core| stat(&core.stats).load(Relaxed)).sum()
    }

    fn of_shards(&self, figure: impl Fn(&ShardFigures) -> u64) -> u64 {
        self.reports.iter().map(|report| figure(&report.shard)).sum()
    }

    fn traffic(&mut self) -> fmt::Result {
        let node = self.node;
        let version = vec![("version", env!("CARGO_PKG_VERSION").to_owned())];
        self.family(Gauge, ("build_info", "Always 1."), [(version, 1.0)])?;
        self.all(&[
            (Gauge, "uptime_seconds", node.clock.uptime().as_secs(), "Time since the start."),
            (
                Gauge,
                "healthy",
                super::ailment(node).is_none().into(),
                "Whether /health answers 200.",
            ),
            (Gauge, "connections", node.clients.count() as u64, "Open connections."),
            (Counter, "connections_accepted", node.clients.accepted(), "Connections taken."),
            (
                Counter,
                "connections_rejected",
                node.clients.rejected.load(Relaxed),
                "Connections turned away.",
            ),
            (
                Counter,
                "connections_evicted",
                node.clients.evicted.load(Relaxed),
                "Connections closed for their buffers.",
            ),
            (
                Gauge,
                "client_buffer_bytes",
                node.clients.buffered_bytes.load(Relaxed) as u64,
                "What all connections' buffers hold.",
            ),
            (
                Counter,
                "rate_limit_waits",
                node.meters.waits.load(Relaxed),
                "Pauses for a namespace's rate.",
            ),
            (Counter, "received_bytes", self.of_cores(|it| &it.received_bytes), "Bytes received."),
            (Counter, "sent_bytes", self.of_cores(|it| &it.sent_bytes), "Bytes sent."),
            (
                Counter,
                "cross_core_requests",
                self.of_cores(|it| &it.cross_core_requests),
                "Requests passed to another core.",
            ),
        ])?;
        let by_core = |stat: fn(&CoreStats) -> &AtomicU64, unit: f64| {
            let cores = node.cores.iter().enumerate();
            cores.map(move |(at, it)| {
                (vec![("core", at.to_string())], stat(&it.stats).load(Relaxed) as f64 / unit)
            })
        };
        self.family(Counter, ("requests", "Requests run."), by_core(|it| &it.requests, 1.0))?;
        self.family(
            Counter,
            ("busy_seconds", "Time spent working."),
            by_core(|it| &it.busy_micros, 1e6),
        )?;

        let (mut commands, mut errors) = (BTreeMap::new(), BTreeMap::new());
        for core in &node.cores {
            core.usage.add_commands_to(&mut commands);
            core.usage.add_errors_to(&mut errors);
        }
        let calls = commands
            .into_iter()
            .map(|(name, it)| (vec![("command", name.into())], it.calls as f64));
        self.family(Counter, ("commands", "Calls of each command."), calls)?;
        let errors = errors.into_iter().map(|(code, count)| (vec![("code", code)], count as f64));
        self.family(Counter, ("errors", "Error replies."), errors)?;

        let ends = BUCKET_MICROS.iter().map(|&micros| micros as f64 / 1e6).chain([f64::INFINITY]);
        let in_bucket = |at: usize| self.reports.iter().map(|it| it.latencies[at]).sum::<u64>();
        let buckets: Vec<_> = ends.enumerate().map(|(at, end)| (end, in_bucket(at))).collect();
        let seconds = self.reports.iter().map(|it| it.latency_micros as f64 / 1e6).sum();
        let help = "From the arrival of a request to the release of its reply.";
        let mut latency =
            self.out.encode_descriptor("request_duration_seconds", help, None, Histogram)?;
        let count = buckets.iter().map(|bucket| bucket.1).sum();
        latency.encode_histogram::<NoLabelSet>(seconds, count, &buckets, None)
    }

    fn keys(&mut self) -> fmt::Result {
        let by_db = |figure: fn(&(heatsink_engine::storage::Census, usize)) -> u64| {
            let sum =
                |db: usize| self.of_shards(|it| it.databases.get(db).map_or(0, figure)) as f64;
            (0..DATABASES.into())
                .map(|db| (vec![("db", db.to_string())], sum(db)))
                .collect::<Vec<_>>()
        };
        let families = [
            (("keys", "Keys of each namespace."), by_db(|it| it.0.keys)),
            (("expiring_keys", "Those with a deadline."), by_db(|it| it.0.expiring)),
            (("used_memory_bytes", "Memory of the resident ones."), by_db(|it| it.1 as u64)),
        ];
        families.into_iter().try_for_each(|(name, series)| self.family(Gauge, name, series))?;
        let resident = crate::memory::resident_bytes().unwrap_or(0) as u64;
        self.all(&[
            (Gauge, "resident_memory_bytes", resident, "Memory of the whole process."),
            (
                Gauge,
                "max_memory_bytes",
                self.node.settings.current().maxmemory,
                "The setting maxmemory.",
            ),
            (
                Counter,
                "keyspace_hits",
                self.of_cores(|it| &it.keyspace_hits),
                "Reads that found a key.",
            ),
            (
                Counter,
                "keyspace_misses",
                self.of_cores(|it| &it.keyspace_misses),
                "Reads that found none.",
            ),
            (Counter, "expired_keys", self.of_shards(|it| it.expired), "Keys that have expired."),
            (
                Counter,
                "evicted_keys",
                self.of_shards(|it| it.evicted),
                "Keys lost to maxmemory or a quota.",
            ),
            (Gauge, "leases", self.of_shards(|it| it.leases), "Keys that a client is loading."),
            (
                Gauge,
                "lease_waiters",
                self.of_shards(|it| it.lease_waiters),
                "Clients that wait for one.",
            ),
            (Counter, "lease_grants", self.of_shards(|it| it.lease_grants), "Loads allowed."),
            (
                Counter,
                "lease_waits",
                self.of_shards(|it| it.lease_waits),
                "Loads saved by waiting.",
            ),
        ])
    }

    /// Whether anyone who can reach this port could ask the server for the names as well.
    fn may_name_keys(&self) -> bool {
        let values = self.node.settings.current();
        values.metrics_key_names
            || (values.metrics_bind.to_canonical().is_loopback()
                && values.tls_cert_file.is_none()
                && self.node.access.is_open_to_all())
    }

    fn hot_keys(&mut self) -> fmt::Result {
        let mut keys = self.node.hot.busiest(Order::Requests, HOT_KEYS);
        keys.extend(self.node.hot.busiest(Order::Bytes, HOT_KEYS));
        let (mut seen, named) = (std::collections::BTreeSet::new(), self.may_name_keys());
        keys.retain(|key| key.hot && seen.len() < HOT_KEYS && seen.insert(key.name.clone()));
        // Two keys may have one label once they are cut or made text. Then the rank tells them apart.
        let mut names = std::collections::BTreeSet::new();
        let label = |(rank, key): (usize, &KeyStats)| {
            let name = printable(&key.name.head[..key.name.head.len().min(LABEL_BYTES)]);
            let is_unique = named && names.insert((key.name.db, name.clone()));
            let mut labels = vec![("db", key.name.db.to_string())];
            labels.extend(named.then_some(("key", name)));
            labels.extend((!is_unique).then(|| ("rank", (rank + 1).to_string())));
            labels
        };
        let labels: Vec<Labels> = keys.iter().enumerate().map(label).collect();
        let figures: [(_, KeyFigure); 3] = [
            (
                ("hot_key_reads_per_second", "Reads of the busiest hot keys."),
                KeyStats::reads_per_sec,
            ),
            (("hot_key_writes_per_second", "Their writes."), KeyStats::writes_per_sec),
            (("hot_key_bytes_per_second", "Their bytes."), KeyStats::bytes_per_sec),
        ];
        for (name, figure) in figures {
            let values = keys.iter().map(|key| figure(key) as f64);
            self.family(Gauge, name, labels.iter().cloned().zip(values))?;
        }
        let hits = self.of_cores(|it| &it.hot_copy_hits);
        self.all(&[(Counter, "hot_copy_hits", hits, "Reads served from another core's key.")])
    }

    fn storage(&mut self) -> fmt::Result {
        let Some(space) = self.node.space.get() else { return Ok(()) };
        let trees: Vec<_> =
            self.node.cores.iter().filter_map(|it| Some(it.tree.get()?.stats())).collect();
        let of_trees = |figure: fn(&TreeStats) -> u64| trees.iter().map(figure).sum();
        let (writes, rows) =
            (self.of_shards(|it| it.merge.writes_in), self.of_shards(|it| it.merge.rows_out));
        let pressure = trees.iter().map(|it| f64::from(it.pressure)).fold(0.0, f64::max);
        self.one(
            Gauge,
            "merge_ratio",
            writes as f64 / rows.max(1) as f64,
            "Writes for each row logged, since the start.",
        )?;
        self.one(
            Gauge,
            "write_pressure",
            pressure,
            "How much writers are slowed for the trees, from 0 to 1.",
        )?;
        self.all(&[
            (Counter, "merge_writes_in", writes, "Writes accepted."),
            (Counter, "merge_rows_out", rows, "Rows sent to the log."),
            (
                Counter,
                "merge_flushes",
                self.of_shards(|it| it.merge.flushes),
                "Flushes to the log.",
            ),
            (
                Gauge,
                "log_backlog_bytes",
                self.of_shards(|it| it.log_backlog_bytes),
                "Writes that wait for the log.",
            ),
            (
                Gauge,
                "log_unfolded_bytes",
                of_trees(|it| it.unfolded_bytes),
                "The log that a restart would read.",
            ),
            (Counter, "checkpoints", of_trees(|it| it.checkpoints), "Checkpoints made."),
            (Counter, "compactions", of_trees(|it| it.compactions), "Merges of tables finished."),
            (Gauge, "tree_runs", of_trees(|it| it.runs), "Sorted runs in all trees."),
            (Gauge, "tree_bytes", of_trees(|it| it.disk_bytes), "Their size on disk."),
            (Gauge, "disk_free_bytes", space.free_bytes(), "Room under the data folder."),
            (Counter, "cold_reads", self.of_shards(|it| it.cache.reads), "Keys looked up on disk."),
        ])
    }

    fn cluster(&mut self) -> fmt::Result {
        let Some(cluster) = &self.node.cluster else { return Ok(()) };
        let (table, replication) = (cluster.table(), self.node.doors.summary());
        let by_node = |figure: &dyn Fn(&crate::cluster::Member) -> usize| {
            let labels = |it: &crate::cluster::Member| {
                vec![("node", it.id.to_string()), ("address", it.address.to_string())]
            };
            table.nodes.iter().map(|it| (labels(it), figure(it) as f64)).collect::<Vec<_>>()
        };
        let led = by_node(&|node| table.buckets.iter().filter(|it| it.primary == node.id).count());
        self.family(
            Gauge,
            ("cluster_node_up", "Whether each node keeps its lease."),
            by_node(&|it| it.up.into()),
        )?;
        self.family(Gauge, ("cluster_node_buckets", "Buckets of which each is primary."), led)?;
        let Health { unavailable, unwritable, degraded, moving } = Health::of(&table);
        let states = [
            ("unavailable", unavailable),
            ("unwritable", unwritable),
            ("degraded", degraded),
            ("moving", moving),
        ];
        let states = states.map(|(state, count)| (vec![("state", state.to_owned())], count as f64));
        self.family(Gauge, ("cluster_buckets", "Buckets that need attention."), states)?;
        self.one(
            Gauge,
            "replication_lag_seconds",
            replication.lag.as_secs_f64(),
            "The age of the oldest write that a backup has not confirmed.",
        )?;
        self.all(&[
            (Gauge, "cluster_node_id", cluster.me.0.into(), "This node's number."),
            (
                Gauge,
                "cluster_etcd_up",
                cluster.trouble().is_none().into(),
                "Whether this node reaches etcd.",
            ),
            (
                Gauge,
                "replication_lag_bytes",
                replication.lag_bytes,
                "The most that one backup has yet to confirm.",
            ),
            (
                Counter,
                "replication_sent_bytes",
                replication.sent_bytes,
                "Writes and copies sent to other nodes.",
            ),
            (
                Gauge,
                "replication_copies_owed",
                replication.copies_owed,
                "Buckets that other nodes still need from this one.",
            ),
            (
                Counter,
                "hotzone_hits",
                self.of_cores(|it| &it.hotzone_hits),
                "Reads served from this node's zone.",
            ),
            (
                Counter,
                "hotzone_fetches",
                self.node.zones.counts.fetches.load(Relaxed),
                "Copies that the zone has fetched.",
            ),
        ])
    }
}
