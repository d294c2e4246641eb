//! Reads the rows of one checkpoint.

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use lsm_tree::Slice;

use super::Tree;
use super::cursor::Cursor;
use super::pace::count_work;
use super::table::Entry;
use super::values::{Address, ValueFile};
use super::version::{Reach, Version};
use crate::Millis;
use crate::collection::Malformed;
use crate::storage::effect::{Effect, ElementsName, RowName};
use crate::storage::error::{Result, StorageError};
use crate::storage::row::{self, Content, Parsed};
use crate::storage::{Census, Seq};

/// A shard's rows as of one record, expired ones included. It keeps its files on disk while it
/// lives. Any number of threads may read it at once; they wait for the disk, but for no lock.
#[derive(Clone)]
pub struct Snapshot {
    tree: Tree,
    version: Arc<Version>,
}

/// One key in a [`Snapshot`]. It keeps a block of the tree in memory.
pub struct StoredRow {
    tree_key: Slice,
    tree_value: Slice,
    apart: Option<(Arc<ValueFile>, Address)>,
}

impl StoredRow {
    #[inline]
    fn parsed(&self) -> Parsed<'_> {
        Parsed::new(&self.tree_value).expect("it was parsed when it was read")
    }

    /// The user's key.
    #[inline]
    pub fn key(&self) -> &[u8] {
        self.parsed().name(&self.tree_key)
    }

    /// The kind that it was put with.
    #[inline]
    pub fn kind(&self) -> u8 {
        self.parsed().content.kind
    }

    /// When it expires.
    #[inline]
    pub fn deadline(&self) -> Option<Millis> {
        self.parsed().content.deadline
    }

    /// The length of [`value`](Self::value).
    #[inline]
    pub fn value_len(&self) -> usize {
        self.apart.as_ref().map_or(self.parsed().content.value.len(), |it| it.1.len as usize)
    }

    /// The value. For a large one, each call reads the disk.
    #[inline]
    pub fn value(&self) -> Result<impl Deref<Target = [u8]>> {
        Ok(match &self.apart {
            Some((file, address)) => Cow::Owned(file.read(*address)?),
            None => Cow::Borrowed(self.parsed().content.value),
        })
    }
}

impl Snapshot {
    pub(super) fn new(tree: Tree, version: Arc<Version>) -> Self {
        Self { tree, version }
    }

    /// The last record of this boot that it holds.
    pub fn seq(&self) -> Seq {
        self.version.checkpoint.position.seq
    }

    fn generation(&self, db: u16, bucket: u16) -> Option<u64> {
        self.version.checkpoint.directory.databases.generation(db, bucket)
    }

    /// `None` for a deletion.
    #[inline]
    fn row(&self, (tree_key, tree_value): Entry) -> Result<Option<StoredRow>> {
        let Some(row) = self.version.parse(&tree_value)? else { return Ok(None) };
        let apart = row.is_separate.then(|| self.version.locate(row)).transpose()?;
        let apart = apart.map(|(file, address)| (file.clone(), address));
        Ok(Some(StoredRow { tree_key, tree_value, apart }))
    }

    /// Looks up one key.
    pub fn get(&self, db: u16, bucket: u16, key: &[u8]) -> Result<Option<StoredRow>> {
        let Some(generation) = self.generation(db, bucket) else { return Ok(None) };
        let mut tree_key = Vec::with_capacity(64);
        row::encode_key(&mut tree_key, bucket, generation, None, key);
        let found = self.version.find(&tree_key)?;
        let vain = found.as_ref().map_or(self.version.runs.len().saturating_sub(1), |it| it.1);
        if vain > 0 {
            let before = self.tree.vain_searches.fetch_add(vain as u64, Relaxed);
            if (before..=before + vain as u64).contains(&self.tree.patience.load(Relaxed)) {
                self.tree.wake_compactor();
            }
        }
        found.map_or(Ok(None), |(entry, _)| self.row(entry))
    }

    /// The rows from tree key `start` to before `end`. It ends after an error.
    fn range(
        &self,
        start: Vec<u8>,
        end: Vec<u8>,
    ) -> impl Iterator<Item = Result<StoredRow>> + use<> {
        let (this, mut cursor, mut has_failed) = (self.clone(), None, false);
        let mut next = move || {
            let cursor = match &mut cursor {
                Some(cursor) => cursor,
                None => cursor.insert(Cursor::between(&this.version.runs, &start, &end)?),
            };
            while cursor.peek().is_some_and(|key| **key < *end)
                && let Some(entry) = cursor.next()?
            {
                // A long walk on a reader's thread shares the reactor's CPU too.
                count_work(&this.tree, entry.1.len(), false);
                if let Some(row) = this.row(entry)? {
                    return Ok(Some(row));
                }
            }
            Ok(None)
        };
        std::iter::from_fn(move || {
            let row = if has_failed { None } else { next().transpose() };
            has_failed |= matches!(row, Some(Err(_)));
            row
        })
    }

    /// The keys of one bucket that come `after` a key, which need not exist. Their order is the
    /// same in every snapshot.
    pub fn rows(
        &self,
        db: u16,
        bucket: u16,
        after: Option<&[u8]>,
    ) -> impl Iterator<Item = Result<StoredRow>> + use<> {
        let rows = self.generation(db, bucket).map(|generation| {
            let [mut start, end] = row::keys_range(bucket, generation).map(Vec::from);
            if let Some(key) = after {
                start.clear();
                row::encode_key(&mut start, bucket, generation, None, key);
                start.push(0);
            }
            self.range(start, end)
        });
        rows.into_iter().flatten()
    }

    /// Passes on the name and value of each element under `id`, which a row of this snapshot gave.
    pub fn elements(
        &self,
        db: u16,
        bucket: u16,
        id: u64,
        mut each: impl FnMut(&[u8], &[u8]) -> Result<(), Malformed>,
    ) -> Result<()> {
        let Some(generation) = self.generation(db, bucket) else { return Ok(()) };
        let prefix = row::elements_prefix(bucket, generation, id);
        let [start, end] = [0, u8::MAX].map(|form| [&prefix[..], &[form]].concat());
        self.range(start, end).try_for_each(|element| {
            let element = element?;
            each(element.key(), &element.value()?).map_err(|Malformed| self.malformed())
        })
    }

    /// The census that was last logged for what is now database `db`, or `None` if nothing has
    /// been put there since it was cleared. It is inexact if none was logged.
    pub fn census(&self, db: u16) -> Option<Census> {
        self.version.checkpoint.directory.databases.census(db)
    }

    /// The error for a row that passes its checksum and yet makes no sense.
    pub fn malformed(&self) -> StorageError {
        self.tree.malformed()
    }

    pub(super) fn scan(&self, mut each: impl FnMut(Effect<'_>) -> Result<()>) -> Result<()> {
        let (mut cursor, mut reach) =
            (Cursor::over(&self.version.runs)?, Reach::new(&self.version));
        while let Some(entry) = cursor.next()? {
            let Some(db) = reach.database(&entry.0) else { continue };
            let owner = row::owner_row(&entry.0).copied();
            if owner.is_some_and(|it| it.len() == entry.0.len()) || reach.is_orphan(&entry.0)? {
                continue;
            }
            let bucket = row::place(&entry.0).0;
            let Some(stored) = self.row(entry)? else { continue };
            let (key, value) = (stored.key(), &*stored.value()?);
            each(match owner.as_ref().map(row::id_of) {
                Some(id) => Effect::Element(ElementsName { db, bucket, id }, key, Some(value)),
                None => {
                    let content = Content { value, ..stored.parsed().content };
                    Effect::Put(RowName { db, bucket, key }, content)
                }
            })?;
        }
        Ok(())
    }
}
