//! The `heatsink` command line.

pub(crate) mod progress;
mod serve;

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Command;

/// Why a subcommand failed. It displays as one line, with the cause and the remedy.
type Failure = Box<dyn Error>;

fn command() -> Command {
    Command::new("heatsink")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(serve::command())
        .subcommand(crate::top::command())
}

/// Runs the subcommand that the process's arguments name. The exit code is 1 if it fails, and 2 if
/// the arguments make no sense.
pub fn run() -> ExitCode {
    let outcome = match command().get_matches().subcommand() {
        Some(("serve", flags)) => serve::run(flags),
        Some(("top", flags)) => crate::top::run(flags).map_err(Failure::from),
        _ => unreachable!("clap admits only the declared subcommands"),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            // With standard error closed, the exit code is all that is left to say it with.
            let _ = writeln!(io::stderr(), "heatsink: {failure}");
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_line_is_consistent() {
        super::command().debug_assert();
    }
}
