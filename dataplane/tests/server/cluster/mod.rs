//! Real node processes against a real etcd.

mod etcd;
mod identity;
mod protocol;
mod support;
