//! The benchmark's plots, as SVG.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::crowd::{CALM, Run};
use super::model::{Dealing, Point};
use super::{MODEL_CLIENTS, MODEL_NODES};

/// Okabe and Ito's, which most readers can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
];

/// A name, and its points.
type Line = (String, Vec<(f64, f64)>);

struct Panel<'a> {
    title: &'a str,
    axes: [&'a str; 2],
    lines: Vec<Line>,
    /// Panels that are compared share this.
    top: f64,
}

fn greatest<'a>(lines: impl IntoIterator<Item = &'a Line>, pick: fn(&(f64, f64)) -> f64) -> f64 {
    lines.into_iter().flat_map(|line| &line.1).map(pick).fold(0.0, f64::max)
}

impl Panel<'_> {
    fn draw(self, area: &DrawingArea<SVGBackend<'_>, Shift>) -> Result<()> {
        let mut chart = ChartBuilder::on(area)
            .caption(self.title, ("sans-serif", 20))
            .margin(14)
            .x_label_area_size(44)
            .y_label_area_size(56)
            .build_cartesian_2d(0.0..greatest(&self.lines, |it| it.0), 0.0..self.top * 1.4)?;
        let (mut mesh, whole) = (chart.configure_mesh(), |number: &f64| format!("{number}"));
        mesh.x_desc(self.axes[0]).y_desc(self.axes[1]).label_style(("sans-serif", 15));
        mesh.x_label_formatter(&whole).y_label_formatter(&whole).x_labels(6).y_labels(6);
        mesh.max_light_lines(0).draw()?;
        for ((name, points), colour) in self.lines.into_iter().zip(COLOURS.iter().cycle()) {
            let style = colour.stroke_width(2);
            let key = move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style);
            chart.draw_series(LineSeries::new(points, style))?.label(name).legend(key);
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::UpperLeft).label_font(("sans-serif", 14));
        Ok(legend.background_style(WHITE.mix(0.9)).draw()?)
    }
}

fn side_by_side(panels: [Panel<'_>; 2]) -> Result<String> {
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (960, 380)).into_drawing_area();
        page.fill(&WHITE)?;
        panels.into_iter().zip(page.split_evenly((1, 2))).try_for_each(|(it, at)| it.draw(&at))?;
        page.present()?;
    }
    Ok(svg)
}

/// Each node's load over time, without zones and with.
pub fn loads(runs: &[Run; 2]) -> Result<String> {
    let [without, with] = runs.each_ref().map(|run| {
        let mut lines: Vec<Line> = Vec::new();
        for pair in run.samples.windows(2) {
            let loads = pair[1].loads_since(&pair[0]);
            lines.extend((lines.len()..loads.len()).map(|it| (format!("node {}", it + 1), vec![])));
            let points = loads.into_iter().map(|load| (pair[1].at.as_secs_f64(), load / 1e3));
            lines.iter_mut().zip(points).for_each(|(line, point)| line.1.push(point));
        }
        lines
    });
    let time = format!("seconds; one key gets 90% of reads from {} on", CALM.as_secs());
    let top = greatest(without.iter().chain(&with), |it| it.1);
    let panel =
        |title, lines| Panel { title, axes: [&time, "thousand commands a second"], lines, top };
    side_by_side([panel("Without zones", without), panel("With the HotZone", with)])
}

/// How uneven the simulated cluster's load is, by the number of zones.
pub fn deviations(points: &[Point]) -> Result<String> {
    let line = |clients: usize, dealing: Dealing, figure: fn(&Point) -> f64| {
        let how = if dealing == Dealing::InTurn { "dealt in turn" } else { "choosing at random" };
        let own = points.iter().filter(|it| (it.clients, it.dealing) == (clients, dealing));
        (format!("{clients} clients {how}"), own.map(|it| (it.zones as f64, figure(it))).collect())
    };
    let panel = |title, y_axis, figure| {
        let each =
            |clients| [Dealing::InTurn, Dealing::AtRandom].map(|it| line(clients, it, figure));
        let lines: Vec<Line> = MODEL_CLIENTS.into_iter().flat_map(each).collect();
        Panel { title, axes: ["zones", y_axis], top: greatest(&lines, |it| it.1), lines }
    };
    let busiest = format!("The busiest of {MODEL_NODES} nodes");
    side_by_side([
        panel("Deviation among the zones", "% of their mean", |it| it.deviation * 100.0),
        panel(&busiest, "times the mean", |it| it.imbalance),
    ])
}
