//! The system calls that the standard library lacks.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

fn check(result: libc::c_int) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Lengthens a file to `len` bytes with zeros, with disk space behind them where the
/// filesystem can promise that.
pub(super) fn allocate(file: &File, len: u64) -> io::Result<()> {
    let signed = libc::off_t::try_from(len).map_err(io::Error::other)?;
    loop {
        // SAFETY: the call takes no pointer, and `file` keeps the descriptor open.
        match check(unsafe { libc::fallocate(file.as_raw_fd(), 0, 0, signed) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
                return file.set_len(len);
            }
            other => return other,
        }
    }
}

/// The bytes of a filesystem.
pub(super) struct DiskSpace {
    pub size: u64,
    /// What a user other than root may still take.
    pub free: u64,
}

/// Measures the filesystem that holds `file`.
pub(super) fn disk_space(file: &File) -> io::Result<DiskSpace> {
    let mut found = std::mem::MaybeUninit::<libc::statvfs>::uninit();
    // SAFETY: `found` has room for the answer, and `file` keeps the descriptor open.
    check(unsafe { libc::fstatvfs(file.as_raw_fd(), found.as_mut_ptr()) })?;
    // SAFETY: the call has succeeded, and so has filled it.
    let found = unsafe { found.assume_init() };
    Ok(match found.f_blocks {
        // It has no size, as a tmpfs without a limit.
        0 => DiskSpace { size: 1 << 60, free: 1 << 60 },
        all => DiskSpace { size: all * found.f_frsize, free: found.f_bavail * found.f_frsize },
    })
}

/// Starts writing a file's dirty pages, and does not wait. The next sync reports any failure.
pub(super) fn start_writeback(file: &File) {
    // SAFETY: the call takes no pointer, and `file` keeps the descriptor open.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

/// Confines the calling thread to one CPU.
pub(super) fn pin_thread(cpu: usize) -> io::Result<()> {
    let bits = libc::c_ulong::BITS as usize;
    let mut mask: Vec<libc::c_ulong> = vec![0; cpu / bits + 1];
    mask[cpu / bits] = 1 << (cpu % bits);
    // SAFETY: the kernel reads at most the given size, which is that of `mask`.
    check(unsafe { libc::sched_setaffinity(0, size_of_val(&*mask), mask.as_ptr().cast()) })
}

/// Keeps the calling thread from preempting others when it wakes, and gives it a little less of
/// the CPU. On Linux that leaves the other threads alone.
pub(super) fn run_in_background() {
    // SAFETY: all zeros are a valid `sched_param`, and the only one that this policy takes. The
    // kernel reads it during the call. Where either call is refused, the thread runs as it did.
    unsafe {
        libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed());
        libc::nice(1);
    }
}

/// How many files the process may have open.
pub(super) fn open_files_limit() -> usize {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` has room for the answer. The call fails only for a bad resource or pointer.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) };
    usize::try_from(limit.rlim_cur).unwrap_or(usize::MAX)
}

/// The time since the machine started. Unlike the monotonic clock, it counts through suspension.
#[inline]
pub fn boot_time() -> std::time::Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only fills in `time`.
    check(unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &raw mut time) })
        .expect("every kernel with io_uring has this clock");
    std::time::Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
