//! The owner's side: which zones hold a lease on which key, and what a write has to wait for.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use heatsink_wire::NodeId;

use super::{Ask, Grant, Lease, TERM};

/// The most keys that are lent for their mark alone. As many busy ones come on top.
const MAX_KEYS: usize = 16_384;
/// A key that no zone has asked for in this time is forgotten.
const IDLE: Duration = Duration::from_secs(3);
const SWEEP_GAP: Duration = Duration::from_millis(100);
/// How long no lease is granted for the sake of a write that has been let through.
const WRITER_GRACE: Duration = Duration::from_millis(20);
/// A key may have one recall in each such span, and this many more in a burst.
const RECALL_GAP: Duration = Duration::from_millis(10);
const RECALL_BURST: u32 = 20;
/// How long a key that has had more gets no lease.
const REST: Duration = Duration::from_secs(2);

/// What the owner knows of a key that is asked for, which it serves and holds to be hot.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// That of the key's bucket. Another node may have written the key between two epochs.
    pub epoch: u64,
    /// Whether its own traffic makes it hot, as opposed to a mark.
    pub is_busy: bool,
}

/// What the lender's driver has to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LenderAction<K, W> {
    /// Tell the zone's keeper, and then call [`Lender::recalled`]. It may be lost.
    Recall {
        /// Who holds a lease.
        zone: NodeId,
        /// On what.
        key: K,
        /// Names the recall.
        number: u64,
    },
    /// The writer may go ahead.
    Resume(W),
    /// The key now has leases, or has them no longer.
    Leased(K, bool),
    /// The key's writes need no longer be reported.
    Forget(K),
}

#[derive(Default)]
struct Loan {
    /// `None` once the key has been written.
    version: Option<u64>,
    epoch: u64,
    /// When each zone's lease ends.
    holders: BTreeMap<NodeId, Duration>,
    recall: Option<u64>,
    asked_at: Duration,
    /// A writer is on its way until then.
    reserved_until: Duration,
    /// When its recalls so far would have been made, at one in each [`RECALL_GAP`].
    paid_at: Duration,
    rests_until: Duration,
}

struct Recall<K, W> {
    key: K,
    /// When the last of the leases runs out.
    ends: Duration,
    /// The first log record that changed the key while copies were out.
    record: Option<u64>,
    writers: Vec<W>,
}

/// The leases on one shard's keys, of type `K`. A `W` is a write that waits.
///
/// A write that is seen coming waits before it runs, through [`Lender::hold`], and delays nothing
/// else. Any other is reported by [`Lender::written`], and waits behind [`Lender::ceiling`].
pub struct Lender<K, W> {
    loans: BTreeMap<K, Loan>,
    recalls: BTreeMap<u64, Recall<K, W>>,
    /// The last version or recall that was named.
    last_number: u64,
    next_sweep: Duration,
    actions: VecDeque<LenderAction<K, W>>,
}

impl<K: Ord + Clone, W> Lender<K, W> {
    /// Versions count up from `seed`, which must be far from that of any other lender.
    pub fn new(seed: u64) -> Self {
        Self {
            loans: BTreeMap::new(),
            recalls: BTreeMap::new(),
            last_number: seed,
            next_sweep: Duration::ZERO,
            actions: VecDeque::new(),
        }
    }

    /// Answers a zone, unless there is no room. All writes of the key so far must have been
    /// reported, and from now on all must be. The answer waits for the watermark, like a read.
    ///
    /// `may_lease` says whether this node can answer for the key's writes during the next [`TERM`].
    pub fn lend(
        &mut self,
        key: &K,
        zone: NodeId,
        ask: &Ask,
        terms: Terms,
        now: Duration,
        may_lease: impl FnOnce() -> bool,
    ) -> Option<Grant> {
        let room = if terms.is_busy { 2 * MAX_KEYS } else { MAX_KEYS };
        if self.loans.len() >= room && !self.loans.contains_key(key) {
            return None;
        }
        let loan = self.loans.entry(key.clone()).or_default();
        if std::mem::replace(&mut loan.epoch, terms.epoch) != terms.epoch {
            loan.version = None;
        }
        let version = *loan.version.get_or_insert_with(|| next(&mut self.last_number));
        loan.asked_at = now;
        let lease = if !ask.wants_lease {
            Lease::NotNow
        } else if now < loan.rests_until {
            Lease::Denied
        } else if loan.recall.is_some() || now < loan.reserved_until {
            Lease::NotNow
        } else if may_lease() {
            if loan.holders.is_empty() {
                self.actions.push_back(LenderAction::Leased(key.clone(), true));
            }
            loan.holders.insert(zone, now + TERM);
            Lease::Granted
        } else {
            Lease::Denied
        };
        Some(Grant { version, lease })
    }

    /// Takes a write to `key` that has yet to run. [`LenderAction::Resume`] gives it back.
    pub fn hold(&mut self, key: &K, writer: W, now: Duration) {
        match self.recall(key, now) {
            Some(recall) => recall.writers.push(writer),
            None => self.actions.push_back(LenderAction::Resume(writer)),
        }
    }

    /// Learns that `key` has changed in the log record `record`, which is not yet committed.
    pub fn written(&mut self, key: &K, record: u64, now: Duration) {
        if let Some(recall) = self.recall(key, now) {
            recall.record.get_or_insert(record);
        }
        if let Some(loan) = self.loans.get_mut(key) {
            (loan.version, loan.reserved_until) = (None, Duration::ZERO);
        }
    }

    /// The key's recall, which is begun if a lease is still running.
    fn recall(&mut self, key: &K, now: Duration) -> Option<&mut Recall<K, W>> {
        let loan = self.loans.get_mut(key)?;
        if loan.recall.is_none() {
            loan.expire(key, now, &mut self.actions);
            let ends = *loan.holders.values().max()?;
            let number = *loan.recall.insert(next(&mut self.last_number));
            let recall = Recall { key: key.clone(), ends, record: None, writers: Vec::new() };
            self.recalls.insert(number, recall);
            let to = |&zone| LenderAction::Recall { zone, key: key.clone(), number };
            self.actions.extend(loan.holders.keys().map(to));
            loan.paid_at = loan.paid_at.max(now) + RECALL_GAP;
            if loan.paid_at > now + RECALL_GAP * RECALL_BURST {
                loan.rests_until = now + REST;
            }
        }
        self.recalls.get_mut(&loan.recall?)
    }

    /// A zone has confirmed a recall.
    pub fn recalled(&mut self, number: u64, zone: NodeId, now: Duration) {
        let Some(recall) = self.recalls.get_mut(&number) else { return };
        let loan = self.loans.get_mut(&recall.key).expect("a loan stays during its recall");
        loan.holders.remove(&zone);
        recall.ends = loan.holders.values().max().copied().unwrap_or_default();
        if recall.ends <= now {
            self.end_recall(number, now);
        }
    }

    fn end_recall(&mut self, number: u64, now: Duration) {
        let Recall { key, writers, .. } = self.recalls.remove(&number).expect("it is under way");
        let loan = self.loans.get_mut(&key).expect("a loan stays during its recall");
        (loan.recall, loan.holders) = Default::default();
        if !writers.is_empty() {
            loan.reserved_until = now + WRITER_GRACE;
        }
        self.actions.push_back(LenderAction::Leased(key, false));
        self.actions.extend(writers.into_iter().map(LenderAction::Resume));
    }

    /// The last log record that may count as committed.
    pub fn ceiling(&self) -> u64 {
        let first = self.recalls.values().filter_map(|recall| recall.record).min();
        first.map_or(u64::MAX, |record| record.saturating_sub(1))
    }

    /// When to call [`Lender::tick`].
    pub fn deadline(&self) -> Option<Duration> {
        let sweep = (!self.loans.is_empty()).then_some(self.next_sweep);
        self.recalls.values().map(|recall| recall.ends).chain(sweep).min()
    }

    /// Ends the leases that have run out.
    pub fn tick(&mut self, now: Duration) {
        let ended = self.recalls.iter().filter(|(_, recall)| recall.ends <= now);
        for number in ended.map(|(&number, _)| number).collect::<Vec<_>>() {
            self.end_recall(number, now);
        }
        if now < self.next_sweep {
            return;
        }
        self.next_sweep = now + SWEEP_GAP;
        let idle = if self.loans.len() > MAX_KEYS / 2 { TERM } else { IDLE };
        self.loans.retain(|key, loan| {
            loan.recall.is_some() || {
                loan.expire(key, now, &mut self.actions);
                let stays = now < loan.rests_until.max(loan.asked_at + idle);
                self.actions.extend((!stays).then(|| LenderAction::Forget(key.clone())));
                stays
            }
        });
    }

    /// The next thing to do. They must be done in order.
    pub fn next_action(&mut self) -> Option<LenderAction<K, W>> {
        self.actions.pop_front()
    }

    /// Whether the writes of `key` have to be reported.
    pub fn knows(&self, key: &K) -> bool {
        self.loans.contains_key(key)
    }
}

impl Loan {
    fn expire<K: Clone, W>(
        &mut self,
        key: &K,
        now: Duration,
        out: &mut VecDeque<LenderAction<K, W>>,
    ) {
        let had_any = !self.holders.is_empty();
        self.holders.retain(|_, until| now < *until);
        if had_any && self.holders.is_empty() {
            out.push_back(LenderAction::Leased(key.clone(), false));
        }
    }
}

fn next(number: &mut u64) -> u64 {
    *number = number.wrapping_add(1);
    *number
}
