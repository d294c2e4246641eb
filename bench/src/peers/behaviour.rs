//! Rows about Heatsink alone: the delay of merging, the cost of idling, the spread of hot reads.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{KEYS, closed_loop};
use crate::control::Info;
use crate::generator::{Load, Pace};
use crate::lab::{Lab, Row, Setup, Trial};
use crate::report::{Target, Unit};
use crate::server::{Engine, Product};
use crate::workload::{Verb, Workload};
use crate::{interrupt, system};

const DURABLE: Setup = (Product::Heatsink, Engine::Durable, 1);
const DEFAULT_WINDOW_US: u32 = 100;
/// Several writes fall into each window, and the server is far from saturated.
const MODERATE_RATE: u64 = 40_000;
/// Far past the threshold of a hot key, and within what a core on a shared CPU can serve.
const HOT_RATE: u64 = 200_000;
/// A few sampling periods, in which the server finds that the key is hot.
const TIME_TO_DETECT: Duration = Duration::from_secs(1);

/// How much later a write to a hot key is acknowledged with the merge window than without.
pub fn merge_delay(lab: &Lab, repeats: usize) -> Row<'_> {
    let run = move |trial: &mut Trial<'_>| {
        let load = Load::new(Workload::of(Verb::Incr, 1), Pace::Rate(MODERATE_RATE));
        let mut settings = [DEFAULT_WINDOW_US, 0].map(|window| (window.to_string(), Vec::new()));
        lab.with_server(DURABLE, |server| {
            for _ in 0..repeats {
                for (window, runs) in &mut settings {
                    trial.step(&format!("window {window}"));
                    server.control()?.call(&["CONFIG", "SET", "merge-window-us", window])?;
                    runs.push(server.subject().measure(&load, lab.span(1), trial.progress)?);
                }
            }
            Ok(())
        })?;
        let [with, without] = settings.map(|(window, runs)| {
            trial.record(&format!("window {window}"), &load, runs).latency_us.p50
        });
        let unit = Unit::Microseconds;
        let basis = format!("{} against {} with no window", unit.show(with), unit.show(without));
        let target = Target::AtMost(DEFAULT_WINDOW_US.into());
        trial.find(trial.title, with - without, unit, target, basis);
        Ok(())
    };
    let title = "Delay that merging adds, p50".into();
    Row { name: "merge-delay".into(), title, steps: 2 * repeats, run: Box::new(run) }
}

/// The CPU use of a server that holds data and has served writes, and is now left alone.
pub fn idle(lab: &Lab) -> Row<'_> {
    let run = move |trial: &mut Trial<'_>| {
        let span = lab.span(3);
        let share = lab.with_server(DURABLE, |server| {
            server.subject().preload(&closed_loop(Verb::Get, KEYS, 1))?;
            let _open_connection = server.control()?;
            interrupt::sleep(Duration::from_secs(1))?;
            let (began, before) = (Instant::now(), system::cpu_time(server.pid())?);
            interrupt::sleep(span)?;
            let used = system::cpu_time(server.pid())?.saturating_sub(before);
            Ok(used.div_duration_f64(began.elapsed()))
        })?;
        let basis = format!("{span:?} with {} keys", Unit::Count.show(KEYS.into()));
        trial.find(trial.title, share, Unit::Share, Target::AtMost(0.01), basis);
        Ok(())
    };
    Row::single("idle", "CPU of an idle server", run)
}

/// Which cores do the work when a server with `cores` cores gets reads of one key only.
pub fn spread(lab: &Lab, cores: usize) -> Row<'_> {
    let run = move |trial: &mut Trial<'_>| {
        // Every core can have as many connections as any other.
        let connections = 50usize.next_multiple_of(cores);
        // A closed loop would send less to a core that shares its CPU with the generator.
        let load =
            Load { connections, ..Load::new(Workload::of(Verb::Get, 1), Pace::Rate(HOT_RATE)) };
        let setup = (Product::Heatsink, Engine::Durable, cores);
        let (run, [before, after]) = lab.with_server(setup, |server| {
            let (subject, mut control) = (server.subject(), server.control()?);
            subject.preload(&load)?;
            subject.measure(&load, TIME_TO_DETECT, trial.progress)?;
            subject.observe(&load, lab.span(2), trial.progress, || control.info())
        })?;
        let reads = trial.record(Product::Heatsink.name(), &load, vec![run]).requests as f64;
        let rise = |read: &dyn Fn(&Info) -> Result<u64>| -> Result<f64> {
            Ok(read(&after)?.saturating_sub(read(&before)?) as f64)
        };

        let crossed = rise(&|info| info.number("cross_core_requests"))? / reads;
        let copied = rise(&|info| info.number("hot_copy_hits"))? / reads;
        let basis = format!("{} read from copies", Unit::Share.show(copied));
        let what = format!("Reads of one key that cross {cores} cores");
        trial.find(&what, crossed, Unit::Share, Target::AtMost(0.01), basis);

        let executed = |core| rise(&|info| info.part(&format!("core{core}"), "requests"));
        let executed = (0..cores).map(executed).collect::<Result<Vec<f64>>>()?;
        let total: f64 = executed.iter().sum();
        let shares = executed.iter().map(|count| count / total);
        let worst = shares.clone().map(|share| (share * cores as f64 - 1.0).abs()).reduce(f64::max);
        let basis = shares.map(|share| Unit::Share.show(share)).collect::<Vec<_>>().join(" ");
        let what = "Furthest core from an even share";
        trial.find(what, worst.unwrap_or(f64::NAN), Unit::Share, Target::AtMost(0.1), basis);
        Ok(())
    };
    let title = format!("GET on one key over {cores} cores");
    Row::single(&format!("hot-spread-{cores}"), &title, run)
}
