//! Taking locks away from a mount that has died, and keeping that mount from doing harm if it has
//! only stalled.
//!
//! A holder counts heartbeats in its record. A mount that wants one of its locks watches that count
//! by its own clock, and revokes all of the holder's claims once the count has stood still for the
//! holder's timeout. Safety rests on no clock: each transaction of a holder checks that its record
//! has not been revoked.

use std::time::{Duration, Instant};

use crate::attempt::{Attempt, Outcome};
use crate::format::{Claim, NodePrefix};
use crate::model::{Orphan, Superblock};
use crate::mounted::lease::HolderWatch;
use crate::mounted::record::MountRecord;
use crate::mounted::state::MountedFiles;
use crate::nodes::Transaction;

const HEARTBEATS_PER_TIMEOUT: u32 = 6;

/// If a look at the vault takes longer than this, the vault has stalled, and so have the holder's
/// heartbeats.
const LONGEST_LOOK: Duration = Duration::from_secs(1);

impl MountedFiles {
    /// Fails if the locks were lost as of the last access. It makes no access of its own.
    pub(super) fn check_lease(&self) -> Outcome<()> {
        self.change(&[], |_, _| Ok(()))
    }

    /// Shows that this mount lives, if it has locks and that is due. Call it several times a
    /// second.
    pub fn renew_lease(&self) -> Outcome<()> {
        let interval = self.settings.lock_timeout / HEARTBEATS_PER_TIMEOUT;
        let Some(lease) = self.lease.due_for_renewal(interval) else { return Ok(()) };
        let start = Instant::now();
        self.change(&[], |transaction, _| {
            let mut record = lease.check(transaction)?;
            record.heartbeats += 1;
            transaction.store_record(&record);
            Ok(())
        })?;
        self.lease.note_renewed(start);
        Ok(())
    }

    pub(super) fn other_mounts(&self, superblock: &Superblock) -> Vec<NodePrefix> {
        let prefix = |orphan: &Orphan| match orphan {
            Orphan::PrivateFolder(nodes) if !self.volume.is_own_lease(nodes.prefix) => {
                Some(nodes.prefix)
            }
            _ => None,
        };
        superblock.orphans.iter().filter_map(prefix).collect()
    }

    /// Returns a claim of another mount that blocks `wanted`, with that mount's record.
    pub(super) fn blocker(
        &self,
        transaction: &mut Transaction<'_>,
        wanted: &Claim,
    ) -> Attempt<Option<(MountRecord, Claim)>> {
        for prefix in self.other_mounts(&transaction.superblock) {
            let Some(record) = transaction.record(prefix)? else { continue };
            let claims = transaction.claims(&record)?;
            if let Some(claim) = claims.into_iter().find(|claim| claim.blocks(wanted)) {
                return Ok(Some((record, claim)));
            }
        }
        Ok(None)
    }

    /// Returns a claim that blocks `wanted` now, after those of dead mounts were revoked.
    pub(super) fn living_blocker(
        &self,
        wanted: &Claim,
        holders: &mut HolderWatch,
    ) -> Outcome<Option<Claim>> {
        loop {
            let looked_at = Instant::now();
            // An outage that hides the heartbeats from this mount may also keep the holder from
            // making them.
            self.refresh().inspect_err(|_| holders.forget_all())?;
            let blocking = self.change_unfenced(&[], |transaction, _| {
                let mounts = self.other_mounts(&transaction.superblock);
                holders.keep_only(&mounts);
                self.blocker(transaction, wanted)
            });
            holders.excuse(looked_at.elapsed().saturating_sub(LONGEST_LOOK));
            let blocking = blocking.inspect_err(|_| holders.forget_all())?;
            let Some((record, claim)) = blocking else { return Ok(None) };
            if !holders.is_silent(&record, looked_at) && !self.are_others_gone(holders)? {
                return Ok(Some(claim));
            }
            self.revoke(&record)?;
        }
    }

    fn are_others_gone(&self, holders: &mut HolderWatch) -> Outcome<bool> {
        Ok(holders.may_ask_presence() && self.volume.store.is_alone()?)
    }

    /// Takes a holder's claims away, unless it has shown life since its record was `seen`.
    fn revoke(&self, seen: &MountRecord) -> Outcome<()> {
        self.change_unfenced(&[], |transaction, _| {
            let record = transaction.record(seen.prefix)?;
            let Some(mut record) = record.filter(|now| now.heartbeats == seen.heartbeats) else {
                return Ok(());
            };
            record.revocations += 1;
            transaction.store_claims(&mut record, &[])
        })
    }
}
