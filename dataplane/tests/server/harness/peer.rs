//! Real Valkey and Redis servers, and the other programs that `make test` installs.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{Client, Port, Process};

/// A package of programs that the tests need.
#[derive(Clone, Copy, Debug)]
pub enum Tool {
    /// Valkey 9: `valkey-server`, `valkey-cli` and `valkey-benchmark`.
    Valkey,
    /// Redis 8.8: `redis-server`.
    Redis,
    /// `etcd`, 3.4 or later.
    Etcd,
    /// `python`, with redis-py.
    Python,
    /// `node`. The packages of `examples/node` are installed with it.
    Node,
}

impl Tool {
    /// One of the package's programs: in the folder that a variable such as `VALKEY_BIN`
    /// names, or else in the repository's `.tools`. Any etcd will do, so the `PATH` comes between.
    pub fn command(self, program: &str) -> Command {
        let package = format!("{self:?}").to_lowercase();
        let variable = format!("{}_BIN", package.to_uppercase());
        let installed = || {
            let search = std::env::var_os("PATH").filter(|_| matches!(self, Self::Etcd));
            let found =
                search.iter().flat_map(std::env::split_paths).find(|it| it.join(program).is_file());
            let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("../.tools");
            found.unwrap_or_else(|| tools.join(&package).join("bin"))
        };
        let path = std::env::var_os(&variable).map_or_else(installed, PathBuf::from).join(program);
        assert!(
            path.is_file(),
            "{} is missing; run `make tools`, or set {variable} to a folder that holds {program}",
            path.display()
        );
        Command::new(path)
    }
}

/// A running Valkey or Redis, on loopback, that saves nothing.
pub struct Peer {
    _process: Process,
    _dir: TempDir,
    address: SocketAddr,
}

impl Peer {
    /// Starts Valkey 9.
    pub fn valkey() -> Self {
        Self::start(Tool::Valkey.command("valkey-server"))
    }

    /// Starts Redis 8.8.
    pub fn redis() -> Self {
        Self::redis_with(&[])
    }

    /// Starts Redis 8.8 as a cluster of one node, which has no slots yet.
    pub fn redis_in_cluster_mode() -> Self {
        let reserved = Port::reserve();
        let bus = reserved.address();
        Self::redis_with(&["--cluster-enabled", "yes", "--cluster-port", &bus.port().to_string()])
    }

    /// Starts Redis 8.8 with further arguments.
    pub fn redis_with(arguments: &[&str]) -> Self {
        let mut command = Tool::Redis.command("redis-server");
        command.args(arguments);
        let peer = Self::start(command);
        assert!(
            !peer.client().run("INFO server").text().contains("valkey_version"),
            "this redis-server is Valkey under another name; point REDIS_BIN at Redis 8.8"
        );
        peer
    }

    fn start(mut command: Command) -> Self {
        let reserved = Port::reserve();
        let address = reserved.address();
        let dir = tempfile::tempdir().expect("a temporary folder");
        command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""]);
        let mut process = Process::spawn(command.current_dir(&dir));
        process.wait_for_line("Ready to accept connections");
        Self { _process: process, _dir: dir, address }
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A new RESP2 connection.
    pub fn client(&self) -> Client {
        Client::connect(self.address)
    }
}

#[test]
fn the_client_reads_both_peers_in_both_protocols() {
    use super::Value;

    for peer in [Peer::valkey(), Peer::redis()] {
        let mut client = peer.client();
        assert_eq!(client.call(&[&b"SET"[..], b"k", b"\r\n\xff"]), Value::ok());
        let replies = client.run_all(&["MGET k absent", "STRLEN k", "INCR k"]);
        assert_eq!(replies[0].items(), [Value::bulk(b"\r\n\xff"), Value::NullBulk]);
        assert_eq!(replies[1].integer(), 3);
        assert_eq!(replies[2].error(), "ERR value is not an integer or out of range");

        let mut client = client.resp3();
        assert_eq!(client.run("GET absent"), Value::Null);
        assert_eq!(client.run("CONFIG GET save").field("save"), &Value::bulk(""));
        assert_eq!(client.run("ZINCRBY z 1.5 member"), Value::Double("1.5".to_owned()));
        assert_eq!(client.info("tcp_port"), u64::from(peer.address().port()));
    }
}
