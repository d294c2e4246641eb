//! `heatsink-bench load`: one load against a server that is already running.

use std::net::ToSocketAddrs;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use clap::builder::PossibleValuesParser;

use crate::control::Control;
use crate::generator::{Load, Pace, Protocol};
use crate::lab::parse_seconds;
use crate::measure::Subject;
use crate::progress::Progress;
use crate::report::{Entry, Report};
use crate::system;
use crate::workload::{Action, Popularity, Verb, Workload, profiles};

/// The flags of `load`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The server's host
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The server's port
    #[arg(long, default_value_t = 6379)]
    port: u16,
    /// The protocol of the load's connections
    #[arg(long, value_enum, default_value_t = Protocol::Resp)]
    protocol: Protocol,
    /// How many connections send the load
    #[arg(long, default_value_t = 50)]
    connections: usize,
    /// Closed loop: the requests that a connection sends before it awaits their replies
    #[arg(long, default_value_t = 1)]
    pipeline: usize,
    /// Open loop: requests a second, sent whether or not replies have come
    #[arg(long, conflicts_with = "pipeline")]
    rate: Option<u64>,
    /// How long to measure
    #[arg(long, default_value = "5", value_parser = parse_seconds)]
    seconds: Duration,
    /// Commands and their weights, as in get:9,set:1; also add, replace, incr and del
    #[arg(long, default_value = "get", value_delimiter = ',', value_parser = parse_action)]
    mix: Vec<Action>,
    /// How many different keys; 1 puts all the load on one key
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1..))]
    keys: u32,
    /// Choose keys by Zipf's law with this exponent [default: uniformly]
    #[arg(long, value_name = "ALPHA")]
    zipf: Option<f64>,
    /// The length of each key
    #[arg(long, default_value_t = 16)]
    key_bytes: usize,
    /// The length of each value
    #[arg(long, default_value_t = 64)]
    value_bytes: usize,
    /// Take mix, skew, sizes and TTLs from one of Twitter's cache clusters
    #[arg(
        long,
        conflicts_with_all = ["mix", "zipf", "key_bytes", "value_bytes"],
        value_parser = PossibleValuesParser::new(profiles::ALL.iter().map(|profile| profile.name)),
    )]
    profile: Option<String>,
    /// Do not store the keys first, and accept misses
    #[arg(long)]
    no_preload: bool,
    /// The seed of the choice of keys and commands
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Run on this CPU and poll instead of sleeping; choose one that the server does not use
    #[arg(long)]
    cpu: Option<usize>,
    /// The server's process, for its CPU time [default: from INFO, on loopback]
    #[arg(long)]
    pid: Option<u32>,
}

fn parse_action(text: &str) -> Result<Action> {
    let (name, weight) = text.split_once(':').unwrap_or((text, "1"));
    let verb = Verb::from_str(name, true).ok();
    let verb = verb.context("the commands are get, set, add, replace, incr and del")?;
    Ok(Action { verb, ttl_secs: None, weight: weight.parse().context("a weight is a number")? })
}

/// Sends the load and reports on it.
pub fn run(args: Args) -> Result<Report> {
    let workload = match args.profile.as_deref().and_then(profiles::find) {
        Some(profile) => profile.workload(args.keys),
        None => Workload {
            keys: args.keys,
            elements: None,
            key_bytes: args.key_bytes,
            value_bytes: args.value_bytes,
            text: false,
            popularity: args.zipf.map_or(Popularity::Uniform, Popularity::Zipf),
            mix: args.mix,
        },
    };
    let load = Load {
        workload,
        protocol: args.protocol,
        tls: false,
        waits_for_replica: false,
        connections: args.connections,
        pace: args.rate.map_or(Pace::Pipeline(args.pipeline), Pace::Rate),
        preload: !args.no_preload,
        seed: args.seed,
    };
    load.validate()?;
    let found = (args.host.as_str(), args.port).to_socket_addrs().ok();
    let address = found.and_then(|addresses| addresses.min_by_key(|address| address.is_ipv6()));
    let address = address.with_context(|| format!("cannot find the host {:?}", args.host))?;
    args.cpu.map(system::pin).transpose()?;

    let mut control = Control::connect(address)?;
    let pid = args.pid.or_else(|| {
        let pid = control.info().and_then(|info| info.number("process_id")).ok()? as u32;
        // A server in a container calls itself 1, and its ids mean nothing here.
        (address.ip().is_loopback() && pid > 1 && system::cpu_time(pid).is_ok()).then_some(pid)
    });
    let subject = Subject { address, pid, server: None, apart: args.cpu.is_some() };
    let progress = Progress::new(2);
    progress.step("preloading".into());
    subject.preload(&load)?;
    progress.step("measuring".into());
    let median = subject.measure(&load, args.seconds, &progress)?;

    let (row, repeats_per_sec) = ("load".into(), vec![median.requests_per_sec]);
    let entry = Entry { row, server: address.to_string(), load, median, repeats_per_sec };
    Ok(Report { runs: vec![entry], ..Report::default() })
}
