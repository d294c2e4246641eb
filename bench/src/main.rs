//! Load generator and peer comparison for Heatsink. `docs/benchmarks.md` describes the method.

mod clients;
mod cluster;
mod control;
mod endurance;
mod generator;
mod hotzone;
mod interrupt;
mod lab;
mod load;
mod measure;
mod peers;
mod profile;
mod progress;
mod replication;
mod report;
mod resp;
mod server;
mod stampede;
mod storage;
mod suite;
mod system;
mod tune;
mod workload;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;

/// Measures Heatsink, alone and beside other servers
#[derive(Debug, Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Also write the results as JSON to this file; `-` prints JSON instead of the tables
    #[arg(long, global = true, value_name = "FILE")]
    json: Option<PathBuf>,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Send one load to a running server. It overwrites keys that begin with `key:` or `num:`
    Load(load::Args),
    /// Start Heatsink and run a short series of loads against it
    Suite(suite::Args),
    /// Compare Heatsink with Valkey, Redis and Kvrocks under equal durability
    Peers(peers::Args),
    /// Measure data ten times memory against Kvrocks, and restarts
    Storage(storage::Args),
    /// Hold 10,000 idle connections, send twice too much, and soak for 20 minutes
    Endurance(endurance::Args),
    /// Compare replicated writes with Valkey's, kill a node, and add one
    Cluster(replication::Args),
    /// Sweep the merge window and cap, plot them, and recommend settings for this host
    Tune(tune::Args),
    /// Draw a flame graph of the server under a load of `suite`, by default incr-64-resp
    Profile(profile::Args),
    /// Compare heatsink-client with the `redis` crate on Valkey
    Client(clients::Args),
    /// Let a popular entry expire under many callers, with and without single-flight
    Stampede(stampede::Args),
    /// Send most reads of a cluster to one key, with and without the HotZone
    Hotzone(hotzone::Args),
    #[command(hide = true)]
    StampedeWorker(stampede::worker::Args),
}

fn run(cli: Cli) -> Result<()> {
    interrupt::watch()?;
    system::raise_file_limit()?;
    let report = match cli.command {
        Command::Load(args) => load::run(args),
        Command::Suite(args) => suite::run(args),
        Command::Peers(args) => peers::run(args),
        Command::Storage(args) => storage::run(args),
        Command::Endurance(args) => endurance::run(args),
        Command::Cluster(args) => replication::run(args),
        Command::Tune(args) => tune::run(args),
        Command::Profile(args) => profile::run(args),
        Command::Client(args) => clients::run(args),
        Command::Stampede(args) => stampede::run(args),
        Command::Hotzone(args) => hotzone::run(args),
        Command::StampedeWorker(args) => return stampede::worker::run(args),
    }?;
    let json = serde_json::to_string_pretty(&report)? + "\n";
    if cli.json.as_ref().is_some_and(|path| path.as_os_str() == "-") {
        write!(std::io::stdout(), "{json}")?;
    } else {
        write!(std::io::stdout(), "{report}")?;
        if let Some(path) = cli.json {
            std::fs::write(&path, json)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    ensure!(report.failures.is_empty(), "not measured:\n{}", report.failures.join("\n"));
    Ok(())
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
