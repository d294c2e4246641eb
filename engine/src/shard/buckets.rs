//! Changes and counts a shard's rows a bucket at a time, as a cluster needs.

use super::{Buckets, Expiry, Shard, Use};
use crate::cache::Place;
use crate::collection::Malformed;
use crate::hook::Event;
use crate::key::{DATABASES, Db, Key};
use crate::portable::{Assembly, Head};
use crate::row::{Row, Value};
use crate::table::{self, Position};
use crate::transfer::{self, Change, Contents, Entry, Reader};

/// A random key is drawn from this many neighbours.
const RANDOM_SAMPLE: usize = 16;

impl Shard {
    /// Makes the changes that the leader of `bucket` has shipped or copied, which have passed
    /// [`check_changes`](crate::check_changes). While the copy `is_partial`, they may edit a
    /// collection that has yet to come. After an error the copy is worthless.
    pub fn apply(
        &mut self,
        bucket: u16,
        changes: &[u8],
        is_partial: bool,
    ) -> Result<(), Malformed> {
        // Clients hear of a change from the node that serves the key.
        let reported = std::mem::take(&mut self.hook.feed.wanted);
        let outcome = Reader(changes).try_for_each(|entry| {
            match entry? {
                Entry::Clear(db) => self.clear_bucket(db, bucket),
                Entry::Key(db, key, change) => match (Key::new(key), change) {
                    (key, Change::Delete) => _ = self.delete(db, key),
                    (key, Change::String(deadline, value)) => {
                        self.put(db, key, Value::Plain(value), Expiry::from(deadline));
                    }
                    (key, Change::Whole(contents)) => {
                        self.put_row(db, key, build(db, key, &contents)?.ok_or(Malformed)?)
                    }
                    (key, Change::Patch(contents)) => self.patch(db, key, &contents, is_partial)?,
                },
            }
            Ok(())
        });
        self.hook.feed.wanted = reported;
        outcome
    }

    /// Has the rows that `changes` replace or edit read by the next [`Shard::read_wanted`].
    pub fn want_changed(&mut self, changes: &[u8]) {
        for entry in Reader(changes).flatten() {
            if let Entry::Key(db, key, change) = entry {
                let usage = if let Change::String(..) = change { Use::Replace } else { Use::Look };
                self.want(db, Key::new(key), usage);
            }
        }
    }

    fn patch(
        &mut self,
        db: Db,
        key: Key<'_>,
        contents: &Contents<'_>,
        may_lack: bool,
    ) -> Result<(), Malformed> {
        let Some(slot) = self.find(db, key) else {
            if may_lack && contents.is_divisible() {
                build(db, key, contents)?.into_iter().for_each(|row| self.put_row(db, key, row));
            }
            return may_lack.then_some(()).ok_or(Malformed);
        };
        let row = self.tables[usize::from(db)].row(slot);
        let (held, deadline) = (row.parts().map(|it| &it.collection), row.deadline());
        held.filter(|it| it.kind() as u8 == contents.kind && !it.is_compact()).ok_or(Malformed)?;
        let (outcome, _) = self.edit_at(db, key, slot, Event::Written, |it, changes| {
            changes.header();
            it.set_header(contents.header)?;
            contents.elements().try_for_each(|(name, value)| {
                changes.element(name, |out| it.element(name, out));
                it.set_element(name, value)
            })
        });
        if deadline != contents.deadline {
            self.set_deadline(db, key, contents.deadline);
        }
        outcome
    }

    /// Deletes all keys of a bucket that the shard does not lead, and its progress.
    pub fn drop_bucket(&mut self, bucket: u16) {
        (0..DATABASES).for_each(|db| self.clear_bucket(db, bucket));
        self.set_progress(bucket, [0; 2]);
    }

    /// [`Shard::clear`] in a cluster, where it leaves other nodes' keys alone.
    pub(super) fn clear_led(&mut self, db: Db) {
        self.survey(db);
        for bucket in self.led().iter() {
            if self.may_hold(db, bucket) {
                self.clear_bucket(db, bucket);
                transfer::put_clear(self.ledger().open(bucket), db);
            }
        }
    }

    fn may_hold(&mut self, db: Db, bucket: u16) -> bool {
        (self.is_partial_in(db) && !self.cache().shelf(db).emptied.contains_key(&bucket))
            || self.resident(db)[usize::from(bucket)] > 0
    }

    /// How many rows of each bucket are resident.
    fn resident(&mut self, db: Db) -> &[u32] {
        let bucket_of = self.ledger().bucket_of;
        self.tables[usize::from(db)].by_bucket(bucket_of)
    }

    fn clear_bucket(&mut self, db: Db, bucket: u16) {
        if !self.may_hold(db, bucket) {
            return;
        }
        self.export();
        let bucket_of = self.ledger().bucket_of;
        let journal = self.journal.as_mut().expect("a shard in a cluster has a journal");
        journal.reshape(&mut self.tables, |records| records.clear_bucket(db, bucket));
        let (record, is_partial) = (journal.open(), self.is_partial_in(db));
        let mut gone = Vec::new();
        self.tables[usize::from(db)].remove_bucket(bucket, bucket_of, |row| gone.push(row));
        for row in gone {
            self.capture.iter_mut().for_each(|capture| capture.removed(db, &row));
            self.free(row);
        }
        self.bound_capture();
        if let Some(shelf) = self.cache.as_mut().map(|cache| cache.shelf(db)) {
            shelf.emptied.insert(bucket, record);
            shelf.logged = None;
            if is_partial {
                shelf.lose_count();
            }
        }
    }

    /// [`Shard::count`] in a cluster. It has to walk the keys that are on disk only.
    pub(super) fn count_led(&mut self, db: Db, idle: &mut dyn FnMut()) -> u64 {
        let led = self.led();
        self.survey(db);
        let resident = self.resident(db);
        let mut count = led.iter().map(|bucket| u64::from(resident[usize::from(bucket)])).sum();
        self.each_hidden(db, Place::default(), idle, |listed| {
            count += u64::from(led.has(&listed.key));
            true
        });
        count
    }

    /// [`Shard::random_key`] in a cluster. It prefers resident keys.
    pub(super) fn random_led(&mut self, db: Db, idle: &mut dyn FnMut()) -> Option<Vec<u8>> {
        let (led, bucket_of) = (self.led(), self.ledger().bucket_of);
        let resident = self.resident(db);
        let weights = led.iter().map(|bucket| (bucket, u64::from(resident[usize::from(bucket)])));
        let weights: Vec<_> = weights.collect();
        let (pick, mut passed) =
            (fastrand::u64(..weights.iter().map(|it| it.1).sum::<u64>().max(1)), 0);
        let chosen = weights.into_iter().find(|(_, weight)| {
            passed += weight;
            pick < passed
        });
        let mut found = None;
        if let Some((bucket, _)) = chosen {
            let mut only = Buckets::none(bucket_of);
            only.set(bucket, true);
            let range = table::positions_of(bucket);
            let starts: [Position; 2] = [fastrand::u32(range.clone()), *range.start()];
            for from in starts {
                let mut near = Vec::new();
                self.scan(db, from, RANDOM_SAMPLE, |row| near.push(row));
                near.retain(|row| only.has(row.key()));
                found = found.or_else(|| fastrand::choice(near).map(|row| row.key().to_vec()));
            }
        }
        if found.is_none() {
            self.each_key(db, idle, |key| {
                found = Some(key.to_vec());
                false
            });
        }
        found
    }
}

/// A collection of the elements that `contents` sets, unless that is void.
fn build(db: Db, key: Key<'_>, contents: &Contents<'_>) -> Result<Option<Row>, Malformed> {
    let Contents { kind, deadline, header: value, .. } = *contents;
    let mut row =
        Assembly::new(Head { db, key: key.bytes, kind, has_elements: true, deadline, value })?;
    let mut set = contents.elements().filter_map(|(name, value)| Some((name, value?)));
    set.try_for_each(|(name, value)| row.add(name, value))?;
    Ok(Some(row.finish()).filter(|row| row.parts().is_some_and(|it| !it.collection.is_void())))
}
