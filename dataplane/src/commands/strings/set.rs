//! SET and the other commands that replace whole strings.

use heatsink_engine::{Expiry, Key};

use super::get_before_write;
use super::guard::Guard;
use crate::commands::Arity::{self, AtLeast, Exactly};
use crate::commands::deadline::{Lifetime, Scale};
use crate::commands::parse::{self, Options};
use crate::commands::{
    Call, Command, CommandError, Effect, Gather, Handler, Keys, Outcome, Run, View,
};
use crate::protocol::{Args, Reply};

const PAIRS: Keys = Keys::Rest { first: 1, step: 2 };
const COUNTED_PAIRS: Keys = Keys::Counted { count_at: 1, step: 2 };

const fn single(name: &'static str, arity: Arity, handler: Handler) -> Command {
    Command::new(name, arity, Keys::At(1), Effect::Grow, Run::Data(handler))
}

pub const COMMANDS: &[Command] = &[
    single("set", AtLeast(3), set),
    single("setnx", Exactly(3), msetnx),
    single("setex", Exactly(4), |view, call, reply| setex(Scale::Seconds, view, call, reply)),
    single("psetex", Exactly(4), |view, call, reply| setex(Scale::Millis, view, call, reply)),
    single("getset", Exactly(3), getset),
    Command::new("mset", AtLeast(3), PAIRS, Effect::Grow, Run::EachKey(mset, Gather::Ok)),
    Command::new("msetnx", AtLeast(3), PAIRS, Effect::Grow, Run::Data(msetnx)),
    Command::new("msetex", AtLeast(4), COUNTED_PAIRS, Effect::Grow, Run::Data(msetex)),
];

/// What has to hold for a key to be written.
#[derive(Clone, Copy, Default)]
enum Condition<'a> {
    #[default]
    Always,
    Absent,
    Present,
    Holding(Guard<'a>),
}

impl Condition<'_> {
    fn holds(self, view: &mut View<'_>, key: Key<'_>) -> Outcome<bool> {
        match self {
            Self::Always => Ok(true),
            Self::Absent => Ok(view.get(key).is_none()),
            Self::Present => Ok(view.get(key).is_some()),
            Self::Holding(guard) => guard.admits(view.string(key)?),
        }
    }
}

#[derive(Default)]
struct SetOptions<'a> {
    condition: Condition<'a>,
    lifetime: Lifetime<'a>,
    get: bool,
}

impl<'a> SetOptions<'a> {
    fn parse(mut options: Options<'a>, one_key: bool) -> Outcome<Self> {
        use Condition::{Absent, Always, Holding, Present};
        let mut it = Self::default();
        while let Some(keyword) = options.keyword() {
            match (keyword.as_str(), it.condition) {
                ("nx", Always | Absent) => it.condition = Absent,
                ("xx", Always | Present) => it.condition = Present,
                ("get", _) if one_key => it.get = true,
                ("keepttl", _) => it.lifetime.choose(Lifetime::Keep)?,
                (word, Always) if one_key && word.starts_with("if") => {
                    let guard = Guard::named(word, options.value()?);
                    it.condition = Holding(guard.ok_or(CommandError::Syntax)?);
                }
                (word, _) => it.lifetime.read(word, &mut options)?,
            }
        }
        Ok(it)
    }
}

fn set(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    if call.args.len() > 3 {
        return set_with_options(view, call, reply);
    }
    view.store(call.key(), call.args.at(2).into(), Expiry::Never, "set");
    reply.ok();
    Ok(())
}

#[inline(never)]
fn set_with_options(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let options = SetOptions::parse(Options::new(call.args, 3), true)?;
    let expiry = options.lifetime.expiry(Expiry::Never, view.now, call)?;
    let allowed = options.condition.holds(view, call.key())?;
    match (options.get, allowed) {
        (true, _) => get_before_write(view, call, reply)?,
        (false, true) => reply.ok(),
        (false, false) => reply.nil(),
    }
    if allowed {
        view.store(call.key(), call.args.at(2).into(), expiry, "set");
    }
    Ok(())
}

fn setex(scale: Scale, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let deadline = scale.positive(&call.args[2], view.now, call)?;
    view.store(call.key(), call.args.at(3).into(), Expiry::At(deadline), "set");
    reply.ok();
    Ok(())
}

fn getset(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    get_before_write(view, call, reply)?;
    view.store(call.key(), call.args.at(2).into(), Expiry::Never, "set");
    Ok(())
}

fn mset(view: &mut View<'_>, key: Key<'_>, pair: Args<'_>, _: &mut Reply) -> i64 {
    view.store(key, pair.at(1).into(), Expiry::Never, "set");
    0
}

/// Sets all of the call's keys if the condition holds for each, and replies whether it did.
fn set_all(
    condition: Condition<'_>,
    expiry: Expiry,
    view: &mut View<'_>,
    call: &Call<'_>,
    reply: &mut Reply,
) -> Outcome {
    let positions = call.resolved.command.keys.positions(call.args);
    for at in positions.clone() {
        if !condition.holds(view, call.key_at(at))? {
            reply.int(0);
            return Ok(());
        }
    }
    positions
        .for_each(|at| view.store(call.key_at(at), call.args.at(at + 1).into(), expiry, "set"));
    reply.int(1);
    Ok(())
}

fn msetnx(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    if !call.resolved.has_whole_pieces(call.args) {
        return Err(CommandError::Arity(call.name()));
    }
    set_all(Condition::Absent, Expiry::Never, view, call, reply)
}

fn msetex(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let Ok(count @ 1..) = parse::int32(&call.args[1]) else {
        return Err(CommandError::other("invalid numkeys value or out of range"));
    };
    let first_option = 2 + 2 * count as usize;
    if first_option > call.args.len() {
        return Err(CommandError::Syntax);
    }
    let options = SetOptions::parse(Options::new(call.args, first_option), false)?;
    let expiry = options.lifetime.expiry(Expiry::Never, view.now, call)?;
    set_all(options.condition, expiry, view, call, reply)
}
