//! A backup's or learner's side: taking frames, and granting leases.

use heatsink_engine::storage::Seq;
use heatsink_wire::core_of;

use super::{Action, Bucket, Frame, Opened, Peer, Position, Replica, Reply, Role, Session};
use super::{Step, Time};

/// A bucket that is open in the present session of its primary's shard.
#[derive(Clone, Copy)]
pub struct Following {
    source: Peer,
    /// Between [`Step::Reset`] and [`Step::Level`].
    is_copying: bool,
}

/// The latest session of a shard that leads, or has led, buckets that are followed here.
#[derive(Default)]
pub struct Upstream {
    session: Session,
    /// The number of the frame that has to come next.
    next: u64,
    /// When the grant for its open buckets runs out.
    granted_until: Time,
    committed: Seq,
    /// What the next reply has to report, since its grant does not cover them.
    closed: Vec<Bucket>,
}

impl Replica {
    /// Takes a primary's frame.
    pub fn receive(&mut self, now: Time, frame: Frame) -> Reply {
        let Frame { from, session, number, committed, steps } = frame;
        let mut reply = Reply { session, number, ..Reply::default() };
        let is_own = |bucket: Bucket| {
            usize::from(bucket) < self.holdings.len()
                && core_of(bucket, self.cores) == usize::from(self.me.core)
        };
        let is_known = self.table.node(from.node).is_some() && from.node != self.me.node;
        if !is_known || !steps.iter().all(|&(bucket, _)| is_own(bucket)) {
            return reply;
        }
        let latest = self.upstreams.get(&from).map(|it| (it.session, it.next));
        if number == 0 && latest.is_none_or(|(latest, _)| latest < session) {
            self.end_upstream(from);
            self.upstreams.insert(from, Upstream { session, ..Upstream::default() });
        } else if latest != Some((session, number)) {
            return reply;
        }
        for (bucket, step) in steps {
            match step {
                Step::Open { epoch, table, position } => {
                    let is_open = self.open(from, bucket, epoch, table);
                    let it = self.holding(bucket);
                    reply.opened.push(Opened {
                        bucket,
                        epoch,
                        position: is_open.then_some(it.position),
                        copies_for: it.granted_until.max(it.inherited_until).saturating_sub(now),
                        missing: it.tail.after(position).filter(|_| is_open).cloned().collect(),
                    });
                }
                step => self.take_step(from, bucket, step, committed),
            }
        }
        let it = self.upstreams.get_mut(&from).expect("the session was just found");
        (it.next, it.committed, it.granted_until) =
            (number + 1, committed, now + self.timing.lease);
        (reply.accepted, reply.closed) = (true, std::mem::take(&mut it.closed));
        reply
    }

    /// A primary that has seen a later table than this node is believed, so that a bucket does not
    /// depend on etcd having told both.
    fn open(&mut self, source: Peer, bucket: Bucket, epoch: u64, table: u64) -> bool {
        let is_listed = self.table.buckets.get(usize::from(bucket)).is_some_and(|it| {
            (it.epoch, it.primary) == (epoch, source.node)
                && it.holders().any(|node| node == self.me.node)
        });
        let is_credible = is_listed || table > self.table.version;
        let it = self.holding(bucket);
        let is_led = matches!(it.role, Role::Leading(_));
        if !is_credible || epoch < it.epoch || (epoch == it.epoch && is_led) {
            return false;
        }
        if epoch > it.epoch || !matches!(it.role, Role::Following(it) if it.source == source) {
            self.stand_down(bucket);
        }
        let it = self.holding(bucket);
        (it.epoch, it.opened_in) = (epoch, it.opened_in.max(table));
        it.role = Role::Following(Following { source, is_copying: false });
        true
    }

    fn take_step(&mut self, from: Peer, bucket: Bucket, step: Step, committed: Seq) {
        let it = &mut self.holdings[usize::from(bucket)];
        // Otherwise the primary has been told, or is about to be, that the bucket is closed.
        let Role::Following(Following { source, is_copying }) = &mut it.role else { return };
        match step {
            _ if *source != from => {}
            Step::Write(batch) if !*is_copying && batch.from == it.position => {
                it.tail.trim(committed);
                self.apply(bucket, batch);
            }
            Step::Reset => {
                *is_copying = true;
                self.clear(bucket);
                self.holding(bucket).occupied = true;
            }
            Step::Write(super::Batch { effects, .. }) | Step::Rows(effects) if *is_copying => {
                self.actions.push_back(Action::Apply { bucket, effects, position: Position::NONE });
            }
            Step::Level(position) if *is_copying || position == it.position => {
                if std::mem::take(is_copying) {
                    let effects = bytes::Bytes::new();
                    self.actions.push_back(Action::Apply { bucket, effects, position });
                }
                (it.position, it.vouched) = (position, true);
                it.tail.release();
            }
            _ => self.stand_down(bucket),
        }
    }

    /// Gives up a copy to which an [`Action::Apply`] could not be applied. The driver must not send
    /// the reply that would confirm it, nor carry out the bucket's other waiting `Apply` actions.
    pub fn damaged(&mut self, bucket: Bucket) {
        self.stand_down(bucket);
        self.clear(bucket);
    }

    pub(super) fn stop_following(&mut self, bucket: Bucket, following: Following) {
        let upstream = self.upstreams.get_mut(&following.source).expect("it is followed");
        upstream.closed.push(bucket);
        let it = &mut self.holdings[usize::from(bucket)];
        it.quiet_from = it.quiet_from.max(upstream.granted_until);
    }

    fn end_upstream(&mut self, peer: Peer) {
        for bucket in 0..self.holdings.len() as Bucket {
            if matches!(self.holding(bucket).role, Role::Following(it) if it.source == peer) {
                self.stand_down(bucket);
            }
        }
    }

    pub(super) fn trim_followed(&mut self, bucket: Bucket, following: Following) {
        let committed = self.upstreams[&following.source].committed;
        self.holding(bucket).tail.trim(committed);
    }

    /// Forgets the shards of nodes that have left the cluster, whose frames are refused anyway.
    pub(super) fn forget_upstreams(&mut self) {
        let peers = self.upstreams.keys().copied();
        for peer in peers.filter(|it| self.table.node(it.node).is_none()).collect::<Vec<_>>() {
            self.end_upstream(peer);
            self.upstreams.remove(&peer);
        }
    }
}
