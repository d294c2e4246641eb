//! The one file that says which folders hold the data. Replacing it is what commits a start.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};

use super::error::{Context, Result, StorageError};
use super::segment::{LOG, LogFolder};
use super::space::RESERVE_FILE;
use super::{BUCKETS, files, format};

const MAGIC: format::Magic = b"HEATMANI";
pub(super) const FILE: &str = "manifest";
const DRAFT: &str = "manifest.new";
const LAYOUT: &str = "layout-";
const SHARD: &str = "shard-";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Manifest {
    /// The last start that could have written a log.
    pub boot: u64,
    /// Names the folder of shards. It rises when the buckets are dealt anew.
    pub layout: u64,
    /// 0 until the first start has finished.
    pub shards: u16,
    pub shard_of_bucket: Vec<u16>,
}

impl Manifest {
    pub fn path(dir: &Path) -> PathBuf {
        dir.join(FILE)
    }

    pub fn read(dir: &Path) -> Result<Self> {
        let path = Self::path(dir);
        Self::decode(&path, &fs::read(&path).needing(&path)?)
    }

    /// Reads the manifest of `dir`, or gives a new folder one without shards.
    pub fn read_or_create(dir: &Path) -> Result<Self> {
        match Self::read(dir) {
            // A killed process may have renamed it without syncing.
            Ok(manifest) => files::sync(dir).map(|()| manifest),
            Err(StorageError::Missing { .. })
                if files::numbered(dir, LAYOUT)?.is_empty() && !dir.join(RESERVE_FILE).exists() =>
            {
                // With this in place first, shards without a manifest always mean a lost file.
                let shard_of_bucket = vec![0; BUCKETS.into()];
                let empty = Self { boot: 0, layout: 0, shards: 0, shard_of_bucket };
                empty.write(dir)?;
                Ok(empty)
            }
            Err(error) => Err(error),
        }
    }

    /// What a lost manifest must have said, if the folders leave no doubt.
    pub fn deduce(dir: &Path, shard_of: fn(u16, usize) -> usize) -> Option<Self> {
        let [layout] = files::numbered(dir, LAYOUT).ok()?[..] else { return None };
        let folder = files::numbered_path(dir, LAYOUT, layout);
        let shards = u16::try_from(files::numbered(&folder, SHARD).ok()?.last()? + 1).ok()?;
        let first = files::numbered_path(&folder, SHARD, 0);
        let [boot] = files::numbered(&first, LOG).ok()?[..] else { return None };
        let shard_of_bucket = (0..BUCKETS).map(|it| shard_of(it, shards.into()) as u16).collect();
        Some(Self { boot, layout, shards, shard_of_bucket })
    }

    /// In rising order.
    pub fn buckets_of(&self, shard: u16) -> impl Iterator<Item = u16> {
        (0..BUCKETS).filter(move |&bucket| self.shard_of_bucket[usize::from(bucket)] == shard)
    }

    fn decode(path: &Path, bytes: &[u8]) -> Result<Self> {
        format::unwrap(path, MAGIC, bytes, |body| {
            Ok(Self {
                boot: body.try_get_u64_le()?,
                layout: body.try_get_u64_le()?,
                shards: body.try_get_u16_le()?,
                shard_of_bucket: (0..BUCKETS)
                    .map(|_| body.try_get_u16_le())
                    .collect::<Result<_, _>>()?,
            })
        })
    }

    pub fn write(&self, dir: &Path) -> Result<()> {
        let mut body = Vec::new();
        body.put_u64_le(self.boot);
        body.put_u64_le(self.layout);
        body.put_u16_le(self.shards);
        self.shard_of_bucket.iter().for_each(|&shard| body.put_u16_le(shard));
        let draft = dir.join(DRAFT);
        let mut file = files::creating().open(&draft).doing("write", &draft)?;
        file.write_all(&format::wrap(MAGIC, &body)).doing("write", &draft)?;
        file.sync_all().doing("sync", &draft)?;
        files::rename(&draft, &dir.join(FILE))
    }

    pub fn layout_folder(&self, dir: &Path) -> PathBuf {
        files::numbered_path(dir, LAYOUT, self.layout)
    }

    pub fn shard_folder(&self, dir: &Path, shard: u16) -> PathBuf {
        files::numbered_path(&self.layout_folder(dir), SHARD, shard.into())
    }

    pub fn log_folder(&self, dir: &Path, shard: u16) -> LogFolder {
        LogFolder::new(&self.shard_folder(dir, shard), shard, self.boot)
    }

    /// Removes the layout that a rewrite replaced, or the one that it did not finish.
    pub fn remove_other_layouts(&self, dir: &Path) -> Result<()> {
        files::remove_numbered_except(dir, LAYOUT, self.layout)
    }
}
