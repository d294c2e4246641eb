//! Real shards, logs and recovery, on a disk that drops, tears and reorders unsynced writes,
//! that fills up, and that fails or loses power at any call.
//!
//! `HEATSINK_SEEDS=17..18` replays one seed, and a longer range searches further.

mod model;
mod node;

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};

use fastrand::Rng;
use heatsink_engine::storage::{ShardStore, Store, Transaction};

use crate::disk::{Disk, Fault};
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
    refusals: usize,
    faults_in_logs: usize,
    faults_in_trees: usize,
}

struct Simulation<'a> {
    random: Rng,
    disk: Disk,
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
        if self.random.u8(..3) > 0 {
            // Writes to the log would otherwise take nearly all faults.
            let among = ["log-", "tree", "tree"][self.random.usize(..3)];
            let (fault, calls) = (self.any_fault(), self.random.u64(..60));
            self.disk.plan_among(among, fault, calls);
        }
        let fills = self.random.u8(..3) == 0;
        for _ in 0..self.random.usize(..1500) {
            match self.random.u16(..600) {
                0 | 1 if fills => self.disk.leave(self.random.u64(..1 << 20), self.random.bool()),
                2 if fills => self.disk.take_all(),
                3..6 => self.disk.make_room(),
                _ => {}
            }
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
        self.disk.make_room();
        if self.random.u8(..4) == 0 {
            self.settle(&mut nodes);
        }
        self.check_failures(&nodes);
        self.disk.reboot(&mut self.random);
        (nodes.into_iter().map(|node| node.crash(self.coverage)).collect(), transactions)
    }

    fn any_fault(&mut self) -> Fault {
        [Fault::PowerCut, Fault::Error, Fault::NoSpace][self.random.usize(..3)]
    }

    /// Only a fault stops a shard, one that is not a lack of room always does, and the error says where.
    fn check_failures(&mut self, nodes: &[Node]) {
        let failures: Vec<_> = nodes.iter().flat_map(Node::failures).collect();
        let Some((fault, path)) = self.disk.struck() else {
            return assert!(failures.is_empty(), "{failures:?}");
        };
        assert_eq!(failures.is_empty(), fault == Fault::NoSpace, "{path:?} {failures:?}");
        let folder = path.parent().expect("a file in a folder").to_string_lossy();
        assert!(
            failures.is_empty() || failures.iter().any(|it| it.to_string().contains(&*folder)),
            "{path:?} {failures:?}"
        );
        match path.to_string_lossy().contains("tree") {
            true => self.coverage.faults_in_trees += 1,
            false => self.coverage.faults_in_logs += 1,
        }
    }

    /// Without new work, every reply must come: neither votes nor a full log may deadlock.
    fn settle(&mut self, nodes: &mut [Node]) {
        nodes.iter_mut().for_each(Node::stop_taking_work);
        for _ in 0..200_000 {
            if nodes.iter().all(Node::is_settled)
                || nodes.iter().any(|it| it.failures().count() > 0)
            {
                return;
            }
            for increment in nodes[self.random.usize(..nodes.len())].step(self.coverage) {
                assert!(self.increments.insert(increment), "INCR gave one reply twice");
            }
        }
        panic!("the shards make no progress");
    }

    fn recover(&mut self, shards: usize) -> Vec<ShardStore> {
        while self.random.u8(..3) == 0 {
            // A start that fails on the way, and perhaps while it changes the number of shards.
            let (fault, calls) = (self.any_fault(), self.random.u64(..120));
            self.disk.plan(fault, calls);
            if self.random.u8(..4) == 0 {
                self.disk.leave(0, false);
            }
            let outcome = Store::open(self.folder.options(self.random.usize(1..=3))).map(drop);
            self.coverage.interrupted_recoveries += usize::from(outcome.is_err());
            self.disk.reboot(&mut self.random);
            self.disk.make_room();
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
        let disk = Disk::under(&folder.dir());
        let mut simulation =
            Simulation { random, disk, folder, increments, coverage: &mut coverage };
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
        coverage.refusals,
        coverage.faults_in_logs,
        coverage.faults_in_trees,
    ];
    assert!(chosen.is_some() || counts.iter().all(|&count| count >= 10), "{coverage:?}");
}
