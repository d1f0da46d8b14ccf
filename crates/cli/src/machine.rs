//! This machine's memory. The figures are known on Linux only.

use indicatif::HumanBytes;
use rustix::process::{Resource, getrlimit};
use veilram_base::{Error, Result};

fn kernel_figure(file: &str, name: &str) -> Option<u64> {
    let status = std::fs::read_to_string(file).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(name))?;
    Some(line.trim().strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
}

/// The most memory that this process has held.
pub fn peak_memory() -> Option<u64> {
    kernel_figure("/proc/self/status", "VmHWM:")
}

/// Where this fails, a later size reports the peak of all so far.
pub fn reset_peak_memory() {
    let _ = std::fs::write("/proc/self/clear_refs", "5");
}

/// Refuses a job that needs more than is free, or than the process or its container may have.
pub fn check_memory(needed: f64) -> Result<()> {
    let container = std::fs::read_to_string("/sys/fs/cgroup/memory.max")
        .ok()
        .and_then(|text| text.trim().parse().ok());
    let limits = [
        kernel_figure("/proc/meminfo", "MemAvailable:"),
        getrlimit(Resource::As).current,
        container,
    ];
    match limits.into_iter().flatten().min().filter(|&free| (free as f64) < needed) {
        Some(free) => Err(Error::invalid(format!(
            "this needs about {} of memory, and {} can be had; try a smaller size, or another scheme or machine",
            HumanBytes(needed as u64),
            HumanBytes(free)
        ))),
        None => Ok(()),
    }
}
