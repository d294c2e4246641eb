//! The vote by which the shards of a transaction agree that it is committed.

use std::sync::Arc;
#[cfg(not(all(test, heatsink_loom)))]
use std::sync::atomic::{AtomicUsize, Ordering, fence};

#[cfg(all(test, heatsink_loom))]
use loom::sync::atomic::{AtomicUsize, Ordering, fence};

/// Work that spans shards. Each participant seals exactly one record with it.
#[derive(Debug)]
pub struct Transaction {
    ticket: u64,
    participants: Vec<u16>,
    missing_votes: AtomicUsize,
}

impl Transaction {
    /// Tickets start from 1 in each boot, and must reach each shard in rising order.
    /// `participants` are shard numbers; one named twice counts once.
    pub fn new(ticket: u64, mut participants: Vec<u16>) -> Arc<Self> {
        assert!(ticket > 0, "tickets start from 1");
        participants.sort_unstable();
        participants.dedup();
        let missing_votes = AtomicUsize::new(participants.len());
        Arc::new(Self { ticket, participants, missing_votes })
    }

    /// The transaction's place in the order that all shards share.
    pub fn ticket(&self) -> u64 {
        self.ticket
    }

    /// The shards that take part, in rising order.
    pub fn participants(&self) -> &[u16] {
        &self.participants
    }

    /// Casts the vote of `shard`. If it was the last, calls `wake` for the other participants.
    pub fn vote(&self, shard: u16, wake: impl FnMut(u16)) {
        let missing = self.missing_votes.fetch_sub(1, Ordering::AcqRel);
        assert!(missing > 0, "ticket {} got more votes than it has participants", self.ticket);
        if missing == 1 {
            // Pairs with the fence in `is_decided`: either `wake` sees that a shard has announced
            // its sleep, or that shard's last check sees this vote.
            fence(Ordering::SeqCst);
            self.participants.iter().copied().filter(|&other| other != shard).for_each(wake);
        }
    }

    /// Whether every participant has voted.
    pub fn is_decided(&self) -> bool {
        fence(Ordering::SeqCst);
        self.missing_votes.load(Ordering::Acquire) == 0
    }
}
