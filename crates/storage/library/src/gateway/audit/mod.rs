//! The leak test: what the store sees of the gateway, alone and with the help of a reader.

pub(super) mod arrays;
mod collusion;

use veilram_audit::{Findings, Leak};
use veilram_error::Result;

/// The leaks that [`run`] can plant.
pub const LEAKS: &[Leak] =
    &[Leak::SameOrder, Leak::WaitingElsewhere, Leak::AnsweredFromCache, Leak::JoinedRead];

/// Examines both layouts. It stops at the first part that leaks.
pub fn run(seed: u64, leak: Option<Leak>) -> Result<Findings> {
    // The partitions are the vault's, so the store's own view of them is examined by the vault's audit.
    let parts = [arrays::run, collusion::run, veilram_vault::audit::run_on_partitions];
    let mut findings = Findings::default();
    for part in parts {
        if !findings.shows_a_leak() {
            let Findings { checks, sights } = part(seed, leak)?;
            findings.checks.extend(checks);
            findings.sights.extend(sights);
        }
    }
    Ok(findings)
}
