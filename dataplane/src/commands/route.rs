//! From a request's arguments to its command, and where that can run.

use heatsink_engine::Key;
use heatsink_wire::slot;

use super::{Call, Command, Effect, Element, Flag, Keys, Run, refusals, table};
use crate::protocol::Args;
use crate::session::Session;
use crate::shard_set::{ShardSet, shard_of};

/// The longest key.
pub const MAX_KEY_BYTES: usize = 1 << 20;

/// The most arguments of a request that is split by key. No shard knows how large the whole reply
/// is, so a longer request borrows the shards instead, and meets the limit on a reply.
pub const MAX_SPLIT_ARGS: usize = 4096;

/// Where a request can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// On the core that owns all its keys.
    Shard(u16),
    /// Key by key, each on its owner.
    Pieces,
    /// On the connection's core, which borrows whatever shards it needs.
    Home,
}

/// What is known of a request once it is decoded.
#[derive(Clone, Copy)]
pub struct Resolved {
    pub command: &'static Command,
    /// The hash of the first key.
    pub hash: u64,
    /// The argument that is the first key, or 0.
    pub key_at: u32,
    pub route: Route,
}

impl Resolved {
    /// Resolves a request on a node of `shards` cores. One that cannot run gets a command that
    /// says why.
    #[inline(always)]
    pub fn new(args: Args<'_>, shards: usize) -> Self {
        Self::of(table::find(args), args, shards, false)
    }

    /// The same, for a request whose command has been looked up. In a cluster, its keys must have
    /// one slot.
    #[inline(always)]
    pub fn of(
        found: Option<&'static Command>,
        args: Args<'_>,
        shards: usize,
        in_cluster: bool,
    ) -> Self {
        let command = found.unwrap_or(&refusals::UNKNOWN);
        // The other cases come back in another shape. As `Self`, the common one would be built on
        // the stack too, and stall when it is read in wider pieces than it was written in.
        let (route, key_at, hash, command) = match (command.keys, command.run) {
            (Keys::At(at), Run::Data(_))
                if command.arity.allows(args.len()) && args.at(at).len() <= MAX_KEY_BYTES =>
            {
                let key = Key::new(args.at(at));
                (Route::Shard(shard_of(key.bytes, shards) as u16), at, key.hash, command)
            }
            _ => Self::parts_with_any_keys(command, args, shards, in_cluster),
        };
        Self { command, hash, key_at: key_at as u32, route }
    }

    #[inline(never)]
    fn parts_with_any_keys(
        command: &'static Command,
        args: Args<'_>,
        shards: usize,
        in_cluster: bool,
    ) -> (Route, usize, u64, &'static Command) {
        let Self { command, hash, key_at, route } =
            Self::with_any_keys(command, args, shards, in_cluster);
        (route, key_at as usize, hash, command)
    }

    fn keyless(command: &'static Command) -> Self {
        Self { command, hash: 0, key_at: 0, route: Route::Home }
    }

    fn with_any_keys(
        command: &'static Command,
        args: Args<'_>,
        shards: usize,
        in_cluster: bool,
    ) -> Self {
        if !command.arity.allows(args.len()) {
            return Self::keyless(&refusals::WRONG_ARITY);
        }
        let mut keys = command.keys.positions(args).map(|at| args.at(at));
        if keys.clone().any(|key| key.len() > MAX_KEY_BYTES) {
            return Self::keyless(&refusals::KEY_TOO_LONG);
        }
        let Some(at) = command.keys.positions(args).next() else {
            return Self::keyless(command);
        };
        if in_cluster && !command.has(Flag::Peer) {
            let first = slot(args.at(at));
            if keys.clone().skip(1).any(|key| slot(key) != first) {
                return Self::keyless(&refusals::CROSS_SLOT);
            }
        }
        let (first, key_at) = (Key::new(args.at(at)), at as u32);
        let mut resolved = Self { command, hash: first.hash, key_at, route: Route::Home };
        let shard = shard_of(first.bytes, shards);
        resolved.route = match command.run {
            Run::Session(_) | Run::Subcommands(_) => Route::Home,
            _ if command.keys.reach_all_shards(args) => Route::Home,
            _ if shards == 1 || keys.all(|key| shard_of(key, shards) == shard) => {
                Route::Shard(shard as u16)
            }
            Run::EachKey(..) if args.len() <= MAX_SPLIT_ARGS && resolved.has_whole_pieces(args) => {
                Route::Pieces
            }
            _ => Route::Home,
        };
        resolved
    }

    /// Whether every key has all the arguments that belong to it.
    pub fn has_whole_pieces(&self, args: Args<'_>) -> bool {
        (args.len() - self.key_at as usize).is_multiple_of(self.command.keys.step())
    }
}

impl<'a> Call<'a> {
    /// The name to prefetch, if it is a command on a collection.
    #[inline]
    pub fn element(&self) -> Option<&'a [u8]> {
        self.resolved.command.element.map(|element| match element {
            Element::AfterKey => self.args.get(2).unwrap_or_default(),
            Element::Last => self.args.at(self.args.len() - 1),
        })
    }

    /// Whether it may change data, by itself or through the transaction that it ends.
    pub fn writes(&self, session: &Session) -> bool {
        let command = self.resolved.command;
        command.writes()
            || (command.name == "exec" && session.multi.as_ref().is_some_and(|it| it.writes))
    }

    /// Whether it runs a script, by itself or through the transaction that it ends.
    #[inline]
    pub fn runs_script(&self, session: &Session) -> bool {
        let command = self.resolved.command;
        command.has(Flag::Script)
            || session.multi.as_ref().is_some_and(|it| it.scripts && command.name == "exec")
    }

    /// Whether it only reads its one key, so that a copy of the key can serve it.
    #[inline]
    pub fn only_reads_one_key(&self) -> bool {
        let command = self.resolved.command;
        command.effect == Effect::Read
            && !command.has(Flag::Parks)
            && (matches!(command.keys, Keys::At(_)) || self.args.len() == 2)
    }

    /// The shards that the handler touches, on a node of `shards` cores.
    pub fn shards(&self, session: &Session, shards: usize) -> ShardSet {
        match (self.resolved.route, self.resolved.command.keys) {
            (Route::Shard(shard), _) => ShardSet::only(shard.into()),
            (_, keys) if keys.reach_all_shards(self.args) => ShardSet::all(shards),
            (_, Keys::OfSession(shards_of)) => shards_of(session, shards),
            (_, keys) => {
                keys.positions(self.args).map(|at| shard_of(self.args.at(at), shards)).collect()
            }
        }
    }
}
