//! CLUSTER and its relatives: what Redis Cluster's clients ask, and what operators order.

mod topology;

use std::fmt::Write;

use heatsink_wire::{BUCKETS, SLOTS};

use super::Arity::{AtLeast, Exactly};
use super::parse::{self, Options};
use super::{Call, Command, CommandError, Context, Outcome, excerpt, manual};
use crate::cluster::{Cluster, Health, NodeId, Order, Table};
use crate::protocol::Reply;
use topology::long_id;

pub const COMMANDS: &[Command] = &[
    Command::parent("cluster", CLUSTER),
    Command::keyless("cluster.table", AtLeast(1), table),
    Command::keyless("cluster.drain", AtLeast(2), drain),
    Command::keyless("cluster.forget", AtLeast(2), |cx, call, reply| forget(cx, call, 1, reply)),
    // No slot is ever half moved, so there is nothing for this to allow.
    Command::keyless("asking", Exactly(1), |cx, _, reply| cluster(cx).map(|_| reply.ok())),
    Command::keyless("role", Exactly(1), role),
];

const CLUSTER: &[Command] = &[
    Command::keyless("cluster|info", Exactly(2), info),
    Command::keyless("cluster|slots", Exactly(2), topology::slots),
    Command::keyless("cluster|shards", Exactly(2), topology::shards),
    Command::keyless("cluster|nodes", Exactly(2), topology::nodes),
    Command::keyless("cluster|myid", Exactly(2), my_id),
    Command::keyless("cluster|myshardid", Exactly(2), my_id),
    Command::keyless("cluster|replicas", Exactly(3), replicas),
    Command::keyless("cluster|slaves", Exactly(3), replicas),
    Command::keyless("cluster|forget", Exactly(3), |cx, call, reply| forget(cx, call, 2, reply)),
    Command::keyless("cluster|keyslot", Exactly(3), |cx, call, reply| {
        cluster(cx).map(|_| reply.int(heatsink_wire::slot(&call.args[2]).into()))
    }),
    manual::help("cluster|help"),
];

const SLOTS_PER_BUCKET: usize = SLOTS / BUCKETS;

fn cluster<'a>(cx: &Context<'a>) -> Outcome<&'a Cluster> {
    let cluster = cx.view.node.cluster.as_ref();
    cluster.ok_or(CommandError::other("This instance has cluster support disabled"))
}

/// Takes a node's number, or the long id that Redis's clients know it by.
fn node_named(table: &Table, name: &[u8]) -> Outcome<NodeId> {
    let mut ids = table.nodes.iter().map(|node| node.id);
    ids.find(|&id| [id.to_string(), long_id(table, id)].iter().any(|it| it.as_bytes() == name))
        .ok_or_else(|| CommandError::other(format!("Unknown node {}", excerpt(name))))
}

fn table(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    if call.args.len() > 2 {
        return Err(CommandError::Arity(call.name()));
    }
    let table = cluster(cx)?.table();
    match call.args.get(1).map(parse::int).transpose()? {
        Some(known) if known >= table.version as i64 => reply.nil(),
        _ => reply.bulk(table.encode()),
    }
    Ok(())
}

fn my_id(cx: &mut Context<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    let cluster = cluster(cx)?;
    reply.bulk(long_id(&cluster.table(), cluster.me));
    Ok(())
}

fn replicas(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    node_named(&cluster(cx)?.table(), &call.args[2])?;
    reply.array(0);
    Ok(())
}

fn role(_: &mut Context<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.array(3);
    reply.bulk("master");
    reply.int(0);
    reply.array(0);
    Ok(())
}

fn info(cx: &mut Context<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    let cluster = cluster(cx)?;
    let table = cluster.table();
    let (health, dealt) = (Health::of(&table), table.buckets.len());
    let primaries: std::collections::BTreeSet<_> =
        table.buckets.iter().map(|it| it.primary).collect();
    let is_ok = dealt > 0 && health.unavailable == 0 && table.is_up(cluster.me);
    let fields: [(&str, &dyn std::fmt::Display); 16] = [
        ("state", &if is_ok { "ok" } else { "fail" }),
        ("slots_assigned", &(dealt * SLOTS_PER_BUCKET)),
        ("slots_ok", &((dealt - health.unavailable) * SLOTS_PER_BUCKET)),
        ("slots_pfail", &0),
        ("slots_fail", &(health.unavailable * SLOTS_PER_BUCKET)),
        ("known_nodes", &table.nodes.len()),
        ("size", &primaries.len()),
        ("current_epoch", &table.version),
        ("my_epoch", &cluster.incarnation),
        ("name", &cx.view.node.settings.current().cluster_name),
        ("my_node", &cluster.me),
        ("controller", &cluster.controller().unwrap_or(NodeId(0))),
        ("buckets_unwritable", &health.unwritable),
        ("buckets_degraded", &health.degraded),
        ("buckets_moving", &health.moving),
        ("etcd", &cluster.trouble().unwrap_or_else(|| "ok".to_owned())),
    ];
    let mut text = String::new();
    fields.iter().for_each(|(name, value)| _ = write!(text, "cluster_{name}:{value}\r\n"));
    reply.verbatim(&text);
    Ok(())
}

/// Whether the one option that a command takes follows the argument `at`.
fn has_option(call: &Call<'_>, at: usize, name: &str) -> Outcome<bool> {
    let mut options = Options::new(call.args, at + 1);
    match (options.keyword(), options.remaining()) {
        (None, _) => Ok(false),
        (Some(keyword), 0) if keyword.as_str() == name => Ok(true),
        _ => Err(CommandError::Syntax),
    }
}

fn drain(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let order = if has_option(call, 1, "cancel")? { Order::Keep } else { Order::Drain };
    give(cluster(cx)?, &call.args[1], order, reply)
}

fn forget(cx: &mut Context<'_>, call: &Call<'_>, at: usize, reply: &mut Reply) -> Outcome {
    let lose_data = has_option(call, at, "losedata")?;
    give(cluster(cx)?, &call.args[at], |node| Order::Forget { node, lose_data }, reply)
}

/// A core cannot wait for etcd, so `OK` says that the order is valid and on its way.
fn give(
    cluster: &Cluster,
    node: &[u8],
    order: impl FnOnce(NodeId) -> Order,
    reply: &mut Reply,
) -> Outcome {
    let mut table = Table::clone(&cluster.table());
    let order = order(node_named(&table, node)?);
    if let Some(trouble) = cluster.trouble() {
        return Err(CommandError::other(trouble));
    }
    order.apply(&mut table).map_err(|error| CommandError::other(error.to_string()))?;
    cluster.order(order);
    reply.ok();
    Ok(())
}
