//! INFO.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use heatsink_engine::storage::Room;
use heatsink_engine::storage::TreeStats;
use heatsink_engine::{DATABASES, Shard};

use super::Arity::AtLeast;
use super::parse::Keyword;
use super::{Call, Command, Effect, Keys, Outcome, Run, View};
use crate::access::Reason;
use crate::node::{CoreStats, latency_histogram};
use crate::partition::Partition;
use crate::protocol::Reply;
use crate::pubsub::Kind;
use crate::settings::Engine;

/// The Redis whose behaviour is matched. Clients decide by it which commands to use.
pub const REDIS_VERSION: &str = "7.4.0";

pub const COMMANDS: &[Command] =
    &[Command::new("info", AtLeast(1), Keys::AllShards, Effect::None, Run::Data(info))];

type Section = fn(&mut View<'_>, &mut Report);

const SECTIONS: &[(&str, Section)] = &[
    ("Server", server),
    ("Clients", clients),
    ("Memory", memory),
    ("Persistence", persistence),
    ("Stats", stats),
    ("Replication", replication),
    ("CPU", cpu),
    ("Modules", |_, _| {}),
    ("Commandstats", commandstats),
    ("Errorstats", errorstats),
    ("Cluster", |view, out| out.field("cluster_enabled", u8::from(view.node.cluster.is_some()))),
    ("Heatsink", heatsink),
    ("Keyspace", keyspace),
];

/// A number that only grows, and that `CONFIG RESETSTAT` makes count from zero again.
type Counter = (&'static str, fn(&View<'_>) -> u64);

const STATS_COUNTERS: &[Counter] = &[
    ("total_connections_received", |view| view.node.clients.accepted()),
    ("total_commands_processed", |view| over_cores(view, |it| &it.requests)),
    ("total_net_input_bytes", |view| over_cores(view, |it| &it.received_bytes)),
    ("total_net_output_bytes", |view| over_cores(view, |it| &it.sent_bytes)),
    ("rejected_connections", |view| view.node.clients.rejected.load(Relaxed)),
    ("acl_access_denied_auth", |view| view.node.access.log().total(Reason::Login)),
    ("acl_access_denied_cmd", |view| view.node.access.log().total(Reason::Command)),
    ("acl_access_denied_key", |view| view.node.access.log().total(Reason::Key)),
    ("acl_access_denied_channel", |view| view.node.access.log().total(Reason::Channel)),
    ("acl_access_denied_db", |view| view.node.access.log().total(Reason::Database)),
    ("evicted_clients", |view| view.node.clients.evicted.load(Relaxed)),
    ("rate_limit_waits", |view| view.node.meters.waits.load(Relaxed)),
    ("expired_keys", |view| over_shards(view, |it| it.data.expired())),
    ("evicted_keys", |view| over_shards(view, |it| it.data.evicted())),
    ("keyspace_hits", |view| over_cores(view, |it| &it.keyspace_hits)),
    ("keyspace_misses", |view| over_cores(view, |it| &it.keyspace_misses)),
];

const HEATSINK_COUNTERS: &[Counter] = &[
    ("merge_writes_in", |view| over_shards(view, |it| it.data.merge_stats().writes_in)),
    ("merge_rows_out", |view| over_shards(view, |it| it.data.merge_stats().rows_out)),
    ("merge_flushes", |view| over_shards(view, |it| it.data.merge_stats().flushes)),
    ("cold_reads", |view| over_shards(view, |it| it.data.cache_stats().reads)),
    ("cold_reads_blocking", |view| over_shards(view, |it| it.data.cache_stats().blocking_reads)),
    ("cold_reads_joined", |view| over_shards(view, |it| it.data.cache_stats().joined)),
    ("blind_writes", |view| over_shards(view, |it| it.data.cache_stats().blind_writes)),
    ("rows_dropped", |view| over_shards(view, |it| it.data.cache_stats().evicted)),
    ("hot_copy_hits", |view| over_cores(view, |it| &it.hot_copy_hits)),
    ("hotzone_hits", |view| over_cores(view, |it| &it.hotzone_hits)),
    ("hotzone_declined", |view| view.node.zones.counts.declined.load(Relaxed)),
    ("hotzone_fetches", |view| view.node.zones.counts.fetches.load(Relaxed)),
    ("hotzone_renewals", |view| view.node.zones.counts.renewals.load(Relaxed)),
    ("hotzone_recalls", |view| view.node.zones.counts.recalls.load(Relaxed)),
    ("pubsub_unrelayed", |view| view.node.channels.unrelayed.load(Relaxed)),
    ("cross_core_requests", |view| over_cores(view, |it| &it.cross_core_requests)),
    ("lease_grants", |view| over_shards(view, |it| it.leases.grants)),
    ("lease_waits", |view| over_shards(view, |it| it.leases.waits)),
];

fn over_cores(view: &View<'_>, stat: fn(&CoreStats) -> &AtomicU64) -> u64 {
    view.node.cores.iter().map(|core| stat(&core.stats).load(Relaxed)).sum()
}

fn over_shards(view: &View<'_>, stat: fn(&Partition) -> u64) -> u64 {
    view.partitions.iter().flatten().map(|partition| stat(partition)).sum()
}

pub fn reset_counters(view: &mut View<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    let counters = STATS_COUNTERS.iter().chain(HEATSINK_COUNTERS);
    *view.node.stats_baseline() = counters.map(|(name, read)| (*name, read(view))).collect();
    view.node.cores.iter().for_each(|core| core.usage.reset());
    reply.ok();
    Ok(())
}

struct Report(String);

impl Report {
    fn field(&mut self, name: impl Display, value: impl Display) {
        _ = write!(self.0, "{name}:{value}\r\n");
    }

    fn counters(&mut self, view: &View<'_>, counters: &[Counter]) {
        let baseline = view.node.stats_baseline();
        for (name, read) in counters {
            self.field(name, read(view).saturating_sub(*baseline.get(name).unwrap_or(&0)));
        }
    }

    /// A size, once in bytes and once for people.
    fn size(&mut self, name: &str, bytes: u64) {
        self.field(name, bytes);
        let power = bytes.max(1).ilog(1024).min(5);
        let scaled = bytes as f64 / 1024f64.powi(power as i32);
        let (unit, decimals) = (b"BKMGTP"[power as usize] as char, if power == 0 { 0 } else { 2 });
        self.field(format_args!("{name}_human"), format_args!("{scaled:.decimals$}{unit}"));
    }
}

fn info(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let mut out = Report(String::new());
    for (title, section) in SECTIONS {
        let by_default = *title != "Commandstats";
        let names_it = |word: &[u8]| {
            word.eq_ignore_ascii_case(title.as_bytes())
                || matches!(Keyword::new(word).as_str(), "all" | "everything")
                || (by_default && word.eq_ignore_ascii_case(b"default"))
        };
        if (by_default && call.args.len() == 1) || call.args.from(1).any(names_it) {
            let gap = if out.0.is_empty() { "" } else { "\r\n" };
            _ = write!(out.0, "{gap}# {title}\r\n");
            section(view, &mut out);
        }
    }
    reply.verbatim(&out.0);
    Ok(())
}

fn server(view: &mut View<'_>, out: &mut Report) {
    let uptime = view.node.clock.uptime().as_secs();
    out.field("redis_version", REDIS_VERSION);
    out.field("server_name", "redis");
    out.field("redis_mode", view.node.mode());
    out.field("os", format_args!("Linux {}", std::env::consts::ARCH));
    out.field("arch_bits", usize::BITS);
    out.field("multiplexing_api", "io_uring");
    out.field("process_id", std::process::id());
    out.field("run_id", &view.node.run_id);
    out.field("tcp_port", view.node.address.port());
    out.field("server_time_usec", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros());
    out.field("uptime_in_seconds", uptime);
    out.field("uptime_in_days", uptime / 86_400);
}

fn clients(view: &mut View<'_>, out: &mut Report) {
    let cards = view.node.clients.list();
    let (mut blocked, mut subscribed, mut watching) = (0, 0, 0);
    for details in cards.iter().map(|card| card.details()) {
        blocked += u64::from(details.parked);
        subscribed += u64::from(details.subscriptions != [0; 3]);
        watching += u64::from(details.watched > 0);
    }
    out.field("connected_clients", cards.len());
    out.field("maxclients", view.node.settings.current().maxclients);
    out.field("blocked_clients", blocked);
    out.field("tracking_clients", view.node.trackers.census().0);
    out.field("pubsub_clients", subscribed);
    out.field("watching_clients", watching);
}

/// A file of the kernel's about this process. Without `/proc`, its fields are left out.
fn about_process(file: &str) -> String {
    std::fs::read_to_string(format!("/proc/self/{file}")).unwrap_or_default()
}

fn memory(view: &mut View<'_>, out: &mut Report) {
    let (used, values) =
        (over_shards(view, |it| it.data.cached_bytes() as u64), view.node.settings.current());
    out.size("used_memory", used);
    if let Some(resident) = crate::memory::resident_bytes() {
        out.size("used_memory_rss", resident as u64);
        let ratio = resident as f64 / used.max(1 << 20) as f64;
        out.field("mem_fragmentation_ratio", format_args!("{ratio:.2}"));
        out.field("mem_fragmentation_bytes", (resident as u64).saturating_sub(used));
    }
    out.field("mem_clients_normal", view.node.clients.buffered_bytes.load(Relaxed));
    out.size("maxmemory", values.maxmemory);
    out.field("maxmemory_policy", values.policy().name());
    for (db, quota) in (0..).zip(values.namespace_quotas) {
        let used: usize = view.shards().map(|shard| shard.usage_of(db).bytes).sum();
        if used > 0 || quota > 0 {
            out.field(
                format_args!("namespace{db}"),
                format_args!("used_memory={used},quota={quota}"),
            );
        }
    }
    out.field("lazyfree_pending_objects", over_shards(view, |it| it.data.unfreed() as u64));
}

fn persistence(view: &mut View<'_>, out: &mut Report) {
    // The server takes no request until it has loaded, and never forks to save.
    out.field("loading", 0);
    out.field("rdb_bgsave_in_progress", 0);
    out.field("aof_enabled", u8::from(view.node.settings.current().engine == Engine::Durable));
    out.field("aof_rewrite_in_progress", 0);
    let trouble = view.node.space.get().and_then(|space| space.trouble());
    out.field("aof_last_write_status", if trouble.is_some() { "err" } else { "ok" });
    if let Some(space) = view.node.space.get() {
        out.field("disk_room", space.room().name());
        out.size("disk_free", space.free_bytes());
        out.size("disk_floor", space.floor_bytes());
    }
    trees(view, out);
    // A path may hold a line break.
    trouble.inspect(|text| out.field("disk_error", text.replace(char::is_control, " ")));
}

fn trees(view: &View<'_>, out: &mut Report) {
    let cores = view.node.cores.iter();
    let trees: Vec<_> = cores.filter_map(|core| Some(core.tree.get()?.stats())).collect();
    let Some(pressure) = trees.iter().map(|it| it.pressure).reduce(f32::max) else { return };
    let sum = |figure: fn(&TreeStats) -> u64| trees.iter().map(figure).sum::<u64>();
    out.field("storage_runs", sum(|it| it.runs));
    out.field("storage_tables", sum(|it| it.tables));
    out.field("storage_value_files", sum(|it| it.value_files));
    out.size("storage_disk", sum(|it| it.disk_bytes));
    out.size("storage_cache", sum(|it| it.cache_bytes));
    out.size("storage_unfolded_log", sum(|it| it.unfolded_bytes));
    out.field("storage_checkpoints", sum(|it| it.checkpoints));
    out.field("storage_compactions", sum(|it| it.compactions));
    out.field("storage_pressure", format_args!("{pressure:.2}"));
}

fn stats(view: &mut View<'_>, out: &mut Report) {
    out.counters(view, STATS_COUNTERS);
    out.field("pubsub_channels", view.node.channels.count(Kind::Channel));
    out.field("pubsub_patterns", view.node.channels.count(Kind::Pattern));
    out.field("pubsubshard_channels", view.node.channels.count(Kind::ShardChannel));
    out.field("tracking_total_keys", over_shards(view, |it| it.readers.len() as u64));
    out.field("tracking_total_prefixes", view.node.trackers.census().1);
    out.field("total_error_replies", errors(view).values().sum::<u64>());
}

fn commandstats(view: &mut View<'_>, out: &mut Report) {
    let mut all = BTreeMap::new();
    view.node.cores.iter().for_each(|core| core.usage.add_commands_to(&mut all));
    for (name, totals) in all {
        let (calls, each) = (totals.calls, totals.micros_per_call());
        let (usec, rejected, failed) = (each * calls as f64, totals.rejected, totals.failed);
        out.field(
            format_args!("cmdstat_{name}"),
            format_args!(
                "calls={calls},usec={usec:.0},usec_per_call={each:.2},rejected_calls={rejected},\
                 failed_calls={failed}"
            ),
        );
    }
}

fn errors(view: &View<'_>) -> BTreeMap<String, u64> {
    let mut all = BTreeMap::new();
    view.node.cores.iter().for_each(|core| core.usage.add_errors_to(&mut all));
    all
}

fn errorstats(view: &mut View<'_>, out: &mut Report) {
    for (code, count) in errors(view) {
        out.field(format_args!("errorstat_{code}"), format_args!("count={count}"));
    }
}

fn replication(view: &mut View<'_>, out: &mut Report) {
    out.field("role", "master");
    out.field("connected_slaves", 0);
    if view.node.cluster.is_some() {
        let all = view.node.doors.summary();
        out.field("repl_buckets_led", all.leading);
        out.field("repl_buckets_waiting", all.waiting);
        out.field("repl_buckets_followed", all.following);
        out.field("repl_copies_owed", all.copies_owed);
        out.field("repl_copies_sent", all.copies_sent);
        out.field("repl_sent_bytes", all.sent_bytes);
        out.field("repl_lag_bytes", all.lag_bytes);
        out.field("repl_lag_us", all.lag.as_micros());
    }
}

fn cpu(_: &mut View<'_>, out: &mut Report) {
    // Linux counts in hundredths of a second, in the 12th and 13th field after the program's name.
    let stat = about_process("stat");
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11);
    for (name, ticks) in ["used_cpu_user", "used_cpu_sys"].into_iter().zip(fields) {
        if let Ok(ticks) = ticks.parse::<f64>() {
            out.field(name, format_args!("{:.6}", ticks / 100.0));
        }
    }
}

fn heatsink(view: &mut View<'_>, out: &mut Report) {
    let cores = &view.node.cores;
    out.field("heatsink_version", env!("CARGO_PKG_VERSION"));
    out.field("engine", view.node.settings.current().engine);
    out.field("cores", cores.len());
    out.counters(view, HEATSINK_COUNTERS);
    let resident = |it: &Partition| (0..DATABASES).map(|db| it.data.usage_of(db).keys as u64).sum();
    out.field("resident_keys", over_shards(view, resident));
    let (copies, bytes) = view.node.zones.usage();
    out.field("hotzone_copies", copies);
    out.field("hotzone_bytes", bytes);
    out.field("hotzone_leased_keys", view.node.zones.leased());
    out.field("partial_shards", over_shards(view, |it| it.data.is_partial().into()));
    let estimates =
        |it: &Partition| (0..DATABASES).any(|db| !it.data.known_census(db).exact).into();
    out.field("keyspace_is_estimate", over_shards(view, estimates).min(1));
    out.field("leases", over_shards(view, |it| it.leases.census().0 as u64));
    out.field("lease_waiters", over_shards(view, |it| it.leases.census().1 as u64));

    let mut latency = latency_histogram();
    cores.iter().for_each(|core| latency += &*core.latency());
    let [p50, p99, p999] = [0.5, 0.99, 0.999].map(|rank| latency.value_at_quantile(rank));
    let max = latency.max();
    out.field("latency_usec", format_args!("p50={p50},p99={p99},p999={p999},max={max}"));

    for (number, (core, shard)) in cores.iter().zip(view.shards()).enumerate() {
        let (requests, busy) =
            (core.stats.requests.load(Relaxed), core.stats.busy_micros.load(Relaxed));
        let (connections, keys) = (core.connections.load(Relaxed), keys_of(shard));
        out.field(
            format_args!("core{number}"),
            format_args!(
                "requests={requests},connections={connections},keys={keys},busy_usec={busy}"
            ),
        );
    }
}

fn keys_of(shard: &Shard) -> u64 {
    (0..DATABASES).map(|db| shard.known_census(db).keys).sum()
}

fn keyspace(view: &mut View<'_>, out: &mut Report) {
    // The counts would wait for writes that wait for room, and keep the rest of INFO waiting.
    if view.node.space.get().is_some_and(|space| space.room() == Room::Exhausted) {
        return;
    }
    for db in 0..DATABASES {
        let totals = view.shards().map(|shard| shard.census(db));
        let (keys, expiring) =
            totals.fold((0, 0), |sum, it| (sum.0 + it.keys, sum.1 + it.expiring));
        if keys > 0 {
            // Parsers expect `avg_ttl`. In Redis too, 0 means that there is no estimate.
            let line = format_args!("keys={keys},expires={expiring},avg_ttl=0");
            out.field(format_args!("db{db}"), line);
        }
    }
}
