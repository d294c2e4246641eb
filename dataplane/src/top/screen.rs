//! Draws the live view.

use std::cmp::Reverse;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Cell, Paragraph, Row, Table};

use super::overview::Overview;
use super::trends::{self, Trends};
use super::{Sort, text};

/// The key that selects each order, and its name.
pub const SORT_KEYS: [(char, Sort, &str); 4] = [
    ('a', Sort::Requests, "all requests"),
    ('r', Sort::Reads, "reads"),
    ('w', Sort::Writes, "writes"),
    ('b', Sort::Bytes, "bytes"),
];

/// All that is on screen.
pub struct Screen {
    pub server: String,
    pub sort: Sort,
    /// The last one that the server gave.
    pub overview: Option<Overview>,
    pub trends: Trends,
    /// Why the last look failed, if it did.
    pub trouble: Option<String>,
}

impl Screen {
    pub fn draw(&self, frame: &mut Frame<'_>) {
        let cores = self.overview.as_ref().map_or(0, |overview| overview.cores.len());
        // With many cores, the keys still get most of the screen.
        let core_rows = cores.min(usize::from(frame.area().height / 3)) as u16;
        let nodes = self.overview.as_ref().map_or(0, |overview| overview.nodes.len());
        let node_rows =
            if nodes == 0 { 0 } else { 2 + nodes.min(usize::from(frame.area().height / 4)) };
        let heights =
            [Length(4), Length(core_rows + 2), Length(node_rows as u16), Fill(1), Length(1)];
        let [summary, cores, nodes, keys, footer] = Layout::vertical(heights).areas(frame.area());

        let title = format!("Heatsink {}", text::printable(self.server.as_bytes()));
        let lines = self.overview.iter().flat_map(text::summary);
        let lines =
            lines.map(|(label, line)| Line::from(vec![format!("{label:<10}").cyan(), line.into()]));
        frame.render_widget(
            Paragraph::new(lines.collect::<Vec<_>>()).block(section(title)),
            summary,
        );
        if let Some(overview) = &self.overview {
            frame.render_widget(cores_table(overview, cores), cores);
            frame.render_widget(nodes_table(overview, nodes), nodes);
            frame.render_widget(self.keys_table(overview), keys);
        }
        frame.render_widget(self.footer(), footer);
    }

    fn keys_table(&self, overview: &Overview) -> Table<'static> {
        let rows = overview.keys.iter().map(|key| {
            let (flag, style) = if key.hot {
                ("hot", Style::new().fg(Color::LightRed))
            } else {
                ("", Style::new())
            };
            let trend = self.trends.bars(&(key.db, key.key.clone()));
            let trend = if key.hot { trend.yellow() } else { trend.dark_gray() };
            let cells = [flag.into(), text::printable(&key.key).into()].into_iter();
            Row::new(cells.chain(text::key_figures(key).map(figure)).chain([trend.into()]))
                .style(style)
        });
        let headings = ["".into(), "KEY".into()].into_iter().chain(text::KEY_FIGURES.map(figure));
        let trend = Length(trends::LOOKS as u16);
        Table::new(rows, [Length(3), Fill(1), Length(2), Length(8), Length(8), Length(8), trend])
            .header(Row::new(headings.chain(["TREND".into()])).cyan())
            .block(section("Busiest keys".into()))
    }

    fn footer(&self) -> Line<'_> {
        if let Some(trouble) = &self.trouble {
            return format!("Retrying: {trouble}").light_red().reversed().into();
        }
        let mut spans = vec![Span::from("q").bold(), " quit   sort by:".into()];
        for (key, sort, name) in SORT_KEYS {
            let name = if sort == self.sort { name.reversed() } else { name.into() };
            spans.extend([format!("  {key} ").bold(), name]);
        }
        spans.into()
    }
}

/// Where not all cores fit, the busiest are shown.
fn cores_table(overview: &Overview, area: Rect) -> Table<'static> {
    const WIDTHS: [u16; 5] = [4, 11, 8, 6, 5];
    let bar_width = area.width.saturating_sub(WIDTHS.iter().map(|width| width + 1).sum());
    let mut cores: Vec<_> = overview.cores.iter().zip(text::core_figures(overview)).collect();
    let mut title = "Cores".to_owned();
    if cores.len() + 2 > area.height.into() {
        cores.sort_by(|(a, _), (b, _)| b.busy.total_cmp(&a.busy));
        title = format!("Busiest of {} cores", cores.len());
    }
    let rows = cores.into_iter().map(|(core, figures)| {
        let bar = "■".repeat((core.busy * f64::from(bar_width)).round() as usize);
        let bar = bar.fg(if core.busy < 0.9 { Color::Green } else { Color::LightRed });
        Row::new(figures.map(figure).into_iter().chain([bar.into()]))
    });
    Table::new(rows, WIDTHS.map(Length).into_iter().chain([Fill(1)]))
        .header(Row::new(text::CORE_FIGURES.map(figure)).cyan())
        .block(section(title))
}

/// Where not all nodes fit, those that do not answer and then the busiest are shown.
fn nodes_table(overview: &Overview, area: Rect) -> Table<'static> {
    let mut nodes: Vec<_> = overview.nodes.iter().collect();
    if nodes.len() + 2 > area.height.into() {
        nodes.sort_by_key(|node| node.figures.as_ref().map(|it| Reverse(it.requests_per_sec)));
    }
    let row = |[figures @ .., address]: [String; 7]| {
        Row::new(figures.map(figure).into_iter().chain([address.into()]))
    };
    let title = format!("{} nodes", nodes.len());
    let rows = nodes.into_iter().map(|node| match node.figures {
        Some(_) => row(text::node_figures(node)),
        None => row(text::node_figures(node)).light_red(),
    });
    Table::new(rows, [4, 8, 11, 12, 8, 5].map(Length).into_iter().chain([Fill(1)]))
        .header(row(text::NODE_FIGURES.map(String::from)).cyan())
        .block(section(title))
}

fn section(title: String) -> Block<'static> {
    let block = Block::new().borders(Borders::TOP).border_style(Style::new().dark_gray());
    block.title(Span::styled(format!("{title} "), Style::reset().bold()))
}

fn figure(text: impl Into<Line<'static>>) -> Cell<'static> {
    text.into().right_aligned().into()
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;

    fn drawn(width: u16, height: u16) -> String {
        let screen = Screen {
            server: "host:1".into(),
            sort: Sort::Requests,
            overview: Some(crate::top::overview::tests::overview(1, 2)),
            trends: Trends::default(),
            trouble: Some("no reply".into()),
        };
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| screen.draw(frame)).unwrap();
        terminal.backend().to_string()
    }

    #[test]
    fn the_last_figures_stay_while_the_server_is_away() {
        let screen = drawn(80, 24);
        for expected in ["300.0 to 1", "p99.9 1.50 ms", "4.00k", "25% ■", "Retrying: no reply"] {
            assert!(screen.contains(expected), "no {expected:?} in\n{screen}");
        }
    }

    #[test]
    fn any_size_of_terminal_is_filled() {
        for (width, height) in [(1, 1), (3, 40), (200, 2), (30, 7)] {
            assert_eq!(drawn(width, height).lines().count(), usize::from(height));
        }
    }
}
