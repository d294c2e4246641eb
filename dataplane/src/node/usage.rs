//! How often each command has run, for how long, and with which errors.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use super::lock;
use crate::commands::Command;

/// More than twice as many as there are commands.
const SLOTS: usize = 1024;
/// One call in this many of a cheap command is timed.
const SAMPLE_EVERY: u64 = 256;
/// Scripts can make up error codes.
const MAX_ERROR_CODES: usize = 128;

/// Commands that take about as long as reading the clock twice, if their arguments are short.
const CHEAP: &str = "get set setnx setex psetex getset getex getdel strlen incr decr incrby decrby \
    mget mset del unlink exists touch type ttl pttl expire pexpire expireat pexpireat persist \
    getbit hget hmget hset hmset hsetnx hdel hexists hlen hincrby lpush rpush lpop rpop llen \
    lindex sadd srem sismember scard spop zadd zincrby zrem zscore zrank zrevrank zcard zpopmin \
    zpopmax xlen ping echo select multi lease.get lease.set";

/// Only the number's own core adds to it, so it needs no locked instruction.
#[inline(always)]
fn add(number: &AtomicU64, amount: u64) -> u64 {
    let before = number.load(Relaxed);
    number.store(before + amount, Relaxed);
    before
}

/// One command's counts on one core.
#[derive(Default)]
#[repr(align(64))]
pub struct Slot {
    /// The command's address, or 0.
    address: AtomicUsize,
    calls: AtomicU64,
    /// A call is timed if the count before it has none of these bits.
    untimed_bits: AtomicU64,
    timed_calls: AtomicU64,
    timed_nanos: AtomicU64,
    command: OnceLock<&'static Command>,
}

impl Slot {
    /// Counts a call, and returns whether it should be timed.
    #[inline(always)]
    pub fn count(&self) -> bool {
        add(&self.calls, 1) & self.untimed_bits.load(Relaxed) == 0
    }

    pub fn took(&self, time: Duration) {
        add(&self.timed_calls, 1);
        add(&self.timed_nanos, time.as_nanos() as u64);
    }
}

/// One command's counts.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub calls: u64,
    timed_calls: u64,
    timed_nanos: u64,
    /// Calls that did not get to run.
    pub rejected: u64,
    pub failed: u64,
}

impl Totals {
    /// The mean of the calls that were timed.
    pub fn micros_per_call(&self) -> f64 {
        self.timed_nanos as f64 / 1000.0 / self.timed_calls.max(1) as f64
    }
}

#[derive(Default)]
struct Ledger {
    /// Rejected and failed calls, by command.
    faults: BTreeMap<&'static str, [u64; 2]>,
    codes: BTreeMap<String, u64>,
    /// By slot, its counts at the last reset.
    baseline: BTreeMap<usize, [u64; 3]>,
}

/// One core's counts. Any core may read and reset them.
pub struct Usage {
    /// Open addressing by the command's address, which a request has at hand.
    slots: [Slot; SLOTS],
    ledger: Mutex<Ledger>,
}

impl Default for Usage {
    fn default() -> Self {
        Self { slots: std::array::from_fn(|_| Slot::default()), ledger: Mutex::default() }
    }
}

impl Usage {
    #[inline(always)]
    pub fn of(&self, command: &'static Command) -> &Slot {
        let address = std::ptr::from_ref(command).addr();
        let first = address / 64 % SLOTS;
        match &self.slots[first] {
            slot if slot.address.load(Relaxed) == address => slot,
            _ => self.probe(command, first),
        }
    }

    #[cold]
    fn probe(&self, command: &'static Command, first: usize) -> &Slot {
        let address = std::ptr::from_ref(command).addr();
        let mut slots = self.slots[first..].iter().chain(&self.slots[..first]);
        let slot = slots.find(|it| [0, address].contains(&it.address.load(Relaxed)));
        let slot = slot.expect("there are more slots than commands");
        slot.command.get_or_init(|| {
            let cheap = CHEAP.split(' ').any(|name| name == command.name);
            slot.untimed_bits.store(if cheap { SAMPLE_EVERY - 1 } else { 0 }, Relaxed);
            slot.address.store(address, Relaxed);
            command
        });
        slot
    }

    /// Counts an error reply, to a command that `ran` or was rejected, or to an unknown one.
    pub fn count_error(&self, name: Option<&'static str>, ran: bool, message: &str) {
        let Ledger { faults, codes, .. } = &mut *lock(&self.ledger);
        name.inspect(|name| faults.entry(name).or_default()[usize::from(ran)] += 1);
        let is_code =
            |word: &&str| word.len() <= 32 && word.bytes().all(|it| it.is_ascii_uppercase());
        let code = message.split(' ').next().filter(is_code).unwrap_or("ERR");
        if let Some(count) = codes.get_mut(code) {
            *count += 1;
        } else if codes.len() < MAX_ERROR_CODES {
            codes.insert(code.to_owned(), 1);
        }
    }

    fn used(&self) -> impl Iterator<Item = (usize, &'static str, [u64; 3])> {
        self.slots.iter().enumerate().filter_map(|(index, slot)| {
            let counts = [&slot.calls, &slot.timed_calls, &slot.timed_nanos];
            Some((index, slot.command.get()?.name, counts.map(|it| it.load(Relaxed))))
        })
    }

    pub fn reset(&self) {
        let mut ledger = lock(&self.ledger);
        let baseline = self.used().map(|(index, _, counts)| (index, counts)).collect();
        *ledger = Ledger { baseline, ..Ledger::default() };
    }

    pub fn add_commands_to(&self, all: &mut BTreeMap<&'static str, Totals>) {
        let ledger = lock(&self.ledger);
        for (index, name, counts) in self.used() {
            let before = ledger.baseline.get(&index).copied().unwrap_or_default();
            if counts[0] > before[0] {
                let totals = all.entry(name).or_default();
                totals.calls += counts[0] - before[0];
                totals.timed_calls += counts[1] - before[1];
                totals.timed_nanos += counts[2] - before[2];
            }
        }
        for (name, [rejected, failed]) in &ledger.faults {
            let totals = all.entry(name).or_default();
            (totals.rejected, totals.failed) = (totals.rejected + rejected, totals.failed + failed);
        }
    }

    pub fn add_errors_to(&self, all: &mut BTreeMap<String, u64>) {
        for (code, count) in &lock(&self.ledger).codes {
            *all.entry(code.clone()).or_default() += count;
        }
    }
}
