//! Replication for one shard, as a state machine that is handed the time and does no I/O.
//!
//! A shard *leads* the buckets of which its node is primary, and *follows* those of which it is a
//! backup or learner. A copy's [`Position`] names the last batch of writes that it holds. One
//! process writes each epoch, so two copies at one position are equal.
//!
//! # Invariants
//!
//! 1. **Every in-sync copy holds every acknowledged write.** A write is committed once it is on the
//!    disk of the primary, of each backup in the table, and of each learner whose admission may
//!    have been proposed. Only a primary shrinks the set, and only through etcd.
//! 2. **Of two in-sync copies, one is a prefix of the other.** A new primary serves only when each
//!    backup has promised to refuse older epochs and stands at its position, or has been ejected.
//!    Copies keep their uncommitted batches in memory, to level each other. A backup that cannot
//!    be levelled is ejected before it is copied anew.
//! 3. **A copy read from disk may be an old one.** Until a primary has vouched for it, it leads only
//!    after comparing itself with another, unless the table lists no other. If that one is further
//!    on, it is made primary instead.
//! 4. **At most one node serves a bucket.** A primary serves only while every backup's grant lasts.
//!    A new primary does without a silent member only after its own grants have run out. So whoever
//!    may still serve is in the in-sync set, and if all of that answers there is nothing to wait for.
//! 5. **Nothing is served while an earlier primary's zone copy may be in use.**
//! 6. **A write that cannot be committed is never acknowledged, nor denied:** see [`Action::Doubt`].
//!
//! # Driving it
//!
//! - Give it a clock that counts through suspension, and drifts by less than 5%. Call
//!   [`Replica::tick`] at its [`deadline`](Replica::deadline).
//! - After each call, [`poll`](Replica::poll) until there is no action, and carry them out in order.
//!   Log what they change in that order too, each batch atomically with its position.
//! - Run a request only if the bucket's [`Permit`] allows it, at a time read after the request came.
//!   Report each sealed log record's writes with [`wrote`](Replica::wrote), a bucket at a time. Hold
//!   each reply until [`commit`](Replica::commit) has passed the last record that it saw.
//! - Report every write made so far before calling `tick` or [`set_table`](Replica::set_table), and
//!   before passing on a frame that [`opens`](Frame::opens) a bucket.
//! - Frames to one peer may be lost, but their [`Reply`] must keep their order. Send a reply once
//!   all that was logged before it is on this shard's own disk, and wait for nothing else.
//! - Feed [`next_copy`](Replica::next_copy) whenever there is time.

mod follow;
mod lead;
mod message;
mod permit;
mod review;
mod stream;
mod tail;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use heatsink_engine::storage::Seq;
use heatsink_wire::core_of;

use super::{NodeId, Proposal, Table};
use follow::{Following, Upstream};
pub use lead::CopyJob;
use lead::Lead;
pub use message::{Batch, Frame, Malformed, Opened, Peer, Position, Reply, Session, Step};
pub use permit::{Permit, Verdict};
use stream::Streams;
use tail::Tail;

/// Buckets that have moved away are dropped a few at a time.
const CLEARS_PER_TICK: usize = 8;

/// A bucket's number.
pub type Bucket = u16;
/// A reading of the node's own clock.
pub type Time = Duration;

/// How long things take. All nodes of a cluster must agree on `lease` and `copy_term`.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// The longest time between two ticks.
    pub tick: Duration,
    /// The longest time without a frame to a follower.
    pub heartbeat: Duration,
    /// How long a backup's grant lasts.
    pub lease: Duration,
    /// How long a backup may leave a frame unanswered before it is ejected.
    pub silence: Duration,
    /// The longest grant to a zone.
    pub copy_term: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            tick: Duration::from_millis(100),
            heartbeat: Duration::from_millis(200),
            lease: Duration::from_millis(2500),
            silence: Duration::from_millis(1500),
            copy_term: Duration::from_millis(250),
        }
    }
}

/// How long to wait here, to be sure that `span` has passed on another node's clock.
fn at_least(span: Duration) -> Duration {
    span + span / 8
}

/// What the driver has to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Send a frame. Pass its reply to [`Replica::answered`], or call [`Replica::failed`].
    Send(Peer, Frame),
    /// Nothing that was sent to this peer matters any more.
    Disconnect(Peer),
    /// Ask etcd. It is asked again for as long as it is wanted.
    Propose(Proposal),
    /// Change a bucket's rows as another node has.
    Apply {
        /// The bucket.
        bucket: Bucket,
        /// What was given to [`Replica::wrote`] or [`Replica::copied`] there.
        effects: Bytes,
        /// To be stored with them. It is [`Position::NONE`] while the copy is incomplete.
        position: Position,
    },
    /// Remove a bucket's rows, and store [`Position::NONE`].
    Clear(Bucket),
    /// The bucket's writes are made here from now on. Each batch moves its position to the
    /// [`next`](Position::next). If it has none yet, report an empty batch.
    Lead {
        /// The bucket.
        bucket: Bucket,
        /// The epoch of its batches.
        epoch: u64,
    },
    /// They no longer are. Whoever waits for the bucket's keys, or relies on them, has to be told.
    Resign(Bucket),
    /// This record holds a write that may or may not last. Before the next [`Replica::commit`],
    /// drop every held reply that saw it or a later one, so that their outcome stays unknown.
    Doubt(Seq),
    /// What requests for a bucket may do from now on. At the start they all wait.
    Permit(Bucket, Permit),
}

#[derive(Default)]
enum Role {
    #[default]
    Idle,
    Following(Following),
    Leading(Box<Lead>),
}

/// This shard's copy of one bucket.
#[derive(Default)]
struct Holding {
    position: Position,
    tail: Tail,
    role: Role,
    /// The latest epoch that is known here. Earlier ones are refused.
    epoch: u64,
    /// The latest epoch that an earlier process of this node may have written in.
    spent_epoch: u64,
    /// The latest table by which a primary has opened it. Earlier tables say nothing about it.
    opened_in: u64,
    /// Whether it may have rows.
    occupied: bool,
    /// Whether it is known, since the start, to have held every acknowledged write.
    vouched: bool,
    /// When the last grant to a primary that it no longer follows runs out.
    quiet_from: Time,
    /// When the last zone copy that this node has granted runs out.
    granted_until: Time,
    /// The same for copies granted by an earlier primary, or by an earlier process.
    inherited_until: Time,
    /// Its writes up to this record hold back no commit.
    waived: Seq,
    permit: Permit,
}

/// What a shard's replication is doing, for statistics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// Buckets that it leads.
    pub leading: u64,
    /// Those of them that it does not serve just now.
    pub waiting: u64,
    /// Buckets that it follows.
    pub following: u64,
    /// Copies that learners still need from it.
    pub copies_owed: u64,
    /// Whole copies that it has sent since the start.
    pub copies_sent: u64,
    /// Bytes of writes and copies that it has sent since the start.
    pub sent_bytes: u64,
    /// The most bytes that one follower has yet to confirm.
    pub lag_bytes: u64,
    /// The age of the oldest frame without a reply.
    pub lag: Duration,
}

/// One shard's part in replication.
pub struct Replica {
    me: Peer,
    cores: usize,
    timing: Timing,
    table: Arc<Table>,
    started: Time,
    last_tick: Time,
    next_tick: Time,
    /// A clock that stands still while this process does, by which others' silence is measured.
    awake: Time,
    /// By bucket. Those of other shards stay idle.
    holdings: Vec<Holding>,
    streams: Streams,
    upstreams: BTreeMap<Peer, Upstream>,
    /// Batches that may be uncommitted, oldest first, each with its record and sequence number.
    pending: VecDeque<(Seq, Bucket, u64)>,
    committed: Seq,
    clears_left: usize,
    copying: lead::Copying,
    actions: VecDeque<Action>,
}

impl Replica {
    /// Starts shard `core` of node `me`. `table` must have been read from etcd by this process,
    /// and `stored` gives the position on disk of each of the `buckets`.
    pub fn new(
        now: Time,
        (me, core): (NodeId, u16),
        timing: Timing,
        table: Arc<Table>,
        buckets: usize,
        stored: impl Fn(Bucket) -> Position,
    ) -> Self {
        let holding = |bucket: usize| Holding {
            position: stored(bucket as Bucket),
            spent_epoch: table.buckets.get(bucket).map_or(0, |placement| placement.epoch),
            occupied: true,
            vouched: planted!(TrustsEmptyDisk | TrustsOlderDisk),
            quiet_from: now + timing.lease,
            inherited_until: match table.buckets.get(bucket) {
                Some(it) if it.in_sync().any(|it| it == me) => now + at_least(timing.copy_term),
                _ => Time::ZERO,
            },
            ..Holding::default()
        };
        let holdings = (0..buckets).map(holding).collect();
        let me = Peer { node: me, core };
        let mut replica = Self {
            me,
            cores: table.node(me.node).expect("the node has joined").cores.into(),
            timing,
            started: now,
            last_tick: now,
            next_tick: now,
            awake: Time::ZERO,
            holdings,
            streams: Streams::new(me, table.version),
            upstreams: BTreeMap::new(),
            pending: VecDeque::new(),
            committed: 0,
            clears_left: CLEARS_PER_TICK,
            copying: lead::Copying::default(),
            actions: VecDeque::new(),
            table: table.clone(),
        };
        replica.set_table(now, table);
        replica
    }

    fn own_buckets(&self) -> impl Iterator<Item = Bucket> + use<> {
        let (cores, core) = (self.cores, usize::from(self.me.core));
        let dealt = self.table.buckets.len().min(self.holdings.len()) as Bucket;
        (0..dealt).filter(move |&bucket| core_of(bucket, cores) == core)
    }

    /// The table that it acts on.
    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    /// Takes a table that etcd has committed. Versions may be skipped.
    pub fn set_table(&mut self, now: Time, table: Arc<Table>) {
        if table.version >= self.table.version {
            let old = std::mem::replace(&mut self.table, table);
            for bucket in self.own_buckets() {
                self.place(now, bucket);
                self.outwait_struck(now, bucket, &old);
                self.review(now, bucket);
            }
        }
    }

    /// Gives a bucket the role that the table says.
    fn place(&mut self, now: Time, bucket: Bucket) {
        let (table, me) = (self.table.clone(), self.me.node);
        let (placement, it) = (&table.buckets[usize::from(bucket)], self.holding(bucket));
        if table.version < it.opened_in {
            return;
        }
        let is_listed = placement.holders().any(|node| node == me);
        if placement.epoch > it.epoch || !is_listed {
            it.epoch = it.epoch.max(placement.epoch);
            self.stand_down(bucket);
        }
        if placement.primary == me && placement.epoch == self.holding(bucket).epoch {
            self.take_lead(now, bucket, &table);
        } else if !is_listed && self.holding(bucket).occupied {
            // A node that has just come back is about to be named for its old buckets again.
            if now >= self.started + 4 * self.timing.lease && self.clears_left > 0 {
                self.clears_left -= 1;
                self.clear(bucket);
            }
        }
    }

    fn holding(&mut self, bucket: Bucket) -> &mut Holding {
        &mut self.holdings[usize::from(bucket)]
    }

    /// Ends whatever role the shard has for a bucket.
    fn stand_down(&mut self, bucket: Bucket) {
        match self.holding(bucket).role {
            Role::Idle => {}
            Role::Following(following) => self.stop_following(bucket, following),
            Role::Leading(_) => self.stop_leading(bucket),
        }
        let it = self.holding(bucket);
        it.role = Role::Idle;
        it.tail.keep();
    }

    fn clear(&mut self, bucket: Bucket) {
        let it = self.holding(bucket);
        (it.position, it.tail) = (Position::NONE, Tail::default());
        (it.occupied, it.vouched) = (false, false);
        self.actions.push_back(Action::Clear(bucket));
    }

    /// Takes in another node's batch, which follows on the copy's position.
    fn apply(&mut self, bucket: Bucket, batch: Batch) {
        let (it, effects, position) = (self.holding(bucket), batch.effects.clone(), batch.to());
        (it.position, it.occupied) = (position, true);
        it.tail.push(batch);
        self.actions.push_back(Action::Apply { bucket, effects, position });
    }

    /// When to call [`Replica::tick`].
    pub fn deadline(&self) -> Time {
        self.next_tick
    }

    /// Does what the passing of time calls for.
    pub fn tick(&mut self, now: Time) {
        self.awake += now.saturating_sub(self.last_tick).min(2 * self.timing.tick);
        (self.last_tick, self.next_tick) = (now, now + self.timing.tick);
        self.clears_left = CLEARS_PER_TICK;
        for (peer, since) in self.streams.silent(self.awake, self.timing.silence) {
            self.end_stream(now, peer, since);
        }
        for bucket in self.own_buckets() {
            match self.holding(bucket).role {
                Role::Idle => self.place(now, bucket),
                Role::Following(following) => self.trim_followed(bucket, following),
                Role::Leading(_) => {
                    self.keep_leading(bucket);
                    self.review(now, bucket);
                }
            }
        }
        let unused = self.streams.sweep(now, self.timing.heartbeat);
        self.actions.extend(unused.into_iter().map(Action::Disconnect));
        self.forget_upstreams();
    }

    /// The next thing to do.
    pub fn poll(&mut self, now: Time) -> Option<Action> {
        self.actions.pop_front().or_else(|| {
            let (peer, frame) = self.streams.next_frame(now, self.awake, self.committed)?;
            Some(Action::Send(peer, frame))
        })
    }

    /// The last batch that the copy of `bucket` holds.
    pub fn position(&self, bucket: Bucket) -> Position {
        self.holdings[usize::from(bucket)].position
    }

    /// What the last [`Action::Permit`] for `bucket` has said, or is about to.
    pub fn permit(&self, bucket: Bucket) -> Permit {
        self.holdings[usize::from(bucket)].permit
    }

    /// Those of the buckets that the table has this shard serve.
    pub fn permits(&self) -> impl Iterator<Item = Permit> {
        let is_own = |it: &Bucket| self.table.buckets[usize::from(*it)].primary == self.me.node;
        self.own_buckets().filter(is_own).map(|bucket| self.permit(bucket))
    }

    /// The most bytes that one follower has yet to confirm. The driver bounds them, by holding
    /// writers back.
    pub fn backlog_bytes(&self) -> usize {
        self.streams.backlog_bytes()
    }

    /// Counts what it is doing.
    pub fn summary(&self, now: Time) -> Summary {
        let mut summary = Summary {
            copies_sent: self.copying.finished,
            sent_bytes: self.streams.sent_bytes,
            lag_bytes: self.backlog_bytes() as u64,
            lag: self.streams.lag(now),
            ..Summary::default()
        };
        for it in &self.holdings {
            match &it.role {
                Role::Idle => {}
                Role::Following(_) => summary.following += 1,
                Role::Leading(lead) => {
                    summary.leading += 1;
                    summary.waiting += u64::from(it.permit.admits(true, now) == Verdict::Wait);
                    summary.copies_owed += lead.copies_owed();
                }
            }
        }
        summary
    }
}
