//! The file that says which tables make up a tree. Replacing it is the tree's only commit.

use std::fs;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::{Buf, BufMut, TryGetError};
use lsm_tree::Slice;

use super::shelf::{Kind, Shelf};
use super::table::{Seal, Table, ValueFiles, get_key, put_key};
use super::version::{Checkpoint, Run, Version};
use crate::storage::databases::{Databases, Directory};
use crate::storage::error::{Context, Result, StorageError};
use crate::storage::reader::Position;
use crate::storage::{BUCKETS, files, format, row};

const MAGIC: format::Magic = b"HEATTREE";
pub const LIST: &str = "list";
const DRAFT: &str = "draft";

/// A run's id, its floor, and each table's id and seal.
type ListedRun = (u64, Slice, Vec<(u64, Seal)>);

/// Makes the list of `version` durable under another name.
pub fn draft(version: &Version) -> Result<()> {
    let Checkpoint { boot, position, directory, dropped_expired, .. } = &version.checkpoint;
    let Position { segment, offset, batch, skip, log_bytes, seq, ticket } = *position;
    let next_id = version.shelf.next_id.load(Relaxed);
    let mut body = Vec::new();
    for field in [next_id, *boot, segment, offset, batch, skip, log_bytes, seq, ticket] {
        body.put_u64_le(field);
    }
    body.put_u8((*dropped_expired).into());
    directory.databases.encode(&mut body);
    for run in &version.runs {
        body.put_u64_le(run.id);
        put_key(&mut body, &run.floor);
        body.put_u32_le(run.tables.len() as u32);
        for Table { file, .. } in run.tables.iter() {
            body.put_u64_le(file.claim.id);
            body.put_u64_le(file.seal.len);
            body.put_u128_le(file.seal.hash);
            body.put_u32_le(file.seal.footer_crc);
        }
    }
    let path = version.shelf.dir.join(DRAFT);
    let mut file = files::creating().open(&path).doing("create", &path)?;
    file.write_all(&format::wrap(MAGIC, &body)).doing("write", &path)?;
    file.sync_all().doing("sync", &path)
}

/// Puts the draft in force. After a failure, a start may find either list.
pub fn commit(shelf: &Shelf) -> Result<()> {
    files::rename(&shelf.dir.join(DRAFT), &shelf.dir.join(LIST))
}

fn parse(body: &mut &[u8]) -> Result<(u64, Checkpoint, Vec<ListedRun>), TryGetError> {
    let mut field = || body.try_get_u64_le();
    let (next_id, boot) = (field()?, field()?);
    let position = Position {
        segment: field()?,
        offset: field()?,
        batch: field()?,
        skip: field()?,
        log_bytes: field()?,
        seq: field()?,
        ticket: field()?,
    };
    let dropped_expired = body.try_get_u8()? != 0;
    let directory = Arc::new(Directory::new(Databases::decode(body)?));
    let mut runs = Vec::new();
    while !body.is_empty() {
        let (id, floor, mut tables) = (body.try_get_u64_le()?, get_key(body)?, Vec::new());
        for _ in 0..body.try_get_u32_le()? {
            let (id, len) = (body.try_get_u64_le()?, body.try_get_u64_le()?);
            let (hash, footer_crc) = (body.try_get_u128_le()?, body.try_get_u32_le()?);
            tables.push((id, Seal { len, hash, footer_crc }));
        }
        runs.push((id, floor, tables));
    }
    Ok((next_id, Checkpoint { boot, position, directory, clock: 0, dropped_expired }, runs))
}

/// Reads the list and opens its tables. It changes nothing on disk.
///
/// `damaged` learns of each file that cannot be opened, and of the buckets that may lack rows for it.
pub fn read(
    shelf: Arc<Shelf>,
    mut damaged: impl FnMut(StorageError, Range<u16>) -> Result<()>,
) -> Result<Version> {
    let path = shelf.dir.join(LIST);
    let bytes = fs::read(&path).needing(&path)?;
    let (next_id, checkpoint, listed) = format::unwrap(&path, MAGIC, &bytes, parse)?;
    shelf.next_id.store(next_id, Relaxed);
    let (mut runs, mut known) = (Vec::new(), ValueFiles::default());
    for (id, floor, tables) in listed {
        let open = |(id, seal)| Table::open(shelf.claim(Kind::Table, id), seal, &mut known);
        let opened: Vec<_> = tables.into_iter().map(open).collect();
        for (index, table) in opened.iter().enumerate() {
            let Err(error) = table else { continue };
            let before = opened[..index].iter().flatten().next_back();
            let first = before.map_or(0, |it| row::place(&it.file.summary.last_key).0);
            let last = opened[index..].iter().flatten().next().map(Table::first_bucket);
            damaged(error.clone(), first..last.map_or(BUCKETS, |last| last + 1))?;
        }
        runs.push(Run { id, floor, tables: opened.into_iter().flatten().collect() });
    }
    // A value that is lost fails when it is read.
    let mut misfits = known.values().filter_map(|file| file.claim.check_len(file.len).err());
    misfits.try_for_each(|error| damaged(error, 0..0))?;
    let mut version = Version { checkpoint, runs, ..Version::empty(shelf) };
    version.settle();
    Ok(version)
}

/// Removes what a crash left of unfinished and replaced files.
pub fn remove_unlisted(version: &Version) -> Result<()> {
    let shelf = &version.shelf;
    // The list that was read must be durable before what an older one names goes.
    files::sync(&shelf.dir)?;
    let tables = version.tables().map(|table| (Kind::Table, table.file.claim.id));
    let values = version.value_files.keys().map(|&id| (Kind::Values, id));
    let listed: foldhash::HashSet<_> = tables.chain(values).collect();
    for kind in [Kind::Table, Kind::Values] {
        let mut found = files::numbered(&shelf.dir, kind.prefix())?;
        found.retain(|&id| !listed.contains(&(kind, id)));
        found.into_iter().try_for_each(|id| shelf.remove(kind, id))?;
    }
    Ok(())
}
