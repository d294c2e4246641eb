//! Runs a connection's requests for as long as this core has the shards that they need.

use std::time::{Duration, Instant};

use heatsink_engine::storage::Room;
use heatsink_engine::{Key, Tripwire};

use super::Reactor;
use super::connection::{Connection, MAX_BATCH, Unit};
use super::replication::Hindrance;
use crate::access::MAX_GUEST_REQUEST_BYTES;
use crate::commands::{
    Admission, Call, Context, Effect, PREFETCH, Ran, Recent, Resolved, Route, View,
};
use crate::node::Node;
use crate::partition::{Caller, Partition};
use crate::protocol::{Args, Inbox, ProtocolError, Reply};
use crate::session::Session;
use crate::shard_set::{ShardSet, shard_of};

/// How long one connection's batch may keep the others and the log waiting.
const TIME_SLICE: Duration = Duration::from_micros(500);

/// The shards that the core may use.
pub enum Holding<'a> {
    /// Its own, if that is here and has applied every ticket.
    Own,
    /// Those of a loan, each at its number.
    Loan(ShardSet, &'a mut [Option<Box<Partition>>]),
}

/// Why no more of a connection's requests ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It has had its turn.
    Done,
    /// The next can run on the owners of its keys.
    Scatter,
    /// The next has to run here, with these shards.
    Borrow(ShardSet),
}

/// One closure for every caller, so that the decoder is compiled once, with it inlined.
fn resolver<'a>(recent: &'a Recent, node: &Node) -> impl Fn(Args<'_>) -> Resolved + Copy + use<'a> {
    let (shards, in_cluster) = (node.cores.len(), node.cluster.is_some());
    #[inline(always)]
    move |args| Resolved::of(recent.find(args), args, shards, in_cluster)
}

impl Reactor {
    /// Gives a connection one turn. The core must have read the chain since the input arrived.
    pub(super) fn serve(&mut self, connection: &mut Connection) {
        connection.in_ready = false;
        self.follow_user(connection);
        if connection.framing.is_none() && connection.can_run() {
            self.greet(connection);
        }
        let Some(mut inbox) = self.take_requests(connection) else { return };
        if !self.has_booked(connection, &mut inbox) || !self.has_rows(connection, &mut inbox) {
            return connection.inbox = Some(inbox);
        }
        let mut unit = self.unit_for(connection);
        let stop = self.run_here(connection, &mut inbox, &mut unit, Holding::Own);
        connection.has_recalled = false;
        unit.gate = self.finish_work();
        self.read_clock();
        match stop {
            Stop::Done => self.emit(connection, unit),
            Stop::Scatter => self.scatter(connection, &mut inbox, unit),
            Stop::Borrow(shards) => self.borrow(connection, shards, unit),
        }
        self.put_back(connection, inbox);
    }

    /// Decodes what the next few connections have sent, and loads their rows together: one by one,
    /// each would wait for its own cache misses. Returns how many connections that was, which is
    /// no more than the first-level cache has room for.
    pub(super) fn prefetch_across(&mut self, ready: &[u32]) -> usize {
        let Some(partition) = self.own[0].as_ref().filter(|_| ready.len() > 1) else { return 1 };
        let here = Route::Shard(self.core as u16);
        let (mut connections, mut requests) = (0, 0);
        self.hashes.clear();
        while connections < ready.len() && requests < PREFETCH {
            if let Some(Some(connection)) = self.connections.get_mut(ready[connections] as usize)
                && let (true, Some(framing)) = (connection.can_run(), connection.framing)
                && let Some(inbox) = &mut connection.inbox
                && !inbox.has_request()
                && inbox.decode(framing, resolver(&self.recent, &self.node)).is_ok()
            {
                inbox.prefetched = inbox.batch.len().min(PREFETCH);
                let notes = inbox.batch.notes(0..inbox.prefetched).filter(|it| it.route == here);
                self.hashes.extend(notes.map(|note| (connection.session.db, note.hash)));
                requests += inbox.batch.len();
            }
            connections += 1;
        }
        partition.data.prefetch(self.hashes.iter().copied());
        connections
    }

    /// The connection's inbox, if it can run and has a whole request.
    fn take_requests(&mut self, connection: &mut Connection) -> Option<Box<Inbox<Resolved>>> {
        let framing = connection.framing.filter(|_| connection.can_run())?;
        let mut inbox =
            connection.inbox.take().expect("a connection that is not starved has input");
        if !inbox.has_request()
            && let Err(error) = inbox.decode(framing, resolver(&self.recent, &self.node))
        {
            self.refuse(connection, &error);
            return None;
        }
        if !inbox.has_request() {
            if connection.is_rationed() && inbox.unfinished_bytes() > MAX_GUEST_REQUEST_BYTES {
                self.refuse(connection, &ProtocolError::TooLongForGuest);
                return None;
            }
            connection.starved = true;
            self.put_back(connection, inbox);
            return None;
        }
        Some(inbox)
    }

    #[cold]
    fn refuse(&mut self, connection: &mut Connection, error: &ProtocolError) {
        if *error == ProtocolError::Http {
            tracing::warn!("dropped an HTTP request from {}", connection.session.card.peer);
        } else {
            let mut unit = self.unit_for(connection);
            unit.reply.fatal(format_args!("ERR Protocol error: {error}"));
            self.emit(connection, unit);
        }
        connection.close();
    }

    /// Returns an inbox to its connection, or to the pool if nothing in it is needed any more.
    #[inline]
    pub(super) fn put_back(&mut self, connection: &mut Connection, inbox: Box<Inbox<Resolved>>) {
        if inbox.is_spent() && connection.flight.is_none() {
            connection.starved = true;
            self.inboxes.give(inbox);
        } else {
            connection.inbox = Some(inbox);
        }
    }

    /// Runs decoded requests in order, until one cannot run with the shards at hand.
    pub(super) fn run_here(
        &mut self,
        connection: &mut Connection,
        inbox: &mut Inbox<Resolved>,
        unit: &mut Unit,
        mut holding: Holding<'_>,
    ) -> Stop {
        let (first, mut stop) = (inbox.next, Stop::Done);
        let end = inbox.runnable().min(first + MAX_BATCH);
        let room = connection.output_pause().saturating_sub(connection.output_bytes());
        let (mut caller, mut prefetched, mut allowed) = (connection.caller(), first, first);
        while inbox.next < end && unit.reply.size() <= room {
            if inbox.next >= prefetched {
                if inbox.next > first && Instant::now() > self.now + TIME_SLICE {
                    break;
                }
                prefetched = end.min(inbox.next + PREFETCH);
                self.prefetch(&connection.session, inbox, prefetched, &holding);
            }
            if matches!(holding, Holding::Own)
                && inbox.batch.note(inbox.next).command.flags.is_empty()
                && self.is_unrestricted(&connection.session)
            {
                let before = inbox.next;
                if before >= allowed {
                    allowed = connection.session.allowed_until(&inbox.batch, before, prefetched);
                    allowed = self.first_at_door(inbox, allowed);
                    allowed = self.first_leased_write(inbox, allowed);
                }
                self.run_plain(connection, inbox, allowed, room, &mut unit.reply);
                self.run_copied(connection, inbox, allowed, room, &mut unit.reply);
                if connection.is_blocked() || self.own_shard_is_at_merge_cap() {
                    break;
                } else if inbox.next > before {
                    continue;
                }
            }
            let call = Call::of(&inbox.batch, inbox.next);
            (caller.request, caller.actor) =
                (inbox.batch.id(inbox.next), connection.session.login.actor);
            match self.run_one(connection, &call, caller, &mut holding, &mut unit.reply) {
                Ok(()) => inbox.next += 1,
                Err(reason) => {
                    stop = reason;
                    break;
                }
            }
            allowed = inbox.next;
            if connection.session.quitting {
                connection.close();
                break;
            } else if connection.is_blocked()
                || connection.inbox.is_some()
                || (matches!(holding, Holding::Own) && self.own_shard_is_at_merge_cap())
            {
                break;
            }
        }
        // There is a second inbox after a script that has given the core turns.
        if let Some(late) = connection.inbox.take() {
            inbox.receive(late.undecoded());
            self.inboxes.give(late);
        }
        if inbox.next > first {
            connection.update_card(Some(&Call::of(&inbox.batch, inbox.next - 1)), self.now_millis);
        }
        unit.requests += inbox.next - first;
        if !self.tally.publications.is_empty() {
            unit.publications.append(&mut self.tally.publications);
        }
        stop
    }

    #[inline(never)]
    fn prefetch(
        &self,
        session: &Session,
        inbox: &Inbox<Resolved>,
        end: usize,
        holding: &Holding<'_>,
    ) {
        let load = |shard: usize, partition: &Option<Box<Partition>>, has_rows: bool| {
            let Some(partition) = partition else { return };
            let (db, here, window) = (session.db, Route::Shard(shard as u16), inbox.next..end);
            if !has_rows {
                let notes = inbox.batch.notes(window.clone()).filter(|it| it.route == here);
                partition.data.prefetch(notes.map(|it| (db, it.hash)));
            }
            if window.len() > 1
                && inbox.batch.notes(window.clone()).any(|it| it.command.element.is_some())
            {
                let calls = window
                    .map(|at| Call::of(&inbox.batch, at))
                    .filter(|it| it.resolved.route == here);
                partition.data.prefetch_elements(
                    calls.filter_map(|it| Some((db, it.resolved.hash, it.element()?))),
                );
            }
        };
        match holding {
            Holding::Own => load(self.core, &self.own[0], end <= inbox.prefetched),
            Holding::Loan(shards, partitions) => {
                shards.iter().for_each(|it| load(it, &partitions[it], false))
            }
        }
    }

    pub(super) fn own_shard_is_at_merge_cap(&self) -> bool {
        self.own[0].as_ref().is_some_and(|partition| partition.data.is_at_merge_cap())
    }

    /// Whether every data command may run without a look at the session or the limits.
    #[inline]
    fn is_unrestricted(&self, session: &Session) -> bool {
        self.runs_anywhere(session) && self.writes_are_free(session)
    }

    /// Whether no limit of memory, log or disk is reached.
    #[inline]
    pub(super) fn writes_are_free(&self, session: &Session) -> bool {
        !self.node.memory.is_full(session.db)
            && self.congested.is_empty()
            && self.room < Room::Scarce
    }

    /// While there are monitors, every command runs on its connection's core, with the shards
    /// that it needs. They then see commands whole, and in the order in which they took effect.
    #[inline]
    pub(super) fn runs_anywhere(&self, session: &Session) -> bool {
        session.is_plain() && !self.node.monitors.any()
    }

    /// The common case of [`run_one`](Self::run_one), in a loop of its own: data commands for
    /// this core's shard, from a session and a node in no special state.
    #[inline(never)]
    fn run_plain(
        &mut self,
        connection: &mut Connection,
        inbox: &mut Inbox<Resolved>,
        end: usize,
        room: usize,
        reply: &mut Reply,
    ) {
        if !self.holds_own_shard() {
            return;
        }
        let (here, alone) = (Route::Shard(self.core as u16), self.node.cores.len() == 1);
        let capped = self.values.merge_max_writes != 0;
        let mut view = View {
            partitions: &mut self.own,
            db: connection.session.db,
            now: self.now_millis,
            caller: connection.caller(),
            node: &self.node,
            tally: &mut self.tally,
        };
        view.advance();
        while inbox.next < end && inbox.batch.note(inbox.next).route == here && reply.size() <= room
        {
            let call = Call::of(&inbox.batch, inbox.next);
            let command = call.resolved.command;
            if !command.flags.is_empty()
                || (!alone && command.writes() && view.writes_a_copied_key(&call))
            {
                break;
            }
            view.begin_reply(&call, inbox.batch.id(inbox.next), reply);
            view.run(&call, reply);
            inbox.next += 1;
            if capped && view.shard(call.key()).is_at_merge_cap() {
                break;
            }
        }
    }

    /// Answers reads of other cores' keys for as long as there is a copy of each.
    fn run_copied(
        &mut self,
        connection: &Connection,
        inbox: &mut Inbox<Resolved>,
        end: usize,
        room: usize,
        reply: &mut Reply,
    ) {
        let (db, now, caller) = (connection.session.db, self.now_millis, connection.caller());
        while inbox.next < end && reply.size() <= room && !caller.tracked {
            let call = Call::of(&inbox.batch, inbox.next);
            let Route::Shard(owner) = call.resolved.route else { break };
            if !call.only_reads_one_key() || self.copy_of(db, call.key(), owner.into()).is_none() {
                break;
            }
            let (partitions, node, tally) = (&mut self.copies.rows, &self.node, &mut self.tally);
            let mut view = View { partitions, db, now, caller, node, tally };
            view.begin_reply(&call, inbox.batch.id(inbox.next), reply);
            view.run(&call, reply);
            self.copies.hits += 1;
            inbox.next += 1;
        }
    }

    /// Runs any request, or says what it needs.
    fn run_one(
        &mut self,
        connection: &mut Connection,
        call: &Call<'_>,
        caller: Caller,
        holding: &mut Holding<'_>,
        reply: &mut Reply,
    ) -> Result<(), Stop> {
        if self.delays_login(connection, call) {
            return Err(Stop::Done);
        }
        let mut admission = Admission::of(call, &connection.session, &self.node.memory);
        if !matches!(admission, Admission::Refuse(_) | Admission::Deny(_))
            && let Some(error) = self.disk_refusal(call, &connection.session)
        {
            admission = Admission::Refuse(error);
        }
        if self.node.cluster.is_some() && !matches!(admission, Admission::Deny(_)) {
            match self.hindrance(call, &connection.session) {
                None => {}
                Some(Hindrance::Refuse(error)) => admission = Admission::Refuse(error),
                Some(Hindrance::Wait) => return Err(self.throttle(connection)),
            }
        }
        if connection.session.subscriptions.total() > 0
            && matches!(admission, Admission::Run)
            && !std::mem::take(&mut connection.session.drained)
            && call.withdraw(&self.node.channels, caller.address, &connection.session.subscriptions)
            && self.fence(connection)
        {
            connection.session.drained = true;
            return Err(Stop::Done);
        }
        if self.node.zones.leased() > 0
            && matches!((&admission, &holding), (Admission::Run, Holding::Own))
            && self.waits_for_recall(connection, call)
        {
            return Err(Stop::Done);
        }
        let mut needed = admission.shards(call, &connection.session, self.node.cores.len());
        let mut runs_script =
            matches!(admission, Admission::Run) && call.runs_script(&connection.session);
        if runs_script {
            needed = self.shards_for_script(connection, call, needed);
        }
        let is_loan = matches!(holding, Holding::Loan(..));
        let is_stalled = !is_loan && self.stalls.held.meets(needed);
        if is_stalled && self.stalls.busy.meets(needed) {
            (admission, needed) = (Admission::Refuse(self.stalls.error()), ShardSet::default());
            runs_script = false;
        }
        let session = &mut connection.session;
        let writes = call.writes(session);
        if (writes && self.congested.meets(needed)) || (is_stalled && !needed.is_empty()) {
            return Err(self.throttle(connection));
        }
        let elsewhere = match call.resolved.route {
            Route::Shard(shard) if runs_script && needed != ShardSet::only(shard.into()) => {
                Stop::Borrow(needed)
            }
            Route::Shard(_) | Route::Pieces if self.runs_anywhere(session) => Stop::Scatter,
            _ => Stop::Borrow(needed),
        };
        let partitions = match holding {
            Holding::Loan(shards, partitions) if shards.covers(needed) => &mut **partitions,
            Holding::Loan(..) => return Err(Stop::Done),
            Holding::Own if needed.is_empty() => &mut [],
            Holding::Own if needed == ShardSet::only(self.core) && self.holds_own_shard() => {
                &mut self.own
            }
            Holding::Own => return Err(elsewhere),
        };
        let (db, now) = (session.db, self.now_millis);
        let mut view =
            View { partitions, db, now, caller, node: &self.node, tally: &mut self.tally };
        if needed == ShardSet::only(self.core) && !is_loan {
            if writes && self.node.cores.len() > 1 && view.writes_a_copied_key(call) {
                return Err(elsewhere);
            }
            view.advance();
        }
        let waits = self.cold.partial.meets(needed) && call.may_wait_for_disk();
        if runs_script || waits {
            return self.run_script(connection, call, caller, holding, reply);
        }
        let mark = reply.mark();
        match admission {
            // Not even whether the key is hot is its business.
            Admission::Deny(_) => reply.begin(caller.request, || false),
            _ => view.begin_reply(call, caller.request, reply),
        }
        if (Context { view, session }).dispatch(admission, call, reply) == Ran::Parked {
            reply.truncate(mark);
            connection.parked += 1;
        }
        if call.resolved.command.effect == Effect::None {
            self.follow_settings();
        }
        Ok(())
    }

    fn throttle(&mut self, connection: &mut Connection) -> Stop {
        connection.throttled = true;
        self.throttled.push(connection.address);
        Stop::Done
    }

    /// The tripwire of a copy that shows the key as it is now.
    #[inline]
    pub(super) fn copy_of(&mut self, db: u16, key: Key<'_>, owner: usize) -> Option<&Tripwire> {
        // A ticket's write trips the wire before the ticket counts as applied, so look at the
        // tickets first.
        if owner == self.core || self.order.may_write(key.hash, owner) {
            return None;
        }
        debug_assert_eq!(owner, shard_of(key.bytes, self.node.cores.len()));
        let is_hot = || self.tally.counter.wants_copy(key.hash, db, key.bytes);
        self.copies.find(db, key, owner, self.now_millis, is_hot)
    }
}
