//! The setting shared by all benchmarks that start their own servers.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{panic, thread};

use anyhow::{Context, Result, ensure};

use crate::generator::Load;
use crate::measure::Measurement;
use crate::progress::Progress;
use crate::report::Report;
use crate::server::{Engine, Product, Program, Server};
use crate::{interrupt, system};

/// Reads a number of seconds from the command line.
pub fn parse_seconds(text: &str) -> Result<Duration> {
    let seconds: f64 = text.parse()?;
    ensure!((0.01..=86_400.0).contains(&seconds), "it must be 0.01 to 86400");
    Ok(Duration::from_secs_f64(seconds))
}

/// Flags for choosing and running rows.
#[derive(Debug, clap::Args)]
pub struct LabArgs {
    /// Run only the rows with these names; a name also selects the rows called NAME-anything
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    only: Vec<String>,
    /// List the rows and run nothing
    #[arg(long)]
    list: bool,
    /// How long each run lasts [default: chosen by row]
    #[arg(long, value_parser = parse_seconds)]
    seconds: Option<Duration>,
    /// The Heatsink server [default: beside this program, or on the PATH]
    #[arg(long, value_name = "FILE")]
    heatsink: Option<PathBuf>,
    /// Where the servers' temporary folders go; it must be on a real disk
    #[arg(long, default_value = "/var/tmp")]
    dir: PathBuf,
    /// The CPU for the servers [default: the first allowed]
    #[arg(long, value_name = "CPU")]
    server_cpu: Option<usize>,
    /// The CPU for the load [default: the last allowed]
    #[arg(long, value_name = "CPU")]
    load_cpu: Option<usize>,
}

impl LabArgs {
    /// Runs only this row, unless the user has chosen.
    pub fn choose_by_default(&mut self, row: &str) {
        if self.only.is_empty() && !self.list {
            self.only.push(row.into());
        }
    }
}

/// A server program, its durability, and its number of cores.
pub type Setup = (Product, Engine, usize);

/// One named experiment.
pub struct Row<'a> {
    /// Its name for `--only`.
    pub name: String,
    /// What it measures.
    pub title: String,
    /// How many steps it adds to the progress bar.
    pub steps: usize,
    /// Runs it, and adds the results to the report.
    pub run: Experiment<'a>,
}

impl<'a> Row<'a> {
    /// A row of one step.
    pub fn single(
        name: &str,
        title: &str,
        run: impl Fn(&mut Trial<'_>) -> Result<()> + 'a,
    ) -> Self {
        let run: Experiment<'a> = Box::new(move |trial| {
            trial.step(trial.title);
            run(trial)
        });
        Self { name: name.into(), title: title.into(), steps: 1, run }
    }
}

/// The body of a [`Row`].
pub type Experiment<'a> = Box<dyn Fn(&mut Trial<'_>) -> Result<()> + 'a>;

/// What a running row writes to.
pub struct Trial<'a> {
    /// The row's name.
    pub name: &'a str,
    /// The row's title.
    pub title: &'a str,
    /// The progress bar.
    pub progress: &'a Progress,
    /// The results so far.
    pub report: &'a mut Report,
}

impl Trial<'_> {
    /// Begins the next step of the progress bar.
    pub fn step(&self, what: &str) {
        self.progress.step(format!("{}: {what}", self.name));
    }
}

/// The programs, CPUs and disk of one benchmark run.
pub struct Lab {
    args: LabArgs,
    programs: Vec<Program>,
    /// The CPUs in the order in which a server's cores get them. The load's is last.
    cpus: Vec<usize>,
    load_cpu: usize,
}

impl Lab {
    /// Finds the `wanted` programs, and pins this thread to the load's CPU. A peer that is missing
    /// is left out with a warning.
    pub fn open(args: LabArgs, wanted: &[Product]) -> Result<Self> {
        let mut cpus = system::allowed_cpus()?;
        let server_cpu = args.server_cpu.unwrap_or(cpus[0]);
        let other = cpus.iter().rev().find(|&&cpu| cpu != server_cpu);
        let load_cpu = args.load_cpu.or(other.copied()).unwrap_or(server_cpu);
        for cpu in [server_cpu, load_cpu] {
            ensure!(cpus.contains(&cpu), "CPU {cpu} is not among the allowed ones, {cpus:?}");
        }
        cpus.sort_by_key(|&cpu| (cpu != server_cpu, cpu == load_cpu));
        ensure!(
            !system::is_in_memory(&args.dir)?,
            "{} is in RAM, where syncs cost nothing; give a --dir on a disk",
            args.dir.display()
        );
        let mut programs = Vec::new();
        for &product in wanted.iter().filter(|_| !args.list) {
            let found = match (product, &args.heatsink) {
                (Product::Heatsink, Some(path)) => Some(
                    Program::at(product, path.clone())
                        .with_context(|| format!("{} is not a Heatsink server", path.display()))?,
                ),
                _ => Program::find(product),
            };
            match (found, product) {
                (Some(program), _) => programs.push(program),
                (None, Product::Heatsink) => anyhow::bail!(
                    "cannot find `heatsink`; run `cargo build --release`, or give --heatsink"
                ),
                (None, _) => eprintln!("warning: {} is not on the PATH; left out", product.name()),
            }
        }
        if cfg!(debug_assertions) {
            eprintln!("warning: this is a debug build, so the load will be the limit");
        }
        if server_cpu == load_cpu {
            eprintln!("warning: the servers and the load share CPU {load_cpu}");
        }
        system::pin(load_cpu)?;
        Ok(Self { args, programs, cpus, load_cpu })
    }

    /// The programs that were found.
    pub fn products(&self) -> impl Iterator<Item = Product> {
        self.programs.iter().map(|program| program.product)
    }

    /// Whether rows for `product` are wanted: it was found, or rows are only listed.
    pub fn has(&self, product: Product) -> bool {
        self.args.list || self.products().any(|found| found == product)
    }

    /// Whether rows are picked by name or only listed, as opposed to all being run.
    pub fn names_rows(&self) -> bool {
        self.args.list || !self.args.only.is_empty()
    }

    /// The length of a run whose row asks for `default_seconds`.
    pub fn span(&self, default_seconds: u64) -> Duration {
        self.args.seconds.unwrap_or(Duration::from_secs(default_seconds))
    }

    /// The CPUs that a one-core server leaves free, or its own if there is no other.
    pub fn client_cpus(&self) -> &[usize] {
        &self.cpus[usize::from(self.cpus.len() > 1)..]
    }

    /// The CPUs that the load leaves free, or its own if there is no other.
    pub fn node_cpus(&self) -> &[usize] {
        &self.cpus[..(self.cpus.len() - 1).max(1)]
    }

    /// Where temporary folders go.
    pub fn dir(&self) -> &Path {
        &self.args.dir
    }

    /// Starts a Heatsink server with one core.
    pub fn start_node(&self, engine: Engine, flags: &str, cpu: usize) -> Result<Server> {
        Server::start(
            self.program(Product::Heatsink)?,
            engine,
            (flags, false),
            &[cpu],
            self.load_cpu,
            self.dir(),
        )
    }

    fn program(&self, product: Product) -> Result<&Program> {
        let program = self.programs.iter().find(|program| program.product == product);
        program.with_context(|| format!("this row needs {}", product.name()))
    }

    /// Runs `work` against a fresh server. Cores share CPUs only if there are too few.
    pub fn with_server<T>(
        &self,
        setup: Setup,
        work: impl FnOnce(&Server) -> Result<T>,
    ) -> Result<T> {
        self.with_flags(setup, "", |server| work(server))
    }

    /// Like [`Self::with_server`], with `flags` after the usual ones.
    pub fn with_flags<T>(
        &self,
        setup: Setup,
        flags: &str,
        work: impl FnOnce(&mut Server) -> Result<T>,
    ) -> Result<T> {
        self.with_options(setup, (flags, false), work)
    }

    /// The options are flags, and whether the server gets a port for TLS.
    fn with_options<T>(
        &self,
        (product, engine, cores): Setup,
        options: (&str, bool),
        work: impl FnOnce(&mut Server) -> Result<T>,
    ) -> Result<T> {
        let program = self.program(product)?;
        let cpus: Vec<usize> = self.cpus.iter().copied().cycle().take(cores).collect();
        let mut server =
            Server::start(program, engine, options, &cpus, self.load_cpu, &self.args.dir)?;
        work(&mut server).map_err(|error| {
            anyhow::anyhow!("{}: {error:#}{}", product.name(), server.last_words())
        })
    }

    /// Preloads a fresh server and measures `load` on it.
    pub fn measure(
        &self,
        setup: Setup,
        load: &Load,
        span: Duration,
        trial: &Trial<'_>,
    ) -> Result<Measurement> {
        self.with_options(setup, ("", load.tls), |server| {
            server.subject().preload(load)?;
            server.subject().measure(load, span, trial.progress)
        })
    }

    /// Runs the chosen ones of `rows`. A row that fails is reported, and the others still run.
    pub fn run(&self, mut rows: Vec<Row<'_>>) -> Result<Report> {
        let selects = |filter: &str, row: &Row<'_>| {
            row.name
                .strip_prefix(filter)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
        };
        for filter in &self.args.only {
            let known = rows.iter().any(|row| selects(filter, row));
            ensure!(known, "no row is called {filter:?}; --list shows the names");
        }
        let only = &self.args.only;
        rows.retain(|row| only.is_empty() || only.iter().any(|filter| selects(filter, row)));

        let mut report = Report::default();
        if self.args.list {
            report.notes.extend(rows.iter().map(|row| format!("{:<24}{}", row.name, row.title)));
            return Ok(report);
        }
        report.notes.extend(self.programs.iter().map(|program| program.version.clone()));
        report
            .notes
            .push(format!("Servers on CPU {}, load on CPU {}", self.cpus[0], self.load_cpu));
        let progress = Progress::new(rows.iter().map(|row| row.steps).sum());
        for Row { name, title, run, .. } in &rows {
            let result = run(&mut Trial { name, title, progress: &progress, report: &mut report });
            if let Err(error) = interrupt::check() {
                report.failures.push(format!("{name}: {error}"));
                break;
            } else if let Err(error) = result {
                progress.note(&format!("{name} failed: {error:#}"));
                report.failures.push(format!("{name}: {error:#}"));
            }
        }
        Ok(report)
    }
}

/// The middle one of `runs` by `figure`; of two in the middle, the lower.
pub fn median_by<T>(mut runs: Vec<T>, figure: impl Fn(&T) -> f64) -> Option<T> {
    runs.sort_by(|a, b| figure(a).total_cmp(&figure(b)));
    let middle = runs.len().checked_sub(1)? / 2;
    Some(runs.swap_remove(middle))
}

/// Runs `work`, and on another thread `aside`, which can ask whether `work` is done.
pub fn beside<T, S: Send>(
    aside: impl FnOnce(&dyn Fn() -> bool) -> Result<S> + Send,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, S)> {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let other = scope.spawn(|| aside(&|| is_done.load(Relaxed)));
        let result = work();
        is_done.store(true, Relaxed);
        let aside = other.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
        Ok((result?, aside?))
    })
}
