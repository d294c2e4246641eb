//! Runs a request on its connection's core, by the rules of the connection's state.

use std::time::Instant;

use super::{Call, CommandError, Context, Flag, Ran, Run};
use crate::access::Denial;
use crate::memory::Memory;
use crate::protocol::Reply;
use crate::pubsub::Publication;
use crate::session::{Replies, Session};
use crate::shard_set::ShardSet;

/// What becomes of a request.
pub enum Admission {
    Run,
    /// It is kept for EXEC.
    Queue,
    Refuse(CommandError),
    /// Its user has no right to it.
    Deny(Denial),
}

impl Admission {
    pub fn of(call: &Call<'_>, session: &Session, memory: &Memory) -> Self {
        let command = call.resolved.command;
        let db = session.multi.as_ref().and_then(|multi| multi.db).unwrap_or(session.db);
        if let Err(denial) = session.login.check(call, db) {
            Self::Deny(denial)
        } else if command.has(Flag::Refusal) {
            Self::Run
        } else if command.has(Flag::Peer) && (session.peer.is_none() || session.multi.is_some()) {
            let cause = "only the nodes of a cluster send this command, after PEER.HELLO";
            Self::Refuse(CommandError::Coded("NOTPEER", cause.into()))
        } else if session.multi.is_some() && command.has(Flag::NoMulti) {
            Self::Refuse(CommandError::other(format!(
                "Command '{}' not allowed inside a transaction",
                command.name
            )))
        } else if super::memory::refuses(memory, call, session) {
            Self::Refuse(CommandError::OutOfMemory)
        } else if session.is_listening() && !command.has(Flag::WhileSubscribed) {
            Self::Refuse(CommandError::other(format!(
                "Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET \
                 are allowed in this context",
                command.name
            )))
        } else if session.multi.is_some() && !command.has(Flag::Immediate) {
            Self::Queue
        } else {
            Self::Run
        }
    }

    /// The shards that the core must hold before [`Context::dispatch`].
    pub fn shards(&self, call: &Call<'_>, session: &Session, shards: usize) -> ShardSet {
        match self {
            Self::Run => call.shards(session, shards),
            Self::Queue | Self::Refuse(_) | Self::Deny(_) => ShardSet::default(),
        }
    }
}

impl Context<'_> {
    /// Carries out what was decided for a request that the client sent.
    pub fn dispatch(&mut self, admission: Admission, call: &Call<'_>, reply: &mut Reply) -> Ran {
        let mark = reply.mark();
        let admission = match admission {
            Admission::Deny(denial) => Admission::Refuse(self.deny(denial, call)),
            Admission::Queue => super::transaction::queue(self.session, call, self.view.node),
            decided => decided,
        };
        let command = call.resolved.command;
        let pushes = matches!(admission, Admission::Run) && command.has(Flag::Pushes);
        let mut ran = Ran::Replied;
        match admission {
            Admission::Queue => reply.status("QUEUED"),
            Admission::Deny(_) => unreachable!("a denial has become a refusal"),
            Admission::Refuse(error) => {
                self.view.count_refusal(call, &error);
                super::transaction::refuse(self.session, call, error, reply)
            }
            Admission::Run => match call.resolved.command.run {
                Run::Session(explain) if call.resolved.command.has(Flag::Refusal) => {
                    let error = explain(self, call, reply).expect_err("a refusal is an error");
                    self.view.count_refusal(call, &error);
                    super::transaction::refuse(self.session, call, error, reply);
                }
                _ => {
                    ran = self.run(call, reply);
                    self.view.wake_waiters();
                }
            },
        }
        // What was set up for this request still holds when it runs again.
        if ran == Ran::Deferred {
            return ran;
        }
        self.session.caching &= self.session.multi.is_some() || command.name == "client|caching";
        self.session.replies = match self.session.replies {
            Replies::On => return ran,
            Replies::Off => Replies::Off,
            Replies::SkipNext => Replies::Skip,
            // It is the answer that has to be skipped.
            Replies::Skip if ran == Ran::Parked && !reply.is_native() => Replies::Skip,
            Replies::Skip => Replies::On,
        };
        if !pushes {
            reply.truncate(mark);
        }
        ran
    }

    /// Runs any command, and writes its reply or its error.
    pub fn run(&mut self, call: &Call<'_>, reply: &mut Reply) -> Ran {
        (self.view.db, self.view.caller.protocol) = (self.session.db, self.session.protocol);
        self.view.caller.tracked = self.session.tracks_reads();
        self.view.caller.actor = self.session.login.actor;
        let command = call.resolved.command;
        self.view.tally.wrote |= command.writes() && !command.has(Flag::Script);
        if command.has(Flag::Parks) {
            let shards = call.shards(self.session, self.view.node.cores.len());
            self.session.known_to = self.session.known_to.union(shards);
        }
        // Monitors see EXEC after its commands, as in Valkey, and all else before what it causes.
        let (is_exec, published) = (command.name == "exec", self.view.tally.publications.len());
        if !is_exec {
            self.show(call);
        }
        let Run::Session(handler) = command.run else {
            let ran = self.view.run(call, reply);
            if ran == Ran::Deferred {
                self.view.tally.publications[published..].iter_mut().for_each(Publication::cancel);
            }
            return ran;
        };
        self.view.tally.requests += 1;
        let (mark, started) = (reply.mark(), self.view.count_call(call).then(Instant::now));
        let outcome = handler(self, call, reply);
        if let Some(started) = started {
            self.view.took(call, started.elapsed());
        }
        if is_exec {
            self.show(call);
        }
        outcome.map_or_else(|error| self.view.fail(call, error, mark, reply), |()| Ran::Replied)
    }

    #[inline]
    fn show(&mut self, call: &Call<'_>) {
        let (node, out) = (self.view.node, &mut self.view.tally.publications);
        if node.monitors.any() {
            node.show(call, self.session.db, &self.session.card.peer, out);
        }
    }
}
