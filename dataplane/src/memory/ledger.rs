//! What each shard holds, and how much it has to evict. A state machine with no lock and no clock.
//!
//! The limits are the node's, and only a shard can evict its keys. So the report that passes a limit
//! turns the excess into *debts*, shared among the shards by their sizes. A small shard that takes
//! all the writes then grows at the cost of the large ones, as it would if they were one.

use heatsink_engine::{Scope, Totals};

use super::rules::{COMMON, DBS, POOLS, Pool, Rules};
use crate::settings::Victims;

/// Spared keys are evicted after all once a limit is passed by one part in this many.
const OVERDRAFT_SHARE: usize = 16;

/// What one shard holds, or all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statement {
    pub databases: [Totals; DBS],
    /// With what belongs to no user's database.
    pub bytes: usize,
    /// In a cluster, the databases in which it is the turn of other nodes to evict.
    pub spared: [bool; DBS],
}

impl Statement {
    /// Changes a sum in which `old` is replaced by `new`.
    fn replace(&mut self, old: &Self, new: &Self) {
        self.bytes = self.bytes + new.bytes - old.bytes;
        for (sum, (old, new)) in
            self.databases.iter_mut().zip(old.databases.iter().zip(&new.databases))
        {
            sum.keys = sum.keys + new.keys - old.keys;
            sum.bytes = sum.bytes + new.bytes - old.bytes;
            sum.expiring = sum.expiring + new.expiring - old.expiring;
            sum.expiring_bytes = sum.expiring_bytes + new.expiring_bytes - old.expiring_bytes;
        }
    }

    /// The keys and the bytes that could be evicted from each pool.
    fn evictable(&self, rules: &Rules) -> [(usize, usize); POOLS] {
        let mut pools = [(0, 0); POOLS];
        for (db, totals) in self.databases.iter().enumerate() {
            let (pool, (keys, bytes)) = (&mut pools[rules.pool_of(db)], rules.evictable(totals));
            *pool = (pool.0 + keys, pool.1 + bytes);
        }
        pools
    }
}

/// What a shard should evict next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Debt {
    pub pool: Pool,
    pub scope: Scope,
    pub bytes: usize,
}

#[derive(Clone, Default)]
struct Account {
    statement: Statement,
    /// While a report is weighed, this leaves out what it added: that is the last to go.
    evictable: [(usize, usize); POOLS],
    owed: [usize; POOLS],
}

impl Account {
    /// What it could still be asked for.
    fn means(&self, pool: Pool) -> usize {
        self.evictable[pool].1.saturating_sub(self.owed[pool])
    }
}

pub struct Ledger {
    rules: Rules,
    accounts: Vec<Account>,
    sum: Statement,
    owed: [usize; POOLS],
    /// How far below the limit the common pool is kept, to make up for memory that no row accounts for.
    squeeze: usize,
    /// The shards whose debts have changed since [`Ledger::take_changed`].
    changed: Vec<usize>,
    rng: fastrand::Rng,
}

impl Ledger {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            accounts: vec![Account::default(); rules.shards],
            sum: Statement::default(),
            owed: [0; POOLS],
            squeeze: 0,
            changed: Vec::new(),
            rng: fastrand::Rng::with_seed(0),
        }
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    pub fn used(&self) -> usize {
        self.sum.bytes
    }

    /// Whether eviction will begin once another small queue's worth of keys has come.
    pub fn is_nearly_full(&self) -> bool {
        self.rules.victims != Victims::None && self.used() > self.rules.limit / 8 * 7
    }

    pub fn owed(&self) -> usize {
        self.owed.iter().sum()
    }

    /// Each shard whose debts have changed, with their sum.
    pub fn take_changed(&mut self) -> impl Iterator<Item = (usize, usize)> {
        self.changed.drain(..).map(|shard| (shard, self.accounts[shard].owed.iter().sum()))
    }

    pub fn set_rules(&mut self, rules: Rules) {
        if std::mem::replace(&mut self.rules, rules) == rules {
            return;
        }
        (self.owed, self.squeeze) = ([0; POOLS], 0);
        for account in &mut self.accounts {
            (account.evictable, account.owed) = (account.statement.evictable(&rules), [0; POOLS]);
        }
        self.changed.extend(0..rules.shards);
        self.enforce(0, [0; POOLS]);
    }

    /// Moves the squeeze by `bytes`, to at most half of the limit.
    pub fn squeeze_by(&mut self, bytes: isize) {
        self.squeeze = self.squeeze.saturating_add_signed(bytes).min(self.rules.limit / 2);
        self.enforce(0, [0; POOLS]);
    }

    /// Takes in what a shard now holds, after it has `paid` some of a debt.
    pub fn report(&mut self, shard: usize, statement: &Statement, paid: Option<Debt>) {
        if let Some(Debt { pool, bytes, .. }) = paid {
            self.set_debt(shard, pool, self.accounts[shard].owed[pool].saturating_sub(bytes));
        }
        let (now, account) = (self.liable(statement), &mut self.accounts[shard]);
        let mut grown = [0; POOLS];
        for (db, (new, old)) in
            statement.databases.iter().zip(&account.statement.databases).enumerate()
        {
            grown[self.rules.pool_of(db)] += new.bytes.saturating_sub(old.bytes);
        }
        for (before, now) in account.evictable.iter_mut().zip(now) {
            *before = if now.1 < before.1 { now } else { *before };
        }
        self.sum.replace(&account.statement, statement);
        account.statement = *statement;
        let left = self.enforce(shard, grown);
        self.accounts[shard].evictable = now;
        for (pool, bytes) in left.into_iter().enumerate() {
            self.charge(shard, pool, bytes);
        }
    }

    /// What a shard can be asked to evict. Nodes that hold the same buckets are full together, and
    /// the one that noticed first would otherwise evict for all, until it had no key of its own.
    fn liable(&self, statement: &Statement) -> [(usize, usize); POOLS] {
        let fits =
            |used: usize, limit: usize| used.saturating_sub(limit) <= limit / OVERDRAFT_SHARE;
        let mut liable = *statement;
        for db in (0..DBS).filter(|&db| statement.spared[db]) {
            if fits(self.used(), self.rules.limit)
                && fits(self.sum.databases[db].bytes, self.rules.quotas[db])
            {
                liable.databases[db] = Totals::default();
            }
        }
        liable.evictable(&self.rules)
    }

    /// Shares out what is past the limits. Returns what has to come out of `writer`'s growth itself.
    fn enforce(&mut self, writer: usize, grown: [usize; POOLS]) -> [usize; POOLS] {
        let (rules, mut left) = (self.rules, [0; POOLS]);
        let excess =
            |used: usize, limit| if used > rules.high(limit) { used - rules.low(limit) } else { 0 };
        if rules.victims == Victims::None {
            return left;
        }
        let mut protected = 0;
        for db in (0..DBS).filter(|&db| rules.pool_of(db) == db) {
            let used = self.sum.databases[db].bytes.saturating_sub(self.owed[db]);
            let wanted = excess(used, rules.quotas[db]);
            left[db] = self.levy(db, wanted, writer, grown[db]);
            protected += used - wanted;
        }
        let used = self.used().saturating_sub(self.owed() + left.iter().sum::<usize>());
        let wanted = excess(used, rules.limit - self.squeeze);
        let unmet = self.levy(COMMON, wanted, writer, grown[COMMON]);
        // Only for the limit itself do those with a quota pay, and then each for its own writes.
        let mut unmet = excess(used.saturating_sub(wanted - unmet), rules.limit);
        for pool in (0..POOLS).rev() {
            let own = unmet.min(grown[pool]);
            left[pool] += self.levy(pool, own, writer, own);
            unmet -= own;
        }
        // The limit has been lowered below what the quotas protect.
        if protected > rules.limit {
            for db in 0..DBS {
                let share = part(unmet, self.sum.databases[db].bytes, protected);
                self.levy(db, share, writer, 0);
            }
        }
        left
    }

    /// Shares `bytes` among the shards, and returns what none of them has.
    fn levy(&mut self, pool: Pool, mut bytes: usize, writer: usize, grown: usize) -> usize {
        if grown > 0 && self.owed() > self.rules.slack() {
            // Others are slow to pay, or busy with a script. The writer must not outrun them.
            bytes -= self.charge(writer, pool, bytes);
        }
        while bytes > 0 {
            let able = self.accounts.iter().filter(|it| it.means(pool) > 0);
            let (keys, means) =
                able.fold((0, 0), |sum, it| (sum.0 + it.evictable[pool].0, sum.1 + it.means(pool)));
            if keys == 0 {
                break;
            }
            let (wanted, first) =
                (bytes.max(means.div_ceil(keys)), self.rng.usize(..self.accounts.len()));
            for shard in (first..self.accounts.len()).chain(0..first) {
                let account = &self.accounts[shard];
                let (keys, held) = account.evictable[pool];
                // Keys go whole. Were every share rounded up, a shard with a few large keys would
                // lose one each time.
                let row = held.div_ceil(keys.max(1)).max(1);
                let share =
                    (part(wanted, account.means(pool), means) + self.rng.usize(..row)) / row * row;
                bytes -= self.charge(shard, pool, share.min(bytes));
            }
        }
        bytes
    }

    /// Adds as much of `bytes` to a debt as the shard has, and returns that.
    fn charge(&mut self, shard: usize, pool: Pool, bytes: usize) -> usize {
        let bytes = bytes.min(self.accounts[shard].means(pool));
        self.set_debt(shard, pool, self.accounts[shard].owed[pool] + bytes);
        bytes
    }

    fn set_debt(&mut self, shard: usize, pool: Pool, bytes: usize) {
        let before = std::mem::replace(&mut self.accounts[shard].owed[pool], bytes);
        if before != bytes {
            self.owed[pool] = self.owed[pool] + bytes - before;
            self.changed.push(shard);
        }
    }

    /// A shard's largest debt, after forgiving those that deletes or expiry have made needless.
    pub fn next_debt(&mut self, shard: usize) -> Option<Debt> {
        let rules = self.rules;
        for pool in 0..POOLS {
            let over = |used: usize, limit| used.saturating_sub(rules.low(limit));
            let needed = match pool {
                COMMON => over(self.used(), rules.limit - self.squeeze),
                db => over(self.used(), rules.limit)
                    .max(over(self.sum.databases[db].bytes, rules.quotas[db])),
            };
            let Account { owed, evictable, .. } = &self.accounts[shard];
            self.set_debt(shard, pool, owed[pool].min(needed).min(evictable[pool].1));
        }
        let (pool, &bytes) = self.accounts[shard].owed.iter().enumerate().max_by_key(|it| it.1)?;
        (bytes > 0).then(|| Debt { pool, scope: rules.scope(pool), bytes })
    }

    /// The largest write that each database could make room for.
    pub fn largest_writes(&self) -> [usize; DBS] {
        let (rules, evictable) = (&self.rules, self.sum.evictable(&self.rules));
        let room = |limit: usize, used: usize, evictable: usize| match rules.victims {
            // As in Redis, the write that passes the limit is the last one to be taken.
            Victims::None => {
                if used > limit {
                    0
                } else {
                    limit
                }
            }
            _ if !rules.keys_need_memory => rules.low(limit),
            _ => rules.low(limit).saturating_sub(used - evictable),
        };
        std::array::from_fn(|db| {
            let own = evictable[db].1;
            let in_node = room(rules.limit, self.used(), evictable[COMMON].1 + own);
            match rules.pool_of(db) == db && rules.keys_need_memory {
                true => in_node.min(room(rules.quotas[db], self.sum.databases[db].bytes, own)),
                false => in_node,
            }
        })
    }
}

/// The part of `bytes` that `some` is of `all`, rounded up.
fn part(bytes: usize, some: usize, all: usize) -> usize {
    (bytes as u128 * some as u128).div_ceil(all as u128) as usize
}
