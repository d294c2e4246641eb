//! What a primary decides about one bucket: whom it needs, whether it serves, what it asks of etcd.

use std::time::Duration;

use super::lead::{Follower, Lead, Link, Phase, Rank};
use super::{Action, Bucket, Holding, Permit, Position, Replica, Role, Step, Time};
use super::{Verdict, at_least};
use crate::cluster::{Change, Placement, Proposal, Table};

/// How long a proposal is given before it is made again.
const PROPOSAL_PATIENCE: Duration = Duration::from_millis(500);
/// How long requests that other cores have admitted get to arrive, before a hand-over.
const CLOSING_TIME: Duration = Duration::from_millis(3);
/// After this long a pause ends without its hand-over, as it must while etcd is down.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const HAND_OVER_RETRY: Duration = Duration::from_secs(10);

impl Replica {
    /// Draws the conclusions from all that is known of a bucket, if this shard leads it.
    pub(super) fn review(&mut self, now: Time, bucket: Bucket) {
        let role = &mut self.holding(bucket).role;
        let mut lead = match std::mem::take(role) {
            Role::Leading(lead) => lead,
            other => return *role = other,
        };
        let table = self.table.clone();
        let placement = &table.buckets[usize::from(bucket)];
        let change = self.decide(now, bucket, &mut lead, placement);
        let is_repeated = |change: &Change| {
            lead.proposed
                .as_ref()
                .is_some_and(|it| it.0 == *change && now < it.1 + PROPOSAL_PATIENCE)
        };
        if let Some(change) = change.filter(|change| !is_repeated(change)) {
            lead.proposed = Some((change.clone(), now));
            let (epoch, revision, seen) = (placement.epoch, placement.revision, table.version);
            let proposal = Proposal { bucket, epoch, revision, seen, change };
            self.actions.push_back(Action::Propose(proposal));
        }
        lead.is_steady = lead.phase == Phase::Serving
            && lead.confirmed() >= lead.barrier
            && lead.followers.iter().all(|it| it.rank == Rank::Backup);
        // With etcd down a silent backup cannot be ejected.
        let patience = self.timing.silence + self.timing.lease;
        let is_stuck = lead.followers.iter().any(|it| it.counts() && self.is_absent(it, patience));
        let permit = self.permit_for(now, &self.holdings[usize::from(bucket)], &lead);
        let it = self.holding(bucket);
        it.role = Role::Leading(lead);
        if let Some(end) = Some(it.inherited_until).filter(|&end| end > now) {
            self.next_tick = self.next_tick.min(end);
        }
        self.set_permit(bucket, permit);
        if is_stuck {
            self.doubt(bucket);
        }
    }

    fn decide(
        &mut self,
        now: Time,
        bucket: Bucket,
        lead: &mut Lead,
        at: &Placement,
    ) -> Option<Change> {
        let it = self.holding(bucket);
        if it.epoch <= it.spent_epoch {
            return Some(Change::Lead(self.me.node));
        }
        let is_serving = lead.phase != Phase::Levelling;
        lead.followers.iter_mut().for_each(|it| self.advance(bucket, it, is_serving));
        if !is_serving {
            let change = self.level(now, bucket, lead);
            if lead.phase == Phase::Levelling {
                return change;
            }
        }
        let hand_over = self.hand_over(now, bucket, lead, at);
        hand_over.or_else(|| self.choose_backups(lead, at))
    }

    /// Takes a follower as far towards being in sync as it can go now.
    fn advance(&mut self, bucket: Bucket, follower: &mut Follower, is_serving: bool) {
        let it = &self.holdings[usize::from(bucket)];
        if let Link::Apart(position) = follower.link {
            let mut missing = it.tail.after(position).peekable();
            // Before its first batch a bucket may hold a single node's keys, which learners lack.
            let is_equal = position == it.position
                && (position != Position::NONE || follower.rank == Rank::Backup);
            if is_equal || missing.peek().is_some() {
                let stream = self.streams.to(follower.peer);
                missing.for_each(|it| stream.push(bucket, Step::Write(it.clone()), Some(it.to())));
                if is_serving {
                    stream.push(bucket, Step::Level(it.position), None);
                }
                (follower.link, follower.confirmed) = (Link::Streaming, position);
            }
        }
        let is_following = follower.link == Link::Streaming && follower.confirmed != Position::NONE;
        follower.rank = match follower.rank {
            Rank::Learner if is_following && is_serving => Rank::Candidate(it.position.seq),
            Rank::Candidate(_) if !is_following => Rank::Learner,
            rank => rank,
        };
        self.copying.is_wanted |= !follower.counts() && matches!(follower.link, Link::Apart(_));
    }

    fn is_absent(&self, follower: &Follower, span: Duration) -> bool {
        follower.absent_since.is_some_and(|since| self.awake >= since + span)
    }

    /// Whether a follower has been waited for long enough.
    fn is_lost(&self, follower: &Follower) -> bool {
        let is_up = self.table.is_up(follower.peer.node);
        self.is_absent(follower, if is_up { self.timing.silence } else { Duration::ZERO })
    }

    /// A node that was struck from the table can be neither asked nor ejected. Its lease and its zone
    /// copies may outlast its place there, so whoever leads next waits as for a silent one's.
    pub(super) fn outwait_struck(&mut self, now: Time, bucket: Bucket, old: &Table) {
        let (it, table) = (&mut self.holdings[usize::from(bucket)], &self.table);
        let mut members =
            old.buckets.get(usize::from(bucket)).into_iter().flat_map(|it| it.in_sync());
        if it.role.lead().is_none_or(|lead| lead.phase == Phase::Levelling)
            && members.any(|node| table.node(node).is_none())
        {
            let copies_end = it.quiet_from.max(now) + at_least(self.timing.copy_term);
            it.inherited_until = it.inherited_until.max(copies_end);
        }
    }

    /// Starts serving once every backup is level, and until then says what stands in the way.
    fn level(&mut self, now: Time, bucket: Bucket, lead: &mut Lead) -> Option<Change> {
        let backups = || lead.followers.iter().filter(|it| it.rank == Rank::Backup);
        let Holding { position, vouched, quiet_from, epoch, .. } = *self.holding(bucket);
        let apart = backups().filter_map(|it| match it.link {
            Link::Apart(position) => Some((position, it.peer.node)),
            _ => None,
        });
        // What a vouched copy lacks was never acknowledged, and goes with the copy that has it.
        if let Some((_, furthest)) = apart.max().filter(|it| it.0 > position && !vouched) {
            return Some(Change::Lead(furthest));
        }
        if backups().any(|it| !it.is_open()) {
            let is_trusted = vouched || backups().any(Follower::is_open);
            if !is_trusted
                || now < quiet_from
                || !backups().all(|it| it.is_open() || self.is_lost(it))
            {
                return None;
            }
            let copies_end = quiet_from + at_least(self.timing.copy_term);
            let it = self.holding(bucket);
            it.inherited_until = it.inherited_until.max(copies_end);
        }
        let streaming = || backups().filter(|it| it.link == Link::Streaming);
        if streaming().count() < backups().count() {
            return Some(Change::Backups(streaming().map(|it| it.peer.node).collect()));
        }
        if backups().all(|it| it.confirmed == position) {
            for it in lead.followers.iter().filter(|it| it.link == Link::Streaming) {
                self.streams.to(it.peer).push(bucket, Step::Level(position), Some(position));
            }
            let it = self.holding(bucket);
            it.vouched = true;
            it.tail.release();
            lead.phase = Phase::Serving;
            self.actions.push_back(Action::Lead { bucket, epoch });
        }
        None
    }

    /// The pause keeps writes from being in flight when the successor takes over. Safety does not
    /// rest on it: to the successor, a hand-over is a failover in which everyone answers.
    fn hand_over(
        &mut self,
        now: Time,
        bucket: Bucket,
        lead: &mut Lead,
        at: &Placement,
    ) -> Option<Change> {
        let Holding { position, granted_until, inherited_until, .. } = *self.holding(bucket);
        let is_possible = at.successor.is_some_and(|node| at.backups.contains(&node))
            && lead.followers.iter().all(|it| !it.counts() || it.link == Link::Streaming);
        let from = lead.next_hand_over.max(granted_until).max(inherited_until);
        lead.phase = match lead.phase {
            _ if !is_possible => Phase::Serving,
            Phase::Serving if now >= from => Phase::Closing(now + CLOSING_TIME),
            Phase::Closing(until) if now >= until => Phase::Paused(now + LONGEST_PAUSE),
            Phase::Paused(until) if now >= until => {
                lead.next_hand_over = now + HAND_OVER_RETRY;
                Phase::Serving
            }
            phase => phase,
        };
        if let Phase::Closing(until) = lead.phase {
            self.next_tick = self.next_tick.min(until);
        }
        let is_drained = matches!(lead.phase, Phase::Paused(_)) && lead.confirmed() >= position.seq;
        at.successor.filter(|_| is_drained).map(Change::Lead)
    }

    /// Admits the learners that have caught up, and lets go of those that cannot or need not stay.
    fn choose_backups(&self, lead: &mut Lead, at: &Placement) -> Option<Change> {
        for it in &mut lead.followers {
            if matches!(it.rank, Rank::Candidate(from) if it.confirmed.seq >= from) {
                it.rank = Rank::Nominee;
            }
        }
        let listed =
            || lead.followers.iter().filter(|it| matches!(it.rank, Rank::Nominee | Rank::Backup));
        let is_fit = |it: &&Follower| !matches!(it.link, Link::Apart(_)) && !self.is_lost(it);
        let is_spare = listed().filter(is_fit).count() >= self.table.min_in_sync.into();
        let stays = |it: &&Follower| is_fit(it) && !(is_spare && at.leaving == Some(it.peer.node));
        // A nominee that has failed takes a proposal too, which voids the one that named it.
        let differs = listed().any(|it| it.rank == Rank::Nominee || !stays(&it));
        differs.then(|| Change::Backups(listed().filter(stays).map(|it| it.peer.node).collect()))
    }

    fn permit_for(&self, now: Time, it: &Holding, lead: &Lead) -> Permit {
        if matches!(lead.phase, Phase::Levelling | Phase::Paused(_))
            || lead.confirmed() < lead.barrier
            || (now < it.inherited_until && !planted!(IgnoresZoneCopies))
        {
            return Permit::default();
        }
        let counted = || lead.followers.iter().filter(|it| it.counts());
        // A learner that is about to make up the number is worth a short wait.
        let is_hopeful = |since: Time| {
            now < since + 2 * self.timing.silence
                && lead.followers.iter().any(|it| it.rank != Rank::Backup && !self.is_lost(it))
        };
        let lease = counted().map(|it| it.lease(&self.streams)).min();
        Permit {
            until: lease.filter(|_| !planted!(OutlivesLease)).unwrap_or(Time::MAX),
            writes: match lead.short_since {
                Some(since) if !is_hopeful(since) => Verdict::NoReplicas,
                None if counted().all(|it| it.link == Link::Streaming) => Verdict::Run,
                _ => Verdict::Wait,
            },
            closing: matches!(lead.phase, Phase::Closing(_)),
        }
    }
}
