//! Unmodified programs written for Redis and Valkey.

use std::collections::BTreeSet;
use std::io::{Seek, Write};
use std::net::SocketAddr;
use std::process::Command;

use crate::harness::{Engine, Process, Server, Tool, Value, encode};

pub fn valkey(program: &str, address: SocketAddr) -> Command {
    let mut command = Tool::Valkey.command(program);
    command.args(["-h", "127.0.0.1", "-p", &address.port().to_string()]);
    command
}

#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let finished = Process::run(command);
    assert!(finished.status.success(), "{command:?}: {}\n{}", finished.status, finished.output);
    finished.output
}

#[test]
fn valkey_cli() {
    let server = Server::start(3, Engine::Durable);
    let cli = |line: &str| output_of(valkey("valkey-cli", server.address()).args(line.split(' ')));
    assert_eq!(cli("SET greeting héllo"), "OK\n");
    assert_eq!(cli("-3 MGET greeting absent"), "héllo\n\n");
    assert_eq!(cli("-n 2 -r 3 INCR greeting"), "1\n2\n3\n");
    assert_eq!(cli("--json CONFIG GET cores"), "{\"cores\":\"3\"}\n");
    assert!(cli("INFO").contains("heatsink_version:"));
}

#[test]
fn valkey_cli_pipes_keys_in_and_scans_them_out() {
    let server = Server::start(3, Engine::Durable);
    let keys: BTreeSet<_> = (0..10_000).map(|nth| format!("user:{nth}")).collect();
    let mut input = tempfile::tempfile().unwrap();
    input
        .write_all(&keys.iter().flat_map(|key| encode(&["SET", key, "v"])).collect::<Vec<_>>())
        .unwrap();
    input.write_all(b"SET other inline\r\n").unwrap();
    input.rewind().unwrap();
    let report = output_of(valkey("valkey-cli", server.address()).arg("--pipe").stdin(input));
    assert!(report.contains("errors: 0, replies: 10001"), "{report}");

    let scanned =
        output_of(valkey("valkey-cli", server.address()).args(["--scan", "--pattern", "user:*"]));
    assert!(scanned.lines().map(str::to_owned).collect::<BTreeSet<_>>() == keys);
}

#[test]
fn valkey_benchmark() {
    for (cores, options) in [(1, "-P 1"), (3, "-P 16 -3")] {
        let server = Server::start(cores, Engine::Durable);
        let line = format!("-t ping,set,get,incr,mset,mget -n 1600 -c 10 --csv {options}");
        let report = output_of(valkey("valkey-benchmark", server.address()).args(line.split(' ')));
        let tests: Vec<_> = report.lines().map(|row| row.split(',').next().unwrap()).collect();
        let expected = ["test", "PING_INLINE", "PING_MBULK", "SET", "GET", "INCR"];
        let expected = expected.iter().chain(&["MSET (10 keys)", "MGET (10 keys)"]);
        assert_eq!(tests, expected.map(|name| format!("\"{name}\"")).collect::<Vec<_>>());
        assert_eq!(server.client().run("GET counter:__rand_int__"), Value::bulk("1600"));
    }
}

#[test]
fn redis_py() {
    let server = Server::start(3, Engine::Durable);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/redis_py.py");
    let port = server.address().port().to_string();
    output_of(Tool::Python.command("python").arg(script).env("SERVER_PORT", port));
}
