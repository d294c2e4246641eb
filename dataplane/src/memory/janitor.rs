//! A thread that keeps the resident memory of the process close to what the rows take.
//!
//! It has three means, each used when the one before is not enough. It gives free pages back to the
//! system, which takes too long for a reactor. It has the shards move their rows off pages that are
//! mostly empty. And it has more keys evicted.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::allocator;
use crate::node::Node;
use crate::settings::Engine;

const MB: usize = 1 << 20;
const BUSY_PAUSE: Duration = Duration::from_millis(10);
const IDLE_PAUSE: Duration = Duration::from_millis(100);
/// Far from the limit, free pages stay this long, in case they are needed again.
const PURGE_PAUSE: Duration = Duration::from_secs(1);
/// Evicted keys need this long to show in the resident memory.
const SQUEEZE_PAUSE: Duration = Duration::from_millis(250);
/// After a round of compaction that gained nothing comes a rest this many times as long.
const REST_AFTER_FAILURE: u32 = 20;
/// About what the receive buffers of a core take, once all have been used.
const RECEIVE_BYTES: usize = 8 * MB;
/// Waste below this and an eighth of the rows is not worth a round of compaction.
const SPARE_BYTES: usize = 12 * MB;
/// Half-used huge pages cost some 30 MB, which a `maxmemory` below this has no room for.
const LEAST_FOR_HUGE_PAGES: u64 = 256 << 20;

/// The resident memory of the process, unless there is no `/proc`.
pub fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(line.trim().parse::<usize>().ok()? << 10)
}

/// The thread, which ends with the node. Dropping this waits for that.
pub struct Janitor(Option<JoinHandle<()>>);

impl Janitor {
    /// Starts nothing in a program that has its own allocator, and so other uses for its memory.
    pub fn start(node: Arc<Node>) -> io::Result<Self> {
        let Some(resident) = resident_bytes().filter(|_| allocator::is_in_use()) else {
            return Ok(Self(None));
        };
        allocator::purge_in_small_pieces();
        if (1..LEAST_FOR_HUGE_PAGES).contains(&node.settings.current().maxmemory) {
            rustix::thread::disable_transparent_huge_pages(true)?;
        }
        let thread = thread::Builder::new().name("janitor".into());
        Ok(Self(Some(thread.spawn(move || Watch::new(&node, resident).run())?)))
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            thread.thread().unpark();
            _ = thread.join();
        }
    }
}

struct Watch<'a> {
    node: &'a Node,
    /// What the process took beyond its rows when it started, and its receive buffers.
    baseline: usize,
    /// When the rows last grew or shrank.
    changed: Instant,
    purged: Instant,
    squeezed: Instant,
    /// When the round of compaction that is under way began, and the waste then.
    round: Option<(Instant, usize)>,
    /// Far from the limit, no round begins before this.
    next_round: Instant,
    /// Waste that compaction has been found not to remove.
    stubborn: usize,
    /// Whether a round has ended since the process was last below its ceiling.
    compacted_in_vain: bool,
}

impl<'a> Watch<'a> {
    fn new(node: &'a Node, resident: usize) -> Self {
        let now = Instant::now();
        Self {
            node,
            baseline: resident.saturating_sub(node.memory.used())
                + node.cores.len() * RECEIVE_BYTES,
            changed: now,
            purged: now,
            squeezed: now,
            round: None,
            next_round: now,
            stubborn: 0,
            compacted_in_vain: false,
        }
    }

    fn run(mut self) {
        let mut last_used = 0;
        while !self.node.is_stopping() {
            let (now, used) = (Instant::now(), self.node.memory.used());
            if std::mem::replace(&mut last_used, used) != used {
                self.changed = now;
            }
            let is_near = self.look(now, used) == Some(true);
            let is_busy = (is_near && self.changed == now) || self.round.is_some();
            thread::park_timeout(if is_busy { BUSY_PAUSE } else { IDLE_PAUSE });
        }
    }

    /// Returns whether the process is near its limit.
    fn look(&mut self, now: Instant, used: usize) -> Option<bool> {
        let values = self.node.settings.current();
        let maxmemory = if values.maxmemory == 0 { usize::MAX } else { values.maxmemory as usize };
        let above =
            |share: usize, spare: usize| maxmemory.saturating_add(maxmemory / share + spare);
        // The trees' buffers and caches are no waste.
        let needed =
            used + self.baseline + if values.engine == Engine::Durable { maxmemory / 4 } else { 0 };
        let (mut resident, tolerated) = (resident_bytes()?, SPARE_BYTES + used / 8);
        let is_over = resident > above(16, self.baseline);
        let is_worthwhile = resident > needed + tolerated || now >= self.changed + PURGE_PAUSE;
        let has_ended = self.round.is_some() && self.node.memory.compacting.load(Relaxed) == 0;
        if is_over || has_ended || (is_worthwhile && now >= self.purged + PURGE_PAUSE) {
            allocator::purge();
            (self.purged, resident) = (now, resident_bytes()?);
            let waste = resident.saturating_sub(needed);
            if has_ended {
                self.end_round(now, waste);
            }
            self.stubborn = self.stubborn.min(waste);
            let is_due = self.round.is_none() && (is_over || now >= self.next_round);
            if is_due && waste > tolerated.max(self.stubborn + tolerated / 2) {
                self.begin_round(now, waste);
            }
        }
        self.squeeze(now, resident, above(5, (48 * MB).max(self.baseline + SPARE_BYTES)));
        Some(resident > maxmemory / 2)
    }

    fn begin_round(&mut self, now: Instant, waste: usize) {
        self.round = Some((now, waste));
        self.node.memory.compacting.store(self.node.cores.len(), Relaxed);
        self.node.memory.rounds.fetch_add(1, Release);
        self.node.cores.iter().for_each(|core| core.wake());
    }

    fn end_round(&mut self, now: Instant, waste: usize) {
        let Some((began, before)) = self.round.take() else { return };
        // While the waste moves, for better or worse, another round has something to do.
        self.stubborn = if waste.abs_diff(before) < before / 16 { waste } else { 0 };
        self.compacted_in_vain = true;
        if waste > before - before / 16 {
            self.next_round = now + (now - began) * REST_AFTER_FAILURE;
        }
    }

    fn squeeze(&mut self, now: Instant, resident: usize, ceiling: usize) {
        self.compacted_in_vain &= resident > ceiling;
        if now < self.squeezed + SQUEEZE_PAUSE {
            return;
        }
        self.squeezed = now;
        let is_stuck = self.compacted_in_vain && self.stubborn > 0;
        self.node.with_ledger(None, |ledger| match resident.checked_sub(ceiling) {
            Some(over) if is_stuck && ledger.owed() <= ledger.rules().slack() => {
                ledger.squeeze_by((over / 2 + MB) as isize);
            }
            Some(_) => {}
            None => ledger.squeeze_by(-(((ceiling - resident) / 8) as isize)),
        });
    }
}
