//! The cluster modes of real clients, unmodified.

use crate::harness::{Cluster, Tool};
use crate::real_clients::{output_of, valkey};

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients");

#[test]
fn valkey_cli_redis_py_and_ioredis() {
    let cluster = Cluster::start(3);
    let address = cluster.nodes[0].address();
    let cli = |line: &str| output_of(valkey("valkey-cli", address).args(line.split(' ')));
    for key in ["a", "b", "c", "d", "e", "f"] {
        assert_eq!(cli(&format!("-c SET {key} {key}")), "OK\n");
        assert_eq!(cluster.router().run(&format!("GET {key}")).text(), key);
    }
    let check = cli(&format!("--cluster check {address}"));
    assert!(check.contains("6 keys in 3 primaries"), "{check}");
    assert!(check.contains("All nodes agree") && check.contains("All 16384 slots"), "{check}");

    let run = |command: &mut std::process::Command| {
        output_of(command.current_dir(CLIENTS).env("SERVER_PORT", address.port().to_string()))
    };
    let output =
        run(Tool::Python.command("python").args(["-B", "-m", "unittest", "redis_py_cluster"]));
    assert!(output.contains("\nRan ") && !output.contains("\nRan 0 "), "{output}");
    let output =
        run(Tool::Node.command("node").args(["--test-reporter=tap", "node/ioredis-cluster.js"]));
    assert!(output.contains("\nok 1 ") && output.contains("\n# fail 0\n"), "{output}");
}
