//! Rows about collections and scripts.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::race::Race;
use crate::generator::{Generator, Load, Pace};
use crate::lab::{Lab, Row, Trial, median_by};
use crate::measure::Latency;
use crate::report::{Target, Unit};
use crate::resp::Reply;
use crate::server::{Engine, Product, Server};
use crate::system;
use crate::workload::{Call, Dataset, Kind, PAGE, Verb, Workload};

const ELEMENTS: u32 = 1_000_000;
/// The members of a hot sorted set.
const LEADERBOARD: u32 = 10_000;
const TARGET: f64 = 2.0;
const TRIM_SECONDS: u64 = 600;
const MAX_STALL_US: f64 = 1000.0;
/// The probe sends the delete at its first tick, and must outlast that.
const SHORTEST_PROBE: Duration = Duration::from_millis(300);

/// The common writes and reads of each type, and the durable writes to one hot key.
pub fn races(lab: &Lab, repeats: usize) -> Vec<Row<'_>> {
    use Call::{Hget, Hset, Lpush, Lrange, Sadd, Sismember, Zadd, Zrange, Zscore};
    let race = |name: &str, workload, depth, engine| {
        let load = Load::new(workload, Pace::Pipeline(depth));
        Race::against_peers(lab, load, engine, TARGET).row(lab, name, repeats)
    };
    let mut rows = Vec::new();
    for call in [Hset, Hget, Lpush, Lrange, Sadd, Sismember, Zadd, Zscore, Zrange] {
        let family = call.kind().expect("a call on a collection").family();
        let command = Verb::Call(call).command().to_lowercase();
        for (size, elements) in [("small", PAGE), ("large", ELEMENTS)] {
            let workload = Workload::on_collections(&[call], ELEMENTS / elements, elements);
            rows.push(race(&format!("{family}-{command}-{size}"), workload, 64, Engine::Memory));
        }
    }
    let leaderboard = Workload::on_collections(&[Call::Zincrby], 1, LEADERBOARD);
    rows.push(race("durable-zincrby-32", leaderboard, 32, Engine::Durable));
    let limiter = Workload::of(Verb::Call(Call::Limit), 1);
    rows.push(race("durable-limiter-32", limiter, 32, Engine::Durable));
    rows
}

/// Whether rate and memory stay level while one sorted set is added to and trimmed.
pub fn trim(lab: &Lab, product: Product) -> Row<'_> {
    let run = move |trial: &mut Trial<'_>| {
        let workload = Workload::on_collections(&[Call::Append, Call::Trim], 1, LEADERBOARD);
        let (load, span) = (Load::new(workload, Pace::Pipeline(32)), lab.span(TRIM_SECONDS));
        let dataset = Dataset::new(&load.workload)?;
        let (mut rates, mut megabytes) = (Vec::new(), Vec::new());
        lab.with_server((product, Engine::Durable, 1), |server| {
            let subject = server.subject();
            subject.preload(&load)?;
            let mut generator =
                Generator::connect(subject.address, &load, &dataset, subject.apart)?;
            for nth in 0..10 {
                server.gather_threads();
                let progress = |passed| trial.progress.within_step(span * nth / 10 + passed, span);
                let run = generator.run(span / 10, progress)?;
                rates.push((run.tally.replies as f64 / run.elapsed.as_secs_f64()).round());
                megabytes.push((system::resident_bytes(server.pid())? >> 20) as f64);
            }
            Ok(())
        })?;

        let list = |figures: &[f64]| {
            figures.iter().map(|&figure| Unit::Count.show(figure)).collect::<Vec<_>>().join(" ")
        };
        let median = |figures: &[f64]| median_by(figures.to_vec(), |&x| x).unwrap_or(f64::NAN);
        let peak = |figures: &[f64]| figures.iter().copied().fold(0.0, f64::max);
        let mut find = |what, figure, target, basis| {
            trial.find(what, figure, Unit::Ratio, target, format!("{}: {basis}", product.name()));
        };
        let drift = median(&rates[7..]) / median(&rates[..3]);
        let basis = format!("{} a second", list(&rates));
        find("Rate, last three tenths against first", drift, Target::AtLeast(0.9), basis);
        let slowest = rates.iter().copied().fold(f64::MAX, f64::min);
        let basis = format!("{} against {}", list(&[slowest]), list(&[median(&rates)]));
        find(
            "Slowest tenth against the median",
            slowest / median(&rates),
            Target::AtLeast(0.8),
            basis,
        );
        let growth = peak(&megabytes[5..]) / peak(&megabytes[..5]);
        let basis = format!("{} MiB", list(&megabytes));
        find("Peak memory, second half against first", growth, Target::AtMost(1.1), basis);
        Ok(())
    };
    Row::single("trim", "A hot sorted set, added to and trimmed, durable (only by name)", run)
}

/// The longest that a reader of another key waits while a large collection is deleted and freed.
pub fn delete(lab: &Lab, product: Product, kind: Kind, repeats: usize) -> Row<'_> {
    let engines: Vec<Engine> =
        [Engine::Memory, Engine::Durable].into_iter().filter(|&e| product.supports(e)).collect();
    let steps = engines.len() * repeats;
    let run = move |trial: &mut Trial<'_>| {
        let span = lab.span(1).max(SHORTEST_PROBE);
        for &engine in &engines {
            let (mut quiet, mut deleting) = (Vec::new(), Vec::new());
            for _ in 0..repeats {
                trial.step(engine.name());
                let [without, with] =
                    lab.with_server((product, engine, 1), |server| stalls(server, kind, span))?;
                quiet.push(without);
                deleting.push(with);
            }
            let list = |stalls: &[f64]| {
                stalls.iter().map(|&us| Unit::Microseconds.show(us)).collect::<Vec<_>>().join(", ")
            };
            let (name, with, without) = (product.name(), list(&deleting), list(&quiet));
            let basis = format!("{name}: {with}; without a delete {without}");
            let what = format!("Longest stall, {}", engine.name());
            // A stall that the delete causes comes in every run. One that the machine causes does not.
            let stall = deleting.into_iter().reduce(f64::min).context("no run was made")?;
            trial.find(&what, stall, Unit::Microseconds, Target::AtMost(MAX_STALL_US), basis);
        }
        Ok(())
    };
    let title = "Longest stall while 1M elements are deleted (only by name)".into();
    Row { name: format!("delete-{}", kind.family()), title, steps, run: Box::new(run) }
}

/// The longest wait in microseconds over `span` without a delete, then over `span` with one.
fn stalls(server: &Server, kind: Kind, span: Duration) -> Result<[f64; 2]> {
    let (subject, mut control) = (server.subject(), server.control()?);
    let probe = Load { connections: 1, ..Load::new(Workload::of(Verb::Get, 1), Pace::Pipeline(1)) };
    subject.preload(&probe)?;
    let doomed = Dataset::new(&Workload::on_collections(&[], 1, ELEMENTS))?;
    control.fill(kind, &doomed, ELEMENTS)?;
    subject.settle()?;

    let dataset = Dataset::new(&probe.workload)?;
    let mut generator = Generator::connect(subject.address, &probe, &dataset, subject.apart)?;
    server.gather_threads();
    let mut quiet = generator.run(span, |_| {})?;
    let mut sent = None;
    let mut deleting = generator.run(span, |_| {
        sent.get_or_insert_with(|| control.send(&[b"DEL", &doomed.collection_name(0)[..]]));
    })?;
    sent.context("the run ended before the delete; raise --seconds")??;
    let reply = control.receive()?;
    ensure!(reply == Reply::Integer(1), "DEL gave {reply}");

    ensure!(
        control.info()?.number("lazyfree_pending_objects")? == 0,
        "the collection was not yet freed after {span:?}; raise --seconds"
    );
    Ok([&mut quiet, &mut deleting].map(|run| Latency::of(run.tally.latency()).max))
}
