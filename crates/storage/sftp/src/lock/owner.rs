//! Names that say which process they belong to, so that its neighbours can tell when it is dead.

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use veilram_crypto::{Entropy, checksum};

use crate::folder::random_name;

/// Names the set of processes that share this one's process numbers, if the system tells.
fn neighbourhood() -> Option<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = std::fs::read_link("/proc/self/ns/pid").ok()?;
    Some(hex::encode(&checksum(format!("{boot}{}", namespace.display()).as_bytes())[..10]))
}

/// Returns a new name of the form `NEIGHBOURHOOD-PROCESS-RANDOM`.
pub(super) fn new_name(entropy: &Entropy) -> String {
    let neighbourhood = neighbourhood().unwrap_or_else(|| random_name(entropy));
    format!("{neighbourhood}-{}-{}", std::process::id(), random_name(entropy))
}

/// Whether the process that made the name has certainly ended.
pub(super) fn is_dead(name: &str) -> bool {
    let mut parts = name.split('-');
    let is_neighbour = neighbourhood().is_some_and(|own| parts.next() == Some(&own));
    let process = parts.next().and_then(|number| Pid::from_raw(number.parse().ok()?));
    is_neighbour && process.is_some_and(|process| test_kill_process(process) == Err(Errno::SRCH))
}
