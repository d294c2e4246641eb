//! Commands about the connection itself.

use super::Arity::AtLeast;
use super::{Call, Command, CommandError, Context, Effect, Flag, Keys, Outcome, Run};
use crate::protocol::Reply;

pub const COMMANDS: &[Command] =
    &[Command::new("ping", AtLeast(1), Keys::None, Effect::None, Run::Session(ping))
        .with(&[Flag::WhileSubscribed])];

fn ping(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    if call.args.len() > 2 {
        return Err(CommandError::Arity(call.name()));
    }
    match call.args.get(1) {
        message if cx.session.is_listening() => {
            reply.array(2);
            reply.bulk("pong");
            reply.bulk(message.unwrap_or_default());
        }
        Some(message) => reply.bulk(message),
        None => reply.status("PONG"),
    }
    Ok(())
}
