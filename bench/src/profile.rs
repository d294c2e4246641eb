//! `heatsink-bench profile`: a flame graph of the server under one of the suite's loads.

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use inferno::collapse::{Collapse, perf};
use inferno::flamegraph;

use crate::generator::Load;
use crate::lab::Trial;
use crate::report::Report;
use crate::server::{Product, Server};
use crate::suite;

const DEFAULT_ROW: &str = "incr-64-resp";
/// Off the beat of any timer.
const SAMPLES_PER_SEC: &str = "997";

/// The flags of `profile`.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    suite: suite::Args,
    /// The folder for the graphs, one for each row
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
}

/// Samples the server while `load` runs, and returns the samples as `perf script` prints them.
fn sample(server: &Server, load: &Load, span: Duration, trial: &mut Trial<'_>) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let perf = |arguments: &[&str]| {
        let mut command = Command::new("perf");
        command.args(arguments).current_dir(&folder).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().context("cannot run perf; install it (Debian: linux-perf)")
    };
    let finish = |child: std::process::Child| {
        let output = child.wait_with_output()?;
        ensure!(
            output.status.success(),
            "perf failed; it may need `sysctl kernel.perf_event_paranoid=1`:\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(output.stdout)
    };
    let (pid, seconds) = (server.pid().to_string(), span.as_secs_f64().to_string());
    // The clock, unlike cycles, is there in a virtual machine too.
    let how = ["record", "-e", "cpu-clock", "-F", SAMPLES_PER_SEC, "--call-graph", "dwarf"];
    let recorder = perf(&[&how[..], &["-p", &pid, "--", "sleep", &seconds]].concat())?;
    let run = server.subject().measure(load, span, trial.progress);
    finish(recorder)?;
    trial.record(Product::Heatsink.name(), load, vec![run?]);
    finish(perf(&["script", "--no-inline"])?)
}

fn draw(samples: &[u8], title: &str, path: &Path) -> Result<()> {
    let (mut folding, mut stacks) = (perf::Options::default(), Vec::new());
    folding.annotate_kernel = true;
    perf::Folder::from(folding).collapse(samples, &mut stacks)?;
    let mut options = flamegraph::Options::default();
    (options.title, options.deterministic) = (title.into(), true);
    Ok(flamegraph::from_reader(&mut options, &stacks[..], BufWriter::new(File::create(path)?))?)
}

/// Runs the chosen rows, and leaves a graph of each.
pub fn run(mut args: Args) -> Result<Report> {
    args.suite.lab.choose_by_default(DEFAULT_ROW);
    suite::run_each(args.suite, 5, |server, load, span, trial| {
        let path = args.out.join(format!("profile-{}.svg", trial.name));
        let samples = sample(server, load, span, trial)?;
        draw(&samples, trial.title, &path)
            .with_context(|| format!("cannot draw {}", path.display()))?;
        trial.report.conclusions.push(format!("Flame graph: {}", path.display()));
        Ok(())
    })
}
