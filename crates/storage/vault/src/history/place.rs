//! Noticing that another vault has taken the place of the one that this machine knew there.
//!
//! Heads are remembered by the vault's id, so they say nothing of a second vault with the same
//! password. This machine therefore also remembers which vaults belong in each place. There can be
//! several, since people rotate backup disks under one mount point.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use veilram_error::{Error, Result};

use super::head::Head;
use super::store::{HeadStore, Place};
use crate::names::VaultId;

/// This machine's record of the place in which an instance has found its vault.
pub(crate) struct PlaceTracker {
    store: Arc<dyn HeadStore>,
    vault: VaultId,
    place: Option<Place>,
    notify: fn(&str),
    /// Whether the user was told that this machine had not seen the vault.
    has_told_of_first_sight: AtomicBool,
}

/// What this machine knew of a vault and its place before it looked at them.
pub(super) struct PlaceCheck<'a> {
    tracker: &'a PlaceTracker,
    has_head: bool,
    expected: Option<Head>,
    vaults_here: Vec<VaultId>,
}

impl PlaceTracker {
    pub fn new(
        store: Arc<dyn HeadStore>,
        vault: VaultId,
        place: Option<Place>,
        notify: fn(&str),
    ) -> Self {
        Self { store, vault, place, notify, has_told_of_first_sight: AtomicBool::default() }
    }

    fn vaults_here(&self) -> Result<Vec<VaultId>> {
        self.place.map_or(Ok(Vec::new()), |place| self.store.vaults_at(&place))
    }

    fn set_vaults_here(&self, vaults: &[VaultId]) -> Result<()> {
        self.place.map_or(Ok(()), |place| self.store.set_vaults_at(&place, vaults))
    }

    pub(super) fn begin_check(
        &self,
        has_head: bool,
        expected: Option<Head>,
    ) -> Result<PlaceCheck<'_>> {
        Ok(PlaceCheck { tracker: self, has_head, expected, vaults_here: self.vaults_here()? })
    }

    /// Adds this vault to those that belong in its place.
    pub fn accept(&self) -> Result<()> {
        let mut vaults = self.vaults_here()?;
        if vaults.contains(&self.vault) {
            return Ok(());
        }
        vaults.push(self.vault);
        self.set_vaults_here(&vaults)
    }

    /// Makes a new vault the only one that belongs in its place.
    pub fn note_created(&self) -> Result<()> {
        if self.vaults_here().is_ok_and(|vaults| !vaults.is_empty()) {
            (self.notify)(
                "the vault that this machine knew in this place is gone, and a new one \
                 takes its place; should the old one return, the command will say how to accept it too",
            );
        }
        self.set_vaults_here(&[self.vault])
    }
}

impl PlaceCheck<'_> {
    /// Judges a vault whose history ends at `now`, and has passed the check of the known heads.
    pub fn finish(&self, now: Head) -> Result<()> {
        let tracker = self.tracker;
        let is_known_here = self.vaults_here.contains(&tracker.vault);
        // Every history passes through the head of a new vault, so that head identifies none.
        let is_named = self.expected.is_some_and(|head| head.entry.0 > 0 || now.entry.0 == 0);
        if !is_known_here && !self.vaults_here.is_empty() && !is_named {
            return Err(Error::tampered(format!(
                "the vault was replaced: this machine last saw another one in this place; if you \
                 put this one there on purpose, run `vault info` on it once with --expect-head {now}"
            )));
        }
        let is_new_place = tracker.place.is_some() && !is_known_here && !is_named;
        if (is_new_place || !self.has_head) && !tracker.has_told_of_first_sight.swap(true, Relaxed)
        {
            // A known vault in a new place may have been put there for another that is known too.
            let what = if self.has_head { "in this place " } else { "" };
            (tracker.notify)(&format!(
                "this machine sees this vault {what}for the first time, and trusts its head {now}; \
                 compare that with `vault info` on a machine that knows it"
            ));
        }
        if !is_known_here {
            // Looking must work without a state folder. An access fails later, when it keeps its head.
            let _ = tracker.accept();
        }
        Ok(())
    }
}
