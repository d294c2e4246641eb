//! What a handler is given: its call, and the shards that hold its keys.

use std::sync::Arc;
use std::time::{Duration, Instant};

use heatsink_engine::collection::{Changes, Collection};
use heatsink_engine::{Db, Expiry, Key, Millis, Row, Shard, Value};

use super::route::{Resolved, Route};
use super::{CommandError, Effect, Flag, Keys, Outcome, Piece, Run};
use crate::hot::Counter;
use crate::node::{Node, Usage};
use crate::partition::{Caller, Partition};
use crate::protocol::{Args, Batch, Reply};
use crate::pubsub::Publication;
use crate::session::Session;
use crate::shard_set::shard_of;
use crate::tracking::Room;

/// One request, as its handler sees it.
pub struct Call<'a> {
    /// The command's name, then its arguments. Their number fits the command's arity.
    pub args: Args<'a>,
    pub resolved: &'a Resolved,
}

impl<'a> Call<'a> {
    /// The request at `index` of a batch.
    #[inline]
    pub fn of(batch: &'a Batch<Resolved>, index: usize) -> Self {
        Self { args: batch.args(index), resolved: batch.note(index) }
    }

    /// The command's first key, hashed already.
    #[inline]
    pub fn key(&self) -> Key<'a> {
        Key { bytes: self.args.at(self.resolved.key_at as usize), hash: self.resolved.hash }
    }

    /// The key in argument `index`.
    #[inline]
    pub fn key_at(&self, index: usize) -> Key<'a> {
        if index == self.resolved.key_at as usize {
            self.key()
        } else {
            Key::new(self.args.at(index))
        }
    }

    /// The name that errors give the command.
    pub fn name(&self) -> &'static str {
        self.resolved.command.name
    }
}

/// What a core gathers from the commands that it runs.
pub struct Tally {
    pub counter: Counter,
    /// In a cluster, unless a command is using it.
    pub zone: Option<Box<crate::cluster::zone::Local>>,
    /// Requests run here. Each key of a command that was split over shards counts as one.
    pub requests: u64,
    /// Set by each write that goes through [`Context::run`].
    pub wrote: bool,
    /// The client whose backup starts when the loan ends.
    pub backup: Option<u64>,
    /// Messages that go out once the command's reply may.
    pub publications: Vec<Publication>,
    pub usage: Arc<Usage>,
    /// Whether the command that runs only reads, so that its lookups count.
    reading: bool,
    /// Lookups that found nothing, and lookups that found a key.
    pub lookups: [u64; 2],
    /// Whether anyone wants to know more of each command than its caller does.
    pub observed: bool,
    /// The running time from which a command enters the slow log.
    pub slow: Duration,
    /// Whether the running command has taken its shards out of the reactor, and can give it turns.
    pub may_attend: bool,
    /// The most that one key may take.
    pub key_limit: usize,
    /// The count of requests, and the time, when the last timed command of this batch ended.
    pub last_timed: Option<(u64, Instant)>,
    pub tracking_room: Room,
    /// What other nodes have sent in this turn.
    pub frame_pieces: Vec<super::replication::FramePiece>,
}

impl Tally {
    pub fn new(counter: Counter, usage: Arc<Usage>) -> Self {
        Self {
            counter,
            zone: None,
            requests: 0,
            wrote: false,
            backup: None,
            publications: Vec::new(),
            usage,
            reading: false,
            lookups: [0; 2],
            observed: false,
            slow: Duration::MAX,
            may_attend: false,
            key_limit: usize::MAX,
            last_timed: None,
            tracking_room: Room::default(),
            frame_pieces: Vec::new(),
        }
    }

    /// Begins the reply to a request, which for a native client says whether its key is hot.
    #[inline]
    pub fn begin_reply(&self, db: Db, call: &Call<'_>, id: u32, reply: &mut Reply) {
        reply.begin(id, || {
            call.resolved.key_at != 0 && self.counter.is_hot(call.key().hash, db, call.key().bytes)
        });
    }
}

/// The shards that a command may touch, and nothing else touches while it runs.
pub struct View<'a> {
    /// Either one for each shard of the node, or just the one that holds every key of the call.
    pub partitions: &'a mut [Option<Box<Partition>>],
    pub db: Db,
    /// The time for the whole command.
    pub now: Millis,
    pub caller: Caller,
    pub node: &'a Node,
    pub tally: &'a mut Tally,
}

/// What a [`Run::Session`] handler is given.
pub struct Context<'a> {
    pub view: View<'a>,
    pub session: &'a mut Session,
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ran {
    Replied,
    /// Nothing was written. An [`Answer`](crate::partition::Answer) follows.
    Parked,
    /// Nothing was written or changed. It has to run again, with all shards.
    Deferred,
}

#[inline(always)]
fn holder<'a>(partitions: &'a mut [Option<Box<Partition>>], key: Key<'_>) -> &'a mut Partition {
    let shard = shard_of(key.bytes, partitions.len());
    partitions[shard].as_deref_mut().expect("a command uses only keys that it declares")
}

impl View<'_> {
    /// The partition that holds `key`, which the command must have declared.
    #[inline]
    pub fn partition(&mut self, key: Key<'_>) -> &mut Partition {
        holder(self.partitions, key)
    }

    /// The shard that holds `key`, which the command must have declared.
    #[inline]
    pub fn shard(&mut self, key: Key<'_>) -> &mut Shard {
        &mut self.partition(key).data
    }

    /// Every shard in order, for a command that declares [`Keys::AllShards`].
    pub fn shards(&mut self) -> impl ExactSizeIterator<Item = &mut Shard> {
        let held = self.partitions.iter_mut();
        held.map(|it| &mut it.as_deref_mut().expect("the command declares all shards").data)
    }

    /// [`Shard::get`] in the selected database.
    #[inline(always)]
    pub fn get(&mut self, key: Key<'_>) -> Option<&Row> {
        let row = holder(self.partitions, key).data.get(self.db, key);
        self.tally.lookups[usize::from(row.is_some())] += u64::from(self.tally.reading);
        row
    }

    /// [`Shard::put`] in the selected database.
    #[inline]
    pub fn put(&mut self, key: Key<'_>, value: Value<'_>, expiry: Expiry) {
        let db = self.db;
        self.shard(key).put(db, key, value, expiry);
    }

    /// [`Shard::delete`] in the selected database.
    pub fn delete(&mut self, key: Key<'_>) -> bool {
        let db = self.db;
        self.shard(key).delete(db, key)
    }

    /// [`Shard::collection`] in the selected database.
    #[inline]
    pub fn collection<C: Collection>(&mut self, key: Key<'_>) -> Outcome<Option<&C>> {
        Ok(self.get(key).map(Row::collection).transpose()?)
    }

    /// [`Shard::edit`] in the selected database.
    #[inline]
    pub fn edit<C: Collection, T>(
        &mut self,
        key: Key<'_>,
        edit: impl FnOnce(&mut C, &mut Changes<'_>) -> T,
    ) -> Outcome<Option<T>> {
        let db = self.db;
        Ok(self.shard(key).edit(db, key, edit)?)
    }

    /// [`Shard::edit_or_create`] in the selected database.
    #[inline]
    pub fn edit_or_create<C: Collection + Default, T>(
        &mut self,
        key: Key<'_>,
        edit: impl FnOnce(&mut C, &mut Changes<'_>) -> T,
    ) -> Outcome<T> {
        let db = self.db;
        Ok(self.shard(key).edit_or_create(db, key, edit)?)
    }

    /// [`Shard::remove`] in the selected database.
    pub fn remove(&mut self, key: Key<'_>) -> Option<Row> {
        let db = self.db;
        self.shard(key).remove(db, key)
    }

    /// Brings the view and its shards to one time, the latest that any of them has seen.
    #[inline]
    pub fn advance(&mut self) {
        let held = self.partitions.iter().flatten();
        self.now = held.fold(self.now, |now, partition| now.max(partition.data.now()));
        self.partitions.iter_mut().flatten().for_each(|partition| partition.data.advance(self.now));
        self.follow_observers();
    }

    /// Whether a write, in a view of one shard, may touch a key that other cores hold copies of.
    /// Such a write has to take a ticket, which tells those cores before it takes effect.
    #[inline]
    pub fn writes_a_copied_key(&self, call: &Call<'_>) -> bool {
        let shard = self.partitions[0].as_ref().map(|it| &it.data).filter(|it| it.has_copies());
        shard.is_some_and(|shard| match call.resolved.route {
            Route::Shard(_) => {
                let mut positions = call.resolved.command.keys.positions(call.args);
                positions.any(|at| shard.is_copied(call.key_at(at)))
            }
            Route::Pieces | Route::Home => true,
        })
    }

    /// Begins the reply to a request that the client sent.
    #[inline]
    pub fn begin_reply(&self, call: &Call<'_>, id: u32, reply: &mut Reply) {
        self.tally.begin_reply(self.db, call, id, reply);
    }

    /// Runs a command that needs no session, and writes its reply or its error.
    #[inline(always)]
    pub fn run(&mut self, call: &Call<'_>, reply: &mut Reply) -> Ran {
        if self.count_call(call) {
            return self.run_observed(call, reply);
        }
        let ran = self.execute(call, reply);
        self.wake_waiters();
        ran
    }

    #[inline(always)]
    pub(super) fn execute(&mut self, call: &Call<'_>, reply: &mut Reply) -> Ran {
        let command = call.resolved.command;
        self.tally.reading = command.effect == Effect::Read;
        let (mark, size) = (reply.mark(), reply.size());
        let outcome = match command.run {
            Run::Data(handler) => {
                let outcome = handler(self, call, reply);
                self.count(call, reply.size() - size);
                outcome
            }
            Run::EachKey(..) => self.run_pieces(call, reply),
            Run::Session(_) | Run::Subcommands(_) => {
                unreachable!("{} needs a session", command.name)
            }
        };
        self.tally.requests += 1;
        outcome.map_or_else(|error| self.fail(call, error, mark, reply), |()| Ran::Replied)
    }

    /// Runs a read of one key in a view of another node's copies. It is that node which counts it
    /// towards the key's heat.
    #[inline]
    pub fn read_copy(&mut self, call: &Call<'_>, reply: &mut Reply) {
        self.tally.reading = true;
        let mark = reply.mark();
        match call.resolved.command.run {
            Run::Data(handler) => {
                _ = handler(self, call, reply).map_err(|error| self.fail(call, error, mark, reply));
            }
            Run::EachKey(piece, gather) => {
                gather.before(1, reply);
                let number = piece(self, call.key(), call.args.slice(1, 1), reply);
                gather.after(number, reply);
            }
            Run::Session(_) | Run::Subcommands(_) => unreachable!("{} reads no key", call.name()),
        }
    }

    #[inline(always)]
    fn count(&mut self, call: &Call<'_>, reply_bytes: usize) {
        let command = call.resolved.command;
        let (write, bytes) = (command.writes(), call.args.size() + reply_bytes);
        if let Keys::At(_) = command.keys {
            let key = call.key();
            return self.tally.counter.record(key.hash, self.db, key.bytes, write, bytes);
        }
        self.count_each_key(call, write, bytes);
    }

    fn count_each_key(&mut self, call: &Call<'_>, write: bool, bytes: usize) {
        if call.resolved.command.has(Flag::Script) {
            // Its commands have been counted.
            return;
        }
        let positions = call.resolved.command.keys.positions(call.args);
        let share = bytes / positions.len().max(1);
        for key in positions.map(|at| call.key_at(at)) {
            self.tally.counter.record(key.hash, self.db, key.bytes, write, share);
        }
    }

    fn run_pieces(&mut self, call: &Call<'_>, reply: &mut Reply) -> Outcome {
        let command = call.resolved.command;
        let (Run::EachKey(piece, gather), step) = (command.run, command.keys.step()) else {
            unreachable!("{} has no pieces", command.name);
        };
        if !call.resolved.has_whole_pieces(call.args) {
            return Err(CommandError::Arity(command.name));
        }
        let mut positions = command.keys.positions(call.args);
        gather.before(positions.len(), reply);
        let (db, limit, mut sum) = (self.db, reply.bytes.len() + super::MAX_REPLY_BYTES, 0);
        let mut window = [(0, call.key()); super::PREFETCH];
        while positions.len() > 0 {
            let window = &mut window[..positions.len().min(super::PREFETCH)];
            window.iter_mut().zip(&mut positions).for_each(|(it, at)| *it = (at, call.key_at(at)));
            if let [Some(only)] = self.partitions {
                only.data.prefetch(window.iter().map(|(_, key)| (db, key.hash)));
            }
            for &mut (at, key) in window {
                sum +=
                    self.run_piece(piece, command.writes(), key, call.args.slice(at, step), reply);
            }
            if reply.bytes.len() > limit {
                return Err(CommandError::other("the reply is past the limit of 1 GB"));
            }
        }
        gather.after(sum, reply);
        Ok(())
    }

    /// Runs one key's share of a [`Run::EachKey`] command.
    #[inline]
    pub fn run_piece(
        &mut self,
        piece: Piece,
        write: bool,
        key: Key<'_>,
        args: Args<'_>,
        reply: &mut Reply,
    ) -> i64 {
        let size = reply.size();
        self.tally.reading = !write;
        let number = match self.tally.observed {
            false => piece(self, key, args, reply),
            true => self.run_observed_piece(piece, write, key, args, reply),
        };
        let bytes = args.size() + reply.size() - size;
        self.tally.counter.record(key.hash, self.db, key.bytes, write, bytes);
        number
    }
}
