//! A cluster's keys in etcd, all under `/heatsink/NAME/`.
//!
//! | Key | Value | Lease |
//! |---|---|---|
//! | `state/table` | The format, the engine and the compressed table | None |
//! | `state/live/NODE` | `loading` or `ready` | The node's |
//! | `state/controller` | The elected node's number | That node's |
//! | `marks/all` | The hot marks | None |
//! | `disks/DISK` | The highest count that the disk is known to have reached | None |

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::Refusal;
use crate::cluster::etcd::{Entry, Etcd, LeaseId, Outcome, Transaction};
use crate::cluster::{NodeId, Table};
use crate::settings::{Engine, Values};

/// Covers these keys, the table and all that nodes say to each other.
pub const FORMAT: u32 = 1;
const MAGIC: &[u8] = b"HEATTABL";
const MAX_TABLE_BYTES: usize = 4 << 20;
pub const LOADING: &[u8] = b"loading";
pub const READY: &[u8] = b"ready";

/// The table as etcd has it.
#[derive(Clone)]
pub struct Record {
    pub table: Arc<Table>,
    pub engine: Engine,
    /// 0 if it is yet to be written.
    pub revision: i64,
}

/// The state at one moment.
pub struct Reading {
    pub record: Option<Record>,
    pub controller: Option<Entry>,
    pub live: BTreeMap<NodeId, Entry>,
}

pub struct Registry {
    pub etcd: Etcd,
    pub name: String,
    root: String,
}

pub fn encode(table: &Table, engine: Engine) -> Vec<u8> {
    let mut value = MAGIC.to_vec();
    value.put_u32_le(FORMAT);
    value.put_u8((engine == Engine::Memory).into());
    value.extend(lz4_flex::block::compress_prepend_size(&table.encode()));
    value
}

impl Registry {
    pub fn new(values: &Values) -> Result<Self, Refusal> {
        let name = values.cluster_name.clone();
        Ok(Self { etcd: Etcd::new(values)?, root: format!("/heatsink/{name}/"), name })
    }

    /// The prefix of the keys that nodes watch.
    pub fn state(&self) -> String {
        format!("{}state/", self.root)
    }

    /// The prefix of the marks, which are watched apart.
    pub fn marks(&self) -> String {
        format!("{}marks/", self.root)
    }

    fn table(&self) -> String {
        self.state() + "table"
    }

    pub fn controller(&self) -> String {
        self.state() + "controller"
    }

    fn all_live(&self) -> String {
        self.state() + "live/"
    }

    pub fn live(&self, node: NodeId) -> String {
        format!("{}{node}", self.all_live())
    }

    fn disk(&self, disk: u128) -> String {
        format!("{}disks/{disk:032x}", self.root)
    }

    /// Reads the state. The table is sent only if it is not `known`, and of the live nodes `only`
    /// that one, if one is named.
    pub fn read(&self, known: Option<&Record>, only: Option<NodeId>) -> Result<Reading, Refusal> {
        let others = || {
            let read = Transaction::default().get(&self.controller());
            match only {
                Some(node) => read.get(&self.live(node)),
                None => read.get_under(&self.all_live()),
            }
        };
        let unchanged = others().if_unchanged(&self.table(), known.map_or(0, |it| it.revision));
        let mut outcome = self.etcd.run(&unchanged.otherwise(others().get(&self.table())))?;
        let record = match outcome.take(&self.table()) {
            Some(entry) => Some(self.decode(&entry)?),
            None => known.filter(|_| outcome.applied).cloned(),
        };
        let (controller, prefix) = (outcome.take(&self.controller()), self.all_live());
        let live = outcome.entries.into_iter().filter_map(|entry| {
            Some((NodeId(number(entry.key.strip_prefix(prefix.as_bytes())?)?), entry))
        });
        Ok(Reading { record, controller, live: live.collect() })
    }

    fn decode(&self, entry: &Entry) -> Result<Record, Refusal> {
        let damaged = || Refusal::Damaged(self.table());
        let mut rest = entry.value.strip_prefix(MAGIC).ok_or_else(damaged)?;
        let found = rest.try_get_u32_le().map_err(|_| damaged())?;
        if found != FORMAT {
            return Err(Refusal::Version { name: self.name.clone(), found });
        }
        let (engine, len) =
            rest.try_get_u8().ok().zip(rest.try_get_u32_le().ok()).ok_or_else(damaged)?;
        let bytes = lz4_flex::block::decompress(rest, MAX_TABLE_BYTES.min(len as usize));
        let table = bytes.ok().and_then(|bytes| Table::decode(&bytes).ok()).ok_or_else(damaged)?;
        let engine = if engine == 0 { Engine::Durable } else { Engine::Memory };
        Ok(Record { table: Arc::new(table), engine, revision: entry.revision })
    }

    /// A transaction that does nothing unless `record` is still the table.
    pub fn while_at(&self, record: &Record) -> Transaction {
        Transaction::default().if_unchanged(&self.table(), record.revision)
    }

    /// Makes `table` the version after `last`, in the transaction that `with` completes. Nothing
    /// comes back if that was refused, as it is when another node was quicker.
    pub fn swap(
        &self,
        last: &Record,
        mut table: Table,
        with: impl FnOnce(Transaction) -> Transaction,
    ) -> Result<Option<Record>, Refusal> {
        table.version = last.table.version + 1;
        table.check().expect("no node writes a table that the others would refuse");
        let mut write = self.while_at(last).put(&self.table(), encode(&table, last.engine), 0);
        for gone in last.table.nodes.iter().filter(|node| table.node(node.id).is_none()) {
            write = write.delete(&self.disk(gone.disk));
        }
        let Outcome { applied, revision, .. } = self.etcd.run(&with(write))?;
        Ok(applied.then(|| Record { table: Arc::new(table), engine: last.engine, revision }))
    }

    /// 0 if none is recorded.
    pub fn count_of(&self, disk: u128) -> Result<u64, Refusal> {
        let key = self.disk(disk);
        let entry = self.etcd.run(&Transaction::default().get(&key))?.take(&key);
        entry.map_or(Some(0), |entry| number(&entry.value)).ok_or(Refusal::Damaged(key))
    }

    /// Records a disk's count, unless `lease` is no longer that of its node.
    pub fn record_count(
        &self,
        node: NodeId,
        lease: LeaseId,
        disk: u128,
        count: u64,
    ) -> Result<(), Refusal> {
        let write = Transaction::default().if_leased(&self.live(node), lease);
        self.etcd.run(&write.put(&self.disk(disk), count.to_string(), 0))?;
        Ok(())
    }
}

fn number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}
