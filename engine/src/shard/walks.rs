//! Walks through the tree that no request asks for: the warm-up, and the search for expired rows.

use std::time::Instant;

use super::Shard;
use crate::cache::{Outcome, Parcel, Place, Sweep};
use crate::key::{DATABASES, Db, Key};
use crate::row::Millis;

/// The most rows that one step hands to the shard, which takes them in well under a millisecond.
const STEP_ROWS: usize = 1024;
/// The most rows that one step of a sweep looks at.
const SWEPT_ROWS: usize = 32 << 10;
/// A step that finds fewer than one expired row in this many is followed by a pause of so many
/// times its length.
const WORTHWHILE: usize = 20;

impl Shard {
    /// Starts the next step of a walk, if one is due.
    pub(super) fn walk_on(&mut self) {
        if self.is_partial() && self.cache().walking.is_none() {
            self.cache().walking = self.warm_some().or_else(|| self.sweep_some());
        }
    }

    fn warm_some(&mut self) -> Option<u64> {
        let used = self.cached_bytes();
        let cache = self.cache();
        if used > cache.budget / 8 * 7 {
            cache.shelves.iter_mut().for_each(|shelf| shelf.warmed = None);
        }
        let (db, from) =
            (0..DATABASES).find_map(|db| Some((db, cache.shelf(db).warmed.clone()?)))?;
        Some(cache.start_job(db, move |disk| {
            let mut parcel = Parcel::default();
            let next = disk.walk(db, disk.buckets(), &from, |_, stored| {
                parcel.add(disk, db, stored)?;
                Ok(parcel.len() < STEP_ROWS && !parcel.is_full())
            })?;
            Ok(Outcome::Warmed { from, parcel, next })
        }))
    }

    pub(super) fn warmed(&mut self, db: Db, from: Place, parcel: Parcel, next: Option<Place>) {
        if self.cache().shelf(db).warmed != Some(from) {
            return;
        }
        self.admit_unknown(db, parcel, |_, _| {});
        let shelf = self.cache().shelf(db);
        shelf.warmed = next;
        if shelf.warmed.is_none() {
            shelf.become_whole();
            self.partial &= !(1 << db);
            self.recount_if_due();
        }
    }

    pub(super) fn admit_unknown(
        &mut self,
        db: Db,
        parcel: Parcel,
        then: impl Fn(&mut Self, Key<'_>),
    ) {
        let mut name = Vec::new();
        let mut rows = parcel.into_rows().flatten().map(|row| (Key::new(row.key()).hash, row));
        let mut window = Vec::with_capacity(32);
        loop {
            window.extend(rows.by_ref().take(32));
            if window.is_empty() {
                return;
            }
            self.prefetch(window.iter().map(|&(hash, _)| (db, hash)));
            for (hash, row) in window.drain(..) {
                row.key().clone_into(&mut name);
                let key = Key { bytes: &name, hash };
                if !self.knows(db, key) {
                    self.admit(db, hash, Ok(row));
                    then(self, key);
                }
            }
        }
    }

    fn sweep_some(&mut self) -> Option<u64> {
        let (now, partial) = (self.now, self.partial);
        let is_crowded = self.lacks_memory();
        let cache = self.cache();
        if now < cache.next_sweep || is_crowded {
            return None;
        }
        let last = cache.sweep.take();
        let first = last.as_ref().map_or_else(|| fastrand::u16(..DATABASES), |sweep| sweep.db);
        let is_current = |it: &Sweep| {
            it.era == cache.shelves[usize::from(it.db)].era && partial & 1 << it.db != 0
        };
        let sweep = last.filter(is_current).or_else(|| {
            (first..DATABASES).chain(0..first).find_map(|db| {
                let shelf = cache.shelf(db);
                let (buckets, earliest) = shelf.take_due(now);
                let (era, next) = (shelf.era, Place::default());
                (!buckets.is_empty()).then(|| Sweep {
                    db,
                    era,
                    buckets: buckets.into(),
                    next,
                    earliest,
                })
            })
        })?;
        let (db, buckets, from) = (sweep.db, sweep.buckets.clone(), sweep.next.clone());
        cache.sweep = Some(sweep);
        Some(cache.start_job(db, move |disk| {
            let (started, mut looked_at) = (Instant::now(), 0);
            let (mut expired, mut deadlines) = (Parcel::default(), Vec::<(u16, Millis)>::new());
            let next = disk.walk(db, &buckets, &from, |bucket, stored| {
                match (disk.end_of(stored)?, deadlines.last_mut()) {
                    (None, _) => {}
                    _ if stored.deadline().is_some_and(|deadline| deadline < now) => {
                        expired.add_string(stored, &[]);
                    }
                    (Some(end), _) if end < now => expired.add(disk, db, stored)?,
                    (Some(deadline), Some(last)) if last.0 == bucket => {
                        last.1 = deadline.min(last.1)
                    }
                    (Some(deadline), _) => deadlines.push((bucket, deadline)),
                }
                looked_at += 1;
                Ok(looked_at < SWEPT_ROWS && expired.len() < STEP_ROWS && !expired.is_full())
            })?;
            let pauses = if expired.len() * WORTHWHILE > looked_at { 0 } else { WORTHWHILE as u32 };
            let rest = (started.elapsed() * pauses).as_millis() as Millis;
            Ok(Outcome::Swept { expired, deadlines, next, rest })
        }))
    }

    pub(super) fn swept(
        &mut self,
        db: Db,
        expired: Parcel,
        deadlines: &[(u16, Millis)],
        next: Option<Place>,
        rest: Millis,
    ) {
        self.admit_unknown(db, expired, |shard, key| {
            // Finding the key expires it. It may lack its value, so it must not stay in any case.
            if let Some(slot) = shard.find(db, key) {
                let row = shard.tables[usize::from(db)].remove(slot);
                shard.hide(db, &row);
            }
        });
        let (now, is_partial) = (self.now, self.is_partial_in(db));
        let cache = self.cache();
        cache.next_sweep = now + rest;
        let Some(mut sweep) = cache.sweep.take().filter(|_| is_partial) else { return };
        let dropped = cache.source.tree.dropped_through();
        let shelf = cache.shelf(db);
        deadlines.iter().for_each(|&(bucket, deadline)| shelf.expect_expiry(bucket, deadline));
        if let Some(next) = next {
            sweep.next = next;
            cache.sweep = Some(sweep);
        } else if dropped > 0 && dropped >= sweep.earliest {
            // Compaction may have got to some of the rows first.
            shelf.lose_count();
        }
    }
}
