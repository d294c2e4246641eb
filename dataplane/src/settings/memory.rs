//! The values of `maxmemory-policy` and `namespace-quotas`.

use heatsink_engine::DATABASES;

use super::declared::{Engine, Values};
use super::format::{Choice, Format, Integer, Invalid, Size};

/// The keys that may be evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victims {
    /// None: a write that does not fit is refused.
    None,
    /// Those that have a TTL.
    Expiring,
    /// All.
    Any,
}

/// One of Redis's names for a policy. Only its first word matters: the order is always S3-FIFO's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy(&'static str);

impl Policy {
    /// What suits the engine.
    pub const AUTO: Self = Self("auto");
    const ALL_KEYS: Self = Self("allkeys-lru");
    const NO_EVICTION: Self = Self("noeviction");

    /// As the setting spells it.
    pub fn name(self) -> &'static str {
        self.0
    }

    /// The keys that it lets go.
    pub fn victims(self) -> Victims {
        match self.0.split_once('-') {
            Some(("allkeys", _)) => Victims::Any,
            Some(_) => Victims::Expiring,
            None => Victims::None,
        }
    }
}

const fn named(name: &'static str) -> (&'static str, Policy) {
    (name, Policy(name))
}

pub(super) const POLICIES: Choice<Policy> = Choice(&[
    named("volatile-lru"),
    named("volatile-lfu"),
    named("volatile-random"),
    named("volatile-ttl"),
    named(Policy::ALL_KEYS.0),
    named("allkeys-lfu"),
    named("allkeys-random"),
    named(Policy::NO_EVICTION.0),
    named(Policy::AUTO.0),
]);

impl Values {
    /// The policy in force. The durable engine loses no key, whatever the setting says.
    pub fn policy(&self) -> Policy {
        match (self.engine, self.maxmemory_policy) {
            (Engine::Durable, _) => Policy::NO_EVICTION,
            (Engine::Memory, Policy::AUTO) => Policy::ALL_KEYS,
            (Engine::Memory, chosen) => chosen,
        }
    }
}

/// Bytes for each database, where 0 is no quota.
pub type Quotas = [u64; DATABASES as usize];

/// Pairs such as `1=64mb,2=1gb`.
pub(super) struct QuotaList;

/// The same for plain numbers, such as `1=5000`.
pub(super) struct RateList;

impl Format<Quotas> for RateList {
    const PLACEHOLDER: &'static str = "DB=N,...";

    fn parse(&self, text: &[u8]) -> Result<Quotas, Invalid> {
        let has_units = text.iter().any(u8::is_ascii_alphabetic);
        if has_units { Err(Invalid::Quotas) } else { QuotaList.parse(text) }
    }

    fn show(&self, rates: &Quotas) -> String {
        QuotaList.show(rates)
    }

    fn accepts(&self) -> String {
        "databases with numbers, such as 1=5000,2=200".to_owned()
    }
}

impl super::Values {
    /// What the buffers of all connections may hold together.
    pub(crate) fn client_buffer_limit(&self) -> usize {
        match (self.maxmemory_clients, self.maxmemory) {
            (0, 0) => usize::MAX / 2,
            (0, maxmemory) => (maxmemory / 16 + (16 << 20)) as usize,
            (bytes, _) => (bytes as usize).min(usize::MAX / 2),
        }
    }
}

impl Format<Quotas> for QuotaList {
    const PLACEHOLDER: &'static str = "DB=SIZE,...";

    fn parse(&self, text: &[u8]) -> Result<Quotas, Invalid> {
        let mut quotas = [None; DATABASES as usize];
        for pair in text.split(|byte| b", ".contains(byte)).filter(|pair| !pair.is_empty()) {
            let at = pair.iter().position(|&byte| byte == b'=').ok_or(Invalid::Quotas)?;
            let db: usize =
                Integer(0, u64::from(DATABASES) - 1).parse(&pair[..at]).or(Err(Invalid::Quotas))?;
            if quotas[db].replace(Size(0, u64::MAX).parse(&pair[at + 1..])?).is_some() {
                return Err(Invalid::Quotas);
            }
        }
        Ok(quotas.map(Option::unwrap_or_default))
    }

    fn show(&self, quotas: &Quotas) -> String {
        let set = quotas.iter().enumerate().filter(|(_, bytes)| **bytes > 0);
        set.map(|(db, bytes)| format!("{db}={bytes}")).collect::<Vec<_>>().join(",")
    }

    fn accepts(&self) -> String {
        "databases with sizes, such as 1=64mb,2=1gb".to_owned()
    }
}
