//! Carrying out what checkpoints call for: syncs, commits and deletions.

use parking_lot::MutexGuard;
use veilram_error::{Error, Result};

use super::core::{Core, Guard};
use super::state::RebuildPhase;
use crate::checkpoint::{DurabilityTask, Manifest, StoredRoot};
use crate::format::Group;

impl Core {
    /// Commits the present state, and deletes all that it does not need.
    pub(super) fn checkpoint(&self) -> Result<()> {
        let mut state = self.state.lock();
        state.ask_for_checkpoint();
        self.syncer.notify_one();
        while state.checkpoints.is_open()
            || state.checkpoints.is_deleting()
            || !state.deletable().is_empty()
        {
            self.deleter.notify_all();
            self.wait_for_background(&mut state)?;
        }
        state.check()
    }

    /// Does the next thing towards durability, and returns whether there was any.
    pub(super) fn sync_or_commit(&self, state: &mut Guard<'_>) -> Result<bool> {
        if state.checkpoints.is_task_running() {
            return Ok(false);
        }
        if !state.checkpoints.is_open() && state.is_election_commit_due() {
            state.ask_for_checkpoint();
        }
        if state.checkpoints.should_begin()
            && state.rebuild == RebuildPhase::None
            && state.sharing.is_view_stale()
        {
            self.catch_up(state)?;
        }
        if state.checkpoints.should_begin() {
            // A manifest must never go back behind the stored one.
            if !state.history.is_root_checked() {
                return self.catch_up(state).map(|()| true);
            }
            // Nor may it release what a living instance is writing for its rebuild.
            if state.sharing.is_other_rebuilding() && !state.is_election_commit_due() {
                state.checkpoints.call_off(false);
                self.progress.notify_all();
                return Ok(true);
            }
            let manifest = state.next_manifest();
            let needs = state.needs();
            state.checkpoints.begin(manifest, needs);
        }
        match state.checkpoints.start_task() {
            None => return Ok(false),
            Some(DurabilityTask::Sync(objects)) => {
                MutexGuard::unlocked(state, || self.context.server.persist(&objects))?;
            }
            Some(DurabilityTask::Commit(manifest)) => {
                self.commit(state, *manifest)?;
                self.wake_all();
            }
        }
        state.checkpoints.end_task();
        self.progress.notify_all();
        Ok(true)
    }

    fn commit(&self, state: &mut Guard<'_>, mut manifest: Manifest) -> Result<()> {
        let context = &self.context;
        let expected = state.checkpoints.root().clone();
        let head = manifest.head();
        let committed = MutexGuard::unlocked(state, || {
            manifest.history.archive(context.history_pages(&manifest.keys.master))?;
            let root = StoredRoot::seal(context, &manifest);
            Result::Ok(context.server.commit(Some(&expected.bytes), &root)?.then_some(root))
        })?;
        let Some(root) = committed else {
            let replaced = Error::tampered("the vault's root was replaced while it was in use");
            state.sharing.allow_foreign_change(replaced)?;
            let winner = MutexGuard::unlocked(state, || context.server.root())?;
            state.take_root(winner, expected.manifest.generation)?;
            let is_still_needed = state.checkpoints.root().manifest.last_entry < head.entry;
            state.checkpoints.call_off(is_still_needed);
            return Ok(());
        };
        state.take_root(root, expected.manifest.generation)?;
        // This comes before anything is deleted, so that no older root can be passed off as this one.
        MutexGuard::unlocked(state, || {
            if manifest.keys.change_count() > expected.manifest.keys.change_count() {
                let roster = manifest.keys.verified_roster(context.id)?;
                roster.iter().try_for_each(|roster| context.remember_roster(roster))?;
            }
            context.heads.remember(head)
        })?;
        state.checkpoints.end();
        Ok(())
    }

    /// Deletes this machine's copies of what neither the latest root nor this engine needs.
    pub(super) fn prune_copies(&self, state: &mut Guard<'_>) {
        let copies = &self.context.disk_cache;
        if copies.keeps_copies() {
            let needs = [state.needs(), state.checkpoints.root().manifest.needs()];
            let is_needed = |group| needs.iter().any(|needs| needs.includes(group));
            MutexGuard::unlocked(state, || copies.retain(is_needed));
        }
    }

    /// Deletes one group that nothing needs, and returns whether there was any.
    pub(super) fn delete_garbage(&self, state: &mut Guard<'_>) -> Result<bool> {
        let Some(&group) = state.deletable().first() else {
            state.checkpoints.note_no_garbage();
            return Ok(false);
        };
        self.delete(state, group)
    }

    /// Deleting from a disk can take seconds, and meanwhile dead runs must not fill the page cache.
    /// So those have a thread of their own.
    pub(super) fn delete_cached_garbage(&self, state: &mut Guard<'_>) -> Result<bool> {
        let group =
            state.deletable().into_iter().find(|&group| state.checkpoints.is_in_page_cache(group));
        group.map_or(Ok(false), |group| self.delete(state, group))
    }

    fn delete(&self, state: &mut Guard<'_>, group: Group) -> Result<bool> {
        state.checkpoints.start_deletion(group);
        MutexGuard::unlocked(state, || self.context.server.remove(group))?;
        state.checkpoints.end_deletion();
        self.progress.notify_all();
        Ok(true)
    }
}
