//! A shard's tree, with the databases numbered as the shard now numbers them.

use std::sync::Arc;

use crate::collection::{Kind, Malformed};
use crate::journal::HAS_ELEMENTS;
use crate::journal::begin_collection;
use crate::key::Db;
use crate::row::{Millis, Row};
use crate::storage::{BucketOf, Result, Seq, Snapshot, StoredRow, TreeHandle};

/// Where a walk through a database stands.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    pub bucket: u16,
    /// The last key of that bucket that has been visited.
    pub after: Option<Box<[u8]>>,
}

#[derive(Clone)]
pub(crate) struct Source {
    pub tree: TreeHandle,
    pub bucket_of: BucketOf,
    pub buckets: Arc<[u16]>,
    /// The swaps of databases that the tree may not have yet, each with its record.
    swaps: Vec<(Seq, Db, Db)>,
}

impl Source {
    pub fn new(tree: TreeHandle, bucket_of: BucketOf, buckets: Arc<[u16]>) -> Self {
        Self { tree, bucket_of, buckets, swaps: Vec::new() }
    }

    pub fn swap(&mut self, seq: Seq, a: Db, b: Db) {
        self.swaps.push((seq, a, b));
        self.tree.hurry(seq);
    }

    pub fn forget_checkpointed_swaps(&mut self) {
        self.swaps.retain(|&(seq, ..)| seq > self.tree.checkpointed());
    }

    /// The newest checkpoint.
    pub fn open(self) -> OnDisk {
        let snapshot = self.tree.snapshot();
        self.at(snapshot)
    }

    pub fn at(self, snapshot: Snapshot) -> OnDisk {
        OnDisk { snapshot, source: self }
    }
}

/// One checkpoint. Every call may wait for the disk.
pub(crate) struct OnDisk {
    snapshot: Snapshot,
    source: Source,
}

impl OnDisk {
    pub fn buckets(&self) -> &[u16] {
        &self.source.buckets
    }

    fn stored_db(&self, db: Db) -> Db {
        let later = self.source.swaps.iter().rev().filter(|swap| swap.0 > self.snapshot.seq());
        later.fold(db, |db, &(_, a, b)| {
            if db == a {
                b
            } else if db == b {
                a
            } else {
                db
            }
        })
    }

    pub fn get(&self, db: Db, key: &[u8]) -> Result<Option<StoredRow>> {
        self.snapshot.get(self.stored_db(db), (self.source.bucket_of)(key), key)
    }

    /// When a key ceases to exist: at its deadline, or with the last of its fields.
    pub fn end_of(&self, stored: &StoredRow) -> Result<Option<Millis>> {
        if stored.kind() != Kind::Hash as u8 | HAS_ELEMENTS {
            return Ok(stored.deadline());
        }
        let value = stored.value()?;
        let header = value.get(size_of::<u64>()..).ok_or_else(|| self.snapshot.malformed())?;
        Ok(stored
            .deadline()
            .into_iter()
            .chain(crate::collection::hash::last_deadline_in(header))
            .min())
    }

    /// Reads all of a row: a large value, or a collection with its elements.
    pub fn build(&self, db: Db, stored: &StoredRow) -> Result<Row> {
        let (key, kind, value) = (stored.key(), stored.kind(), stored.value()?);
        if kind == Kind::String as u8 {
            return Ok(Row::new(key, (*value).into(), stored.deadline()));
        }
        let (id, mut collection) =
            begin_collection(kind, &value).map_err(|Malformed| self.snapshot.malformed())?;
        if id != 0 {
            let (db, bucket) = (self.stored_db(db), (self.source.bucket_of)(key));
            let add = |name: &[u8], value: &[u8]| collection.set_element(name, Some(value));
            self.snapshot.elements(db, bucket, id, add)?;
        }
        let mut row = Row::of_collection(key, collection, stored.deadline());
        row.parts_mut().expect("it was made of a collection").id = id;
        Ok(row)
    }

    /// Visits the rows of `buckets` from a place on, until `visit` returns false. Returns where to
    /// go on, unless that is the end.
    pub fn walk(
        &self,
        db: Db,
        buckets: &[u16],
        from: &Place,
        mut visit: impl FnMut(u16, &StoredRow) -> Result<bool>,
    ) -> Result<Option<Place>> {
        for &bucket in &buckets[buckets.partition_point(|&bucket| bucket < from.bucket)..] {
            let after = from.after.as_deref().filter(|_| bucket == from.bucket);
            for stored in self.snapshot.rows(self.stored_db(db), bucket, after) {
                let stored = stored?;
                if !visit(bucket, &stored)? {
                    return Ok(Some(Place { bucket, after: Some(stored.key().into()) }));
                }
            }
        }
        Ok(None)
    }
}
