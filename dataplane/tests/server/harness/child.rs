//! The system calls that shape or signal a test's own child process.

#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

const NOBODY: u32 = 65_534;

fn checked(result: libc::c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Covers the case that no destructor does: the test binary itself being killed.
pub(super) fn die_with_this_thread(command: &mut Command) {
    // SAFETY: between fork and exec the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(|| checked(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))) };
}

pub(super) fn signal(child: &mut Child, signal: libc::c_int) {
    if child.try_wait().expect("the child's status").is_none() {
        // SAFETY: `kill` takes no pointer. The child is not reaped, so the id is still its own.
        checked(unsafe { libc::kill(child.id().cast_signed(), signal) }).expect("signal the child");
    }
}

/// Runs the command as `nobody` if the tests run as root, whom file permissions do not bind.
pub fn drop_root(command: &mut Command) {
    // SAFETY: `geteuid` has no precondition.
    if unsafe { libc::geteuid() } == 0 {
        command.uid(NOBODY).gid(NOBODY);
    }
}

/// Starts the command with these limits on open files.
pub fn limit_open_files(command: &mut Command, soft: u64, hard: u64) {
    let limit = libc::rlimit { rlim_cur: soft, rlim_max: hard };
    // SAFETY: the closure makes one system call, on a value that it owns, and allocates nothing.
    unsafe { command.pre_exec(move || checked(libc::setrlimit(libc::RLIMIT_NOFILE, &limit))) };
}

/// Makes `io_uring_setup` fail with `EPERM` for the command, as Docker's default profile does.
pub fn deny_io_uring(command: &mut Command) {
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, libc::SYS_io_uring_setup as u32, 1),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let (on, unused): (libc::c_ulong, libc::c_ulong) = (1, 0);
    // SAFETY: the closure makes two system calls and allocates nothing. `program` points into the
    // closure's own `filter`, which outlives the call that copies it.
    unsafe {
        command.pre_exec(move || {
            let program =
                libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
            checked(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, unused, unused, unused))?;
            let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
            checked(libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program))
        })
    };
}

/// Gives this thread, and what it starts from now on, a network namespace of its own.
pub(super) fn unshare_network() -> io::Result<()> {
    // SAFETY: `unshare` takes no pointer, and this flag changes nothing that Rust relies on.
    checked(unsafe { libc::unshare(libc::CLONE_NEWNET) })
}

/// Moves this thread to a network namespace that the test has made.
pub(super) fn enter_network(namespace: &std::fs::File) {
    let descriptor = std::os::fd::AsRawFd::as_raw_fd(namespace);
    // SAFETY: `setns` takes no pointer, and the descriptor is open.
    checked(unsafe { libc::setns(descriptor, libc::CLONE_NEWNET) }).expect("enter the namespace");
}
