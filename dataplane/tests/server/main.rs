//! Tests that drive the real `heatsink` binary over its sockets.

#![allow(clippy::unwrap_used, reason = "a panic is how a test and its helpers fail")]

pub mod harness;
mod hot;
mod top;

mod commands;
mod differential;
mod lease;
mod pubsub;
