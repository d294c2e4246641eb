//! Real node processes against a real etcd.

mod clients;
mod etcd;
mod faults;
mod hotzone;
mod identity;
mod native;
mod operations;
mod protocol;
mod replication;
mod support;
