//! The `heatsink` command line.

mod backup;
mod cluster;
mod endpoint;
mod import;
mod link;
pub(crate) mod progress;
mod restore;
mod serve;

use std::error::Error;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Command;

pub(crate) use endpoint::Endpoint;

/// In place of a file, names standard input or output.
const STANDARD_STREAM: &str = "-";

/// Why a subcommand failed. It displays as one line, with the cause and the remedy.
type Failure = Box<dyn Error>;

fn command() -> Command {
    Command::new("heatsink")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(serve::command())
        .subcommand(cluster::command())
        .subcommand(crate::top::command())
        .subcommand(backup::command())
        .subcommand(restore::command())
        .subcommand(import::command())
}

/// Runs the subcommand that the process's arguments name. The exit code is 1 if it fails, and 2 if
/// the arguments make no sense.
pub fn run() -> ExitCode {
    let outcome = match command().get_matches().subcommand() {
        Some(("serve", flags)) => serve::run(flags),
        Some(("cluster", flags)) => cluster::run(flags),
        Some(("top", flags)) => crate::top::run(flags).map_err(Failure::from),
        Some(("backup", flags)) => backup::run(flags),
        Some(("restore", flags)) => restore::run(flags),
        Some(("import", flags)) => import::run(flags),
        _ => unreachable!("clap admits only the declared subcommands"),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            say(failure);
            ExitCode::FAILURE
        }
    }
}

/// Prints a line to standard error. With that closed, the exit code is all that is left to say.
fn say(line: impl Display) {
    let _ = writeln!(io::stderr(), "heatsink: {line}");
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_line_is_consistent() {
        super::command().debug_assert();
    }
}
