//! Libraries and job queues written for Redis, unmodified and with their default settings.
//!
//! Each test runs its ecosystem's first suite on three cores. With `ALL_APPLICATIONS` set, as by
//! `make test-applications`, it runs every suite on one core and on three.

mod redis_crate;

use std::process::Command;

use crate::harness::{Engine, Peer, Server, Tool, Value};
use crate::real_clients::{output_of, valkey};

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients");

/// Gives each chosen suite a fresh server.
fn on_servers<T: Copy>(suites: &[T], run: impl Fn(T, &Server)) {
    let all = std::env::var_os("ALL_APPLICATIONS").is_some();
    let (suites, core_counts) = if all { (suites, &[1, 3][..]) } else { (&suites[..1], &[3][..]) };
    for &suite in suites {
        for &cores in core_counts {
            eprintln!("cores: {cores}");
            run(suite, &Server::start(cores, Engine::Durable));
        }
    }
}

fn run_against(server: &Server, command: &mut Command) -> String {
    output_of(command.current_dir(CLIENTS).env("SERVER_PORT", server.address().port().to_string()))
}

#[test]
fn python() {
    let suites = [
        "rq_jobs",
        "celery_tasks",
        "django_cache",
        "rate_limits",
        "redis_py_structures",
        "redis_py",
    ];
    on_servers(&suites, |suite, server| {
        let mut python = Tool::Python.command("python");
        let output = run_against(server, python.args(["-B", "-m", "unittest", suite]));
        assert!(output.contains("\nRan ") && !output.contains("\nRan 0 "), "{output}");
    });
}

#[test]
fn node() {
    on_servers(&["bullmq", "ioredis", "node-redis"], |suite, server| {
        let mut node = Tool::Node.command("node");
        node.arg("--test-reporter=tap").arg(format!("node/{suite}.js"));
        let output = run_against(server, &mut node);
        assert!(output.contains("\nok 1 ") && output.contains("\n# fail 0\n"), "{output}");
    });
}

#[test]
fn rust() {
    on_servers(&["", "?protocol=resp3"], |query, server| {
        redis_crate::check(
            &redis::Client::open(format!("redis://{}/{query}", server.address())).unwrap(),
        );
    });
}

/// The default run passes the same tests as on Valkey, and leaves the same data.
#[test]
fn valkey_benchmark() {
    const LEFT_BEHIND: [&str; 6] = [
        "DBSIZE",
        "GET counter:__rand_int__",
        "LLEN mylist",
        "HKEYS myhash",
        "XLEN mystream",
        "EXISTS myset myzset",
    ];
    let run = |address| {
        let report = output_of(valkey("valkey-benchmark", address).args(["-n", "200", "--csv"]));
        report.lines().map(|row| row.split(',').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let peer = Peer::valkey();
    let (tests, data) = (run(peer.address()), peer.client().run_all(&LEFT_BEHIND));
    assert!(tests.len() > 20 && data[1] == Value::bulk("200"), "{tests:?} {data:?}");
    on_servers(&[()], |(), server| {
        assert_eq!(run(server.address()), tests);
        assert_eq!(server.client().run_all(&LEFT_BEHIND), data);
    });
}
