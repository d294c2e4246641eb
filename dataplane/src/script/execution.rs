//! One run of a script: its arguments, the commands that it calls, and its reply.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use heatsink_engine::{Db, Shard};

use super::convert::{self, Writer};
use super::library::{Env, World, ended, push_error};
use super::lua::{Fallible, Raise, Stack, Value};
use super::machine::{ARGV_NAME, GLOBALS, HANDLER, KEYS_NAME, Machine, Parts, SLOTS};
use super::watch::{Interruption, Watch};
use super::{HOST, Limits, Target};
use crate::access::{Place, User};
use crate::commands::disk;
use crate::commands::{
    Call, Command, CommandError, Context, Effect, Flag, Keys, MAX_REPLY_BYTES, Outcome, Resolved,
    Route, Run, View, table,
};
use crate::node::ClientCard;
use crate::protocol::{Batch, Protocol, Reply};
use crate::pubsub::Publication;
use crate::session::Session;
use crate::shard_set::ShardSet;

/// A script whose undo logs pass this size runs again with all shards, and so without them.
const MAX_UNDO_BYTES: usize = 64 << 20;
const MAX_ARGUMENT_BYTES: usize = 1 << 30;
/// Buffers that one call has grown past this size are given back.
const KEPT_BYTES: usize = 1 << 20;
/// The index of the first key of a request that runs a script.
const FIRST_KEY: usize = 3;

/// The memory that a machine's scripts use for their calls.
pub struct Scratch {
    request: Batch<Resolved>,
    reply: Reply,
    session: Session,
}

impl Scratch {
    pub fn new() -> Self {
        let session = Session::new(ClientCard::nobody());
        Self { request: Batch::default(), reply: Reply::default(), session }
    }
}

/// Why a script was not left to finish.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Interrupted(Interruption),
    /// It has reached for a shard that it does not hold, and is likely to do so again.
    Strayed,
    /// This once it needs all shards, for something that is safe only where nothing is undone.
    Outgrown,
}

struct Execution<'r, 'v> {
    view: &'r mut View<'v>,
    call: &'r Call<'r>,
    scratch: &'r mut Scratch,
    /// The database in which it has declared its keys.
    db: Db,
    held: ShardSet,
    holds_all: bool,
    /// Its user, unless that has full rights.
    limits: Option<Arc<User>>,
    read_only: bool,
    /// Whether it may begin with a write that takes memory although there is none.
    ignores_memory: bool,
    /// What its calls have added to the core's count.
    requests: u64,
    watch: Watch,
    ending: Option<Ending>,
}

/// Runs the script of a request that declares `keys` keys. With
/// [`CommandError::NeedsAllShards`], it has changed nothing.
#[inline]
pub fn run(view: &mut View<'_>, call: &Call<'_>, keys: usize, reply: &mut Reply) -> Outcome {
    let limits = HOST.with(|host| host.limits());
    Machine::with(limits.memory_bytes, |machine| run_on(machine, limits, view, call, keys, reply))
}

fn held_shards(view: &View<'_>, call: &Call<'_>) -> ShardSet {
    match (&*view.partitions, call.resolved.route) {
        ([_], Route::Shard(shard)) => ShardSet::only(shard.into()),
        ([_], _) => ShardSet::only(view.caller.address.core.into()),
        (all, _) => (0..all.len()).filter(|&shard| all[shard].is_some()).collect(),
    }
}

fn held_data<'a>(view: &'a mut View<'_>) -> impl Iterator<Item = &'a mut Shard> {
    view.partitions.iter_mut().flatten().map(|partition| &mut partition.data)
}

fn push_list<'a>(stack: &mut Stack<'_>, items: impl ExactSizeIterator<Item = &'a [u8]>) {
    stack.push_table(items.len(), 0);
    let list = stack.top();
    for (item, text) in (1..).zip(items) {
        stack.push_text(text);
        stack.set_item(list, item);
    }
}

fn run_on(
    Parts { lua, programs, scratch }: &mut Parts,
    limits: Limits,
    view: &mut View<'_>,
    call: &Call<'_>,
    keys: usize,
    reply: &mut Reply,
) -> Outcome {
    let (stack, target, node) = (&mut lua.stack(), Target::of(call), view.node);
    let is_function = matches!(target, Target::Function(_));
    if is_function {
        held_data(view).for_each(Shard::depend_on_landmark);
    }
    let program = programs.find(stack, &node.scripts, target)?;
    let (flags, may_write) = (program.traits.flags, call.resolved.command.writes());
    let ignores_memory = flags.allow_oom();
    if flags.no_cluster() && node.cluster.is_some() {
        return Err(CommandError::other(
            "Can not run script on cluster, 'no-cluster' flag is set.",
        ));
    } else if flags.announces_writes() && !may_write {
        return Err(CommandError::other(
            "Can not execute a script with write flag using *_ro command.",
        ));
    } else if flags.announces_writes() && !ignores_memory && node.memory.is_full(view.db) {
        return Err(CommandError::OutOfMemory);
    }
    let held = held_shards(view, call);
    let holds_all = held_data(view).count() == node.cores.len();
    if !holds_all && program.traits.wide.load(Relaxed) {
        return Err(CommandError::NeedsAllShards);
    }
    let argument_bytes = call.args.size() - call.args.at(1).len() + call.args.len() * 48;
    if stack.check_memory(argument_bytes).is_err() {
        return Err(CommandError::other("the script's arguments are past script-maxmemory"));
    }

    stack.push_item(SLOTS, program.slot);
    for (name, first, len) in
        [(KEYS_NAME, FIRST_KEY, keys), (ARGV_NAME, FIRST_KEY + keys, usize::MAX)]
    {
        if !is_function {
            stack.push_copy(name);
        }
        push_list(stack, call.args.from(first).take(len));
        if !is_function {
            assert!(stack.set(GLOBALS).is_ok(), "a name is a valid key");
        }
    }
    let (db, caller, published) = (view.db, view.caller, view.tally.publications.len());
    view.caller.may_park = false;
    if !holds_all {
        // Even a read can change something: it removes a key that has expired, and says so.
        held_data(view).for_each(Shard::begin_undo);
    }
    let mut execution = Execution {
        view,
        call,
        scratch,
        db,
        held,
        holds_all,
        limits: node.access.limits_of(caller.actor),
        read_only: !may_write || flags.no_writes(),
        ignores_memory,
        requests: 0,
        watch: Watch::default(),
        ending: None,
    };
    let mut env = Env::new(&mut execution);
    let succeeded = stack.call(&mut env, if is_function { 2 } else { 0 }, Some(HANDLER));
    let protocol = env.protocol;
    let Execution { mut watch, ending, requests, .. } = execution;
    (view.db, view.caller) = (db, caller);
    watch.finish(node);

    if let Some(Ending::Strayed | Ending::Outgrown) = ending {
        held_data(view).for_each(Shard::undo);
        view.tally.publications[published..].iter_mut().for_each(Publication::cancel);
        view.tally.requests -= requests;
        if ending == Some(Ending::Strayed) {
            program.traits.wide.store(true, Relaxed);
            node.scripts.any_wide.store(true, Relaxed);
        }
        stack.take_error_line();
        return Err(CommandError::NeedsAllShards);
    }
    if !holds_all {
        held_data(view).for_each(Shard::keep_changes);
    }
    let text = match ending {
        None if succeeded => {
            let limit = reply.size() + limits.memory_bytes.min(MAX_REPLY_BYTES);
            return match (Writer { reply, protocol, limit }).value(stack, stack.top(), 0) {
                Ok(()) => Ok(()),
                Err(Raise::Message(text)) => Err(CommandError::other(text)),
                Err(_) => unreachable!("a reply has no arguments, and calls no Lua code"),
            };
        }
        None => convert::error_text(stack),
        Some(Ending::Interrupted(Interruption::Killed)) => {
            let kind = if is_function { "FUNCTION" } else { "SCRIPT" };
            format!("ERR Script killed by user with {kind} KILL.")
        }
        Some(_) => {
            if watch.wrote {
                tracing::warn!("stopping without the writes of a script that has not ended");
                node.halt();
            }
            "ERR the script was ended, as the server is stopping.".into()
        }
    };
    match stack.take_error_line() {
        Some((chunk, line)) => reply.error(format_args!("{text} script: on {chunk}:{line}.")),
        None => reply.error(text),
    }
    Ok(())
}

/// Whether scripts may call a command. Of those that need a connection, few make sense.
#[inline]
fn is_for_scripts(command: &Command) -> bool {
    if let (Run::Data(_), Keys::At(_)) = (command.run, command.keys) {
        return !command.has(Flag::Peer);
    }
    let family = command.name.split_once('|').map_or(command.name, |(parent, _)| parent);
    match command.run {
        _ if command.has(Flag::Peer) => false,
        Run::Session(_) => matches!(
            family,
            "command" | "echo" | "ping" | "publish" | "pubsub" | "select" | "spublish" | "time"
        ),
        _ => !command.has(Flag::Script) && !matches!(family, "client" | "config" | "function"),
    }
}

impl Execution<'_, '_> {
    /// Makes a request of a call's arguments.
    #[inline]
    fn gather(&mut self, stack: &Stack<'_>) -> Result<(), &'static str> {
        let request = &mut self.scratch.request;
        request.clear();
        if stack.args() == 0 {
            return Err("ERR Please specify at least one argument for this call");
        }
        for index in 1..=stack.args() {
            match stack.arg(index) {
                Value::Text(text) if request.size() + text.len() > MAX_ARGUMENT_BYTES => {
                    return Err("ERR the command's arguments are past the limit of 1 GB");
                }
                Value::Text(text) => request.push_argument(text),
                // Adding zero drops the sign of a negative one.
                Value::Number(number) => {
                    convert::spell(number + 0.0, |text| request.push_argument(text.as_bytes()));
                }
                _ => return Err("ERR Command arguments must be strings or integers"),
            }
        }
        let cores = self.view.node.cores.len();
        request.finish(0, 0, |args| Resolved::new(args, cores));
        Ok(())
    }

    /// Why the script may not make its request, if it may not.
    #[inline]
    fn refusal(&self) -> Option<&'static str> {
        let call = Call::of(&self.scratch.request, 0);
        let command = call.resolved.command;
        if command.has(Flag::Refusal) {
            return match table::find(call.args) {
                None if table::named(call.args.at(0)).is_none() => {
                    Some("ERR Unknown command called from script")
                }
                Some(command) if !command.arity.allows(call.args.len()) => {
                    Some("ERR Wrong number of args calling command from script")
                }
                _ => None,
            };
        }
        if !is_for_scripts(command) {
            Some("ERR This Valkey command is not allowed from script")
        } else if self.view.node.cluster.is_some()
            && let Some(error) = self.slot_refusal(&call)
        {
            Some(error)
        } else if self.read_only && (command.writes() || command.name.ends_with("publish")) {
            Some("ERR Write commands are not allowed from read-only scripts.")
        } else if command.effect == Effect::Grow
            && !self.ignores_memory
            && !self.watch.wrote
            && self.view.node.memory.is_full(self.view.db)
        {
            Some("OOM command not allowed when used memory > 'maxmemory'.")
        } else if command.writes() && !self.watch.wrote {
            // As at `maxmemory`, a script that has begun to write is not left half done.
            let (node, effect) = (self.view.node, command.effect);
            let bytes = self.call.args.size().max(call.args.size());
            disk::refusal(node.space.get()?.room(), effect)
                .or_else(|| disk::oversize(node, effect, bytes, 0))
        } else {
            None
        }
    }

    /// The error for a request that the script's user has no right to.
    #[inline]
    fn denial(&self) -> Option<String> {
        let (user, call) = (self.limits.as_ref()?, Call::of(&self.scratch.request, 0));
        let denial = user.check(&call, self.view.db).err()?;
        self.view.log_denial(denial, Place::Script, &user.name, &call);
        Some(format!("ERR ACL failure in script: {}", denial.message(&user.name, &call)))
    }

    /// Only the slot of the declared keys is known to be served here.
    #[inline(never)]
    fn slot_refusal(&self, call: &Call<'_>) -> Option<&'static str> {
        let (declared, keys) = (self.call.slot(), call.resolved.command.keys);
        let mut slots = keys.positions(call.args).map(|at| heatsink_wire::slot(call.args.at(at)));
        if self.view.lacks_buckets_for(call) {
            // Clients repeat a request after TRYAGAIN, and the script may have written already.
            Some("ERR Script attempted to access a whole database while some slots are not served")
        } else if slots.all(|slot| Some(slot) == declared) {
            self.view.lacks_replicas_for(call).then_some(crate::commands::replication::NO_REPLICAS)
        } else if declared.is_some() {
            Some("ERR Script attempted to access keys that do not hash to the same slot")
        } else {
            Some("ERR Script attempted to access a key, but declared none; a cluster needs one")
        }
    }

    /// Whether the request can run in some of the shards, in a way that can be undone.
    fn check_reach(&mut self) -> Result<(), Ending> {
        let (call, view) = (Call::of(&self.scratch.request, 0), &mut *self.view);
        let command = call.resolved.command;
        let is_held = match call.resolved.route {
            Route::Shard(shard) => self.held.contains(shard.into()),
            _ => self.held.covers(call.shards(&self.scratch.session, view.node.cores.len())),
        };
        // Leases are not rows, so the undo log knows nothing of them.
        if !is_held || command.name.starts_with("lease.") {
            return Err(Ending::Strayed);
        }
        if !command.writes() {
            return Ok(());
        }
        // Other cores have been told only of writes to declared keys. A loan tells of all.
        if view.partitions.len() == 1 && view.writes_a_copied_key(&call) {
            let keys = |call: &Call<'_>| call.resolved.command.keys.positions(call.args);
            let is_declared = |at| keys(self.call).any(|it| self.call.args[it] == call.args[at]);
            if view.db != self.db || !keys(&call).all(is_declared) {
                return Err(Ending::Outgrown);
            }
        }
        // To undo a move, the log would have to copy the collection.
        if matches!(command.name, "move" | "rename" | "renamenx")
            && view
                .get(call.key())
                .and_then(|row| row.any_collection())
                .is_some_and(|it| !it.is_compact())
        {
            return Err(Ending::Outgrown);
        }
        Ok(())
    }

    /// Runs the request, which leaves its reply in the scratch.
    #[inline]
    fn execute(&mut self, protocol: Protocol) -> Result<(), Ending> {
        if !self.holds_all {
            self.check_reach()?;
        }
        let (Scratch { request, reply, session }, view) = (&mut *self.scratch, &mut *self.view);
        let call = Call::of(request, 0);
        let writes = call.resolved.command.writes();
        if writes {
            self.watch.begin_write().map_err(Ending::Interrupted)?;
            view.tally.wrote = true;
        }
        (reply.protocol, view.caller.protocol) = (protocol, protocol);
        if view.node.monitors.any() && !call.resolved.command.has(Flag::Refusal) {
            view.node.show(&call, view.db, &"lua", &mut view.tally.publications);
        }
        if let Run::Session(handler) = call.resolved.command.run {
            (session.db, session.protocol) = (view.db, protocol);
            let view = View { partitions: view.partitions, tally: view.tally, ..*view };
            if let Err(error) = handler(&mut Context { view, session }, &call, reply) {
                reply.clear();
                reply.error(error);
            }
            self.view.db = session.db;
            return Ok(());
        }
        self.requests += 1;
        view.fetch_for(&call);
        view.run(&call, reply);
        if writes
            && !self.holds_all
            && held_data(view).map(|shard| shard.undo_bytes()).sum::<usize>() > MAX_UNDO_BYTES
        {
            return Err(Ending::Outgrown);
        }
        Ok(())
    }
}

impl World for Execution<'_, '_> {
    fn tick(&mut self) -> bool {
        if self.ending.is_none() {
            let interruption = self.watch.tick(self.view, self.call, self.held).err();
            self.ending = interruption.map(Ending::Interrupted);
        }
        self.ending.is_none()
    }

    fn permits(&mut self, stack: &Stack<'_>) -> Result<bool, &'static str> {
        self.gather(stack)?;
        let call = Call::of(&self.scratch.request, 0);
        if call.resolved.command.has(Flag::Refusal) {
            return Err("ERR Wrong number of args for server.acl_check_cmd()");
        }
        Ok(self.limits.as_ref().is_none_or(|user| user.check(&call, self.view.db).is_ok()))
    }

    fn call(&mut self, stack: &mut Stack<'_>, protocol: Protocol) -> Fallible<bool> {
        if self.ending.is_some() {
            return Err(ended());
        }
        if let Some(error) = self.gather(stack).err().or_else(|| self.refusal()) {
            push_error(stack, error);
            return Ok(true);
        }
        if let Some(error) = self.denial() {
            push_error(stack, error);
            return Ok(true);
        }
        self.ending = self.execute(protocol).err();
        let Scratch { request, reply, .. } = &mut *self.scratch;
        let pushed = match self.ending {
            None => convert::push_reply(stack, reply),
            Some(_) => Err(ended()),
        };
        reply.clear();
        if request.capacity() + reply.bytes.capacity() > KEPT_BYTES {
            (*request, *reply) = Default::default();
            self.tick();
        }
        pushed
    }
}
