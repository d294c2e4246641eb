//! Durable storage: a log per shard, folded by checkpoints into an LSM tree.
//!
//! A shard appends its effects to [`Records`]. Its reactor passes them through the [`Log`], which
//! says what to write and what is committed. Background threads prepare log segments and fold
//! committed records into the tree. [`Store::open`] recovers it all. `docs/storage.md` gives the
//! formats and the rules of recovery.

mod buffer;
mod check;
mod checkpoint;
mod databases;
mod effect;
mod error;
mod files;
mod fold;
mod format;
mod handle;
pub mod label;
mod log;
mod manifest;
mod meter;
mod os;
mod probe;
mod reader;
mod records;
mod recovery;
mod restore;
mod rewrite;
mod row;
mod schedule;
mod segment;
mod space;
mod store;
mod supply;
mod transaction;
mod tree;
mod upkeep;

pub use check::{Inspection, Loss};
pub use databases::Census;
pub use error::{Result, StorageError};
pub use handle::{TreeHandle, TreeStats};
pub use log::{Log, MAX_WRITES_IN_FLIGHT, Write};
pub use meter::Meter;
pub use os::boot_time;
pub use probe::{SyncTimes, time_syncs};
pub use records::{Elements, Records};
pub use restore::{Restoration, RestoreError};
pub use schedule::OnSnapshot;
pub use space::{Room, Space};
pub use store::{DEFAULT_CHECKPOINT_BYTES, Options, ShardStore, Store, Stored};
pub use transaction::Transaction;
pub use tree::{Snapshot, StoredRow};
pub use upkeep::Upkeep;

/// A record's number within one shard and boot. The first record is 1.
pub type Seq = u64;

/// Gives the bucket that a key belongs to, below [`BUCKETS`]. It must be the same at every start.
pub type BucketOf = fn(&[u8]) -> u16;

/// How many buckets the keys are divided into.
pub const BUCKETS: u16 = 1024;
