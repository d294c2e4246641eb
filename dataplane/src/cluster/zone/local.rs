//! One core's part of the HotZone, as owner and as zone.

use std::sync::Arc;

use heatsink_engine::{Claimant, OwnedKey, Shard};

use super::{Lender, Mirror};
use crate::cluster::boot_time;
use crate::node::Address;
use crate::shard_set::ShardSet;

/// A connection whose next write waits. It goes on when the last clone is given up.
pub type Writer = Arc<Address>;

pub struct Local {
    pub core: usize,
    /// That of the core's own shard. It stays here while that is lent.
    pub lender: Lender<OwnedKey, Writer>,
    pub mirror: Mirror,
    /// The cores whose keepers have been given work in this turn.
    pub stirred: ShardSet,
}

impl Local {
    pub fn new(core: usize) -> Box<Self> {
        let (lender, mirror) = (Lender::new(fastrand::u64(..)), Mirror::new());
        Box::new(Self { core, lender, mirror, stirred: ShardSet::default() })
    }

    /// Tells the lender of the lent keys that have been written. It must know before the
    /// shard's open record is flushed.
    #[cold]
    pub fn notice_writes(&mut self, shard: &mut Shard) {
        while let Some(key) = shard.next_broken_claim(Claimant::Zone) {
            self.lender.written(&key, shard.latest_record(), boot_time());
        }
    }
}
