//! What the cores of a node share of the HotZone.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard};

use crossbeam_utils::CachePadded;
use heatsink_engine::{Db, OwnedKey, Row};

use super::Keeper;
use crate::commands::{Call, Resolved};
use crate::partition::Caller;
use crate::protocol::Batch;

/// What a node's copies may take in its keepers, and again in the mirror of each core.
pub const MAX_BYTES: usize = 64 << 20;
/// A larger string is not copied to other nodes.
pub const MAX_STRING_BYTES: usize = 4 << 20;
const FILTER_SLOTS: usize = 1 << 14;

/// A read that waits for its copy.
pub struct Parked {
    pub caller: Caller,
    pub db: Db,
    pub request: Batch<Resolved>,
}

/// A copy is a row, or the absence of one.
pub type RowKeeper = Keeper<OwnedKey, Option<Row>, Parked>;

/// What has happened since the start.
#[derive(Default)]
pub struct Counts {
    /// Reads that this zone has sent to their owners.
    pub declined: AtomicU64,
    /// Values that it has received.
    pub fetches: AtomicU64,
    /// Answers that had none, since it held the current one.
    pub renewals: AtomicU64,
    /// Recalls that this owner has sent.
    pub recalls: AtomicU64,
}

#[derive(Default)]
pub struct Zones {
    /// By core. Each drives the keeper of the keys that it would own here. The others lock it
    /// only for a copy that their mirror lacks.
    keepers: Box<[CachePadded<Mutex<RowKeeper>>]>,
    /// By hash, how many of this node's keys have leases. It only spares other keys a wait, so it
    /// may be out of date.
    filter: Box<[AtomicU32]>,
    leased: AtomicUsize,
    /// How many clients this node has dealt to the zones.
    pub tickets: AtomicU64,
    pub counts: CachePadded<Counts>,
}

impl Zones {
    /// Those of a node in a cluster. Any other has the default.
    pub fn new(cores: usize) -> Self {
        let keeper = || Mutex::new(Keeper::new((MAX_BYTES / cores).max(2 * MAX_STRING_BYTES)));
        Self {
            keepers: (0..cores).map(|_| keeper().into()).collect(),
            filter: (0..FILTER_SLOTS).map(|_| AtomicU32::new(0)).collect(),
            ..Self::default()
        }
    }

    pub fn keeper(&self, core: usize) -> MutexGuard<'_, RowKeeper> {
        self.keepers[core].lock().expect("a panic ends the process")
    }

    /// How many copies this zone has, and their size.
    pub fn usage(&self) -> (usize, usize) {
        let each = (0..self.keepers.len()).map(|core| self.keeper(core).usage());
        each.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1))
    }

    /// How many of this node's keys zones hold leases on.
    #[inline]
    pub fn leased(&self) -> usize {
        self.leased.load(Relaxed)
    }

    /// Notes that a key has got its first lease, or lost its last.
    pub fn set_leased(&self, hash: u64, is_leased: bool) {
        let step: isize = if is_leased { 1 } else { -1 };
        self.filter[hash as usize % FILTER_SLOTS].fetch_add(step as u32, Relaxed);
        self.leased.fetch_add(step as usize, Relaxed);
    }

    /// The arguments of a request that are keys, and may have leases. There must be some leases.
    pub fn leased_keys<'a>(&'a self, call: &'a Call<'_>) -> impl Iterator<Item = usize> + 'a {
        let is_leased = |&at: &usize| {
            self.filter[call.key_at(at).hash as usize % FILTER_SLOTS].load(Relaxed) > 0
        };
        call.resolved.command.keys.positions(call.args).filter(is_leased)
    }

    /// Whether a request may write a key that has leases.
    #[inline]
    pub fn is_in_the_way_of(&self, call: &Call<'_>) -> bool {
        call.resolved.command.writes()
            && self.leased() > 0
            && self.leased_keys(call).next().is_some()
    }
}
