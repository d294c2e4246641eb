//! What this process may use of the machine, for the defaults that depend on it.

use std::fs;
use std::num::NonZero;
use std::path::Path;

/// Honours the affinity mask and the cgroup's CPU quota.
pub(crate) fn allowed_cpus() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// The RAM, or the tightest cgroup limit above this process where that is less.
pub(crate) fn memory_bytes() -> Option<u64> {
    memory_bytes_under(Path::new("/"))
}

fn memory_bytes_under(root: &Path) -> Option<u64> {
    let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let ram = read(Path::new("proc/meminfo")).lines().find_map(|line| {
        let kilobytes = line.strip_prefix("MemTotal:")?.strip_suffix("kB")?;
        kilobytes.trim().parse::<u64>().ok()?.checked_mul(1024)
    });
    let groups = read(Path::new("proc/self/cgroup"));
    let limits = groups.lines().filter_map(memory_group).flat_map(|(mount, group, file)| {
        // A limit on any ancestor binds too. "max", meaning none, does not parse.
        group.ancestors().filter_map(move |ancestor| {
            read(&Path::new(mount).join(ancestor).join(file)).trim().parse::<u64>().ok()
        })
    });
    limits.chain(ram).min()
}

/// For a line of `/proc/self/cgroup` that governs memory: its mount, group and limit file.
fn memory_group(line: &str) -> Option<(&'static str, &Path, &'static str)> {
    let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
    let group = Path::new(group);
    if controllers.is_empty() {
        return Some(("sys/fs/cgroup", group, "memory.max"));
    }
    let governs_memory = controllers.split(',').any(|controller| controller == "memory");
    governs_memory.then_some(("sys/fs/cgroup/memory", group, "memory.limit_in_bytes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory_with(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [("proc/meminfo", "MemTotal:    1000 kB\n")].iter().chain(files) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        memory_bytes_under(root.path())
    }

    #[test]
    fn the_tightest_limit_wins() {
        assert_eq!(memory_with(&[]), Some(1_024_000));
        let unified = [
            ("proc/self/cgroup", "0::/a/b\n"),
            ("sys/fs/cgroup/a/b/memory.max", "max\n"),
            ("sys/fs/cgroup/a/memory.max", "4096\n"),
            ("sys/fs/cgroup/memory.max", "8192\n"),
        ];
        assert_eq!(memory_with(&unified), Some(4096));
        let legacy = |limit| {
            memory_with(&[
                ("proc/self/cgroup", "5:cpu,cpuacct:/x\n4:memory:/unmounted\n"),
                ("sys/fs/cgroup/memory/memory.limit_in_bytes", limit),
            ])
        };
        assert_eq!(legacy("2048\n"), Some(2048));
        assert_eq!(legacy("9223372036854771712\n"), Some(1_024_000));
    }
}
