//! Real node processes against a real etcd.

mod protocol;
