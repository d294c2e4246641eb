//! The log on standard error, as text or as JSON.

use std::env;
use std::io::{self, IsTerminal};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::settings::LogFormat;

/// For the subcommands that have no settings.
pub fn start_plain() {
    start(LogFormat::Text, Level::INFO);
}

pub fn start(format: LogFormat, level: Level) {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        // Reporting a failed write would panic, and a closed log must not end the server.
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
        LogFormat::Text => {
            lines.with_ansi(io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none()).boxed()
        }
    };
    // Libraries are heard only when something is wrong. Their details could hold a secret.
    let levels = Targets::new().with_target("heatsink", level).with_default(level.min(Level::WARN));
    tracing_subscriber::registry().with(lines).with(levels).init();
}
