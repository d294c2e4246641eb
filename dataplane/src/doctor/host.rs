//! The kernel, the limits of this process, and its CPUs and memory.

use std::fs;

use indicatif::HumanBytes;
use rlimit::Resource;

use super::Finding;
use crate::listener::BACKLOG;
use crate::reactor::Ring;
use crate::server::{read_credentials, ring_remedy};
use crate::settings::{Values, machine};

const OLDEST_KERNEL: [u32; 2] = [6, 1];
/// Beside its clients, a server opens about this many files for each core.
const FILES_PER_CORE: u64 = 64;

fn read(path: &str) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

pub(super) fn examine(values: &Values) -> Vec<Finding> {
    let always = [
        Finding::new("settings", "valid"),
        kernel(&read("/proc/sys/kernel/osrelease").unwrap_or_default()),
        rings(values.cores),
        open_files(values),
        cpus(values.cores),
    ];
    let mut findings = Vec::from(always);
    if let Err(error) = read_credentials(&mut values.clone()) {
        findings[0] = Finding::new("settings", "refused").fail_if(true, error);
    }
    let where_known = [memory(values.maxmemory), backlog(), clock(), governor()];
    findings.extend(where_known.into_iter().flatten());
    findings
}

fn kernel(release: &str) -> Finding {
    let mut numbers = release.split(|it: char| !it.is_ascii_digit()).map(|it| it.parse().ok());
    let version = numbers.next().flatten().zip(numbers.next().flatten()).map(<[u32; 2]>::from);
    // A distribution may have given an older kernel all that is needed, which the rings then show.
    Finding::new("kernel", format_args!("Linux {}", release.escape_debug()))
        .warn_if(version.is_some_and(|it| it < OLDEST_KERNEL), "Heatsink needs Linux 6.1 or later")
}

/// Makes as many rings as a server would, since together they meet the limit on locked memory.
fn rings(cores: usize) -> Finding {
    let locked = match Resource::MEMLOCK.get_soft() {
        Ok(bytes) if bytes != rlimit::INFINITY => HumanBytes(bytes).to_string(),
        _ => "any amount".into(),
    };
    match (0..cores).map(|_| Ring::new()).collect::<Result<Vec<_>, _>>() {
        Ok(_rings) => {
            let background = crate::background::executor().err();
            Finding::new("io_uring", format_args!("a ring for each core; {locked} may be locked"))
                .fail_if(
                    background.is_some(),
                    background.map(|it| it.to_string()).unwrap_or_default(),
                )
        }
        Err(error) => Finding::new("io_uring", &error).fail_if(true, ring_remedy(&error)),
    }
}

fn open_files(values: &Values) -> Finding {
    let limit = Resource::NOFILE.get_soft().unwrap_or(rlimit::INFINITY);
    let wanted = values.maxclients as u64 + FILES_PER_CORE * values.cores as u64;
    Finding::new("open files", format_args!("up to {limit}, for {} clients", values.maxclients))
        .warn_if(
            limit < wanted,
            format_args!("raise ulimit -n or LimitNOFILE to {wanted}, or lower --maxclients"),
        )
}

fn cpus(cores: usize) -> Finding {
    let (in_set, usable) =
        (core_affinity::get_core_ids().map_or(0, |it| it.len()), machine::allowed_cpus());
    Finding::new(
        "CPUs",
        format_args!("{in_set} in the CPU set, {usable} usable, for {cores} cores"),
    )
    .warn_if(cores > usable, format_args!("cores would share CPUs; use --cores {usable}"))
    .warn_if(
        usable < in_set,
        "a CPU quota pauses all cores at once when it runs out; \
             give the process a CPU set instead (--cpuset-cpus, AllowedCPUs=)",
    )
}

fn memory(maxmemory: u64) -> Option<Finding> {
    let available = machine::memory_bytes()?;
    let most = available.saturating_sub(64 << 20) / 5 * 4;
    let limit = if maxmemory == 0 { "no limit".into() } else { HumanBytes(maxmemory).to_string() };
    let fact = format!("{limit} of {}", HumanBytes(available));
    let remedy =
        format!("the kernel may end the server; set --maxmemory to at most {}mb", most >> 20);
    Some(Finding::new("memory", fact).warn_if(maxmemory == 0 || maxmemory > most, remedy))
}

fn backlog() -> Option<Finding> {
    let most: i32 = read("/proc/sys/net/core/somaxconn")?.parse().ok()?;
    let remedy =
        format!("a burst of connections would be slow; set net.core.somaxconn to {BACKLOG}");
    Some(Finding::new("listen queue", most).warn_if(most < BACKLOG, remedy))
}

fn clock() -> Option<Finding> {
    let source = read("/sys/devices/system/clocksource/clocksource0/current_clocksource")?;
    let is_slow = ["hpet", "acpi_pm", "jiffies"].contains(&source.as_str());
    let remedy =
        "reading this clock takes a system call; boot with clocksource=tsc if the CPU allows";
    Some(Finding::new("clock", source).warn_if(is_slow, remedy))
}

fn governor() -> Option<Finding> {
    let governor = read("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")?;
    let remedy = "for steady latency, run cpupower frequency-set --governor performance";
    Some(Finding::new("CPU governor", &governor).warn_if(governor != "performance", remedy))
}

#[test]
fn a_kernel_is_judged_by_its_numbers() {
    let grades =
        ["5.15.0-91-generic", "6.1.0-18-amd64", "6.12.3", "10.0"].map(|it| kernel(it).grade);
    assert_eq!(grades.map(|grade| grade == super::Grade::Good), [false, true, true, true]);
}
