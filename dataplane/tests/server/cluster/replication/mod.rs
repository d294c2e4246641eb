//! Replication between real processes: what survives, and who answers meanwhile.

mod data;
mod eviction;
mod failures;
mod serving;

use heatsink_wire::bucket;

use crate::harness::{Client, Cluster, Value, wait_for};

/// Three nodes with one backup of each bucket, so that a failover has only that to rely on.
fn three_with_one_backup(settings: &[(&str, &str)]) -> Cluster {
    Cluster::start_with(3, &[&[("replicas", "1")], settings].concat())
}

/// A key of which `node` is the primary.
fn key_on(cluster: &mut Cluster, node: usize, prefix: &str) -> String {
    let (id, table) = (cluster.id(node), cluster.table());
    let is_there = |key: &String| table.buckets[usize::from(bucket(key.as_bytes()))].primary == id;
    (0..).map(|n| format!("{prefix}{n}")).find(is_there).unwrap()
}

/// Runs a line on one node, again for as long as a passing state of the cluster refuses it.
#[track_caller]
fn persist(client: &mut Client, line: &str) -> Value {
    let passes = |text: &str| ["TRYAGAIN", "NOREPLICAS"].iter().any(|it| text.starts_with(it));
    wait_for(line, || {
        Some(client.run(line)).filter(|it| !matches!(it, Value::Error(it) if passes(it)))
    })
}
