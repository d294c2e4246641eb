//! Real Valkey and Redis servers, and the other programs that `make test` installs.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;

use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use super::{Client, Process};

/// A package of programs that the tests need.
#[derive(Clone, Copy, Debug)]
pub enum Tool {
    /// Valkey 9: `valkey-server`, `valkey-cli` and `valkey-benchmark`.
    Valkey,
    /// Redis 8.8: `redis-server`.
    Redis,
    /// `python`, with redis-py.
    Python,
    /// `node`. The packages of `examples/node` are installed with it.
    Node,
}

impl Tool {
    /// One of the package's programs: in the folder that a variable such as `VALKEY_BIN`
    /// names, or else in the repository's `.tools`.
    pub fn command(self, program: &str) -> Command {
        let package = format!("{self:?}").to_lowercase();
        let variable = format!("{}_BIN", package.to_uppercase());
        let installed =
            || Path::new(env!("CARGO_MANIFEST_DIR")).join("../.tools").join(&package).join("bin");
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

fn reserve_port() -> (Socket, SocketAddr) {
    // A peer cannot pick its own port. While this socket is bound, the kernel gives its port to
    // nobody who asks for a free one; as it does not listen, the peer may still bind by number.
    let reserved = Socket::new(Domain::IPV4, Type::STREAM, None).expect("a socket");
    reserved.set_reuse_address(true).expect("SO_REUSEADDR");
    reserved.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).expect("a free port");
    let address = reserved.local_addr().ok().and_then(|address| address.as_socket());
    (reserved, address.expect("the reserved address"))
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
        let (_reserved, bus) = reserve_port();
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
        let (_reserved, address) = reserve_port();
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
