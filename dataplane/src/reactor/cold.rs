//! Has a connection's rows read from disk before its requests run, and keeps the cache in bounds.
//!
//! A request waits here without a ticket, so it holds up nothing but its own connection.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use heatsink_engine::{Allotment, Key, OwnedKey, Use, Wait};

use super::Reactor;
use super::connection::{Connection, MAX_BATCH};
use super::mail::{Chore, Mail};
use crate::commands::{Call, Need, PREFETCH, Resolved, Route};
use crate::node::Address;
use crate::protocol::Inbox;
use crate::shard_set::{ShardSet, shard_of};

/// Rows that were read longer ago than this may have been dropped again.
const FRESH: Duration = Duration::from_millis(5);
/// However small `maxmemory` is, one key may take this much.
const LEAST_KEY_LIMIT: usize = 8 << 20;

/// What a core keeps for the sake of rows on disk.
#[derive(Default)]
pub struct Cold {
    /// The shards that have some.
    pub partial: ShardSet,
    changes_seen: u64,
    /// The connections, on any core, that wait for this shard's readers.
    waiting: Vec<(Wait, Address)>,
    /// By shard, what the connection at hand needs from one that is not here.
    errands: Vec<Vec<Need<OwnedKey>>>,
    /// The limits that the shard has been given.
    allotted: Option<Allotment>,
    /// The shard is over its budget, and can drop more at once.
    pub is_trimming: bool,
}

/// A connection's side of it.
#[derive(Default)]
pub struct Ahead {
    /// How many shards are reading for it.
    pub awaited: usize,
    /// When it was first served after its rows had come.
    since: Option<Instant>,
}

/// The most that one key may take in the durable engine.
pub fn key_limit(maxmemory: u64) -> usize {
    if maxmemory == 0 { usize::MAX } else { LEAST_KEY_LIMIT.max((maxmemory / 2) as usize) }
}

impl Reactor {
    /// Whether the rows of the connection's next requests are in memory. If not, they are asked
    /// for, and it runs when they have come.
    #[inline]
    pub(super) fn has_rows(
        &mut self,
        connection: &mut Connection,
        inbox: &mut Inbox<Resolved>,
    ) -> bool {
        if self.cold.partial.is_empty() {
            inbox.ready = usize::MAX;
            return true;
        }
        self.read_ahead(connection, inbox)
    }

    #[inline(never)]
    fn read_ahead(&mut self, connection: &mut Connection, inbox: &mut Inbox<Resolved>) -> bool {
        let since = *connection.ahead.since.get_or_insert(self.now);
        if (inbox.next + 1..usize::MAX).contains(&inbox.ready) && self.now < since + FRESH {
            return true;
        }
        let (shards, here) = (self.node.cores.len(), Route::Shard(self.core as u16));
        let mut own = self.own[0].as_mut().map(|partition| &mut partition.data);
        let most = own.as_ref().map_or(PREFETCH, |shard| shard.keys_ahead());
        let end =
            inbox.batch.len().min(inbox.next + most.min(connection.batch_limit.max(MAX_BATCH / 4)));
        let Cold { partial, errands, .. } = &mut self.cold;
        errands.resize_with(shards, Vec::new);

        let (session, mut db) = (&connection.session, connection.session.db);
        for start in (inbox.next..end).step_by(PREFETCH) {
            let window = start..end.min(start + PREFETCH);
            if let Some(shard) = &own {
                let notes = inbox.batch.notes(window.clone()).filter(|it| it.route == here);
                shard.prefetch(notes.map(|it| (db, it.hash)));
            }
            for call in window.map(|at| Call::of(&inbox.batch, at)) {
                if session.login.check(&call, db).is_err() {
                    continue;
                }
                let mut ask = |need: Need<Key<'_>>| {
                    let owners = match (need, call.resolved.route) {
                        (Need::Count(_), _) => *partial,
                        (Need::Key(..), Route::Shard(shard)) => ShardSet::only(shard.into()),
                        (Need::Key(_, key, _), _) => ShardSet::only(shard_of(key.bytes, shards)),
                    };
                    for owner in owners.iter().filter(|&owner| partial.contains(owner)) {
                        match (own.as_mut().filter(|_| owner == self.core), need) {
                            (Some(shard), _) => need.tell(shard),
                            (None, Need::Count(db)) => errands[owner].push(Need::Count(db)),
                            (None, Need::Key(db, key, usage)) => {
                                errands[owner].push(Need::Key(db, OwnedKey::new(db, key), usage));
                            }
                        }
                    }
                };
                call.each_need(&mut db, &mut ask);
                if let Some(multi) = session.multi.as_ref().filter(|_| call.name() == "exec") {
                    let mut db = session.db;
                    let queued = (0..multi.queued.len().min(MAX_BATCH))
                        .map(|at| Call::of(&multi.queued, at));
                    queued.for_each(|call| call.each_need(&mut db, &mut ask));
                    session
                        .watched
                        .keys()
                        .for_each(|it| ask(Need::Key(it.db(), it.key(), Use::Look)));
                }
            }
        }

        let (address, mut awaited) = (connection.address, 0);
        if let Some(wait) = own.and_then(|shard| shard.read_wanted()) {
            self.cold.waiting.push((wait, address));
            awaited += 1;
        }
        for owner in self.cold.partial.iter() {
            let needs = std::mem::take(&mut self.cold.errands[owner]);
            if !needs.is_empty() {
                self.send(owner, Mail::Chore(Chore::Read { address, needs }));
                awaited += 1;
            }
        }
        inbox.ready = end;
        connection.ahead = Ahead { awaited, since: (awaited == 0).then_some(self.now) };
        awaited == 0
    }

    /// Reads for a connection of another core. The shard must be here.
    pub(super) fn read_for(&mut self, address: Address, needs: &[Need<OwnedKey>]) {
        let shard = &mut self.own[0].as_mut().expect("chores wait for the shard").data;
        for window in needs.chunks(PREFETCH) {
            shard.prefetch(window.iter().filter_map(|need| match need {
                Need::Key(db, key, _) => Some((*db, key.key().hash)),
                Need::Count(_) => None,
            }));
            for need in window {
                match need {
                    Need::Key(db, key, usage) => shard.want(*db, key.key(), *usage),
                    Need::Count(db) => shard.want_count(*db),
                }
            }
        }
        match shard.read_wanted() {
            Some(wait) => self.cold.waiting.push((wait, address)),
            None => self.rows_have_come(address),
        }
    }

    pub(super) fn rows_have_come(&mut self, address: Address) {
        match usize::from(address.core) {
            core if core != self.core => self.send(core, Mail::Rows(address)),
            _ => self.with_client(address, |_, connection| connection.ahead.awaited -= 1),
        }
    }

    /// Takes in what the readers have brought, and lets those go on who waited for it.
    #[inline]
    pub(super) fn receive_rows(&mut self) {
        let Some(partition) = self.own[0].as_mut().filter(|_| self.log.is_some()) else { return };
        if partition.data.receive_rows() {
            // No reply depends on the keys that have expired until a request meets one of them.
            self.finish_work();
        }
        let Some(partition) = self.own[0].as_ref().filter(|_| !self.cold.waiting.is_empty()) else {
            return;
        };
        let done = self.cold.waiting.extract_if(.., |(wait, _)| partition.data.has_read(wait));
        for (_, address) in done.collect::<Vec<_>>() {
            self.rows_have_come(address);
        }
    }

    /// Keeps the durable shard within its part of `maxmemory`, and learns which shards are partial.
    pub(super) fn trim_cache(&mut self) {
        if self.log.is_none() {
            return;
        }
        let (cores, maxmemory) = (self.node.cores.len(), self.values.maxmemory);
        self.cold.is_trimming = false;
        if let Some(partition) = &mut self.own[0] {
            // A quarter is for the trees' buffers and caches.
            let for_rows = if maxmemory == 0 { usize::MAX } else { (maxmemory / 4 * 3) as usize };
            let (rows, storage) = (for_rows / cores, maxmemory.div_ceil(4 * cores as u64));
            let allotment = Allotment { rows, storage, key: key_limit(maxmemory) };
            if self.cold.allotted.replace(allotment) != Some(allotment) {
                partition.data.allot(allotment);
            }
            // What the other shards do not use is this one's for the time being.
            let others = self.node.memory.used().saturating_sub(partition.account.reported_bytes());
            partition.data.set_row_budget(rows.max(for_rows.saturating_sub(others)));
            self.cold.is_trimming = partition.data.trim();

            let (is_partial, flag) =
                (partition.data.is_partial(), &self.node.cores[self.core].partial);
            if flag.load(Relaxed) != is_partial {
                flag.store(is_partial, SeqCst);
                self.node.partial_changes.fetch_add(1, SeqCst);
            }
        }
        let changes = self.node.partial_changes.load(SeqCst);
        if std::mem::replace(&mut self.cold.changes_seen, changes) != changes {
            let is_partial = |&core: &usize| self.node.cores[core].partial.load(SeqCst);
            self.cold.partial = (0..cores).filter(is_partial).collect();
        }
    }
}
