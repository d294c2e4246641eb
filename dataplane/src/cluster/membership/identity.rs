//! Which node a data folder is, and whether the cluster can take it at its word.

use std::net::SocketAddr;
use std::path::Path;

use bytes::{Buf, BufMut};
use heatsink_engine::storage::{StorageError, label};
use heatsink_wire::{BUCKETS, MAX_NODES};

use super::Refusal;
use super::registry::Record;
use crate::cluster::controller::strike;
use crate::cluster::{Member, NodeId, Placement, Table};
use crate::settings::{Engine, Values};

/// What a data folder says of itself.
#[derive(Clone)]
pub struct Identity {
    pub disk: u128,
    /// 0 until the node has joined and opened its store. Before that the folder is tied to nothing.
    pub cluster: u128,
    pub name: String,
    /// Grows while the node runs, here first and then in etcd, so a copy falls behind.
    pub count: u64,
    /// A version that the table has reached.
    pub seen: u64,
    /// It held a single node's data when it first tried to join.
    pub seeds: bool,
}

/// A number that is not 0, and that no other process draws.
pub fn unique() -> u128 {
    let mut bytes = [0; 16];
    let source = rustls::crypto::aws_lc_rs::default_provider().secure_random;
    source.fill(&mut bytes).expect("Linux gives random numbers");
    u128::from_le_bytes(bytes) | 1
}

/// Keeps a member's folder from being served as a single node.
pub fn check_single(values: &Values) -> Result<(), Refusal> {
    if values.engine == Engine::Memory {
        return Ok(());
    }
    match Identity::read(&values.dir)? {
        None => Ok(()),
        Some(Identity { cluster: 0, .. }) => {
            label::check_unused(&values.dir)?;
            Ok(label::remove(&values.dir)?)
        }
        Some(Identity { name, .. }) => Err(Refusal::NeedsEtcd { dir: values.dir.clone(), name }),
    }
}

impl Identity {
    /// That of the folder, or else a new one with the id `disk`. The memory engine's is always new.
    pub fn of(values: &Values, disk: u128) -> Result<Self, Refusal> {
        let name = values.cluster_name.clone();
        let new = Self { disk, cluster: 0, name, count: 0, seen: 0, seeds: false };
        if values.engine == Engine::Memory {
            return Ok(new);
        }
        match (Self::read(&values.dir)?, label::has_store(&values.dir)) {
            (Some(found), true) => Ok(found),
            (Some(Self { cluster: 1.., .. }), false) => Err(Refusal::Emptied(values.dir.clone())),
            (Some(found @ Self { seeds: false, .. }), false) => Ok(found),
            (_, seeds) => Ok(Self { seeds, ..new }),
        }
    }

    fn read(dir: &Path) -> Result<Option<Self>, StorageError> {
        label::read(dir, |body| {
            Ok(Self {
                disk: body.try_get_u128_le()?,
                cluster: body.try_get_u128_le()?,
                count: body.try_get_u64_le()?,
                seen: body.try_get_u64_le()?,
                seeds: body.try_get_u8()? != 0,
                name: String::from_utf8_lossy(body).into_owned(),
            })
        })
    }

    pub fn write(&self, dir: &Path) -> Result<(), StorageError> {
        let mut body = Vec::new();
        body.put_u128_le(self.disk);
        body.put_u128_le(self.cluster);
        body.put_u64_le(self.count);
        body.put_u64_le(self.seen);
        body.put_u8(self.seeds.into());
        body.put_slice(self.name.as_bytes());
        label::write(dir, &body)
    }

    /// Whether what etcd has under the name `asked` is this node's cluster, and no older than it was.
    pub fn check_cluster(&self, asked: &str, record: Option<&Record>) -> Result<(), Refusal> {
        let (id, seen) = (self.cluster, self.seen);
        let names = || (self.name.clone(), asked.to_owned());
        match record.map(|record| &*record.table) {
            _ if id == 0 => Ok(()),
            None => {
                let (name, asked) = names();
                Err(Refusal::Wiped { name, id, asked })
            }
            Some(&Table { cluster: found, .. }) if found != id => {
                let (name, asked) = names();
                Err(Refusal::OtherCluster { name, id, asked, found })
            }
            Some(&Table { version: found, .. }) if found < seen => {
                Err(Refusal::SetBack { found, seen })
            }
            Some(_) => Ok(()),
        }
    }

    /// The table with this node's new process in it, and the node's number. It is not up yet.
    pub fn enter(
        &self,
        values: &Values,
        address: SocketAddr,
        record: &Record,
    ) -> Result<(Table, NodeId), Refusal> {
        check_settings(values, record)?;
        let mut table = Table::clone(&record.table);
        let id = match table.nodes.iter().find(|node| node.disk == self.disk) {
            Some(known) => known.id,
            None if self.cluster != 0 => return Err(Refusal::Removed),
            None => self.add(values, address, &mut table)?,
        };
        let incarnation = table.version + 1;
        let node = table.node_mut(id).expect("it was found or added");
        (node.address, node.cores, node.weight) = (address, values.cores as u16, values.weight);
        (node.rack, node.incarnation, node.stopping) = (values.rack.clone(), incarnation, false);
        Ok((table, id))
    }

    fn add(
        &self,
        values: &Values,
        address: SocketAddr,
        table: &mut Table,
    ) -> Result<NodeId, Refusal> {
        if self.seeds && !table.buckets.is_empty() {
            let (dir, name) = (values.dir.clone(), values.cluster_name.clone());
            return Err(Refusal::HasData { dir, name });
        }
        let (id, last_here) =
            (table.next_node, table.nodes.iter().find(|it| it.address == address));
        // A process of the memory engine has taken its data with it.
        let lost = last_here.map(|node| node.id).filter(|_| values.engine == Engine::Memory);
        table.next_node = NodeId(id.0 + 1);
        table.nodes.push(Member { disk: self.disk, up: false, ..Member::new(id, address, 1) });
        lost.into_iter().for_each(|lost| strike(table, lost));
        if self.seeds {
            table.buckets = vec![Placement::new(id, Vec::new()); BUCKETS];
        }
        if table.nodes.len() > MAX_NODES { Err(Refusal::Full) } else { Ok(id) }
    }
}

fn check_settings(values: &Values, Record { table, engine, .. }: &Record) -> Result<(), Refusal> {
    let zones = crate::settings::show_zones;
    let settings = [
        ("engine", engine.to_string(), values.engine.to_string()),
        ("replicas", table.replicas.to_string(), values.replicas.to_string()),
        ("min-in-sync", table.min_in_sync.to_string(), values.min_in_sync.to_string()),
        ("hotzone-nodes", zones(table.zones), zones(values.hotzone_nodes)),
    ];
    match settings.into_iter().find(|(_, theirs, ours)| theirs != ours) {
        None => Ok(()),
        Some((setting, theirs, ours)) => {
            Err(Refusal::Disagrees { name: values.cluster_name.clone(), setting, theirs, ours })
        }
    }
}
