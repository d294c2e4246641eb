//! `heatsink-bench suite`: a short tour of Heatsink alone.

use std::time::Duration;

use anyhow::Result;

use crate::generator::{Load, Pace, Protocol};
use crate::lab::{Lab, LabArgs, Row, Trial};
use crate::report::Report;
use crate::server::{Engine, Product, Server};
use crate::workload::{Popularity, Verb, Workload, profiles};

const KEYS: u32 = 1_000_000;
/// Rows with large values use fewer keys, so that the data stays near this size.
const DATA_BYTES: usize = 128 << 20;

/// The flags of `suite`.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub lab: LabArgs,
    /// The server's engine
    #[arg(long, value_enum, default_value_t = Engine::Durable)]
    engine: Engine,
    /// The server's cores
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    cores: u16,
}

fn loads() -> Vec<(String, String, Load)> {
    let mut loads = Vec::new();
    let mut add =
        |name: &str, title: &str, mut workload: Workload, pace, protocols: &[Protocol]| {
            let fitting = DATA_BYTES / (workload.key_bytes + workload.value_bytes);
            workload.keys = workload.keys.min(fitting as u32);
            for &protocol in protocols {
                let load = Load { protocol, ..Load::new(workload.clone(), pace) };
                let (suffix, language) = match protocol {
                    Protocol::Resp => ("resp", "RESP"),
                    Protocol::Native => ("native", "native"),
                };
                loads.push((format!("{name}-{suffix}"), format!("{title}, {language}"), load));
            }
        };
    let (both, resp) = (&[Protocol::Resp, Protocol::Native], &[Protocol::Resp]);
    let get = Workload::of(Verb::Get, KEYS);
    let (shallow, deep) = (Pace::Pipeline(16), Pace::Pipeline(64));

    add("get-1", "GET, pipeline 1", get.clone(), Pace::Pipeline(1), both);
    add("get-64", "GET, pipeline 64", get.clone(), deep, both);
    add("set-64", "SET, pipeline 64", Workload::of(Verb::Set, KEYS), deep, both);
    add("incr-64", "INCR on one key, pipeline 64", Workload::of(Verb::Incr, 1), deep, both);
    let zipf = Workload { popularity: Popularity::Zipf(1.0), ..get.clone() };
    add("zipf", "GET, Zipf 1.0, pipeline 64", zipf, deep, resp);
    add("open", "GET, open loop at 50,000 a second", get, Pace::Rate(50_000), resp);
    for profile in profiles::ALL {
        let title = format!("Twitter's {}, pipeline 16", profile.name);
        add(profile.name, &title, profile.workload(KEYS), shallow, resp);
    }
    for (size, value_bytes, depth) in [("8b", 8, 64), ("4kb", 4 << 10, 16), ("1mb", 1 << 20, 1)] {
        for verb in [Verb::Get, Verb::Set] {
            let name = format!("{}-{size}", verb.command().to_lowercase());
            let title = format!("{}, {value_bytes}-byte values, pipeline {depth}", verb.command());
            let workload = Workload { value_bytes, ..Workload::of(verb, KEYS) };
            add(&name, &title, workload, Pace::Pipeline(depth), resp);
        }
    }
    loads
}

/// Calls `measure` once for each load, with a fresh server that has its keys.
pub fn run_each(
    args: Args,
    default_seconds: u64,
    measure: impl Fn(&Server, &Load, Duration, &mut Trial<'_>) -> Result<()> + Copy,
) -> Result<Report> {
    let lab = &Lab::open(args.lab, &[Product::Heatsink])?;
    let setup = (Product::Heatsink, args.engine, usize::from(args.cores));
    let row = |(name, title, load): (String, String, Load)| {
        Row::single(&name, &title, move |trial| {
            lab.with_server(setup, |server| {
                server.subject().preload(&load)?;
                measure(server, &load, lab.span(default_seconds), trial)
            })
        })
    };
    let mut report = lab.run(loads().into_iter().map(row).collect())?;
    report.notes.push(format!("Engine: {}, cores: {}", args.engine.name(), args.cores));
    Ok(report)
}

/// Runs each load once.
pub fn run(args: Args) -> Result<Report> {
    run_each(args, 1, |server, load, span, trial| {
        let run = server.subject().measure(load, span, trial.progress)?;
        trial.record(Product::Heatsink.name(), load, vec![run]);
        Ok(())
    })
}
