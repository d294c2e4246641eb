//! One shard of a Heatsink node: keyspace, write merging, log and LSM store.

pub mod storage;
