//! How another node's link is admitted, after which it may send the commands with [`Flag::Peer`].

use heatsink_wire::{NodeId, RequestBuilder};

use super::Arity::Exactly;
use super::pubsub::publish_here;
use super::{Call, Command, CommandError, Context, Flag, Outcome, excerpt};
use crate::node::Node;
use crate::protocol::Reply;
use crate::pubsub::Kind;
use crate::settings::Values;

/// The id of the last call of an introduction.
pub const INTRODUCED: u32 = 1;

pub const COMMANDS: &[Command] = &[
    Command::keyless("peer.hello", Exactly(4), hello).with(&[Flag::NoMulti]),
    // These bring a channel and a message that was published on the sender.
    Command::keyless("peer.publish", Exactly(3), |cx, call, reply| {
        publish_here(Kind::Channel, cx, call, reply)
    })
    .with(&[Flag::Peer]),
    Command::keyless("peer.spublish", Exactly(3), |cx, call, reply| {
        publish_here(Kind::ShardChannel, cx, call, reply)
    })
    .with(&[Flag::Peer]),
];

/// Writes what a link to the node `to` sends before anything else.
pub fn introduce(node: &Node, to: NodeId, frame: &mut RequestBuilder) {
    let cluster = node.cluster.as_ref().expect("only a cluster has links");
    let id = format!("{:032x}", cluster.table().cluster);
    let Values { cluster_user, cluster_password, requirepass, .. } = node.settings.current();
    if let Some(password) = [cluster_password, requirepass].iter().find(|it| !it.is_empty()) {
        frame.call(INTRODUCED - 1, [b"AUTH", cluster_user.as_bytes(), password.reveal()]);
    }
    frame.call(INTRODUCED, ["PEER.HELLO", &id, &cluster.me.to_string(), &to.to_string()]);
}

/// `PEER.HELLO cluster from to`. The sender may be in a table that this node has yet to see.
fn hello(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let refuse = |cause: String| Err(CommandError::Coded("NOTPEER", cause.into()));
    let Some(cluster) = cx.view.node.cluster.as_ref().filter(|_| reply.is_native()) else {
        return refuse("only the nodes of a cluster talk to each other this way".into());
    };
    let node_at = |at| excerpt(call.args.at(at)).parse().map(NodeId);
    let (Ok(from), Ok(to)) = (node_at(2), node_at(3)) else {
        return Err(CommandError::NotAnInteger);
    };
    if call.args.at(1) != format!("{:032x}", cluster.table().cluster).as_bytes() {
        return refuse("this node belongs to another cluster; check --etcd and --advertise".into());
    } else if to != cluster.me {
        return refuse(format!("node {} has this address now, and not node {to}", cluster.me));
    }
    cx.session.peer = Some(from);
    reply.ok();
    Ok(())
}
