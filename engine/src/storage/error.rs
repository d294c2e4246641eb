//! What can go wrong with a data folder.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The result of a storage operation.
pub type Result<T, E = StorageError> = std::result::Result<T, E>;

const RESTORE: &str =
    "`heatsink check` lists all damage; restore a backup, or keep the rest with its --salvage";

/// Why a store cannot start or go on. Displays as one line with cause and remedy.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StorageError {
    /// Another process has the folder open.
    #[error("{} is locked by another heatsink; stop that one, or choose another --dir", .dir.display())]
    Locked {
        /// The data folder.
        dir: PathBuf,
    },
    /// A restore into the folder was killed.
    #[error("{} holds a restore that has not finished; delete it, and restore again", .dir.display())]
    UnfinishedRestore {
        /// The data folder.
        dir: PathBuf,
    },
    /// The operating system refused or failed an operation.
    #[error("cannot {action} {}: {source}; {}", .path.display(), remedy(.source))]
    Io {
        /// What was tried, as a verb.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// The system's error.
        source: Arc<io::Error>,
    },
    /// A file does not hold what was written to it.
    #[error("{} is damaged at offset {offset}: {problem}; {RESTORE}", .path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// Where the damaged part begins.
        offset: u64,
        /// What is wrong there.
        problem: &'static str,
    },
    /// The LSM tree failed one of its own checks, which give no offset.
    #[error("{} is damaged: {problem}; {RESTORE}", .path.display())]
    DamagedTree {
        /// The table if it is known, or else the tree's folder.
        path: PathBuf,
        /// What is wrong.
        problem: &'static str,
    },
    /// A later version of Heatsink wrote the file.
    #[error(
        "{} is in format {found}, and this build reads up to {newest}; \
         upgrade heatsink, or choose another --dir",
        .path.display()
    )]
    NewerFormat {
        /// The file.
        path: PathBuf,
        /// Its format version.
        found: u32,
        /// The newest version that this build knows.
        newest: u32,
    },
    /// The disk cannot hold the data twice, which another number of cores takes for a while.
    #[error(
        "moving the data to another number of cores takes about {} MB of free space, \
         and the folder is as it was; start with --cores {cores}, or mend this: {source}",
        .bytes.div_ceil(1 << 20)
    )]
    NoRoomToMove {
        /// The number that the folder has.
        cores: u16,
        /// The size of its trees.
        bytes: u64,
        /// The write that failed.
        source: Arc<StorageError>,
    },
    /// A file that must exist does not.
    #[error("{} is missing; {RESTORE}", .path.display())]
    Missing {
        /// The file.
        path: PathBuf,
    },
}

fn remedy(error: &io::Error) -> &'static str {
    use io::ErrorKind as Kind;
    match error.kind() {
        Kind::PermissionDenied | Kind::ReadOnlyFilesystem => {
            "make it readable and writable for this user, or choose another --dir"
        }
        Kind::StorageFull | Kind::QuotaExceeded => "free some disk space",
        Kind::FileTooLarge => "raise the limit on the size of files (ulimit -f)",
        Kind::NotFound | Kind::NotADirectory | Kind::AlreadyExists => {
            "choose a --dir that is a writable folder, or can be made one"
        }
        _ if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
            "raise the limit on open files (ulimit -n), and start again"
        }
        _ => "check the disk and the kernel's log, and start again",
    }
}

impl StorageError {
    /// Whether a full disk, a quota or the limit on a file's size is the cause. Unlike other
    /// failures this passes, and leaves no doubt about what the disk holds.
    pub fn is_lack_of_room(&self) -> bool {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let Self::Io { source, .. } = self else { return false };
        matches!(source.kind(), StorageFull | QuotaExceeded | FileTooLarge)
    }

    /// The file or folder, if this says that it is damaged, missing or unreadable for good.
    pub fn damaged_path(&self) -> Option<&Path> {
        match self {
            Self::Damaged { path, .. } | Self::DamagedTree { path, .. } => Some(path),
            Self::Missing { path } => Some(path),
            Self::Io { path, source, .. } if source.raw_os_error() == Some(libc::EIO) => Some(path),
            _ => None,
        }
    }

    /// The message without its advice to run a check.
    pub fn finding(&self) -> String {
        self.to_string().trim_end_matches(RESTORE).trim_end_matches("; ").into()
    }

    pub(super) fn io(action: &'static str, path: &Path, source: io::Error) -> Self {
        Self::Io { action, path: path.into(), source: Arc::new(source) }
    }

    pub(super) fn damaged(path: &Path, offset: u64, problem: &'static str) -> Self {
        Self::Damaged { path: path.into(), offset, problem }
    }
}

/// Adds the action and the path to a system error.
pub(super) trait Context<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;

    /// For reading a file that must exist.
    fn needing(self, path: &Path) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|source| StorageError::io(action, path, source))
    }

    fn needing(self, path: &Path) -> Result<T> {
        match self {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(StorageError::Missing { path: path.into() })
            }
            other => other.doing("read", path),
        }
    }
}
