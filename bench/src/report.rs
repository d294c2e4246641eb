//! Results, as tables for people and as JSON for programs.

use std::fmt;

use serde::Serialize;

use crate::generator::{Load, Pace};
use crate::lab::{Trial, median_by};
use crate::measure::{Latency, Measurement};

/// The share of a CPU above which its user has nothing to spare.
const SATURATED: f64 = 0.9;

/// How a figure is written.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// One figure divided by another.
    Ratio,
    /// A share, where 1 is all.
    Share,
    /// A plain number.
    Count,
    /// A time.
    Microseconds,
    /// A size.
    Bytes,
}

impl Unit {
    /// `value` with about three digits and its unit.
    pub fn show(self, value: f64) -> String {
        match (self, value.abs()) {
            (Self::Ratio, _) => format!("{value:.2}x"),
            (Self::Share, 0.1..) => format!("{:.0}%", value * 100.0),
            (Self::Share, _) => format!("{:.2}%", value * 100.0),
            (Self::Count, 1e6..) => format!("{:.2}M", value / 1e6),
            (Self::Count, 1e4..) => format!("{:.1}k", value / 1e3),
            (Self::Count, _) => format!("{}", (value * 100.0).round() / 100.0),
            (Self::Bytes, _) => format!("{:.1} MiB", value / f64::from(1 << 20)),
            (Self::Microseconds, 1e6..) => format!("{:.2} s", value / 1e6),
            (Self::Microseconds, 1e3..) => format!("{:.2} ms", value / 1e3),
            (Self::Microseconds, 100.0..) => format!("{value:.0} µs"),
            (Self::Microseconds, _) => format!("{value:.1} µs"),
        }
    }
}

/// What a figure should be.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// This or more.
    AtLeast(f64),
    /// This or less.
    AtMost(f64),
    /// Just this.
    Exactly(f64),
}

/// A figure beside its target.
#[derive(Debug, Serialize)]
pub struct Finding {
    row: String,
    what: String,
    figure: f64,
    unit: Unit,
    target: Target,
    met: bool,
    /// The measurements that the figure comes from.
    basis: String,
}

/// One server under one load.
#[derive(Debug, Serialize)]
pub struct Entry {
    /// The row's name.
    pub row: String,
    /// The server's name.
    pub server: String,
    /// What was sent.
    pub load: Load,
    /// The run in the middle.
    #[serde(flatten)]
    pub median: Measurement,
    /// The throughput of each run, in the order they were made.
    pub repeats_per_sec: Vec<f64>,
}

/// One strategy under one stampede.
#[derive(Debug, Serialize)]
pub struct Stampede {
    /// The row's name.
    pub row: String,
    /// The strategy's name.
    pub strategy: &'static str,
    /// Queries that reached the origin.
    pub loads_per_expiry: f64,
    /// Callers that got no value.
    pub errors_per_expiry: f64,
    /// How long the calls took, failed ones included.
    pub wait_us: Latency,
}

/// Everything that one invocation found.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// Versions and placement.
    pub notes: Vec<String>,
    /// Runs of the load generator.
    pub runs: Vec<Entry>,
    /// Stampedes.
    pub stampedes: Vec<Stampede>,
    /// Figures that have a target.
    pub findings: Vec<Finding>,
    /// What follows from all of it.
    pub conclusions: Vec<String>,
    /// Rows that could not be measured.
    pub failures: Vec<String>,
}

impl Trial<'_> {
    /// Reports the median of `runs`, and returns it. A closed loop's runs are ranked by throughput,
    /// an open loop's by latency.
    pub fn record(&mut self, server: &str, load: &Load, runs: Vec<Measurement>) -> Measurement {
        let repeats_per_sec = runs.iter().map(|run| run.requests_per_sec).collect();
        let median = median_by(runs, |run| match load.pace {
            Pace::Pipeline(_) => run.requests_per_sec,
            Pace::Rate(_) => run.latency_us.p50,
        });
        let median = median.expect("every server runs at least once");
        let (row, server, load) = (self.name.into(), server.into(), load.clone());
        self.report.runs.push(Entry { row, server, load, median: median.clone(), repeats_per_sec });
        median
    }

    /// Reports `figure` beside `target`. `basis` gives the measurements behind it.
    pub fn find(&mut self, what: &str, figure: f64, unit: Unit, target: Target, basis: String) {
        let met = match target {
            Target::AtLeast(bound) => figure >= bound,
            Target::AtMost(bound) => figure <= bound,
            Target::Exactly(value) => figure == value,
        };
        let (row, what) = (self.name.into(), what.into());
        self.report.findings.push(Finding { row, what, figure, unit, target, met, basis });
    }
}

/// Writes a blank line, then `rows` under `head`. A heading that begins with `>` aligns right.
fn table<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    let titles = head.map(|title| title.trim_start_matches('>').to_string());
    let lines: Vec<[String; N]> = std::iter::once(titles).chain(rows).collect();
    if lines.len() == 1 {
        return Ok(());
    }
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    writeln!(f)?;
    for line in &lines {
        let cells = line.iter().zip(widths).zip(head).map(|((cell, width), title)| {
            if title.starts_with('>') {
                format!("{cell:>width$}")
            } else {
                format!("{cell:width$}")
            }
        });
        writeln!(f, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

const RUN_COLUMNS: [&str; 11] = [
    "Row",
    "Server",
    ">Requests/s",
    ">Spread",
    ">Per CPU s",
    ">p50",
    ">p99",
    ">p99.9",
    ">Server CPU",
    ">Load CPU",
    "",
];

impl Entry {
    fn cells(&self) -> [String; RUN_COLUMNS.len()] {
        let run = &self.median;
        let or_dash = |unit: Unit, value: Option<f64>| value.map_or("-".into(), |v| unit.show(v));
        let repeats = || self.repeats_per_sec.iter().copied();
        let range = repeats().fold(0.0, f64::max) - repeats().fold(f64::MAX, f64::min);
        let spread = (repeats().len() > 1).then(|| range / run.requests_per_sec);
        let mut remarks = Vec::new();
        if run.generator_cpu > run.server_cpu.unwrap_or(0.0).max(SATURATED) {
            remarks.push("limited by the load".into());
        }
        if run.misses > 0 {
            remarks.push(format!("{} misses", Unit::Count.show(run.misses as f64)));
        }
        if run.unsent > 0 {
            remarks.push(format!("{} unsent", Unit::Count.show(run.unsent as f64)));
        }
        [
            self.row.clone(),
            self.server.clone(),
            Unit::Count.show(run.requests_per_sec.round()),
            or_dash(Unit::Share, spread),
            or_dash(Unit::Count, run.requests_per_server_cpu_sec.map(f64::round)),
            Unit::Microseconds.show(run.latency_us.p50),
            Unit::Microseconds.show(run.latency_us.p99),
            Unit::Microseconds.show(run.latency_us.p999),
            or_dash(Unit::Share, run.server_cpu),
            Unit::Share.show(run.generator_cpu),
            remarks.join(", "),
        ]
    }
}

impl Stampede {
    fn cells(&self) -> [String; 7] {
        [
            self.row.clone(),
            self.strategy.into(),
            Unit::Count.show(self.loads_per_expiry),
            Unit::Count.show(self.errors_per_expiry),
            Unit::Microseconds.show(self.wait_us.p50),
            Unit::Microseconds.show(self.wait_us.p99),
            Unit::Microseconds.show(self.wait_us.max),
        ]
    }
}

impl Finding {
    fn cells(&self) -> [String; 6] {
        let (sign, bound) = match self.target {
            Target::AtLeast(bound) => ('≥', bound),
            Target::AtMost(bound) => ('≤', bound),
            Target::Exactly(value) => ('=', value),
        };
        [
            self.row.clone(),
            self.what.clone(),
            self.unit.show(self.figure),
            format!("{sign} {}", self.unit.show(bound)),
            if self.met { "met" } else { "MISSED" }.into(),
            self.basis.clone(),
        ]
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))?;
        table(f, RUN_COLUMNS, self.runs.iter().map(Entry::cells))?;
        let head =
            ["Row", "Strategy", ">Loads/expiry", ">Errors/expiry", ">Wait p50", ">p99", ">Longest"];
        table(f, head, self.stampedes.iter().map(Stampede::cells))?;
        let head = ["Row", "What", ">Figure", "Target", "", "From"];
        table(f, head, self.findings.iter().map(Finding::cells))?;
        self.conclusions.iter().try_for_each(|line| write!(f, "\n{line}\n"))
    }
}
