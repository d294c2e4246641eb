//! Times the kind of write that a log makes.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use super::buffer::{Aligned, BLOCK};
use super::files::FILE_MODE;

/// What [`time_syncs`] found.
pub struct SyncTimes {
    /// Whether the filesystem lets writes pass the page cache.
    pub is_direct: bool,
    /// At least one.
    pub times: Vec<Duration>,
}

/// Makes up to `count` synced writes of one block, to a file in `dir` that has no name by then.
pub fn time_syncs(dir: &Path, count: usize, within: Duration) -> io::Result<SyncTimes> {
    let path = dir.join(format!(".heatsink-probe-{:016x}", fastrand::u64(..)));
    let plain = OpenOptions::new().write(true).create_new(true).mode(FILE_MODE).open(&path)?;
    let open =
        |flags| OpenOptions::new().write(true).custom_flags(libc::O_DSYNC | flags).open(&path);
    let (direct, buffered) = (open(libc::O_DIRECT), open(0));
    fs::remove_file(&path)?;
    let (is_direct, file) = (direct.is_ok(), direct.or(buffered)?);
    plain.write_all_at(&vec![0; count * BLOCK], 0)?;
    plain.sync_all()?;

    let mut block = Aligned::with_capacity(BLOCK);
    block.resize(BLOCK);
    fastrand::fill(&mut block);
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || (times.len() < count && began.elapsed() < within) {
        let started = Instant::now();
        file.write_all_at(&block, (times.len() * BLOCK) as u64)?;
        times.push(started.elapsed());
    }
    Ok(SyncTimes { is_direct, times })
}
