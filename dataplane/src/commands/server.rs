//! TIME and SHUTDOWN.

use std::time::SystemTime;

use super::Arity::{AtLeast, Exactly};
use super::parse::Options;
use super::{Call, Command, CommandError, Context, Flag, Outcome};
use crate::protocol::Reply;

pub const COMMANDS: &[Command] = &[
    Command::keyless("time", Exactly(1), time),
    Command::keyless("shutdown", AtLeast(1), shutdown).with(&[Flag::NoMulti]),
];

fn time(_: &mut Context<'_>, _: &Call<'_>, reply: &mut Reply) -> Outcome {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    reply.array(2);
    reply.bulk(now.as_secs().to_string());
    reply.bulk(now.subsec_micros().to_string());
    Ok(())
}

/// The options change nothing: there is no snapshot to save or skip, and no write that a backup lacks.
fn shutdown(cx: &mut Context<'_>, call: &Call<'_>, reply: &mut Reply) -> Outcome {
    let mut options = Options::new(call.args, 1);
    let (mut save, mut no_save, mut abort, mut other) = (false, false, false, false);
    while let Some(keyword) = options.keyword() {
        match keyword.as_str() {
            "save" => save = true,
            "nosave" => no_save = true,
            "abort" => abort = true,
            "now" | "force" | "safe" => other = true,
            _ => return Err(CommandError::Syntax),
        }
    }
    if (save && no_save) || (abort && (save || no_save || other)) {
        return Err(CommandError::Syntax);
    }
    if abort {
        return Err(CommandError::other("No shutdown in progress."));
    }
    // A RESP client takes the close as the answer, but a native call needs its reply.
    if reply.is_native() {
        reply.ok();
    }
    cx.session.quitting = true;
    cx.view.node.shut_down();
    Ok(())
}
