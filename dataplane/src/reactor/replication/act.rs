//! Carries out what the machine decides.

use heatsink_engine::storage::Seq;
use heatsink_engine::{Buckets, Key};

use crate::cluster::replica::{Action, Bucket, Permit, Position, Time};
use crate::commands::replication::not_served;
use crate::pubsub::Publication;
use crate::reactor::Reactor;
use crate::reactor::commit::Release;
use crate::reactor::mail::Mail;

/// What is done once for all actions of a round.
#[derive(Default)]
struct Round {
    resigned: Option<Buckets>,
    damaged: Vec<Bucket>,
    doubted: Option<Seq>,
    has_opened: bool,
}

impl Reactor {
    /// Returns whether every change could be applied.
    pub(super) fn act(&mut self, now: Time) -> bool {
        let mut round = Round::default();
        while let Some(action) = self.replica().poll(now) {
            self.carry_out(action, now, &mut round);
        }
        // No client has seen what was applied.
        self.replica_and_shard().1.take_gate();
        if let Some(record) = round.doubted {
            self.doubt(record);
        }
        if let Some(buckets) = round.resigned {
            self.part_with_buckets(&buckets);
        }
        if round.has_opened {
            self.announce_opening();
        }
        round.damaged.is_empty()
    }

    fn carry_out(&mut self, action: Action, now: Time, round: &mut Round) {
        let (replica, shard) = self.replica_and_shard();
        match action {
            Action::Send(peer, frame) => self.send_frame(peer, &frame),
            Action::Disconnect(peer) => self.disconnect(peer),
            Action::Propose(proposal) => self.cluster().propose(proposal),
            Action::Apply { bucket, .. } | Action::Lead { bucket, .. }
                if round.damaged.contains(&bucket) => {}
            Action::Apply { bucket, effects, position } => {
                if shard.apply(bucket, &effects, position == Position::NONE).is_ok() {
                    shard.set_progress(bucket, [position.epoch, position.seq]);
                } else {
                    tracing::warn!("dropped bucket {bucket}: its primary's changes do not fit it");
                    replica.damaged(bucket);
                    round.damaged.push(bucket);
                }
            }
            Action::Clear(bucket) => shard.drop_bucket(bucket),
            Action::Lead { bucket, epoch } => shard.lead(bucket, epoch),
            Action::Resign(bucket) => {
                shard.resign(bucket);
                let none = || Buckets::none(heatsink_wire::bucket);
                round.resigned.get_or_insert_with(none).set(bucket, true);
            }
            Action::Doubt(record) => {
                round.doubted = Some(round.doubted.map_or(record, |it| it.min(record)));
            }
            Action::Permit(bucket, permit) => {
                shard.set_active(bucket, permit != Permit::default());
                let verdicts = |it: Permit| [false, true].map(|writes| it.admits(writes, now));
                round.has_opened |= verdicts(self.node.doors.permit(bucket)) != verdicts(permit);
                self.node.doors.set_permit(bucket, permit);
            }
        }
    }

    /// Closes every connection with a reply that depends on `record` or a later one. That is all
    /// that can truthfully be said of a write that may or may not last.
    #[cold]
    fn doubt(&mut self, record: Seq) {
        let mut clients = Vec::new();
        for (_, release) in self.held.iter_mut().filter(|(gate, _)| *gate >= record) {
            match release {
                Release::Mail(_, Mail::Part(part)) => {
                    clients.extend(part.groups.iter().map(|group| group.caller.address));
                }
                Release::Mail(_, Mail::Answers(answers)) => {
                    clients.extend(answers.iter().map(|answer| answer.to));
                }
                Release::Mail(_, Mail::Copies(copies)) => copies.clear(),
                Release::Mail(..) => {}
                Release::Publications(messages) => {
                    messages.iter_mut().for_each(Publication::cancel)
                }
            }
        }
        // This mail gets there before that which is held.
        clients.into_iter().for_each(|it| self.send(it.core.into(), Mail::Kill(it)));
        // A script that gives this turn keeps its connection's earlier replies out of reach.
        let is_in_loan = self.loans.is_running();
        self.with_every_connection(|connection| {
            let mut is_affected = is_in_loan && connection.flight.is_some();
            let ahead = connection.flight.as_mut().and_then(|flight| flight.unit.as_mut());
            for unit in connection.held.iter_mut().chain(ahead).filter(|it| it.gate >= record) {
                unit.publications.iter_mut().for_each(Publication::cancel);
                is_affected = true;
            }
            if is_affected {
                connection.abort();
            }
        });
    }

    /// Tells all who wait for keys of these buckets, or rely on them, to turn elsewhere.
    #[cold]
    fn part_with_buckets(&mut self, buckets: &Buckets) {
        let (table, me) = (self.cluster().table(), self.cluster().me);
        let error = |key: Key<'_>| buckets.has(key.bytes).then(|| not_served(&table, me, key));
        let partition = self.own[0].as_mut().expect("the shard is here");
        partition.dismiss_where(error);
        for key in partition.leases.keys() {
            error(key.key()).inspect(|error| partition.fail(&key, error));
        }
        partition.data.disown(buckets);
        if self.node.trackers.any() {
            self.own_view().invalidate_all();
        }
        self.finish_work();
    }
}
