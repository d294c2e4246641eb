//! How well a table's buckets are looked after.

use serde::Serialize;

use super::Table;

/// Counts of buckets. One bucket may be in several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Health {
    /// Their primary is down.
    pub unavailable: usize,
    /// They have too few running copies for a write.
    pub unwritable: usize,
    /// They have fewer running copies than they should.
    pub degraded: usize,
    /// They are being copied or handed over, or are giving up a copy.
    pub moving: usize,
}

impl Health {
    /// All counts are 0 before the first deal.
    pub fn of(table: &Table) -> Self {
        let mut health = Self::default();
        for bucket in &table.buckets {
            let copies = bucket.in_sync().filter(|&node| table.is_up(node)).count();
            let is_copied = bucket.learners.iter().any(|learner| table.is_up(learner.node));
            health.unavailable += usize::from(!table.is_up(bucket.primary));
            health.unwritable += usize::from(copies < table.min_in_sync.into());
            health.degraded += usize::from(copies <= table.replicas.into());
            health.moving +=
                usize::from(is_copied || bucket.successor.or(bucket.leaving).is_some());
        }
        health
    }
}
