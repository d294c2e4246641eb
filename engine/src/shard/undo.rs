//! Takes back writes, for work that finds out halfway that it has to start again.

use super::Shard;
use crate::collection;
use crate::journal::Journal;
use crate::key::{Db, Key};
use crate::row::{Row, Value};
use crate::table::Slot;
use crate::undo::{Step, UndoLog};

impl Shard {
    /// Starts noting how to take back each change of a key. Until [`Shard::undo`] or
    /// [`Shard::keep_changes`], no tripwire trips and no claim breaks, and the shard may not be
    /// flushed, sealed, cleared or swapped.
    pub fn begin_undo(&mut self) {
        self.undo.is_on = true;
        self.undo.counts = (self.expired, self.merge_stats().writes_in, self.evicted());
        self.hook.hold();
    }

    /// The memory that it takes to be able to undo.
    pub fn undo_bytes(&self) -> usize {
        self.undo.size()
    }

    /// Lets the changes since [`Shard::begin_undo`] stand.
    pub fn keep_changes(&mut self) {
        self.undo.is_on = false;
        while let Some((db, _, step)) = self.undo.steps.pop() {
            if let Step::Row(row) = step {
                self.discard(db, row);
            }
        }
        self.undo.reset();
        self.hook.release(true);
    }

    /// Takes back the changes since [`Shard::begin_undo`], if that was called. The keys and
    /// elements stay dirty, so the next flush logs them as they were.
    pub fn undo(&mut self) {
        if !self.undo.is_on {
            return;
        }
        let mut log = std::mem::take(&mut self.undo);
        while let Some((db, key, step)) = log.steps.pop() {
            self.take_back(&log, db, Key::new(&log.bytes[key]), step);
        }
        (self.expired, self.evictor.evicted) = (log.counts.0, log.counts.2);
        if let Some(journal) = &mut self.journal {
            journal.queue.stats.writes_in = log.counts.1;
        }
        self.hook.release(false);
    }

    fn take_back(&mut self, log: &UndoLog, db: Db, key: Key<'_>, step: Step) {
        let table = &mut self.tables[usize::from(db)];
        let present = table.find(key).map(|(slot, _)| slot).map(|slot| table.remove(slot));
        let (mut row, displaced) = match (step, present) {
            (Step::Remove, present) => {
                if let Some(journal) = &self.journal {
                    crate::cache::note_removal(&mut self.cache, db, key, journal.open());
                }
                return present.into_iter().for_each(|it| self.discard(db, it));
            }
            (Step::Value(value, deadline), present) => {
                (Row::new(key.bytes, Value::Plain(&log.bytes[value]), deadline), present)
            }
            (Step::Row(mut row), present) => {
                // Its stored elements were dropped when it left.
                row.parts_mut().into_iter().for_each(|parts| parts.id = 0);
                (row, present)
            }
            (step, present) => (revert(log, present.expect("later steps are undone"), step), None),
        };
        row.set_stamp(self.journal.as_ref().map_or(0, Journal::stamp));
        self.enter(db, key, row);
        displaced.into_iter().for_each(|row| self.discard(db, row));
    }

    /// Comes before a key is given a whole new value. A collection is kept when it is discarded.
    #[inline(never)]
    pub(super) fn note_replacement(&mut self, db: Db, key: Key<'_>) {
        let slot = self.find(db, key);
        let row = slot.map(|slot| self.tables[usize::from(db)].row(slot));
        let step = match row.map(|row| (row, row.string())) {
            None => Step::Remove,
            Some((row, Ok(Value::Plain(value)))) => {
                Step::Value(self.undo.keep(value), row.deadline())
            }
            Some((row, Ok(Value::Shared(_)))) => return self.undo.push_row(db, row.clone()),
            Some((_, Err(_))) => return,
        };
        self.undo.push(db, key.bytes, step);
    }

    #[inline(never)]
    pub(super) fn note_splice(&mut self, db: Db, key: Key<'_>, offset: usize, count: usize) {
        let step = self.find(db, key).map_or(Step::Remove, |slot| {
            let value = self.tables[usize::from(db)].row(slot).value();
            let (len, offset) = (value.len(), offset.min(value.len()));
            Step::Splice {
                len,
                offset,
                bytes: self.undo.keep(&value[offset..len.min(offset + count)]),
            }
        });
        self.undo.push(db, key.bytes, step);
    }

    pub(super) fn note_deadline(&mut self, db: Db, key: Key<'_>, slot: Slot) {
        let deadline = self.tables[usize::from(db)].row(slot).deadline();
        self.undo.push(db, key.bytes, Step::Deadline(deadline));
    }
}

/// Takes back a change within a row.
fn revert(log: &UndoLog, mut row: Row, step: Step) -> Row {
    const OWN: &str = "a collection takes what it has written";
    match step {
        Step::Deadline(deadline) => row.set_deadline(deadline),
        Step::Splice { len, offset, bytes } => {
            row.splice(offset, &log.bytes[bytes]);
            let (key, deadline) = (row.key(), row.deadline());
            row = match row.value() {
                Value::Plain(value) => Row::new(key, Value::Plain(&value[..len]), deadline),
                Value::Shared(value) => Row::new(key, Value::Shared(&value.slice(..len)), deadline),
            };
        }
        Step::Edit { was_compact, header, elements } => {
            let edited = &mut row.parts_mut().expect("it was edited").collection;
            if was_compact {
                *edited = collection::empty(edited.kind() as u8).expect("it has a kind");
            }
            edited.set_header(&log.bytes[header]).expect(OWN);
            for (name, value) in log.elements[elements].iter().rev().cloned() {
                edited.set_element(&log.bytes[name], value.map(|it| &log.bytes[it])).expect(OWN);
            }
        }
        Step::Remove | Step::Value(..) | Step::Row(_) => unreachable!("these replace the row"),
    }
    row
}

#[cfg(test)]
mod tests {
    use crate::{Expiry, Key, Shard, Value};

    #[test]
    fn a_tripwire_trips_only_for_changes_that_stand() {
        let (mut shard, key) = (Shard::in_memory(), Key::new(b"watched"));
        let wire = shard.tripwire(0, key);
        for stands in [false, true] {
            shard.begin_undo();
            shard.put(0, key, Value::Plain(b"new"), Expiry::Never);
            assert!(!wire.is_tripped());
            if stands {
                shard.keep_changes()
            } else {
                shard.undo()
            }
            assert_eq!((wire.is_tripped(), shard.get(0, key).is_some()), (stands, stands));
        }
    }

    #[test]
    fn a_small_edit_of_a_large_value_takes_a_small_log() {
        use crate::collection::list::{End, List};
        let (mut shard, string, list) = (Shard::in_memory(), Key::new(b"s"), Key::new(b"l"));
        let grow = |shard: &mut Shard, count: usize| {
            let len = shard.get(0, string).map_or(0, |row| row.value().len());
            shard.splice(0, string, len, &vec![1; count]);
            let pushed = shard.edit_or_create(0, list, |list: &mut List, changes| {
                (0..count).for_each(|_| list.push(End::Left, Value::Plain(b"item"), changes));
                list.len()
            });
            (len, pushed.expect("it is a list"))
        };
        grow(&mut shard, 20_000);
        shard.begin_undo();
        grow(&mut shard, 1);
        assert!(shard.undo_bytes() < 1024, "{} bytes", shard.undo_bytes());
        shard.undo();
        assert_eq!(grow(&mut shard, 0), (20_000, 20_000));
    }
}
