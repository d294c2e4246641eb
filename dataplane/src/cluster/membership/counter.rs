//! The count that tells a data folder from an older copy of it.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::identity::Identity;
use super::{Refusal, Shared, Shift};
use crate::cluster::Cluster;

/// A copy that is younger than this passes for the original. Each count stays in etcd's history.
const PERIOD: Duration = Duration::from_secs(10);
/// The same, while the table changes.
const BUSY_PERIOD: Duration = Duration::from_secs(1);

pub struct Counter {
    pub dir: PathBuf,
    pub identity: Identity,
}

impl Counter {
    /// The folder comes first, so the original is never behind etcd.
    pub fn advance(&mut self, shared: &Shared, cluster: &Cluster) -> Result<(), Refusal> {
        let identity = &mut self.identity;
        (identity.count, identity.seen) = (identity.count + 1, cluster.version());
        identity.write(&self.dir)?;
        shared.registry.record_count(cluster.me, shared.lease.id(), identity.disk, identity.count)
    }

    /// Counts until the shift ends, and then once more.
    pub fn run(mut self, shared: &Shared, cluster: &Cluster, shift: &Shift) {
        let (mut last, mut goes_on) = (Instant::now(), true);
        while goes_on {
            goes_on = shift.goes_on_after(BUSY_PERIOD);
            let has_news = cluster.version() != self.identity.seen;
            if (has_news || last.elapsed() >= PERIOD || !goes_on) && cluster.trouble().is_none() {
                last = Instant::now();
                if let Err(Refusal::Folder(error)) = self.advance(shared, cluster) {
                    tracing::warn!("cannot mark the data folder as the latest: {error}");
                }
            }
        }
    }
}
