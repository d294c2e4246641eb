//! `heatsink-bench endurance`: many idle connections, twice too much load, and a long mixed run.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;
use std::{fs, iter};

use anyhow::{Result, ensure};
use rustix::net::sockopt;

use crate::control::{self, Control};
use crate::generator::{Generator, Load, Pace};
use crate::lab::{Lab, LabArgs, Row, Setup, Trial, beside, median_by};
use crate::report::{Report, Target, Unit};
use crate::server::{Engine, Product, Server};
use crate::workload::{Action, Dataset, Popularity, Verb, Workload};
use crate::{interrupt, system};

const IDLE_CONNECTIONS: usize = 10_000;
const MIB: u64 = 1 << 20;
const MEMORY: u64 = 64 * MIB;
const MEMORY_BOUND: f64 = 1.25 * MEMORY as f64 + 64.0 * MIB as f64;

const SOAK_SECONDS: u64 = 20 * 60;
const SOAK_RATE: u64 = 5_000;
const SOAK_LOOKS: u32 = 120;
const MISCHIEF_PAUSE: Duration = Duration::from_millis(50);
const SLOW_READERS: usize = 8;

/// The flags of `endurance`.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: LabArgs,
}

fn durable(cores: usize) -> Setup {
    (Product::Heatsink, Engine::Durable, cores)
}

fn descriptors(server: &Server) -> Result<usize> {
    Ok(fs::read_dir(format!("/proc/{}/fd", server.pid()))?.count())
}

/// Reads and writes of twice as much data as fits in [`MEMORY`].
fn mixed() -> Workload {
    let mix = [(Verb::Get, 6.0), (Verb::Set, 3.0), (Verb::Incr, 1.0)];
    let mix = mix.map(|(verb, weight)| Action { verb, ttl_secs: None, weight }).into();
    let popularity = Popularity::Scattered(0.9);
    Workload { mix, popularity, value_bytes: 500, ..Workload::of(Verb::Get, 250_000) }
}

fn idle(lab: &Lab, trial: &mut Trial<'_>) -> Result<()> {
    let flags = format!("--maxclients {}", IDLE_CONNECTIONS + 10);
    lab.with_flags(durable(2), &flags, |server| {
        let before = system::resident_bytes(server.pid())?;
        let used = iter::repeat_with(|| {
            let mut client = Control::connect(server.address())?;
            client.call(&["GET", "key"])?;
            Ok(client)
        });
        let clients = used.take(IDLE_CONNECTIONS).collect::<Result<Vec<_>>>()?;
        let grown = system::resident_bytes(server.pid())?.saturating_sub(before) as f64;
        let basis = format!("{} for {}", Unit::Bytes.show(grown), clients.len());
        let each = grown / clients.len() as f64;
        trial.find(
            "Bytes for each idle connection",
            each,
            Unit::Count,
            Target::AtMost(10_000.0),
            basis,
        );
        Ok(())
    })
}

fn overload(lab: &Lab, trial: &mut Trial<'_>) -> Result<()> {
    lab.with_flags(durable(1), &format!("--maxmemory {MEMORY}"), |server| {
        let mut measure = |name, pace, seconds| -> Result<_> {
            let load = Load { connections: 500, ..Load::new(mixed(), pace) };
            let run = server.subject().measure(&load, lab.span(seconds), trial.progress)?;
            Ok(trial.record(name, &load, vec![run]))
        };
        server.subject().preload(&Load::new(mixed(), Pace::Pipeline(1)))?;
        let most = measure("all it can take", Pace::Pipeline(16), 5)?.requests_per_sec as u64;
        let calm = Pace::Rate(most / 10);
        let before = measure("before", calm, 2)?.latency_us.p50;
        let kept = measure("twice that", Pace::Rate(2 * most), 15)?.requests_per_sec / most as f64;
        let after = measure("right after", calm, 2)?.latency_us.p50;
        let peak = system::peak_resident_bytes(server.pid())? as f64;
        let basis = format!("with --maxmemory {}", Unit::Bytes.show(MEMORY as f64));
        trial.find("Peak resident memory", peak, Unit::Bytes, Target::AtMost(MEMORY_BOUND), basis);
        let basis = format!("of {} a second", Unit::Count.show(most as f64));
        trial.find(
            "Throughput kept under twice the load",
            kept,
            Unit::Share,
            Target::AtLeast(0.8),
            basis,
        );
        let basis = [after, before].map(|it| Unit::Microseconds.show(it)).join(" against ");
        trial.find(
            "Median latency right afterwards",
            after / before,
            Unit::Ratio,
            Target::AtMost(2.0),
            basis,
        );
        Ok(())
    })
}

/// What a client sends before it resets its connection.
const LAST_WORDS: [&[u8]; 8] = [
    b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$100000\r\nhalf a value",
    b"WATCH w\r\nMULTI\r\nINCR w\r\n",
    b"SUBSCRIBE news\r\nPSUBSCRIBE n*\r\n",
    b"BLPOP empty other 0\r\n",
    b"LEASE.GET absent\r\n",
    b"HELLO 3\r\nCLIENT TRACKING ON\r\nGET large\r\nGET large\r\n",
    b"PUBLISH news text\r\nLPUSH list a b\r\nLTRIM list 0 500\r\nSET brief v PX 500\r\n",
    b"EVAL \"return redis.call('HSET', 'hash', math.random(1000), 1)\" 0\r\nSCAN 0\r\n",
];

/// Resets connections in every state, and keeps a few that read far less than they ask for.
fn make_mischief(address: SocketAddr, is_done: &dyn Fn() -> bool) -> Result<u64> {
    let (mut slow, mut resets) = (Vec::<TcpStream>::new(), 0);
    Control::connect(address)?.call(&["SET", "large", &"v".repeat(4000)])?;
    while !is_done() {
        let mut doomed = control::dial(address)?;
        doomed.write_all(LAST_WORDS[resets as usize % LAST_WORDS.len()])?;
        sockopt::set_socket_linger(&doomed, Some(Duration::ZERO))?;
        if resets % 20 == 0 {
            slow.drain(..slow.len().saturating_sub(SLOW_READERS - 1));
            slow.push(control::dial(address)?);
            slow.last().expect("it was just added").write_all(&b"GET large\r\n".repeat(3000))?;
        }
        // The server may have closed one for its buffers.
        slow.retain_mut(|reader| reader.read(&mut [0; 1000]).is_ok_and(|len| len > 0));
        interrupt::sleep(MISCHIEF_PAUSE)?;
        resets += 1;
    }
    Ok(resets)
}

fn soak(lab: &Lab, trial: &mut Trial<'_>) -> Result<()> {
    let (load, span) = (Load::new(mixed(), Pace::Rate(SOAK_RATE)), lab.span(SOAK_SECONDS));
    lab.with_flags(durable(2), &format!("--maxmemory {MEMORY}"), |server| {
        server.subject().preload(&load)?;
        let (dataset, address) = (Dataset::new(&load.workload)?, server.address());
        let mut generator = Generator::connect(address, &load, &dataset, false)?;
        let look = |nth| {
            generator.run(span / SOAK_LOOKS, |_| {})?;
            trial.progress.within_step(span / SOAK_LOOKS * nth, span);
            Ok([system::resident_bytes(server.pid())?, descriptors(server)?])
        };
        let looking = || (0..SOAK_LOOKS).map(look).collect::<Result<Vec<_>>>();
        let (looks, resets) = beside(|is_done| make_mischief(address, is_done), looking)?;
        drop(generator);
        interrupt::sleep(Duration::from_secs(2))?;
        let left = server.control()?.info()?.number("connected_clients")? - 1;
        ensure!(left == 0, "{left} connections were not let go");

        let quarters: Vec<_> = looks.chunks(looks.len() / 4).collect();
        for (at, what, unit) in [(0, "Memory", Unit::Bytes), (1, "Descriptors", Unit::Count)] {
            let median = |quarter: &&[[usize; 2]]| {
                median_by(quarter.iter().map(|look| look[at] as f64).collect(), |it| *it)
                    .unwrap_or(0.0)
            };
            let medians: Vec<_> = quarters.iter().map(median).collect();
            let shown: Vec<_> = medians.iter().map(|&it| unit.show(it)).collect();
            let basis = format!("{} over {span:?} and {resets} resets", shown.join(", "));
            let what = format!("{what}, last quarter against second");
            trial.find(&what, medians[3] / medians[1], Unit::Ratio, Target::AtMost(1.1), basis);
        }
        Ok(())
    })
}

/// Runs the rows.
pub fn run(args: Args) -> Result<Report> {
    let lab = &Lab::open(args.lab, &[Product::Heatsink])?;
    lab.run(vec![
        Row::single("idle", "10,000 idle connections", |trial| idle(lab, trial)),
        Row::single("overload", "Twice the load that it can take", |trial| overload(lab, trial)),
        Row::single("soak", "20 minutes with resets and slow readers", |trial| soak(lab, trial)),
    ])
}
