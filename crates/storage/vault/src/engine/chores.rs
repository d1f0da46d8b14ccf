//! Carrying out what the ledger calls for: syncs, commits and deletions.

use parking_lot::MutexGuard;
use veilram_error::{Error, Result};

use super::ledger::{Checkpoint, Chore};
use super::team::Rebuild;
use super::{Guard, Shared};
use crate::root::Root;
use crate::server::Group;

impl Shared {
    /// Commits the present state, and deletes all that it does not need.
    pub(super) fn checkpoint(&self) -> Result<()> {
        let mut state = self.state.lock();
        let clock = state.timeline.clock;
        state.ledger.ask_for_checkpoint(clock);
        self.syncer.notify_one();
        while state.ledger.is_checkpoint_open()
            || state.ledger.sweeps > 0
            || !state.ledger.garbage(|| state.needs()).is_empty()
        {
            self.sweeper.notify_all();
            self.wait(&mut state)?;
        }
        state.check()
    }

    pub(super) fn sync_some(&self, state: &mut Guard<'_>) -> Result<bool> {
        if state.ledger.syncing.is_some() {
            return Ok(false);
        }
        if !state.ledger.is_checkpoint_open() && state.is_claim_due() {
            let clock = state.timeline.clock;
            state.ledger.ask_for_checkpoint(clock);
        }
        // If an old copy was put back meanwhile, our manifest would not go with its log.
        let is_unsure = state.is_shared()
            && state.team.rebuild == Rebuild::No
            && state.team.heard_at.elapsed() > self.context.settings.patience / 8;
        if is_unsure && state.ledger.should_begin_checkpoint() {
            self.catch_up(state)?;
        }
        if state.ledger.should_begin_checkpoint() {
            // A manifest never goes back behind the stored one.
            if !state.is_root_checked {
                return self.catch_up(state).map(|()| true);
            }
            // Nor does it let go of what a living holder is building.
            if state.is_held() && !state.is_claim_due() {
                state.ledger.call_off_checkpoint(false);
                self.progress.notify_all();
                return Ok(true);
            }
            let (manifest, key_slot, needs) =
                (state.manifest(), state.key_slot.clone(), state.needs());
            state.ledger.begin_checkpoint(manifest, key_slot, needs);
        }
        match state.ledger.next_chore() {
            None => return Ok(false),
            Some(Chore::Sync(objects)) => {
                state.ledger.syncing = Some(objects.iter().filter_map(|o| o.group()).collect());
                MutexGuard::unlocked(state, || self.context.server.persist(&objects))?;
            }
            Some(Chore::Commit(checkpoint)) => {
                state.ledger.syncing = Some(Vec::new());
                self.commit(state, *checkpoint)?;
                self.wake_all();
            }
        }
        state.ledger.syncing = None;
        self.progress.notify_all();
        Ok(true)
    }

    fn commit(&self, state: &mut Guard<'_>, checkpoint: Checkpoint) -> Result<()> {
        let (context, expected) = (&self.context, state.stored.clone());
        let Checkpoint { mut manifest, key_slot, .. } = checkpoint;
        let (is_ours, root) = MutexGuard::unlocked(state, || {
            manifest.history.archive(context)?;
            let root = Root::seal(context, &key_slot, &manifest);
            match context.server.commit(Some(&expected.bytes), &root)? {
                true => Ok((true, root)),
                false if context.is_shared() => Ok((false, context.server.root()?)),
                false => Err(Error::tampered("the vault's root was replaced while it was in use")),
            }
        })?;
        state.take_root(root, expected.manifest.generation)?;
        if !is_ours {
            let is_still_needed = state.stored.manifest.sequence < manifest.sequence;
            state.ledger.call_off_checkpoint(is_still_needed);
            return Ok(());
        }
        // Before anything is deleted, so that no older root can be passed off as this one.
        MutexGuard::unlocked(state, || context.remember(manifest.head(), false))?;
        state.ledger.end_checkpoint();
        Ok(())
    }

    pub(super) fn sweep(&self, state: &mut Guard<'_>) -> Result<bool> {
        let group = state.ledger.garbage(|| state.needs()).first().copied();
        group.map_or(Ok(false), |group| self.remove(state, group))
    }

    /// Deleting from a disk can take seconds, and meanwhile dead runs must not fill the cache.
    pub(super) fn sweep_cached(&self, state: &mut Guard<'_>) -> Result<bool> {
        let garbage = state.ledger.garbage(|| state.needs());
        let group = garbage.into_iter().find(|&group| state.ledger.is_cached(group));
        group.map_or(Ok(false), |group| self.remove(state, group))
    }

    fn remove(&self, state: &mut Guard<'_>, group: Group) -> Result<bool> {
        state.ledger.forget(group);
        state.ledger.sweeps += 1;
        MutexGuard::unlocked(state, || self.context.server.remove(group))?;
        state.ledger.sweeps -= 1;
        self.progress.notify_all();
        Ok(true)
    }
}
