//! Turns two readings of `INFO` into rates.

use std::collections::HashMap;
use std::time::Duration;

use heatsink_client::HotKey;
use serde::{Serialize, Serializer};

use super::Error;
use super::nodes::NodeLoad;
use crate::hot::KeyText;

/// One reading of `INFO heatsink`.
pub struct Totals {
    writes_in: u64,
    rows_out: u64,
    flushes: u64,
    copy_hits: u64,
    cross_core: u64,
    pub is_in_cluster: bool,
    zone_hits: u64,
    lag_usec: u64,
    latency: Latency,
    cores: Vec<CoreTotals>,
}

#[derive(Clone, Copy, Default)]
struct CoreTotals {
    requests: u64,
    busy_usec: u64,
    connections: u64,
    keys: u64,
}

/// The lines of `INFO`, by name.
struct Info<'a>(HashMap<&'a str, &'a str>);

impl Info<'_> {
    fn number(&self, name: &str) -> Result<u64, Error> {
        let number = self.0.get(name).and_then(|text| text.parse().ok());
        number.ok_or_else(|| Error::Info(name.to_owned()))
    }

    /// A number in a line such as `core0:requests=1,keys=2`.
    fn part(&self, name: &str, part: &str) -> Result<u64, Error> {
        let mut parts = self.0.get(name).into_iter().flat_map(|line| line.split(','));
        let text = parts.find_map(|text| text.strip_prefix(part)?.strip_prefix('='));
        text.and_then(|text| text.parse().ok()).ok_or_else(|| Error::Info(format!("{name} {part}")))
    }
}

impl Totals {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let info = Info(text.lines().filter_map(|line| line.split_once(':')).collect());
        let latency = |part| info.part("latency_usec", part);
        let core = |index| {
            let name = format!("core{index}");
            Ok(CoreTotals {
                requests: info.part(&name, "requests")?,
                busy_usec: info.part(&name, "busy_usec")?,
                connections: info.part(&name, "connections")?,
                keys: info.part(&name, "keys")?,
            })
        };
        let is_in_cluster = info.0.get("cluster_enabled") == Some(&"1");
        let in_cluster = |name| if is_in_cluster { info.number(name) } else { Ok(0) };
        Ok(Self {
            is_in_cluster,
            zone_hits: in_cluster("hotzone_hits")?,
            lag_usec: in_cluster("repl_lag_us")?,
            writes_in: info.number("merge_writes_in")?,
            rows_out: info.number("merge_rows_out")?,
            flushes: info.number("merge_flushes")?,
            copy_hits: info.number("hot_copy_hits")?,
            cross_core: info.number("cross_core_requests")?,
            latency: Latency {
                p50: latency("p50")?,
                p99: latency("p99")?,
                p999: latency("p999")?,
                max: latency("max")?,
            },
            cores: (0..info.number("cores")?).map(core).collect::<Result<_, Error>>()?,
        })
    }
}

/// All that one report shows. Its fields are the names in the JSON.
#[derive(Serialize)]
pub struct Overview {
    pub server: String,
    pub requests_per_sec: u64,
    pub hot_copy_hits_per_sec: u64,
    pub cross_core_requests_per_sec: u64,
    #[serde(skip)]
    pub hotzone_hits_per_sec: u64,
    #[serde(skip)]
    pub replication_lag_usec: u64,
    pub merge: Merge,
    pub latency_usec: Latency,
    pub cores: Vec<Core>,
    /// All nodes of the cluster, if the server is in one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeLoad>,
    #[serde(serialize_with = "keys_as_text")]
    pub keys: Vec<HotKey>,
}

#[derive(Serialize)]
pub struct Merge {
    pub writes_per_sec: u64,
    pub rows_per_sec: u64,
    pub flushes_per_sec: u64,
    /// Writes for each row that reached the log, if any did.
    pub ratio: Option<f64>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Latency {
    pub p50: u64,
    pub p99: u64,
    pub p999: u64,
    pub max: u64,
}

#[derive(Serialize)]
pub struct Core {
    pub requests_per_sec: u64,
    /// From 0 to 1.
    pub busy: f64,
    pub connections: u64,
    pub keys: u64,
}

impl Overview {
    /// A total that fell, as after a restart, gives a rate of zero.
    pub fn new(
        server: String,
        before: &Totals,
        after: &Totals,
        elapsed: Duration,
        keys: Vec<HotKey>,
    ) -> Self {
        let rate = |from: u64, to: u64| {
            (to.saturating_sub(from) as f64 / elapsed.as_secs_f64()).round() as u64
        };
        let cores: Vec<_> = (after.cores.iter().enumerate())
            .map(|(index, now)| {
                let then = before.cores.get(index).unwrap_or(now);
                Core {
                    requests_per_sec: rate(then.requests, now.requests),
                    busy: (rate(then.busy_usec, now.busy_usec) as f64 / 1e6).min(1.0),
                    connections: now.connections,
                    keys: now.keys,
                }
            })
            .collect();
        let writes = after.writes_in.saturating_sub(before.writes_in);
        let rows = after.rows_out.saturating_sub(before.rows_out);
        Self {
            server,
            requests_per_sec: cores.iter().map(|c| c.requests_per_sec).fold(0, u64::saturating_add),
            hot_copy_hits_per_sec: rate(before.copy_hits, after.copy_hits),
            cross_core_requests_per_sec: rate(before.cross_core, after.cross_core),
            hotzone_hits_per_sec: rate(before.zone_hits, after.zone_hits),
            replication_lag_usec: after.lag_usec,
            nodes: Vec::new(),
            merge: Merge {
                writes_per_sec: rate(0, writes),
                rows_per_sec: rate(0, rows),
                flushes_per_sec: rate(before.flushes, after.flushes),
                ratio: (rows > 0).then(|| writes as f64 / rows as f64),
            },
            latency_usec: after.latency,
            cores,
            keys,
        }
    }
}

fn keys_as_text<S: Serializer>(keys: &[HotKey], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Row {
        #[serde(flatten)]
        key: KeyText,
        db: u64,
        reads_per_sec: u64,
        writes_per_sec: u64,
        bytes_per_sec: u64,
        hot: bool,
    }
    serializer.collect_seq(keys.iter().map(|key| Row {
        key: KeyText::new(&key.key),
        db: key.db,
        reads_per_sec: key.reads_per_sec,
        writes_per_sec: key.writes_per_sec,
        bytes_per_sec: key.bytes_per_sec,
        hot: key.hot,
    }))
}

#[cfg(test)]
pub mod tests {
    use super::*;

    fn info(scale: u64) -> String {
        let [writes, rows, requests, busy] = [6000, 20, 8000, 500_000].map(|n| n * scale);
        format!(
            "# Heatsink\r\ncores:1\r\nmerge_writes_in:{writes}\r\nmerge_rows_out:{rows}\r\n\
             merge_flushes:{rows}\r\nhot_copy_hits:{rows}\r\ncross_core_requests:0\r\n\
             latency_usec:p50=10,p999=1500,p99=80,max=2000\r\n\
             core0:requests={requests},connections=3,keys=9,busy_usec={busy}\r\n"
        )
    }

    pub fn overview(before: u64, after: u64) -> Overview {
        let [before, after] = [before, after].map(|scale| Totals::parse(&info(scale)).unwrap());
        Overview::new("host:1".into(), &before, &after, Duration::from_secs(2), Vec::new())
    }

    #[test]
    fn rates_come_from_the_difference_of_two_readings() {
        let expected = serde_json::json!({
            "server": "host:1",
            "requests_per_sec": 4000,
            "hot_copy_hits_per_sec": 10,
            "cross_core_requests_per_sec": 0,
            "merge":
                {"writes_per_sec": 3000, "rows_per_sec": 10, "flushes_per_sec": 10, "ratio": 300.0},
            "latency_usec": {"p50": 10, "p99": 80, "p999": 1500, "max": 2000},
            "cores": [{"requests_per_sec": 4000, "busy": 0.25, "connections": 3, "keys": 9}],
            "keys": [],
        });
        assert_eq!(serde_json::to_value(overview(4, 5)).unwrap(), expected);
    }

    #[test]
    fn a_restart_shows_no_load() {
        let overview = overview(5, 1);
        assert_eq!((overview.requests_per_sec, overview.merge.ratio), (0, None));
    }

    #[test]
    fn a_missing_field_is_named() {
        let error = Totals::parse(&info(1).replace("cores:1", "cores:99999999999")).err().unwrap();
        assert!(error.to_string().contains("core1 requests"), "{error}");
    }
}
