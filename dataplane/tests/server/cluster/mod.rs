//! Real node processes against a real etcd.

mod clients;
mod etcd;
mod identity;
mod operations;
mod protocol;
mod replication;
mod support;
