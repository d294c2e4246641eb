//! The other nodes of a cluster, and the load on each.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::thread;

use serde::Serialize;

use super::Error;
use super::overview::Overview;
use super::watcher::Probe;
use crate::cli::Endpoint;
use crate::cluster::{Member, Table};

/// One line of the report. The figures are absent for a node that is down or does not answer.
#[derive(Serialize)]
pub struct NodeLoad {
    pub id: u32,
    pub address: SocketAddr,
    pub buckets: usize,
    #[serde(flatten)]
    pub figures: Option<Figures>,
}

#[derive(Serialize)]
pub struct Figures {
    pub requests_per_sec: u64,
    pub hotzone_hits_per_sec: u64,
    pub replication_lag_usec: u64,
    /// Of its busiest core, from 0 to 1.
    pub busy: f64,
}

impl Figures {
    fn of(node: &Overview) -> Self {
        Self {
            requests_per_sec: node.requests_per_sec,
            hotzone_hits_per_sec: node.hotzone_hits_per_sec,
            replication_lag_usec: node.replication_lag_usec,
            busy: node.cores.iter().map(|core| core.busy).fold(0.0, f64::max),
        }
    }
}

#[derive(Default)]
pub struct Nodes {
    pub table: Option<Table>,
    probes: BTreeMap<SocketAddr, Probe>,
}

impl Nodes {
    /// Asks every node that is up, all at once. One that is new is only connected to.
    pub fn look(&mut self, endpoint: &Endpoint) -> Vec<NodeLoad> {
        let Some(table) = &self.table else { return Default::default() };
        let ask = |node: &Member, probe: Option<Probe>| -> Result<_, Error> {
            let Some(mut probe) = probe else {
                return Ok((Probe::connect(endpoint.config_at(node.address)?)?, None));
            };
            let overview = probe.look(String::new(), Vec::new())?;
            Ok((probe, Some(overview)))
        };
        let mut probes = std::mem::take(&mut self.probes);
        let answers: Vec<_> = thread::scope(|scope| {
            let asking = table.nodes.iter().map(|node| {
                let probe = node.up.then(|| probes.remove(&node.address));
                probe.map(|probe| scope.spawn(move || ask(node, probe)))
            });
            let asking: Vec<_> = asking.collect();
            asking.into_iter().map(|thread| thread?.join().ok()?.ok()).collect()
        });
        let mut loads = Vec::new();
        for (node, answer) in table.nodes.iter().zip(answers) {
            let overview = answer.and_then(|(probe, overview)| {
                self.probes.insert(node.address, probe);
                overview
            });
            let buckets = table.buckets.iter().filter(|it| it.primary == node.id).count();
            let figures = overview.as_ref().map(Figures::of);
            loads.push(NodeLoad { id: node.id.0, address: node.address, buckets, figures });
        }
        loads
    }
}
