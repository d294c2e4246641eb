//! A primary's side: shipping writes and copies, and learning how far its followers are.

use std::time::Duration;

use bytes::Bytes;
use heatsink_client::routing::less_drift;
use heatsink_engine::storage::Seq;
use heatsink_wire::core_of;

use super::stream::Streams;
use super::tail::INHERITED;
use super::{Action, Batch, Bucket, Opened, Peer, Permit, Position, Replica, Reply, Role};
use super::{Session, Step, Time, Verdict, at_least};
use crate::cluster::{Change, Table};

/// No more of a copy is sent while its learner owes a reply for this much. Writes queue behind it.
const COPY_WINDOW_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// It is finding out what the backups hold, or waits for an epoch of its own.
    #[default]
    Levelling,
    Serving,
    /// Before a hand-over, requests that are on their way may run until this time.
    Closing(Time),
    /// Nothing runs until the hand-over, or at the latest until this time.
    Paused(Time),
}

/// How far a follower is with one bucket, in the present session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Closed,
    /// It is asked in the frame of this number.
    Opening(u64),
    /// It stands here, and is sent nothing.
    Apart(Position),
    /// It is sent every write, and the rows of the copy with this number.
    Copying(u64),
    /// It has been sent everything.
    Streaming,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rank {
    /// A learner on which nothing depends.
    Learner,
    /// A learner that commits wait for, and that lacks acknowledged writes until it has this one.
    Candidate(u64),
    /// A learner that etcd may have admitted.
    Nominee,
    Backup,
}

pub struct Follower {
    pub peer: Peer,
    pub rank: Rank,
    /// For a learner, the version of the table that named it.
    pub since: Option<u64>,
    pub link: Link,
    /// What it has on disk.
    pub confirmed: Position,
    /// When its grants from before the present link run out.
    pub old_lease: Time,
    /// On the clock of waking time, since when it has not been open.
    pub absent_since: Option<Time>,
}

impl Follower {
    pub fn counts(&self) -> bool {
        self.rank != Rank::Learner && !(planted!(IgnoresNominee) && self.rank != Rank::Backup)
    }

    pub fn is_open(&self) -> bool {
        !matches!(self.link, Link::Closed | Link::Opening(_))
    }

    pub fn lease(&self, streams: &Streams) -> Time {
        self.old_lease.max(if self.is_open() { streams.lease(self.peer) } else { Time::ZERO })
    }

    fn close(&mut self, streams: &Streams, since: Time) {
        (self.old_lease, self.link) = (self.lease(streams), Link::Closed);
        self.absent_since.get_or_insert(since);
    }

    fn open(&mut self, streams: &mut Streams, bucket: Bucket, open: &Step) {
        let stream = streams.to(self.peer);
        stream.push(bucket, open.clone(), None);
        self.link = Link::Opening(stream.next);
    }
}

#[derive(Default)]
pub struct Lead {
    pub phase: Phase,
    pub followers: Vec<Follower>,
    pub revision: u64,
    /// The last proposal in this revision, and when it was made.
    pub proposed: Option<(Change, Time)>,
    /// Nothing is served until all that count have this batch, whose commit was not waited for.
    pub barrier: u64,
    /// Since when too few copies have been in sync.
    pub short_since: Option<Time>,
    /// After a hand-over that did not come about, when to try the next.
    pub next_hand_over: Time,
    /// Whether no confirmation could change what it has decided.
    pub is_steady: bool,
}

impl Lead {
    /// The last batch that every follower that counts has on disk.
    pub fn confirmed(&self) -> u64 {
        let counted = self.followers.iter().filter(|it| it.counts());
        let counted = counted.filter(|it| !planted!(AcknowledgesBeforeEjection) || it.is_open());
        counted.map(|it| it.confirmed.seq).min().unwrap_or(u64::MAX)
    }

    pub fn copies_owed(&self) -> u64 {
        let owed = self.followers.iter().filter(|it| !it.counts() && it.link != Link::Streaming);
        owed.count() as u64
    }

    fn follower(&mut self, peer: Peer) -> Option<&mut Follower> {
        self.followers.iter_mut().find(|it| it.peer == peer)
    }

    fn ship(&self, streams: &mut Streams, bucket: Bucket, batch: &Batch) {
        for it in &self.followers {
            if let Link::Streaming | Link::Copying(_) = it.link {
                let confirms = (it.link == Link::Streaming).then(|| batch.to());
                streams.to(it.peer).push(bucket, Step::Write(batch.clone()), confirms);
            }
        }
    }
}

/// A bucket that is being copied to a learner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CopyJob {
    /// Differs from that of every earlier job, so the driver can tell when to start from the top.
    pub id: u64,
    /// The bucket.
    pub bucket: Bucket,
    to: Peer,
}

/// A shard sends one copy at a time.
#[derive(Default)]
pub struct Copying {
    current: Option<CopyJob>,
    /// Whether some learner may be waiting for one.
    pub is_wanted: bool,
    begun: u64,
    pub finished: u64,
}

impl Role {
    pub(super) fn lead(&mut self) -> Option<&mut Lead> {
        if let Self::Leading(lead) = self { Some(lead) } else { None }
    }
}

impl Replica {
    /// Leads a bucket, or goes on leading it, with the followers that `table` gives it.
    pub(super) fn take_lead(&mut self, now: Time, bucket: Bucket, table: &Table) {
        let placement = &table.buckets[usize::from(bucket)];
        let it = self.holding(bucket);
        if it.role.lead().is_none() {
            it.role = Role::Leading(Box::default());
        }
        let is_short = placement.in_sync().count() < table.min_in_sync.into();
        if is_short && it.role.lead().is_some_and(|lead| lead.short_since.is_none()) {
            // The copies that are left are too few to acknowledge what the others lack.
            self.doubt(bucket);
        }
        let it = &mut self.holdings[usize::from(bucket)];
        let lead = it.role.lead().expect("it was just made to lead");
        lead.short_since = is_short.then(|| lead.short_since.unwrap_or(now));
        let is_revised = std::mem::replace(&mut lead.revision, placement.revision) != lead.revision;
        lead.proposed.take_if(|_| is_revised);
        if it.epoch <= it.spent_epoch {
            return;
        }
        let open = Step::Open { epoch: it.epoch, table: table.version, position: it.position };
        let backups = placement.backups.iter().map(|&node| (node, None));
        let learners = placement.learners.iter().map(|it| (it.node, Some(it.since)));
        let mut old = std::mem::take(&mut lead.followers);
        for (node, since) in backups.chain(learners) {
            let cores = table.node(node).expect("a table lists its buckets' holders").cores;
            let peer = Peer { node, core: core_of(bucket, cores.into()) as u16 };
            let known = old.iter().position(|it| it.peer.node == node).map(|at| old.remove(at));
            let is_new = known.is_none();
            let mut it = known.unwrap_or(Follower {
                peer,
                rank: Rank::Learner,
                since,
                link: Link::Closed,
                confirmed: Position::NONE,
                old_lease: Time::ZERO,
                absent_since: None,
            });
            // In a table that this node has missed it may have been unlisted, and dropped its copy.
            let is_renamed = since.is_some() && since != it.since;
            if is_new || is_renamed || it.peer != peer {
                it.close(&self.streams, self.awake);
                it.peer = peer;
                it.open(&mut self.streams, bucket, &open);
            }
            it.rank = match it.rank {
                _ if since.is_none() => Rank::Backup,
                _ if is_renamed => Rank::Learner,
                Rank::Nominee if is_revised => Rank::Candidate(0),
                rank => rank,
            };
            it.since = since;
            lead.followers.push(it);
        }
    }

    /// What a led bucket needs at each tick, besides a review.
    pub(super) fn keep_leading(&mut self, bucket: Bucket) {
        let it = &mut self.holdings[usize::from(bucket)];
        it.tail.trim(self.committed);
        let open = Step::Open { epoch: it.epoch, table: self.table.version, position: it.position };
        for follower in it.role.lead().into_iter().flat_map(|lead| &mut lead.followers) {
            if follower.link == Link::Closed {
                follower.open(&mut self.streams, bucket, &open);
            }
            self.streams.to(follower.peer).is_used = true;
        }
    }

    pub(super) fn stop_leading(&mut self, bucket: Bucket) {
        self.doubt(bucket);
        self.set_permit(bucket, Permit::default());
        if self.holding(bucket).role.lead().is_some_and(|lead| lead.phase != Phase::Levelling) {
            self.actions.push_back(Action::Resign(bucket));
        }
    }

    /// Stops waiting for the commit of a led bucket's writes, so that it holds up no other's.
    pub(super) fn doubt(&mut self, bucket: Bucket) {
        let it = &mut self.holdings[usize::from(bucket)];
        let lead = it.role.lead().expect("only a primary waits for commits");
        if let Some(record) = it.tail.first_after(lead.confirmed(), it.waived.max(self.committed)) {
            lead.barrier = it.position.seq;
            self.actions.push_back(Action::Doubt(record));
        }
        it.waived = it.waived.max(self.pending.back().map_or(0, |&(record, ..)| record));
    }

    pub(super) fn set_permit(&mut self, bucket: Bucket, permit: Permit) {
        if std::mem::replace(&mut self.holding(bucket).permit, permit) != permit {
            self.actions.push_back(Action::Permit(bucket, permit));
        }
    }

    /// Ships what log record `record` writes to a bucket that this shard leads, and returns the
    /// position that the record has to store.
    pub fn wrote(&mut self, record: Seq, bucket: Bucket, effects: Bytes) -> Position {
        let it = &mut self.holdings[usize::from(bucket)];
        let lead = it.role.lead().filter(|lead| lead.phase != Phase::Levelling);
        let batch = Batch { from: it.position, epoch: it.epoch, record, effects };
        lead.expect("only a primary writes").ship(&mut self.streams, bucket, &batch);
        (it.position, it.occupied) = (batch.to(), true);
        it.tail.trim(self.committed);
        it.tail.push(batch);
        self.pending.push_back((record, bucket, it.position.seq));
        it.position
    }

    /// The last record that replies may show, given the last that is on this shard's own disk. The
    /// writes of all records up to that must have been reported.
    pub fn commit(&mut self, durable: Seq) -> Seq {
        while let Some(&(record, bucket, seq)) = self.pending.front().filter(|it| it.0 <= durable) {
            let it = self.holding(bucket);
            if record > it.waived && it.role.lead().is_some_and(|lead| lead.confirmed() < seq) {
                self.committed = self.committed.max(record - 1);
                return self.committed;
            }
            self.pending.pop_front();
        }
        self.committed = durable;
        durable
    }

    /// Takes the reply to a frame.
    pub fn answered(&mut self, now: Time, peer: Peer, reply: Reply) {
        let Some(stream) = self.streams.get(peer, reply.session) else { return };
        let Some(flight) = stream.land(&reply, self.awake) else {
            return self.end_stream(now, peer, self.awake);
        };
        let mut changed = Vec::new();
        // These come first: neither the grant nor the confirmation is for them.
        for &bucket in &reply.closed {
            let lead = self.holdings.get_mut(usize::from(bucket)).and_then(|it| it.role.lead());
            if let Some(it) = lead.and_then(|lead| lead.follower(peer)).filter(|it| it.is_open()) {
                it.close(&self.streams, self.awake);
                changed.push(bucket);
            }
        }
        self.streams.to(peer).lease = flight.sent + less_drift(self.timing.lease);
        for (bucket, position) in flight.confirms {
            let Some(lead) = self.holding(bucket).role.lead() else { continue };
            if let Some(it) = lead.follower(peer).filter(|it| it.link == Link::Streaming) {
                it.confirmed = position;
                changed.extend((!lead.is_steady).then_some(bucket));
            }
        }
        for opened in reply.opened {
            changed.extend(self.opened(now, peer, flight.number, opened));
        }
        changed.into_iter().for_each(|bucket| self.review(now, bucket));
    }

    fn opened(&mut self, now: Time, peer: Peer, frame: u64, opened: Opened) -> Option<Bucket> {
        let Opened { bucket, epoch, position, copies_for, missing } = opened;
        let it = self.holdings.get_mut(usize::from(bucket)).filter(|it| it.epoch == epoch)?;
        let lead = it.role.lead()?;
        let is_levelling = lead.phase == Phase::Levelling;
        let follower = lead.follower(peer).filter(|it| it.link == Link::Opening(frame))?;
        follower.link = position.map_or(Link::Closed, Link::Apart);
        follower.absent_since.take_if(|_| position.is_some());
        if is_levelling && follower.rank == Rank::Backup {
            if !copies_for.is_zero() {
                it.inherited_until = it.inherited_until.max(now + at_least(copies_for));
            }
            for batch in missing.into_iter().map(|batch| Batch { record: INHERITED, ..batch }) {
                let it = &mut self.holdings[usize::from(bucket)];
                if batch.from == it.position {
                    it.role.lead()?.ship(&mut self.streams, bucket, &batch);
                    self.apply(bucket, batch);
                }
            }
        }
        Some(bucket)
    }

    /// Says that a peer is working on a long frame, and so is not silent.
    pub fn heard(&mut self, peer: Peer, session: Session) {
        if let Some(stream) = self.streams.get(peer, session) {
            stream.waiting_since = self.awake;
        }
    }

    /// Says that a frame of this session will get no reply.
    pub fn failed(&mut self, now: Time, peer: Peer, session: Session) {
        if self.streams.get(peer, session).is_some() {
            self.end_stream(now, peer, self.awake);
        }
    }

    /// The next tick opens its buckets again, in a new session.
    pub(super) fn end_stream(&mut self, now: Time, peer: Peer, absent_since: Time) {
        self.actions.push_back(Action::Disconnect(peer));
        for bucket in self.own_buckets() {
            let lead = self.holdings[usize::from(bucket)].role.lead();
            if let Some(follower) = lead.and_then(|lead| lead.follower(peer)) {
                follower.close(&self.streams, absent_since);
                self.review(now, bucket);
            }
        }
        self.streams.end(peer);
    }

    /// The copy of which more should be sent now, by [`Replica::copied`].
    pub fn next_copy(&mut self) -> Option<CopyJob> {
        let current = self.copying.current.filter(|&job| self.receiver(job).is_some());
        self.copying.current = current.or_else(|| self.begin_copy());
        self.copying.current.filter(|job| self.streams.to(job.to).bytes < COPY_WINDOW_BYTES)
    }

    fn receiver(&mut self, job: CopyJob) -> Option<&mut Follower> {
        let follower = self.holding(job.bucket).role.lead()?.follower(job.to);
        follower.filter(|it| it.link == Link::Copying(job.id))
    }

    fn begin_copy(&mut self) -> Option<CopyJob> {
        if !self.copying.is_wanted {
            return None;
        }
        let id = self.copying.begun + 1;
        let job = self.holdings.iter_mut().enumerate().find_map(|(bucket, it)| {
            let is_ready = it.position != Position::NONE;
            let lead = it.role.lead().filter(|lead| is_ready && lead.phase != Phase::Levelling)?;
            let mut followers = lead.followers.iter_mut();
            let it = followers.find(|it| !it.counts() && matches!(it.link, Link::Apart(_)))?;
            (it.link, it.confirmed) = (Link::Copying(id), Position::NONE);
            Some(CopyJob { id, bucket: bucket as Bucket, to: it.peer })
        });
        self.copying.is_wanted = job.is_some();
        job.inspect(|job| {
            self.copying.begun = id;
            self.streams.to(job.to).push(job.bucket, Step::Reset, None);
        })
    }

    /// Sends whole rows of a bucket, as they are after every write that has been reported. By the
    /// last call, each key that has existed since the job began must have been sent or written.
    pub fn copied(&mut self, job: CopyJob, rows: Bytes, is_last: bool) {
        let position = self.position(job.bucket);
        let Some(follower) = self.receiver(job) else { return };
        if is_last {
            follower.link = Link::Streaming;
        }
        let stream = self.streams.to(job.to);
        if !rows.is_empty() {
            stream.push(job.bucket, Step::Rows(rows), None);
        }
        if is_last {
            stream.push(job.bucket, Step::Level(position), Some(position));
            self.copying.finished += 1;
        }
    }

    /// Whether a zone may be given a copy of a key that it trusts for `term` after it asked. A
    /// hand-over waits for such copies to run out, and stops new ones.
    pub fn grant_copy(&mut self, now: Time, bucket: Bucket, term: Duration) -> bool {
        assert!(term <= self.timing.copy_term, "a later primary would not wait for {term:?}");
        let placement = self.table.buckets.get(usize::from(bucket));
        let is_staying = placement.is_some_and(|it| it.successor.is_none());
        let it = self.holding(bucket);
        let is_granted = is_staying && it.permit.admits(false, now) == Verdict::Run;
        if is_granted {
            it.granted_until = it.granted_until.max(now + at_least(term));
        }
        is_granted
    }
}
