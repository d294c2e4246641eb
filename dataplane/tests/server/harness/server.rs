//! The `heatsink` binary under test.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::Arc;

use tempfile::TempDir;

use super::{Client, Engine, Process};

/// How to start a server. Clones share one temporary data folder, deleted with the last of them.
#[derive(Clone)]
pub struct Launch {
    home: Arc<TempDir>,
    flags: Vec<(String, String)>,
}

impl Launch {
    /// A server on a free loopback port and a fresh folder.
    pub fn new(cores: usize, engine: Engine) -> Self {
        // The system's temporary folder is often a tmpfs, where syncs cost nothing.
        Self::under(Path::new(env!("CARGO_TARGET_TMPDIR")), cores, engine)
    }

    /// As [`new`](Self::new), with the fresh folder inside `parent`.
    pub fn under(parent: &Path, cores: usize, engine: Engine) -> Self {
        std::fs::create_dir_all(parent).expect("a folder for test data");
        let home = Arc::new(tempfile::tempdir_in(parent).expect("a temporary folder"));
        Self { home, flags: Vec::new() }.with("port", 0).with("cores", cores).with("engine", engine)
    }

    /// Sets or replaces one setting, as in `with("merge-window-us", 0)`.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.flags.retain(|(other, _)| other != name);
        self.flags.push((name.to_owned(), value.to_string()));
        self
    }

    /// The data folder, which the server makes.
    pub fn dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    /// The `heatsink serve` command, for tests that change it or expect it to fail.
    pub fn command(&self) -> Command {
        self.command_for(Path::new(env!("CARGO_BIN_EXE_heatsink")))
    }

    /// As [`command`](Self::command), for a copy of the binary.
    pub fn command_for(&self, binary: &Path) -> Command {
        let mut command = Command::new(binary);
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"HEATSINK_") {
                command.env_remove(name);
            }
        }
        command.arg("serve").arg("--dir").arg(self.dir());
        command.args(self.flags.iter().map(|(name, value)| format!("--{name}={value}")));
        command
    }

    /// Starts the server and waits until it listens.
    pub fn start(&self) -> Server {
        self.start_with(&mut self.command())
    }

    /// As [`start`](Self::start), from a changed [`command`](Self::command).
    pub fn start_with(&self, command: &mut Command) -> Server {
        let mut process = Process::spawn(command);
        let line = process.wait_for_line("address=");
        let address = line.split(' ').next().and_then(|address| address.parse().ok());
        Server { process, address: address.expect("the bound address"), launch: self.clone() }
    }
}

/// A running Heatsink.
pub struct Server {
    /// Its id, log and signals. Declared first, so that it ends before its folder goes.
    pub process: Process,
    address: SocketAddr,
    launch: Launch,
}

impl Server {
    /// Starts one with default settings. [`Launch`] takes others.
    pub fn start(cores: usize, engine: Engine) -> Self {
        Launch::new(cores, engine).start()
    }

    /// Where it listens. A restart changes the port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// How it was started.
    pub fn launch(&self) -> &Launch {
        &self.launch
    }

    /// A new RESP2 connection.
    pub fn client(&self) -> Client {
        Client::connect(self.address)
    }

    /// `kill -9`. It must still have been running.
    pub fn kill(&mut self) {
        assert_eq!(self.process.status(), None, "the server ended by itself");
        self.process.signal(libc::SIGKILL);
        self.process.wait();
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn terminate(&mut self) -> ExitStatus {
        self.process.signal(libc::SIGTERM);
        self.process.wait().status
    }

    /// Starts it again on the same folder, after `kill -9` if it still runs.
    pub fn restart(&mut self) {
        self.process.signal(libc::SIGKILL);
        self.process.wait();
        *self = self.launch.start();
    }
}
