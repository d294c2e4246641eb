//! Rows about memory: what a key costs, and how the server behaves as keys come and go in millions.

use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};

use super::closed_loop;
use crate::control::{Control, PATIENCE};
use crate::lab::{Lab, Row, Setup, Trial};
use crate::report::{Target, Unit};
use crate::server::{Engine, Product, Server};
use crate::workload::{Dataset, Verb, Workload};
use crate::{interrupt, resp, system};

const MEMORY: Setup = (Product::Heatsink, Engine::Memory, 1);
const MB: usize = 1 << 20;
const MILLION: u32 = 1_000_000;
/// The key and the value of [`Workload::of`].
const PAYLOAD_BYTES: f64 = 80.0;
const MAX_OVERHEAD_BYTES: f64 = 20.0;
const MAX_PAUSE: Target = Target::AtMost(5_000.0);
/// In this time a server gives back the memory that it has freed.
const SETTLING: Duration = Duration::from_millis(1_300);
/// Small enough that a batch takes far less than a pause that matters.
const BATCH: usize = 200;

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

/// A connection that times each of its exchanges.
struct Probe {
    control: Control,
    longest: Duration,
}

impl Probe {
    fn new(server: &Server) -> Result<Self> {
        Ok(Self { control: server.control()?, longest: Duration::ZERO })
    }

    fn exchange(&mut self, requests: &[u8], count: usize) -> Result<()> {
        interrupt::check()?;
        let began = Instant::now();
        self.control.send_encoded(requests)?;
        (0..count).try_for_each(|_| self.control.receive().map(drop))?;
        self.longest = self.longest.max(began.elapsed());
        Ok(())
    }

    /// Sets `keys` to values of `value_bytes`, each with `options`.
    fn set(&mut self, keys: Range<u32>, value_bytes: usize, options: &[&[u8]]) -> Result<()> {
        let dataset = Dataset::new(&Workload { value_bytes, ..Workload::of(Verb::Set, 1) })?;
        let (mut name, mut requests) = (Vec::new(), Vec::new());
        let batch = (MB / value_bytes).clamp(1, BATCH);
        for first in keys.clone().step_by(batch) {
            let batch = first..keys.end.min(first + batch as u32);
            requests.clear();
            for key in batch.clone() {
                name.clear();
                dataset.write_key(Verb::Set, key, &mut name);
                let words: [&[u8]; 3] = [b"SET", &name, dataset.value(key)];
                resp::write_command(&[&words, options].concat(), &mut requests);
            }
            self.exchange(&requests, batch.len())?;
        }
        Ok(())
    }

    /// Uses `keys`, so that they outlast their neighbours.
    fn touch(&mut self, keys: impl Iterator<Item = u32>) -> Result<()> {
        let dataset = Dataset::new(&Workload::of(Verb::Get, 1))?;
        for batch in Vec::from_iter(keys).chunks(BATCH) {
            let mut requests = Vec::new();
            for &key in batch {
                let name = [dataset.prefix(Verb::Get), &Dataset::digits(key)].concat();
                resp::write_command(&[b"STRLEN", &name], &mut requests);
            }
            self.exchange(&requests, batch.len())?;
        }
        Ok(())
    }

    fn ping_for(&mut self, span: Duration) -> Result<()> {
        let began = Instant::now();
        while began.elapsed() < span {
            self.exchange(b"PING\r\n", 1)?;
        }
        Ok(())
    }

    fn number(&mut self, field: &str) -> Result<u64> {
        self.control.info()?.number(field)
    }

    /// Reports the longest exchange so far, beside that of an idle server over the same `span`.
    fn report_pause(&mut self, what: &str, span: Duration, trial: &mut Trial<'_>) -> Result<()> {
        let longest = std::mem::take(&mut self.longest);
        self.ping_for(span)?;
        let basis = format!("{} while idle", Unit::Microseconds.show(micros(self.longest)));
        trial.find(what, micros(longest), Unit::Microseconds, MAX_PAUSE, basis);
        Ok(())
    }
}

/// A connection, and the resident memory of the server with next to no keys. Its receive buffers,
/// which take the same for any number of keys, have all been used once.
fn warmed_up(server: &Server) -> Result<(Probe, usize)> {
    let mut probe = Probe::new(server)?;
    (0..500).try_for_each(|_| probe.set(0..BATCH as u32, 64, &[]))?;
    interrupt::sleep(SETTLING)?;
    probe.longest = Duration::ZERO;
    Ok((probe, system::resident_bytes(server.pid())?))
}

/// The resident bytes that each key takes beyond its key and value, once the server has settled.
fn overhead_now(server: &Server, empty: usize) -> Result<f64> {
    interrupt::sleep(SETTLING)?;
    let keys = server.control()?.info()?.part("db0", "keys")?;
    Ok(system::resident_bytes(server.pid())?.saturating_sub(empty) as f64 / keys as f64
        - PAYLOAD_BYTES)
}

/// With `evicting`, the server is given twice as many keys as it has room for.
fn overhead(lab: &Lab, evicting: bool, trial: &mut Trial<'_>) -> Result<()> {
    let mut figures = Vec::new();
    for keys in [2, 3, 4, 6, 10].map(|halves| halves * MILLION / 2) {
        figures.push(lab.with_server(MEMORY, |server| {
            let (mut probe, empty) = warmed_up(server)?;
            if evicting {
                probe.control.call(&["CONFIG", "SET", "maxmemory", &(keys * 100).to_string()])?;
            }
            probe.set(0..if evicting { 2 * keys } else { keys }, 64, &[])?;
            overhead_now(server, empty)
        })?);
    }
    let mean = figures.iter().sum::<f64>() / figures.len() as f64;
    let basis = format!("{figures:.1?} at 1, 1.5, 2, 3 and 5 million keys");
    trial.find(trial.title, mean, Unit::Count, Target::AtMost(MAX_OVERHEAD_BYTES), basis);
    Ok(())
}

fn growth(lab: &Lab, trial: &mut Trial<'_>) -> Result<()> {
    lab.with_server(MEMORY, |server| {
        let (mut probe, empty) = warmed_up(server)?;
        let (mut sizes, mut growing) = (Vec::new(), Duration::ZERO);
        for keys in [0..MILLION, MILLION..10 * MILLION] {
            let began = Instant::now();
            probe.set(keys.clone(), 64, &[])?;
            growing += began.elapsed();
            let mut figures = vec![overhead_now(server, empty)? + PAYLOAD_BYTES];
            for verb in [Verb::Get, Verb::Set] {
                let load = closed_loop(verb, keys.end, 64);
                let run = server.subject().measure(&load, lab.span(2), trial.progress)?;
                figures.push(1e9 / run.requests_per_server_cpu_sec.unwrap_or(f64::NAN));
            }
            sizes.push(figures);
        }
        let measures = [
            ("Memory for a key", "bytes", 1.05),
            ("CPU for a GET", "ns", 1.5),
            ("CPU for a SET", "ns", 1.5),
        ];
        for (nth, (what, unit, bound)) in measures.into_iter().enumerate() {
            let (few, many) = (sizes[0][nth], sizes[1][nth]);
            let (what, basis) =
                (format!("{what}, 10M against 1M"), format!("{many:.0} and {few:.0} {unit}"));
            trial.find(&what, many / few, Unit::Ratio, Target::AtMost(bound), basis);
        }
        probe.report_pause("Longest pause as the tables grow", growing, trial)
    })
}

/// A million keys with one deadline, among `lasting` that have none.
fn expiry(lab: &Lab, engine: Engine, lasting: u32, trial: &mut Trial<'_>) -> Result<()> {
    lab.with_server((Product::Heatsink, engine, 1), |server| {
        server.subject().preload(&closed_loop(Verb::Get, lasting.max(1), 1))?;
        let (mut probe, keys) = (Probe::new(server)?, lasting..lasting + MILLION);
        // The first round only finds out how far ahead the deadline has to be.
        let began = Instant::now();
        probe.set(keys.clone(), 64, &[])?;
        let ahead = 2 * began.elapsed() + Duration::from_secs(2);
        let (deadline, due) = (SystemTime::UNIX_EPOCH.elapsed()? + ahead, Instant::now() + ahead);
        probe.set(keys, 64, &[b"PXAT", deadline.as_millis().to_string().as_bytes()])?;
        ensure!(Instant::now() < due, "the keys expired before all were stored");
        interrupt::sleep(due.saturating_duration_since(Instant::now()))?;
        probe.longest = Duration::ZERO;
        while probe.number("expired_keys")? < MILLION.into() {
            ensure!(due.elapsed() < PATIENCE, "keys were left after {PATIENCE:?}");
            probe.ping_for(Duration::from_millis(50))?;
        }
        let (took, basis) = (due.elapsed(), format!("among {}", Unit::Count.show(lasting.into())));
        trial.find(trial.title, micros(took), Unit::Microseconds, Target::AtMost(5e6), basis);
        probe.report_pause("Longest pause meanwhile", took, trial)
    })
}

/// Values change their size again and again, and a tenth of each size stays in use.
fn shifting(lab: &Lab, trial: &mut Trial<'_>) -> Result<()> {
    const LIMIT: usize = 256 * MB;
    /// Each is short enough that its keys are still on probation when they are read.
    const ROUNDS: u32 = 40;
    lab.with_server(MEMORY, |server| {
        let (mut probe, mut peak, mut next) = (Probe::new(server)?, 0, 0);
        probe.control.call(&["CONFIG", "SET", "maxmemory", &LIMIT.to_string()])?;
        for bytes in [100, 700, 3_000, 20_000, 200_000, 40, 2 * MB, 300] {
            let each = (2 * LIMIT / (bytes + 32)) as u32 / ROUNDS;
            for _ in 0..ROUNDS {
                probe.set(next..next + each, bytes, &[])?;
                probe.touch((next..next + each).step_by(10))?;
                next += each;
                peak = peak.max(system::resident_bytes(server.pid())?);
            }
        }
        let bound = LIMIT + LIMIT / 4 + 64 * MB;
        let (used, basis) =
            (probe.number("used_memory")? as usize / MB, format!("{} MB", peak / MB));
        let basis = format!("{basis}, of {} MB; {used} MB of keys at the end", bound / MB);
        trial.find(
            trial.title,
            peak as f64 / bound as f64,
            Unit::Ratio,
            Target::AtMost(1.0),
            basis,
        );
        Ok(())
    })
}

/// The rows, which run only by name.
pub fn rows(lab: &Lab) -> Vec<Row<'_>> {
    let mut rows = vec![
        Row::single("memory-overhead", "Bytes beyond a key and its value", |trial| {
            overhead(lab, false, trial)
        }),
        Row::single("memory-overhead-evicting", "The same while evicting", |trial| {
            overhead(lab, true, trial)
        }),
        Row::single("memory-growth", "From 1M to 10M keys", |trial| growth(lab, trial)),
        Row::single("memory-shifting", "Resident memory against its bound", |trial| {
            shifting(lab, trial)
        }),
    ];
    for engine in [Engine::Memory, Engine::Durable] {
        for (suffix, lasting) in [("alone", 0), ("among", 9 * MILLION)] {
            let name = format!("expiry-{}-{suffix}", engine.name());
            let run = move |trial: &mut Trial<'_>| expiry(lab, engine, lasting, trial);
            rows.push(Row::single(&name, "Until 1M keys with one deadline are gone", run));
        }
    }
    rows
}
