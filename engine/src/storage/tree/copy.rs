//! Fills a new tree with whole buckets of others.
//!
//! Rows are ordered by bucket first, so they stream from reader to writer unsorted, and large
//! values are not unpacked. Only their generation changes.

use std::collections::BTreeSet;
use std::sync::Arc;

use lsm_tree::Slice;

use super::Tree;
use super::cursor::Cursor;
use super::table::{SUMMARY_KEY, Table};
use super::version::{Reach, Run, Version};
use super::writer::{self, Style, TableWriter};
use crate::storage::databases::{Databases, Directory, Generation};
use crate::storage::error::Result;
use crate::storage::reader::Position;
use crate::storage::row::{self, Parsed};
use crate::storage::{BUCKETS, Census, Meter};

/// Passes on the tree key and value of each row that database `db` has in `bucket`.
fn each_row(
    version: &Version,
    (db, bucket): (u16, u16),
    mut each: impl FnMut(&Slice, &Slice, Parsed<'_>) -> Result<()>,
) -> Result<()> {
    let databases = &version.checkpoint.directory.databases;
    let Some(generation) = databases.generation(db, bucket) else { return Ok(()) };
    let [start, end] = [generation, generation + 1].map(|it| row::keys_range(bucket, it)[0]);
    let mut cursor = Cursor::between(&version.runs, &start, &end)?;
    let mut reach = Reach::new(version);
    while cursor.peek().is_some_and(|key| **key < end[..])
        && let Some((key, value)) = cursor.next()?
    {
        if let Some(row) = version.parse(&value)?
            && !reach.is_orphan(&key)?
        {
            each(&key, &value, row)?;
        }
    }
    Ok(())
}

/// `bytes`, with another generation in the tree key that starts at `at`.
fn regenerated(bytes: &[u8], at: usize, generation: Generation) -> Slice {
    let mut bytes = bytes.to_vec();
    bytes[at + 2..][..8].copy_from_slice(&generation.to_be_bytes());
    bytes.into()
}

/// The run that is being written.
struct Output<'a> {
    tree: &'a Tree,
    style: Style,
    tables: Vec<Table>,
    open: Option<TableWriter>,
}

impl Output<'_> {
    /// Copies the rows of one database and bucket, and counts their keys.
    fn add(
        &mut self,
        source: &Version,
        (db, bucket): (u16, u16),
        generation: Generation,
        census: &mut Census,
    ) -> Result<()> {
        each_row(source, (db, bucket), |key, value, row| {
            let table = match &mut self.open {
                Some(table) => table,
                None => self.open.insert(TableWriter::create(&self.tree.shelf, self.style)?),
            };
            let (owner, deadline) = (row::owner_row(key), writer::deadline_of(Some(row)));
            if owner.is_none() {
                census.keys += 1;
                census.expiring += u64::from(row.content.deadline.is_some());
            }
            let new_key = regenerated(key, 0, generation);
            if row.is_separate {
                table.add_large((new_key, value), row, source.locate(row)?, true)?;
            } else if owner.is_some_and(|owner| owner.len() == key.len()) {
                // It holds the tree key of its collection.
                let at = value.len() - row.content.value.len();
                table.add(new_key, regenerated(value, at, generation), deadline, 0)?;
            } else {
                table.add(new_key, value.clone(), deadline, 0)?;
            }
            let full = self.open.take_if(|table| table.is_full());
            self.tables.extend(full.map(TableWriter::finish).transpose()?);
            Ok(())
        })
    }
}

impl Tree {
    /// The databases that may hold rows, in rising order.
    pub fn databases(&self) -> Vec<u16> {
        self.version().checkpoint.directory.databases.numbers().collect()
    }

    /// The buckets that may hold rows. It seeks once for each, so a small tree is soon done with.
    pub fn occupied_buckets(&self) -> BTreeSet<u16> {
        let (version, mut buckets, mut next) = (self.version(), BTreeSet::new(), 0u16);
        while next < BUCKETS {
            let found = match Cursor::between(&version.runs, &next.to_be_bytes(), SUMMARY_KEY) {
                Ok(cursor) => cursor.peek().map(|key| row::place(key).0),
                // Whoever reads the bucket meets the error.
                Err(_) => Some(next),
            };
            buckets.extend(found);
            next = found.map_or(BUCKETS, |bucket| bucket + 1);
        }
        buckets
    }

    /// Reads all the rows that [`copy`](Self::copy) would read for `bucket`, but for large values.
    pub fn try_bucket(&self, bucket: u16) -> Result<()> {
        let version = self.version();
        let mut databases = self.databases().into_iter();
        databases.try_for_each(|db| each_row(&version, (db, bucket), |_, _, _| Ok(())))
    }

    /// Gives this empty tree each of `buckets`, which rise, from the tree that is named with it. It
    /// then reaches `position` in the log of `boot`. Each bucket is a step of `meter`.
    pub fn copy(
        &self,
        buckets: &[(u16, &Self)],
        (boot, position): (u64, Position),
        meter: &dyn Meter,
    ) -> Result<()> {
        let numbers: BTreeSet<u16> = buckets.iter().flat_map(|it| it.1.databases()).collect();
        let mut databases = Databases::default();
        // Generations rise with the databases, as the keys must.
        let begin = |db| (db, databases.generation_for_put(db, 0), Census::default());
        let mut counts: Vec<_> = numbers.into_iter().map(begin).collect();

        let sources = buckets.iter().map(|(_, source)| source.version().disk_bytes);
        let bytes = sources.sum::<u64>() / u64::from(BUCKETS);
        let style = self.style(&self.version(), bytes);
        let mut output = Output { tree: self, style, tables: Vec::new(), open: None };
        for (bucket, source) in buckets {
            let source = source.version();
            for (db, generation, census) in &mut counts {
                output.add(&source, (*db, *bucket), *generation, census)?;
            }
            meter.advance(1);
        }
        let Output { mut tables, open, .. } = output;
        tables.extend(open.map(TableWriter::finish).transpose()?);

        for (db, _, census) in counts {
            match census.keys {
                0 => databases.clear(db),
                _ => databases.set_census(db, Census { exact: true, ..census }),
            }
        }
        self.commit(|Version { checkpoint, runs, .. }| {
            let (id, floor) = (self.shelf.fresh_id(), Slice::empty());
            runs.push(Run { id, floor, tables: tables.into() });
            (checkpoint.boot, checkpoint.position) = (boot, position);
            checkpoint.directory = Arc::new(Directory::new(databases));
        })
    }
}
