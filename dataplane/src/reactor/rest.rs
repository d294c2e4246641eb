//! What a core does between turns: it goes straight on, polls for a moment, or sleeps.

use std::time::{Duration, Instant};

use heatsink_engine::storage::Log;

use super::Reactor;

impl Reactor {
    /// Submits the turn's work, and returns when there is more.
    pub(super) fn rest(&mut self) {
        let busy = !self.ready.is_empty()
            || !self.order.publications.is_empty()
            || self.loans.is_wanted()
            || self.cold.is_trimming
            || self.has_news();
        let poll = self.poll_span();
        if busy || !poll.is_zero() {
            self.ring.submit();
        }
        let (idle_since, deadline) = (Instant::now(), self.next_deadline());
        self.traffic.busy += idle_since - self.turn_started;
        if busy {
            return;
        }
        let mut now = idle_since;
        while now < deadline.min(idle_since + poll) {
            if self.ring.has_completions() || self.has_news() {
                return self.last_lull = now - idle_since;
            }
            std::hint::spin_loop();
            now = Instant::now();
        }
        let doorbell = &self.node.cores[self.core].doorbell;
        doorbell.announce_sleep();
        let timeout =
            if self.has_news() { Duration::ZERO } else { deadline.saturating_duration_since(now) };
        self.ring.wait(timeout);
        doorbell.announce_waking();
        self.last_lull = idle_since.elapsed();
    }

    /// Waking a core costs the sender several microseconds, so while work keeps coming after
    /// short lulls it is cheaper to wait awake. Not during a log write, though: the kernel needs a
    /// thread of its own to finish that, and may want this CPU for it. So do the readers of cold
    /// rows.
    fn poll_span(&self) -> Duration {
        let limit = Duration::from_micros(self.values.busy_poll_us);
        let is_reading = self.own.iter().flatten().any(|partition| partition.data.is_reading());
        let worthwhile =
            self.last_lull < limit && self.log.as_ref().is_none_or(Log::is_idle) && !is_reading;
        // Polling would also take the time in which a checkpoint or a merge delays nobody.
        let is_wanted = || self.node.cores[self.core].tree.get().is_some_and(|it| it.is_working());
        if self.may_poll && worthwhile && !is_wanted() { limit } else { Duration::ZERO }
    }

    /// Whether another core has left work for this one.
    fn has_news(&self) -> bool {
        !self.node.cores[self.core].mailbox.is_empty()
            || self.order.cursor.has_next()
            || self.log.as_ref().is_some_and(Log::can_commit)
    }

    fn next_deadline(&self) -> Instant {
        let shard = self.own[0].as_ref();
        let deadlines = [
            self.flush_deadline(),
            self.rates.deadline(),
            self.replication_deadline(),
            self.zone.deadline,
            shard.and(self.pacer.deadline()),
            shard.and_then(|partition| partition.leases.deadline()),
            shard.and_then(|partition| partition.waiters.deadline()),
            shard.map(|_| self.next_upkeep),
        ];
        deadlines.into_iter().flatten().fold(self.next_tick.min(self.next_count), Instant::min)
    }
}
