//! `/metrics` and `/health`, served from the background executor.
//!
//! Neither asks a core for anything. Each core leaves a [`Report`] ten times a second, so both
//! answer even while a core is stuck, and a scrape costs the cores nothing.

mod families;
mod http;
mod report;

use std::time::Duration;

use heatsink_engine::storage::Room;

pub use http::{listen, serve};
pub use report::Report;

use crate::node::Node;

/// A core that has not reported for this long counts as stuck.
const SILENCE: Duration = Duration::from_secs(5);

/// Why the node should not be sent requests, if it should not.
fn ailment(node: &Node) -> Option<String> {
    let stuck = node.cores.iter().position(|core| core.report().at.elapsed() > SILENCE);
    if node.is_stopping() {
        Some("stopping".into())
    } else if let Some(core) = stuck {
        Some(format!("core {core} has been busy with one task for over {SILENCE:?}"))
    } else if node.space.get().is_some_and(|space| space.room() >= Room::Scarce) {
        Some("the disk is full, and writes are refused".into())
    } else {
        None
    }
}
