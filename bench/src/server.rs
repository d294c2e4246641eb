//! Finds, starts and stops the servers that are compared.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::control::{Control, PATIENCE};
use crate::interrupt;
use crate::measure::Subject;
use crate::system::Confined;

const DATA: &str = "data";
const LOG_LINES_SHOWN: usize = 5;

/// A server program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Product {
    /// This project's server
    Heatsink,
    /// `valkey-server`
    Valkey,
    /// `redis-server`
    Redis,
    /// `kvrocks`
    Kvrocks,
}

/// What a server promises about an acknowledged write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Engine {
    /// Nothing is written to disk
    Memory,
    /// Every write is synced before its reply
    Durable,
}

impl Engine {
    /// The value of Heatsink's `--engine`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Durable => "durable",
        }
    }
}

impl Product {
    /// The name in tables and in `--servers`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Heatsink => "heatsink",
            Self::Valkey => "valkey",
            Self::Redis => "redis",
            Self::Kvrocks => "kvrocks",
        }
    }

    /// Whether it can run with `engine`. Kvrocks always keeps its data on disk.
    pub fn supports(self, engine: Engine) -> bool {
        self != Self::Kvrocks || engine == Engine::Durable
    }

    fn file_name(self) -> &'static str {
        match self {
            Self::Valkey => "valkey-server",
            Self::Redis => "redis-server",
            Self::Heatsink | Self::Kvrocks => self.name(),
        }
    }

    /// Makes a certificate in `folder`, and has the server speak TLS at `secured` only.
    fn offer_tls(
        self,
        command: &mut Command,
        folder: &Path,
        plain: SocketAddr,
        secured: SocketAddr,
    ) -> Result<()> {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        for (name, text) in [("cert", made.cert.pem()), ("key", made.signing_key.serialize_pem())] {
            fs::write(folder.join(name), text)?;
            command.arg(format!("--tls-{name}-file")).arg(folder.join(name));
        }
        let [plain, secured] = [plain, secured].map(|address| address.port().to_string());
        match self {
            Self::Heatsink => command.args(["--port", &secured, "--plaintext-port", &plain]),
            _ => command.args(["--tls-port", &secured, "--tls-auth-clients", "no"]),
        };
        Ok(())
    }

    /// Its flags but for the address and the folder.
    fn settings(self, engine: Engine, cores: usize) -> Vec<String> {
        let words = match self {
            Self::Heatsink => format!("--cores {cores} --engine {}", engine.name()),
            Self::Valkey | Self::Redis => {
                let log = match engine {
                    Engine::Memory => "--appendonly no",
                    Engine::Durable => "--appendonly yes --appendfsync always",
                };
                // The value of `--save` is the empty word between two spaces.
                format!("--save  --latency-tracking no --io-threads {cores} {log}")
            }
            // Each worker waits for its own sync, so one for each connection shares syncs best.
            Self::Kvrocks => "--rocksdb.write_options.sync yes --workers 50".into(),
        };
        words.split(' ').map(String::from).collect()
    }
}

/// A server program that was found on this machine.
#[derive(Clone, Debug)]
pub struct Program {
    /// Which one it is.
    pub product: Product,
    /// What it says to `--version`.
    pub version: String,
    path: PathBuf,
}

impl Program {
    /// The program at `path`, if it is `product`. Valkey also installs a `redis-server`.
    pub fn at(product: Product, path: PathBuf) -> Option<Self> {
        let output = Command::new(&path).arg("--version").output().ok()?;
        let version = String::from_utf8_lossy(&output.stdout).lines().next()?.to_string();
        let genuine = version.to_lowercase().starts_with(product.name());
        genuine.then_some(Self { product, version, path })
    }

    /// Looks for `product` beside this executable and on the `PATH`.
    pub fn find(product: Product) -> Option<Self> {
        let beside = std::env::current_exe().ok().and_then(|exe| Some(exe.parent()?.to_owned()));
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut folders = beside.into_iter().chain(std::env::split_paths(&path));
        folders.find_map(|folder| Self::at(product, folder.join(product.file_name())))
    }
}

/// A running server. Dropping it kills the server and removes its data.
pub struct Server {
    // Declared first, so that the process is gone before its folder.
    process: Confined,
    folder: TempDir,
    address: SocketAddr,
    tls_address: Option<SocketAddr>,
    apart: bool,
    command: Command,
    cpus: Vec<usize>,
}

impl Server {
    /// Starts `program` with one core for each entry of `cpus`, on a free loopback port and in a
    /// new folder under `parent`, and waits until it answers. With `tls` it gets a second port for
    /// that.
    pub fn start(
        program: &Program,
        engine: Engine,
        (flags, tls): (&str, bool),
        cpus: &[usize],
        load_cpu: usize,
        parent: &Path,
    ) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("heatsink-bench-").tempdir_in(parent);
        let folder = folder.with_context(|| {
            format!("cannot make a folder in {}; choose another --dir", parent.display())
        })?;
        let data = folder.path().join(DATA);
        fs::create_dir(&data)?;
        let log = File::create(folder.path().join("log"))?;
        let [one, other] = [(); 2].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
        let (address, second) = (one?.local_addr()?, other?.local_addr()?);
        let tls_address = tls.then_some(second);

        let mut command = Command::new(&program.path);
        command.args((program.product == Product::Heatsink).then_some("serve"));
        command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--dir"]);
        command.arg(data).args(program.product.settings(engine, cpus.len()));
        command.args(flags.split_whitespace());
        if tls {
            program.product.offer_tls(&mut command, folder.path(), address, second)?;
        }
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let process = Confined::spawn(&mut command, cpus)?;
        let (apart, cpus) = (!cpus.contains(&load_cpu), cpus.to_vec());
        let mut server = Self { process, folder, address, tls_address, apart, command, cpus };
        server
            .await_ready()
            .with_context(|| format!("{} did not start", program.path.display()))?;
        Ok(server)
    }

    /// Ends the process, by `SIGTERM` if `is_clean` and by `SIGKILL` if not, and keeps its data.
    pub fn stop(&mut self, is_clean: bool) -> Result<()> {
        let child = self.process.child();
        kill_process(Pid::from_child(child), if is_clean { Signal::TERM } else { Signal::KILL })?;
        let status = child.wait()?;
        ensure!(!is_clean || status.success(), "it stopped with {status}");
        Ok(())
    }

    /// Starts a stopped server on its folder and port, and waits until it answers.
    pub fn start_again(&mut self) -> Result<()> {
        self.process = Confined::spawn(&mut self.command, &self.cpus)?;
        self.await_ready()
    }

    /// Where it keeps its data.
    pub fn data_folder(&self) -> PathBuf {
        self.folder.path().join(DATA)
    }

    fn await_ready(&mut self) -> Result<()> {
        let began = Instant::now();
        while self.control().and_then(|mut control| control.call(&["PING"]).map(drop)).is_err() {
            if let Some(status) = self.process.child().try_wait()? {
                bail!("it ended with {status}{}", self.last_words());
            } else if began.elapsed() > PATIENCE {
                bail!("it did not answer within {PATIENCE:?}{}", self.last_words());
            }
            interrupt::sleep(Duration::from_millis(10))?;
        }
        Ok(())
    }

    /// The end of the server's output, as indented lines to append to a message.
    pub fn last_words(&self) -> String {
        let log = fs::read(self.folder.path().join("log")).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let skipped = log.lines().count().saturating_sub(LOG_LINES_SHOWN);
        log.lines().skip(skipped).map(|line| format!("\n    {}", line.escape_debug())).collect()
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where it speaks TLS, if it does.
    pub fn tls_address(&self) -> Option<SocketAddr> {
        self.tls_address
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// A new connection for commands outside the load.
    pub fn control(&self) -> Result<Control> {
        Control::connect(self.address)
    }

    /// The server as something to measure.
    pub fn subject(&self) -> Subject<'_> {
        Subject {
            address: self.address,
            pid: Some(self.pid()),
            server: Some(self),
            apart: self.apart,
        }
    }

    /// Keeps every thread that the server has started on the server's CPUs.
    pub fn gather_threads(&self) {
        self.process.gather_threads();
    }
}
