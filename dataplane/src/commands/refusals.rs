//! The commands that stand in for requests that cannot run.

use super::error::excerpt;
use super::{Arity, Call, Command, CommandError, Context, Effect, Flag, Keys, Outcome, Run, table};
use crate::protocol::Reply;

const fn refusal(explain: fn(&mut Context<'_>, &Call<'_>, &mut Reply) -> Outcome) -> Command {
    Command::new("NULL", Arity::AtLeast(1), Keys::None, Effect::None, Run::Session(explain))
        .with(&[Flag::Refusal])
}

pub static UNKNOWN: Command = refusal(unknown);

pub static WRONG_ARITY: Command = refusal(|_, call, _| {
    Err(CommandError::Arity(table::find(call.args).expect("the command was found before").name))
});

pub static KEY_TOO_LONG: Command =
    refusal(|_, _, _| Err(CommandError::other("key is past the limit of 1 MB")));

pub static CROSS_SLOT: Command = refusal(|_, _, _| Err(crate::cluster::CROSS_SLOT));

fn unknown(_: &mut Context<'_>, call: &Call<'_>, _: &mut Reply) -> Outcome {
    let name = excerpt(&call.args[0]);
    if table::named(&call.args[0]).is_some() {
        let (word, parent) = (excerpt(&call.args[1]), name.to_uppercase());
        return Err(CommandError::other(format!(
            "unknown subcommand '{word}'. Try {parent} HELP."
        )));
    }
    let mut shown = String::new();
    for argument in call.args.from(1) {
        let Some(room @ 1..) = 128usize.checked_sub(shown.len()) else { break };
        shown += &format!("'{}' ", excerpt(&argument[..argument.len().min(room)]));
    }
    Err(CommandError::other(format!("unknown command '{name}', with args beginning with: {shown}")))
}
