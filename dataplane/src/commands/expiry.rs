//! Setting and reading a key's deadline.

use heatsink_engine::Row;

use super::Arity::{AtLeast, Exactly};
use super::deadline::Scale::{self, Millis, Seconds, UnixMillis, UnixSeconds};
use super::parse::{self, Options};
use super::{Call, Command, CommandError, Effect, Handler, Keys, Outcome, Run, View};
use crate::protocol::Reply;

const fn setter(name: &'static str, handler: Handler) -> Command {
    Command::new(name, AtLeast(3), Keys::At(1), Effect::Write, Run::Data(handler))
}

const fn getter(name: &'static str, handler: Handler) -> Command {
    Command::new(name, Exactly(2), Keys::At(1), Effect::Read, Run::Data(handler))
}

pub const COMMANDS: &[Command] = &[
    setter("expire", |view, call, reply| expire(Seconds, view, call, reply)),
    setter("pexpire", |view, call, reply| expire(Millis, view, call, reply)),
    setter("expireat", |view, call, reply| expire(UnixSeconds, view, call, reply)),
    setter("pexpireat", |view, call, reply| expire(UnixMillis, view, call, reply)),
    getter("ttl", |view, call, reply| ttl(Seconds, view, call, reply)),
    getter("pttl", |view, call, reply| ttl(Millis, view, call, reply)),
    getter("expiretime", |view, call, reply| ttl(UnixSeconds, view, call, reply)),
    getter("pexpiretime", |view, call, reply| ttl(UnixMillis, view, call, reply)),
    Command::new("persist", Exactly(2), Keys::At(1), Effect::Write, Run::Data(persist)),
];

/// NX, XX, GT and LT.
#[derive(Default)]
pub struct Conditions {
    unset: bool,
    set: bool,
    later: bool,
    sooner: bool,
}

impl Conditions {
    pub fn parse(mut options: Options<'_>) -> Outcome<Self> {
        let mut it = Self::default();
        while let Some(keyword) = options.keyword() {
            match keyword.as_str() {
                "nx" => it.unset = true,
                "xx" => it.set = true,
                "gt" => it.later = true,
                "lt" => it.sooner = true,
                _ => {
                    let option = options.last();
                    return Err(CommandError::other(format!("Unsupported option {option}")));
                }
            }
        }
        let clash = if it.unset && (it.set || it.later || it.sooner) {
            "NX and XX, GT or LT"
        } else if it.later && it.sooner {
            "GT and LT"
        } else {
            return Ok(it);
        };
        Err(CommandError::other(format!("{clash} options at the same time are not compatible")))
    }

    /// No deadline counts as later than any.
    pub fn allow(&self, old: Option<u64>, new: u64) -> bool {
        match old {
            None => !self.set && !self.later,
            Some(old) => !self.unset && (!self.later || new > old) && (!self.sooner || new < old),
        }
    }
}

fn expire(scale: Scale, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let conditions = Conditions::parse(Options::new(call.args, 3))?;
    let deadline = scale.deadline(parse::int(&call.args[2])?, view.now, call)?;
    let allowed = view.get(call.key()).map(|row| conditions.allow(row.deadline(), deadline));
    // A past deadline is a delete, which voids a lease even on an absent key.
    if allowed != Some(false) {
        view.expire(call.key(), deadline);
    }
    reply.int((allowed == Some(true)).into());
    Ok(())
}

fn ttl(scale: Scale, view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.int(match view.get(call.key()).map(Row::deadline) {
        None => -2,
        Some(None) => -1,
        Some(Some(deadline)) => scale.show(deadline, view.now),
    });
    Ok(())
}

fn persist(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.int(view.persist(call.key()).into());
    Ok(())
}
