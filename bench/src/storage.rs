//! `heatsink-bench storage`: the durable engine with data ten times its memory, and restarts.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::generator::{Generator, Load, Pace};
use crate::lab::{Lab, LabArgs, Row, Trial, beside};
use crate::measure::Measurement;
use crate::report::{Report, Target, Unit};
use crate::resp::Reply;
use crate::server::{Engine, Product, Server};
use crate::workload::{Action, Dataset, Popularity, Verb, Workload};
use crate::{interrupt, system};

const MIB: u64 = 1 << 20;
const DATA_TO_MEMORY: u64 = 10;
const PIPELINE: usize = 32;

/// The load of the row `resident`: its keys and their rate, and the rate of what runs beside them.
const RESIDENT_KEYS: u32 = 1_000;
const RESIDENT_RATE: u64 = 10_000;
const BESIDE_RATE: u64 = 20_000;

const QUIET_LOOK: Duration = Duration::from_secs(1);
const QUIET_LOOKS: u32 = 120;
const DISK_LOOK: Duration = Duration::from_millis(50);
const TIME_TO_FREE: Duration = Duration::from_secs(3);

/// The flags of `storage`.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: LabArgs,
    /// Each server's memory; the data is ten times this
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u64).range(8..=16_384))]
    memory_mib: u64,
    /// The keys of the row `restart`
    #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u32).range(1..))]
    restart_keys: u32,
    /// Leave Kvrocks out
    #[arg(long)]
    alone: bool,
}

/// A server's memory, and data ten times that.
#[derive(Clone, Copy)]
struct Scale {
    memory_mib: u64,
    value_bytes: usize,
}

impl Scale {
    fn data_bytes(self) -> u64 {
        DATA_TO_MEMORY * self.memory_mib * MIB
    }

    fn workload(self, verb: Verb) -> Workload {
        let one = Workload { value_bytes: self.value_bytes, text: true, ..Workload::of(verb, 1) };
        Workload {
            keys: (self.data_bytes() / (one.key_bytes + one.value_bytes) as u64) as u32,
            ..one
        }
    }

    /// Starts `product` with this memory, stores the data, and runs `work`.
    fn with_server<T>(
        self,
        lab: &Lab,
        product: Product,
        work: impl FnOnce(&Server) -> Result<T>,
    ) -> Result<T> {
        let mib = self.memory_mib;
        let flags = match product {
            // With no sync to wait for, a few workers are faster than one for each connection.
            Product::Kvrocks => format!(
                "--rocksdb.write_options.sync no --workers 2 --rocksdb.compression lz4 \
                 --rocksdb.block_cache_size {} --rocksdb.write_buffer_size {} \
                 --rocksdb.max_write_buffer_number 2",
                mib / 2,
                mib / 4
            ),
            _ => format!("--maxmemory {}", mib * MIB),
        };
        lab.with_flags((product, Engine::Durable, 1), &flags, |server| {
            server.subject().preload(&closed_loop(self.workload(Verb::Get)))?;
            await_quiet(server)?;
            work(server)
        })
    }
}

fn closed_loop(workload: Workload) -> Load {
    Load::new(workload, Pace::Pipeline(PIPELINE))
}

fn show_bytes(bytes: u64) -> String {
    Unit::Bytes.show(bytes as f64)
}

/// The size of the files below `path` that lie in a folder whose name starts with `within`.
fn bytes_below(path: &Path, within: &str) -> u64 {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    // A file may be gone before it is measured.
    let sizes = entries.map(|entry| match entry.metadata() {
        Ok(found) if found.is_dir() => {
            let is_wanted = entry.file_name().as_encoded_bytes().starts_with(within.as_bytes());
            bytes_below(&entry.path(), if is_wanted { "" } else { within })
        }
        Ok(found) if within.is_empty() => found.len(),
        _ => 0,
    });
    sizes.sum()
}

/// Waits until a server has finished the compaction that its loading has caused.
fn await_quiet(server: &Server) -> Result<()> {
    for _ in 0..QUIET_LOOKS {
        let before = system::cpu_time(server.pid())?;
        interrupt::sleep(QUIET_LOOK)?;
        if system::cpu_time(server.pid())? < before + QUIET_LOOK / 50 {
            break;
        }
    }
    Ok(())
}

/// What one server did in a row of [`beyond_memory`].
struct Outcome {
    reads: Measurement,
    writes: Measurement,
    peak_memory: u64,
}

/// Measures `load` after a third as long of the same with other keys, which fills the caches and
/// lets compaction fall as far behind as it is going to.
fn sustained(
    server: &Server,
    load: &Load,
    span: Duration,
    trial: &Trial<'_>,
) -> Result<Measurement> {
    let warming = Load { seed: load.seed + 1, ..load.clone() };
    server.subject().measure(&warming, span / 3, trial.progress)?;
    server.subject().measure(load, span, trial.progress)
}

fn race(lab: &Lab, scale: Scale, product: Product, trial: &mut Trial<'_>) -> Result<Outcome> {
    let popularity = Popularity::Scattered(0.99);
    let reading = closed_loop(Workload { popularity, ..scale.workload(Verb::Get) });
    let writing = closed_loop(scale.workload(Verb::Set));
    trial.step(&format!("{} loads", product.name()));
    scale.with_server(lab, product, |server| {
        trial.step(&format!("{} reads", product.name()));
        let reads = sustained(server, &reading, lab.span(12), trial)?;
        trial.step(&format!("{} writes", product.name()));
        let data = server.data_folder();
        let watch_disk = |is_done: &dyn Fn() -> bool| {
            let mut peak = 0;
            while !is_done() {
                peak = bytes_below(&data, "tree").max(peak);
                interrupt::sleep(DISK_LOOK)?;
            }
            Ok(peak)
        };
        let (writes, peak_disk) =
            beside(watch_disk, || sustained(server, &writing, lab.span(24), trial))?;
        let peak_memory = system::peak_resident_bytes(server.pid())?;
        if product == Product::Heatsink {
            report_disk(server, scale, peak_disk, trial)?;
        }
        let reads = trial.record(&format!("{} GET", product.name()), &reading, vec![reads]);
        let writes = trial.record(&format!("{} SET", product.name()), &writing, vec![writes]);
        Ok(Outcome { reads, writes, peak_memory })
    })
}

fn report_disk(server: &Server, scale: Scale, peak: u64, trial: &mut Trial<'_>) -> Result<()> {
    let (live, data) = (scale.data_bytes(), server.data_folder());
    let basis = format!("{} for {}", show_bytes(peak), show_bytes(live));
    let (what, figure) =
        ("Peak disk use under overwrites, but for the log", peak as f64 / live as f64);
    trial.find(what, figure, Unit::Ratio, Target::AtMost(2.0), basis);

    let sizes = || ["tree", "log-"].map(|within| bytes_below(&data, within));
    let [tree_before, log_before] = sizes();
    server.control()?.call(&["FLUSHALL"])?;
    interrupt::sleep(TIME_TO_FREE)?;
    let [tree, log] = sizes();
    let [from, log_from, log_to] = [tree_before, log_before, log].map(show_bytes);
    let basis = format!("from {from}; the log from {log_from} to {log_to}");
    let what = format!("Tree {TIME_TO_FREE:?} after FLUSHALL");
    trial.find(&what, tree as f64, Unit::Bytes, Target::AtMost(MIB as f64), basis);
    Ok(())
}

/// Zipf reads and sustained overwrites against Kvrocks with its sync off, memory and disk use.
fn beyond_memory(lab: &Lab, scale: Scale) -> Row<'_> {
    let has_rival = lab.has(Product::Kvrocks);
    let run = move |trial: &mut Trial<'_>| {
        let ours = race(lab, scale, Product::Heatsink, trial)?;
        let theirs = has_rival.then(|| race(lab, scale, Product::Kvrocks, trial)).transpose()?;
        let cap = scale.memory_mib * MIB;
        let mut basis = format!("with --maxmemory {}", show_bytes(cap));
        basis.extend(theirs.iter().map(|it| format!("; kvrocks {}", show_bytes(it.peak_memory))));
        let target = Target::AtMost(1.25 * cap as f64 + (64 * MIB) as f64);
        trial.find("Peak resident memory", ours.peak_memory as f64, Unit::Bytes, target, basis);
        let Some(theirs) = theirs else { return Ok(()) };
        for (what, ours, theirs) in [
            ("GET, Zipf 0.99", ours.reads, theirs.reads),
            ("Sustained SET, against no sync", ours.writes, theirs.writes),
        ] {
            let [rate, to_beat] = [ours, theirs].map(|run| run.requests_per_sec.round());
            let basis = format!("{} against {}", Unit::Count.show(rate), Unit::Count.show(to_beat));
            trial.find(what, rate / to_beat, Unit::Ratio, Target::AtLeast(2.0), basis);
        }
        Ok(())
    };
    Row {
        name: format!("beyond-{}", scale.value_bytes),
        title: format!("Data ten times memory, {}-byte values", scale.value_bytes),
        steps: if has_rival { 6 } else { 3 },
        run: Box::new(run),
    }
}

/// The latency of keys that are in memory, alone and beside cold reads and compaction.
fn resident(lab: &Lab, scale: Scale) -> Row<'_> {
    let run = move |trial: &mut Trial<'_>| {
        let few = Workload { keys: RESIDENT_KEYS, ..scale.workload(Verb::Get) };
        let hot = Load::new(few, Pace::Rate(RESIDENT_RATE));
        let mix = [(Verb::Get, 1.0), (Verb::Set, 3.0)];
        let mix = mix.map(|(verb, weight)| Action { verb, ttl_secs: None, weight }).into();
        let cold =
            Load::new(Workload { mix, ..scale.workload(Verb::Get) }, Pace::Rate(BESIDE_RATE));
        let (alone, (shared, ()), merges) =
            scale.with_server(lab, Product::Heatsink, |server| {
                let alone = server.subject().measure(&hot, lab.span(5), trial.progress)?;
                let merges = || server.control()?.info()?.number("storage_compactions");
                let (address, before) = (server.address(), merges()?);
                let disturb = |is_done: &dyn Fn() -> bool| {
                    let dataset = Dataset::new(&cold.workload)?;
                    let mut generator = Generator::connect(address, &cold, &dataset, false)?;
                    while !is_done() {
                        generator.run(Duration::from_millis(500), |_| {})?;
                    }
                    Ok(())
                };
                let measure = || server.subject().measure(&hot, lab.span(30), trial.progress);
                Ok((alone, beside(disturb, measure)?, merges()? - before))
            })?;
        let [alone, shared] = [("alone", alone), ("beside", shared)]
            .map(|(name, run)| trial.record(name, &hot, vec![run]).latency_us.p99);
        let [before, after] = [alone, shared].map(|p99| Unit::Microseconds.show(p99));
        let basis = format!("{after} against {before}; {merges} compactions");
        trial.find(trial.title, shared / alone, Unit::Ratio, Target::AtMost(2.0), basis);
        Ok(())
    };
    Row::single("resident", "p99 of resident keys beside cold reads and compaction", run)
}

/// The time from the start of the process to a right value, after a stop under full load.
fn restart(lab: &Lab, keys: u32) -> Row<'_> {
    let run = move |trial: &mut Trial<'_>| {
        let load = closed_loop(Workload { text: true, ..Workload::of(Verb::Set, keys) });
        let (dataset, mut key) = (Dataset::new(&load.workload)?, Vec::new());
        dataset.write_key(Verb::Get, keys / 2, &mut key);
        lab.with_flags((Product::Heatsink, Engine::Durable, 1), "", |server| {
            server.subject().preload(&load)?;
            for (what, is_clean, most) in [("kill -9", false, 3e6), ("a clean stop", true, 1e6)] {
                let mut times = Vec::new();
                // The log is at another point of its cycle each time.
                for seconds in [3, 4, 5] {
                    server.subject().measure(&load, lab.span(seconds), trial.progress)?;
                    server.stop(is_clean)?;
                    let began = Instant::now();
                    server.start_again()?;
                    let mut control = server.control()?;
                    control.send(&[b"GET", &key])?;
                    let is_right = control.receive()? == Reply::Bulk(dataset.value(keys / 2));
                    times.push(began.elapsed().as_secs_f64() * 1e6);
                    ensure!(is_right, "a key has another value after {what}");
                }
                let shown: Vec<_> = times.iter().map(|&it| Unit::Microseconds.show(it)).collect();
                let (slowest, basis) = (times.into_iter().fold(0.0, f64::max), shown.join(", "));
                let what = format!("Serving {} keys after {what}", Unit::Count.show(keys.into()));
                trial.find(&what, slowest, Unit::Microseconds, Target::AtMost(most), basis);
            }
            Ok(())
        })
    };
    Row::single("restart", "Restarts under default settings", run)
}

/// Runs the rows.
pub fn run(args: Args) -> Result<Report> {
    let products = &[Product::Heatsink, Product::Kvrocks][..if args.alone { 1 } else { 2 }];
    let lab = Lab::open(args.lab, products)?;
    let [small, large] =
        [64, 1000].map(|value_bytes| Scale { memory_mib: args.memory_mib, value_bytes });
    lab.run(vec![
        beyond_memory(&lab, small),
        beyond_memory(&lab, large),
        resident(&lab, large),
        restart(&lab, args.restart_keys),
    ])
}
