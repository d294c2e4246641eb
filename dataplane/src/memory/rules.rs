//! The limits on memory, as the settings make them.

use heatsink_engine::{DATABASES, Db, Scope, Totals};

use crate::settings::{Engine, Values, Victims};

pub const DBS: usize = DATABASES as usize;

/// Keys that are evicted for each other: a database that has a quota, or [`COMMON`].
pub type Pool = usize;
/// All databases that have no quota.
pub const COMMON: Pool = DBS;
pub const POOLS: usize = DBS + 1;

const NO_LIMIT: usize = usize::MAX;
/// Reports and margins are this share of a limit, which is what they cost in keys.
const PRECISION: usize = 256;
const MIN_STEP_BYTES: usize = 256;
const MAX_STEP_BYTES: usize = 32 << 10;
/// What one shard evicts at a time, in about 200 µs.
const MAX_BATCH_BYTES: usize = 256 << 10;
const SLACK_SHARE: usize = 16;
const MAX_SLACK_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    /// What all rows may take.
    pub limit: usize,
    /// What each database's may take. [`NO_LIMIT`] is no quota.
    pub quotas: [usize; DBS],
    pub victims: Victims,
    /// False where memory holds only a cache of the keys, so that a quota refuses no write.
    pub keys_need_memory: bool,
    pub shards: usize,
}

impl Rules {
    pub fn of(values: &Values) -> Self {
        let limit = |bytes: u64| if bytes == 0 { NO_LIMIT } else { bytes as usize };
        let (rows, victims) = match values.engine {
            Engine::Memory => (values.maxmemory, values.policy().victims()),
            // Its shards keep their caches within `maxmemory` by themselves.
            Engine::Durable => (0, Victims::Any),
        };
        Self {
            limit: limit(rows),
            quotas: values.namespace_quotas.map(limit),
            victims,
            keys_need_memory: values.engine == Engine::Memory,
            shards: values.cores,
        }
    }

    pub fn pool_of(&self, db: usize) -> Pool {
        if self.quotas[db] == NO_LIMIT { COMMON } else { db }
    }

    pub fn scope(&self, pool: Pool) -> Scope {
        let members = (0..DATABASES).filter(|&db| self.pool_of(db.into()) == pool);
        let databases = members.fold(0, |bits, db: Db| bits | 1 << db);
        Scope { databases, expiring_only: self.victims == Victims::Expiring }
    }

    /// The keys and the bytes that eviction could take from a database.
    pub fn evictable(&self, totals: &Totals) -> (usize, usize) {
        match self.victims {
            Victims::Any if totals.keys > 0 => (totals.keys, totals.bytes),
            Victims::Expiring => (totals.expiring, totals.expiring_bytes),
            Victims::Any | Victims::None => (0, 0),
        }
    }

    fn smallest(&self) -> usize {
        self.quotas.into_iter().fold(self.limit, usize::min)
    }

    /// A shard reports when it has changed by this much.
    pub fn step(&self) -> usize {
        (self.smallest() / PRECISION / self.shards).clamp(MIN_STEP_BYTES, MAX_STEP_BYTES)
    }

    /// Eviction starts here, so that what is not yet reported still fits.
    pub fn high(&self, limit: usize) -> usize {
        limit.saturating_sub(self.step() * self.shards)
    }

    /// And it ends here.
    pub fn low(&self, limit: usize) -> usize {
        self.high(limit).saturating_sub((limit / PRECISION).min(MAX_BATCH_BYTES * self.shards))
    }

    /// With more than this to be evicted, eviction is behind.
    pub fn slack(&self) -> usize {
        (self.smallest() / SLACK_SHARE).min(MAX_SLACK_BYTES)
    }
}
