//! What one core sends to one other, outside the ticket order.

use heatsink_engine::storage::Seq;
use heatsink_engine::{Claimant, OwnedKey};

use super::Reactor;
use super::accept::Arrival;
use super::commit::Release;
use super::connection::Connection;
use super::part::Part;
use crate::commands::{Need, View};
use crate::hot::{Fetched, Wanted};
use crate::node::Address;
use crate::partition::{Answer, Caller, Partition};
use crate::pubsub::{HOT_CHANNEL, Kind};
use crate::session::Replies;
use crate::shard_set::ShardSet;

pub enum Mail {
    /// A connection to take over.
    Adopt(Arrival),
    Kill(Address),
    /// A part of this core's ticket, run and committed.
    Part(Box<Part>),
    /// A shard for this core's loan, and how far its log is committed.
    Lend {
        shard: usize,
        partition: Box<Partition>,
        committed: Seq,
    },
    /// This core's shard, back from a loan. The receipt is returned once `gate` is committed.
    Return {
        partition: Box<Partition>,
        gate: Seq,
        receipt: Option<Box<Part>>,
    },
    Answers(Vec<Answer>),
    Copies(Vec<Fetched>),
    /// Another shard has read the rows that this connection asked for.
    Rows(Address),
    Chore(Chore),
    /// A message for the channel that announces hot keys.
    HotEvent(String),
    Zone(super::zone::Notice),
}

/// Mail that needs the core's shard, and so waits while that is lent.
pub enum Chore {
    /// Another core wants copies of these keys.
    Fetch { core: usize, keys: Vec<Wanted> },
    /// A connection's next requests need these in memory.
    Read { address: Address, needs: Vec<Need<OwnedKey>> },
    /// This client has gone.
    Forget(u64),
    /// No zone has asked for this key for a while.
    Unlend(OwnedKey),
    /// A backup wants rows from memory, or no more of them.
    Backup(crate::backup::Errand),
}

impl Reactor {
    pub(super) fn send(&mut self, core: usize, mail: Mail) {
        self.node.cores[core].mailbox.push(mail);
        self.wake(core);
    }

    /// Makes sure that `core` sees the work that was just left for it.
    pub(super) fn wake(&mut self, core: usize) {
        let other = &self.node.cores[core];
        if core != self.core && other.doorbell.must_ring() {
            self.ring.wake(other.ring.get().expect("a core that sleeps has a ring"));
            self.urgent = true;
        }
    }

    pub(super) fn wake_all(&mut self, cores: ShardSet) {
        cores.iter().for_each(|core| self.wake(core));
    }

    pub(super) fn read_mail(&mut self) {
        for _ in 0..self.node.cores[self.core].mailbox.len() {
            let Some(mail) = self.node.cores[self.core].mailbox.pop() else { break };
            self.open(mail);
        }
    }

    fn open(&mut self, mail: Mail) {
        match mail {
            Mail::Adopt(arrival) => self.adopt(arrival),
            Mail::Kill(address) => self.with_client(address, |_, connection| connection.abort()),
            Mail::Part(part) => self.take_back(part),
            Mail::Lend { shard, partition, committed } => {
                self.borrowed(shard, partition, committed)
            }
            Mail::Return { partition, gate, receipt } => self.returned(partition, gate, receipt),
            Mail::Answers(answers) => {
                for answer in answers {
                    let (to, reply) = (answer.to, self.screen(answer));
                    self.with_client(to, |this, connection| this.answer(connection, reply));
                }
            }
            Mail::Copies(copies) => {
                copies.into_iter().for_each(|copy| self.copies.install(copy, self.now_millis));
            }
            Mail::Rows(address) => self.rows_have_come(address),
            Mail::Zone(notice) => self.heed(notice),
            Mail::Chore(chore) => self.chores.push(chore),
            Mail::HotEvent(text) => {
                let out = &mut self.order.publications;
                self.node.channels.publish(Kind::Channel, HOT_CHANNEL, text.as_bytes(), out);
                self.node.relay(Kind::Channel, HOT_CHANNEL, text.as_bytes(), out);
            }
        }
    }

    fn answer(&mut self, connection: &mut Connection, reply: crate::protocol::Reply) {
        connection.parked -= 1;
        connection.update_card(None, self.now_millis);
        match connection.session.replies {
            _ if reply.is_native() => {}
            Replies::Off => return,
            Replies::Skip => return connection.session.replies = Replies::On,
            Replies::On | Replies::SkipNext => {}
        }
        match &mut connection.flight {
            Some(flight) if !reply.is_native() => flight.answer = Some(reply),
            _ => self.emit(connection, self.unit_of(reply)),
        }
    }

    /// A view of the core's shard, for work that no client has asked for.
    pub(super) fn own_view(&mut self) -> View<'_> {
        let (partitions, node, tally) = (&mut self.own, &self.node, &mut self.tally);
        View { partitions, db: 0, now: self.now_millis, caller: Caller::NOBODY, node, tally }
    }

    /// Does the chores, and ends the leases and waits whose time has come.
    pub(super) fn do_chores(&mut self) {
        let Some(partition) = &mut self.own[0] else { return };
        let deadlines = [partition.leases.deadline(), partition.waiters.deadline()];
        let overdue = deadlines.into_iter().flatten().any(|deadline| deadline <= self.now);
        let changed = partition.has_woken_waiters() || partition.data.has_changes();
        if self.chores.is_empty() && !overdue && !changed {
            return;
        }
        if self.order.is_caught_up() {
            partition.data.advance(self.now_millis);
        }
        partition.settle_deadlines(self.now);
        partition.time_out_waiters(self.now);
        let (mut copies, mut reads) = (Vec::new(), Vec::new());
        for chore in self.chores.drain(..) {
            match chore {
                Chore::Forget(client) => {
                    partition.forget(client, self.now);
                    partition.unblock(client, None);
                }
                Chore::Backup(errand) => errand.run(&mut partition.data),
                Chore::Read { address, needs } => reads.push((address, needs)),
                Chore::Unlend(key) => {
                    if self.tally.zone.as_ref().is_some_and(|it| !it.lender.knows(&key)) {
                        partition.data.unclaim(Claimant::Zone, key.db(), key.key());
                    }
                }
                Chore::Fetch { core, keys } => {
                    let fetched =
                        keys.into_iter().map(|key| Fetched::from(&mut partition.data, key));
                    copies.push(Release::Mail(core, Mail::Copies(fetched.collect())));
                }
            }
        }
        reads.into_iter().for_each(|(address, needs)| self.read_for(address, &needs));
        // Expiry is the one change that no command has woken the waiters for.
        let mut view = self.own_view();
        view.follow_observers();
        view.wake_waiters();
        let gate = self.finish_work();
        copies.into_iter().for_each(|release| self.hold(gate, release));
    }

    /// Asks the owners for the copies that this turn's reads have missed.
    pub(super) fn fetch_copies(&mut self) {
        while let Some(&(owner, _)) = self.copies.wanted.last() {
            let keys =
                self.copies.wanted.extract_if(.., |it| it.0 == owner).map(|it| it.1).collect();
            self.send(owner, Mail::Chore(Chore::Fetch { core: self.core, keys }));
        }
    }
}
