//! This machine's memory. The figures are known on Linux only.

use std::path::Path;

use rustix::process::{Resource, getrlimit};
use veilram_error::{Error, Result};

/// Reads a line such as `VmHWM: 12 kB` from a file in `/proc`, and returns it in bytes.
fn kernel_figure(file: &str, name: &str) -> Option<u64> {
    let status = std::fs::read_to_string(file).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(name))?;
    Some(line.trim().strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
}

fn own_figure(name: &str) -> Option<u64> {
    kernel_figure("/proc/self/status", name)
}

/// Returns the most memory that this process has held, in bytes.
pub fn peak_memory() -> Option<u64> {
    own_figure("VmHWM:")
}

/// Starts [`peak_memory`] afresh. Where the kernel refuses, it goes on reporting the peak since the
/// process began.
pub fn reset_peak_memory() {
    let _ = std::fs::write("/proc/self/clear_refs", "5");
}

/// Returns the least memory limit of the control groups that `membership` names, and of the groups
/// above them. Both versions of control groups are read.
fn cgroup_limit(root: &Path, membership: &str) -> Option<u64> {
    let groups =
        membership.lines().filter_map(|line| match line.split_once(':')?.1.split_once(':')? {
            ("", group) => Some((root.to_owned(), group, "memory.max")),
            ("memory", group) => Some((root.join("memory"), group, "memory.limit_in_bytes")),
            _ => None,
        });
    let files = groups.flat_map(|(top, group, name)| {
        Path::new(group.trim_start_matches('/')).ancestors().map(move |up| top.join(up).join(name))
    });
    files.filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

/// Returns how many more bytes this process can get.
fn free_memory() -> Option<u64> {
    let membership = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    // Each limit is paired with the figure of this process that counts against it.
    let limits = [
        (getrlimit(Resource::As).current, "VmSize:"),
        (getrlimit(Resource::Data).current, "VmData:"),
        (cgroup_limit(Path::new("/sys/fs/cgroup"), &membership), "RssAnon:"),
    ];
    let left = |(limit, used): (Option<u64>, _)| {
        Some(limit?.saturating_sub(own_figure(used).unwrap_or(0)))
    };
    limits.into_iter().filter_map(left).chain(kernel_figure("/proc/meminfo", "MemAvailable:")).min()
}

/// Refuses work that needs more bytes than are free, or than the process or its container may still
/// have.
pub fn check_memory(needed: f64) -> Result<()> {
    match free_memory().filter(|&free| (free as f64) < needed) {
        Some(free) => Err(Error::invalid(format!(
            "this needs about {:.0} MB of memory, and {} MB can be had; try a smaller size, or \
             another scheme or machine",
            needed / 1e6,
            free / 1_000_000
        ))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_of_a_group_above_counts() {
        let root = tempfile::tempdir().unwrap();
        let service = root.path().join("system.slice/table.service");
        std::fs::create_dir_all(service.join("main")).unwrap();
        std::fs::write(service.join("main/memory.max"), "max\n").unwrap();
        std::fs::write(service.join("memory.max"), "4096\n").unwrap();
        let membership = "1:cpu:/other\n0::/system.slice/table.service/main\n";
        assert_eq!(cgroup_limit(root.path(), membership), Some(4096));
        assert_eq!(cgroup_limit(root.path(), "0::/\n"), None);
    }
}
