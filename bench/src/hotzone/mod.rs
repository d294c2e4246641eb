//! `heatsink-bench hotzone`: how evenly a cluster carries one hot key.

mod crowd;
mod model;
mod plot;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::cluster::Cluster;
use crate::lab::{Lab, LabArgs, Row, Trial};
use crate::report::{Report, Target, Unit};
use crate::server::{Engine, Product};
use crowd::{Crowd, Run};
use model::Dealing;

/// The share of reads that the hot key gets.
const HOT_SHARE: f64 = 0.9;
/// What the busiest node may take, as a multiple of the mean, and how soon that has to hold.
const EVEN: f64 = 1.15;
const SOON: Duration = Duration::from_secs(1);
const MODEL_NODES: usize = 100;
const MODEL_ZONES: [usize; 7] = [1, 2, 5, 10, 20, 50, 100];
const MODEL_CLIENTS: [usize; 2] = [1_000, 10_000];

/// The flags of `hotzone`.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: LabArgs,
    /// How many nodes the cluster has
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u16).range(3..=64))]
    nodes: u16,
    /// How many clients read, each with connections of its own
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..))]
    clients: u16,
    /// The reads a second of all clients together
    #[arg(long, default_value_t = 51_200)]
    rate: u32,
    /// The nodes' engine
    #[arg(long, value_enum, default_value = "durable")]
    engine: Engine,
    /// Write the plots, hotzone.svg and hotzone-model.svg, to this folder
    #[arg(long, value_name = "FOLDER")]
    plots: Option<PathBuf>,
}

/// The greatest of `loads`, as a multiple of their mean.
fn imbalance(loads: &[f64]) -> f64 {
    loads.iter().copied().fold(0.0, f64::max) * loads.len() as f64 / loads.iter().sum::<f64>()
}

fn live(
    lab: &Lab,
    crowd: &Crowd,
    nodes: usize,
    engine: Engine,
    trial: &mut Trial<'_>,
) -> Result<[Run; 2]> {
    let run = |name: &str, flags: &str| {
        trial.step(name);
        crowd.run(&Cluster::start(lab, nodes, engine, flags)?, trial.progress)
    };
    let (without, with) = (run("no zones", "--hotzone-nodes 0")?, run("zones", "")?);
    let [before, after] = [&without, &with].map(|run| imbalance(&run.loads_since(SOON)));
    let rate = Unit::Count.show(with.loads_since(SOON).iter().sum::<f64>().round());
    let basis = format!("from 1 s on, at {rate} commands a second; {before:.2}x without zones");
    trial.find(
        "The busiest node against the mean",
        after,
        Unit::Ratio,
        Target::AtMost(EVEN),
        basis,
    );

    let (micros, soon) = (with.even_after(EVEN).as_micros() as f64, SOON.as_micros() as f64);
    let basis = "from the first hot read to the end of the last uneven 100 ms".into();
    trial.find("Time until it is even", micros, Unit::Microseconds, Target::AtMost(soon), basis);

    let (at_owner, all) = with.hot_reads_since(SOON);
    let (share, basis) =
        (at_owner as f64 / all as f64, format!("{at_owner} of {all}, from 1 s on"));
    trial.find(
        "The key's reads that go to its owner",
        share,
        Unit::Share,
        Target::AtMost(0.01),
        basis,
    );
    Ok([without, with])
}

fn modelled(trial: &mut Trial<'_>) -> Vec<model::Point> {
    let mut points = Vec::new();
    for (clients, zones) in MODEL_CLIENTS.into_iter().flat_map(|it| MODEL_ZONES.map(|h| (it, h))) {
        let [dealt, random] = [Dealing::InTurn, Dealing::AtRandom]
            .map(|it| model::run(MODEL_NODES, zones, clients, it));
        let what = format!("Deviation of load: {clients} clients, {zones} of the nodes as zones");
        let basis = format!(
            "{} if clients chose at random; the busiest of {MODEL_NODES} nodes takes {:.2}x the mean",
            Unit::Share.show(random.deviation),
            dealt.imbalance
        );
        trial.find(&what, dealt.deviation, Unit::Share, Target::AtMost(0.01), basis);
        points.extend([dealt, random]);
    }
    points
}

/// Runs the benchmark and the simulation.
pub fn run(args: Args) -> Result<Report> {
    let lab = &Lab::open(args.lab, &[Product::Heatsink])?;
    let crowd = Crowd { clients: args.clients.into(), rate: args.rate, span: SOON + lab.span(3) };
    let plot = |name: &str, draw: &dyn Fn() -> Result<String>| {
        let Some(path) = args.plots.as_ref().map(|folder| folder.join(name)) else { return Ok(()) };
        std::fs::write(&path, draw()?).with_context(|| format!("cannot write {}", path.display()))
    };
    let real = Row {
        name: "live".into(),
        title: "Real nodes, 90% of reads on one key, without zones and with".into(),
        steps: 2,
        run: Box::new(|trial| {
            let runs = live(lab, &crowd, args.nodes.into(), args.engine, trial)?;
            plot("hotzone.svg", &|| plot::loads(&runs))
        }),
    };
    let model = Row::single("model", "The client's routing, simulated up to 100 zones", |trial| {
        let points = modelled(trial);
        plot("hotzone-model.svg", &|| plot::deviations(&points))
    });
    lab.run(vec![real, model])
}
