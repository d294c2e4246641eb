//! Commands that wait for a key: BLPOP, BZPOPMIN, XREAD BLOCK and their kin.
//!
//! # Writing one
//!
//! Give the command [`Flag::Parks`](crate::commands::Flag::Parks), parse its arguments, and end
//! the handler with [`View::block`]:
//!
//! ```text
//! let wait = Wait::new(Kind::List, 1..last, timeout::seconds(call.args.at(last), view.now)?);
//! view.block(call, wait, reply, |view, reply| {
//!     // Reply and return Ok(true), or return Ok(false) if there is nothing to give.
//! })
//! ```
//!
//! A wake-up runs the whole handler again, so that is all. Writers need do nothing: every write
//! of an awaited key wakes its waiters, through the shard's write hook. An error from a retry is
//! the waiter's reply. A wait that runs out, or that may not begin, gets a nil array.
//!
//! # How waiters are served
//!
//! A waiter is listed in the shard of each key that it awaits. After every command, EXEC or script
//! the waiters of the keys it wrote are retried, oldest first, for as long as the key has a value.
//!
//! A retry needs all the shards of the waiter's command, and a ticket if it writes a key that has
//! copies. Where the view lacks either, the key *stalls*: its shard asks for a loan, and goes on
//! with that waiter when the loan begins. Meanwhile younger waiters, and blocking commands that
//! arrive, stay behind it.

mod table;
pub mod timeout;
mod wake;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use heatsink_engine::collection::Kind;
use heatsink_engine::{Claimant, Key, OwnedKey};

use crate::commands::{Call, CommandError, Outcome, View};
use crate::partition::{Answer, Partition};
use crate::protocol::{Batch, Reply};
use crate::shard_set::shard_of;
use table::Waiter;
pub use table::Waiters;

/// What a command waits for.
pub struct Wait {
    /// A write wakes it only if that leaves a value of this kind.
    pub kind: Kind,
    /// The arguments that are the awaited keys. There is at least one.
    pub keys: Range<usize>,
    /// `None` is for ever.
    pub timeout: Option<Duration>,
    /// It is also woken when a key is removed or gets another kind, so that it can fail.
    pub minds_removal: bool,
    /// Arguments, by rising index, that retries see in place of the client's: `$` as an id, say.
    pub pinned: Vec<(usize, Vec<u8>)>,
}

impl Wait {
    pub fn new(kind: Kind, keys: Range<usize>, timeout: Option<Duration>) -> Self {
        Self { kind, keys, timeout, minds_removal: false, pinned: Vec::new() }
    }
}

impl View<'_> {
    /// Runs `attempt`, which says whether it has replied, and makes the caller wait if it has not.
    pub fn block(
        &mut self,
        call: &Call<'_>,
        wait: Wait,
        reply: &mut Reply,
        attempt: impl FnOnce(&mut Self, &mut Reply) -> Outcome<bool>,
    ) -> Outcome {
        let is_retry = self.partition(call.key_at(wait.keys.start)).waiters.retrying;
        let is_behind = !is_retry && self.caller.may_park && self.awaits_stalled_key(call, &wait);
        let mark = reply.mark();
        if !is_behind && attempt(self, reply)? {
            return Ok(());
        }
        reply.truncate(mark);
        if !self.caller.may_park {
            reply.nil_array();
            return Ok(());
        }
        if !is_retry {
            self.park(call, &wait, !is_behind)?;
        }
        Err(CommandError::Parked)
    }

    fn awaits_stalled_key(&mut self, call: &Call<'_>, wait: &Wait) -> bool {
        let db = self.db;
        wait.keys.clone().map(|at| call.key_at(at)).any(|key| {
            let stalled = &self.partition(key).waiters.stalled;
            !stalled.is_empty() && stalled.contains_key(&OwnedKey::new(db, key))
        })
    }

    fn park(&mut self, call: &Call<'_>, wait: &Wait, tried: bool) -> Outcome {
        let mut pinned = wait.pinned.iter().peekable();
        let args = call.args.from(0).enumerate().map(|(index, argument)| {
            pinned.next_if(|(at, _)| *at == index).map_or(argument, |(_, bytes)| bytes)
        });
        let mut request = Batch::default();
        request.push_parts(args, *call.resolved);

        let cores = self.node.cores.len();
        let mut keys: Vec<_> = (wait.keys.clone().map(|at| call.key_at(at)))
            .map(|key| (shard_of(key.bytes, cores), OwnedKey::new(self.db, key)))
            .collect();
        keys.sort_by(|a, b| (a.0, a.1.key().bytes).cmp(&(b.0, b.1.key().bytes)));
        keys.dedup();
        let used = call.resolved.command.keys.positions(call.args);
        let waiter = Arc::new(Waiter {
            number: self.node.waiters_parked.fetch_add(1, Ordering::Relaxed),
            caller: self.caller,
            db: self.db,
            shards: used.map(|at| shard_of(call.args.at(at), cores)).collect(),
            request,
            keys,
            kind: wait.kind,
            minds_removal: wait.minds_removal,
            deadline: wait.timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            tried: tried.into(),
            ended: false.into(),
        });
        if !waiter.places().all(|(_, key)| self.partition(key).waiters.has_room_for(&waiter)) {
            return Err(CommandError::other(
                "too many blocked requests: a core takes 256 MB of them",
            ));
        }
        for (shard, key) in waiter.places() {
            let Partition { waiters, data, .. } = self.partition(key);
            waiters.insert(shard, &waiter);
            for key in waiter.keys_in(shard) {
                data.claim(Claimant::Waiter, key.db(), key.key());
            }
        }
        Ok(())
    }
}

impl Partition {
    /// Takes a waiter off this shard's lists.
    fn unlist(&mut self, number: u64) -> Option<Arc<Waiter>> {
        let data = &mut self.data;
        self.waiters.remove(number, |key| data.unclaim(Claimant::Waiter, key.db(), key.key()))
    }

    /// Unlists a waiter, and returns whether that ended its wait: another shard may have been first.
    fn dismiss(&mut self, number: u64, write: impl FnOnce(&mut Reply)) -> bool {
        let waiter = self.unlist(number).filter(|waiter| waiter.end());
        waiter.map(|waiter| self.answers.push(Answer::new(waiter.caller, write))).is_some()
    }

    /// Ends the waits that have run out.
    pub fn time_out_waiters(&mut self, now: Instant) {
        while let Some(number) = self.waiters.overdue(now) {
            self.dismiss(number, Reply::nil_array);
        }
    }

    /// Ends the waits for whose first key `error` gives one.
    pub fn dismiss_where(&mut self, error: impl Fn(Key<'_>) -> Option<CommandError>) {
        let ended =
            self.waiters.all().filter_map(|it| Some((it.number, error(it.keys[0].1.key())?)));
        for (number, error) in ended.collect::<Vec<_>>() {
            self.dismiss(number, |reply| reply.error(error));
        }
    }

    /// Ends a client's waits, with `error` or as if they had run out. Returns whether it had any.
    pub fn unblock(&mut self, client: u64, error: Option<&CommandError>) -> bool {
        let mut any = false;
        while let Some(number) = self.waiters.of_client(client) {
            any |= self.dismiss(number, |reply| match error {
                Some(error) => reply.error(error),
                None => reply.nil_array(),
            });
        }
        any
    }
}
