//! The table in the three shapes of Redis Cluster.
//!
//! Its clients take each node for a master or for a replica, never both. So every node is shown as
//! a master without replicas, which is also true to what it serves: a backup answers no reads.

use std::fmt::Write;

use super::{SLOTS_PER_BUCKET, cluster};
use crate::cluster::{Endpoint, NodeId, Table};
use crate::commands::{Call, Context, Outcome};
use crate::protocol::Reply;

/// The 40 hex digits by which Redis's clients know a node.
pub(super) fn long_id(table: &Table, node: NodeId) -> String {
    format!("{:08x}{:032x}", node.0, table.cluster)
}

/// Each run of slots with one primary: that node's place in the table, and the run's two ends.
fn runs(table: &Table) -> impl Iterator<Item = (usize, [usize; 2])> {
    table.buckets.chunk_by(|a, b| a.primary == b.primary).scan(0, |next, run| {
        let first = std::mem::replace(next, *next + run.len() * SLOTS_PER_BUCKET);
        Some((table.index_of(run[0].primary)?, [first, *next - 1]))
    })
}

fn runs_by_node(table: &Table) -> Vec<Vec<[usize; 2]>> {
    let mut all = vec![Vec::new(); table.nodes.len()];
    runs(table).for_each(|(node, ends)| all[node].push(ends));
    all
}

pub(super) fn slots(cx: &mut Context<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    let table = cluster(cx)?.table();
    reply.array(runs(&table).count());
    for (place, ends) in runs(&table) {
        let node = &table.nodes[place];
        reply.array(3);
        ends.into_iter().for_each(|slot| reply.count(slot));
        reply.array(4);
        reply.bulk(node.address.ip().to_string());
        reply.int(node.address.port().into());
        reply.bulk(long_id(&table, node.id));
        reply.map(0);
    }
    Ok(())
}

pub(super) fn shards(cx: &mut Context<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    let table = cluster(cx)?.table();
    reply.array(table.nodes.len());
    for (node, runs) in table.nodes.iter().zip(runs_by_node(&table)) {
        let (id, ip) = (long_id(&table, node.id), node.address.ip().to_string());
        reply.map(3);
        reply.bulk("slots");
        reply.array(2 * runs.len());
        runs.into_iter().flatten().for_each(|slot| reply.count(slot));
        reply.bulk("nodes");
        reply.array(1);
        reply.map(7);
        ["id", &id, "port"].iter().for_each(|it| reply.bulk(it));
        reply.int(node.address.port().into());
        let fields = ["ip", &ip, "endpoint", &ip, "role", "master", "replication-offset"];
        fields.iter().for_each(|it| reply.bulk(it));
        reply.int(0);
        let health = if node.up { "online" } else { "fail" };
        ["health", health, "id", &id].iter().for_each(|it| reply.bulk(it));
    }
    Ok(())
}

pub(super) fn nodes(cx: &mut Context<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    let cluster = cluster(cx)?;
    let (table, mut text) = (cluster.table(), String::new());
    for (node, runs) in table.nodes.iter().zip(runs_by_node(&table)) {
        let myself = if node.id == cluster.me { "myself," } else { "" };
        let (fail, link) = if node.up { ("", "connected") } else { (",fail", "disconnected") };
        let (id, endpoint) = (long_id(&table, node.id), Endpoint(node.address));
        // Nodes talk to each other on their one port.
        let (bus, epoch) = (node.address.port(), node.incarnation);
        _ = write!(text, "{id} {endpoint}@{bus} {myself}master{fail} - 0 0 {epoch} {link}");
        runs.iter().for_each(|[first, last]| _ = write!(text, " {first}-{last}"));
        text.push('\n');
    }
    reply.verbatim(&text);
    Ok(())
}
