//! The folder of a tree: it numbers files, keeps some open, and removes those no longer used.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, Thread};
use std::{io, mem};

use lsm_tree::{Cache, DescriptorTable};

use super::lock;
use crate::storage::error::{Context, Result, StorageError};
use crate::storage::{files, os};

/// The library tells trees apart that share a cache. Ours share none.
pub const TREE_ID: u64 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Table,
    Values,
}

impl Kind {
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Table => "table-",
            Self::Values => "values-",
        }
    }
}

pub struct Shelf {
    pub dir: PathBuf,
    pub next_id: AtomicU64,
    pub descriptors: Arc<DescriptorTable>,
    /// The block cache for tables that are opened from now on.
    pub cache: Mutex<Arc<Cache>>,
    /// The thread that compacts and empties the trash.
    pub tender: OnceLock<Thread>,
    trash: Mutex<Vec<(Kind, u64)>>,
}

impl Shelf {
    pub fn new(dir: PathBuf, cache_bytes: u64) -> Arc<Self> {
        // With a shard on each CPU, the trees together take a quarter of the process's descriptors.
        let cpus = thread::available_parallelism().map_or(1, usize::from);
        let open_files = (os::open_files_limit() / 4 / cpus).clamp(16, 4096);
        Arc::new(Self {
            dir,
            next_id: AtomicU64::new(0),
            descriptors: Arc::new(DescriptorTable::new(open_files)),
            cache: Mutex::new(Arc::new(Cache::with_capacity_bytes(cache_bytes))),
            tender: OnceLock::new(),
            trash: Mutex::default(),
        })
    }

    pub fn fresh_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    pub fn path(&self, kind: Kind, id: u64) -> PathBuf {
        files::numbered_path(&self.dir, kind.prefix(), id)
    }

    pub fn claim(self: &Arc<Self>, kind: Kind, id: u64) -> Claim {
        Claim { shelf: self.clone(), kind, id, path: self.path(kind, id) }
    }

    pub fn wake_tender(&self) {
        if let Some(thread) = self.tender.get() {
            thread.unpark();
        }
    }

    /// Takes the files whose claims are gone. The list on disk may still name them.
    pub fn take_trash(&self) -> Vec<(Kind, u64)> {
        mem::take(&mut *lock(&self.trash))
    }

    pub fn remove(&self, kind: Kind, id: u64) -> Result<()> {
        match kind {
            Kind::Table => self.descriptors.remove_for_table(&(TREE_ID, id).into()),
            Kind::Values => self.descriptors.remove_for_blob_file(&(TREE_ID, id).into()),
        }
        let path = self.path(kind, id);
        match fs::remove_file(&path) {
            // A claim comes before its file, which may never have been made.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other.doing("remove", &path),
        }
    }

    pub fn malformed(&self) -> StorageError {
        StorageError::DamagedTree { path: self.dir.clone(), problem: "a row is malformed" }
    }
}

/// Keeps a file on disk. Dropping it does no I/O, so that a reactor may let go of a snapshot.
pub struct Claim {
    pub shelf: Arc<Shelf>,
    kind: Kind,
    pub id: u64,
    pub path: PathBuf,
}

impl Claim {
    /// Opens a file of values, or finds it open. The library does the same for tables.
    pub fn open(&self) -> Result<Arc<File>> {
        let (descriptors, id) = (&self.shelf.descriptors, (TREE_ID, self.id).into());
        if let Some(file) = descriptors.access_for_blob_file(&id) {
            return Ok(file);
        }
        let file = Arc::new(File::open(&self.path).needing(&self.path)?);
        descriptors.insert_for_blob_file(id, file.clone());
        Ok(file)
    }

    pub fn check_len(&self, len: u64) -> Result<()> {
        match fs::metadata(&self.path).needing(&self.path)?.len() == len {
            true => Ok(()),
            false => Err(self.damaged("its length has changed")),
        }
    }

    /// Reads the whole file, and compares it with its XXH3 hash.
    pub fn verify(&self, hash: u128) -> Result<()> {
        let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
        let file = File::open(&self.path).needing(&self.path)?;
        let mut reader = io::BufReader::with_capacity(1 << 18, file);
        while let bytes @ [_, ..] = io::BufRead::fill_buf(&mut reader).doing("read", &self.path)? {
            hasher.update(bytes);
            let len = bytes.len();
            io::BufRead::consume(&mut reader, len);
        }
        if hasher.digest128() == hash { Ok(()) } else { Err(self.damaged("its checksum is wrong")) }
    }

    pub fn damaged(&self, problem: &'static str) -> StorageError {
        StorageError::DamagedTree { path: self.path.clone(), problem }
    }

    /// Names this file in an error from reading it.
    #[cold]
    pub fn explain(&self, error: impl Into<lsm_tree::Error>) -> StorageError {
        match error.into() {
            lsm_tree::Error::Io(error) if error.kind() == io::ErrorKind::NotFound => {
                StorageError::Missing { path: self.path.clone() }
            }
            lsm_tree::Error::Io(error) if error.raw_os_error().is_some() => {
                StorageError::io("read", &self.path, error)
            }
            lsm_tree::Error::ChecksumMismatch { .. } => self.damaged("a block fails its checksum"),
            _ => self.damaged("a block is malformed or cut short"),
        }
    }

    /// Names this file in an error from writing it.
    #[cold]
    pub fn explain_write(&self, error: lsm_tree::Error) -> StorageError {
        let error = match error {
            lsm_tree::Error::Io(error) => error,
            other => io::Error::other(other),
        };
        StorageError::io("write", &self.path, error)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        lock(&self.shelf.trash).push((self.kind, self.id));
        self.shelf.wake_tender();
    }
}
