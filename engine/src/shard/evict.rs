//! Makes room. A shard's databases are evicted from as if they shared one pair of queues.

use super::Shard;
use crate::eviction::{SMALL_SHARE, Scope};
use crate::feed::Change;
use crate::hook::Event;
use crate::key::{Db, Key};
use crate::row::Row;
use crate::table::{Table, Totals};

/// The work of one call, in rows passed over, which keeps it to a few hundred microseconds.
const CALL_WORK: usize = 16 << 10;
/// Steps in one queue before the next is chosen.
const STREAK: usize = 8;

/// The rows of a table that are in `scope`.
fn candidates(table: &Table, scope: Scope) -> usize {
    if scope.expiring_only { table.totals().expiring } else { table.totals().keys }
}

impl Shard {
    /// Whether any key is in `scope`.
    pub fn has_any(&self, scope: Scope) -> bool {
        scope.each().any(|db| candidates(&self.tables[usize::from(db)], scope) > 0)
    }

    /// Counts a database, for statistics: no reply waits for it.
    #[inline]
    pub fn usage_of(&self, db: Db) -> Totals {
        self.tables[usize::from(db)].totals()
    }

    /// Whether, in a cluster of the memory engine, the buckets that the shard leads have clearly
    /// fewer of a database's keys than those that it follows. It can evict only from the former.
    pub fn leads_few_keys(&mut self, db: Db) -> bool {
        let table = &mut self.tables[usize::from(db)];
        let keys = table.totals().keys;
        let Some(ledger) = self.ledger.as_ref().filter(|it| it.is_volatile && keys > 0) else {
            return false;
        };
        let rows = table.by_bucket(ledger.bucket_of);
        let (led, led_keys) = ledger.led.iter().fold((0, 0), |(led, keys), bucket| {
            (led + 1, keys + rows[usize::from(bucket)] as usize)
        });
        4 * led_keys * ledger.held() < 3 * keys * led
    }

    /// How many keys have been evicted since the start.
    pub fn evicted(&self) -> u64 {
        self.evictor.evicted
    }

    /// Starts the queues ahead of the first eviction. New keys are on probation by then, and the
    /// queues need not push out rows, whose memory would then lie unused.
    pub fn expect_eviction(&mut self) {
        self.evictor.prepare(self.usage().keys);
        for table in Scope::ALL.each().map(usize::from) {
            let table = &mut self.tables[table];
            if table.totals().keys > 0 {
                table.queues.get_or_insert_default();
            }
        }
    }

    /// Deletes about `bytes` of the keys that are least likely to be used, and returns how much that
    /// was. One call is short, so it may free less, or nothing, although [`Shard::has_any`].
    /// A durable shard only drops rows that its tree has, and loses no key.
    pub fn evict(&mut self, scope: Scope, bytes: usize) -> usize {
        if self.journal.is_some() && !self.ledger.as_ref().is_some_and(|it| it.is_volatile) {
            return self.drop_for_quota(scope, bytes);
        }
        let gone = |shard: &mut Self, db, row: Row| {
            let key = Key::new(row.key());
            // Like expiry, it does not say that what a lease holder has loaded is out of date.
            shard.hook.fire(db, key, Event::Expired);
            shard.hook.feed.note(db, key, Change::Evicted);
            shard.evictor.evicted += 1;
            shard.journal.iter_mut().for_each(|journal| journal.removed(db, key, &row));
            shard.capture.iter_mut().for_each(|capture| capture.removed(db, &row));
            shard.discard(db, row);
        };
        // In a cluster, a key's primary evicts it for all.
        let active = self.active();
        let freed = self.evict_rows(scope, bytes, |_, row| active.has(row.key()), gone);
        self.bound_capture();
        self.garbage.free_some();
        freed
    }

    /// Takes about `bytes` of rows that `may_go` out of the tables, with no hook and no log, hands
    /// each to `gone`, and returns their bytes. The work is bounded, so that may be less.
    pub(crate) fn evict_rows(
        &mut self,
        scope: Scope,
        bytes: usize,
        mut may_go: impl FnMut(Db, &Row) -> bool,
        mut gone: impl FnMut(&mut Self, Db, Row),
    ) -> usize {
        let (mut freed, mut work) = (0, 0);
        self.evictor.prepare(self.usage().keys);
        while freed < bytes
            && work < CALL_WORK
            && let Some((db, small)) = self.next_queue(scope)
        {
            for nth in 0.. {
                let table = &mut self.tables[usize::from(db)];
                let goes_on = match small {
                    true => nth < STREAK && table.probation_bytes() > 0,
                    false => nth == 0 || table.has_doomed(),
                };
                if !goes_on || freed >= bytes {
                    break;
                }
                // A key that is read through its copies looks unused here.
                let spares_copied = self.hook.has_copies() && work < CALL_WORK / 2;
                let step = table.evict(&mut self.evictor, small, scope.expiring_only, |row| {
                    !(spares_copied && self.hook.is_copied(Key::new(row.key()))) && may_go(db, row)
                });
                work += step.work;
                if let Some(row) = step.victim {
                    freed += row.footprint();
                    gone(self, db, row);
                }
            }
        }
        freed
    }

    /// A database, and whether its small queue is next rather than its hand. Each is chosen by its
    /// size, so that all small queues take equally long to pass, and all hands to go round.
    fn next_queue(&mut self, scope: Scope) -> Option<(Db, bool)> {
        let tables = scope.each().map(|db| (db, &self.tables[usize::from(db)]));
        let tables = tables.filter(|(_, table)| candidates(table, scope) > 0);
        let (mut bytes, mut probation, mut segments) = (0, 0, 0);
        for (_, table) in tables.clone() {
            bytes += table.totals().bytes;
            probation += table.probation_bytes();
            segments += table.segments();
        }
        let small = probation > bytes / SMALL_SHARE;
        let total = Some(if small { probation } else { segments }).filter(|&total| total > 0)?;
        let mut left = self.evictor.rng.usize(..total);
        for (db, table) in tables {
            let weight = if small { table.probation_bytes() } else { table.segments() };
            match left.checked_sub(weight) {
                Some(rest) => left = rest,
                None => return Some((db, small)),
            }
        }
        unreachable!("the weights add up to the total")
    }
}
