//! The commands behind `heatsink backup`.

use super::Arity::Exactly;
use super::{Call, Command, CommandError, Context, Effect, Flag, Keys, Outcome, Run};
use crate::backup::{self, Refusal};
use crate::protocol::Reply;

pub const COMMANDS: &[Command] = &[
    Command::new("backup.start", Exactly(1), Keys::AllShards, Effect::None, Run::Session(start))
        .with(&[Flag::NoMulti]),
    Command::keyless("backup.read", Exactly(1), read).with(&[Flag::NoMulti, Flag::Parks]),
];

impl From<Refusal> for CommandError {
    fn from(refusal: Refusal) -> Self {
        Self::other(refusal.to_string())
    }
}

fn start(cx: &mut Context<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    let (node, client) = (cx.view.node, cx.view.caller.address.client);
    node.backups.reserve(client)?;
    cx.session.backup.get_or_insert_with(|| node.backups.interest(client));
    if node.cores.len() == 1 {
        backup::cut(node, client, cx.view.partitions);
    } else {
        // Other requests of this loan may have written, and must be sealed as one transaction.
        cx.view.tally.backup = Some(client);
    }
    reply.ok();
    Ok(())
}

fn read(cx: &mut Context<'_>, _: &Call<'_>, _: &mut Reply) -> Outcome {
    cx.view.node.backups.read(cx.view.caller)?;
    Err(CommandError::Parked)
}
