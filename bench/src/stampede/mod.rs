//! `heatsink-bench stampede`: what happens when a popular entry expires, with real processes.

mod crew;
mod messages;
mod origin;
mod strategy;
pub mod worker;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;

use crate::interrupt;
use crate::lab::{Lab, LabArgs, Row, Trial, median_by};
use crate::measure::{Latency, histogram};
use crate::report::{Report, Stampede, Target, Unit};
use crate::server::{Engine, Product, Server};
use crate::system::now;
use crew::{Crew, Outcome};
use messages::{Account, Notice, Order, Steady, Wave, key_name};
use origin::Origin;
use strategy::Strategy;

const PROCESSES: usize = 8;
const POOL: usize = 20;
const QUERY_TIME: Duration = ms(100);
const POOL_PATIENCE: Duration = ms(400);
/// How far ahead a wave is announced, so that all processes start together.
const NOTICE: Duration = ms(50);

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn micros(span: Duration) -> f64 {
    span.as_secs_f64() * 1e6
}

/// The flags of `stampede`.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: LabArgs,
    /// How often the entry expires in the `expiry` and `wake` rows
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u8).range(1..))]
    expiries: u8,
}

/// Runs `work` with a fresh durable server for `strategy`, and workers connected to it.
fn with_crew<T>(
    lab: &Lab,
    strategy: Strategy,
    (processes, clients): (usize, usize),
    work: impl FnOnce(&Server, &mut Crew) -> Result<T>,
) -> Result<T> {
    lab.with_server((strategy.product(), Engine::Durable, 1), |server| {
        work(server, &mut Crew::start(lab, server, strategy, processes, clients)?)
    })
}

/// `callers` in each process ask for one key at the same moment.
fn rush(callers: usize) -> Order {
    let (spacing, scatter) = (Duration::ZERO, Duration::ZERO);
    Order::Wave(Wave { start: now() + NOTICE, keys: 1, spacing, callers, scatter })
}

/// Lets the entry expire `expiries` times, with a rush after each.
fn rushes(
    server: &Server,
    crew: &mut Crew,
    callers: usize,
    expiries: usize,
) -> Result<Vec<Outcome>> {
    let mut control = server.control()?;
    let once = |_| {
        control.call(&["SET", &key_name(0), "expired", "PX", "1"])?;
        interrupt::sleep(ms(2))?;
        crew.carry_out(rush(callers), &mut Origin::new(POOL, QUERY_TIME, POOL_PATIENCE))
    };
    (0..expiries).map(once).collect()
}

fn all_served(account: &Account) -> Result<()> {
    let Some(error) = &account.last_error else { return Ok(()) };
    bail!("{} calls failed, the last with: {}", account.errors, error.escape_debug())
}

/// The strategies side by side.
fn expiry(
    lab: &Lab,
    trial: &mut Trial<'_>,
    processes: usize,
    callers: usize,
    expiries: usize,
) -> Result<()> {
    for &strategy in Strategy::value_variants() {
        trial.step(strategy.name());
        if !lab.has(strategy.product()) {
            continue;
        }
        let outcomes = with_crew(lab, strategy, (processes, 1), |server, crew| {
            rushes(server, crew, callers / processes, expiries)
        })?;
        let loads: Vec<usize> = outcomes.iter().map(|outcome| outcome.loads.len()).collect();
        let mut account = Account::default();
        outcomes.into_iter().for_each(|outcome| account.absorb(outcome.account));
        let mut waits = histogram();
        account.waits.iter().for_each(|&nanos| waits.saturating_record(nanos));
        let total: usize = loads.iter().sum();
        trial.report.stampedes.push(Stampede {
            row: trial.name.into(),
            strategy: strategy.name(),
            loads_per_expiry: total as f64 / expiries as f64,
            errors_per_expiry: account.errors as f64 / expiries as f64,
            wait_us: Latency::of(&waits),
        });
        if strategy == Strategy::Heatsink {
            all_served(&account)?;
            let worst = loads.into_iter().max_by_key(|count| count.abs_diff(1)).unwrap_or(0);
            let basis = format!("the worst of {expiries} expiries; {total} loads in all");
            trial.find(trial.title, worst as f64, Unit::Count, Target::Exactly(1.0), basis);
        }
    }
    Ok(())
}

/// Callers of many keys arrive before, while and after each key's value is stored.
fn race(lab: &Lab, trial: &mut Trial<'_>) -> Result<()> {
    const KEYS: u32 = 10_000;
    let outcome = with_crew(lab, Strategy::Heatsink, (PROCESSES, 1), |_, crew| {
        let (start, spacing) = (now() + 4 * NOTICE, Duration::from_micros(500));
        let wave = Wave { start, keys: KEYS, spacing, callers: 1, scatter: ms(6) };
        crew.carry_out(Order::Wave(wave), &mut Origin::new(POOL, ms(1), Duration::from_secs(10)))
    })?;
    all_served(&outcome.account)?;
    let mut loads = vec![0u32; KEYS as usize];
    outcome.loads.iter().for_each(|&key| loads[key as usize] += 1);
    let wrong = loads.iter().filter(|&&count| count != 1).count();
    let basis = format!("{} loads for {} calls", outcome.loads.len(), outcome.account.waits.len());
    trial.find(trial.title, wrong as f64, Unit::Count, Target::Exactly(0.0), basis);
    Ok(())
}

/// Reports the median of `times` against `limit`, and the worst beside it.
fn find_time(trial: &mut Trial<'_>, times: Vec<Duration>, limit: Duration) {
    let (count, worst) = (times.len(), times.iter().copied().max().unwrap_or_default());
    let median = median_by(times, |&time| micros(time)).unwrap_or_default();
    let basis =
        format!("the median of {count}; the worst took {}", Unit::Microseconds.show(micros(worst)));
    trial.find(
        trial.title,
        micros(median),
        Unit::Microseconds,
        Target::AtMost(micros(limit)),
        basis,
    );
}

/// From the loader's return, so with the store and its sync, until the last waiter has the value.
fn wake(lab: &Lab, trial: &mut Trial<'_>, clients: usize, expiries: usize) -> Result<()> {
    let outcomes = with_crew(lab, Strategy::Heatsink, (PROCESSES, clients), |server, crew| {
        rushes(server, crew, 200 / PROCESSES, expiries)
    })?;
    outcomes.iter().try_for_each(|outcome| all_served(&outcome.account))?;
    let delay = |Outcome { account, .. }: &Outcome| account.last_return - account.last_load;
    find_time(trial, outcomes.iter().map(delay).collect(), ms(2));
    Ok(())
}

/// Kills each leader in mid-load, until one process is left.
fn takeover(lab: &Lab, trial: &mut Trial<'_>) -> Result<()> {
    let times = with_crew(lab, Strategy::Heatsink, (PROCESSES, 1), |_, crew| {
        let next_leader = |crew: &mut Crew| match crew.next()? {
            (worker, Notice::Query { at, .. }) => Ok((worker, at)),
            (_, Notice::Done(account)) => bail!("callers gave up: {:?}", account.last_error),
        };
        crew.broadcast(rush(200 / PROCESSES))?;
        let (mut leader, _) = next_leader(crew)?;
        let mut times = Vec::new();
        for _ in 1..PROCESSES {
            ensure!(
                crew.next_within(QUERY_TIME)?.is_none(),
                "a process did not wait for the leader"
            );
            let killed = now();
            crew.kill(leader);
            let (successor, began) = next_leader(crew)?;
            times.push(began.saturating_sub(killed));
            leader = successor;
        }
        Ok(times)
    })?;
    find_time(trial, times, ms(50));
    Ok(())
}

/// Steady readers over 100 times the entry's time to live.
fn refresh(lab: &Lab, trial: &mut Trial<'_>) -> Result<()> {
    let (ttl, ahead, query_time) = (ms(100), ms(70), ms(20));
    let outcome = with_crew(lab, Strategy::Heatsink, (4, 1), |_, crew| {
        let steady =
            Steady { until: now() + 100 * ttl, readers: 4, ttl, ahead, slow: query_time / 2 };
        crew.carry_out(Order::Steady(steady), &mut Origin::new(POOL, query_time, POOL_PATIENCE))
    })?;
    let Outcome { account, loads } = outcome;
    all_served(&account)?;
    let basis = format!("{} reads, {} loads", account.waits.len(), loads.len());
    trial.find(trial.title, account.held_up as f64, Unit::Count, Target::Exactly(0.0), basis);
    Ok(())
}

/// Runs the stampedes.
pub fn run(args: Args) -> Result<Report> {
    let lab = &Lab::open(args.lab, &[Product::Heatsink, Product::Valkey])?;
    let expiries = usize::from(args.expiries);
    let side_by_side = |processes, callers, title: &str| Row {
        name: format!("expiry-{callers}"),
        title: title.into(),
        steps: Strategy::value_variants().len(),
        run: Box::new(move |trial| expiry(lab, trial, processes, callers, expiries)),
    };
    lab.run(vec![
        side_by_side(1, 200, "Loads per expiry, 200 callers in one process"),
        side_by_side(PROCESSES, 10_000, "Loads per expiry, 10,000 callers in 8 processes"),
        Row::single("race", "Of 10,000 keys, those not loaded exactly once", |trial| {
            race(lab, trial)
        }),
        Row::single("wake-shared", "Until 200 waiters on 8 clients have the value", |trial| {
            wake(lab, trial, 1, expiries)
        }),
        Row::single("wake-apart", "Until 200 waiters on 200 clients have the value", |trial| {
            wake(lab, trial, 200 / PROCESSES, expiries)
        }),
        Row::single("takeover", "Until a killed leader's successor loads", |trial| {
            takeover(lab, trial)
        }),
        Row::single("refresh", "Reads that waited, with refresh ahead", |trial| {
            refresh(lab, trial)
        }),
    ])
}
