//! Flushes merged writes to the log, and holds back all that shows them until they are committed.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use heatsink_engine::MergePolicy;
use heatsink_engine::storage::{Log, Room, Seq};

use super::Reactor;
use super::connection::{Connection, Phase, Unit};
use super::mail::Mail;
use crate::protocol::Reply;
use crate::pubsub::Publication;
use crate::shard_set::ShardSet;
use crate::tracking::Cause;

const SHORT_TURN: Duration = Duration::from_micros(25);

/// Something other than a connection's own replies that waits for this core's log.
pub enum Release {
    Mail(usize, Mail),
    Publications(Vec<Publication>),
}

impl Reactor {
    pub(super) fn merge_policy(&self) -> MergePolicy {
        let window = Duration::from_micros(self.values.merge_window_us);
        MergePolicy { window, max_writes: self.values.merge_max_writes }
    }

    #[inline]
    pub(super) fn unit_of(&self, reply: Reply) -> Unit {
        Unit { reply, gate: 0, publications: Vec::new(), started: self.turn_started, requests: 0 }
    }

    /// An empty unit for the connection's next replies.
    #[inline]
    pub(super) fn unit_for(&mut self, connection: &Connection) -> Unit {
        let mut reply = self.replies.take();
        reply.protocol = connection.session.protocol;
        self.unit_of(reply)
    }

    /// Ends a stretch of work on the core's shard, and returns the gate for what it has shown.
    #[inline]
    pub(super) fn finish_work(&mut self) -> Seq {
        self.follow_memory_if_due();
        self.notice_lent_writes();
        if self.own[0].as_ref().is_some_and(|partition| partition.data.has_changes()) {
            self.own_view().announce_changes(Cause::Changed);
        }
        let Some(partition) = &mut self.own[0] else { return 0 };
        partition.settle_writes();
        self.loans.want_for(partition);
        let gate = partition.data.take_gate();
        if !partition.answers.is_empty() || !self.tally.publications.is_empty() {
            self.hold_answers(gate);
        }
        gate
    }

    pub(super) fn hold_answers(&mut self, gate: Seq) {
        let partition = self.own[0].as_mut().expect("the shard is here");
        let mut answers = std::mem::take(&mut partition.answers);
        if !partition.publications.is_empty() {
            let publications = std::mem::take(&mut partition.publications);
            self.hold(gate, Release::Publications(publications));
        }
        while let Some(core) = answers.first().map(|answer| answer.to.core) {
            let theirs = answers.extract_if(.., |answer| answer.to.core == core).collect();
            self.hold(gate, Release::Mail(core.into(), Mail::Answers(theirs)));
        }
        if !self.tally.publications.is_empty() {
            let publications = std::mem::take(&mut self.tally.publications);
            self.hold(gate, Release::Publications(publications));
        }
    }

    pub(super) fn hold(&mut self, gate: Seq, release: Release) {
        match release {
            _ if gate > self.committed => self.held.push((gate, release)),
            Release::Mail(core, mail) => self.send(core, mail),
            Release::Publications(mut messages) => self.order.publications.append(&mut messages),
        }
    }

    /// Queues a connection's replies behind its earlier ones.
    #[inline]
    pub(super) fn emit(&mut self, connection: &mut Connection, unit: Unit) {
        if unit.gate <= self.committed && connection.held.is_empty() {
            return self.release(connection, unit);
        }
        connection.held_bytes += Self::weight(&unit);
        connection.held.push_back(unit);
        if !std::mem::replace(&mut connection.in_holding, true) {
            self.holding.push(connection.address);
        }
    }

    /// What a held unit counts towards its connection's output.
    #[inline]
    fn weight(unit: &Unit) -> usize {
        unit.reply.size() + size_of::<Unit>()
    }

    #[inline]
    fn release(&mut self, connection: &mut Connection, mut unit: Unit) {
        self.book_replies(connection, unit.requests, unit.reply.size());
        if connection.phase != Phase::Dead {
            connection.outbox.push(&mut unit.reply, &mut self.buffers);
        }
        self.replies.give(unit.reply);
        if !unit.publications.is_empty() {
            self.order.publications.append(&mut unit.publications);
        }
        if unit.requests > 0 {
            if connection.session.multi.is_none() {
                connection.burden.excuse();
            }
            if connection.session.tracking.is_some() {
                self.fence(connection);
            }
            let micros = self.now.saturating_duration_since(unit.started).as_micros();
            self.latency.saturating_record_n(micros as u64, unit.requests as u64);
        }
    }

    /// Moves the watermark, and releases what it has passed.
    pub(super) fn commit(&mut self) {
        let mut voters = ShardSet::default();
        let logged = self.log.as_mut().map(|log| log.commit(|shard| voters.insert(shard.into())));
        if let Some(failure) = self.log.as_ref().and_then(Log::failure) {
            return self.node.fail(failure);
        }
        self.wake_all(voters);
        let committed = match logged {
            _ if self.node.cluster.is_some() => {
                let replicated = self.replicated(logged);
                self.within_zone_ceiling(replicated)
            }
            logged => logged.unwrap_or(0),
        };
        if std::mem::replace(&mut self.committed, committed) == committed {
            return;
        }
        for (gate, release) in std::mem::take(&mut self.held) {
            self.hold(gate, release);
        }
        for address in std::mem::take(&mut self.holding) {
            self.with_client(address, |this, connection| {
                while let Some(unit) = connection.held.pop_front_if(|unit| unit.gate <= committed) {
                    connection.held_bytes -= Self::weight(&unit);
                    this.release(connection, unit);
                }
                connection.in_holding = !connection.held.is_empty();
                if connection.in_holding {
                    this.holding.push(address);
                }
            });
        }
    }

    /// When the waiting writes should be flushed. While the log has no room they go on merging.
    #[inline]
    pub(super) fn flush_deadline(&self) -> Option<Instant> {
        let deadline = self.own[0].as_ref()?.data.flush_deadline(self.now);
        deadline.filter(|_| self.log.as_ref().is_none_or(Log::has_room))
    }

    #[inline]
    pub(super) fn flush_if_due(&mut self) {
        if self.flush_deadline().is_some_and(|deadline| deadline <= self.now) {
            self.flush();
        }
    }

    /// Between two connections. A short turn is finished first, or the writes of its other
    /// connections would miss the flush by microseconds and wait a whole window.
    #[inline]
    pub(super) fn flush_if_overdue(&mut self) {
        if self.now > self.turn_started + SHORT_TURN || self.own_shard_is_at_merge_cap() {
            self.flush_if_due();
        }
    }

    /// Flushes a write that has nothing to merge with, unless the log is busy anyway.
    pub(super) fn flush_if_lone(&mut self) {
        if self.log.as_ref().is_none_or(|log| log.is_idle() && log.has_room())
            && self.own[0].as_ref().is_some_and(|partition| partition.data.has_lone_write())
        {
            self.flush();
        }
    }

    pub(super) fn flush(&mut self) {
        // What waits may be half of a script's writes.
        if self.node.is_halted() {
            return;
        }
        let Some(partition) = &mut self.own[0] else { return };
        let records = partition.data.flush(self.now).expect("only a journal has writes that wait");
        while let Some(write) = self.log.as_mut().and_then(|log| log.next_write(records)) {
            self.pacer.logged(write.bytes().len());
            self.ring.write(write);
        }
        self.urgent = true;
        if self.node.cluster.is_some() {
            self.ship_flushed();
        }
    }

    /// Whether the shard's writes come faster than its log and its tree take them.
    pub(super) fn storage_is_behind(&mut self) -> bool {
        let (Some(space), Some(partition)) = (self.node.space.get(), &self.own[0]) else {
            return false;
        };
        let tree = &self.node.cores[self.core].tree;
        let pause_after = |bytes| tree.get().map_or(Duration::ZERO, |it| it.pause_after(bytes));
        let is_ahead = self.pacer.is_paused(self.now, pause_after) || partition.data.lacks_memory();
        // On a full disk checkpoints may be waiting for the very deletes that would be held.
        (is_ahead && self.room < Room::Scarce)
            || partition.data.backlog_bytes() > space.backlog_limit()
    }

    /// Tells the other cores whether this shard takes writes, and learns which of theirs do.
    pub(super) fn follow_congestion(&mut self) {
        if self.log.is_none() && self.node.cluster.is_none() {
            return;
        }
        let cores = self.node.cores.len();
        if self.own[0].is_some() {
            let congested = self.storage_is_behind() || self.followers_are_behind();
            let flag = &self.node.cores[self.core].congested;
            if flag.load(SeqCst) != congested {
                flag.store(congested, SeqCst);
                if congested {
                    self.node.congested.fetch_add(1, SeqCst);
                } else {
                    self.node.congested.fetch_sub(1, SeqCst);
                    self.node.cores.iter().for_each(|core| core.wake());
                }
            }
        }
        let congested = match self.node.congested.load(SeqCst) {
            0 => ShardSet::default(),
            _ => (0..cores).filter(|&core| self.node.cores[core].congested.load(SeqCst)).collect(),
        };
        if std::mem::replace(&mut self.congested, congested) != congested {
            self.unthrottle();
        }
    }

    pub(super) fn unthrottle(&mut self) {
        for address in std::mem::take(&mut self.throttled) {
            self.with_client(address, |_, connection| connection.throttled = false);
        }
    }
}
