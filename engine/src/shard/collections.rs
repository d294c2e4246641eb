//! A shard's operations on collections.

use std::any::Any;

use super::Shard;
use crate::collection::{Changes, Collection, Prefetch, WrongType};
use crate::hook::Event;
use crate::key::{Db, Key};
use crate::row::{self, Row};
use crate::table::Slot;
use crate::undo::Step;

impl Shard {
    /// The collection at `key`, if the key exists.
    #[inline]
    pub fn collection<C: Collection>(
        &mut self,
        db: Db,
        key: Key<'_>,
    ) -> Result<Option<&C>, WrongType> {
        self.get(db, key).map(Row::collection).transpose()
    }

    /// The row that [`Shard::get`] has just given for `key`, for a caller that needs several at
    /// once. Alone it would miss that the key has expired, and what a reply has to wait for.
    pub fn peek(&self, db: Db, key: Key<'_>) -> Option<&Row> {
        self.tables[usize::from(db)].find(key).map(|(_, row)| row)
    }

    /// Starts loading the collections of up to 64 keys whose rows have been prefetched, and in
    /// each the element of the given name.
    pub fn prefetch_elements<'a>(&self, wanted: impl Iterator<Item = (Db, u64, &'a [u8])>) {
        let mut found = [None; 64];
        for (found, (db, hash, element)) in found.iter_mut().zip(wanted) {
            let row = self.tables[usize::from(db)].likely_row(hash);
            *found = row.and_then(Row::any_collection).map(|collection| {
                row::prefetch(std::ptr::from_ref(collection).addr());
                (collection, Key::of_name(element).hash)
            });
        }
        for first in [true, false] {
            for &(collection, hash) in found.iter().flatten() {
                collection.prefetch(Prefetch { hash, first });
            }
        }
    }

    /// Edits the collection at `key`, if the key exists. One that is left void is deleted.
    #[inline]
    pub fn edit<C: Collection, T>(
        &mut self,
        db: Db,
        key: Key<'_>,
        edit: impl FnOnce(&mut C, &mut Changes<'_>) -> T,
    ) -> Result<Option<T>, WrongType> {
        self.find(db, key).map(|slot| self.edit_as(db, key, slot, edit)).transpose()
    }

    /// Like [`Shard::edit`], but an absent key counts as an empty collection.
    #[inline]
    pub fn edit_or_create<C: Collection + Default, T>(
        &mut self,
        db: Db,
        key: Key<'_>,
        edit: impl FnOnce(&mut C, &mut Changes<'_>) -> T,
    ) -> Result<T, WrongType> {
        if let Some(slot) = self.find(db, key) {
            return self.edit_as(db, key, slot, edit);
        }
        let (mut collection, mut changes) = (C::default(), Changes::default());
        let result = edit(&mut collection, &mut changes);
        if changes.any && !collection.is_void() {
            self.put_row(db, key, Row::of_collection(key.bytes, Box::new(collection), None));
        }
        Ok(result)
    }

    /// Replaces whatever `key` holds, and its deadline. A void collection deletes the key.
    pub fn put_collection(&mut self, db: Db, key: Key<'_>, collection: impl Collection) {
        if collection.is_void() {
            self.delete(db, key);
        } else {
            self.put_row(db, key, Row::of_collection(key.bytes, Box::new(collection), None));
        }
    }

    #[inline]
    fn edit_as<C: Collection, T>(
        &mut self,
        db: Db,
        key: Key<'_>,
        slot: Slot,
        edit: impl FnOnce(&mut C, &mut Changes<'_>) -> T,
    ) -> Result<T, WrongType> {
        self.tables[usize::from(db)].row(slot).collection::<C>()?;
        let typed = |collection: &mut dyn Collection, changes: &mut Changes<'_>| {
            let collection: &mut dyn Any = collection;
            edit(collection.downcast_mut().expect("its type was just checked"), changes)
        };
        Ok(self.edit_at(db, key, slot, Event::Written, typed).0)
    }

    /// Also returns whether the row is still there.
    #[inline]
    pub(super) fn edit_at<T>(
        &mut self,
        db: Db,
        key: Key<'_>,
        slot: Slot,
        event: Event,
        edit: impl FnOnce(&mut dyn Collection, &mut Changes<'_>) -> T,
    ) -> (T, bool) {
        self.preserve(db, key);
        let Self { tables, journal, undo, .. } = self;
        let ((result, changed, void), bytes) = tables[usize::from(db)].update(slot, |row| {
            let stamp = journal.as_ref().map_or(0, |journal| journal.stamp());
            let parts = row.parts_mut().expect("the row holds a collection");
            // Until its elements have an id, the next flush writes all of them anyway.
            let journal = journal.as_mut().filter(|_| parts.id != 0);
            let before = undo.is_on.then(|| {
                let (header, ()) = undo.keep_with(|out| parts.collection.header(out));
                (parts.collection.is_compact(), header, undo.elements.len())
            });
            let mut changes = Changes {
                names: journal.map(|it| &mut it.queue.touched),
                undo: matches!(before, Some((false, ..))).then_some(&mut *undo),
                ..Changes::default()
            };
            let result = edit(&mut *parts.collection, &mut changes);
            let (changed, void) = (changes.any, parts.collection.is_void());
            if changed {
                row.set_stamp(stamp);
                if let Some((was_compact, header, first)) = before {
                    let elements = first..undo.elements.len();
                    undo.push(db, key.bytes, Step::Edit { was_compact, header, elements });
                }
            }
            (result, changed, void)
        });
        if changed {
            self.wrote(db, key, bytes, event);
        }
        if void {
            let row = self.take(db, key, slot, event);
            self.discard(db, row);
        }
        (result, !void)
    }
}
