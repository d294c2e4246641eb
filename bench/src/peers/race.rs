//! Rows that compare the throughput of several servers under one load.

use anyhow::Result;

use crate::generator::{Load, Pace};
use crate::lab::{Lab, Row, Trial, median_by};
use crate::measure::Measurement;
use crate::report::{Target, Unit};
use crate::server::{Engine, Product};
use crate::workload::Verb;

const SECONDS: u64 = 2;
/// These rows are many, and some grow their collections for as long as they run.
const SECONDS_ON_COLLECTIONS: u64 = 1;
/// Long enough for several checkpoints and compactions, and for the peers' log rewrites.
const SECONDS_WITH_COMPACTION: u64 = 10;
/// A rival this many times slower than another cannot be the best, so it runs only once.
const HOPELESS: f64 = 5.0;
const MAX_ENGINE_WRITES_PER_SEC: f64 = 10_000.0;

struct Runner {
    name: &'static str,
    product: Product,
    engine: Engine,
    is_rival: bool,
    /// Whether its user is limited to a key pattern, so that every request is checked.
    is_limited: bool,
}

/// Heatsink and its rivals under one load.
pub struct Race {
    title: String,
    load: Load,
    runners: Vec<Runner>,
    seconds: u64,
    /// The least that Heatsink's throughput should be, as a multiple of the best rival's.
    target: f64,
}

fn describe(load: &Load, engine: &str) -> String {
    let command = load.workload.mix[0].verb.command();
    let keys = match (load.workload.keys, load.workload.elements) {
        (1, _) => " on one key".into(),
        (_, None) => String::new(),
        (all, Some(each)) if all == each => format!(" on one key of {each}"),
        (all, Some(each)) => format!(" on {} keys of {each}", all / each),
    };
    let size = load.workload.value_bytes;
    let keys = if load.tls { format!("{keys} of {size} bytes over TLS") } else { keys };
    match load.pace {
        Pace::Pipeline(depth) => format!("{command}{keys}, {engine}, pipeline {depth}"),
        Pace::Rate(rate) => format!("{command}{keys}, {engine}, {rate} a second"),
    }
}

impl Race {
    /// Heatsink against every peer that can give the durability of `engine`.
    pub fn against_peers(lab: &Lab, load: Load, engine: Engine, target: f64) -> Self {
        let runner = |product: Product| Runner {
            name: product.name(),
            product,
            engine,
            is_rival: product != Product::Heatsink,
            is_limited: false,
        };
        let runners = lab.products().filter(|p| p.supports(engine)).map(runner).collect();
        let seconds = match (engine, load.workload.mix[0].verb) {
            (Engine::Durable, Verb::Set) => SECONDS_WITH_COMPACTION,
            (_, Verb::Call(_)) => SECONDS_ON_COLLECTIONS,
            _ => SECONDS,
        };
        Self { title: describe(&load, engine.name()), load, runners, seconds, target }
    }

    /// Heatsink's durable engine against its memory engine.
    pub fn between_engines(load: Load, target: f64) -> Self {
        let runners = [Engine::Durable, Engine::Memory].map(|engine| Runner {
            name: engine.name(),
            product: Product::Heatsink,
            engine,
            is_rival: engine == Engine::Memory,
            is_limited: false,
        });
        let title = describe(&load, "durable against memory");
        Self { title, load, runners: runners.into(), seconds: SECONDS, target }
    }

    /// Heatsink with a limited user against Heatsink with one who has full rights.
    pub fn between_users(load: Load, target: f64) -> Self {
        let runners =
            [("limited", true), ("full rights", false)].map(|(name, is_limited)| Runner {
                name,
                product: Product::Heatsink,
                engine: Engine::Memory,
                is_rival: !is_limited,
                is_limited,
            });
        let title = describe(&load, "a limited user against full rights");
        Self { title, load, runners: runners.into(), seconds: SECONDS, target }
    }

    /// The race as a row, in which the runners take turns `repeats` times.
    pub fn row<'a>(self, lab: &'a Lab, name: &str, repeats: usize) -> Row<'a> {
        Row {
            name: name.into(),
            title: self.title.clone(),
            steps: repeats * self.runners.len(),
            run: Box::new(move |trial| self.run(lab, repeats, trial)),
        }
    }

    fn run(&self, lab: &Lab, repeats: usize, trial: &mut Trial<'_>) -> Result<()> {
        let mut results: Vec<Vec<Measurement>> = vec![Vec::new(); self.runners.len()];
        let mut merging = Vec::new();
        let mut best_rival = 0.0;
        for _ in 0..repeats {
            for (runner, runs) in self.runners.iter().zip(&mut results) {
                trial.step(runner.name);
                let is_behind = |run: &Measurement| run.requests_per_sec * HOPELESS < best_rival;
                if runner.is_rival && runs.first().is_some_and(is_behind) {
                    continue;
                }
                let (run, engine_writes) = self.lap(lab, runner, trial)?;
                if runner.is_rival {
                    best_rival = run.requests_per_sec.max(best_rival);
                }
                merging.extend(engine_writes.map(|writes| (writes, run.requests_per_sec)));
                runs.push(run);
            }
        }

        let (mut ours, mut rivals) = (None, Vec::new());
        for (runner, runs) in self.runners.iter().zip(results) {
            let median = trial.record(runner.name, &self.load, runs);
            if runner.is_rival {
                rivals.push((runner.name, median));
            } else {
                ours = Some(median);
            }
        }
        let show = |rate: f64| Unit::Count.show(rate.round());
        let best =
            rivals.into_iter().max_by(|a, b| a.1.requests_per_sec.total_cmp(&b.1.requests_per_sec));
        if let Some((ours, (rival, theirs))) = ours.zip(best) {
            let (rate, to_beat) = (ours.requests_per_sec, theirs.requests_per_sec);
            let mut basis = format!("{} against {} ({rival})", show(rate), show(to_beat));
            // Unlike throughput, this shows the whole lead when the load was the limit.
            let per_cpu = ours.requests_per_server_cpu_sec.zip(theirs.requests_per_server_cpu_sec);
            basis.extend(
                per_cpu.map(|(a, b)| format!("; {} per CPU second", Unit::Ratio.show(a / b))),
            );
            let target = Target::AtLeast(self.target);
            trial.find(&self.title, rate / to_beat, Unit::Ratio, target, basis);
        }
        if let Some((writes, requests)) = median_by(merging, |&(writes, _)| writes) {
            let basis = format!("for {} writes a second", show(requests));
            let target = Target::AtMost(MAX_ENGINE_WRITES_PER_SEC);
            trial.find("Engine writes a second", writes.round(), Unit::Count, target, basis);
        }
        Ok(())
    }

    /// One run, and the engine writes a second if Heatsink was merging writes to one key.
    fn lap(
        &self,
        lab: &Lab,
        runner: &Runner,
        trial: &Trial<'_>,
    ) -> Result<(Measurement, Option<f64>)> {
        let (setup, span) = ((runner.product, runner.engine, 1), lab.span(self.seconds));
        if runner.is_limited {
            return lab.with_server(setup, |server| {
                server.subject().preload(&self.load)?;
                server.control()?.call(&["ACL", "SETUSER", "default", "resetkeys", "~key:*"])?;
                Ok((server.subject().measure(&self.load, span, trial.progress)?, None))
            });
        }
        if setup != (Product::Heatsink, Engine::Durable, 1) || self.load.workload.keys > 1 {
            return Ok((lab.measure(setup, &self.load, span, trial)?, None));
        }
        lab.with_server(setup, |server| {
            let (subject, mut control) = (server.subject(), server.control()?);
            subject.preload(&self.load)?;
            let rows_out = || control.info()?.number("merge_rows_out");
            let (run, [before, after]) =
                subject.observe(&self.load, span, trial.progress, rows_out)?;
            let per_sec = (after - before) as f64 / run.seconds;
            Ok((run, Some(per_sec)))
        })
    }
}
