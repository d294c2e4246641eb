//! Real shards, logs and recovery, on a disk that drops, tears and reorders unsynced writes.
//!
//! `HEATSINK_SEEDS=17..18` replays one seed, and a longer range searches further.

mod model;
mod node;

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};

use fastrand::Rng;
use heatsink_engine::storage::{ShardStore, Transaction};

use crate::support::{Folder, Rows, bucket_of, load, shard_of};
use model::History;
use node::Node;

const SEEDS: Range<u64> = 0..30;
const BOOTS: usize = 6;

/// What happened over all seeds, to show that the hard cases were reached.
#[derive(Debug, Default)]
struct Coverage {
    replies: usize,
    checkpoints: usize,
    stalls: usize,
    torn_writes: usize,
    lost_steps: usize,
    kept_transactions: usize,
    cut_transactions: usize,
    interrupted_recoveries: usize,
    rewrites: usize,
}

struct Simulation<'a> {
    random: Rng,
    folder: Folder,
    /// Every acknowledged INCR, as counter and result.
    increments: BTreeSet<(Vec<u8>, u64)>,
    coverage: &'a mut Coverage,
}

impl Simulation<'_> {
    fn run(&mut self) {
        let mut shards = self.random.usize(1..=3);
        let mut stores = self.folder.open(shards);
        let mut rows = Rows::new();
        for _ in 0..BOOTS {
            let (histories, transactions) = self.serve_until_crash(stores, &rows);
            stores = self.recover(shards);
            rows = self.check(&stores, &histories, &transactions);
            if self.random.u8(..4) == 0 {
                let before = std::mem::replace(&mut shards, self.random.usize(1..=3));
                self.coverage.rewrites += usize::from(shards != before);
                drop(stores);
                stores = self.folder.open(shards);
            }
        }
    }

    /// Returns what each shard did, and each transaction's ticket and participants.
    fn serve_until_crash(
        &mut self,
        stores: Vec<ShardStore>,
        rows: &Rows,
    ) -> (Vec<History>, Vec<(u64, Vec<u16>)>) {
        let shards = stores.len();
        let start = |(number, store): (usize, ShardStore)| {
            let owns = |key: &[u8]| shard_of(bucket_of(key), shards) == number;
            let mut expected = rows.clone();
            expected.retain(|(_, key), _| owns(key));
            assert!(load(&store) == expected, "shard {number} starts with other rows");
            Node::start(store, owns, self.random.fork())
        };
        let mut nodes: Vec<_> = stores.into_iter().enumerate().map(start).collect();
        let mut transactions = Vec::new();
        let mut ticket = 0;
        for _ in 0..self.random.usize(..1500) {
            if self.random.u8(..30) == 0 {
                let participants: Vec<_> =
                    (0..shards as u16).filter(|_| self.random.u8(..4) > 0).collect();
                // Tickets that write nothing leave gaps.
                ticket += self.random.u64(1..3);
                let transaction = Transaction::new(ticket, participants.clone());
                for &shard in &participants {
                    nodes[usize::from(shard)].inbox.push_back(transaction.clone());
                }
                transactions.push((ticket, participants));
            }
            for increment in nodes[self.random.usize(..shards)].step(self.coverage) {
                assert!(self.increments.insert(increment), "INCR gave one reply twice");
            }
        }
        if self.random.u8(..4) == 0 {
            self.settle(&mut nodes);
        }
        (nodes.into_iter().map(|node| node.crash(self.coverage)).collect(), transactions)
    }

    /// Without new work, every reply must come: neither votes nor a full log may deadlock.
    fn settle(&mut self, nodes: &mut [Node]) {
        nodes.iter_mut().for_each(Node::stop_taking_work);
        for _ in 0..200_000 {
            if nodes.iter().all(Node::is_settled) {
                return;
            }
            for increment in nodes[self.random.usize(..nodes.len())].step(self.coverage) {
                assert!(self.increments.insert(increment), "INCR gave one reply twice");
            }
        }
        panic!("the shards make no progress");
    }

    fn recover(&mut self, shards: usize) -> Vec<ShardStore> {
        if self.random.u8(..3) == 0 {
            // A crash before the manifest is replaced, when only some shards have been folded.
            self.coverage.interrupted_recoveries += 1;
            let crashed = self.folder.snapshot();
            self.folder.open(shards);
            let recovered = self.folder.snapshot();
            let paths = crate::support::walk(&self.folder.dir());
            crashed.restore(&self.folder.dir());
            for path in paths {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                if (name == "tree" || name.starts_with("log-")) && self.random.bool() {
                    recovered.restore(&path);
                }
            }
        }
        self.folder.open(shards)
    }

    fn check(
        &mut self,
        stores: &[ShardStore],
        histories: &[History],
        transactions: &[(u64, Vec<u16>)],
    ) -> Rows {
        let recovered: Vec<_> = stores.iter().map(load).collect();
        let kept: Vec<_> =
            histories.iter().zip(&recovered).map(|(it, rows)| it.check(rows)).collect();
        for (history, kept) in histories.iter().zip(&kept) {
            self.coverage.lost_steps += history.len() - kept;
        }
        for (ticket, participants) in transactions {
            let has_it = |shard: &&u16| {
                let shard = usize::from(**shard);
                histories[shard].step_of(*ticket).is_some_and(|step| step <= kept[shard])
            };
            let holders = participants.iter().filter(has_it).count();
            assert!(holders == 0 || holders == participants.len(), "ticket {ticket} is torn");
            self.coverage.kept_transactions += usize::from(holders > 1);
            self.coverage.cut_transactions += usize::from(holders == 0 && participants.len() > 1);
        }
        recovered.into_iter().flatten().collect()
    }
}

#[test]
fn crashes_keep_every_promise() {
    let chosen = std::env::var("HEATSINK_SEEDS").ok().map(|text| {
        let (from, to) = text.split_once("..").expect("HEATSINK_SEEDS is a range such as 0..500");
        from.parse().expect("a number")..to.parse().expect("a number")
    });
    let mut coverage = Coverage::default();
    for seed in chosen.clone().unwrap_or(SEEDS) {
        let mut random = Rng::with_seed(seed);
        let mut folder = Folder::in_memory();
        folder.checkpoint_bytes = random.u64(32 << 10..256 << 10);
        let increments = BTreeSet::new();
        let mut simulation = Simulation { random, folder, increments, coverage: &mut coverage };
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| simulation.run()));
        assert!(outcome.is_ok(), "replay with HEATSINK_SEEDS={seed}..{}", seed + 1);
    }
    println!("{coverage:?}");
    let counts = [
        coverage.replies,
        coverage.checkpoints,
        coverage.stalls,
        coverage.torn_writes,
        coverage.lost_steps,
        coverage.kept_transactions,
        coverage.cut_transactions,
        coverage.interrupted_recoveries,
        coverage.rewrites,
    ];
    assert!(chosen.is_some() || counts.iter().all(|&count| count >= 10), "{coverage:?}");
}
