//! What the benchmark asks of Linux: CPU sets, CPU time, and children that cannot outlive it.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::ClockId;

fn cpu_set(cpus: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    set
}

fn members(set: &CpuSet) -> Vec<usize> {
    (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect()
}

/// The CPUs on which this thread may run.
pub fn allowed_cpus() -> Result<Vec<usize>> {
    Ok(members(&sched_getaffinity(None)?))
}

/// Keeps this thread, and those it starts from now on, on `cpu`.
pub fn pin(cpu: usize) -> Result<()> {
    ensure!(cpu < CpuSet::MAX_CPU, "there is no CPU {cpu}");
    sched_setaffinity(None, &cpu_set(&[cpu]))
        .with_context(|| format!("cannot run on CPU {cpu}; choose one that `taskset -p $$` allows"))
}

/// The numbered entries of a folder under `/proc`.
fn pids_in(folder: &str) -> impl Iterator<Item = i32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// A child process on chosen CPUs. It is killed, with its own children, when this is dropped.
pub struct Confined {
    child: Child,
    cpus: Vec<usize>,
}

impl Confined {
    /// Starts `command` on `cpus`. The kernel kills it if the calling thread ends first.
    pub fn spawn(command: &mut Command, cpus: &[usize]) -> Result<Self> {
        let set = cpu_set(cpus);
        let prepare = move || {
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
            Ok(sched_setaffinity(None, &set)?)
        };
        // SAFETY: `prepare` makes two system calls. It neither allocates nor takes a lock.
        let started = unsafe { command.process_group(0).pre_exec(prepare) }.spawn();
        let child =
            started.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self { child, cpus: cpus.to_vec() })
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The process, for its pipes and its exit status.
    pub fn child(&mut self) -> &mut Child {
        &mut self.child
    }

    /// Brings back threads that are allowed on other CPUs, as io_uring's workers are at birth.
    pub fn gather_threads(&self) {
        for thread in pids_in(&format!("/proc/{}/task", self.pid())).map(Pid::from_raw) {
            let allowed = sched_getaffinity(thread).map(|set| members(&set)).unwrap_or_default();
            if allowed.iter().any(|cpu| !self.cpus.contains(cpu)) {
                // The thread may have ended meanwhile.
                let _ = sched_setaffinity(thread, &cpu_set(&self.cpus));
            }
        }
    }
}

impl Drop for Confined {
    fn drop(&mut self) {
        // Once the child has been reaped, its id may belong to a stranger.
        if let Ok(None) = self.child.try_wait() {
            let _ = rustix::process::kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

/// The CPU time of all threads of one process, ended ones included.
fn own_cpu_time(pid: i32) -> io::Result<Duration> {
    let mut clock = 0;
    // SAFETY: the pointer is to a live local of the right type.
    let error = unsafe { libc::clock_getcpuclockid(pid, &mut clock) };
    if error != 0 {
        return Err(io::Error::from_raw_os_error(error));
    }
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: as above.
    if unsafe { libc::clock_gettime(clock, &mut time) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

struct Relative {
    pid: i32,
    parent: i32,
    reaped_children_ticks: u64,
}

impl Relative {
    fn read(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The program's name, in brackets, may hold anything. Field 3 of proc_pid_stat(5) follows.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<&str> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self { pid, parent: field(4)? as i32, reaped_children_ticks: field(16)? + field(17)? })
    }
}

/// The CPU time of process `pid` and all its descendants, living or ended.
pub fn cpu_time(pid: u32) -> Result<Duration> {
    let everyone: Vec<Relative> = pids_in("/proc").filter_map(Relative::read).collect();
    let mut family: Vec<&Relative> = everyone.iter().filter(|p| p.pid as u32 == pid).collect();
    ensure!(!family.is_empty(), "there is no process {pid}");
    let tick = Duration::from_secs(1) / rustix::param::clock_ticks_per_second() as u32;
    let mut total = Duration::ZERO;
    while let Some(member) = family.pop() {
        // A child may end between the listing and this call.
        total += own_cpu_time(member.pid).unwrap_or_default();
        total += tick.mul_f64(member.reaped_children_ticks as f64);
        family.extend(everyone.iter().filter(|process| process.parent == member.pid));
    }
    Ok(total)
}

/// The RAM that process `pid` occupies.
pub fn resident_bytes(pid: u32) -> Result<usize> {
    let sizes = fs::read_to_string(format!("/proc/{pid}/statm"))?;
    let pages: usize = sizes.split(' ').nth(1).context("statm has no resident size")?.parse()?;
    Ok(pages * rustix::param::page_size())
}

/// The most RAM that process `pid` has occupied.
pub fn peak_resident_bytes(pid: u32) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(line.context("status has no peak size")?.trim().parse::<u64>()? * 1024)
}

/// The CPU time of the calling thread.
pub fn thread_cpu_time() -> Duration {
    read_clock(ClockId::ThreadCPUTime)
}

/// The time on a clock that all processes share. Unlike an `Instant`, it can be sent to them.
pub fn now() -> Duration {
    read_clock(ClockId::Monotonic)
}

fn read_clock(clock: ClockId) -> Duration {
    let time = rustix::time::clock_gettime(clock);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Whether `folder` lives in RAM, where a sync costs nothing.
pub fn is_in_memory(folder: &Path) -> Result<bool> {
    let found = rustix::fs::statfs(folder).with_context(|| {
        format!("cannot use the folder {}; choose another --dir", folder.display())
    })?;
    Ok(found.f_type == libc::TMPFS_MAGIC as rustix::fs::FsWord)
}

/// Allows as many open sockets as the system lets this user have.
pub fn raise_file_limit() -> Result<()> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Read};
    use std::process::Stdio;

    use super::*;

    #[test]
    fn a_grandchild_is_pinned_counted_and_stopped() {
        let work = "i=0; while [ $i -lt 20000 ]; do i=$((i+1)); done; echo done; exec sleep 60";
        let mut command = Command::new("sh");
        command.args(["-c", &format!("({work}) & echo $!; wait")]).stdout(Stdio::piped());
        let cpus = &allowed_cpus().unwrap()[..1];
        let mut process = Confined::spawn(&mut command, cpus).unwrap();
        let mut output = BufReader::new(process.child().stdout.take().unwrap());
        let lines: Vec<String> = output.by_ref().lines().take(2).map(Result::unwrap).collect();
        let grandchild = lines.iter().find_map(|line| line.parse().ok()).unwrap();

        assert_eq!(members(&sched_getaffinity(Pid::from_raw(grandchild)).unwrap()), cpus);
        let worked = own_cpu_time(grandchild).unwrap();
        assert!(cpu_time(process.pid()).unwrap() > worked);
        drop(process);
        let stopped = std::time::Instant::now();
        assert_eq!(output.read(&mut [0]).unwrap(), 0);
        assert!(stopped.elapsed() < Duration::from_secs(50), "it ended only by itself");
    }
}
