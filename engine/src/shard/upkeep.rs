//! Work that no request asks for: active expiry, and freeing cleared databases.

use super::Shard;
use crate::hook::Event;
use crate::key::Key;

/// Rows looked at in one step, which keeps it to a few hundred microseconds.
const STEP_ROWS: usize = 4096;
/// A step that finds fewer than one expired row in this many is not worth repeating at once.
const WORTHWHILE: usize = 20;

impl Shard {
    /// Does one short step of upkeep, and returns whether another should follow soon.
    pub fn upkeep(&mut self) -> bool {
        self.hook.tidy(STEP_ROWS);
        let mut freed = 0;
        while freed < STEP_ROWS
            && let Some(rows) = self.garbage.pop()
        {
            freed += rows.len() + 1;
        }
        let (looked_at, expired) = self.expire_some();
        !self.garbage.is_empty() || (looked_at >= STEP_ROWS && expired * WORTHWHILE >= looked_at)
    }

    fn expire_some(&mut self) -> (usize, usize) {
        let (mut looked_at, mut expired) = (0, 0);
        for _ in 0..self.tables.len() {
            let db = self.sweep;
            self.sweep = (db + 1) % self.tables.len() as u16;
            let table = &mut self.tables[usize::from(db)];
            while looked_at < STEP_ROWS
                && let Some(segment) = table.next_due(self.now)
            {
                looked_at += table.expire(segment, self.now, |row| {
                    let key = Key::new(row.key());
                    self.hook.fire(db, key, Event::Expired);
                    if let Some(journal) = &mut self.journal {
                        journal.removed(db, key);
                    }
                    expired += 1;
                });
            }
            if looked_at >= STEP_ROWS {
                break;
            }
        }
        self.expired += expired as u64;
        // No reply depends on these removals until a request meets one of the keys.
        self.take_gate();
        (looked_at, expired)
    }
}
