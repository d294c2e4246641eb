//! Durable storage: a log per shard, folded by checkpoints into an LSM tree.

mod buffer;
mod effect;
mod records;
mod transaction;

pub use records::Records;
pub use transaction::Transaction;

/// A record's number within one shard and boot. The first record is 1.
pub type Seq = u64;

/// Gives the bucket that a key belongs to.
pub type BucketOf = fn(&[u8]) -> u16;
