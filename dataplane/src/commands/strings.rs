//! Commands on strings.

use heatsink_engine::{Expiry, Row};

use super::Arity::{AtLeast, Exactly};
use super::{Call, Command, CommandError, Effect, Gather, Keys, Outcome, Run, View};
use crate::protocol::Reply;

pub const COMMANDS: &[Command] = &[
    Command::new("get", Exactly(2), Keys::At(1), Effect::Read, Run::Data(get)),
    Command::new("set", AtLeast(3), Keys::At(1), Effect::Grow, Run::Data(set)),
    Command::new(
        "mget",
        AtLeast(2),
        Keys::Rest { first: 1, step: 1 },
        Effect::Read,
        Run::EachKey(
            |view, key, _, reply| {
                reply.value_or_nil(view.get(key).map(Row::value));
                0
            },
            Gather::Array,
        ),
    ),
];

fn get(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    reply.value_or_nil(view.get(call.key()).map(Row::value));
    Ok(())
}

fn set(view: &mut View<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    if call.args.len() > 3 {
        return Err(CommandError::Syntax);
    }
    view.put(call.key(), call.args.at(2).into(), Expiry::Never);
    reply.ok();
    Ok(())
}
