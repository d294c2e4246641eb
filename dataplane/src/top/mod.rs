//! `heatsink top`: the busiest keys and the load of a node or a cluster, live or for scripts.

mod live;
mod nodes;
mod overview;
mod plain;
mod screen;
mod text;
mod trends;
mod watcher;

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::thread;
use std::time::Duration;

use clap::{ArgMatches, Args, Command, FromArgMatches, ValueEnum, value_parser};
use heatsink_client::{HotKey, HotOrder};

use crate::cli::Endpoint;
use crate::settings::SecretFileError;
pub use text::printable;
use watcher::Watcher;

/// How many keys a report for scripts lists, unless told.
const DEFAULT_COUNT: u16 = 20;

/// Show a server's hot keys and load
#[derive(Args, Debug)]
struct Options {
    #[command(flatten)]
    server: Endpoint,
    /// Print one report and exit
    #[arg(long)]
    once: bool,
    /// Print each report as one line of JSON
    #[arg(long)]
    json: bool,
    /// What to rank keys by
    #[arg(long, value_enum, default_value_t = Sort::Requests)]
    sort: Sort,
    /// How many keys to list [default: 20, or as many as fit the screen]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=10_000))]
    count: Option<u16>,
    /// The time between reports, over which the load is averaged
    #[arg(long, value_name = "MS", default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u64).range(10..=3_600_000))]
    interval_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Sort {
    Requests,
    Reads,
    Writes,
    Bytes,
}

impl Sort {
    fn order(self) -> HotOrder {
        match self {
            Self::Requests => HotOrder::Requests,
            Self::Reads => HotOrder::Reads,
            Self::Writes => HotOrder::Writes,
            Self::Bytes => HotOrder::Bytes,
        }
    }

    fn measure(self, key: &HotKey) -> u64 {
        match self {
            Self::Requests => key.reads_per_sec.saturating_add(key.writes_per_sec),
            Self::Reads => key.reads_per_sec,
            Self::Writes => key.writes_per_sec,
            Self::Bytes => key.bytes_per_sec,
        }
    }
}

/// Why `heatsink top` gave up.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The server did not answer, or objected.
    #[error("{}", text::printable(.0.to_string().as_bytes()))]
    Server(#[from] heatsink_client::Error),
    /// The server's statistics are not those of Heatsink.
    #[error("the server's INFO has no number for {0}; run the `heatsink top` of its version")]
    Info(String),
    /// The password's file is unusable.
    #[error(transparent)]
    Password(#[from] SecretFileError),
    /// The terminal or the pipe failed.
    #[error("cannot show the report: {0}")]
    Output(#[from] io::Error),
}

pub fn command() -> Command {
    Options::augment_args(Command::new("top"))
}

/// Shows the live view on a terminal. Anything else gets one report, or with `--json` a stream.
pub fn run(flags: &ArgMatches) -> Result<(), Error> {
    let options = Options::from_arg_matches(flags).expect("the flags are those of `command`");
    let mut watcher = Watcher::connect(options.server)?;
    let interval = Duration::from_millis(options.interval_ms);
    if !options.once && !options.json && io::stdout().is_terminal() {
        return live::run(watcher, options.sort, options.count, interval);
    }
    loop {
        thread::sleep(interval);
        let overview = watcher.look(options.sort, options.count.unwrap_or(DEFAULT_COUNT))?;
        let report = if options.json { text::json(&overview) } else { plain::report(&overview) };
        match writeln!(io::stdout(), "{report}") {
            // The reader, such as `head`, has all it wants.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
            outcome => outcome?,
        }
        if options.once || !options.json {
            return Ok(());
        }
    }
}
