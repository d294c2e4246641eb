//! `heatsink serve`

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::{env, io, thread};

use clap::{ArgMatches, Command};
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;
use signal_hook::iterator::Signals;
use tracing::{error, info, warn};

use super::{Failure, Logged};
use crate::settings::{self, Engine, LogFormat, Values};
use crate::{Server, logging};

pub(super) fn command() -> Command {
    Command::new("serve")
        .about("Run a server in the foreground, until SIGTERM, Ctrl-C or SHUTDOWN")
        .args(settings::flags())
}

pub(super) fn run(flags: &ArgMatches) -> Result<(), Failure> {
    let values = settings::load(flags, env::vars_os())?;
    logging::start(values.log_format, values.log_level);
    serve(&values).map_err(|failure| match values.log_format {
        LogFormat::Text => failure,
        LogFormat::Json => {
            error!("{failure}");
            Logged.into()
        }
    })
}

fn serve(values: &Values) -> Result<(), Failure> {
    // Caught from before the start, so that a signal during recovery also ends in a clean stop.
    let mut signals = catch_signals().map_err(|cause| format!("cannot catch signals: {cause}"))?;
    let server = Server::start(values.clone())?;
    let reloader = server.reloader();
    if reloader.is_some() {
        signals.add_signal(SIGHUP).map_err(|cause| format!("cannot catch signals: {cause}"))?;
    }
    let dir = values.dir.to_string_lossy();
    info!(
        address = %server.address(),
        tls = values.tls_cert_file.is_some().then_some(true),
        plaintext = server.plaintext_address().map(tracing::field::display),
        unixsocket = values.unixsocket.as_ref().map(|path| path.to_string_lossy()).as_deref(),
        metrics = server.metrics_address().map(tracing::field::display),
        cores = values.cores,
        engine = %values.engine,
        dir = (values.engine == Engine::Durable).then_some(&*dir),
        "Heatsink {} is ready",
        env!("CARGO_PKG_VERSION"),
    );

    if let Err(error) = sd_notify::notify(&[NotifyState::Ready]) {
        warn!(%error, "cannot tell systemd that the server is ready");
    }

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

/// A second Ctrl-C ends the process at once, which loses nothing that was acknowledged.
fn catch_signals() -> io::Result<Signals> {
    let interrupted = Arc::new(AtomicBool::new(false));
    flag::register_conditional_default(SIGINT, Arc::clone(&interrupted))?;
    flag::register(SIGINT, interrupted)?;
    // Past `ulimit -f` a write should fail, as on a full disk, rather than end the process.
    flag::register(SIGXFSZ, Arc::default())?;
    Signals::new([SIGTERM, SIGINT])
}
