//! `heatsink cluster status`

use std::fmt::{self, Display};
use std::net::SocketAddr;

use serde::Serialize;

use super::Info;
use crate::cluster::{Health, Member, Table};

#[derive(Serialize)]
pub(super) struct Status {
    name: String,
    id: String,
    version: u64,
    replicas: u8,
    min_in_sync: u8,
    /// `ok`, or what is wrong.
    etcd: String,
    buckets: usize,
    #[serde(flatten)]
    health: Health,
    nodes: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    node: u32,
    address: SocketAddr,
    state: &'static str,
    cores: u16,
    weight: u16,
    rack: String,
    zone: bool,
    controller: bool,
    primary: usize,
    backup: usize,
    learning: usize,
}

fn state(node: &Member, holds: usize) -> &'static str {
    match node {
        Member { up: false, .. } => "down",
        Member { stopping: true, .. } => "stopping",
        Member { draining: true, .. } if holds == 0 => "drained",
        Member { draining: true, .. } => "draining",
        _ => "up",
    }
}

impl Status {
    pub fn new(info: &Info, table: &Table) -> Self {
        let row = |node: &Member| {
            let (id, buckets) = (node.id, table.buckets.iter());
            let primary = buckets.clone().filter(|it| it.primary == id).count();
            let backup = buckets.clone().filter(|it| it.backups.contains(&id)).count();
            let learning = buckets.flat_map(|it| &it.learners).filter(|it| it.node == id).count();
            Row {
                node: id.0,
                address: node.address,
                state: state(node, primary + backup + learning),
                cores: node.cores,
                weight: node.weight,
                rack: node.rack.clone(),
                zone: node.zone,
                controller: info.node("controller") == Some(id),
                primary,
                backup,
                learning: if node.up { learning } else { 0 },
            }
        };
        Self {
            name: info.text("name").to_owned(),
            id: format!("{:032x}", table.cluster),
            version: table.version,
            replicas: table.replicas,
            min_in_sync: table.min_in_sync,
            etcd: info.text("etcd").to_owned(),
            buckets: table.buckets.len(),
            health: Health::of(table),
            nodes: table.nodes.iter().map(row).collect(),
        }
    }

    fn verdict(&self) -> String {
        let (Health { unavailable, unwritable, degraded, moving }, copies) =
            (self.health, self.replicas + 1);
        let counts = [
            (unavailable, "have no running primary".to_owned()),
            (unwritable, "have too few copies for writes".to_owned()),
            (degraded, format!("have fewer than {copies} copies")),
            (moving, "are moving".to_owned()),
        ];
        let lines = counts.iter().filter(|(count, _)| *count > 0);
        let lines =
            lines.map(|(count, what)| format!("{count} of {} buckets {what}.", self.buckets));
        match lines.collect::<Vec<_>>() {
            _ if self.buckets == 0 => format!("The buckets are dealt once {copies} nodes are up."),
            lines if lines.is_empty() => {
                format!("All {} buckets have all their copies.", self.buckets)
            }
            lines => lines.join("\n"),
        }
    }
}

impl Row {
    fn cells(&self) -> [String; 10] {
        let roles = [(self.controller, "controller"), (self.zone, "zone")];
        let roles: Vec<_> = roles.iter().filter(|it| it.0).map(|it| it.1).collect();
        let rack = if self.rack.is_empty() { "-".to_owned() } else { plain(&self.rack) };
        let cells: [&dyn ToString; 10] = [
            &self.node,
            &self.address,
            &self.state,
            &self.cores,
            &self.weight,
            &rack,
            &self.primary,
            &self.backup,
            &self.learning,
            &roles.join(", "),
        ];
        cells.map(ToString::to_string)
    }
}

fn plain(text: &str) -> String {
    crate::top::printable(text.as_bytes())
}

impl Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, version, replicas, min_in_sync, .. } = self;
        writeln!(out, "Cluster {} ({id}), table version {version}", plain(&self.name))?;
        writeln!(out, "Replicas: {replicas}. Copies that a write needs: {min_in_sync}.")?;
        writeln!(out, "etcd: {}\n", plain(&self.etcd))?;
        let titles = "NODE ADDRESS STATE CORES WEIGHT RACK PRIMARY BACKUP LEARNING ROLES";
        let mut rows = vec![titles.split(' ').map(str::to_owned).collect::<Vec<_>>()];
        rows.extend(self.nodes.iter().map(|row| row.cells().into()));
        let widest = |at: usize| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..rows[0].len()).map(widest).collect();
        for row in &rows {
            let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
            writeln!(out, "{}", cells.collect::<String>().trim_end())?;
        }
        write!(out, "\n{}", self.verdict())
    }
}
