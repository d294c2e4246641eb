//! A key-value server that stays fast when all traffic lands on one key.
//!
//! [`Server`] runs a node inside the calling process, as `heatsink serve` does.

mod access;
pub mod allocator;
pub mod background;
pub mod backup;
mod blocking;
pub mod cli;
pub mod cluster;
mod commands;
mod doctor;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod glob;
pub mod hot;
mod lease;
mod listener;
mod logging;
mod memory;
mod metrics;
mod monitor;
mod node;
mod partition;
mod protocol;
mod pubsub;
mod rdb;
mod reactor;
mod script;
mod server;
mod session;
pub mod settings;
mod shard_set;
mod slowlog;
mod tls;
mod top;
mod tracking;

pub use server::{Failure, Server, StartError, Stopper};
