//! Tests that drive the real `heatsink` binary over its sockets.

pub mod harness;
