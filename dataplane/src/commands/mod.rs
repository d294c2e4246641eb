//! Every command, written once against its arguments and a reply sink.

mod config;
mod connection;
mod databases;
mod deadline;
mod dispatch;
mod error;
mod expiry;
mod float;
mod hot;
mod info;
mod keys;
mod lease;
mod notify;
mod parse;
mod pubsub;
mod refusals;
mod route;
mod server;
mod spec;
mod strings;
mod table;
mod transaction;
mod view;

pub use dispatch::Admission;
pub use error::{CommandError, Outcome};
pub use notify::Class;
pub use route::{Resolved, Route};
pub use spec::{Arity, Command, Effect, Flag, Gather, Handler, Keys, Piece, Run, SessionHandler};
pub use view::{Call, Context, Ran, Tally, View};

use crate::protocol::{Mark, Reply};

/// How many keys are prefetched together, so that their cache misses overlap.
pub const PREFETCH: usize = 32;

/// The most that one command may copy into its reply.
pub const MAX_REPLY_BYTES: usize = 1 << 30;

/// Replaces what a handler wrote since `mark` with its error.
#[cold]
fn fail(error: CommandError, mark: Mark, reply: &mut Reply) -> Ran {
    reply.truncate(mark);
    if error == CommandError::Parked {
        return Ran::Parked;
    }
    reply.error(error);
    Ran::Replied
}

/// Replies to `HELP` with each subcommand's usage and what it does.
fn help(reply: &mut Reply, parent: &str, subcommands: &[(&str, &str)]) -> Outcome {
    reply.array(1 + subcommands.len() * 2);
    reply.status(&format!("{parent} <subcommand> [<arg> ...]. Subcommands are:"));
    for (usage, purpose) in subcommands {
        reply.status(usage);
        reply.status(&format!("    {purpose}"));
    }
    Ok(())
}
