//! Real node processes against a real etcd.

mod etcd;
mod identity;
mod protocol;
mod replication;
mod support;
