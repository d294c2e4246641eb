//! A shard's side of the ledger. It travels with the shard.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use heatsink_engine::{Compaction, Db, Shard};

use super::ledger::{Debt, Statement};
use crate::allocator;
use crate::node::Node;
use crate::partition::Partition;

/// For each this many bytes that a shard has grown, it may take one more step of eviction at once.
/// A step frees several times as much, so writes cannot outrun it.
const BYTES_PER_STEP: usize = 16 << 10;

/// When a shard looks at its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// Between two commands.
    Between,
    /// The same, and it reports even the smallest change.
    Exactly,
    /// Inside a transaction or a script, which should not see keys vanish if that can be helped.
    Within,
}

#[derive(Default)]
pub struct Account {
    shard: usize,
    reported: Statement,
    /// The last round of compaction that it has begun, and where it stands in it.
    round: u64,
    compaction: Option<Compaction>,
}

impl Account {
    pub fn of_shard(shard: usize) -> Self {
        Self { shard, ..Self::default() }
    }

    pub fn reported_bytes(&self) -> usize {
        self.reported.bytes
    }

    /// The bytes by which the databases have grown since the last report, and changed in all.
    #[inline]
    fn drift(&self, data: &Shard) -> (usize, usize) {
        (0..).zip(&self.reported.databases).fold((0, 0), |(grown, changed), (db, old)| {
            let bytes = data.usage_of(db).bytes;
            (grown + bytes.saturating_sub(old.bytes), changed + bytes.abs_diff(old.bytes))
        })
    }

    /// Returns the next debt.
    fn report(&mut self, data: &mut Shard, node: &Node, paid: Option<Debt>) -> Option<Debt> {
        self.reported = statement(data);
        let (debt, is_nearly_full) = node.with_ledger(Some(self.shard), |ledger| {
            ledger.report(self.shard, &self.reported, paid);
            (ledger.next_debt(self.shard), ledger.is_nearly_full())
        });
        if is_nearly_full {
            data.expect_eviction();
        }
        debt
    }
}

fn statement(data: &mut Shard) -> Statement {
    let databases = std::array::from_fn(|db| data.usage_of(db as Db));
    let spared = std::array::from_fn(|db| data.leads_few_keys(db as Db));
    Statement { databases, bytes: data.cached_bytes(), spared }
}

impl Partition {
    /// Reports the shard's memory, and evicts in step with what has been written since the last time.
    #[inline]
    pub fn settle_memory(&mut self, node: &Node, occasion: Occasion) {
        let (memory, account) = (&node.memory, &self.account);
        let (grown, changed) = account.drift(&self.data);
        if changed > memory.step.load(Relaxed)
            || (occasion != Occasion::Within && memory.is_in_debt(account.shard))
            || (occasion == Occasion::Exactly && statement(&mut self.data) != account.reported)
        {
            self.pay(node, occasion, grown);
        }
    }

    #[inline(never)]
    fn pay(&mut self, node: &Node, occasion: Occasion, grown: usize) {
        let Self { account, data, .. } = self;
        let (mut next, mut freed) = (account.report(data, node, None), 0);
        for _ in 0..=grown / BYTES_PER_STEP {
            let may_wait = occasion == Occasion::Within && !node.memory.is_behind(account.shard);
            let Some(debt) = next.filter(|_| !may_wait && freed <= 2 * grown) else { break };
            let bytes = data.evict(debt.scope, debt.bytes);
            next = account.report(data, node, Some(Debt { bytes, ..debt }));
            freed += bytes;
        }
    }

    /// Takes a short step of compaction if the janitor wants that. Returns whether more of it, or of
    /// eviction, should follow soon.
    pub fn tend_memory(&mut self, node: &Node) -> bool {
        let (memory, account) = (&node.memory, &mut self.account);
        let round = memory.rounds.load(Acquire);
        if std::mem::replace(&mut account.round, round) != round {
            allocator::collect();
            account.compaction = Some(Compaction::default());
        }
        let is_done = |at: &mut Compaction| !self.data.compact(at, allocator::is_on_sparse_page);
        if account.compaction.take_if(is_done).is_some() {
            allocator::collect();
            memory.compacting.fetch_sub(1, Relaxed);
        }
        account.compaction.is_some() || memory.is_in_debt(account.shard)
    }
}
