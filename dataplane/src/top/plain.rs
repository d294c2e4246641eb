//! A report as lines of plain text.

use std::fmt::Display;

use super::overview::Overview;
use super::text;

pub fn report(overview: &Overview) -> String {
    let mut lines =
        vec![format!("{:<9} {}", "Server", text::printable(overview.server.as_bytes()))];
    lines.extend(text::summary(overview).map(|(label, line)| format!("{label:<9} {line}")));
    lines.extend([String::new(), columns(&text::CORE_FIGURES)]);
    lines.extend(text::core_figures(overview).map(|figures| columns(&figures)));
    if !overview.nodes.is_empty() {
        let nodes = overview.nodes.iter().map(text::node_figures);
        let rows = [text::NODE_FIGURES.map(String::from)].into_iter().chain(nodes);
        lines.push(String::new());
        lines.extend(
            rows.map(|[figures @ .., address]| format!("{}  {address}", columns(&figures))),
        );
    }
    // The key comes last, so that neither its length nor its spaces move a column.
    lines.extend([String::new(), format!("{}  HOT  KEY", columns(&text::KEY_FIGURES))]);
    lines.extend(overview.keys.iter().map(|key| {
        let hot = if key.hot { "yes" } else { "no" };
        format!("{}  {hot:<3}  {}", columns(&text::key_figures(key)), text::printable(&key.key))
    }));
    lines.join("\n")
}

fn columns(cells: &[impl Display]) -> String {
    let width = |column| if column == 0 { 4 } else { 12 };
    cells.iter().enumerate().map(|(at, cell)| format!("{cell:>0$}", width(at))).collect()
}
