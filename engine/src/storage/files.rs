//! Private, durable files and folders.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::error::{Context, Result, StorageError};

pub(super) const FILE_MODE: u32 = 0o600;
const FOLDER_MODE: u32 = 0o700;

/// A file that marks a data folder while a backup is restored into it.
pub(super) const UNFINISHED_RESTORE: &str = "unfinished-restore";

/// Keeps other processes out of a folder. Taking it changes nothing on disk.
pub(super) struct FolderLock(File);

impl FolderLock {
    pub fn take(dir: &Path) -> Result<Self> {
        let folder = File::open(dir).doing("open", dir)?;
        match folder.try_lock() {
            Ok(()) if dir.join(UNFINISHED_RESTORE).exists() => {
                Err(StorageError::UnfinishedRestore { dir: dir.into() })
            }
            Ok(()) => Ok(Self(folder)),
            Err(TryLockError::WouldBlock) => Err(StorageError::Locked { dir: dir.into() }),
            Err(TryLockError::Error(error)) => Err(StorageError::io("lock", dir, error)),
        }
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        // Closing is not enough while a child between fork and exec shares the descriptor.
        if let Err(error) = self.0.unlock() {
            tracing::warn!(%error, "cannot unlock the data folder");
        }
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes `dir` and its missing ancestors, durably.
pub(super) fn make_folder(dir: &Path) -> Result<()> {
    let missing = dir.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.is_dir());
    let missing: Vec<_> = missing.collect();
    DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(dir).doing("create", dir)?;
    missing.into_iter().try_for_each(|made| sync(parent(made)))
}

/// Makes a file's content, or a folder's entries, durable.
pub(super) fn sync(path: &Path) -> Result<()> {
    File::open(path).needing(path)?.sync_all().doing("sync", path)
}

/// Renames within one folder, durably.
pub(super) fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).doing("rename", from)?;
    sync(parent(to))
}

/// Removes a file, if it is there.
pub(super) fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other.doing("remove", path),
    }
}

/// Options that make an empty, private file.
pub(super) fn creating() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(FILE_MODE);
    options
}

/// Opens a file past the page cache, or through it where the filesystem has no other way.
pub(super) fn open_direct(path: &Path, options: &mut OpenOptions, flags: i32) -> io::Result<File> {
    match options.custom_flags(flags | libc::O_DIRECT).open(path) {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
            options.custom_flags(flags).open(path)
        }
        other => other,
    }
}

/// The path of the entry of `dir` that [`numbered`] lists as `number`.
pub(super) fn numbered_path(dir: &Path, prefix: &str, number: u64) -> PathBuf {
    dir.join(format!("{prefix}{number}"))
}

/// The numbers of the entries of `dir` that are named `prefix` and a number, in rising order.
pub(super) fn numbered(dir: &Path, prefix: &str) -> Result<Vec<u64>> {
    let number = |path: &PathBuf| {
        let number = path.file_name()?.to_str()?.strip_prefix(prefix)?.parse().ok()?;
        (numbered_path(dir, prefix, number) == *path).then_some(number)
    };
    let mut numbers: Vec<_> = entries(dir)?.iter().filter_map(number).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// Removes the numbered folders of `dir` other than `keep`.
pub(super) fn remove_numbered_except(dir: &Path, prefix: &str, keep: u64) -> Result<()> {
    for number in numbered(dir, prefix)?.into_iter().filter(|&number| number != keep) {
        let path = numbered_path(dir, prefix, number);
        fs::remove_dir_all(&path).doing("remove", &path)?;
    }
    Ok(())
}

pub(super) fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(dir).needing(dir)?;
    entries.map(|entry| Ok(entry.doing("read", dir)?.path())).collect()
}
