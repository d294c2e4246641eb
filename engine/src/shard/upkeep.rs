//! Work that no request asks for: active expiry, and freeing what was too large to free at once.

use super::Shard;
use crate::cache;
use crate::feed::Change;
use crate::hook::Event;
use crate::key::{Db, Key};
use crate::row::Row;
use crate::table::Table;

/// Rows looked at in one step, which keeps it to a few hundred microseconds.
const STEP_ROWS: usize = 4096;
/// Fields of hashes that one step expires, which takes as long.
const STEP_PARTS: usize = 1024;
/// A step that finds fewer than one expired row in this many is not worth repeating at once.
const WORTHWHILE: usize = 20;

/// A collection of up to this many bytes is freed at once.
const QUICKLY_FREED_BYTES: usize = 64 << 10;
/// How much more may wait to be freed than the shard held when the first of it was thrown away.
const SPARE_GARBAGE_BYTES: usize = 16 << 20;

enum Piece {
    Table(Table),
    Collection(Row),
}

/// Cleared databases and deleted large collections, which are freed a little at a time.
#[derive(Default)]
pub(super) struct Garbage {
    pieces: Vec<Piece>,
    /// The bytes that may still be added before all of it has been freed. Deleting all that a
    /// shard holds fits, so only whoever makes garbage faster than upkeep frees it has to wait.
    room: usize,
}

fn is_slow_to_free(row: &Row) -> bool {
    row.any_collection().is_some_and(|it| it.footprint() > QUICKLY_FREED_BYTES)
}

impl Garbage {
    /// Makes room for a shard of `bytes`, unless earlier garbage is left.
    fn open(&mut self, bytes: usize) {
        if self.pieces.is_empty() {
            self.room = bytes + SPARE_GARBAGE_BYTES;
        }
    }

    /// Keeps `piece` if there is room, and otherwise frees it now.
    fn add(&mut self, piece: Piece, bytes: usize) {
        if let Some(room) = self.room.checked_sub(bytes) {
            self.room = room;
            self.pieces.push(piece);
        }
    }

    fn add_row(&mut self, row: Row) {
        if is_slow_to_free(&row) {
            let bytes = row.footprint();
            self.add(Piece::Collection(row), bytes);
        }
    }

    pub(super) fn free_some(&mut self) {
        let mut freed = 0;
        while freed < STEP_ROWS
            && let Some(last) = self.pieces.last_mut()
        {
            let shed = match last {
                Piece::Collection(row) => row.parts_mut().map_or(0, |it| it.collection.shed()),
                Piece::Table(table) => table.shed().map_or(0, |rows| {
                    let count = rows.len() + 1;
                    self.pieces.extend(rows.filter(is_slow_to_free).map(Piece::Collection));
                    count
                }),
            };
            if shed == 0 {
                self.pieces.pop();
            }
            freed += shed + 1;
        }
    }
}

impl Shard {
    /// Frees a row that has left the shard, now or later, unless the undo log needs it.
    #[inline]
    pub(super) fn discard(&mut self, db: Db, row: Row) {
        if self.undo.is_on {
            return self.undo.push_row(db, row);
        }
        self.free(row);
    }

    /// Frees a row, now or later.
    #[inline]
    pub(super) fn free(&mut self, row: Row) {
        if is_slow_to_free(&row) {
            self.garbage.open(self.usage().bytes + row.footprint());
            self.garbage.add_row(row);
        }
    }

    /// Empties a database's table, and frees its rows now or later.
    pub(super) fn discard_table(&mut self, db: Db) {
        let table = std::mem::take(&mut self.tables[usize::from(db)]);
        self.discard_whole(table);
    }

    pub(super) fn discard_whole(&mut self, table: Table) {
        let bytes = table.totals().bytes;
        self.garbage.open(self.usage().bytes + bytes);
        if bytes > QUICKLY_FREED_BYTES {
            self.garbage.add(Piece::Table(table), bytes);
        }
    }

    /// How many collections and flushed tables still wait to be freed.
    pub fn unfreed(&self) -> usize {
        self.garbage.pieces.len()
    }

    /// Does one short step of upkeep, and returns whether another should follow soon.
    pub fn upkeep(&mut self) -> bool {
        self.hook.tidy(STEP_ROWS);
        self.tend_cache();
        self.evictor.tidy(self.usage().keys);
        self.garbage.free_some();
        self.garbage.open(self.usage().bytes);
        let (looked_at, expired) = self.unasked(Self::expire_some);
        self.bound_capture();
        let worthwhile = expired * WORTHWHILE >= looked_at || self.reports_expiry();
        !self.garbage.pieces.is_empty() || (looked_at >= STEP_ROWS && worthwhile)
    }

    fn expire_some(&mut self) -> (usize, usize) {
        let (mut looked_at, mut expired, mut parts, mut overdue) = (0, 0, 0, Vec::new());
        let is_spared = self.spared();
        for _ in 0..self.tables.len() {
            let db = self.sweep;
            self.sweep = (db + 1) % self.tables.len() as u16;
            let table = &mut self.tables[usize::from(db)];
            while looked_at < STEP_ROWS
                && let Some(segment) = table.next_due(self.now)
            {
                looked_at += table.expire(segment, self.now, &is_spared, &mut overdue, |row| {
                    let key = Key::new(row.key());
                    self.hook.fire(db, key, Event::Expired);
                    self.hook.feed.note(db, key, Change::Expired);
                    if let Some(journal) = &mut self.journal {
                        journal.removed(db, key, &row);
                        cache::note_removal(&mut self.cache, db, key, journal.open());
                    }
                    self.capture.iter_mut().for_each(|capture| capture.removed(db, &row));
                    self.garbage.add_row(row);
                    expired += 1;
                });
            }
            for key in overdue.drain(..) {
                let (key, limit) = (Key::new(&key), STEP_PARTS.saturating_sub(parts));
                let (slot, _) = self.tables[usize::from(db)].find(key).expect("it was just seen");
                let count = self.expire_row(db, key, slot, limit).1;
                (parts, looked_at) = (parts + count, looked_at + count * STEP_ROWS / STEP_PARTS);
            }
            if looked_at >= STEP_ROWS {
                break;
            }
        }
        self.expired += expired as u64;
        // No reply depends on these removals until a request meets one of the keys.
        self.take_gate();
        (looked_at, expired + parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Expiry;
    use crate::collection::hash::Hash;

    const MB: usize = 1 << 20;

    fn add_megabyte(shard: &mut Shard, db: Db, name: &str) {
        let made =
            shard.edit_or_create(db, Key::new(name.as_bytes()), |hash: &mut Hash, changes| {
                hash.set(b"field", &vec![0; MB], Expiry::Never, changes)
            });
        assert_eq!(made, Ok(true));
    }

    #[test]
    fn garbage_is_bounded_when_it_is_made_faster_than_upkeep_frees_it() {
        let removals: [fn(&mut Shard); 2] =
            [|shard| assert!(shard.delete(0, Key::new(b"key"))), |shard| shard.clear(0)];
        for remove in removals {
            let mut shard = Shard::in_memory();
            for _ in 0..60 {
                add_megabyte(&mut shard, 0, "key");
                remove(&mut shard);
            }
            assert!((1..=1 + SPARE_GARBAGE_BYTES / MB).contains(&shard.garbage.pieces.len()));
        }
    }

    #[test]
    fn fields_with_one_deadline_expire_in_steps_or_with_their_key() {
        let mut shard = Shard::in_memory();
        for (key, lasting) in [(b"mixed", 1), (b"whole", 0)] {
            let made = shard.edit_or_create(0, Key::new(key), |hash: &mut Hash, changes| {
                for n in 0..5_000u32 {
                    let expiry = if n < lasting { Expiry::Never } else { Expiry::At(5) };
                    hash.set(&n.to_be_bytes(), b"", expiry, changes);
                }
            });
            assert_eq!(made, Ok(()));
        }
        shard.advance(6);
        let fields = |shard: &Shard, key| {
            shard
                .peek(0, Key::new(key))
                .map(|row| row.collection::<Hash>().unwrap().entries().len())
        };
        assert!(shard.upkeep());
        assert_eq!(
            (fields(&shard, b"mixed"), fields(&shard, b"whole")),
            (Some(5_000 - STEP_PARTS), None)
        );
        while shard.upkeep() {}
        assert_eq!(fields(&shard, b"mixed"), Some(1));
    }

    #[test]
    fn deleting_all_that_a_shard_holds_leaves_the_freeing_to_upkeep() {
        let mut shard = Shard::in_memory();
        let names = || (0..30).map(|nth| nth.to_string());
        (0..2).for_each(|db| names().for_each(|name| add_megabyte(&mut shard, db, &name)));
        names().for_each(|name| assert!(shard.delete(0, Key::new(name.as_bytes()))));
        shard.clear(1);
        assert_eq!(shard.garbage.pieces.len(), 31);
        while shard.upkeep() {}
        assert!(shard.garbage.pieces.is_empty());
    }
}
