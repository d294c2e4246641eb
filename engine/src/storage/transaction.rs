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

#[cfg(all(test, heatsink_loom))]
mod loom_tests {
    use loom::sync::atomic::AtomicBool;
    use loom::thread;

    use super::*;

    /// Each shard makes its record durable, votes, announces its sleep and checks once more, as a
    /// reactor does. No shard may be left asleep, and none may commit before all are durable.
    #[test]
    fn every_participant_learns_the_decision_and_none_too_early() {
        const SHARDS: u16 = 3;
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(|| {
            let flags = || Arc::new([(); SHARDS as usize].map(|()| AtomicBool::new(false)));
            let (durable, asleep, woken) = (flags(), flags(), flags());
            let transaction = Transaction::new(1, (0..SHARDS).collect());
            let participant = |shard: u16| {
                let (durable, asleep, woken) = (durable.clone(), asleep.clone(), woken.clone());
                let transaction = transaction.clone();
                move || {
                    durable[usize::from(shard)].store(true, Ordering::Relaxed);
                    transaction.vote(shard, |other| {
                        if asleep[usize::from(other)].load(Ordering::Relaxed) {
                            woken[usize::from(other)].store(true, Ordering::Relaxed);
                        }
                    });
                    asleep[usize::from(shard)].store(true, Ordering::Relaxed);
                    let decided = transaction.is_decided();
                    assert!(!decided || durable.iter().all(|it| it.load(Ordering::Relaxed)));
                    decided
                }
            };
            let others: Vec<_> = (1..SHARDS).map(|it| thread::spawn(participant(it))).collect();
            let mut decided = vec![participant(0)()];
            decided.extend(others.into_iter().map(|other| other.join().unwrap()));
            for (decided, woken) in decided.into_iter().zip(woken.iter()) {
                assert!(decided || woken.load(Ordering::Relaxed), "a shard sleeps for ever");
            }
        });
    }
}
