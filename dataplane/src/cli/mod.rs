//! The `heatsink` command line.

mod backup;
mod check;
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

use clap::{Arg, ArgMatches, Command, value_parser};
use clap_complete::Shell;

pub(crate) use endpoint::Endpoint;

/// In place of a file, names standard input or output.
const STANDARD_STREAM: &str = "-";

/// Why a subcommand failed. It displays as one line, with the cause and the remedy.
type Failure = Box<dyn Error>;

/// A failure that the log has already told of.
#[derive(Debug, thiserror::Error)]
#[error("see the log")]
struct Logged;

fn command() -> Command {
    Command::new("heatsink")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(serve::command())
        .subcommand(cluster::command())
        .subcommand(check::command())
        .subcommand(crate::top::command())
        .subcommand(backup::command())
        .subcommand(restore::command())
        .subcommand(import::command())
        .subcommand(crate::doctor::command())
        .subcommand(
            Command::new("completions")
                .about("Print the script by which a shell completes this program's arguments")
                .arg(Arg::new("shell").required(true).value_parser(value_parser!(Shell))),
        )
}

/// Runs the subcommand that the process's arguments name. The exit code is 1 if it fails, and 2 if
/// the arguments make no sense.
pub fn run() -> ExitCode {
    let outcome = match command().get_matches().subcommand() {
        Some(("serve", flags)) => serve::run(flags),
        Some(("cluster", flags)) => cluster::run(flags),
        Some(("check", flags)) => check::run(flags),
        Some(("top", flags)) => crate::top::run(flags).map_err(Failure::from),
        Some(("backup", flags)) => backup::run(flags),
        Some(("restore", flags)) => restore::run(flags),
        Some(("import", flags)) => import::run(flags),
        Some(("doctor", flags)) => crate::doctor::run(flags),
        Some(("completions", flags)) => print_completions(flags),
        _ => unreachable!("clap admits only the declared subcommands"),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) if failure.is::<Logged>() => ExitCode::FAILURE,
        Err(failure) => {
            say(failure);
            ExitCode::FAILURE
        }
    }
}

fn print_completions(flags: &ArgMatches) -> Result<(), Failure> {
    let (shell, mut script) =
        (*flags.get_one::<Shell>("shell").expect("it is required"), Vec::new());
    clap_complete::generate(shell, &mut command(), "heatsink", &mut script);
    Ok(io::stdout().write_all(&script)?)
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
