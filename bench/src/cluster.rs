//! Starts etcd and a cluster of Heatsink nodes, on loopback.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use heatsink_wire::{BUCKETS, Table};
use tempfile::TempDir;

use crate::control::PATIENCE;
use crate::interrupt;
use crate::lab::Lab;
use crate::resp::Reply;
use crate::server::{Engine, Server};
use crate::system::Confined;

/// Running nodes of one core each. Dropping it kills them and their etcd, and removes their data.
pub struct Cluster {
    /// In the order of their numbers.
    pub nodes: Vec<Server>,
    engine: Engine,
    flags: String,
    _etcd: Etcd,
}

struct Etcd {
    // Declared first, so that the process is gone before its folder.
    process: Confined,
    folder: TempDir,
    url: String,
}

impl Etcd {
    fn start(parent: &Path, cpus: &[usize]) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("heatsink-bench-").tempdir_in(parent)?;
        let ports = [(); 2].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
        let [url, peers] = ports.map(|it| anyhow::Ok(format!("http://{}", it?.local_addr()?)));
        let (url, peers, log) = (url?, peers?, File::create(folder.path().join("log"))?);
        let program = std::env::var_os("ETCD_BIN").map(PathBuf::from).unwrap_or_default();
        let mut command = Command::new(program.join("etcd"));
        command.env_remove("ETCD_BIN").arg("--data-dir").arg(folder.path().join("data")).args([
            format!("--listen-client-urls={url}"),
            format!("--advertise-client-urls={url}"),
            format!("--listen-peer-urls={peers}"),
            format!("--initial-advertise-peer-urls={peers}"),
            format!("--initial-cluster=default={peers}"),
        ]);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let process = Confined::spawn(&mut command, cpus)
            .context("cannot start etcd; put it on the PATH, or name its folder in ETCD_BIN")?;
        let mut etcd = Self { process, folder, url };
        wait_until("etcd to serve", || {
            let log = std::fs::read(etcd.folder.path().join("log"))?;
            let log = String::from_utf8_lossy(&log);
            let last = log.lines().last().unwrap_or_default().escape_debug();
            ensure!(etcd.process.child().try_wait()?.is_none(), "etcd has ended: {last}");
            Ok(log.contains("ready to serve client requests"))
        })?;
        Ok(etcd)
    }
}

/// Polls `condition`, and gives up on `what` after a while.
pub fn wait_until(what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !condition()? {
        ensure!(began.elapsed() < PATIENCE, "waited {PATIENCE:?} for {what}");
        interrupt::sleep(Duration::from_millis(50))?;
    }
    Ok(())
}

/// Whether `count` nodes lead about the same number of buckets, and none is being moved.
fn is_settled(table: &Table, count: usize) -> bool {
    let share = |id| table.buckets.iter().filter(|it| it.primary == id).count();
    table.nodes.len() == count
        && table.nodes.iter().all(|it| share(it.id).abs_diff(BUCKETS / count) <= 2)
        && table
            .buckets
            .iter()
            .all(|it| it.learners.is_empty() && it.successor.or(it.leaving).is_none())
}

impl Cluster {
    /// Starts `count` nodes with `flags`, and waits until each has its share of the buckets.
    pub fn start(lab: &Lab, count: usize, engine: Engine, flags: &str) -> Result<Self> {
        let etcd = Etcd::start(lab.dir(), lab.node_cpus())?;
        let flags = format!("--etcd {} {flags}", etcd.url);
        let mut cluster = Self { nodes: Vec::new(), engine, flags, _etcd: etcd };
        (1..count).try_for_each(|_| cluster.start_node(lab))?;
        cluster.add(lab).map(|()| cluster)
    }

    fn start_node(&mut self, lab: &Lab) -> Result<()> {
        let cpu = lab.node_cpus()[self.nodes.len() % lab.node_cpus().len()];
        self.nodes.push(lab.start_node(self.engine, &self.flags, cpu)?);
        Ok(())
    }

    /// Starts one more node, and waits until each has its share.
    pub fn add(&mut self, lab: &Lab) -> Result<()> {
        self.start_node(lab)?;
        let mut table = self.table()?;
        // It may take long, as long as it gets on.
        while !is_settled(&table, self.nodes.len()) {
            let version = table.version;
            wait_until("the buckets to move", || {
                table = self.table()?;
                Ok(table.version > version)
            })?;
        }
        Ok(())
    }

    /// The table as the first node has it.
    pub fn table(&self) -> Result<Table> {
        match self.nodes[0].control()?.call(&["CLUSTER.TABLE"])? {
            Reply::Bulk(bytes) => Ok(Table::decode(bytes)?),
            other => bail!("CLUSTER.TABLE gave {other}"),
        }
    }
}
