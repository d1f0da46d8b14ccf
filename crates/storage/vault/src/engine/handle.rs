//! An engine as the vault sees it: its threads, its small operations, and closing it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::{Condvar, MutexGuard};
use veilram_error::{Error, ErrorKind, Result};

use super::core::{Core, Job};
use super::lingering::Posting;
use crate::format::{Notice, RosterChange, SignedChange, encode};
use crate::geometry::Geometry;
use crate::keys::Keys;
use crate::layout::{Preload, Steps, StoredLayout};
use crate::log::{LogPosition, Request};
use crate::numbers::QueryNumber;
use crate::record::BlockId;

pub(crate) struct Engine {
    pub(super) core: Arc<Core>,
    threads: Vec<JoinHandle<()>>,
}

/// The public size of a vault.
pub(crate) struct Size {
    pub geometry: Geometry,
    pub capacity: u64,
    /// What its runs and logs take.
    pub bytes: u64,
    pub blocks_per_access: u64,
}

impl Engine {
    pub(super) fn new(core: Core) -> Self {
        Self { core: Arc::new(core), threads: Vec::new() }
    }

    pub(super) fn start_threads(&mut self) -> Result<()> {
        self.core.state.lock().lifecycle.has_threads = true;
        self.spawn("veilram-merge", Core::merge_step, |core| &core.merger)?;
        self.spawn("veilram-sync", Core::sync_or_commit, |core| &core.syncer)?;
        self.spawn("veilram-post", Core::post_lingering, |core| &core.poster)?;
        self.spawn("veilram-delete", Core::delete_garbage, |core| &core.deleter)?;
        self.spawn("veilram-evict", Core::delete_cached_garbage, |core| &core.deleter)
    }

    /// Posts all lingering results now.
    pub fn settle(&self) -> Result<()> {
        let post = || {
            let mut state = self.core.state.lock();
            while state.outbox.lingering_until().is_some() {
                self.core.make_progress(&mut state, None)?;
            }
            Ok(())
        };
        self.core.stop_on_failure(post())
    }

    fn spawn(&mut self, name: &str, job: Job, signal: fn(&Core) -> &Condvar) -> Result<()> {
        let core = self.core.clone();
        let body = move || {
            let outcome =
                catch_unwind(AssertUnwindSafe(|| core.run_until_stopped(job, signal(&core))));
            let panicked = |_| Err(Error::other("a background thread of the vault panicked"));
            let _ = core.stop_on_failure(outcome.unwrap_or_else(panicked));
        };
        let thread = std::thread::Builder::new().name(name.into()).spawn(body);
        self.threads.push(thread.map_err(|cause| Error::io("cannot start a thread", cause))?);
        Ok(())
    }

    pub fn has_failed(&self) -> bool {
        self.core.state.lock().check().is_err()
    }

    /// Whether it failed for want of room on the storage.
    pub fn has_filled_storage(&self) -> bool {
        self.core.state.lock().check().is_err_and(|error| error.kind() == ErrorKind::Full)
    }

    /// Whether it failed only because the others moved on.
    pub(super) fn is_left_behind(&self) -> bool {
        self.core.state.lock().lifecycle.is_left_behind
    }

    /// Whether the call that has just failed can be made again on a new engine.
    pub fn may_start_over(&self) -> bool {
        let lifecycle = &self.core.state.lock().lifecycle;
        lifecycle.is_left_behind && !lifecycle.is_final
    }

    pub fn catch_up(&self) -> Result<()> {
        self.core.catch_up(&mut self.core.state.lock())
    }

    /// Downloads what the next access would have to wait for.
    pub fn preload(&self) -> Result<()> {
        let state = self.core.state.lock();
        let preloads = state.layout.preloads(state.log.position());
        drop(state);
        for Preload { run, load } in preloads {
            let outcome = load();
            let state = &mut self.core.state.lock();
            self.core
                .excuse_if_done_by_others(state, outcome, |state| !state.layout.has_run(run))?;
        }
        Ok(())
    }

    /// The most blocks in one atomic update, and how many fit without a number going unused.
    pub fn room(&self) -> (u64, u64) {
        let state = self.core.state.lock();
        let geometry = state.epoch.geometry;
        let next = state.log.position().next_query;
        let most = self.core.context.longest_update(geometry);
        (most, most.min(geometry.tick_end(next) - next))
    }

    /// The live blocks, and the most that there may be.
    pub fn usage(&self) -> (u64, u64) {
        let state = self.core.state.lock();
        (state.log.end().live_blocks, state.block_limit())
    }

    /// Whether no access and no load was ever made.
    pub fn is_unused(&self) -> bool {
        self.core.state.lock().log.position().next_query == QueryNumber(0)
    }

    pub fn size(&self) -> Size {
        let state = self.core.state.lock();
        let geometry = state.epoch.geometry;
        let position = state.log.position();
        let logged = position.next_query - geometry.first_query(state.log.first_period().0);
        Size {
            geometry,
            capacity: position.capacity,
            bytes: state.layout.stored_bytes() + logged * geometry.slot_size() as u64,
            blocks_per_access: state.layout.blocks_per_access(),
        }
    }

    /// The public shape of the layout, from which the audit reads what a probe meant.
    pub fn layout(&self) -> (Geometry, StoredLayout) {
        let state = self.core.state.lock();
        (state.epoch.geometry, state.layout.to_stored())
    }

    /// The same with the log's position and the live blocks, all as of one moment.
    pub fn snapshot(&self) -> (Geometry, StoredLayout, LogPosition, u64) {
        let state = self.core.state.lock();
        let log = &state.log;
        (state.epoch.geometry, state.layout.to_stored(), log.position(), log.end().live_blocks)
    }

    pub fn latest_keys(&self) -> Result<Keys> {
        self.catch_up().map(|()| self.core.state.lock().log.keys().clone())
    }

    /// Puts a change into the log, and from there into the root. The access after that names the
    /// new root, so that no older root goes with the log any more.
    pub fn announce(&self, notice: Notice) -> Result<()> {
        let core = &self.core;
        let geometry = core.state.lock().epoch.geometry;
        if encode(&notice).len() > geometry.tick() as usize * geometry.result_size() {
            return Err(Error::invalid("this vault's blocks are too small for so many members"));
        }
        // A new vault has to stay unused while it is set up, or its first put would be no bulk load.
        let is_setting_up = match &notice {
            Notice::Roster(notice) => {
                matches!(
                    notice.roster.changes.last(),
                    Some(SignedChange { change: RosterChange::Allow { .. }, .. })
                )
            }
            other => matches!(other, Notice::RecoveryFile),
        };
        let needs_access = !(is_setting_up && self.is_unused());
        let logged = core.request(&mut core.state.lock(), Request::Notice(notice));
        core.stop_on_failure(logged.and_then(|_| core.checkpoint()))?;
        if needs_access {
            self.access(&[BlockId::default()], 1, Posting::AtOnce, |_| Ok(()))
        } else {
            Ok(())
        }
    }

    /// Does the merging that is due, and makes the manifest catch up with the log.
    pub fn close(self) -> Result<()> {
        self.finish_work().or_else(|error| if self.is_left_behind() { Ok(()) } else { Err(error) })
    }

    fn finish_work(&self) -> Result<()> {
        let core = &self.core;
        let heads = &core.context.heads;
        self.settle()?;
        let mut state = core.state.lock();
        state.check()?;
        state.sharing.note_leaving();
        core.wake_all();
        // A builder commits until its root names nobody, or the others would wait for it.
        loop {
            while state.merging.is_in_step
                || state.has_due_step(state.own_steps())
                || (state.has_due_step(Steps::Common) && state.is_election_commit_due())
            {
                core.wait_for_background(&mut state)?;
            }
            if !state.checkpoints.take_changes() && !state.sharing.is_builder() {
                return Ok(());
            }
            MutexGuard::unlocked(&mut state, || core.checkpoint())?;
            // The state's own head will not do, since it may have a root that is not checked yet.
            heads.of_instance().map(|head| heads.remember_durably(head)).transpose()?;
            if !state.sharing.is_builder() {
                return Ok(());
            }
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.core.state.lock().lifecycle.is_stopping = true;
        self.core.wake_all();
        for thread in self.threads.drain(..) {
            // A panic there was recorded as the engine's failure.
            let _ = thread.join();
        }
    }
}
