//! `heatsink serve`

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::{env, thread};

use clap::{ArgMatches, Command};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;
use signal_hook::iterator::Signals;
use tracing::{Level, info};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::Failure;
use crate::Server;
use crate::settings::{self, Engine};

pub(super) fn command() -> Command {
    Command::new("serve")
        .about("Run a server in the foreground, until SIGTERM, Ctrl-C or SHUTDOWN")
        .args(settings::flags())
}

pub(super) fn run(flags: &ArgMatches) -> Result<(), Failure> {
    let values = settings::load(flags, env::vars_os())?;
    log_to_stderr();

    // Caught from before the start, so that a signal during recovery also ends in a clean stop.
    let mut signals = catch_signals().map_err(|cause| format!("cannot catch signals: {cause}"))?;
    let server = Server::start(values.clone())?;
    info!(
        address = %server.address(),
        cores = values.cores,
        engine = %values.engine,
        dir = (values.engine == Engine::Durable).then_some(tracing::field::debug(&values.dir)),
        "Heatsink {} is ready",
        env!("CARGO_PKG_VERSION"),
    );

    let stopper = server.stopper();
    thread::Builder::new()
        .name("signals".to_owned())
        .spawn(move || {
            if signals.forever().next().is_some() {
                info!("finishing the requests in flight");
                stopper.stop();
            }
        })
        .map_err(|cause| format!("cannot start a thread: {cause}; raise `ulimit -u`"))?;
    server.wait()?;
    info!("stopped");
    Ok(())
}

pub(super) fn log_to_stderr() {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none())
        .with_target(false)
        // Reporting a failed write would panic, and a closed log must not end the server.
        .log_internal_errors(false);
    // The LSM library has something to say about every checkpoint.
    let levels = Targets::new().with_target("heatsink", Level::INFO).with_default(Level::WARN);
    tracing_subscriber::registry().with(lines).with(levels).init();
}

/// A second Ctrl-C ends the process at once, which loses nothing that was acknowledged.
fn catch_signals() -> io::Result<Signals> {
    let interrupted = Arc::new(AtomicBool::new(false));
    flag::register_conditional_default(SIGINT, Arc::clone(&interrupted))?;
    flag::register(SIGINT, interrupted)?;
    // Past `ulimit -f` a write should fail, as on a full disk, rather than end the process.
    flag::register(SIGXFSZ, Arc::default())?;
    Signals::new([SIGTERM, SIGINT])
}
