//! One shard of a Heatsink node: keyspace, write merging, log and LSM store.
//!
//! A [`Shard`] runs every operation at once against memory. A durable one also queues the rows
//! it changed, and [`storage`] takes them to disk. Nothing here knows a socket or a protocol.

mod cache;
pub mod collection;
mod eviction;
mod feed;
mod hook;
mod integer;
mod journal;
mod key;
mod merge;
mod portable;
mod row;
mod shard;
mod size;
pub mod storage;
mod table;
mod transfer;
mod undo;

pub use cache::{Backing, CacheStats, Wait};
pub use eviction::Scope;
pub use feed::Change;
pub use hook::{Claimant, Tripwire};
pub use integer::parse_integer;
pub use key::{DATABASES, Db, Key, OwnedKey, SYSTEM_DB, group_keys};
pub use merge::{MergePolicy, MergeStats};
pub use portable::{Assembly, Head, Piece};
pub use row::{Millis, Row, Value};
pub use shard::{
    Allotment, CURSOR_BITS, Captured, Compaction, Cursor, Expiry, OpenError, Shard, Use,
};
pub use shard::{Buckets, Copied, Progress, Shipment, is_progress_row};
pub use size::allocated;
pub use table::{Position, Totals};
pub use transfer::check_changes;
