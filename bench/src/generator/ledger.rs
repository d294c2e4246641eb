//! Pairs replies with their requests, checks them, and records how long they took.

use std::collections::VecDeque;

use anyhow::{Context, Result, anyhow, ensure};
use hdrhistogram::Histogram;

use crate::measure::histogram;
use crate::resp::Reply;
use crate::workload::{Call, Dataset, Step, Verb};

/// What a correct server may reply.
pub struct Expectations<'a> {
    pub dataset: &'a Dataset,
    /// Whether every key is known to hold its value.
    pub all_present: bool,
    /// Whether there is only one counter, which one connection must then see rise.
    pub one_counter: bool,
}

/// The sums of one run.
pub struct Tally {
    /// Requests that got a correct reply.
    pub replies: u64,
    /// Reads that found no value.
    pub misses: u64,
    /// Nanoseconds from when a request was due until its reply was read.
    latency: Histogram<u64>,
    /// The latest latency and how often it came in a row. A batch shares one, recorded once.
    streak: (u64, u64),
}

impl Tally {
    pub(super) fn new() -> Self {
        Self { replies: 0, misses: 0, latency: histogram(), streak: (0, 0) }
    }

    #[inline]
    fn record(&mut self, nanos: u64) {
        if self.streak.0 != nanos {
            self.latency();
            self.streak.0 = nanos;
        }
        self.streak.1 += 1;
        self.replies += 1;
    }

    /// The latency of every request so far, in nanoseconds.
    pub fn latency(&mut self) -> &mut Histogram<u64> {
        if self.streak.1 > 0 {
            self.latency.saturating_record_n(self.streak.0, std::mem::take(&mut self.streak.1));
        }
        &mut self.latency
    }
}

/// The requests of one connection that still await a reply, numbered in the order of sending.
#[derive(Default)]
pub struct Ledger {
    /// Each with the time it was due. `None` was answered ahead of an older one.
    open: VecDeque<Option<(Step, u64)>>,
    oldest: u32,
    /// The number of the request that read the counter last, and what it read.
    last_count: Option<(u32, i64)>,
    /// A `WAITAOF` follows the open requests.
    pub awaits_replica: bool,
}

impl Ledger {
    /// Notes that `steps` were due at `due`, and gives the first one's number.
    #[inline]
    pub fn enter(&mut self, steps: &[Step], due: u64) -> u32 {
        let first = self.oldest.wrapping_add(self.open.len() as u32);
        self.open.extend(steps.iter().map(|&step| Some((step, due))));
        first
    }

    /// How far the newest request is ahead of the oldest open one; 0 when all are answered.
    pub fn span(&self) -> usize {
        self.open.len() + usize::from(self.awaits_replica)
    }

    /// Settles request number `id`, or the oldest one, with a `reply` that arrived at `now`.
    #[inline(always)]
    pub fn settle(
        &mut self,
        id: Option<u32>,
        reply: Reply<'_>,
        now: u64,
        expected: &Expectations<'_>,
        tally: &mut Tally,
    ) -> Result<()> {
        if self.awaits_replica && self.open.is_empty() {
            self.awaits_replica = false;
            ensure!(reply == Reply::Array(b":1\r\n:1\r\n"), "WAITAOF gave {reply}");
            return Ok(());
        }
        let id = id.unwrap_or(self.oldest);
        let (step, due) = self
            .close(id)
            .with_context(|| format!("the server sent {reply}, which answers no request"))?;
        let correct = match (step.verb, reply) {
            (Verb::Get, Reply::Bulk(value)) => value == expected.dataset.value(step.key),
            (Verb::Get, Reply::Nil) => {
                tally.misses += 1;
                !expected.all_present
            }
            (Verb::Set | Verb::Replace, Reply::Status(b"OK")) => true,
            (Verb::Add, Reply::Status(b"OK")) | (Verb::Replace, Reply::Nil) => {
                !expected.all_present
            }
            (Verb::Add, Reply::Nil) | (Verb::Del, Reply::Integer(0 | 1)) => true,
            (Verb::Incr | Verb::Call(Call::Limit), Reply::Integer(count @ 1..)) => {
                !expected.one_counter || self.counter_rose(id, count)
            }
            (Verb::Call(call), _) => call.allows(step.key, reply, expected.dataset),
            _ => false,
        };
        if !correct {
            return Err(wrong_reply(step, reply, expected.dataset));
        }
        tally.record(now.saturating_sub(due));
        Ok(())
    }

    #[inline(always)]
    fn close(&mut self, id: u32) -> Option<(Step, u64)> {
        if id != self.oldest {
            return self.open.get_mut(id.wrapping_sub(self.oldest) as usize)?.take();
        }
        let request = self.open.pop_front()?;
        self.oldest = self.oldest.wrapping_add(1);
        while let Some(None) = self.open.front() {
            self.open.pop_front();
            self.oldest = self.oldest.wrapping_add(1);
        }
        request
    }

    fn counter_rose(&mut self, id: u32, count: i64) -> bool {
        let in_order = |(last_id, last): (u32, i64)| {
            (id.wrapping_sub(last_id) as i32).cmp(&0) == count.cmp(&last)
        };
        self.last_count.replace((id, count)).is_none_or(in_order)
    }
}

#[cold]
fn wrong_reply(step: Step, reply: Reply<'_>, dataset: &Dataset) -> anyhow::Error {
    let mut key = Vec::new();
    dataset.write_key(step.verb, step.key / dataset.elements(), &mut key);
    anyhow!("wrong reply: {} {} gave {reply}", step.verb.command(), key.escape_ascii())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Workload;

    fn dataset() -> Dataset {
        Dataset::new(&Workload::of(Verb::Get, 10)).unwrap()
    }

    /// Sends one request for each of `replies`, and says whether they all pass in that order.
    fn passes(verb: Verb, all_present: bool, replies: &[(u32, Reply<'_>)]) -> bool {
        let dataset = dataset();
        let expected = Expectations { dataset: &dataset, all_present, one_counter: true };
        let (mut ledger, mut tally) = (Ledger::default(), Tally::new());
        ledger.enter(&vec![Step { key: 3, verb, action: 0 }; replies.len()], 0);
        let mut settle = |&(id, reply)| ledger.settle(Some(id), reply, 1, &expected, &mut tally);
        replies.iter().all(|reply| settle(reply).is_ok()) && ledger.span() == 0
    }

    #[test]
    fn a_read_must_give_the_value_of_its_own_key() {
        let dataset = dataset();
        assert!(passes(Verb::Get, true, &[(0, Reply::Bulk(dataset.value(3)))]));
        assert!(!passes(Verb::Get, true, &[(0, Reply::Bulk(dataset.value(4)))]));
        assert!(!passes(Verb::Get, true, &[(0, Reply::Bulk(&dataset.value(3)[..63]))]));
        assert!(!passes(Verb::Get, true, &[(0, Reply::Nil)]));
        assert!(passes(Verb::Get, false, &[(0, Reply::Nil)]));
    }

    #[test]
    fn errors_and_surplus_replies_fail() {
        let ok = Reply::Status(b"OK");
        assert!(passes(Verb::Set, true, &[(1, ok), (0, ok)]));
        assert!(!passes(Verb::Set, true, &[(1, ok), (1, ok)]));
        assert!(!passes(Verb::Set, true, &[(7, ok)]));
        assert!(!passes(Verb::Set, true, &[(0, Reply::Error(b"OOM"))]));
        assert!(!passes(Verb::Add, true, &[(0, ok)]));
    }

    #[test]
    fn a_counter_must_rise_in_the_order_of_the_requests() {
        let counts = |pairs: [(u32, i64); 2]| pairs.map(|(id, count)| (id, Reply::Integer(count)));
        assert!(passes(Verb::Incr, true, &counts([(0, 5), (1, 9)])));
        assert!(passes(Verb::Incr, true, &counts([(1, 9), (0, 5)])));
        assert!(!passes(Verb::Incr, true, &counts([(0, 5), (1, 5)])));
        assert!(!passes(Verb::Incr, true, &counts([(0, 9), (1, 5)])));
    }

    #[test]
    fn every_request_of_a_batch_is_recorded() {
        let mut tally = Tally::new();
        [100, 100, 100, 900].into_iter().for_each(|nanos| tally.record(nanos));
        let latency = tally.latency();
        assert_eq!((latency.count_at(100), latency.count_at(900), latency.len()), (3, 1, 4));
    }
}
