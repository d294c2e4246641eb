//! The disk under the data folder. Nothing is left on it.

use std::io;
use std::path::Path;
use std::time::Duration;

use heatsink_engine::storage::{SyncTimes, time_syncs};
use indicatif::HumanBytes;
use rustix::fs::{FsWord, statfs};

use super::Finding;

const SAMPLES: usize = 300;
const LONGEST_TRIAL: Duration = Duration::from_secs(3);
const SLOW_SYNC: Duration = Duration::from_millis(2);
const LITTLE_SPACE: u64 = 2 << 30;
const TMPFS: FsWord = 0x0102_1994;

pub(super) fn examine(dir: &Path) -> Vec<Finding> {
    // The server would make the folder, in the nearest one that exists.
    let existing = dir.ancestors().find(|it| it.exists()).unwrap_or(Path::new("."));
    let tried = statfs(existing)
        .map_err(io::Error::from)
        .and_then(|filesystem| Ok((filesystem, time_syncs(existing, SAMPLES, LONGEST_TRIAL)?)));
    let (filesystem, SyncTimes { is_direct, mut times }) = match tried {
        Ok(found) => found,
        Err(error) => {
            let finding =
                Finding::new("data folder", format_args!("cannot write in {existing:?}: {error}"));
            return vec![
                finding.fail_if(true, "give this user the folder, or choose another --dir"),
            ];
        }
    };
    let free = filesystem.f_bavail * filesystem.f_bsize as u64;
    let folder = Finding::new("data folder", format_args!("{dir:?}, {} free", HumanBytes(free)))
        .warn_if(
            filesystem.f_type == TMPFS,
            "it is in RAM, and gone after a reboot; choose another --dir",
        )
        .warn_if(filesystem.f_type == rustix::fs::NFS_SUPER_MAGIC, "it is on NFS; use a local disk")
        .warn_if(free < LITTLE_SPACE, "allow twice the data, and 1 GB for the log");
    let direct = Finding::new("O_DIRECT", if is_direct { "supported" } else { "refused" })
        .warn_if(!is_direct, "the log stays durable, but costs more CPU; prefer ext4 or XFS");
    times.sort_unstable();
    let [median, p99] = [50, 99].map(|percent| times[times.len() * percent / 100]);
    let sync = Finding::new("disk sync", format_args!("median {median:.0?}, p99 {p99:.0?}"))
        .warn_if(
            median > SLOW_SYNC,
            "every write takes at least this long; use a local SSD with power-loss protection",
        );
    vec![folder, direct, sync]
}
