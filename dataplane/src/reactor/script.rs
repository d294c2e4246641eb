//! Runs scripts so that a long one delays only the shards that it holds.
//!
//! While a script runs, its shards are out of the reactor, just as if they were lent. So the
//! script can give the reactor whole turns, in which it serves all that needs only other shards.
//! A request that needs one of the script's waits unsent, and gets `BUSY` if that takes too long.

use std::sync::Arc;
use std::time::Duration;

use heatsink_engine::{Db, Millis};

use super::connection::Connection;
use super::serve::{Holding, Stop};
use super::{Reactor, new_tally};
use crate::commands::{Admission, Call, Context, Flag, Ran, Resolved, Route, Run, Tally, View};
use crate::node::Node;
use crate::partition::{Caller, Partition};
use crate::protocol::{Inbox, Reply};
use crate::script::{HOST, Host, Limits};
use crate::session::Session;
use crate::shard_set::ShardSet;

/// A pipeline whose scripts would cut it into more hops than this borrows its shards instead.
const MAX_HOPS: usize = 2;

/// What a view needs beside its shards, in a form that borrows nothing from the reactor.
pub struct Kit {
    tally: Box<Tally>,
    node: Arc<Node>,
}

/// Who a view is for.
pub struct Guest<'a> {
    /// The connection, if it is out of its slot.
    pub connection: Option<&'a mut Connection>,
    /// The shards, unless it is the core's own.
    pub loan: Option<&'a mut [Option<Box<Partition>>]>,
    pub db: Db,
    pub now: Millis,
    pub caller: Caller,
}

struct Attendant<'a> {
    reactor: &'a mut Reactor,
    connection: Option<&'a mut Connection>,
}

impl Host for Attendant<'_> {
    fn limits(&self) -> Limits {
        let Reactor { values, .. } = &*self.reactor;
        Limits {
            memory_bytes: values.script_maxmemory as usize,
            busy_after: Duration::from_millis(values.busy_reply_threshold),
        }
    }

    fn attend(&mut self, tally: &mut Tally) {
        let reactor = &mut *self.reactor;
        // The counts go on, but the script's messages must wait for its writes.
        let mut trade = |own: &mut Tally| {
            std::mem::swap(own, tally);
            std::mem::swap(&mut own.publications, &mut tally.publications);
            std::mem::swap(&mut own.wrote, &mut tally.wrote);
            std::mem::swap(&mut own.may_attend, &mut tally.may_attend);
        };
        trade(&mut reactor.tally);
        match self.connection.as_deref_mut() {
            Some(connection) => reactor.turn_beside(connection),
            None => reactor.inner_turn(),
        }
        trade(&mut reactor.tally);
    }
}

impl Reactor {
    /// Runs `work` in a view where scripts can run.
    #[inline]
    pub(super) fn host<T>(&mut self, guest: Guest<'_>, work: impl FnOnce(View<'_>) -> T) -> T {
        let Guest { connection, loan, db, now, caller } = guest;
        let mut kit = self.kits.pop().unwrap_or_else(|| Kit {
            tally: new_tally(&self.node, self.core, self.now),
            node: self.node.clone(),
        });
        std::mem::swap(&mut kit.tally, &mut self.tally);
        kit.tally.may_attend = true;
        let mut own = [self.own[0].take_if(|_| loan.is_none())];
        let partitions = match loan {
            Some(partitions) => partitions,
            None => &mut own,
        };
        let view = View { partitions, db, now, caller, node: &kit.node, tally: &mut kit.tally };
        let result = HOST.set(&mut Attendant { reactor: self, connection }, || work(view));
        if own[0].is_some() {
            self.own = own;
        }
        kit.tally.may_attend = false;
        std::mem::swap(&mut kit.tally, &mut self.tally);
        self.kits.push(kit);
        result
    }

    fn inner_turn(&mut self) {
        // The turn that was interrupted may be in the middle of publishing, and holds a list of
        // ready connections.
        self.publish_draft();
        if self.stalls.version != self.node.scripts.runners.version() {
            let all = self.connections.iter().filter_map(|(_, connection)| connection.as_ref());
            self.ready = all.filter(|it| it.in_ready).map(|it| it.address.slot).collect();
        }
        let started = self.turn_started;
        self.ring.submit();
        self.turn();
        self.ring.submit();
        self.turn_started = started;
    }

    /// Takes a turn with the script's own connection in its slot, where a flight keeps it from
    /// running or leaving. What it receives meanwhile goes into a second inbox.
    fn turn_beside(&mut self, connection: &mut Connection) {
        let Ok(socket) = connection.socket.try_clone() else { return };
        if connection.flight.is_none() {
            let mut flight = self.flights.take();
            flight.unit = Some(self.unit_for(connection));
            connection.flight = Some(flight);
            connection.inbox.get_or_insert_with(|| self.inboxes.take());
        }
        let (slot, session) =
            (connection.address.slot as usize, Session::new(connection.session.card.clone()));
        let mut other = Connection::new(socket, connection.address, session);
        std::mem::swap(connection, &mut *other);
        self.connections[slot] = Some(other);
        self.inner_turn();
        *connection = *self.connections[slot].take().expect("a connection with a flight stays");
    }

    /// Learns which shards long scripts hold.
    #[inline]
    pub(super) fn follow_scripts(&mut self) {
        let runners = &self.node.scripts.runners;
        if self.stalls.version != runners.version() {
            self.stalls = runners.stalls();
            self.unthrottle();
        }
    }

    /// The shards for a request that runs a script, and has keys in `declared`.
    #[inline]
    pub(super) fn shards_for_script(
        &self,
        connection: &Connection,
        call: &Call<'_>,
        declared: ShardSet,
    ) -> ShardSet {
        let own = ShardSet::only(self.core);
        let shards = if declared.is_empty() { own } else { declared };
        // Only a plain request can be tried and then repeated. Trying costs nothing on this core.
        if connection.needs_all_shards
            || !self.runs_anywhere(&connection.session)
            || (shards != own && self.node.scripts.is_wide(call))
        {
            return ShardSet::all(self.node.cores.len());
        }
        shards
    }

    /// The shards to borrow for the next `limit` requests, if their scripts make hops too slow:
    /// each hop waits for a log.
    pub(super) fn shards_for_pipeline(
        &self,
        inbox: &Inbox<Resolved>,
        limit: usize,
    ) -> Option<ShardSet> {
        let (mut shards, mut hops, mut script_at) = (ShardSet::default(), 1, None);
        for note in inbox.batch.notes(inbox.next..inbox.batch.len().min(inbox.next + limit)) {
            let Route::Shard(shard) = note.route else { break };
            hops += usize::from(script_at.take_if(|it| *it != shard).is_some());
            script_at = script_at.or(note.command.has(Flag::Script).then_some(shard));
            shards.insert(shard.into());
        }
        (hops > MAX_HOPS && !self.stalls.held.meets(shards)).then_some(shards)
    }

    /// Runs a script, an EXEC with one, or a command that may wait for the disk, in the shards at
    /// hand.
    pub(super) fn run_script(
        &mut self,
        connection: &mut Connection,
        call: &Call<'_>,
        caller: Caller,
        holding: &mut Holding<'_>,
        reply: &mut Reply,
    ) -> Result<(), Stop> {
        let loan = match holding {
            Holding::Own => None,
            Holding::Loan(_, partitions) => Some(&mut **partitions),
        };
        let (is_loan, db, mark) = (loan.is_some(), connection.session.db, reply.mark());
        let now = self.own[0]
            .iter()
            .filter(|_| !is_loan)
            .fold(self.now_millis, |now, it| now.max(it.data.now()));
        self.tally.begin_reply(db, call, caller.request, reply);
        let is_plain = self.runs_anywhere(&connection.session)
            && matches!(call.resolved.command.run, Run::Data(_));
        let mut session = (!is_plain).then(|| {
            let stand_in = connection.session.stand_in();
            Box::new(std::mem::replace(&mut connection.session, stand_in))
        });
        let guest = Guest { connection: Some(connection), loan, db, now, caller };
        let ran = self.host(guest, |mut view| match &mut session {
            Some(session) => Context { view, session }.dispatch(Admission::Run, call, reply),
            None => view.run(call, reply),
        });
        if let Some(session) = session {
            connection.session = *session;
        }
        if is_loan {
            // It may have taken a lease, which a script can do only with all shards.
            connection.session.known_to = ShardSet::all(self.node.cores.len());
        }
        connection.needs_all_shards = ran == Ran::Deferred;
        if ran == Ran::Deferred {
            reply.truncate(mark);
            self.tally.requests -= 1;
        }
        if let Some(mut flight) = connection.flight.take() {
            reply.append(&flight.unit.take().expect("a flight has its unit").reply);
            flight.invalidations.take().inspect(|invalidations| reply.append(invalidations));
            self.flights.give(flight);
            self.follow_scripts();
        }
        match ran {
            Ran::Deferred if is_loan => Err(Stop::Done),
            Ran::Deferred => Err(Stop::Borrow(ShardSet::all(self.node.cores.len()))),
            _ => Ok(()),
        }
    }
}
