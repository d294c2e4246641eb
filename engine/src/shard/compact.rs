//! Moves rows off pages that are mostly empty, so that the allocator can give those back.
//!
//! A page holds blocks of one size. When the sizes of values shift, the few rows that stay would
//! each keep a page of the old size.

use super::Shard;
use crate::table::Slot;

/// Rows looked at in one step, which keeps it to a few hundred microseconds.
const STEP_ROWS: usize = 4096;
/// Copying this many bytes takes about as long as looking at a row.
const BYTES_PER_ROW: usize = 64;

/// How far a round of compaction has come. Rows that move meanwhile may be missed, which is harmless.
#[derive(Clone, Copy, Debug, Default)]
pub struct Compaction {
    db: usize,
    segment: usize,
    index: usize,
}

impl Shard {
    /// Takes a short step, and returns whether the round goes on. `is_sparse` says whether the
    /// allocation that holds an address should move.
    pub fn compact(&mut self, at: &mut Compaction, is_sparse: impl Fn(usize) -> bool) -> bool {
        let mut work = 0;
        while let Some(table) = self.tables.get_mut(at.db).filter(|_| work < STEP_ROWS) {
            let Compaction { db, segment, index } = *at;
            *at = if segment >= table.segments() {
                Compaction { db: db + 1, segment: 0, index: 0 }
            } else if index >= table.slots(segment) {
                work += table.compact_slots(segment, &is_sparse) + 1;
                Compaction { db, segment: segment + 1, index: 0 }
            } else {
                let slot = Slot { segment, index };
                table.occupant(Slot { segment, index: index + 8 }).inspect(|row| row.prefetch());
                if table.occupant(slot).is_some() {
                    work += table.update(slot, |row| row.compact(&is_sparse)).0 / BYTES_PER_ROW + 1;
                }
                Compaction { db, segment, index: index + 1 }
            };
        }
        at.db < self.tables.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collection::hash::Hash;
    use crate::{Expiry, Key, Value};

    #[test]
    fn a_round_moves_every_row_and_changes_none() {
        let mut shard = Shard::in_memory();
        let names: Vec<_> = (0..9_000usize).map(|n| n.to_string().into_bytes()).collect();
        for (n, name) in names.iter().enumerate() {
            let (key, value) = (Key::new(name), name.repeat(if n % 500 == 1 { 9_000 } else { 2 }));
            match n % 3 {
                0 => {
                    _ = shard.edit_or_create(3, key, |it: &mut Hash, changes| {
                        it.set(b"f", &value, Expiry::Never, changes)
                    })
                }
                1 => shard.put(3, key, Value::Plain(&value), Expiry::Never),
                _ => shard.put(3, key, Value::Plain(&value), Expiry::At(7)),
            }
        }
        let describe = |shard: &Shard, name: &Vec<u8>| {
            let row = shard.peek(3, Key::new(name)).unwrap();
            let mut value = row.string().map_or(Vec::new(), |it| it.to_vec());
            row.any_collection().inspect(|it| it.header(&mut value));
            (row.key().as_ptr(), (value, row.deadline(), row.standing()))
        };
        let before: Vec<_> = names.iter().map(|name| describe(&shard, name)).collect();
        let (at, mut steps) = (&mut Compaction::default(), 1);
        while shard.compact(at, |_| true) {
            steps += 1;
        }
        assert!(steps > 2);
        for (name, (address, contents)) in names.iter().zip(before) {
            let after = describe(&shard, name);
            assert!(after.0 != address && after.1 == contents);
        }
    }
}
