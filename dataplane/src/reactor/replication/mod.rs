//! Drives the shard's [`Replica`]: hands it tables, frames and writes, and carries out its actions.
//!
//! The machine travels with its shard, so all of this waits while that is lent.

mod act;
mod door;
mod inbound;
mod libraries;
mod outbound;

use std::time::{Duration, Instant};

use heatsink_engine::storage::Seq;
use heatsink_engine::{Copied, Shard, Shipment};

pub use door::Hindrance;

use super::Reactor;
use crate::cluster::replica::{Position, Replica, Time, Timing};
use crate::cluster::{Cluster, boot_time};
use crate::node::Node;
use crate::partition::Partition;

/// How long one turn may spend on copies.
const COPY_SLICE: Duration = Duration::from_micros(500);

/// Writes to a shard wait while one of its followers has this much to confirm.
const CONGESTED_BYTES: usize = 32 << 20;

/// What a core keeps beside the machine.
#[derive(Default)]
pub struct Replication {
    /// The clock of leases, read when every request of this turn had come.
    turn_time: Time,
    /// The last record that is on this shard's own disk, or with no disk the last that is sealed.
    durable: Seq,
    inbound: inbound::Inbound,
    outbound: outbound::Outbound,
    waiting: door::Waiting,
    offers: libraries::Offers,
    /// The job that the shard is copying for.
    copy: u64,
    /// There is more to do at once.
    is_busy: bool,
}

/// A core's partition, which in a cluster has its machine.
pub fn partition(shard: Shard, node: &Node, core: usize) -> Box<Partition> {
    let mut partition = Partition::numbered(core, shard);
    let Some(cluster) = &node.cluster else { return partition };
    let (table, shard) = (cluster.table(), &mut partition.data);
    shard.join(table.cluster as u32, heatsink_wire::bucket);
    let stored = |bucket| {
        let [epoch, seq] = shard.progress(bucket);
        Position { epoch, seq }
    };
    let (me, buckets) = ((cluster.me, core as u16), heatsink_wire::BUCKETS);
    let replica = Replica::new(boot_time(), me, Timing::default(), table, buckets, stored);
    partition.replica = Some(Box::new(replica));
    partition
}

impl Reactor {
    fn cluster(&self) -> &Cluster {
        self.node.cluster.as_ref().expect("only a cluster replicates")
    }

    fn replica_and_shard(&mut self) -> (&mut Replica, &mut Shard) {
        let partition = self.own[0].as_deref_mut().expect("the shard is here");
        (partition.replica.as_mut().expect("only a cluster replicates"), &mut partition.data)
    }

    fn replica(&mut self) -> &mut Replica {
        self.replica_and_shard().0
    }

    /// Runs at the start of each turn.
    #[inline]
    pub(super) fn follow_leases(&mut self) {
        if self.node.cluster.is_some() {
            self.replication.turn_time = boot_time();
            self.retry_at_doors();
        }
    }

    /// Runs once a turn's input has been read, and when the shard is back from a loan.
    #[inline]
    pub(super) fn replicate(&mut self) {
        if self.node.cluster.is_some() {
            self.drive_replica();
        }
    }

    #[inline(never)]
    fn drive_replica(&mut self) {
        self.collect_frames();
        self.replication.is_busy = false;
        if self.own[0].is_none() || self.node.is_halted() {
            return;
        }
        let now = boot_time();
        self.ship();
        self.take_replies(now);
        if self.cluster().version() != self.replica().table().version {
            let table = self.cluster().table();
            self.seal_and_ship();
            self.replica().set_table(now, table);
            self.act(now);
            self.announce_opening();
        }
        self.take_frames(now);
        if now >= self.replica().deadline() {
            self.seal_and_ship();
            self.replica().tick(now);
            self.act(now);
            self.forget_closed_senders();
            let summary = self.replica().summary(now);
            self.node.doors.set_summary(self.core, summary);
            if self.core == 0 {
                self.offer_libraries();
            }
        }
        self.copy_some();
        self.send_pieces();
        self.commit();
    }

    /// Ships the writes of the records that have been sealed.
    pub(super) fn ship(&mut self) {
        let (replica, shard) = self.replica_and_shard();
        let mut any = false;
        for Shipment { record, bucket, progress, changes } in shard.shipments() {
            let Position { epoch, seq } = replica.wrote(record, bucket, changes);
            assert_eq!([epoch, seq], progress, "bucket {bucket} has stored another position");
            any = true;
        }
        if any {
            self.act(boot_time());
        }
    }

    fn seal_and_ship(&mut self) {
        self.replica_and_shard().1.seal(None);
        self.ship();
    }

    /// Follows a flush, so that the backups' disks work while this one's does.
    #[inline(never)]
    pub(super) fn ship_flushed(&mut self) {
        if self.log.is_none() {
            self.replication.durable = self.replica_and_shard().1.discard_records();
            self.replication.is_busy = true;
        }
        self.ship();
        self.flush_links();
    }

    /// The watermark in a cluster, given that of the log.
    #[inline(never)]
    pub(super) fn replicated(&mut self, logged: Option<Seq>) -> Seq {
        let durable = logged.unwrap_or(self.replication.durable);
        self.replication.durable = durable;
        self.confirm_frames();
        if self.own[0].is_none() {
            return self.committed;
        }
        let (replica, shard) = self.replica_and_shard();
        let committed = replica.commit(durable);
        shard.set_committed(committed);
        committed
    }

    /// Whether writers have to wait for the followers.
    #[inline]
    pub(super) fn followers_are_behind(&self) -> bool {
        let replica = self.own[0].as_ref().and_then(|partition| partition.replica.as_ref());
        replica.is_some_and(|replica| replica.backlog_bytes() > CONGESTED_BYTES)
    }

    fn copy_some(&mut self) {
        let mut started = None;
        while let Some(job) = self.replica().next_copy() {
            if started.get_or_insert_with(Instant::now).elapsed() > COPY_SLICE {
                self.replication.is_busy = true;
                break;
            }
            self.seal_and_ship();
            let is_new = std::mem::replace(&mut self.replication.copy, job.id) != job.id;
            let (shard, mut rows) = (self.replica_and_shard().1, Vec::new());
            if is_new {
                shard.begin_copy(job.bucket);
            }
            let copied = shard.copy_some(&mut rows);
            // The rows go to a peer, whose copy counts only once it has all that follows them.
            shard.take_gate();
            // After a failed read they may be wrong.
            if self.node.is_halted() {
                return;
            }
            self.replica().copied(job, rows.into(), copied == Copied::All);
            if copied == Copied::Waiting {
                break;
            }
        }
        if started.is_some() {
            self.act(boot_time());
        }
    }

    /// When the machine next needs a turn.
    pub(super) fn replication_deadline(&self) -> Option<Instant> {
        let replica = self.own[0].as_ref()?.replica.as_ref()?;
        let wait = replica.deadline().saturating_sub(self.replication.turn_time);
        Some(self.turn_started + if self.replication.is_busy { Duration::ZERO } else { wait })
    }
}
