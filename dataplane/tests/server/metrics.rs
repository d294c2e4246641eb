//! `/metrics` and `/health`, and `heatsink top` in a cluster.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::harness::{Client, Cluster, Engine, Launch, Process, Value, wait_for, wait_until};

fn connect(client: &mut Client) -> TcpStream {
    let port = client.run("CONFIG GET metrics-port").field("metrics-port").integer();
    TcpStream::connect(("127.0.0.1", port as u16)).unwrap()
}

fn ask(client: &mut Client, request: &[u8]) -> String {
    let (mut stream, mut response) = (connect(client), String::new());
    request.chunks(20).for_each(|piece| stream.write_all(piece).unwrap());
    stream.read_to_string(&mut response).unwrap();
    response
}

fn get(client: &mut Client, path: &str) -> String {
    ask(client, format!("GET {path} HTTP/1.1\r\nHost: x\r\n\r\n").as_bytes())
}

fn figure(page: &str, series: &str) -> Option<f64> {
    let value = page
        .lines()
        .find_map(|line| line.strip_prefix("heatsink_")?.strip_prefix(series)?.strip_prefix(' '));
    value.map(|text| text.parse().unwrap())
}

fn hot() -> Launch {
    Launch::new(2, Engine::Durable).with("metrics-port", 0).with("hot-requests-per-sec", 20)
}

/// Reads the keys until as many series are on the page.
fn page_with_hot_keys(client: &mut Client, keys: &[Vec<u8>], series: usize) -> String {
    let reads: Vec<_> =
        keys.iter().cycle().take(40 * keys.len()).map(|key| vec![&b"GET"[..], key]).collect();
    wait_for("hot keys in the metrics", || {
        client.pipeline(&reads);
        Some(get(client, "/metrics"))
            .filter(|page| page.matches("\nheatsink_hot_key_reads").count() == series)
    })
}

#[test]
fn the_figures_follow_the_load_and_the_manual_names_only_real_ones() {
    let server = hot().start();
    let mut client = server.client();
    client.run_all(&vec!["INCR stock"; 1000]);
    client.run_all(&["LEASE.GET absent TERM 600000", "LPUSH stock x"]);
    let page = wait_for("the requests to be reported", || {
        let page = get(&mut client, "/metrics?x=1");
        let timed = figure(&page, "request_duration_seconds_bucket{le=\"+Inf\"}")?;
        (timed >= 1002.0 && figure(&page, "leases")? == 1.0).then_some(page)
    });
    assert!(page.starts_with("HTTP/1.1 200 OK\r\n") && page.ends_with("# EOF\n"));
    assert!(figure(&page, "merge_ratio").unwrap() > 1.0);
    assert_eq!(figure(&page, "merge_writes_in_total"), Some(1000.0));
    assert_eq!(figure(&page, "keys{db=\"0\"}"), Some(1.0));
    assert_eq!(figure(&page, "commands_total{command=\"incr\"}"), Some(1000.0));
    assert_eq!(figure(&page, "errors_total{code=\"WRONGTYPE\"}"), Some(1.0));

    let manual = include_str!("../../../docs/operations.md");
    let rows = manual
        .lines()
        .skip_while(|it| !it.starts_with("| Load and"))
        .take_while(|it| !it.starts_with("| A cluster"));
    for name in rows.flat_map(|row| row.split('`').skip(1).step_by(2)) {
        assert!(
            page.contains(&format!("# TYPE heatsink_{} ", name.trim_end_matches("_total"))),
            "{name}"
        );
    }
}

#[test]
fn labels_of_hot_keys_are_escaped_distinct_and_bounded() {
    let server = hot().start();
    let mut client = server.client();
    let long = |last| [vec![b'x'; 300], vec![last]].concat();
    let keys = [b"a\"} 1\nforged\\ \x1b\xff".to_vec(), long(1), long(2)];
    let page = page_with_hot_keys(&mut client, &keys, 3);
    assert!(page.contains(r#"key="a\"} 1\\nforged\\\\ \\u{1b}�"}"#), "{page}");
    let mut series: Vec<_> = page
        .lines()
        .filter_map(|line| line.strip_prefix("heatsink_")?.rsplit_once(' '))
        .map(|it| it.0)
        .collect();
    assert!(series.iter().all(|name| name.len() < 200));
    series.sort_unstable();
    assert!(series.is_sorted_by(|a, b| a < b));
    let many: Vec<_> = (0..40).map(|nth| vec![nth]).collect();
    page_with_hot_keys(&mut client, &many, 20);
}

#[test]
fn behind_a_password_no_key_is_named_unasked() {
    let server = hot().with("requirepass", "sesame").start();
    let mut client = server.client();
    assert_eq!(client.run("AUTH sesame"), Value::ok());
    let keys = [b"private".to_vec()];
    let page = page_with_hot_keys(&mut client, &keys, 1);
    assert!(!page.contains("private") && !page.contains("sesame") && page.contains("rank=\"1\""));
    assert_eq!(client.run("CONFIG SET metrics-key-names always"), Value::ok());
    assert!(page_with_hot_keys(&mut client, &keys, 1).contains("key=\"private\""));
}

#[test]
fn health_answers_beside_silent_and_bad_clients() {
    let server = Launch::new(1, Engine::Memory).with("metrics-port", 0).start();
    let mut client = server.client();
    let _silent: Vec<_> = (0..10).map(|_| connect(&mut client)).collect();
    assert!(get(&mut client, "/health").ends_with("\r\n\r\nok\n"));
    assert!(ask(&mut client, b"HEAD /health HTTP/1.0\r\n\r\n").ends_with("close\r\n\r\n"));
    assert!(get(&mut client, "/other").starts_with("HTTP/1.1 404"));
    assert!(ask(&mut client, b"POST /metrics HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 405"));
    assert!(ask(&mut client, b"*1\r\n$4\r\nPING\r\n").starts_with("HTTP/1.1 400"));

    let port = connect(&mut client).peer_addr().unwrap().port();
    let second =
        Process::run(&mut Launch::new(1, Engine::Memory).with("metrics-port", port).command());
    assert!(!second.status.success() && second.output.contains("--metrics-port"), "{second:?}");
}

#[test]
fn top_and_the_metrics_show_the_whole_cluster() {
    let mut cluster = Cluster::start_with(3, &[("metrics-port", "0"), ("node-timeout-secs", "2")]);
    let top = |cluster: &Cluster, format: &[&str]| {
        let port = cluster.nodes[0].address().port().to_string();
        let mut command = Command::new(env!("CARGO_BIN_EXE_heatsink"));
        Process::run(
            command.args(["top", "--once", "--interval-ms=50", "--port", &port]).args(format),
        )
        .output
    };
    let report: serde_json::Value = serde_json::from_str(&top(&cluster, &["--json"])).unwrap();
    let nodes = report["nodes"].as_array().unwrap();
    assert_eq!(nodes.iter().map(|node| node["buckets"].as_u64().unwrap()).sum::<u64>(), 1024);
    for figure in ["requests_per_sec", "hotzone_hits_per_sec", "replication_lag_usec"] {
        assert!(nodes.len() == 3 && nodes.iter().all(|node| node[figure].is_u64()), "{report}");
    }

    let (id, address) = (cluster.id(2), cluster.nodes[2].address());
    cluster.nodes[2].kill();
    let plain = top(&cluster, &[]);
    assert!(plain.contains("ZONE HITS/s") && plain.contains(&format!("-  {address}")), "{plain}");
    let mut client = cluster.nodes[0].client();
    wait_until("the metrics to show the loss", || {
        let page = get(&mut client, "/metrics");
        assert!(
            figure(&page, "replication_lag_seconds")
                .and(figure(&page, "hotzone_hits_total"))
                .is_some()
        );
        figure(&page, &format!("cluster_node_up{{node=\"{id}\",address=\"{address}\"}}"))
            == Some(0.0)
    });
}
