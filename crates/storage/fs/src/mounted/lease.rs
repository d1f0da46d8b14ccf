//! A mount's own lease on its locks, and what it has seen of the leases of other mounts.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::record::MountRecord;
use crate::attempt::{Attempt, Fault, Outcome, Refusal};
use crate::format::NodePrefix;
use crate::nodes::Transaction;

/// How often a mount that waits for a lock asks whether the holder still has the vault open.
const PRESENCE_INTERVAL: Duration = Duration::from_millis(500);

/// A mount's claims count only while its record has this count of revocations.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Lease {
    prefix: NodePrefix,
    revocations: u64,
}

#[derive(Clone, Copy, Default)]
enum LeaseState {
    #[default]
    NoLocks,
    /// Holds the lease and the time of its last heartbeat.
    Held(Lease, Instant),
    /// Nothing may change until the programs have released all the locks that they believe to hold.
    /// The mount cannot tell which files a lock guards, nor which processes work under it.
    Lost,
}

/// What this mount has seen of the mounts whose locks it wanted.
#[derive(Default)]
pub(super) struct HolderWatch {
    /// Each holder's count of heartbeats, and when that count was first seen.
    heartbeats: HashMap<NodePrefix, (u64, Instant)>,
    presence_asked_at: Option<Instant>,
}

impl Lease {
    pub fn of(record: &MountRecord) -> Self {
        Self { prefix: record.prefix, revocations: record.revocations }
    }

    /// Makes the transaction commit only while the lease holds.
    pub fn check(self, transaction: &mut Transaction<'_>) -> Attempt<MountRecord> {
        let record = transaction.record(self.prefix)?;
        Ok(record.filter(|record| Self::of(record) == self).ok_or(Refusal::LockLost)?)
    }
}

/// Whether this mount holds locks, or has lost them.
#[derive(Default)]
pub(super) struct OwnLease(Mutex<LeaseState>);

impl OwnLease {
    pub fn is_lost(&self) -> bool {
        matches!(*self.0.lock(), LeaseState::Lost)
    }

    pub fn begin(&self, lease: Lease) {
        let mut state = self.0.lock();
        if !matches!(*state, LeaseState::Lost) {
            *state = LeaseState::Held(lease, Instant::now());
        }
    }

    pub fn end(&self) {
        *self.0.lock() = LeaseState::NoLocks;
    }

    /// Runs `act` with the lease that it has to check, if there is one, and notes its loss.
    pub fn guard<T>(&self, act: impl FnOnce(Option<Lease>) -> Outcome<T>) -> Outcome<T> {
        let lease = match *self.0.lock() {
            LeaseState::NoLocks => None,
            LeaseState::Held(lease, _) => Some(lease),
            LeaseState::Lost => return Err(Refusal::LockLost.into()),
        };
        let outcome = act(lease);
        if matches!(outcome, Err(Fault::Refused(Refusal::LockLost))) {
            let mut state = self.0.lock();
            if matches!(*state, LeaseState::Held(held, _) if Some(held) == lease) {
                *state = LeaseState::Lost;
            }
        }
        outcome
    }

    /// Returns the lease, if it is held and has had no heartbeat for `interval`.
    pub fn due_for_renewal(&self, interval: Duration) -> Option<Lease> {
        match *self.0.lock() {
            LeaseState::Held(lease, renewed_at) if renewed_at.elapsed() >= interval => Some(lease),
            _ => None,
        }
    }

    pub fn note_renewed(&self, at: Instant) {
        if let LeaseState::Held(_, renewed_at) = &mut *self.0.lock() {
            *renewed_at = at;
        }
    }
}

impl HolderWatch {
    /// Starts every holder's silence anew.
    pub fn forget_all(&mut self) {
        self.heartbeats.clear();
    }

    pub fn keep_only(&mut self, mounts: &[NodePrefix]) {
        self.heartbeats.retain(|prefix, _| mounts.contains(prefix));
    }

    /// Returns whether it is time to ask again who has the store open, and notes that it is asked.
    pub fn may_ask_presence(&mut self) -> bool {
        let is_due = self.presence_asked_at.is_none_or(|at| at.elapsed() >= PRESENCE_INTERVAL);
        if is_due {
            self.presence_asked_at = Some(Instant::now());
        }
        is_due
    }

    /// Takes a delay off every holder's silence.
    pub fn excuse(&mut self, delay: Duration) {
        self.heartbeats.values_mut().for_each(|(_, since)| *since += delay);
    }

    /// Returns whether a record that was read after `looked_at` has had no heartbeat for its
    /// timeout.
    pub fn is_silent(&mut self, record: &MountRecord, looked_at: Instant) -> bool {
        let first_sight = (record.heartbeats, Instant::now());
        let seen = self.heartbeats.entry(record.prefix).or_insert(first_sight);
        if seen.0 != record.heartbeats {
            *seen = first_sight;
        }
        looked_at.saturating_duration_since(seen.1) > record.timeout
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_of_the_vault_is_no_silence_of_the_holder() {
        let mut record = MountRecord::default();
        let mut holders = HolderWatch::default();
        record.timeout = Duration::from_secs(30);
        let after = |seconds| Instant::now() + Duration::from_secs(seconds);
        assert!(!holders.is_silent(&record, after(0)));
        holders.excuse(Duration::from_secs(600));
        assert!(!holders.is_silent(&record, after(610)));
        assert!(holders.is_silent(&record, after(631)));
    }
}
