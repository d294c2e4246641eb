//! `heatsink-bench peers`: Heatsink beside Valkey, Redis and Kvrocks, each figure by its target.

mod behaviour;
mod collections;
mod hit_ratio;
mod memory;
mod race;

use anyhow::Result;

use crate::generator::{Load, Pace};
use crate::lab::{Lab, LabArgs, Row};
use crate::report::Report;
use crate::server::{Engine, Product};
use crate::workload::{Kind, Verb, Workload};
use race::Race;

const KEYS: u32 = 1_000_000;

/// The flags of `peers`.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: LabArgs,
    /// The servers to run
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        default_value = "heatsink,valkey,redis,kvrocks"
    )]
    servers: Vec<Product>,
    /// How often each server runs each row; the median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    repeats: u8,
}

fn closed_loop(verb: Verb, keys: u32, pipeline: usize) -> Load {
    Load::new(Workload::of(verb, keys), Pace::Pipeline(pipeline))
}

fn rows(lab: &Lab, repeats: usize) -> Vec<Row<'_>> {
    use Engine::{Durable, Memory};
    use Verb::{Get, Incr, Set};
    let versus = |name: &str, (verb, keys, pipeline): (Verb, u32, usize), engine, target| {
        let load = closed_loop(verb, keys, pipeline);
        Race::against_peers(lab, load, engine, target).row(lab, name, repeats)
    };
    let mut rows = vec![
        versus("get-1", (Get, KEYS, 1), Memory, 1.2),
        versus("get-16", (Get, KEYS, 16), Memory, 2.0),
        versus("get-128", (Get, KEYS, 128), Memory, 4.0),
        versus("set-64", (Set, KEYS, 64), Memory, 3.0),
        versus("hot-get-64", (Get, 1, 64), Memory, 2.5),
        versus("durable-incr-1", (Incr, 1, 1), Durable, 1.2),
        versus("durable-incr-32", (Incr, 1, 32), Durable, 3.0),
        versus("durable-set-32", (Set, KEYS, 32), Durable, 2.0),
    ];
    for (name, verb, keys, value_bytes, pipeline) in [
        ("tls-get-1", Get, KEYS, 64, 1),
        ("tls-get-64", Get, KEYS, 64, 64),
        ("tls-large-get-4", Get, 1000, 64 << 10, 4),
        ("tls-large-set-4", Set, 1000, 64 << 10, 4),
    ] {
        let workload = Workload { value_bytes, ..Workload::of(verb, keys) };
        let load = Load { tls: true, ..Load::new(workload, Pace::Pipeline(pipeline)) };
        rows.push(Race::against_peers(lab, load, Memory, 1.0).row(lab, name, repeats));
    }
    rows.extend(collections::races(lab, repeats));
    if lab.has(Product::Heatsink) {
        rows.extend([
            Race::between_engines(closed_loop(Get, KEYS, 128), 0.9).row(
                lab,
                "durable-get-128",
                repeats,
            ),
            Race::between_users(closed_loop(Get, KEYS, 128), 0.8).row(lab, "acl-get-128", repeats),
            behaviour::merge_delay(lab, repeats),
            behaviour::idle(lab),
            behaviour::spread(lab, 2),
            behaviour::spread(lab, 4),
        ]);
    }
    rows
}

/// Runs the comparison.
pub fn run(args: Args) -> Result<Report> {
    let lab = Lab::open(args.lab, &args.servers)?;
    let repeats = args.repeats.into();
    let mut rows = rows(&lab, repeats);
    if lab.names_rows() {
        rows.extend(memory::rows(&lab));
        rows.extend(hit_ratio::rows(&lab));
        let first = args.servers[0];
        rows.push(collections::trim(&lab, first));
        rows.extend(Kind::ALL.map(|kind| collections::delete(&lab, first, kind, repeats)));
    }
    lab.run(rows)
}
