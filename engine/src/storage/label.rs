//! The file that says which cluster a data folder belongs to. What it holds is the caller's.

use std::fs;
use std::io::Write;
use std::path::Path;

use bytes::TryGetError;

use super::error::{Context, Result};
use super::files::{self, FolderLock};
use super::{format, manifest};

const MAGIC: format::Magic = b"HEATNODE";
/// Its name in the folder.
pub const FILE: &str = "cluster";
const DRAFT: &str = "cluster.new";

/// Fails if a server is using the folder. It changes nothing.
pub fn check_unused(dir: &Path) -> Result<()> {
    if dir.is_dir() { FolderLock::take(dir).map(drop) } else { Ok(()) }
}

/// Whether a store has ever been opened in the folder.
pub fn has_store(dir: &Path) -> bool {
    dir.join(manifest::FILE).exists()
}

/// The folder's label, if it has one.
pub fn read<T>(
    dir: &Path,
    parse: impl FnOnce(&mut &[u8]) -> Result<T, TryGetError>,
) -> Result<Option<T>> {
    let path = dir.join(FILE);
    if !path.exists() {
        return Ok(None);
    }
    format::unwrap(&path, MAGIC, &fs::read(&path).needing(&path)?, parse).map(Some)
}

/// Replaces the label, durably. The folder is made if absent.
pub fn write(dir: &Path, body: &[u8]) -> Result<()> {
    files::make_folder(dir)?;
    let draft = dir.join(DRAFT);
    let mut file = files::creating().open(&draft).doing("write", &draft)?;
    file.write_all(&format::wrap(MAGIC, body)).doing("write", &draft)?;
    file.sync_all().doing("sync", &draft)?;
    files::rename(&draft, &dir.join(FILE))
}

/// Removes the label, durably.
pub fn remove(dir: &Path) -> Result<()> {
    let path = dir.join(FILE);
    fs::remove_file(&path).doing("remove", &path)?;
    files::sync(dir)
}
