//! Sends a connection's batch to the owners of its keys, and puts their replies back in order.

use std::rc::Rc;

use heatsink_engine::{Millis, Tripwire};

use super::Reactor;
use super::connection::{Connection, MAX_BATCH, Unit};
use super::order::{Scattered, WriteFilter};
use super::part::{Group, Part, Results};
use super::pool::Reusable;
use crate::commands::{Call, Effect, Flag, MAX_SPLIT_ARGS, Ran, Resolved, Route, Run, View};
use crate::protocol::{Inbox, Reply};
use crate::shard_set::{ShardSet, shard_of};

/// A batch ends once its arguments pass this size.
const BATCH_BYTES: usize = 1 << 20;
/// A ticket is published before the end of the turn once its arguments pass this size.
const TICKET_BYTES: usize = 64 << 20;
/// Stands for the shard in a step that a copy has served.
const COPY: u16 = u16::MAX;

/// Where the reply to a request, or to a piece of one, will be.
#[derive(Clone, Copy)]
struct Step {
    shard: u16,
    index: u32,
}

/// A copy that was read, which must still be intact when the ticket is published.
struct CopyRead {
    wire: Tripwire,
    hash: u64,
    owner: usize,
}

/// A batch that waits for other cores: for their parts, or for a loan and then its receipts.
#[derive(Default)]
pub struct Flight {
    /// The replies that come before the batch's.
    pub unit: Option<Unit>,
    /// How many parts or receipts are still to come.
    pub awaited: usize,
    /// The answer to a parked request, if it has overtaken the batch.
    pub answer: Option<Reply>,
    /// Pushes that have to follow the batch's replies.
    pub invalidations: Option<Reply>,
    /// The batch's first request in the inbox.
    first: usize,
    steps: Vec<Step>,
    parts: Vec<Rc<Part>>,
    /// While steps are added: whether this request or a later one does more than read.
    writes_ahead: bool,
    copied: Results,
    copy_reads: Vec<CopyRead>,
    /// A copy went out of date, so the batch, which only reads, has to run again.
    void: bool,
}

impl Flight {
    /// The output that waits for it to land.
    pub fn waiting_bytes(&self) -> usize {
        let before = self.unit.as_ref().map(|unit| &unit.reply);
        before.into_iter().chain(&self.invalidations).map(Reply::size).sum()
    }
}

impl Reusable for Flight {
    fn reset(&mut self) {
        self.steps.clear();
        self.copied.clear();
        self.copy_reads.clear();
        self.void = false;
    }

    fn footprint(&self) -> usize {
        self.steps.capacity() * size_of::<Step>() + self.copied.footprint()
    }
}

/// The ticket that this turn's batches are added to.
#[derive(Default)]
pub struct Draft {
    /// By shard.
    parts: Vec<Option<Box<Part>>>,
    shards: ShardSet,
    /// The shards of the writes that span several.
    transaction: ShardSet,
    writes: Option<Box<WriteFilter>>,
    bytes: usize,
    /// The connections whose flights have read a copy.
    to_check: Vec<u32>,
    /// By shard, where its part is among those of the flight being gathered.
    places: Vec<usize>,
}

impl Draft {
    pub fn new(shards: usize) -> Self {
        let parts = std::iter::repeat_with(|| None).take(shards).collect();
        Self { parts, places: vec![0; shards], ..Self::default() }
    }
}

impl Reactor {
    /// Adds the connection's next requests to the draft. The first of them is known to fit.
    pub(super) fn scatter(
        &mut self,
        connection: &mut Connection,
        inbox: &mut Inbox<Resolved>,
        unit: Unit,
    ) {
        let (first, end, reads_from) = self.batch_extent(connection, inbox);
        if end < inbox.batch.len()
            && let Some(shards) = self.shards_for_pipeline(inbox, connection.batch_limit)
        {
            return self.borrow(connection, shards, unit);
        }
        let mut flight = self.flights.take();
        // Only a key's owner can remember who has read it.
        let use_copies = reads_from == first
            && !std::mem::take(&mut connection.shuns_copies)
            && !connection.session.tracks_reads();
        let shards = self.node.cores.len();
        for index in first..end {
            flight.writes_ahead = index < reads_from;
            let (call, id) = (Call::of(&inbox.batch, index), inbox.batch.id(index));
            let command = call.resolved.command;
            if let Route::Shard(shard) = call.resolved.route {
                let copyable = use_copies && call.only_reads_one_key();
                self.add_step(connection, &mut flight, &call, id, shard.into(), copyable);
                continue;
            }
            for at in command.keys.positions(call.args) {
                let (key, args) = (call.key_at(at), call.args.slice(at, command.keys.step()));
                let resolved = Resolved { hash: key.hash, key_at: 0, ..*call.resolved };
                let shard = shard_of(key.bytes, shards);
                if command.writes() {
                    self.draft.transaction.insert(shard);
                }
                let piece = Call { args, resolved: &resolved };
                self.add_step(connection, &mut flight, &piece, id, shard, use_copies);
            }
        }
        if !flight.copy_reads.is_empty() {
            self.draft.to_check.push(connection.address.slot);
        }
        connection.update_card(Some(&Call::of(&inbox.batch, end - 1)), self.now_millis);
        (flight.first, flight.unit, inbox.next) = (first, Some(unit), end);
        connection.flight = Some(flight);
    }

    /// The requests that can go in one batch, and from which of them on they only read.
    fn batch_extent(
        &self,
        connection: &Connection,
        inbox: &Inbox<Resolved>,
    ) -> (usize, usize, usize) {
        let (first, mut bytes, mut reads_from) = (inbox.next, 0, inbox.next);
        let limit = inbox.runnable().min(first + connection.batch_limit);
        let writes_are_free = self.writes_are_free(&connection.session);
        // A script may have to run again, and only its own shard can hold back what follows it.
        let (mut end, mut only_route, mut split_args) = (first, None, 0);
        while end < limit && bytes < BATCH_BYTES && split_args < MAX_SPLIT_ARGS {
            let Call { args, resolved } = Call::of(&inbox.batch, end);
            let command = resolved.command;
            if resolved.route == Route::Home
                || connection
                    .session
                    .login
                    .check(&Call { args, resolved }, connection.session.db)
                    .is_err()
                || (command.has(Flag::Peer) && connection.session.peer.is_none())
                || only_route.is_some_and(|route| route != resolved.route)
                || (end > first && command.writes() && !writes_are_free)
                || (end > first
                    && resolved.route == Route::Pieces
                    && command.writes()
                    && self.node.memory.refuses(connection.session.db, args.size()))
                || (end > first && self.node.zones.is_in_the_way_of(&Call { args, resolved }))
                || (end > first && !self.passes_door(&Call { args, resolved }))
                || (end > first && args.size() >= crate::commands::disk::LARGE_WRITE_BYTES)
            {
                break;
            }
            if command.has(Flag::Script) {
                only_route = Some(resolved.route);
            }
            let parks = command.has(Flag::Parks);
            if command.effect != Effect::Read || parks {
                reads_from = end + 1;
            }
            (end, bytes) = (end + 1, bytes + args.size());
            split_args += if resolved.route == Route::Pieces { args.len() } else { 0 };
            if parks && connection.session.protocol != crate::protocol::Protocol::Native {
                break;
            }
        }
        (first, end, reads_from)
    }

    #[inline]
    fn add_step(
        &mut self,
        connection: &mut Connection,
        flight: &mut Flight,
        call: &Call<'_>,
        id: u32,
        shard: usize,
        copyable: bool,
    ) {
        let (db, command) = (connection.session.db, call.resolved.command);
        if copyable && let Some(wire) = self.copy_of(db, call.key(), shard) {
            let hash = call.resolved.hash;
            if flight.copy_reads.last().is_none_or(|last| !last.wire.is(wire)) {
                flight.copy_reads.push(CopyRead { wire: wire.clone(), hash, owner: shard });
            }
            flight.steps.push(Step { shard: COPY, index: flight.copied.len() as u32 });
            let (caller, now) = (connection.caller(), self.now_millis);
            let (partitions, node, tally) = (&mut self.copies.rows, &self.node, &mut self.tally);
            flight.copied.run(&mut View { partitions, db, now, caller, node, tally }, call);
            return;
        }

        let draft = &mut self.draft;
        let part = draft.parts[shard].get_or_insert_with(|| {
            draft.shards.insert(shard);
            self.parts.take()
        });
        let index = part.batch.len();
        let writes_ahead = usize::from(flight.writes_ahead);
        match part.groups.last_mut() {
            Some(group) if group.caller.address == connection.address => {
                group.requests.end += 1;
                group.reads_from += writes_ahead;
            }
            _ => {
                part.groups.push(Group {
                    caller: connection.caller(),
                    db,
                    requests: index..index + 1,
                    reads_from: index + writes_ahead,
                });
                flight.awaited += 1;
            }
        }
        part.batch.push(call.args, id, *call.resolved);
        flight.steps.push(Step { shard: shard as u16, index: index as u32 });
        draft.bytes += call.args.size();
        self.traffic.cross_core_requests += u64::from(shard != self.core);
        if command.writes() {
            draft.writes.get_or_insert_default().add(call);
        }
        if command.has(Flag::Parks) {
            connection.session.known_to.insert(shard);
        }
    }

    pub(super) fn draft_is_full(&self) -> bool {
        self.draft.bytes >= TICKET_BYTES
    }

    /// Publishes the draft, if it holds anything.
    pub(super) fn publish_draft(&mut self) {
        let draft = &mut self.draft;
        let shards = std::mem::take(&mut draft.shards);
        if !shards.is_empty() {
            let parts = shards.iter().map(|shard| {
                let mut part = draft.parts[shard].take().expect("the shard has a part");
                (part.origin, part.shard) = (self.core, shard);
                part
            });
            let transaction = std::mem::take(&mut draft.transaction);
            let work = Scattered::new(shards, parts, transaction, draft.writes.take());
            draft.bytes = 0;
            self.publish(work.into(), shards);
        }
        // The batches take effect now, so now is when their copies must be up to date.
        let ran_out =
            std::mem::replace(&mut self.copies.found_until, Millis::MAX) <= self.now_millis;
        for slot in std::mem::take(&mut self.draft.to_check) {
            self.with_connection(slot, |this, connection| {
                let flight = connection.flight.as_mut().expect("it waits for this check");
                flight.void = ran_out
                    || flight.copy_reads.iter().any(|read| {
                        this.order.may_write(read.hash, read.owner) || read.wire.is_tripped()
                    });
                if flight.awaited == 0 {
                    this.land(connection);
                }
            });
        }
    }

    /// Takes in a part or a receipt that has come back.
    pub(super) fn take_back(&mut self, part: Box<Part>) {
        let part = Rc::<Part>::from(part);
        for group in &part.groups {
            self.with_connection(group.caller.address.slot, |this, connection| {
                let flight = connection.flight.as_mut().expect("it waits for this part");
                flight.parts.push(part.clone());
                flight.awaited -= 1;
                if flight.awaited == 0 {
                    this.land(connection);
                }
            });
        }
        self.recycle(part);
    }

    fn recycle(&mut self, part: Rc<Part>) {
        if let Some(part) = Rc::into_inner(part) {
            self.parts.give(Box::new(part));
        }
    }

    /// Ends a flight that has all it waited for.
    pub(super) fn land(&mut self, connection: &mut Connection) {
        let mut flight = connection.flight.take().expect("only a flight lands");
        let mut unit = flight.unit.take().expect("a flight has its unit");
        let mut inbox = connection.inbox.take().expect("the inbox stays during a flight");
        if flight.void {
            (inbox.next, connection.shuns_copies) = (flight.first, true);
        } else if !flight.steps.is_empty() {
            let size = unit.reply.size();
            inbox.next = self.gather(connection, &flight, &inbox, &mut unit.reply);
            let requests = inbox.next - flight.first;
            let mean_reply = (unit.reply.size() - size) / requests.max(1) + 1;
            connection.batch_limit = (connection.output_pause() / mean_reply).clamp(1, MAX_BATCH);
            unit.requests += requests;
            self.copies.hits += flight.copied.len() as u64;
        }
        for later in [flight.answer.take(), flight.invalidations.take()].iter().flatten() {
            unit.reply.append(later);
        }
        while let Some(part) = flight.parts.pop() {
            self.recycle(part);
        }
        self.flights.give(flight);
        self.emit(connection, unit);
        self.put_back(connection, inbox);
    }

    /// Returns the first request that has no reply yet. It runs again, and so do all after it.
    fn gather(
        &mut self,
        connection: &mut Connection,
        flight: &Flight,
        inbox: &Inbox<Resolved>,
        reply: &mut Reply,
    ) -> usize {
        let places = &mut self.draft.places;
        flight.parts.iter().enumerate().for_each(|(place, part)| places[part.shard] = place);
        let mut steps = flight.steps.iter();
        let mut copy_next = |reply: &mut Reply| {
            let &Step { shard, index } = steps.next().expect("each request has its steps");
            let results = match shard {
                COPY => &flight.copied,
                _ => &flight.parts[places[usize::from(shard)]].results,
            };
            results.copy(index as usize, reply)
        };
        for index in flight.first..inbox.next {
            let (call, mark) = (Call::of(&inbox.batch, index), reply.mark());
            let command = call.resolved.command;
            self.tally.begin_reply(connection.session.db, &call, inbox.batch.id(index), reply);
            if let (Route::Pieces, Run::EachKey(_, gather)) = (call.resolved.route, command.run) {
                let pieces = command.keys.positions(call.args).len();
                self.tally.usage.of(command).count();
                gather.before(pieces, reply);
                let sum = (0..pieces).map(|_| copy_next(reply).number).sum();
                gather.after(sum, reply);
                continue;
            }
            let ending = copy_next(reply);
            if ending.put_off {
                reply.truncate(mark);
                return index;
            } else if let ran @ (Ran::Parked | Ran::Deferred) = ending.ran {
                reply.truncate(mark);
                if ran == Ran::Deferred {
                    connection.needs_all_shards = true;
                    return index;
                }
                connection.parked += 1;
                connection.update_card(None, self.now_millis);
            }
        }
        inbox.next
    }
}
