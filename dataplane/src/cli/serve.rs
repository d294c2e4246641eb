//! `heatsink serve`

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::{env, thread};

use clap::{ArgMatches, Command};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;
use signal_hook::iterator::Signals;
use tracing::{Level, info, warn};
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
    let reloader = server.reloader();
    if reloader.is_some() {
        signals.add_signal(SIGHUP).map_err(|cause| format!("cannot catch signals: {cause}"))?;
    }
    info!(
        address = %server.address(),
        tls = values.tls_cert_file.is_some().then_some(true),
        plaintext = server.plaintext_address().map(tracing::field::display),
        unixsocket = values.unixsocket.as_ref().map(tracing::field::debug),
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
            for signal in signals.forever() {
                if let (SIGHUP, Some(reload)) = (signal, &reloader) {
                    match reload() {
                        Ok(()) => info!("read the certificates again"),
                        Err(error) => warn!("kept the old certificates: {error}"),
                    }
                    continue;
                }
                info!("finishing the requests in flight");
                return stopper.stop();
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
