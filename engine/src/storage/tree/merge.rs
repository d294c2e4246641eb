//! Merges neighbouring runs into one, a table at a time.
//!
//! Each table is committed as soon as it is written, and the inputs' floors rise past it. So a
//! merge needs little spare disk, can yield to a more urgent one, and keeps its work in a crash.

use std::sync::atomic::Ordering::SeqCst;

use lsm_tree::Slice;

use super::cursor::Cursor;
use super::table::Table;
use super::version::{Reach, Run, Version};
use super::writer::{self, Style, TableWriter};
use super::{Pace, Tree, garbage};
use crate::Millis;
use crate::storage::error::Result;

/// Values are copied out of files smaller than this, so that files stay few.
const SMALL_VALUE_FILE: u64 = 256 << 10;

pub struct Merge {
    cursor: Cursor,
    /// The ids of the runs being read, and of the one being written.
    inputs: Vec<u64>,
    output: u64,
    /// It takes the oldest run too, so nothing lies below a deletion. It also copies the large
    /// values that are still in use, which frees the files of those that are not.
    pub is_full: bool,
    /// If the disk has no room to copy all those values: the files whose values it does copy.
    emptied: Option<foldhash::HashSet<u64>>,
    style: Style,
    rows: u64,
}

impl Merge {
    /// Starts on the newest `count` runs.
    pub fn new(tree: &Tree, version: &Version, count: usize) -> Result<Self> {
        let (runs, is_full) = (&version.runs[..count], count == version.runs.len());
        let rows = runs.iter().map(|run| run.sum(Table::rows)).sum();
        let bytes = runs.iter().map(|run| run.sum(Table::weight)).sum();
        let mut style = tree.style(version, bytes);
        // Most reads that get to the oldest run find their key, so its filter only helps if it
        // stays in the cache.
        style.filtered = !is_full || rows <= tree.cache_bytes(version) / 4;
        let room = tree.room.load(SeqCst) / 2;
        let emptied = match bytes > room && !version.value_files.is_empty() {
            true if is_full => Some(garbage::worth_emptying(version, Pace::of_merge(tree), room)?),
            is_short => is_short.then(Default::default),
        };
        let inputs = runs.iter().map(|run| run.id).collect();
        let output = version.shelf.fresh_id();
        Ok(Self { cursor: Cursor::over(runs)?, inputs, output, is_full, emptied, style, rows })
    }

    /// How many rows it has yet to read.
    pub fn rows_left(&self) -> u64 {
        self.rows.saturating_sub(self.cursor.rows_read)
    }

    pub fn involves(&self, run: &Run) -> bool {
        run.id == self.output || self.inputs.contains(&run.id)
    }

    /// Writes and commits one table. Says whether the merge is done.
    pub fn step(&mut self, tree: &Tree) -> Result<bool> {
        let (table, last_expired) = self.write_table(tree, &tree.version())?;
        let floor = self.cursor.peek().cloned();
        tree.dropped_through.fetch_max(last_expired.unwrap_or(0), SeqCst);
        tree.commit(|version| {
            version.checkpoint.dropped_expired |= last_expired.is_some();
            self.install(&mut version.runs, table, floor.as_ref());
        })?;
        Ok(floor.is_none())
    }

    /// Also returns the latest deadline of the expired rows that it dropped.
    fn write_table(
        &mut self,
        tree: &Tree,
        version: &Version,
    ) -> Result<(Option<Table>, Option<Millis>)> {
        let (mut reach, mut pace) = (Reach::new(version), Pace::of_merge(tree));
        let (mut table, mut last_expired) = (None::<TableWriter>, None);
        while !table.as_ref().is_some_and(TableWriter::is_full)
            && let Some((key, mut value)) = self.cursor.next()?
        {
            if pace.work(value.len())? && self.is_full {
                tree.full_merge.advance(self.cursor.rows_read, self.rows);
            }
            // Older versions of such rows are just as unreachable, so they need no deletion.
            if reach.database(&key).is_none() || (self.is_full && reach.is_orphan(&key)?) {
                continue;
            }
            let deadline = version.parse(&value)?.and_then(|row| row.content.deadline);
            if deadline.is_some_and(|deadline| deadline < version.horizon()) {
                last_expired = last_expired.max(deadline);
                value = Slice::empty();
            }
            if value.is_empty() && self.is_full {
                continue;
            }
            let table = match &mut table {
                Some(table) => table,
                None => table.insert(TableWriter::create(&version.shelf, self.style)?),
            };
            match version.parse(&value)? {
                Some(row) if row.is_separate => {
                    let (file, address) = version.locate(row)?;
                    let relocate = match &self.emptied {
                        Some(files) => files.contains(&address.file),
                        None => self.is_full || file.len < SMALL_VALUE_FILE,
                    };
                    pace.work(if relocate { address.stored_len as usize } else { 0 })?;
                    table.add_large((key, &value), row, (file, address), relocate)?;
                }
                row => {
                    let deadline = writer::deadline_of(row);
                    table.add(key, value, deadline, 0)?;
                }
            }
        }
        Ok((table.map(TableWriter::finish).transpose()?, last_expired))
    }

    /// Adds `table` to the output, and takes what is below `floor`, or all, from the inputs.
    fn install(&self, runs: &mut Vec<Run>, table: Option<Table>, floor: Option<&Slice>) {
        let first = runs.iter().position(|run| self.involves(run)).expect("the inputs are there");
        if runs[first].id != self.output {
            runs.insert(first, Run { id: self.output, floor: Slice::empty(), tables: [].into() });
        }
        runs[first].tables = runs[first].tables.iter().cloned().chain(table).collect();
        for run in runs.iter_mut().filter(|run| self.inputs.contains(&run.id)) {
            run.tables = floor.map_or(&[][..], |floor| run.tables_from(floor)).into();
            if let Some(floor) = floor.filter(|floor| **floor > run.floor) {
                run.floor = floor.clone();
            }
        }
    }
}
