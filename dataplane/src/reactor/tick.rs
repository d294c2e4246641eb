//! What a core does by the clock: settings, statistics, upkeep and stopping.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::Reactor;
use super::connection::Connection;
use crate::hot::Tuning;
use crate::memory::Occasion;
use crate::tracking::Room;

const TICK: Duration = Duration::from_millis(100);
/// The pause between two steps of upkeep while there is much of it.
const UPKEEP_PAUSE: Duration = Duration::from_micros(500);
/// The longest pause between two steps of upkeep while clients wait to hear of expiry.
const WATCHED_PAUSE: Duration = Duration::from_millis(10);
const REQUESTS_UNFOLLOWED: u64 = 64;
const LATENCY_WINDOW: Duration = Duration::from_secs(1);
/// How long a stop waits for clients to read their replies.
const STOP_GRACE: Duration = Duration::from_secs(5);

/// A core's own counts, which it stores for others to read once a turn.
#[derive(Default)]
pub struct Traffic {
    pub cross_core_requests: u64,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    pub busy: Duration,
}

impl Reactor {
    #[inline]
    pub(super) fn follow_settings(&mut self) {
        let version = self.node.settings.version();
        if self.settings_version != Some(version) {
            self.settings_version = Some(version);
            self.apply_settings();
        }
    }

    fn apply_settings(&mut self) {
        let old = std::mem::replace(&mut self.values, self.node.settings.current());
        self.crowd.limit = self.values.client_buffer_limit();
        self.follow_rate_settings(
            old.namespace_requests_per_sec != self.values.namespace_requests_per_sec
                || old.namespace_bytes_per_sec != self.values.namespace_bytes_per_sec,
        );
        if self.log.is_some() {
            self.tally.key_limit = super::cold::key_limit(self.values.maxmemory);
        }
        let slow = self.values.slowlog_log_slower_than.try_into();
        self.tally.slow = slow.map_or(Duration::MAX, Duration::from_micros);
        self.tally.tracking_room =
            Room::share(self.values.tracking_table_max_keys, self.node.cores.len());
        self.own_view().follow_observers();
        let policy = self.merge_policy();
        if let Some(partition) = &mut self.own[0] {
            partition.data.set_merge_policy(policy);
        }
        self.node.access.log().capacity = self.values.acllog_max_len;
        if self.core == 0 {
            self.node.hot.set_tuning(Tuning {
                period: Duration::from_millis(self.values.hot_period_ms),
                requests_per_sec: self.values.hot_requests_per_sec,
                bytes_per_sec: self.values.hot_bytes_per_sec,
            });
        }
        self.node.follow_memory_settings();
        self.follow_memory(Occasion::Exactly);
    }

    /// Reports the shard's memory, and evicts what it has to.
    pub(super) fn follow_memory(&mut self, occasion: Occasion) {
        self.memory_followed = self.tally.requests;
        if let Some(partition) = &mut self.own[0] {
            partition.settle_memory(&self.node, occasion);
            if self.node.memory.needs_tending(self.core) {
                self.next_upkeep = self.next_upkeep.min(self.now + UPKEEP_PAUSE);
            }
        }
    }

    /// The same after a batch, unless the last time was only a few small requests ago.
    #[inline]
    pub(super) fn follow_memory_if_due(&mut self) {
        if self.tally.requests.wrapping_sub(self.memory_followed) >= REQUESTS_UNFOLLOWED {
            self.follow_memory(Occasion::Between);
        }
    }

    pub(super) fn store_stats(&self) {
        let stats = &self.node.cores[self.core].stats;
        stats.requests.store(self.tally.requests, Relaxed);
        stats.keyspace_hits.store(self.tally.lookups[1], Relaxed);
        stats.keyspace_misses.store(self.tally.lookups[0], Relaxed);
        stats.hot_copy_hits.store(self.copies.hits, Relaxed);
        stats.hotzone_hits.store(self.tally.zone.as_ref().map_or(0, |it| it.mirror.hits), Relaxed);
        stats.cross_core_requests.store(self.traffic.cross_core_requests, Relaxed);
        stats.received_bytes.store(self.traffic.received_bytes, Relaxed);
        stats.sent_bytes.store(self.traffic.sent_bytes, Relaxed);
        stats.busy_micros.store(self.traffic.busy.as_micros() as u64, Relaxed);
    }

    pub(super) fn upkeep_if_due(&mut self) {
        if self.now < self.next_upkeep {
            return;
        }
        self.own_view().follow_observers();
        if let Some(partition) = &mut self.own[0] {
            if self.order.is_caught_up() {
                partition.data.advance(self.now_millis);
            }
            if std::mem::take(&mut self.owes_figures) {
                self.node.cores[self.core].report().take_figures(partition);
            }
            let more = partition.data.upkeep() | partition.tend_memory(&self.node);
            let watched = partition.data.reports_expiry();
            self.read_clock();
            self.next_upkeep = match (more, watched) {
                (true, _) => self.now + UPKEEP_PAUSE,
                (false, true) => self.now + WATCHED_PAUSE,
                (false, false) => self.next_tick,
            };
        }
    }

    /// Runs at the start of each turn.
    pub(super) fn keep_time(&mut self) {
        self.follow_settings();
        self.follow_users();
        self.next_count = self.tally.counter.tick(self.now);
        let exact = self.node.memory.is_any_full();
        self.follow_memory(if exact { Occasion::Exactly } else { Occasion::Between });
        if self.now >= self.next_tick {
            self.next_tick = self.now + TICK;
            self.tick();
        }
        self.upkeep_if_due();
        if self.stop_by.is_none() && self.node.is_stopping() {
            self.stop_by = Some(self.now + STOP_GRACE);
            self.stop_accepting();
            self.with_every_connection(Connection::ignore_input);
        }
    }

    fn tick(&mut self) {
        if self.core == 0 {
            self.node.clock.follow_wall_clock();
        }
        self.node.cores[self.core].report().beat(self.now);
        self.owes_figures = true;
        self.accept();
        self.end_lingering();
        self.thin_crowd();
        self.end_login_delays();
        self.end_slow_handshakes();
        self.tend_links();
        self.sweep_zone();
        self.retry_writes();
        self.follow_memory(Occasion::Exactly);
        self.order.forget_applied();
        let counter = &self.tally.counter;
        self.copies.sweep(self.now_millis, |db, key| counter.wants_copy(key.hash, db, key.bytes));
        if self.now >= self.latency_since + LATENCY_WINDOW {
            self.latency_since = self.now;
            self.node.cores[self.core].report().add_latencies(&self.latency);
            std::mem::swap(&mut self.latency, &mut self.node.cores[self.core].latency());
            self.latency.reset();
        }
        if self.stop_by.is_some_and(|deadline| self.now >= deadline) {
            self.with_every_connection(Connection::abort);
        }
    }

    /// Whether the core may leave. After a stop it stays until no core has a connection left,
    /// since their requests may need its shard.
    pub(super) fn is_finished(&mut self) -> bool {
        if self.stop_by.is_none() {
            return false;
        }
        if self.serving && self.connections.len() == self.links.open {
            self.serving = false;
            if self.node.serving.fetch_sub(1, SeqCst) == 1 {
                self.node.cores.iter().for_each(|core| core.wake());
            }
        }
        let written = self.log.as_ref().is_none_or(|log| log.is_idle());
        self.node.is_halted() || (self.node.serving.load(SeqCst) == 0 && written)
    }
}
