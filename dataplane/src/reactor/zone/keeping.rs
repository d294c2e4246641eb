//! The zone's side: fetching copies, and answering the reads that have waited for them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use heatsink_engine::{Key, OwnedKey};
use heatsink_wire::{ReplyReader, bucket, core_of};

use crate::cluster::boot_time;
use crate::cluster::zone::{Ask, Declined, KeeperAction, Parked, wire};
use crate::commands::{Call, CommandError};
use crate::partition::Answer;
use crate::reactor::link::{Lane, Link, LinkEvent};
use crate::reactor::{Mail, Reactor};
use crate::shard_set::shard_of;

/// One copy answers waiting reads with at most this much. The rest go to the owner.
const MAX_ANSWER_BYTES: usize = 32 << 20;

impl Reactor {
    /// Does what this core's keeper has to, and returns when that is next.
    pub(super) fn act_as_keeper(&mut self, now: Duration) -> Option<Duration> {
        let (node, mut answers) = (self.node.clone(), Vec::new());
        let mut keeper = node.zones.keeper(self.core);
        keeper.tick(now);
        while let Some(action) = keeper.next_action() {
            match action {
                KeeperAction::Fetch { key, number, ask } => {
                    if self.fetch(&key, number, &ask).is_none() {
                        keeper.refused(number, now);
                    }
                }
                KeeperAction::Decline(parked, why) => answers.push(self.decline(&parked, why)),
            }
        }
        self.send_answers(answers);
        keeper.deadline()
    }

    fn fetch(&mut self, key: &OwnedKey, number: u64, ask: &Ask) -> Option<()> {
        let cluster = self.node.cluster.as_ref().expect("it has a zone");
        let (me, table, bucket) = (cluster.me, cluster.table(), bucket(key.key().bytes));
        let owner = table.primary(bucket)?;
        let core = core_of(bucket, owner.cores.into()) as u16;
        let link = Link { lane: Lane::Fetch, node: owner.id, core };
        wire::write_ask(key, me, ask, self.link_request(link, number).ok()?);
        Some(())
    }

    fn decline(&self, parked: &Parked, why: Declined) -> Answer {
        self.node.zones.counts.declined.fetch_add(1, Relaxed);
        Answer::new(parked.caller, |reply| reply.error(CommandError::from(why)))
    }

    fn send_answers(&mut self, mut answers: Vec<Answer>) {
        while let Some(core) = answers.first().map(|answer| answer.to.core) {
            let theirs = answers.extract_if(.., |answer| answer.to.core == core).collect();
            self.send(core.into(), Mail::Answers(theirs));
        }
    }

    pub(in crate::reactor) fn fetch_answered(&mut self, event: LinkEvent<'_, '_>) {
        match event {
            LinkEvent::Reply(number, reply) => self.take_copy(number, reply),
            LinkEvent::Lost(numbers) => {
                let mut keeper = self.node.zones.keeper(self.core);
                numbers.iter().for_each(|&number| keeper.refused(number, boot_time()));
            }
        }
        // The end of the turn may have passed.
        self.send(self.core, Mail::Zone(super::Notice::Stirred));
    }

    fn take_copy(&mut self, number: u64, reply: &mut ReplyReader<'_>) {
        let (node, now) = (self.node.clone(), boot_time());
        let fetch = node.zones.keeper(self.core).fetch_of(number).map(|it| (it.0.clone(), it.1));
        let Some((key, asked_at)) = fetch else { return };
        let asked_at = self.now_millis.saturating_sub((now - asked_at).as_millis() as u64);
        let Some(wire::Granted { grant, lives, value }) = wire::read_grant(reply, &key, asked_at)
        else {
            return node.zones.keeper(self.core).refused(number, now);
        };
        let counts = &node.zones.counts;
        if value.is_some() { &counts.fetches } else { &counts.renewals }.fetch_add(1, Relaxed);
        let mut keeper = node.zones.keeper(self.core);
        let Some((held, readers)) = keeper.answered(number, grant, value, lives, now) else {
            return;
        };
        if !readers.is_empty() {
            self.local().mirror.reflect(&key, held);
            drop(keeper);
            self.answer_readers(readers, now);
        }
    }

    fn answer_readers(&mut self, readers: Vec<Parked>, now: Duration) {
        let mut local = self.tally.zone.take().expect("it has a zone");
        let (mut answers, mut bytes) = (Vec::new(), 0);
        for parked in readers {
            let answer = match bytes {
                MAX_ANSWER_BYTES.. => self.decline(&parked, Declined::Read),
                _ => Answer::new(parked.caller, |reply| {
                    let mut view = self.own_view();
                    (view.db, view.caller) = (parked.db, parked.caller);
                    local.mirror.serve(&mut view, &Call::of(&parked.request, 0), false, now, reply);
                }),
            };
            bytes += answer.reply.bytes.len();
            answers.push(answer);
        }
        self.tally.zone = Some(local);
        self.send_answers(answers);
    }

    /// Runs at each tick: drops the mirror's spent clones, and keeps marked keys warm.
    pub(in crate::reactor) fn sweep_zone(&mut self) {
        let (Some(cluster), Some(local)) = (&self.node.cluster, &mut self.tally.zone) else {
            return;
        };
        let (now, cores) = (boot_time(), self.node.cores.len());
        local.mirror.sweep(now);
        let marked = self.tally.counter.marked_keys();
        let mut marked = marked.filter(|(_, key)| shard_of(key, cores) == self.core).peekable();
        if marked.peek().is_some() && cluster.table().node(cluster.me).is_some_and(|it| it.zone) {
            let mut keeper = self.node.zones.keeper(self.core);
            marked.for_each(|(db, key)| keeper.warm(&OwnedKey::new(db, Key::new(key)), now));
            self.zone.keeper_due = Some(now);
        }
    }
}
