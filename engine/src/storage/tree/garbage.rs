//! Estimates how much of a tree a full merge would free.
//!
//! Counting writes cannot tell: one small row may replace a huge one, or a whole collection. So
//! each table keeps a sample of its rows, picked by size, and those are looked up.

use super::Pace;
use super::cursor::Cursor;
use super::table::{Probe, Sample, Table};
use super::version::{Reach, Version};
use crate::Millis;
use crate::storage::error::Result;
use crate::storage::row;

/// Enough for an error of about two percent of the tree.
const MOST_LOOKUPS: u64 = 512;

/// A lookup takes as long as merging this much.
const LOOKUP_BYTES: usize = 4096;

pub struct Estimate {
    /// The bytes on disk that a full merge would keep.
    pub live_bytes: u64,
    /// The first deadline among them.
    pub next_deadline: Millis,
}

pub fn estimate(version: &Version, mut pace: Pace<'_>) -> Result<Estimate> {
    let stride = version.tables().map(Table::weight).sum::<u64>() / MOST_LOOKUPS;
    let mut estimate = Estimate { live_bytes: 0, next_deadline: Millis::MAX };
    let mut share = 0;
    for (number, run) in version.runs.iter().enumerate() {
        for table in run.tables.iter() {
            let samples = &table.file.summary.samples;
            for sample in samples {
                share += table.weight().div_ceil(samples.len() as u64);
                if share < stride {
                    continue;
                }
                pace.work(LOOKUP_BYTES)?;
                let deadline = useful_until(version, number, sample)?;
                if deadline >= version.horizon().max(1) {
                    estimate.live_bytes += share;
                    estimate.next_deadline = estimate.next_deadline.min(deadline);
                }
                share = 0;
            }
        }
    }
    estimate.live_bytes += share;
    Ok(estimate)
}

/// The deadline of a sample from run number `run`, or 0 if it is of no use any more.
fn useful_until(
    version: &Version,
    run: usize,
    Sample { key, deadline }: &Sample,
) -> Result<Millis> {
    let is_cleared = version.checkpoint.directory.database_at(row::place(key)).is_none();
    if is_cleared || *deadline == 0 || *key < version.runs[run].floor {
        return Ok(0);
    }
    let probe = Probe::new(key);
    for newer in &version.runs[..run] {
        if newer.get(probe)?.is_some() {
            return Ok(0);
        }
    }
    match row::owner_row(key) {
        Some(owner_row) => Ok(version.owner_deadline(owner_row)?.unwrap_or(0)),
        None => Ok(*deadline),
    }
}

/// For a full merge with only `room` bytes to spare: the files of values that it should empty. None
/// of them goes before the merge ends, so it takes those that free the most for what they cost.
pub fn worth_emptying(
    version: &Version,
    mut pace: Pace<'_>,
    room: u64,
) -> Result<foldhash::HashSet<u64>> {
    let mut used = foldhash::HashMap::<u64, u64>::default();
    let (mut cursor, mut reach) = (Cursor::over(&version.runs)?, Reach::new(version));
    while let Some((key, value)) = cursor.next()? {
        pace.work(value.len())?;
        if let Some(row) = version.parse(&value)?.filter(|row| row.is_separate)
            && row.content.deadline.is_none_or(|deadline| deadline >= version.horizon())
            && reach.database(&key).is_some()
            && !reach.is_orphan(&key)?
        {
            let address = version.locate(row)?.1;
            *used.entry(address.file).or_default() += u64::from(address.stored_len);
        }
    }
    let percent = |(id, used): (u64, u64)| (100 * used / version.value_files[&id].len, used, id);
    let mut files: Vec<_> = used.into_iter().map(percent).filter(|it| it.0 < 99).collect();
    files.sort_unstable();
    let mut taken = 0;
    // The first is tried in any case.
    files.retain(|&(_, used, _)| {
        let fits = taken == 0 || taken + used <= room;
        taken += if fits { used } else { 0 };
        fits
    });
    Ok(files.into_iter().map(|(.., id)| id).collect())
}
