//! `heatsink-bench tune`: finds the merge window and cap that suit this host's disk.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use plotters::prelude::*;

use crate::generator::{Load, Pace};
use crate::lab::{Lab, LabArgs, Row, Trial};
use crate::measure::Measurement;
use crate::report::Report;
use crate::server::{Engine, Product, Server};
use crate::workload::{Verb, Workload};

/// `merge-window-us` and `merge-max-writes`, with a word on where they come from.
type Setting = (u32, u32, &'static str);

const DEFAULT: Setting = (100, 0, "the default");
const SETTINGS: [Setting; 8] = [
    DEFAULT,
    (0, 0, ""),
    (50, 0, ""),
    (100, 100, "Tair in production"),
    (250, 0, ""),
    (500, 0, ""),
    (1000, 1000, ""),
    (1000, 0, "Tair's peak"),
];
const PIPELINES: [usize; 3] = [1, 8, 64];
/// A setting replaces the default only if it is this much better in every round.
const MARGIN: f64 = 1.05;

/// The flags of `tune`.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: LabArgs,
    /// The server's cores
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    cores: u16,
    /// How often each setting is measured
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Where the plot goes
    #[arg(long, value_name = "FILE", default_value = "tune.svg")]
    plot: PathBuf,
}

/// What one setting did.
struct Curve {
    setting: Setting,
    /// By round, the geometric mean of throughput over p99.
    merits: Vec<f64>,
    /// By pipeline, the median run.
    points: Vec<Measurement>,
}

fn label((window, cap, origin): Setting) -> String {
    let cap = if cap == 0 { "no cap".into() } else { format!("cap {cap}") };
    let origin = if origin.is_empty() { String::new() } else { format!(" ({origin})") };
    format!("{window} µs, {cap}{origin}")
}

fn geometric_mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    (values.map(f64::ln).sum::<f64>() / count).exp()
}

/// The settings take turns, so that a slow spell of the machine hits them alike.
fn sweep(lab: &Lab, server: &Server, rounds: u16, trial: &mut Trial<'_>) -> Result<Vec<Curve>> {
    let loads =
        PIPELINES.map(|depth| Load::new(Workload::of(Verb::Incr, 1), Pace::Pipeline(depth)));
    let mut runs = SETTINGS.map(|_| Vec::new());
    for _ in 0..rounds {
        for (setting @ (window, cap, _), runs) in SETTINGS.into_iter().zip(&mut runs) {
            trial.step(&label(setting));
            let [window, cap] = [window, cap].map(|number| number.to_string());
            server.control()?.call(&[
                "CONFIG",
                "SET",
                "merge-window-us",
                &window,
                "merge-max-writes",
                &cap,
            ])?;
            let measure = |load| server.subject().measure(load, lab.span(2) / 4, trial.progress);
            runs.push(loads.iter().map(measure).collect::<Result<Vec<_>>>()?);
        }
    }
    let curve = |(setting, rounds): (Setting, Vec<Vec<Measurement>>)| {
        let power = |run: &Measurement| run.requests_per_sec / run.latency_us.p99;
        let merits = rounds.iter().map(|runs| geometric_mean(runs.iter().map(power))).collect();
        let median = |(nth, load): (usize, &Load)| {
            let name = format!("{}, pipeline {}", label(setting), PIPELINES[nth]);
            trial.record(&name, load, rounds.iter().map(|runs| runs[nth].clone()).collect())
        };
        Curve { setting, merits, points: loads.iter().enumerate().map(median).collect() }
    };
    Ok(SETTINGS.into_iter().zip(runs).map(curve).collect())
}

/// The setting to use, and how much better it is than the default, which comes first.
fn recommend(curves: &[Curve]) -> (Setting, f64) {
    let gain = |curve: &Curve| {
        let gains = curve.merits.iter().zip(&curves[0].merits).map(|(merit, base)| merit / base);
        gains.clone().all(|gain| gain >= MARGIN).then(|| (curve.setting, geometric_mean(gains)))
    };
    curves.iter().filter_map(gain).max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((DEFAULT, 1.0))
}

fn plot(curves: &[Curve], path: &Path) -> Result<()> {
    let point = |run: &Measurement| (run.requests_per_sec / 1e6, run.latency_us.p99 / 1e3);
    let all = curves.iter().flat_map(|curve| &curve.points).map(point);
    let (right, top) = all.fold((0.0, 0.0), |most, it| (it.0.max(most.0), it.1.max(most.1)));
    let area = SVGBackend::new(path, (900, 560)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption("INCR of one key: 50 connections at pipelines 1, 8 and 64", ("sans-serif", 20))
        .margin(15)
        .x_label_area_size(45)
        .y_label_area_size(55)
        .build_cartesian_2d(0.0..right * 1.4, 0.0..top * 1.1)?;
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0).x_desc("Million writes a second").y_desc("p99, ms").draw()?;
    for (nth, curve) in curves.iter().enumerate() {
        let style = Palette99::pick(nth + usize::from(nth >= 2)).filled().stroke_width(2);
        chart
            .draw_series(LineSeries::new(curve.points.iter().map(point), style).point_size(4))?
            .label(label(curve.setting))
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::LowerRight).background_style(WHITE).draw()?;
    Ok(area.present()?)
}

/// Measures each setting, draws the plot, and ends the report with advice.
pub fn run(args: Args) -> Result<Report> {
    let (lab, curves) = (&Lab::open(args.lab, &[Product::Heatsink])?, RefCell::new(Vec::new()));
    let setup = (Product::Heatsink, Engine::Durable, args.cores.into());
    let mut report = lab.run(vec![Row {
        name: "tune".into(),
        title: "The merge window and cap, under writes to one key".into(),
        steps: SETTINGS.len() * usize::from(args.rounds),
        run: Box::new(|trial| {
            curves
                .replace(lab.with_server(setup, |server| sweep(lab, server, args.rounds, trial))?);
            Ok(())
        }),
    }])?;
    let curves = curves.into_inner();
    if curves.is_empty() {
        return Ok(report);
    }
    plot(&curves, &args.plot).with_context(|| format!("cannot write {}", args.plot.display()))?;
    let (setting @ (window, cap, _), gain) = recommend(&curves);
    let reason = match setting {
        DEFAULT => "No setting beat the default in every round".into(),
        _ => format!("This gave {gain:.2} times the default's throughput over p99"),
    };
    report.conclusions.extend([
        format!("Plot: {}", args.plot.display()),
        format!("{reason}. Recommended for this host:"),
        format!("merge-window-us = {window}\nmerge-max-writes = {cap}"),
    ]);
    Ok(report)
}

#[test]
fn only_a_gain_in_every_round_replaces_the_default() {
    let curves = |merits: [[f64; 2]; 3]| {
        let curve = |(setting, merits): (_, [f64; 2])| Curve {
            setting,
            merits: merits.into(),
            points: vec![],
        };
        SETTINGS.into_iter().zip(merits).map(curve).collect::<Vec<_>>()
    };
    assert_eq!(recommend(&curves([[1.0, 2.0], [9.0, 1.9], [1.01, 2.02]])).0, DEFAULT);
    assert_eq!(recommend(&curves([[1.0, 2.0], [1.1, 2.2], [1.5, 2.2]])).0, SETTINGS[2]);
}
