//! What happens around a command for the sake of onlookers: timing, tracking and error counts.

use std::time::{Duration, Instant};

use heatsink_engine::{Change, Key};

use super::{Call, Class, CommandError, Effect, Piece, Ran, Run, View, table};
use crate::memory::SMALL_WRITE_BYTES;
use crate::protocol::{Args, Mark, Reply};
use crate::tracking::{Cause, Readers};

/// A command with more bytes of arguments than this is never taken for cheap.
const CHEAP_BYTES: usize = SMALL_WRITE_BYTES;
/// Below this threshold even a cheap command could belong in the slow log.
const TIME_ALL_BELOW: Duration = Duration::from_millis(1);

impl<'a> Call<'a> {
    /// The arguments, with user names and passwords hidden.
    pub fn without_secrets(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (name, args) = (self.name(), self.args);
        let follows = move |at: usize, distance: usize, word: &[u8]| {
            at > distance && args.at(at - distance).eq_ignore_ascii_case(word)
        };
        (0..args.len()).map(move |at| {
            let secret = match name {
                "auth" => at > 0,
                "hello" => follows(at, 1, b"auth") || follows(at, 2, b"auth"),
                "config|set" => {
                    // A name may be out of place, or be one of Redis's, such as `masterauth`.
                    let hints = |it: &[u8]| matches!(it, b"pass" | b"auth" | b"etcd");
                    at > 2 && args[at - 1].to_ascii_lowercase().windows(4).any(hints)
                }
                "acl|setuser" => at > 1,
                "acl|dryrun" => at > 3,
                _ => false,
            };
            if secret { b"(redacted)" } else { args.at(at) }
        })
    }
}

impl View<'_> {
    /// Makes the shards report the changes that anyone now wants to hear of.
    #[inline]
    pub fn follow_observers(&mut self) {
        let (events, tracked) = (self.node.settings.notifications(), self.node.trackers.any());
        let invalidating = Change::Written as u8 | Change::Evicted as u8 | Change::BY_TIME;
        let mut wanted = if tracked { invalidating } else { 0 };
        if events != 0 {
            wanted |= Class::changes_for(events);
        }
        self.tally.observed = tracked || events != 0 || self.tally.slow < TIME_ALL_BELOW;
        for partition in self.partitions.iter_mut().flatten() {
            partition.data.report(wanted);
            self.tally.observed |= partition.data.has_giants();
            if !tracked && partition.readers.len() > 0 {
                partition.readers = Readers::default();
            }
        }
    }

    /// Counts a call, and returns whether it needs more than to be run.
    #[inline(always)]
    pub(super) fn count_call(&mut self, call: &Call<'_>) -> bool {
        self.tally.usage.of(call.resolved.command).count()
            | self.tally.observed
            | (call.args.size() > CHEAP_BYTES)
    }

    /// [`View::run`] with a clock, and with an eye on what the command reads and changes.
    #[inline(never)]
    pub(super) fn run_observed(&mut self, call: &Call<'_>, reply: &mut Reply) -> Ran {
        let command = call.resolved.command;
        if self.would_outgrow_memory(call) {
            return self.fail(call, CommandError::OutOfMemory, reply.mark(), reply);
        }
        if let Err(error) = self.check_key_size(call) {
            return self.fail(call, error, reply.mark(), reply);
        }
        if let Some(error) = self.would_outgrow_disk(call) {
            return self.fail(call, CommandError::Disk(error), reply.mark(), reply);
        }
        self.announce_changes(Cause::Changed);
        // In a batch of timed commands, each one's end serves as the next one's start.
        let previous = self.tally.last_timed.take_if(|it| it.0 == self.tally.requests);
        let started = previous.map_or_else(Instant::now, |(_, ended)| ended);
        let ran = self.execute(call, reply);
        let ended = Instant::now();
        self.took(call, ended - started);
        let is_outermost = self.caller.may_park && !self.tally.observed;
        self.tally.last_timed = is_outermost.then_some((self.tally.requests, ended));
        if self.tally.observed && matches!(command.run, Run::Data(_)) {
            self.announce_own_changes();
            if command.effect == Effect::Read {
                command.keys.positions(call.args).for_each(|at| self.was_read(call.key_at(at)));
            }
        }
        if command.effect == Effect::Grow {
            self.settle_memory();
        }
        self.wake_waiters();
        self.announce_changes(Cause::Changed);
        ran
    }

    /// Plain requests skip admission, so a large one is measured here, with what precedes it.
    fn would_outgrow_disk(&self, call: &Call<'_>) -> Option<&'static str> {
        let bytes = call.args.size();
        if bytes < super::disk::LARGE_WRITE_BYTES || !self.caller.may_park {
            return None;
        }
        let backlog = self.partitions.iter().flatten().map(|it| it.data.backlog_bytes()).sum();
        super::disk::oversize(self.node, call.resolved.command.effect, bytes, backlog)
    }

    #[cold]
    pub(super) fn run_observed_piece(
        &mut self,
        piece: Piece,
        write: bool,
        key: Key<'_>,
        args: Args<'_>,
        reply: &mut Reply,
    ) -> i64 {
        self.announce_changes(Cause::Changed);
        let number = piece(self, key, args, reply);
        self.announce_own_changes();
        if !write {
            self.was_read(key);
        }
        number
    }

    pub(super) fn took(&mut self, call: &Call<'_>, time: Duration) {
        self.tally.usage.of(call.resolved.command).took(time);
        // EXEC's commands are logged one by one.
        if time >= self.tally.slow && call.name() != "exec" {
            let card = self.node.clients.find(self.caller.address.client);
            let keep = self.node.settings.current().slowlog_max_len;
            self.node.slowlog().add(call, time, card.as_deref(), keep);
        }
    }

    fn was_read(&mut self, key: Key<'_>) {
        let (db, room, client) = (self.db, self.tally.tracking_room, self.caller.address.client);
        self.notify_if_absent(key);
        if self.caller.tracked {
            self.partition(key).readers.add(db, key, client);
            // Two for each read bring a table down to a lowered bound without a pause.
            for _ in 0..2 {
                if let Some((old, readers)) = self.partition(key).readers.evict(room) {
                    let out = &mut self.tally.publications;
                    self.node.invalidate(old.key().bytes, &readers, Cause::Evicted, out);
                }
            }
        }
    }

    /// Announces what the caller's command has done so far.
    pub(super) fn announce_own_changes(&mut self) {
        self.announce_changes(Cause::WrittenBy(self.caller.address.client));
    }

    /// Turns what the shards have reported into invalidations and keyspace events.
    pub fn announce_changes(&mut self, writer: Cause) {
        for index in 0..self.partitions.len() {
            let Some(partition) = &mut self.partitions[index] else { continue };
            for (owned, change) in partition.data.take_changes() {
                let (db, key) = (owned.db(), owned.key());
                if change != Change::Created {
                    let readers = self.partition(key).readers.take(&owned);
                    let cause = if change == Change::Written { writer } else { Cause::Changed };
                    self.node.invalidate(key.bytes, &readers, cause, &mut self.tally.publications);
                }
                Class::events_of(change).iter().for_each(|it| self.announce(db, it.0, it.1, key));
            }
        }
    }

    /// Says that whole databases have changed, in a view of all shards.
    pub fn invalidate_all(&mut self) {
        self.partitions.iter_mut().flatten().for_each(|it| it.readers = Readers::default());
        self.node.invalidate_all(&mut self.tally.publications);
    }

    /// Replaces what a handler wrote since `mark` with its error.
    #[cold]
    pub(super) fn fail(
        &self,
        call: &Call<'_>,
        error: CommandError,
        mark: Mark,
        reply: &mut Reply,
    ) -> Ran {
        reply.truncate(mark);
        match error {
            CommandError::Parked => return Ran::Parked,
            CommandError::NeedsAllShards => return Ran::Deferred,
            _ => {}
        }
        let message = error.to_string();
        self.tally.usage.count_error(Some(call.name()), true, &message);
        reply.error(message);
        Ran::Replied
    }

    /// Counts a request that was not let in.
    pub(super) fn count_refusal(&self, call: &Call<'_>, error: &CommandError) {
        let name = table::find(call.args).map(|command| command.name);
        self.tally.usage.count_error(name, false, &error.to_string());
    }
}
