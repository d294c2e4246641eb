//! What the command table says about a command. Routing, checks and `COMMAND` all read it.

use std::iter::StepBy;
use std::ops::Range;

use heatsink_engine::Key;

use super::{Call, Context, Outcome, View};
use crate::protocol::{Args, Reply};
use crate::session::Session;
use crate::shard_set::ShardSet;

/// One command, or one subcommand.
#[derive(Clone, Copy)]
pub struct Command {
    /// In lower case. A subcommand is `parent|name`.
    pub name: &'static str,
    pub arity: Arity,
    pub keys: Keys,
    pub effect: Effect,
    pub flags: &'static [Flag],
    pub run: Run,
    pub element: Option<Element>,
}

/// For a command on a collection, the argument that usually names the element which it looks up.
/// It is only prefetched, so being wrong costs only time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    AfterKey,
    Last,
}

/// How many arguments a command takes, its name included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arity {
    Exactly(usize),
    AtLeast(usize),
}

/// Which keys a command uses, and so which shards its handler may touch.
#[derive(Clone, Copy)]
pub enum Keys {
    None,
    At(usize),
    /// This argument and the next.
    Pair(usize),
    /// Every `step`th argument from `first` to the end.
    Rest {
        first: usize,
        step: usize,
    },
    /// Every argument but the last, which is a timeout.
    AllButLast,
    /// As many as the argument at `count_at` says, each `step` arguments long, right after it.
    Counted {
        count_at: usize,
        step: usize,
    },
    /// The first argument, and then as many as the second says.
    OneThenCounted,
    /// The first argument, and what this finds among the options.
    OneThenFound(fn(Args<'_>) -> Further),
    /// The first half of the arguments after STREAMS, which is argument `from` or a later one.
    Streams {
        from: usize,
    },
    /// No key by name, but every shard.
    AllShards,
    /// No key by name, but the shards that the connection's state calls for.
    OfSession(fn(&Session, usize) -> ShardSet),
}

/// The keys that a request uses beyond its first.
#[derive(Clone, Copy, Default)]
pub struct Further {
    /// An argument that is a key.
    pub at: Option<usize>,
    /// It also reads keys whose names it finds in the data, and so needs every shard.
    pub any: bool,
}

/// What a command does to data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    None,
    Read,
    /// A write that takes no more memory, such as a delete.
    Write,
    /// A write that is refused at `maxmemory`.
    Grow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flag {
    /// Runs at once inside MULTI, instead of being queued.
    Immediate,
    /// Allowed to everyone, even before login.
    BeforeLogin,
    /// Refused inside MULTI.
    NoMulti,
    /// Allowed on a RESP2 connection that has subscriptions.
    WhileSubscribed,
    /// Answers with pushes, which `CLIENT REPLY` does not silence.
    Pushes,
    /// May answer [`CommandError::Parked`](super::CommandError::Parked).
    Parks,
    /// Runs Lua, whose commands may use any key.
    Script,
    /// Stands in for a request that cannot run, and only gives the error.
    Refusal,
    /// Only another node's link may send it.
    Peer,
}

/// A command's handler.
#[derive(Clone, Copy)]
pub enum Run {
    /// Needs only the shards of its keys, and runs on whichever core has them.
    Data(Handler),
    /// Treats each key on its own, so each shard can do its share. Its keys are [`Keys::Rest`].
    EachKey(Piece, Gather),
    /// Needs the connection's state, and runs on the connection's core.
    Session(SessionHandler),
    /// Chosen by the second argument. With no second argument, the one named as the parent runs.
    Subcommands(&'static [Command]),
}

pub type Handler = fn(&mut View<'_>, &Call<'_>, &mut Reply) -> Outcome;
pub type SessionHandler = fn(&mut Context<'_>, &Call<'_>, &mut Reply) -> Outcome;

/// Handles one key, given with the arguments that belong to it, the key first. It cannot fail.
pub type Piece = fn(&mut View<'_>, Key<'_>, Args<'_>, &mut Reply) -> i64;

/// How the pieces of a command make its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gather {
    /// Each piece writes one element.
    Array,
    /// The numbers that the pieces return are added up.
    Sum,
    Ok,
}

impl Gather {
    pub fn before(self, pieces: usize, reply: &mut Reply) {
        if self == Self::Array {
            reply.array(pieces);
        }
    }

    pub fn after(self, sum: i64, reply: &mut Reply) {
        match self {
            Self::Array => {}
            Self::Sum => reply.int(sum),
            Self::Ok => reply.ok(),
        }
    }
}

/// The indexes of the arguments that are keys.
#[derive(Clone)]
pub struct KeyPositions {
    /// One that comes before the evenly spaced ones.
    lone: Option<usize>,
    spaced: StepBy<Range<usize>>,
}

impl Iterator for KeyPositions {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.lone.take().or_else(|| self.spaced.next())
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = usize::from(self.lone.is_some()) + self.spaced.len();
        (len, Some(len))
    }
}

impl ExactSizeIterator for KeyPositions {}

/// A command on one collection, whose second argument may name an element.
pub const fn on_element(name: &'static str, arity: Arity, effect: Effect, run: Handler) -> Command {
    Command::new(name, arity, Keys::At(1), effect, Run::Data(run)).on(Element::AfterKey)
}

pub const fn on_all_shards(
    name: &'static str,
    arity: Arity,
    effect: Effect,
    run: Handler,
) -> Command {
    Command::new(name, arity, Keys::AllShards, effect, Run::Data(run))
}

impl Command {
    /// A command without flags.
    pub const fn new(
        name: &'static str,
        arity: Arity,
        keys: Keys,
        effect: Effect,
        run: Run,
    ) -> Self {
        Self { name, arity, keys, effect, flags: &[], run, element: None }
    }

    pub const fn on(self, element: Element) -> Self {
        Self { element: Some(element), ..self }
    }

    /// A command that touches no data.
    pub const fn keyless(name: &'static str, arity: Arity, handler: SessionHandler) -> Self {
        Self::new(name, arity, Keys::None, Effect::None, Run::Session(handler))
    }

    /// A command that only leads to its subcommands.
    pub const fn parent(name: &'static str, subcommands: &'static [Self]) -> Self {
        Self::new(name, Arity::AtLeast(2), Keys::None, Effect::None, Run::Subcommands(subcommands))
    }

    pub const fn with(self, flags: &'static [Flag]) -> Self {
        Self { flags, ..self }
    }

    /// Without the one that stands for the command itself.
    pub fn subcommands(&self) -> impl Iterator<Item = &'static Self> {
        let all = if let Run::Subcommands(all) = self.run { all } else { &[] };
        all.iter().filter(|subcommand| subcommand.name != self.name)
    }

    #[inline]
    pub fn has(&self, flag: Flag) -> bool {
        self.flags.contains(&flag)
    }

    #[inline]
    pub fn writes(&self) -> bool {
        matches!(self.effect, Effect::Write | Effect::Grow)
    }
}

impl Arity {
    #[inline]
    pub fn allows(self, argc: usize) -> bool {
        match self {
            Self::Exactly(wanted) => argc == wanted,
            Self::AtLeast(least) => argc >= least,
        }
    }
}

impl Keys {
    /// Every argument.
    pub const ALL: Self = Self::Rest { first: 1, step: 1 };

    /// The keys of a request with the right arity. There are none if its count of keys is
    /// invalid, which the handler has to report before it touches any.
    pub fn positions(self, args: Args<'_>) -> KeyPositions {
        let (range, step) = match self {
            Self::None | Self::AllShards | Self::OfSession(_) => (0..0, 1),
            Self::At(at) => (at..at + 1, 1),
            Self::Pair(at) => (at..at + 2, 1),
            Self::Rest { first, step } => (first..args.len(), step),
            Self::Streams { .. } => (super::streams::read::keys(args), 1),
            Self::AllButLast => (1..args.len() - 1, 1),
            Self::Counted { count_at, step } => {
                let count = super::parse::int(args.at(count_at)).unwrap_or(0).max(0) as usize;
                let end = count.saturating_mul(step).saturating_add(count_at + 1);
                (if end <= args.len() { count_at + 1..end } else { 0..0 }, step)
            }
            Self::OneThenCounted => {
                let counted = Self::Counted { count_at: 2, step: 1 }.positions(args);
                return KeyPositions { lone: (counted.len() > 0).then_some(1), ..counted };
            }
            Self::OneThenFound(find) => {
                let found = find(args).at.map_or(Self::None, Self::At).positions(args);
                return KeyPositions { lone: Some(1), ..found };
            }
        };
        KeyPositions { lone: None, spaced: range.step_by(step) }
    }

    /// Whether a request may use any key at all, beside those that it names.
    pub fn reach_all_shards(self, args: Args<'_>) -> bool {
        match self {
            Self::OneThenFound(find) => find(args).any,
            other => matches!(other, Self::AllShards),
        }
    }

    /// Whether a request names them in its arguments.
    pub fn are_named(self) -> bool {
        !matches!(self, Self::None | Self::AllShards | Self::OfSession(_))
    }

    /// How many arguments belong to each key.
    pub fn step(self) -> usize {
        match self {
            Self::Rest { step, .. } | Self::Counted { step, .. } => step,
            _ => 1,
        }
    }
}
