//! Tests that drive the real `heatsink` binary over its sockets.

#![allow(clippy::unwrap_used, reason = "a panic is how a test and its helpers fail")]

pub mod harness;

mod access;
mod applications;
mod backup;
mod bad_input;
mod blocking;
mod cluster;
mod cold;
mod commands;
mod copies;
mod crash;
mod differential;
mod formats;
mod full_disk;
mod hot;
mod lease;
mod lifecycle;
mod linearizable;
mod memory;
mod merging;
mod metrics;
mod operating;
mod overload;
mod pubsub;
mod real_clients;
mod scripting;
mod secured;
mod tools;
mod top;
