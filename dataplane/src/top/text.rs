//! Keys and numbers as text that is safe and short enough for a terminal.

use std::fmt::Write;

use heatsink_client::HotKey;

use super::nodes::NodeLoad;
use super::overview::Overview;

/// `bytes` as text, with every character that a terminal would act on spelled as an escape.
pub fn printable(bytes: &[u8]) -> String {
    let escaped = String::from_utf8_lossy(bytes).escape_debug().to_string();
    // Nothing is shown inside quotes, so quotes need no backslash.
    escaped.replace("\\\"", "\"").replace("\\'", "'")
}

/// One line of JSON. JSON allows DEL and the C1 controls as they are, but a terminal obeys them.
pub fn json(value: &impl serde::Serialize) -> String {
    let json = serde_json::to_string(value).expect("a report has only strings and numbers");
    json.chars().fold(String::with_capacity(json.len()), |mut line, c| {
        if c.is_control() {
            write!(line, "\\u{:04x}", u32::from(c)).expect("a string takes any write");
        } else {
            line.push(c);
        }
        line
    })
}

/// Three significant digits and the largest unit that fits.
fn scaled(mut number: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while number >= 999.5 && unit + 1 < units.len() {
        number /= step;
        unit += 1;
    }
    let decimals = match number {
        _ if unit == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{number:.decimals$}{}", units[unit])
}

pub fn count(count: u64) -> String {
    scaled(count as f64, 1000.0, &["", "k", "M", "G"])
}

fn bytes(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &[" B", " KB", " MB", " GB"])
}

fn micros(micros: u64) -> String {
    scaled(micros as f64, 1000.0, &[" µs", " ms", " s"])
}

/// The headings of [`key_figures`].
pub const KEY_FIGURES: [&str; 4] = ["DB", "READS/s", "WRITES/s", "BYTES/s"];

pub fn key_figures(key: &HotKey) -> [String; 4] {
    let HotKey { db, reads_per_sec, writes_per_sec, bytes_per_sec, .. } = *key;
    [db.to_string(), count(reads_per_sec), count(writes_per_sec), bytes(bytes_per_sec)]
}

/// The node's figures, each line with its label.
pub fn summary(overview: &Overview) -> [(&'static str, String); 3] {
    let Overview { merge, latency_usec: latency, .. } = overview;
    let requests = format!(
        "{}/s, {}/s from hot copies, {}/s across cores",
        count(overview.requests_per_sec),
        count(overview.hot_copy_hits_per_sec),
        count(overview.cross_core_requests_per_sec),
    );
    let merging = merge.ratio.map_or("no rows logged".into(), |ratio| {
        format!(
            "{ratio:.1} to 1: {} writes/s into {} rows/s, {} flushes/s",
            count(merge.writes_per_sec),
            count(merge.rows_per_sec),
            count(merge.flushes_per_sec),
        )
    });
    let [p50, p99, p999, max] = [latency.p50, latency.p99, latency.p999, latency.max].map(micros);
    let latency = format!("p50 {p50}, p99 {p99}, p99.9 {p999}, max {max}");
    [("Requests", requests), ("Merging", merging), ("Latency", latency)]
}

/// The headings of [`core_figures`].
pub const CORE_FIGURES: [&str; 5] = ["CORE", "REQUESTS/s", "CLIENTS", "KEYS", "BUSY"];

pub fn core_figures(overview: &Overview) -> impl Iterator<Item = [String; 5]> {
    overview.cores.iter().enumerate().map(|(index, core)| {
        let [requests, clients, keys] =
            [core.requests_per_sec, core.connections, core.keys].map(count);
        [index.to_string(), requests, clients, keys, format!("{:.0}%", 100.0 * core.busy)]
    })
}

/// The headings of [`node_figures`].
pub const NODE_FIGURES: [&str; 7] =
    ["NODE", "BUCKETS", "REQUESTS/s", "ZONE HITS/s", "LAG", "BUSY", "ADDRESS"];

pub fn node_figures(node: &NodeLoad) -> [String; 7] {
    let [requests, hits, lag, busy] =
        node.figures.as_ref().map_or(["-"; 4].map(String::from), |it| {
            let [requests, hits] = [it.requests_per_sec, it.hotzone_hits_per_sec].map(count);
            [requests, hits, micros(it.replication_lag_usec), format!("{:.0}%", 100.0 * it.busy)]
        });
    [
        node.id.to_string(),
        node.buckets.to_string(),
        requests,
        hits,
        lag,
        busy,
        node.address.to_string(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_escaped_and_text_stays_text() {
        let hostile = "\x1b]0;x\x07\r\n\u{9b}2J\u{202e}";
        assert_eq!(printable(hostile.as_bytes()), r"\u{1b}]0;x\u{7}\r\n\u{9b}2J\u{202e}");
        let text = "商品:é:हिन्दी:{\"it's\"}";
        assert_eq!(printable(text.as_bytes()), text);
        assert_eq!(printable(b"a\xff\\\""), "a\u{fffd}\\\\\"");
    }

    #[test]
    fn json_holds_no_control_and_reads_back() {
        let key = "\x1b\x7f\u{9b}\"\\\n商";
        let line = json(&key);
        assert!(!line.chars().any(char::is_control), "{line:?}");
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), key);
    }

    #[test]
    fn numbers_keep_three_digits() {
        let shown = [0, 999, 1000, 9996, 99_960, 999_600, 12_345_678].map(count);
        assert_eq!(shown, ["0", "999", "1.00k", "10.0k", "100k", "1.00M", "12.3M"]);
        assert_eq!([bytes(50 << 20), micros(1500)], ["50.0 MB", "1.50 ms"]);
    }
}
