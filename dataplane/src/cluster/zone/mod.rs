//! The HotZone: every zone serves reads of any node's hot keys, from copies.
//!
//! A zone's [`Keeper`] sends an [`Ask`] to the key's owner, whose [`Lender`] answers with a
//! [`Grant`] or refuses. Under a lease a copy is always current, because the owner recalls it
//! before a write is acknowledged or seen. Without one it is only as new as the moment when the
//! zone asked. Both sides are handed the time, on a clock of their own, and do no I/O.

mod keeper;
mod lender;
mod local;
mod mirror;
mod shared;
#[cfg(test)]
mod tests;
mod validity;
pub(crate) mod wire;

use std::time::Duration;

pub use keeper::{Declined, Held, Keeper, KeeperAction, Read};
pub use lender::{Lender, LenderAction, Terms};
pub(crate) use local::Local;
use mirror::Mirror;
pub(crate) use shared::{MAX_STRING_BYTES, Parked, Zones};
pub use validity::{Reads, Validity};

/// How long the owner honours a lease, from when it grants it.
pub const TERM: Duration = Duration::from_millis(250);

/// What a zone asks of a key's owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ask {
    /// The version that the zone has.
    pub held: Option<u64>,
    /// Whether it has readers who take nothing stale.
    pub wants_lease: bool,
    /// What it has served since it last asked.
    pub reads: Reads,
}

/// Whether a copy comes with a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lease {
    /// No write is acknowledged or seen for [`TERM`], unless the zone has confirmed a recall.
    Granted,
    /// None was asked for, or a write is under way.
    NotNow,
    /// The key is written too often, or is about to move.
    Denied,
}

/// The owner's answer, unless it refuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    /// Names the key's present state. The value comes along only if the zone has another version.
    pub version: u64,
    /// Whether writes wait for the copy.
    pub lease: Lease,
}
