//! Starts Heatsink and its peers, and talks RESP to them.
//!
//! Every process is killed and reaped when its handle drops, and dies with the thread that started
//! it. A test that fails prints the logs of its servers.

mod child;
mod client;
mod cluster;
mod etcd;
mod link;
mod namespace;
mod native;
mod peer;
mod pki;
mod port;
mod process;
mod server;
mod value;

use std::time::{Duration, Instant};

pub use child::{deny_io_uring, drop_root, limit_open_files};
pub use client::{Client, encode};
pub use cluster::{Cluster, Router, cluster_info, table_at};
pub use etcd::Etcd;
pub use heatsink::settings::Engine;
pub use link::{Link, Protocol, on_each_server};
pub use namespace::Network;
pub use native::NativeClient;
pub use peer::{Peer, Tool};
pub use pki::Authority;
pub use port::Port;
pub use process::{Finished, Process};
pub use server::{Launch, Server};
pub use value::Value;

/// How long anything may take before it counts as hung. Generous, as CI machines stall.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` gives a value, and fails the test with `what` after [`PATIENCE`].
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Polls until `condition` holds, and fails the test with `what` after [`PATIENCE`].
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
