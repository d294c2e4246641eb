//! Replication as commands meet it: the frames that peers send, and buckets that are not served.

use bytes::Bytes;
use heatsink_engine::Key;

use super::Arity::Exactly;
use super::{Call, Command, CommandError, Context, Flag, Outcome, View};
use crate::cluster::replica::{Time, Verdict};
use crate::cluster::{self, NodeId, Table};
use crate::partition::Caller;
use crate::protocol::Reply;

pub const COMMANDS: &[Command] =
    &[Command::keyless("peer.replica", Exactly(3), replica).with(&[Flag::Peer, Flag::Parks])];

/// Some or all of a frame, which the reactor takes from here and answers.
pub struct FramePiece {
    pub caller: Caller,
    pub from: NodeId,
    pub bytes: Bytes,
    pub is_last: bool,
}

/// `PEER.REPLICA MORE|LAST bytes`
fn replica(cx: &mut Context<'_>, call: &Call<'_>, _: &mut Reply) -> Outcome {
    let is_last = match call.args.at(1) {
        b"MORE" => false,
        b"LAST" => true,
        _ => return Err(CommandError::Syntax),
    };
    let (caller, from) = (cx.view.caller, cx.session.peer.expect("only peers get here"));
    let bytes = Bytes::copy_from_slice(call.args.at(2));
    cx.view.tally.frame_pieces.push(FramePiece { caller, from, bytes, is_last });
    // Heartbeats are no load.
    cx.view.tally.requests -= 1;
    Err(CommandError::Parked)
}

pub const NO_REPLICAS: &str = "NOREPLICAS Not enough good replicas to write.";

pub fn no_replicas() -> CommandError {
    let (code, message) = NO_REPLICAS.split_once(' ').expect("it begins with its code");
    CommandError::Coded(code, message.into())
}

fn try_again() -> CommandError {
    CommandError::Coded("TRYAGAIN", "the slot is changing hands; the command has not run".into())
}

/// The error for a request that cannot wait for its bucket, and has not run.
pub fn not_served(table: &Table, me: NodeId, key: Key<'_>) -> CommandError {
    match table.primary(cluster::bucket_of(key)) {
        Some(primary) if primary.id == me => try_again(),
        _ => cluster::redirect(table, key.bytes),
    }
}

impl Call<'_> {
    /// What `permit` says to a request for its bucket. A script may only read, so a lack of
    /// replicas refuses its commands one by one.
    #[inline]
    pub fn verdict(&self, writes: bool, permit: impl FnOnce(bool) -> Verdict) -> Verdict {
        match permit(writes) {
            Verdict::NoReplicas if self.resolved.command.has(Flag::Script) => Verdict::Run,
            verdict => verdict,
        }
    }
}

impl View<'_> {
    /// Whether a script's command is a write that has to be refused.
    pub fn lacks_replicas_for(&self, call: &Call<'_>) -> bool {
        let permit = || self.node.doors.permit(cluster::bucket_of(call.key()));
        call.resolved.command.writes()
            && call.resolved.key_at != 0
            && permit().writes == Verdict::NoReplicas
    }

    /// Whether a script's command is on whole databases, and has to be refused.
    pub fn lacks_buckets_for(&self, call: &Call<'_>) -> bool {
        call.resolved.key_at == 0
            && super::databases::COMMANDS.iter().any(|it| it.name == call.name())
            && self.check_all_served(call.resolved.command.writes()).is_err()
    }

    /// In a cluster, the time against which to check the requests that have come so far.
    #[inline]
    pub fn lease_time(&self) -> Option<Time> {
        self.node.cluster.as_ref().map(|_| cluster::boot_time())
    }

    /// Whether the shard of a request's keys serves them. The door has said so, but that was on
    /// another core, and some time ago.
    pub fn check_served(&mut self, call: &Call<'_>, now: Time) -> Outcome {
        if call.resolved.key_at == 0 {
            return Ok(());
        }
        let (key, me) = (call.key(), self.node.cluster.as_ref().expect("it has leases").me);
        let replica = self.partition(key).replica.as_ref().expect("a node's shards all have one");
        let permit = replica.permit(cluster::bucket_of(key));
        match call.verdict(call.resolved.command.writes(), |writes| permit.allows(writes, now)) {
            Verdict::Run => Ok(()),
            Verdict::NoReplicas => Err(no_replicas()),
            Verdict::Wait => Err(not_served(replica.table(), me, key)),
        }
    }

    /// How many backups each write that this node has acknowledged is on, at the least.
    pub fn fewest_backups(&self) -> usize {
        self.node.cluster.as_ref().map_or(0, |cluster| {
            let table = cluster.table();
            let own = table.buckets.iter().filter(|it| it.primary == cluster.me);
            own.map(|it| it.backups.len()).min().unwrap_or(0)
        })
    }

    /// Whether the node serves all of its buckets, for a command on whole databases.
    pub fn check_all_served(&self, writes: bool) -> Outcome {
        let Some(now) = self.lease_time() else { return Ok(()) };
        let replicas = self.partitions.iter().flatten().filter_map(|it| it.replica.as_ref());
        for permit in replicas.flat_map(|replica| replica.permits()) {
            match permit.allows(writes, now) {
                Verdict::Run => {}
                Verdict::NoReplicas => return Err(no_replicas()),
                Verdict::Wait => return Err(try_again()),
            }
        }
        Ok(())
    }
}
