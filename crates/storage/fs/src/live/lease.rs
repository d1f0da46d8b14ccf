//! Taking locks away from a mount that has died, and keeping that mount from doing harm if it has
//! only stalled.
//!
//! A holder counts heartbeats in its record. A mount that wants one of its locks watches that count
//! by its own clock, and revokes all of the holder's claims once the count has stood still for the
//! holder's timeout. Safety rests on no clock: each transaction of a holder checks that its record
//! has not been revoked.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::lock_table::Claim;
use super::record::Record;
use super::{Fault, Live, Outcome, Refusal};
use crate::Attempt;
use crate::format::{Orphan, Stem, Superblock};
use crate::transaction::Transaction;

const HEARTBEATS_PER_TIMEOUT: u32 = 6;
/// How often a mount that waits for a lock asks whether the holder still has the vault open.
const PRESENCE_INTERVAL: Duration = Duration::from_millis(500);
/// A look at the vault that takes longer was held up, and so were the holder's heartbeats.
const LONGEST_LOOK: Duration = Duration::from_secs(1);

/// The state of its record in which a mount's claims count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Lease {
    stem: Stem,
    revocations: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) enum LeaseState {
    #[default]
    NoLocks,
    /// With the time of the last heartbeat.
    Held(Lease, Instant),
    /// Nothing may change until the programs have released all the locks that they believe to hold.
    /// The mount cannot tell which files a lock guards, nor which processes work under it.
    Lost,
}

/// What this mount has seen of the mounts whose locks it wanted.
#[derive(Default)]
pub(super) struct Rivals {
    /// Each one's count of heartbeats, and when that count was first seen.
    heartbeats: HashMap<Stem, (u64, Instant)>,
    presence_asked_at: Option<Instant>,
}

impl Lease {
    pub fn of(record: &Record) -> Self {
        Self { stem: record.stem, revocations: record.revocations }
    }

    /// Makes the transaction commit only while the lease holds.
    pub fn check(self, transaction: &mut Transaction<'_>) -> Attempt<Record> {
        let record = transaction.record(self.stem)?;
        Ok(record.filter(|record| Self::of(record) == self).ok_or(Refusal::LockLost)?)
    }
}

impl Live {
    pub(super) fn has_lost_locks(&self) -> bool {
        matches!(*self.lease.lock(), LeaseState::Lost)
    }

    pub(super) fn begin_lease(&self, lease: Lease) {
        let mut state = self.lease.lock();
        if !matches!(*state, LeaseState::Lost) {
            *state = LeaseState::Held(lease, Instant::now());
        }
    }

    pub(super) fn end_lease(&self) {
        *self.lease.lock() = LeaseState::NoLocks;
    }

    /// Runs `act` with the lease that it has to check, if there is one, and notes its loss.
    pub(super) fn under_lease<T>(
        &self,
        act: impl FnOnce(Option<Lease>) -> Outcome<T>,
    ) -> Outcome<T> {
        let lease = match *self.lease.lock() {
            LeaseState::NoLocks => None,
            LeaseState::Held(lease, _) => Some(lease),
            LeaseState::Lost => return Err(Refusal::LockLost.into()),
        };
        let outcome = act(lease);
        if matches!(outcome, Err(Fault::Refused(Refusal::LockLost))) {
            let mut state = self.lease.lock();
            if matches!(*state, LeaseState::Held(held, _) if Some(held) == lease) {
                *state = LeaseState::Lost;
            }
        }
        outcome
    }

    /// Fails if the locks were lost as of the last access. It makes no access of its own.
    pub(super) fn check_lease(&self) -> Outcome<()> {
        self.change(&[], |_, _| Ok(()))
    }

    /// Shows that this mount lives, if it has locks and that is due. Call it several times a second.
    pub fn renew_lease(&self) -> Outcome<()> {
        let LeaseState::Held(lease, renewed_at) = *self.lease.lock() else { return Ok(()) };
        if renewed_at.elapsed() < self.settings.lock_timeout / HEARTBEATS_PER_TIMEOUT {
            return Ok(());
        }
        let start = Instant::now();
        self.change(&[], |transaction, _| {
            let mut record = lease.check(transaction)?;
            record.heartbeats += 1;
            transaction.store_record(&record);
            Ok(())
        })?;
        if let LeaseState::Held(_, renewed_at) = &mut *self.lease.lock() {
            *renewed_at = start;
        }
        Ok(())
    }

    pub(super) fn other_mounts(&self, superblock: &Superblock) -> Vec<Stem> {
        let ours = self.fs.staging.lock();
        let stem = |orphan: &Orphan| match orphan {
            Orphan::Limbo(nodes) if !ours.contains(&nodes.stem) => Some(nodes.stem),
            _ => None,
        };
        superblock.orphans.iter().filter_map(stem).collect()
    }

    /// A claim of another mount that blocks `wanted`, with that mount's record.
    pub(super) fn rival(
        &self,
        transaction: &mut Transaction<'_>,
        wanted: &Claim,
    ) -> Attempt<Option<(Record, Claim)>> {
        for stem in self.other_mounts(&transaction.superblock) {
            let Some(record) = transaction.record(stem)? else { continue };
            let claims = transaction.claims(&record)?;
            if let Some(claim) = claims.into_iter().find(|claim| claim.blocks(wanted)) {
                return Ok(Some((record, claim)));
            }
        }
        Ok(None)
    }

    /// A claim that blocks `wanted` now, after those of dead mounts were revoked.
    pub(super) fn living_rival(
        &self,
        wanted: &Claim,
        rivals: &mut Rivals,
    ) -> Outcome<Option<Claim>> {
        loop {
            let looked_at = Instant::now();
            // An outage that hides the heartbeats from us may keep the holder from making them.
            self.refresh().inspect_err(|_| rivals.heartbeats.clear())?;
            let rival = self.change_unfenced(&[], |transaction, _| {
                let mounts = self.other_mounts(&transaction.superblock);
                rivals.heartbeats.retain(|stem, _| mounts.contains(stem));
                self.rival(transaction, wanted)
            });
            rivals.excuse(looked_at.elapsed().saturating_sub(LONGEST_LOOK));
            let rival = rival.inspect_err(|_| rivals.heartbeats.clear())?;
            let Some((record, claim)) = rival else { return Ok(None) };
            if !rivals.is_silent(&record, looked_at) && !self.are_others_gone(rivals)? {
                return Ok(Some(claim));
            }
            self.revoke(&record)?;
        }
    }

    fn are_others_gone(&self, rivals: &mut Rivals) -> Outcome<bool> {
        if rivals.presence_asked_at.is_some_and(|at| at.elapsed() < PRESENCE_INTERVAL) {
            return Ok(false);
        }
        rivals.presence_asked_at = Some(Instant::now());
        Ok(self.fs.vault.is_alone()?)
    }

    /// Does nothing if the holder has shown life since its record was `seen`.
    fn revoke(&self, seen: &Record) -> Outcome<()> {
        self.change_unfenced(&[], |transaction, _| {
            let record = transaction.record(seen.stem)?;
            let Some(mut record) = record.filter(|now| now.heartbeats == seen.heartbeats) else {
                return Ok(());
            };
            record.revocations += 1;
            transaction.store_claims(&mut record, &[])
        })
    }
}

impl Rivals {
    /// Takes a delay off every holder's silence.
    fn excuse(&mut self, delay: Duration) {
        self.heartbeats.values_mut().for_each(|(_, since)| *since += delay);
    }

    /// Whether a record that was read after `looked_at` has had no heartbeat for its timeout.
    fn is_silent(&mut self, record: &Record, looked_at: Instant) -> bool {
        let first_sight = (record.heartbeats, Instant::now());
        let seen = self.heartbeats.entry(record.stem).or_insert(first_sight);
        if seen.0 != record.heartbeats {
            *seen = first_sight;
        }
        looked_at.saturating_duration_since(seen.1) > Duration::from_millis(record.timeout_millis)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_of_the_vault_is_no_silence_of_the_holder() {
        let (mut record, mut rivals) = (Record::default(), Rivals::default());
        record.timeout_millis = 30_000;
        let after = |seconds| Instant::now() + Duration::from_secs(seconds);
        assert!(!rivals.is_silent(&record, after(0)));
        rivals.excuse(Duration::from_secs(600));
        assert!(!rivals.is_silent(&record, after(610)));
        assert!(rivals.is_silent(&record, after(631)));
    }
}
