//! Which writes a full disk rules out. Clients know `MISCONF` from a Redis that cannot save.

use heatsink_engine::storage::Room;

use super::Effect;
use crate::node::Node;

/// A smaller write always fits in the space that is kept free.
pub const LARGE_WRITE_BYTES: usize = 64 << 10;

/// The error for a command of this `effect`, if there is not enough `room` for it.
#[inline]
pub fn refusal(room: Room, effect: Effect) -> Option<&'static str> {
    match (room, effect) {
        (Room::Scarce, Effect::Grow) => Some(
            "MISCONF the disk is full, so commands that add data are refused; \
             free some disk space or delete keys. INFO persistence has the details",
        ),
        (Room::Exhausted, Effect::Grow | Effect::Write) => Some(
            "MISCONF the disk is full and the log cannot go on, so writes are refused; \
             free some disk space or flush a database. INFO persistence has the details",
        ),
        _ => None,
    }
}

/// The error for a request of `bytes`, if it would not fit on the disk behind its shard's `backlog`.
#[inline]
pub fn oversize(node: &Node, effect: Effect, bytes: usize, backlog: usize) -> Option<&'static str> {
    let is_large = effect == Effect::Grow && bytes >= LARGE_WRITE_BYTES;
    let space = node.space.get().filter(|_| is_large)?;
    (!space.fits(bytes as u64, backlog as u64)).then_some(
        "MISCONF the disk is too full for a write of this size; free some disk space or delete keys",
    )
}
